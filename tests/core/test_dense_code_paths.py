"""Code paths of dense layers that only large inputs reach. Each shape is chosen to reach one."""

import numpy as np
import pytest

import pyconv

from support import reference
from support.assertions import assert_close, assert_deterministic
from support.code_paths import force_and_assert_method
from support.conv_cases import PADDING_MODES, make_conv_arguments
from support.layouts import LAYOUTS, call_operator
from support.memory import GUARD_PAGE_STORAGES
from support.random_data import random_normal


def test_dense_accuracy_over_millions_of_positive_terms():
    x = np.random.default_rng(0).random((1, 8_000_000), "f4")
    with force_and_assert_method("forward", "dense"):
        np.testing.assert_allclose(pyconv.dense(x, x)[0, 0], np.square(x, dtype="f8").sum(), rtol=2e-5)


@pytest.mark.parametrize("storage", GUARD_PAGE_STORAGES)
@pytest.mark.parametrize(
    ("shape", "out_channels", "options"),
    [((3, 5, 41, 37), 1, {}), ((1, 64, 67, 70), 3, {"stride": 2}), ((2, 4099, 19), 2, {}), ((2, 19, 3, 5, 7), 3, {})],
)
def test_pointwise_gemv(isa, storage, shape, out_channels, options):
    arguments = make_conv_arguments(shape, out_channels, (1,) * (len(shape) - 2), np.float32, **options)
    with force_and_assert_method("forward", "pointwise_gemv"):
        y = call_operator("conv", "channels_last", storage, **arguments)
    assert_close(y, reference.conv(**arguments))


@pytest.mark.parametrize("storage", GUARD_PAGE_STORAGES)
@pytest.mark.parametrize(
    ("shape", "out_channels", "options"),
    [
        ((3, 9, 41, 37), 1, {}),
        ((1, 64, 67, 70), 3, {"stride": (2, 1)}),
        ((2, 2047, 3), 2, {}),
        ((2, 19, 3, 5, 7), 4, {}),
        ((1, 11, 9001), 2, {}),
    ],
)
def test_pointwise_planes(isa, storage, shape, out_channels, options):
    arguments = make_conv_arguments(shape, out_channels, (1,) * (len(shape) - 2), np.float32, **options)
    with force_and_assert_method("forward", "pointwise_planes"):
        y = call_operator("conv", "channels_first", storage, **arguments)
    assert_close(y, reference.conv(**arguments))


@pytest.mark.parametrize("mode", PADDING_MODES)
@pytest.mark.parametrize(
    ("shape", "kernel_size", "options"),
    [
        ((1, 400, 7, 7), (7, 7), {}),
        ((3, 5, 9), (3,), {"padding": 2, "dilation": 2}),
        ((2, 1, 4, 4, 5), (3, 2, 3), {"padding": 1, "stride": 4}),
        ((2, 19, 3, 4), (1, 1), {"stride": 2}),
    ],
)
def test_dense_patches_follow_the_order_of_the_weights(isa, shape, kernel_size, options, mode):
    arguments = make_conv_arguments(shape, 70, kernel_size, np.float32, padding_mode=mode, **options)
    expected = reference.conv(**arguments)
    channels_last_weight = np.moveaxis(np.ascontiguousarray(np.moveaxis(arguments["weight"], 1, -1)), -1, 1)
    with force_and_assert_method("forward", "dense_patches"):
        for storage in GUARD_PAGE_STORAGES:
            assert_close(call_operator("conv", "channels_first", storage, **arguments), expected)
        arguments["weight"] = channels_last_weight
        assert_close(call_operator("conv", "channels_first", np.asarray, **arguments), expected)


@pytest.mark.parametrize("mode", PADDING_MODES)
@pytest.mark.parametrize(
    ("shape", "out_channels", "kernel_size", "options"),
    [
        ((1, 50, 7, 7), 13, (7, 7), {}),
        ((3, 5, 8), 301, (3,), {"padding": 2, "dilation": 2}),
        ((2, 1, 4, 4, 5), 2, (3, 2, 3), {"padding": 1, "stride": 4}),
        ((1, 19, 1, 1), 4100, (1, 1), {}),
    ],
)
def test_dense_columns(isa, shape, out_channels, kernel_size, options, mode):
    arguments = make_conv_arguments(shape, out_channels, kernel_size, np.float32, padding_mode=mode, **options)
    expected = reference.conv(**arguments)
    with force_and_assert_method("forward", "dense_columns"):
        for storage in GUARD_PAGE_STORAGES:
            assert_close(call_operator("conv", "channels_last", storage, **arguments), expected)


@pytest.mark.parametrize("row_step", [1, -2])
def test_dense_columns_reads_a_slice_of_a_transposed_matrix(isa, row_step):
    matrix = random_normal((2100, 45))
    matrix[:, 37:] = np.nan
    weight = matrix[::row_step, :37].T
    x = random_normal((3, weight.shape[1]))
    with force_and_assert_method("forward", "dense_columns"):
        assert_close(pyconv.dense(x, weight), reference.dense(x, weight))


def test_dense_columns_accuracy_over_a_million_positive_terms():
    columns = np.random.default_rng(0).random((1_000_000, 2), "f4")
    x = np.ascontiguousarray(columns[None, :, 0])
    with force_and_assert_method("forward", "dense_columns"):
        np.testing.assert_allclose(pyconv.dense(x, columns.T), x.astype("f8") @ columns, rtol=2e-5)


# Sparse GEMV: for one sample, a prepared layer with several megabytes of weights skips the inputs that are zero.


@pytest.mark.parametrize(
    ("out_features", "in_features", "dtype"), [(515, 2051, "f4"), (2101, 517, "f4"), (1027, 513, "f8")]
)
def test_sparse_gemv_in_dense_layer(isa, out_features, in_features, dtype):
    weight = random_normal((out_features, in_features), dtype) / in_features**0.5
    bias = random_normal(out_features, dtype)
    layer = pyconv.Dense(weight, bias, activation="tanh")
    x = random_normal(in_features, dtype)
    only_last_nonzero = np.where(np.arange(in_features) == in_features - 1, x, 0)
    with force_and_assert_method("forward", "dense_sparse"):
        for sample in x, np.maximum(x, 0), x * 0, only_last_nonzero, (x > 0).astype("u1"):
            assert_close(layer(sample), reference.dense(sample, weight, bias, activation="tanh"))
        assert_deterministic(lambda: layer(np.maximum(x, 0)))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_sparse_gemv_in_pointwise_layer(layout):
    residual = random_normal((1, 1029, 1, 1))
    arguments = make_conv_arguments((1, 1031, 1, 1), 1029, (1, 1), activation="relu", residual=residual)
    arguments["x"] = np.maximum(arguments["x"], 0)
    expected = reference.conv(**arguments)
    with force_and_assert_method("forward", "dense_sparse"):
        assert_close(call_operator("Conv", layout, **arguments), expected)
        assert_close(call_operator("Conv", layout, np.asarray, out=residual, **arguments), expected)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_sparse_gemv_gives_nan_for_zero_times_non_finite_weight(isa, value):
    weight = random_normal((1029, 1031))
    x = np.maximum(random_normal(1031), 0)
    x[[0, 600, -1]] = 0
    weight[[0, 700, -1], [600, -1, 0]] = value
    with force_and_assert_method("forward", "dense_sparse"):
        y = pyconv.Dense(weight)(x)
    assert list(np.flatnonzero(np.isnan(y))) == [0, 700, 1028]
    assert_close(y, reference.dense(x, weight))
