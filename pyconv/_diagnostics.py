"""Forces methods, and records code paths and blocks, for tests and benchmarks. All settings are process-wide."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, get_args

from pyconv import _pyconv
from pyconv._planning.validation import parse_choice

Operation = Literal["forward", "grad_input", "grad_weight"]
# The loop's thread count, the block's index, the id of what it left in scratch, and its start and end in nanoseconds.
type BlockRecord = tuple[int, int, int, int, int]


def list_methods(operation: Operation) -> list[str]:
    """The names of an operation's methods, including those that the current instruction set has no kernel for."""
    parse_choice("operation", operation, get_args(Operation))
    return _pyconv.list_methods(operation)


@contextmanager
def force_method(operation: Operation, name: str) -> Iterator[None]:
    """Makes every call use that method, whatever its `algorithm`. A call that it does not support raises ValueError.

    A transposed convolution is a "grad_input". Entering and leaving both clear the plan caches.
    """
    parse_choice("name", name, list_methods(operation))
    previous = _pyconv.get_forced_methods().get(operation)
    _pyconv.set_forced_method(operation, name)
    try:
        yield
    finally:
        _pyconv.set_forced_method(operation, previous)


@contextmanager
def record_paths() -> Iterator[set[str]]:
    """Collects the name of each method that runs, and of each path that the C reports with pc_trace()."""
    paths: set[str] = set()
    previous = _pyconv.swap_recorded_paths(paths)
    try:
        yield paths
    finally:
        _pyconv.swap_recorded_paths(previous)


@contextmanager
def record_blocks() -> Iterator[list[BlockRecord]]:
    """Runs each parallel loop on the calling thread, as planned for its thread count, and collects its blocks."""
    blocks: list[BlockRecord] = []
    previous = _pyconv.swap_recorded_blocks(blocks)
    try:
        yield blocks
    finally:
        _pyconv.swap_recorded_blocks(previous)
