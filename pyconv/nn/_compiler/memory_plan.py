"""Assigns each buffer an offset in one arena. Buffers with disjoint lifetimes may overlap."""

from collections import defaultdict, deque
from collections.abc import Collection, Container, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from pyconv.nn._ir.step import Step
from pyconv.nn._ir.tensor import Buffer, Tensor

ALIGNMENT = 64  # A cache line, and the widest vector.
_CACHED_BUFFER_COUNT = 4  # How many of the most recently freed buffers are assumed to be in cache.


class MemoryPlan(NamedTuple):
    offsets: dict[Buffer, int]
    arena_bytes: int


def plan_memory(steps: Sequence[Step], external_buffers: Container[Buffer]) -> MemoryPlan:
    """Plans every buffer of `steps` except `external_buffers`, which belong to the caller."""
    last_uses = {
        tensor.buffer: index
        for index, step in enumerate(steps)
        for tensor in step.tensors
        if tensor.buffer not in external_buffers
    }
    freed_by_step = defaultdict(list)
    for buffer, index in last_uses.items():
        freed_by_step[index].append(buffer)

    offsets: dict[Buffer, int] = {}
    live_ranges: dict[Buffer, range] = {}
    freed_offsets: deque[int] = deque(maxlen=_CACHED_BUFFER_COUNT)
    arena_bytes = 0
    for index, step in enumerate(steps):
        out = step.kwargs.get("out")
        if isinstance(out, Tensor) and out.buffer in last_uses and out.buffer not in offsets:
            for source in step.in_place_inputs:
                if last_uses.get(source.buffer) == index and _can_alias(out, source, step):
                    live_ranges[out.buffer] = live_ranges.pop(source.buffer)
                    offsets[out.buffer] = live_ranges[out.buffer].start
                    break
        for buffer in (tensor.buffer for tensor in step.tensors):
            if buffer in last_uses and buffer not in offsets:
                byte_range = _find_free_range(
                    buffer, live_ranges=live_ranges.values(), freed_offsets=freed_offsets, arena_bytes=arena_bytes
                )
                live_ranges[buffer] = byte_range
                offsets[buffer] = byte_range.start
                arena_bytes = max(arena_bytes, byte_range.stop)
        for buffer in freed_by_step[index]:
            if buffer in live_ranges:
                freed_offsets.appendleft(live_ranges.pop(buffer).start)
    return MemoryPlan(offsets, arena_bytes)


def _can_alias(out: Tensor, source: Tensor, step: Step) -> bool:
    """Returns whether both have the same layout, and `source` is the step's only view of its buffer."""
    has_same_layout = out.buffer.nbytes == source.buffer.nbytes and replace(source, buffer=out.buffer) == out
    return has_same_layout and sum(tensor.buffer is source.buffer for tensor in step.tensors) == 1


def _find_free_range(
    buffer: Buffer, *, live_ranges: Collection[range], freed_offsets: Iterable[int], arena_bytes: int
) -> range:
    """Prefers the most recently freed offset, whose memory is still in cache, and then the lowest offset."""
    nbytes = -(-buffer.nbytes // ALIGNMENT) * ALIGNMENT
    cached_offsets = [offset for offset in freed_offsets if offset + nbytes <= arena_bytes]
    candidates = (*cached_offsets, 0, *sorted(live.stop for live in live_ranges))
    offset = next(
        start for start in candidates if all(start + nbytes <= live.start or live.stop <= start for live in live_ranges)
    )
    return range(offset, offset + nbytes)
