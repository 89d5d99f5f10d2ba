"""Plans for `ndimage.correlate` and `ndimage.convolve`, and for their 1-D forms."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from pyconv._pyconv import (
    RankCache,
    SizeClassCache,
    needs_float64_sums,
    sum_magnitudes,
    to_integer_multiples,
    zero_negligible_weights,
)
from pyconv.scipy import _floats, _integers
from pyconv.scipy._border import Border, PaddingPairs, grow_shape, make_axis_padding
from pyconv.scipy._complex import join_parts, view_parts
from pyconv.scipy._kernel_transform import plan_kernel_transform
from pyconv.scipy._ndimage_arguments import check_dtypes, expand_per_axis, parse_axes, parse_mode, parse_origin
from pyconv.scipy._ordered_sums import (
    MAX_ORDERED_RANK,
    SumOrder,
    create_ordered_sum,
    has_few_windows_per_row,
    plan_ordered_sum,
    plan_with_cast,
)
from pyconv.scipy._plans import MAX_KERNEL_SHAPE_COUNT, CorrelateFunction, do_nothing, plan_lazily
from pyconv.scipy._views import plan_on_merged_axes
from pyconv.typing import Array

# Up to this many products, an ordered sum is the fastest, since it needs no analysis and little planning.
MAX_SMALL_PRODUCT_COUNT = 2**14
# On an image of up to this size, it takes less time than planning the faster kernels, up to that many products.
_MAX_SMALL_IMAGE_SIZE = 2**12
_MAX_UNPLANNED_PRODUCT_COUNT = 2**19
# Up to this many taps, an ordered sum costs less than another pass over the result, or than recomputing its edges.
_MAX_SHORT_TAP_COUNT = 9
# Up to this many, it costs less than two or three calls of the faster kernels, or than a float64 call and a cast.
_MAX_ORDERED_TAP_COUNT = 49

type _KernelAxes = list[tuple[int, Any]]  # For each axis of a kernel, the axis of the image and the origin.
type _PlanSelector = Callable[[Array, Array], CorrelateFunction | None]


def _plan_correlate(
    image: Array, kernel: Array, out: Array, mode: str, cval: Any, origin: Any, axes: Any, flip: bool
) -> CorrelateFunction:
    check_dtypes(image, out, cval, complex_weights=kernel.dtype.kind == "c")
    kernel_axes = _list_kernel_axes(kernel, origin, parse_axes(axes, image.ndim), image.ndim)
    border = _make_border(_align_kernel(kernel.shape, kernel_axes, image.ndim), mode, cval, flip=flip)
    if out.size == 0:
        return do_nothing
    if image.ndim:
        return _plan_row_major(image, kernel, out, border, flip=flip)
    correlate = _plan_row_major(image[None], kernel, out[None], border, flip=flip)
    return lambda image, kernel, out: correlate(image[None], kernel, out[None])


def _plan_row_major(image: Array, kernel: Array, out: Array, border: Border, *, flip: bool) -> CorrelateFunction:
    """Unlike its 1-D filters, SciPy's `correlate` casts a negative sum to uint64 by negating its magnitude."""
    correlate = _plan_any_dtype(image, kernel, out, border, SumOrder.ROW_MAJOR, flip=flip)
    if not _is_uint64(out):
        return correlate
    correlate_negated = plan_lazily(_plan_any_dtype, border=border, order=SumOrder.ROW_MAJOR, flip=flip)

    def correlate_and_wrap(image: Array, kernel: Array, out: Array) -> None:
        correlate(image, kernel, out)
        is_clamped = out == 2**63  # An ordered sum stores this for any sum under -2**63.
        if np.count_nonzero(is_clamped):
            magnitudes = np.empty_like(out)
            correlate_negated(image, np.asarray(np.negative(kernel, dtype=np.float64)), magnitudes)
            np.negative(magnitudes, out=out, where=is_clamped)

    return correlate_and_wrap


def _is_uint64(array: Array) -> bool:
    return array.dtype.kind == "u" and array.itemsize == 8


def _plan_correlate1d(
    image: Array, kernel: Array, out: Array, mode: str, cval: Any, origin: Any, axis: int, flip: bool
) -> CorrelateFunction:
    check_dtypes(image, out, cval, complex_weights=kernel.dtype.kind == "c")
    if kernel.ndim != 1 or kernel.size == 0:
        error_type = IndexError if flip and kernel.ndim == 0 else RuntimeError
        raise error_type(f"weights has shape {kernel.shape}, expected a non-empty 1-D array")
    axis = normalize_axis_index(axis, image.ndim)
    border = _make_border((parse_origin(origin, len(kernel)),), mode, cval, flip=flip)
    return plan_line_correlation(image, kernel, out, axis, border, flip=flip) if out.size else do_nothing


