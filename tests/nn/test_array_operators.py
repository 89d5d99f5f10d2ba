"""The operators that use the array kernels: the steps that they emit, and their results against NumPy."""

import numpy as np
import pytest

from pyconv.nn._compiler.program import compile_graph
from pyconv.nn._ir.layout import get_channels_last_order
from pyconv.nn._ir.tensor import Tensor

from support.assertions import assert_close, assert_equal
from support.networks import assert_output_close, copy_channels_last
from support.traced_graphs import Trace

SHAPE = (2, 12, 5, 7)
SCALE, BIAS = np.random.default_rng(0).uniform(0.5, 2, (2, 12))
GATE = np.random.default_rng(1).uniform(-1, 1, (2, 12, 1, 1))


def list_step_operators(net, x):
    """Also asserts that every step runs in C. The input is channels-last."""
    tensor = Tensor.empty(x.shape, x.dtype, get_channels_last_order(x.ndim))
    program = compile_graph(net.graph, {"x": tensor}, layer_cache={})
    assert not program.uses_numpy
    return [" ".join(program.nodes[name].op for name in step.node_names) for step in program.steps]


def normalize(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def apply_channel_norm(x):
    return x.transpose(0, 2, 3, 1).apply("LayerNormalization", SCALE, BIAS).transpose(0, 3, 1, 2)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("build", "compute", "expected_steps"),
    [
        (lambda x: (x + x).apply("Relu"), lambda x: np.maximum(0, 2 * x), ["Add Relu"]),
        (lambda x: (x / GATE).apply("Tanh").apply("Relu"), lambda x: np.tanh(x / GATE).clip(0), ["Div Tanh", "Relu"]),
        (lambda x: x * GATE + x, lambda x: x * GATE + x, ["Mul Add"]),
        (lambda x: (x - GATE) * x, lambda x: (x - GATE) * x, ["Sub Mul"]),
        (lambda x: ((GATE - x) * 3.0 + x).apply("Tanh"), lambda x: np.tanh((GATE - x) * 3 + x), ["Sub Mul Add Tanh"]),
        (lambda x: (x * GATE + x) + x, lambda x: x * GATE + 2 * x, ["Mul Add", "Add"]),
        (lambda x: (y := x * GATE) + y, lambda x: 2 * x * GATE, ["Mul", "Add"]),
        (lambda x: (y := x + GATE).apply("Relu") / y, lambda x: x + GATE > 0, ["Add", "Relu", "Div"]),
        (
            lambda x: apply_channel_norm(x).apply("Tanh"),
            lambda x: np.tanh(normalize(x, 1) * SCALE[:, None, None] + BIAS[:, None, None]),
            ["LayerNormalization Tanh"],
        ),
        (
            lambda x: x.apply("InstanceNormalization", SCALE, BIAS).apply("Relu"),
            lambda x: np.maximum(0, normalize(x, (2, 3)) * SCALE[:, None, None] + BIAS[:, None, None]),
            ["InstanceNormalization", "InstanceNormalization Relu"],
        ),
    ],
)
def test_elementwise_steps_are_merged(build, compute, expected_steps, dtype):
    trace = Trace(SHAPE, dtype)
    net = trace.build_network(build(trace.x))
    x = trace.x.value
    assert list_step_operators(net, x) == expected_steps
    for argument in x, copy_channels_last(x):
        assert_close(net(argument), compute(x.astype(np.float64)))


def test_graph_output_is_stored_before_its_activation():
    trace = Trace(SHAPE)
    total = trace.x + GATE
    actual_total, activated = trace.build_network(total, total.apply("Relu"))(trace.x.value)
    assert_equal(actual_total, trace.x.value + GATE.astype(np.float32))
    assert_equal(activated, np.maximum(0, actual_total))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("axis", range(4))
def test_layer_norm_of_trailing_axes(axis, dtype):
    trace = Trace(SHAPE, dtype)
    scale = trace.sample_weights(7)
    outputs = trace.x.apply("LayerNormalization", scale, trace.x, axis=axis, output_count=3)
    x = trace.x.value.astype(np.float64)
    axes = tuple(range(axis, 4))
    expected = [
        normalize(x, axes) * scale + x,
        x.mean(axes, keepdims=True),
        (x.var(axes, keepdims=True) + 1e-5) ** -0.5,
    ]
    net = trace.build_network(*outputs)
    for results in net(trace.x.value), net(copy_channels_last(trace.x.value)), [output.value for output in outputs]:
        assert [result.dtype for result in results] == [dtype, np.float32, np.float32]
        for result, expected_result in zip(results, expected, strict=True):
            assert_output_close(result, expected_result, 1e-3 if result.dtype == np.float16 else 2e-6)


@pytest.mark.parametrize("axes", [(0,), (1,), (3,), (0, 2), (1, 3), (0, 1, 2, 3)])
def test_reductions_over_any_axes_are_poolings(axes):
    trace = Trace(SHAPE)
    net = trace.build_network(*(trace.x.apply(op, axes, keepdims=0) for op in ("ReduceMean", "ReduceMax", "ReduceL2")))
    x = trace.x.value
    list_step_operators(net, x)
    exact = x.astype(np.float64)
    for argument in x, copy_channels_last(x):
        expected = (exact.mean(axes), exact.max(axes), np.linalg.vector_norm(exact, axis=axes))
        for result, expected_result in zip(net(argument), expected, strict=True):
            assert_close(result, expected_result, min_scale=1)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int64])
@pytest.mark.parametrize("factors", [(1, 1, 1, 1, 3), (1, 1, 2, 1, 1), (1, 1, 2, 3, 2), (2, 2, 2, 1, 2)])
def test_nearest_resize_of_any_axes_is_exact(factors, dtype):
    trace = Trace((2, 9, 3, 4, 5), dtype)
    x = expected = trace.x.value + (2**60 if dtype == np.int64 else 0)
    net = trace.build_network(trace.x.apply("Resize", None, None, np.multiply(x.shape, factors)))
    for axis, factor in enumerate(factors):
        expected = expected.repeat(factor, axis)
    for argument in x, copy_channels_last(x):
        assert_equal(net(argument), expected)


def test_batched_matmul_does_not_overwrite_its_operand():
    trace = Trace((3, 4, 16, 16))
    probabilities = trace.x.apply("Softmax")
    net = trace.build_network(probabilities.apply("MatMul", trace.x).apply("Tanh"))
    x = trace.x.value.astype(np.float64)
    assert_close(net(trace.x.value), np.tanh(np.exp(x) / np.exp(x).sum(-1, keepdims=True) @ x))
