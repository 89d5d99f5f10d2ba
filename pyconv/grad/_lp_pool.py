"""The gradient of Lp pooling."""

import math

import numpy as np
from numpy.typing import ArrayLike

from pyconv._planning.pool import MAX, NORM, SUM, PoolOptions, get_pool_plan
from pyconv._pyconv import PoolPlan, as_array
from pyconv.grad._pool_backward import parse_grad_output, scatter_to_maxima
from pyconv.typing import Array, Layout1d, Layout2d, Layout3d, Padding, PerAxis


def _compute_unscaled_gradient(sum_plan: PoolPlan, grad: Array, x: Array, norms: Array, power: float) -> Array | None:
    """The fast path, in the dtype of `x`. Returns None if the powers might overflow or underflow."""
    max_norm = 2.0 ** (20 / max(power - 1, 1))
    is_nonzero = norms != 0
    if power <= 1 or not 1 / max_norm <= norms.min(where=is_nonzero, initial=1) <= norms.max(initial=1) <= max_norm:
        return None
    with np.errstate(all="ignore"):
        weights = np.divide(grad, norms ** (power - 1), out=np.zeros_like(norms), where=is_nonzero)
        result = sum_plan.grad(weights, None, None)
        result *= x if power == 2 else np.copysign(np.abs(x) ** (power - 1), x)
    return result if np.isfinite(result).all() else None


def _compute_scaled_gradient(sum_plan: PoolPlan, grad: Array, magnitudes: Array, norms: Array, power: float) -> Array:
    """For each input, the sum of `grad * (magnitude / norm) ** (power - 1)` over the windows that contain it.

    The powers of the magnitude and of the norm are computed separately. To keep both in range, the windows are
    bucketed by the exponent of their norm, and each bucket has its own scale.
    """
    bucket_bits = min(600 / max(abs(power - 1), 1), 600)
    exponents = np.log2(norms, out=np.zeros_like(norms), where=(norms > 0) & np.isfinite(norms))
    buckets = np.round(exponents / bucket_bits)
    result = np.zeros_like(magnitudes)
    for bucket in np.unique(buckets) if buckets.any() else [0]:
        scale = 2.0 ** np.clip(bucket * bucket_bits, -1000, 1000)
        in_bucket = (buckets == bucket) & (norms != 0)
        scaled_norms = np.divide(norms, scale, out=np.zeros_like(norms), where=in_bucket)
        weights = np.power(scaled_norms, 1 - power, out=np.zeros_like(norms), where=in_bucket)
        # A larger input is in none of this bucket's windows.
        max_magnitude = min(scale, 2.0 ** (1023 - bucket_bits)) * 2.0**bucket_bits
        ratios = np.minimum(magnitudes, max_magnitude) / scale
        result += sum_plan.grad(grad * weights, None, None) * np.power(ratios, power - 1, out=ratios, where=ratios != 0)
    return result


def _run_backward(
    rank: int, grad_output: ArrayLike, x: ArrayLike, options: PoolOptions, norm_type: float, out: Array | None
) -> Array:
    x = as_array(x, "x")
    plan = get_pool_plan(x, None, None, rank, NORM, options, None, norm_type)
    grad = parse_grad_output(plan, grad_output, out)
    x = x.astype(plan.x.dtype, copy=False)
    power = float(norm_type)
    if math.isinf(power):
        magnitudes = np.abs(x)
        max_plan = get_pool_plan(magnitudes, None, None, rank, MAX, options)
        grad_magnitudes = scatter_to_maxima(max_plan, grad, magnitudes, indices=None, out=None)
    else:
        norms = plan.forward(x, None)
        sum_plan = get_pool_plan(x, None, None, rank, SUM, options)
        grad_x = _compute_unscaled_gradient(sum_plan, grad, x, norms, power)
        if grad_x is not None:
            return grad_x if out is None else np.positive(grad_x, out=out)
        magnitudes = np.abs(x).astype(np.float64)
        sum_plan = get_pool_plan(magnitudes, None, None, rank, SUM, options)
        grad_magnitudes = _compute_scaled_gradient(sum_plan, grad, magnitudes, norms.astype(np.float64), power)
    result = plan.x.allocate() if out is None else out
    np.multiply(grad_magnitudes, np.sign(x), out=result)
    return result


def lp_pool1d(
    grad_output: ArrayLike,
    x: ArrayLike,
    norm_type: float,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    ceil_mode: bool = False,
    *,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    layout: Layout1d | None = None,
    out: Array | None = None,
) -> Array:
    """Computes the gradient of `pyconv.lp_pool1d` with respect to `x`. It is 0 where an input or a norm is 0.

    Args:
        grad_output: The gradient of the loss with respect to the forward result.
        x, norm_type, kernel_size, stride, ceil_mode, padding, dilation, layout: The arguments of the forward call; see
            `pyconv.lp_pool1d`.
        out: An array of the shape of `x` and the gradient's dtype to write to.

    Example:
        >>> pyconv.grad.lp_pool1d([1], [3, 4], 2, kernel_size=2)
        array([0.6, 0.8])
    """
    options = (kernel_size, stride, padding, dilation, ceil_mode, layout)
    return _run_backward(1, grad_output, x, options, norm_type, out)


def lp_pool2d(
    grad_output: ArrayLike,
    x: ArrayLike,
    norm_type: float,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    ceil_mode: bool = False,
    *,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    layout: Layout2d | None = None,
    out: Array | None = None,
) -> Array:
    """Computes the gradient of `pyconv.lp_pool2d` with respect to `x`. It is 0 where an input or a norm is 0.

    Args:
        grad_output: The gradient of the loss with respect to the forward result.
        x, norm_type, kernel_size, stride, ceil_mode, padding, dilation, layout: The arguments of the forward call; see
            `pyconv.lp_pool2d`.
        out: An array of the shape of `x` and the gradient's dtype to write to.

    Example:
        >>> pyconv.grad.lp_pool2d(np.ones((2, 3, 2, 2)), np.ones((2, 3, 8, 8)), 2, kernel_size=4).shape
        (2, 3, 8, 8)
    """
    options = (kernel_size, stride, padding, dilation, ceil_mode, layout)
    return _run_backward(2, grad_output, x, options, norm_type, out)


def lp_pool3d(
    grad_output: ArrayLike,
    x: ArrayLike,
    norm_type: float,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    ceil_mode: bool = False,
    *,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    layout: Layout3d | None = None,
    out: Array | None = None,
) -> Array:
    """Computes the gradient of `pyconv.lp_pool3d` with respect to `x`. It is 0 where an input or a norm is 0.

    Args:
        grad_output: The gradient of the loss with respect to the forward result.
        x, norm_type, kernel_size, stride, ceil_mode, padding, dilation, layout: The arguments of the forward call; see
            `pyconv.lp_pool3d`.
        out: An array of the shape of `x` and the gradient's dtype to write to.

    Example:
        >>> pyconv.grad.lp_pool3d(np.ones((2, 3, 2, 2, 2)), np.ones((2, 3, 8, 8, 8)), 2, kernel_size=4).shape
        (2, 3, 8, 8, 8)
    """
    options = (kernel_size, stride, padding, dilation, ceil_mode, layout)
    return _run_backward(3, grad_output, x, options, norm_type, out)
