"""Plans convolutions, and validates the operands that they share with transposed convolutions and dense layers."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from pyconv._planning import tensor, validation
from pyconv._planning.tensor import BATCH, CHANNELS
from pyconv._planning.validation import ALGORITHMS, FLOAT32, FLOAT64, PADDING_MODES, parse_choice
from pyconv._pyconv import ConvPlan, PlanCache, TensorDescriptor
from pyconv.typing import Algorithm, Array, Layout, Padding, PaddingMode, PerAxis, Precision

# (stride, padding, dilation, groups, padding_mode, layout, algorithm, precision, dtype)
type ConvOptions = tuple[
    PerAxis, Padding, PerAxis, int, PaddingMode, Layout | None, Algorithm, Precision, DTypeLike | None
]

ALGORITHM_REQUIREMENTS = {
    "pointwise": "a kernel of size 1 on every axis",
    "depthwise": "one input channel per group",
    "winograd": "a kernel larger than 1 on one of the last two axes, strides of at most 16, no axis with both stride "
    "and dilation, and tiles within the scratch limit",
    "fft": "stride 1 on the last two axes, and a channel count within the scratch limit",
}


def get_result_dtype(x: Array, weight: Array, dtype: DTypeLike | None = None) -> np.dtype[Any]:
    if dtype is not None:
        return validation.parse_dtype(dtype)
    float_sizes = [array.itemsize for array in (x, weight) if array.dtype.kind == "f"]
    return FLOAT32 if float_sizes and max(float_sizes) <= 4 else FLOAT64


def get_weight_axes(ndim: int, rank: int, *, channels_last: bool) -> tuple[int, ...]:
    """A weight's output channels are on the tensor's batch axis. It may omit that axis, or both channel axes."""
    if not rank <= ndim <= rank + 2:
        expected = "(*kernel, in / groups, out)" if channels_last else "(out, in / groups, *kernel)"
        raise ValueError(f"weight has {ndim} axes, expected {rank + 2} for a {rank}-D convolution: {expected}")
    channel_axes = (BATCH, CHANNELS)[rank + 2 - ndim :]
    spatial_axes = tensor.get_spatial_axes(rank)
    return spatial_axes + channel_axes[::-1] if channels_last else channel_axes + spatial_axes


def get_operand_axes(x: Array, weight: Array, rank: int, layout: str | None) -> tuple[tuple[int, ...], ...]:
    """The tensor axes of `x`, of `weight` and of the result."""
    channels_last = tensor.is_channels_last_layout(layout, rank)
    weight_axes = get_weight_axes(weight.ndim, rank, channels_last=channels_last)
    has_output_channels = weight.ndim == rank + 2
    if x.ndim != weight.ndim and not (has_output_channels and x.ndim == rank + 1):
        if weight.ndim == rank and x.ndim == rank + 1:
            hint = "to filter each channel independently, use pyconv.filters.correlate with channel_axis; "
            hint += "to sum over the channels, add a channel axis to weight"
        elif has_output_channels:
            hint = f"expected x to have {rank + 1} axes (channels and spatial) or {rank + 2} (with a batch); "
            hint += "add missing axes with np.newaxis"
        else:
            hint = f"expected x to have {weight.ndim} axes, or weight to have both input and output channel axes"
        raise ValueError(f"x of shape {x.shape} is incompatible with weight of shape {weight.shape}: {hint}")
    x_axes = tensor.get_image_axes(x.ndim, rank, channels_last=channels_last)
    y_axes = x_axes if has_output_channels else tensor.get_spatial_axes(rank)
    return x_axes, weight_axes, y_axes


def parse_groups(groups: int, filter_count: int) -> int:
    groups = validation.parse_integer("groups", groups, minimum=1)
    if filter_count % groups:
        raise ValueError(f"groups is {groups}, expected a divisor of the weight's {filter_count} filters")
    return groups


def check_input_channels(x: Array, axes: tuple[int, ...], *, expected_count: int, groups: int = 1) -> None:
    channel_count = x.shape[axes.index(CHANNELS)] if CHANNELS in axes else 1
    if channel_count == expected_count:
        return
    in_groups = f" in {groups} groups" if groups > 1 else ""
    message = f"weight expects {expected_count} input channels{in_groups}, x has {channel_count}"
    if CHANNELS in axes:
        rank = tensor.count_spatial_axes(axes)
        channels_last = axes[-1] == CHANNELS
        other_layout = tensor.LAYOUTS[rank][0 if channels_last else 1]
        other_channel_count = x.shape[-rank - 1 if channels_last else -1]
        if other_channel_count in (expected_count, 1, 3, 4):
            message += f"; if x is {other_layout}, pass layout={other_layout!r} and a weight in that layout"
    raise ValueError(message)


def check_bias(bias: Array | None, channel_count: int) -> None:
    """A single output channel also takes a scalar."""
    if bias is not None and (bias.ndim or channel_count > 1):
        validation.check_shape("bias", bias, (channel_count,))


def describe_weight(weight: Array, axes: tuple[int, ...], dtype: np.dtype[Any]) -> TensorDescriptor:
    """Keeps the weight's memory order, so that its gradient is allocated in the same order."""
    if weight.flags.c_contiguous:
        return tensor.describe_c_contiguous(axes, weight.shape, dtype)
    order = tuple(sorted(range(weight.ndim), key=lambda axis: -abs(weight.strides[axis])))
    return TensorDescriptor(axes=axes, shape=weight.shape, dtype=dtype, order=order)


