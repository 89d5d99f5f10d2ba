"""The fusion patterns. A chain starts at an anchor node, and each `_fuse_*` function extends it if it can."""

import math

import numpy as np

from pyconv.nn._compiler.fusion.activations import match_activation
from pyconv.nn._compiler.fusion.affine import fold_affine_nodes, fold_anchor, get_per_channel_values
from pyconv.nn._compiler.fusion.chain import FusedChain
from pyconv.nn._compiler.fusion.graph_index import GraphIndex
from pyconv.nn._ir.layout import prefers_channels_last
from pyconv.nn._ops.convolution import parse_conv_attributes, parse_conv_transpose_attributes
from pyconv.nn._ops.core import CHANNELS_LAST_LAYOUTS, has_core_dtype
from pyconv.nn._ops.movement import parse_pad_widths
from pyconv.nn.graph import Node
from pyconv.typing import PaddingMode

_PADDING_MODES: dict[str, PaddingMode] = {
    "constant": "zeros",
    "edge": "replicate",
    "reflect": "reflect",
    "wrap": "circular",
}
# Transposing a dense layer's input costs about as much as 100 of its outputs. From this output count on, that is
# negligible, and permuting the weights instead would keep a second copy of them.
_MIN_FEATURES_TO_TRANSPOSE_INPUT = 2048


def match_chain(index: GraphIndex, anchor: Node) -> FusedChain | None:
    """Returns the longest chain around `anchor`, or None if it cannot become a prepared layer."""
    x = index.values.get(anchor.inputs[0])
    if anchor.name in index.fused_names or x is None or not has_core_dtype(x):
        return None
    if not index.has_constant_operands(anchor) or 0 in (*x.shape[1:], *index.values[anchor.name].shape[1:]):
        return None
    chain = FusedChain(
        anchor=anchor, nodes=[anchor], input_name=anchor.inputs[0], output_shape=index.values[anchor.name].shape
    )
    match anchor.op:
        case "Conv":
            _, chain.options = parse_conv_attributes(x, index.values[anchor.inputs[1]], **anchor.attributes)
            _fuse_pad(index, chain)
        case "ConvTranspose":
            _, chain.options = parse_conv_transpose_attributes(x, index.values[anchor.inputs[1]], **anchor.attributes)
        case "Gemm" | "MatMul" if _is_dense_layer(index, anchor):
            _fuse_flatten(index, chain)
        case "BatchNormalization" if x.ndim in CHANNELS_LAST_LAYOUTS:
            chain.options = {"groups": x.shape[1]}
        case _:
            return None
    if not fold_anchor(index, chain):
        return None
    fold_affine_nodes(index, chain)
    _fuse_residual(index, chain)
    _fuse_activation(index, chain)
    if not chain.residual_name:
        _fuse_residual(index, chain)
    return chain


def _is_dense_layer(index: GraphIndex, node: Node) -> bool:
    weight, bias = index.get_constant_operands(node, 2)
    if index.values[node.inputs[0]].ndim != 2 or weight.ndim != 2 or node.attributes.get("transA"):
        return False
    return bias is None or get_per_channel_values(bias, index.values[node.name].shape) is not None


def _fuse_pad(index: GraphIndex, chain: FusedChain) -> None:
    """Merges a preceding Pad of the spatial axes into the convolution's padding."""
    pad = index.get_fusible_producer(chain.input_name, "Pad")
    if pad is None or not index.has_constant_operands(pad):
        return
    pads, fill_value, axes = index.get_constant_operands(pad, 3)
    widths = np.array(parse_pad_widths(len(chain.output_shape), pads, axes))
    conv_padding = np.array(chain.options["padding"])
    mode = _PADDING_MODES[pad.attributes.get("mode", "constant")]
    has_mixed_modes = np.any(fill_value) if mode == "zeros" else conv_padding.any()
    if widths[:2].any() or widths.min() < 0 or has_mixed_modes:
        return
    if 0 in index.values[pad.inputs[0]].shape[1:]:  # A convolution rejects an empty image, even with padding.
        return
    # A convolution may skip the taps on its zero padding, but the product of an explicit zero and infinity is NaN.
    if mode == "zeros" and not math.isfinite(index.get_weight_range(chain.anchor).max_magnitude):
        return
    _prepend_node(chain, pad)
    chain.options["padding"] = tuple(map(tuple, (conv_padding + widths[2:]).tolist()))
    chain.options["padding_mode"] = mode


def _fuse_flatten(index: GraphIndex, chain: FusedChain) -> None:
    """Lets a dense layer read a channels-last input without a transpose, by permuting its weights."""
    flatten = index.get_fusible_producer(chain.input_name, "Flatten", "Reshape")
    if flatten is None:
        return
    shape = index.values[flatten.inputs[0]].shape
    feature_count = chain.output_shape[1]
    keeps_batch_axis = index.values[flatten.name].shape == (*shape[:1], math.prod(shape[1:]))
    is_channels_last = math.prod(shape[2:]) > 1 and prefers_channels_last(shape)
    if is_channels_last and keeps_batch_axis and feature_count < _MIN_FEATURES_TO_TRANSPOSE_INPUT:
        _prepend_node(chain, flatten)
        chain.options["flattened_channel_count"] = shape[1]


def _fuse_residual(index: GraphIndex, chain: FusedChain) -> None:
    if len(chain.output_shape) == 2:  # A dense layer takes none.
        return
    # A residual rules out the subpixel method, and the other methods are slow on planar outputs.
    if chain.anchor.op == "ConvTranspose" and not prefers_channels_last(chain.output_shape):
        return
    add = index.get_sole_consumer(chain.name)
    if add and add.op in ("Add", "Sum") and len(add.inputs) == 2:
        residual_name = add.inputs[1] if add.inputs[0] == chain.name else add.inputs[0]
        residual = index.values[residual_name]
        if residual.shape == chain.output_shape and residual.dtype == index.values[chain.name].dtype:
            chain.residual_name = residual_name
            chain.activate_before_residual = chain.activation is not None
            chain.nodes.append(add)


def _fuse_activation(index: GraphIndex, chain: FusedChain) -> None:
    node = index.get_sole_consumer(chain.name)
    if node and (activation := match_activation(index, node)):
        chain.activation = activation
        chain.nodes.append(node)


def _prepend_node(chain: FusedChain, node: Node) -> None:
    chain.nodes.insert(0, node)
    chain.input_name = node.inputs[0]
