"""Comparisons, logic and selection."""

from functools import partial

import numpy as np

from pyconv.nn._ir.builder import Builder
from pyconv.nn._ir.tensor import Value
from pyconv.nn._ops.elementwise import allocate_output_like
from pyconv.nn._ops.registry import register_operator


def _emit_unary_predicate(function: np.ufunc, builder: Builder, x: Value) -> Value:
    out = allocate_output_like(builder, x, dtype=bool)
    builder.call_numpy(function, x, out=out)
    return out


def _emit_binary_predicate(function: np.ufunc, builder: Builder, x: Value, y: Value) -> Value:
    out = allocate_output_like(builder, x, y, dtype=bool)
    builder.call_numpy(function, x, y, out=out)
    return out


register_operator("IsNaN")(partial(_emit_unary_predicate, np.isnan))
register_operator("Not")(partial(_emit_unary_predicate, np.logical_not))
register_operator("And")(partial(_emit_binary_predicate, np.logical_and))
register_operator("Equal")(partial(_emit_binary_predicate, np.equal))
register_operator("Greater")(partial(_emit_binary_predicate, np.greater))
register_operator("GreaterOrEqual")(partial(_emit_binary_predicate, np.greater_equal))
register_operator("Less")(partial(_emit_binary_predicate, np.less))
register_operator("LessOrEqual")(partial(_emit_binary_predicate, np.less_equal))
register_operator("Or")(partial(_emit_binary_predicate, np.logical_or))
register_operator("Xor")(partial(_emit_binary_predicate, np.logical_xor))


@register_operator("IsInf")
def emit_is_inf(builder: Builder, x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    infinities = [-np.inf] * bool(detect_negative) + [np.inf] * bool(detect_positive)
    return builder.call_and_store(allocate_output_like(builder, x, dtype=bool), np.isin, x, infinities)


@register_operator("Where")
def emit_where(builder: Builder, condition: Value, x: Value, y: Value) -> Value:
    return builder.call_and_store(allocate_output_like(builder, x, y, condition), np.where, condition, x, y)
