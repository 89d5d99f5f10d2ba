"""Lp pooling."""

from numpy.typing import ArrayLike

from pyconv._planning.pool import NORM, PoolOptions, get_pool_plan
from pyconv._pyconv import as_array
from pyconv.typing import Array, Layout1d, Layout2d, Layout3d, Padding, PerAxis


def _run_lp_pool(rank: int, x: ArrayLike, options: PoolOptions, norm_type: float, out: Array | None) -> Array:
    x = as_array(x, "x")
    return get_pool_plan(x, out, None, rank, NORM, options, None, norm_type).forward(x, out)


def lp_pool1d(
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
    """Computes `sum(abs(x) ** p) ** (1 / p)` over each 1-D window.

    Args:
        x: Shape `([[N,] C,] W)`, or `([N,] W, C)` with channels last.
        norm_type: The exponent p: a number greater than 0, or inf.
        kernel_size: The number of taps. An integer.
        stride: The step between windows, `kernel_size` by default.
        ceil_mode: Whether to keep a last, partial window.
        padding: "valid", "same", "full", an integer, or `[(before, after)]`. An integer is at most half of the window's
            span.
        dilation: The step between taps. An integer.
        layout: None or "NCW" for channels first, "NWC" for channels last.
        out: An array of the result's shape and dtype to write to.

    Example:
        >>> pyconv.lp_pool1d([3, 4, 6, 8], 2, kernel_size=2)
        array([ 5., 10.])
    """
    options = (kernel_size, stride, padding, dilation, ceil_mode, layout)
    return _run_lp_pool(1, x, options, norm_type, out)


def lp_pool2d(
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
    """Computes `sum(abs(x) ** p) ** (1 / p)` over each 2-D window.

    Args:
        x: Shape `([[N,] C,] H, W)`, or `([N,] H, W, C)` with channels last.
        norm_type: The exponent p: a number greater than 0, or inf.
        kernel_size: The number of taps. An integer, or one per spatial axis.
        stride: The step between windows, `kernel_size` by default.
        ceil_mode: Whether to keep a last, partial window.
        padding: "valid", "same", "full", an integer, or an integer or a `(before, after)` pair per spatial axis. An
            integer is at most half of the window's span.
        dilation: The step between taps. An integer, or one per spatial axis.
        layout: None or "NCHW" for channels first, "NHWC" for channels last.
        out: An array of the result's shape and dtype to write to.

    Example:
        >>> pyconv.lp_pool2d(np.ones((2, 3, 8, 8)), norm_type=2, kernel_size=4).shape
        (2, 3, 2, 2)
    """
    options = (kernel_size, stride, padding, dilation, ceil_mode, layout)
    return _run_lp_pool(2, x, options, norm_type, out)


def lp_pool3d(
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
    """Computes `sum(abs(x) ** p) ** (1 / p)` over each 3-D window.

    Args:
        x: Shape `([[N,] C,] D, H, W)`, or `([N,] D, H, W, C)` with channels last.
        norm_type: The exponent p: a number greater than 0, or inf.
        kernel_size: The number of taps. An integer, or one per spatial axis.
        stride: The step between windows, `kernel_size` by default.
        ceil_mode: Whether to keep a last, partial window.
        padding: "valid", "same", "full", an integer, or an integer or a `(before, after)` pair per spatial axis. An
            integer is at most half of the window's span.
        dilation: The step between taps. An integer, or one per spatial axis.
        layout: None or "NCDHW" for channels first, "NDHWC" for channels last.
        out: An array of the result's shape and dtype to write to.

    Example:
        >>> pyconv.lp_pool3d(np.ones((2, 3, 8, 8, 8)), norm_type=2, kernel_size=4).shape
        (2, 3, 2, 2, 2)
    """
    options = (kernel_size, stride, padding, dilation, ceil_mode, layout)
    return _run_lp_pool(3, x, options, norm_type, out)
