"""Splits a graph at its dynamic nodes: those whose output shapes are known only at run time.

A dynamic node is a fallback node, or has an operand that determines a shape and is computed from the elements of an
input, such as the `k` of a TopK. The other nodes form segments, which compile for the shapes of their inputs.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from pyconv.nn._compiler.shape_inference import SHAPE_OPERATORS, evaluate_node
from pyconv.nn._ir.builder import StepRecorder
from pyconv.nn._ir.fallback import FallbackNode
from pyconv.nn._ir.tensor import Value
from pyconv.nn._ops import OPERATORS
from pyconv.nn.graph import Graph, Input, Node


def find_dynamic_nodes(graph: Graph) -> set[str]:
    """Returns the names of the dynamic nodes."""
    static_names = {"", *graph.constants}  # Values whose elements follow from shapes and constants.
    dynamic_names = set()
    for node in graph.nodes:
        if not node.is_native or not static_names.issuperset(_get_static_operands(node)):
            dynamic_names.add(node.name)
        elif node.op in SHAPE_OPERATORS or static_names.issuperset(node.inputs):
            static_names.update(node.outputs)
    return dynamic_names


def partition_graph(graph: Graph) -> list[Graph | Node]:
    """Returns the segments and the dynamic nodes, in execution order.

    A node goes into the earliest possible segment. So a backbone does not recompile when the shapes after it change.
    """
    dynamic_names = find_dynamic_nodes(graph)
    value_depths: dict[str, int] = {}  # The maximum number of dynamic nodes on a path to each value.
    segment_nodes: dict[int, list[Node]] = defaultdict(list)
    dynamic_nodes: dict[int, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        depth = max((value_depths.get(name, 0) for name in node.inputs), default=0)
        is_dynamic = node.name in dynamic_names
        (dynamic_nodes if is_dynamic else segment_nodes)[depth].append(node)
        value_depths |= dict.fromkeys(filter(None, node.outputs), depth + is_dynamic)

    use_counts = _count_uses(graph.nodes) + Counter(graph.outputs)
    parts: list[Graph | Node] = []
    for depth in sorted({*segment_nodes, *dynamic_nodes}):
        if depth in segment_nodes:
            parts.append(_extract_segment(graph, segment_nodes[depth], use_counts))
        parts += dynamic_nodes[depth]
    return parts


def infer_static_shapes(graph: Graph, inputs: Mapping[str, Value]) -> dict[str, Value]:
    """Returns the values whose shapes do not depend on the elements of the inputs."""
    values = {**graph.constants, **inputs}
    dynamic_names = find_dynamic_nodes(graph)
    for node in graph.nodes:
        if not all(name in values for name in node.inputs if name):
            continue
        if isinstance(node, FallbackNode):
            values |= node.infer_outputs([values[name] if name else None for name in node.inputs])
        elif node.name not in dynamic_names:
            evaluate_node(node, values, StepRecorder())
    return values


def _get_static_operands(node: Node) -> list[str]:
    return [name for index, name in enumerate(node.inputs) if index in OPERATORS[node.op].static_inputs]


def _count_uses(nodes: Iterable[Node]) -> Counter[str]:
    return Counter(name for node in nodes for name in node.inputs if name)


def _extract_segment(graph: Graph, nodes: Sequence[Node], use_counts: Counter[str]) -> Graph:
    """The segment shares the dictionary of constants, in which a prepared layer replaces the weight that it copied."""
    local_use_counts = _count_uses(nodes)
    defined_names = dict.fromkeys(name for node in nodes for name in node.outputs if name)
    input_names = [name for name in local_use_counts if name not in defined_names and name not in graph.constants]
    return Graph(
        inputs=tuple(Input(name, dtype=None) for name in input_names),
        nodes=tuple(nodes),
        outputs=tuple(name for name in defined_names if use_counts[name] > local_use_counts[name]),
        constants=graph.constants,
    )
