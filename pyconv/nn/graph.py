"""The description of a network, which the model zoo, the ONNX importer and saved files share.

Stored pickles name this module, its classes and their fields.
"""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from pyconv.typing import Array as Array

type Shape = tuple[int, ...]

_USER_DEFINED_DTYPE = 2  # The `dtype.isbuiltin` of types that other packages register, such as bfloat16.


@dataclass(frozen=True)
class Input:
    """An input of a `Graph`.

    Args:
        name: The name by which nodes read it.
        shape: The size of each axis, with None for an axis of any size; or None for any shape.
        dtype: The name of a NumPy boolean, integer or floating-point type. Arguments are cast to it. With None they are
            not converted, which suits the sequences, maps and optionals of an ONNX model.

    Example:
        >>> nn.Input("image", (None, 3, 224, 224)).default_shape
        (1, 3, 224, 224)
    """

    name: str
    shape: tuple[int | None, ...] | None = None
    dtype: str | None = "float32"

    def __post_init__(self) -> None:
        if self.shape is not None:
            object.__setattr__(self, "shape", tuple(self.shape))

    @property
    def default_shape(self) -> Shape | None:
        """The shape with a free batch axis set to 1, or None if any other axis is free."""
        if self.shape is None or None in self.shape[1:]:
            return None
        return tuple(1 if size is None else size for size in self.shape)

    def validate_shape(self, shape: Shape) -> None:
        """Raises `ValueError` if `shape` does not match this input."""
        if self.shape is None or self._matches(shape):
            return
        hint = ""
        if self._matches((1, *shape)):
            hint = "; add a batch axis"
        elif len(shape) > 2 and self._matches((shape[0], shape[-1], *shape[1:-1])):
            hint = "; transpose a channels-last array to channels-first"
        expected = ", ".join("any" if size is None else str(size) for size in self.shape)
        raise ValueError(f"input {self.name!r} must have shape ({expected}), but has {shape}{hint}")

    def _matches(self, shape: Shape) -> bool:
        expected_shape = self.shape or ()
        if len(shape) != len(expected_shape):
            return False
        return all(expected in (None, size) for expected, size in zip(expected_shape, shape, strict=True))


@dataclass(frozen=True)
class Node:
    """One application of an operator, with ONNX's semantics.

    Args:
        op: A key of `pyconv.nn.OPERATORS`.
        inputs: The names of its operands. An empty name omits an optional one.
        outputs: The names of its results. The first also names the node.
        attributes: The operator's ONNX attributes. They are copied.

    Example:
        >>> nn.Node("LeakyRelu", ("x",), ("y",), {"alpha": 0.1}).name
        'y'
    """

    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)

    is_native: ClassVar[bool] = True  # False for the nodes of an ONNX model that run outside the compiled programs.

    def __post_init__(self) -> None:
        # Programs are compiled lazily, and must not see later changes to the caller's lists.
        object.__setattr__(self, "inputs", tuple(self.inputs))
        object.__setattr__(self, "outputs", tuple(self.outputs))
        object.__setattr__(self, "attributes", copy.deepcopy({**self.attributes}))

    @property
    def name(self) -> str:
        """The name of the first output."""
        return self.outputs[0]

    def __str__(self) -> str:
        return f"{self.op} node {self.name!r}"


@dataclass(frozen=True)
class Graph:
    """A computation graph, which a `Network` runs.

    Args:
        inputs: The inputs, in the order of the network's arguments.
        nodes: The nodes, in topological order.
        outputs: The names of the results: at least one.
        constants: The weights and other constants, by name.

    Example:
        >>> graph = nn.Graph((nn.Input("a"), nn.Input("b")), (nn.Node("Add", ("a", "b"), ("sum",)),), ("sum",))
        >>> nn.Network(graph)([1, 2], [3, 4]).tolist()
        [4.0, 6.0]
    """

    inputs: tuple[Input, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]
    constants: dict[str, Array] = field(default_factory=dict, repr=False)

    def validate(self) -> None:
        """Raises `ValueError` if a value is undefined, is defined twice, or has an unsupported dtype."""
        if not self.outputs:
            raise ValueError("the graph has no outputs")
        dtypes = [(spec.name, _parse_input_dtype(spec)) for spec in self.inputs]
        dtypes += [(name, array.dtype) for name, array in self.constants.items()]
        native_operands = {name for node in self.nodes if node.is_native for name in node.inputs}
        defined_names: set[str] = set()

        def define_name(name: str) -> None:
            if name in defined_names:
                raise ValueError(f"the graph defines {name!r} twice")
            defined_names.add(name)

        for name, dtype in dtypes:
            if name in native_operands and dtype is not None and not is_native_dtype(dtype):
                raise ValueError(f"{name!r} has type {dtype}, expected a built-in NumPy boolean, integer or float")
            define_name(name)
        for node in self.nodes:
            if not any(node.outputs[:1]):
                raise ValueError(f"a {node.op} node has no outputs")
            if undefined := [name for name in node.inputs if name and name not in defined_names]:
                raise ValueError(
                    f"{node} reads {undefined[0]!r}, which is not an input, a constant or an earlier output"
                )
            for name in filter(None, node.outputs):
                define_name(name)
        if undefined := [name for name in self.outputs if name not in defined_names]:
            raise ValueError(f"the graph's output {undefined[0]!r} is undefined")


def is_native_dtype(dtype: np.dtype[Any]) -> bool:
    """Returns whether the operators take `dtype`: a built-in NumPy boolean, integer or float."""
    return dtype.kind in "biuf" and dtype.isbuiltin != _USER_DEFINED_DTYPE


def is_native_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) and is_native_dtype(value.dtype)


def find_non_native_values(graph: Graph) -> list[str]:
    """Returns the names of the inputs and constants that may be anything but an array of a native dtype."""
    names = [spec.name for spec in graph.inputs if spec.dtype is None or not is_native_dtype(np.dtype(spec.dtype))]
    return names + [name for name, array in graph.constants.items() if not is_native_array(array)]


def widen_custom_float(array: Array) -> Array:
    """Converts bfloat16 and the smaller floats of ml_dtypes to float32, which is exact. Returns others unchanged."""
    is_custom_float = array.dtype.isbuiltin == _USER_DEFINED_DTYPE and array.dtype.name.startswith(("bfloat", "float"))
    return array.astype(np.float32) if is_custom_float else array


def _parse_input_dtype(spec: Input) -> np.dtype[Any] | None:
    try:
        return None if spec.dtype is None else np.dtype(spec.dtype)
    except TypeError as error:
        raise ValueError(f"input {spec.name!r} has type {spec.dtype!r}, expected the name of a NumPy dtype") from error
