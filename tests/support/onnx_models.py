"""Helpers for the ONNX tests. Import this module after `pytest.importorskip("onnx")`."""

import numpy as np
import onnx
import pytest

import pyconv.onnx

from support.networks import assert_output_close


def parse_model_text(text, opset=22, **constants):
    imports = f'"": {opset}, "ai.onnx.ml": 3, "com.microsoft": 1, "custom": 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> {text}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in constants.items())
    return model


def run_onnx_runtime(model, **inputs):
    """Returns the model's first output."""
    return create_session(model).run(None, inputs)[0]


def assert_matches_onnx_runtime(model, *inputs, net=None, tolerance=1e-5):
    """Compares every output of `net`, by default the imported `model`. Returns that network."""
    net = net or pyconv.onnx.load(model)
    feeds = {spec.name: value for spec, value in zip(net.graph.inputs, inputs, strict=True)}
    outputs = net(*inputs)
    expected_outputs = create_session(model).run(None, feeds)
    for actual, expected in zip(outputs if isinstance(outputs, tuple) else [outputs], expected_outputs, strict=True):
        if isinstance(expected, list):
            np.testing.assert_equal(actual, expected)
        elif expected.dtype.kind == "f":
            assert actual.dtype == expected.dtype
            assert_output_close(actual, expected, tolerance)
        else:
            np.testing.assert_array_equal(actual, expected, strict=True)
    return net


def get_fallback_operators(net):
    return [node.op for node in net.graph.nodes if not node.is_native]


def create_session(model):
    """Graph optimizations are off, since those for quantized models change the rounding."""
    runtime = pytest.importorskip("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return runtime.InferenceSession(model.SerializeToString(), options)
