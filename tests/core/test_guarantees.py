"""The documented guarantees: accuracy, locality, determinism and no hidden state."""

import ctypes
import functools
import itertools
import platform

import numpy as np
import pytest

import pyconv
from pyconv import filters

from support import reference
from support.assertions import assert_close, assert_deterministic, assert_equal
from support.code_paths import OUT_OF_RANGE_PATHS, assert_paths
from support.conv_cases import (
    CONV_CASES,
    list_algorithms,
    make_conv_arguments,
    make_conv_case,
    make_conv_transpose_arguments,
)
from support.layouts import LAYOUTS, call_operator
from support.random_data import FLOAT_DTYPES, random_integers, random_normal

# Realistic layer sizes, for which "auto" selects its fastest and least accurate methods.
# name: (input shape, output channels, kernel size, options)
LARGE_CASES = {
    "3x3": ((1, 512, 28, 28), 64, (3, 3), {"padding": 1}),
    "3x3 batch": ((4, 64, 56, 56), 64, (3, 3), {"padding": 1}),
    "3x3/2": ((1, 128, 56, 56), 128, (3, 3), {"stride": 2, "padding": 1}),
    "3x3/2 batch": ((16, 16, 112, 112), 64, (3, 3), {"stride": 2}),
    "2x2": ((16, 100, 14, 14), 200, (2, 2), {}),
    "7x7": ((4, 128, 14, 14), 64, (7, 7), {}),
    "5x5": ((1, 192, 28, 28), 64, (5, 5), {"padding": 2}),
    "7x7/2": ((1, 3, 224, 224), 64, (7, 7), {"stride": 2, "padding": 3}),
    "1x1": ((1, 4096, 14, 14), 64, (1, 1), {}),
    "depthwise": ((2, 96, 56, 56), 96, (3, 3), {"groups": 96, "padding": 1}),
    "31x31": ((1, 1, 200, 300), 1, (31, 31), {}),
    "1d": ((2, 256, 1000), 64, (7,), {}),
    "3d": ((1, 64, 8, 20, 20), 64, (3, 3, 3), {"padding": 1}),
}


def make_large_case(name, dtype=np.float32):
    shape, out_channels, kernel_size, options = LARGE_CASES[name]
    return make_conv_arguments(shape, out_channels, kernel_size, dtype, bias=None, **options)


# Accuracy


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.parametrize("name", LARGE_CASES)
def test_accuracy(name, dtype):
    arguments = make_large_case(name, dtype)
    expected = reference.conv(**arguments)
    dy = random_normal(expected.shape, dtype, seed=4)
    expected_dx, expected_dw, _, _ = reference.conv_grad(dy, **arguments)
    for layout in LAYOUTS:
        assert_close(call_operator("conv", layout, **arguments), expected)
        assert_close(call_operator("Conv", layout, **arguments), expected)
        dx, dw, _, _ = call_operator("grad.conv", layout, grad_output=dy, **arguments)
        assert_close(dx, expected_dx)
        assert_close(dw, expected_dw)


@pytest.mark.parametrize("name", ["3x3", "5x5", "7x7/2", "31x31"])
def test_conv_is_exact_for_integers(name):
    arguments = make_large_case(name)
    arguments["x"] = random_integers(arguments["x"].shape, "int32") // 256
    arguments["weight"] = random_integers(arguments["weight"].shape, "int16")
    expected = reference.conv(**arguments)
    for operator, layout in itertools.product(["conv", "Conv"], LAYOUTS):
        assert_equal(call_operator(operator, layout, **arguments), expected)


