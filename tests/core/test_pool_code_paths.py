"""Code paths of pooling that only large or extreme inputs reach. Each shape is chosen to reach one."""

import functools

import numpy as np
import pytest

import pyconv
from pyconv._diagnostics import record_paths

from support import reference
from support.assertions import assert_close, assert_deterministic, assert_equal
from support.code_paths import assert_paths
from support.layouts import GUARD_PAGE_VARIANTS, LAYOUTS, call_operator, to_channels_last
from support.memory import GUARD_PAGE_STORAGES, as_strided_view
from support.random_data import random_mixed_magnitudes, random_normal

# Norms whose powers overflow or underflow, although the result is in range


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("norm_type", [2, 3, 1.5])
def test_lp_pool_when_powers_overflow_or_underflow(isa, norm_type, layout):
    x = random_mixed_magnitudes((2, 5, 21, 300))
    arguments = {"x": x, "norm_type": norm_type, "kernel_size": 3, "stride": 2, "padding": 1}
    expected = reference.lp_pool(**arguments)
    with assert_paths("pool.scaled_norm"):
        np.testing.assert_allclose(call_operator("lp_pool", layout, **arguments), expected, rtol=2e-5)
    assert_deterministic(lambda: call_operator("lp_pool", layout, **arguments))
    dy = random_normal(expected.shape)
    with assert_paths("pool.scaled_norm"):
        dx = call_operator("grad.lp_pool", layout, grad_output=dy, **arguments)
    assert_close(dx, reference.lp_pool_grad(dy, **arguments))


@pytest.mark.parametrize(
    ("norm_type", "scale", "dtype"), [(200, 255, "f4"), (20, 1e20, "f4"), (3, 1e200, "f8"), (3, 1e-200, "f8")]
)
def test_lp_pool_gradient_is_scale_invariant(norm_type, scale, dtype):
    x = np.array([1, -0.99, 0.5, 1], dtype)
    windows = np.abs(x.reshape(2, 2).astype("f8"))
    norms = (windows**norm_type).sum(1, keepdims=True) ** (1 / norm_type)
    expected = np.sign(x) * ((windows / norms) ** (norm_type - 1)).ravel()
    scaled_and_unscaled = np.concatenate([x * np.array(scale, dtype), x])
    with assert_paths("pool.scaled_norm"):
        dx = pyconv.grad.lp_pool1d(np.ones(4, dtype), scaled_and_unscaled, norm_type, kernel_size=2)
    np.testing.assert_allclose(dx, np.tile(expected, 2), atol=2e-5)


# Global pooling and long rows


def list_global_pool_paths(shape, layout):
    """A contiguous plane is reduced as one run, and a very long one in chunks."""
    paths = ["pool.runs"] if layout == "channels_first" else []
    return [*paths, "pool.chunked_source"] if shape[-1] > 300_000 else paths


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(2, 21, 7, 7), (1, 5, 61, 67), (1, 4, 300_001), (1, 35, 5, 6, 7)])
def test_global_max_pool_with_indices(isa, shape, layout):
    planes = np.round(random_normal(shape)).clip(max=1).reshape(*shape[:2], -1)  # many ties
    planes[:, 0] = -np.inf
    planes[:, 1, [3, -5]] = np.nan
    planes[:, 2, -1] = np.inf
    expected_indices = planes.argmax(2)
    expected_indices[:, 1] = planes.shape[2] - 5  # the last NaN, as in PyTorch
    with assert_paths(*list_global_pool_paths(shape, layout)):
        y, indices = call_operator(
            "adaptive_max_pool", layout, x=planes.reshape(shape), output_size=1, return_indices=True
        )
    assert_equal(y.reshape(shape[:2]), planes.max(2))
    assert_equal(indices.reshape(shape[:2]), expected_indices)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(3, 3, 47, 47), (2, 70, 7, 7), (1, 2, 300_001), (2, 5, 3, 1, 2)])
def test_global_avg_pool_and_gradient(isa, shape, layout):
    arguments = {"x": random_normal(shape) + 1, "output_size": 1}
    expected = reference.adaptive_avg_pool(**arguments)
    dy = random_normal(expected.shape)
    expected_dx = np.broadcast_to(dy.astype("f8") / np.prod(shape[2:]), shape)
    for storage in *GUARD_PAGE_STORAGES, as_strided_view:
        with assert_paths(*list_global_pool_paths(shape, layout)):
            assert_close(call_operator("adaptive_avg_pool", layout, storage, **arguments), expected)
        with assert_paths("pool.broadcast"):
            assert_close(
                call_operator("grad.adaptive_avg_pool", layout, storage, grad_output=dy, **arguments), expected_dx
            )


