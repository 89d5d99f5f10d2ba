"""Shape inference by partial evaluation: nodes that read only arrays are computed, and the others are traced."""

from collections.abc import Mapping, Sequence

import numpy as np

from pyconv.nn._ir.builder import Builder, StepRecorder
from pyconv.nn._ir.tensor import Tensor, Value
from pyconv.nn._ops import OPERATORS
from pyconv.nn.graph import Array, Graph, Node

SHAPE_OPERATORS = ("Shape", "Size")  # These do not read the elements of their input.


def evaluate_node(node: Node, values: dict[str, Value], recorder: StepRecorder) -> None:
    """Adds the node's outputs to `values`. If any input is symbolic, its steps go to `recorder`."""
    inputs = [values[name] if name else None for name in node.inputs]
    builder = recorder if any(isinstance(value, Tensor) for value in inputs) else Builder()
    values.update(zip(node.outputs, _call_operator(node, builder, inputs), strict=False))


def compute_node(node: Node, *inputs: Array | None) -> list[Value]:
    """Runs a native node immediately, without compiling it. The results may be views of the inputs."""
    return _call_operator(node, Builder(), inputs)


def _call_operator(node: Node, builder: Builder, inputs: Sequence[Value | None]) -> list[Value]:
    operator = OPERATORS[node.op]
    extra_arguments = {"output_count": len(node.outputs)} if operator.takes_output_count else {}
    try:
        with np.errstate(all="ignore"):
            results = operator.function(builder, *inputs, **node.attributes, **extra_arguments)
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        # A graph from a file may have operands and attributes of any type.
        raise ValueError(f"{node}: {error}") from error
    if not isinstance(results, tuple):
        results = (results,)
    if any(node.outputs[len(results) :]):
        raise ValueError(f"{node} has {len(node.outputs)} outputs, expected at most {len(results)}")
    return [value if isinstance(value, Tensor) else np.asarray(value) for value in results]


def infer_values(graph: Graph, inputs: Mapping[str, Value]) -> dict[str, Value]:
    """Returns every value of the graph: an array if it follows from shapes and constants, otherwise a tensor."""
    values = {**graph.constants, **inputs}
    recorder = StepRecorder()
    for node in graph.nodes:
        evaluate_node(node, values, recorder)
    return values


def find_static_inputs(graph: Graph) -> frozenset[str]:
    """Returns the inputs of a segment whose elements determine a shape: the results of earlier shape arithmetic."""
    static_names: set[str] = set()
    for node in reversed(graph.nodes):
        needs_all_inputs = node.op not in SHAPE_OPERATORS and not static_names.isdisjoint(node.outputs)
        for index, name in enumerate(node.inputs):
            if name and (needs_all_inputs or index in OPERATORS[node.op].static_inputs):
                static_names.add(name)
    return frozenset(static_names.intersection(spec.name for spec in graph.inputs))
