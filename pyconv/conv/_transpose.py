"""Transposed convolution."""

from numpy.typing import ArrayLike

from pyconv._planning.activation import parse_activation
from pyconv._planning.conv_transpose import ConvTransposeOptions, get_conv_transpose_plan
from pyconv._pyconv import as_array
from pyconv.typing import Activation, Algorithm, Array, Layout1d, Layout2d, Layout3d, Padding, PerAxis, Precision


def _run_conv_transpose(
    rank: int,
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None,
    out: Array | None,
    options: ConvTransposeOptions,
    activation: Activation | None,
) -> Array:
    x = as_array(x, "x")
    weight = as_array(weight, "weight")
    bias = None if bias is None else as_array(bias, "bias")
    plan = get_conv_transpose_plan(x, weight, bias, None, out, rank, options)
    return plan.grad_input(x, weight, bias, None, out, None, parse_activation(activation))


def conv_transpose1d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    *,
    layout: Layout1d | None = None,
    activation: Activation | None = None,
    algorithm: Algorithm = "auto",
    precision: Precision = "highest",
    out: Array | None = None,
) -> Array:
    """Computes a 1-D transposed convolution: the input gradient of `conv1d`, plus `bias`, then `activation`.

    Args:
        x: Shape `([N,] in, W)`, or `([N,] W, in)` with channels last.
        weight: Shape `(in, out / groups, kW)`, or `(kW, out / groups, in)` with channels last. It may omit both channel
            axes if `x` has only spatial axes.
        bias: Shape `(out,)`.
        stride: The upsampling factor. An integer.
        padding: The amount to crop from the output: "valid", "same", "full", an integer, or `[(before, after)]`. "same"
            gives `n * stride` outputs for `n` inputs.
        output_padding: Extra outputs at the end, fewer than `stride` or `dilation`. An integer.
        groups: The number of independent channel groups. It divides `in` and `out`.
        dilation: The step between taps. An integer.
        layout: None or "NCW" for channels first, "NWC" for channels last.
        activation: None, "relu", "relu6", "leaky_relu", "elu", "sigmoid", "hardsigmoid", "tanh", "silu", "hardswish",
            "gelu", "gelu_tanh" or "mish"; or ("leaky_relu", slope) with one slope or one per output channel,
            ("elu", alpha), ("clip", low, high) or ("hardsigmoid", alpha, beta).
        algorithm: "auto", "direct", "im2col", "pointwise", "depthwise", "winograd" or "fft". It must apply to the
            convolution whose input gradient this is.
        precision: "highest", or "high" to allow float32 about TF32's accuracy where that is faster.
        out: An array of the result's shape and dtype to write to.

    Example:
        >>> pyconv.conv_transpose1d([1, 2], [1, 1], stride=2)
        array([1., 1., 2., 2.])
    """
    options = (stride, padding, output_padding, groups, dilation, layout, algorithm, precision)
    return _run_conv_transpose(1, x, weight, bias, out, options, activation)


def conv_transpose2d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    *,
    layout: Layout2d | None = None,
    activation: Activation | None = None,
    algorithm: Algorithm = "auto",
    precision: Precision = "highest",
    out: Array | None = None,
) -> Array:
    """Computes a 2-D transposed convolution: the input gradient of `conv2d`, plus `bias`, then `activation`.

    Args:
        x: Shape `([N,] in, H, W)`, or `([N,] H, W, in)` with channels last.
        weight: Shape `(in, out / groups, kH, kW)`, or `(kH, kW, out / groups, in)` with channels last. It may omit both
            channel axes if `x` has only spatial axes.
        bias: Shape `(out,)`.
        stride: The upsampling factor. An integer, or one per spatial axis.
        padding: The amount to crop from the output: "valid", "same", "full", an integer, or an integer or a
            `(before, after)` pair per spatial axis. "same" gives `n * stride` outputs for `n` inputs.
        output_padding: Extra outputs at the end, fewer than `stride` or `dilation`. An integer, or one per spatial
            axis.
        groups: The number of independent channel groups. It divides `in` and `out`.
        dilation: The step between taps. An integer, or one per spatial axis.
        layout: None or "NCHW" for channels first, "NHWC" for channels last.
        activation: None, "relu", "relu6", "leaky_relu", "elu", "sigmoid", "hardsigmoid", "tanh", "silu", "hardswish",
            "gelu", "gelu_tanh" or "mish"; or ("leaky_relu", slope) with one slope or one per output channel,
            ("elu", alpha), ("clip", low, high) or ("hardsigmoid", alpha, beta).
        algorithm: "auto", "direct", "im2col", "pointwise", "depthwise", "winograd" or "fft". It must apply to the
            convolution whose input gradient this is.
        precision: "highest", or "high" to allow float32 about TF32's accuracy where that is faster.
        out: An array of the result's shape and dtype to write to.

    Example:
        >>> x = np.ones((2, 4, 8, 8), np.float32)
        >>> weight = np.ones((4, 3, 3, 3), np.float32)
        >>> pyconv.conv_transpose2d(x, weight, stride=2, padding="same").shape
        (2, 3, 16, 16)
    """
    options = (stride, padding, output_padding, groups, dilation, layout, algorithm, precision)
    return _run_conv_transpose(2, x, weight, bias, out, options, activation)


def conv_transpose3d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    *,
    layout: Layout3d | None = None,
    activation: Activation | None = None,
    algorithm: Algorithm = "auto",
    precision: Precision = "highest",
    out: Array | None = None,
) -> Array:
    """Computes a 3-D transposed convolution: the input gradient of `conv3d`, plus `bias`, then `activation`.

    Args:
        x: Shape `([N,] in, D, H, W)`, or `([N,] D, H, W, in)` with channels last.
        weight: Shape `(in, out / groups, kD, kH, kW)`, or `(kD, kH, kW, out / groups, in)` with channels last. It may
            omit both channel axes if `x` has only spatial axes.
        bias: Shape `(out,)`.
        stride: The upsampling factor. An integer, or one per spatial axis.
        padding: The amount to crop from the output: "valid", "same", "full", an integer, or an integer or a
            `(before, after)` pair per spatial axis. "same" gives `n * stride` outputs for `n` inputs.
        output_padding: Extra outputs at the end, fewer than `stride` or `dilation`. An integer, or one per spatial
            axis.
        groups: The number of independent channel groups. It divides `in` and `out`.
        dilation: The step between taps. An integer, or one per spatial axis.
        layout: None or "NCDHW" for channels first, "NDHWC" for channels last.
        activation: None, "relu", "relu6", "leaky_relu", "elu", "sigmoid", "hardsigmoid", "tanh", "silu", "hardswish",
            "gelu", "gelu_tanh" or "mish"; or ("leaky_relu", slope) with one slope or one per output channel,
            ("elu", alpha), ("clip", low, high) or ("hardsigmoid", alpha, beta).
        algorithm: "auto", "direct", "im2col", "pointwise", "depthwise", "winograd" or "fft". It must apply to the
            convolution whose input gradient this is.
        precision: "highest", or "high" to allow float32 about TF32's accuracy where that is faster.
        out: An array of the result's shape and dtype to write to.

    Example:
        >>> x = np.ones((2, 4, 8, 8, 8), np.float32)
        >>> weight = np.ones((4, 3, 3, 3, 3), np.float32)
        >>> pyconv.conv_transpose3d(x, weight, stride=2, padding="same").shape
        (2, 3, 16, 16, 16)
    """
    options = (stride, padding, output_padding, groups, dilation, layout, algorithm, precision)
    return _run_conv_transpose(3, x, weight, bias, out, options, activation)
