"""The graph that rules inspect and extend."""

import hashlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import accumulate, count, pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pyconv.nn._compiler.shape_inference import evaluate_node
from pyconv.nn._ir.builder import StepRecorder
from pyconv.nn._ir.layout import get_planar_order
from pyconv.nn._ir.tensor import Tensor, Value
from pyconv.nn._ops.movement import parse_permutation
from pyconv.nn.graph import Array, Graph, Node, Shape

# Returns the name of a value that equals the node's output, one name for each of its outputs, or None.
type Rule = Callable[[GraphEditor, Node], str | Sequence[str] | None]


class GraphEditor:
    """Rules only add nodes, and a node without uses is dropped. So use counts affect speed, but never results."""

    def __init__(self, graph: Graph, values: dict[str, Value]) -> None:
        self.values = values
        self.constants = dict(graph.constants)
        self._graph = graph
        self._outputs = graph.outputs
        self._nodes: list[Node] = []  # In topological order.
        self._producers: dict[str, Node] = {}
        self._use_counts: Counter[str] = Counter()  # Uses by graph outputs, and by nodes that have uses.
        self._added_names: dict[Hashable, str] = {}  # By operator, inputs and attributes.
        self._original_names: dict[str, str] = {}  # For each added node, the node of the user's that it replaces.
        self._current_name = ""
        for node in graph.nodes:
            self._append_node(node)
        self._add_uses(graph.outputs, 1)

    def get_graph(self) -> Graph:
        nodes = tuple(filter(self._is_used, self._nodes))
        return replace(self._graph, nodes=nodes, outputs=self._outputs, constants=self.constants)

    def apply_rules(self, rules: Sequence[Rule]) -> bool:
        """Replaces each node by the first rule that applies to it. Returns whether any did."""
        pending_nodes = self._nodes
        self._nodes = []
        self._added_names.clear()
        new_names: dict[str, str] = {}
        for node in filter(self._is_used, pending_nodes):
            if not new_names.keys().isdisjoint(node.inputs):
                node = replace(node, inputs=tuple(new_names.get(name, name) for name in node.inputs))
            self._append_node(node)
            self._current_name = self._original_names.get(node.name, node.name)
            if result := next(filter(None, (rule(self, node) for rule in rules)), None):
                for name, new_name in zip(node.outputs, [result] if isinstance(result, str) else result, strict=False):
                    if use_count := self._use_counts[name]:
                        self._add_uses([new_name], use_count)
                        self._add_uses([name], -use_count)
                        new_names[name] = new_name
        self._outputs = tuple(new_names.get(name, name) for name in self._outputs)
        return bool(new_names)

    def add_node(self, op: str, *inputs: str | ArrayLike, **attributes: Any) -> str:
        """Returns the name of the node's output. An input that is not a name becomes a constant."""
        names = tuple(item if isinstance(item, str) else self.add_constant(item) for item in inputs)
        key = (op, names, repr(attributes))
        if key not in self._added_names:
            name = next(name for index in count(1) if (name := f"{self._current_name}:{index}") not in self.values)
            node = Node(op, names, (name,), attributes)
            evaluate_node(node, self.values, StepRecorder())
            self._append_node(node)
            self._original_names[name] = self._current_name
            is_constant = all(name in self.constants for name in names if name)
            self._added_names[key] = self.add_constant(self.get_array(name)) if is_constant else name
        return self._added_names[key]

    def copy_node(self, node: Node, *first_inputs: str | ArrayLike, **attributes: Any) -> str:
        """Adds a node like `node`, with its first inputs and some attributes replaced."""
        inputs = (*first_inputs, *node.inputs[len(first_inputs) :])
        return self.add_node(node.op, *inputs, **{**node.attributes, **attributes})

    def add_constant(self, value: ArrayLike) -> str:
        """The name is a hash of the content, because programs for all shapes share prepared layers by name."""
        array = np.asarray(value)
        digest = hashlib.sha256(repr((array.dtype, array.shape, array.strides)).encode())
        digest.update(array.ravel("K").view(np.uint8))
        name = f"constant:{digest.hexdigest()}"
        self.values[name] = self.constants.setdefault(name, array)
        return name

    def add_transpose(self, name: str, order: Sequence[int]) -> str:
        """Merges the transpose with one that produces `name`, and omits it if they cancel."""
        if producer := self.get_producer(name, "Transpose"):
            name = producer.inputs[0]
            order = [self.get_permutation(producer)[axis] for axis in order]
        if tuple(order) == get_planar_order(len(order)):
            return name
        return self.add_node("Transpose", name, perm=tuple(order))

    def add_reshape(self, name: str, shape: Shape) -> str:
        if self.get_shape(name) == shape:
            return name
        return self.add_node("Reshape", name, np.array(shape, np.int64), allowzero=1)

    def add_slice(self, name: str, axis: int, start: int, stop: int) -> str:
        if (start, stop) == (0, self.get_shape(name)[axis]):
            return name
        return self.add_node("Slice", name, [start], [stop], [axis])

    def add_split(self, name: str, axis: int, sizes: Iterable[int]) -> list[str]:
        return [self.add_slice(name, axis, start, stop) for start, stop in pairwise(accumulate(sizes, initial=0))]

    def get_producer(self, name: str, *ops: str) -> Node | None:
        """Returns the run-time node whose first output is `name`, if its operator is one of `ops` or none is given."""
        node = self._producers.get(name)
        return node if node and node.name == name and (not ops or node.op in ops) else None

    def get_exclusive_producer(self, name: str, *ops: str) -> Node | None:
        """As `get_producer`, if the node has a single use, and so would be dropped with its consumer."""
        node = self.get_producer(name, *ops)
        return node if node and self._count_uses(node) == 1 else None

    def get_earlier_nodes(self, op: str) -> list[Node]:
        """Returns the used nodes with this operator, up to the one that is being rewritten."""
        return [node for node in self._nodes if node.op == op and self._is_used(node)]

    def has_single_result(self, node: Node) -> bool:
        """Returns whether no output but the first is used at run time."""
        return not any(self._use_counts[name] and isinstance(self.values[name], Tensor) for name in node.outputs[1:])

    def has_constant_operands(self, node: Node) -> bool:
        """Returns whether all inputs but the first are constants."""
        return all(name in self.constants for name in node.inputs[1:] if name)

    def has_same_type(self, first: str, second: str) -> bool:
        """Compares shapes and dtypes. Even a constant with one element can add axes to a result."""
        return self.get_shape(first) == self.get_shape(second) and self.values[first].dtype == self.values[second].dtype

    def get_constant_last(self, node: Node) -> tuple[str, ...]:
        """Returns the inputs of a commutative node, swapped if the first is a constant."""
        return node.inputs[::-1] if node.inputs[0] in self.constants else node.inputs

    def get_shape(self, name: str) -> Shape:
        return self.values[name].shape

    def get_array(self, name: str) -> Array:
        """Returns a value that is known at compile time, such as an operator's static input."""
        value = self.values[name]
        assert not isinstance(value, Tensor)
        return value

    def get_operand(self, node: Node, index: int) -> Array | None:
        """Returns an optional input that is known at compile time."""
        return self.get_array(node.inputs[index]) if any(node.inputs[index : index + 1]) else None

    def get_scalar(self, name: str) -> float | None:
        """Returns the value of a constant with one element."""
        constant = self.constants.get(name)
        return float(constant.item()) if constant is not None and constant.size == 1 else None

    def get_permutation(self, transpose: Node) -> tuple[int, ...]:
        return parse_permutation(self.values[transpose.name].ndim, transpose.attributes.get("perm"))

    def _append_node(self, node: Node) -> None:
        if isinstance(self.values[node.name], Tensor):
            self._nodes.append(node)
            self._producers.update((name, node) for name in node.outputs if name)

    def _count_uses(self, node: Node) -> int:
        return sum(self._use_counts[name] for name in node.outputs)

    def _is_used(self, node: Node) -> bool:
        return self._count_uses(node) > 0

    def _add_uses(self, names: Iterable[str], change: int) -> None:
        """A node starts to use its inputs with its own first use, and stops with its last."""
        pending = [(name, change) for name in names]
        while pending:
            name, change = pending.pop()
            node = self._producers.get(name)
            was_used = node is not None and self._is_used(node)
            self._use_counts[name] += change
            if node and self._is_used(node) != was_used:
                pending += [(source, -1 if was_used else 1) for source in node.inputs if source]
