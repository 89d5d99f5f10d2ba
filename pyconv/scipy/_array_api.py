"""Finds the arguments that SciPy treats differently when the environment variable `SCIPY_ARRAY_API` is set.

SciPy then returns an array of the input's own library, and rejects masked arrays, matrices and non-numeric dtypes.
Without the variable, it converts them all to NumPy arrays, as the drop-ins do.
"""

import os
from collections.abc import Iterable

import numpy as np

IS_ARRAY_API_ENABLED = bool(os.environ.get("SCIPY_ARRAY_API"))  # As in SciPy: read once, and "0" enables it too.

_ARRAY_PARAMETERS = frozenset({"input", "weights", "footprint", "output", "in1", "in2", "h", "x"})
_NUMPY_INPUT_TYPES = (np.ndarray, np.generic, list, tuple, int, float, complex)


def describe_unsupported_array(arguments: Iterable[tuple[str, object]]) -> str | None:
    """Describes the first array argument, among `(parameter, value)` pairs, that only SciPy can handle."""
    for parameter, value in arguments:
        if parameter not in _ARRAY_PARAMETERS or value is None:
            continue
        if parameter == "output" and isinstance(value, str | type | np.dtype):
            continue
        if not isinstance(value, _NUMPY_INPUT_TYPES) or isinstance(value, np.ma.MaskedArray | np.matrix):
            return f"{parameter} of type {type(value).__name__} with SCIPY_ARRAY_API"
        dtype = np.asarray(value).dtype
        if dtype.kind not in "biufc":
            return f"{parameter} of dtype {dtype} with SCIPY_ARRAY_API"
    return None
