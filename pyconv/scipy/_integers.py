"""Integer results, truncated and wrapped as in SciPy, from pyconv's floating-point kernels."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pyconv._pyconv import sum_magnitudes, to_integer_multiples
from pyconv.scipy import _floats
from pyconv.scipy._border import Border, iterate_strips
from pyconv.scipy._plans import CorrelateFunction, plan_lazily
from pyconv.typing import Array

_FLOAT32 = np.dtype("float32")
_FLOAT64 = np.dtype("float64")
_INT32 = np.dtype("int32")
_INT64 = np.dtype("int64")


def plan_magnitude_bound(image: Array, fill_value: Any = 0) -> Callable[[Array], float]:
    """Plans an upper bound on the absolute values of a padded image. The bound is NaN if any value is."""
    fill_bound = abs(float(fill_value))
    if image.dtype.kind != "f" and image.itemsize <= 2:
        bound = 256.0**image.itemsize + fill_bound
        return lambda image: bound

    def compute_bound(image: Array) -> float:
        return max(-float(np.minimum.reduce(image, None)), float(np.maximum.reduce(image, None))) + fill_bound

    return compute_bound


def plan_exact_sums(compute_sums: Callable[..., object]) -> Callable[..., None]:
    """Plans `compute_sums(*operands, sums)` on integers, and stores `sums * scale` modulo the range of `out`.

    The magnitudes of the sums must be at most `bound`, which must be below 2**53.
    """

    def store_sums(operands: tuple[Array, ...], out: Array, bound: float, scale: float = 1) -> None:
        sums = np.empty(out.shape, _FLOAT32 if bound < 2**24 else _FLOAT64)
        compute_sums(*operands, sums)
        wide_dtype = _INT32 if bound * scale < 2**31 else _INT64  # A direct cast to a narrow type may saturate.
        for rows in iterate_strips(out):
            out[rows] = (sums[rows] if scale == 1 else sums[rows] * scale).astype(wide_dtype)

    return store_sums


def plan_dyadic_correlation(image: Array, border: Border, *, fallback: CorrelateFunction) -> CorrelateFunction:
    """Plans the truncated sums of `scipy.ndimage` for weights that are multiples of a power of two.

    On integers, those sums are exact in any order, so the fastest kernels give SciPy's. Other operands run `fallback`.
    """
    fill_value = float(border.fill_value)
    if image.dtype.kind == "f" or not fill_value.is_integer() or abs(fill_value) >= 2**53:
        return fallback
    compute_bound = plan_magnitude_bound(image, fill_value)
    compute_sums = plan_lazily(_floats.plan_correlation, border=border._replace(fill_value=int(fill_value)))
    sum_exactly = plan_exact_sums(compute_sums)

    def correlate(image: Array, kernel: Array, out: Array) -> None:
        scaled_kernel = to_integer_multiples(kernel)
        if scaled_kernel and (bound := compute_bound(image) * sum_magnitudes(kernel)) < 2**31:
            multiples, scale = scaled_kernel
            sum_exactly((image, multiples), view_bool_as_uint8(out), bound / scale, scale)
        else:
            fallback(image, kernel, out)

    return correlate


def view_bool_as_uint8(array: Array) -> Array:
    """SciPy treats a bool as its underlying byte: 0.5 is stored as false, and so is 256."""
    return array.view(np.uint8) if array.dtype.kind == "b" else array
