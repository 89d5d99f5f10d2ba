"""Swaps adjacent nodes that commute, where that saves a pass or multiplications."""

import math

import numpy as np

from pyconv.nn._compiler.rewrite.concatenation import get_concat_axis
from pyconv.nn._compiler.rewrite.editor import GraphEditor
from pyconv.nn._compiler.rewrite.operators import CONVOLUTIONS, VIEWS, is_scalar_activation
from pyconv.nn._ops.axes import normalize_axes
from pyconv.nn._ops.core import has_core_dtype
from pyconv.nn.graph import Array, Node

_LAYERS = CONVOLUTIONS | {"BatchNormalization", "Gemm"}
_MIN_SIZE_RATIO = 2  # Of a pooling or a resize, below which moving a convolution past it gains too little.


def hoist_activation(editor: GraphEditor, node: Node) -> str | None:
    """Moves an activation before nodes that only select elements, into the layers that compute those."""
    producer = editor.get_exclusive_producer(node.inputs[0]) if is_scalar_activation(editor, node) else None
    if producer is None or not _commutes(producer, node):
        return None
    pending = list(producer.inputs if producer.op == "Concat" else producer.inputs[:1])
    inputs = pending.copy()
    while pending:
        source = editor.get_exclusive_producer(pending.pop())
        if source and _commutes(source, node):
            pending += source.inputs if source.op == "Concat" else source.inputs[:1]
        elif source is None or source.op not in _LAYERS:
            return None
    if editor.get_shape(node.name) != editor.get_shape(producer.name):
        return None
    scalars = [name and editor.add_reshape(name, ()) for name in node.inputs[1:]]
    return editor.copy_node(producer, *(editor.copy_node(node, name, *scalars) for name in inputs))


def split_over_concatenation(editor: GraphEditor, node: Node) -> str | None:
    """Moves a batch norm or a residual before a concatenation of channels, into the layers that compute those."""
    if node.op == "BatchNormalization" and not node.attributes.get("training_mode"):
        input_orders, channel_axis = [node.inputs], 0
    elif node.op == "Add" and editor.has_same_type(*node.inputs):
        input_orders, channel_axis = [node.inputs, node.inputs[::-1]], 1
    else:
        return None
    for x, *operands in input_orders:
        concat = editor.get_exclusive_producer(x, "Concat")
        if concat is None or get_concat_axis(editor, concat) != 1:
            continue
        if all(editor.get_exclusive_producer(name, "Conv", "BatchNormalization") for name in concat.inputs):
            sizes = [editor.get_shape(name)[1] for name in concat.inputs]
            operand_slices = [editor.add_split(operand, channel_axis, sizes) for operand in operands]
            parts = [editor.copy_node(node, *inputs) for inputs in zip(concat.inputs, *operand_slices, strict=True)]
            return editor.copy_node(concat, *parts)
    return None


def _commutes(selection: Node, activation: Node) -> bool:
    if selection.op == "MaxPool":
        return activation.op in ("Clip", "Relu")  # They are monotonic.
    if selection.op == "Resize":
        return selection.attributes.get("mode", "nearest") == "nearest" and not _is_crop(selection)
    return selection.op in VIEWS or selection.op == "Concat"


def pool_before_pointwise_conv(editor: GraphEditor, node: Node) -> str | None:
    """Averages the input of a pointwise convolution instead of its output, as in DenseNet's transitions."""
    if node.op not in ("AveragePool", "GlobalAveragePool") or _counts_padding(node):
        return None
    conv = editor.get_exclusive_producer(node.inputs[0], "Conv")
    if conv is None or not _is_pointwise(editor, conv) or not _is_larger(editor, conv.name, node.name):
        return None
    return editor.copy_node(conv, editor.copy_node(node, conv.inputs[0]))


