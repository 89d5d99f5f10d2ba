"""Plans a transposed convolution as the input gradient of a convolution."""

from collections.abc import Sequence

from pyconv._planning import conv, tensor, validation
from pyconv._planning.geometry import Window
from pyconv._planning.tensor import BATCH, CHANNELS
from pyconv._pyconv import ConvPlan, PlanCache
from pyconv.typing import Algorithm, Array, Layout, Padding, PerAxis, Precision

# (stride, padding, output_padding, groups, dilation, layout, algorithm, precision)
type ConvTransposeOptions = tuple[PerAxis, Padding, PerAxis, int, PerAxis, Layout | None, Algorithm, Precision]


def check_weight_ndim(weight: Array, rank: int, layout: Layout | None) -> None:
    if not rank <= weight.ndim <= rank + 2:
        channels_last = tensor.is_channels_last_layout(layout, rank)
        axes = "(*kernel, out / groups, in)" if channels_last else "(in, out / groups, *kernel)"
        raise ValueError(
            f"weight has {weight.ndim} axes, expected {rank + 2} for a {rank}-D transposed convolution: {axes}"
        )
    if weight.ndim == rank + 1:
        raise ValueError(f"weight has shape {weight.shape}, expected both channel axes or neither")


def parse_output_padding(output_padding: PerAxis, windows: Sequence[Window], padding: Padding) -> list[int]:
    is_same = validation.is_same_padding(padding)
    sizes = validation.parse_per_axis("output_padding", output_padding, len(windows), minimum=0)
    for size, window in zip(sizes, windows, strict=True):
        if size >= max(window.stride, window.dilation) or (is_same and size):
            expected = '0 with padding="same"' if is_same else "less than the stride or the dilation"
            raise ValueError(f"output_padding is {output_padding!r}, expected {expected}")
    return sizes


def parse_transposed_windows(
    input_sizes: Sequence[int],
    kernel_sizes: Sequence[int],
    *,
    stride: PerAxis,
    padding: Padding,
    output_padding: PerAxis,
    dilation: PerAxis,
) -> tuple[list[int], list[Window]]:
    """Returns the output sizes, and the windows of the convolution that maps them back to `input_sizes`."""
    rank = len(input_sizes)
    is_same = validation.is_same_padding(padding)
    strides = validation.parse_per_axis("stride", stride, rank)
    same_sizes = [size * axis_stride for size, axis_stride in zip(input_sizes, strides, strict=True)]
    windows = validation.parse_windows(same_sizes, kernel_sizes, stride=stride, padding=padding, dilation=dilation)
    output_paddings = parse_output_padding(output_padding, windows, padding)
    output_sizes = []
    for axis, window in enumerate(windows):
        cropped_size = window.get_transposed_output_size(input_sizes[axis])
        output_size = same_sizes[axis] if is_same else cropped_size + output_paddings[axis]
        output_sizes.append(output_size)
        windows[axis] = window.with_padding(window.before, window.after - (output_size - cropped_size))
    if not 1 <= min(output_sizes) <= max(output_sizes) < validation.SIZE_LIMIT:
        raise ValueError(
            f"padding={padding!r} gives the output size {tuple(output_sizes)}, "
            "expected at least 1 and less than 2**31 on each axis"
        )
    return output_sizes, windows


def plan_conv_transpose(
    x: Array,
    weight: Array,
    bias: Array | None,
    residual: Array | None,
    out: Array | None,
    rank: int,
    options: ConvTransposeOptions,
) -> ConvPlan:
    """The plan's `y` describes the argument `x`, and its `x` describes the result."""
    stride, padding, output_padding, groups, dilation, layout, algorithm, precision = options
    check_weight_ndim(weight, rank, layout)
    axes, weight_axes, _ = conv.get_operand_axes(x, weight, rank, layout)
    x_sizes = tensor.get_tensor_sizes("x", x.shape, axes)
    weight_sizes = tensor.get_tensor_sizes("weight", weight.shape, weight_axes)
    groups = conv.parse_groups(groups, weight_sizes[0])
    conv.check_input_channels(x, axes, expected_count=weight_sizes[0])
    output_sizes, windows = parse_transposed_windows(
        x_sizes[-rank:],
        weight_sizes[-rank:],
        stride=stride,
        padding=padding,
        output_padding=output_padding,
        dilation=dilation,
    )
    result_sizes = tensor.make_tensor_sizes(x_sizes[BATCH], weight_sizes[CHANNELS] * groups, output_sizes)
    conv.check_bias(bias, result_sizes[CHANNELS])

    dtype = conv.get_result_dtype(x, weight)
    channels_last = tensor.is_channels_last_in_memory(x, axes)
    result = tensor.describe_image(axes, result_sizes, dtype, channels_last=channels_last)
    validation.check_shape("residual", residual, result.shape)
    validation.check_out(out, result)
    return conv.create_conv_plan(
        x=result,
        weight=conv.describe_weight(weight, weight_axes, dtype),
        y=tensor.describe_image(axes, x_sizes, dtype, channels_last=channels_last),
        sample_x=tensor.make_placeholder(result.shape, dtype, result.order),
        sample_weight=weight,
        windows=windows,
        groups=groups,
        algorithm=algorithm,
        precision=precision,
    )


get_conv_transpose_plan = PlanCache(plan_conv_transpose, array_count=5)
