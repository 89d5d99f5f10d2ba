"""Plans for the `ndimage` filters with fixed weights along each axis: Gaussians, derivatives and their sums."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from pyconv._planning.filter import MAX_FUSED_KERNEL_DEPTH, MAX_FUSED_ROW_KERNEL_SIZE, FilterKind
from pyconv._planning.folding import MAX_SHORT_KERNEL_RATIO, FoldingMode
from pyconv._planning.geometry import get_centered_padding
from pyconv._planning.named_filters import MIN_SIGMA, make_gaussian_kernel
from pyconv._pyconv import RankCache, SizeClassCache, needs_float64_sums, sum_magnitudes
from pyconv.scipy import _integers
from pyconv.scipy._border import Border
from pyconv.scipy._gaussian_taps import (
    MAX_SHARED_TAP_COUNT,
    evaluate_like_scipy,
    get_shared_taps,
    parse_radius,
    parse_sigma,
)
from pyconv.scipy._ndimage_any_size import plan_small_gaussian, plan_small_gaussian1d
from pyconv.scipy._ndimage_arguments import expand_per_axis, parse_axes, parse_mode
from pyconv.scipy._ndimage_correlate import plan_line_correlation
from pyconv.scipy._ndimage_passes import (
    MAX_FUSED_PASS_COUNT,
    FilterPlanner,
    Pass,
    copy_image,
    group_passes,
    has_few_products,
    is_short_kernel,
    plan_chain,
    plan_fused_passes,
    plan_ordered_pass,
    plan_ordered_passes,
    plan_real_parts,
)
from pyconv.scipy._ordered_sums import has_few_windows_per_row, plan_with_cast
from pyconv.scipy._plans import FilterFunction, plan_lazily
from pyconv.typing import Array

_MAX_ORDERED_PASS_SIZE = 150  # Of a pass with a non-zero fill value. A longer one is faster by FFT.
_MAX_LONG_KERNEL_PRODUCT_COUNT = 2**17


def _plan_derivative(
    image: Array, out: Array, axis: int, mode: Any, cval: complex, center_weight: int
) -> FilterFunction:
    axis = normalize_axis_index(axis, image.ndim)
    modes = expand_per_axis("mode", mode, image.ndim)
    passes = [_make_pass(axis, [-1, 0, 1], modes[axis])]
    passes += [_make_pass(other, [1, center_weight, 1], modes[other]) for other in range(image.ndim) if other != axis]
    return plan_real_parts(image, out, passes, cval, _plan_weighted_passes)


def _plan_gaussian(
    image: Array, out: Array, sigma: Any, order: Any, mode: Any, cval: complex, truncate: float, radius: Any, axes: Any
) -> FilterFunction:
    axes = parse_axes(axes, image.ndim)
    sigmas = expand_per_axis("sigma", sigma, len(axes))
    orders = expand_per_axis("order", order, len(axes))
    modes = expand_per_axis("mode", mode, len(axes))
    radii = expand_per_axis("radius", radius, len(axes))
    filtered = [values for values in zip(axes, sigmas, orders, modes, radii, strict=True) if values[1] > MIN_SIGMA]
    return _plan_gaussian_passes(image, out, filtered, cval, truncate)


def _plan_gaussian1d(
    image: Array, out: Array, sigma: Any, axis: int, order: int, mode: Any, cval: complex, truncate: float, radius: Any
) -> FilterFunction:
    filtered = [(normalize_axis_index(axis, image.ndim), sigma, order, mode, radius)]
    return _plan_gaussian_passes(image, out, filtered, cval, truncate)


def _plan_laplace(image: Array, out: Array, mode: Any, cval: complex, axes: Any) -> FilterFunction:
    axis_modes = _parse_axis_modes(axes, mode, image.ndim)
    passes = [_make_pass(axis, [1, -2, 1], axis_mode) for axis, axis_mode in axis_modes]
    return plan_real_parts(image, out, passes, cval, _plan_second_differences)


def _plan_gaussian_laplace(
    image: Array, out: Array, sigma: Any, mode: Any, cval: complex, axes: Any, truncate: float, radius: Any
) -> FilterFunction:
    axes = parse_axes(axes, image.ndim)
    sigmas = expand_per_axis("sigma", sigma, len(axes))
    if len(axes) < image.ndim:  # Otherwise SciPy ignores the order of `axes`.
        sigmas = [sigmas[axes.index(axis)] if axis in axes else 0 for axis in range(image.ndim)]
    planners = _list_gaussian_derivatives(image.ndim, 2, sigmas, mode, cval, axes, truncate, radius)
    return _plan_sum(image, out, planners)


def _plan_gradient_magnitude(
    image: Array, out: Array, sigma: Any, mode: Any, cval: complex, axes: Any, truncate: float, radius: Any
) -> FilterFunction:
    """As in SciPy, `axes` selects the derivatives, and each of them is smoothed along every axis."""
    planners = _list_gaussian_derivatives(image.ndim, 1, sigma, mode, cval, axes, truncate, radius)
    return _plan_sum(image, out, planners, is_magnitude=True)


get_derivative_plan = SizeClassCache(_plan_derivative, array_count=2)
get_gaussian_plan = RankCache(
    plan_small_gaussian, array_count=2, fallback=SizeClassCache(_plan_gaussian, array_count=2)
)
get_gaussian1d_plan = RankCache(
    plan_small_gaussian1d, array_count=2, fallback=SizeClassCache(_plan_gaussian1d, array_count=2)
)
get_laplace_plan = SizeClassCache(_plan_laplace, array_count=2)
get_gaussian_laplace_plan = SizeClassCache(_plan_gaussian_laplace, array_count=2)
get_gradient_magnitude_plan = SizeClassCache(_plan_gradient_magnitude, array_count=2)


def _make_pass(axis: int, taps: Array | list[int], mode: object) -> Pass:
    return Pass(axis, get_centered_padding(len(taps)), parse_mode(mode), np.asarray(taps))


def _parse_axis_modes(axes: Any, mode: Any, ndim: int) -> list[tuple[int, Any]]:
    axes = parse_axes(axes, ndim)
    return list(zip(axes, expand_per_axis("mode", mode, len(axes)), strict=True)) if axes else []


def _list_gaussian_derivatives(
    ndim: int, order: int, sigma: Any, mode: Any, cval: complex, axes: Any, truncate: float, radius: Any
) -> list[FilterPlanner]:
    """Returns a planner for each of `axes`. Its entry of `mode` applies to all the passes of that derivative."""
    plan_gaussian = partial(_plan_gaussian, sigma=sigma, cval=cval, truncate=truncate, radius=radius, axes=None)
    return [
        partial(plan_gaussian, order=[order * (other == axis) for other in range(ndim)], mode=axis_mode)
        for axis, axis_mode in _parse_axis_modes(axes, mode, ndim)
    ]


def _plan_gaussian_passes(
    image: Array, out: Array, filtered: list[tuple[int, Any, int, Any, Any]], cval: complex, truncate: float
) -> FilterFunction:
    """`filtered` has the axis, sigma, order, mode and radius of each pass."""
    passes = []
    needs_float64 = False
    is_float = out.dtype.kind in "fc"
    for axis, sigma, order, mode, radius in filtered:
        radius = parse_radius(radius, sigma, truncate)
        if order < 0 or order is True:
            raise ValueError(f"order is {order!r}, expected a non-negative integer")
        sigma = parse_sigma(sigma)
        size = 2 * radius + 1
        if size <= MAX_SHARED_TAP_COUNT and is_short_kernel(image, axis, size):
            taps = get_shared_taps(sigma, order[()] if isinstance(order, np.ndarray) else order, radius, is_float)
        elif is_float:
            kernel = make_gaussian_kernel(sigma, order, radius)
            padding_mode = parse_mode(mode)
            folding_mode: FoldingMode = "constant" if padding_mode == "zeros" and cval != 0 else padding_mode
            taps = kernel.fold_centered(image, axis, folding_mode)
        else:  # Integer results depend on the order of SciPy's additions, which needs every tap.
            taps = evaluate_like_scipy(sigma, order, radius)
        passes.append(_make_pass(axis, taps, mode))
        needs_float64 |= order > 0 or (out.dtype.char in "fF" and needs_float64_sums(taps))
    return plan_real_parts(image, out, passes, cval, partial(_plan_weighted_passes, needs_float64=needs_float64))


def _plan_weighted_passes(
    image: Array, out: Array, passes: list[Pass], cval: float, *, needs_float64: bool = False
) -> FilterFunction:
    """`needs_float64` is for weights that cancel or underflow, on which float32 or an FFT loses accuracy."""
    if has_few_products(image, passes) or _has_long_kernel_on_small_image(image, passes):
        return plan_ordered_passes(image, out, passes, cval)
    if out.dtype.kind != "f":
        return _plan_integer_passes(image, out, passes, cval, fallback=plan_ordered_passes(image, out, passes, cval))
    if needs_float64 and out.dtype != np.float64:
        return plan_ordered_passes(image, out, passes, cval)
    plan_group = partial(_plan_float_group, kind=FilterKind.SEPARABLE, forces_fusion=needs_float64)
    planners: list[FilterPlanner] = []
    for group in group_passes(image, passes):
        is_deep = len(group) == MAX_FUSED_PASS_COUNT and max(step.size for step in group) > MAX_FUSED_KERNEL_DEPTH
        if group[0].get_fill_value(cval) != 0:
            for step in group:
                is_ordered = needs_float64 or step.size <= _MAX_ORDERED_PASS_SIZE
                planners.append(partial(plan_ordered_pass if is_ordered else _plan_long_pass, step=step, cval=cval))
        elif has_few_windows_per_row(image, group[0].axis, group[0].size):
            planners.append(partial(plan_ordered_pass, step=group[0], cval=cval))
        elif needs_float64 and is_deep:  # Forced fusion would make its blocks mostly halo.
            planners += [partial(plan_group, passes=group[:1]), partial(plan_group, passes=group[1:])]
        else:
            planners.append(partial(plan_group, passes=group))
    return plan_chain(image, out, planners)


def _has_long_kernel_on_small_image(image: Array, passes: list[Pass]) -> bool:
    """Fused passes would then filter mostly padding, and an FFT would take longer to plan than an ordered sum."""
    return any(
        min(MAX_SHORT_KERNEL_RATIO * image.shape[step.axis], MAX_FUSED_ROW_KERNEL_SIZE)
        < step.size
        <= _MAX_LONG_KERNEL_PRODUCT_COUNT // image.size
        for step in passes
    )


def _plan_float_group(
    image: Array, out: Array, *, passes: list[Pass], kind: FilterKind, forces_fusion: bool = False
) -> FilterFunction:
    dtype = np.promote_types(image.dtype, out.dtype)
    return plan_with_cast(
        out, dtype, lambda sums: plan_fused_passes(image, sums, passes, kind, forces_fusion=forces_fusion)
    )


def _plan_long_pass(image: Array, out: Array, *, step: Pass, cval: float) -> FilterFunction:
    correlate = plan_line_correlation(image, step.kernel, out, step.axis, Border((step.padding,), step.mode, cval))
    return lambda image, out: correlate(image, step.kernel, out)


def _can_fuse_all(image: Array, passes: list[Pass], cval: float) -> bool:
    return len(group_passes(image, passes)) == 1 and passes[0].get_fill_value(cval) == 0


def _plan_integer_passes(
    image: Array, out: Array, passes: list[Pass], cval: float, *, fallback: FilterFunction
) -> FilterFunction:
    """Fuses passes with integer weights, whose sums are exact."""
    # Wrapping once equals wrapping after each pass, unless a value is rounded. A wrapped uint64 is, as a double.
    is_rounded = "f" in (image.dtype.kind, passes[0].kernel.dtype.kind) or (out.dtype.kind, out.itemsize) == ("u", 8)
    if is_rounded or not _can_fuse_all(image, passes, cval):
        return fallback
    compute_bound = _integers.plan_magnitude_bound(image)
    gain = math.prod(sum_magnitudes(step.kernel) for step in passes)
    plan_sums = partial(plan_fused_passes, passes=passes, kind=FilterKind.SEPARABLE)
    sum_exactly = _integers.plan_exact_sums(plan_lazily(plan_sums))

    def run_passes(image: Array, out: Array) -> None:
        if (bound := compute_bound(image) * gain) < 2**31:
            sum_exactly((image,), _integers.view_bool_as_uint8(out), bound)
        else:
            fallback(image, out)

    return run_passes


def _plan_second_differences(image: Array, out: Array, passes: list[Pass], cval: float) -> FilterFunction:
    if out.dtype.kind == "f" and _can_fuse_all(image, passes, cval):
        return _plan_float_group(image, out, passes=passes, kind=FilterKind.LAPLACIAN)
    return _plan_sum(image, out, [partial(plan_ordered_pass, step=step, cval=cval) for step in passes])


def _plan_sum(
    image: Array, out: Array, planners: Sequence[FilterPlanner], *, is_magnitude: bool = False
) -> FilterFunction:
    """Plans the sum of several filters, or their Euclidean norm, in the output's dtype as SciPy does."""
    if not planners:
        return copy_image
    compute_first = planners[0](image, out)
    other_terms = [planner(image, np.empty_like(out)) for planner in planners[1:]]

    def sum_terms(image: Array, out: Array) -> None:
        compute_first(image, out)
        if is_magnitude:
            out *= out
        term = np.empty_like(out)
        for compute_term in other_terms:
            compute_term(image, term)
            if is_magnitude:
                term *= term
            out += term
        if is_magnitude:
            np.sqrt(out, out, casting="unsafe")

    return sum_terms
