"""The operator registry."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pyconv.nn.graph import Node

_OUTPUT_COUNT = "output_count"


@dataclass(frozen=True, kw_only=True)
class Operator:
    """An operator's implementation, and what the compiler and the summary need to know about it."""

    function: Callable[..., Any]
    attribute_names: frozenset[str]
    takes_output_count: bool
    static_inputs: tuple[int, ...]  # Indices of inputs whose elements determine shapes, so are compile-time constants.
    parameter_inputs: tuple[int, ...]  # Indices of inputs that count as learned parameters if they are constants.
    validate_attributes: Callable[[Node], object] | None

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def validate_node(self, node: Node) -> None:
        """Raises `ValueError` if this operator does not accept the node's inputs or attributes."""
        if unknown := sorted(node.attributes.keys() - self.attribute_names):
            raise ValueError(
                f"{node} has the unsupported attribute {unknown[0]!r}; supported: {sorted(self.attribute_names)}"
            )
        try:
            self._signature.bind(None, *node.inputs, **node.attributes)
        except TypeError as error:
            raise ValueError(f"{node} is malformed: {error}") from None
        if self.validate_attributes:
            self.validate_attributes(node)


OPERATORS: dict[str, Operator] = {}


def register_operator[Function: Callable[..., Any]](
    name: str,
    *,
    static_inputs: tuple[int, ...] = (),
    parameter_inputs: tuple[int, ...] = (),
    attributes_from: Callable[..., Any] | None = None,
    validate_attributes: Callable[[Node], object] | None = None,
) -> Callable[[Function], Function]:
    """Registers a function that returns a value, or a tuple of values, as the operator `name`.

    The operator's attributes are the keyword-only parameters of that function and of `attributes_from`, to which it
    forwards them. A parameter named `output_count` is not an attribute: it receives the node's number of outputs.
    `validate_attributes` runs at load time, before any shape is known.
    """

    def register(function: Function) -> Function:
        keywords = set(inspect.getfullargspec(function).kwonlyargs)
        if attributes_from:
            keywords.update(inspect.getfullargspec(attributes_from).kwonlyargs)
        OPERATORS[name] = Operator(
            function=function,
            attribute_names=frozenset(keywords - {_OUTPUT_COUNT}),
            takes_output_count=_OUTPUT_COUNT in keywords,
            static_inputs=static_inputs,
            parameter_inputs=parameter_inputs,
            validate_attributes=validate_attributes,
        )
        return function

    return register


def validate_nodes(nodes: Sequence[Node]) -> None:
    """Raises `ValueError` for nodes that cannot run on inputs of any shape."""
    nodes = [node for node in nodes if node.is_native]
    if unknown := sorted({node.op for node in nodes} - OPERATORS.keys()):
        raise ValueError(f"unsupported operators: {', '.join(unknown)}")
    for node in nodes:
        OPERATORS[node.op].validate_node(node)
