"""The 1-D filters, Laplacians, means and extrema of `ndimage` against SciPy, and the ordered sums that all use."""

import signal
import tracemalloc

import numpy as np
import pytest
from scipy_helpers import (
    DTYPES,
    FUNCTIONS,
    INTEGER_DTYPES,
    MODES,
    REAL_DTYPES,
    assert_matches_scipy,
    draw_array,
    draw_axes,
    draw_output_dtype,
    draw_per_axis,
    draw_shape,
    scipy_ndimage,
)

import pyconv
from pyconv._diagnostics import record_paths
from pyconv.scipy import ndimage

from support.random_data import choose_item

EXTREMA = ["maximum_filter", "minimum_filter"]


def draw_image(rng, dtypes=DTYPES):
    return draw_array(rng, draw_shape(rng), choose_item(rng, dtypes))


def draw_signed_output_dtype(rng, dtype):
    """A negative value wraps in uint64 to one that the next pass cannot represent."""
    output = draw_output_dtype(rng, dtype)
    return np.int64 if (output or dtype) == np.uint64 else output


def draw_origin(rng, size):
    return int(rng.integers(-(size // 2), (size - 1) // 2 + 1)) if rng.random() < 0.5 else 0


def draw_window_options(rng, image, *, is_1d):
    axes, axis_count = draw_axes(rng, image.ndim)
    sizes = [choose_item(rng, [1, 2, 3, 3, 4, 7, 12, 31]) for _ in range(axis_count)]
    origins = [draw_origin(rng, size) for size in sizes]
    if is_1d:
        axis = int(rng.integers(-image.ndim, image.ndim))
        return {"size": sizes[0], "origin": origins[0], "axis": axis, "mode": choose_item(rng, MODES)}
    mode = draw_per_axis(rng, axis_count, lambda: choose_item(rng, MODES))
    return {"size": sizes, "origin": origins, "axes": axes, "mode": mode}


@pytest.mark.parametrize("name", ["correlate1d", "convolve1d"])
def test_correlate1d_matches_scipy_on_random_arguments(name):
    rng = np.random.default_rng(10)
    for _ in range(700):
        image = draw_image(rng)
        size = choose_item(rng, [1, 2, 3, 4, 5, 9, 20, 61, 131])
        weights = draw_array(rng, size, choose_item(rng, ["i8", "f4", "f8", "f8", "?", "c16"])) * 1
        weights = choose_item(rng, [weights, weights / 16, (weights + weights[::-1]) / 9, weights - weights[::-1]])
        options = {
            "axis": int(rng.integers(-image.ndim, image.ndim)),
            "output": draw_output_dtype(rng, np.result_type(image, weights)),
            "mode": choose_item(rng, MODES),
            "cval": choose_item(rng, [0.0, 3, -2.5, 1 - 2j if image.dtype.kind == "c" else 300]),
            "origin": draw_origin(rng, size),
        }
        assert_matches_scipy(name, image, weights, **options, scale=np.abs(weights).sum() * 30)


def test_gaussian_filter1d_matches_scipy_on_random_arguments():
    rng = np.random.default_rng(11)
    for _ in range(500):
        image = draw_image(rng)
        options = {
            "sigma": choose_item(rng, [0.6, 1, 2.3, 45]),
            "axis": int(rng.integers(-image.ndim, image.ndim)),
            "order": choose_item(rng, [0, 0, 1, 2]),
            "output": draw_output_dtype(rng, image.dtype),
            "mode": choose_item(rng, MODES),
            "cval": choose_item(rng, [0.0, -2.5]),
            "radius": choose_item(rng, [None, None, 0, 3]),
        }
        assert_matches_scipy("gaussian_filter1d", image, **options, scale=30)


@pytest.mark.filterwarnings("ignore:invalid value")  # The squares of integers wrap to negative values.
@pytest.mark.parametrize("name", ["laplace", "gaussian_laplace", "gaussian_gradient_magnitude"])
def test_sums_of_derivatives_match_scipy_on_random_arguments(name):
    rng = np.random.default_rng(12)
    is_magnitude = name == "gaussian_gradient_magnitude"
    for _ in range(400):
        # The root of a complex sum is ill-conditioned where the sum cancels.
        image = draw_image(rng, REAL_DTYPES if is_magnitude else DTYPES)
        axes, axis_count = draw_axes(rng, image.ndim)
        options = {
            "output": draw_signed_output_dtype(rng, image.dtype),
            "mode": draw_per_axis(rng, axis_count, lambda: choose_item(rng, MODES)),
            "cval": choose_item(rng, [0.0, 0.0, 3, -2.5]),
            "axes": axes,
        }
        if name != "laplace":
            sigma_count = image.ndim if is_magnitude else axis_count
            options["sigma"] = draw_per_axis(rng, sigma_count, lambda: choose_item(rng, [0, 0.7, 1, 2]))
            options |= choose_item(rng, [{}, {}, {"truncate": 2}, {"radius": 2}])
        assert_matches_scipy(name, image, **options, scale=100)


@pytest.mark.parametrize("name", ["uniform_filter", "uniform_filter1d"])
def test_means_match_scipy_on_random_arguments(name):
    rng = np.random.default_rng(13)
    for _ in range(700):
        image = draw_image(rng)
        options = draw_window_options(rng, image, is_1d=name.endswith("1d"))
        output = draw_signed_output_dtype(rng, image.dtype)
        if image.dtype.kind == "f":
            output = choose_item(rng, [None, "f4", "f8"])
        cval = choose_item(rng, [0.0, 3, -2.5, 1 - 2j if image.dtype.kind == "c" else 300])
        assert_matches_scipy(name, image, **options, output=output, cval=cval, scale=300)


@pytest.mark.parametrize("name", [*EXTREMA, "maximum_filter1d", "minimum_filter1d"])
def test_extrema_equal_scipy_on_random_arguments(name):
    rng = np.random.default_rng(14)
    drop_in, scipy_function = FUNCTIONS[name]
    for _ in range(600):
        image = draw_image(rng, REAL_DTYPES)
        options = draw_window_options(rng, image, is_1d=name.endswith("1d"))
        options["output"] = draw_signed_output_dtype(rng, image.dtype)
        if options["output"] is None or options["output"] == np.float64:
            identity = -np.inf if name.startswith("max") else np.inf
            options["cval"] = choose_item(rng, [0, 1, identity, 0.5 if image.dtype.kind == "b" else 60.7])
        actual = drop_in.__wrapped__(image, **options)
        np.testing.assert_array_equal(actual, scipy_function(image, **options), str(options), strict=True)


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "u2", "i4"])
@pytest.mark.parametrize("size", [3, 7, 25, 49, 127, 700])
def test_means_of_constant_regions_truncate_like_scipy(size, dtype):
    levels = np.random.default_rng(15).integers(0, 2 if dtype == "?" else 2**20, (6, 8)).astype(dtype)
    image = levels.repeat(20, 0).repeat(150, 1)
    image[::7, ::400] = 0
    assert_matches_scipy("uniform_filter", image, (5, size))
    assert_matches_scipy("uniform_filter1d", image.T, size, axis=0, mode="constant", cval=1)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("size", [3, 7, 49, 300])
def test_mean_of_ones_is_one(size, dtype):
    image = np.ones((70, 90), dtype)
    for mode in MODES:
        assert (ndimage.uniform_filter(image, size, mode=mode, cval=1) == 1).all()


@pytest.mark.parametrize("name", ["uniform_filter", *EXTREMA])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("size", [3, 20])
def test_nan_affects_exactly_its_windows(name, dtype, size):
    image = draw_array(np.random.default_rng(16), (60, 70), dtype)
    drop_in, scipy_function = FUNCTIONS[name]
    options = {"size": size, "mode": ["constant", "wrap"], "cval": 5}
    expected = scipy_function(image, **options)
    image[1, 30] = np.nan
    expected[scipy_ndimage.maximum_filter(np.isnan(image), size, mode=options["mode"])] = np.nan
    np.testing.assert_allclose(drop_in(image, **options), expected, rtol=0, atol=1e-4)


def test_extrema_of_wide_integers_are_exact():
    image = 2**62 + np.array([1, 5, 2, 4, 3])
    assert (ndimage.maximum_filter(image, 3) - 2**62).tolist() == [5, 5, 5, 4, 4]


@pytest.mark.parametrize("name", EXTREMA)
def test_rectangular_footprint_equals_size(name):
    image = draw_array(np.random.default_rng(17), (30, 40, 5), "f8")
    assert_matches_scipy(name, image, footprint=np.ones((3, 4, 3)), mode="nearest")
    assert_matches_scipy(name, image, footprint=np.ones((2, 5), bool), axes=(2, 0))
    with pytest.warns(UserWarning, match="ignoring size") as records:
        result = FUNCTIONS[name][0](image, 5, np.ones((1, 1, 1)), output=image)
    assert result is image
    assert [record.filename for record in records] == [__file__]


@pytest.mark.filterwarnings("ignore:Casting complex values")
@pytest.mark.parametrize(
    ("name", "dtype", "options", "reason"),
    [
        ("maximum_filter", "f8", {"footprint": np.eye(3)}, "footprint"),
        ("maximum_filter", "u1", {"size": 3, "mode": "constant", "cval": 300}, "range"),
        ("minimum_filter", "f8", {"size": 3, "mode": "constant", "cval": np.nan}, "NaN"),
        ("minimum_filter", "i2", {"size": 3, "mode": "constant", "cval": 1, "output": "u1"}, "represent"),
        ("uniform_filter", "f8", {"output": "i4"}, "floating-point"),
        ("uniform_filter", "u1", {"mode": "constant", "cval": 0.1}, "rounded"),
        ("uniform_filter", "i8", {"mode": "constant", "cval": 1e17}, "rounded"),
        ("correlate1d", "f8", {"weights": [1, 2], "mode": "constant", "cval": np.complex128(1)}, "complex"),
        ("uniform_filter", "f8", {"size": 200_000, "mode": "constant", "cval": 1}, "several times"),
    ],
)
def test_unsupported_arguments_fall_back_to_scipy(name, dtype, options, reason):
    def count_fallbacks():
        counts = pyconv.scipy.stats()["fallback"]
        return sum(count for key, count in counts.items() if key[0] == f"ndimage.{name}" and reason in key[1])

    image = draw_array(np.random.default_rng(18), (8, 9), dtype)
    drop_in, scipy_function = FUNCTIONS[name]
    original_count = count_fallbacks()
    np.testing.assert_array_equal(drop_in(image, **options), scipy_function(image, **options), strict=True)
    assert count_fallbacks() == original_count + 1


@pytest.mark.parametrize("shape", [(20_000,), (12, 6000), (3, 6000, 2, 2)])
def test_long_kernels_use_fft(shape):
    rng = np.random.default_rng(19)
    image = draw_array(rng, shape, "f8")
    axis = int(np.argmax(shape))
    for name, argument in ("correlate1d", rng.normal(size=1500)), ("gaussian_filter1d", 200):
        with record_paths() as paths:
            assert_matches_scipy(name, image, argument, axis)
        assert "fft" in paths, name


@pytest.mark.parametrize("size", [3, 5, 21])
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_only_correlate1d_multiplies_zero_weights(size, value, dtype):
    rng = np.random.default_rng(20)
    image = draw_array(rng, (90, 100), dtype)
    image[40:44, 50] = value
    image[0, 99] = -value
    weights = rng.random((size, size))
    weights[::2, ::2] = 0
    assert_matches_scipy("correlate", image, weights, scale=weights.sum() * 30)
    assert_matches_scipy("correlate", image, weights, mode="constant", cval=3, scale=weights.sum() * 30)
    assert_matches_scipy("correlate1d", image, weights[0], scale=size * 30)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
@pytest.mark.parametrize("values", [[np.inf], [np.inf, -np.inf], [np.inf, -np.inf, np.nan]])
@pytest.mark.parametrize(("shape", "size"), [((90, 100), 13), ((5, 700), 21)])
def test_infinities_under_many_weights_match_scipy(shape, size, values, dtype, mode):
    rng = np.random.default_rng(22)
    image = draw_array(rng, shape, dtype)
    image.flat[rng.integers(image.size, size=40)] = rng.choice(values, 40)
    weights = rng.normal(size=(size, size)) * (rng.random((size, size)) < 0.7)
    actual, expected = (function(image, weights, mode=mode, cval=3) for function in FUNCTIONS["correlate"])
    tolerance = (2e-5 if dtype == "f4" else 1e-12) * abs(weights).sum() * 30
    for get_part in np.real, np.imag:  # NumPy applies no tolerance to a complex number with an infinite part.
        np.testing.assert_allclose(get_part(actual), get_part(expected), rtol=0, atol=tolerance)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtypes", ["FF", "DD", "Fd", "fD", "hF"])
@pytest.mark.parametrize(
    ("shape", "kernel_shape"),
    [
        ((190, 180), (8, 9)),
        ((60, 50, 3), (9, 8, 1)),
        ((3, 200), (20, 7)),
        ((1, 400), (9, 9)),
        ((3, 2, 20, 4, 20), (1, 1, 9, 1, 7)),
        ((6, 5, 7, 8), (3, 3, 2, 4)),
    ],
)
def test_long_complex_kernels_take_one_call(shape, kernel_shape, dtypes, mode, monkeypatch):
    monkeypatch.setattr("pyconv.scipy._ndimage_correlate._plan_real", pytest.fail)
    rng = np.random.default_rng(23)
    image, weights = draw_array(rng, shape, dtypes[0]), draw_array(rng, kernel_shape, dtypes[1])
    cval = 2 - 1j if image.dtype.kind == "c" else 2
    for name, output, offset in ("correlate", "c8", 40 + 40j), ("convolve", "c16", 0), ("convolve", "c8", 0):
        kernel = weights + (offset if weights.dtype.kind == "c" else offset.real)
        options = {"output": np.dtype(output), "mode": mode, "cval": cval}
        assert_matches_scipy(name, image, kernel, **options, scale=abs(kernel).sum() * 30)


def test_negligible_parts_of_complex_weights_are_skipped():
    rng = np.random.default_rng(24)
    weights = rng.normal(size=(9, 9)) + 1e-17j
    np.testing.assert_array_equal(ndimage.correlate(draw_array(rng, (50, 60), "f8"), weights).imag, 0)


@pytest.mark.parametrize("dtype", [*INTEGER_DTYPES, "?", ">i2", ">u8"])
def test_casts_equal_scipy(isa, dtype):
    values = np.ldexp([[1.0], [-1.0], [1.7], [-1.7]], np.arange(-2, 31 if np.dtype(dtype).itemsize < 8 else 62))
    values = np.abs(values) if np.dtype(dtype).kind in "ub" else values  # C leaves the other casts undefined.
    assert_matches_scipy("correlate1d", values, [1], output=np.dtype(dtype))


@pytest.mark.parametrize("thread_count", [1, 3])
def test_ordered_sums_equal_scipy_on_any_thread_count(isa, thread_count):
    rng = np.random.default_rng(21)
    image = draw_array(rng, (150, 170, 3), "f4")
    weights = rng.normal(size=(4, 3, 2))
    weights -= weights.mean()
    with pyconv.threads(thread_count):
        for name, options in ("gaussian_filter", {"sigma": 2, "order": (1, 0, 0)}), ("convolve", {"weights": weights}):
            drop_in, scipy_function = FUNCTIONS[name]
            for mode in MODES[:5]:
                options |= {"mode": mode, "cval": 0.3, "output": np.int32}
                scaled = image * 1e6
                np.testing.assert_array_equal(drop_in(scaled, **options), scipy_function(scaled, **options))


@pytest.mark.parametrize("thread_count", [1, 2])
def test_signal_interrupts_ordered_sum(thread_count):
    """The call would take many seconds, so most of `out` stays unwritten."""
    image = np.ones((2000, 2000), np.uint8)
    out = np.zeros_like(image)
    previous_handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        with pyconv.threads(thread_count), pytest.raises(KeyboardInterrupt):
            ndimage.correlate(image, np.full((301, 301), 1e-3), out)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)
    assert not out.all()


