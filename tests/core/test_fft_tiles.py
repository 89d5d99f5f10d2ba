"""The FFT method on tiles of three axes: shared padding, every length of transform, and each way to split a tile."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import pyconv

from support import reference
from support.assertions import assert_close, assert_deterministic
from support.code_paths import assert_paths, force_and_assert_method
from support.conv_cases import PADDING_MODES
from support.random_data import FLOAT_DTYPES, random_normal

CONVS = {1: pyconv.conv1d, 2: pyconv.conv2d, 3: pyconv.conv3d}
TOLERANCES = {np.dtype("float32"): 2e-5, np.dtype("float64"): 1e-12}


def run_fft(x, weight, *paths, **options):
    with force_and_assert_method("forward", "fft", *paths):
        return CONVS[x.ndim - 2](x, weight, **options)


def assert_close_in_each_window(y, x, weight, **options):
    """Each error is small beside the largest sample in the output's own window, and so is 0 in a window of zeros."""
    with np.errstate(invalid="ignore"):
        expected = reference.conv(x, weight, **options)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(y[~finite], expected[~finite])
    magnitudes = np.abs(np.where(np.isfinite(x), x, 0))
    scales = np.abs(weight).max() * reference.conv(magnitudes, np.ones_like(weight), **options)
    assert (np.abs(y[finite] - expected[finite]) <= TOLERANCES[y.dtype] * scales[finite]).all()


def add_pattern(x, pattern, rng):
    region = tuple(slice(*sorted(rng.integers(size + 1, size=2))) for size in x.shape[2:])
    few_pixels = rng.integers(x.size, size=3)
    match pattern:
        case "zeros" | "nan" | "infinity":
            x[..., *region] = {"zeros": 0, "nan": np.nan, "infinity": -np.inf}[pattern]
        case "attenuated":
            x[..., *region] *= 1e-9
        case "outliers":
            x.flat[few_pixels] = 1e8
        case "infinities":
            x.flat[few_pixels] = [np.inf, -np.inf, np.inf]


@pytest.mark.parametrize("pattern", ["noise", "zeros", "attenuated", "outliers", "nan", "infinity", "infinities"])
@pytest.mark.parametrize("rank", CONVS)
def test_random_geometry_matches_reference_in_each_window(isa, rank, pattern):
    rng = np.random.default_rng(rank)
    max_size, max_kernel = {1: (3000, 200), 2: (70, 14), 3: (22, 6)}[rank]
    for index in range(12):
        kernel_size = rng.integers(1, max_kernel, rank)
        dilation = np.where(rng.random(rank) < 0.15, 2, 1)
        padding = [rng.choice([0, size // 2, size - 1, size + 2], 2).tolist() for size in kernel_size]
        size = (kernel_size - 1) * dilation + rng.integers(5, max_size, rank)
        input_count, output_count = rng.choice([1, 1, 2, 3], 2)
        dtype = FLOAT_DTYPES[index % 2]
        x = rng.standard_normal((1, input_count, *size)).astype(dtype)
        weight = rng.standard_normal((output_count, input_count, *kernel_size)).astype(dtype)
        add_pattern(x, pattern, rng)
        options = {
            "padding": padding,
            "dilation": dilation.tolist(),
            "stride": (1 + index % 3 // 2, 1, 1) if rank == 3 else 1,
            "padding_mode": "zeros" if index % 4 else str(rng.choice(PADDING_MODES)),
        }
        assert_close_in_each_window(run_fft(x, weight, **options), x, weight, **options)


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
def test_every_transform_length_matches_numpy(isa, dtype):
    for length in sorted(factor << power for factor in (2, 3) for power in range(2, 16)):
        x = random_normal(length // 2 + 1, dtype)
        weight = random_normal(length // 2, dtype, seed=1)
        spectra = np.fft.rfft(x.astype(float), length) * np.fft.rfft(weight[::-1].astype(float), length)
        y = run_fft(x[None, None], weight[None, None], padding=len(weight) - 1)
        assert_close(y[0, 0], np.fft.irfft(spectra, length))


def test_volume_with_a_kernel_of_its_own_size_matches_numpy():
    x = random_normal((24, 30, 36))
    weight = random_normal(x.shape, seed=1)
    shape = [2 * size - 1 for size in x.shape]
    x_spectrum, weight_spectrum = (np.fft.fftn(array, shape, (0, 1, 2)) for array in (x, np.flip(weight)))
    padding = [size - 1 for size in x.shape]
    with assert_paths("fft"):
        y = pyconv.conv3d(x[None, None], weight[None, None], padding=padding)
    assert_close(y[0, 0], np.fft.ifftn(x_spectrum * weight_spectrum).real)


def test_few_small_outputs_are_summed_directly(isa):
    x = random_normal((1, 1, 6000))
    x[..., :3] *= 1e-12
    weight = random_normal((1, 1, 2001), seed=1)
    y = run_fft(x, weight, "fft.direct_outputs", padding=2000)
    assert_close_in_each_window(y, x, weight, padding=2000)


def test_split_volume_has_the_same_bits_on_any_thread_count():
    x = random_normal((1, 1, 60, 90, 100))
    x[..., 20:40, :30, :] *= 1e-6
    x[0, 0, 50, 60, 70] = np.nan
    assert_deterministic(lambda: run_fft(x, random_normal((1, 1, 7, 9, 9), seed=1), "fft.levels", padding="same"))


def test_integer_volume_is_exact():
    rng = np.random.default_rng(0)
    x = rng.integers(-(2**15), 2**15, (20, 25, 30))
    weight = rng.integers(-100, 100, (9, 8, 7))
    expected = np.tensordot(sliding_window_view(x, weight.shape), weight, 3)
    y = run_fft(x[None, None].astype(float), weight[None, None].astype(float))
    np.testing.assert_array_equal(y[0, 0], expected)


def test_prepared_layer_keeps_the_spectra_of_different_tiles_apart():
    weight = random_normal((2, 1, 9, 9), seed=1)
    layer = pyconv.Conv2d(weight, algorithm="fft")
    for size in (20, 50), (50, 20), (31, 32), (20, 50):
        x = random_normal((1, 1, *size))
        assert_close(layer(x), reference.conv(x, weight))


@pytest.mark.parametrize(("sample_bits", "weight_bits"), [(40, 1), (20, 20), (2, 39)])
@pytest.mark.parametrize("channel_count", [1, 2])
def test_large_integers_are_exact_by_limbs(isa, sample_bits, weight_bits, channel_count):
    rng = np.random.default_rng(0)
    x = rng.integers(-(2**sample_bits), 2**sample_bits, (channel_count, 9000))
    x[:, 3000:6000] //= 1000
    weight = rng.integers(-(2**weight_bits), 2**weight_bits, (channel_count, channel_count, 2000))
    expected = [
        sum(np.correlate(row, taps, "full") for row, taps in zip(x, kernels, strict=True)) for kernels in weight
    ]
    y = run_fft(x[None].astype(float), weight.astype(float), "fft.limbs", padding=1999)
    np.testing.assert_array_equal(y[0], expected)


def test_weights_of_many_limbs_match_the_direct_sums(isa):
    rng = np.random.default_rng(0)
    x = rng.integers(-(2**40), 2**40, (1, 2, 3000)).astype(float)
    weight = np.trunc(rng.uniform(-(2.0**45), 2.0**45, (2, 2, 500))) * 2.0 ** rng.integers(0, 60, 500)
    expected = pyconv.conv1d(x, weight, algorithm="direct")
    np.testing.assert_allclose(run_fft(x, weight, "fft.limbs"), expected, rtol=0, atol=1e-14 * np.abs(expected).max())
