"""Bounded weight caches and interruptible calls."""

import _thread
import signal
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import pyconv
from pyconv._pyconv import run_calls

from support.assertions import assert_equal
from support.code_paths import assert_paths
from support.random_data import random_normal


def test_alternating_sizes_stop_repacking():
    layer = pyconv.Conv2d(random_normal((128, 128, 3, 3)), padding=1)
    inputs = [random_normal((1, 128, size, size)) for size in (4, 14, 56)]
    for x in inputs * 5:
        layer(x)
    with assert_paths(absent=["weight_packing"]):
        for x in inputs:
            layer(x)


def test_concurrent_callers_with_many_sizes_get_the_same_bits():
    weight = random_normal((32, 32, 3, 3))
    shapes = [(1, 32, height, width) for height in (1, 4, 7, 12, 30) for width in (1, 6, 14, 45)]
    inputs = [random_normal(shape, dtype) for shape in shapes for dtype in (np.float32, np.float64)]
    expected = [pyconv.Conv2d(weight, padding=1)(x) for x in inputs]
    layer = pyconv.Conv2d(weight, padding=1)
    indices = np.random.default_rng(0).integers(len(inputs), size=1500)
    with ThreadPoolExecutor(4) as executor:
        for index, y in zip(indices, executor.map(lambda index: layer(inputs[index]), indices), strict=True):
            assert_equal(y, expected[index])


@pytest.mark.parametrize("thread_count", [1, 2])
def test_signal_interrupts_long_call(thread_count):
    """The call would take many seconds, so most of `out` stays unwritten."""
    x = random_normal((1, 1, 3000, 3000))
    weight = random_normal((1, 1, 301, 301))
    out = np.full((1, 1, 2700, 2700), np.nan, np.float32)
    previous_handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        with pyconv.threads(thread_count), pytest.raises(KeyboardInterrupt):
            pyconv.conv2d(x, weight, algorithm="direct", out=out)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)
    assert np.isnan(out).any()
    assert_equal(pyconv.conv2d([[1, 2], [3, 4]], [[1, 1]]), np.array([[3.0], [7.0]]))


def test_signal_interrupts_network_between_steps():
    """Like most steps, these calls are short and run no bytecode, so they do not check for signals themselves."""
    completed_steps = []
    calls = (partial(_thread.interrupt_main, signal.SIGALRM), partial(completed_steps.append, 1))
    previous_handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run_calls(calls)
    finally:
        signal.signal(signal.SIGALRM, previous_handler)
    assert not completed_steps