def test_integer_gaussian_needs_one_temporary_of_its_dtype():
    image = np.ones((1000, 1000), np.uint8)
    out = ndimage.gaussian_filter(image, 2)
    tracemalloc.start()
    try:
        ndimage.gaussian_filter(image, 2, output=out)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 1.1 * image.nbytes


def test_weights_of_six_axes_fall_back_to_scipy():
    image = draw_array(np.random.default_rng(24), (3,) * 6, "i4")
    weights = np.full((2,) * 6, 0.1)
    np.testing.assert_array_equal(ndimage.convolve(image, weights), scipy_ndimage.convolve(image, weights))


def test_tiny_asymmetric_weights_are_not_mistaken_for_symmetric():
    result = ndimage.correlate1d([0.0, 1.0, 0.0], np.array([1, 2, 3]) * 1e-20)
    np.testing.assert_array_equal(result, np.array([3, 2, 1]) * 1e-20)


def test_weights_may_overlap_output():
    image = draw_array(np.random.default_rng(22), (300, 200), "i4")
    out = np.full(image.shape, 0.1)
    expected = scipy_ndimage.correlate1d(image, out[0, :5].copy(), output="f8", mode="constant", cval=1)
    np.testing.assert_allclose(ndimage.correlate1d(image, out[0, :5], -1, out, "constant", 1), expected, atol=1e-12)


