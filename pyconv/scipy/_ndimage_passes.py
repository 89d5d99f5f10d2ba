"""Runs the 1-D passes of a separable `ndimage` filter: fused where the result allows it, and otherwise in turn."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pyconv._planning.filter import MAX_FUSED_KERNEL_DEPTH, MAX_FUSED_ROW_KERNEL_SIZE, FilterKind, SeparablePlan
from pyconv._planning.filter_geometry import FilterOptions, sort_by_stride
from pyconv._planning.named_filters import make_rectangle, plan_named_filter
from pyconv._planning.validation import PADDING_MODES
from pyconv._pyconv import pack_taps, run_ordered_passes
from pyconv.scipy._border import Border, make_axis_padding
from pyconv.scipy._ndimage_arguments import check_dtypes
from pyconv.scipy._ndimage_correlate import MAX_SMALL_PRODUCT_COUNT
from pyconv.scipy._ordered_sums import SumOrder, needs_merged_axes, plan_ordered_sum
from pyconv.scipy._plans import FilterFunction, do_nothing
from pyconv.scipy._tensor_conv import create_filter, describe_axes
from pyconv.scipy._views import is_short_row_axis, plan_on_merged_axes
from pyconv.typing import Array, PaddingMode

MAX_FUSED_PASS_COUNT = 3
# Shorter rows are filtered in a call of their own, so that they are the channels of the other passes.
MAX_UNFUSED_ROW_LENGTH = 64
_MAX_UNFOLDED_PRODUCT_COUNT = 2**16

type FilterPlanner = Callable[[Array, Array], FilterFunction]  # Takes samples of the image and the output.


class Pass(NamedTuple):
    """A window along one axis. A box and an extremum have no `kernel`."""

    axis: int
    padding: tuple[int, int]
    mode: PaddingMode
    kernel: Any = None

    @property
    def size(self) -> int:
        return sum(self.padding) + 1

    def get_fill_value(self, cval: float) -> float:
        return cval if self.mode == "zeros" else 0


def plan_real_parts(
    image: Array, out: Array, passes: list[Pass], cval: Any, plan_real: Callable[..., FilterFunction]
) -> FilterFunction:
    """Returns `plan_real(image, out, passes, cval)`, once for each part of a complex image. No passes give a copy."""
    if not passes:
        return copy_image
    check_dtypes(image, out, cval)
    if out.size == 0:
        return do_nothing
    if image.dtype.kind != "c":
        return plan_real(image, out, passes, float(cval))
    filter_real = plan_real(image.real, out.real, passes, float(np.real(cval)))
    filter_imag = plan_real(image.imag, out.imag, passes, float(np.imag(cval)))
    return apply_to_parts(filter_real, filter_imag)


def apply_to_parts(filter_real: FilterFunction, filter_imag: FilterFunction) -> FilterFunction:
    def filter_complex(image: Array, out: Array) -> None:
        filter_real(image.real, out.real)
        filter_imag(image.imag, out.imag)

    return filter_complex


def copy_image(image: Array, out: Array) -> None:
    out[...] = image


def plan_chain(image: Array, out: Array, planners: Sequence[FilterPlanner]) -> FilterFunction:
    """Runs one filter after another, and stores each intermediate result in the output's dtype, as SciPy does."""
    if len(planners) == 1:
        return planners[0](image, out)
    buffers = out, np.empty_like(out)
    steps = []
    for index, planner in enumerate(planners, 1):
        buffer = buffers[(len(planners) - index) % 2]
        steps.append(planner(image, buffer))
        image = buffer
    return partial(run_ordered_passes, steps, 0.0)


def has_few_products(image: Array, passes: Sequence[Pass]) -> bool:
    return image.size * sum([step.size for step in passes]) <= MAX_SMALL_PRODUCT_COUNT


def group_passes(image: Array, passes: Sequence[Pass]) -> list[list[Pass]]:
    """Returns the runs of passes that one call of the filter kernels should compute."""
    groups: list[list[Pass]] = []
    is_open = False
    for step in passes:
        is_fusable = not is_short_row_axis(image, step.axis, MAX_UNFUSED_ROW_LENGTH)
        if is_open and is_fusable and groups[-1][0].mode == step.mode and len(groups[-1]) < MAX_FUSED_PASS_COUNT:
            groups[-1].append(step)
        else:
            groups.append([step])
        is_open = is_fusable
    return groups


