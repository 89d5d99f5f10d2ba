"""Runs a snapshot of a PyTorch model on the network executor."""

import inspect
from collections import deque
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NoReturn

import numpy as np
import torch
from torch.utils import _pytree as pytree

from pyconv._planning.validation import parse_precision
from pyconv._pyconv import get_torch_gomp_parallel, has_torch_memory, swap_thread_override
from pyconv.nn import Network
from pyconv.nn.graph import Shape
from pyconv.torch._export import CONSTANT_TYPES, SUPPORTED_TYPES, export_model
from pyconv.typing import Precision

_VALID_SHAPE_COUNT = 16  # How many are remembered, since SymPy takes milliseconds to check one.


def freeze(
    model: torch.nn.Module,
    example_inputs: torch.Tensor | Sequence[Any] | Mapping[str, Any],
    *,
    precision: Precision = "highest",
    dynamic_shapes: Mapping[str, Any] | Sequence[Any] | None = None,
) -> FrozenModel:
    """Compiles a model for inference on pyconv's executor. Later changes to the model do not affect the result.

    Args:
        model: A module on the CPU, in evaluation mode, that `torch.onnx.export` can export.
        example_inputs: One tensor, a tuple of positional arguments, or a dict of keyword arguments. An argument that is
            not a tensor becomes a constant.
        precision: "highest", or "high" to allow float32 about TF32's accuracy where that is faster.
        dynamic_shapes: The axes whose size may differ from the example's, as for `torch.onnx.export`. For example,
            `[{0: "batch"}]` frees the first axis of the only argument.

    Returns:
        A module with the model's arguments and results.

    Raises:
        ValueError: The model is in training mode, updates a buffer, or has a tensor that is not on the CPU.
        TypeError: An argument or a result has an unsupported type.

    Example:
        >>> import torch
        >>> model = torch.nn.Conv2d(3, 8, 3).eval()
        >>> frozen = pyconv.torch.freeze(model, torch.ones(1, 3, 6, 6))
        >>> frozen(torch.zeros(1, 3, 6, 6)).shape
        torch.Size([1, 8, 4, 4])
    """
    parse_precision(precision)
    _validate_model(model)
    signature = inspect.signature(model.forward)
    if isinstance(example_inputs, Mapping):
        arguments = signature.bind(**example_inputs)
    elif isinstance(example_inputs, tuple | list):
        arguments = signature.bind(*example_inputs)
    else:
        arguments = signature.bind(example_inputs)
    return FrozenModel(model, arguments, dynamic_shapes, precision)


