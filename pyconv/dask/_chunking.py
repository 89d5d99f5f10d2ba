"""Maps each output chunk to the input that it reads, one axis at a time.

A position is an index into the unpadded array, so positions in the leading padding are negative.
"""

import bisect
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pyconv._planning.geometry import Window, get_source_index
from pyconv.typing import PaddingMode

type Range = tuple[int, int]  # Half-open.


class AxisPartition(NamedTuple):
    """The input range and the size of each output chunk. `output_chunks` is empty if the output lacks this axis."""

    input_ranges: list[Range]
    output_chunks: tuple[int, ...]


class Segment(NamedTuple):
    """A slice of one input chunk, and its destination in the gathered block."""

    chunk_index: int
    source: slice
    destination: slice


class AxisGather(NamedTuple):
    """The size of a gathered block along one axis, and the segments that fill it. The remainder is zero padding."""

    size: int
    segments: list[Segment]


def partition_axes(
    input_chunks: Sequence[Sequence[int]], windows: Mapping[int, Window], *, ceil_mode: bool = False
) -> list[AxisPartition]:
    """Splits the output where the input is split, so that most of each input range comes from one chunk.

    `windows` maps each spatial axis to its window. The other axes keep their chunks.
    """
    partitions = []
    for axis, chunks in enumerate(input_chunks):
        window = windows.get(axis, Window(1))
        output_size = window.get_output_size(sum(chunks), ceil_mode=ceil_mode)
        splits = {-(-offset // window.stride) for offset in itertools.accumulate(chunks[:-1])}
        interior_splits = sorted(split for split in splits if 0 < split < output_size)
        output_ranges = list(itertools.pairwise([0, *interior_splits, output_size]))
        partition = AxisPartition(
            input_ranges=[window.get_input_range(start, stop) for start, stop in output_ranges],
            output_chunks=tuple(stop - start for start, stop in output_ranges),
        )
        partitions.append(partition)
    return partitions


def plan_gathers(
    input_ranges: Sequence[Range], chunks: Sequence[int], padding_mode: PaddingMode | None
) -> list[AxisGather]:
    """Returns the gather of each range. If `padding_mode` is None, ranges are clipped to the array, not padded."""
    chunk_offsets = [0, *itertools.accumulate(chunks)]
    gathers = []
    for start, stop in input_ranges:
        if padding_mode is None:
            start = max(start, 0)
            stop = min(stop, chunk_offsets[-1])
        segments = list(_iterate_segments(start, stop, chunk_offsets, padding_mode or "zeros"))
        gathers.append(AxisGather(stop - start, segments))
    return gathers


def _iterate_segments(start: int, stop: int, chunk_offsets: list[int], padding_mode: PaddingMode) -> Iterator[Segment]:
    axis_size = chunk_offsets[-1]
    position = max(start, 0) if padding_mode == "zeros" else start
    end = min(stop, axis_size) if padding_mode == "zeros" else stop
    while position < end:
        index, step = get_source_index(position, axis_size, padding_mode)
        chunk_index = bisect.bisect_right(chunk_offsets, index) - 1
        first = index - chunk_offsets[chunk_index]
        available = {1: chunk_offsets[chunk_index + 1] - index, -1: first + 1, 0: end - position}[step]
        length = min(available, end - position)
        if position < 0:  # The step changes at the array's first element.
            length = min(length, -position)
        last = first + step * (length - 1)
        source = slice(first, last - 1 if last else None, -1) if step < 0 else slice(first, last + 1)
        yield Segment(chunk_index, source, destination=slice(position - start, position - start + length))
        position += length
