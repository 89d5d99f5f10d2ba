"""The network compiler: fusion, views and the memory plan take effect, and do not change results."""

import ast
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyconv import models, nn
from pyconv.nn._compiler.program import compile_graph
from pyconv.nn._ir.layout import get_planar_order
from pyconv.nn._ir.step import StepKind
from pyconv.nn._ir.tensor import Tensor

from support.networks import copy_channels_last
from support.random_graphs import RandomGraph


@pytest.mark.parametrize("first_seed", range(0, 600, 50))
def test_random_graphs_match_reference(first_seed):
    for case in map(RandomGraph, range(first_seed, first_seed + 50)):
        net = case.build_network()
        x = case.x.copy()
        for argument in (x, copy_channels_last(x), x):
            for name, y in zip(case.outputs, net(argument), strict=True):
                np.testing.assert_allclose(y, case.values[name], rtol=1e-4, atol=1e-4, err_msg=str(case.nodes))
        np.testing.assert_array_equal(x, case.x)


@given(st.data())
def test_tensor_views_match_numpy(data):
    shape = tuple(data.draw(st.lists(st.integers(1, 4), min_size=1, max_size=4)))
    memory = np.arange(np.prod(shape), dtype=np.float32)
    order = data.draw(st.permutations(range(len(shape))))
    slices = tuple(data.draw(st.just(slice(None)) | st.slices(shape[axis])) for axis in order)
    tensor = Tensor.empty(shape, memory.dtype, get_planar_order(len(shape))).transpose(order)[slices]
    array = memory.reshape(shape).transpose(order)[slices]
    np.testing.assert_array_equal(tensor.bind_memory(memory), array)
    reshaped = array.reshape(data.draw(st.sampled_from([(-1,), (1, -1, 1), array.shape[::-1]])))
    view = tensor.try_reshape(reshaped.shape)
    assert (view is not None) == (np.shares_memory(reshaped, memory) or not array.size)
    if view is not None:
        np.testing.assert_array_equal(view.bind_memory(memory), reshaped)


def compile_network(net, shape):
    x = Tensor.empty(shape, np.dtype("float32"), get_planar_order(len(shape)))
    return compile_graph(net.graph, {"x": x}, layer_cache={})


class ReflectionPad(nn.Layer):
    def __call__(self, scope, x):
        return scope.node("Pad", x, scope.constant([0, 0, 1, 1] * 2), mode="reflect")


class DecomposedSiLU(nn.Layer):
    def __call__(self, scope, x):
        return scope.node("Mul", scope.node("Sigmoid", x), x)


class DenseNetLayer(nn.Layer):
    def __init__(self, in_channels):
        self.body = nn.Sequential(nn.BatchNorm(in_channels), nn.ReLU(), nn.Conv2d(in_channels, 8, 1))

    def __call__(self, scope, x):
        return scope.node("Concat", x, self.body(scope, x), axis=1)


CONV = nn.Conv2d(8, 8, 3, padding=1)
FUSION_CASES = {
    "batch norm and relu6": (nn.Sequential(CONV, nn.BatchNorm(8), nn.ReLU6()), 1),
    "x * sigmoid(x)": (nn.Sequential(CONV, DecomposedSiLU()), 1),
    "pad": (nn.Sequential(ReflectionPad(), nn.Conv2d(8, 8, 3)), 1),
    "standalone batch norm": (nn.Sequential(nn.BatchNorm(8), nn.ReLU()), 1),
    "residual block": (nn.ResidualBlock(8, 16, 2), 3),
    "inception block": (nn.Sequential(nn.InceptionBlock(8, 4, 4, 4, 4, 4, 4), nn.MaxPool2d(2)), 8),
    "nested concatenations": (nn.Sequential(CONV, DenseNetLayer(8), DenseNetLayer(16), nn.MaxPool2d(2)), 4),
    "flatten": (nn.Sequential(CONV, nn.Flatten(), nn.Dense(8 * 6 * 6, 4), nn.Tanh()), 2),
}


@pytest.mark.parametrize(("layer", "step_count"), FUSION_CASES.values(), ids=FUSION_CASES)
def test_fusion_leaves_only_core_steps(layer, step_count):
    program = compile_network(nn.build(layer), (2, 8, 6, 6))
    function_names = [getattr(step.function, "__name__", type(step.function).__name__) for step in program.steps]
    assert len(function_names) == step_count
    assert set(function_names) <= {"Conv2d", "Dense", "max_pool2d", "run_with_prologue"}
    assert not program.uses_numpy


def test_steps_record_their_kind_and_nodes():
    model = nn.Sequential(conv=CONV, relu=nn.ReLU(), up=nn.ConvTranspose2d(8, 8, 2), ceil=nn.Op("Ceil"))
    program = compile_network(nn.build(model), (1, 8, 6, 6))
    assert [(step.kind, step.node_names) for step in program.steps] == [
        (StepKind.CORE, ("conv", "relu")),
        (StepKind.CORE, ("up",)),
        (StepKind.NUMPY, ("ceil",)),
    ]
    assert program.uses_numpy


def test_resnet_is_channels_last_adds_in_place_and_reuses_buffers():
    program = compile_network(models.resnet18(), (1, 3, 224, 224))
    offsets = program.memory_plan.offsets
    assert len(program.steps) == 20 + 2 + 1  # Convolutions, poolings and the dense layer.
    assert all(step.kwargs["out"].strides[-1] == 4 for step in program.steps)
    residual_operands = [step.kwargs for step in program.steps if "residual" in step.kwargs]
    assert len(residual_operands) == 8
    assert all(offsets[kwargs["residual"].buffer] == offsets[kwargs["out"].buffer] for kwargs in residual_operands)
    assert all(offset % 64 == 0 for offset in offsets.values())
    assert program.memory_plan.arena_bytes == 4 * 64 * (112**2 + 56**2)  # The first pooling's input and output.


def test_modules_import_only_lower_levels():
    levels = ["graph", "weights", "_ir", "_ops", "_serialization", "_summary", "_compiler", "_executor", "_runner"]
    levels += ["_profile", "network", "layers", "blocks", "__init__"]
    package_directory = Path(nn.__file__).parent
    for path in package_directory.rglob("*.py"):
        level = levels.index(path.relative_to(package_directory).parts[0].removesuffix(".py"))
        for statement in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(statement, ast.ImportFrom) and statement.module.startswith("pyconv.nn."):
                assert levels.index(statement.module.split(".")[2]) <= level, f"{path} imports {statement.module}"
