"""Computes a correlation in each result dtype of `scipy.signal`, from floating-point correlations."""

import functools
import math
from collections.abc import Iterator

import numpy as np

from pyconv._pyconv import sum_magnitudes
from pyconv.scipy import _floats, _integers
from pyconv.scipy._border import Border, make_valid_padding
from pyconv.scipy._plans import CorrelateFunction, plan_lazily
from pyconv.typing import Algorithm, Array

_EXACT_SUM_BITS = 53
# The costs of a floating-point correlation with its conversions, in integer multiplications of `np.correlate`.
_CALL_COST = 4096
_LIMB_PAIR_COST_PER_OUTPUT = 32


def plan_correlation(
    image: Array, kernel: Array, out: Array, border: Border, algorithm: Algorithm = "auto"
) -> CorrelateFunction:
    """As `_floats.plan_correlation`, but `out` may also be float16, bool or of an integer dtype."""
    if out.dtype.kind in "iu":
        return _plan_modular_sums(image, kernel, out, border, algorithm)
    if out.dtype.char not in "?e":
        return _floats.plan_correlation(image, kernel, out, border, algorithm)
    compute_sums = _floats.plan_correlation(image, kernel, np.empty_like(out, np.float32, "C"), border, algorithm)

    def correlate(image: Array, kernel: Array, out: Array) -> None:
        sums = np.empty(out.shape, np.float32)
        compute_sums(image, kernel, sums)
        out[...] = sums

    return correlate


def _plan_modular_sums(
    image: Array, kernel: Array, out: Array, border: Border, algorithm: Algorithm
) -> CorrelateFunction:
    """`scipy.signal` accumulates in the output's dtype, which gives the exact sum modulo its range."""
    pad_image = border.plan_padded_copy(image)
    if border.fill_value != 0:  # Each limb would need its own fill value.
        correlate_padded = plan_lazily(
            _plan_modular_sums, border=Border(make_valid_padding(out.ndim)), algorithm=algorithm
        )
        return lambda image, kernel, out: correlate_padded(pad_image(image), kernel, out)
    multiplication_count = out.size * kernel.size
    compute_bound = _integers.plan_magnitude_bound(image)
    compute_sums = plan_lazily(_floats.plan_correlation, border=border, algorithm=algorithm)
    sum_exactly = _integers.plan_exact_sums(compute_sums)
    product_bits = max(2, _EXACT_SUM_BITS - kernel.size.bit_length())
    limb_pair_cost = _CALL_COST + _LIMB_PAIR_COST_PER_OUTPUT * out.size

    def correlate(image: Array, kernel: Array, out: Array) -> None:
        if (bound := compute_bound(image) * sum_magnitudes(kernel)) < 2**_EXACT_SUM_BITS:
            sum_exactly((image, kernel), out, bound)
            return
        result_bits = 8 * out.itemsize
        image_shifts, kernel_shifts = _select_limbs(_count_bits(image), _count_bits(kernel), product_bits, result_bits)
        pair_count = _count_limb_pairs(image_shifts, kernel_shifts, result_bits)
        if out.ndim == 1 and multiplication_count <= pair_count * limb_pair_cost:
            out[...] = np.correlate(pad_image(image), kernel)
            return
        total = np.zeros(out.shape, np.int64)
        sums = np.empty(out.shape)
        kernel_limbs = list(_iterate_limbs(kernel, kernel_shifts))
        for image_shift, image_limb in _iterate_limbs(image, image_shifts):
            for kernel_shift, kernel_limb in kernel_limbs:
                if (shift := image_shift + kernel_shift) < result_bits:
                    compute_sums(image_limb, kernel_limb, sums)
                    total += sums.astype(np.int64) << shift
        out[...] = total

    return correlate


def _count_bits(array: Array) -> int:
    """The bit length of the largest magnitude, which is at least 1."""
    return max(1, int(array.max()), -int(array.min())).bit_length()


@functools.lru_cache(maxsize=1024)
def _select_limbs(image_bits: int, kernel_bits: int, product_bits: int, result_bits: int) -> tuple[range, range]:
    """Returns the shifts of each operand's limbs, for the minimum number of products of at most `product_bits` bits."""
    candidates = (
        (range(0, image_bits, limb_bits), range(0, kernel_bits, product_bits - limb_bits))
        for limb_bits in range(1, product_bits)
    )
    return min(candidates, key=lambda shifts: _count_limb_pairs(shifts[0], shifts[1], result_bits))


def _count_limb_pairs(image_shifts: range, kernel_shifts: range, result_bits: int) -> int:
    """A pair whose shifts add up to `result_bits` or more is 0 modulo the result's range, and is not counted."""
    return sum(min(len(kernel_shifts), math.ceil((result_bits - shift) / kernel_shifts.step)) for shift in image_shifts)


def _iterate_limbs(array: Array, shifts: range) -> Iterator[tuple[int, Array]]:
    """Yields `(shift, limb)` pairs such that `array` is the sum of `limb << shift`. Only the last limb has a sign."""
    values = array.astype(np.uint64 if array.dtype.kind == "u" else np.int64, copy=False)
    for shift in shifts[:-1]:
        yield shift, (values >> shift) & (2**shifts.step - 1)
    yield shifts[-1], values >> shifts[-1]
