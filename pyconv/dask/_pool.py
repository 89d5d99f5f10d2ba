"""Pooling of Dask arrays."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple, overload

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array

import pyconv
from pyconv._planning.validation import freeze_option, parse_per_axis, parse_windows
from pyconv.dask._arguments import DaskArrayLike, as_dask_array, get_spatial_axes, make_placeholder
from pyconv.dask._chunking import Range, partition_axes
from pyconv.dask._graph import map_input_blocks
from pyconv.typing import Array, Layout2d, Padding, PerAxis


class _PooledAxis(NamedTuple):
    axis: int
    input_size: int
    padding_after: int


@overload
def max_pool2d(
    x: DaskArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: Literal[False] = False,
    *,
    layout: Layout2d | None = None,
) -> da.Array: ...
@overload
def max_pool2d(
    x: DaskArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    *,
    return_indices: Literal[True],
    layout: Layout2d | None = None,
) -> tuple[da.Array, da.Array]: ...
@overload
def max_pool2d(
    x: DaskArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    layout: Layout2d | None = None,
) -> da.Array | tuple[da.Array, da.Array]: ...
def max_pool2d(
    x: DaskArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    layout: Layout2d | None = None,
) -> da.Array | tuple[da.Array, da.Array]:
    """Returns the lazy result of `pyconv.max_pool2d`.

    Args:
        x: The input, with two spatial axes, and optionally channels and a batch.
        kernel_size: The positive window size, for both spatial axes or per axis.
        stride: The positive step between windows; by default `kernel_size`.
        padding: "valid", "same", "full", a size of at most half the window, or a size or a `(before, after)` pair per
            spatial axis.
        dilation: The positive step between taps, for both spatial axes or per axis.
        ceil_mode: Whether a last, partial window is included.
        return_indices: Whether to return `(values, indices)`. An index is `row * width + column` in `x`, not in a
            chunk.
        layout: "NCHW" or "NHWC". The default is "NCHW", but an array with the shape of a color image requires it.

    Example:
        >>> import dask.array as da
        >>> x = da.arange(16).reshape(4, 4).rechunk(3)
        >>> pyconv.dask.max_pool2d(x, 2).compute()
        array([[ 5,  7],
               [13, 15]])
    """
    pooled = _map_pooling(
        pyconv.max_pool2d,
        as_dask_array(x, "x"),
        kernel_size=kernel_size,
        stride=stride,
        padding=padding,
        dilation=dilation,
        ceil_mode=ceil_mode,
        layout=layout,
        return_indices=bool(return_indices),
    )
    if not return_indices:
        return pooled
    values = pooled.map_blocks(operator.itemgetter(0), meta=meta_from_array(pooled))
    indices = pooled.map_blocks(operator.itemgetter(1), meta=meta_from_array(pooled, dtype=np.int64))
    return values, indices


def avg_pool2d(
    x: DaskArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool | None = None,
    *,
    dilation: PerAxis = 1,
    layout: Layout2d | None = None,
) -> da.Array:
    """Returns the lazy result of `pyconv.avg_pool2d`.

    Args:
        x: The input, with two spatial axes, and optionally channels and a batch.
        kernel_size: The positive window size, for both spatial axes or per axis.
        stride: The positive step between windows; by default `kernel_size`.
        padding: "valid", "same", "full", a size of at most half the window, or a size or a `(before, after)` pair per
            spatial axis.
        ceil_mode: Whether a last, partial window is included.
        count_include_pad: Whether the divisor counts padding; by default it does, except with `padding="same"`.
        dilation: The positive step between taps, for both spatial axes or per axis.
        layout: "NCHW" or "NHWC". The default is "NCHW", but an array with the shape of a color image requires it.

    Example:
        >>> import dask.array as da
        >>> x = da.arange(16.0).reshape(4, 4).rechunk(3)
        >>> pyconv.dask.avg_pool2d(x, 2).compute()
        array([[ 2.5,  4.5],
               [10.5, 12.5]])
    """
    if count_include_pad is None:  # Resolved here, since a task receives only numeric padding.
        count_include_pad = not _is_same_padding(padding)
    return _map_pooling(
        partial(pyconv.avg_pool2d, count_include_pad=bool(count_include_pad)),
        as_dask_array(x, "x"),
        kernel_size=kernel_size,
        stride=stride,
        padding=padding,
        dilation=dilation,
        ceil_mode=ceil_mode,
        layout=layout,
    )


def _is_same_padding(padding: Padding) -> bool:
    return isinstance(padding, str) and padding == "same"


def _map_pooling(
    pool: Callable[..., Any],
    x: da.Array,
    *,
    kernel_size: PerAxis,
    stride: PerAxis | None,
    padding: Padding,
    dilation: PerAxis,
    ceil_mode: bool,
    layout: Layout2d | None,
    return_indices: bool = False,
) -> da.Array:
    """With `return_indices`, each chunk of the result is a `(values, indices)` pair."""
    dtype = pool(make_placeholder(x), kernel_size=1, layout=layout).dtype
    spatial_axes = get_spatial_axes(x.ndim, layout)
    input_sizes = [x.shape[axis] for axis in spatial_axes]
    options = {"kernel_size": kernel_size, "stride": stride, "dilation": dilation, "ceil_mode": bool(ceil_mode)}
    empty_batch = np.empty((0, 1, *input_sizes), np.float32)
    pool(empty_batch, padding=padding, **options)  # Validates the geometry.
    pool = partial(pool, **{name: freeze_option(value) for name, value in options.items()})

    kernel_shape = parse_per_axis("kernel_size", kernel_size, 2)
    stride = kernel_size if stride is None else stride
    windows = parse_windows(input_sizes, kernel_shape, stride=stride, padding=padding, dilation=dilation)
    windows_by_axis = dict(zip(spatial_axes, windows, strict=True))
    task = partial(
        _pool_block,
        pool=partial(pool, layout=layout or "NCHW"),
        axes=[_PooledAxis(axis, x.shape[axis], window.after) for axis, window in windows_by_axis.items()],
        return_indices=return_indices,
    )
    partitions = partition_axes(x.chunks, windows_by_axis, ceil_mode=bool(ceil_mode) and not _is_same_padding(padding))
    return map_input_blocks(task, x, partitions, label="pool2d", padding_mode=None, dtype=dtype)


def _pool_block(
    input_ranges: list[Range], block: Array, *, pool: Callable[..., Any], axes: list[_PooledAxis], return_indices: bool
) -> Any:
    """`pool` applies the padding itself, since its padding has no value, and `ceil_mode` may extend past it."""
    padding = []
    block_offsets = []
    for axis, input_size, padding_after in axes:
        start, stop = input_ranges[axis]
        padding.append((max(-start, 0), min(max(stop - input_size, 0), padding_after)))
        block_offsets.append(max(start, 0))
    if not return_indices:
        return pool(block, padding=padding)
    values, indices = pool(block, padding=padding, return_indices=True)
    row_offset, column_offset = block_offsets
    column_axis = axes[1]
    rows, columns = np.divmod(indices, block.shape[column_axis.axis])
    return values, (rows + row_offset) * column_axis.input_size + columns + column_offset
