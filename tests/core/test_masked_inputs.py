"""Winograd and FFT on inputs with regions of zeros, NaN, infinities and outliers, over random geometries."""

import functools

import numpy as np
import pytest

import pyconv

from support.assertions import assert_deterministic
from support.code_paths import assert_paths

CONVOLUTIONS = {1: pyconv.conv1d, 2: functools.partial(pyconv.conv2d, layout="NCHW"), 3: pyconv.conv3d}
MAX_SIZES = {1: 600, 2: 70, 3: 14}
# Relative to the sum of a window's input magnitudes. The altered regions differ from the rest by 1e6 or more.
LOCAL_TOLERANCE = {"float32": 2e-3, "float64": 1e-10}


def draw_case(rng, algorithm, dtype):
    """Returns a convolution with its options bound, an input with up to three altered regions, and a weight."""
    rank = int(rng.choice([1, 2, 2, 3]))
    groups, in_channels, out_channels = (int(count) for count in rng.choice([1, 2, 5], 3))
    kernel_size = rng.integers(2, 7, rank)
    stride = rng.choice([1, 1, 2 if algorithm == "winograd" else 1], rank)
    dilation = np.where(stride > 1, 1, rng.choice([1, 1, 2], rank))
    sizes = kernel_size * dilation + rng.integers(MAX_SIZES[rank], size=rank)
    x = rng.standard_normal((2, groups * in_channels, *sizes))
    for factor in rng.choice([0, 0, np.nan, np.inf, 1e-12, 1e-6, 1e6, 1e12], 3, replace=False):
        region = [slice(start, start + rng.choice([1, 3, 30])) for start in rng.integers(sizes)]
        with np.errstate(invalid="ignore"):
            x[..., *region] *= factor
    convolve = functools.partial(
        CONVOLUTIONS[rank],
        stride=stride.tolist(),
        padding=rng.integers(kernel_size).tolist(),
        dilation=dilation.tolist(),
        groups=groups,
        padding_mode=str(rng.choice(["zeros", "reflect", "replicate", "circular"])),
    )
    weight = rng.standard_normal((groups * out_channels, in_channels, *kernel_size))
    return convolve, x.astype(dtype), weight.astype(dtype)


@pytest.mark.parametrize("algorithm", ["winograd", "fft"])
@pytest.mark.parametrize("dtype", LOCAL_TOLERANCE)
@pytest.mark.parametrize("seed", range(30))
def test_error_depends_only_on_the_window(isa, seed, dtype, algorithm):
    convolve, x, weight = draw_case(np.random.default_rng(seed), algorithm, dtype)
    expected = convolve(x, weight, algorithm="direct", dtype=np.float64)
    window_sums = convolve(np.abs(x), np.ones_like(weight), algorithm="direct", dtype=np.float64)
    with assert_paths(algorithm):
        y = convolve(x, weight, algorithm=algorithm)
    is_finite = np.isfinite(expected)
    np.testing.assert_array_equal(y[~is_finite], expected[~is_finite])
    assert (np.abs(y[is_finite] - expected[is_finite]) <= LOCAL_TOLERANCE[dtype] * window_sums[is_finite]).all()
    assert_deterministic(lambda: convolve(x, weight, algorithm=algorithm))
