"""Inlines a model's local functions.

`onnx.inliner` ignores default attributes, and skips a function whose opset differs from the model's. Here each node
keeps the opset of the function that contains it.
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import onnx
from onnx import helper

from pyconv.onnx._schemas import Opsets, VersionedNode, normalize_domain

_MAX_CALL_DEPTH = 100


def inline_functions(model: onnx.ModelProto) -> list[VersionedNode]:
    """Returns the graph's nodes, with each call of a local function replaced by the function's body."""
    return _Inliner(model).inline_nodes(model.graph.node, _parse_opsets(model.opset_import), depth=0)


class _Inliner:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._functions = {
            (function.domain, function.name, function.overload): function for function in model.functions
        }
        self._used_names = set(_iterate_value_names(model.graph))

    def inline_nodes(self, nodes: Iterable[onnx.NodeProto], opsets: Opsets, *, depth: int) -> list[VersionedNode]:
        inlined = []
        for node in nodes:
            function = self._functions.get((node.domain, node.op_type, node.overload))
            if function is None:
                subgraph_nodes = {
                    name: self.inline_nodes(graph.node, opsets, depth=depth) for name, graph in _get_subgraphs(node)
                }
                inlined.append(VersionedNode(node, opsets, subgraph_nodes))
            elif depth == _MAX_CALL_DEPTH:
                raise ValueError(f"function {function.name!r} is recursive, or nested more than {depth} calls deep")
            else:
                function_opsets = {**opsets, **_parse_opsets(function.opset_import)}
                inlined += self.inline_nodes(self._instantiate_body(function, node), function_opsets, depth=depth + 1)
        return inlined

    def _instantiate_body(self, function: onnx.FunctionProto, call: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
        """Yields the function's nodes, with the call's value names and attributes."""
        if len(call.input) > len(function.input) or len(call.output) > len(function.output):
            raise ValueError(
                f"a call of function {function.name!r} has {len(call.input)} inputs and {len(call.output)} outputs, "
                f"expected at most {len(function.input)} and {len(function.output)}"
            )
        names = dict.fromkeys(("", *function.input), "")  # An empty name omits an optional value.
        names.update(zip(function.input, call.input, strict=False))
        outputs = [(formal, actual) for formal, actual in zip(function.output, call.output, strict=False) if actual]
        for formal, actual in outputs:
            names.setdefault(formal, actual)

        def rename_value(name: str) -> str:
            if name not in names:
                names[name] = self._create_unique_name(f"{function.name}/{name}")
            return names[name]

        arguments = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
        for node in function.node:
            instance = copy.copy(node)
            _instantiate_node(instance, rename_value, arguments)
            yield instance
        for formal, actual in outputs:
            if names[formal] != actual:  # The function returns an input, or the same value twice.
                yield helper.make_node("Identity", [names[formal]], [actual])

    def _create_unique_name(self, base_name: str) -> str:
        name = base_name
        while name in self._used_names:
            name = f"{name} ({len(self._used_names)})"
        self._used_names.add(name)
        return name


def _get_subgraphs(node: onnx.NodeProto) -> list[tuple[str, onnx.GraphProto]]:
    """Returns the name and the value of each graph attribute."""
    return [(attribute.name, attribute.g) for attribute in node.attribute if attribute.HasField("g")]


def _get_named_values(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto | onnx.TensorProto]:
    sparse_values = [tensor.values for tensor in graph.sparse_initializer]
    return [*graph.input, *graph.output, *graph.value_info, *graph.initializer, *sparse_values]


def _iterate_value_names(graph: onnx.GraphProto) -> Iterator[str]:
    yield from (value.name for value in _get_named_values(graph))
    for node in graph.node:
        yield from (*node.input, *node.output)
        for _, subgraph in _get_subgraphs(node):
            yield from _iterate_value_names(subgraph)


def _instantiate_node(
    node: onnx.NodeProto, rename_value: Callable[[str], str], arguments: Mapping[str, onnx.AttributeProto]
) -> None:
    """Renames the values, and resolves the attributes, of `node` and its subgraphs in place."""
    node.input[:] = list(map(rename_value, node.input))
    node.output[:] = list(map(rename_value, node.output))
    for _, graph in _get_subgraphs(node):
        for value in _get_named_values(graph):
            value.name = rename_value(value.name)
        for inner_node in graph.node:
            _instantiate_node(inner_node, rename_value, arguments)
    attributes = list(_resolve_attributes(node.attribute, arguments))
    node.ClearField("attribute")
    node.attribute.extend(attributes)


def _resolve_attributes(
    attributes: Sequence[onnx.AttributeProto], arguments: Mapping[str, onnx.AttributeProto]
) -> Iterator[onnx.AttributeProto]:
    """A reference to an absent argument is dropped, so the default of the node's own operator applies."""
    for attribute in attributes:
        if not attribute.ref_attr_name:
            yield attribute
        elif attribute.ref_attr_name in arguments:
            resolved = onnx.AttributeProto()
            resolved.CopyFrom(arguments[attribute.ref_attr_name])
            resolved.name = attribute.name
            yield resolved


def _parse_opsets(imports: Sequence[onnx.OperatorSetIdProto]) -> dict[str, int]:
    """A domain that is imported twice has the later version."""
    return {normalize_domain(entry.domain): entry.version for entry in sorted(imports, key=lambda entry: entry.version)}
