"""Properties of the image filters and their adapters: constants, offsets, long kernels and `algorithm`."""

import tracemalloc
from functools import partial

import numpy as np
import pytest

from pyconv import filters
from pyconv._diagnostics import record_paths
from pyconv.scipy import ndimage

from support import reference
from support.assertions import assert_close, assert_deterministic, assert_equal
from support.conv_cases import PADDING_MODES
from support.memory import as_fortran_order, as_strided_view
from support.random_data import random_integers, random_normal

DERIVATIVES = ["sobel", "scharr", "prewitt"]
SCIPY_MODES = ["reflect", "mirror", "nearest", "wrap", "constant"]
# (shape, channel_axis). The interior of a wide image is read unpacked.
IMAGES = [((70,), None), ((9, 21), None), ((23, 410), None), ((5, 6, 19), None), ((7, 45, 3), -1), ((2, 4, 5, 9), 0)]


@pytest.fixture
def scipy_ndimage():
    return pytest.importorskip("scipy.ndimage")


def get_spatial_axes(shape, channel_axis):
    return [axis for axis in range(len(shape)) if channel_axis not in {axis, axis - len(shape)}]


# Constants


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(("shape", "channel_axis"), IMAGES)
def test_derivatives_of_constant_are_zero(isa, shape, channel_axis, dtype):
    for value in *random_normal(3, dtype), np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal:
        for storage in np.ascontiguousarray, as_fortran_order, as_strided_view:
            image = storage(np.full(shape, value, dtype))
            assert not filters.laplace(image, channel_axis=channel_axis).any()
            for name in DERIVATIVES:
                for axis in None, *get_spatial_axes(shape, channel_axis):
                    assert not getattr(filters, name)(image, axis, channel_axis=channel_axis).any()


@pytest.mark.parametrize(("shape", "channel_axis"), IMAGES)
def test_derivatives_are_accurate_on_large_offset(isa, shape, channel_axis):
    image = 50_000 + random_normal(shape)
    assert_close(filters.laplace(image, channel_axis=channel_axis), reference.laplace(image, channel_axis=channel_axis))
    for axis in None, *get_spatial_axes(shape, channel_axis):
        actual = filters.scharr(image, axis, channel_axis=channel_axis)
        assert_equal(actual, filters.scharr(image - 50_000, axis, channel_axis=channel_axis))


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_nonfinite_value_spreads_over_window(isa, rank, value):
    image = random_normal((7,) * rank)
    image[(3,) * rank] = value
    distances = abs(np.indices(image.shape) - 3)
    assert_equal(~np.isfinite(filters.laplace(image)), distances.sum(0) <= 1)
    for axis in None, *range(rank):
        with np.errstate(invalid="ignore"):
            assert_close(filters.sobel(image, axis), reference.sobel(image, axis))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(40,), (9, 30), (4, 5, 12), (3, 4, 3, 5)])
def test_scipy_derivatives_of_constant_are_zero(shape, dtype):
    value = random_normal(1, dtype)[0]
    image = np.full(shape, value)
    for mode in SCIPY_MODES:
        options = {"mode": mode, "cval": float(value)}
        for axis in range(len(shape)):
            if mode != "constant" or len(shape) == 1:  # A later pass pads the differences with `cval` too.
                assert not ndimage.sobel(image, axis, **options).any()
                assert not ndimage.prewitt(image, axis, **options).any()
                order = np.eye(len(shape), dtype=int)[axis].tolist()
                for sigma in 0.7, 3, 60:
                    assert not ndimage.gaussian_filter(image, sigma, order, **options).any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("shape", "channel_axis"), [*IMAGES, ((1, 2), None)])
def test_box_mean_of_ones_is_one(isa, shape, channel_axis, dtype):
    rng = np.random.default_rng(0)
    image = np.ones(shape, dtype)
    rank = len(get_spatial_axes(shape, channel_axis))
    for max_size in [4, 20, 150] * 8:
        size = rng.integers(1, max_size, rank).tolist()
        mode = rng.choice(["reflect", "symmetric", "replicate", "circular"]).item()
        assert_equal(filters.box(image, size, padding_mode=mode, channel_axis=channel_axis), image)


@pytest.mark.parametrize(("shape", "size"), [((2, 3), 99_999), ((30, 40), 5001), ((200, 300), 251), ((5000,), 1003)])
def test_long_box_mean_of_ones_is_one(shape, size):
    image = np.ones(shape, np.float32)
    assert_equal(filters.box(image, size), image)


@pytest.mark.parametrize("size", [3, 41, 201])
def test_box_mean_does_not_overflow(size):
    image = np.full((20, 300), -3e38, np.float32)
    assert_close(filters.box(image, size), image)


