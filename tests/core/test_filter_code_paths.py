"""Code paths of the image filters that only large or extreme inputs reach. Each shape is chosen to reach one."""

import numpy as np
import pytest

from pyconv import filters
from pyconv._planning import filter as filter_planning

from support import reference
from support.assertions import assert_close, assert_deterministic
from support.code_paths import assert_paths, force_and_assert_method
from support.conv_cases import PADDING_MODES
from support.memory import GUARD_PAGE_STORAGES
from support.random_data import random_mixed_magnitudes, random_normal


@pytest.mark.parametrize(("padding", "width"), [("same", 8), ("valid", 6), ("full", 10)])
def test_empty_axis_stays_empty(padding, width):
    assert filters.correlate(np.zeros((0, 8)), np.ones((3, 3)), padding=padding).shape == (0, width)


@pytest.mark.parametrize("shape", [(1, 700), (150, 700), (5, 9, 140)])
def test_gradient_magnitude_when_squares_overflow_or_underflow(isa, shape):
    image = random_mixed_magnitudes(shape)
    local_scale = reference.box(abs(image), 3)  # each output's tolerance is relative to its own window
    with assert_paths("filter.float32", "magnitude.rescaled"):
        assert_close(np.float32(filters.sobel(image) / local_scale), reference.sobel(image) / local_scale)
    assert_deterministic(lambda: filters.sobel(image))


# The stencil packs only the border of a wide image, and reads the interior directly.


@pytest.mark.parametrize("mode", PADDING_MODES)
@pytest.mark.parametrize(
    ("shape", "kernel_shape", "channel_axis"),
    [((45, 397), (3, 4), None), ((45, 401, 3), (3, 4), -1), ((19, 18, 385), (2, 3, 4), None)],
)
def test_direct_correlation_with_unpacked_interior(isa, shape, kernel_shape, channel_axis, mode):
    options = {"padding_mode": mode, "channel_axis": channel_axis}
    image = random_normal(shape)
    kernel = random_normal(kernel_shape)
    expected = reference.correlate(image, kernel, **options)
    for storage in GUARD_PAGE_STORAGES:
        with assert_paths("stencil.unpacked_input"):
            assert_close(filters.correlate(storage(image), kernel, algorithm="direct", **options), expected)


# A separable filter with a very long kernel, or a long one on the depth axis, runs one pass for each axis.


@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize(
    ("shape", "kernel_sizes"), [((330, 340), (291, 300)), ((60, 450), (3, 321)), ((125, 20, 21), (61, 4, 5))]
)
def test_multi_pass_separable_filter(shape, kernel_sizes, padding, monkeypatch):
    monkeypatch.setattr(filter_planning, "SLAB_BYTES", 5000)
    image = random_normal(shape)
    image[-1, -2] = np.nan
    kernels = [random_normal(size, seed=1) for size in kernel_sizes]
    expected = reference.separable(image, kernels, padding=padding)
    assert 0 < np.isnan(expected).mean() < 0.5
    assert not filter_planning.SeparablePlan(
        image, None, filter_planning.FilterKind.SEPARABLE, kernel_sizes, False, padding, "reflect", None, None
    ).is_fused
    assert_close(filters.separable(image, kernels, padding=padding), expected)
    two_channel_image = np.stack([image, -image], -1)
    y = filters.separable(two_channel_image, kernels, padding=padding, channel_axis=-1)
    assert_close(y, np.stack([expected, -expected], -1))
    for row_offset in 0, 1, -1:  # `out` overlaps the image
        memory = np.pad(image, [(1, 1)] + [(0, 0)] * (image.ndim - 1))
        out = memory[1 + row_offset :][tuple(map(slice, expected.shape))]
        assert_close(filters.separable(memory[1:-1], kernels, padding=padding, out=out), expected)


def test_first_pass_of_long_kernel_does_not_overflow():
    image = np.full((320, 40), 1e38, np.float32)
    assert_close(filters.separable(image, [np.ones(301), np.full(3, 1e-4)]), np.full(image.shape, 9.03e36))


@pytest.mark.parametrize("value", [np.nan, -9999])
@pytest.mark.parametrize("axis", [0, 1])
def test_nodata_stays_local_in_fft_pass(axis, value):
    image = random_normal((40, 3000))
    kernels = [random_normal(3), random_normal(701)]
    baseline = reference.separable(image, kernels)
    image[20, 1000] = value
    is_affected = np.zeros(image.shape, bool)
    is_affected[19:22, 650:1351] = True
    with force_and_assert_method("forward", "fft", "fft.split"):
        y = filters.separable(image, kernels) if axis else filters.separable(image.T.copy(), kernels[::-1]).T
    assert_close(y[~is_affected], baseline[~is_affected])
    assert_close(y, reference.separable(image, kernels))
