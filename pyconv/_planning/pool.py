"""Plans pooling, with fixed or adaptive windows."""

from collections.abc import Sequence

import numpy as np

from pyconv._planning import tensor, validation
from pyconv._planning.geometry import Window
from pyconv._planning.tensor import BATCH, CHANNELS
from pyconv._pyconv import PlanCache, PoolPlan
from pyconv.typing import Array, Layout, OutputSize, Padding, PerAxis

# (kernel_size, stride, padding, dilation, ceil_mode, layout)
type PoolOptions = tuple[PerAxis, PerAxis | None, Padding, PerAxis, bool, Layout | None]
# (output_size, layout)
type AdaptivePoolOptions = tuple[OutputSize, Layout | None]

MAX, AVERAGE, SUM, NORM = range(4)  # pyconv_reduction


def get_input_axes(x: Array, rank: int, layout: str | None) -> tuple[int, ...]:
    channels_last = tensor.is_channels_last_layout(layout, rank)
    if not rank <= x.ndim <= rank + 2:
        raise ValueError(f"x has shape {x.shape}, expected {rank} spatial axes, with optional channel and batch axes")
    if rank == 2 and layout is None and tensor.is_likely_hwc_image(x.shape):
        raise ValueError(
            f'x has shape {x.shape}, which is ambiguous: pass layout="NHWC" for (height, width, channels), '
            'or layout="NCHW" for (channels, height, width)'
        )
    return tensor.get_image_axes(x.ndim, rank, channels_last=channels_last)


def check_padding(
    padding: Padding, input_sizes: Sequence[int], windows: Sequence[Window], output_sizes: Sequence[int]
) -> None:
    if not isinstance(padding, str):
        # PyTorch's limit. It does not apply to (before, after) pairs, which PyTorch lacks.
        for item, window in zip(validation.expand_per_axis("padding", padding, len(windows)), windows, strict=True):
            if not validation.is_sequence(item) and item > window.span // 2:
                spans = tuple(window.span for window in windows)
                raise ValueError(f"padding is {padding!r}, expected at most half of the window span {spans}")
    for axis, window in enumerate(windows):
        if window.has_padding_only_window(input_sizes[axis], output_sizes[axis]):
            raise ValueError(
                f"padding={padding!r} leaves a window with only padding on spatial axis {axis} "
                f"(size {input_sizes[axis]})"
            )


def create_plan(
    x: Array,
    *,
    out: Array | None,
    out_indices: Array | None,
    axes: tuple[int, ...],
    output_sizes: Sequence[int],
    reduction: int,
    windows: Sequence[Window] = (),
    count_padding: bool = False,
    power: float = 0,
) -> PoolPlan:
    x_sizes = tensor.get_tensor_sizes("x", x.shape, axes)
    y_sizes = tensor.make_tensor_sizes(x_sizes[BATCH], x_sizes[CHANNELS], output_sizes)
    channels_last = tensor.is_channels_last_in_memory(x, axes)
    float_dtype = validation.promote_to_float(x.dtype)
    y_dtype = x.dtype.newbyteorder("=") if reduction == MAX else float_dtype
    y = tensor.describe_image(axes, y_sizes, y_dtype, channels_last=channels_last)
    indices = tensor.describe_image(axes, y_sizes, np.dtype("int64"), channels_last=channels_last)
    validation.check_out(out, y)
    validation.check_out(out_indices, indices, name="out[1]")
    return PoolPlan(
        x=tensor.describe_image(axes, x_sizes, float_dtype, channels_last=channels_last),
        y=y,
        indices=indices,
        reduction=reduction,
        windows=windows,
        count_padding=count_padding,
        power=power,
    )


def plan_pool(
    x: Array,
    out: Array | None,
    out_indices: Array | None,
    rank: int,
    reduction: int,
    options: PoolOptions,
    count_include_pad: bool | None = None,
    norm_type: float = 1,
) -> PoolPlan:
    kernel_size, stride, padding, dilation, ceil_mode, layout = options
    validation.check_real_number("norm_type", norm_type)
    if not norm_type > 0:
        raise ValueError(f"norm_type is {norm_type}, expected greater than 0")
    axes = get_input_axes(x, rank, layout)
    input_sizes = tensor.get_tensor_sizes("x", x.shape, axes)[-rank:]
    kernel_sizes = validation.parse_per_axis("kernel_size", kernel_size, rank)
    windows = validation.parse_windows(
        input_sizes, kernel_sizes, stride=kernel_sizes if stride is None else stride, padding=padding, dilation=dilation
    )
    is_same = validation.is_same_padding(padding)
    output_sizes = validation.compute_output_sizes(input_sizes, windows, ceil_mode=bool(ceil_mode) and not is_same)
    check_padding(padding, input_sizes, windows, output_sizes)
    return create_plan(
        x,
        out=out,
        out_indices=out_indices,
        axes=axes,
        output_sizes=output_sizes,
        reduction=reduction,
        windows=windows,
        count_padding=not is_same if count_include_pad is None else bool(count_include_pad),
        power=norm_type,
    )


def plan_adaptive_pool(
    x: Array, out: Array | None, out_indices: Array | None, rank: int, reduction: int, options: AdaptivePoolOptions
) -> PoolPlan:
    output_size, layout = options
    axes = get_input_axes(x, rank, layout)
    input_sizes = tensor.get_tensor_sizes("x", x.shape, axes)[-rank:]
    requested_sizes = validation.expand_per_axis("output_size", output_size, rank)
    output_sizes = [
        input_size if requested is None else validation.parse_integer("output_size", requested, minimum=1)
        for input_size, requested in zip(input_sizes, requested_sizes, strict=True)
    ]
    return create_plan(x, out=out, out_indices=out_indices, axes=axes, output_sizes=output_sizes, reduction=reduction)


get_pool_plan = PlanCache(plan_pool, array_count=3)
get_adaptive_pool_plan = PlanCache(plan_adaptive_pool, array_count=3)