# Extreme values


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    ("values", "kernel"),
    [
        pytest.param(np.float32([3e38, 3e38, 3e38]), [0.25, 0.5, 0.25], id="sum of a pair overflows"),
        pytest.param(np.float32([-3e38, 0, 3e38]), [-0.5, 0, 0.5], id="difference of a pair overflows"),
        pytest.param(np.float32([1e-45, 1e-45, 1e-45]), [1, 1, 1], id="subnormal values"),
        pytest.param(np.float32([1e-10, 1e-10, 1e-10]), [3e38, 3e38, 3e38], id="huge float32 weights"),
        pytest.param(np.float64([1e-10, 1e-10, 1e-10]), [1e308, 1e308, 1e308], id="huge float64 weights"),
    ],
)
def test_extreme_operands_give_what_direct_gives(values, kernel, axis):
    image = np.moveaxis(np.tile(values, (40, 1)), 1, axis).copy()
    options = {"axes": axis, "padding": "valid"}
    expected = reference.correlate(image, kernel, **options)
    assert_close(filters.correlate(image, kernel, algorithm="direct", **options), expected.astype(image.dtype))
    assert_close(filters.correlate(image, kernel, **options), expected.astype(image.dtype))
    assert_close(filters.separable(image, [kernel], **options), expected.astype(image.dtype))


def test_long_box_mean_of_tiny_values_is_accurate():
    image = np.full((520, 520), 1.2345e-37, np.float32)
    assert_close(filters.box(image, 501), image)


# A kernel that is a view of `out`


def test_kernel_in_out_is_intact_for_retry_after_overflow():
    image = np.full(9, 1.5e308)
    out = np.full(9, 0.25)
    assert_close(filters.correlate(image, out[:3], out=out), 0.75 * image)


@pytest.mark.parametrize("sizes", [(3, 3), (301, 3), (3, 301)])
def test_kernels_in_out_are_intact_for_every_pass(sizes):
    image = random_normal((320, 330))
    out = random_normal(image.shape, seed=1)
    kernels = [out[row, :size] for row, size in enumerate(sizes)]
    expected = reference.separable(image, kernels)
    assert_close(filters.separable(image, kernels, out=out), expected)


# Locality


@pytest.mark.parametrize("value", [np.nan, np.inf, -9999, 1e30])
@pytest.mark.parametrize("name", ["box", "maximum", "minimum"])
@pytest.mark.parametrize(("shape", "size"), [((3000,), 401), ((150, 400), (45, 101)), ((50, 40, 60), (15, 17, 23))])
def test_outlier_stays_local_under_long_window(isa, shape, size, name, value):
    function = partial(getattr(filters, name), size=size)
    image = random_normal(shape)
    baseline = function(image)
    center = np.array(shape) // 2
    radii = np.array(size, ndmin=1) // 2
    image[*center] = value
    is_affected = np.zeros(shape, bool)
    is_affected[*map(slice, center - radii, center + radii + 1, strict=True)] = True
    y = function(image)
    assert_equal(y[~is_affected], baseline[~is_affected])
    assert_equal(np.isnan(y), is_affected & np.isnan(value))


# Kernels that sum to zero, on a large offset


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
@pytest.mark.parametrize("kernel_shape", [(9,), (3, 3), (21, 20), (3, 4, 5)])
def test_scipy_zero_sum_kernel_on_large_offset(scipy_ndimage, kernel_shape, dtype):
    image = (50_000 + 5 * random_normal([3 * size + 10 for size in kernel_shape])).astype(dtype)
    kernel = random_normal(kernel_shape, np.float64)
    kernel -= kernel.mean()
    for mode in SCIPY_MODES:
        options = {"output": np.float32, "mode": mode, "cval": 50_000}
        assert_close(ndimage.convolve(image, kernel, **options), scipy_ndimage.convolve(image, kernel, **options))


@pytest.mark.parametrize("order", [1, 2, (0, 1), (1, 0), (2, 0), (0, 3)])
def test_scipy_gaussian_derivative_on_large_offset(scipy_ndimage, order):
    image = 50_000 + 5 * random_normal((40, 50))
    assert_close(ndimage.gaussian_filter(image, 2, order), scipy_ndimage.gaussian_filter(image, 2, order))


# Kernels longer than the image