def test_per_axis_arguments_may_be_arrays():
    image = draw_array(np.random.default_rng(23), (40, 50, 30), "f8")
    assert_matches_scipy("gaussian_laplace", image, np.array([5, 1.5, 2]), scale=30)
    assert_matches_scipy("uniform_filter", image, np.array([3, 4.5, 1]), origin=np.array([1, -2, 0]))


@pytest.mark.parametrize("name", ["uniform_filter1d", "gaussian_filter1d"])
def test_real_output_dtype_is_promoted_for_complex_input(name):
    with pytest.warns(UserWarning, match="promoting") as records:
        assert FUNCTIONS[name][0]([1j, 2], 2, output=np.float32).dtype == np.complex64
    assert [record.filename for record in records] == [__file__]


@pytest.mark.parametrize("name", ["uniform_filter", "gaussian_laplace", "gaussian_gradient_magnitude", *EXTREMA])
def test_scalars_and_empty_arrays_match_scipy(name):
    assert_matches_scipy(name, 2.0, 3)
    assert_matches_scipy(name, np.ones((0, 3), np.uint8), 3)
    assert_matches_scipy(name, np.arange(3.0), 3, axes=())


def assert_equals_scipy(name, *args, **options):
    drop_in, scipy_function = FUNCTIONS[name]
    np.testing.assert_array_equal(drop_in(*args, **options), scipy_function(*args, **options), strict=True)


