"""The operators that run a subgraph. Each subgraph is compiled like a network, so it runs on pyconv's kernels.

ONNX's reference evaluator would run the subgraphs in NumPy, and its `Loop` and `Scan` cover only part of the
specification.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, override

import numpy as np
import onnx

from pyconv.nn._compiler.simplify import simplify_graph
from pyconv.nn._ir.fallback import FallbackNode, NodeFunction
from pyconv.nn._runner import StagedRunner
from pyconv.nn.graph import Array, Graph, Input
from pyconv.onnx._fallback import call_for_node
from pyconv.onnx._tensors import get_tensor_dtype
from pyconv.typing import Precision


class Subgraph(NamedTuple):
    graph: Graph  # Its inputs are only the formal ones.
    captured_names: tuple[str, ...]  # The values of enclosing graphs that it reads.
    output_types: tuple[onnx.TypeProto, ...]  # With their declared shapes. An unknown type is empty.

    def bind_constants(self, constants: Mapping[str, Array]) -> Graph:
        """Returns a complete graph, in which each captured value is a constant or a further input."""
        captured_inputs = [Input(name, dtype=None) for name in self.captured_names if name not in constants]
        captured_constants = {name: constants[name] for name in self.captured_names if name in constants}
        return replace(
            self.graph,
            inputs=(*self.graph.inputs, *captured_inputs),
            constants=self.graph.constants | captured_constants,
        )


class _Body(NamedTuple):
    """A subgraph, with the values that it captures in one run of its node."""

    runner: StagedRunner
    output_types: Sequence[onnx.TypeProto]
    captured_values: Sequence[Any]

    def run(self, *inputs: Any) -> list[Any]:
        return self.runner.run_stages([*inputs, *self.captured_values])


@dataclass(frozen=True, kw_only=True)
class ControlFlowNode(FallbackNode):
    """Its inputs are those of the ONNX node, and then the values that its subgraphs capture."""

    implementation = "control flow"

    subgraphs: Mapping[str, Subgraph]  # By attribute name.
    operand_count: int
    version: int

    @override
    def get_subgraphs(self, constants: Mapping[str, Array]) -> list[Graph]:
        return [subgraph.bind_constants(constants) for subgraph in self.subgraphs.values()]

    @override
    def prepare_function(self, constants: Mapping[str, Array], precision: Precision) -> NodeFunction:
        graphs = [call_for_node(self, simplify_graph, graph) for graph in self.get_subgraphs(constants)]
        runners = [StagedRunner(graph, precision) for graph in graphs]
        captured_indices = [
            [self.inputs.index(name) for name in subgraph.captured_names if name not in constants]
            for subgraph in self.subgraphs.values()
        ]
        function = CONTROL_FLOW_OPERATORS[self.op]
        if self.op == "Scan" and self.version < 9:
            function = _run_batched_scan

        def run_node(*inputs: Any) -> Sequence[Any]:
            bodies = {
                name: _Body(runner, subgraph.output_types, [inputs[index] for index in indices])
                for (name, subgraph), runner, indices in zip(
                    self.subgraphs.items(), runners, captured_indices, strict=True
                )
            }
            outputs = function(*inputs[: self.operand_count], **bodies, **self.attributes)
            if len(outputs) < len(self.outputs):
                raise ValueError(f"its subgraph gives {len(outputs)} outputs, expected {len(self.outputs)}")
            return outputs

        return partial(call_for_node, self, run_node)


def _run_if(condition: Array, *, then_branch: _Body, else_branch: _Body) -> list[Any]:
    return (then_branch if condition.item() else else_branch).run()


def _run_loop(trip_count: Array | None = None, condition: Array | None = None, *states: Any, body: _Body) -> list[Any]:
    """A loop that has only a trip count ignores the condition that its body returns."""
    ignores_condition = condition is None and trip_count is not None
    next_condition = np.array(True) if condition is None else condition
    state_count = len(states)
    scan_rows = []
    for iteration in itertools.count() if trip_count is None else range(trip_count.item()):
        if not (ignores_condition or next_condition.item()):
            break
        next_condition, *outputs = body.run(np.array(iteration, np.int64), next_condition, *states)
        states = tuple(outputs[:state_count])
        scan_rows.append(outputs[state_count:])
    return [*states, *_stack_scan_outputs(scan_rows, body.output_types[1 + state_count :])]


def _run_scan(
    *inputs: Array,
    body: _Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Any]:
    state_count = len(inputs) - num_scan_inputs
    states = list(inputs[:state_count])
    scan_inputs = [
        np.moveaxis(x, _get_item(scan_input_axes, index), 0)[:: -1 if _get_item(scan_input_directions, index) else 1]
        for index, x in enumerate(inputs[state_count:])
    ]
    if len(lengths := {len(x) for x in scan_inputs}) != 1:
        raise ValueError(f"the scan inputs have the lengths {sorted(lengths)}, expected one common length")
    scan_rows = []
    for index in range(lengths.pop()):
        outputs = body.run(*states, *(x[index, ...] for x in scan_inputs))
        states = outputs[:state_count]
        scan_rows.append(outputs[state_count:])
    return states + [
        np.moveaxis(y[:: -1 if _get_item(scan_output_directions, index) else 1], 0, _get_item(scan_output_axes, index))
        for index, y in enumerate(_stack_scan_outputs(scan_rows, body.output_types[state_count:]))
    ]


def _get_item(attribute: Sequence[int], index: int) -> int:
    """An omitted list attribute of a Scan is all zeros."""
    return attribute[index] if attribute else 0


def _run_batched_scan(
    lengths: Array | None, *inputs: Array, body: _Body, num_scan_inputs: int, directions: Sequence[int] = ()
) -> list[Any]:
    """In opset 8 every value has a batch axis. The scan outputs of a shorter sequence are padded with zeros."""
    state_count = len(inputs) - num_scan_inputs
    batch_size, max_length = inputs[-1].shape[:2]
    batch_rows = []
    for index in range(batch_size):
        length = max_length if lengths is None else lengths[index]
        states = [x[index, ...] for x in inputs[:state_count]]
        sequences = [x[index, :length] for x in inputs[state_count:]]
        outputs = _run_scan(
            *states, *sequences, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions
        )
        padded = [np.pad(y, [(0, max_length - length), *[(0, 0)] * (y.ndim - 1)]) for y in outputs[state_count:]]
        batch_rows.append(outputs[:state_count] + padded)
    return _stack_scan_outputs(batch_rows, body.output_types)


def _stack_scan_outputs(rows: Sequence[Sequence[Array]], types: Sequence[onnx.TypeProto]) -> list[Array]:
    """`rows` has each iteration's values. Without any, an output has its declared shape, and 0 for an unknown size."""
    if rows:
        return [np.stack(values) for values in zip(*rows, strict=True)]
    shapes = [[axis.dim_value for axis in value_type.tensor_type.shape.dim] for value_type in types]
    return [
        np.empty((0, *shape), get_tensor_dtype("a scan output", value_type))
        for shape, value_type in zip(shapes, types, strict=True)
    ]


def _run_sequence_map(sequence: list[Array], *others: Any, body: _Body) -> list[Any]:
    """Each further input is a sequence of the same length, or a tensor that every iteration gets."""
    sequences = [other if isinstance(other, list) else [other] * len(sequence) for other in others]
    rows = [body.run(*items) for items in zip(sequence, *sequences, strict=True)]
    return [[row[index] for row in rows] for index in range(len(body.output_types))]


CONTROL_FLOW_OPERATORS: dict[str, Callable[..., list[Any]]] = {
    "If": _run_if,
    "Loop": _run_loop,
    "Scan": _run_scan,
    "SequenceMap": _run_sequence_map,
}
