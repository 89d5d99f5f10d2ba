"""Matrix multiplication. The fusion pass replaces nodes that have constant weights with prepared layers."""

from collections.abc import Sequence

import numpy as np

import pyconv
from pyconv.nn._ir.builder import Builder
from pyconv.nn._ir.layout import get_planar_order
from pyconv.nn._ir.tensor import Value
from pyconv.nn._ops.core import has_core_dtype
from pyconv.nn._ops.elementwise import call_ufunc
from pyconv.nn._ops.registry import register_operator


@register_operator("MatMul", parameter_inputs=(0, 1))
def emit_matmul(builder: Builder, x: Value, y: Value) -> Value:
    if not x.ndim or not y.ndim or x.shape[-1] != y.shape[-min(2, y.ndim)]:
        raise ValueError(f"cannot multiply matrices of shapes {x.shape} and {y.shape}; check the network's input size")
    column_axis: Sequence[int] = y.shape[-1:] if y.ndim > 1 else ()
    shape = (*np.broadcast_shapes(x.shape[:-2], y.shape[:-2]), *x.shape[-2:-1], *column_axis)
    out = builder.allocate_output(shape, x.dtype, get_planar_order(len(shape)))
    if x.ndim == y.ndim == 2 and has_core_dtype(x):
        builder.call_core(pyconv.dense, x, y.transpose((1, 0)), precision=builder.precision, out=out)
        return out
    if not out.ndim or out.strides[-1] != out.dtype.itemsize:  # BLAS writes contiguous rows.
        return builder.call_and_store(out, np.matmul, x, y)
    builder.call_numpy(np.matmul, x, y, out=out, casting="unsafe")
    return out


@register_operator("Gemm", parameter_inputs=(0, 1, 2))
def emit_gemm(
    builder: Builder,
    x: Value,
    y: Value,
    bias: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    if y.ndim != 2:
        raise ValueError(f"the second input has shape {y.shape}, expected a matrix")
    if transA and x.ndim > 1:
        x = x.transpose((*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))
    if transB:
        y = y.transpose((1, 0))
    out = emit_matmul(builder, x, y)
    if alpha != 1:
        builder.call_numpy(np.multiply, out, alpha, out=out, casting="unsafe")
    if bias is not None and beta:
        if beta != 1:
            bias = builder.call_and_store(builder.allocate(bias.shape, x.dtype), np.multiply, bias, beta)
        call_ufunc(builder, np.add, out, bias, out=out)
    return out
