"""Rewrites a graph, for known shapes, into canonical NCHW nodes with as little data movement as possible.

A rule is a function of a `GraphEditor` and a node. It returns the name of an equal value, or None.

    activations     activations that are spelled out as arithmetic
    normalization   layer, group and instance norms that are spelled out
    reductions      reductions that are global pooling, or sums of a few slices
    views           identities, and chains of reshapes and transposes
    transposes      moves transposes past other nodes until they cancel
    pixel_shuffles  DepthToSpace and SpaceToDepth become part of a convolution
    reordering      moves activations, pooling and resizes past their neighbors
    branches        parallel convolutions of one input become one
    gates           per-channel factors become one
    shuffles        channel shuffles become permuted weights
    concatenation   lets concatenations share memory

They match with `pattern` (trees of nodes), `polynomial` (arithmetic) and `view_chain` (reshapes and transposes).
"""

from pyconv.nn._compiler.rewrite import (
    activations,
    branches,
    concatenation,
    gates,
    normalization,
    pixel_shuffles,
    reductions,
    reordering,
    shuffles,
    transposes,
    views,
)
from pyconv.nn._compiler.rewrite.editor import GraphEditor
from pyconv.nn._ir.tensor import Value
from pyconv.nn.graph import Graph

# Each phase runs until none of its rules applies. A later phase would hide the patterns of an earlier one.
_PHASES = (
    (views.remove_alias, views.convert_split),
    (views.remove_expand, views.convert_gather),
    (*activations.RULES, *normalization.RULES),
    (views.remove_identity,),
    (views.make_padding_constant, views.collapse_view_chain, *transposes.RULES, *reductions.RULES),
    (*pixel_shuffles.RULES, *reordering.RULES, *branches.RULES, *gates.RULES),
    shuffles.RULES,
    (views.remove_identity, *concatenation.RULES),
)


def rewrite_graph(graph: Graph, values: dict[str, Value]) -> Graph:
    """Returns the nodes that remain to be computed at run time. Adds its new values to `values`.

    Those nodes may read arrays that follow from shapes, which are in `values` and are not constants.
    """
    editor = GraphEditor(graph, values)
    for rules in _PHASES:
        while editor.apply_rules(rules):
            pass
    return editor.get_graph()