def test_conv_transpose_and_correlate_are_exact_for_integers():
    x = random_integers((1, 64, 30, 30), "int32") // 256
    weight = random_integers((64, 64, 3, 3), "int16")
    assert_equal(pyconv.conv_transpose2d(x, weight), reference.conv_transpose(x, weight))
    image = random_integers((150, 150), "int32") // 256
    full_rank_kernel = random_integers((31, 31), "int16")
    separable_kernel = np.outer(full_rank_kernel[0] // 256, full_rank_kernel[1] // 256)
    for kernel in full_rank_kernel, separable_kernel:
        assert_equal(filters.correlate(image, kernel), reference.correlate(image, kernel))


# Locality: a nodata value, as raster formats use for missing pixels, affects only the windows that contain it.

NODATA_VALUES = [np.nan, np.inf, -9999, 1e20, -3.4e38]


def insert_nodata(array, value):
    """A copy of `array` with `value` as its first, central and last elements."""
    result = array.copy()
    result.flat[[0, -1]] = value
    result[tuple(size // 2 for size in array.shape)] = value
    return result


def assert_range_check_fails(algorithm):
    """Asserts that an algorithm that transforms tiles finds one that is out of range."""
    return assert_paths(OUT_OF_RANGE_PATHS[algorithm]) if algorithm in OUT_OF_RANGE_PATHS else assert_paths()


def compute_baseline_and_affected(reference_function, array):
    """Returns `reference_function(array)`, and a mask of the outputs that `insert_nodata` affects."""
    return reference_function(array), np.isnan(reference_function(insert_nodata(array, np.nan)))


def assert_local(y, baseline, is_affected, value):
    """Unaffected outputs have the usual accuracy, and a non-finite `value` propagates to all the others."""
    assert 0 < is_affected.sum() < is_affected.size
    assert_close(y[~is_affected], baseline[~is_affected])
    if not np.isfinite(value):
        assert not np.isfinite(y[is_affected]).any()


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.parametrize("name", CONV_CASES)
def test_nodata_stays_local_in_every_algorithm(isa, name, dtype):
    arguments = make_conv_case(name, dtype)
    x = arguments.pop("x")
    baseline, is_affected = compute_baseline_and_affected(functools.partial(reference.conv, **arguments), x)
    for value, layout, algorithm in itertools.product(NODATA_VALUES, LAYOUTS, list_algorithms(arguments)):
        print(value, layout, algorithm)
        operator = "Conv" if value > 0 else "conv"
        # A finite outlier passes the range check where windows do not overlap, as in "2x2/2".
        with assert_paths() if np.isfinite(value) else assert_range_check_fails(algorithm):
            y = call_operator(operator, layout, x=insert_nodata(x, value), algorithm=algorithm, **arguments)
        assert_local(y, baseline, is_affected, value)


@pytest.mark.parametrize("algorithm", ["auto", "winograd", "fft"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("value", [np.inf, -9999, 1e20])
def test_outputs_affected_by_nodata_match_reference(algorithm, layout, value):
    shape = (1, 32, 40, 40)
    arguments = make_conv_arguments(shape, 32, (3, 3), padding=1, residual=random_normal(shape), activation="relu")
    arguments["x"] = insert_nodata(arguments["x"], value)
    with assert_range_check_fails(algorithm):
        assert_close(call_operator("conv", layout, algorithm=algorithm, **arguments), reference.conv(**arguments))


@pytest.mark.parametrize("algorithm", ["auto", "winograd", "fft"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("value", [-9999, 1e20])
def test_nodata_block_stays_local_with_zero_sum_kernels(algorithm, layout, value):
    """Sobel kernels cancel the block in the output, but a transform would keep its rounding error."""
    sobel = np.outer([1, 2, 1], [1, 0, -1]).astype(np.float32)
    x = 1 + random_normal((1, 64, 48, 48)) / 10
    weight = random_normal((64, 64, 1, 1)) * sobel
    baseline = reference.conv(x, weight)
    x[..., 13:30, 10:33] = value
    is_affected = np.zeros((1, 64, 46, 46), bool)
    is_affected[..., 11:30, 8:33] = True
    with assert_range_check_fails(algorithm):
        y = call_operator("conv", layout, x=x, weight=weight, algorithm=algorithm)
    assert_local(y, baseline, is_affected, value)


@pytest.mark.parametrize("name", ["3x3 batch", "3x3/2", "7x7/2"])
def test_single_nan_stays_local_in_large_layer(name):
    arguments = make_large_case(name)
    arguments["x"][0, 1, 30, 31] = np.nan
    expected = reference.conv(**arguments)
    for operator, layout in itertools.product(["conv", "Conv"], LAYOUTS):
        assert_close(call_operator(operator, layout, **arguments), expected)


@pytest.mark.parametrize("value", NODATA_VALUES)
def test_nodata_stays_local_with_63x63_kernel(value):
    image = random_normal((400, 500))
    kernel = random_normal((63, 63))
    baseline = pyconv.conv2d(image, kernel, algorithm="direct", dtype=np.float64)
    image[200, 300] = value
    is_affected = np.zeros((338, 438), bool)
    is_affected[138:201, 238:301] = True
    with assert_range_check_fails("fft"):
        assert_local(pyconv.conv2d(image, kernel), baseline, is_affected, value)
    with assert_range_check_fails("fft"):
        assert_local(filters.correlate(image, kernel, padding="valid"), baseline, is_affected, value)


def test_nan_weight_affects_only_its_output_channel():
    arguments = make_conv_arguments((1, 20, 20, 20), 20, (3, 3))
    arguments["weight"][7, 3, 1, 1] = np.nan
    for layout, algorithm in itertools.product(LAYOUTS, list_algorithms(arguments)):
        assert_close(call_operator("conv", layout, algorithm=algorithm, **arguments), reference.conv(**arguments))


@pytest.mark.parametrize("value", NODATA_VALUES)
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("conv_transpose", make_conv_transpose_arguments((1, 64, 30, 31), 64, (3, 3))),
        ("conv_transpose", make_conv_transpose_arguments((1, 64, 30, 31), 64, (3, 3), stride=2)),
        ("conv_transpose", make_conv_transpose_arguments((1, 64, 30, 31), 64, (5, 5), stride=2, padding=2)),
        ("avg_pool", {"x": random_normal((1, 17, 40, 50)), "kernel_size": 9, "stride": 1}),
        ("lp_pool", {"x": random_normal((1, 17, 40, 50)), "norm_type": 2, "kernel_size": 3, "stride": 2, "padding": 1}),
        ("adaptive_avg_pool", {"x": random_normal((1, 17, 40, 50)), "output_size": 7}),
    ],
)
def test_nodata_stays_local_in_conv_transpose_and_pooling(name, arguments, value):
    options = dict(arguments)
    x = options.pop("x")
    baseline, is_affected = compute_baseline_and_affected(functools.partial(getattr(reference, name), **options), x)
    for layout in LAYOUTS:
        y = call_operator(name, layout, x=insert_nodata(x, value), **options)
        assert_local(y, baseline, is_affected, value)


@pytest.mark.parametrize("value", NODATA_VALUES)
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(("operand", "gradient_index"), [("grad_output", 0), ("x", 1)])
def test_nodata_stays_local_in_gradients(operand, gradient_index, stride, value):
    """Without padding, a corner of x contributes to the gradient of only one tap."""
    arguments = make_conv_arguments((2, 64, 31, 31), 64, (3, 3), stride=stride)
    arguments["grad_output"] = random_normal(reference.conv(**arguments).shape, seed=4)

    def compute_reference(array):
        modified = arguments | {operand: array}
        return reference.conv_grad(modified.pop("grad_output"), **modified)[gradient_index]

    baseline, is_affected = compute_baseline_and_affected(compute_reference, arguments[operand])
    arguments[operand] = insert_nodata(arguments[operand], value)
    for layout in LAYOUTS:
        assert_local(call_operator("grad.conv", layout, **arguments)[gradient_index], baseline, is_affected, value)


@pytest.mark.parametrize("value", NODATA_VALUES)
@pytest.mark.parametrize(
    ("name", "argument"), [("gaussian", 2), ("box", 15), ("sobel", None), ("correlate", random_normal((5, 4)))]
)
def test_nodata_stays_local_in_filters(name, argument, value):
    def compute_reference(image):
        return getattr(reference, name)(image, argument, channel_axis=-1)

    image = random_normal((60, 90, 3))
    baseline, is_affected = compute_baseline_and_affected(compute_reference, image)
    y = getattr(filters, name)(insert_nodata(image, value), argument, channel_axis=-1)
    assert_close(y[~is_affected], baseline[~is_affected])
    assert not np.allclose(y, baseline)


# Determinism and state


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", LARGE_CASES)
def test_conv_is_deterministic_across_thread_counts(name, layout):
    arguments = make_large_case(name)
    arguments["bias"] = random_normal(len(arguments["weight"]))
    arguments["x"] = insert_nodata(arguments["x"], -9999)
    for algorithm in list_algorithms(arguments):
        assert_deterministic(functools.partial(call_operator, "conv", layout, algorithm=algorithm, **arguments))
    assert_deterministic(lambda: call_operator("Conv", layout, **arguments))
    dy = random_normal(call_operator("conv", **arguments).shape, seed=4)
    assert_deterministic(lambda: call_operator("grad.conv", layout, grad_output=dy, **arguments))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_other_operators_are_deterministic_across_thread_counts(layout):
    x = random_normal((2, 24, 150, 150))
    window = {"kernel_size": 3, "stride": 2, "padding": 1}
    for name, options in ("max_pool", window), ("avg_pool", window), ("adaptive_avg_pool", {"output_size": 1}):
        dy = random_normal(call_operator(name, x=x, **options).shape)
        assert_deterministic(functools.partial(call_operator, name, layout, x=x, **options))
        assert_deterministic(functools.partial(call_operator, f"grad.{name}", layout, grad_output=dy, x=x, **options))
    weight = random_normal((24, 8, 4, 4))
    assert_deterministic(lambda: call_operator("conv_transpose", layout, x=x, weight=weight, stride=2))
    assert_deterministic(lambda: pyconv.dense(x.reshape(2, -1), x.reshape(2, -1)))
    assert_deterministic(lambda: filters.gaussian(x.reshape(900, -1), 3))
    assert_deterministic(lambda: filters.sobel(x.reshape(900, -1)))


@pytest.mark.parametrize("name", ["3x3", "1x1", "depthwise", "17x19"])
def test_no_state_leaks_between_calls(name):
    """The first call leaves NaN in the scratch, and in any cache that is keyed by the weight's address."""
    for layout, algorithm in itertools.product(LAYOUTS, list_algorithms(make_conv_case(name))):
        arguments = make_conv_case(name) | {"bias": None}
        expected = reference.conv(**arguments)
        originals = {key: arguments[key].copy() for key in ("x", "weight")}
        out = np.zeros(expected.shape, np.float32)
        for values in dict.fromkeys(originals, np.nan), originals:
            for key in originals:
                arguments[key][...] = values[key]
            y = call_operator("conv", layout, np.asarray, algorithm=algorithm, out=out, **arguments)
        assert_close(y, expected)


# From <fenv.h>.
FE_TONEAREST = 0
FE_TOWARDZERO = 0xC00 if platform.machine() == "x86_64" else 0xC00000


def probe_floating_point_mode():
    """Returns a quotient that depends on the rounding mode, and a subnormal one that flush-to-zero makes 0."""
    return np.float32(1) / np.float32(3), np.float32(1e-38) / np.float32(100)


def test_filter_does_not_keep_weights_from_another_rounding_mode():
    libc = ctypes.CDLL(None)
    image = np.ones((8, 40), "f4")
    kernel = np.array([[0, 1 - 2.0**-30]])  # The nearest float32 is 1.
    assert libc.fesetround(FE_TOWARDZERO) == 0
    try:
        truncated = np.stack([pyconv.filters.correlate(image, kernel) for _ in range(2)])
    finally:
        libc.fesetround(FE_TONEAREST)
    assert (truncated < 1).all()
    assert (pyconv.filters.correlate(image, kernel) == 1).all()


def test_floating_point_mode_of_caller_is_preserved():
    libc = ctypes.CDLL(None)
    arguments = make_large_case("3x3 batch")
    default_probe = probe_floating_point_mode()
    call_operator("conv", **arguments)
    assert probe_floating_point_mode() == default_probe
    assert libc.fesetround(FE_TOWARDZERO) == 0
    try:
        assert_deterministic(lambda: call_operator("conv", **arguments))  # workers must use the caller's mode
        rounded, subnormal = probe_floating_point_mode()
    finally:
        libc.fesetround(FE_TONEAREST)
    assert rounded < default_probe[0]
    assert subnormal > 0
