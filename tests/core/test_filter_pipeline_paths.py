"""The specialized stages and layouts of the filter pipeline. Each test selects its path through shapes and dtypes."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from pyconv import filters

from support import reference
from support.assertions import assert_close, assert_deterministic, assert_equal
from support.code_paths import assert_paths
from support.conv_cases import PADDING_MODES
from support.filter_cases import FilterCase
from support.memory import GUARD_PAGE_STORAGES, with_guard_page_after
from support.random_data import random_array, random_normal


def check_case(name, image, arguments, *paths, **options):
    """Checks the values and the paths with a guard page on either side, and that a stride selects integer results."""
    case = FilterCase(name, image, arguments, {"channel_axis": None} | options)
    expected = case.compute_reference()
    for storage in GUARD_PAGE_STORAGES:
        with case.annotate_errors(storage), assert_paths(*paths):
            actual = case.run(storage)
            case.assert_result(actual, expected)
    if actual.dtype.kind != "f":
        subset = tuple(slice(None, None, 2 if axis in case.get_filtered_axes() else 1) for axis in range(image.ndim))
        assert_equal(case.run(stride=2), case.run(stride=1)[subset])


@pytest.mark.parametrize("axis", [0, 1, None])
@pytest.mark.parametrize(
    ("image_dtype", "dtype"), [("uint8", "uint8"), ("uint8", "int16"), ("int16", "int16"), ("float32", "float32")]
)
def test_gradient_kernel(isa, image_dtype, dtype, axis):
    for name in "sobel", "scharr":
        for width in 3, 37, 150:
            check_case(name, random_array((7, width), image_dtype), [axis], "filter_plan.gradient", dtype=dtype)


@pytest.mark.parametrize("mode", PADDING_MODES)
def test_edges_of_long_rows(isa, mode):
    for shape, channel_axis in ((6, 1601), None), ((6, 533, 3), 2):
        options = {"padding_mode": mode, "channel_axis": channel_axis}
        check_case("sobel", random_array(shape, "uint8"), [1], "filter_plan.split_edges", dtype="int16", **options)
        check_case("correlate", random_normal(shape), [random_normal((3, 4))], "filter_plan.split_edges", **options)


@pytest.mark.parametrize("mode", PADDING_MODES)
@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64"])
def test_batch_of_narrow_images(isa, dtype, mode):
    kernel = random_normal((3, 4)) / 12
    cases = [("gaussian", [1.5]), ("box", [9]), ("maximum", [9]), ("sobel", [None]), ("correlate", [kernel])]
    for shape, axes in ((75, 5, 5), (1, 2)), ((9, 2, 13, 16), (2, 3)), ((2, 33, 7, 1), (2, 3)):
        for name, arguments in cases:
            options = {"axes": axes, "padding_mode": mode, "dtype": dtype}
            check_case(name, random_array(shape, dtype), arguments, "filter_plan.interleaved_planes", **options)


def test_image_has_the_same_bits_in_a_batch_of_narrow_images():
    images = random_normal((500, 9, 10, 11))
    with assert_paths("filter_plan.interleaved_planes"):
        assert_deterministic(lambda: filters.gaussian(images, 1, axes=(1, 2, 3)))
        smoothed = filters.gaussian(images, 1, axes=(1, 2, 3))
    assert_equal(smoothed[-1], filters.gaussian(images[-1], 1, axes=(0, 1, 2)))


@pytest.mark.parametrize("kernel_shape", [(2, 2, 3), (3, 3, 3), (2, 7, 2), (4, 5, 5)])
def test_dense_kernel_with_depth(isa, kernel_shape):
    kernel = random_normal(kernel_shape)
    kernel /= abs(kernel).sum()
    for shape, dtype in ((6, 11, 37), "uint8"), ((6, 11, 37), "float32"), ((5, 27, 801), "float32"):
        check_case("correlate", random_array(shape, dtype), [kernel], "filter_plan.kept_slices", dtype=dtype)


@pytest.mark.parametrize("size", [(65, 65), (129, 3), (257, 1), (9, 9, 3), (70, 1, 1)])
def test_fixed_point_sum_of_many_rows(isa, size):
    shape = [window_size + 6 for window_size in size[:-1]] + [70]
    for image in random_array(shape, "uint8"), np.full(shape, 255, np.uint8):
        check_case("box", image, [size], "filter_plan.shifted_sums", dtype="uint8")


@pytest.mark.parametrize("taps", [[1, 1], [1, 2, 1], [1, 4, 6, 4, 1], [-1, 0, 1]])
def test_vertical_pass_that_reads_bytes(isa, taps):
    kernels = [np.array(taps) / np.abs(taps).sum(), np.array([0.25, 0.5, 0.125])]
    for width in 5, 33, 150:
        check_case(
            "separable", random_array((9, width), "uint8"), [kernels], "filter_plan.widening_pass", dtype="uint8"
        )


@pytest.mark.parametrize("name", ["box", "maximum", "minimum"])
@pytest.mark.parametrize("stride", [1, 2, 7])
def test_vertical_scan(isa, name, stride):
    for dtype in "uint8", "float32":
        check_case(name, random_array((45, 70), dtype), [(11, 2)], "filter_plan.scan", stride=(stride, 1))


@pytest.mark.parametrize("channel_count", [1, 2, 3, 4, 5, 9, 17, 33])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_strided_copy_of_any_pixel_size(dtype, channel_count):
    image = random_array((3, 41, channel_count), dtype)
    check_case("maximum", image, [(2, 3)], channel_axis=2)
    check_case("maximum", image, [(2, 3)], channel_axis=2, stride=(1, 3), dtype="float32")


@pytest.mark.parametrize("name", ["maximum", "minimum"])
@pytest.mark.parametrize("size", [3, 4, 7])
def test_row_pairs_select_same_zero_and_nan_as_single_rows(isa, name, size):
    image = np.random.default_rng(0).choice(np.float32([0.0, -0.0, np.nan]), (20, 70), p=[0.48, 0.48, 0.04])
    function = getattr(filters, name)
    options = {"size": (size, 1), "padding": "valid"}
    with assert_paths("filter_plan.row_pairs"):
        actual = function(image, **options)
    assert_equal(actual, getattr(reference, name)(image, (size, 1), padding="valid"))
    single_rows = np.concatenate([function(image[row : row + size], **options) for row in range(len(actual))])
    assert_equal(actual.view(np.uint32), single_rows.view(np.uint32))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "kernels",
    [
        [[0.25, 0.5, 0.25], [0.25, 0.5, 0.25]],
        [[4, 5, 4], [0.01, 0.02, 0.01]],
        [[0.01, 0.02, 0.01], [-9, 0, 9]],
        [[3, 3], [5, 6], [0.002, 0.002]],
    ],
)
def test_overflow_in_any_pass_is_retried(isa, kernels, dtype):
    image = np.random.default_rng(0).uniform(-0.99, 0.99, (4, 9, 40)[-len(kernels) :]).astype(dtype)
    expected = reference.separable(image, kernels)
    exponent = np.finfo(dtype).maxexp
    huge_image = np.ldexp(image, exponent)
    with assert_paths("filter.scaled_input"):
        filters.separable(huge_image, kernels, channel_axis=None, out=huge_image)
    assert_close(np.ldexp(huge_image, -exponent), expected)


@pytest.mark.parametrize(("name", "argument"), [("sobel", 0), ("sobel", 1), ("gaussian", 0.7), ("box", 9)])
def test_retry_changes_no_output_outside_window(isa, name, argument):
    function = getattr(filters, name)
    image = random_normal((200, 900))
    with assert_paths(absent=["filter.scaled_input"]):
        baseline = function(image, argument)
    image[150:153, 500:503] = np.nan
    is_affected = np.isnan(function(image, argument))
    image[150:153, 500:503] = np.finfo(np.float32).min
    with assert_paths("filter.scaled_input"):
        assert_equal(function(image, argument)[~is_affected], baseline[~is_affected])
    assert_deterministic(lambda: function(image, argument))


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize(("name", "argument"), [("sobel", 1), ("sobel", None), ("maximum", (1, 3)), ("box", (1, 3))])
def test_results_shorter_than_a_vector_read_only_the_image(isa, name, argument, dtype):
    for width in 4, 5, 8, 9, 16, 17, 32, 33, 64, 65:  # The image's rows fill a vector, and the result's do not.
        image = np.random.default_rng(width).integers(0, 30, (3, width)).astype(dtype)
        actual = getattr(filters, name)(with_guard_page_after(image), argument, padding="valid", dtype=np.int16)
        assert abs(actual - getattr(reference, name)(image, argument, padding="valid")).max() <= 0.75
        actual = getattr(filters, name)(with_guard_page_after(image), argument, padding="valid")
        assert_close(np.float32(actual), getattr(reference, name)(image, argument, padding="valid"))


@pytest.mark.parametrize("size", [11, 14, 23, 47, 143])
@pytest.mark.parametrize(("image_dtype", "dtype"), [("u1", "u1"), ("i2", "i2"), ("f4", None), ("f8", None)])
def test_box_levels_with_two_leftover_taps(isa, image_dtype, dtype, size):
    check_case("box", random_array((9, 301), image_dtype), ((3, size),), dtype=dtype)


def test_kept_plans_follow_taps_padding_and_alignment():
    """Each variant differs from the first in one thing that a plan depends on, and runs between the others."""
    buffer = random_normal(48 * 64 + 16)
    images = [buffer[offset : offset + 48 * 64].reshape(48, 64) for offset in (0, 1, 4, 8)]
    taps = random_normal(9)
    variants = [(image, taps, "reflect") for image in images]
    variants += [(images[0], taps, "zeros")]
    variants += [(images[0], np.roll(taps, shift), "reflect") for shift in range(1, 9)]
    for image, kernel, mode in 3 * variants:
        case = FilterCase("separable", image, ([kernel, kernel],), {"channel_axis": None, "padding_mode": mode})
        case.assert_result(filters.separable(image, [kernel, kernel], padding_mode=mode), case.compute_reference())


def test_kept_plan_notices_last_bit_of_a_tap():
    image = np.ones((8, 40))
    for tap in 2 * [1.0, np.nextafter(1.0, 2)]:
        assert_equal(filters.correlate(image, [[0, 0], [0, tap]]), np.full(image.shape, tap))


def test_threads_share_kept_plans():
    images = [random_normal((40, 50), seed=seed) for seed in range(4)]
    expected = [filters.gaussian(image, 2) for image in images]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda image: filters.gaussian(image, 2), 200 * images))
    assert_equal(np.stack(results), np.stack(200 * expected))
