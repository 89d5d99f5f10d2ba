"""A timed call into one library, its input data, and the check of its result."""

import importlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import pyconv

type Array = NDArray[Any]
type Shape = tuple[int, ...]

# pyconv's guaranteed accuracy, relative to the largest output. The baselines guarantee less.
TOLERANCES = {"float32": 2e-5, "float64": 1e-12}
HIGH_PRECISION_TOLERANCE = 2e-3
_BASELINE_TOLERANCE_FACTOR = 10


class UnsupportedError(Exception):
    """The library is not installed, or does not implement the operation."""


class WrongResultError(Exception):
    """A library's result differs from the reference by more than the tolerance."""


def to_array_list(result: Any) -> list[Array]:
    return [np.asarray(result)]


@dataclass(frozen=True)
class Call:
    """Only `run` is timed, inside `context`. `to_arrays` converts its result for the accuracy check."""

    run: Callable[[], Any]
    to_arrays: Callable[[Any], list[Array]] = to_array_list
    context: Callable[[], AbstractContextManager[Any]] = nullcontext

    def compute_arrays(self) -> list[Array]:
        with self.context():
            return self.to_arrays(self.run())


def import_optional(name: str) -> Any:
    """Imports a module, or raises `UnsupportedError` if it is not installed."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise UnsupportedError(f"{error.name} is not installed") from error


def import_torch() -> Any:
    """Imports PyTorch and gives it pyconv's thread count."""
    torch = import_optional("torch")
    torch.set_num_threads(pyconv.get_num_threads())
    return torch


def import_opencv() -> Any:
    """Imports OpenCV and gives it pyconv's thread count."""
    cv2 = import_optional("cv2")
    cv2.setNumThreads(pyconv.get_num_threads())
    return cv2


def make_random_array(shape: Shape, dtype: str = "float32", *, seed: int) -> Array:
    """Standard normal values, or uniform values from 0 to 255 for an integer `dtype`."""
    generator = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "f":
        return np.asarray(generator.standard_normal(shape, dtype=np.dtype(dtype)))
    return np.asarray(generator.integers(0, 256, shape, dtype=np.dtype(dtype)))


def measure_error(actual: Array, expected: Array) -> float:
    """Returns the largest difference over the largest expected magnitude. It is NaN unless the NaNs match."""
    differences = np.abs(np.subtract(actual, expected, dtype="float64"))
    return float(differences.max(where=~(np.isnan(actual) & np.isnan(expected)), initial=0)) / measure_peak(expected)


def measure_peak(array: Array) -> float:
    """Returns the largest magnitude, ignoring NaN. It is at least float32's smallest, so that it can be a divisor."""
    return float(np.nanmax(np.abs(array, dtype="float64"), initial=np.finfo("float32").tiny))


def check_accuracy(name: str, results: Sequence[Array], reference: Sequence[Array], tolerance: float) -> float:
    """Returns the relative error of the implementation `name`, or raises `WrongResultError` if it is too large."""
    if not name.startswith("pyconv"):
        tolerance *= _BASELINE_TOLERANCE_FACTOR
    errors = []
    for actual, expected in zip(results, reference, strict=True):
        if actual.shape != expected.shape:
            raise WrongResultError(f"the result of {name} has shape {actual.shape}, expected {expected.shape}")
        errors.append(error := measure_error(actual, expected))
        if not error <= tolerance:
            raise WrongResultError(
                f"the result of {name} has relative error {error:.2g}, expected at most {tolerance:.2g}"
            )
    return max(errors)
