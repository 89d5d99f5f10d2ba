"""Translates ONNX nodes of any supported opset to nodes with the semantics of the newest opset."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from pyconv import nn
from pyconv.nn.graph import widen_custom_float
from pyconv.onnx._schemas import VersionedNode
from pyconv.onnx._tensors import convert_attributes
from pyconv.typing import Array

UPGRADED_OPERATORS = ("ConstantOfShape", "Scatter", "Upsample")  # These have no native operator of the same name.

_MIN_OPSET = 7  # Earlier opsets have different broadcasting rules.
_FLOAT_ATTRIBUTES = {"max", "min", "ratio", "scales", "value", "value_float", "value_floats"}
# Attributes that later opsets replaced with inputs, in the order of those inputs.
_ATTRIBUTES_MOVED_TO_INPUTS = {
    "Clip": ("min", "max"),
    "Dropout": ("ratio",),
    "Pad": ("pads", "value"),
    "Slice": ("starts", "ends", "axes"),
    "Split": ("split",),
    "Squeeze": ("axes",),
    "TopK": ("k",),
    "Unsqueeze": ("axes",),
    "Upsample": ("scales",),
    **{name: ("axes",) for name in nn.OPERATORS if name.startswith("Reduce")},
}


def validate_opset(source: VersionedNode) -> None:
    """An earlier opset is accepted for an operator that has not changed since."""
    if source.domain or source.version >= _MIN_OPSET:
        return
    if source.version < onnx.defs.get_schema(source.op).since_version:
        raise ValueError(
            f"the model has opset {source.version}, expected {_MIN_OPSET} or later; "
            "upgrade it with onnx.version_converter"
        )


def convert_constant_node(proto: onnx.NodeProto) -> Array:
    attributes = convert_attributes(proto)
    if len(attributes) != 1 or not attributes.keys() <= onnx.defs.get_schema("Constant").attributes.keys():
        raise ValueError(f"Constant node {proto.output[0]!r} has attributes {list(attributes)}, expected one value")
    return _convert_to_constant(*attributes.popitem())


def upgrade_node(source: VersionedNode, constants: dict[str, Array]) -> list[nn.Node]:
    """Returns the equivalent native nodes, and adds the constants that they need to `constants`."""
    return list(_upgrade_parsed_node(_parse_node(source.proto, constants), source.version, constants))


def _parse_node(proto: onnx.NodeProto, constants: dict[str, Array]) -> nn.Node:
    inputs = list(proto.input)
    attributes = convert_attributes(proto)
    moved_keys = _ATTRIBUTES_MOVED_TO_INPUTS.get(proto.op_type, ())
    if attributes.keys() & moved_keys:
        for key in moved_keys:
            name = f"{proto.output[0]}:{key}" if key in attributes else ""
            if name:
                constants[name] = _convert_to_constant(key, attributes.pop(key))
            inputs.append(name)
    return nn.Node(proto.op_type, tuple(inputs), tuple(proto.output), attributes)


def _convert_to_constant(key: str, attribute: Any) -> Array:
    """Attributes other than tensors are strings, float32 or int64. An empty list has only `key` to tell which."""
    if isinstance(attribute, np.ndarray):
        return attribute
    if key.startswith("value_string"):
        return np.array(attribute, object)
    return np.array(attribute, np.float32 if key in _FLOAT_ATTRIBUTES else np.int64)


def _upgrade_parsed_node(node: nn.Node, opset: int, constants: dict[str, Array]) -> Iterator[nn.Node]:
    attributes = dict(node.attributes)
    name = node.name
    match node.op:
        case "ConstantOfShape":
            constants[f"{name}:value"] = widen_custom_float(attributes.get("value", np.zeros(1, np.float32))).reshape(
                ()
            )
            yield nn.Node("Expand", (f"{name}:value", *node.inputs), node.outputs)
        case "Resize" if opset < 11 and attributes.get("mode", "nearest") == "nearest":
            yield from _upgrade_nearest_resize(node, constants)
        case "Upsample" | "Resize" if node.op == "Upsample" or opset < 11:
            attributes |= {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            yield nn.Node("Resize", (*node.inputs[:1], "", *node.inputs[1:]), node.outputs, attributes)
        case "Softmax" | "LogSoftmax" | "Hardmax" if opset < 13:  # These normalize over all axes from `axis` on.
            yield nn.Node("Flatten", node.inputs, (f"{name}:flat",), {"axis": attributes.get("axis", 1)})
            yield from _apply_to_flat_input(node, node.op, ())
        case "BatchNormalization" if "spatial" in attributes:
            if attributes.pop("spatial"):
                yield replace(node, attributes=attributes)
                return
            # The parameters have a value for each channel and pixel.
            constants[f"{name}:vector"] = np.array([-1])
            parameters = [f"{name}:parameter{index}" for index in range(len(node.inputs) - 1)]
            for source, parameter in zip(node.inputs[1:], parameters, strict=True):
                yield nn.Node("Reshape", (source, f"{name}:vector"), (parameter,))
            yield nn.Node("Flatten", node.inputs[:1], (f"{name}:flat",))
            yield from _apply_to_flat_input(node, node.op, parameters, **attributes)
        case "GridSample" if attributes.get("mode") in ("bilinear", "bicubic"):  # The names before opset 20.
            yield replace(node, attributes=attributes | {"mode": attributes["mode"].removeprefix("bi")})
        case "RoiAlign" if opset < 16:
            yield replace(node, attributes={"coordinate_transformation_mode": "output_half_pixel"} | attributes)
        case "Scatter":
            yield replace(node, op="ScatterElements")
        case "GroupNormalization" if opset < 21 and "num_groups" in attributes:
            # The scale and the bias have a value for each group.
            constants[f"{name}:groups"] = np.array([0, attributes.pop("num_groups"), -1])
            yield nn.Node("Reshape", (*node.inputs[:1], f"{name}:groups"), (f"{name}:flat",))
            yield from _apply_to_flat_input(node, "InstanceNormalization", node.inputs[1:], **attributes)
        case _:
            yield node


def _apply_to_flat_input(node: nn.Node, op: str, operands: Sequence[str], /, **attributes: Any) -> Iterator[nn.Node]:
    """Applies `op` to the value "NAME:flat", and restores the shape of the node's first input."""
    name = node.name
    yield nn.Node(op, (f"{name}:flat", *operands), (f"{name}:normalized",), attributes)
    yield nn.Node("Shape", node.inputs[:1], (f"{name}:shape",))
    yield nn.Node("Reshape", (f"{name}:normalized", f"{name}:shape"), node.outputs, {"allowzero": 1})


def _upgrade_nearest_resize(node: nn.Node, constants: dict[str, Array]) -> Iterator[nn.Node]:
    """Opset 10 rounds coordinates up on axes that shrink, and down on the others, so it takes two newer nodes."""
    if len(node.inputs) != 2:
        raise ValueError(f"{node} has {len(node.inputs)} inputs, expected 2 in opset 10")
    x, scales = node.inputs
    name = node.name
    attributes = {**node.attributes, "coordinate_transformation_mode": "asymmetric"}
    constants[f"{name}:one"] = np.ones((), np.float32)
    yield nn.Node("Min", (scales, f"{name}:one"), (f"{name}:down_scales",))
    yield nn.Node("Max", (scales, f"{name}:one"), (f"{name}:up_scales",))
    yield nn.Node("Resize", (x, "", f"{name}:down_scales"), (f"{name}:down",), attributes | {"nearest_mode": "ceil"})
    yield nn.Node(
        "Resize", (f"{name}:down", "", f"{name}:up_scales"), node.outputs, attributes | {"nearest_mode": "floor"}
    )
