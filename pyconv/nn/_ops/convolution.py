"""Convolutions. The fusion pass replaces nodes that have constant weights with prepared layers."""

from typing import Any

from pyconv.nn._ir.builder import Builder
from pyconv.nn._ir.layout import AxisOrder
from pyconv.nn._ir.tensor import Value
from pyconv.nn._ops.core import emit_core_call
from pyconv.nn._ops.registry import register_operator
from pyconv.nn._ops.window import (
    OptionalInts,
    apply_total_padding,
    get_output_sizes,
    make_window_options,
    parse_windows,
)
from pyconv.nn.graph import Shape


def get_channels_last_weight_order(ndim: int) -> AxisOrder:
    """Returns the permutation from OIHW weights, which go with NCHW, to HWIO weights, which go with NHWC."""
    return (*range(2, ndim), 1, 0)


def parse_conv_attributes(
    x: Value,
    weight: Value,
    *,
    auto_pad: str = "NOTSET",
    dilations: OptionalInts = None,
    group: int = 1,
    kernel_shape: OptionalInts = None,
    pads: OptionalInts = None,
    strides: OptionalInts = None,
) -> tuple[Shape, dict[str, Any]]:
    """Returns a Conv node's output shape, and its attributes as arguments of `pyconv.conv2d`."""
    windows = parse_windows(
        x.shape, weight.shape[2:], auto_pad=auto_pad, dilations=dilations, pads=pads, strides=strides
    )
    _validate_channel_count(x, weight.shape[1] * group)
    shape = (x.shape[0], weight.shape[0], *get_output_sizes(x.shape, windows))
    return shape, {**make_window_options(windows), "groups": group}


def parse_conv_transpose_attributes(
    x: Value,
    weight: Value,
    *,
    auto_pad: str = "NOTSET",
    dilations: OptionalInts = None,
    group: int = 1,
    kernel_shape: OptionalInts = None,
    output_padding: OptionalInts = None,
    output_shape: OptionalInts = None,
    pads: OptionalInts = None,
    strides: OptionalInts = None,
) -> tuple[Shape, dict[str, Any]]:
    """Returns a ConvTranspose node's output shape, and its attributes as arguments of `pyconv.conv_transpose2d`."""
    windows = parse_windows(
        x.shape, weight.shape[2:], auto_pad=auto_pad, dilations=dilations, pads=pads, strides=strides
    )
    _validate_channel_count(x, weight.shape[0])
    output_sizes = []
    net_output_padding = []
    for axis, input_size in enumerate(x.shape[2:]):
        window = windows[axis]
        extra = output_padding[axis] if output_padding else 0
        if output_shape or auto_pad.startswith("SAME"):
            # `output_shape` may include the batch and channel axes, so it is indexed from the end.
            requested_size = output_shape[axis - len(windows)] if output_shape else input_size * window.stride
            uncropped_size = window.with_padding(0, 0).get_transposed_output_size(input_size, output_padding=extra)
            window = apply_total_padding(window, uncropped_size - requested_size, auto_pad)
        output_sizes.append(window.get_transposed_output_size(input_size, output_padding=extra))
        # The trailing padding and the output padding cancel. pyconv requires both to be non-negative.
        windows[axis] = window.with_padding(window.before, max(0, window.after - extra))
        net_output_padding.append(max(0, extra - window.after))
    options = {**make_window_options(windows), "output_padding": tuple(net_output_padding), "groups": group}
    if min(output_sizes) < 1:
        raise ValueError(
            f"padding={options['padding']} gives the output size {tuple(output_sizes)}, expected at least 1"
        )
    return (x.shape[0], weight.shape[1] * group, *output_sizes), options


def _validate_channel_count(x: Value, channel_count: int) -> None:
    if x.shape[1] != channel_count:
        raise ValueError(f"the weight expects {channel_count} input channels, but the input has shape {x.shape}")


@register_operator("Conv", parameter_inputs=(1, 2), attributes_from=parse_conv_attributes)
def emit_conv(builder: Builder, x: Value, weight: Value, bias: Value | None = None, **attributes: Any) -> Value:
    shape, options = parse_conv_attributes(x, weight, **attributes)
    weight = weight.transpose(get_channels_last_weight_order(x.ndim))
    return emit_core_call(builder, "conv", x, weight, bias, output_shape=shape, precision=builder.precision, **options)


@register_operator("ConvTranspose", parameter_inputs=(1, 2), attributes_from=parse_conv_transpose_attributes)
def emit_conv_transpose(
    builder: Builder, x: Value, weight: Value, bias: Value | None = None, **attributes: Any
) -> Value:
    shape, options = parse_conv_transpose_attributes(x, weight, **attributes)
    weight = weight.transpose(get_channels_last_weight_order(x.ndim))
    return emit_core_call(
        builder, "conv_transpose", x, weight, bias, output_shape=shape, precision=builder.precision, **options
    )
