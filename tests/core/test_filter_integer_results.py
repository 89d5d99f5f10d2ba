"""Integer results of the image filters: rounded, saturated, within 0.75, and exact for integer kernels."""

import numpy as np
import pytest

from pyconv import filters
from pyconv._diagnostics import record_paths

from support import reference
from support.assertions import assert_equal, assert_rounded
from support.code_paths import assert_paths
from support.filter_cases import (
    ALL_FILTERS,
    IMAGE_DTYPES,
    INTEGER_RESULT_DTYPES,
    WEIGHTED_FILTERS,
    FilterCase,
    generate_filter_case,
    generate_image,
    generate_kernel,
    generate_size,
    generate_storages,
    get_extreme_values,
    insert_nonfinite_values,
)
from support.random_data import random_integers

ALGORITHMS = ["auto", "direct", "im2col", "depthwise", "winograd", "fft"]


@pytest.mark.parametrize("name", WEIGHTED_FILTERS)
def test_random_uint8_filter_is_within_bound(isa, name):
    rng = np.random.default_rng([0, *name.encode()])
    with assert_paths("filter.int16"):
        for _ in range(50):
            generate_filter_case(rng, [name], ["uint8"], ["uint8", "int16"]).check(*generate_storages(rng))


@pytest.mark.parametrize("image_dtype", IMAGE_DTYPES)
def test_random_filter_of_any_dtype_is_within_bound(isa, image_dtype):
    rng = np.random.default_rng([1, *image_dtype.encode()])
    for _ in range(40):
        generate_filter_case(rng, ALL_FILTERS, [image_dtype], INTEGER_RESULT_DTYPES).check(*generate_storages(rng))


