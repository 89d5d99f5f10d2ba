"""Replaces activations that exporters spell out as arithmetic with single nodes."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from pyconv.nn._compiler.rewrite.editor import GraphEditor
from pyconv.nn._compiler.rewrite.polynomial import Polynomial, expand_node, expand_value, is_close, make_term
from pyconv.nn.graph import Node

_GELU_TANH_SCALE = math.sqrt(2 / math.pi)
_GELU_CUBIC_COEFFICIENT = 0.044715


class _GatedActivation(NamedTuple):
    """`op(x)` equals `result`: a polynomial in `x` and a gate, which is a function of the polynomial `argument`."""

    op: str
    attributes: dict[str, Any]
    argument: Polynomial
    result: Polynomial


def merge_gated_activation(editor: GraphEditor, node: Node) -> str | None:
    """Matches Gelu, HardSwish, Mish and Swish, which are products of `x` and a gate."""
    polynomial = expand_node(editor, node) or {}
    factors = max(polynomial, key=len, default=())
    if len(factors) != 2:
        return None
    for x, gate_name in (factors, factors[::-1]):
        gate = editor.get_exclusive_producer(gate_name)
        if gate is None or not editor.has_same_type(x, node.name):
            continue
        dtype = editor.values[x].dtype
        for argument, activation in _list_gated_activations(editor, x, gate):
            if is_close(argument, activation.argument, dtype) and is_close(polynomial, activation.result, dtype):
                return editor.add_node(activation.op, x, **activation.attributes)
    return None


def _list_gated_activations(editor: GraphEditor, x: str, gate: Node) -> Iterator[tuple[Polynomial, _GatedActivation]]:
    """Yields the gate's actual argument, with each activation that has such a gate."""
    argument = expand_value(editor, gate.inputs[0])
    product = {make_term(x, gate.name): 1.0}
    gelu = {(x,): 0.5, make_term(x, gate.name): 0.5}
    match gate.op:
        case "Sigmoid":
            alpha = argument.get((x,), 1.0)
            yield argument, _GatedActivation("Swish", {"alpha": alpha}, {(x,): alpha}, product)
        case "Erf":
            yield argument, _GatedActivation("Gelu", {}, {(x,): math.sqrt(0.5)}, gelu)
        case "Tanh":
            if softplus := editor.get_exclusive_producer(gate.inputs[0], "Softplus"):
                yield {softplus.inputs: 1.0}, _GatedActivation("Mish", {}, {(x,): 1.0}, product)
            cubic: Polynomial = {(x,): _GELU_TANH_SCALE, (x, x, x): _GELU_TANH_SCALE * _GELU_CUBIC_COEFFICIENT}
            yield argument, _GatedActivation("Gelu", {"approximate": "tanh"}, cubic, gelu)
        case "HardSigmoid":
            line = {gate.inputs: gate.attributes.get("alpha", 0.2), (): gate.attributes.get("beta", 0.5)}
            yield line, _GatedActivation("HardSwish", {}, {(x,): 1 / 6, (): 0.5}, product)
        case "Clip" if limit := _get_clip_limit(editor, gate):
            scaled_product = {make_term(x, gate.name): 1 / limit}
            yield argument, _GatedActivation("HardSwish", {}, {(x,): limit / 6, (): limit / 2}, scaled_product)


def merge_hard_sigmoid(editor: GraphEditor, node: Node) -> str | None:
    """Matches `clip(x + 3, 0, 6) / 6` and `clip(alpha * x + 0.5, 0, 1)`."""
    dtype = editor.values[node.name].dtype
    polynomial = expand_node(editor, node) or {}
    if node.op == "Clip" and dtype.kind == "f":
        polynomial = {(node.name,): 1.0}
    match list(polynomial):
        case [(name,)] if (clip := editor.get_producer(name, "Clip")) and (limit := _get_clip_limit(editor, clip)):
            argument = expand_value(editor, clip.inputs[0])
        case _:
            return None
    match sorted(argument):
        case [(), (x,)] if editor.has_same_type(x, node.name) and 0 < argument[x,] < math.inf:
            if is_close({**polynomial, (): argument[()]}, {(name,): 1 / limit, (): limit / 2}, dtype):
                return editor.add_node("HardSigmoid", x, alpha=argument[x,] / limit, beta=0.5)
    return None


def merge_relu_into_clip(editor: GraphEditor, node: Node) -> str | None:
    """Matches ReLU6 as a Relu, followed by a Clip or a Min."""
    relu = editor.get_exclusive_producer(node.inputs[0], "Relu") if node.op in ("Clip", "Min") else None
    if relu is None or not editor.has_same_type(relu.name, node.name) or not editor.has_constant_operands(node):
        return None
    match node.op, node.inputs[1:]:
        case ("Min", [upper]) | ("Clip", ["", upper]):
            pass
        case "Clip", [lower, upper] if editor.get_scalar(lower) == 0:
            pass
        case _:
            return None
    if editor.get_scalar(upper) is None:
        return None
    upper = editor.add_reshape(upper, ())
    return editor.add_node("Clip", relu.inputs[0], editor.values[node.name].dtype.type(0), upper)


def _get_clip_limit(editor: GraphEditor, clip: Node) -> float | None:
    """Returns the upper bound, if it is a positive constant and the lower bound is 0."""
    match [editor.get_scalar(name) for name in clip.inputs[1:]]:
        case [0, float(limit)] if 0 < limit < math.inf:
            return limit
    return None


RULES = (merge_relu_into_clip, merge_gated_activation, merge_hard_sigmoid)
