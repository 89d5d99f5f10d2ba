"""Recognizes DepthToSpace and SpaceToDepth, and merges them with a convolution."""

import numpy as np

from pyconv.nn._compiler.rewrite.editor import GraphEditor
from pyconv.nn._compiler.rewrite.operators import is_scalar_activation, is_ungrouped_conv
from pyconv.nn._compiler.rewrite.view_chain import coalesce_factors, find_view_chain, list_factors
from pyconv.nn._ir.layout import get_channels_last_order, invert_order
from pyconv.nn._ops.convolution import parse_conv_attributes
from pyconv.nn.graph import Array, Node

# For each mode, the axes of (batch, channel, row, block row, column, block column) as the deep tensor orders them.
_DEEP_ORDERS = {"CRD": (0, 1, 3, 5, 2, 4), "DCR": (0, 3, 5, 1, 2, 4)}
_MIN_ROW_CHANNEL_COUNT = 32  # Narrower convolutions leave part of the GEMM's tile unused, and lose more than a copy.


def merge_pixel_shuffle(editor: GraphEditor, node: Node) -> str | None:
    """Matches a chain of reshapes and transposes that equals a DepthToSpace or a SpaceToDepth."""
    view = find_view_chain(editor, node)
    if view is None:
        return None
    shape = editor.get_shape(node.name)
    source_shape = editor.get_shape(view.source)
    if len(shape) != 4 or len(source_shape) != 4:
        return None
    (batch_size, _, height, width), wide_shape = sorted((shape, source_shape), key=lambda sizes: sizes[2])
    size = wide_shape[2] // height
    if size < 2 or wide_shape != (batch_size, wide_shape[1], height * size, width * size):
        return None
    wide_sizes = (batch_size, wide_shape[1], height, size, width, size)
    for mode, order in _DEEP_ORDERS.items():
        if shape == wide_shape:
            op, factors = "DepthToSpace", list_factors(tuple(wide_sizes[axis] for axis in order), invert_order(order))
        else:
            op, factors = "SpaceToDepth", list_factors(wide_sizes, order)
        if coalesce_factors(factors) == coalesce_factors(view.factors):
            return editor.add_node(op, view.source, blocksize=size, mode=mode)
    return None


def merge_depth_to_space(editor: GraphEditor, node: Node) -> str | None:
    """Splits the convolution before a DepthToSpace into one for each row of a block, which writes the result directly.

    In a channels-last result, a row of a block is contiguous, and so is one pixel of such a convolution.
    """
    if node.op != "DepthToSpace":
        return None
    producer = editor.get_exclusive_producer(node.inputs[0])
    activation = producer if producer and is_scalar_activation(editor, producer) else None
    conv = editor.get_exclusive_producer((activation or node).inputs[0])
    size = node.attributes["blocksize"]
    batch_size, channel_count, height, width = editor.get_shape(node.name)
    if conv is None or not is_ungrouped_conv(editor, conv) or size * channel_count < _MIN_ROW_CHANNEL_COUNT:
        return None
    rows = []
    for indices in _get_depth_indices(node, channel_count).transpose(1, 2, 0).reshape(size, -1):
        parameters = [editor.constants[name][indices] for name in conv.inputs[1:] if name]
        row = editor.copy_node(conv, conv.inputs[0], *parameters)
        rows.append(editor.copy_node(activation, row) if activation else row)
    order = get_channels_last_order(4)
    pixels = editor.add_transpose(editor.add_node("Concat", *rows, axis=3), order)
    result = editor.add_reshape(pixels, (batch_size, height, width, channel_count))
    return editor.add_transpose(result, invert_order(order))


def merge_space_to_depth(editor: GraphEditor, node: Node) -> str | None:
    """A convolution after a SpaceToDepth is a strided convolution with a larger kernel."""
    shuffle = editor.get_producer(node.inputs[0], "SpaceToDepth") if is_ungrouped_conv(editor, node) else None
    if shuffle is None:
        return None
    weight = editor.constants[node.inputs[1]]
    _, options = parse_conv_attributes(editor.values[shuffle.name], weight, **node.attributes)
    if max(options["dilation"]) > 1:
        return None
    size = shuffle.attributes["blocksize"]
    channel_count = editor.get_shape(shuffle.inputs[0])[1]
    output_count, _, height, width = weight.shape
    blocks = weight[:, _get_depth_indices(shuffle, channel_count)].transpose(0, 1, 4, 2, 5, 3)
    return editor.add_node(
        "Conv",
        shuffle.inputs[0],
        blocks.reshape(output_count, channel_count, height * size, width * size),
        *node.inputs[2:],
        strides=[stride * size for stride in options["stride"]],
        pads=(np.transpose(options["padding"]).ravel() * size).tolist(),
    )


def _get_depth_indices(shuffle: Node, channel_count: int) -> Array:
    """Returns the deep tensor's channel for each (channel, block row, block column) of the wide one."""
    size = shuffle.attributes["blocksize"]
    indices = np.arange(channel_count * size * size)
    if shuffle.attributes.get("mode") == "CRD":
        return indices.reshape(channel_count, size, size)
    return indices.reshape(size, size, channel_count).transpose(2, 0, 1)


RULES = (merge_pixel_shuffle, merge_depth_to_space, merge_space_to_depth)
