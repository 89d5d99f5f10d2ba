"""Removes and simplifies nodes that only move data."""

from itertools import chain

import numpy as np

from pyconv.nn._compiler.rewrite.editor import GraphEditor
from pyconv.nn._compiler.rewrite.view_chain import (
    ViewChain,
    coalesce_factors,
    find_view_chain,
    group_factors,
    list_factors,
)
from pyconv.nn._ir.tensor import Tensor
from pyconv.nn.graph import Node, Shape


def remove_alias(editor: GraphEditor, node: Node) -> str | None:
    """Matches nodes whose inferred result is their input itself, such as a Dropout or a Slice of everything."""
    x = editor.values.get(node.inputs[0]) if node.inputs else None
    is_alias = isinstance(x, Tensor) and x == editor.values[node.name]
    return node.inputs[0] if is_alias and editor.has_single_result(node) else None


def remove_identity(editor: GraphEditor, node: Node) -> str | None:
    """Matches a product with ones, a sum with zeros, and a Concat or an Expand that adds no elements."""
    if node.op in ("Concat", "Expand"):
        name = node.inputs[0]
    elif node.op in ("Add", "Mul"):
        name, operand = editor.get_constant_last(node)
        if operand not in editor.constants or np.any(editor.constants[operand] != (1 if node.op == "Mul" else 0)):
            return None
    else:
        return None
    return name if editor.has_same_type(name, node.name) else None


def convert_split(editor: GraphEditor, node: Node) -> list[str] | None:
    """Replaces a Split with slices, so that other rules handle only those."""
    if node.op != "Split" or not all(node.outputs):
        return None
    axis = node.attributes.get("axis", 0)
    return editor.add_split(node.inputs[0], axis, [editor.get_shape(name)[axis] for name in node.outputs])


def convert_gather(editor: GraphEditor, node: Node) -> str | None:
    """Replaces a Gather of one index, or of consecutive ones, with a view."""
    if node.op != "Gather" or isinstance(indices := editor.values[node.inputs[1]], Tensor) or not indices.size:
        return None
    axis = node.attributes.get("axis", 0)
    axis_size = editor.get_shape(node.inputs[0])[axis]
    start = int(indices.flat[0]) + (axis_size if indices.flat[0] < 0 else 0)
    stop = start + indices.size
    if indices.dtype.kind != "i" or start < 0 or stop > axis_size or np.any(np.diff(indices.ravel()) != 1):
        return None
    return editor.add_reshape(editor.add_slice(node.inputs[0], axis, start, stop), editor.get_shape(node.name))


def remove_expand(editor: GraphEditor, node: Node) -> str | None:
    """Lets arithmetic broadcast an operand, instead of reading an expanded copy."""
    if node.op not in ("Add", "Div", "Mul", "Sub"):
        return None
    for index, name in enumerate(node.inputs):
        expand = editor.get_producer(name, "Expand")
        if expand and editor.get_shape(node.inputs[1 - index]) == editor.get_shape(node.name):
            return editor.copy_node(node, *node.inputs[:index], expand.inputs[0])
    return None


def make_padding_constant(editor: GraphEditor, node: Node) -> str | None:
    """Lets a convolution absorb "same" padding that is computed from its input's shape.

    Each distinct padding needs its own prepared layer. Widths below the kernel's size keep their number bounded.
    """
    pad = editor.get_exclusive_producer(node.inputs[0], "Pad") if node.op == "Conv" else None
    if pad is None or pad.inputs[1] in editor.constants:
        return None
    widths = editor.get_array(pad.inputs[1])
    if np.any((widths < 0) | (widths >= max(editor.get_shape(node.inputs[1])[2:]))):
        return None
    return editor.copy_node(node, editor.copy_node(pad, pad.inputs[0], widths))


def collapse_view_chain(editor: GraphEditor, node: Node) -> str | None:
    """Shortens a chain of reshapes and transposes to one that copies at most once."""
    view = find_view_chain(editor, node)
    if view is None:
        return None
    shape = editor.get_shape(node.name)
    source_shape = editor.get_shape(view.source)
    is_reshape = len(coalesce_factors(view.factors)) < 2
    if is_reshape and shape == source_shape:
        return view.source
    if order := _find_permutation(view, source_shape, shape):
        is_canonical = len(view.nodes) == 1 and node.op == "Transpose"
        return None if is_canonical else editor.add_node("Transpose", view.source, perm=order)
    if len(view.nodes) == 1:
        return None
    if is_reshape:
        return editor.add_reshape(view.source, shape)
    return _add_factored_transpose(editor, view, shape)


def _find_permutation(view: ViewChain, source_shape: Shape, shape: Shape) -> tuple[int, ...] | None:
    """Returns the transpose that equals the chain, if there is one. Axes of size 1 keep their order."""
    axes = group_factors(view.factors, shape)
    if axes is None or len(shape) != len(source_shape):
        return None
    source_axes = {axis: list_factors(source_shape, [axis]) for axis in range(len(shape))}
    order = []
    for factors in map(coalesce_factors, axes):
        axis = next((axis for axis, source_factors in source_axes.items() if source_factors == factors), None)
        if axis is None:
            return None
        order.append(axis)
        del source_axes[axis]
    return tuple(order)


def _add_factored_transpose(editor: GraphEditor, view: ViewChain, shape: Shape) -> str | None:
    """Splits the source's axes into their factors and transposes those. Only the final reshape can be a copy."""
    axes = group_factors(view.factors, shape)
    factors = view.factors if axes is None else list(chain.from_iterable(axes))
    source_factors = sorted(factors, key=lambda factor: -factor.stride)
    split_shape = tuple(factor.size for factor in source_factors)
    if len(view.nodes) < 3 or (len(view.nodes) == 3 and editor.get_shape(view.nodes[0].name) == split_shape):
        return None
    split = editor.add_reshape(view.source, split_shape)
    transposed = editor.add_node("Transpose", split, perm=tuple(map(source_factors.index, factors)))
    return editor.add_reshape(transposed, shape)