def is_short_kernel(image: Array, axis: int, size: int) -> bool:
    """Whether folding a kernel of `size` taps along `axis` would save nothing, or less than it takes to plan."""
    return size <= image.shape[axis] or image.size * size <= _MAX_UNFOLDED_PRODUCT_COUNT


def plan_fused_passes(
    image: Array,
    out: Array,
    passes: Sequence[Pass],
    kind: FilterKind,
    *,
    is_padded: bool = False,
    forces_fusion: bool = False,
) -> FilterFunction:
    """Plans a group of passes on the filter kernels. `FilterKind.SUM` gives the mean."""
    passes = sorted(passes, key=operator.attrgetter("axis"))
    padding = [(0, 0) if is_padded else step.padding for step in passes]
    sizes = [step.size for step in passes]
    kernels = [step.kernel for step in passes]
    mode = passes[0].mode

    def plan_view(image: Array, out: Array, axes: Sequence[int]) -> FilterFunction:
        if _is_single_call(image, axes, sizes, kind):  # The general planners would take longer than a small filter.
            order = range(image.ndim) if image.ndim - len(axes) < 2 else tuple(sort_by_stride(image))
            descriptor = describe_axes(order, tuple(axes), out.dtype)
            forward = create_filter(descriptor, sizes, padding, mode, kind)
            taps = pack_taps(kernels) if kind == FilterKind.SEPARABLE else None
            divisor = math.prod(sizes) if kind == FilterKind.SUM else 1
            return lambda image, out: forward(image, taps, out, divisor)
        options = FilterOptions(padding, mode, channel_axis=None, dtype=out.dtype, axes=tuple(axes))
        if kind != FilterKind.SEPARABLE:
            return plan_named_filter(image, out, partial(make_rectangle, kind), sizes, options)
        plan = SeparablePlan(image, out, kind, sizes, False, *options)
        return plan.bind(plan.fold_kernels(kernels), forces_fusion=forces_fusion)

    return plan_on_merged_axes(image, out, [step.axis for step in passes], plan_view)


def _is_single_call(image: Array, axes: Sequence[int], sizes: list[int], kind: FilterKind) -> bool:
    """Whether the passes need neither a fold, an FFT nor a second call."""
    if kind == FilterKind.LAPLACIAN:
        return True
    if len(sizes) == MAX_FUSED_PASS_COUNT and sizes[0] > MAX_FUSED_KERNEL_DEPTH:
        return False
    if kind == FilterKind.SEPARABLE and max(sizes) > MAX_FUSED_ROW_KERNEL_SIZE:
        return False
    return all(map(partial(is_short_kernel, image), axes, sizes, strict=True))


def plan_ordered_passes(image: Array, out: Array, passes: Sequence[Pass], cval: float) -> FilterFunction:
    if needs_merged_axes(image):
        return plan_chain(image, out, [partial(plan_ordered_pass, step=step, cval=cval) for step in passes])
    items = [
        (axis, padding, PADDING_MODES.index(mode), None if kernel is None else np.ascontiguousarray(kernel, float))
        for axis, padding, mode, kernel in passes
    ]
    return partial(run_ordered_passes, items, cval)


def plan_ordered_pass(image: Array, out: Array, *, step: Pass, cval: float) -> FilterFunction:
    """Plans a pass that has the bits of SciPy's. One without a kernel is a mean, and has them if its sums are exact."""
    axis, padding, mode, kernel = step
    border = Border(make_axis_padding(image.ndim, axis, padding), mode, step.get_fill_value(cval))
    if kernel is None:
        kernel = np.empty(step.size)  # That order does not read the weights.
        sum_in_order = plan_ordered_sum(image, out, border, SumOrder.BOX, len(kernel))
    else:
        kernel = np.ascontiguousarray(kernel, float)
        sum_in_order = plan_ordered_sum(image, out, border, SumOrder.LINE)
    return lambda image, out: sum_in_order(image, kernel, out)
