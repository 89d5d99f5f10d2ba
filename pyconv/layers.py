"""Prepared layers. Each owns a copy of its weights, and caches them packed for the kernels."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import wraps
from numbers import Integral
from typing import Any, ClassVar, Concatenate

from numpy.typing import ArrayLike, DTypeLike

from pyconv._planning import conv as conv_planning
from pyconv._planning import conv_transpose as transpose_planning
from pyconv._planning import dense as dense_planning
from pyconv._planning import tensor, validation
from pyconv._planning.activation import freeze_activation, parse_activation
from pyconv._pyconv import ActivationDescriptor, ConvPlan, WeightCache, as_array
from pyconv.typing import (
    Activation,
    Algorithm,
    Array,
    Layout,
    Layout1d,
    Layout2d,
    Layout3d,
    Padding,
    PaddingMode,
    PerAxis,
    Precision,
)

# A method of ConvPlan. It takes (x, weight, bias, residual, out, weight_cache, activation).
type _PlanMethod = Callable[..., Array]

_ACTIVATION_OPTIONS = ("activation", "activate_before_residual")

# The size parameters of PyTorch's and Keras's layers.
_SIZE_KEYWORDS = ("in_channels", "out_channels", "filters", "kernel_size", "in_features", "out_features", "units")


def _reject_sizes[Layer: PreparedLayer, **P](
    init: Callable[Concatenate[Layer, P], None],
) -> Callable[Concatenate[Layer, P], None]:
    """Wraps a constructor, so that a call in PyTorch's or Keras's style names the fix instead of failing to bind."""

    @wraps(init)
    def check_and_init(layer: Layer, /, *args: P.args, **kwargs: P.kwargs) -> None:
        arguments = dict(zip(("weight", "bias"), args, strict=False)) | kwargs
        size_names = ["weight"] if isinstance(arguments.get("weight"), Integral) else []
        size_names += [name for name in _SIZE_KEYWORDS if name in arguments]
        if size_names:
            sizes = ", ".join(f"{name}={arguments[name]!r}" for name in size_names)
            raise TypeError(f"{type(layer).__name__} takes a weight array, not sizes, but got {sizes}. {layer._usage}")
        if isinstance(arguments.get("bias"), bool):
            raise TypeError(f"bias is {arguments['bias']}, expected an array of shape (out_channels,), or None")
        init(layer, *args, **kwargs)

    return check_and_init


def _describe_usage(weight_shape: str, nn_layer: str | None = None) -> str:
    usage = f"Pass an array of shape ({weight_shape})"
    return f"{usage}, or get random weights from pyconv.nn.build(pyconv.nn.{nn_layer})" if nn_layer else usage


def _copy_read_only(array: Array) -> Array:
    """A C-contiguous, aligned copy in native byte order."""
    descriptor = tensor.describe_c_contiguous(tuple(range(array.ndim)), array.shape, array.dtype.newbyteorder("="))
    result = descriptor.allocate()
    result[...] = array
    result.flags.writeable = False
    return result


class PreparedLayer(ABC):
    """`options` holds the constructor's arguments other than `weight` and `bias`."""

    _usage: ClassVar[str]  # The fix for a caller that passes sizes.

    def __init__(self, weight: Array, bias: Array | None, options: dict[str, Any]) -> None:
        validation.parse_precision(options["precision"])
        self._precision: Precision = options["precision"]
        self._weight = _copy_read_only(weight)
        self._bias = None if bias is None else _copy_read_only(bias)
        self._options = {name: validation.freeze_option(value) for name, value in options.items()}
        self._activation = parse_activation(options["activation"], options.get("activate_before_residual", False))
        self._weight_cache = WeightCache()

    @abstractmethod
    def _get_plan_method(self, x: Array, residual: Array | None, out: Array | None) -> _PlanMethod:
        """Validates the arrays, and returns the method that runs the plan for their shapes, strides and dtypes."""

    @property
    def weight(self) -> Array:
        """The layer's read-only copy of the weight."""
        return self._weight

    @property
    def bias(self) -> Array | None:
        """The layer's read-only copy of the bias, or None."""
        return self._bias

    @property
    def precision(self) -> Precision:
        """The constructor's `precision`: "highest" or "high"."""
        return self._precision

    def __getstate__(self) -> dict[str, Any]:
        """The constructor's arguments, so that every later release can load a pickle."""
        return {"weight": self._weight, "bias": self._bias, **self._options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        type(self).__init__(self, **state)

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self._options.items())
        return f"{type(self).__name__}(weight of shape {self._weight.shape}{options})"