@pytest.mark.parametrize("mode", PADDING_MODES)
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_folded_kernel_matches_reference(rank, mode):
    rng = np.random.default_rng(rank)
    for seed in range(30 // rank):
        shape = rng.integers(1, 7, rank)
        kernel_shape = rng.integers(1, 60 // rank, rank)
        # Any padding that leaves a few outputs, however lopsided.
        totals = np.maximum(kernel_shape - shape, 0) + rng.integers(0, 9, rank)
        pairs = [
            (int(before), int(total - before))
            for before, total in zip(rng.integers(0, totals + 1), totals, strict=True)
        ]
        options = {"padding": pairs if seed % 2 else "same", "padding_mode": mode}
        image = rng.integers(-9, 9, shape).astype(np.float64)
        if seed % 3 == 0:
            image.flat[rng.integers(image.size)] = np.nan
        kernel = rng.integers(-9, 9, kernel_shape)
        kernels = [rng.standard_normal(size) for size in kernel_shape]
        for name, argument in (
            ("correlate", kernel),
            ("convolve", kernel),
            ("separable", kernels),
            ("box", kernel_shape.tolist()),
        ):
            actual = getattr(filters, name)(image, argument, channel_axis=None, **options)
            assert_close(actual, getattr(reference, name)(image, argument, **options), min_scale=1)


@pytest.mark.parametrize("mode", PADDING_MODES)
def test_folded_gaussian_matches_reference(mode):
    image = 1 + random_normal((200,))
    for sigma in 70, 5000:
        expected = reference.gaussian(image, sigma, padding_mode=mode)
        assert_close(filters.gaussian(image, sigma, padding_mode=mode), expected)
    assert_deterministic(lambda: filters.gaussian(image, 5000, padding_mode=mode))


@pytest.mark.parametrize("mode", PADDING_MODES)
def test_nan_weight_survives_folding(mode):
    kernel = np.ones(99)
    kernel[0] = np.nan
    assert np.isnan(filters.correlate(np.ones(5), kernel, padding_mode=mode)).all()


@pytest.mark.parametrize("cval", [0, 2.5])
@pytest.mark.parametrize("mode", SCIPY_MODES)
def test_scipy_folded_kernel_matches_scipy(scipy_ndimage, mode, cval):
    options = {"mode": mode, "cval": cval}
    kernel = random_normal((40, 45), np.float64)
    for image in 1 + random_normal((9, 12)), random_integers((9, 12), np.uint8):
        assert_matches = assert_close if image.dtype.kind == "f" else assert_equal
        assert_matches(ndimage.correlate(image, kernel, **options), scipy_ndimage.correlate(image, kernel, **options))
        assert_matches(
            ndimage.gaussian_filter(image, 90, **options), scipy_ndimage.gaussian_filter(image, 90, **options)
        )
    image = random_normal((9, 12), np.float64)
    for order in (0, 1), (2, 0):
        expected = scipy_ndimage.gaussian_filter(image, 7, order, **options)
        assert_close(ndimage.gaussian_filter(image, 7, order, **options), expected, min_scale=1)


@pytest.mark.parametrize(
    "function",
    [
        partial(filters.gaussian, sigma=200_000),
        partial(filters.box, size=2_000_000, padding_mode="replicate"),
        partial(filters.correlate, kernel=np.broadcast_to(np.float32(1), (1500, 1500)), padding_mode="zeros"),
        partial(filters.separable, kernels=[np.broadcast_to(1.0, 2_000_000)] * 2, padding_mode="circular"),
        partial(ndimage.gaussian_filter, sigma=200_000, mode="constant", cval=1),
    ],
)
def test_long_kernel_needs_little_memory(function):
    image = random_normal((20, 30))
    tracemalloc.start()
    try:
        function(image)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 2**21


# The choice of an algorithm


@pytest.mark.parametrize("function", [filters.correlate, filters.convolve])
@pytest.mark.parametrize(("shape", "kernel_shape"), [((100, 120), (31, 31)), ((24, 2000), (5, 301))])
def test_direct_output_depends_only_on_its_window(function, shape, kernel_shape):
    image = random_normal(shape)
    kernel = np.outer(*map(random_normal, kernel_shape))
    baseline = function(image, kernel, padding="valid", algorithm="direct")
    image[-1] += 3
    assert_equal(function(image, kernel, padding="valid", algorithm="direct")[:-1], baseline[:-1])
    with record_paths() as paths:
        assert_close(function(image, kernel, padding="valid", algorithm="fft")[:-1], baseline[:-1])
    assert "fft" in paths


@pytest.mark.parametrize("algorithm", ["fastest", "pointwise"])
def test_invalid_algorithm_is_rejected(algorithm):
    with pytest.raises(ValueError, match="algorithm"):
        filters.correlate(np.ones((9, 9)), np.ones((3, 3)), algorithm=algorithm)


def test_dask_passes_algorithm():
    da = pytest.importorskip("dask.array")
    adapter = pytest.importorskip("pyconv.dask")
    image = random_normal((100, 120))
    kernel = random_normal((31, 31))

    def correlate_directly():
        return adapter.correlate(da.from_array(image, 80), kernel, padding="valid", algorithm="direct").compute()

    baseline = correlate_directly()
    image[0] += 3
    assert_equal(correlate_directly()[1:], baseline[1:])
    with pytest.raises(ValueError, match="algorithm"):
        adapter.correlate(image, kernel, algorithm="pointwise")


@pytest.mark.parametrize("mode", ["reflect", "symmetric", "replicate", "circular"])
@pytest.mark.parametrize(("shape", "sigma"), [((9, 40), 1.5), ((9, 900), 50), ((30, 41), 50)])
def test_gaussian_derivative_of_constant_is_zero(shape, sigma, mode):
    for order in (0, 1), (1, 0), (3, 1):
        options = {"order": order, "padding_mode": mode}
        assert not filters.gaussian(np.full(shape, 0.3, np.float32), sigma, **options).any()


@pytest.mark.parametrize("kernels", [None, 3, np.array(1.0)], ids=repr)
def test_non_iterable_kernels_raise_type_error(kernels):
    with pytest.raises(TypeError, match=r"kernels must be a sequence with one entry per spatial axis, got \S"):
        filters.separable(np.ones((4, 4)), kernels)
