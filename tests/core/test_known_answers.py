"""Textbook examples, and edge cases that have been bugs in other libraries."""

import numpy as np
import pytest

import pyconv
from pyconv import filters

from support import reference
from support.assertions import assert_close, assert_equal
from support.conv_cases import make_conv_arguments, make_conv_transpose_arguments
from support.layouts import LAYOUTS, call_operator
from support.random_data import random_normal

IMAGE = [
    [3, 0, 1, 2, 7, 4],
    [1, 5, 8, 9, 3, 1],
    [2, 7, 2, 5, 1, 3],
    [0, 1, 3, 1, 7, 8],
    [4, 2, 1, 6, 2, 8],
    [2, 4, 5, 2, 3, 9],
]


def test_vertical_edge_detector(isa):
    expected = [[-5, -4, 0, 8], [-10, -2, 2, 3], [0, -2, -4, -7], [-3, -2, -3, -16]]
    assert pyconv.conv2d(IMAGE, [[1, 0, -1]] * 3).tolist() == expected


@pytest.mark.parametrize(
    ("size", "kernel_size", "padding", "stride"), [(6, 3, 0, 1), (7, 3, 0, 2), (8, 3, 1, 2), (39, 5, 2, 3)]
)
def test_output_size_formula(size, kernel_size, padding, stride):
    x = random_normal((5, size, size))
    weight = random_normal((2, 5, kernel_size, kernel_size))
    expected = (size + 2 * padding - kernel_size) // stride + 1
    assert pyconv.conv2d(x, weight, stride=stride, padding=padding).shape == (2, expected, expected)
    assert pyconv.max_pool2d(x, kernel_size, stride, padding).shape == (5, expected, expected)


def test_output_shape_for_one_and_two_filters():
    assert pyconv.conv2d(random_normal((6, 6, 3)), random_normal((3, 3, 3)), layout="NHWC").shape == (4, 4)
    assert pyconv.conv2d(random_normal((6, 6, 3)), random_normal((3, 3, 3, 2)), layout="NHWC").shape == (4, 4, 2)


def test_bottleneck_multiplication_count():
    def count_multiplications(in_channels, out_channels, kernel_size):
        weight_shape = (kernel_size, kernel_size, in_channels, out_channels)
        return pyconv.explain((28, 28, in_channels), weight_shape, padding="same", layout="NHWC").multiplications

    assert count_multiplications(192, 32, kernel_size=5) == 120_422_400
    assert count_multiplications(192, 16, kernel_size=1) + count_multiplications(16, 32, kernel_size=5) == 12_443_648


@pytest.mark.parametrize(("edge_filter", "smoothing"), [(filters.sobel, [1, 2, 1]), (filters.scharr, [3, 10, 3])])
def test_edge_filters_are_true_convolutions(edge_filter, smoothing):
    kernel = np.outer(smoothing, [1, 0, -1])
    assert_equal(edge_filter(IMAGE, 1), filters.convolve(IMAGE, kernel))
    assert_equal(edge_filter(IMAGE, 0), filters.convolve(IMAGE, kernel.T))


def test_ceil_mode_adds_no_window_outside_input():
    x = random_normal((1, 1, 6, 7))
    assert_equal(pyconv.max_pool2d(x, 1, stride=2, ceil_mode=True), x[..., ::2, ::2])


def test_dilated_window_larger_than_input_raises():
    with pytest.raises(ValueError, match="window"):
        pyconv.max_pool1d(random_normal((1, 1, 4)), 3, stride=2, dilation=2)


@pytest.mark.parametrize("x", [[0, np.nan], [np.nan, 0]])
def test_max_pool_propagates_nan_in_either_order(isa, x):
    assert np.isnan(pyconv.max_pool1d([x], 2)).all()


def test_max_pool_index_is_inside_window_of_negative_infinity(isa):
    y, indices = pyconv.max_pool1d(np.full((1, 6), -np.inf), 3, stride=2, padding=1, return_indices=True)
    assert y.tolist() == [[-np.inf] * 3]
    assert indices.tolist() == [[0, 1, 3]]


def test_avg_pool_excludes_same_padding_from_divisor():
    y = pyconv.avg_pool2d(np.ones((1, 5, 8, 1)), 2, padding="same", layout="NHWC")
    assert_equal(y, np.ones((1, 3, 4, 1)))


@pytest.mark.parametrize(("mode", "numpy_mode"), [("circular", "wrap"), ("symmetric", "symmetric")])
def test_padding_wider_than_image(mode, numpy_mode):
    image = random_normal((10, 3))
    kernel = random_normal((10, 10))
    expected = pyconv.conv2d(np.pad(image, (4, 5), numpy_mode), kernel, dtype=np.float64)
    assert_close(pyconv.conv2d(image, kernel, padding="same", padding_mode=mode), expected)


def test_circular_padding_on_one_axis():
    arguments = make_conv_arguments((1, 6, 20, 10), 1, (3, 3), padding=(0, 1), padding_mode="circular")
    assert pyconv.conv2d(**arguments).shape == (1, 1, 18, 10)


def test_same_padding_with_dilation():
    assert pyconv.conv1d(random_normal(22), random_normal(3), padding="same", dilation=2).shape == (22,)


def test_uint16_does_not_overflow():
    y = pyconv.conv2d(np.full((8, 8), 256, np.uint16), np.full((4, 4), 256, np.uint16))
    assert_equal(y, np.full((5, 5), 1_048_576.0))


def test_strides_of_size_one_axes_are_ignored():
    x = random_normal((1, 1, 100, 100))
    weight = random_normal((64, 1, 3, 3))
    expected = pyconv.conv2d(x, weight)
    for stride in 4, 0, -12, 2**40:  # a channels-last view has stride 4
        strided_x = np.lib.stride_tricks.as_strided(x, strides=(stride, stride, 400, 4))
        y = pyconv.conv2d(strided_x, np.lib.stride_tricks.as_strided(weight, strides=(36, stride, 12, 4)))
        assert_equal(y, expected)
        assert y.strides[1:] == expected.strides[1:]


def test_strided_weight():
    image = random_normal((20, 20))
    weight = random_normal((6, 6))[::2, ::2]
    assert_equal(pyconv.conv2d(image, weight), pyconv.conv2d(image, weight.copy()))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("conv", make_conv_arguments((0, 3, 8, 9), 4, (3, 3), stride=2, activation="relu")),
        ("conv_transpose", make_conv_transpose_arguments((0, 3, 8, 9), 4, (3, 3), stride=2)),
        ("max_pool", {"x": random_normal((0, 3, 8, 9)), "kernel_size": 2}),
        ("avg_pool", {"x": random_normal((0, 3, 8, 9)), "kernel_size": 2}),
        ("lp_pool", {"x": random_normal((0, 3, 8, 9)), "norm_type": 2, "kernel_size": 2}),
        ("adaptive_max_pool", {"x": random_normal((0, 3, 8, 9)), "output_size": 2}),
    ],
)
def test_empty_batch_has_zero_gradients(name, arguments, layout):
    y = call_operator(name, layout, **arguments)
    assert y.shape == getattr(reference, name)(**arguments).shape
    gradients = call_operator(f"grad.{name}", layout, grad_output=y, **arguments)
    for key, gradient in zip(["x", "weight", "bias"], gradients if "conv" in name else [gradients], strict=False):
        assert_equal(gradient, np.zeros_like(arguments[key]))
