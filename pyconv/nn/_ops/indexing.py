"""Operators that read, write or compute indices at run time."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from pyconv.nn._ir.builder import Builder
from pyconv.nn._ir.layout import get_planar_order
from pyconv.nn._ir.tensor import Value, make_axis_index
from pyconv.nn._ops.registry import register_operator
from pyconv.nn.graph import Array, Node, Shape

_SCATTER_REDUCTIONS: dict[str, np.ufunc] = {"add": np.add, "max": np.maximum, "min": np.minimum, "mul": np.multiply}


def _allocate_planar_output(builder: Builder, shape: Shape, x: Value) -> Value:
    """NumPy's indexing returns planar arrays."""
    return builder.allocate_output(shape, x.dtype, get_planar_order(len(shape)))


@register_operator("Gather")
def emit_gather(builder: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = normalize_axis_index(axis, x.ndim)
    shape = x.shape[:axis] + indices.shape + x.shape[axis + 1 :]
    return builder.call_and_store(_allocate_planar_output(builder, shape, x), np.take, x, indices, axis)


def _validate_element_indices(x: Value, indices: Value, axis: int) -> None:
    if indices.ndim != x.ndim or any(np.delete(np.greater(indices.shape, x.shape), axis)):
        raise ValueError(f"indices has shape {indices.shape}, expected at most {x.shape} on every axis but {axis}")


def _make_element_subscript(indices: Array, axis: int) -> tuple[Array, ...]:
    subscript: list[Array] = list(np.indices(indices.shape, sparse=True))
    subscript[axis] = indices
    return tuple(subscript)


@register_operator("GatherElements")
def emit_gather_elements(builder: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = normalize_axis_index(axis, x.ndim)
    _validate_element_indices(x, indices, axis)
    out = _allocate_planar_output(builder, indices.shape, x)
    return builder.call_and_store(out, lambda x, indices: x[_make_element_subscript(indices, axis)], x, indices)


def _get_indexed_shape(x: Value, indices: Value, batch_axis_count: int = 0) -> Shape:
    """Returns the shape of the slices of `x` that the index tuples along the last axis of `indices` select."""
    if indices.ndim <= batch_axis_count or batch_axis_count + indices.shape[-1] > x.ndim:
        raise ValueError(f"indices has shape {indices.shape}, whose last axis does not index shape {x.shape}")
    return indices.shape[:-1] + x.shape[batch_axis_count + indices.shape[-1] :]


def _make_slice_subscript(indices: Array, batch_axis_count: int = 0) -> tuple[Any, ...]:
    batch_indices = np.indices(indices.shape[:-1], sparse=True)[:batch_axis_count]
    return (*batch_indices, *np.moveaxis(indices, -1, 0))


@register_operator("GatherND")
def emit_gather_nd(builder: Builder, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    out = _allocate_planar_output(builder, _get_indexed_shape(x, indices, batch_dims), x)
    return builder.call_and_store(out, lambda x, indices: x[_make_slice_subscript(indices, batch_dims)], x, indices)


def _validate_scatter_reduction(node: Node) -> None:
    supported = ("none", *_SCATTER_REDUCTIONS)
    if (reduction := node.attributes.get("reduction", "none")) not in supported:
        raise ValueError(f"{node} has reduction={reduction!r}, expected one of {supported}")


def _scatter_updates(out: Array, subscript: tuple[Any, ...], updates: Array, reduction: str) -> None:
    if reduction == "none":
        out[subscript] = updates
    else:
        _SCATTER_REDUCTIONS[reduction].at(out, subscript, updates)


@register_operator("ScatterElements", validate_attributes=_validate_scatter_reduction)
def emit_scatter_elements(
    builder: Builder, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    axis = normalize_axis_index(axis, x.ndim)
    _validate_element_indices(x, indices, axis)
    if updates.shape != indices.shape:
        raise ValueError(f"updates has shape {updates.shape}, expected {indices.shape}")

    def scatter(out: Array, indices: Array, updates: Array) -> None:
        _scatter_updates(out, _make_element_subscript(indices, axis), updates, reduction)

    out = builder.copy(x, _allocate_planar_output(builder, x.shape, x))
    builder.call_numpy(scatter, out, indices, updates)
    return out


@register_operator("ScatterND", validate_attributes=_validate_scatter_reduction)
def emit_scatter_nd(builder: Builder, x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    if updates.shape != (expected_shape := _get_indexed_shape(x, indices)):
        raise ValueError(f"updates has shape {updates.shape}, expected {expected_shape}")

    def scatter(out: Array, indices: Array, updates: Array) -> None:
        if not indices.shape[-1]:  # Each empty index tuple selects the entire tensor.
            out = out[None]
            indices = np.zeros((*indices.shape[:-1], 1), np.int64)
        _scatter_updates(out, _make_slice_subscript(indices), updates, reduction)

    out = builder.copy(x, _allocate_planar_output(builder, x.shape, x))
    builder.call_numpy(scatter, out, indices, updates)
    return out


@register_operator("TopK", static_inputs=(1,))
def emit_top_k(
    builder: Builder, x: Value, k: Array, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Value, Value]:
    """The result is always sorted. Ties return the lowest index first."""
    axis = normalize_axis_index(axis, x.ndim)
    count = int(k.item())
    if not 0 <= count <= x.shape[axis]:
        raise ValueError(f"k is {count}, expected 0 to {x.shape[axis]}, the size of axis {axis}")

    def find_indices(x: Array) -> Any:
        if largest:  # Negation overflows for integers, and the bitwise complement also reverses their order.
            x = -x if x.dtype.kind == "f" else ~x
        return np.argsort(x, axis, stable=True)[make_axis_index(axis, slice(count))]

    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
    indices = builder.call_and_store(builder.allocate(shape, np.int64, get_planar_order(x.ndim)), find_indices, x)
    return emit_gather_elements(builder, x, indices, axis=axis), indices


@register_operator("Hardmax")
def emit_hardmax(builder: Builder, x: Value, *, axis: int = -1) -> Value:
    axis = normalize_axis_index(axis, x.ndim)
    out = builder.copy(np.zeros(()), _allocate_planar_output(builder, x.shape, x))
    if x.size:
        builder.call_numpy(lambda x, out: np.put_along_axis(out, x.argmax(axis, keepdims=True), 1, axis), x, out)
    return out
