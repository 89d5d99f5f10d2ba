"""The saved network format, which docs/networks.md specifies. Every later release must read what this one writes."""

import inspect
import json
import math
import os
import reprlib
import zipfile
from collections.abc import Mapping
from dataclasses import asdict
from types import NoneType
from typing import Any

import numpy as np

from pyconv._files import write_atomically
from pyconv.nn._ops import OPERATORS
from pyconv.nn.graph import Array, Graph, Input, Node, find_non_native_values

FORMAT_VERSION = 1

# An attribute has the same type in every operator. Any other attribute is an integer.
_STRING_ATTRIBUTES = frozenset(
    {
        "approximate",
        "auto_pad",
        "coordinate_transformation_mode",
        "keep_aspect_ratio_policy",
        "mode",
        "nearest_mode",
        "padding_mode",
        "reduction",
        "round_mode",
    }
)
_FLOAT_ATTRIBUTES = frozenset(
    {
        "alpha",
        "beta",
        "bias",
        "cubic_coeff_a",
        "epsilon",
        "extrapolation_value",
        "gamma",
        "momentum",
        "spatial_scale",
        "p",
    }
)
_LIST_ATTRIBUTES = frozenset(
    {"axes", "dilations", "kernel_shape", "output_padding", "output_shape", "output_size", "pads", "perm", "strides"}
)


def write_graph(graph: Graph, path: str | os.PathLike[str]) -> None:
    _validate_saveable(graph)
    description = {
        "inputs": [asdict(spec) for spec in graph.inputs],
        "outputs": graph.outputs,
        "constants": list(graph.constants),
        "nodes": [asdict(node) for node in graph.nodes],
    }
    text = json.dumps(description, default=lambda number: number.tolist())  # Attributes may be NumPy scalars.
    entries: dict[str, Any] = {"pyconv_format": FORMAT_VERSION, "graph": np.frombuffer(text.encode(), np.uint8)}
    entries |= {f"constant_{index}": array for index, array in enumerate(graph.constants.values())}
    with write_atomically(path) as stream:
        np.savez(stream, **entries)


def _validate_saveable(graph: Graph) -> None:
    """A saved network runs without the `onnx` package."""
    if nodes := [str(node) for node in graph.nodes if not node.is_native]:
        raise ValueError(f"cannot save nodes that have no native operator: {', '.join(nodes)}; keep the ONNX file")
    if names := find_non_native_values(graph):
        raise ValueError(f"cannot save the values {names}, which are not NumPy booleans, integers or floats")


def read_graph(path: str | os.PathLike[str]) -> Graph:
    """Checks the type of every field. `Network` checks the operators and the names that they read."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                version = _read_entry(archive, "pyconv_format").tolist()
                if type(version) is not int or version < 1:
                    raise ValueError(f"pyconv_format is {reprlib.repr(version)}, expected a positive integer")
                if version <= FORMAT_VERSION:
                    return _parse_archive(archive)
        except MemoryError:
            raise
        except Exception as error:  # A corrupt archive raises anything from EOFError to NotImplementedError.
            raise ValueError(f"{path} is damaged, or is not a saved pyconv network: {error}") from error
    raise ValueError(f"{path} has format version {version}, newer than this pyconv's {FORMAT_VERSION}; upgrade pyconv")


def _parse_archive(archive: zipfile.ZipFile) -> Graph:
    description = json.loads(_read_entry(archive, "graph").tobytes())
    constant_names = _get_list(description, "constants", str)
    if len(set(constant_names)) < len(constant_names):
        raise ValueError("'constants' contains a name twice")
    graph = Graph(
        inputs=tuple(map(_parse_input, _get_list(description, "inputs", dict))),
        nodes=tuple(map(_parse_node, _get_list(description, "nodes", dict))),
        outputs=_get_list(description, "outputs", str),
        constants={name: _read_entry(archive, f"constant_{index}") for index, name in enumerate(constant_names)},
    )
    if names := find_non_native_values(graph):
        raise ValueError(f"{names[0]!r} has an unsupported type, expected a built-in NumPy boolean, integer or float")
    return graph


def _parse_input(fields: dict[str, Any]) -> Input:
    shape = None if _get_field(fields, "shape", list, NoneType) is None else _get_list(fields, "shape", int, NoneType)
    if any(size is not None and size < 0 for size in shape or ()):
        raise ValueError(f"'shape' is {shape}, expected non-negative sizes")
    dtype = _get_field(fields, "dtype", str)
    np.dtype(dtype)  # Raises for an unknown name.
    return Input(_get_field(fields, "name", str), shape=shape, dtype=dtype)


def _parse_node(fields: dict[str, Any]) -> Node:
    op = _get_field(fields, "op", str)
    attributes = _get_field(fields, "attributes", dict)
    if operator := OPERATORS.get(op):
        defaults = inspect.getfullargspec(operator.function).kwonlydefaults or {}
        optional_names = _LIST_ATTRIBUTES.union(name for name, default in defaults.items() if default is None)
        for name in sorted(operator.attribute_names.intersection(attributes)):
            if attributes[name] is not None or name not in optional_names:
                attributes[name] = _parse_attribute(attributes, name)
    inputs = _get_list(fields, "inputs", str)
    outputs = _get_list(fields, "outputs", str)
    if not any(outputs[:1]):
        raise ValueError(f"a {op} node has no outputs")
    return Node(op, inputs=inputs, outputs=outputs, attributes=attributes)


def _parse_attribute(attributes: Mapping[str, Any], name: str) -> Any:
    if name in _LIST_ATTRIBUTES:
        return list(_get_list(attributes, name, int))
    if name in _STRING_ATTRIBUTES:
        return _get_field(attributes, name, str)
    if name in _FLOAT_ATTRIBUTES:
        return float(_get_field(attributes, name, float, int))
    return int(_get_field(attributes, name, int, bool))


def _get_field(fields: Mapping[str, Any], key: str, *types: type) -> Any:
    if key not in fields:
        raise ValueError(f"{key!r} is missing")
    return _validate_type(fields[key], types, description=repr(key))


def _get_list(fields: Mapping[str, Any], key: str, *item_types: type) -> tuple[Any, ...]:
    items = _get_field(fields, key, list)
    return tuple(_validate_type(item, item_types, description=f"an item of {key!r}") for item in items)


def _validate_type(value: Any, types: tuple[type, ...], *, description: str) -> Any:
    if type(value) not in types:
        expected = " or ".join(expected_type.__name__ for expected_type in types)
        raise ValueError(f"{description} is {reprlib.repr(value)}, expected {expected}")
    return value


def _read_entry(archive: zipfile.ZipFile, name: str) -> Array:
    info = archive.getinfo(f"{name}.npy")
    with archive.open(info) as member:
        is_version_1 = np.lib.format.read_magic(member) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
        shape, _, dtype = read_header(member)
        # With too large a shape, NumPy raises MemoryError. With too small a one, it stops before zipfile's CRC check.
        if member.tell() + math.prod(shape) * dtype.itemsize != info.file_size:
            raise ValueError(f"entry {name!r} has {info.file_size} bytes, which does not match its shape {shape}")
        member.seek(0)
        array: Array = np.lib.format.read_array(member, allow_pickle=False)
    return array.astype(array.dtype.newbyteorder("="), copy=False)
