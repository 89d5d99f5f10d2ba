"""Elementwise functions that have no C kernel."""

from functools import partial

import numpy as np

from pyconv.nn._ir.builder import Builder
from pyconv.nn._ir.tensor import Value
from pyconv.nn._ops.elementwise import emit_binary, emit_unary
from pyconv.nn._ops.registry import register_operator

register_operator("Atan")(partial(emit_unary, np.arctan))
register_operator("Cos")(partial(emit_unary, np.cos))
register_operator("Log")(partial(emit_unary, np.log))
register_operator("Reciprocal")(partial(emit_unary, np.reciprocal))
register_operator("Round")(partial(emit_unary, np.rint))
register_operator("Sign")(partial(emit_unary, np.sign))
register_operator("Sin")(partial(emit_unary, np.sin))


@register_operator("Mod")
def emit_modulo(builder: Builder, x: Value, y: Value, *, fmod: int = 0) -> Value:
    """The result has the sign of `x` with `fmod`, and otherwise that of `y`."""
    return emit_binary(np.fmod if fmod else np.remainder, builder, x, y)
