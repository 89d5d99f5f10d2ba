"""Convolution, transposed convolution and dense against the reference, on every instruction set."""

import functools
import itertools

import numpy as np
import pytest
from hypothesis import given

import pyconv

from support import reference
from support.assertions import assert_close, assert_equal
from support.code_paths import TRANSFORM_METHODS, assert_paths
from support.conv_cases import (
    ACTIVATIONS,
    CONV_CASES,
    PADDING_MODES,
    list_algorithms,
    make_conv_arguments,
    make_conv_case,
    make_conv_transpose_arguments,
)
from support.layouts import LAYOUTS, call_operator
from support.memory import GUARD_PAGE_STORAGES, NATIVE_STORAGES
from support.random_data import FLOAT_DTYPES, random_array, random_normal
from support.strategies import conv_arguments, conv_transpose_arguments, float_dtypes, layouts, storages


def check_conv(arguments, *, storage_functions=(np.ascontiguousarray,), operators=("conv",), expected=None):
    """Checks every algorithm in both layouts, with an `out` that is filled with NaN."""
    expected = reference.conv(**arguments) if expected is None else expected
    combinations = itertools.product(operators, LAYOUTS, list_algorithms(arguments), storage_functions)
    for operator, layout, algorithm, storage in combinations:
        print(operator, layout, algorithm, storage.__name__, arguments["x"].shape, arguments["weight"].shape)
        out = np.full(expected.shape, np.nan, arguments["x"].dtype)
        with assert_paths(*{algorithm} & TRANSFORM_METHODS):
            y = call_operator(operator, layout, storage, algorithm=algorithm, out=out, **arguments)
        assert_close(y, expected, min_scale=1)


@functools.cache
def compute_expected(name, dtype):
    return reference.conv(**make_conv_case(name, dtype))


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.parametrize("name", CONV_CASES)
def test_every_algorithm_as_function_and_prepared_layer(isa, dtype, name):
    arguments = make_conv_case(name, dtype)
    expected = compute_expected(name, dtype)
    check_conv(arguments, storage_functions=GUARD_PAGE_STORAGES, operators=("conv", "Conv"), expected=expected)


# Vectors have 2 to 16 lanes, a register tile is up to 8 rows of 4 vectors, and reductions use blocks of about 128.
TILE_BOUNDARY_SIZES = [*range(1, 20), 23, 24, 25, 31, 32, 33, 47, 48, 49, 63, 64, 65, 127, 128, 129]
# Each maps a size to (input shape, output channels, kernel size, groups).
SIZE_SWEEPS = {
    "width": lambda n: ((1, 3, 5, n), 5, (3, 3), 1),
    "height": lambda n: ((1, 3, n, 5), 5, (3, 3), 1),
    "input channels": lambda n: ((1, n, 4, 5), 5, (3, 3), 1),
    "output channels": lambda n: ((1, 3, 4, 5), n, (3, 3), 1),
    "depthwise channels": lambda n: ((1, n, 4, 5), n, (3, 3), n),
    "depthwise width": lambda n: ((1, 2, 5, n), 2, (3, 3), 2),
    "pointwise": lambda n: ((1, n, 1, n), n, (1, 1), 1),
    "taps": lambda n: ((1, 1, 70), 2, (n,), 1),
}


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.parametrize("axis", SIZE_SWEEPS)
def test_tile_boundary_sizes_stay_in_bounds(isa, dtype, axis):
    for n, stride in itertools.product(TILE_BOUNDARY_SIZES, [1, 2] if "width" in axis else [1]):
        *shapes, groups = SIZE_SWEEPS[axis](n)
        arguments = make_conv_arguments(*shapes, dtype, groups=groups, stride=stride, padding="same")
        arguments["residual"] = random_normal(reference.conv(**arguments).shape, dtype)
        check_conv(arguments, storage_functions=GUARD_PAGE_STORAGES)


