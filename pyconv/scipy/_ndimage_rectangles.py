"""Plans for the means, maxima and minima of rectangular windows."""

import math
import operator
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from pyconv._planning.filter import FilterKind
from pyconv._planning.named_filters import MAX_KERNEL_SIZE
from pyconv._pyconv import RankCache, SizeClassCache
from pyconv.scipy._border import Border
from pyconv.scipy._dispatch import UnsupportedCallError
from pyconv.scipy._filled_extrema import plan_filled_extrema
from pyconv.scipy._integers import view_bool_as_uint8
from pyconv.scipy._ndimage_any_size import plan_small_line, plan_small_rectangle
from pyconv.scipy._ndimage_arguments import expand_per_axis, parse_axes, parse_mode, parse_origin
from pyconv.scipy._ndimage_passes import (
    FilterPlanner,
    Pass,
    group_passes,
    has_few_products,
    plan_chain,
    plan_fused_passes,
    plan_ordered_pass,
    plan_ordered_passes,
    plan_real_parts,
)
from pyconv.scipy._ordered_sums import has_few_windows_per_row, plan_with_cast
from pyconv.scipy._plans import FilterFunction
from pyconv.typing import Array

# A longer integer mean is faster by the box kernels, a temporary and a cast. The keys are the dtypes of that temporary.
_MAX_ORDERED_MEAN_SIZES = {np.dtype(np.float32): 6, np.dtype(np.float64): 256}
_MAX_PADDED_GROWTH = 8  # The size of a padded copy, relative to the image's size plus `_MIN_PADDED_SIZE`.
_MIN_PADDED_SIZE = 2**16
# Sums of integers and `cval` are exact if it is a fraction with this denominator, and of at most this magnitude.
_CVAL_DENOMINATOR = 256
_MAX_EXACT_CVAL = 2**32


def _plan_rectangle(
    image: Array, out: Array, kind: FilterKind, size: Any, mode: Any, cval: Any, origin: Any, axes: Any
) -> FilterFunction:
    _check_ordered_dtype(image, kind)
    axes = parse_axes(axes, image.ndim)
    sizes = expand_per_axis("size", size, len(axes))
    origins = expand_per_axis("origin", origin, len(axes))
    modes = expand_per_axis("mode", mode, len(axes))
    passes = [
        _parse_pass(axis, int(axis_size), axis_origin, axis_mode)
        for axis, axis_size, axis_origin, axis_mode in zip(axes, sizes, origins, modes, strict=True)
        if axis_size > 1
    ]
    return _plan_passes(image, out, kind, passes, cval)


def _plan_line(
    image: Array, out: Array, kind: FilterKind, size: Any, mode: Any, cval: Any, origin: Any, axis: int
) -> FilterFunction:
    _check_ordered_dtype(image, kind)
    axis = normalize_axis_index(axis, image.ndim)
    if size < 1:
        raise RuntimeError(f"size is {size!r}, expected at least 1")
    return _plan_passes(image, out, kind, [_parse_pass(axis, operator.index(size), origin, mode)], cval)


get_rectangle_plan = RankCache(
    plan_small_rectangle, array_count=2, fallback=SizeClassCache(_plan_rectangle, array_count=2)
)
get_line_plan = RankCache(plan_small_line, array_count=2, fallback=SizeClassCache(_plan_line, array_count=2))


def _check_ordered_dtype(image: Array, kind: FilterKind) -> None:
    if kind != FilterKind.SUM and image.dtype.kind == "c":
        raise TypeError(f"input has dtype {image.dtype}, expected a real dtype for a maximum or minimum")


def _parse_pass(axis: int, size: int, origin: Any, mode: Any) -> Pass:
    if size > MAX_KERNEL_SIZE:
        raise UnsupportedCallError(f"size is over {MAX_KERNEL_SIZE}")
    return Pass(axis, parse_origin(origin, size), parse_mode(mode))


def _plan_passes(image: Array, out: Array, kind: FilterKind, passes: list[Pass], cval: Any) -> FilterFunction:
    plan_real = _plan_mean if kind == FilterKind.SUM else partial(_plan_extremum, kind=kind)
    return plan_real_parts(image, out, passes, cval, plan_real)


