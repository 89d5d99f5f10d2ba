"""Times calls so that no library's worker threads spin during another library's run."""

import contextlib
import math
import platform
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import pyconv
from pyconv._benchmark.calls import Call, UnsupportedError, import_optional

_POLL_SECONDS = 0.01  # Other threads' CPU time may be updated only at the scheduler's tick.
_MAX_POLL_COUNT = 100
_MAX_WARM_UP_RATIO = 3  # Of a warm-up call's time to the duration of the timing.


def set_thread_count(thread_count: int) -> None:
    """Sets the thread count of pyconv, which the baselines copy, and of NumPy's BLAS if threadpoolctl is installed."""
    pyconv.set_num_threads(thread_count)
    with contextlib.suppress(UnsupportedError):
        import_optional("threadpoolctl").threadpool_limits(thread_count, user_api="blas")


def wait_until_idle() -> None:
    """Sleeps until this process uses no CPU. A thread pool's workers spin for up to 0.1 s after a job."""
    if pyconv.get_num_threads() == 1:
        return
    for _ in range(_MAX_POLL_COUNT):
        cpu_seconds = time.process_time()
        time.sleep(_POLL_SECONDS)
        if time.process_time() - cpu_seconds < _POLL_SECONDS / 4:
            return
    raise RuntimeError(
        f"a thread is still spinning after {_MAX_POLL_COUNT * _POLL_SECONDS:g} s, which would distort the timings; "
        "check that OMP_WAIT_POLICY is not 'active'"
    )


def measure_median_seconds(run: Callable[[], object], duration: float) -> float:
    """Calls `run` for `duration` seconds, and at least once. Returns the median time of a call.

    The first call only warms the caches, unless it is so long that they do not matter.
    """
    start = time.perf_counter()
    run()
    if (first_seconds := time.perf_counter() - start) >= _MAX_WARM_UP_RATIO * duration:
        return first_seconds
    samples: list[float] = []
    deadline = time.perf_counter() + duration
    while (start := time.perf_counter()) < deadline or not samples:
        run()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def time_interleaved(calls: Mapping[str, Call], round_seconds: float, round_count: int = 2) -> dict[str, float]:
    """Returns each call's lowest median in seconds. The calls alternate, so that noise affects all of them."""
    seconds = dict.fromkeys(calls, math.inf)
    for _ in range(round_count):
        for name, call in calls.items():
            wait_until_idle()
            with call.context():
                seconds[name] = min(seconds[name], measure_median_seconds(call.run, round_seconds))
    return seconds


def format_seconds(seconds: float) -> str:
    scale, unit = (1e6, "us") if seconds < 1e-3 else (1e3, "ms")
    value = seconds * scale
    decimal_count = 2 if value < 10 else 1 if value < 100 else 0
    return f"{value:.{decimal_count}f} {unit}"


def describe_machine() -> str:
    """Returns the version, CPU, instruction set and thread count, which every reported figure needs."""
    cpu = platform.processor() or platform.machine()
    with contextlib.suppress(OSError, StopIteration):  # Only Linux on x86 has this line.
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        cpu = next(line for line in lines if line.startswith("model name")).partition(":")[2].strip()
    info = pyconv.info()
    threads = "1 thread" if info["threads"] == 1 else f"{info['threads']} threads"
    return f"pyconv {info['version']} on {cpu}, {info['isa']}, {threads}"
