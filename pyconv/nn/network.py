"""Runnable networks. Stored pickles name this module and `Network`."""

from collections.abc import Sequence
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pyconv._planning.validation import parse_integer, parse_precision
from pyconv._pyconv import as_array
from pyconv.nn._compiler.partition import find_dynamic_nodes, infer_static_shapes
from pyconv.nn._compiler.simplify import simplify_graph
from pyconv.nn._profile import Profile, profile_runner
from pyconv.nn._runner import CompiledRunner, StagedRunner, make_input_value
from pyconv.nn._serialization import read_graph, write_graph
from pyconv.nn._summary import count_parameters, format_summary
from pyconv.nn.graph import Graph, Input, Shape, find_non_native_values, is_native_dtype
from pyconv.typing import Precision


class Network:
    """Runs a graph, which it compiles once for each input shape. Any number of threads may call it concurrently.

    `nn.build`, `nn.load`, `pyconv.onnx.load` and the functions of `pyconv.models` return one.

    Args:
        graph: The graph. Its constants are not copied, so they must not be modified afterwards.
        precision: "highest", or "high" to allow float32 about TF32's accuracy where that is faster.

    Raises:
        ValueError: The graph is malformed, or has an unsupported operator, attribute or dtype.

    Example:
        >>> graph = nn.Graph((nn.Input("x"),), (nn.Node("Relu", ("x",), ("y",)),), ("y",))
        >>> nn.Network(graph)([-1, 2]).tolist()
        [0.0, 2.0]
    """

    def __init__(self, graph: Graph, *, precision: Precision = "highest") -> None:
        parse_precision(precision)
        self._precision = precision
        self.graph = simplify_graph(graph)
        self._input_dtypes = [None if spec.dtype is None else np.dtype(spec.dtype) for spec in self.graph.inputs]
        needs_stages = find_dynamic_nodes(self.graph) or find_non_native_values(self.graph)
        self._runner = StagedRunner(self.graph, precision) if needs_stages else CompiledRunner(self.graph, precision)

    def __call__(self, *inputs: ArrayLike) -> Any:
        """Runs the network.

        Args:
            *inputs: One array for each input of the graph. Images are NCHW, with a batch axis.

        Returns:
            A new C-contiguous array, or a tuple of them if the graph has several outputs.
        """
        outputs = self._runner(*self._convert_inputs(inputs))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    @property
    def precision(self) -> Precision:
        """The precision of every convolution and dense layer: "highest" or "high". `save` does not store it."""
        return self._precision

    @property
    def parameter_count(self) -> int:
        """The number of learned values. As in PyTorch, it excludes the running statistics of batch norms."""
        return sum(count_parameters(self.graph))

    def summary(self, *shapes: Sequence[int]) -> str:
        """Returns a table of each layer's output shape, parameter count and multiplication count.

        A shape that depends on the data is shown as "?". Nodes that have no native operator are marked.

        Args:
            *shapes: One shape for each input. They may be omitted if the graph fixes every axis but the batch, which
                is then 1.

        Example:
            >>> nn.build(nn.Dense(3, 2)).summary((5, 3)).split()[-3:]
            ['Total', '8', '30']
        """
        shapes = shapes or tuple(map(_require_default_shape, self.graph.inputs))
        self._validate_argument_count(shapes, "shape")
        inputs = {}
        for spec, dtype, shape in zip(self.graph.inputs, self._input_dtypes, shapes, strict=True):
            shape = np.broadcast_shapes(tuple(shape))  # Rejects negative and non-integer sizes.
            if dtype is not None:
                inputs[spec.name] = make_input_value(spec, shape, dtype)
        return format_summary(self.graph, infer_static_shapes(self.graph, inputs))

    def profile(self, *inputs: ArrayLike, runs: int = 10) -> Profile:
        """Measures the time of each step of the compiled program. Print the result for a table.

        Args:
            *inputs: One array for each input, as in a call of the network.
            runs: The number of timed runs, which follow one warm-up run. A step's time is its median.

        Example:
            >>> net = nn.build(nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU()))
            >>> [step.operators for step in net.profile(np.ones((1, 3, 9, 9))).steps]
            [('Conv', 'Relu')]
        """
        run_count = parse_integer("runs", runs, minimum=1)
        return profile_runner(self._runner, self._convert_inputs(inputs), run_count)

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the network for `pyconv.nn.load`. The write is atomic: a failure leaves an existing file unchanged.

        Args:
            path: The file's exact name; no suffix is added.

        Raises:
            OSError: The write failed, or `path` is read-only or is not a regular file.
            ValueError: The network is from an ONNX model, and has nodes that need the `onnx` package to run.

        Example:
            >>> nn.build(nn.Dense(3, 2)).save("net.npz")
        """
        write_graph(self.graph, path)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Network, precision=self._precision), (self.graph,)

    def __repr__(self) -> str:
        counts = f"{len(self.graph.nodes)} layers, {self.parameter_count:,} parameters"
        return f"<pyconv.nn.Network: {counts}, precision={self._precision!r}>"

    def _validate_argument_count(self, arguments: Sequence[Any], noun: str) -> None:
        if len(arguments) != len(self.graph.inputs):
            names = [spec.name for spec in self.graph.inputs]
            raise TypeError(f"this network takes one {noun} for each of {names}, but got {len(arguments)}")

    def _convert_inputs(self, inputs: Sequence[ArrayLike]) -> list[Any]:
        self._validate_argument_count(inputs, "input")
        return [*map(_convert_input, inputs, self.graph.inputs, self._input_dtypes)]  # noqa: B912 (`strict` is slow)


def load(path: str | PathLike[str], *, precision: Precision = "highest") -> Network:
    """Reads a saved network.

    Args:
        path: A file that `Network.save` wrote, in this or an earlier release.
        precision: "highest", or "high" to allow float32 about TF32's accuracy where that is faster.

    Raises:
        ValueError: The file is damaged, is not a saved network, or has a newer format version.

    Example:
        >>> nn.build(nn.Dense(3, 2)).save("net.npz")
        >>> nn.load("net.npz").parameter_count
        8
    """
    parse_precision(precision)
    return Network(read_graph(path), precision=precision)


def _convert_input(value: ArrayLike, spec: Input, dtype: np.dtype[Any] | None) -> Any:
    if dtype is None or (type(value) is np.ndarray and value.dtype == dtype):
        return value
    if not is_native_dtype(dtype):
        return np.asarray(value, dtype)
    x = as_array(value, spec.name)
    if not np.can_cast(x.dtype, dtype, "same_kind"):
        raise TypeError(f"input {spec.name!r} must be {spec.dtype}, but is {x.dtype}")
    return x.astype(dtype, copy=False)


def _require_default_shape(spec: Input) -> Shape:
    if spec.default_shape is None:
        raise ValueError(f"input {spec.name!r} has no fixed size; pass its shape to summary()")
    return spec.default_shape