def _plan_mean(image: Array, out: Array, passes: list[Pass], cval: float) -> FilterFunction:
    if out.dtype.kind == "f":
        planners = [partial(_plan_float_mean, passes=group, cval=cval) for group in group_passes(image, passes)]
        return plan_chain(image, out, planners)
    # Unless every sum is exact, SciPy's truncated results depend on the rounding errors along a whole line.
    if image.dtype.kind == "f":
        raise UnsupportedCallError("the mean of a floating-point input has an integer output")
    is_exact_cval = abs(cval) <= _MAX_EXACT_CVAL and (cval * _CVAL_DENOMINATOR).is_integer()
    if not is_exact_cval and any(step.mode == "zeros" for step in passes):
        raise UnsupportedCallError("a mean has an integer output, and sums with cval would be rounded")
    return plan_chain(image, out, [partial(_plan_integer_mean, step=step, cval=cval) for step in passes])


def _prefers_ordered_sums(image: Array, passes: list[Pass]) -> bool:
    return has_few_products(image, passes) or has_few_windows_per_row(image, passes[0].axis, passes[0].size)


def _plan_float_mean(image: Array, out: Array, *, passes: list[Pass], cval: float) -> FilterFunction:
    if _prefers_ordered_sums(image, passes):
        return plan_ordered_passes(image, out, passes, cval)
    dtype = np.promote_types(image.dtype, out.dtype)
    return plan_with_cast(out, dtype, lambda means: _plan_box(image, means, passes, cval))


def _plan_integer_mean(image: Array, out: Array, *, step: Pass, cval: float) -> FilterFunction:
    """Truncates the rounded quotient of an exact sum and the size, as SciPy does."""
    fill_value = float(step.get_fill_value(cval))
    # In float32, such a sum is exact, and its quotient cannot round up to an integer.
    fits_float32 = fill_value.is_integer() and (256**image.itemsize + abs(fill_value)) * step.size <= 2**23
    dtype = np.dtype(np.float32 if fits_float32 else np.float64)
    max_ordered_size = min(_MAX_ORDERED_MEAN_SIZES[dtype], 2 * image.shape[step.axis])  # The box kernels fold the rest.
    if step.size <= max_ordered_size or _prefers_ordered_sums(image, [step]):
        return plan_ordered_pass(image, out, step=step, cval=cval)
    compute_means = plan_with_cast(out, dtype, lambda means: _plan_box(view_bool_as_uint8(image), means, [step], cval))
    return lambda image, out: compute_means(view_bool_as_uint8(image), out)


def _plan_box(image: Array, out: Array, passes: list[Pass], cval: float) -> FilterFunction:
    """Plans the mean of a group of passes, in the precision of `out`."""
    if passes[0].get_fill_value(cval) == 0:
        return plan_fused_passes(image, out, passes, FilterKind.SUM)
    pairs = {step.axis: step.padding for step in passes}
    padding = tuple(pairs.get(axis, (0, 0)) for axis in range(image.ndim))
    padded_size = math.prod(size + sum(pair) for size, pair in zip(image.shape, padding, strict=True))
    if padded_size > _MAX_PADDED_GROWTH * (image.size + _MIN_PADDED_SIZE):
        if len(passes) == 1:
            raise UnsupportedCallError("cval is not 0, and size is several times the input's")
        return plan_chain(image, out, [partial(_plan_box, passes=[step], cval=cval) for step in passes])
    pad_image = Border(padding, fill_value=cval).plan_padded_copy(image)
    compute_means = plan_fused_passes(pad_image(image), out, passes, FilterKind.SUM, is_padded=True)
    return lambda image, out: compute_means(pad_image(image), out)


def _plan_extremum(image: Array, out: Array, passes: list[Pass], cval: float, *, kind: FilterKind) -> FilterFunction:
    # SciPy casts after the first pass. That commutes with the other passes only if it preserves the order of values.
    is_monotonic = out.dtype.kind == "f" or np.can_cast(image.dtype, out.dtype)
    if not is_monotonic and passes[0].get_fill_value(cval) != 0:
        raise UnsupportedCallError("cval is not 0, and the output's dtype cannot represent the input")
    groups = group_passes(image, passes) if is_monotonic else [passes[:1], *group_passes(image, passes[1:])]
    planners: list[FilterPlanner] = [
        partial(_plan_extremum_group, passes=group, cval=cval, kind=kind) for group in groups
    ]
    return plan_chain(image, out, planners)


def _plan_extremum_group(
    image: Array, out: Array, *, passes: list[Pass], cval: float, kind: FilterKind
) -> FilterFunction:
    has_fill = passes[0].get_fill_value(cval) != 0
    if has_fill:
        passes = [step._replace(mode="replicate") for step in passes]
    plan_extrema = partial(plan_fused_passes, image, passes=passes, kind=kind)
    compute_extrema = plan_with_cast(out, image.dtype.newbyteorder("="), plan_extrema)
    if not has_fill:
        return compute_extrema
    return plan_filled_extrema(compute_extrema, [(step.axis, step.padding) for step in passes], cval, out.dtype, kind)
