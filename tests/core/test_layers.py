"""Prepared layers, and `explain`."""

import copy
import pickle

import numpy as np
import pytest

import pyconv
from pyconv._diagnostics import force_method

from support import reference
from support.assertions import assert_close, assert_equal
from support.code_paths import assert_paths
from support.conv_cases import CONV_CASES, list_algorithms, make_conv_case
from support.layouts import call_operator
from support.random_data import random_normal

# class name: (input shape, weight shape, options)
LAYER_CASES = {
    "Conv1d": ((2, 4, 30), (6, 2, 3), {"groups": 2, "stride": 2, "padding": "same", "activation": "silu"}),
    "Conv2d": ((20, 21, 16), (3, 3, 16, 6), {"layout": "NHWC", "padding": 1, "padding_mode": "circular"}),
    "Conv3d": ((4, 7, 8, 9), (6, 4, 2, 3, 3), {"dilation": 2, "dtype": np.float64, "algorithm": "im2col"}),
    "ConvTranspose1d": ((2, 4, 30), (4, 3, 5), {"groups": 2, "stride": 3, "padding": "same", "activation": "silu"}),
    "ConvTranspose2d": ((9, 8, 16), (3, 3, 6, 16), {"layout": "NHWC", "stride": 2, "output_padding": (1, 0)}),
    "ConvTranspose3d": ((4, 3, 4, 5), (4, 6, 2, 3, 3), {"dilation": 2, "padding": 1, "algorithm": "direct"}),
    "Dense": ((5, 40), (6, 40), {"activation": "relu"}),
}


@pytest.mark.parametrize("class_name", LAYER_CASES)
def test_layer_copies_weights(class_name):
    shape, weight_shape, options = LAYER_CASES[class_name]
    x = random_normal(shape)
    weight = random_normal(weight_shape)
    bias = random_normal(6)
    expected = getattr(pyconv, class_name.replace("Transpose", "_transpose").lower())(x, weight, bias, **options)
    layer = getattr(pyconv, class_name)(weight, bias, **options)
    weight[...] = bias[...] = np.nan  # before the first call, which packs the weights
    assert_close(layer(x), expected)
    assert_equal(layer.weight, random_normal(weight_shape))
    assert not layer.weight.flags.writeable


@pytest.mark.parametrize("class_name", LAYER_CASES)
def test_layer_pickles_and_copies_before_and_after_use(class_name):
    shape, weight_shape, options = LAYER_CASES[class_name]
    x = random_normal(shape)
    layer = getattr(pyconv, class_name)(random_normal(weight_shape), random_normal(6), **options)
    pickled_before_use = pickle.dumps(layer)
    expected = layer(x)
    pickled_after_use = pickle.dumps(layer)
    clones = [pickle.loads(pickled_before_use), pickle.loads(pickled_after_use), copy.deepcopy(layer), copy.copy(layer)]
    for clone in clones:
        assert_equal(clone(x), expected)


def test_layer_result_is_independent_of_earlier_calls():
    weight = random_normal((40, 24, 3, 3))
    bias = random_normal(40)
    shapes = [(1, 24, 56, 56), (1, 24, 3, 3), (3, 24, 14, 9), (24, 1, 200), (1, 24, 56, 56)]
    reused_layer = pyconv.Conv2d(weight, bias, padding=1)
    for shape in shapes:
        for x in (
            random_normal(shape),
            random_normal(shape, np.float64),
            np.moveaxis(np.moveaxis(random_normal(shape), -3, -1).copy(), -1, -3),
        ):
            assert_equal(reused_layer(x), pyconv.Conv2d(weight, bias, padding=1)(x))


@pytest.mark.parametrize("method", ["direct_nhwc", "winograd", "fft"])
def test_layer_packs_weights_once(method):
    arguments = make_conv_case("3x3")
    x = arguments.pop("x")
    layer = pyconv.Conv2d(**arguments)
    with force_method("forward", method):
        with assert_paths(method, "weight_packing"):
            expected = layer(x)
        with assert_paths(method, absent=["weight_packing", "winograd.weights_per_block"]):
            assert_equal(layer(x), expected)


def test_layer_works_after_isa_change():
    arguments = make_conv_case("3x3")
    original_isa = pyconv.info()["isa"]
    expected = reference.conv(**arguments)
    x = arguments.pop("x")
    layer = pyconv.Conv2d(**arguments)
    try:
        for name in pyconv.info()["isas"]:
            pyconv._pyconv.set_isa(name)
            assert_close(layer(x), expected)
    finally:
        pyconv._pyconv.set_isa(original_isa)


@pytest.mark.parametrize("name", CONV_CASES)
def test_explain_matches_call(name):
    arguments = make_conv_case(name)
    options = CONV_CASES[name][-1]
    shapes = arguments["x"].shape, arguments["weight"].shape
    for operator in "conv", "Conv":
        plan = pyconv.explain(*shapes, **options, prepared=operator == "Conv")
        y = call_operator(operator, **arguments)
        assert plan.output_shape == y.shape
        assert plan.multiplications == y.size * arguments["weight"][0].size
        assert plan.algorithm in list_algorithms(arguments)[1:]
        assert 0 <= plan.scratch_bytes < 32 * 2**20
    for algorithm in list_algorithms(arguments)[1:]:
        assert pyconv.explain(*shapes, **options, algorithm=algorithm).algorithm == algorithm


def test_explain_str_includes_shape_cost_algorithm_and_method():
    plan = pyconv.explain((28, 28, 192), (5, 5, 192, 32), padding="same", layout="NHWC")
    for fragment in "(28, 28, 32)", "120,422,400", plan.algorithm, f"method           {plan.method}":
        assert fragment in str(plan)


@pytest.mark.parametrize(
    ("x_shape", "weight_shape", "groups", "algorithm"),
    [
        ((1, 128, 56, 56), (128, 128, 3, 3), 1, "winograd"),
        ((1, 256, 28, 28), (64, 256, 1, 1), 1, "pointwise"),
        ((1, 64, 56, 56), (64, 1, 3, 3), 64, "depthwise"),
        ((1, 1, 1080, 1920), (1, 1, 63, 63), 1, "fft"),
    ],
)
def test_auto_selects_expected_algorithm(x_shape, weight_shape, groups, algorithm):
    assert pyconv.explain(x_shape, weight_shape, groups=groups).algorithm == algorithm
