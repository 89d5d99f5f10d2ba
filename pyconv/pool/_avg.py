"""Average pooling."""

from numpy.typing import ArrayLike

from pyconv._planning.pool import AVERAGE, PoolOptions, get_pool_plan
from pyconv._pyconv import as_array
from pyconv.typing import Array, Layout1d, Layout2d, Layout3d, Padding, PerAxis


def _run_avg_pool(
    rank: int, x: ArrayLike, options: PoolOptions, count_include_pad: bool | None, out: Array | None
) -> Array:
    x = as_array(x, "x")
    return get_pool_plan(x, out, None, rank, AVERAGE, options, count_include_pad).forward(x, out)


def avg_pool1d(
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
    """Computes the mean of each 1-D window.

    Args:
        x: Shape `([[N,] C,] W)`, or `([N,] W, C)` with channels last.
        kernel_size: The number of taps. An integer.
        stride: The step between windows, `kernel_size` by default.
        padding: "valid", "same", "full", an integer, or `[(before, after)]`. An integer is at most half of the window's
            span.
        ceil_mode: Whether to keep a last, partial window.
        count_include_pad: Whether padding counts in the divisor. By default it does, except with `padding="same"`.
        dilation: The step between taps. An integer.
        layout: None or "NCW" for channels first, "NWC" for channels last.
        out: An array of the result's shape and dtype to write to.

    Example:
        >>> pyconv.avg_pool1d([1.0, 3.0, 4.0, 2.0], 2)
        array([2., 3.])
    """
    options = (kernel_size, stride, padding, dilation, ceil_mode, layout)
    return _run_avg_pool(1, x, options, count_include_pad, out)


def avg_pool2d(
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
    """Computes the mean of each 2-D window.

    Args:
        x: Shape `([[N,] C,] H, W)`, or `([N,] H, W, C)` with channels last.
        kernel_size: The number of taps. An integer, or one per spatial axis.
        stride: The step between windows, `kernel_size` by default.
        padding: "valid", "same", "full", an integer, or an integer or a `(before, after)` pair per spatial axis. An
            integer is at most half of the window's span.
        ceil_mode: Whether to keep a last, partial window.
        count_include_pad: Whether padding counts in the divisor. By default it does, except with `padding="same"`.
        dilation: The step between taps. An integer, or one per spatial axis.
        layout: None or "NCHW" for channels first, "NHWC" for channels last.
        out: An array of the result's shape and dtype to write to.

    Example:
        >>> pyconv.avg_pool2d([[1, 2, 5, 6], [3, 4, 8, 7]], 2)
        array([[2.5, 6.5]])
    """
    options = (kernel_size, stride, padding, dilation, ceil_mode, layout)
    return _run_avg_pool(2, x, options, count_include_pad, out)


def avg_pool3d(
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
    """Computes the mean of each 3-D window.

    Args:
        x: Shape `([[N,] C,] D, H, W)`, or `([N,] D, H, W, C)` with channels last.
        kernel_size: The number of taps. An integer, or one per spatial axis.
        stride: The step between windows, `kernel_size` by default.
        padding: "valid", "same", "full", an integer, or an integer or a `(before, after)` pair per spatial axis. An
            integer is at most half of the window's span.
        ceil_mode: Whether to keep a last, partial window.
        count_include_pad: Whether padding counts in the divisor. By default it does, except with `padding="same"`.
        dilation: The step between taps. An integer, or one per spatial axis.
        layout: None or "NCDHW" for channels first, "NDHWC" for channels last.
        out: An array of the result's shape and dtype to write to.

    Example:
        >>> pyconv.avg_pool3d(np.ones((2, 3, 8, 8, 8)), 2).shape
        (2, 3, 4, 4, 4)
    """
    options = (kernel_size, stride, padding, dilation, ceil_mode, layout)
    return _run_avg_pool(3, x, options, count_include_pad, out)
