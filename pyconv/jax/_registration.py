"""Replaces JAX's lowering rules for convolutions, and restores them."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import jax
from jax.interpreters import mlir
from jax.lax import conv_general_dilated_p

from pyconv._backend_options import BackendOptions, parse_backend_options
from pyconv._state_stack import StateStack
from pyconv.jax._lowering import lower_convolution
from pyconv.typing import Algorithm, Precision

_options: BackendOptions | None = None  # None while the backend is disabled.
_original_entries: list[tuple[dict[Any, Any], Any]] = []  # Each of JAX's rule tables, and the entry that it had.
_state_lock = threading.Lock()


def enable(*, algorithm: Algorithm = "auto", precision: Precision = "highest") -> None:
    """Runs the CPU convolutions of every thread on pyconv, until `disable`.

    pyconv computes float32 and float64 arrays on one device. Other convolutions stay with XLA, and `stats` shows why.
    A second call only sets `algorithm` and `precision`. Each change clears JAX's caches, so jitted functions recompile.

    Args:
        algorithm: "auto", "direct", "im2col", "pointwise", "depthwise", "winograd" or "fft", for every convolution and
            its gradients. A layer to which it does not apply uses "direct".
        precision: "highest", or "high" to allow float32 about TF32's accuracy where that is faster. Gradients, and
            convolutions with JAX's `precision="highest"`, always run at "highest".

    Example:
        >>> import jax.numpy as jnp
        >>> pyconv.jax.enable()
        >>> jnp.correlate(jnp.array([1.0, 2.0, 4.0]), jnp.ones(2))
        Array([3., 6.], dtype=float32)
        >>> pyconv.jax.disable()
    """
    _set_state(parse_backend_options(algorithm, precision))


def disable() -> None:
    """Returns convolutions to XLA, also in the functions that were jitted while the backend was enabled.

    Example:
        >>> pyconv.jax.disable()
        >>> pyconv.jax.is_enabled()
        False
    """
    _set_state(None)


def is_enabled() -> bool:
    """Returns whether the backend is enabled.

    Example:
        >>> with pyconv.jax.enabled():
        ...     pyconv.jax.is_enabled()
        True
    """
    return _options is not None


@contextmanager
def enabled(*, algorithm: Algorithm = "auto", precision: Precision = "highest") -> Iterator[None]:
    """Enables the backend in every thread for the duration of a `with` block, then restores the previous state.

    Args:
        algorithm: As for `enable`.
        precision: As for `enable`.

    Example:
        >>> import jax.numpy as jnp
        >>> with pyconv.jax.enabled(algorithm="direct"):
        ...     jnp.convolve(jnp.array([1.0, 2.0, 4.0]), jnp.ones(2))
        Array([1., 3., 6., 4.], dtype=float32)
    """
    with _state_stack.open_block(lambda: enable(algorithm=algorithm, precision=precision)):
        yield


def _set_state(options: BackendOptions | None) -> None:
    """Installs the rules for `options`, or the original rules for None. Those of other devices only count fallbacks."""
    global _options, _original_entries
    with _state_lock:
        if options == _options:
            return
        if _options is None:  # The tables are private, but `mlir.register_lowering` cannot be undone without them.
            tables = [mlir._lowerings, *mlir._platform_specific_lowerings.values()]
            _original_entries = [(table, entry) for table in tables if (entry := table.get(conv_general_dilated_p))]
        for table, entry in _original_entries:
            if options is not None:
                entry = replace(entry, rule=partial(lower_convolution, options, entry.rule))
            table[conv_general_dilated_p] = entry
        _options = options
        jax.clear_caches()  # type: ignore[no-untyped-call]


_state_stack = StateStack(lambda: _options, _set_state)
