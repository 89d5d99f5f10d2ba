"""Graph rewrites that do not depend on the input shapes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pyconv.nn._compiler.shape_inference import compute_node
from pyconv.nn._ir.fallback import FallbackNode
from pyconv.nn._ops import validate_nodes
from pyconv.nn.graph import Graph, Node, is_native_array


def simplify_graph(graph: Graph) -> Graph:
    """Validates `graph`, and returns an equivalent graph without constant or unused nodes.

    Its constants are read-only views. It shares no other mutable object with `graph`.
    """
    validate_nodes(graph.nodes)
    graph.validate()
    graph = _eliminate_dead_code(_fold_constants(graph))
    constants = {name: array.view() for name, array in graph.constants.items()}
    for array in constants.values():
        array.flags.writeable = False  # Prepared layers would not see a later write.
    nodes = tuple(map(replace, graph.nodes))  # A new node copies its attributes.
    return Graph(inputs=tuple(graph.inputs), nodes=nodes, outputs=tuple(graph.outputs), constants=constants)


def _fold_constants(graph: Graph) -> Graph:
    values: dict[str, Any] = dict(graph.constants)
    constants = dict(graph.constants)
    nodes = []
    for node in graph.nodes:
        results = _compute_constant_outputs(node, values)
        values |= results
        # A node that returns a sequence, say, stays in the graph unless all its consumers are folded too.
        if results and all(map(is_native_array, results.values())):
            constants |= results
        else:
            nodes.append(node)
    return replace(graph, nodes=tuple(nodes), constants=constants)


def _compute_constant_outputs(node: Node, values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the node's outputs by name, or nothing if they are not constant."""
    if not all(name in values for name in node.inputs if name):
        return {}
    inputs = [values[name] if name else None for name in node.inputs]
    results: Sequence[Any]
    if not isinstance(node, FallbackNode):
        results = compute_node(node, *inputs)
    elif node.is_foldable:
        results = node.prepare_function({}, "highest")(*inputs)
    else:
        return {}
    return {name: value for name, value in zip(node.outputs, results, strict=False) if name}


def _eliminate_dead_code(graph: Graph) -> Graph:
    live_names = set(graph.outputs)
    nodes = []
    for node in reversed(graph.nodes):
        if not live_names.isdisjoint(node.outputs):
            live_names.update(filter(None, node.inputs))
            nodes.append(node)
    constants = {name: array for name, array in graph.constants.items() if name in live_names}
    return replace(graph, nodes=tuple(reversed(nodes)), constants=constants)
