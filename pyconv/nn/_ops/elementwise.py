"""Elementwise arithmetic and casts."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from pyconv._planning.elementwise import Formula
from pyconv._pyconv import ActivationDescriptor
from pyconv.nn._ir.builder import Builder
from pyconv.nn._ir.tensor import Value, get_memory_order
from pyconv.nn._ops.core import has_core_dtype
from pyconv.nn._ops.dtypes import parse_dtype
from pyconv.nn._ops.registry import register_operator
from pyconv.nn.graph import Array

_FORMULAS: dict[Callable[..., Any], Formula] = {
    np.exp: Formula.EXP,
    np.add: Formula.ADD,
    np.subtract: Formula.SUBTRACT,
    np.multiply: Formula.MULTIPLY,
    np.divide: Formula.DIVIDE,
    np.maximum: Formula.MAXIMUM,
    np.minimum: Formula.MINIMUM,
}


def allocate_output_like(builder: Builder, *inputs: Value, dtype: DTypeLike | None = None) -> Value:
    """Allocates a broadcast output in the layout of the largest input, so that both are accessed sequentially."""
    shape = np.broadcast_shapes(*(value.shape for value in inputs))
    largest = max(inputs, key=lambda value: value.size)
    order = get_memory_order(largest) if largest.shape == shape else None
    return builder.allocate_output(shape, dtype or inputs[0].dtype, order)


def allocate_like(builder: Builder, x: Value) -> Value:
    return builder.allocate(x.shape, x.dtype, get_memory_order(x))


def get_core_dtype(dtype: np.dtype[Any]) -> DTypeLike:
    """Returns the dtype in which the C kernels compute with such values."""
    return np.float32 if np.can_cast(dtype, np.float32) else np.float64


@contextmanager
def write_in_core_dtype(builder: Builder, out: Value) -> Iterator[Value]:
    """Yields `out` if the C kernels have its dtype, and otherwise a temporary that is then cast into `out`."""
    if has_core_dtype(out):
        yield out
        return
    temporary = builder.allocate(out.shape, get_core_dtype(out.dtype), get_memory_order(out))
    yield temporary
    builder.copy(temporary, out)


def emit_formula(
    formula: Formula, builder: Builder, *inputs: Value, activation: ActivationDescriptor | None = None
) -> Value:
    """Computes in floating point, whatever the dtype of the first input, which is that of the result."""
    out = allocate_output_like(builder, *inputs)
    with write_in_core_dtype(builder, out) as result:
        builder.compute(formula, *inputs, activation=activation, out=result)
    return out


def call_ufunc(builder: Builder, function: Callable[..., Any], *inputs: Value, out: Value) -> None:
    """Calls `function`, or the equivalent C kernel if there is one for the operands' dtypes."""
    if function in _FORMULAS and has_core_dtype(out) and all(np.can_cast(x.dtype, out.dtype) for x in inputs):
        builder.compute(_FORMULAS[function], *inputs, out=out)
    else:
        builder.call_numpy(function, *inputs, out=out)


def emit_unary(function: np.ufunc, builder: Builder, x: Value) -> Value:
    out = allocate_output_like(builder, x)
    call_ufunc(builder, function, x, out=out)
    return out


def emit_binary(function: Callable[..., Any], builder: Builder, x: Value, y: Value) -> Value:
    out = allocate_output_like(builder, x, y)
    call_ufunc(builder, function, x, y, out=out)
    return out


def _emit_variadic(function: np.ufunc, builder: Builder, first: Value, *others: Value) -> Value:
    if not others:
        return first
    out = allocate_output_like(builder, first, *others)
    accumulator = first
    for other in others:
        call_ufunc(builder, function, accumulator, other, out=out)
        accumulator = out
    return out


register_operator("Abs")(partial(emit_unary, np.absolute))
register_operator("Ceil")(partial(emit_unary, np.ceil))
register_operator("Exp")(partial(emit_unary, np.exp))
register_operator("Floor")(partial(emit_unary, np.floor))
register_operator("Neg")(partial(emit_unary, np.negative))
register_operator("Sqrt")(partial(emit_unary, np.sqrt))
register_operator("Add", parameter_inputs=(0, 1))(partial(emit_binary, np.add))
register_operator("Mul", parameter_inputs=(0, 1))(partial(emit_binary, np.multiply))
register_operator("Sub", parameter_inputs=(0, 1))(partial(emit_binary, np.subtract))
register_operator("Max")(partial(_emit_variadic, np.maximum))
register_operator("Min")(partial(_emit_variadic, np.minimum))
register_operator("Sum")(partial(_emit_variadic, np.add))


@register_operator("Div", parameter_inputs=(0, 1))
def emit_divide(builder: Builder, x: Value, y: Value) -> Value:
    return emit_binary(np.divide if x.dtype.kind == "f" else _divide_toward_zero, builder, x, y)


def _divide_toward_zero(x: Array, y: Array, out: Array) -> None:
    np.floor_divide(x - np.fmod(x, y), y, out=out)


@register_operator("Pow")
def emit_power(builder: Builder, x: Value, exponent: Value) -> Value:
    """The exponent may have another dtype. The result has that of `x`."""
    if isinstance(exponent, np.ndarray) and exponent.size == 1 and exponent.ndim <= x.ndim and exponent.item() == 2:
        return emit_binary(np.multiply, builder, x, x)
    out = allocate_output_like(builder, x, exponent)
    builder.call_numpy(np.power, x, exponent, out=out, casting="unsafe")
    return out


@register_operator("Cast", validate_attributes=lambda node: parse_dtype("Cast", "to", node.attributes["to"]))
def emit_cast(builder: Builder, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    """`saturate` and `round_mode` apply only to 8-bit floats, which NumPy lacks."""
    dtype = parse_dtype("Cast", "to", to)
    if x.dtype == dtype:
        return x
    return builder.copy(x, allocate_output_like(builder, x, dtype=dtype))
