"""The instructions of a compiled program."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from pyconv.nn._ir.tensor import Tensor


class StepKind(Enum):
    """Which library does a step's arithmetic."""

    CORE = auto()  # pyconv's C kernels: threaded, and independent of NumPy's floating-point error state.
    NUMPY = auto()  # Single-threaded, and warns on overflow unless that is disabled.


@dataclass(frozen=True, kw_only=True)
class Step:
    """A deferred call that writes into one of its arguments. The executor replaces each `Tensor` with an array."""

    kind: StepKind
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    in_place_inputs: tuple[Tensor, ...]  # Inputs that are read elementwise, so `kwargs["out"]` may alias them.
    node_names: tuple[str, ...]  # The graph nodes that the step was emitted for: several if they were fused.

    @property
    def tensors(self) -> list[Tensor]:
        return [value for value in (*self.args, *self.kwargs.values()) if isinstance(value, Tensor)]
