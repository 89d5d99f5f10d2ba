"""Merges a sum of convolutions and batch norms of one input, as in RepVGG and MobileOne, into one convolution."""

from typing import NamedTuple

import numpy as np

from pyconv.nn._compiler.rewrite.editor import GraphEditor
from pyconv.nn._ops.convolution import parse_conv_attributes
from pyconv.nn._ops.core import CHANNELS_LAST_LAYOUTS, has_core_dtype
from pyconv.nn._ops.normalization import DEFAULT_EPSILON, compute_norm_scale
from pyconv.nn.graph import Array, Node, Shape

# Merging reassociates sums and products. Beyond this magnitude, terms could overflow or cancel differently.
_MAX_MAGNITUDE = 2.0**9


class _Branch(NamedTuple):
    """A convolution without dilation. The weight and the bias are float64."""

    input_name: str
    weight: Array
    bias: Array
    strides: Shape
    padding: Array  # (before, after) for each spatial axis.


def merge_branches(editor: GraphEditor, node: Node) -> str | None:
    if node.op not in ("Add", "Sub") or any(
        editor.get_shape(name) != editor.get_shape(node.name) for name in node.inputs
    ):
        return None
    producers = [editor.get_exclusive_producer(name, "BatchNormalization", "Conv") for name in node.inputs]
    if not all(producers) or len({_get_branch_input(editor, producer) for producer in filter(None, producers)}) > 1:
        return None
    branches = [branch for producer in filter(None, producers) if (branch := _describe_branch(editor, producer))]
    if len(branches) < 2:
        return None
    if node.op == "Sub":
        branches[1] = branches[1]._replace(weight=-branches[1].weight, bias=-branches[1].bias)
    inner, outer = sorted(branches, key=lambda branch: branch.weight.size)
    x = editor.values[outer.input_name]
    weight = _add_weights(outer, inner, channel_count=x.shape[1])
    if weight is None:
        return None
    return editor.add_node(
        "Conv",
        outer.input_name,
        weight.astype(x.dtype),
        (outer.bias + inner.bias).astype(x.dtype),
        group=x.shape[1] // weight.shape[1],
        strides=outer.strides,
        pads=outer.padding.T.ravel().tolist(),
    )


def _get_branch_input(editor: GraphEditor, last: Node) -> str:
    conv = editor.get_exclusive_producer(last.inputs[0], "Conv") if last.op == "BatchNormalization" else None
    return (conv or last).inputs[0]


def _describe_branch(editor: GraphEditor, node: Node) -> _Branch | None:
    """Describes a convolution, a batch norm, or a batch norm of a convolution."""
    x = editor.values[node.inputs[0]]
    if not (editor.has_constant_operands(node) and has_core_dtype(x) and x.size and x.ndim in CHANNELS_LAST_LAYOUTS):
        return None
    operands = [editor.constants[name].astype(np.float64) for name in node.inputs[1:] if name]
    if node.op == "Conv":
        weight, bias, *_ = *operands, np.zeros(len(operands[0]))
        _, options = parse_conv_attributes(x, weight, **node.attributes)
        if max(options["dilation"]) > 1 or not _are_bounded(weight, bias):
            return None
        return _Branch(node.inputs[0], weight, bias, options["stride"], np.array(options["padding"]))

    rank = x.ndim - 2
    if conv := editor.get_exclusive_producer(node.inputs[0], "Conv"):
        branch = _describe_branch(editor, conv)
    else:
        identity = np.ones((x.shape[1], 1, *[1] * rank))
        branch = _Branch(node.inputs[0], identity, np.zeros(x.shape[1]), (1,) * rank, np.zeros((rank, 2), int))
    scale, bias, mean, variance = operands
    scale = compute_norm_scale(scale, variance, node.attributes.get("epsilon", DEFAULT_EPSILON))
    if branch is None or node.attributes.get("training_mode") or not _are_bounded(scale, bias, mean * scale):
        return None
    weight = branch.weight * scale.reshape(-1, 1, *[1] * rank)
    return branch._replace(weight=weight, bias=(branch.bias - mean) * scale + bias)


def _add_weights(outer: _Branch, inner: _Branch, *, channel_count: int) -> Array | None:
    """Returns the sum, if each tap of `inner` is also one of `outer`."""
    starts = outer.padding[:, 0] - inner.padding[:, 0]
    stops = starts + inner.weight.shape[2:]
    if outer.strides != inner.strides or starts.min() < 0 or np.any(stops > outer.weight.shape[2:]):
        return None
    weight = outer.weight.copy()
    window = weight[tuple(map(slice, (0, 0, *starts), (None, None, *stops), strict=True))]
    output_count, group_size = weight.shape[:2]
    if inner.weight.shape[1] == group_size:
        window += inner.weight
    elif inner.weight.shape[1] == 1 and output_count == channel_count:  # Depthwise weights are the diagonal.
        channels = np.arange(channel_count)
        window[channels, channels % group_size] += inner.weight[:, 0]
    else:
        return None
    return weight


def _are_bounded(*arrays: Array) -> bool:
    return all(np.abs(array).max(initial=0) <= _MAX_MAGNITUDE for array in arrays)


RULES = (merge_branches,)