def _plan_correlate_any_size(
    image: Array, kernel: Array, out: Array, mode: str, cval: Any, origin: Any, axes: Any, flip: bool
) -> _PlanSelector | None:
    if _is_uint64(out):  # It needs `_plan_row_major`.
        return None
    kernel_axes = _list_kernel_axes(kernel, origin, parse_axes(axes, image.ndim), image.ndim)
    return _plan_any_size(image, kernel, out, kernel_axes, mode, cval, SumOrder.ROW_MAJOR, flip=flip)


def _plan_correlate1d_any_size(
    image: Array, kernel: Array, out: Array, mode: str, cval: Any, origin: Any, axis: int, flip: bool
) -> _PlanSelector | None:
    kernel_axes = [(normalize_axis_index(axis, image.ndim), origin)]
    return _plan_any_size(image, kernel, out, kernel_axes, mode, cval, SumOrder.LINE, flip=flip)


get_correlate_plan = RankCache(
    _plan_correlate_any_size, array_count=3, fallback=SizeClassCache(_plan_correlate, array_count=3)
)
get_correlate1d_plan = RankCache(
    _plan_correlate1d_any_size, array_count=3, fallback=SizeClassCache(_plan_correlate1d, array_count=3)
)


def _plan_any_size(
    image: Array,
    kernel: Array,
    out: Array,
    kernel_axes: _KernelAxes,
    mode: str,
    cval: Any,
    order: SumOrder,
    *,
    flip: bool,
) -> _PlanSelector | None:
    """Selects an ordered sum for small operands."""
    check_dtypes(image, out, cval, complex_weights=kernel.dtype.kind == "c")
    parse_mode(mode)
    ndim = image.ndim
    if not 0 < ndim <= MAX_ORDERED_RANK or kernel.ndim != len(kernel_axes):
        return None
    is_complex = out.dtype.kind == "c"
    conjugates = not flip and kernel.dtype.kind == "c"
    create_sum = functools.partial(create_ordered_sum, order=order, flip=flip)

    @functools.lru_cache(MAX_KERNEL_SHAPE_COUNT)
    def plan_kernel_shape(shape: tuple[int, ...]) -> tuple[CorrelateFunction, list[int]]:
        border = _make_border(_align_kernel(shape, kernel_axes, ndim), mode, cval, flip=flip)
        correlate = _plan_by_parts(border, create_sum) if is_complex else create_sum(border)
        halo = list(map(sum, border.padding))
        return ((lambda image, kernel, out: correlate(image, np.conj(kernel), out)) if conjugates else correlate), halo

    def select_plan(image: Array, kernel: Array) -> CorrelateFunction | None:
        is_small = _is_small(image, kernel)
        if not is_small and image.size > _MAX_SMALL_IMAGE_SIZE:
            return None
        correlate, halo = plan_kernel_shape(kernel.shape)
        if is_small or math.prod(grow_shape(image, halo)) * kernel.size <= _MAX_UNPLANNED_PRODUCT_COUNT:
            return correlate
        return None

    return select_plan


def plan_line_correlation(
    image: Array, kernel: Array, out: Array, axis: int, border: Border, *, flip: bool = False
) -> CorrelateFunction:
    """Correlates along `axis` with a 1-D kernel. `border` has the padding of that axis alone."""

    def plan_view(image: Array, out: Array, axes: Sequence[int]) -> CorrelateFunction:
        padding = make_axis_padding(image.ndim, axes[0], border.padding[0])
        return _plan_any_dtype(image, kernel, out, border._replace(padding=padding), SumOrder.LINE, flip=flip)

    if _is_small(image, kernel):  # An ordered sum takes more axes, and merging them would take longer.
        return plan_view(image, out, [axis])
    return plan_on_merged_axes(image, out, [axis], plan_view)


def _is_small(image: Array, kernel: Array) -> bool:
    return image.size * kernel.size <= MAX_SMALL_PRODUCT_COUNT


def _make_border(padding: PaddingPairs, mode: str, cval: Any, *, flip: bool) -> Border:
    padding_mode = parse_mode(mode)
    return Border(
        padding=tuple((after, before) for before, after in padding) if flip else padding,
        mode=padding_mode,
        fill_value=cval if padding_mode == "zeros" else 0,
    )


