"""Creates a chain's layer, with the chain's scale and shift folded into the weight and bias."""

from collections.abc import Callable
from typing import Any

import numpy as np

import pyconv
from pyconv.nn._compiler.fusion.chain import FusedChain
from pyconv.nn._compiler.fusion.graph_index import GraphIndex, LayerCache
from pyconv.nn._ir.layout import AxisOrder, invert_order
from pyconv.nn._ops.convolution import get_channels_last_weight_order
from pyconv.nn._ops.core import CHANNELS_LAST_LAYOUTS, get_core_function
from pyconv.nn.graph import Array


def get_layer(index: GraphIndex, layer_cache: LayerCache, chain: FusedChain) -> Any:
    """Returns the chain's layer, which the programs for all input shapes share."""
    # A rewritten node may have other constants for other input shapes.
    constant_names = tuple(name for member in chain.nodes for name in member.inputs if name in index.constants)
    key = (chain.node_names, constant_names, index.values[chain.anchor.inputs[0]].ndim, *chain.options.items())
    # `setdefault` keeps one layer if several threads compile concurrently.
    return layer_cache.get(key) or layer_cache.setdefault(key, _prepare_layer(index, chain))


def _prepare_layer(index: GraphIndex, chain: FusedChain) -> Callable[..., Any]:
    """Returns a function of a channels-last input, `out` and, if the chain has one, `residual`."""
    anchor = chain.anchor
    ndim = len(chain.output_shape)
    channel_count = chain.output_shape[1]
    dtype = index.values[chain.input_name].dtype
    if anchor.op == "BatchNormalization":
        graph_weight = np.ones((channel_count, *[1] * (ndim - 1)), dtype)
    else:
        (graph_weight,) = index.get_constant_operands(anchor, 1)

    order = _get_weight_order(chain)
    unscaled_weight = graph_weight.transpose(order).astype(dtype, copy=False)
    weight = _fold_scale(chain, unscaled_weight)
    bias = np.broadcast_to(chain.shift, channel_count).astype(dtype) if np.any(chain.shift) else None

    options = {**chain.options, "layout": CHANNELS_LAST_LAYOUTS.get(ndim), "activation": chain.activation}
    layer: pyconv.Conv2d | pyconv.ConvTranspose2d | pyconv.Dense  # Of any rank.
    if ndim > 2:
        class_name = "ConvTranspose" if anchor.op == "ConvTranspose" else "Conv"
        layer = get_core_function(class_name, ndim)(
            weight, bias, **options, activate_before_residual=chain.activate_before_residual, precision=index.precision
        )
    else:
        if flattened_channel_count := chain.options.get("flattened_channel_count"):
            weight = weight.reshape(channel_count, flattened_channel_count, -1).swapaxes(1, 2).reshape(weight.shape)
        layer = pyconv.Dense(weight, bias, activation=chain.activation, precision=index.precision)

    if weight is unscaled_weight and anchor.op != "BatchNormalization" and graph_weight.dtype == dtype:
        # The layer owns an identical copy, so the graph's can be freed.
        index.constants[anchor.inputs[1]] = layer.weight.transpose(invert_order(order))
    return layer


def _get_weight_order(chain: FusedChain) -> AxisOrder:
    """Returns the permutation from ONNX's weight layout to the layer's."""
    if len(chain.output_shape) > 2:
        return get_channels_last_weight_order(len(chain.output_shape))
    return (0, 1) if chain.anchor.attributes.get("transB") else (1, 0)


def _fold_scale(chain: FusedChain, weight: Array) -> Array:
    """Returns `weight` itself if the scale is 1."""
    if not np.any(chain.scale != 1):
        return weight
    scale: Array = np.broadcast_to(chain.scale, chain.output_shape[1]).astype(weight.dtype)
    if chain.anchor.op == "ConvTranspose":  # The weight is (*kernel, output channels per group, input channels).
        groups = chain.options["groups"]
        scale = scale.reshape(groups, -1).T.repeat(weight.shape[-1] // groups, axis=1)
    elif weight.ndim == 2:  # The weight is (output features, input features).
        scale = scale[:, None]
    scaled_weight: Array = weight * scale
    return scaled_weight