@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_integer_gaussian_derivative_of_a_power_equals_scipy(order):
    samples = np.arange(1000) ** order  # Its derivative is a constant integer, where truncation shows the last bit.
    for sigma in 1.5, 3, 7, 9, np.float32(2.2):
        assert_equals_scipy("gaussian_filter1d", samples, sigma, order=order, truncate=10)


@pytest.mark.parametrize("mode", ["reflect", "constant"])
@pytest.mark.parametrize("dtype", ["u1", "f8"])
def test_weights_that_span_six_axes_need_no_fallback(dtype, mode):
    rng = np.random.default_rng(0)
    pyconv.scipy.reset_stats()
    image = draw_array(rng, (2, 2, 3, 2, 2, 3), dtype)
    assert_equals_scipy("convolve", image, rng.random((2,) * 6) / 32, mode=mode, cval=2.5)
    assert not pyconv.scipy.stats()["fallback"]


def test_float32_image_with_weights_or_cval_outside_its_range_matches_scipy():
    image = np.random.default_rng(0).random((200, 200), np.float32)
    infinite = image.copy()
    infinite[100, 100] = np.inf
    for name, args, options in [
        ("gaussian_filter", (infinite, 1), {"radius": 20}),
        ("correlate1d", (image * 1e30, np.full(9, 1e-50)), {}),
        ("convolve", (image, np.ones((9, 9)) / 81), {"mode": "constant", "cval": 1e39}),
    ]:
        drop_in, scipy_function = FUNCTIONS[name]
        np.testing.assert_allclose(drop_in(*args, **options), scipy_function(*args, **options), rtol=2e-5)


