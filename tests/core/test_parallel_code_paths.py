"""The code that runs only if a call has more threads than blocks. Its results equal those of one thread."""

from functools import partial

import numpy as np
import pytest

import pyconv
from pyconv._diagnostics import force_method, record_blocks

from support.code_paths import assert_paths

THREAD_COUNT = 32


def assert_same_bits_in_parallel(call, *paths):
    with pyconv.threads(1):
        expected = call()
    with pyconv.threads(THREAD_COUNT), assert_paths(*paths):
        np.testing.assert_array_equal(call(), expected)


def make_operands(shape, weight_shape, dtype="f4"):
    rng = np.random.default_rng(0)
    return rng.standard_normal(shape, dtype), rng.standard_normal(weight_shape, dtype)


@pytest.mark.parametrize(("method", "dtype"), [("winograd", "f4"), ("winograd", "f8"), ("winograd_int16", "f4")])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize(
    ("shape", "filter_count", "kernel_size", "options"),
    [
        ((1, 256, 14, 14), 256, 3, {}),
        ((2, 250, 9, 13), 279, 3, {"padding_mode": "reflect", "activation": "silu"}),
        ((1, 256, 27, 22), 256, 3, {"stride": 2}),
        ((1, 131, 11, 15), 256, 5, {}),
    ],
)
def test_winograd_stages(isa, method, dtype, layout, shape, filter_count, kernel_size, options):
    x, weight = make_operands(shape, (filter_count, shape[1], kernel_size, kernel_size), dtype)
    if layout == "NHWC":
        x = x.transpose(0, 2, 3, 1).copy()
        weight = weight.transpose(2, 3, 1, 0)
    options = options | {"padding": kernel_size // 2, "layout": layout}
    with force_method("forward", method):
        layer = pyconv.Conv2d(weight, np.ones(filter_count, dtype), **options)
        assert_same_bits_in_parallel(lambda: layer(x), "winograd.stages")
        assert_same_bits_in_parallel(lambda: pyconv.conv2d(x, weight, **options), "winograd.stages")


@pytest.mark.parametrize(("method", "weight_order"), [("dense_patches", (0, 1, 2, 3)), ("dense_columns", (2, 3, 1, 0))])
def test_threads_share_the_few_filters_of_a_dense_method(method, weight_order):
    x, weight = make_operands((1, 400, 7, 9), (55, 400, 7, 7))
    weight = weight.transpose(weight_order).copy().transpose(np.argsort(weight_order))
    call = partial(pyconv.conv2d, x, weight)
    assert_same_bits_in_parallel(call, method)
    with pyconv.threads(2), record_blocks() as blocks:
        call()
    assert len(blocks) == 2


def test_winograd_stages_keep_the_sign():
    x, weight = map(np.abs, make_operands((1, 256, 14, 14), (256, 256, 3, 3)))
    call = partial(pyconv.conv2d, x, weight, padding=1, algorithm="winograd")
    assert_same_bits_in_parallel(call, "winograd.stages", "winograd.clamp")


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e12])
@pytest.mark.parametrize("index", [0, 7, 12])
def test_winograd_stages_leave_outliers_to_the_fused_blocks(value, index):
    x, weight = make_operands((1, 256, 14, 14), (256, 256, 3, 3))
    x[0, 5, index, index] = value
    assert_same_bits_in_parallel(lambda: pyconv.conv2d(x, weight, padding=1, algorithm="winograd"), "winograd.repair")


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("length", [70_000, 100_000, 250_000])
@pytest.mark.parametrize(("channel_count", "filter_count"), [(1, 1), (2, 3)])
def test_fft_of_one_tile(isa, length, channel_count, filter_count, dtype):
    x, weight = make_operands((1, channel_count, length), (filter_count, channel_count, length - 2000), dtype)
    assert_same_bits_in_parallel(lambda: pyconv.conv1d(x, weight, algorithm="fft"), "fft.parallel_transform")


@pytest.mark.parametrize("output_count", [129, 520, 1000])
def test_dense_layer_on_one_sample(isa, output_count):
    x, weight = make_operands((1, 2000), (output_count, 2000))
    layer = pyconv.Dense(weight, weight[:, 0])
    assert_same_bits_in_parallel(partial(layer, np.maximum(x, 0)), "dense_sparse")


def test_large_result_overwrites_its_input():
    image, kernel = make_operands((700, 900), (13, 13))
    expected = pyconv.filters.correlate(image, kernel)
    with pyconv.threads(3):
        pyconv.filters.correlate(image, kernel, out=image[::-1])
    np.testing.assert_array_equal(image[::-1], expected)


def test_recorded_loop_runs_each_block_once_and_keeps_the_result():
    x, weight = make_operands((1, 64, 56, 56), (64, 64, 1, 1))
    layer = pyconv.Conv2d(weight)
    expected = layer(x)
    with pyconv.threads(8), record_blocks() as blocks:
        np.testing.assert_array_equal(layer(x), expected)
    thread_counts, indices, _, starts, ends = zip(*blocks, strict=True)
    assert set(thread_counts) == {8}
    assert indices == tuple(range(len(blocks)))
    assert all(start <= end for start, end in zip(starts, ends, strict=True))
