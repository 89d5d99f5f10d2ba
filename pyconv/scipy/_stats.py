"""Counts the calls that pyconv computed and those that fell back to SciPy."""

from pyconv._call_counts import CallCounts, Stats

call_counts = CallCounts()


def stats() -> Stats:
    """Returns a snapshot of the drop-ins' call counts of all threads since the last `reset_stats`.

    Direct calls count, and so do calls through SciPy's namespaces after `enable`.

    Returns:
        A dict of two counters. `"handled"` counts the calls that pyconv computed, by function. `"fallback"` counts the
        calls that went to SciPy, by `(function, reason)`.

    Example:
        >>> pyconv.scipy.reset_stats()
        >>> edges = pyconv.scipy.ndimage.sobel([[0, 1, 4]])
        >>> pyconv.scipy.stats()
        {'handled': Counter({'ndimage.sobel': 1}), 'fallback': Counter()}
    """
    return call_counts.get_snapshot()


def reset_stats() -> None:
    """Sets every count of `stats` to zero.

    Example:
        >>> pyconv.scipy.reset_stats()
        >>> pyconv.scipy.stats()
        {'handled': Counter(), 'fallback': Counter()}
    """
    call_counts.reset()
