"""The roofline model: a lower bound on a case's time, from one core's measured rates times the thread count."""

from functools import cache, partial

import numpy as np

import pyconv
from pyconv._benchmark.timing import measure_median_seconds

_MIN_COPY_BYTES = 1 << 18  # A smaller copy would measure NumPy's call overhead.

measure_peak_flops = cache(pyconv.runtime.peak_flops)


@cache
def measure_bandwidth(byte_count: int) -> float:
    """Returns the bytes read and written per second by a copy whose working set is `byte_count` bytes."""
    source = np.ones(byte_count // 2, "uint8")
    copy = partial(np.copyto, source.copy(), source)
    return byte_count / min(measure_median_seconds(copy, 0.02) for _ in range(3))


def estimate_min_seconds(flop_count: int, dtype: str, byte_count: int) -> tuple[float, str]:
    """Returns the larger of the compute and memory bounds, and its name."""
    bandwidth = measure_bandwidth(max(_MIN_COPY_BYTES, 1 << byte_count.bit_length() - 1))
    seconds, limit = max((flop_count / measure_peak_flops(dtype), "FMA"), (byte_count / bandwidth, "memory"))
    return seconds / pyconv.get_num_threads(), limit
