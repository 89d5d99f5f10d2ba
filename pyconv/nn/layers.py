"""Layer descriptions, which `build` turns into a graph with weights.

Arguments, and the names and shapes of weights, follow PyTorch. Stored pickles name this module, its public classes and
their attributes.
"""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import wraps
from types import FunctionType
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from pyconv._planning.validation import parse_precision
from pyconv.nn.graph import Array, Graph, Input, Node, Shape
from pyconv.nn.network import Network
from pyconv.nn.weights import Weights, WeightSource
from pyconv.typing import PerAxis, Precision

type LayerPadding = PerAxis | Literal["same", "valid"]

_INPUT_NAME = "x"
_RESIZE_ATTRIBUTES = {
    "nearest": {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
    "bilinear": {"mode": "linear"},
    "bicubic": {"mode": "cubic"},
}


@dataclass(frozen=True)
class Scope:
    """The graph under construction, which `build` passes to each `Layer`. Values are identified by their names.

    Args:
        weights: The source of the weights.
        path: The prefix of the names in this scope, such as "features.0".
        nodes: The nodes so far, by name. All scopes of a network share them.
        constants: The weights and other constants so far, by name. All scopes of a network share them.

    Example:
        >>> scope = nn.Scope(nn.Weights()).child("gate")
        >>> scope.node("Mul", "x", scope.weight("gain", (3, 1, 1), mean=1))
        'gate'
        >>> list(scope.constants)
        ['gate.gain']
    """

    weights: Weights
    path: str = ""
    nodes: dict[str, Node] = field(default_factory=dict)
    constants: dict[str, Array] = field(default_factory=dict)

    def child(self, name: str) -> Scope:
        """Returns the scope of a sublayer, whose path ends in `name`."""
        return replace(self, path=f"{self.path}.{name}".lstrip("."))

    def weight(self, name: str, shape: Shape, mean: float = 0.0, spread: float = 0.0) -> str:
        """Adds the float32 weight `name` of `shape`, and returns its full name.

        Without trained weights it is random, and uniform in `mean ± spread`.
        """
        name = self.child(name).path
        if name not in self.constants:
            self.constants[name] = self.weights.take_weight(name, shape, mean=mean, spread=spread)
        return name

    def constant(self, value: ArrayLike) -> str:
        """Adds a copy of `value` as a constant that is not loaded from the weights, and returns its name."""
        name = f"constant {len(self.constants)}"
        self.constants[name] = np.array(value)
        return name

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        """Adds a node and returns the name of its output.

        Args:
            op: A key of `pyconv.nn.OPERATORS`.
            *inputs: The names of its operands. An empty name omits an optional one.
            **attributes: The operator's ONNX attributes.
        """
        base_name = self.path or op.lower()
        name = base_name
        while name in self.nodes or name in self.constants or name == _INPUT_NAME:
            name = f"{base_name} ({len(self.nodes)})" if name == base_name else f"{name}'"
        self.nodes[name] = Node(op, inputs, (name,), attributes)
        return name


class Layer(ABC):
    """The base class of layers. A subclass defines `__call__`, which adds nodes to a `Scope`.

    Example:
        >>> class Square(nn.Layer):
        ...     def __call__(self, scope, x):
        ...         return scope.node("Mul", x, x)
        >>> nn.build(Square())([2, 3]).tolist()
        [4.0, 9.0]
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if isinstance(vars(cls).get("__call__"), FunctionType):
            cls.__call__ = _reject_array_argument(cls.__call__)  # type: ignore[method-assign]

    @abstractmethod
    def __call__(self, scope: Scope, x: str) -> str:
        """Adds the nodes that compute this layer on the value named `x`, and returns the name of the output."""


def _reject_array_argument(add_nodes: Callable[..., str]) -> Callable[..., str]:
    """A PyTorch user calls a layer on data, for which Python's own error would ask for an argument `x`."""

    @wraps(add_nodes)
    def call_layer(layer: Layer, *args: Any, **kwargs: Any) -> str:
        if len(args) == 1 and not kwargs and not isinstance(args[0], Scope):
            raise TypeError(f"{type(layer).__name__} only describes a layer; run it as pyconv.nn.build(layer)(x)")
        return add_nodes(layer, *args, **kwargs)

    return call_layer


def build(
    layer: Layer,
    weights: WeightSource | Weights = None,
    *,
    input_shape: Sequence[int | None] | None = None,
    seed: int = 0,
    precision: Precision = "highest",
) -> Network:
    """Builds a float32 network with one input.

    Args:
        layer: The architecture, typically a `Sequential`.
        weights: None for random weights, a .safetensors path, "hf:owner/name" for the Hugging Face hub, a mapping from
            names to arrays such as a PyTorch `state_dict()`, or a `Weights`.
        input_shape: The shape that calls are validated against, with None for an axis of any size. By default, any.
        seed: The seed of random weights.
        precision: "highest", or "high" to allow float32 about TF32's accuracy where that is faster.

    Raises:
        ValueError: A layer has an invalid argument, or a weight is missing, unused or of the wrong shape.

    Example:
        >>> net = nn.build(nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU()), input_shape=(None, 3, None, None))
        >>> net(np.zeros((1, 3, 6, 6))).shape
        (1, 8, 4, 4)
    """
    parse_precision(precision)
    if hasattr(layer, "state_dict"):
        raise TypeError("layer is a PyTorch module, expected a pyconv.nn layer; use pyconv.torch.freeze(model, x)")
    scope = Scope(weights if isinstance(weights, Weights) else Weights(weights, seed))
    output = layer(scope, _INPUT_NAME)
    scope.weights.validate_all_taken()
    spec = Input(_INPUT_NAME, None if input_shape is None else tuple(input_shape))
    graph = Graph(inputs=(spec,), nodes=tuple(scope.nodes.values()), outputs=(output,), constants=scope.constants)
    return Network(graph, precision=precision)


def _parse_pair(name: str, value: PerAxis) -> list[int]:
    values = np.atleast_1d(value)
    if values.shape not in ((1,), (2,)) or values.dtype.kind not in "iu":
        raise ValueError(f"{name} is {value!r}, expected an int or a pair of ints")
    return [int(size) for size in np.broadcast_to(values, 2)]


def _make_window_attributes(kernel_size: PerAxis, stride: PerAxis | None, padding: LayerPadding) -> dict[str, Any]:
    """Returns ONNX's attributes for a 2-D window."""
    kernel_shape = _parse_pair("kernel_size", kernel_size)
    strides = kernel_shape if stride is None else _parse_pair("stride", stride)
    attributes = {"kernel_shape": kernel_shape, "strides": strides}
    if not isinstance(padding, str):
        return {**attributes, "pads": _parse_pair("padding", padding) * 2}
    if padding not in ("same", "valid"):
        raise ValueError(f"padding is {padding!r}, expected an int, a pair of ints, 'same' or 'valid'")
    return {**attributes, "auto_pad": "SAME_UPPER" if padding == "same" else "VALID"}


def _add_weight_and_bias(scope: Scope, weight_shape: Shape, *, bias_size: int | None) -> list[str]:
    """Random weights use He initialization, which preserves the variance through a ReLU."""
    if min(weight_shape) < 1:
        raise ValueError(f"layer {scope.path!r} has a weight of shape {weight_shape}, expected positive sizes")
    fan_in = math.prod(weight_shape[1:])
    names = [scope.weight("weight", weight_shape, spread=math.sqrt(6 / fan_in))]
    if bias_size:
        names.append(scope.weight("bias", (bias_size,), spread=fan_in**-0.5))
    return names


class _LayerWithAxisOptions(Layer):
    """The base of frozen dataclasses whose fields may be lists, which the caller could modify before `build`."""

    def __post_init__(self) -> None:
        for name, value in list(vars(self).items()):
            if isinstance(value, list | np.ndarray):
                object.__setattr__(self, name, copy.deepcopy(value))


@dataclass(frozen=True)
class _Convolution(_LayerWithAxisOptions):
    """The leading fields of both convolutions. PyTorch orders the others differently in each."""

    in_channels: int
    out_channels: int
    kernel_size: PerAxis
    stride: PerAxis = 1
    padding: LayerPadding = 0

    def _add_node(
        self, scope: Scope, op: str, x: str, *, groups: int, dilation: PerAxis, bias: bool, **attributes: Any
    ) -> str:
        if groups < 1 or self.in_channels % groups or self.out_channels % groups:
            raise ValueError(
                f"groups={groups} must divide in_channels={self.in_channels} and out_channels={self.out_channels}"
            )
        attributes |= _make_window_attributes(self.kernel_size, self.stride, self.padding)
        if op == "Conv":
            channel_sizes = (self.out_channels, self.in_channels // groups)
        else:
            channel_sizes = (self.in_channels, self.out_channels // groups)
        weight_shape = (*channel_sizes, *attributes["kernel_shape"])
        weights = _add_weight_and_bias(scope, weight_shape, bias_size=self.out_channels if bias else None)
        return scope.node(op, x, *weights, **attributes, dilations=_parse_pair("dilation", dilation), group=groups)


@dataclass(frozen=True)
class Conv2d(_Convolution):
    """A 2-D convolution, with a "weight" of shape (out_channels, in_channels / groups, *kernel_size) and a "bias".

    Args:
        in_channels: The input's channel count.
        out_channels: The output's channel count.
        kernel_size: An int or (height, width).
        stride: An int or a pair.
        padding: Zeros on both sides, as an int or a pair; or "same" or "valid".
        dilation: An int or a pair.
        groups: A divisor of both channel counts.
        bias: Whether to add a bias.

    Example:
        >>> nn.build(nn.Conv2d(3, 8, 3, stride=2, padding=1))(np.zeros((1, 3, 8, 8))).shape
        (1, 8, 4, 4)
    """

    dilation: PerAxis = 1
    groups: int = 1
    bias: bool = True

    def __call__(self, scope: Scope, x: str) -> str:
        return self._add_node(scope, "Conv", x, groups=self.groups, dilation=self.dilation, bias=self.bias)


@dataclass(frozen=True)
class ConvTranspose2d(_Convolution):
    """A transposed convolution, with a "weight" of (in_channels, out_channels / groups, *kernel_size) and a "bias".

    Args:
        in_channels: The input's channel count.
        out_channels: The output's channel count.
        kernel_size: An int or (height, width).
        stride: The upsampling factor: an int or a pair.
        padding: The crop on both sides of the output, as an int or a pair; or "same" or "valid".
        output_padding: Extra rows and columns at the end of the output: an int or a pair.
        groups: A divisor of both channel counts.
        bias: Whether to add a bias.
        dilation: An int or a pair.

    Example:
        >>> nn.build(nn.ConvTranspose2d(8, 4, 2, stride=2))(np.zeros((1, 8, 5, 5))).shape
        (1, 4, 10, 10)
    """

    output_padding: PerAxis = 0
    groups: int = 1
    bias: bool = True
    dilation: PerAxis = 1

    def __call__(self, scope: Scope, x: str) -> str:
        return self._add_node(
            scope,
            "ConvTranspose",
            x,
            groups=self.groups,
            dilation=self.dilation,
            bias=self.bias,
            output_padding=_parse_pair("output_padding", self.output_padding),
        )


@dataclass(frozen=True)
class Dense(Layer):
    """A fully connected layer on the last axis, with a "weight" of shape (out_features, in_features) and a "bias".

    Args:
        in_features: The size of the input's last axis.
        out_features: The size of the output's last axis.
        bias: Whether to add a bias.

    Example:
        >>> nn.build(nn.Dense(64, 10))(np.zeros((2, 64))).shape
        (2, 10)
    """

    in_features: int
    out_features: int
    bias: bool = True

    def __call__(self, scope: Scope, x: str) -> str:
        weight_shape = (self.out_features, self.in_features)
        weights = _add_weight_and_bias(scope, weight_shape, bias_size=self.out_features if self.bias else None)
        return scope.node("Gemm", x, *weights, transB=1)


@dataclass(frozen=True)
class BatchNorm(Layer):
    """Batch normalization for inference, with "weight", "bias", "running_mean" and "running_var".

    Args:
        channels: The size of axis 1.
        eps: Added to the variance.
        gain: The mean of a random "weight". Trained weights ignore it.

    Example:
        >>> nn.build(nn.BatchNorm(8)).parameter_count
        16
    """

    channels: int
    eps: float = 1e-5
    gain: float = 1.0

    def __call__(self, scope: Scope, x: str) -> str:
        means = {"weight": self.gain, "bias": 0, "running_mean": 0, "running_var": 1}
        weights = [scope.weight(name, (self.channels,), mean=mean, spread=0.1) for name, mean in means.items()]
        return scope.node("BatchNormalization", x, *weights, epsilon=self.eps)


@dataclass(frozen=True)
class _Pool(_LayerWithAxisOptions):
    kernel_size: PerAxis
    stride: PerAxis | None = None
    padding: LayerPadding = 0
    ceil_mode: bool = field(default=False, kw_only=True)

    def _add_node(self, scope: Scope, op: str, x: str, **attributes: Any) -> str:
        window = _make_window_attributes(self.kernel_size, self.stride, self.padding)
        return scope.node(op, x, **window, **attributes, ceil_mode=int(self.ceil_mode))


class MaxPool2d(_Pool):
    """2-D max pooling. Padding counts as -inf.

    Args:
        kernel_size: An int or (height, width).
        stride: An int or a pair. By default, `kernel_size`.
        padding: An int or a pair, for both sides; or "same" or "valid".
        ceil_mode: Whether to round the output size up.

    Example:
        >>> nn.build(nn.MaxPool2d(2))([[[[1, 2], [4, 3]]]]).tolist()
        [[[[4.0]]]]
    """

    def __call__(self, scope: Scope, x: str) -> str:
        return self._add_node(scope, "MaxPool", x)


class AvgPool2d(_Pool):
    """2-D average pooling. As in `pyconv.avg_pool2d`, the divisor includes numeric padding and excludes "same".

    Args:
        kernel_size: An int or (height, width).
        stride: An int or a pair. By default, `kernel_size`.
        padding: An int or a pair, for both sides; or "same" or "valid".
        ceil_mode: Whether to round the output size up.

    Example:
        >>> nn.build(nn.AvgPool2d(2))([[[[1, 2], [4, 3]]]]).tolist()
        [[[[2.5]]]]
    """

    def __call__(self, scope: Scope, x: str) -> str:
        return self._add_node(scope, "AveragePool", x, count_include_pad=int(not isinstance(self.padding, str)))


@dataclass(frozen=True)
class AdaptiveAvgPool2d(_LayerWithAxisOptions):
    """Average pooling to a fixed output size.

    Args:
        output_size: An int or (height, width). 1 is global pooling.

    Example:
        >>> nn.build(nn.AdaptiveAvgPool2d(1))(np.zeros((2, 8, 5, 7))).shape
        (2, 8, 1, 1)
    """

    output_size: PerAxis

    def __call__(self, scope: Scope, x: str) -> str:
        return scope.node("AdaptiveAveragePool", x, output_size=_parse_pair("output_size", self.output_size))


@dataclass(frozen=True)
class Upsample(Layer):
    """Resizes the height and width, as PyTorch does with `align_corners=False`.

    Args:
        scale_factor: A positive factor for both axes.
        mode: "nearest", "bilinear" or "bicubic".

    Example:
        >>> nn.build(nn.Upsample(2, "bilinear"))(np.zeros((1, 3, 4, 5))).shape
        (1, 3, 8, 10)
    """

    scale_factor: float
    mode: Literal["nearest", "bilinear", "bicubic"] = "nearest"

    def __call__(self, scope: Scope, x: str) -> str:
        if self.mode not in _RESIZE_ATTRIBUTES:
            raise ValueError(f"mode is {self.mode!r}, expected one of {list(_RESIZE_ATTRIBUTES)}")
        scales = scope.constant([1.0, 1.0, self.scale_factor, self.scale_factor])
        return scope.node("Resize", x, "", scales, **_RESIZE_ATTRIBUTES[self.mode])


class Op(Layer):
    """Any operator that has one input.

    Args:
        op: A key of `pyconv.nn.OPERATORS`.
        **attributes: The operator's ONNX attributes.

    Example:
        >>> nn.build(nn.Op("LeakyRelu", alpha=0.5))([-2, 2]).tolist()
        [-1.0, 2.0]
    """

    def __init__(self, op: str, **attributes: Any) -> None:
        self.op = op
        self.attributes = copy.deepcopy(attributes)

    def __call__(self, scope: Scope, x: str) -> str:
        return scope.node(self.op, x, **self.attributes)


class ReLU(Op):
    """`max(x, 0)`.

    Example:
        >>> nn.build(nn.ReLU())([-1, 7]).tolist()
        [0.0, 7.0]
    """

    def __init__(self) -> None:
        super().__init__("Relu")


class ReLU6(Layer):
    """`clip(x, 0, 6)`.

    Example:
        >>> nn.build(nn.ReLU6())([-1, 7]).tolist()
        [0.0, 6.0]
    """

    def __call__(self, scope: Scope, x: str) -> str:
        return scope.node("Clip", x, scope.constant(np.float32(0)), scope.constant(np.float32(6)))


class LeakyReLU(Op):
    """`x` if it is positive, else `negative_slope * x`.

    Args:
        negative_slope: The slope below 0.

    Example:
        >>> nn.build(nn.LeakyReLU(0.5))([-2, 2]).tolist()
        [-1.0, 2.0]
    """

    def __init__(self, negative_slope: float = 0.01) -> None:
        super().__init__("LeakyRelu", alpha=negative_slope)


class GELU(Op):
    """`x * (1 + erf(x / sqrt(2))) / 2`.

    Args:
        approximate: "none", or "tanh" for the approximation by tanh.

    Example:
        >>> nn.build(nn.GELU())([0, 100]).tolist()
        [0.0, 100.0]
    """

    def __init__(self, approximate: Literal["none", "tanh"] = "none") -> None:
        super().__init__("Gelu", approximate=approximate)


class Hardsigmoid(Op):
    """`clip(x / 6 + 1 / 2, 0, 1)`.

    Example:
        >>> nn.build(nn.Hardsigmoid())([0, 4]).tolist()
        [0.5, 1.0]
    """

    def __init__(self) -> None:
        super().__init__("HardSigmoid", alpha=1 / 6, beta=0.5)


class Hardswish(Op):
    """`x * clip(x / 6 + 1 / 2, 0, 1)`.

    Example:
        >>> nn.build(nn.Hardswish())([0, 4]).tolist()
        [0.0, 4.0]
    """

    def __init__(self) -> None:
        super().__init__("HardSwish")


class Sigmoid(Op):
    """`1 / (1 + exp(-x))`.

    Example:
        >>> nn.build(nn.Sigmoid())([0]).tolist()
        [0.5]
    """

    def __init__(self) -> None:
        super().__init__("Sigmoid")


class SiLU(Op):
    """`x * sigmoid(x)`, also called swish.

    Example:
        >>> nn.build(nn.SiLU())([0, 100]).tolist()
        [0.0, 100.0]
    """

    def __init__(self) -> None:
        super().__init__("Swish")


class Tanh(Op):
    """The hyperbolic tangent.

    Example:
        >>> nn.build(nn.Tanh())([0, 100]).tolist()
        [0.0, 1.0]
    """

    def __init__(self) -> None:
        super().__init__("Tanh")


class Softmax(Op):
    """`exp(x) / sum(exp(x))` along one axis.

    Args:
        axis: The axis to normalize; a negative one counts from the end. By default, the channels.

    Example:
        >>> nn.build(nn.Softmax())([[3, 3]]).tolist()
        [[0.5, 0.5]]
    """

    def __init__(self, axis: int = 1) -> None:
        super().__init__("Softmax", axis=axis)


class Flatten(Op):
    """Merges all axes after the batch, in NCHW order.

    Example:
        >>> nn.build(nn.Flatten())(np.zeros((2, 3, 4, 5))).shape
        (2, 60)
    """

    def __init__(self) -> None:
        super().__init__("Flatten")


class Identity(Layer):
    """Returns its input. As a placeholder for a dropout layer, it preserves the indices of later layers.

    Example:
        >>> list(nn.build(nn.Sequential(nn.Identity(), nn.Dense(3, 2))).graph.constants)
        ['1.weight', '1.bias']
    """

    def __call__(self, scope: Scope, x: str) -> str:
        return x


class _Container(Layer):
    def __init__(self, *layers: Layer, **named: Layer) -> None:
        self.layers = {**{str(index): layer for index, layer in enumerate(layers)}, **named}
        for name, layer in self.layers.items():
            if not isinstance(layer, Layer):
                raise TypeError(f"layer {name} must be an instance of pyconv.nn.Layer, not {layer!r}")


class Sequential(_Container):
    """Applies layers in order. A layer's name prefixes the names of its weights.

    Args:
        *layers: Layers named by their index.
        **named: Layers named by their keyword. They follow the positional ones.

    Example:
        >>> model = nn.Sequential(features=nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU()))
        >>> list(nn.build(model).graph.constants)
        ['features.0.weight', 'features.0.bias']
    """

    def __call__(self, scope: Scope, x: str) -> str:
        for name, layer in self.layers.items():
            x = layer(scope.child(name), x)
        return x


class Branches(_Container):
    """Applies each layer to the same input, and concatenates the outputs along the channels.

    Args:
        *layers: Layers named by their index.
        **named: Layers named by their keyword. They follow the positional ones.

    Example:
        >>> nn.build(nn.Branches(nn.Identity(), nn.Conv2d(3, 8, 1)))(np.zeros((1, 3, 4, 4))).shape
        (1, 11, 4, 4)
    """

    def __call__(self, scope: Scope, x: str) -> str:
        outputs = [layer(scope.child(name), x) for name, layer in self.layers.items()]
        return scope.node("Concat", *outputs, axis=1)


@dataclass(frozen=True)
class Residual(Layer):
    """`activation(body(x) + downsample(x))`.

    Args:
        body: The residual branch. Its weights get no extra prefix.
        downsample: The shortcut, whose weights get the prefix "downsample". By default, the identity.
        activation: Applied to the sum. By default, none.

    Example:
        >>> nn.build(nn.Residual(nn.ReLU()))([-1, 2]).tolist()
        [-1.0, 4.0]
    """

    body: Layer
    downsample: Layer | None = None
    activation: Layer | None = None

    def __call__(self, scope: Scope, x: str) -> str:
        branch = self.body(scope, x)
        shortcut = self.downsample(scope.child("downsample"), x) if self.downsample else x
        total = scope.child("add").node("Add", branch, shortcut)
        return self.activation(scope.child("activation"), total) if self.activation else total
