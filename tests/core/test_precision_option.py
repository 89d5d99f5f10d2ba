"""The `precision` option of the functions, the prepared layers and `explain`."""

import copy
import pickle
from functools import partial

import pytest

import pyconv

from support.assertions import assert_equal
from support.precision import (
    CHANNEL_COUNT,
    INT16_ISAS,
    assert_honors_precision,
    assert_rejects_invalid_precisions,
    assert_runs_at,
)
from support.random_data import random_normal

SPATIAL_SHAPES = {1: (192,), 2: (12, 16), 3: (3, 8, 8)}
LAYER_NAMES = {
    **{f"conv{rank}d": f"Conv{rank}d" for rank in SPATIAL_SHAPES},
    **{f"conv_transpose{rank}d": f"ConvTranspose{rank}d" for rank in SPATIAL_SHAPES},
    "dense": "Dense",
}


def make_operands(function_name, dtype="float32"):
    """Returns the `x` and the `weight` of a pointwise layer."""
    if function_name == "dense":
        return random_normal((192, CHANNEL_COUNT), dtype), random_normal((CHANNEL_COUNT, CHANNEL_COUNT), dtype)
    rank = int(function_name[-2])
    x = random_normal((1, CHANNEL_COUNT, *SPATIAL_SHAPES[rank]), dtype)
    return x, random_normal((CHANNEL_COUNT, CHANNEL_COUNT, *[1] * rank), dtype)


@pytest.mark.parametrize("name", LAYER_NAMES)
def test_function_honors_precision(name):
    assert_honors_precision(partial(getattr(pyconv, name), *make_operands(name)))


@pytest.mark.parametrize("name", LAYER_NAMES)
def test_layer_honors_precision(name):
    x, weight = make_operands(name)
    assert_honors_precision(lambda **options: getattr(pyconv, LAYER_NAMES[name])(weight, **options)(x))


def test_channels_last_conv_honors_precision():
    x, weight = make_operands("conv2d")
    operands = x.transpose(0, 2, 3, 1).copy(), weight.transpose(2, 3, 1, 0).copy()
    assert_honors_precision(partial(pyconv.conv2d, *operands, layout="NHWC"))


@pytest.mark.parametrize("prepared", [False, True])
def test_explain_honors_precision(prepared):
    x, weight = make_operands("conv2d")
    explain = partial(pyconv.explain, x.shape, weight.shape, prepared=prepared)
    assert explain() == explain(precision="highest")
    assert "int16" not in explain().method
    assert ("int16" in explain(precision="high").method) == (pyconv.info()["isa"] in INT16_ISAS)
    assert explain(precision="high", dtype="float64") == explain(dtype="float64")


@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d", "dense"])
def test_float64_ignores_precision(name):
    x, weight = make_operands(name, "float64")
    function, layer_class = getattr(pyconv, name), getattr(pyconv, LAYER_NAMES[name])
    assert_equal(function(x, weight, precision="high"), function(x, weight))
    assert_equal(layer_class(weight, precision="high")(x), layer_class(weight)(x))


@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d", "dense"])
def test_gradient_does_not_reuse_high_precision_plan(name):
    x, weight = make_operands(name)
    y = getattr(pyconv, name)(x, weight, precision="high")
    with assert_runs_at("highest"):
        getattr(pyconv.grad, name)(y, x, weight)


@pytest.mark.parametrize("name", LAYER_NAMES)
def test_invalid_precision_raises_value_error(name):
    x, weight = make_operands(name)
    assert_rejects_invalid_precisions(getattr(pyconv, name), x, weight)
    assert_rejects_invalid_precisions(getattr(pyconv, LAYER_NAMES[name]), weight)


def test_explain_rejects_invalid_precision():
    assert_rejects_invalid_precisions(pyconv.explain, (6, 6), (3, 3))


@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d", "dense"])
def test_layer_copies_keep_precision(name):
    x, weight = make_operands(name)
    layer_class = getattr(pyconv, LAYER_NAMES[name])
    assert layer_class(weight).precision == "highest"
    layer = layer_class(weight, precision="high")
    for duplicate in copy.copy(layer), copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        assert duplicate.precision == "high"
        assert "precision='high'" in repr(duplicate)
        assert_equal(duplicate(x), layer(x))
