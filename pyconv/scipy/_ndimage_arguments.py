"""Parses the arguments that the `ndimage` functions share. Errors have SciPy's types, so many are a `RuntimeError`."""

import operator
import os
import warnings
from functools import lru_cache
from types import NoneType
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from pyconv._planning.geometry import get_centered_padding
from pyconv._pyconv import allocate_like
from pyconv.scipy._dispatch import UnsupportedCallError
from pyconv.typing import Array, PaddingMode

_SCALAR_TYPES = int, float, str, NoneType
_PADDING_MODES: dict[str, PaddingMode] = {
    "reflect": "symmetric",
    "grid-mirror": "symmetric",
    "mirror": "reflect",
    "nearest": "replicate",
    "wrap": "circular",
    "grid-wrap": "circular",
    "constant": "zeros",
    "grid-constant": "zeros",
}
_get_centered_padding = lru_cache(1024)(get_centered_padding)


def warn_caller(message: str) -> None:
    warnings.warn(message, skip_file_prefixes=(os.path.dirname(__file__),))


def to_cacheable(value: Any) -> Any:
    """Converts an array of per-axis values to a tuple, which a `PlanCache` can key."""
    return tuple(value) if type(value) is np.ndarray and value.ndim else value


def resolve_output(output: Array | DTypeLike | None, image: Array, is_complex: bool = False) -> Array:
    """Returns the array to fill: `output` itself, or a new array of that dtype."""
    if output is None:
        return (
            np.empty(image.shape, np.promote_types(image.dtype, np.complex64)) if is_complex else allocate_like(image)
        )
    if isinstance(output, (type, np.dtype, str)):
        dtype = np.dtype(output)
        if isinstance(output, str) and dtype.kind not in "iufc":
            raise RuntimeError(f"output is {output!r}, expected the name of a numeric dtype")
        if is_complex and dtype.kind != "c" and not isinstance(output, str):
            warn_caller("promoting specified output dtype to complex")
            dtype = np.promote_types(dtype, np.complex64)
        return np.empty(image.shape, dtype)
    out = np.asarray(output)
    if out.shape != image.shape:
        raise RuntimeError(f"output has shape {out.shape}, expected the input's shape {image.shape}")
    if not out.flags.writeable:
        raise ValueError("output is read-only, expected a writeable array")
    return out


@lru_cache
def _check_dtype_pair(input_dtype: np.dtype[Any], output_dtype: np.dtype[Any], complex_weights: bool) -> None:
    for name, dtype in ("input", input_dtype), ("output", output_dtype):
        if dtype.kind not in "biu" and dtype.char not in "fdFD":
            raise RuntimeError(
                f"{name} has dtype {dtype}, expected bool, an integer, float32, float64, complex64 or complex128"
            )
    is_complex = complex_weights or input_dtype.kind == "c"
    if is_complex != (output_dtype.kind == "c"):
        expected = "complex" if is_complex else "real"
        raise RuntimeError(f"output has dtype {output_dtype}, expected a {expected} dtype for {expected} operands")


def check_dtypes(image: Array, out: Array, cval: Any, *, complex_weights: bool = False) -> None:
    _check_dtype_pair(image.dtype, out.dtype, complex_weights)
    if type(cval) in (int, float):
        return
    if cval is None or isinstance(cval, str) or np.ndim(cval):
        raise TypeError(f"cval is {cval!r}, expected a number")
    if image.dtype.kind != "c" and np.iscomplexobj(cval):
        if isinstance(cval, np.generic) and not complex_weights:  # SciPy warns, and takes the real part.
            raise UnsupportedCallError("cval is a complex NumPy scalar, and the input is real")
        error_type = ValueError if complex_weights else TypeError
        raise error_type(f"cval is {cval!r}, expected a real number for a real input")


def parse_mode(mode: object) -> PaddingMode:
    if not isinstance(mode, str) or mode not in _PADDING_MODES:
        raise RuntimeError(f"mode is {mode!r}, expected one of {', '.join(map(repr, _PADDING_MODES))}")
    return _PADDING_MODES[mode]


def parse_origin(origin: Any, size: int) -> tuple[int, int]:
    """Returns the padding that aligns index `size // 2 + origin` of a window with its output."""
    before, after = _get_centered_padding(size)
    shift = operator.index(origin)
    if not -before <= shift <= after:
        raise ValueError(f"origin is {origin!r}, expected {-before} to {after} for a window of size {size}")
    return before + shift, after - shift


def expand_per_axis(name: str, value: Any, axis_count: int) -> list[Any]:
    if type(value) is not tuple and (isinstance(value, _SCALAR_TYPES) or not np.iterable(value)):  # That call is slow.
        return [value] * axis_count
    values = list(value)
    if len(values) != axis_count:
        raise RuntimeError(f"{name} is {value!r}, expected one value, or one for each of the {axis_count} axes")
    return values


def parse_axes(axes: Any, ndim: int) -> tuple[int, ...]:
    if axes is None:
        return tuple(range(ndim))
    is_valid_type = np.isscalar(axes) or np.iterable(axes)
    if not is_valid_type:
        raise ValueError(f"axes is {axes!r}, expected None, an integer or a sequence of integers")
    try:
        return normalize_axis_tuple(axes, ndim)
    except ValueError:
        raise ValueError(f"axes is {axes!r}, expected distinct axes of a {ndim}-D input") from None
