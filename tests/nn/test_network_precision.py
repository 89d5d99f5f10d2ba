"""The `precision` of a network reaches each kind of step, and is an option of loading."""

import copy
import pickle

import pytest

from pyconv import models, nn
from pyconv.nn._compiler.fusion import blocks

from support.assertions import assert_equal
from support.precision import CHANNEL_COUNT, assert_honors_precision, assert_rejects_invalid_precisions
from support.random_data import random_normal

IMAGE = random_normal((1, CHANNEL_COUNT, 12, 16))
ROWS = random_normal((192, CHANNEL_COUNT))
MATRIX = random_normal((CHANNEL_COUNT, CHANNEL_COUNT))
POINTWISE = nn.Conv2d(CHANNEL_COUNT, CHANNEL_COUNT, 1)


@pytest.mark.parametrize("has_constant_weight", [True, False])
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose", "Gemm", "MatMul"])
def test_layer_step_honors_precision(op, has_constant_weight):
    x, weight = (IMAGE, MATRIX[..., None, None]) if op.startswith("Conv") else (ROWS, MATRIX)
    constants = {"weight": weight} if has_constant_weight else {}
    inputs = {"x": x} if has_constant_weight else {"x": x, "weight": weight}
    graph = nn.Graph([nn.Input(name) for name in inputs], [nn.Node(op, ["x", "weight"], ["y"])], ["y"], constants)
    assert_honors_precision(lambda **options: nn.Network(graph, **options)(*inputs.values()))


def test_layer_after_norm_honors_precision():
    model = nn.Sequential(nn.BatchNorm(CHANNEL_COUNT), nn.ReLU(), POINTWISE)
    assert_honors_precision(lambda **options: nn.build(model, **options)(IMAGE))


def test_tiled_block_honors_precision(monkeypatch):
    monkeypatch.setattr(blocks, "MIN_EXPANDED_BYTES", 1)
    model = nn.Sequential(POINTWISE, nn.Conv2d(CHANNEL_COUNT, CHANNEL_COUNT, 3, groups=CHANNEL_COUNT), POINTWISE)
    assert len(nn.build(model, precision="high").profile(IMAGE, runs=1).steps) == 1
    assert_honors_precision(lambda **options: nn.build(model, **options)(IMAGE))


def test_save_does_not_store_precision(tmp_path):
    path = tmp_path / "net.npz"
    nn.build(POINTWISE, precision="high").save(path)
    assert nn.load(path).precision == "highest"
    assert_honors_precision(lambda **options: nn.load(path, **options)(IMAGE))


def test_network_copies_keep_precision():
    network = nn.build(POINTWISE, precision="high")
    for duplicate in copy.copy(network), copy.deepcopy(network), pickle.loads(pickle.dumps(network)):
        assert duplicate.precision == "high"
        assert "precision='high'" in repr(duplicate)
        assert_equal(duplicate(IMAGE), network(IMAGE))


@pytest.mark.parametrize("name", models.__all__)
def test_model_passes_precision_to_build(name, monkeypatch):
    monkeypatch.setattr(nn, "build", lambda *args, precision, **kwargs: precision)  # Skips drawing the weights.
    assert getattr(models, name)() == "highest"
    assert getattr(models, name)(precision="high") == "high"


def test_invalid_precision_raises_before_reading_file(tmp_path):
    missing_path = tmp_path / "missing"
    assert_rejects_invalid_precisions(nn.Network, nn.build(nn.ReLU()).graph)
    assert_rejects_invalid_precisions(nn.load, missing_path)
    assert_rejects_invalid_precisions(nn.build, POINTWISE, missing_path)
    for name in models.__all__:
        assert_rejects_invalid_precisions(getattr(models, name), missing_path)