@pytest.mark.parametrize("input_size", [(9, 1), (1, 9), (5, 1, 1), (5, 1, 2), (4, 3, 1)])
@pytest.mark.parametrize(("in_channels", "out_channels"), [(1, 1), (1, 3), (3, 1), (20, 20)])
def test_size_one_axes(isa, input_size, in_channels, out_channels):
    """The stride of such an axis is arbitrary, so it must not be used to infer that rows are contiguous."""
    for mode in "zeros", "circular":
        arguments = make_conv_arguments(
            (2, in_channels, *input_size), out_channels, [3] * len(input_size), padding=1, padding_mode=mode
        )
        check_conv(arguments, storage_functions=NATIVE_STORAGES)


@given(conv_arguments(), layouts, storages)
def test_random_conv_matches_reference(isa, arguments, layout, storage):
    expected = reference.conv(**arguments)
    for name, algorithm in itertools.product(["conv", "Conv"], list_algorithms(arguments)):
        y = call_operator(name, layout, storage, algorithm=algorithm, **arguments)
        assert y.dtype == arguments["x"].dtype
        assert_close(y, expected, min_scale=1)


@pytest.mark.parametrize("mode", PADDING_MODES)
@pytest.mark.parametrize("padding", ["same", "full", 11, (0, 7), [(9, 0), (1, 14)]])
@pytest.mark.parametrize("input_size", [(4, 5), (1, 2)])
def test_padding_of_any_width(mode, padding, input_size):
    check_conv(make_conv_arguments((2, 2, *input_size), 3, (1, 4), padding=padding, padding_mode=mode))


