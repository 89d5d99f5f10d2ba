"""The thread count and the instruction set."""

import operator
import os
import time
from threading import get_ident
from typing import TypedDict

from numpy.typing import DTypeLike

from pyconv import _pyconv
from pyconv._cgroups import read_cpu_quota
from pyconv._planning.validation import SIZE_LIMIT, parse_dtype, parse_integer

__version__ = "0.2.0"


class RuntimeInfo(TypedDict):
    version: str
    isa: str
    isas: list[str]
    threads: int


def get_num_threads() -> int:
    """Returns the number of threads that a call from the calling thread may use.

    Example:
        >>> pyconv.get_num_threads() >= 1
        True
    """
    return _pyconv.get_num_threads()


def set_num_threads(n: int) -> None:
    """Sets the thread count of the process. Results do not depend on it.

    Args:
        n: The thread count, at least 1.

    Example:
        >>> previous = pyconv.get_num_threads()
        >>> pyconv.set_num_threads(2)
        >>> pyconv.get_num_threads()
        2
        >>> pyconv.set_num_threads(previous)
    """
    _pyconv.set_num_threads(parse_integer("thread count n", n, minimum=1))


class threads:
    """A context manager that overrides the thread count for the calling thread only.

    Args:
        n: The thread count, at least 1.
        openmp: The address of a host OpenMP runtime's `GOMP_parallel`. Calls then run on that runtime's threads, so
            that two thread pools do not oversubscribe the cores.

    Example:
        >>> with pyconv.threads(1):
        ...     pyconv.get_num_threads()
        1
    """

    __slots__ = ("_override", "_saved_overrides")

    def __init__(self, n: int, *, openmp: int | None = None) -> None:
        if not (type(n) is int and 0 < n < 4096):  # adapters enter this on every call, and parse_integer is slow
            n = parse_integer("thread count n", n, minimum=1)
        self._override = (n, operator.index(openmp or 0))
        self._saved_overrides: dict[int, list[tuple[int, int]]] = {}  # a stack per thread, so that it is reentrant

    def __enter__(self) -> None:
        self._saved_overrides.setdefault(get_ident(), []).append(_pyconv.swap_thread_override(*self._override))

    def __exit__(self, *exception: object) -> None:
        _pyconv.swap_thread_override(*self._saved_overrides[get_ident()].pop())


def info() -> RuntimeInfo:
    """Returns a dict of `version`, `isa` (the instruction set in use), `isas` (all supported ones) and `threads`.

    Example:
        >>> pyconv.info()["isa"] in pyconv.info()["isas"]
        True
    """
    return {
        "version": __version__,
        "isa": _pyconv.get_isa(),
        "isas": _pyconv.get_isa_names(),
        "threads": get_num_threads(),
    }


def peak_flops(dtype: DTypeLike = "float32") -> float:
    """Measures one core's floating-point operations per second with the current instruction set."""
    resolved_dtype = parse_dtype(dtype)
    rates = []
    for _ in range(20):
        start = time.perf_counter()
        operation_count = _pyconv.spin_arithmetic(resolved_dtype, 500_000)
        rates.append(operation_count / (time.perf_counter() - start))
    return max(rates)


def _get_default_thread_count() -> int:
    if text := os.environ.get("PYCONV_NUM_THREADS", "").strip():
        if not text.isdecimal():
            raise ValueError(f"PYCONV_NUM_THREADS is {text!r}, expected a positive integer")
        return parse_integer("PYCONV_NUM_THREADS", int(text), minimum=1)
    # OMP_NUM_THREADS may list a count per nesting level. Other libraries own it, so an invalid value is ignored.
    text = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if text.isdecimal() and 0 < int(text) < SIZE_LIMIT:
        return int(text)
    cpu_count = os.process_cpu_count() or 1
    return min(cpu_count, read_cpu_quota() or cpu_count)


def _apply_environment() -> None:
    set_num_threads(_get_default_thread_count())
    if isa := os.environ.get("PYCONV_ISA", "").strip():
        try:
            _pyconv.set_isa(isa.lower())
        except ValueError as error:
            raise ImportError(f"PYCONV_ISA: {error}") from None


_apply_environment()