def bind_layer_call(
    layer: PreparedLayer, sample: Array, sample_out: Array, x: object, residual: object = None, out: object = None
) -> tuple[Callable[..., Array], tuple[object, ...]]:
    """Returns the function and arguments that run a channels-last `layer` on arrays with the layouts of the samples.

    This skips the plan lookup for a caller with static shapes. `x`, `residual` and `out` are passed through unchecked.
    """
    if isinstance(layer, _Conv):  # The first layer of a network changes the layout, which may favor another method.
        axes = tensor.get_image_axes(sample_out.ndim, layer._rank, channels_last=True)
        run_plan = layer._get_plan(sample, None, None, tensor.is_channels_last_in_memory(sample_out, axes)).forward
    else:
        run_plan = layer._get_plan_method(sample, None, None)
    return run_plan, (x, layer._weight, layer._bias, residual, out, layer._weight_cache, layer._activation)


class _SpatialLayer(PreparedLayer):
    """A convolution or a transposed one. Apart from the activation's, `options` are in its planner's order."""

    _rank: ClassVar[int]

    def __init__(self, weight: Array, bias: Array | None, options: dict[str, Any]) -> None:
        validation.parse_choice("algorithm", options["algorithm"], validation.ALGORITHMS)
        super().__init__(weight, bias, options)
        self._plan_options = tuple(value for name, value in self._options.items() if name not in _ACTIVATION_OPTIONS)

    def _get_weight_sizes(self, weight: Array, layout: Layout | None) -> list[int]:
        """Validates `layout` and the shape of `weight`, and returns its five tensor sizes."""
        channels_last = tensor.is_channels_last_layout(layout, self._rank)
        weight_axes = conv_planning.get_weight_axes(weight.ndim, self._rank, channels_last=channels_last)
        return tensor.get_tensor_sizes("weight", weight.shape, weight_axes)

    def __call__(self, x: ArrayLike, *, residual: ArrayLike | None = None, out: Array | None = None) -> Array:
        """Computes `activation(y + bias + residual)`, where `y` is the layer's plain or transposed convolution of `x`.

        Args:
            x: The input in the layer's layout, with any batch size and spatial size.
            residual: An array of the result's shape. It may be `out`.
            out: An array of the result's shape and dtype to write to.
        """
        x = as_array(x, "x")
        residual = None if residual is None else as_array(residual, "residual")
        run_plan = self._get_plan_method(x, residual, out)
        return run_plan(x, self._weight, self._bias, residual, out, self._weight_cache, self._activation)


