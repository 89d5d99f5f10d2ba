"""The properties of a plain sum under every algorithm: sign, exact integers and extreme values."""

import numpy as np
import pytest

import pyconv
from pyconv import filters, grad

from support import reference
from support.assertions import assert_close, assert_equal
from support.code_paths import assert_paths
from support.layouts import LAYOUTS, call_operator
from support.random_data import FLOAT_DTYPES

ALGORITHMS = ["auto", "direct", "im2col", "winograd", "fft"]
SEEDS = range(6)


def draw_shapes(rng):
    """The shapes of an input and of a weight with odd sizes, and the padding that keeps the input's size."""
    in_channels, out_channels = rng.choice([1, 3, 16, 33], 2)
    kernel_size = int(rng.choice([3, 5] if in_channels > 3 else [3, 7, 15]))
    x_shape = (rng.integers(1, 3), in_channels, *rng.integers(20, 60, 2))
    return x_shape, (out_channels, in_channels, kernel_size, kernel_size), kernel_size // 2


def draw_sparse(rng, shape, dtype):
    """Non-negative values over many orders of magnitude, with a region of zeros."""
    values = rng.lognormal(0, 3, shape) * (rng.random(shape[-2:]) < 0.2)
    values[..., 2:19, 1:18] = 0
    return values.astype(dtype)


def assert_sign_matches(actual, expected):
    assert actual.min() >= 0
    assert not actual[expected == 0].any()
    assert_close(actual, expected)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.parametrize("seed", SEEDS)
def test_nonnegative_operands_give_nonnegative_sums(seed, dtype, algorithm):
    rng = np.random.default_rng(seed)
    x_shape, weight_shape, padding = draw_shapes(rng)
    x = draw_sparse(rng, x_shape, dtype)
    weight = (rng.random(weight_shape) ** 20).astype(dtype)
    expected = reference.conv(x, weight, padding=padding)
    for layout in LAYOUTS:
        for operator in ("conv", "Conv"):
            y = call_operator(operator, layout, x=x, weight=weight, padding=padding, algorithm=algorithm)
            assert_sign_matches(y, expected)

    dy = draw_sparse(rng, expected.shape, dtype)
    gradients = grad.conv2d(dy, x, weight, padding=padding, algorithm=algorithm)
    expected_gradients = reference.conv_grad(dy, x, weight, padding=padding)
    assert_sign_matches(gradients.x, expected_gradients[0])
    assert_sign_matches(gradients.weight, expected_gradients[1])


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.parametrize("seed", SEEDS)
def test_integer_valued_operands_give_exact_sums(seed, dtype, algorithm):
    rng = np.random.default_rng(seed)
    x_shape, weight_shape, padding = draw_shapes(rng)
    x = rng.integers(-255, 256, x_shape).astype(dtype)
    weight = rng.integers(-9, 10, weight_shape).astype(dtype)
    expected = reference.conv(x, weight, padding=padding).astype(dtype)
    for layout in LAYOUTS:
        for operator in ("conv", "Conv"):
            y = call_operator(operator, layout, x=x, weight=weight, padding=padding, algorithm=algorithm)
            assert_equal(y, expected)

    dy = rng.integers(-5, 6, expected.shape).astype(dtype)
    gradients = grad.conv2d(dy, x, weight, padding=padding, algorithm=algorithm)
    expected_gradients = reference.conv_grad(dy, x, weight, padding=padding)
    assert_equal(gradients.x, expected_gradients[0].astype(dtype))
    assert_equal(gradients.weight, expected_gradients[1].astype(dtype))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(("x_scale", "weight_scale"), [(1e-30, 1e35), (1e35, 1e-30), (1e-39, 1e20), (1e20, 1e-39)])
@pytest.mark.parametrize("seed", SEEDS[:3])
def test_huge_and_subnormal_operands_match_reference(seed, x_scale, weight_scale, algorithm):
    rng = np.random.default_rng(seed)
    x_shape, weight_shape, padding = draw_shapes(rng)
    x = (rng.standard_normal(x_shape) * x_scale).astype(np.float32)
    weight = (rng.standard_normal(weight_shape) * weight_scale).astype(np.float32)
    y = pyconv.conv2d(x, weight, padding=padding, algorithm=algorithm)
    assert_close(y, reference.conv(x, weight, padding=padding))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("operand", ["x", "weight"])
