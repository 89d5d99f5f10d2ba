"""Rewrites the integer operators, and ONNX Runtime's fused ones, as standard nodes that have native operators.

A quantized operator dequantizes its inputs, computes in float, and quantizes the result. Its weights then fold to
float constants, from which a layer is prepared.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import batched
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from pyconv.onnx._schemas import VersionedNode
from pyconv.onnx._tensors import convert_attributes


class _Decomposition:
    """The nodes that replace one node. The last one computes its output."""

    def __init__(self, output_name: str) -> None:
        self.nodes: list[VersionedNode] = []
        self._output_name = output_name

    def add_node(self, op: str, *inputs: str, opset: int | None = None, **attributes: Any) -> str:
        name = f"{self._output_name}:{op}{len(self.nodes)}"
        opsets = {"": opset or onnx.defs.onnx_opset_version()}
        self.nodes.append(VersionedNode(helper.make_node(op, inputs, [name], **attributes), opsets))
        return name

    def add_scalar(self, value: float, like: str | None = None) -> str:
        """Adds a constant with the dtype of the value `like`, or float32."""
        name = self.add_node("Constant", value=numpy_helper.from_array(np.array(value, np.float32)))
        return self.add_node("CastLike", name, like) if like else name

    def dequantize(self, x: str, scale: str, zero_point: str = "", *, axis: int = 1) -> str:
        return self.add_node("DequantizeLinear", x, scale, zero_point, axis=axis, output_dtype=TensorProto.FLOAT)

    def quantize(self, x: str, scale: str, zero_point: str, *, like: str) -> str:
        """Without a zero point, the result has the dtype of the value `like`."""
        zero_point = zero_point or self.add_scalar(0, like)
        return self.add_node("QuantizeLinear", x, scale, zero_point, axis=-2, precision=TensorProto.FLOAT)

    def dequantize_bias(self, bias: str, x_scale: str, weight_scale: str) -> str:
        return bias and self.dequantize(bias, self.add_node("Mul", x_scale, weight_scale), axis=-1)

    def subtract_zero_point(self, x: str, zero_point: str, *, axis: int) -> str:
        """The result is float64, in which every int32 sum is exact."""
        return self.add_node(
            "Cast", self.dequantize(x, self.add_scalar(1), zero_point, axis=axis), to=TensorProto.DOUBLE
        )

    def add_activation(self, x: str, activation: str, parameters: Sequence[float]) -> str:
        if activation == "Clip":
            return self.add_node("Clip", x, *(self.add_scalar(bound, like=x) for bound in parameters))
        if activation not in _ACTIVATION_ATTRIBUTES:
            raise ValueError(f"activation is {activation!r}, expected one of {['Clip', *_ACTIVATION_ATTRIBUTES]}")
        attributes: dict[str, Any] = dict(zip(_ACTIVATION_ATTRIBUTES[activation], parameters, strict=True))
        return self.add_node(activation, x, **attributes)


_ACTIVATION_ATTRIBUTES = {
    "HardSigmoid": ("alpha", "beta"),
    "HardSwish": (),
    "LeakyRelu": ("alpha",),
    "Relu": (),
    "Sigmoid": (),
    "Tanh": (),
}


def _decompose_fused_conv(
    graph: _Decomposition,
    x: str,
    weight: str,
    bias: str = "",
    residual: str = "",
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attributes: Any,
) -> None:
    y = graph.add_node("Conv", x, weight, bias, **attributes)
    if residual:
        y = graph.add_node("Add", y, residual)
    if activation:
        graph.add_activation(y, activation, activation_params)


def _decompose_fused_gemm(graph: _Decomposition, *inputs: str, activation: str, **attributes: Any) -> None:
    """The attribute `activation_alpha`, say, is the activation's `alpha`."""
    names = [name for name in attributes if name.startswith("activation_")]
    parameters = {name.removeprefix("activation_"): attributes.pop(name) for name in names}
    if not onnx.defs.has(activation):
        raise ValueError(f"activation is {activation!r}, expected a standard operator")
    graph.add_node(activation, graph.add_node("Gemm", *inputs, **attributes), **parameters)


def _decompose_alias(op: str, graph: _Decomposition, *inputs: str, **attributes: Any) -> None:
    graph.add_node(op, *inputs, **attributes)


def _decompose_integer_layer(
    op: str,
    axes: tuple[int, int],
    graph: _Decomposition,
    x: str,
    weight: str,
    x_zero_point: str = "",
    weight_zero_point: str = "",
    **attributes: Any,
) -> None:
    """`axes` are those along which the two zero points may vary."""
    x = graph.subtract_zero_point(x, x_zero_point, axis=axes[0])
    weight = graph.subtract_zero_point(weight, weight_zero_point, axis=axes[1])
    sums = graph.add_node("Round", graph.add_node(op, x, weight, **attributes))
    graph.add_node("Cast", sums, to=TensorProto.INT32)


