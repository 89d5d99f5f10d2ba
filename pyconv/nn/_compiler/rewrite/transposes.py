"""Moves transposes toward the outputs until they cancel, so that the nodes after a layer can fuse with it.

A transpose is a view, so adding one costs nothing.
"""

from collections.abc import Sequence

import numpy as np

from pyconv.nn._compiler.rewrite.editor import GraphEditor
from pyconv.nn._compiler.rewrite.operators import CONVOLUTIONS, ELEMENTWISE, POOLS
from pyconv.nn._compiler.rewrite.reductions import get_reduced_axes
from pyconv.nn._ir.layout import get_channels_last_order, invert_order
from pyconv.nn._ops.core import CHANNELS_LAST_LAYOUTS, has_core_dtype
from pyconv.nn.graph import Node

# Their results have the channels in axis 1.
_CHANNELS_FIRST_OPERATORS = (
    CONVOLUTIONS | POOLS | {"BatchNormalization", "DepthToSpace", "GroupNormalization", "InstanceNormalization"}
) | {"LRN", "Resize", "SpaceToDepth"}
_DEFAULT_AXES = {"Concat": 0, "LogSoftmax": -1, "Softmax": -1}
_REDUCTIONS = frozenset({"ReduceL1", "ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"})
# They can compute on transposed operands.
_TRANSPOSABLE_OPERATORS = ELEMENTWISE | _REDUCTIONS | {*_DEFAULT_AXES, "Pad", "Slice"}


def convert_matmul_to_conv(editor: GraphEditor, node: Node) -> str | None:
    """A product of pixels or tokens with a constant matrix is a pointwise convolution between two transposes."""
    if node.op != "MatMul" or (weight := editor.constants.get(node.inputs[1])) is None:
        return None
    x = editor.values[node.inputs[0]]
    if x.ndim not in CHANNELS_LAST_LAYOUTS or weight.ndim != 2 or not (has_core_dtype(x) and x.size and weight.size):
        return None
    order = get_channels_last_order(x.ndim)
    conv_weight = np.expand_dims(weight.T, tuple(range(2, x.ndim)))
    conv = editor.add_node("Conv", editor.add_transpose(node.inputs[0], invert_order(order)), conv_weight)
    return editor.add_transpose(conv, order)


def sink_transpose(editor: GraphEditor, node: Node) -> str | None:
    """Computes a node before the transpose of one of its operands, if that gives it a channels-first operand."""
    if node.op not in _TRANSPOSABLE_OPERATORS:
        return None
    operands = _get_data_inputs(node)
    ndim = max(editor.values[name].ndim for name in operands)
    transposes = [editor.get_producer(name, "Transpose") for name in operands if editor.values[name].ndim == ndim]
    for transpose in filter(None, transposes):
        if _is_channels_first(editor, transpose.inputs[0]) and not _is_channels_first(editor, node.name):
            return _add_transposed_node(editor, node, editor.get_permutation(transpose))
    return None


def sink_input_padding(editor: GraphEditor, node: Node) -> str | None:
    """Moves a Pad of a channels-last input next to its convolution."""
    transpose = editor.get_exclusive_producer(node.inputs[0], "Transpose") if node.op == "Conv" else None
    pad = transpose and editor.get_exclusive_producer(transpose.inputs[0], "Pad")
    if not transpose or not pad or _is_channels_first(editor, pad.name):
        return None
    order = editor.get_permutation(transpose)
    padded = _add_transposed_node(editor, pad, invert_order(order))
    return editor.copy_node(node, editor.add_transpose(padded, order))


def _get_data_inputs(node: Node) -> list[str]:
    return list(filter(None, node.inputs if node.op in ELEMENTWISE or node.op == "Concat" else node.inputs[:1]))


def _is_channels_first(editor: GraphEditor, name: str) -> bool:
    """Returns whether the value has the axes of an NCHW operator's result."""
    ndim = editor.values[name].ndim
    pending = [name]
    visited = set()
    while pending:
        name = pending.pop()
        node = editor.get_producer(name)
        if node is None or name in visited or editor.values[name].ndim != ndim:
            continue
        visited.add(name)
        if node.op in _CHANNELS_FIRST_OPERATORS:
            return True
        if node.op in _TRANSPOSABLE_OPERATORS:
            pending += _get_data_inputs(node)
    return False


def _add_transposed_node(editor: GraphEditor, node: Node, order: Sequence[int]) -> str:
    """Returns the node's result as a transpose by `order`, of a node whose operands have the inverse transpose."""

    def transpose_operand(name: str) -> str:
        if not name or not editor.values[name].ndim:
            return name
        shape = editor.get_shape(name)
        return editor.add_transpose(editor.add_reshape(name, (1,) * (len(order) - len(shape)) + shape), inverse)

    inverse = invert_order(order)
    x = transpose_operand(node.inputs[0])
    if node.op in _REDUCTIONS:
        axes = np.array([order[axis] for axis in get_reduced_axes(editor, node)], np.int64)
        result = editor.copy_node(node, x, axes, keepdims=1)
        return editor.add_reshape(editor.add_transpose(result, order), editor.get_shape(node.name))
    if node.op in ("Pad", "Slice"):  # Their axes are input 3, and by default the leading ones.
        given_axes = editor.get_operand(node, 3)
        default_axes = np.arange(len(order) if node.op == "Pad" else editor.values[node.inputs[1]].size)
        axes = np.take(order, default_axes if given_axes is None else given_axes)
        result = editor.copy_node(node, x, *(*node.inputs, "")[1:3], axes)
    elif node.op in _DEFAULT_AXES:
        axis = order[node.attributes.get("axis", _DEFAULT_AXES[node.op])]
        result = editor.copy_node(node, *map(transpose_operand, node.inputs), axis=axis)
    else:
        result = editor.copy_node(node, *map(transpose_operand, node.inputs))
    return editor.add_transpose(result, order)


RULES = (convert_matmul_to_conv, sink_transpose, sink_input_padding)
