"""Counts the calls that pyconv computed and those that fell back to PyTorch."""

from pyconv._call_counts import CallCounts, Stats
from pyconv._pyconv import TorchKernel

call_counts = CallCounts()
kernel_names: dict[TorchKernel, str] = {}  # Each kernel counts the calls that it computes.


def stats() -> Stats:
    """Returns a snapshot of the call counts of all threads since the last `reset_stats`.

    Returns:
        A dict of two counters. `"handled"` counts the calls that pyconv computed, by operator. `"fallback"` counts the
        calls that PyTorch computed, by `(operator, reason)`.

    Example:
        >>> import torch
        >>> pyconv.torch.reset_stats()
        >>> with pyconv.torch.enabled():
        ...     y = torch.nn.functional.avg_pool2d(torch.ones(1, 1, 4, 4), 2)
        >>> pyconv.torch.stats()
        {'handled': Counter({'avg_pool2d': 1}), 'fallback': Counter()}
    """
    snapshot = call_counts.get_snapshot()
    for kernel, name in kernel_names.copy().items():
        if kernel.handled_count:
            snapshot["handled"][name] += kernel.handled_count
    return snapshot


def reset_stats() -> None:
    """Sets every count of `stats` to zero.

    Example:
        >>> pyconv.torch.reset_stats()
        >>> pyconv.torch.stats()
        {'handled': Counter(), 'fallback': Counter()}
    """
    call_counts.reset()
    for kernel in kernel_names.copy():
        kernel.handled_count = 0