def make_worst_case_images(kernel, dtype):
    """Two images in which some windows are extreme under the positive weights, and opposite under the negative."""
    is_positive = np.tile(kernel > 0, (2, 1 + 70 // kernel.shape[1]))
    return get_extreme_values(dtype)[np.stack([is_positive, ~is_positive]).astype(int)]


@pytest.mark.parametrize(
    ("image_dtype", "dtype", "path"),
    [
        ("uint8", "uint8", "filter.int16"),
        ("uint8", "int16", "filter.int16"),
        ("int8", "int8", "filter.float32"),
        ("uint16", "uint16", "filter.float32"),
        ("int16", "int16", "filter.float32"),
    ],
)
def test_bound_holds_for_images_that_match_kernel_signs(isa, image_dtype, dtype, path):
    rng = np.random.default_rng(2)
    options = {"channel_axis": 0, "dtype": dtype}
    with assert_paths(path):
        for _ in range(40):
            kernel = generate_kernel(rng, (generate_size(rng, 9), generate_size(rng, 9)))
            FilterCase("correlate", make_worst_case_images(kernel, image_dtype), [kernel], options).check()
            kernels = [generate_kernel(rng, generate_size(rng, 30)) for _ in range(2)]
            FilterCase("separable", make_worst_case_images(np.outer(*kernels), image_dtype), [kernels], options).check()


@pytest.mark.parametrize("dtype", INTEGER_RESULT_DTYPES)
def test_smoothing_preserves_every_constant(isa, dtype):
    limits = np.iinfo(dtype)
    values = np.linspace(limits.min, limits.max, 256).astype(dtype)
    image = np.tile(values, (20, 20, 1))
    for size in *range(1, 14), 16, 19, 35:
        assert_equal(filters.box(image, size, channel_axis=-1, dtype=dtype), image)
        assert_equal(filters.gaussian(image, size / 6, channel_axis=-1, dtype=dtype), image)


@pytest.mark.parametrize(
    ("image_dtype", "name", "arguments", "dtype", "path"),
    [
        ("uint8", "gaussian", [1.5], "uint8", "filter.int16"),
        ("uint8", "box", [5], "uint8", "filter.int16"),
        ("uint8", "box", [25], "uint8", "filter.int16"),
        ("uint8", "sobel", [1], "int16", "filter.int16"),
        ("uint8", "laplace", [], "int16", "filter.int16"),
        ("uint8", "sobel", [None], "uint8", "filter.float32"),
        ("uint8", "correlate", [[[1000, -999]]], "int16", "filter.float32"),
        ("uint16", "gaussian", [1.5], "uint16", "filter.float32"),
        ("uint16", "correlate", [[[1000.1, -1000.2]]], "int16", "filter.float64"),
        ("float32", "gaussian", [1.5], "uint8", "filter.float64"),
    ],
)
def test_accumulator_is_narrowest_type_that_meets_bound(isa, image_dtype, name, arguments, dtype, path):
    image = generate_image(np.random.default_rng(3), (60, 210), image_dtype)
    with record_paths() as paths:
        FilterCase(name, image, arguments, {"dtype": dtype}).check()
    assert {name for name in paths if name.startswith("filter.")} == {path}


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("image_dtype", ["uint8", "uint16", "float32"])
def test_every_algorithm_is_within_bound(isa, image_dtype, algorithm):
    rng = np.random.default_rng(4)
    for dtype in INTEGER_RESULT_DTYPES:
        for shape in (3, 3), (5, 5) if algorithm == "winograd" else (15, 14):
            image = generate_image(rng, (40, 70), image_dtype)
            FilterCase(
                "correlate", image, [generate_kernel(rng, shape)], {"algorithm": algorithm, "dtype": dtype}
            ).check()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(("image_dtype", "weight"), [("uint8", 1), ("uint8", 99_999), ("uint16", 1), ("int16", 9999)])
def test_integer_kernel_is_exact_when_large_terms_cancel(isa, image_dtype, weight, algorithm):
    """The image is constant along each row but for its lowest bit, and `weight` multiplies differences of columns."""
    image = random_integers((40, 1), image_dtype) | (np.arange(90) % 7 == 0)
    kernel = weight * np.outer([1, 3, 2], [1, 1, -2]) + np.outer([0, 1, 0], [0, 1, 0])
    expected = reference.saturate(reference.correlate(image, kernel), np.int16).astype(np.int16)
    assert_equal(filters.correlate(image, kernel, algorithm=algorithm, dtype=np.int16), expected)


@pytest.mark.parametrize("dtype", INTEGER_RESULT_DTYPES)
@pytest.mark.parametrize("image_dtype", ["float16", "float32", "float64"])
def test_result_is_rounded_and_saturated_and_nan_gives_zero(isa, image_dtype, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    image = np.tile(np.array([0.2, 0.8, 99.9, -0.2, 6e4, -6e4, np.inf, -np.inf, np.nan], image_dtype), 15)
    expected = np.tile(np.array([0, 1, 100, 0, min(60_000, high), low, high, low, 0], dtype), 15)
    for algorithm in "auto", "direct":
        assert_equal(filters.correlate(image, [1], algorithm=algorithm, dtype=dtype), expected)
    assert_equal(filters.maximum(image, 1, dtype=dtype), expected)


@pytest.mark.parametrize("dtype", INTEGER_RESULT_DTYPES)
@pytest.mark.parametrize("weight", [2, 129, 1e10, 1e300, np.inf, np.nan, 0, 1e-300])
def test_extreme_weights_saturate(isa, weight, dtype):
    image = random_integers((5, 90), np.uint8)
    image[:, ::5] = 0
    for kernel in [[weight]], [[-weight]], [[weight], [weight]], [[weight, -weight]]:
        FilterCase("correlate", image, [kernel], {"dtype": dtype}).check()


def test_random_filter_of_nonfinite_values_is_within_bound(isa):
    rng = np.random.default_rng(5)
    names = [name for name in ALL_FILTERS if name != "laplace"]  # its window has no corners, unlike the reference's
    for _ in range(100):
        case = generate_filter_case(rng, names, ["float16", "float32", "float64"], INTEGER_RESULT_DTYPES)
        insert_nonfinite_values(rng, case)
        case.check()


@pytest.mark.parametrize("name", ["box", "maximum", "minimum"])
def test_nan_gives_zero_under_deep_window(name):
    volume = np.full((90, 6, 7), -7 if name == "minimum" else 7, np.float32)
    volume[10, 3, 3] = np.nan
    FilterCase(name, volume, [(61, 3, 3)], {"dtype": "int8", "channel_axis": None}).check()


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize(
    ("name", "shape", "argument"),
    [
        ("gaussian", (12, 700), (0.5, 70)),
        ("gaussian", (300, 20), (60, 2)),
        ("gaussian", (70, 9, 20), (8, 1, 1)),
        ("box", (70, 9, 20), (61, 3, 4)),
        ("box", (20, 30), (500, 700)),
        ("box", (3000,), 40_001),
        ("box", (400, 40), (301, 9)),
    ],
)
def test_long_kernel_is_within_bound(name, shape, argument, dtype):
    image = random_integers(shape, dtype) | np.iinfo(dtype).max // 2
    FilterCase(name, image, [argument], {"dtype": dtype, "channel_axis": None}).check()


@pytest.mark.parametrize("dtype", INTEGER_RESULT_DTYPES)
def test_integer_out_selects_dtype_and_may_be_the_image(isa, dtype):
    for name, argument in ("gaussian", 1.2), ("correlate", np.full((13, 13), 1 / 169)), ("minimum", 9), ("sobel", 0):
        image = random_integers((30, 150), dtype)
        expected = getattr(reference, name)(image, argument)
        assert getattr(filters, name)(image, argument, out=image) is image
        assert_rounded(image, expected)
