"""The dispatcher kernels, which decide whether pyconv or PyTorch computes a call.

They are registered at `BackendSelect`: below autograd, autocast, `vmap` and tensor subclasses, and directly above the
device kernels. No PyTorch kernel is replaced there, and an unsupported call is redispatched to the next key.

A kernel disables `__torch_function__` while it uses tensors, since PyTorch's own kernels never call it.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import torch
from torch import DispatchKey, DispatchKeySet
from torch._C import DisableTorchFunction, _are_functorch_transforms_active, _is_tracing
from torch.autograd import forward_ad

from pyconv._pyconv import INVALID_ARGUMENTS, NO_STORAGE, TorchAutogradKernel, TorchKernel
from pyconv.torch import _adaptive_avg_pool, _batch_norm, _conv, _pool
from pyconv.torch._dynamo import exclude_from_dynamo
from pyconv.torch._operator import SUPPORTED_DTYPES, Operator, get_overload, raise_no_storage_error
from pyconv.torch._stats import call_counts, kernel_names
from pyconv.typing import Algorithm, Precision

type _Arguments = tuple[Any, ...]
type _Fallback = Callable[[_Arguments, str | None], Any]
type _AutogradFallback = Callable[[DispatchKeySet, _Arguments], Any]

_DEVICE_KEYS = torch._C._dispatch_keyset_full_after(DispatchKey.BackendSelect)
# The keys at autograd of a call on dense CPU tensors with no transform, mode or subclass.
_DENSE_CPU_AUTOGRAD_KEYS = (
    DispatchKeySet(DispatchKey.CPU).add(DispatchKey.BackendSelect).add(DispatchKey.AutogradCPU).raw_repr()
)

_thread_state = threading.local()


def iterate_kernels(algorithm: Algorithm, precision: Precision) -> Iterator[tuple[str, str, Callable[..., Any]]]:
    """Yields the operator name, dispatch key and kernel of each registration."""
    for operator in (*_conv.get_operators(algorithm, precision), *_pool.OPERATORS, *_batch_norm.OPERATORS):
        yield operator.name, "BackendSelect", _get_kernel(operator)

    # PyTorch decomposes the composite operators at the autograd key, or at the device key in inference mode.
    for operator in _pool.MAX_POOL_WITHOUT_INDICES:
        yield operator.name, "BackendSelect", _get_kernel(operator)
        yield operator.name, "AutogradCPU", _get_max_pool_autograd_kernel(operator)
    for rank, operator in _adaptive_avg_pool.OPERATORS.items():
        yield operator.name, "BackendSelect", _get_composite_kernel(operator)
        yield operator.name, "AutogradCPU", _get_adaptive_avg_pool_autograd_kernel(rank)
    # A second kernel, at autograd, would add more to each training call than it saves under `no_grad`.
    batch_norm = _batch_norm.WITHOUT_SAVED_STATISTICS
    yield batch_norm.name, "BackendSelect", _get_composite_kernel(batch_norm)


def _create_kernel(operator: Operator, fall_back: _Fallback) -> TorchKernel:
    kernel = TorchKernel(
        create_plan=operator.create_plan,
        settings=operator.settings,
        fall_back=exclude_from_dynamo(fall_back),
    )
    kernel_names[kernel] = operator.stats_name
    return kernel


@cache  # A kernel holds the operator's plans, which outlive `disable`.
def _get_kernel(operator: Operator) -> TorchKernel:
    name = operator.stats_name
    redispatch = _make_redispatch(operator.name)

    def fall_back(args: _Arguments, reason: str | None) -> Any:
        if _is_tracing():  # The tracer skipped this operator in order to record the one that it calls.
            return redispatch(args)
        if reason is None:
            with DisableTorchFunction():
                reason = _get_fallback_reason(args)

        # Shape inference, as when Keras builds a model, and a nested call from PyTorch's kernel are not counted.
        if reason == "device meta" or getattr(_thread_state, "in_fallback", False):
            return redispatch(args)
        call_counts.fallback[name, reason] += 1
        if reason == NO_STORAGE:
            raise_no_storage_error()
        _thread_state.in_fallback = True
        try:
            return redispatch(args)
        finally:
            _thread_state.in_fallback = False

    return _create_kernel(operator, fall_back)


def _get_fallback_reason(args: Sequence[object]) -> str:
    """Describes the first argument that is not a dense CPU tensor of a supported dtype."""
    for tensor in (argument for argument in args if isinstance(argument, torch.Tensor)):
        if not tensor.is_cpu:
            return f"device {tensor.device.type}"
        if tensor.layout != torch.strided:
            return f"layout {tensor.layout}"
        if tensor.is_nested:
            return "nested tensor"
        if tensor.dtype not in (*SUPPORTED_DTYPES, torch.int64):
            return f"dtype {tensor.dtype}"
    return INVALID_ARGUMENTS


@cache
def _get_composite_kernel(operator: Operator) -> TorchKernel:
    """An unsupported call decomposes into other operators, whose kernels count it."""
    redispatch = _make_redispatch(operator.name)

    def fall_back(args: _Arguments, reason: str | None) -> Any:
        if reason == NO_STORAGE:
            raise_no_storage_error()
        return redispatch(args)

    return _create_kernel(operator, fall_back)


def _create_autograd_kernel(
    kernel: TorchKernel, differentiate: _AutogradFallback, fall_back: _AutogradFallback
) -> TorchAutogradKernel:
    return TorchAutogradKernel(
        kernel,
        dense_cpu_keys=_DENSE_CPU_AUTOGRAD_KEYS,
        differentiate=exclude_from_dynamo(differentiate),
        fall_back=exclude_from_dynamo(fall_back),
    )


@cache
def _get_max_pool_autograd_kernel(operator: Operator) -> TorchAutogradKernel:
    """Skips the indices of max pooling, which PyTorch computes even if no derivative needs them."""
    fall_back = _make_autograd_fallback(operator.name)
    return _create_autograd_kernel(_get_kernel(operator), fall_back, fall_back)


@cache
def _get_adaptive_avg_pool_autograd_kernel(rank: int) -> TorchAutogradKernel:
    """Stops PyTorch from rewriting global average pooling as a mean, whose gradient loses `channels_last`."""
    operator = _adaptive_avg_pool.OPERATORS[rank]
    kernel = _get_composite_kernel(operator)
    fall_back = _make_autograd_fallback(operator.name)
    pool_windows = _adaptive_avg_pool.WINDOWED_FUNCTIONS[rank]

    def differentiate(keys: DispatchKeySet, args: _Arguments) -> Any:
        x, output_size = args
        with DisableTorchFunction():
            if _adaptive_avg_pool.is_windowed(output_size, rank):  # `fall_back` reaches the same operator more slowly.
                return pool_windows(x, output_size)
            is_transformed = _are_functorch_transforms_active() or _has_tangent(x)
            if not is_transformed and _adaptive_avg_pool.is_supported_global(x, output_size, rank):
                return _adaptive_avg_pool.GlobalAveragePool.apply(x, rank, kernel)
        return fall_back(keys, args)

    return _create_autograd_kernel(kernel, differentiate, fall_back)


def _has_tangent(x: torch.Tensor) -> bool:
    if forward_ad._current_level < 0:  # Cheaper than `unpack_dual`, which makes the same test.
        return False
    return forward_ad.unpack_dual(x).tangent is not None  # type: ignore[no-untyped-call]


def _get_device_keys(args: Sequence[object]) -> DispatchKeySet:
    """The call's keys below `BackendSelect`. Receiving them as an argument would add to the cost of every call."""
    keys = torch._C._dispatch_tls_local_include_set()
    for value in args:
        if isinstance(value, torch.Tensor):
            keys |= torch._C._dispatch_keys(value)
    return keys & _DEVICE_KEYS


def _make_redispatch(name: str) -> Callable[[_Arguments], Any]:
    redispatch = get_overload(name).redispatch
    return lambda args: redispatch(_get_device_keys(args), *args)


def _make_autograd_fallback(name: str) -> _AutogradFallback:
    call_kernel = torch.library.get_kernel(f"aten::{name}", "AutogradCPU").call_boxed
    return lambda keys, args: call_kernel(keys, *args)
