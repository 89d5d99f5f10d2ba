"""The accuracy of each activation, its parameters, and its position relative to the residual."""

import pickle

import numpy as np
import pytest

import pyconv

from support import reference
from support.assertions import assert_close, assert_equal
from support.conv_cases import make_conv_arguments, make_conv_transpose_arguments
from support.layouts import LAYOUTS, call_operator, to_channels_last
from support.memory import as_unaligned
from support.random_data import FLOAT_DTYPES, random_normal

CHANNEL_COUNT = 19
SLOPES = np.linspace(-1, 2, CHANNEL_COUNT)
TUPLE_FORMS = {
    "slope": ("leaky_relu", -0.25),
    "slopes": ("leaky_relu", SLOPES),
    "elu": ("elu", 1.5),
    "clip": ("clip", -np.inf, 0.5),
    "hardsigmoid": ("hardsigmoid", 0.2, 0.4),
}
each_tuple_form = pytest.mark.parametrize("activation", TUPLE_FORMS.values(), ids=TUPLE_FORMS)


def apply_activation(activation, x):
    return pyconv.conv1d(x, np.ones(1, x.dtype), activation=activation)


def make_arguments(**options):
    arguments = make_conv_arguments((2, 5, 9, 30), CHANNEL_COUNT, (3, 3), padding=1, **options)
    return arguments | {"residual": random_normal((2, CHANNEL_COUNT, 9, 30), seed=3)}


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.parametrize("activation", ["sigmoid", "tanh", "silu", "hardswish", "mish", "elu"])
def test_relative_error(isa, activation, dtype):
    magnitudes = np.concatenate([np.linspace(0, 80, 4001), np.geomspace(1e-30, 1, 1000)])
    x = np.concatenate([-magnitudes, magnitudes]).astype(dtype)
    expected = reference.activate(activation, x.astype(np.longdouble), channel_axis=0)
    np.testing.assert_allclose(apply_activation(activation, x), expected, rtol=5 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.parametrize("activation", ["gelu", "gelu_tanh"])
def test_gelu_error_is_proportional_to_input(isa, activation, dtype):
    x = np.concatenate([np.linspace(-10, 10, 8001), np.geomspace(1e-30, 1e30, 500), -np.geomspace(1e-30, 1e30, 500)])
    x = x.astype(dtype)
    y = apply_activation(activation, x)
    error = np.abs(y - reference.activate(activation, x.astype(np.float64), channel_axis=0))
    assert np.all(error <= 4 * np.finfo(dtype).eps * np.abs(x))
    assert_equal(y[np.abs(x) > 40], np.maximum(x[np.abs(x) > 40], 0))


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.parametrize(
    ("activation", "limit"),
    [
        ("leaky_relu", -np.inf),
        ("elu", -1),
        ("sigmoid", 0),
        ("hardsigmoid", 0),
        ("tanh", -1),
        ("gelu", 0),
        *((name, np.nan) for name in ("silu", "hardswish", "gelu_tanh", "mish")),
    ],
)
def test_negative_infinity(isa, activation, limit, dtype):
    assert_equal(apply_activation(activation, np.full(70, -np.inf, dtype)), np.full(70, limit, dtype))


@each_tuple_form
@pytest.mark.parametrize("activate_before_residual", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_conv_and_gradients_with_parameters(activation, activate_before_residual, layout):
    arguments = make_arguments(activation=activation, activate_before_residual=activate_before_residual)
    expected = reference.conv(**arguments)
    for name in "conv", "Conv":
        y = call_operator(name, layout, **arguments)
        assert_close(y, expected)
    dy = random_normal(expected.shape, seed=4)
    for saved in {}, {"output": y}:
        gradients = call_operator("grad.conv", layout, grad_output=dy, **arguments, **saved)
        for actual, expected in zip(gradients, reference.conv_grad(dy, **arguments), strict=True):
            assert_close(actual, expected)


@each_tuple_form
def test_dense_with_parameters(activation):
    arguments = {"x": random_normal((2, 3, 7)), "weight": random_normal((CHANNEL_COUNT, 7)), "activation": activation}
    y = pyconv.dense(**arguments)
    assert_close(y, reference.dense(**arguments))
    assert_close(pyconv.grad.dense(y, **arguments).weight, reference.dense_grad(y, **arguments)[1])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_transposed_layer_activates_before_residual(layout):
    arguments = make_conv_transpose_arguments((2, 5, 6, 7), CHANNEL_COUNT, (3, 3), stride=2, activation="silu")
    expected = reference.conv_transpose(**arguments)
    residual = random_normal(expected.shape, seed=3)
    y = call_operator("ConvTranspose", layout, **arguments, residual=residual, activate_before_residual=True)
    assert_close(y, expected + residual)


@pytest.mark.parametrize("activation", [None, "relu", "silu"])
@pytest.mark.parametrize("algorithm", ["direct", "winograd", "fft"])
def test_residual_after_activation_has_same_bits_in_any_storage(isa, activation, algorithm):
    arguments = make_arguments(activation=activation, activate_before_residual=True, algorithm=algorithm)
    residual = arguments.pop("residual")
    expected = pyconv.conv2d(**arguments, residual=residual)
    assert_close(expected, pyconv.conv2d(**arguments) + residual)
    channels_last = np.moveaxis(to_channels_last(residual).copy(), -1, 1)
    for stored in channels_last, as_unaligned(residual), residual.astype(np.float64):
        assert_equal(pyconv.conv2d(**arguments, residual=stored), expected)
    for out in residual.copy(), channels_last:
        assert_equal(pyconv.conv2d(**arguments, residual=out, out=out), expected)


@each_tuple_form
def test_layer_pickles_with_parameters(activation):
    arguments = make_arguments(activation=activation, activate_before_residual=True)
    inputs = {"x": arguments.pop("x"), "residual": arguments.pop("residual")}
    layer = pyconv.Conv2d(**arguments)
    assert_equal(pickle.loads(pickle.dumps(layer))(**inputs), layer(**inputs))


def test_function_reads_current_slopes_and_layer_keeps_initial_ones():
    slopes = np.array([0.5, 2])
    layer = pyconv.Dense(np.eye(2), activation=["leaky_relu", slopes])
    assert pyconv.dense([-1, -1], np.eye(2), activation=("leaky_relu", slopes)).tolist() == [-0.5, -2]
    slopes[:] = 3
    assert pyconv.dense([-1, -1], np.eye(2), activation=("leaky_relu", slopes)).tolist() == [-3, -3]
    assert layer([-1, -1]).tolist() == [-0.5, -2]


def test_slopes_may_overlap_out():
    out = np.array([0.5, 2])
    assert pyconv.dense([-1, -1], np.eye(2), activation=("leaky_relu", out), out=out).tolist() == [-0.5, -2]


@pytest.mark.parametrize(
    ("activation", "error", "message"),
    [
        ("clip", ValueError, r"expected one of None, 'relu', .*\('clip', low, high\)"),
        (("relu", 1), ValueError, "expected one of"),
        (("clip", 1), ValueError, "expected one of"),
        (("clip", 2, 1), ValueError, "low <= high"),
        (("clip", None, 1), TypeError, "activation's low is None"),
        (("elu", np.nan), ValueError, "activation's alpha is nan"),
        (("leaky_relu", "a"), TypeError, "activation's slope"),
        (("leaky_relu", [[1, 2]]), ValueError, r"activation's slope has shape \(1, 2\)"),
        (("leaky_relu", [1, 2, 3]), ValueError, "3 slopes, expected one for each of the 2 output channels"),
    ],
)
def test_invalid_activation_raises(activation, error, message):
    x = np.ones((1, 2, 4))
    weight = np.ones((2, 2, 1))
    for call in (
        lambda: pyconv.conv1d(x, weight, activation=activation),
        lambda: pyconv.conv_transpose1d(x, weight, activation=activation),
        lambda: pyconv.grad.conv1d(x, x, weight, activation=activation),
        lambda: pyconv.Conv1d(weight, activation=activation),
        lambda: pyconv.explain(x.shape, weight.shape, activation=activation),
    ):
        with pytest.raises(error, match=message):
            call()


def test_activate_before_residual_must_be_boolean():
    with pytest.raises(TypeError, match="activate_before_residual is 'yes'"):
        pyconv.conv1d([1], [1], activation="relu", activate_before_residual="yes")
