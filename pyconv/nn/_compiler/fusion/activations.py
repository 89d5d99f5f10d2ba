"""Translates an activation node into the `activation` option of a layer."""

import math

from pyconv.nn._compiler.fusion.affine import get_per_channel_values
from pyconv.nn._compiler.fusion.graph_index import GraphIndex
from pyconv.nn.graph import Node
from pyconv.typing import Activation, ActivationName

_PLAIN_ACTIVATIONS: dict[str, ActivationName] = {
    "Relu": "relu",
    "Sigmoid": "sigmoid",
    "Tanh": "tanh",
    "HardSwish": "hardswish",
    "Mish": "mish",
}
_GELU_ACTIVATIONS: dict[str, ActivationName] = {"none": "gelu", "tanh": "gelu_tanh"}
_CLIP_ACTIVATIONS: dict[tuple[float, float], ActivationName] = {(0, 6): "relu6", (0, math.inf): "relu"}


def match_activation(index: GraphIndex, node: Node) -> Activation | None:
    """Returns the activation that `node` applies to its first input, if a layer offers it. The result is hashable."""
    attributes = node.attributes
    if not index.has_constant_operands(node):
        return None
    if not all(math.isfinite(value) for value in attributes.values() if isinstance(value, float)):
        return None
    match node.op:
        case "Swish" if attributes.get("alpha", 1) == 1:
            return "silu"
        case "Gelu":
            return _GELU_ACTIVATIONS.get(attributes.get("approximate", "none"))
        case "LeakyRelu":
            return "leaky_relu", attributes.get("alpha", 0.01)
        case "Elu":
            return "elu", attributes.get("alpha", 1.0)
        case "HardSigmoid":
            return "hardsigmoid", attributes.get("alpha", 0.2), attributes.get("beta", 0.5)
        case "PRelu":
            return _match_prelu(index, node)
        case "Clip":
            return _match_clip(index, node)
        case _:
            return _PLAIN_ACTIVATIONS.get(node.op)


def _match_prelu(index: GraphIndex, node: Node) -> Activation | None:
    slopes = get_per_channel_values(index.constants[node.inputs[1]], index.values[node.inputs[0]].shape)
    if slopes is None or not all(map(math.isfinite, slopes)):
        return None
    return "leaky_relu", slopes.item() if slopes.size == 1 else tuple(slopes.tolist())


def _match_clip(index: GraphIndex, node: Node) -> Activation | None:
    lower, upper = index.get_constant_operands(node, 2)
    if any(bound is not None and bound.size != 1 for bound in (lower, upper)):
        return None
    low = -math.inf if lower is None else float(lower.item())
    high = math.inf if upper is None else float(upper.item())
    return _CLIP_ACTIVATIONS.get((low, high), ("clip", low, high)) if low <= high else None
