"""Reductions over entire axes, and cumulative sums."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from pyconv.nn._ir.builder import Builder
from pyconv.nn._ir.tensor import Value, get_memory_order, make_axis_index
from pyconv.nn._ops.axes import normalize_axes
from pyconv.nn._ops.core import CHANNELS_LAST_LAYOUTS, has_core_dtype
from pyconv.nn._ops.elementwise import allocate_output_like
from pyconv.nn._ops.pooling import emit_global_average_pool, emit_global_lp_pool, emit_global_max_pool
from pyconv.nn._ops.registry import register_operator
from pyconv.nn.graph import Array, Shape

type _Axes = tuple[int, ...]
type _Reduction = Callable[[Array, _Axes], Any]  # The result keeps the reduced axes, with size 1.


def _get_accumulator_dtype(x: Array) -> np.dtype[Any]:
    """NumPy sums an outer axis sequentially, not pairwise, which is too inaccurate in float32."""
    return np.dtype(np.float64) if x.dtype.kind == "f" else x.dtype


def _get_range(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    if dtype.kind == "b":
        return False, True
    if dtype.kind == "f":
        return -np.inf, np.inf
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def _reduce_sum(x: Array, axes: _Axes) -> Any:
    return x.sum(axes, _get_accumulator_dtype(x), keepdims=True)


def _reduce_mean(x: Array, axes: _Axes) -> Any:
    return x.sum(axes, np.float64, keepdims=True) / np.prod([x.shape[axis] for axis in axes])


def _reduce_product(x: Array, axes: _Axes) -> Any:
    return x.prod(axes, _get_accumulator_dtype(x), keepdims=True)


def _reduce_max(x: Array, axes: _Axes) -> Any:
    return x.max(axes, keepdims=True, initial=_get_range(x.dtype)[0])


def _reduce_min(x: Array, axes: _Axes) -> Any:
    return x.min(axes, keepdims=True, initial=_get_range(x.dtype)[1])


def _reduce_sum_square(x: Array, axes: _Axes) -> Any:
    return _reduce_sum(np.square(x, dtype=_get_accumulator_dtype(x)), axes)


def _reduce_l1(x: Array, axes: _Axes) -> Any:
    return _reduce_sum(np.abs(x), axes)


def _reduce_l2(x: Array, axes: _Axes) -> Any:
    return np.sqrt(_reduce_sum(np.square(x, dtype=np.float64), axes))


def _reduce_log_sum(x: Array, axes: _Axes) -> Any:
    return np.log(_reduce_sum(x, axes))


def _reduce_log_sum_exp(x: Array, axes: _Axes) -> Any:
    """Subtracts the maximum if it is finite, so that no exponential overflows."""
    shift = np.nan_to_num(_reduce_max(x, axes).astype(np.float64), posinf=0, neginf=0)
    return shift + _reduce_log_sum(np.exp(x - shift), axes)


def _allocate_reduced(builder: Builder, x: Value, axes: _Axes, dtype: Any, *, keepdims: int) -> Value:
    order = get_memory_order(x) if keepdims else None
    return builder.allocate_output(_get_reduced_shape(x, axes, keepdims=keepdims), dtype, order)


def _get_reduced_shape(x: Value, axes: _Axes, *, keepdims: int) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(x.shape) if keepdims or axis not in axes)


def _view_as_image(builder: Builder, x: Value, axes: _Axes) -> Value:
    """Returns `x` with `axes` as its spatial axes, and the others as its batch and channels."""
    if x.ndim in CHANNELS_LAST_LAYOUTS and axes == tuple(range(2, x.ndim)):
        return x
    kept_axes = [axis for axis in range(x.ndim) if axis not in axes]
    batch_size = x.shape[kept_axes[0]] if len(kept_axes) > 1 else 1
    pixel_count = math.prod(x.shape[axis] for axis in axes)
    transposed = x.transpose((*kept_axes, *(axis for axis in get_memory_order(x) if axis in axes)))
    return builder.reshape(transposed, (batch_size, x.size // (batch_size * pixel_count), pixel_count))


def _emit_reduction(
    reduction: _Reduction,
    emit_global_pool: Callable[[Builder, Value], Value] | None,
    builder: Builder,
    x: Value,
    axes: Array | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    """`emit_global_pool` is the same reduction over the spatial axes, if the C kernels have it."""
    if axes is None or not axes.size:
        reduced_axes = () if noop_with_empty_axes else tuple(range(x.ndim))
    else:
        reduced_axes = tuple(sorted(set(normalize_axes(axes.ravel(), x.ndim))))
    if emit_global_pool and has_core_dtype(x) and x.size:
        pooled = emit_global_pool(builder, _view_as_image(builder, x, reduced_axes))
        return builder.reshape(pooled, _get_reduced_shape(x, reduced_axes, keepdims=keepdims))
    out = _allocate_reduced(builder, x, reduced_axes, x.dtype, keepdims=keepdims)
    return builder.call_and_store(out, lambda x: np.reshape(reduction(x, reduced_axes), out.shape), x)


def _register_reduction(
    name: str, reduction: _Reduction, emit_global_pool: Callable[[Builder, Value], Value] | None = None
) -> None:
    register_operator(name, static_inputs=(1,))(partial(_emit_reduction, reduction, emit_global_pool))


_register_reduction("ReduceL1", _reduce_l1)
_register_reduction("ReduceL2", _reduce_l2, emit_global_lp_pool)
_register_reduction("ReduceLogSum", _reduce_log_sum)
_register_reduction("ReduceLogSumExp", _reduce_log_sum_exp)
_register_reduction("ReduceMax", _reduce_max, emit_global_max_pool)
_register_reduction("ReduceMean", _reduce_mean, emit_global_average_pool)
_register_reduction("ReduceMin", _reduce_min)
_register_reduction("ReduceProd", _reduce_product)
_register_reduction("ReduceSum", _reduce_sum)
_register_reduction("ReduceSumSquare", _reduce_sum_square)


def _emit_index_reduction(
    find_index: Callable[..., Any],
    builder: Builder,
    x: Value,
    *,
    axis: int = 0,
    keepdims: int = 1,
    select_last_index: int = 0,
) -> Value:
    axis = normalize_axis_index(axis, x.ndim)

    def compute_indices(x: Array) -> Any:
        if select_last_index:
            return x.shape[axis] - 1 - find_index(np.flip(x, axis), axis, keepdims=bool(keepdims))
        return find_index(x, axis, keepdims=bool(keepdims))

    out = _allocate_reduced(builder, x, (axis,), np.int64, keepdims=keepdims)
    return builder.call_and_store(out, compute_indices, x)


register_operator("ArgMax")(partial(_emit_index_reduction, np.argmax))
register_operator("ArgMin")(partial(_emit_index_reduction, np.argmin))


@register_operator("CumSum", static_inputs=(1,))
def emit_cumulative_sum(builder: Builder, x: Value, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Value:
    axis_index = normalize_axis_index(axis.item(), x.ndim)
    direction = make_axis_index(axis_index, slice(None, None, -1 if reverse else 1))

    def compute_sums(x: Array) -> Any:
        sums = np.cumulative_sum(x, axis=axis_index, dtype=_get_accumulator_dtype(x), include_initial=bool(exclusive))
        return sums[make_axis_index(axis_index, slice(x.shape[axis_index]))]

    out = allocate_output_like(builder, x)
    builder.call_and_store(out[direction], compute_sums, x[direction])
    return out


@register_operator("LpNormalization")
def emit_lp_normalization(builder: Builder, x: Value, *, axis: int = -1, p: float = 2) -> Value:
    """A vector of zeros stays zero."""
    if p not in (1, 2):
        raise ValueError(f"p is {p}, expected 1 or 2")
    axes = (normalize_axis_index(axis, x.ndim),)

    def normalize(x: Array) -> Any:
        norms = _reduce_l1(x, axes) if p == 1 else _reduce_l2(x, axes)
        return x / np.where(norms == 0, 1, norms)

    return builder.call_and_store(allocate_output_like(builder, x), normalize, x)
