"""Elides copies: a value is computed directly into a graph output, or into its slice of a concatenation."""

from collections import Counter
from collections.abc import Mapping, Sequence

from pyconv.nn._compiler.fusion import FusedChain
from pyconv.nn._compiler.rewrite.operators import VIEWS
from pyconv.nn._ir.layout import AxisOrder, choose_order, invert_order
from pyconv.nn._ir.tensor import Tensor, Value, get_memory_order
from pyconv.nn._ops.movement import parse_permutation, split_views
from pyconv.nn.graph import Graph, Node


def assign_destinations(
    graph: Graph, schedule: Sequence[Node | FusedChain], values: Mapping[str, Value], outputs: Sequence[Tensor]
) -> dict[str, Value]:
    """Returns the memory that is offered to the producer of each value, if there is any."""
    destinations: dict[str, Value] = dict(zip(graph.outputs, outputs, strict=True))
    use_counts = Counter(name for node in graph.nodes for name in node.inputs)
    view_names = {node.name for node in graph.nodes if node.op in VIEWS}
    for node in reversed(schedule):  # In reverse, so that a concatenation can be a slice of a later one.
        if not isinstance(node, Node):
            continue
        if node.op == "Concat":
            result = values[node.name]
            axis = node.attributes["axis"]
            if node.name not in destinations:
                is_reshaped = view_names.issuperset(node.inputs)
                order = _get_common_order(node, values) if is_reshaped else choose_order(result.shape)
                destinations[node.name] = Tensor.empty(result.shape, result.dtype, order)
            sizes = [values[name].shape[axis] for name in node.inputs]
            for name, view in zip(node.inputs, split_views(destinations[node.name], axis, sizes), strict=True):
                if values[name].dtype == result.dtype:
                    destinations.setdefault(name, view)
        elif (source := invert_view(node, values, destinations)) and use_counts[node.inputs[0]] == 1:
            destinations.setdefault(node.inputs[0], source)
    return destinations


def invert_view(node: Node, values: Mapping[str, Value], destinations: Mapping[str, Value]) -> Tensor | None:
    """Returns the destination of a reshape or a transpose in the shape of its input, if that is a view."""
    destination = destinations.get(node.name)
    if node.op not in VIEWS or not isinstance(destination, Tensor):
        return None
    if node.op != "Transpose":
        return destination.try_reshape(values[node.inputs[0]].shape)
    return destination.transpose(invert_order(parse_permutation(destination.ndim, node.attributes.get("perm"))))


def _get_common_order(concat: Node, values: Mapping[str, Value]) -> AxisOrder:
    """After a reshape or a transpose, axis 1 need not be the channels, so the largest input's layout is kept."""
    return get_memory_order(max((values[name] for name in concat.inputs), key=lambda value: value.size))
