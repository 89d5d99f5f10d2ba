"""Assertions that compare the PyTorch backend with PyTorch's own kernels."""

import math

import pytest

torch = pytest.importorskip("torch")

import pyconv.torch as backend  # noqa: E402

from support.assertions import TOLERANCE  # noqa: E402


def run_on_pyconv(function, *args, **kwargs):
    """Returns the function's result with the backend enabled, and asserts that no call fell back to PyTorch."""
    backend.reset_stats()
    with backend.enabled():
        result = function(*args, **kwargs)
    assert not backend.stats()["fallback"]
    assert backend.stats()["handled"]
    return result


def compute_with_gradients(function, *args, **kwargs):
    """Returns a list of the function's results, followed by the gradients of the arguments that require one."""
    results = function(*args, **kwargs)
    results = list(results) if isinstance(results, tuple) else [results]
    leaves = [value for value in (*args, *kwargs.values()) if isinstance(value, torch.Tensor) and value.requires_grad]
    if leaves:
        dy = torch.randn(results[0].shape, generator=torch.Generator().manual_seed(1))
        results += torch.autograd.grad(results[0], leaves, dy.to(results[0].dtype))
    return results


def assert_tensors_close(actual_tensors, expected_tensors):
    """Asserts pyconv's documented tolerance, relative to the largest value. Integers must be equal."""
    for actual, expected in zip(actual_tensors, expected_tensors, strict=True):
        scale = expected.detach().nan_to_num(0, 0, 0).abs().max().item() if expected.numel() else 0
        tolerance = TOLERANCE[expected.itemsize] * scale if expected.is_floating_point() else 0
        torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance, equal_nan=True)


def to_reference_input(value):
    """Converts to contiguous float64: PyTorch's float32 kernels round too, and are wrong on some strided tensors."""
    if isinstance(value, torch.Tensor) and value.is_floating_point():
        contiguous = value.detach().to(torch.float64, copy=True, memory_format=torch.contiguous_format)
        return contiguous.requires_grad_(value.requires_grad)
    return value


def assert_matches_pytorch(function, *args, **kwargs):
    """Returns pyconv's results and gradients, for further checks."""
    reference_kwargs = {name: to_reference_input(value) for name, value in kwargs.items()}
    reference = compute_with_gradients(function, *map(to_reference_input, args), **reference_kwargs)
    expected = [tensor.to(args[0].dtype) if tensor.is_floating_point() else tensor for tensor in reference]
    actual = run_on_pyconv(compute_with_gradients, function, *args, **kwargs)
    assert_tensors_close(actual, expected)
    return actual


def make_fake_tensor(shape, storage_offset):
    with torch._subclasses.FakeTensorMode():
        return torch.empty(storage_offset + math.prod(shape))[storage_offset:].view(shape)


class WrapperTensor(torch.Tensor):
    """Its storage has a size but no memory, like that of a fake tensor."""

    def __new__(cls, shape, storage_offset):
        return cls._make_wrapper_subclass(cls, shape, torch.empty(shape).stride(), storage_offset)

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return NotImplemented


def capture_error(function, *args, **kwargs):
    """Returns the type and message of the exception that the call raises, or None."""
    try:
        function(*args, **kwargs)
    except Exception as error:
        return type(error), str(error)
    return None


def assert_fails_like_pytorch(function, *args, **kwargs):
    expected = capture_error(function, *args, **kwargs)
    assert expected
    with backend.enabled():
        assert capture_error(function, *args, **kwargs) == expected
