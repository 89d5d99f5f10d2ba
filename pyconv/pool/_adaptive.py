"""Adaptive pooling. Output `i` of `m` covers the inputs from `floor(i * n / m)` up to `ceil((i + 1) * n / m)`."""

from typing import Literal, overload

from numpy.typing import ArrayLike

from pyconv._planning.pool import AVERAGE, AdaptivePoolOptions, get_adaptive_pool_plan
from pyconv._pyconv import as_array
from pyconv.pool._max import run_max_pool
from pyconv.typing import Array, Layout1d, Layout2d, Layout3d, MaxPoolOutputs, OutputSize


def _run_adaptive_avg_pool(rank: int, x: ArrayLike, options: AdaptivePoolOptions, out: Array | None) -> Array:
    x = as_array(x, "x")
    return get_adaptive_pool_plan(x, out, None, rank, AVERAGE, options).forward(x, out)


def adaptive_avg_pool1d(
    x: ArrayLike, output_size: OutputSize, *, layout: Layout1d | None = None, out: Array | None = None
) -> Array:
    """Computes the means of `output_size` 1-D windows that together cover `x`.

    Args:
        x: Shape `([[N,] C,] W)`, or `([N,] W, C)` with channels last.
        output_size: The number of windows. An integer, or `[None]` to keep the size. 1 is global pooling.
        layout: None or "NCW" for channels first, "NWC" for channels last.
        out: An array of the result's shape and dtype to write to.

    Example:
        >>> pyconv.adaptive_avg_pool1d([1, 2, 3, 4, 5], 2)
        array([2., 4.])
    """
    return _run_adaptive_avg_pool(1, x, (output_size, layout), out)


def adaptive_avg_pool2d(
    x: ArrayLike, output_size: OutputSize, *, layout: Layout2d | None = None, out: Array | None = None
) -> Array:
    """Computes the means of `output_size` 2-D windows that together cover `x`.

    Args:
        x: Shape `([[N,] C,] H, W)`, or `([N,] H, W, C)` with channels last.
        output_size: The number of windows. An integer, or one per spatial axis, where None keeps the size. 1 is global
            pooling.
        layout: None or "NCHW" for channels first, "NHWC" for channels last.
        out: An array of the result's shape and dtype to write to.

    Example:
        >>> pyconv.adaptive_avg_pool2d(np.ones((2, 3, 8, 8)), 1).shape
        (2, 3, 1, 1)
    """
    return _run_adaptive_avg_pool(2, x, (output_size, layout), out)


def adaptive_avg_pool3d(
    x: ArrayLike, output_size: OutputSize, *, layout: Layout3d | None = None, out: Array | None = None
) -> Array:
    """Computes the means of `output_size` 3-D windows that together cover `x`.

    Args:
        x: Shape `([[N,] C,] D, H, W)`, or `([N,] D, H, W, C)` with channels last.
        output_size: The number of windows. An integer, or one per spatial axis, where None keeps the size. 1 is global
            pooling.
        layout: None or "NCDHW" for channels first, "NDHWC" for channels last.
        out: An array of the result's shape and dtype to write to.

    Example:
        >>> pyconv.adaptive_avg_pool3d(np.ones((2, 3, 8, 8, 8)), 1).shape
        (2, 3, 1, 1, 1)
    """
    return _run_adaptive_avg_pool(3, x, (output_size, layout), out)


@overload
def adaptive_max_pool1d(
    x: ArrayLike,
    output_size: OutputSize,
    return_indices: Literal[False] = False,
    *,
    layout: Layout1d | None = None,
    out: MaxPoolOutputs | None = None,
) -> Array: ...
@overload
def adaptive_max_pool1d(
    x: ArrayLike,
    output_size: OutputSize,
    return_indices: Literal[True],
    *,
    layout: Layout1d | None = None,
    out: MaxPoolOutputs | None = None,
) -> tuple[Array, Array]: ...
@overload
def adaptive_max_pool1d(
    x: ArrayLike,
    output_size: OutputSize,
    return_indices: bool = False,
    *,
    layout: Layout1d | None = None,
    out: MaxPoolOutputs | None = None,
) -> Array | tuple[Array, Array]: ...
def adaptive_max_pool1d(
    x: ArrayLike,
    output_size: OutputSize,
    return_indices: bool = False,
    *,
    layout: Layout1d | None = None,
    out: MaxPoolOutputs | None = None,
) -> Array | tuple[Array, Array]:
    """Computes the maxima of `output_size` 1-D windows that together cover `x`, in the dtype of `x`.

    Args:
        x: Shape `([[N,] C,] W)`, or `([N,] W, C)` with channels last.
        output_size: The number of windows. An integer, or `[None]` to keep the size. 1 is global pooling.
        return_indices: Whether to return `(values, indices)`. An index is an int64 into the flattened spatial axes, and
            ties return the lowest.
        layout: None or "NCW" for channels first, "NWC" for channels last.
        out: An array of the result's shape and dtype to write to. With `return_indices`, it may be a pair.

    Example:
        >>> pyconv.adaptive_max_pool1d([1, 2, 3, 4, 5], 2)
        array([3, 5])
    """
    return run_max_pool(get_adaptive_pool_plan, 1, x, (output_size, layout), return_indices, out)


