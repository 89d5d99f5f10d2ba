"""Builds the task graph that gathers the input block of each output chunk, and applies a function to it."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import List, Task, TaskRef

import pyconv
from pyconv.dask._chunking import AxisPartition, plan_gathers
from pyconv.typing import Array, PaddingMode

type _BlockIndex = tuple[slice, ...]


def get_output_chunks(partitions: Sequence[AxisPartition]) -> tuple[tuple[int, ...], ...]:
    return tuple(partition.output_chunks for partition in partitions if partition.output_chunks)


def map_input_blocks(
    function: Callable[..., Any],
    x: da.Array,
    partitions: list[AxisPartition],
    *,
    label: str,
    padding_mode: PaddingMode | None,
    dtype: np.dtype[Any],
    shared_operands: Sequence[da.Array | None] = (),
    chunked_operands: Sequence[da.Array | None] = (),
) -> da.Array:
    """Returns the array whose chunks are `function(input_ranges, block, *shared_operands, *chunked_operands)`.

    `block` is the part of `x` in `input_ranges`, padded by `padding_mode`, or clipped to `x` if that is None. A task
    receives all of each shared operand, and the chunk of each chunked operand that matches its output chunk.
    """
    output_chunks = get_output_chunks(partitions)
    shared = [None if array is None else array.rechunk(-1) for array in shared_operands]
    chunked = [None if array is None else array.rechunk(output_chunks) for array in chunked_operands]
    operands = [x, *shared, *chunked]
    dependencies = [array for array in operands if array is not None]
    build_layer = partial(
        _build_layer,
        function=function,
        partitions=partitions,
        padding_mode=padding_mode,
        has_operand=[array is not None for array in operands[1:]],
        shared_count=len(shared),
    )
    meta = np.empty((0,) * len(output_chunks), dtype)
    if da.array_expr_enabled():
        from pyconv.dask._expression import LayerExpression

        expressions = [array.expr for array in dependencies]
        return da.Array(LayerExpression(build_layer, f"pyconv-{label}", output_chunks, meta, *expressions))
    name = f"pyconv-{label}-{tokenize(build_layer, dependencies)}"
    layers = HighLevelGraph.from_collections(name, build_layer(name, *dependencies), dependencies=dependencies)
    return da.Array(layers, name, output_chunks, meta=meta)


def _build_layer(
    name: str,
    x: da.Array,
    *arrays: da.Array,
    function: Callable[..., Any],
    partitions: list[AxisPartition],
    padding_mode: PaddingMode | None,
    has_operand: list[bool],
    shared_count: int,
) -> dict[Any, Task]:
    """Returns the tasks of the array `name`. `arrays` are the shared, then the chunked operands that are not None."""
    remaining_arrays = iter(arrays)
    operands = [next(remaining_arrays) if is_present else None for is_present in has_operand]
    shared = operands[:shared_count]
    chunked = operands[shared_count:]
    halo_name = f"pyconv-halo-{tokenize(name)}"
    gathers_by_axis = [
        plan_gathers(partition.input_ranges, chunks, padding_mode)
        for partition, chunks in zip(partitions, x.chunks, strict=True)
    ]

    graph: dict[Any, Task] = {}
    for index in np.ndindex(*map(len, gathers_by_axis)):
        gathers = [axis_gathers[i] for axis_gathers, i in zip(gathers_by_axis, index, strict=True)]
        pieces = []
        destinations = []
        for piece_index, segments in enumerate(itertools.product(*(gather.segments for gather in gathers))):
            chunk_index, source, destination = zip(*segments, strict=True)
            key = (x.name, *chunk_index)
            if source != tuple(slice(0, sizes[i]) for sizes, i in zip(x.chunks, chunk_index, strict=True)):
                # A separate task, so that only the halo is transferred between workers, and its chunk can be freed.
                halo_key = (halo_name, *index, piece_index)
                graph[halo_key] = Task(halo_key, partial(_slice_chunk, source), TaskRef(key))
                key = halo_key
            pieces.append(TaskRef(key))
            destinations.append(destination)
        input_ranges = [partition.input_ranges[i] for partition, i in zip(partitions, index, strict=True)]
        output_index = [i for partition, i in zip(partitions, index, strict=True) if partition.output_chunks]
        operand_keys = [None if array is None else (array.name, *[0] * array.ndim) for array in shared]
        operand_keys += [None if array is None else (array.name, *output_index) for array in chunked]
        task = partial(
            _run_task,
            function=partial(function, input_ranges),
            block_shape=tuple(gather.size for gather in gathers),
            dtype=x.dtype,
            destinations=destinations,
        )
        output_key = (name, *output_index)
        graph[output_key] = Task(output_key, task, List(*pieces), *(key and TaskRef(key) for key in operand_keys))
    return graph


def _slice_chunk(source: _BlockIndex, chunk: Array) -> Array:
    """Copies a piece that is much smaller than its chunk, since a view would keep the chunk alive."""
    piece = chunk[source]
    return piece.copy() if 2 * piece.size < chunk.size else piece


def _run_task(
    pieces: list[Array],
    *operands: Any,
    function: Callable[..., Any],
    block_shape: tuple[int, ...],
    dtype: np.dtype[Any],
    destinations: list[_BlockIndex],
) -> Any:
    if len(pieces) == 1 and pieces[0].shape == block_shape:
        block = pieces[0]
    else:
        block = np.zeros(block_shape, dtype)
        for destination, piece in zip(destinations, pieces, strict=True):
            block[destination] = piece
    with pyconv.threads(1):
        return function(block, *operands)
