"""Rewrites concatenations so that each input can be computed directly into its slice, which needs it in only one."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from pyconv.nn._compiler.rewrite.editor import GraphEditor
from pyconv.nn._ops.axes import normalize_axes
from pyconv.nn.graph import Node


class AxisRange(NamedTuple):
    """The indices from `start` to `stop` of one axis of the value `source`."""

    source: str
    start: int
    stop: int


def get_axis_range(editor: GraphEditor, name: str, axis: int) -> AxisRange:
    """Describes a value as a range of its source, if it is a contiguous slice of `axis` only, or else of itself."""
    shape = editor.get_shape(name)
    if node := editor.get_producer(name, "Slice"):
        starts = editor.get_array(node.inputs[1])
        steps = editor.get_operand(node, 4)
        given_axes = editor.get_operand(node, 3)
        axes = normalize_axes(range(starts.size) if given_axes is None else given_axes, len(shape))
        source_shape = editor.get_shape(node.inputs[0])
        is_range = all(index == axis or size == source_shape[index] for index, size in enumerate(shape))
        if is_range and axes.count(axis) == 1 and (steps is None or (steps == 1).all()):
            start, _, _ = slice(int(starts[axes.index(axis)]), None).indices(source_shape[axis])
            return AxisRange(node.inputs[0], start, start + shape[axis])
    return AxisRange(name, 0, shape[axis])


def get_concat_axis(editor: GraphEditor, concat: Node) -> int:
    axis: int = concat.attributes["axis"] % editor.values[concat.name].ndim
    return axis


def merge_adjacent_slices(editor: GraphEditor, node: Node) -> str | None:
    """Concatenates a value instead of its consecutive slices, as in a cross-stage block."""
    if node.op != "Concat":
        return None
    axis = get_concat_axis(editor, node)
    ranges = [get_axis_range(editor, name, axis) for name in node.inputs]
    for index, (first, second) in enumerate(pairwise(ranges)):
        if (first.source, first.stop) == (second.source, second.start):
            merged = editor.add_slice(first.source, axis, first.start, second.stop)
            return editor.add_node("Concat", *node.inputs[:index], merged, *node.inputs[index + 2 :], axis=axis)
    return None


def nest_concatenation(editor: GraphEditor, node: Node) -> str | None:
    """Reads an earlier concatenation instead of its inputs, so that those of a dense block share one buffer."""
    if node.op != "Concat":
        return None
    axis = get_concat_axis(editor, node)
    for earlier in reversed(editor.get_earlier_nodes("Concat")):
        if earlier is node or get_concat_axis(editor, earlier) != axis:
            continue
        parts = tuple(_flatten_concatenation(editor, earlier, axis))
        if len(parts) < 2 or len({editor.values[name].dtype for name in (*parts, node.name)}) > 1:
            continue
        for start in range(len(node.inputs) - len(parts) + 1):
            stop = start + len(parts)
            if node.inputs[start:stop] == parts:
                return editor.add_node("Concat", *node.inputs[:start], earlier.name, *node.inputs[stop:], axis=axis)
    return None


def _flatten_concatenation(editor: GraphEditor, concat: Node, axis: int) -> Iterator[str]:
    pending = list(reversed(concat.inputs))
    while pending:
        inner = editor.get_producer(name := pending.pop(), "Concat")
        if inner and get_concat_axis(editor, inner) == axis:
            pending += reversed(inner.inputs)
        else:
            yield name


RULES = (merge_adjacent_slices, nest_concatenation)