class _Conv[RankLayout: Layout](_SpatialLayer):
    @_reject_sizes
    def __init__(
        self,
        weight: ArrayLike,
        bias: ArrayLike | None = None,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        *,
        padding_mode: PaddingMode = "zeros",
        layout: RankLayout | None = None,
        activation: Activation | None = None,
        activate_before_residual: bool = False,
        algorithm: Algorithm = "auto",
        precision: Precision = "highest",
        dtype: DTypeLike | None = None,
    ) -> None:
        weight = as_array(weight, "weight")
        bias = None if bias is None else as_array(bias, "bias")

        # Validate everything that does not depend on the input.
        weight_sizes = self._get_weight_sizes(weight, layout)
        kernel_sizes = weight_sizes[-self._rank :]
        channel_count = weight_sizes[0]
        conv_planning.parse_groups(groups, channel_count)
        conv_planning.check_bias(bias, channel_count)
        validation.parse_windows(kernel_sizes, kernel_sizes, stride=stride, padding=padding, dilation=dilation)
        validation.parse_choice("padding_mode", padding_mode, validation.PADDING_MODES)

        options = {
            "stride": stride,
            "padding": padding,
            "dilation": dilation,
            "groups": groups,
            "padding_mode": padding_mode,
            "layout": layout,
            "activation": freeze_activation(activation, channel_count),
            "activate_before_residual": activate_before_residual,
            "algorithm": algorithm,
            "precision": precision,
            "dtype": None if dtype is None else validation.parse_dtype(dtype).name,
        }
        super().__init__(weight, bias, options)

    def _get_plan(
        self, x: Array, residual: Array | None, out: Array | None, output_channels_last: bool | None = None
    ) -> ConvPlan:
        return conv_planning.get_conv_plan(
            x, self._weight, None, residual, out, self._rank, self._plan_options, True, output_channels_last
        )

    def _get_plan_method(self, x: Array, residual: Array | None, out: Array | None) -> _PlanMethod:
        return self._get_plan(x, residual, out).forward


def applies_prologue(layer: _Conv[Any], sample: Array) -> bool:
    """Whether the method for inputs like `sample` does. Otherwise `run_with_prologue` runs a direct method instead."""
    return layer._get_plan(sample, None, None).applies_prologue


def run_with_prologue(
    layer: _Conv[Any],
    x: Array,
    center: Array | None,
    scale: Array,
    shift: Array | None,
    activation: ActivationDescriptor,
    *,
    residual: Array | None = None,
    out: Array | None = None,
) -> Array:
    """Runs `layer` on `activation((x - center) * scale + shift)`, which it computes while it packs `x`.

    Zero padding stays zero. The coefficients have the shape (batch or 1, channels) and the result's dtype. `center` and
    `shift` are C-contiguous.
    """
    scale = scale if scale.flags.carray else scale.copy()
    arguments = (x, layer._weight, layer._bias, residual, out, layer._weight_cache, layer._activation)
    return layer._get_plan(x, residual, out).forward(*arguments, center, scale, shift, activation)


class Conv1d(_Conv[Layout1d]):
    """A prepared `conv1d`: it copies the weights and keeps them packed between calls.

    It takes inputs of any size, and is thread-safe and picklable.

    Args:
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
        activate_before_residual: Whether a call adds its `residual` after the activation instead of before it.
        algorithm: "auto", "direct", "im2col", "pointwise", "depthwise", "winograd" or "fft".
        precision: "highest", or "high" to allow float32 about TF32's accuracy where that is faster.
        dtype: float32 or float64. By default, the wider floating type of `x` and `weight`, at least float32; float64 if
            neither is floating.

    Example:
        >>> layer = pyconv.Conv1d(np.ones((4, 3, 3), np.float32), padding="same", activation="relu")
        >>> layer(np.ones((2, 3, 8), np.float32)).shape
        (2, 4, 8)
    """

    _rank = 1
    _usage = _describe_usage("out_channels, in_channels / groups, kW")


class Conv2d(_Conv[Layout2d]):
    """A prepared `conv2d`: it copies the weights and keeps them packed between calls.

    It takes inputs of any size, and is thread-safe and picklable.

    Args:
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
        activate_before_residual: Whether a call adds its `residual` after the activation instead of before it.
        algorithm: "auto", "direct", "im2col", "pointwise", "depthwise", "winograd" or "fft".
        precision: "highest", or "high" to allow float32 about TF32's accuracy where that is faster.
        dtype: float32 or float64. By default, the wider floating type of `x` and `weight`, at least float32; float64 if
            neither is floating.

    Example:
        >>> layer = pyconv.Conv2d(np.ones((4, 3, 3, 3), np.float32), padding="same", activation="relu")
        >>> layer(np.ones((2, 3, 8, 8), np.float32)).shape
        (2, 4, 8, 8)
    """

    _rank = 2
    _usage = _describe_usage(
        "out_channels, in_channels / groups, kH, kW", "Conv2d(in_channels, out_channels, kernel_size)"
    )


