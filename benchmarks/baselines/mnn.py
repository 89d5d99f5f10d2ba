"""MNN's CPU backend, with models converted from ONNX."""

import subprocess
import sys
from typing import Any

import pyconv
from benchmarks.baselines.onnx_export import export_temporary_file
from benchmarks.cases.base import Case
from pyconv._benchmark.calls import Array, Call, import_optional

# `_tools` is MNN's compiled converter. Its wrappers, the `mnnconvert` command and `MNN.tools`, send usage logs.
_CONVERTER_SCRIPT = "import sys, _tools; _tools.mnnconvert(sys.argv)"


def make_call(case: Case) -> Call:
    mnn = import_optional("MNN")
    # MNN's "high" is float32. Its lower precisions allow 16-bit floats.
    config = {"backend": 0, "precision": "high", "numThread": pyconv.get_num_threads()}
    runtime = mnn.nn.create_runtime_manager((config,))
    with export_temporary_file(case) as path:
        converted_path = path.with_suffix(".mnn")
        arguments = ["-f", "ONNX", "--modelFile", path, "--MNNModel", converted_path]
        subprocess.run([sys.executable, "-c", _CONVERTER_SCRIPT, *arguments], check=True, capture_output=True)
        module = mnn.nn.load_module_from_file(str(converted_path), [], [], runtime_manager=runtime, shape_mutable=False)
    x = case.make_inputs()[0]
    variable = mnn.expr.const(x, list(x.shape), mnn.expr.NCHW)

    def infer() -> tuple[Any, ...]:
        """Returns the output array, and the objects that own the memory behind it and behind `variable`."""
        y = mnn.expr.convert(module.forward([variable])[0], mnn.expr.NCHW)
        return y.read(), y, x, runtime

    def to_arrays(result: tuple[Any, ...]) -> list[Array]:
        y = result[0].copy()
        return [y[..., 0] if x.ndim == 3 and y.ndim == 4 else y]  # MNN runs a 1-D convolution as a 2-D one.

    return Call(infer, to_arrays)
