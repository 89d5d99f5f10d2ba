"""Fuses each layer that has constant weights, and its adjacent nodes, into one call of a prepared layer.

    [prologue] → [Pad] → Conv → per-channel scales and shifts → [+ residual] and [activation], in either order
    [Flatten] → Gemm → per-channel scales and shifts → [activation]

A batch norm that fuses with no layer becomes a depthwise 1×1 convolution, which is one threaded pass.

`patterns` matches the nodes, with the queries of `graph_index`, and describes them as a `chain`. `affine` folds the
scales and shifts, and `activations` translates the activation. `prepare` creates the chain's layer. `prologue` then
adds the preceding nodes that no other layer has taken, and `blocks` joins layers that run tile by tile.
"""

from collections.abc import Iterable, Mapping

from pyconv.nn._compiler.fusion.blocks import join_blocks
from pyconv.nn._compiler.fusion.chain import FusedChain
from pyconv.nn._compiler.fusion.graph_index import LAYER_OPS, GraphIndex, LayerCache
from pyconv.nn._compiler.fusion.patterns import match_chain
from pyconv.nn._compiler.fusion.prepare import get_layer
from pyconv.nn._compiler.fusion.prologue import fuse_prologue
from pyconv.nn._ir.tensor import Value
from pyconv.nn.graph import Graph, Node
from pyconv.typing import Precision

__all__ = ["FusedChain", "LayerCache", "fuse_nodes"]


def fuse_nodes(
    graph: Graph, values: Mapping[str, Value], layer_cache: LayerCache, precision: Precision
) -> list[Node | FusedChain]:
    """Returns the chains and the unfused nodes that remain to be computed at run time, in execution order."""
    index = GraphIndex(graph, values, layer_cache, precision)
    # In this order, each node takes its cheapest form: an epilogue, a prologue, or a pass of its own.
    chains = _create_chains(index, layer_cache, (node for node in index.nodes if node.op in LAYER_OPS))
    for chain in chains.values():
        fuse_prologue(index, chain)
        index.fused_names.update(chain.node_names)
    join_blocks(index, chains, layer_cache)
    chains |= _create_chains(index, layer_cache, (node for node in index.nodes if node.op == "BatchNormalization"))
    return [
        chains.get(node.name, node) for node in index.nodes if node.name in chains or node.name not in index.fused_names
    ]


def _create_chains(index: GraphIndex, layer_cache: LayerCache, anchors: Iterable[Node]) -> dict[str, FusedChain]:
    """Returns the chains around `anchors`, with their layers, by the name of their output."""
    chains = {}
    for node in anchors:
        chain = match_chain(index, node)
        if chain is None:
            continue
        index.fused_names.update(chain.node_names)
        chain.layer = get_layer(index, layer_cache, chain)
        chains[chain.name] = chain
    return chains
