"""The batch norm kernels that the PyTorch backend calls, against their formulas in float64."""

import numpy as np
import pytest

import pyconv
from pyconv._pyconv import compute_batch_norm, compute_batch_norm_gradient

EPSILON = 1e-3
MOMENTUM = 0.25
SHAPES = [
    (1, 1, 2),
    (7, 1, 1),
    (300, 3, 1),
    (5, 19, 3),
    (3, 8, 16),
    (2, 21, 49),
    (90, 5, 64),
    (2, 3, 9001),
    (9, 300, 17),
]
LAYOUTS = {
    "planar": np.ascontiguousarray,
    "channels_last": lambda array: np.ascontiguousarray(array.swapaxes(1, 2)).swapaxes(1, 2),
    "strided": lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
}


def run_kernels(x, grad_y, scale, bias, running_mean, running_variance, *, is_training, arrange=LAYOUTS["planar"]):
    """Returns y, the running statistics and the three gradients. Every parameter is a strided view."""
    scale, bias, running_mean, running_variance, mean, inverse_deviation, grad_scale, grad_bias = (
        LAYOUTS["strided"](values) for values in (scale, bias, running_mean, running_variance, *[scale] * 4)
    )
    running = (running_mean, running_variance)
    saved = (mean, inverse_deviation)
    y, grad_x = (arrange(np.full_like(x, np.nan)) for _ in range(2))
    compute_batch_norm(arrange(x), scale, bias, *running, y, *saved, is_training, MOMENTUM, EPSILON)
    gradients = (grad_x, grad_scale, grad_bias)
    compute_batch_norm_gradient(grad_y, arrange(x), scale, *running, *saved, *gradients, is_training, EPSILON)
    return y, *running, *gradients


def compute_expected(*operands, is_training):
    x, grad_y, scale, bias, running_mean, running_variance = (array.astype(float) for array in operands)
    mean, variance = running_mean, running_variance
    if is_training:
        mean, variance = x.mean((0, 2)), x.var((0, 2))
        running_mean = running_mean + MOMENTUM * (mean - running_mean)
        running_variance = running_variance + MOMENTUM * (x.var((0, 2), ddof=1) - running_variance)
    deviation = np.sqrt(variance + EPSILON)[:, None]
    normalized = (x - mean[:, None]) / deviation
    grad_normalized = grad_y
    if is_training:
        projection = normalized * (grad_y * normalized).mean((0, 2), keepdims=True)
        grad_normalized = grad_y - grad_y.mean((0, 2), keepdims=True) - projection
    y = normalized * scale[:, None] + bias[:, None]
    grad_x = grad_normalized * scale[:, None] / deviation
    return y, running_mean, running_variance, grad_x, (grad_y * normalized).sum((0, 2)), grad_y.sum((0, 2))


def make_operands(shape, dtype):
    rng = np.random.default_rng(0)
    arrays = [*rng.standard_normal((2, *shape)), *rng.standard_normal((3, shape[1])), rng.uniform(0.5, 2, shape[1])]
    return [array.astype(dtype) for array in arrays]


@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-6), ("float64", 1e-13)])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_results_match_the_formulas(isa, layout, dtype, tolerance, is_training):
    for shape in SHAPES:
        operands = make_operands(shape, dtype)
        results = run_kernels(*operands, is_training=is_training, arrange=LAYOUTS[layout])
        for result, expected in zip(results, compute_expected(*operands, is_training=is_training), strict=True):
            np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance * max(1, np.abs(expected).max()))


@pytest.mark.parametrize("layout", ["planar", "channels_last"])
def test_bits_do_not_depend_on_the_thread_count(layout):
    operands = make_operands((6, 37, 3000), "float32")
    results = []
    for thread_count in (1, 3):
        with pyconv.threads(thread_count):
            results.append(run_kernels(*operands, is_training=True, arrange=LAYOUTS[layout]))
    np.testing.assert_equal(*results)


@pytest.mark.parametrize("layout", ["planar", "channels_last"])
def test_large_offset_costs_no_accuracy_and_nan_stays_in_its_channel(isa, layout):
    operands = make_operands((4, 11, 300), "float32")
    operands[0] += 1e4
    operands[0][2, 5, 7] = np.nan
    y, *_ = run_kernels(*operands, is_training=True, arrange=LAYOUTS[layout])
    np.testing.assert_allclose(y, compute_expected(*operands, is_training=True)[0], rtol=0, atol=2e-6)


def test_mismatched_operands_are_rejected():
    x, _, scale, bias, *running = make_operands((2, 3, 4), "float32")
    for parameters in [(scale[:2], bias, *running), (scale.astype(float), bias, *running), (scale, bias, None, None)]:
        with pytest.raises(ValueError, match="do not match"):
            compute_batch_norm(x, *parameters, np.empty_like(x), None, None, False, MOMENTUM, EPSILON)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_infinite_input_gives_an_infinite_running_mean(isa, layout, dtype):
    x, *operands = make_operands((3, 3, 9001), dtype)
    x[0, :, 0] = np.inf, -np.inf, np.inf
    x[-1, :, -1] = 0, -np.inf, -np.inf
    _, running_mean, *_ = run_kernels(x, *operands, is_training=True, arrange=LAYOUTS[layout])
    np.testing.assert_array_equal(running_mean, [np.inf, -np.inf, np.nan])
