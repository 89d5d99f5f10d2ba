"""Nodes that have no operator in `OPERATORS`, and so bring their own implementation."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from pyconv.nn._ir.tensor import Value
from pyconv.nn.graph import Array, Graph, Node
from pyconv.typing import Precision

# Takes a value for each input of a node, or None for an omitted one. Returns a value for each output.
type NodeFunction = Callable[..., Sequence[Any]]


class FallbackNode(Node, ABC):
    """A node that is not compiled. Its values may be of any type, and its output shapes may depend on their elements.

    A subclass holds only data, so that it can be pickled.
    """

    is_native = False
    implementation: ClassVar[str]  # What runs the node, for the summary.

    @property
    def is_foldable(self) -> bool:
        """Whether constant inputs give constant outputs."""
        return False

    @abstractmethod
    def prepare_function(self, constants: Mapping[str, Array], precision: Precision) -> NodeFunction:
        """Returns the implementation. `constants` and `precision` are those of the enclosing graph."""

    def get_subgraphs(self, constants: Mapping[str, Array]) -> list[Graph]:
        """Returns the graphs that the node runs, with the `constants` that they capture."""
        return []

    def infer_outputs(self, inputs: Sequence[Value | None]) -> dict[str, Value]:
        """Returns a tensor for each output whose shape follows from `inputs` without running the node."""
        return {}
