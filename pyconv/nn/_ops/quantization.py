"""Linear quantization to and from integers of 8 bits or more. The operators between two such nodes run in float."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from pyconv.nn._ir.builder import Builder
from pyconv.nn._ir.tensor import Value, get_memory_order
from pyconv.nn._ops.dtypes import parse_dtype
from pyconv.nn._ops.elementwise import allocate_output_like
from pyconv.nn._ops.registry import register_operator
from pyconv.nn.graph import Node


def _validate_dtype_attributes(node: Node) -> None:
    for name in ("output_dtype", "precision"):
        if data_type := node.attributes.get(name):
            parse_dtype(node.op, name, data_type)


def _align_parameter(builder: Builder, parameter: Value, x: Value, axis: int, block_size: int) -> Value:
    """Returns a scale or a zero point in a shape that broadcasts to that of `x`."""
    if parameter.size == 1:
        return builder.reshape(parameter, ())
    axis = normalize_axis_index(axis, x.ndim)
    if block_size:
        expected_shape = (*x.shape[:axis], -(-x.shape[axis] // block_size), *x.shape[axis + 1 :])
        if parameter.shape != expected_shape:
            raise ValueError(f"a scale or zero point has shape {parameter.shape}, expected {expected_shape}")
        block_indices = np.arange(x.shape[axis]) // block_size
        out = builder.allocate(x.shape, parameter.dtype)
        return builder.call_and_store(out, np.take, parameter, block_indices, axis)
    if parameter.ndim == 1:
        parameter = builder.reshape(parameter, (parameter.size, *[1] * (x.ndim - axis - 1)))
    if np.broadcast_shapes(parameter.shape, x.shape) != x.shape:
        raise ValueError(f"a scale or zero point has {parameter.size} values, expected {x.shape[axis]} on axis {axis}")
    return parameter


def _allocate_temporary(builder: Builder, x: Value, dtype: np.dtype[Any]) -> Value:
    return builder.allocate(x.shape, dtype, get_memory_order(x))


@register_operator("QuantizeLinear", validate_attributes=_validate_dtype_attributes)
def emit_quantize(
    builder: Builder,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    """`saturate` applies only to 8-bit floats, which NumPy lacks."""
    if zero_point is None:
        zero_point = np.zeros((), parse_dtype("QuantizeLinear", "output_dtype", output_dtype or 2))
    limits = np.iinfo(zero_point.dtype)
    division_dtype = parse_dtype("QuantizeLinear", "precision", precision) if precision else scale.dtype
    if division_dtype.kind != "f":
        division_dtype = np.dtype(np.float64)
    levels = _allocate_temporary(builder, x, np.promote_types(division_dtype, np.float32))
    scale = _align_parameter(builder, scale, x, axis, block_size)
    builder.call_numpy(np.divide, x, scale, out=levels, dtype=division_dtype)
    builder.call_numpy(np.rint, levels, out=levels)
    builder.call_numpy(np.add, levels, _align_parameter(builder, zero_point, x, axis, block_size), out=levels)
    builder.call_numpy(np.clip, levels, limits.min, limits.max, out=levels)
    return builder.copy(levels, allocate_output_like(builder, x, dtype=zero_point.dtype))


@register_operator("DequantizeLinear", validate_attributes=_validate_dtype_attributes)
def emit_dequantize(
    builder: Builder,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    dtype = parse_dtype("DequantizeLinear", "output_dtype", output_dtype) if output_dtype else scale.dtype
    # float16 does not represent every 16-bit integer.
    levels = builder.copy(x, _allocate_temporary(builder, x, np.promote_types(dtype, np.float32)))
    if zero_point is not None:
        builder.call_numpy(np.subtract, levels, _align_parameter(builder, zero_point, x, axis, block_size), out=levels)
    out = allocate_output_like(builder, x, dtype=dtype)
    builder.call_numpy(np.multiply, levels, _align_parameter(builder, scale, x, axis, block_size), out=out)
    return out
