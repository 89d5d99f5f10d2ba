"""Runs a simplified graph: as one compiled program, or in stages if it has dynamic nodes."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from pyconv._pyconv import as_array
from pyconv.nn._compiler.fusion import LayerCache
from pyconv.nn._compiler.partition import partition_graph
from pyconv.nn._compiler.program import Program, compile_graph
from pyconv.nn._compiler.shape_inference import compute_node, find_static_inputs
from pyconv.nn._executor import Workspace
from pyconv.nn._ir.fallback import FallbackNode, NodeFunction
from pyconv.nn._ir.layout import AxisOrder, get_channels_last_order, get_planar_order
from pyconv.nn._ir.tensor import Tensor, Value
from pyconv.nn.graph import Array, Graph, Input, Node, Shape
from pyconv.typing import Precision

_PROGRAM_CACHE_SIZE = 16

# The program cache's key for one input: its shape, its dtype, its axis order unless planar, and its bytes if it is
# static. Every call creates one, and a named tuple is slower to create.
type _InputKey = tuple[Shape, np.dtype[Any], AxisOrder | None, bytes | None]


class CompiledRunner:
    """Runs a graph without dynamic nodes, which it compiles once for each set of input shapes."""

    def __init__(self, graph: Graph, precision: Precision) -> None:
        self._input_names = [spec.name for spec in graph.inputs]
        self._static_inputs = find_static_inputs(graph)
        # Not a bound method: a reference cycle would delay freeing the weights and arenas.
        self._get_program = lru_cache(_PROGRAM_CACHE_SIZE)(partial(_compile_program, graph, {}, precision))
        self._idle_workspaces: list[Workspace] = []

    def __call__(self, *inputs: Any) -> list[Array]:
        """Returns new C-contiguous arrays."""
        program, arrays = self.prepare_call(inputs)
        try:
            workspace = self._idle_workspaces.pop()
        except IndexError:
            workspace = Workspace()
        outputs = workspace.run_program(program, arrays)
        self._idle_workspaces.append(workspace)
        return outputs

    def prepare_call(self, inputs: Sequence[Any]) -> tuple[Program, list[Array]]:
        """Returns the program for these inputs, and the arrays that it reads."""
        arrays = []
        keys = []
        for index, value in enumerate(inputs):
            array, key = self._convert_input(self._input_names[index], value)
            arrays.append(array)
            keys.append(key)
        return self._get_program(*keys), arrays

    def _convert_input(self, name: str, value: Any) -> tuple[Array, _InputKey]:
        """Returns the input's memory as a C-contiguous array. Planar and channels-last inputs are not copied."""
        x = as_array(value, name)
        if name in self._static_inputs:
            return x, (x.shape, x.dtype, None, x.tobytes())
        if x.flags.c_contiguous:
            return x, (x.shape, x.dtype, None, None)
        if x.ndim > 2:
            order = get_channels_last_order(x.ndim)
            if x.transpose(order).flags.c_contiguous:
                return x.transpose(order), (x.shape, x.dtype, order, None)
        return x.copy("C"), (x.shape, x.dtype, None, None)


def make_input_value(
    spec: Input, shape: Shape, dtype: np.dtype[Any], order: AxisOrder | None = None, data: bytes | None = None
) -> Value:
    spec.validate_shape(shape)
    if data is not None:
        return np.frombuffer(data, dtype).reshape(shape)
    return Tensor.empty(shape, dtype, order or get_planar_order(len(shape)))


def _compile_program(graph: Graph, layer_cache: LayerCache, precision: Precision, *keys: _InputKey) -> Program:
    inputs = {spec.name: make_input_value(spec, *key) for spec, key in zip(graph.inputs, keys, strict=True)}
    return compile_graph(graph, inputs, layer_cache, precision)


class Stage(NamedTuple):
    """A segment, whose function is a `CompiledRunner`, or a dynamic node."""

    function: NodeFunction
    inputs: Sequence[str]
    outputs: Sequence[str]
    node: Node | None = None


class StagedRunner:
    """Runs the segments and the dynamic nodes of a graph in turn."""

    def __init__(self, graph: Graph, precision: Precision) -> None:
        self._graph = graph
        self._stages = [_make_stage(part, graph, precision) for part in partition_graph(graph)]
        last_uses = {
            name: index for index, stage in enumerate(self._stages) for name in (*stage.inputs, *stage.outputs)
        }
        self._released_names: dict[int, list[str]] = defaultdict(list)  # By stage index.
        for name in last_uses.keys() - {"", *graph.outputs, *graph.constants}:
            self._released_names[last_uses[name]].append(name)
        # A segment returns new arrays. Any other value may share memory with an input, a constant or another output.
        segment_outputs = {name for stage in self._stages if stage.node is None for name in stage.outputs}
        self._needs_copy = [
            name not in segment_outputs or name in graph.outputs[:index] for index, name in enumerate(graph.outputs)
        ]

    def __call__(self, *inputs: Any) -> list[Any]:
        """Returns values that share no memory, and whose arrays are C-contiguous."""
        for spec, value in zip(self._graph.inputs, inputs, strict=True):
            if spec.shape is not None:
                spec.validate_shape(value.shape)
        outputs = zip(self.run_stages(inputs), self._needs_copy, strict=True)
        return [_copy_value(value) if needs_copy else value for value, needs_copy in outputs]

    def run_stages(
        self, inputs: Sequence[Any], before_stage: Callable[[Stage, list[Any]], None] | None = None
    ) -> list[Any]:
        """The results may share memory with the inputs and the constants."""
        values = {spec.name: value for spec, value in zip(self._graph.inputs, inputs, strict=True)}

        def get_value(name: str) -> Any:
            return values[name] if name in values else self._graph.constants[name]

        for index, stage in enumerate(self._stages):
            arguments = [get_value(name) if name else None for name in stage.inputs]
            if before_stage:
                before_stage(stage, arguments)
            values.update(zip(stage.outputs, stage.function(*arguments), strict=False))
            for name in self._released_names.get(index, ()):
                del values[name]
        return [get_value(name) for name in self._graph.outputs]


def _make_stage(part: Graph | Node, graph: Graph, precision: Precision) -> Stage:
    if isinstance(part, Graph):
        return Stage(CompiledRunner(part, precision), [spec.name for spec in part.inputs], part.outputs)
    if isinstance(part, FallbackNode):
        return Stage(part.prepare_function(graph.constants, precision), part.inputs, part.outputs, part)
    return Stage(partial(compute_node, part), part.inputs, part.outputs, part)


def _copy_value(value: Any) -> Any:
    if isinstance(value, list):
        return [_copy_value(item) for item in value]
    if isinstance(value, dict):
        return value.copy()
    return None if value is None else np.array(value, order="C")
