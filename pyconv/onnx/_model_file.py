"""Reads an .onnx file and its external data."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper


def read_model(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise ValueError(f"{path} is damaged, or is not an ONNX model: {error}") from error
    if not model.HasField("graph"):
        raise ValueError(f"{path} is damaged, or is not an ONNX model: it has no graph")
    allowed_directories = _get_allowed_directories(path)
    try:
        for tensor in filter(external_data_helper.uses_external_data, _iterate_tensors(model)):
            _load_external_data(tensor, path.parent, allowed_directories)
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        raise ValueError(f"cannot read the external data of {path}: {error}") from error
    return model


def _iterate_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    yield from _iterate_graph_tensors(model.graph)
    for function in model.functions:
        yield from _iterate_attribute_tensors(function.attribute_proto)
        yield from _iterate_attribute_tensors(attribute for node in function.node for attribute in node.attribute)


def _iterate_graph_tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    yield from (part for tensor in graph.sparse_initializer for part in (tensor.values, tensor.indices))
    yield from _iterate_attribute_tensors(attribute for node in graph.node for attribute in node.attribute)


def _iterate_attribute_tensors(attributes: Iterable[onnx.AttributeProto]) -> Iterator[onnx.TensorProto]:
    for attribute in attributes:
        if attribute.HasField("t"):
            yield attribute.t
        elif attribute.HasField("sparse_tensor"):
            yield from (attribute.sparse_tensor.values, attribute.sparse_tensor.indices)
        elif attribute.HasField("g"):
            yield from _iterate_graph_tensors(attribute.g)


def _get_allowed_directories(model_path: Path) -> list[Path]:
    """Returns the model's directory and, if the model is a symbolic link, the directory of its target.

    In the Hugging Face cache, each file of a snapshot links into `CACHE/models--NAME/blobs`. An entry there may in turn
    link into `CACHE/blobs`, which all repositories share.
    """
    directories = [model_path.parent.resolve(), model_path.resolve().parent]
    if model_path.is_symlink():
        target_directory = (model_path.parent / model_path.readlink()).parent.resolve()
        if target_directory.match("*--*/blobs"):
            directories += [target_directory, (target_directory.parent.parent / "blobs").resolve()]
    return directories


def _load_external_data(tensor: onnx.TensorProto, model_directory: Path, allowed_directories: Sequence[Path]) -> None:
    """ONNX rejects every symbolic link, so it receives the resolved path. It validates the file type and the bounds."""
    entry = next((entry for entry in reversed(tensor.external_data) if entry.key == "location"), None)
    if entry is None:
        raise ValueError(f"tensor {tensor.name!r} has no location")
    location = Path(os.path.normpath(entry.value))
    if location.anchor or ".." in location.parts:
        raise ValueError(f"location is {entry.value!r}, expected a relative path inside the model's directory")
    data_path = (model_directory / location).resolve(strict=True)
    if not any(data_path.is_relative_to(directory) for directory in allowed_directories):
        raise ValueError(f"location {entry.value!r} links to {data_path}, expected a file inside the model's directory")
    entry.value = data_path.name
    external_data_helper.load_external_data_for_tensor(tensor, str(data_path.parent))
