"""Validates a call to a function of `pyconv.filters`, and maps it over the blocks of a Dask array."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask.array as da

from pyconv import filters
from pyconv._planning.filter_geometry import FilterOptions, get_filtered_axes, parse_filter_windows
from pyconv._planning.geometry import Window
from pyconv._planning.named_filters import FormulaFactory
from pyconv._planning.validation import compute_output_sizes, freeze_option
from pyconv.dask._arguments import DaskArrayLike, as_dask_array, make_placeholder
from pyconv.dask._chunking import AxisPartition, Range, partition_axes
from pyconv.dask._graph import map_input_blocks
from pyconv.typing import Algorithm, Array

type _Filter = Callable[..., Array]


def map_correlation(
    function: _Filter,
    image: DaskArrayLike,
    kernel: DaskArrayLike,
    options: FilterOptions,
    *,
    algorithm: Algorithm,
    flipped: bool,
) -> da.Array:
    lazy_kernel = as_dask_array(kernel, "kernel")
    return _map_filter(
        function,
        image,
        options,
        get_kernel_shape=lambda _axes, _ndim: lazy_kernel.shape,
        arguments={"algorithm": algorithm},
        kernels=[lazy_kernel],
        flipped=flipped,
    )


def map_separable(image: DaskArrayLike, kernels: Sequence[DaskArrayLike | None], options: FilterOptions) -> da.Array:
    lazy_kernels = [as_dask_array([1] if kernel is None else kernel, "kernels") for kernel in kernels]
    return _map_filter(
        _correlate_separable,
        image,
        options,
        get_kernel_shape=lambda _axes, _ndim: [kernel.size for kernel in lazy_kernels],
        arguments={},
        kernels=lazy_kernels,
    )


def map_named_filter(
    function: _Filter, make_formula: FormulaFactory, image: DaskArrayLike, options: FilterOptions, **arguments: Any
) -> da.Array:
    """`arguments` are the filter's own. `make_formula` takes a single one as it is, and several as a tuple."""
    values = tuple(arguments.values())

    def get_kernel_shape(axes: list[int], ndim: int) -> list[int]:
        formula = make_formula(values[0] if len(values) == 1 else values, axes, ndim)
        return [kernel.size for kernel in formula.components[0]]

    return _map_filter(function, image, options, get_kernel_shape=get_kernel_shape, arguments=arguments)


def _map_filter(
    function: _Filter,
    image: DaskArrayLike,
    options: FilterOptions,
    *,
    get_kernel_shape: Callable[[list[int], int], Sequence[int]],
    arguments: dict[str, Any],
    kernels: Sequence[da.Array] = (),
    flipped: bool = False,
) -> da.Array:
    """Returns the lazy result of `function(image, *kernels, **arguments, **options)`."""
    x = as_dask_array(image, "image")
    axes = get_filtered_axes(x.shape, options.channel_axis, options.axes)
    # A call on an empty image validates everything but the sizes, and computes nothing.
    placeholders = [make_placeholder(x, [0] * x.ndim), *(make_placeholder(kernel, kernel.shape) for kernel in kernels)]
    dtype = function(*placeholders, **arguments, **options._asdict()).dtype
    input_sizes = [x.shape[axis] for axis in axes]
    windows = parse_filter_windows(input_sizes, get_kernel_shape(axes, x.ndim), options, flipped=flipped)
    partitions, block_padding = _partition_filtered_axes(x.chunks, dict(zip(axes, windows, strict=True)))
    block_options = FilterOptions(
        padding=block_padding,
        padding_mode=options.padding_mode,
        channel_axis=None,
        dtype=dtype,
        stride=[window.stride for window in windows],
        axes=axes,
    )
    keywords = {name: freeze_option(value) for name, value in (arguments | block_options._asdict()).items()}
    return map_input_blocks(
        partial(_filter_block, partial(function, **keywords)),
        x,
        partitions,
        label=function.__name__.lstrip("_"),
        padding_mode=options.padding_mode,
        dtype=dtype,
        shared_operands=kernels,
    )


def _partition_filtered_axes(
    chunks: Sequence[Sequence[int]], windows: dict[int, Window]
) -> tuple[list[AxisPartition], list[tuple[int, int]]]:
    """Returns the partition of every axis, and for each window the padding that is left to the filter.

    A block spans an axis that has one chunk, which saves a padded copy, or that is shorter than its kernel or padding,
    whose halo would take a task for each repetition of the array.
    """
    sizes = {axis: sum(chunks[axis]) for axis in windows}
    # As in memory, an empty axis stays empty whatever its window.
    output_sizes = compute_output_sizes(
        [size or 1 for size in sizes.values()],
        [window if sizes[axis] else window.with_padding(window.kernel - 1, 0) for axis, window in windows.items()],
    )
    partitions = partition_axes(chunks, windows)
    block_padding = []
    for (axis, window), output_size in zip(windows.items(), output_sizes, strict=True):
        size = sizes[axis]
        if len(chunks[axis]) == 1 or size < max(window.kernel, *window.padding):
            partitions[axis] = AxisPartition([(0, size)], (output_size if size else 0,))
            block_padding.append(window.padding)
        else:
            block_padding.append((0, 0))
    return partitions, block_padding


def _correlate_separable(image: Array, *kernels: Array, **options: Any) -> Array:
    return filters.separable(image, kernels, **options)


def _filter_block(function: _Filter, _input_ranges: list[Range], block: Array, *kernels: Array) -> Array:
    return function(block, *kernels)
