"""Absorbs channel shuffles into the weights of the convolution before or after them."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from pyconv.nn._compiler.rewrite.concatenation import AxisRange, get_axis_range, get_concat_axis
from pyconv.nn._compiler.rewrite.editor import GraphEditor
from pyconv.nn._compiler.rewrite.operators import ELEMENTWISE, POOLS, is_ungrouped_conv
from pyconv.nn._compiler.rewrite.view_chain import get_channel_order
from pyconv.nn.graph import Array, Node


class _Channel(NamedTuple):
    source: str
    index_in_source: int


class _ChannelMap(NamedTuple):
    """Where a node that only moves channels reads each of its own."""

    channels: list[_Channel]
    is_shuffle: bool = False


def permute_producer(editor: GraphEditor, node: Node) -> str | None:
    """Lets the convolution before a shuffle compute its channels in the shuffled order."""
    shuffle = get_channel_order(editor, node)
    if shuffle is None:
        return None
    source, order = shuffle
    name, channelwise_nodes = _find_channelwise_nodes(editor, source)
    conv = editor.get_exclusive_producer(name, "Conv")
    if conv is None or not is_ungrouped_conv(editor, conv):
        return None
    return _permute_nodes(editor, [conv, *channelwise_nodes], conv.inputs[0], order)


def permute_consumer(editor: GraphEditor, node: Node) -> str | None:
    """Lets a convolution read shuffled channels in the order in which they were computed.

    Its input becomes a concatenation of ranges of earlier results, so a channel that passes through several
    concatenations, shuffles and splits, as in ShuffleNetV2, is copied at most once.
    """
    if not is_ungrouped_conv(editor, node):
        return None
    name, channelwise_nodes = _find_channelwise_nodes(editor, node.inputs[0])
    get_map = cache(partial(_get_channel_map, editor))
    traces = [_trace_channel(get_map, _Channel(name, index)) for index in range(editor.get_shape(name)[1])]
    if not any(is_shuffled for _, is_shuffled in traces):
        return None
    x, order = _gather_channels(editor, [channel for channel, _ in traces])
    x = _permute_nodes(editor, channelwise_nodes, x, order)
    return editor.copy_node(node, x, editor.constants[node.inputs[1]][:, order])


def _find_channelwise_nodes(editor: GraphEditor, name: str) -> tuple[str, list[Node]]:
    """Returns the input and the nodes of the longest chain that ends at `name` and treats each channel separately."""
    nodes: list[Node] = []
    while (node := editor.get_exclusive_producer(name)) and editor.has_constant_operands(node):
        shape = editor.get_shape(name)
        if node.op in ELEMENTWISE:
            is_channelwise = editor.get_shape(node.inputs[0]) == shape
        elif node.op == "Conv":
            is_channelwise = node.attributes.get("group") == shape[1] == editor.get_shape(node.inputs[0])[1]
        else:
            is_channelwise = node.op in POOLS or node.op == "BatchNormalization"
        if not is_channelwise:
            break
        nodes.insert(0, node)
        name = node.inputs[0]
    return name, nodes


def _permute_nodes(editor: GraphEditor, nodes: Sequence[Node], x: str, order: Array) -> str:
    """Applies copies of `nodes` to `x`, with the output channels of their constants in `order`."""
    for node in nodes:
        operands: list[str | Array] = []
        for name in node.inputs[1:]:
            shape = editor.get_shape(name) if name else ()
            axis = len(shape) - editor.values[node.name].ndim + 1 if node.op in ELEMENTWISE else 0
            has_channels = 0 <= axis < len(shape) and shape[axis] > 1
            operands.append(editor.constants[name].take(order, axis) if has_channels else name)
        x = editor.copy_node(node, x, *operands)
    return x


def _get_channel_map(editor: GraphEditor, name: str) -> _ChannelMap | None:
    node = editor.get_producer(name)
    if node is None:
        return None
    if shuffle := get_channel_order(editor, node):
        source, order = shuffle
        return _ChannelMap([_Channel(source, index) for index in order.tolist()], is_shuffle=True)
    if node.op == "Concat" and get_concat_axis(editor, node) == 1:
        ranges = [AxisRange(source, 0, editor.get_shape(source)[1]) for source in node.inputs]
    else:
        ranges = [get_axis_range(editor, name, axis=1)]
    if any(source == name or editor.values[source].dtype != editor.values[name].dtype for source, _, _ in ranges):
        return None
    return _ChannelMap([_Channel(source, index) for source, start, stop in ranges for index in range(start, stop)])


def _trace_channel(get_map: Callable[[str], _ChannelMap | None], channel: _Channel) -> tuple[_Channel, bool]:
    """Returns the channel's origin, and whether it passes through a shuffle."""
    is_shuffled = False
    while channel_map := get_map(channel.source):
        is_shuffled |= channel_map.is_shuffle
        channel = channel_map.channels[channel.index_in_source]
    return channel, is_shuffled


def _gather_channels(editor: GraphEditor, channels: Sequence[_Channel]) -> tuple[str, Array]:
    """Returns a value with these channels in some order, and the index into `channels` of each of its own."""
    runs: list[list[int]] = []  # Indices of channels that are adjacent in one source.
    for index in sorted(range(len(channels)), key=channels.__getitem__):
        source, index_in_source = channels[index]
        if runs and channels[runs[-1][-1]] == (source, index_in_source - 1):
            runs[-1].append(index)
        else:
            runs.append([index])
    runs.sort(key=len, reverse=True)
    ranges = [AxisRange(*channels[run[0]], channels[run[-1]].index_in_source + 1) for run in runs]
    inputs = [editor.add_slice(source, 1, start, stop) for source, start, stop in ranges]
    # If the longest range ends its source, the others can follow that source in memory, and it needs no copy.
    source, start, stop = ranges[0]
    if stop == editor.get_shape(source)[1]:
        x = editor.add_node("Concat", source, *inputs[1:], axis=1)
        return editor.add_slice(x, 1, start, start + len(channels)), np.concatenate(runs)
    return editor.add_node("Concat", *inputs, axis=1), np.concatenate(runs)


RULES = (permute_producer, permute_consumer)