class Conv3d(_Conv[Layout3d]):
    """A prepared `conv3d`: it copies the weights and keeps them packed between calls.

    It takes inputs of any size, and is thread-safe and picklable.

    Args:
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
        activate_before_residual: Whether a call adds its `residual` after the activation instead of before it.
        algorithm: "auto", "direct", "im2col", "pointwise", "depthwise", "winograd" or "fft".
        precision: "highest", or "high" to allow float32 about TF32's accuracy where that is faster.
        dtype: float32 or float64. By default, the wider floating type of `x` and `weight`, at least float32; float64 if
            neither is floating.

    Example:
        >>> layer = pyconv.Conv3d(np.ones((4, 3, 3, 3, 3), np.float32), padding="same", activation="relu")
        >>> layer(np.ones((2, 3, 8, 8, 8), np.float32)).shape
        (2, 4, 8, 8, 8)
    """

    _rank = 3
    _usage = _describe_usage("out_channels, in_channels / groups, kD, kH, kW")


class _ConvTranspose[RankLayout: Layout](_SpatialLayer):
    @_reject_sizes
    def __init__(
        self,
        weight: ArrayLike,
        bias: ArrayLike | None = None,
        stride: PerAxis = 1,
        padding: Padding = 0,
        output_padding: PerAxis = 0,
        groups: int = 1,
        dilation: PerAxis = 1,
        *,
        layout: RankLayout | None = None,
        activation: Activation | None = None,
        activate_before_residual: bool = False,
        algorithm: Algorithm = "auto",
        precision: Precision = "highest",
    ) -> None:
        weight = as_array(weight, "weight")
        bias = None if bias is None else as_array(bias, "bias")

        # Validate everything that does not depend on the input.
        transpose_planning.check_weight_ndim(weight, self._rank, layout)
        weight_sizes = self._get_weight_sizes(weight, layout)
        kernel_sizes = weight_sizes[-self._rank :]
        channel_count = weight_sizes[1] * conv_planning.parse_groups(groups, weight_sizes[0])
        conv_planning.check_bias(bias, channel_count)
        windows = validation.parse_windows(
            kernel_sizes, kernel_sizes, stride=stride, padding=padding, dilation=dilation
        )
        transpose_planning.parse_output_padding(output_padding, windows, padding)

        options = {
            "stride": stride,
            "padding": padding,
            "output_padding": output_padding,
            "groups": groups,
            "dilation": dilation,
            "layout": layout,
            "activation": freeze_activation(activation, channel_count),
            "activate_before_residual": activate_before_residual,
            "algorithm": algorithm,
            "precision": precision,
        }
        super().__init__(weight, bias, options)

    def _get_plan_method(self, x: Array, residual: Array | None, out: Array | None) -> _PlanMethod:
        return transpose_planning.get_conv_transpose_plan(
            x, self._weight, None, residual, out, self._rank, self._plan_options
        ).grad_input


class ConvTranspose1d(_ConvTranspose[Layout1d]):
    """A prepared `conv_transpose1d`: it copies the weights and keeps them packed between calls.

    It takes inputs of any size, and is thread-safe and picklable.

    Args:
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
        activate_before_residual: Whether a call adds its `residual` after the activation instead of before it.
        algorithm: "auto", "direct", "im2col", "pointwise", "depthwise", "winograd" or "fft". It must apply to the
            convolution whose input gradient this is.
        precision: "highest", or "high" to allow float32 about TF32's accuracy where that is faster.

    Example:
        >>> layer = pyconv.ConvTranspose1d(np.ones((4, 3, 2), np.float32), stride=2, activation="relu")
        >>> layer(np.ones((2, 4, 8), np.float32)).shape
        (2, 3, 16)
    """

    _rank = 1
    _usage = _describe_usage("in_channels, out_channels / groups, kW")


