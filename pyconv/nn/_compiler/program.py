"""Runs the compiler's passes, and defines their result."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pyconv.nn._compiler.destinations import assign_destinations, invert_view
from pyconv.nn._compiler.fusion import FusedChain, LayerCache, fuse_nodes
from pyconv.nn._compiler.fusion.elementwise_steps import fuse_elementwise_steps
from pyconv.nn._compiler.memory_plan import MemoryPlan, plan_memory
from pyconv.nn._compiler.rewrite import rewrite_graph
from pyconv.nn._compiler.shape_inference import evaluate_node, infer_values
from pyconv.nn._ir.builder import StepRecorder
from pyconv.nn._ir.layout import get_planar_order
from pyconv.nn._ir.step import Step, StepKind
from pyconv.nn._ir.tensor import Buffer, Tensor, Value
from pyconv.nn._summary import count_multiplications
from pyconv.nn.graph import Graph, Node, Shape
from pyconv.typing import Precision


class NodeInfo(NamedTuple):
    """What a profile reports about a node."""

    op: str
    kind: str  # The operator, and the type of a convolution.
    input_shape: Shape
    output_shape: Shape
    multiplication_count: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Program:
    """A graph compiled for one set of input shapes and layouts."""

    steps: list[Step]
    nodes: dict[str, NodeInfo]  # Those that are computed at run time.
    outputs: list[Tensor]
    external_indices: dict[Buffer, int]  # The caller's buffers, as indices into (*inputs, *outputs).
    memory_plan: MemoryPlan  # For all other buffers.
    uses_numpy: bool


def compile_graph(
    source_graph: Graph, inputs: Mapping[str, Value], layer_cache: LayerCache, precision: Precision = "highest"
) -> Program:
    """Evaluates the graph twice: first for the shapes that rewriting and fusion need, then to record the steps."""
    values = infer_values(source_graph, inputs)
    with np.errstate(all="ignore"):
        graph = rewrite_graph(source_graph, values)
        schedule = fuse_nodes(graph, values, layer_cache, precision)
    # Fusion replaces weights with views of its layers' copies, so that the originals can be freed.
    source_graph.constants.update({name: graph.constants[name] for name in source_graph.constants})
    output_values = [values[name] for name in graph.outputs]
    outputs = [Tensor.empty(value.shape, value.dtype, get_planar_order(value.ndim)) for value in output_values]
    destinations = assign_destinations(graph, schedule, values, outputs)

    recorder = StepRecorder(precision)
    for item in schedule:
        if isinstance(item, FusedChain):
            recorder.begin_nodes(item.node_names, destinations.get(item.name))
            values[item.name] = item.emit_call(recorder, values)
        elif source := invert_view(item, values, destinations):
            recorder.begin_nodes((item.name,))
            recorder.copy(values[item.inputs[0]], source)
            values[item.name] = destinations[item.name]
        else:
            recorder.begin_nodes((item.name,), destinations.get(item.name))
            evaluate_node(item, values, recorder)
    for name, output in zip(graph.outputs, outputs, strict=True):
        recorder.begin_nodes(())
        recorder.copy(values[name], output)

    external_indices = {
        value.buffer: index for index, value in enumerate((*inputs.values(), *outputs)) if isinstance(value, Tensor)
    }
    steps = fuse_elementwise_steps(recorder.steps, external_indices)
    return Program(
        steps=steps,
        nodes={node.name: _describe_node(node, values) for node in graph.nodes},
        outputs=outputs,
        external_indices=external_indices,
        memory_plan=plan_memory(steps, external_indices),
        uses_numpy=any(step.kind is StepKind.NUMPY for step in steps),
    )


def _describe_node(node: Node, values: Mapping[str, Value]) -> NodeInfo:
    kind = node.op
    if node.op == "Conv":
        _, group_size, *kernel_shape = values[node.inputs[1]].shape
        if node.attributes.get("group", 1) > 1:
            kind = "Conv (depthwise)" if group_size == 1 else "Conv (grouped)"
        elif math.prod(kernel_shape) == 1:
            kind = "Conv (pointwise)"
    input_shape = max(
        (values[name].shape for name in node.inputs if isinstance(values.get(name), Tensor)), key=math.prod, default=()
    )
    return NodeInfo(node.op, kind, input_shape, values[node.name].shape, count_multiplications(node, values))
