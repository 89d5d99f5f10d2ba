"""Plans the calls of an ATen operator. `TorchKernel` caches the plans and runs them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from pyconv._pyconv import INVALID_ARGUMENTS, TorchOperand, TorchOutput
from pyconv.torch._dynamo import exclude_from_dynamo
from pyconv.torch._tensors import TensorLayout

SUPPORTED_DTYPES = (torch.float32, torch.float64)
EMPTY_AXIS = "an empty axis other than the batch"  # A fallback reason.


class UnsupportedCallError(Exception):
    """The call must fall back to PyTorch. The message is the reason that `stats` reports."""


class View(NamedTuple):
    """The array that a plan's function receives for an argument tensor or for an output."""

    source: Tensor | TensorLayout
    layout: TensorLayout
    memory_format: torch.memory_format | None = None  # That of a copy of the argument, whose memory has `layout`.
    is_updated: bool = False  # Whether the function writes to the argument.


class Plan(NamedTuple):
    """How to compute the calls with one combination of tensor layouts and options.

    In `arguments`, an argument tensor or an item of `output_layouts` is short for a `View` with its own layout. Each
    call makes new views, so a weight is never stale, provided that `run` holds no tensor.
    """

    run: Callable[..., object]
    arguments: Sequence[object]
    output_layouts: Sequence[TensorLayout | None]


class Operator:
    """An ATen operator that pyconv computes.

    `planner` takes the operator's arguments, and returns a `Plan` or raises `UnsupportedCallError`. Plans do not depend
    on floats: it receives a `TorchOperand` for each, to put in `Plan.arguments`. `settings` return the global flags on
    which plans depend.
    """

    def __init__(
        self,
        name: str,
        planner: Callable[..., Plan],
        *,
        stats_name: str | None = None,
        settings: tuple[Callable[[], bool], ...] = (),
    ) -> None:
        self.name = name
        self.settings = settings
        self.stats_name = stats_name or name.lstrip("_")
        self._planner = planner
        self._defaults = [argument.default_value for argument in get_overload(name)._schema.arguments]

    @exclude_from_dynamo
    def create_plan(self, args: tuple[Any, ...]) -> tuple[Any, ...] | str | None:
        """Returns a plan in the form of `TorchKernel`, or a fallback reason, or None while the tracer is active."""
        if torch._C._is_tracing():
            return None
        with torch._C.DisableTorchFunction():
            return self._create_plan(args)

    def _create_plan(self, args: tuple[Any, ...]) -> tuple[Any, ...] | str:
        if args[0].dtype not in SUPPORTED_DTYPES:
            return f"dtype {args[0].dtype}"
        values = [_to_planner_argument(index, value) for index, value in enumerate(args)]
        try:
            plan = self._planner(*values, *self._defaults[len(args) :])  # The dispatcher omits trailing defaults.
        except UnsupportedCallError as error:
            return str(error)
        except ValueError:
            return INVALID_ARGUMENTS
        indices = {id(value): index for index, value in enumerate([*values, *plan.output_layouts])}
        arguments = tuple(_to_operand(argument, indices) for argument in plan.arguments)
        outputs = tuple(item and TorchOutput(item.shape, item.strides, item.dtype) for item in plan.output_layouts)
        return exclude_from_dynamo(plan.run), arguments, outputs


def get_overload(name: str) -> Any:
    """`name` is that of an ATen operator, optionally followed by a dot and an overload name."""
    operator_name, _, overload_name = name.partition(".")
    return getattr(getattr(torch.ops.aten, operator_name), overload_name or "default")


def _to_planner_argument(index: int, value: object) -> object:
    """Each tensor becomes a distinct object of the base class, even if the call passes one tensor twice."""
    if isinstance(value, Tensor):
        return Tensor.as_subclass(value, Tensor)
    return TorchOperand(index) if isinstance(value, float) else value


def _to_operand(argument: object, indices: dict[int, int]) -> object:
    """`indices` maps the `id` of each argument tensor and output layout to its `TorchOperand` index."""
    if isinstance(argument, Tensor):
        argument = View(argument, TensorLayout.from_tensor(argument))
    elif isinstance(argument, TensorLayout):
        argument = View(argument, argument)
    if not isinstance(argument, View):
        return argument
    source, layout, memory_format, is_updated = argument
    index = indices[id(source)]
    if isinstance(source, TensorLayout):
        return TorchOperand(index, layout.make_placeholder(), is_written=True)
    extent = TensorLayout.from_tensor(source).extent
    convert = None if memory_format is None else partial(_make_contiguous, memory_format)
    return TorchOperand(index, layout.make_placeholder(), extent=extent, is_written=is_updated, convert=convert)


@exclude_from_dynamo
def _make_contiguous(memory_format: torch.memory_format, tensor: Tensor) -> Tensor:
    with torch._C.DisableTorchFunction():
        return Tensor.contiguous(tensor, memory_format=memory_format)


def raise_no_storage_error() -> NoReturn:
    """Raises PyTorch's error for freed storage. A fallback would too, but crashes if it copies the tensor first."""
    with torch._C.DisableTorchFunction():
        tensor = torch.empty(1, device="cpu")
        tensor.untyped_storage().resize_(0)
        tensor.item()
    raise RuntimeError("a tensor has elements, but its storage has been freed")


def require_valid(condition: bool) -> None:
    """Sends an invalid call to PyTorch, which then raises its own error."""
    if not condition:
        raise UnsupportedCallError(INVALID_ARGUMENTS)


def require_shape_and_dtype(tensor: Tensor, layout: TensorLayout) -> None:
    require_valid(tensor.shape == layout.shape and tensor.dtype == layout.dtype)


def select_outputs(layouts: Sequence[TensorLayout], output_mask: Sequence[bool]) -> list[TensorLayout | None]:
    return [layout if is_requested else None for layout, is_requested in zip(layouts, output_mask, strict=True)]


def validate_with_pytorch(function: Callable[..., Any], *args: object) -> Any:
    """Returns the result of a PyTorch function that validates `args` without computing anything."""
    try:
        return function(*args)
    except (RuntimeError, ValueError, IndexError) as error:
        raise UnsupportedCallError(INVALID_ARGUMENTS) from error


def expand_per_axis(values: Sequence[int], rank: int) -> tuple[int, ...]:
    """PyTorch accepts a single value for all `rank` axes."""
    require_valid(len(values) in (1, rank))
    return tuple(values) * (rank // len(values))
