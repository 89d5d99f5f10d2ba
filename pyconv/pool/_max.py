"""Max pooling."""

from typing import Any, Literal, overload

from numpy.typing import ArrayLike

from pyconv._planning.pool import MAX, AdaptivePoolOptions, PoolOptions, get_pool_plan
from pyconv._pyconv import PlanCache, PoolPlan, as_array, may_overlap
from pyconv.typing import Array, Layout1d, Layout2d, Layout3d, MaxPoolOutputs, Padding, PerAxis


def run_max_pool(
    get_plan: PlanCache[PoolPlan],
    rank: int,
    x: ArrayLike,
    options: PoolOptions | AdaptivePoolOptions,
    return_indices: bool,
    out: Any,
) -> Array | tuple[Array, Array]:
    x = as_array(x, "x")
    if not return_indices:
        return get_plan(x, out, None, rank, MAX, options).forward(x, out)
    out_values, out_indices = out if isinstance(out, tuple) and len(out) == 2 else (out, None)
    plan = get_plan(x, out_values, out_indices, rank, MAX, options)
    if may_overlap(out_values, out_indices):
        raise ValueError("out[0] and out[1] overlap, expected disjoint arrays")
    return plan.forward(x, out_values, True, out_indices)


@overload
def max_pool1d(
    x: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: Literal[False] = False,
    *,
    layout: Layout1d | None = None,
    out: MaxPoolOutputs | None = None,
) -> Array: ...
@overload
def max_pool1d(
    x: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    *,
    return_indices: Literal[True],
    layout: Layout1d | None = None,
    out: MaxPoolOutputs | None = None,
) -> tuple[Array, Array]: ...
@overload
def max_pool1d(
    x: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None,
    padding: Padding,
    dilation: PerAxis,
    ceil_mode: bool,
    return_indices: Literal[True],
    *,
    layout: Layout1d | None = None,
    out: MaxPoolOutputs | None = None,
) -> tuple[Array, Array]: ...
@overload
def max_pool1d(
    x: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    layout: Layout1d | None = None,
    out: MaxPoolOutputs | None = None,
) -> Array | tuple[Array, Array]: ...
def max_pool1d(
    x: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    layout: Layout1d | None = None,
    out: MaxPoolOutputs | None = None,
) -> Array | tuple[Array, Array]:
    """Computes the maximum of each 1-D window, in the dtype of `x`. NaN propagates, and padding counts as -inf.

    Args:
        x: Shape `([[N,] C,] W)`, or `([N,] W, C)` with channels last.
        kernel_size: The number of taps. An integer.
        stride: The step between windows, `kernel_size` by default.
        padding: "valid", "same", "full", an integer, or `[(before, after)]`. An integer is at most half of the window's
            span.
        dilation: The step between taps. An integer.
        ceil_mode: Whether to keep a last, partial window.
        return_indices: Whether to return `(values, indices)`. An index is an int64 into the flattened spatial axes, and
            ties return the lowest.
        layout: None or "NCW" for channels first, "NWC" for channels last.
        out: An array of the result's shape and dtype to write to. With `return_indices`, it may be a pair.

    Example:
        >>> pyconv.max_pool1d([1, 3, 4, 2], 2, return_indices=True)
        (array([3, 4]), array([1, 2]))
    """
    options = (kernel_size, stride, padding, dilation, ceil_mode, layout)
    return run_max_pool(get_pool_plan, 1, x, options, return_indices, out)


