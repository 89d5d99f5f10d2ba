"""Counts the convolutions that pyconv computed and those that fell back to XLA."""

from collections import Counter

from pyconv._call_counts import Stats
from pyconv._pyconv import get_xla_run_counts, reset_xla_run_counts
from pyconv.jax._custom_call import KERNEL_NAMES

fallback_counts: Counter[tuple[str, str]] = Counter()


def stats() -> Stats:
    """Returns a snapshot of the call counts of all threads since the last `reset_stats`.

    JAX dispatches asynchronously, so wait for a result before reading its counts.

    Returns:
        A dict of two counters. `"handled"` counts each run of a pyconv kernel, under "forward", "grad_input" or
        "grad_weight". `"fallback"` counts the convolutions left to XLA, by `(primitive, reason)`. Those are counted
        when a function is compiled, not when it runs.

    Example:
        >>> import jax.numpy as jnp
        >>> pyconv.jax.reset_stats()
        >>> with pyconv.jax.enabled():
        ...     y = jnp.convolve(jnp.ones(9), jnp.ones(3)).block_until_ready()
        >>> pyconv.jax.stats()
        {'handled': Counter({'forward': 1}), 'fallback': Counter()}
    """
    run_counts = zip(KERNEL_NAMES, get_xla_run_counts(), strict=True)
    handled = Counter[str]({name: count for name, count in run_counts if count})
    return {"handled": handled, "fallback": fallback_counts.copy()}


def reset_stats() -> None:
    """Sets every count of `stats` to zero.

    Example:
        >>> pyconv.jax.reset_stats()
        >>> pyconv.jax.stats()
        {'handled': Counter(), 'fallback': Counter()}
    """
    reset_xla_run_counts()
    fallback_counts.clear()
