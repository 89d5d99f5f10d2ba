"""Converts a case to an ONNX model, the input format of the inference engines."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.cases.base import Case
from benchmarks.cases.layers import Conv, Pool, Transposed
from benchmarks.cases.networks import TorchModel, export_onnx
from pyconv._benchmark.calls import UnsupportedError, import_optional


def export_model(case: Case) -> bytes:
    """Returns the serialized model. Its input is named "x"."""
    if case.compute_dtype != "float32":
        raise UnsupportedError(f"the case computes in {case.compute_dtype}, and the engines in float32")
    onnx = import_optional("onnx")
    if isinstance(case, TorchModel):
        return export_onnx(case)
    helper = onnx.helper
    parameters = dict(zip("wb", case.make_inputs()[1:], strict=False))
    operator, attributes = _describe_operator(case)
    graph = helper.make_graph(
        nodes=[helper.make_node(operator, ["x", *parameters], ["y"], **attributes)],
        name="case",
        inputs=[helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, case.shape)],
        outputs=[helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, case.output_shape)],
        initializer=[onnx.numpy_helper.from_array(array, name) for name, array in parameters.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()


@contextmanager
def export_temporary_file(case: Case) -> Iterator[Path]:
    """Yields the path of the model, in a temporary directory of its own."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "case.onnx")
        path.write_bytes(export_model(case))
        yield path


def _describe_operator(case: Conv | Transposed | Pool) -> tuple[str, dict[str, Any]]:
    """Returns the ONNX operator's name and attributes."""
    window = {"strides": [case.stride] * case.rank, "pads": [case.padding] * 2 * case.rank}
    if isinstance(case, Pool):
        window["kernel_shape"] = [case.size] * case.rank
        return {"max": ("MaxPool", window), "avg": ("AveragePool", window | {"count_include_pad": 1})}[case.operation]
    window |= {"kernel_shape": case.kernel_shape, "group": case.groups}
    if isinstance(case, Transposed):
        return "ConvTranspose", window
    return "Conv", window | {"dilations": [case.dilation] * case.rank}