def _list_kernel_axes(kernel: Array, origin: Any, axes: Sequence[int], ndim: int) -> _KernelAxes:
    if kernel.ndim != len(axes) or kernel.size == 0:
        raise RuntimeError(f"weights has shape {kernel.shape}, expected a non-empty array with {len(axes)} axes")
    # SciPy maps the kernel's axes to `axes` in ascending order. The origins follow the given order of `axes`, unless it
    # lists every axis.
    origin_axes = axes if len(axes) < ndim else sorted(axes)
    return sorted(zip(origin_axes, expand_per_axis("origin", origin, len(axes)), strict=True))


def _align_kernel(shape: Sequence[int], kernel_axes: _KernelAxes, ndim: int) -> PaddingPairs:
    """Returns the padding of `ndim` axes (at least 1) that anchors a kernel of `shape` at its origins."""
    padding = [(0, 0)] * (ndim or 1)
    for size, (axis, origin) in zip(shape, kernel_axes, strict=True):
        padding[axis] = parse_origin(origin, size)
    return tuple(padding)


def _plan_any_dtype(
    image: Array, kernel: Array, out: Array, border: Border, order: SumOrder, *, flip: bool
) -> CorrelateFunction:
    """`kernel` may lack the axes along which it has one tap."""
    if out.dtype.kind != "c" and _is_small(image, kernel):
        return plan_ordered_sum(image, out, border, order, flip=flip)
    shape = tuple(before + 1 + after for before, after in border.padding)
    transform = plan_kernel_transform(kernel, flip=flip)
    planner = _plan_complex if out.dtype.kind == "c" else _plan_real
    correlate = planner(image, transform(kernel).reshape(shape), out, border, order=order)
    return lambda image, kernel, out: correlate(image, transform(kernel).reshape(shape), out)


def _plan_complex(image: Array, kernel: Array, out: Array, border: Border, *, order: SumOrder) -> CorrelateFunction:
    """SciPy correlates each part of the image with each part of the kernel, so its rules apply to each part."""
    correlate_by_parts = _plan_by_parts(border, lambda border: plan_lazily(_plan_real, order=order, border=border))
    if _is_small(image, kernel) or kernel.size <= _MAX_ORDERED_TAP_COUNT:
        return correlate_by_parts
    correlate_in_double = plan_lazily(_plan_in_dtype, border=border, dtype=np.dtype(np.complex128))
    correlate_in_single = plan_lazily(_plan_in_dtype, border=border, dtype=np.dtype(np.complex64))
    is_double = np.promote_types(image.dtype, out.dtype) == np.complex128

    def correlate(image: Array, kernel: Array, out: Array) -> None:
        if order == SumOrder.ROW_MAJOR:
            parts, nonzero_count = zero_negligible_weights(view_parts(kernel))
            if nonzero_count < parts.size and not (np.isfinite(border.fill_value) and np.isfinite(image).all()):
                correlate_by_parts(image, kernel, out)
                return
            kernel = join_parts(parts)
        needs_double = is_double or needs_float64_sums(kernel.real) or needs_float64_sums(kernel.imag)
        (correlate_in_double if needs_double else correlate_in_single)(image, kernel, out)

    return correlate


def _plan_by_parts(border: Border, planner: Callable[[Border], CorrelateFunction]) -> CorrelateFunction:
    """Takes two real correlations, or four if both operands are complex."""
    correlate_real = planner(border._replace(fill_value=np.real(border.fill_value)))
    correlate_imag = planner(border._replace(fill_value=np.imag(border.fill_value)))

    def correlate(image: Array, kernel: Array, out: Array) -> None:
        real = out.real
        imag = out.imag
        correlate_real(image.real, kernel.real, real)
        if image.dtype.kind != "c":
            correlate_real(image, kernel.imag, imag)
            return
        correlate_imag(image.imag, kernel.real, imag)
        if kernel.dtype.kind == "c":
            term = np.empty_like(real)
            correlate_imag(image.imag, kernel.imag, term)
            real -= term
            correlate_real(image.real, kernel.imag, term)
            imag += term

    return correlate


def _plan_real(image: Array, kernel: Array, out: Array, border: Border, *, order: SumOrder) -> CorrelateFunction:
    sum_in_order = plan_ordered_sum(image, out, border, order)
    has_short_rows = any(
        has_few_windows_per_row(image, axis, kernel.size) for axis, size in enumerate(kernel.shape) if size > 1
    )
    if _is_small(image, kernel) or has_short_rows or (border.fill_value != 0 and kernel.size <= _MAX_SHORT_TAP_COUNT):
        return sum_in_order
    if out.dtype.kind != "f":
        return _integers.plan_dyadic_correlation(image, border, fallback=sum_in_order)
    correlate = _plan_float_correlation(image, out, border, sum_in_order)
    return correlate if order == SumOrder.LINE else _plan_zero_skipping(image, border, correlate, sum_in_order)


