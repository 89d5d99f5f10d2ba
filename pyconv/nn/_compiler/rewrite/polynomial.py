"""Expands arithmetic into polynomials, so that a pattern matches in any order and association of its operands."""

import math
from itertools import product

import numpy as np

from pyconv.nn._compiler.rewrite.editor import GraphEditor
from pyconv.nn.graph import Node

type Polynomial = dict[tuple[str, ...], float]  # Coefficients, by the sorted names of their factors.

_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Pow")
_MAX_DEPTH = 6
_MAX_TERM_COUNT = 4
_TOLERANCE_IN_ULPS = 8  # Exporters round each constant, and a coefficient is a product of several.


def make_term(*factors: str) -> tuple[str, ...]:
    return tuple(sorted(factors))


def expand_value(editor: GraphEditor, name: str, depth: int = _MAX_DEPTH) -> Polynomial:
    """Values with several uses are variables."""
    if (scalar := editor.get_scalar(name)) is not None:
        return {(): scalar}
    node = editor.get_exclusive_producer(name, *_ARITHMETIC)
    return (node and depth and expand_node(editor, node, depth - 1)) or {(name,): 1.0}


def expand_node(editor: GraphEditor, node: Node, depth: int = _MAX_DEPTH) -> Polynomial | None:
    """Returns None if the node is not a small polynomial in floating point."""
    if node.op not in _ARITHMETIC or editor.values[node.name].dtype.kind != "f":
        return None
    if any(name in editor.constants and editor.get_scalar(name) is None for name in node.inputs):
        return None  # Such as a layer's bias, which is part of an activation's input.
    left, right = (expand_value(editor, name, depth) for name in node.inputs)
    scalar = editor.get_scalar(node.inputs[1])
    match node.op:
        case "Add" | "Sub":
            sign = 1 if node.op == "Add" else -1
            result = {term: left.get(term, 0) + sign * right.get(term, 0) for term in left | right}
        case "Mul":
            result = _multiply(left, right)
        case "Div" if scalar:
            result = _multiply(left, {(): 1 / scalar})
        case "Pow" if scalar in (2, 3):
            result = _multiply(left, left if scalar == 2 else _multiply(left, left))
        case _:
            return None
    return result if len(result) <= _MAX_TERM_COUNT else None


def is_close(actual: Polynomial, expected: Polynomial, dtype: np.dtype[np.floating]) -> bool:
    """Returns whether both have the same terms, and coefficients that differ only by rounding to `dtype`."""
    tolerance = _TOLERANCE_IN_ULPS * float(np.finfo(dtype).eps)
    return actual.keys() == expected.keys() and all(
        math.isclose(actual[term], coefficient, rel_tol=tolerance) for term, coefficient in expected.items()
    )


def _multiply(left: Polynomial, right: Polynomial) -> Polynomial:
    result: Polynomial = {}
    for left_term, right_term in product(left, right):
        term = make_term(*left_term, *right_term)
        result[term] = result.get(term, 0) + left[left_term] * right[right_term]
    return result
