"""Simulates more cores than the machine has: plans a call for N threads, times each of its blocks on one core, and
computes the length of the schedule, serial parts included. Shared caches and memory bandwidth are not modelled.
"""

import heapq
import statistics
import timeit
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

import pyconv
from pyconv._diagnostics import BlockRecord, record_blocks

# Assumed costs of the cache lines that move between cores.
FORK_JOIN_SECONDS = 1e-6
SECONDS_PER_WORKER = 0.05e-6
STEAL_SECONDS = 0.1e-6
_NOTHING_CACHED = -1


@dataclass(frozen=True)
class Loop:
    """A parallel loop. `cached_ids` tell which packed input each block leaves in its thread's scratch."""

    thread_count: int
    block_seconds: Sequence[float]
    cached_ids: Sequence[int]

    def list_ranges(self) -> list[range]:
        """The blocks that each thread starts with."""
        bounds = [len(self.block_seconds) * index // self.thread_count for index in range(self.thread_count + 1)]
        return [range(start, end) for start, end in pairwise(bounds)]


@dataclass(frozen=True)
class Recording:
    serial_seconds: float
    loops: Sequence[Loop]

    def compute_seconds(self) -> float:
        return self.serial_seconds + sum(map(compute_loop_seconds, self.loops))


def compute_loop_seconds(loop: Loop) -> float:
    """Follows pc_parallel_for: a thread drains its own range, and then those of the next threads."""
    ranges = loop.list_ranges()
    packing_seconds = _estimate_packing_seconds(loop)
    queues = [iter(indices) for indices in ranges]
    threads = [(0.0, index, _NOTHING_CACHED) for index in range(loop.thread_count)]
    end = 0.0
    while threads:
        clock, thread, cached_id = heapq.heappop(threads)
        block = next((block for queue in queues[thread:] + queues[:thread] for block in queue), None)
        if block is None:
            end = max(end, clock)
            continue
        clock += loop.block_seconds[block]
        if block not in ranges[thread]:
            clock += STEAL_SECONDS
        if cached_id != loop.cached_ids[block] and _reuses_input(loop, ranges, block):
            clock += packing_seconds
        heapq.heappush(threads, (clock, thread, loop.cached_ids[block]))
    return end + FORK_JOIN_SECONDS + SECONDS_PER_WORKER * loop.thread_count


def _reuses_input(loop: Loop, ranges: Sequence[range], block: int) -> bool:
    """Whether the block's recorded time lacks the packing of its input, which the previous block did."""
    starts_range = any(block == indices.start for indices in ranges)
    return not starts_range and loop.cached_ids[block] == loop.cached_ids[block - 1] != _NOTHING_CACHED


def _estimate_packing_seconds(loop: Loop) -> float:
    ranges = loop.list_ranges()
    seconds: dict[bool, list[float]] = {False: [], True: []}
    for block, block_seconds in enumerate(loop.block_seconds):
        seconds[_reuses_input(loop, ranges, block)].append(block_seconds)
    return max(0.0, statistics.mean(seconds[False]) - statistics.mean(seconds[True])) if seconds[True] else 0.0


def record_call(call: Callable[[], object], thread_count: int) -> Recording:
    with pyconv.threads(thread_count), record_blocks() as blocks:
        seconds = timeit.timeit(call, number=1)  # It suspends the garbage collector, which the records would trigger.
    first_indices = [index for index, block in enumerate(blocks) if block[1] == 0]
    loops = [blocks[first:end] for first, end in pairwise([*first_indices, len(blocks)])]
    loop_seconds = sum(loop[-1][4] - loop[0][3] for loop in loops) / 1e9
    return Recording(seconds - loop_seconds, [_make_loop(loop) for loop in loops])


def _make_loop(blocks: Sequence[BlockRecord]) -> Loop:
    thread_counts, _, cached_ids, starts, ends = zip(*blocks, strict=True)
    return Loop(thread_counts[0], np.subtract(ends, starts) / 1e9, cached_ids)


def merge_recordings(recordings: Sequence[Recording]) -> Recording:
    """Takes the median of each time, since the slowest of many threads would otherwise measure the noise."""
    loops = [
        Loop(runs[0].thread_count, np.median([run.block_seconds for run in runs], axis=0), runs[0].cached_ids)
        for runs in zip(*(recording.loops for recording in recordings), strict=True)
    ]
    return Recording(statistics.median(recording.serial_seconds for recording in recordings), loops)


def record_interleaved(call: Callable[[], object], thread_counts: Sequence[int], round_count: int) -> list[Recording]:
    """Returns a recording for each thread count. The counts alternate, so that noise affects all of them."""
    recordings: list[list[Recording]] = [[] for _ in thread_counts]
    for _ in range(round_count):
        for runs, thread_count in zip(recordings, thread_counts, strict=True):
            record_call(call, thread_count)  # Plans, and fills the caches.
            runs.append(record_call(call, thread_count))
    return [merge_recordings(runs) for runs in recordings]