class ConvTranspose2d(_ConvTranspose[Layout2d]):
    """A prepared `conv_transpose2d`: it copies the weights and keeps them packed between calls.

    It takes inputs of any size, and is thread-safe and picklable.

    Args:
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
        activate_before_residual: Whether a call adds its `residual` after the activation instead of before it.
        algorithm: "auto", "direct", "im2col", "pointwise", "depthwise", "winograd" or "fft". It must apply to the
            convolution whose input gradient this is.
        precision: "highest", or "high" to allow float32 about TF32's accuracy where that is faster.

    Example:
        >>> layer = pyconv.ConvTranspose2d(np.ones((4, 3, 2, 2), np.float32), stride=2, activation="relu")
        >>> layer(np.ones((2, 4, 8, 8), np.float32)).shape
        (2, 3, 16, 16)
    """

    _rank = 2
    _usage = _describe_usage(
        "in_channels, out_channels / groups, kH, kW", "ConvTranspose2d(in_channels, out_channels, kernel_size)"
    )


class ConvTranspose3d(_ConvTranspose[Layout3d]):
    """A prepared `conv_transpose3d`: it copies the weights and keeps them packed between calls.

    It takes inputs of any size, and is thread-safe and picklable.

    Args:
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
        activate_before_residual: Whether a call adds its `residual` after the activation instead of before it.
        algorithm: "auto", "direct", "im2col", "pointwise", "depthwise", "winograd" or "fft". It must apply to the
            convolution whose input gradient this is.
        precision: "highest", or "high" to allow float32 about TF32's accuracy where that is faster.

    Example:
        >>> layer = pyconv.ConvTranspose3d(np.ones((4, 3, 2, 2, 2), np.float32), stride=2, activation="relu")
        >>> layer(np.ones((2, 4, 8, 8, 8), np.float32)).shape
        (2, 3, 16, 16, 16)
    """

    _rank = 3
    _usage = _describe_usage("in_channels, out_channels / groups, kD, kH, kW")


class Dense(PreparedLayer):
    """A prepared `dense`: it copies the weights and keeps them packed between calls. It is thread-safe and picklable.

    Args:
        weight: Shape `(out, in)`.
        bias: Shape `(out,)`.
        activation: None, "relu", "relu6", "leaky_relu", "elu", "sigmoid", "hardsigmoid", "tanh", "silu", "hardswish",
            "gelu", "gelu_tanh" or "mish"; or ("leaky_relu", slope) with one slope or one per output channel,
            ("elu", alpha), ("clip", low, high) or ("hardsigmoid", alpha, beta).
        precision: "highest", or "high" to allow float32 about TF32's accuracy where that is faster.

    Example:
        >>> layer = pyconv.Dense([[1, 1], [1, -1]], activation="relu")
        >>> layer([2, 3])
        array([5., 0.])
    """

    _usage = _describe_usage("out_features, in_features", "Dense(in_features, out_features)")

    @_reject_sizes
    def __init__(
        self,
        weight: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        activation: Activation | None = None,
        precision: Precision = "highest",
    ) -> None:
        weight = as_array(weight, "weight")
        bias = None if bias is None else as_array(bias, "bias")
        dense_planning.check_weight_and_bias(weight, bias)
        super().__init__(
            weight, bias, {"activation": freeze_activation(activation, len(weight)), "precision": precision}
        )

    def __call__(self, x: ArrayLike, *, out: Array | None = None) -> Array:
        """Computes `activation(x @ weight.T + bias)`.

        Args:
            x: Shape `(..., in)`, with at most 5 axes.
            out: An array of the result's shape and dtype to write to.
        """
        x = as_array(x, "x")
        run_plan = self._get_plan_method(x, None, out)
        return run_plan(x, self._weight, self._bias, None, out, self._weight_cache, self._activation)

    def _get_plan_method(self, x: Array, residual: Array | None, out: Array | None) -> _PlanMethod:
        return dense_planning.get_dense_plan(x, self._weight, None, out, self._precision, True).forward


# Pickles refer to a class by its module, and the public one is stable.
for _layer_class in (Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d, Dense):
    _layer_class.__module__ = "pyconv"
