"""Translates an ONNX graph, and selects for each node what runs it: a native operator, or a fallback node."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import onnx
from onnx import TensorProto, helper

from pyconv import nn
from pyconv.nn._ops import validate_nodes
from pyconv.nn._ops.core import CHANNELS_LAST_LAYOUTS
from pyconv.nn.graph import is_native_array, is_native_dtype, widen_custom_float
from pyconv.onnx._control_flow import CONTROL_FLOW_OPERATORS, ControlFlowNode, Subgraph
from pyconv.onnx._decompositions import DECOMPOSITIONS, decompose_node
from pyconv.onnx._fallback import ReferenceNode
from pyconv.onnx._opsets import UPGRADED_OPERATORS, convert_constant_node, upgrade_node, validate_opset
from pyconv.onnx._schemas import (
    VersionedNode,
    infer_output_types,
    is_known_type,
    is_valid_node,
    make_tensor_type,
    remove_shape,
    validate_input_type,
)
from pyconv.onnx._tensors import (
    convert_attributes,
    convert_sparse_tensor,
    convert_tensor,
    get_numpy_dtype,
    get_tensor_dtype,
)
from pyconv.typing import Array

_NATIVE_OPERATORS = {*filter(onnx.defs.has, nn.OPERATORS), *UPGRADED_OPERATORS}
OPERATORS = tuple(sorted({*_NATIVE_OPERATORS, *filter(onnx.defs.has, DECOMPOSITIONS), "CastLike", "Constant"}))


class _ValueInfo(NamedTuple):
    """What is known about a value at load time."""

    type: onnx.TypeProto | None = None  # Without a tensor's shape.
    # Whether native operators can read it. That includes bfloat16 and smaller floats that were widened to float32.
    is_native: bool = True
    rank: int | None = None  # Only of constants and graph inputs.


def translate_graph(graph: onnx.GraphProto, sources: Sequence[VersionedNode]) -> nn.Graph:
    """Returns the graph before constant folding. `sources` are its nodes, with the local functions inlined."""
    unknown_ops = {
        source.op
        for source in _iterate_nodes(sources)
        if source.op not in DECOMPOSITIONS and not onnx.defs.has(source.proto.op_type, source.domain)
    }
    if unknown_ops:
        raise ValueError(f"the model uses operators that pyconv does not support: {', '.join(sorted(unknown_ops))}")
    translator = _GraphTranslator(graph, outer_values={})
    inputs = [convert_input(value) for value in graph.input if value.name not in translator.constants]
    return translator.translate_nodes(sources, inputs)


def convert_input(value: onnx.ValueInfoProto) -> nn.Input:
    if value.type.WhichOneof("value") in ("map_type", "optional_type", "sequence_type"):
        return nn.Input(value.name, dtype=None)
    tensor_type = value.type.tensor_type
    dtype = get_numpy_dtype(value.name, tensor_type.elem_type)
    shape = tuple(axis.dim_value if axis.dim_value > 0 else None for axis in tensor_type.shape.dim)
    return nn.Input(value.name, shape=shape if tensor_type.HasField("shape") else None, dtype=dtype.name)


def _iterate_nodes(sources: Sequence[VersionedNode]) -> Iterator[VersionedNode]:
    for source in sources:
        yield source
        for subgraph_sources in source.subgraph_nodes.values():
            yield from _iterate_nodes(subgraph_sources)


def _describe_value(name: str, value_type: onnx.TypeProto | None) -> _ValueInfo:
    """A value of unknown type is not native, since the reference takes any value."""
    if value_type is None or not is_known_type(value_type):
        return _ValueInfo(is_native=False)
    dtype = get_tensor_dtype(name, value_type)
    rank = len(value_type.tensor_type.shape.dim) if value_type.tensor_type.HasField("shape") else None
    return _ValueInfo(remove_shape(value_type), is_native=dtype is not None and is_native_dtype(dtype), rank=rank)


class _GraphTranslator:
    """The state of one graph's translation. A subgraph has its own."""

    def __init__(self, graph: onnx.GraphProto, outer_values: Mapping[str, _ValueInfo]) -> None:
        self.constants: dict[str, Array] = {}
        self.values = {**outer_values, **{value.name: _describe_value(value.name, value.type) for value in graph.input}}
        self._nodes: list[nn.Node] = []
        self._output_names = tuple(value.name for value in graph.output)
        self._declared_types = {value.name: value.type for value in (*graph.value_info, *graph.output)}
        for tensor in graph.initializer:
            self._add_constant(tensor.name, convert_tensor(tensor))
        for sparse_tensor in graph.sparse_initializer:
            self._add_constant(sparse_tensor.values.name, convert_sparse_tensor(sparse_tensor))

    def translate_nodes(self, sources: Sequence[VersionedNode], inputs: Sequence[nn.Input]) -> nn.Graph:
        for source in sources:
            validate_opset(source)
            self._add_node(source)
        return nn.Graph(tuple(inputs), tuple(self._nodes), self._output_names, self.constants)

    def _get_value(self, name: str) -> _ValueInfo:
        """`Graph.validate` reports an undefined name later."""
        return self.values.get(name, _ValueInfo())

    def _add_constant(self, name: str, array: Array) -> None:
        self.constants[name] = widen_custom_float(array)
        value_type = make_tensor_type(helper.np_dtype_to_tensor_dtype(array.dtype))
        self.values[name] = _ValueInfo(value_type, is_native=is_native_array(self.constants[name]), rank=array.ndim)

    def _add_node(self, source: VersionedNode) -> None:
        source = self._normalize_node(source)
        if source.op == "Constant":
            self._add_constant(source.proto.output[0], convert_constant_node(source.proto))
        elif source.op in DECOMPOSITIONS:
            for part in decompose_node(source):
                self._add_node(part)
        elif source.op in CONTROL_FLOW_OPERATORS:
            self._add_control_flow_node(source)
        else:
            input_types = {name: known for name in source.proto.input if (known := self._get_value(name).type)}
            output_types = infer_output_types(source, input_types)
            if not self._add_native_node(source, output_types):
                self._add_reference_node(source, input_types, output_types)

    def _normalize_node(self, source: VersionedNode) -> VersionedNode:
        """Returns a copy whose first output has a name. A `CastLike` becomes a `Cast`, which folds on a constant."""
        if not any(source.proto.output):
            raise ValueError(f"a {source.op} node has no outputs")
        proto = onnx.NodeProto()
        proto.CopyFrom(source.proto)  # A part of the model would keep all of it in memory.
        proto.domain = source.domain
        while not proto.output[-1]:
            proto.output.pop()
        proto.output[0] = proto.output[0] or f"{proto.output[-1]}:unused"
        if source.op == "CastLike" and len(proto.input) == 2 and (data_type := self._get_data_type(proto.input[1])):
            proto.op_type = "Cast"
            proto.input.pop()
            proto.attribute.append(helper.make_attribute("to", data_type))
        return replace(source, proto=proto)

    def _get_data_type(self, name: str) -> int:
        """Returns 0 unless the value is a tensor of a known type."""
        value_type = self._get_value(name).type
        return value_type.tensor_type.elem_type if value_type else 0

    def _add_native_node(self, source: VersionedNode, output_types: Mapping[str, onnx.TypeProto]) -> bool:
        """Returns whether native operators serve the node, with its dtypes and attributes."""
        if source.op not in _NATIVE_OPERATORS or not self._has_native_operands(source, output_types):
            return False
        constants: dict[str, Array] = {}
        nodes = upgrade_node(source, constants)
        try:
            validate_nodes(nodes)
        except ValueError:
            if output_types and is_valid_node(source):
                return False
            raise
        if not all(map(is_native_array, constants.values())):
            return False
        self._nodes += nodes
        self.constants |= constants
        self.values |= {name: _ValueInfo(output_types.get(name)) for name in source.proto.output if name}
        return True

    def _has_native_operands(self, source: VersionedNode, output_types: Mapping[str, onnx.TypeProto]) -> bool:
        inputs = [self._get_value(name) for name in source.proto.input if name]
        if not all(value.is_native for value in inputs):
            return False
        if source.op == "QuantizeLinear":  # A widened zero point would hide an output type such as float8.
            return all(_describe_value(*output).is_native for output in output_types.items())
        if source.op in ("Conv", "ConvTranspose") or source.op.endswith("Pool"):
            ranks = [len(item.ints) + 2 for item in source.proto.attribute if item.name == "kernel_shape"]
            ranks += [value.rank for value in inputs if value.rank]
            return max(ranks, default=0) <= max(CHANNELS_LAST_LAYOUTS)
        return True

    def _add_reference_node(
        self,
        source: VersionedNode,
        input_types: Mapping[str, onnx.TypeProto],
        output_types: Mapping[str, onnx.TypeProto],
    ) -> None:
        proto = source.proto
        for name in proto.input:
            if not self._get_value(name).is_native and (data_type := self._get_data_type(name)):
                validate_input_type(source, name, data_type)
        types: dict[str, onnx.TypeProto | None] = {name: input_types.get(name) for name in proto.input}
        for name in filter(None, proto.output):
            types[name] = output_types.get(name) or self._declared_types.get(name)
            self.values[name] = _describe_value(name, types[name])
        dtypes = {name: get_tensor_dtype(name, value_type) for name, value_type in types.items()}
        self._nodes.append(
            ReferenceNode(source.op, tuple(proto.input), tuple(proto.output), source=source, dtypes=dtypes)
        )

    def _add_control_flow_node(self, source: VersionedNode) -> None:
        proto = source.proto
        attributes = convert_attributes(proto)
        expected_names = {"then_branch", "else_branch"} if source.op == "If" else {"body"}
        if source.subgraph_nodes.keys() != expected_names:
            raise ValueError(f"{source.op} node {proto.output[0]!r} needs the subgraphs {sorted(expected_names)}")
        subgraphs = {
            name: self._translate_subgraph(attributes.pop(name), sources, self._infer_formal_inputs(source))
            for name, sources in source.subgraph_nodes.items()
        }
        output_types = next(iter(subgraphs.values())).output_types
        if source.op == "Loop":
            output_types = output_types[1:]  # Without the condition.
        for name, value_type in zip(proto.output, output_types, strict=False):
            if source.op == "SequenceMap":
                value_type = helper.make_sequence_type_proto(value_type)
            self.values[name] = _describe_value(name, remove_shape(value_type))
        captured_names = dict.fromkeys(name for subgraph in subgraphs.values() for name in subgraph.captured_names)
        node = ControlFlowNode(
            source.op,
            (*proto.input, *captured_names),
            tuple(proto.output),
            attributes,
            subgraphs=subgraphs,
            operand_count=len(proto.input),
            version=source.version,
        )
        self._nodes.append(node)

    def _infer_formal_inputs(self, source: VersionedNode) -> list[onnx.TypeProto | None]:
        """Returns the types of a subgraph's inputs, which it need not declare."""
        types = [self._get_value(name).type for name in source.proto.input]
        match source.op:
            case "Loop":
                return [make_tensor_type(TensorProto.INT64), make_tensor_type(TensorProto.BOOL), *types[2:]]
            case "Scan":
                return types[1:] if source.version < 9 else types  # Opset 8 starts with the sequence lengths.
            case "SequenceMap":
                return [
                    item.sequence_type.elem_type if item and item.HasField("sequence_type") else item for item in types
                ]
            case _:
                return []

    def _translate_subgraph(
        self, graph: onnx.GraphProto, sources: Sequence[VersionedNode], input_types: Sequence[onnx.TypeProto | None]
    ) -> Subgraph:
        translator = _GraphTranslator(graph, outer_values=self.values)
        formal_inputs = [value for value in graph.input if value.name not in translator.constants]
        if len(formal_inputs) != len(input_types):
            raise ValueError(f"subgraph {graph.name!r} has {len(formal_inputs)} inputs, expected {len(input_types)}")
        for value, value_type in zip(formal_inputs, input_types, strict=True):
            if not is_known_type(value.type):
                translator.values[value.name] = _describe_value(value.name, value_type and remove_shape(value_type))
        subgraph = translator.translate_nodes(sources, [nn.Input(value.name, dtype=None) for value in formal_inputs])

        local_names = {"", *subgraph.constants, *(spec.name for spec in subgraph.inputs)}
        local_names.update(name for node in subgraph.nodes for name in node.outputs)
        used_names = dict.fromkeys([*(name for node in subgraph.nodes for name in node.inputs), *subgraph.outputs])
        output_types = []
        for value in graph.output:
            inferred_type = translator._get_value(value.name).type or onnx.TypeProto()
            output_types.append(copy.copy(value.type if is_known_type(value.type) else inferred_type))
        return Subgraph(subgraph, tuple(name for name in used_names if name not in local_names), tuple(output_types))
