"""Joins the chains of an inverted residual block whose expanded tensor is too large for the cache."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import override

from pyconv._planning.geometry import Window
from pyconv.nn._compiler.fusion.chain import FusedChain
from pyconv.nn._compiler.fusion.graph_index import GraphIndex, LayerCache
from pyconv.nn._compiler.fusion.prepare import get_layer
from pyconv.nn._compiler.fusion.tiled_block import TiledBlock
from pyconv.nn._ir.builder import Builder
from pyconv.nn._ir.layout import get_planar_order
from pyconv.nn._ir.tensor import Value, view_channels_last
from pyconv.nn.graph import Shape

# Measured. They are fixed rather than shares of the CPU's caches, because a tile's shape selects its layers' methods.
MIN_EXPANDED_BYTES = 8 << 20
TILE_BYTES = 2 << 20
_MIN_HALOS_PER_TILE = 3  # A shorter tile would spend more on copying its halo than it gains.


@dataclass(kw_only=True)
class BlockChain(FusedChain):
    """A chain whose layer is a `TiledBlock`."""

    scratch_shapes: tuple[Shape, Shape | None]  # Channels-last.

    @override
    def emit_call(self, builder: Builder, values: Mapping[str, Value]) -> Value:
        x = view_channels_last(values[self.input_name])
        out = builder.allocate_output(self.output_shape, x.dtype)
        scratch = [
            shape and builder.allocate(shape, x.dtype, get_planar_order(x.ndim)) for shape in self.scratch_shapes
        ]
        operands = {"residual": view_channels_last(values[self.residual_name])} if self.residual_name else {}
        builder.call_core(self.layer, x, *scratch, **operands, out=view_channels_last(out))
        return out


def join_blocks(index: GraphIndex, chains: dict[str, FusedChain], layer_cache: LayerCache) -> None:
    """Replaces the chains of each such block in `chains` with one."""
    consumers = {chain.input_name: chain for chain in chains.values() if index.is_private(chain.input_name)}
    for expand in list(chains.values()):
        depthwise = consumers.get(expand.name)
        if chains.get(expand.name) is not expand or depthwise is None or not _is_block(index, expand, depthwise):
            continue
        project = consumers.get(depthwise.name)
        if project and (depthwise.residual_name or not _is_pointwise(index, project)):
            project = None
        block = _create_block(index, layer_cache, expand, depthwise, project)
        del chains[expand.name], chains[depthwise.name]
        chains[block.name] = block


def _is_plain_conv(chain: FusedChain) -> bool:
    return chain.anchor.op == "Conv" and not chain.prologue and chain.options.get("padding_mode", "zeros") == "zeros"


def _is_pointwise(index: GraphIndex, chain: FusedChain) -> bool:
    """Whether each output pixel depends on the input pixel at the same position, and on no other."""
    if not _is_plain_conv(chain) or math.prod(index.values[chain.anchor.inputs[1]].shape[2:]) > 1:
        return False
    return set(chain.options["stride"]) == {1} and set(chain.options["padding"]) == {(0, 0)}


def _is_block(index: GraphIndex, expand: FusedChain, depthwise: FusedChain) -> bool:
    expanded = index.values[expand.name]
    return (
        expanded.size * expanded.dtype.itemsize >= MIN_EXPANDED_BYTES
        and _is_pointwise(index, expand)
        and not expand.residual_name
        and _is_plain_conv(depthwise)
        and depthwise.options["groups"] == expanded.shape[1] == depthwise.output_shape[1]
    )


def _create_block(
    index: GraphIndex, layer_cache: LayerCache, expand: FusedChain, depthwise: FusedChain, project: FusedChain | None
) -> BlockChain:
    options = depthwise.options
    (before, after), *other_padding = options["padding"]
    kernel_size = index.values[depthwise.anchor.inputs[1]].shape[2]
    window = Window(kernel_size, options["stride"][0], options["dilation"][0], before, after)
    batch_size, channel_count, _, *row_shape = expand.output_shape
    _, _, output_height, *output_row_shape = depthwise.output_shape
    row_bytes = math.prod(row_shape) * channel_count * index.values[expand.name].dtype.itemsize
    max_row_count = (
        max(TILE_BYTES // row_bytes, _MIN_HALOS_PER_TILE * (window.span - 1), window.stride) // window.stride
    )
    tile_count = -(-output_height // max_row_count)
    layer = TiledBlock(
        expand=expand.layer,
        depthwise=get_layer(
            index, layer_cache, replace(depthwise, options={**options, "padding": ((0, 0), *other_padding)})
        ),
        project=project.layer if project else None,
        window=window,
        image_count=min(batch_size, max(1, TILE_BYTES // row_bytes // (output_height * window.stride))),
        row_count=-(-output_height // tile_count),
    )
    expanded_shape = (layer.image_count, layer.count_expanded_rows(layer.row_count), *row_shape, channel_count)
    filtered_shape = (layer.image_count, layer.row_count, *output_row_shape, channel_count)
    last = project or depthwise
    block = BlockChain(
        anchor=expand.anchor,
        nodes=[*expand.nodes, *depthwise.nodes, *(project.nodes if project else ())],
        input_name=expand.input_name,
        output_shape=last.output_shape,
        residual_name=last.residual_name,
        scratch_shapes=(expanded_shape, filtered_shape if project else None),
    )
    block.layer = layer
    return block