@overload
def max_pool2d(
    x: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: Literal[False] = False,
    *,
    layout: Layout2d | None = None,
    out: MaxPoolOutputs | None = None,
) -> Array: ...
@overload
def max_pool2d(
    x: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    *,
    return_indices: Literal[True],
    layout: Layout2d | None = None,
    out: MaxPoolOutputs | None = None,
) -> tuple[Array, Array]: ...
@overload
def max_pool2d(
    x: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None,
    padding: Padding,
    dilation: PerAxis,
    ceil_mode: bool,
    return_indices: Literal[True],
    *,
    layout: Layout2d | None = None,
    out: MaxPoolOutputs | None = None,
) -> tuple[Array, Array]: ...
@overload
def max_pool2d(
    x: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    layout: Layout2d | None = None,
    out: MaxPoolOutputs | None = None,
) -> Array | tuple[Array, Array]: ...
def max_pool2d(
    x: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    layout: Layout2d | None = None,
    out: MaxPoolOutputs | None = None,
) -> Array | tuple[Array, Array]:
    """Computes the maximum of each 2-D window, in the dtype of `x`. NaN propagates, and padding counts as -inf.

    Args:
        x: Shape `([[N,] C,] H, W)`, or `([N,] H, W, C)` with channels last.
        kernel_size: The number of taps. An integer, or one per spatial axis.
        stride: The step between windows, `kernel_size` by default.
        padding: "valid", "same", "full", an integer, or an integer or a `(before, after)` pair per spatial axis. An
            integer is at most half of the window's span.
        dilation: The step between taps. An integer, or one per spatial axis.
        ceil_mode: Whether to keep a last, partial window.
        return_indices: Whether to return `(values, indices)`. An index is an int64 into the flattened spatial axes, and
            ties return the lowest.
        layout: None or "NCHW" for channels first, "NHWC" for channels last.
        out: An array of the result's shape and dtype to write to. With `return_indices`, it may be a pair.

    Example:
        >>> pyconv.max_pool2d([[1, 2, 5, 6], [3, 4, 8, 7]], 2)
        array([[4, 8]])
    """
    options = (kernel_size, stride, padding, dilation, ceil_mode, layout)
    return run_max_pool(get_pool_plan, 2, x, options, return_indices, out)


@overload
def max_pool3d(
    x: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: Literal[False] = False,
    *,
    layout: Layout3d | None = None,
    out: MaxPoolOutputs | None = None,
) -> Array: ...
@overload
def max_pool3d(
    x: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    *,
    return_indices: Literal[True],
    layout: Layout3d | None = None,
    out: MaxPoolOutputs | None = None,
) -> tuple[Array, Array]: ...
@overload
def max_pool3d(
    x: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None,
    padding: Padding,
    dilation: PerAxis,
    ceil_mode: bool,
    return_indices: Literal[True],
    *,
    layout: Layout3d | None = None,
    out: MaxPoolOutputs | None = None,
) -> tuple[Array, Array]: ...
@overload
def max_pool3d(
    x: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    layout: Layout3d | None = None,
    out: MaxPoolOutputs | None = None,
) -> Array | tuple[Array, Array]: ...
def max_pool3d(
    x: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    layout: Layout3d | None = None,
    out: MaxPoolOutputs | None = None,
) -> Array | tuple[Array, Array]:
    """Computes the maximum of each 3-D window, in the dtype of `x`. NaN propagates, and padding counts as -inf.

    Args:
        x: Shape `([[N,] C,] D, H, W)`, or `([N,] D, H, W, C)` with channels last.
        kernel_size: The number of taps. An integer, or one per spatial axis.
        stride: The step between windows, `kernel_size` by default.
        padding: "valid", "same", "full", an integer, or an integer or a `(before, after)` pair per spatial axis. An
            integer is at most half of the window's span.
        dilation: The step between taps. An integer, or one per spatial axis.
        ceil_mode: Whether to keep a last, partial window.
        return_indices: Whether to return `(values, indices)`. An index is an int64 into the flattened spatial axes, and
            ties return the lowest.
        layout: None or "NCDHW" for channels first, "NDHWC" for channels last.
        out: An array of the result's shape and dtype to write to. With `return_indices`, it may be a pair.

    Example:
        >>> pyconv.max_pool3d(np.ones((2, 3, 8, 8, 8)), 2).shape
        (2, 3, 4, 4, 4)
    """
    options = (kernel_size, stride, padding, dilation, ceil_mode, layout)
    return run_max_pool(get_pool_plan, 3, x, options, return_indices, out)