def create_conv_plan(*, algorithm: Algorithm, precision: Precision, **arguments: Any) -> ConvPlan:
    """Takes the arguments of `ConvPlan`, with two options by name. Raises ValueError if `algorithm` does not apply."""
    try:
        return ConvPlan(
            algorithm=parse_choice("algorithm", algorithm, ALGORITHMS),
            precision=validation.parse_precision(precision),
            **arguments,
        )
    except NotImplementedError:
        raise ValueError(
            f"algorithm {algorithm!r} does not apply here: it requires {ALGORITHM_REQUIREMENTS[algorithm]}"
        ) from None


def plan_conv(
    x: Array,
    weight: Array,
    bias: Array | None,
    residual: Array | None,
    out: Array | None,
    rank: int,
    options: ConvOptions,
    caches_weights: bool = False,
    output_channels_last: bool | None = None,
) -> ConvPlan:
    """The result has the memory layout of `x`, unless `output_channels_last` is given. That of `out` affects no bit."""
    stride, padding, dilation, groups, padding_mode, layout, algorithm, precision, dtype = options
    x_axes, weight_axes, y_axes = get_operand_axes(x, weight, rank, layout)
    x_sizes = tensor.get_tensor_sizes("x", x.shape, x_axes)
    weight_sizes = tensor.get_tensor_sizes("weight", weight.shape, weight_axes)
    filter_count = weight_sizes[0]
    groups = parse_groups(groups, filter_count)
    check_input_channels(x, x_axes, expected_count=weight_sizes[CHANNELS] * groups, groups=groups)
    check_bias(bias, filter_count)
    windows = validation.parse_windows(
        x_sizes[-rank:], weight_sizes[-rank:], stride=stride, padding=padding, dilation=dilation
    )
    output_sizes = validation.compute_output_sizes(x_sizes[-rank:], windows)
    y_sizes = tensor.make_tensor_sizes(x_sizes[BATCH], filter_count, output_sizes)

    result_dtype = get_result_dtype(x, weight, dtype)
    channels_last = tensor.is_channels_last_in_memory(x, x_axes)
    if output_channels_last is None:
        output_channels_last = channels_last
    y = tensor.describe_image(y_axes, y_sizes, result_dtype, channels_last=output_channels_last)
    validation.check_shape("residual", residual, y.shape)
    validation.check_out(out, y)
    tensor.make_placeholder(y.shape, result_dtype, y.order)  # raises MemoryError if the result is too large
    return create_conv_plan(
        x=tensor.describe_image(x_axes, x_sizes, result_dtype, channels_last=channels_last),
        weight=describe_weight(weight, weight_axes, result_dtype),
        y=y,
        sample_x=x,
        sample_weight=weight,
        windows=windows,
        groups=groups,
        padding_mode=parse_choice("padding_mode", padding_mode, PADDING_MODES),
        algorithm=algorithm,
        precision=precision,
        caches_weights=caches_weights,
    )


get_conv_plan = PlanCache(plan_conv, array_count=5)