def _decompose_quantized_conv(graph: _Decomposition, *inputs: str, **attributes: Any) -> None:
    x, weight, (y_scale, y_zero_point, bias) = _group_operands(inputs, 3)
    operands = (graph.dequantize(*x), graph.dequantize(*weight, axis=0), graph.dequantize_bias(bias, x[1], weight[1]))
    graph.quantize(graph.add_node("Conv", *operands, **attributes), y_scale, y_zero_point, like=x[0])


def _decompose_quantized_gemm(graph: _Decomposition, *inputs: str, alpha: float = 1.0, **attributes: Any) -> None:
    """`alpha` also scales the bias. Without an output scale, the result is float."""
    x, weight, (bias, y_scale, y_zero_point) = _group_operands(inputs, 3)
    float_weight = graph.dequantize(*weight, axis=0 if attributes.get("transB") else 1)
    float_bias = graph.dequantize_bias(bias, x[1], weight[1])
    y = graph.add_node("Gemm", graph.dequantize(*x), float_weight, float_bias, alpha=alpha, beta=alpha, **attributes)
    if y_scale:
        graph.quantize(y, y_scale, y_zero_point, like=x[0])


def _decompose_quantized_binary(op: str, graph: _Decomposition, *inputs: str) -> None:
    """The scales of a matrix product may vary with the rows of the first operand, and the columns of the second."""
    first, second, (y_scale, y_zero_point, _) = _group_operands(inputs, 3)
    y = graph.add_node(op, graph.dequantize(*first, axis=-2), graph.dequantize(*second, axis=-1))
    graph.quantize(y, y_scale, y_zero_point, like=first[0])


def _decompose_quantized_unary(op: str, graph: _Decomposition, *inputs: str, **attributes: Any) -> None:
    """QLinearSoftmax has the attribute `opset`, which selects the meaning of its axis."""
    x, (y_scale, y_zero_point, _) = _group_operands(inputs, 2)
    graph.quantize(graph.add_node(op, graph.dequantize(*x), **attributes), y_scale, y_zero_point, like=x[0])


def _decompose_quantized_concat(
    graph: _Decomposition, y_scale: str, y_zero_point: str, *inputs: str, axis: int
) -> None:
    operands = [graph.dequantize(*x) for x in batched(inputs, 3, strict=True)]
    graph.quantize(graph.add_node("Concat", *operands, axis=axis), y_scale, y_zero_point, like=inputs[0])


def _decompose_quantized_where(graph: _Decomposition, condition: str, *inputs: str) -> None:
    first, second, (y_scale, y_zero_point, _) = _group_operands(inputs, 3)
    y = graph.add_node("Where", condition, graph.dequantize(*first), graph.dequantize(*second))
    graph.quantize(y, y_scale, y_zero_point, like=first[0])


def _group_operands(inputs: Sequence[str], group_count: int) -> list[tuple[str, ...]]:
    """Returns groups of three names, such as a tensor, its scale and its zero point. Omitted names are empty."""
    return list(batched([*inputs, *[""] * (3 * group_count - len(inputs))], 3, strict=True))


DECOMPOSITIONS: dict[str, Callable[..., None]] = {
    "ConvInteger": partial(_decompose_integer_layer, "Conv", (1, 0)),
    "MatMulInteger": partial(_decompose_integer_layer, "MatMul", (-2, -1)),
    "QLinearConv": _decompose_quantized_conv,
    "QLinearMatMul": partial(_decompose_quantized_binary, "MatMul"),
    "com.microsoft.FusedConv": _decompose_fused_conv,
    "com.microsoft.FusedGemm": _decompose_fused_gemm,
    "com.microsoft.QGemm": _decompose_quantized_gemm,
    "com.microsoft.QLinearConcat": _decompose_quantized_concat,
    "com.microsoft.QLinearWhere": _decompose_quantized_where,
    "com.microsoft.QuickGelu": partial(_decompose_alias, "Swish", alpha=1.702),
    **{f"com.microsoft.{op}": partial(_decompose_alias, op) for op in ("DequantizeLinear", "Gelu", "QuantizeLinear")},
    **{f"com.microsoft.QLinear{op}": partial(_decompose_quantized_binary, op) for op in ("Add", "Mul")},
    **{
        f"com.microsoft.QLinear{op}": partial(_decompose_quantized_unary, op)
        for op in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")
    },
}


def decompose_node(source: VersionedNode) -> list[VersionedNode]:
    """Returns the nodes that replace one whose operator is in `DECOMPOSITIONS`."""
    proto = source.proto
    attributes = convert_attributes(proto)
    graph = _Decomposition(proto.output[0])
    try:
        if attributes.pop("channels_last", 0):
            raise ValueError("channels_last is 1, expected 0")
        DECOMPOSITIONS[source.op](graph, *proto.input, **attributes)
    except (IndexError, TypeError, ValueError) as error:
        raise ValueError(f"{source.op} node {proto.output[0]!r} is malformed or unsupported: {error}") from error
    graph.nodes[-1].proto.output[0] = proto.output[0]
    return graph.nodes
