"""The base class of a workload that several libraries implement, and the check of their results."""

from dataclasses import KW_ONLY, MISSING, dataclass, fields
from functools import lru_cache

import numpy as np

from pyconv._benchmark.calls import TOLERANCES, Array, Call, UnsupportedError, check_accuracy, measure_peak

# The implementations whose tolerance is not the case's.
_TOLERANCE_OVERRIDES = {
    "pyconv high": 5e-3,  # A network must err no more than under TF32, which reaches 5.4e-3 on EfficientNetV2.
    "MNN": 5e-4,  # Its Winograd tiles are large, and err by over 1e-3 in one layer.
}
_REFERENCE_LIBRARIES = ("torch", "opencv", "scipy", "numpy", "xla")


@dataclass(frozen=True)
class Case:
    """A subclass has a method `make_<library>_call(*inputs) -> Call` for each library that implements it."""

    _: KW_ONLY
    pattern: str = "dense"  # Of the input's values: one of `PATTERNS`.

    def __str__(self) -> str:
        """The expression that constructs this case."""
        arguments = []
        for field in sorted(fields(self), key=lambda field: field.kw_only is True):
            value = getattr(self, field.name)
            text = str(value) if isinstance(value, Case) else repr(value)
            if value != field.default:
                arguments.append(text if field.default is MISSING else f"{field.name}={text}")
        return f"{type(self).__name__}({', '.join(arguments)})"

    @property
    def flop_count(self) -> int:
        """The floating-point operations of the direct method, or 0 for a memory-bound case."""
        return 0

    @property
    def compute_dtype(self) -> str:
        """The floating-point type of the arithmetic, which follows from the case's `dtype` if it has one."""
        return np.result_type(self.input_dtype, "float32").name

    @property
    def tolerance(self) -> float:
        """The maximum error, relative to the largest output."""
        return TOLERANCES[self.compute_dtype]

    @property
    def defines_nan(self) -> bool:
        """Whether the reference and the baselines confine a NaN to the windows that contain it, as pyconv does."""
        return False

    @property
    def input_dtype(self) -> np.dtype[np.generic]:
        return np.dtype(getattr(self, "dtype", "float32"))

    def make_inputs(self) -> list[Array]:
        raise NotImplementedError

    def make_call(self, library: str, inputs: list[Array] | None = None) -> Call:
        factory = getattr(self, f"make_{library}_call", None)
        if factory is None:
            raise UnsupportedError(f"{library} does not implement {type(self).__name__}")
        return factory(*(self.make_inputs() if inputs is None else inputs))

    def make_reference_inputs(self) -> list[Array]:
        return [array.astype("float64", order="C") for array in self.make_inputs()]


@lru_cache(maxsize=2)
def compute_reference(case: Case) -> list[Array] | None:
    """Returns the float64 result of the first installed library that implements `case`, or None."""
    inputs = case.make_reference_inputs()
    for library in _REFERENCE_LIBRARIES:
        try:
            call = case.make_call(library, inputs)
        except UnsupportedError:
            continue
        return call.compute_arrays()
    return None


def measure_reference_peak(case: Case) -> float:
    """Returns the largest output, to which errors are relative."""
    (reference,) = compute_reference(case)
    return measure_peak(reference)


def check_results(case: Case, name: str, results: list[Array]) -> float | None:
    """Returns the relative error of the implementation `name`, or None if there is no reference.

    Raises `WrongResultError` if the error is too large.
    """
    reference = compute_reference(case)
    if reference is None:
        return None
    return check_accuracy(name, results, reference, _TOLERANCE_OVERRIDES.get(name, case.tolerance))
