"""The expression that stands for a layer of tasks when Dask's `array.query-planning` is on."""

from functools import cached_property
from typing import Any, ClassVar

from dask.array._array_expr._expr import ArrayExpr


class LayerExpression(ArrayExpr):  # type: ignore[misc]
    """The operands after `_parameters` are the input arrays.

    The optimizer replaces and renames those, so the tasks are built last, by `build_layer(name, *inputs)`.
    """

    _parameters: ClassVar[list[str]] = ["build_layer", "label", "chunks", "meta"]

    @cached_property
    def _name(self) -> str:
        return f"{self.operand('label')}-{self.deterministic_token}"

    @cached_property
    def _meta(self) -> Any:
        return self.operand("meta")

    def _layer(self) -> Any:
        return self.operand("build_layer")(self._name, *self.operands[len(self._parameters) :])
