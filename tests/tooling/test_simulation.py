"""The length of simulated schedules."""

import pytest

from benchmarks import scaling, simulation
from benchmarks.cases import suite
from benchmarks.simulation import Loop, Recording


@pytest.mark.parametrize(
    ("block_seconds", "cached_ids", "expected"),
    [
        ([1, 1, 1, 1], [-1] * 4, 2),
        ([1, 1, 1], [-1] * 3, 2),
        ([5, 1, 1, 1], [-1] * 4, 5),  # The second thread steals the second block.
        ([4, 1, 1, 1, 1, 1], [-1] * 6, 5),
        # Packing takes 1 s on average. The first thread steals block 5, and packs its input again.
        ([2, 2, 1, 4, 4, 3], [0, 1, 1, 2, 3, 3], 9),
    ],
)
def test_loop_length_follows_work_stealing(block_seconds, cached_ids, expected):
    assert simulation.compute_loop_seconds(Loop(2, block_seconds, cached_ids)) == pytest.approx(expected, abs=1e-4)


def test_recording_adds_serial_time_and_fork_join_costs():
    recording = Recording(1e-6, [Loop(4, [1e-6] * 4, [-1] * 4)] * 2)
    loop_seconds = 1e-6 + simulation.FORK_JOIN_SECONDS + 4 * simulation.SECONDS_PER_WORKER
    assert recording.compute_seconds() == pytest.approx(1e-6 + 2 * loop_seconds)


def test_merge_takes_the_median_of_each_time():
    runs = [
        Recording(serial, [Loop(2, blocks, [-1, -1])]) for serial, blocks in [(1, [9, 2]), (7, [1, 3]), (2, [2, 9])]
    ]
    merged = simulation.merge_recordings(runs)
    assert merged.serial_seconds == 2
    assert list(merged.loops[0].block_seconds) == [2, 3]


def test_scaling_names_cases_of_the_suite():
    assert {*scaling.FILTER_TITLES, *scaling.SIMULATED_FILTERS} <= suite.FILTERS.keys()
    assert {*scaling.SIMULATED_NETWORKS} <= (suite.NETWORKS | suite.CURRENT_NETWORKS).keys()
    assert all(set(titles) <= cases.keys() for cases, titles in scaling.THREADED_CASES.values())
