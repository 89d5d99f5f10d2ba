"""The gradients of average pooling and adaptive average pooling."""

from numpy.typing import ArrayLike

from pyconv._planning.pool import AVERAGE, AdaptivePoolOptions, PoolOptions, get_adaptive_pool_plan, get_pool_plan
from pyconv._pyconv import as_array
from pyconv.grad._pool_backward import parse_grad_output
from pyconv.typing import Array, Layout1d, Layout2d, Layout3d, OutputSize, Padding, PerAxis


def _run_backward(
    rank: int,
    grad_output: ArrayLike,
    x: ArrayLike,
    options: PoolOptions,
    count_include_pad: bool | None,
    out: Array | None,
) -> Array:
    plan = get_pool_plan(as_array(x, "x"), None, None, rank, AVERAGE, options, count_include_pad)
    return plan.grad(parse_grad_output(plan, grad_output, out), None, out)


def _run_adaptive_backward(
    rank: int, grad_output: ArrayLike, x: ArrayLike, options: AdaptivePoolOptions, out: Array | None
) -> Array:
    plan = get_adaptive_pool_plan(as_array(x, "x"), None, None, rank, AVERAGE, options)
    return plan.grad(parse_grad_output(plan, grad_output, out), None, out)


def avg_pool1d(
    grad_output: ArrayLike,
    x: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool | None = None,
    *,
    dilation: PerAxis = 1,
    layout: Layout1d | None = None,
    out: Array | None = None,
) -> Array:
    """Computes the gradient of `pyconv.avg_pool1d` with respect to `x`.

    Args:
        grad_output: The gradient of the loss with respect to the forward result.
        x, kernel_size, stride, padding, ceil_mode, count_include_pad, dilation, layout: The arguments of the forward
            call; see `pyconv.avg_pool1d`.
        out: An array of the shape of `x` and the gradient's dtype to write to.

    Example:
        >>> pyconv.grad.avg_pool1d([2, 4], [1, 3, 4, 2], 2)
        array([1., 1., 2., 2.])
    """
    options = (kernel_size, stride, padding, dilation, ceil_mode, layout)
    return _run_backward(1, grad_output, x, options, count_include_pad, out)


def avg_pool2d(
    grad_output: ArrayLike,
    x: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool | None = None,
    *,
    dilation: PerAxis = 1,
    layout: Layout2d | None = None,
    out: Array | None = None,
) -> Array:
    """Computes the gradient of `pyconv.avg_pool2d` with respect to `x`.

    Args:
        grad_output: The gradient of the loss with respect to the forward result.
        x, kernel_size, stride, padding, ceil_mode, count_include_pad, dilation, layout: The arguments of the forward
            call; see `pyconv.avg_pool2d`.
        out: An array of the shape of `x` and the gradient's dtype to write to.

    Example:
        >>> pyconv.grad.avg_pool2d(np.ones((2, 3, 4, 4)), np.ones((2, 3, 8, 8)), 2).shape
        (2, 3, 8, 8)
    """
    options = (kernel_size, stride, padding, dilation, ceil_mode, layout)
    return _run_backward(2, grad_output, x, options, count_include_pad, out)


def avg_pool3d(
    grad_output: ArrayLike,
    x: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool | None = None,
    *,
    dilation: PerAxis = 1,
    layout: Layout3d | None = None,
    out: Array | None = None,
) -> Array:
    """Computes the gradient of `pyconv.avg_pool3d` with respect to `x`.

    Args:
        grad_output: The gradient of the loss with respect to the forward result.
        x, kernel_size, stride, padding, ceil_mode, count_include_pad, dilation, layout: The arguments of the forward
            call; see `pyconv.avg_pool3d`.
        out: An array of the shape of `x` and the gradient's dtype to write to.

    Example:
        >>> pyconv.grad.avg_pool3d(np.ones((2, 3, 4, 4, 4)), np.ones((2, 3, 8, 8, 8)), 2).shape
        (2, 3, 8, 8, 8)
    """
    options = (kernel_size, stride, padding, dilation, ceil_mode, layout)
    return _run_backward(3, grad_output, x, options, count_include_pad, out)


def adaptive_avg_pool1d(
    grad_output: ArrayLike,
    x: ArrayLike,
    output_size: OutputSize,
    *,
    layout: Layout1d | None = None,
    out: Array | None = None,
) -> Array:
    """Computes the gradient of `pyconv.adaptive_avg_pool1d` with respect to `x`.

    Args:
        grad_output: The gradient of the loss with respect to the forward result.
        x, output_size, layout: The arguments of the forward call; see `pyconv.adaptive_avg_pool1d`.
        out: An array of the shape of `x` and the gradient's dtype to write to.

    Example:
        >>> pyconv.grad.adaptive_avg_pool1d([8], [1, 3, 4, 2], 1)
        array([2., 2., 2., 2.])
    """
    return _run_adaptive_backward(1, grad_output, x, (output_size, layout), out)


def adaptive_avg_pool2d(
    grad_output: ArrayLike,
    x: ArrayLike,
    output_size: OutputSize,
    *,
    layout: Layout2d | None = None,
    out: Array | None = None,
) -> Array:
    """Computes the gradient of `pyconv.adaptive_avg_pool2d` with respect to `x`.

    Args:
        grad_output: The gradient of the loss with respect to the forward result.
        x, output_size, layout: The arguments of the forward call; see `pyconv.adaptive_avg_pool2d`.
        out: An array of the shape of `x` and the gradient's dtype to write to.

    Example:
        >>> pyconv.grad.adaptive_avg_pool2d(np.ones((2, 3, 1, 1)), np.ones((2, 3, 8, 8)), 1).shape
        (2, 3, 8, 8)
    """
    return _run_adaptive_backward(2, grad_output, x, (output_size, layout), out)


def adaptive_avg_pool3d(
    grad_output: ArrayLike,
    x: ArrayLike,
    output_size: OutputSize,
    *,
    layout: Layout3d | None = None,
    out: Array | None = None,
) -> Array:
    """Computes the gradient of `pyconv.adaptive_avg_pool3d` with respect to `x`.

    Args:
        grad_output: The gradient of the loss with respect to the forward result.
        x, output_size, layout: The arguments of the forward call; see `pyconv.adaptive_avg_pool3d`.
        out: An array of the shape of `x` and the gradient's dtype to write to.

    Example:
        >>> pyconv.grad.adaptive_avg_pool3d(np.ones((2, 3, 1, 1, 1)), np.ones((2, 3, 8, 8, 8)), 1).shape
        (2, 3, 8, 8, 8)
    """
    return _run_adaptive_backward(3, grad_output, x, (output_size, layout), out)
