"""Convolution."""

from numpy.typing import ArrayLike, DTypeLike

from pyconv._planning.activation import parse_activation
from pyconv._planning.conv import ConvOptions, get_conv_plan
from pyconv._pyconv import ActivationDescriptor, as_array
from pyconv.typing import (
    Activation,
    Algorithm,
    Array,
    Layout1d,
    Layout2d,
    Layout3d,
    Padding,
    PaddingMode,
    PerAxis,
    Precision,
)


def _run_conv(
    rank: int,
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None,
    residual: ArrayLike | None,
    out: Array | None,
    options: ConvOptions,
    activation: ActivationDescriptor,
) -> Array:
    x = as_array(x, "x")
    weight = as_array(weight, "weight")
    bias = None if bias is None else as_array(bias, "bias")
    residual = None if residual is None else as_array(residual, "residual")
    plan = get_conv_plan(x, weight, bias, residual, out, rank, options)
    return plan.forward(x, weight, bias, residual, out, None, activation)


def conv1d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    padding_mode: PaddingMode = "zeros",
    layout: Layout1d | None = None,
    activation: Activation | None = None,
    residual: ArrayLike | None = None,
    activate_before_residual: bool = False,
    algorithm: Algorithm = "auto",
    precision: Precision = "highest",
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Array:
    """Computes `activation(conv(x, weight) + bias + residual)`, where conv is a 1-D cross-correlation.

    Args:
        x: Shape `([N,] in, W)`, or `([N,] W, in)` with channels last.
        weight: Shape `(out, in / groups, kW)`, or `(kW, in / groups, out)` with channels last. It may omit `out`, or
            both channel axes if `x` has only spatial axes.
        bias: Shape `(out,)`.
        stride: The step between windows. An integer.
        padding: "valid", "same", "full", an integer, or `[(before, after)]`.
        dilation: The step between taps. An integer.
        groups: The number of independent channel groups. It divides `in` and `out`.
        padding_mode: "zeros", "reflect", "symmetric", "replicate" or "circular".
        layout: None or "NCW" for channels first, "NWC" for channels last.
        activation: None, "relu", "relu6", "leaky_relu", "elu", "sigmoid", "hardsigmoid", "tanh", "silu", "hardswish",
            "gelu", "gelu_tanh" or "mish"; or ("leaky_relu", slope) with one slope or one per output channel,
            ("elu", alpha), ("clip", low, high) or ("hardsigmoid", alpha, beta).
        residual: An array of the result's shape. It may be `out`.
        activate_before_residual: Whether to add `residual` after the activation instead of before it.
        algorithm: "auto", "direct", "im2col", "pointwise", "depthwise", "winograd" or "fft".
        precision: "highest", or "high" to allow float32 about TF32's accuracy where that is faster.
        dtype: float32 or float64. By default, the wider floating type of `x` and `weight`, at least float32; float64 if
            neither is floating.
        out: An array of the result's shape and dtype to write to.

    Example:
        >>> pyconv.conv1d([1, 2, 4, 8], [-1, 1])
        array([1., 2., 4.])
    """
    options = (stride, padding, dilation, groups, padding_mode, layout, algorithm, precision, dtype)
    return _run_conv(1, x, weight, bias, residual, out, options, parse_activation(activation, activate_before_residual))


