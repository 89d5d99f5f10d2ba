"""Properties of pooling and its adapters: exact means of ones, and accurate long sums."""

import numpy as np
import pytest

import pyconv

from support.assertions import assert_deterministic, assert_equal
from support.layouts import call_operator
from support.memory import as_cropped_view, as_fortran_order

LAYOUTS = ["channels_first", "channels_last"]
LONG_SUM_TOLERANCE = 2e-6
# One pass or several, few channels or many, and one chunk of the source or several.
GLOBAL_SHAPES = [
    (2, 20, 8, 8),
    (1, 70, 23, 25),
    (1, 9, 150, 130),
    (1, 3, 500, 700),
    (1, 1, 900_001),
    (1, 17, 30, 31, 33),
]


def make_positive_inputs(shape):
    """The rounding errors of a constant do not cancel."""
    rng = np.random.default_rng(0)
    constants = rng.uniform(0.1, 1, (*shape[:2], *[1] * (len(shape) - 2))).astype(np.float32)
    return np.broadcast_to(constants, shape).copy(), rng.random(shape, np.float32)


def assert_long_sum_close(actual, expected):
    assert actual.dtype == np.float32
    np.testing.assert_allclose(actual, expected, rtol=LONG_SUM_TOLERANCE)


def assert_all_ones(array):
    assert_equal(array, np.ones_like(array))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("rank", "max_size"), [(1, 300), (2, 9), (2, 70), (3, 12)])
def test_mean_of_ones_is_one(isa, rank, max_size, layout, dtype):
    rng = np.random.default_rng(max_size)
    for _ in range(40):
        sizes = rng.integers(1, max_size, rank)
        x = np.ones((1, rng.choice([1, 3, 20]), *sizes), dtype)
        kernel_size = rng.integers(1, sizes + 1)
        window = {
            "kernel_size": kernel_size.tolist(),
            "stride": rng.integers(1, np.minimum(kernel_size, rng.choice([2, max_size])) + 1).tolist(),
            "ceil_mode": bool(rng.integers(2)),
        }
        padding = rng.integers(0, kernel_size // 2 + 1).tolist()
        assert_all_ones(call_operator("avg_pool", layout, x=x, **window))
        assert_all_ones(call_operator("avg_pool", layout, x=x, padding=padding, count_include_pad=False, **window))
        assert_all_ones(call_operator("adaptive_avg_pool", layout, x=x, output_size=rng.integers(1, 9, rank).tolist()))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", GLOBAL_SHAPES)
def test_mean_of_ones_is_one_over_large_windows(shape, layout):
    for output_size in 1, 2, 3:
        assert_all_ones(
            call_operator("adaptive_avg_pool", layout, x=np.ones(shape, np.float32), output_size=output_size)
        )


def test_mean_of_more_ones_than_float32_counts_is_one():
    assert_all_ones(pyconv.adaptive_avg_pool2d(np.broadcast_to(np.float32(1), (4099, 4999)), 1))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", GLOBAL_SHAPES)
def test_global_pooling_is_accurate(isa, shape, layout):
    axes = tuple(range(2, len(shape)))
    for x in make_positive_inputs(shape):
        exact = x.astype(np.float64)
        for storage in np.ascontiguousarray, as_cropped_view, as_fortran_order:
            mean = call_operator("adaptive_avg_pool", layout, storage, x=x, output_size=1)
            assert_long_sum_close(mean, exact.mean(axes, keepdims=True))
        for power in 1, 2, 3:
            norm = call_operator("lp_pool", layout, x=x, norm_type=power, kernel_size=shape[2:])
            assert_long_sum_close(norm, (exact**power).sum(axes, keepdims=True) ** (1 / power))
    assert_deterministic(lambda: call_operator("adaptive_avg_pool", layout, x=x, output_size=1))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("size", [30, 400])
def test_long_sum_keeps_nonfinite_values(isa, size, layout):
    x = np.ones((1, 9, size, size), np.float32)
    x[0, :3, 5, 7] = np.inf, -np.inf, np.nan
    assert_equal(call_operator("adaptive_avg_pool", layout, x=x, output_size=1), x[..., 5:6, 7:8])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [*GLOBAL_SHAPES, (20_000, 5, 3)])
def test_bias_gradient_is_accurate(shape, layout):
    channel_count = shape[1]
    weight = np.ones((channel_count, channel_count, *[1] * (len(shape) - 2)), np.float32)
    bias = np.zeros(channel_count, np.float32)
    for grad in make_positive_inputs(shape):
        gradients = call_operator("grad.conv", layout, grad_output=grad, x=grad, weight=weight, bias=bias, wrt="bias")
        assert_long_sum_close(gradients[2], grad.sum((0, *range(2, len(shape))), np.float64))


def test_dense_bias_gradient_is_accurate():
    grad = np.full((300_000, 3), 0.1, np.float32)
    gradients = pyconv.grad.dense(grad, grad, np.eye(3, dtype=np.float32), np.zeros(3, np.float32), wrt="bias")
    assert_long_sum_close(gradients.bias, grad.sum(0, np.float64))


@pytest.mark.parametrize("memory_format", ["contiguous_format", "channels_last"])
def test_torch_means(memory_format):
    torch = pytest.importorskip("torch")
    backend = pytest.importorskip("pyconv.torch")
    ones = torch.ones(1, 8, 110, 123).contiguous(memory_format=getattr(torch, memory_format))
    with backend.enabled():
        for size in 3, 41, 55:
            assert_all_ones(torch.nn.functional.avg_pool2d(ones, size, 2, 1, count_include_pad=False).numpy())
        mean = torch.nn.functional.adaptive_avg_pool2d(ones * 0.1, (1, 2))
    assert_long_sum_close(mean.numpy(), 0.1)


@pytest.mark.parametrize("divisor", [1, 41])
def test_torch_divisor_override_divides_exact_sum(divisor):
    torch = pytest.importorskip("torch")
    backend = pytest.importorskip("pyconv.torch")
    x = torch.from_numpy(np.random.default_rng(0).integers(0, 9, (2, 3, 20, 21)).astype(np.float32))
    options = {"kernel_size": 7, "stride": 2, "padding": 3, "ceil_mode": True, "divisor_override": divisor}
    expected = torch.nn.functional.avg_pool2d(x, **options)
    with backend.enabled():
        assert_equal(torch.nn.functional.avg_pool2d(x, **options).numpy(), expected.numpy())


def test_dask_mean_of_ones_is_one():
    da = pytest.importorskip("dask.array")
    adapter = pytest.importorskip("pyconv.dask")
    ones = da.ones((120, 130), np.float32, chunks=70)
    for size in 3, 41, 55:
        assert_all_ones(adapter.avg_pool2d(ones, size, 7, 1, count_include_pad=False).compute())
