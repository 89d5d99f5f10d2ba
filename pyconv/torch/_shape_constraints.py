"""The input shapes for which an exported model is valid.

Tracing follows one path through the model's code, and records the conditions on sizes that select it. The ONNX exporter
drops them, so other sizes could give a wrong result without an error.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Self

import sympy
import torch
from torch.export.graph_signature import InputKind

from pyconv.nn.graph import Input, Shape

_MAX_IGNORED_LOWER_BOUND = 2  # As in PyTorch, whose tracer assumes by default that a dynamic size is at least 2.


@dataclass(frozen=True, eq=False)
class ShapeConstraints:
    """A size is an integer or a SymPy expression, and a condition is a SymPy relation."""

    shapes: Mapping[str, tuple[Any, ...]]  # Of each tensor input, by name.
    conditions: tuple[Any, ...]

    @classmethod
    def from_program(cls, program: torch.export.ExportedProgram) -> Self:
        examples = {node.name: node.meta["val"] for node in program.graph.find_nodes(op="placeholder")}
        names = [spec.arg.name for spec in program.graph_signature.input_specs if spec.kind is InputKind.USER_INPUT]
        shapes = {name: examples[name].shape for name in names if isinstance(examples[name], torch.Tensor)}
        conditions = []
        for size, bounds in program.range_constraints.items():
            conditions += [size >= bounds.lower] if bounds.lower > _MAX_IGNORED_LOWER_BOUND else []
            conditions += [size <= bounds.upper] if isinstance(bounds.upper, sympy.Integer) else []
        dynamic_sizes = [size for shape in shapes.values() for size in shape if isinstance(size, torch.SymInt)]
        for environment in filter(None, {size.node.shape_env for size in dynamic_sizes}):
            guards = (*environment.guards, *environment.deferred_runtime_asserts.get(None, ()))
            conditions += [environment.replace(guard.expr) for guard in guards]
        return cls({name: tuple(map(_convert_size, shape)) for name, shape in shapes.items()}, tuple(conditions))

    def accepts_shapes(self, shapes: Sequence[Shape]) -> bool:
        try:
            self.validate_shapes(shapes)
        except ValueError:
            return False
        return True

    def validate_shapes(self, shapes: Sequence[Shape]) -> None:
        """Raises `ValueError` unless the model is valid for inputs of these shapes."""
        symbol_values: dict[Any, Any] = {}
        for (name, sizes), shape in zip(self.shapes.items(), shapes, strict=True):
            try:
                Input(name, tuple(size if isinstance(size, int) else None for size in sizes)).validate_shape(shape)
            except ValueError as error:
                raise ValueError(f"{error}; to let a size vary, pass dynamic_shapes to freeze") from None
            for size, actual_size in zip(sizes, shape, strict=True):
                if isinstance(size, int):
                    continue
                for symbol in size.free_symbols - symbol_values.keys():  # A size is `factor * symbol + offset`.
                    symbol_values[symbol] = (actual_size - size.subs(symbol, 0)) // size.diff(symbol)
                if size.xreplace(symbol_values) != actual_size:
                    self._raise_violation(shapes, sympy.Eq(size, actual_size, evaluate=False))
        for condition in self.conditions:
            if condition.xreplace(symbol_values) is sympy.false:
                self._raise_violation(shapes, condition)

    def _raise_violation(self, shapes: Sequence[Shape], condition: Any) -> NoReturn:
        raise ValueError(
            f"the inputs have shapes {list(shapes)}, but the model was traced with shapes {dict(self.shapes)} and the "
            f"condition {condition}; freeze it with an example of these shapes"
        )


def _convert_size(size: int | torch.SymInt) -> Any:
    if isinstance(size, int):
        return size
    return size.node.expr if size.node.expr.free_symbols else int(size.node.expr)