def conv2d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    padding_mode: PaddingMode = "zeros",
    layout: Layout2d | None = None,
    activation: Activation | None = None,
    residual: ArrayLike | None = None,
    activate_before_residual: bool = False,
    algorithm: Algorithm = "auto",
    precision: Precision = "highest",
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Array:
    """Computes `activation(conv(x, weight) + bias + residual)`, where conv is a 2-D cross-correlation.

    Args:
        x: Shape `([N,] in, H, W)`, or `([N,] H, W, in)` with channels last.
        weight: Shape `(out, in / groups, kH, kW)`, or `(kH, kW, in / groups, out)` with channels last. It may omit
            `out`, or both channel axes if `x` has only spatial axes.
        bias: Shape `(out,)`.
        stride: The step between windows. An integer, or one per spatial axis.
        padding: "valid", "same", "full", an integer, or an integer or a `(before, after)` pair per spatial axis.
        dilation: The step between taps. An integer, or one per spatial axis.
        groups: The number of independent channel groups. It divides `in` and `out`.
        padding_mode: "zeros", "reflect", "symmetric", "replicate" or "circular".
        layout: None or "NCHW" for channels first, "NHWC" for channels last.
        activation: None, "relu", "relu6", "leaky_relu", "elu", "sigmoid", "hardsigmoid", "tanh", "silu", "hardswish",
            "gelu", "gelu_tanh" or "mish"; or ("leaky_relu", slope) with one slope or one per output channel,
            ("elu", alpha), ("clip", low, high) or ("hardsigmoid", alpha, beta).
        residual: An array of the result's shape. It may be `out`.
        activate_before_residual: Whether to add `residual` after the activation instead of before it.
        algorithm: "auto", "direct", "im2col", "pointwise", "depthwise", "winograd" or "fft".
        precision: "highest", or "high" to allow float32 about TF32's accuracy where that is faster.
        dtype: float32 or float64. By default, the wider floating type of `x` and `weight`, at least float32; float64 if
            neither is floating.
        out: An array of the result's shape and dtype to write to.

    Example:
        >>> x = np.ones((2, 3, 8, 8), np.float32)
        >>> weight = np.ones((4, 3, 3, 3), np.float32)
        >>> pyconv.conv2d(x, weight, padding="same", activation="relu").shape
        (2, 4, 8, 8)
    """
    options = (stride, padding, dilation, groups, padding_mode, layout, algorithm, precision, dtype)
    return _run_conv(2, x, weight, bias, residual, out, options, parse_activation(activation, activate_before_residual))


def conv3d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    padding_mode: PaddingMode = "zeros",
    layout: Layout3d | None = None,
    activation: Activation | None = None,
    residual: ArrayLike | None = None,
    activate_before_residual: bool = False,
    algorithm: Algorithm = "auto",
    precision: Precision = "highest",
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Array:
    """Computes `activation(conv(x, weight) + bias + residual)`, where conv is a 3-D cross-correlation.

    Args:
        x: Shape `([N,] in, D, H, W)`, or `([N,] D, H, W, in)` with channels last.
        weight: Shape `(out, in / groups, kD, kH, kW)`, or `(kD, kH, kW, in / groups, out)` with channels last. It may
            omit `out`, or both channel axes if `x` has only spatial axes.
        bias: Shape `(out,)`.
        stride: The step between windows. An integer, or one per spatial axis.
        padding: "valid", "same", "full", an integer, or an integer or a `(before, after)` pair per spatial axis.
        dilation: The step between taps. An integer, or one per spatial axis.
        groups: The number of independent channel groups. It divides `in` and `out`.
        padding_mode: "zeros", "reflect", "symmetric", "replicate" or "circular".
        layout: None or "NCDHW" for channels first, "NDHWC" for channels last.
        activation: None, "relu", "relu6", "leaky_relu", "elu", "sigmoid", "hardsigmoid", "tanh", "silu", "hardswish",
            "gelu", "gelu_tanh" or "mish"; or ("leaky_relu", slope) with one slope or one per output channel,
            ("elu", alpha), ("clip", low, high) or ("hardsigmoid", alpha, beta).
        residual: An array of the result's shape. It may be `out`.
        activate_before_residual: Whether to add `residual` after the activation instead of before it.
        algorithm: "auto", "direct", "im2col", "pointwise", "depthwise", "winograd" or "fft".
        precision: "highest", or "high" to allow float32 about TF32's accuracy where that is faster.
        dtype: float32 or float64. By default, the wider floating type of `x` and `weight`, at least float32; float64 if
            neither is floating.
        out: An array of the result's shape and dtype to write to.

    Example:
        >>> x = np.ones((2, 3, 8, 8, 8), np.float32)
        >>> weight = np.ones((4, 3, 3, 3, 3), np.float32)
        >>> pyconv.conv3d(x, weight, padding="same", activation="relu").shape
        (2, 4, 8, 8, 8)
    """
    options = (stride, padding, dilation, groups, padding_mode, layout, algorithm, precision, dtype)
    return _run_conv(3, x, weight, bias, residual, out, options, parse_activation(activation, activate_before_residual))
