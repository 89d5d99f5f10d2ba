"""The `precision` of `pyconv.onnx.load` and of the ONNX backend."""

import numpy as np
import pytest

from support.assertions import assert_equal
from support.precision import CHANNEL_COUNT, assert_honors_precision, assert_rejects_invalid_precisions
from support.random_data import random_integers, random_normal

onnx = pytest.importorskip("onnx")

import pyconv.onnx  # noqa: E402
from pyconv.onnx import backend  # noqa: E402

from support.onnx_models import parse_model_text  # noqa: E402

X = random_normal((1, CHANNEL_COUNT, 12, 16))
W = random_normal((CHANNEL_COUNT, CHANNEL_COUNT, 1, 1))
X_TYPE = f"float{list(X.shape)}"
MODEL = parse_model_text(f"g ({X_TYPE} x) => (float[] y) {{ y = Conv(x, w) }}", w=W)
BRANCHES = """{
    y = If(flag) <
        then_branch = a () => (float[] r) { r = Conv(x, w) },
        else_branch = b () => (float[] r) { r = Identity(x) }
    >
}"""


def test_load_honors_precision():
    assert_honors_precision(lambda **options: pyconv.onnx.load(MODEL, **options)(X))


def test_subgraph_honors_precision():
    model = parse_model_text(f"g ({X_TYPE} x, bool flag) => (float[] y) {BRANCHES}", w=W)
    assert_honors_precision(lambda **options: pyconv.onnx.load(model, **options)(X, True))


def test_backend_honors_precision():
    node = onnx.helper.make_node("Conv", ["x", "w"], ["y"])
    assert_honors_precision(lambda **options: backend.run_model(MODEL, X, **options)[0])
    assert_honors_precision(lambda **options: backend.run_node(node, [X, W], **options)[0])


@pytest.mark.parametrize("inputs", [{"x": X}, {"x": X, "w": -W}], ids=["initializer", "override"])
def test_overridable_model_honors_precision(inputs):
    model = parse_model_text(f"g ({X_TYPE} x, float{list(W.shape)} w) => (float[] y) {{ y = Conv(x, w) }}", w=W)
    assert_honors_precision(lambda **options: backend.prepare(model, **options).run(inputs)[0])


def test_integer_convolution_stays_exact():
    node = onnx.helper.make_node("ConvInteger", ["x", "w"], ["y"])
    inputs = [random_integers(array.shape, np.uint8) for array in (X, W)]
    assert_equal(backend.run_node(node, inputs, precision="high")[0], backend.run_node(node, inputs)[0])


def test_invalid_precision_raises_before_reading_file(tmp_path):
    assert_rejects_invalid_precisions(pyconv.onnx.load, tmp_path / "missing.onnx")
    assert_rejects_invalid_precisions(backend.prepare, MODEL)
