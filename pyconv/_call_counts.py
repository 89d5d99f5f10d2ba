"""Counts the calls that a backend computed on pyconv and those that fell back to its host library."""

from collections import Counter, defaultdict
from typing import TypedDict


class Stats(TypedDict):
    """The result of `stats`."""

    handled: Counter[str]
    fallback: Counter[tuple[str, str]]


class CallCounts:
    """The counts of one backend, shared by all threads. `reset` keeps both dicts, so a caller may bind them once."""

    def __init__(self) -> None:
        self.handled: defaultdict[str, int] = defaultdict(int)
        self.fallback: defaultdict[tuple[str, str], int] = defaultdict(int)

    def get_snapshot(self) -> Stats:
        return {"handled": Counter(self.handled), "fallback": Counter(self.fallback)}

    def reset(self) -> None:
        self.handled.clear()
        self.fallback.clear()