def test_same_padding_rounds_size_up_and_pads_more_at_end():
    for n, kernel_size, stride, dilation in itertools.product(range(1, 9), range(1, 5), range(1, 4), range(1, 4)):
        y = pyconv.conv1d(np.ones(n), np.ones(kernel_size), stride=stride, padding="same", dilation=dilation)
        assert y.shape == (-(-n // stride),)
    assert pyconv.conv1d([1, 2, 3], [1, 10], padding="same").tolist() == [21, 32, 3]


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activation_over_full_range(isa, activation, dtype):
    x = np.concatenate([np.linspace(-30, 30, 601), [-1e30, -800, -100, 100, 800, 1e30, np.inf, np.nan]]).astype(dtype)
    y = pyconv.conv1d(x, [1], activation=activation)
    tolerance = 8 * np.finfo(dtype).eps
    with np.errstate(invalid="ignore"):
        expected = reference.activate(activation, x.astype(np.float64), channel_axis=0)
        np.testing.assert_allclose(y, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activation_is_applied_after_bias_and_residual(isa, activation):
    """The channel count is large enough that partial sums are stored in the output."""
    residual = 4 * random_normal((1, 19, 6, 7))
    check_conv(make_conv_arguments((1, 280, 6, 7), 19, (3, 3), padding=1, activation=activation, residual=residual))


@pytest.mark.parametrize(
    ("x_dtype", "weight_dtype", "result_dtype"),
    [
        ("f2", "f2", "f4"),
        ("f2", "i8", "f4"),
        ("f4", "f8", "f8"),
        ("f8", "f2", "f8"),
        ("f4", "?", "f4"),
        *((integer, "f4", "f4") for integer in ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8"]),
        ("u1", "f8", "f8"),
        ("u1", "i1", "f8"),
        ("?", "?", "f8"),
    ],
)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_result_dtype(isa, x_dtype, weight_dtype, result_dtype, layout):
    arguments = {
        "x": random_array((2, 3, 9, 37), x_dtype),
        "weight": random_array((5, 3, 3, 3), weight_dtype),
        "padding": 1,
    }
    arguments["bias"] = random_normal(5, np.float64)  # does not affect the result dtype
    for name, dtype in itertools.product(["conv", "Conv"], [None, np.float32, "float64"]):
        y = call_operator(name, layout, dtype=dtype, **arguments)
        assert y.dtype == (dtype or result_dtype)
        assert_close(y, reference.conv(**arguments))


def test_every_float16_converts_exactly(isa):
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    assert_equal(pyconv.conv1d(x, np.ones(1, np.float16)), x.astype(np.float32))


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_batch_and_channel_axes_are_optional(rank):
    x = random_normal((1, 3, *[6] * rank))
    weight = random_normal((1, 3, *[3] * rank))
    expected = reference.conv(x, weight)
    channels_last = ["NWC", "NHWC", "NDHWC"][rank - 1]
    function = getattr(pyconv, f"conv{rank}d")
    layer_class = getattr(pyconv, f"Conv{rank}d")
    for conv in function, lambda x, weight, **options: layer_class(weight, **options)(x):
        assert_close(conv(x[0], weight), expected[0])
        assert_close(conv(x[0], weight[0]), expected[0, 0])
        assert_close(
            conv(np.moveaxis(x[0], 0, -1), np.moveaxis(weight[0], 0, -1), layout=channels_last), expected[0, 0]
        )
        assert_close(conv(x[0, 0], weight[0, 0]), reference.conv(x[:, :1], weight[:, :1])[0, 0])


@given(conv_transpose_arguments(), layouts, storages)
def test_random_conv_transpose_matches_reference(isa, arguments, layout, storage):
    y = call_operator("conv_transpose", layout, storage, **arguments)
    assert y.dtype == arguments["x"].dtype
    assert_close(y, reference.conv_transpose(**arguments), min_scale=1)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("kernel_size", "options"),
    [
        (2, {"stride": 2}),
        (4, {"stride": 2, "padding": 1}),
        (3, {"stride": 2, "padding": 1, "output_padding": 1, "activation": "relu"}),
        (3, {"padding": "same"}),
        (1, {"stride": 3, "activation": "tanh"}),  # most outputs are only the bias
        (3, {"dilation": 3, "output_padding": 2}),
        (4, {"stride": 2, "groups": 70}),
    ],
)
def test_conv_transpose_writes_every_output(isa, layout, kernel_size, options):
    arguments = make_conv_transpose_arguments((2, 70, 21, 27), 70, (kernel_size, kernel_size), **options)
    expected = reference.conv_transpose(**arguments)
    for storage in GUARD_PAGE_STORAGES:
        out = np.full(expected.shape, np.nan, np.float32)
        assert_close(call_operator("conv_transpose", layout, storage, out=out, **arguments), expected)


def test_conv_transpose_same_padding_multiplies_size_by_stride():
    for n, kernel_size, stride in itertools.product(range(1, 5), range(1, 6), range(1, 5)):
        y = pyconv.conv_transpose1d(np.ones((1, n)), np.ones((1, 1, kernel_size)), stride=stride, padding="same")
        assert y.shape == (1, n * stride)


@pytest.mark.parametrize("shape", [(300,), (1, 1000), (7, 129), (130, 260), (2, 3, 5, 17), (0, 4)])
@given(float_dtypes, storages)
def test_dense_matches_reference(isa, shape, dtype, storage):
    arguments = [random_normal(shape, dtype), random_normal((67, shape[-1]), dtype) / 16, random_normal(67, dtype)]
    x, weight, bias = map(storage, arguments)
    assert_close(pyconv.dense(x, weight), reference.dense(*arguments[:2]))
    for y in pyconv.dense(x, weight, bias, activation="relu"), pyconv.Dense(weight, bias, activation="relu")(x):
        assert_close(y, reference.dense(*arguments, activation="relu"))


@pytest.mark.parametrize("storage", GUARD_PAGE_STORAGES)
@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
def test_dense_tile_boundary_sizes_stay_in_bounds(isa, dtype, storage):
    for n in TILE_BOUNDARY_SIZES:
        for row_count, in_features, out_features in (n, 5, 3), (1, n, 9), (9, n, 9), (1, 5, n), (9, 5, n):
            x = storage(random_normal((row_count, in_features), dtype))
            weight = storage(random_normal((out_features, in_features), dtype))
            bias = storage(random_normal(out_features, dtype))
            out = storage(random_normal((row_count, out_features), dtype))
            expected = reference.dense(x, weight, bias)
            assert_close(pyconv.dense(x, weight, bias, out=out), expected, min_scale=1)
            assert_close(pyconv.Dense(weight, bias)(x), expected, min_scale=1)