@overload
def adaptive_max_pool2d(
    x: ArrayLike,
    output_size: OutputSize,
    return_indices: Literal[False] = False,
    *,
    layout: Layout2d | None = None,
    out: MaxPoolOutputs | None = None,
) -> Array: ...
@overload
def adaptive_max_pool2d(
    x: ArrayLike,
    output_size: OutputSize,
    return_indices: Literal[True],
    *,
    layout: Layout2d | None = None,
    out: MaxPoolOutputs | None = None,
) -> tuple[Array, Array]: ...
@overload
def adaptive_max_pool2d(
    x: ArrayLike,
    output_size: OutputSize,
    return_indices: bool = False,
    *,
    layout: Layout2d | None = None,
    out: MaxPoolOutputs | None = None,
) -> Array | tuple[Array, Array]: ...
def adaptive_max_pool2d(
    x: ArrayLike,
    output_size: OutputSize,
    return_indices: bool = False,
    *,
    layout: Layout2d | None = None,
    out: MaxPoolOutputs | None = None,
) -> Array | tuple[Array, Array]:
    """Computes the maxima of `output_size` 2-D windows that together cover `x`, in the dtype of `x`.

    Args:
        x: Shape `([[N,] C,] H, W)`, or `([N,] H, W, C)` with channels last.
        output_size: The number of windows. An integer, or one per spatial axis, where None keeps the size. 1 is global
            pooling.
        return_indices: Whether to return `(values, indices)`. An index is an int64 into the flattened spatial axes, and
            ties return the lowest.
        layout: None or "NCHW" for channels first, "NHWC" for channels last.
        out: An array of the result's shape and dtype to write to. With `return_indices`, it may be a pair.

    Example:
        >>> pyconv.adaptive_max_pool2d(np.ones((2, 3, 8, 8)), 3).shape
        (2, 3, 3, 3)
    """
    return run_max_pool(get_adaptive_pool_plan, 2, x, (output_size, layout), return_indices, out)


@overload
def adaptive_max_pool3d(
    x: ArrayLike,
    output_size: OutputSize,
    return_indices: Literal[False] = False,
    *,
    layout: Layout3d | None = None,
    out: MaxPoolOutputs | None = None,
) -> Array: ...
@overload
def adaptive_max_pool3d(
    x: ArrayLike,
    output_size: OutputSize,
    return_indices: Literal[True],
    *,
    layout: Layout3d | None = None,
    out: MaxPoolOutputs | None = None,
) -> tuple[Array, Array]: ...
@overload
def adaptive_max_pool3d(
    x: ArrayLike,
    output_size: OutputSize,
    return_indices: bool = False,
    *,
    layout: Layout3d | None = None,
    out: MaxPoolOutputs | None = None,
) -> Array | tuple[Array, Array]: ...
def adaptive_max_pool3d(
    x: ArrayLike,
    output_size: OutputSize,
    return_indices: bool = False,
    *,
    layout: Layout3d | None = None,
    out: MaxPoolOutputs | None = None,
) -> Array | tuple[Array, Array]:
    """Computes the maxima of `output_size` 3-D windows that together cover `x`, in the dtype of `x`.

    Args:
        x: Shape `([[N,] C,] D, H, W)`, or `([N,] D, H, W, C)` with channels last.
        output_size: The number of windows. An integer, or one per spatial axis, where None keeps the size. 1 is global
            pooling.
        return_indices: Whether to return `(values, indices)`. An index is an int64 into the flattened spatial axes, and
            ties return the lowest.
        layout: None or "NCDHW" for channels first, "NDHWC" for channels last.
        out: An array of the result's shape and dtype to write to. With `return_indices`, it may be a pair.

    Example:
        >>> pyconv.adaptive_max_pool3d(np.ones((2, 3, 8, 8, 8)), 3).shape
        (2, 3, 3, 3, 3)
    """
    return run_max_pool(get_adaptive_pool_plan, 3, x, (output_size, layout), return_indices, out)
