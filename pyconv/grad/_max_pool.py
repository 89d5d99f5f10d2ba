"""The gradients of max pooling and adaptive max pooling."""

from numpy.typing import ArrayLike

from pyconv._planning.pool import MAX, AdaptivePoolOptions, PoolOptions, get_adaptive_pool_plan, get_pool_plan
from pyconv._pyconv import PlanCache, PoolPlan, as_array
from pyconv.grad._pool_backward import scatter_to_maxima
from pyconv.typing import Array, Layout1d, Layout2d, Layout3d, OutputSize, Padding, PerAxis


def _run_backward(
    get_plan: PlanCache[PoolPlan],
    rank: int,
    grad_output: ArrayLike,
    x: ArrayLike,
    options: PoolOptions | AdaptivePoolOptions,
    indices: ArrayLike | None,
    out: Array | None,
) -> Array:
    x = as_array(x, "x")
    return scatter_to_maxima(get_plan(x, None, None, rank, MAX, options), grad_output, x, indices, out)


def max_pool1d(
    grad_output: ArrayLike,
    x: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    layout: Layout1d | None = None,
    indices: ArrayLike | None = None,
    out: Array | None = None,
) -> Array:
    """Computes the gradient of `pyconv.max_pool1d` with respect to `x`.

    Args:
        grad_output: The gradient of the loss with respect to the forward result.
        x, kernel_size, stride, padding, dilation, ceil_mode, return_indices, layout: The arguments of the forward call;
            see `pyconv.max_pool1d`.
        indices: The indices that the forward call returned. They save finding the maxima again.
        out: An array of the shape of `x` and the gradient's dtype to write to.

    Example:
        >>> pyconv.grad.max_pool1d([5, 7], [1, 3, 4, 2], 2)
        array([0., 5., 7., 0.])
    """
    options = (kernel_size, stride, padding, dilation, ceil_mode, layout)
    return _run_backward(get_pool_plan, 1, grad_output, x, options, indices, out)


def max_pool2d(
    grad_output: ArrayLike,
    x: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    layout: Layout2d | None = None,
    indices: ArrayLike | None = None,
    out: Array | None = None,
) -> Array:
    """Computes the gradient of `pyconv.max_pool2d` with respect to `x`.

    Args:
        grad_output: The gradient of the loss with respect to the forward result.
        x, kernel_size, stride, padding, dilation, ceil_mode, return_indices, layout: The arguments of the forward call;
            see `pyconv.max_pool2d`.
        indices: The indices that the forward call returned. They save finding the maxima again.
        out: An array of the shape of `x` and the gradient's dtype to write to.

    Example:
        >>> pyconv.grad.max_pool2d(np.ones((2, 3, 4, 4)), np.ones((2, 3, 8, 8)), 2).shape
        (2, 3, 8, 8)
    """
    options = (kernel_size, stride, padding, dilation, ceil_mode, layout)
    return _run_backward(get_pool_plan, 2, grad_output, x, options, indices, out)


def max_pool3d(
    grad_output: ArrayLike,
    x: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    layout: Layout3d | None = None,
    indices: ArrayLike | None = None,
    out: Array | None = None,
) -> Array:
    """Computes the gradient of `pyconv.max_pool3d` with respect to `x`.

    Args:
        grad_output: The gradient of the loss with respect to the forward result.
        x, kernel_size, stride, padding, dilation, ceil_mode, return_indices, layout: The arguments of the forward call;
            see `pyconv.max_pool3d`.
        indices: The indices that the forward call returned. They save finding the maxima again.
        out: An array of the shape of `x` and the gradient's dtype to write to.

    Example:
        >>> pyconv.grad.max_pool3d(np.ones((2, 3, 4, 4, 4)), np.ones((2, 3, 8, 8, 8)), 2).shape
        (2, 3, 8, 8, 8)
    """
    options = (kernel_size, stride, padding, dilation, ceil_mode, layout)
    return _run_backward(get_pool_plan, 3, grad_output, x, options, indices, out)


def adaptive_max_pool1d(
    grad_output: ArrayLike,
    x: ArrayLike,
    output_size: OutputSize,
    return_indices: bool = False,
    *,
    layout: Layout1d | None = None,
    indices: ArrayLike | None = None,
    out: Array | None = None,
) -> Array:
    """Computes the gradient of `pyconv.adaptive_max_pool1d` with respect to `x`.

    Args:
        grad_output: The gradient of the loss with respect to the forward result.
        x, output_size, return_indices, layout: The arguments of the forward call; see `pyconv.adaptive_max_pool1d`.
        indices: The indices that the forward call returned. They save finding the maxima again.
        out: An array of the shape of `x` and the gradient's dtype to write to.

    Example:
        >>> pyconv.grad.adaptive_max_pool1d([5], [1, 3, 4, 2], 1)
        array([0., 0., 5., 0.])
    """
    return _run_backward(get_adaptive_pool_plan, 1, grad_output, x, (output_size, layout), indices, out)


def adaptive_max_pool2d(
    grad_output: ArrayLike,
    x: ArrayLike,
    output_size: OutputSize,
    return_indices: bool = False,
    *,
    layout: Layout2d | None = None,
    indices: ArrayLike | None = None,
    out: Array | None = None,
) -> Array:
    """Computes the gradient of `pyconv.adaptive_max_pool2d` with respect to `x`.

    Args:
        grad_output: The gradient of the loss with respect to the forward result.
        x, output_size, return_indices, layout: The arguments of the forward call; see `pyconv.adaptive_max_pool2d`.
        indices: The indices that the forward call returned. They save finding the maxima again.
        out: An array of the shape of `x` and the gradient's dtype to write to.

    Example:
        >>> pyconv.grad.adaptive_max_pool2d(np.ones((2, 3, 1, 1)), np.ones((2, 3, 8, 8)), 1).shape
        (2, 3, 8, 8)
    """
    return _run_backward(get_adaptive_pool_plan, 2, grad_output, x, (output_size, layout), indices, out)


def adaptive_max_pool3d(
    grad_output: ArrayLike,
    x: ArrayLike,
    output_size: OutputSize,
    return_indices: bool = False,
    *,
    layout: Layout3d | None = None,
    indices: ArrayLike | None = None,
    out: Array | None = None,
) -> Array:
    """Computes the gradient of `pyconv.adaptive_max_pool3d` with respect to `x`.

    Args:
        grad_output: The gradient of the loss with respect to the forward result.
        x, output_size, return_indices, layout: The arguments of the forward call; see `pyconv.adaptive_max_pool3d`.
        indices: The indices that the forward call returned. They save finding the maxima again.
        out: An array of the shape of `x` and the gradient's dtype to write to.

    Example:
        >>> pyconv.grad.adaptive_max_pool3d(np.ones((2, 3, 1, 1, 1)), np.ones((2, 3, 8, 8, 8)), 1).shape
        (2, 3, 8, 8, 8)
    """
    return _run_backward(get_adaptive_pool_plan, 3, grad_output, x, (output_size, layout), indices, out)
