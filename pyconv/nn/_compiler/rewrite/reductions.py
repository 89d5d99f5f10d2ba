"""Replaces reductions with operators that have faster kernels."""

from functools import partial, reduce
from typing import Any

from pyconv.nn._compiler.rewrite.editor import GraphEditor
from pyconv.nn._ops.axes import normalize_axes
from pyconv.nn._ops.core import CHANNELS_LAST_LAYOUTS, has_core_dtype
from pyconv.nn.graph import Node

_GLOBAL_POOLS: dict[str, tuple[str, dict[str, Any]]] = {
    "ReduceL2": ("GlobalLpPool", {"p": 2}),
    "ReduceMax": ("GlobalMaxPool", {}),
    "ReduceMean": ("GlobalAveragePool", {}),
}
_MAX_SUMMED_SLICE_COUNT = 4


def get_reduced_axes(editor: GraphEditor, node: Node) -> tuple[int, ...]:
    """Returns the axes of a reduction in ascending order."""
    axes = editor.get_operand(node, 1)
    ndim = editor.values[node.inputs[0]].ndim
    if axes is None or not axes.size:
        return () if node.attributes.get("noop_with_empty_axes") else tuple(range(ndim))
    return tuple(sorted(set(normalize_axes(axes.ravel(), ndim))))


def merge_means(editor: GraphEditor, node: Node) -> str | None:
    """Matches `x.mean(3).mean(2)`."""
    inner = editor.get_exclusive_producer(node.inputs[0], "ReduceMean") if node.op == "ReduceMean" else None
    if inner is None or not has_core_dtype(x := editor.values[inner.inputs[0]]):
        return None
    inner_axes = get_reduced_axes(editor, inner)
    kept_axes = [axis for axis in range(x.ndim) if inner.attributes.get("keepdims", 1) or axis not in inner_axes]
    axes = sorted({*inner_axes, *(kept_axes[axis] for axis in get_reduced_axes(editor, node))})
    if not axes:
        return None
    return editor.add_reshape(editor.add_node("ReduceMean", inner.inputs[0], axes), editor.get_shape(node.name))


def convert_to_global_pool(editor: GraphEditor, node: Node) -> str | None:
    if node.op not in _GLOBAL_POOLS:
        return None
    x = editor.values[node.inputs[0]]
    is_spatial = x.ndim in CHANNELS_LAST_LAYOUTS and get_reduced_axes(editor, node) == tuple(range(2, x.ndim))
    if not (is_spatial and has_core_dtype(x) and x.size):
        return None
    op, attributes = _GLOBAL_POOLS[node.op]
    return editor.add_reshape(editor.add_node(op, node.inputs[0], **attributes), editor.get_shape(node.name))


def convert_short_sum(editor: GraphEditor, node: Node) -> str | None:
    """Adds the slices of a short axis, such as the branches of a split-attention block."""
    if node.op != "ReduceSum" or not has_core_dtype(x := editor.values[node.inputs[0]]):
        return None
    match get_reduced_axes(editor, node):
        case [axis] if 0 < x.shape[axis] <= _MAX_SUMMED_SLICE_COUNT:
            slices = [editor.add_slice(node.inputs[0], axis, index, index + 1) for index in range(x.shape[axis])]
            terms = [editor.add_reshape(name, editor.get_shape(node.name)) for name in slices]
            return reduce(partial(editor.add_node, "Add"), terms)
    return None


RULES = (merge_means, convert_to_global_pool, convert_short_sum)