@pytest.mark.parametrize(
    ("kernel_size", "stride", "padding"), [(2, 2, 0), (5, 5, 0), (3, 1, 1), (40, 7, 20), (300, 290, 9)]
)
@pytest.mark.parametrize("name", ["max_pool", "avg_pool"])
def test_long_row_is_pooled_in_blocks(isa, name, kernel_size, stride, padding):
    x = random_normal((1, 3, 100_003))
    arguments = {"x": x, "kernel_size": kernel_size, "stride": stride, "padding": padding, "ceil_mode": True}
    expected = getattr(reference, name)(**arguments)
    dy = random_normal(expected.shape)
    expected_dx = getattr(reference, f"{name}_grad")(dy, **arguments)
    for layout, storage in GUARD_PAGE_VARIANTS:
        with assert_paths("pool.partial_rows"):
            assert_close(call_operator(name, layout, storage, **arguments), expected)
        assert_close(call_operator(f"grad.{name}", layout, storage, grad_output=dy, **arguments), expected_dx)


# Overlapping windows reuse partial reductions, unless they are dilated. Longer ones run as filters.


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["max_pool", "avg_pool"])
@pytest.mark.parametrize(
    ("kernel_size", "stride", "dilation"), [(4, 1, 1), (5, 1, 1), (13, 3, 1), (12, 2, 1), (7, 2, 1), (5, 3, 3)]
)
def test_overlapping_windows(isa, name, kernel_size, stride, dilation, layout):
    x = random_normal((2, 131, 23, 37))
    x[0, 0, 11, 17] = np.nan
    arguments = {
        "x": x,
        "kernel_size": kernel_size,
        "stride": stride,
        "padding": kernel_size // 2,
        "dilation": dilation,
    }
    expected = getattr(reference, name)(**arguments)
    paths = ["pool.overlapping_windows"]
    with assert_paths(*paths) if dilation == 1 else assert_paths(absent=paths):
        for storage in GUARD_PAGE_STORAGES:
            assert_close(call_operator(name, layout, storage, **arguments), expected)
    assert_deterministic(lambda: call_operator(name, layout, **arguments))
    if name == "avg_pool":
        dy = random_normal(expected.shape)
        compute_dx = functools.partial(call_operator, "grad.avg_pool", layout, grad_output=dy, **arguments)
        assert_close(compute_dx(), reference.avg_pool_grad(dy, **arguments))
        assert_deterministic(compute_dx)


@pytest.mark.parametrize("offset", [0, 1, 4, 15])
def test_many_channels_at_any_vector_alignment(isa, offset):
    x = random_normal((1, 144, 9, 10))
    window = {"kernel_size": 3, "stride": 1, "padding": 1}
    shifted = np.empty(x.size + offset, x.dtype)[offset:].reshape(1, 9, 10, 144)
    shifted[...] = to_channels_last(x)
    with assert_paths("pool.small_fused"):
        assert_equal(
            pyconv.max_pool2d(shifted, **window, layout="NHWC"), to_channels_last(reference.max_pool(x, **window))
        )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["max_pool", "avg_pool"])
@pytest.mark.parametrize(("padding", "ceil_mode"), [(0, False), (1, False), (0, True)])
def test_adjacent_3x3_windows_are_fused(isa, name, layout, padding, ceil_mode):
    arguments = {
        "x": random_normal((2, 19, 41, 53)),
        "kernel_size": 3,
        "stride": 3,
        "padding": padding,
        "ceil_mode": ceil_mode,
    }
    for storage in GUARD_PAGE_STORAGES:
        with assert_paths("pool.small_fused"):
            assert_close(call_operator(name, layout, storage, **arguments), getattr(reference, name)(**arguments))


# Regular windows along planar rows load each tap at its own offset: on AVX2, and elsewhere along long rows.


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", ["max_pool", "avg_pool"])
@pytest.mark.parametrize(
    "window",
    [
        {"kernel_size": 3, "stride": 1, "padding": 1},
        {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True},
        {"kernel_size": 2, "stride": 2},
        {"kernel_size": 2, "stride": 1, "padding": 1},
        {"kernel_size": 5, "stride": 1, "padding": 2},
    ],
)
def test_shifted_windows(isa, window, name, dtype):
    for shape in (2, 3, 1301), (1, 3, 7, 5), (2, 3, 13, 16), (1, 2, 70, 141):
        x = random_normal(shape, dtype).copy()
        x.reshape(-1)[[0, 40, -1]] = [np.nan, -np.inf, np.nan]
        expected = getattr(reference, name)(x, **window)
        for storage in GUARD_PAGE_STORAGES:
            with record_paths() as paths:
                assert_close(call_operator(name, "channels_first", storage, x=x, **window), expected)
            is_fused_otherwise = len(shape) == 4 and (window["kernel_size"], window["stride"]) == (2, 1)
            if (isa == "avx2" and not is_fused_otherwise) or (len(shape) == 3 and window["stride"] == 1):
                assert paths & {"pool.shifted", "pool.shifted_fused"}


@pytest.mark.parametrize("channel_count", [3, 20, 32])
@pytest.mark.parametrize(("kernel_size", "padding", "dilation"), [(3, 1, 1), (2, 0, 1), (5, 2, 1), (3, 1, 2)])
def test_channels_last_1d_maximum_is_pooled_as_one_row(isa, channel_count, kernel_size, padding, dilation):
    x = random_normal((2, channel_count, 301))
    x[0, 1, 0] = np.nan
    arguments = {"x": x, "kernel_size": kernel_size, "stride": 1, "padding": padding, "dilation": dilation}
    expected = reference.max_pool(**arguments)
    for storage in GUARD_PAGE_STORAGES:
        with assert_paths(*["pool.shifted"] * (channel_count < 32)):
            assert_equal(call_operator("max_pool", "channels_last", storage, **arguments), expected)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(3, 9, 11, 13), (1, 75, 40, 150), (2, 300, 5, 6)])
