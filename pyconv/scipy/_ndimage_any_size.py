"""Plans separable filters for small images of any shape, so that a new window size or sigma takes little planning.

The planners are those of a `RankCache`. After None or an exception, the general planner takes the call.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from pyconv._planning.filter import MAX_FUSED_KERNEL_DEPTH, FilterKind
from pyconv._planning.named_filters import MIN_SIGMA
from pyconv._planning.validation import PADDING_MODES
from pyconv._pyconv import run_ordered_passes
from pyconv.scipy._filled_extrema import plan_filled_extrema
from pyconv.scipy._gaussian_taps import compute_radius, get_shared_taps
from pyconv.scipy._ndimage_arguments import check_dtypes, expand_per_axis, parse_axes, parse_mode, parse_origin
from pyconv.scipy._ndimage_passes import MAX_FUSED_PASS_COUNT, MAX_UNFUSED_ROW_LENGTH, apply_to_parts
from pyconv.scipy._ordered_sums import MAX_ORDERED_RANK
from pyconv.scipy._plans import FilterFunction
from pyconv.scipy._tensor_conv import create_filter, describe_axes
from pyconv.scipy._views import MIN_LARGE_SIZE
from pyconv.typing import Array, PaddingMode

type _Selector = Callable[[Array, Array], FilterFunction | None]  # Takes the image and the output.
type _Window = tuple[int, int, tuple[int, int]]  # The axis, the size and the padding.
type _OrderedPass = tuple[int, tuple[int, int], int, Array | None]  # As `run_ordered_passes` describes it.

_INTEGER_TYPES = int, np.integer
_MAX_WINDOW_SIZE = 2**10
# The limits of ordered sums. A larger image is faster on the filter kernels.
_MAX_PRODUCT_COUNT = 2**16
_MAX_LINE_PRODUCT_COUNT = 2**18  # One row has little padding to copy.
_MAX_GAUSSIAN_SIZE = 2**11
# The filter kernels need a temporary and a cast for an integer mean, and have a cost for each of a volume's short rows.
# Ordered sums then suit an image of up to this size and this many products.
_MAX_EXTENDED_SIZE = 2**13
_MAX_EXTENDED_PRODUCT_COUNT = 2**18
_MAX_SHORT_ROW_LENGTH = 15
# The limits of one call of the filter kernels. A larger image gains more from the general planner than that takes.
_MAX_FILTER_SIZE = 2**13
_MAX_FILTER_PRODUCT_COUNT = 2**17


def plan_small_rectangle(
    image: Array, out: Array, kind: FilterKind, size: Any, mode: Any, cval: Any, origin: Any, axes: Any
) -> _Selector | None:
    axes = parse_axes(axes, image.ndim)
    sizes = expand_per_axis("size", size, len(axes))
    origins = expand_per_axis("origin", origin, len(axes))
    windows = []
    for index, axis_size in enumerate(sizes):
        if not (isinstance(axis_size, _INTEGER_TYPES) and 0 < axis_size <= _MAX_WINDOW_SIZE):
            return None
        if (axis_size := int(axis_size)) > 1:
            windows.append((axes[index], axis_size, parse_origin(origins[index], axis_size)))
    return _plan_windows(image, out, kind, windows, mode, cval) if windows else None


def plan_small_line(
    image: Array, out: Array, kind: FilterKind, size: Any, mode: Any, cval: Any, origin: Any, axis: int
) -> _Selector | None:
    if type(size) is not int or not 1 < size <= _MAX_WINDOW_SIZE:
        return None
    window = normalize_axis_index(axis, image.ndim), size, parse_origin(origin, size)
    return _plan_windows(image, out, kind, [window], mode, cval)


def _plan_windows(
    image: Array, out: Array, kind: FilterKind, windows: list[_Window], mode: Any, cval: Any
) -> _Selector | None:
    check_dtypes(image, out, cval)
    padding_mode = parse_mode(mode)
    fill_value = cval if padding_mode == "zeros" else 0
    if kind == FilterKind.SUM:
        return _plan_means(image, out, windows, padding_mode, fill_value)
    dtype = out.dtype
    if dtype != image.dtype or not dtype.isnative or dtype.kind == "c":
        return None
    return _plan_filter(image.ndim, kind, windows, padding_mode, dtype, fill_value)


def _plan_means(
    image: Array, out: Array, windows: list[_Window], mode: PaddingMode, fill_value: Any
) -> _Selector | None:
    ndim = image.ndim
    dtype = out.dtype
    is_integer = dtype.kind in "biu"
    if ndim > MAX_ORDERED_RANK or (is_integer and (image.dtype.kind == "f" or fill_value != 0)):
        return None
    mode_index = PADDING_MODES.index(mode)
    compute_means = _bind_passes([(axis, padding, mode_index, None) for axis, _, padding in windows], out, fill_value)
    suits_filter = dtype.kind == "f" and dtype == image.dtype and dtype.isnative and fill_value == 0
    if ndim == 1:  # Windows share partial sums, and there is only one row to pad.
        return _select_up_to(_MAX_FILTER_SIZE if suits_filter else MIN_LARGE_SIZE - 1, compute_means)
    tap_count = sum([size for _, size, _ in windows])
    if is_integer:
        return _select_up_to(min(_MAX_EXTENDED_SIZE, _MAX_EXTENDED_PRODUCT_COUNT // tap_count), compute_means)
    max_size = min(MIN_LARGE_SIZE - 1, _MAX_PRODUCT_COUNT // tap_count)
    if not suits_filter or (ndim > 2 and max(windows)[0] == ndim - 1):  # A small volume has short rows.
        return _select_up_to(max_size, compute_means)
    return _select_or_plan(max_size, compute_means, ndim, FilterKind.SUM, windows, mode, dtype, 0)


def _select_up_to(max_image_size: int, plan: FilterFunction) -> _Selector:
    return lambda image, out: plan if image.size <= max_image_size else None


def _select_or_plan(max_image_size: int, plan: FilterFunction, *filter_arguments: Any) -> _Selector:
    """Calls `_plan_filter` for the first larger image that may suit it, since most loops have none."""
    select_filter: _Selector | None = None

    def select_plan(image: Array, out: Array) -> FilterFunction | None:
        nonlocal select_filter
        if image.size <= max_image_size:
            return plan
        if image.size > _MAX_FILTER_SIZE:
            return None
        select_filter = select_filter or _plan_filter(*filter_arguments)
        return select_filter(image, out)

    return select_plan


def _plan_filter(
    ndim: int, kind: FilterKind, windows: list[_Window], mode: PaddingMode, dtype: np.dtype[Any], fill_value: Any
) -> _Selector:
    """One call of the filter kernels, for an image and an output of `dtype`. Only extrema support a `fill_value`."""
    axes, sizes, padding = zip(*sorted(windows), strict=True)
    is_deep = len(axes) == MAX_FUSED_PASS_COUNT and sizes[0] > MAX_FUSED_KERNEL_DEPTH
    if ndim > MAX_FUSED_PASS_COUNT or ndim > len(axes) + 1 or is_deep:
        return lambda image, out: None
    padding_mode = "replicate" if fill_value != 0 else mode
    forward = create_filter(describe_axes(range(ndim), axes, dtype), sizes, padding, padding_mode, kind)
    divisor = math.prod(sizes) if kind == FilterKind.SUM else 1
    max_size = _MAX_FILTER_SIZE if ndim == 1 else min(_MAX_FILTER_SIZE, _MAX_FILTER_PRODUCT_COUNT // max(sizes))

    def run_filter(image: Array, out: Array) -> None:
        forward(image, None, out, divisor)

    plan: FilterFunction = run_filter
    if fill_value != 0:
        plan = plan_filled_extrema(run_filter, zip(axes, padding, strict=True), float(fill_value), dtype, kind)

    def select_plan(image: Array, _out: Array) -> FilterFunction | None:
        size = image.size
        return (
            plan if size <= max_size and (size < MIN_LARGE_SIZE or min(image.shape) > MAX_UNFUSED_ROW_LENGTH) else None
        )

    return select_plan


def plan_small_gaussian(
    image: Array, out: Array, sigma: Any, order: Any, mode: Any, cval: Any, truncate: float, radius: Any, axes: Any
) -> _Selector | None:
    axes = parse_axes(axes, image.ndim)
    sigmas = expand_per_axis("sigma", sigma, len(axes))
    orders = expand_per_axis("order", order, len(axes))
    return _plan_gaussian_passes(image, out, axes, sigmas, orders, mode, cval, truncate) if radius is None else None


def plan_small_gaussian1d(
    image: Array, out: Array, sigma: Any, axis: int, order: Any, mode: Any, cval: Any, truncate: float, radius: Any
) -> _Selector | None:
    axes = [normalize_axis_index(axis, image.ndim)]
    return _plan_gaussian_passes(image, out, axes, [sigma], [order], mode, cval, truncate) if radius is None else None


def _plan_gaussian_passes(
    image: Array,
    out: Array,
    axes: Sequence[int],
    sigmas: list[Any],
    orders: list[Any],
    mode: Any,
    cval: Any,
    truncate: float,
) -> _Selector | None:
    check_dtypes(image, out, cval)
    ndim = image.ndim
    if not (truncate >= 0 and axes and ndim <= MAX_ORDERED_RANK):
        return None
    mode_index = PADDING_MODES.index(parse_mode(mode))
    is_float = out.dtype.kind in "fc"
    passes: list[_OrderedPass] = []
    tap_count = 0
    for index, sigma in enumerate(sigmas):
        order = orders[index]
        if not (isinstance(sigma, (int, float)) and sigma > MIN_SIGMA and type(order) is int and 0 <= order <= 2):
            return None
        radius = compute_radius(sigma, truncate)
        tap_count += 2 * radius + 1
        if tap_count > _MAX_WINDOW_SIZE:
            return None
        passes.append(
            (axes[index], (radius, radius), mode_index, get_shared_taps(float(sigma), order, radius, is_float))
        )
    plan = _bind_passes(passes, out, cval)
    max_size = min(_MAX_GAUSSIAN_SIZE, (_MAX_LINE_PRODUCT_COUNT if ndim == 1 else _MAX_PRODUCT_COUNT) // tap_count)
    if out.dtype.char == "F":  # Its strided parts take longer to convert.
        max_size //= 2
    max_volume_size = min(_MAX_EXTENDED_SIZE, _MAX_EXTENDED_PRODUCT_COUNT // tap_count) if len(axes) > 2 else 0

    def select_plan(image: Array, _out: Array) -> FilterFunction | None:
        size = image.size
        return (
            plan if size <= max_size or (size <= max_volume_size and image.shape[-1] <= _MAX_SHORT_ROW_LENGTH) else None
        )

    return select_plan


def _bind_passes(passes: list[_OrderedPass], out: Array, cval: Any) -> FilterFunction:
    if out.dtype.kind != "c":
        return partial(run_ordered_passes, passes, float(cval))
    parts = complex(cval)
    return apply_to_parts(
        partial(run_ordered_passes, passes, parts.real), partial(run_ordered_passes, passes, parts.imag)
    )