@pytest.mark.parametrize("dtype", ["f4", "f8", "u1"])
@pytest.mark.parametrize("channel_count", [3, 20])
def test_filtered_color_axis_matches_scipy(channel_count, dtype):
    image = (np.random.default_rng(0).random((70, 90, channel_count)) * 255).astype(dtype)
    for name, args in ("gaussian_filter", [1.5]), ("uniform_filter", [5]), ("maximum_filter", [3]), ("laplace", []):
        drop_in, scipy_function = FUNCTIONS[name]
        for view in image, image.T:
            np.testing.assert_allclose(drop_in(view, *args), scipy_function(view, *args), rtol=0, atol=1e-3)


@pytest.mark.parametrize("max_value", [100, 2**44])  # The sums of a whole block of the second are not exact.
@pytest.mark.parametrize("size", [11, 12, 17, 100, 256])
@pytest.mark.parametrize("shape", [(40000,), (150, 3), (130, 141)])
def test_long_integer_means_equal_scipy(isa, shape, size, max_value):
    image = np.random.default_rng(size).integers(-max_value, max_value, shape)
    assert_equals_scipy("uniform_filter", image, size)
    assert_equals_scipy("uniform_filter1d", image, size, 0, mode="constant", cval=-2.5, origin=3)


@pytest.mark.parametrize("mode", ["reflect", "constant", "nearest", "mirror", "wrap"])
@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_means_of_several_axis_lengths_match_scipy(dtype, mode):
    image = draw_array(np.random.default_rng(0), (70, 90), dtype)
    for size in 200, 561, 562, (30, 2000):
        assert_matches_scipy("uniform_filter", image, size, mode=mode, scale=100)
