"""Converts a PyTorch model to a network, with PyTorch's ONNX exporter."""

import functools
import logging
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree as pytree

from pyconv._extras import needs_extra
from pyconv.nn import Network
from pyconv.nn.graph import Shape
from pyconv.torch._shape_constraints import ShapeConstraints
from pyconv.typing import Precision

type Arguments = tuple[tuple[Any, ...], dict[str, Any]]  # Positional and keyword.

CONSTANT_TYPES = (type(None), bool, int, float, str)
SUPPORTED_TYPES = "tensors and constants in tuples, lists and dicts"
_EXPORTER_LOGGERS = ("torch.onnx", "onnxscript", "onnx_ir")


class ExportedModel(NamedTuple):
    """Leaves are in the order of `pytree.tree_flatten`. The network's inputs and outputs are the tensors among them."""

    network: Network
    constraints: ShapeConstraints
    output_tree: pytree.TreeSpec
    output_constants: dict[int, Any]  # The leaves that are not tensors, by index.


class _FlatOutputs(torch.nn.Module):
    """Returns the tensors in a model's result, which is all that the exporter accepts. Appends it to `results`."""

    def __init__(self, model: torch.nn.Module, results: list[Any]) -> None:
        super().__init__()
        self.model = model

        @functools.wraps(model.forward)  # `dynamic_shapes` refers to the model's parameters by name.
        def forward(*args: Any, **kwargs: Any) -> list[torch.Tensor]:
            result = model(*args, **kwargs)
            results.append(result)
            return [leaf for leaf in pytree.tree_leaves(result) if isinstance(leaf, torch.Tensor)]

        self.forward = forward
        self.training = False


def export_model(
    model: torch.nn.Module, arguments: Arguments, dynamic_shapes: Any, precision: Precision
) -> ExportedModel:
    """Tracing may specialize a dynamic axis on the size 1. Then it is repeated with the size 2."""
    shapes = [tuple(leaf.shape) for leaf in pytree.tree_leaves(arguments) if isinstance(leaf, torch.Tensor)]
    exported = _export_once(model, _copy_tensors(arguments, shapes), dynamic_shapes, precision)
    larger_shapes = [
        tuple(2 if size == 1 and not isinstance(traced, int) else size for size, traced in zip(*pair, strict=True))
        for pair in zip(shapes, exported.constraints.shapes.values(), strict=True)
    ]
    if not exported.constraints.accepts_shapes(larger_shapes):
        with suppress(torch.onnx.OnnxExporterError):  # The model itself may require the size 1.
            general = _export_once(model, _copy_tensors(arguments, larger_shapes), dynamic_shapes, precision)
            if general.constraints.accepts_shapes(shapes):
                return general
    return exported


def _copy_tensors(arguments: Arguments, shapes: Iterable[Shape]) -> Arguments:
    """Broadcasts each tensor to its shape. Uncopied, a tensor that is passed twice would be one input."""
    remaining_shapes = iter(shapes)

    def copy_tensor(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.detach().expand(next(remaining_shapes)).clone(memory_format=torch.contiguous_format)

    copies: Arguments = pytree.tree_map_only(torch.Tensor, copy_tensor, arguments)
    return copies


def _export_once(
    model: torch.nn.Module, arguments: Arguments, dynamic_shapes: Any, precision: Precision
) -> ExportedModel:
    with needs_extra("torch"):
        import onnxscript  # noqa: F401  (The exporter imports it only when it is called.)

        import pyconv.onnx

    args, kwargs = arguments
    results: list[Any] = []
    wrapper = _FlatOutputs(model, results)
    with _silence_exporter():
        program = torch.onnx.export(wrapper, args, kwargs=kwargs, dynamic_shapes=dynamic_shapes, verbose=False)
    assert program is not None
    exported = program.exported_program
    assert exported is not None
    if updated_names := list(exported.graph_signature.buffers_to_mutate.values()):
        name = updated_names[0].removeprefix("model.")
        raise ValueError(f"the model updates its buffer {name!r} in each call, but a frozen model has no state")

    leaves, output_tree = pytree.tree_flatten(results[-1])
    output_constants = {index: leaf for index, leaf in enumerate(leaves) if not isinstance(leaf, torch.Tensor)}
    for leaf in output_constants.values():
        if not isinstance(leaf, CONSTANT_TYPES):
            raise TypeError(f"the model's result has type {type(leaf).__name__} in it, expected {SUPPORTED_TYPES}")

    constraints = ShapeConstraints.from_program(exported)
    network = pyconv.onnx.load(program.model_proto, precision=precision)
    return ExportedModel(network, constraints, output_tree, output_constants)


@contextmanager
def _silence_exporter() -> Iterator[None]:
    """Its warnings are about its own internals. A failure still raises."""
    loggers = [logging.getLogger(name) for name in _EXPORTER_LOGGERS]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
