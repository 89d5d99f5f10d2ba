"""Restores a backend's state after `with` blocks, which may overlap without nesting in different threads."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(eq=False)
class _Block[State]:
    previous_state: State


class StateStack[State]:
    """The open blocks of one backend, in the order in which they were entered."""

    def __init__(self, get_state: Callable[[], State], set_state: Callable[[State], None]) -> None:
        self._get_state = get_state
        self._set_state = set_state
        self._blocks: list[_Block[State]] = []
        self._lock = threading.Lock()

    @contextmanager
    def open_block(self, enable: Callable[[], None]) -> Iterator[None]:
        """Calls `enable`. A block that ends before a later one leaves it to that one to restore the state."""
        with self._lock:
            block = _Block(self._get_state())
            enable()
            self._blocks.append(block)
        try:
            yield
        finally:
            with self._lock:
                index = self._blocks.index(block)
                del self._blocks[index]
                if index < len(self._blocks):
                    self._blocks[index].previous_state = block.previous_state
                else:
                    self._set_state(block.previous_state)