@pytest.mark.parametrize("seed", SEEDS[:3])
def test_infinite_operands_match_direct(seed, operand, algorithm):
    rng = np.random.default_rng(seed)
    x_shape, weight_shape, _ = draw_shapes(rng)
    operands = {"x": rng.standard_normal(x_shape, np.float32), "weight": rng.standard_normal(weight_shape, np.float32)}
    operands[operand][0, 0, 1, 1:3] = [np.inf, -np.inf]
    assert_close(pyconv.conv2d(**operands, algorithm=algorithm), pyconv.conv2d(**operands, algorithm="direct"))


@pytest.mark.parametrize("seed", SEEDS)
def test_regions_of_infinities_match_direct(seed):
    """Few weights are negative or zero, so that the outputs include both infinities and NaN."""
    rng = np.random.default_rng(seed)
    image = rng.standard_normal((150, 300), np.float32)
    for top, left, height, width in rng.integers([140, 280, 8, 100], size=(10, 4)):
        image[top : top + height, left : left + width] = rng.choice([np.inf, -np.inf])
    kernel = rng.uniform(0.5, 1, (9, 14)).astype(np.float32)
    kernel.flat[rng.choice(kernel.size, 2, replace=False)] = [0, -1]
    with assert_paths("fft.scattered_infinities"):
        y = pyconv.conv2d(image, kernel, algorithm="fft")
    assert_close(y, pyconv.conv2d(image, kernel, algorithm="direct"))


@pytest.mark.parametrize("background", [0, 1])
@pytest.mark.parametrize("seed", SEEDS)
def test_scattered_outliers_keep_local_accuracy(seed, background):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, background, (1, 2, 150, 300)).astype(np.float32)
    x.flat[rng.choice(x.size, 30)] = 10 ** rng.uniform(3, 25, 30)
    x[0, 1, 70, 100] = np.nan
    weight = rng.uniform(0.5, 1, (2, 2, 9, 14)).astype(np.float32)
    with assert_paths("fft.scattered_outliers"):
        y = pyconv.conv2d(x, weight, padding="same", algorithm="fft")
    np.testing.assert_allclose(y, reference.conv(x, weight, padding="same"), rtol=1e-5)


@pytest.mark.parametrize("dtype", ["bool", "uint16", "float32"])
def test_large_integer_kernel_is_exact_by_fft(dtype):
    rng = np.random.default_rng(0)
    image = rng.integers(0, 2 if dtype == "bool" else 4000, (300, 400)).astype(dtype)
    kernel = rng.integers(0, 2, (45, 45)).astype(dtype)
    with assert_paths("fft"):
        y = pyconv.conv2d(image, kernel)
    assert_equal(y, pyconv.conv2d(image, kernel, algorithm="direct"))


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_separable_integer_valued_kernel_is_exact(dtype):
    rng = np.random.default_rng(0)
    image = rng.integers(0, 50, (600, 600)).astype(dtype)
    for kernel_shape in [(21, 21), (5, 201)]:
        kernel = np.outer(*(rng.integers(1, 8, size) for size in kernel_shape)).astype(dtype)
        assert_equal(filters.correlate(image, kernel), filters.correlate(image, kernel, algorithm="direct"))


def test_direct_gradients_ignore_values_outside_the_window():
    rng = np.random.default_rng(0)
    x, dy = rng.standard_normal((2, 2, 64, 40, 40), np.float32)
    weight = rng.standard_normal((64, 64, 3, 3), np.float32)
    expected = grad.conv2d(dy, x, weight, padding=1, algorithm="direct").x
    dy[..., 21, 21] += 1
    with assert_paths(absent=["winograd", "weight_winograd"]):
        actual = grad.conv2d(dy, x, weight, padding=1, algorithm="direct").x
    assert_equal(actual[..., :20, :], expected[..., :20, :])
