"""Combines the small factors of a large tensor, so that it is multiplied once, as in global response normalization."""

import math

import numpy as np

from pyconv.nn._compiler.rewrite.editor import GraphEditor
from pyconv.nn._compiler.rewrite.pattern import Bindings, Pattern, find_matches
from pyconv.nn._ops.core import has_core_dtype
from pyconv.nn.graph import Node

_GATED: Pattern = ("gated", "Mul", "x", "gate")
_SCALED: Pattern = ("_", "Mul", _GATED, "operand")
_RESIDUAL: Pattern = ("_", "Add", "x", [_GATED, ("shifted", "Add", _GATED, "operand")])
_MIN_SIZE_RATIO = 4  # Of the tensor to its gate.


def merge_gate_factors(editor: GraphEditor, node: Node) -> str | None:
    """`(x * gate) * factor` is `x * (gate * factor)`."""
    for match in find_matches(editor, _SCALED, node.name):
        if _is_gate(editor, node, match):
            return editor.add_node("Mul", match["x"], editor.add_node("Mul", match["gate"], match["operand"]))
    return None


def merge_gated_residual(editor: GraphEditor, node: Node) -> str | None:
    """`x + (x * gate + shift)` is `x * (gate + 1) + shift`. The shift is optional."""
    for match in find_matches(editor, _RESIDUAL, node.name):
        if _is_gate(editor, node, match):
            gate = editor.add_node("Add", match["gate"], np.ones((), editor.values[node.name].dtype))
            result = editor.add_node("Mul", match["x"], gate)
            return editor.add_node("Add", result, match["operand"]) if "operand" in match else result
    return None


def _is_gate(editor: GraphEditor, node: Node, match: Bindings) -> bool:
    """Constant gates are excluded: fusion folds those into weights, unless they are extreme."""
    result = editor.values[node.name]
    small_shape = np.broadcast_shapes(*(editor.get_shape(match[key]) for key in ("gate", "operand") if key in match))
    return (
        has_core_dtype(result)
        and all(editor.values[name].dtype == result.dtype for name in match.values())
        and all(editor.get_exclusive_producer(match[key]) for key in ("gated", "shifted") if key in match)
        and match["gate"] not in editor.constants
        and editor.get_shape(match["x"]) == result.shape
        and 0 < math.prod(small_shape) * _MIN_SIZE_RATIO <= result.size
    )


RULES = (merge_gate_factors, merge_gated_residual)
