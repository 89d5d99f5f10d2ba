"""Converts ONNX models, and single nodes, to networks."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper

from pyconv import nn
from pyconv._planning.validation import parse_precision
from pyconv.onnx._functions import inline_functions
from pyconv.onnx._model_file import read_model
from pyconv.onnx._translator import translate_graph
from pyconv.typing import Array, Precision

# With a fixed batch size, an exporter may have written it into the constant operands of these.
_SHAPE_DEPENDENT_OPERATORS = {
    "Expand",
    "Gather",
    "GatherElements",
    "GatherND",
    "GridSample",
    "Reshape",
    "Resize",
    "RoiAlign",
    "Scatter",
    "ScatterElements",
    "ScatterND",
    "Slice",
    "Split",
    "Squeeze",
    "Tile",
    "TopK",
}


def load(model: str | os.PathLike[str] | onnx.ModelProto, *, precision: Precision = "highest") -> nn.Network:
    """Imports an ONNX model of opset 7 or later.

    The operators of `pyconv.onnx.OPERATORS` are compiled. Other standard operators run through `onnx.reference`.

    Args:
        model: The path of an .onnx file, whose external data is read from the same directory; or a model in memory.
        precision: "highest", or "high" to allow float32 about TF32's accuracy where that is faster.

    Returns:
        A network whose arguments are the model's inputs that have no initializer, in order. To override an
        initializer, use `pyconv.onnx.backend`.

    Raises:
        ValueError: The file is damaged, a node is malformed, or the model has a custom operator.

    Example:
        >>> model = onnx.parser.parse_model('<opset_import: ["": 22]> relu (float[2] x) => (y) { y = Relu(x) }')
        >>> pyconv.onnx.load(model)([-1, 2]).tolist()
        [0.0, 2.0]
    """
    parse_precision(precision)
    if not isinstance(model, onnx.ModelProto):
        model = read_model(Path(model))
    return nn.Network(convert_model(model), precision=precision)


def convert_model(model: onnx.ModelProto) -> nn.Graph:
    """Returns the graph before constant folding, with every initializer as a constant."""
    sources = inline_functions(model)
    graph = translate_graph(model.graph, sources)
    may_depend_on_batch_size = any(source.op in _SHAPE_DEPENDENT_OPERATORS for source in sources)
    if may_depend_on_batch_size or not all(node.is_native for node in graph.nodes):
        return graph
    inputs = [replace(spec, shape=(None, *spec.shape[1:])) if spec.shape else spec for spec in graph.inputs]
    return replace(graph, inputs=tuple(inputs))


def run_single_node(
    node: onnx.NodeProto, inputs: Sequence[ArrayLike], opset: int, precision: Precision = "highest"
) -> tuple[Array, ...]:
    """Runs `node` on one array for each of its non-empty input names."""
    input_names = list(filter(None, node.input))
    if len(input_names) != len(inputs):
        raise ValueError(f"this {node.op_type} node takes the inputs {input_names}, but got {len(inputs)} arrays")
    arrays = {name: np.asarray(value) for name, value in zip(input_names, inputs, strict=True)}
    formal_inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), [None] * array.ndim)
        for name, array in arrays.items()
    ]
    formal_outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    graph = helper.make_graph([node], node.op_type, formal_inputs, formal_outputs)
    versions = {domain: newest for domain, (_, newest) in onnx.defs.C.schema_version_map().items()} | {"": opset}
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid(*item) for item in versions.items()])
    results = load(model, precision=precision)(*arrays.values())
    return results if isinstance(results, tuple) else (results,)