def _plan_in_dtype(image: Array, kernel: Array, out: Array, *, border: Border, dtype: Any) -> CorrelateFunction:
    return plan_with_cast(out, dtype, lambda sums: _floats.plan_correlation(image, kernel, sums, border))


def _plan_float_correlation(
    image: Array, out: Array, border: Border, sum_in_order: CorrelateFunction
) -> CorrelateFunction:
    """Sums in float64, as SciPy does, if the weights cancel: an offset of the image would dominate float32's error."""
    correlate_in_float64 = plan_lazily(_plan_in_dtype, border=border, dtype=np.dtype(np.float64))
    if np.promote_types(image.dtype, out.dtype) == np.float64 or needs_float64_sums(np.array(border.fill_value)):
        return correlate_in_float64
    correlate_in_float32 = plan_lazily(_plan_in_dtype, border=border, dtype=np.dtype(np.float32))
    has_short_integers = image.dtype.kind != "f" and border.fill_value == 0
    max_value = 256**image.itemsize

    def is_exact_in_float32(kernel: Array) -> bool:
        scaled_kernel = to_integer_multiples(kernel) if has_short_integers else None
        return scaled_kernel is not None and sum_magnitudes(scaled_kernel[0]) * max_value < 2**24

    def correlate(image: Array, kernel: Array, out: Array) -> None:
        if not needs_float64_sums(kernel) or is_exact_in_float32(kernel):
            correlate_in_float32(image, kernel, out)
        elif kernel.size <= _MAX_ORDERED_TAP_COUNT:
            sum_in_order(image, kernel, out)
        else:
            correlate_in_float64(image, kernel, out)

    return correlate


def _plan_zero_skipping(
    image: Array, border: Border, correlate_all_taps: CorrelateFunction, sum_in_order: CorrelateFunction
) -> CorrelateFunction:
    """SciPy skips weights within epsilon of zero, so a NaN or an infinity under such a weight does not propagate."""
    has_finite_fill = math.isfinite(border.fill_value)
    may_produce_nan = image.dtype.kind == "f" or not has_finite_fill
    correlate_non_finite = _plan_non_finite(border, correlate_all_taps)

    def correlate(image: Array, kernel: Array, out: Array) -> None:
        kernel, tap_count = zero_negligible_weights(kernel)
        needs_nan_check = may_produce_nan and tap_count < kernel.size
        if needs_nan_check and tap_count <= _MAX_SHORT_TAP_COUNT:
            sum_in_order(image, kernel, out)
        elif not needs_nan_check or (has_finite_fill and np.isfinite(image).all()):
            correlate_all_taps(image, kernel, out)
        elif tap_count > _MAX_ORDERED_TAP_COUNT and has_finite_fill and math.isfinite(sum_magnitudes(kernel)):
            correlate_non_finite(image, kernel, out)
        else:
            sum_in_order(image, kernel, out)

    return correlate


def _plan_non_finite(border: Border, correlate_all_taps: CorrelateFunction) -> CorrelateFunction:
    """Sums the finite samples, and counts the other terms of each output by sign. The weights must be finite.

    That takes two or three calls of the fast kernels, where an ordered sum would take the time of every tap.
    """
    correlate_counts = plan_lazily(_floats.plan_correlation, border=border._replace(fill_value=0))

    def count_terms(indicators: Array, weights: Array) -> Array:
        counts = np.empty(indicators.shape, np.float32)
        correlate_counts(indicators, weights, counts)
        return counts

    def correlate(image: Array, kernel: Array, out: Array) -> None:
        is_non_finite = ~np.isfinite(image)
        correlate_all_taps(np.where(is_non_finite, 0, image), kernel, out)
        total = count_terms(is_non_finite, kernel != 0)
        np.copyto(out, np.nan, where=total > 0.5)
        if np.isinf(image).any():
            signs = np.subtract(image == np.inf, image == -np.inf, dtype=np.int8)
            net = count_terms(signs, np.sign(kernel))
            # A NaN adds to `total` only, so `abs(net)` equals `total` where all terms are infinities of one sign.
            np.copyto(out, np.copysign(np.inf, net), where=abs(net) > np.maximum(total - 0.5, 0.5))

    return correlate
