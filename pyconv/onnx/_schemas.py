"""What ONNX defines about a node: its schema in a given opset, and the types of its outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import onnx
from onnx import helper
from onnx.defs import OpSchema

type Opsets = Mapping[str, int]  # The version of each domain. The default domain is "".


@dataclass(frozen=True)
class VersionedNode:
    """A node with the opsets of the model, or of the local function that contains it."""

    proto: onnx.NodeProto
    opsets: Opsets
    subgraph_nodes: Mapping[str, Sequence[VersionedNode]] = field(default_factory=dict)  # By attribute name.

    @property
    def domain(self) -> str:
        return normalize_domain(self.proto.domain)

    @property
    def op(self) -> str:
        """The operator, prefixed with its domain unless that is the default one."""
        return f"{self.domain}.{self.proto.op_type}" if self.domain else self.proto.op_type

    @property
    def version(self) -> int:
        return self.opsets.get(self.domain, 0)

    def get_schema(self) -> OpSchema:
        """ONNX Runtime's tools write some operators into opsets that precede them. Those get the newest schema."""
        try:
            return onnx.defs.get_schema(self.proto.op_type, self.version, self.domain)
        except onnx.defs.SchemaError:
            return onnx.defs.get_schema(self.proto.op_type, self.domain)


def normalize_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def is_valid_node(source: VersionedNode) -> bool:
    """Returns whether the node has the inputs, outputs and attributes that its schema requires."""
    context = onnx.checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    context.opset_imports = dict(source.opsets)
    try:
        onnx.checker.check_node(source.proto, context)
    except onnx.checker.ValidationError:
        return False
    return True


def validate_input_type(source: VersionedNode, name: str, data_type: int) -> None:
    """Raises `ValueError` if the operator's schema excludes this data type for the tensor `name`."""
    type_name = _get_type_name(data_type)
    for input_name, formal in _pair_with_formals(source.proto.input, source.get_schema().inputs):
        if input_name == name and type_name not in formal.types:
            raise ValueError(
                f"{name!r} has type {type_name}, which {source.op} does not take in opset {source.version}"
            )


def run_node_inference(
    source: VersionedNode,
    input_types: Mapping[str, onnx.TypeProto],
    input_data: Mapping[str, onnx.TensorProto] | None = None,
) -> dict[str, onnx.TypeProto]:
    """Returns the output types that ONNX's shape inference finds, or none if it fails."""
    if not all(name in input_types for name in source.proto.input if name):
        return {}
    opset_imports = [helper.make_opsetid(*item) for item in source.opsets.items()]
    try:
        types = onnx.shape_inference.infer_node_outputs(
            source.get_schema(), source.proto, dict(input_types), dict(input_data or {}), opset_imports=opset_imports
        )
    except onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError:
        return {}
    return {name: value_type for name, value_type in types.items() if name and is_known_type(value_type)}


def infer_output_types(source: VersionedNode, input_types: Mapping[str, onnx.TypeProto]) -> dict[str, onnx.TypeProto]:
    """Returns the types that can be inferred, without tensor shapes.

    Most follow from the schema's type constraints. That is faster than shape inference, which some operators lack.
    """
    schema = source.get_schema()
    constraint_types = {
        formal.type_str: input_types[name]
        for name, formal in _pair_with_formals(source.proto.input, schema.inputs)
        if name in input_types
    }
    types = {}
    for name, formal in _pair_with_formals(source.proto.output, schema.outputs):
        if formal.type_str in constraint_types and formal.is_homogeneous:
            types[name] = constraint_types[formal.type_str]
        elif len(formal.types) == 1 and (tensor_type := _TENSOR_TYPES.get(min(formal.types))):
            types[name] = tensor_type
    if types.keys() >= set(filter(None, source.proto.output)):
        return types
    return {name: remove_shape(value) for name, value in run_node_inference(source, input_types).items()} | types


def is_known_type(value_type: onnx.TypeProto) -> bool:
    """Returns False for an empty type, and for a tensor without a data type."""
    return value_type.WhichOneof("value") not in (None, "tensor_type") or bool(value_type.tensor_type.elem_type)


def make_tensor_type(data_type: int) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(data_type, None)


def remove_shape(value_type: onnx.TypeProto) -> onnx.TypeProto:
    return make_tensor_type(value_type.tensor_type.elem_type) if value_type.HasField("tensor_type") else value_type


def _pair_with_formals(
    names: Sequence[str], formals: Sequence[OpSchema.FormalParameter]
) -> list[tuple[str, OpSchema.FormalParameter]]:
    """The last formal parameter may be variadic."""
    return [(name, formals[min(index, len(formals) - 1)]) for index, name in enumerate(names) if name and formals]


def _get_type_name(data_type: int) -> str:
    return f"tensor({onnx.TensorProto.DataType.Name(data_type).lower()})"


_TENSOR_TYPES = {_get_type_name(value): make_tensor_type(value) for value in helper.get_all_tensor_dtypes()}