class FrozenModel(torch.nn.Module):
    """The result of `freeze`. It has no parameters, and any number of threads may call it concurrently."""

    def __init__(
        self, model: torch.nn.Module, arguments: inspect.BoundArguments, dynamic_shapes: Any, precision: Precision
    ) -> None:
        super().__init__()
        leaves, self._input_tree = pytree.tree_flatten((arguments.args, arguments.kwargs))
        for leaf in leaves:
            if isinstance(leaf, torch.Tensor):
                _validate_tensor("an example input", leaf)
            elif not isinstance(leaf, CONSTANT_TYPES):
                raise TypeError(f"example_inputs has type {type(leaf).__name__} in it, expected {SUPPORTED_TYPES}")
        self._signature = arguments.signature
        self._input_dtypes = [leaf.dtype for leaf in leaves if isinstance(leaf, torch.Tensor)]
        self._input_constants = {index: leaf for index, leaf in enumerate(leaves) if not isinstance(leaf, torch.Tensor)}
        self._exported = export_model(model, (arguments.args, arguments.kwargs), dynamic_shapes, precision)
        self._valid_shapes: deque[tuple[Shape, ...]] = deque(maxlen=_VALID_SHAPE_COUNT)
        self.eval()

    @property
    def network(self) -> Network:
        """The compiled network, for its `summary`, `profile` and `save`. It takes and returns only the tensors."""
        return self._exported.network

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        tensors = self._collect_tensors(self._signature.bind(*args, **kwargs))
        needs_grad = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
        run = _NonDifferentiable.apply if needs_grad else _run_network
        leaves = list(run(self.network, *tensors))
        for index, constant in self._exported.output_constants.items():
            leaves.insert(index, constant)
        return pytree.tree_unflatten(leaves, self._exported.output_tree)

    def _collect_tensors(self, arguments: inspect.BoundArguments) -> list[torch.Tensor]:
        """Validates the arguments against the example, and returns the network's inputs."""
        try:
            leaves = self._input_tree.flatten_up_to((arguments.args, arguments.kwargs))
        except ValueError as error:
            raise TypeError(f"the arguments do not have the structure of example_inputs: {error}") from None
        for index, constant in self._input_constants.items():
            if type(leaves[index]) is not type(constant) or leaves[index] != constant:
                raise ValueError(f"an argument is {leaves[index]!r}, but the model was frozen with {constant!r}")
        tensors = [leaf for index, leaf in enumerate(leaves) if index not in self._input_constants]
        constraints = self._exported.constraints
        for tensor, name, dtype in zip(tensors, constraints.shapes, self._input_dtypes, strict=True):
            if not isinstance(tensor, torch.Tensor) or tensor.dtype != dtype:
                actual = tensor.dtype if isinstance(tensor, torch.Tensor) else type(tensor).__name__
                raise TypeError(f"input {name!r} must be a tensor of {dtype}, but is {actual}")
            _validate_tensor(f"input {name!r}", tensor)
            if not has_torch_memory(tensor, tensor.itemsize):  # DLPack would export its address regardless.
                raise RuntimeError(f"input {name!r} has elements, but its storage has been freed or has no memory")
        shapes = tuple(tuple(tensor.shape) for tensor in tensors)
        if shapes not in self._valid_shapes.copy():  # Another thread may append.
            constraints.validate_shapes(shapes)
            self._valid_shapes.append(shapes)
        return tensors


class _NonDifferentiable(torch.autograd.Function):
    """Makes a backward pass fail. With detached results, it would silently omit the model's part of a gradient."""

    @staticmethod
    def forward(context: Any, network: Network, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return _run_network(network, *tensors)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> NoReturn:
        raise RuntimeError("a frozen model has no gradient; use the original model with pyconv.torch.enable()")


def _run_network(network: Network, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
    # Unlike `Tensor.numpy`, DLPack leaves the storage resizable.
    arrays = [np.from_dlpack(tensor.detach().resolve_neg()) for tensor in tensors]
    previous_override = swap_thread_override(torch.get_num_threads(), get_torch_gomp_parallel())
    try:
        results = network(*arrays)
    finally:
        swap_thread_override(*previous_override)
    return tuple(map(torch.from_numpy, results if isinstance(results, tuple) else (results,)))


def _validate_model(model: torch.nn.Module) -> None:
    if not isinstance(model, torch.nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise TypeError(f"model is a {type(model).__name__}, expected a torch.nn.Module that is not TorchScript")
    for name, module in model.named_modules(prefix="model"):
        if module.training:
            raise ValueError(f"{name} is in training mode; call model.eval() before freeze")
    for name, tensor in chain(model.named_parameters(prefix="model"), model.named_buffers(prefix="model")):
        _validate_tensor(name, tensor)
        if tensor.numel() and not tensor.untyped_storage().nbytes():
            raise RuntimeError(f"{name} has elements, but its storage has been freed")


def _validate_tensor(name: str, tensor: torch.Tensor) -> None:
    if not tensor.is_cpu:
        raise ValueError(f"{name} is on device {tensor.device}, expected the CPU")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise TypeError(f"{name} is sparse, nested or has layout {tensor.layout}, expected a dense tensor")
    if tensor.dtype.is_complex or tensor.dtype == torch.bfloat16:
        raise TypeError(f"{name} has dtype {tensor.dtype}, expected a real dtype that NumPy has, such as torch.float32")