@pytest.mark.parametrize(
    ("kernel_size", "stride", "padding", "dilation"), [(2, 2, 0, 1), (3, 1, 1, 1), ((2, 5), (1, 3), (1, 2), (2, 1))]
)
def test_small_windows_with_indices(isa, shape, layout, kernel_size, stride, padding, dilation):
    x = np.round(random_normal(shape))  # many ties
    x[:, 0] = -np.inf
    x[:, -1, 2:4, 1:4] = np.nan
    arguments = {"x": x, "kernel_size": kernel_size, "stride": stride, "padding": padding, "dilation": dilation}
    arguments |= {"ceil_mode": True, "return_indices": True}
    expected, expected_indices = reference.max_pool(**arguments)
    for storage in *GUARD_PAGE_STORAGES, as_strided_view:
        with assert_paths("pool.small_argmax"):
            y, indices = call_operator("max_pool", layout, storage, **arguments)
        assert_equal(y, expected)
        assert_equal(indices, expected_indices)


@pytest.mark.parametrize(("kernel_size", "stride"), [(13, 13), (13, 7), (20, 31), (40, 20)])
@pytest.mark.parametrize("count_include_pad", [False, True])
def test_gradient_of_long_windows_that_seldom_overlap(isa, kernel_size, stride, count_include_pad):
    arguments = {"x": random_normal((2, 3, 47, 131)), "kernel_size": kernel_size, "stride": stride, "padding": 6}
    arguments |= {"ceil_mode": True, "count_include_pad": count_include_pad}
    dy = random_normal(reference.avg_pool(**arguments).shape)
    expected = reference.avg_pool_grad(dy, **arguments)
    with assert_paths("pool.small"):
        for layout, storage in GUARD_PAGE_VARIANTS:
            assert_close(call_operator("grad.avg_pool", layout, storage, grad_output=dy, **arguments), expected)


@pytest.mark.parametrize(
    ("name", "width", "options"),
    [
        ("avg_pool", 2500, {"kernel_size": 100, "stride": 100}),
        ("avg_pool", 2500, {"kernel_size": 100, "stride": 45, "padding": 30}),
        ("adaptive_avg_pool", 2501, {"output_size": 3}),
        ("adaptive_avg_pool", 57, {"output_size": 7}),
        ("adaptive_avg_pool", 30, {"output_size": 47}),
    ],
)
def test_gradient_of_long_or_adaptive_windows(isa, name, width, options):
    arguments = {"x": random_normal((5, 3, width)), **options}
    dy = random_normal(getattr(reference, name)(**arguments).shape)
    expected = getattr(reference, f"{name}_grad")(dy, **arguments)
    with assert_paths("pool.small"):
        for layout, storage in GUARD_PAGE_VARIANTS:
            assert_close(call_operator(f"grad.{name}", layout, storage, grad_output=dy, **arguments), expected)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("channel_count", [1, 2, 3])
def test_adaptive_gradient_with_many_outputs_per_input(isa, channel_count, dtype):
    """The windows that cover one input fill about one vector."""
    for width in 1, 3:
        for output_size in range(width + 1, 20 * width):
            arguments = {"x": random_normal((2, channel_count, width)).astype(dtype), "output_size": output_size}
            dy = random_normal((2, channel_count, output_size)).astype(dtype)
            expected = reference.adaptive_avg_pool_grad(dy, **arguments)
            for layout in LAYOUTS:
                assert_close(call_operator("grad.adaptive_avg_pool", layout, grad_output=dy, **arguments), expected)


# Planar inputs that are packed as channels-last


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", ["max_pool", "avg_pool"])
@pytest.mark.parametrize(
    ("shape", "kernel_size", "stride"),
    [
        ((2, 3, 5003), 3, 3),
        ((1, 1, 70_001), 2, 3),
        ((1, 5, 2048), 4, 4),
        ((2, 2, 3001), 5, 5),
        ((1, 3, 4000), 6, 7),
        ((2, 3, 4, 1, 2000), (2, 1, 3), (2, 1, 3)),
        ((2, 37, 4, 4), 2, 2),
        ((1, 19, 7, 7), 3, 2),
    ],
)
def test_strided_rows_and_narrow_planes(isa, shape, kernel_size, stride, name, dtype):
    x = random_normal(shape, dtype).copy()
    x.reshape(-1)[[0, 40, -1]] = [np.nan, -np.inf, np.nan]
    arguments = {"x": x, "kernel_size": kernel_size, "stride": stride}
    expected = getattr(reference, name)(**arguments)
    for storage in GUARD_PAGE_STORAGES:
        assert_close(call_operator(name, "channels_first", storage, **arguments), expected)
