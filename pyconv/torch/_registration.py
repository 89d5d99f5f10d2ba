"""Registers pyconv's kernels with PyTorch's dispatcher, and removes them."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from pyconv._backend_options import BackendOptions, parse_backend_options
from pyconv._pyconv import TorchAutogradKernel
from pyconv._state_stack import StateStack
from pyconv.torch._dispatch import iterate_kernels
from pyconv.torch._operator import get_overload
from pyconv.typing import Algorithm, Precision

_library: torch.library.Library | None = None
_options: BackendOptions | None = None  # None while the backend is disabled.
_library_lock = threading.Lock()


def enable(*, algorithm: Algorithm = "auto", precision: Precision = "highest") -> None:
    """Runs the convolutions, pooling and batch norm of every thread on pyconv, until `disable`.

    pyconv computes dense float32 and float64 CPU tensors. Other calls fall back to PyTorch, and `stats` shows why.
    A second call only sets `algorithm` and `precision`.

    Args:
        algorithm: "auto", "direct", "im2col", "pointwise", "depthwise", "winograd" or "fft", for every convolution and
            its gradients. A layer to which it does not apply uses "direct".
        precision: "highest", or "high" to allow float32 about TF32's accuracy where that is faster. It applies to
            convolutions and transposed convolutions. Their backward pass always runs at "highest".

    Example:
        >>> import torch
        >>> pyconv.torch.enable()
        >>> torch.conv1d(torch.tensor([[1.0, 2.0, 4.0]]), torch.ones(1, 1, 2))
        tensor([[3., 6.]])
        >>> pyconv.torch.disable()
    """
    _set_state(parse_backend_options(algorithm, precision))


def disable() -> None:
    """Restores PyTorch's dispatcher to its state before `enable`. No other thread may be running a model.

    Example:
        >>> pyconv.torch.disable()
        >>> pyconv.torch.is_enabled()
        False
    """
    _set_state(None)


def is_enabled() -> bool:
    """Returns whether the backend is enabled.

    Example:
        >>> with pyconv.torch.enabled():
        ...     pyconv.torch.is_enabled()
        True
    """
    return _library is not None


@contextmanager
def enabled(*, algorithm: Algorithm = "auto", precision: Precision = "highest") -> Iterator[None]:
    """Enables the backend in every thread for the duration of a `with` block, then restores the previous state.

    Args:
        algorithm: As for `enable`.
        precision: As for `enable`.

    Example:
        >>> import torch
        >>> with pyconv.torch.enabled():
        ...     torch.max_pool1d(torch.tensor([[1.0, 3.0, 2.0, 0.0]]), 2)
        tensor([[3., 2.]])
    """
    with _state_stack.open_block(lambda: enable(algorithm=algorithm, precision=precision)):
        yield


def _set_state(options: BackendOptions | None) -> None:
    """Registers the kernels for `options` instead of the current ones. None registers no kernels."""
    global _library, _options
    with _library_lock:
        if options == _options:
            return
        if _library is not None:
            _library._destroy()  # type: ignore[no-untyped-call]
        if _options is not None:
            _clear_python_dispatcher_caches(_options)
        _library = None
        _options = None
        if options is not None:
            library = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
            for name, dispatch_key, kernel in iterate_kernels(*options):
                with_keyset = isinstance(kernel, TorchAutogradKernel)
                library.impl(name, kernel, dispatch_key, with_keyset=with_keyset)  # type: ignore[no-untyped-call]
            _library = library
            _options = options


def _clear_python_dispatcher_caches(options: BackendOptions) -> None:
    """`torch.compile` caches which keys have a kernel. A stale entry would drop a composite operator's gradient."""
    for name, _, _ in iterate_kernels(*options):
        get_overload(name)._dispatch_cache.clear()


_state_stack = StateStack(lambda: _options, _set_state)