def _counts_padding(pool: Node) -> bool:
    """Returns whether the weights of an average might not sum to 1, which would scale the bias."""
    attributes = pool.attributes
    is_padded = any(attributes.get("pads") or ()) or attributes.get("auto_pad", "").startswith("SAME")
    is_dilated = math.prod(attributes.get("dilations") or ()) > 1
    return bool(attributes.get("count_include_pad")) and (is_padded or is_dilated)


def upsample_after_pointwise_conv(editor: GraphEditor, node: Node) -> str | None:
    """Resizes the output of a pointwise convolution instead of its input, if that has no more channels."""
    return _move_conv_before_resize(editor, node, *node.inputs) if _is_pointwise(editor, node) else None


def split_conv_of_upsampled_concat(editor: GraphEditor, node: Node) -> str | None:
    """Does the same for the resized part of a concatenation, as in YOLO, and adds the other parts' convolution."""
    is_dense = _is_pointwise(editor, node) and node.attributes.get("group", 1) == 1
    concat = editor.get_exclusive_producer(node.inputs[0], "Concat") if is_dense else None
    if concat is None or len(concat.inputs) < 2 or concat.attributes["axis"] % len(editor.get_shape(node.name)) != 1:
        return None
    weight = editor.constants[node.inputs[1]]
    start = 0
    for index, name in enumerate(concat.inputs):
        channels = slice(start, start + editor.get_shape(name)[1])
        if upsampled := _move_conv_before_resize(editor, node, name, weight[:, channels], ""):
            others = concat.inputs[:index] + concat.inputs[index + 1 :]
            rest = editor.add_node("Concat", *others, axis=1) if len(others) > 1 else others[0]
            return editor.add_node("Add", editor.copy_node(node, rest, np.delete(weight, channels, axis=1)), upsampled)
        start = channels.stop
    return None


def _move_conv_before_resize(editor: GraphEditor, conv: Node, name: str, *operands: str | Array) -> str | None:
    """Returns a value that equals `conv` of the value `name` with these `operands`, if that is a suitable resize."""
    resize = editor.get_exclusive_producer(name, "Resize")
    if resize is None or _is_crop(resize) or resize.attributes.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        return None
    shape = editor.get_shape(resize.inputs[0])
    if not _is_larger(editor, resize.name, resize.inputs[0]) or editor.get_shape(conv.name)[1] > shape[1]:
        return None
    axes = np.array(normalize_axes(resize.attributes.get("axes"), len(shape)))
    is_spatial = axes >= 2
    scales = editor.get_operand(resize, 2)
    sizes = editor.get_operand(resize, 3)
    if editor.get_shape(resize.name)[:2] != shape[:2]:
        return None
    extents: tuple[str | Array, ...]
    if sizes is not None and sizes.size:
        extents = ("", sizes[is_spatial])
    elif scales is not None and np.all(scales[~is_spatial] == 1):
        extents = (scales[is_spatial], "")
    else:
        return None
    small = editor.copy_node(conv, resize.inputs[0], *operands)
    return editor.copy_node(resize, small, "", *extents, axes=axes[is_spatial].tolist())


def _is_crop(resize: Node) -> bool:
    """A crop may fill its output with a constant."""
    return resize.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"


def _is_pointwise(editor: GraphEditor, node: Node) -> bool:
    if node.op != "Conv" or not editor.has_constant_operands(node) or any(node.attributes.get("pads") or ()):
        return False
    window_size = math.prod((*editor.get_shape(node.inputs[1])[2:], *(node.attributes.get("strides") or ())))
    return window_size == 1 and has_core_dtype(editor.values[node.inputs[0]])


def _is_larger(editor: GraphEditor, first: str, second: str) -> bool:
    return editor.values[first].size >= _MIN_SIZE_RATIO * editor.values[second].size > 0


RULES = (
    hoist_activation,
    split_over_concatenation,
    pool_before_pointwise_conv,
    upsample_after_pointwise_conv,
    split_conv_of_upsampled_concat,
)
