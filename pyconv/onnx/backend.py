"""ONNX's backend interface. `onnx.backend.test.BackendTest(pyconv.onnx.backend)` accepts this module directly."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, override

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx.backend.base import BackendRep, namedtupledict

from pyconv import nn
from pyconv._planning.validation import parse_precision
from pyconv.onnx._importer import convert_model, run_single_node
from pyconv.onnx._translator import convert_input
from pyconv.typing import Array, Precision

__all__ = ["PreparedModel", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

type Inputs = Array | Sequence[ArrayLike] | Mapping[str, ArrayLike]

_OVERRIDE_CACHE_SIZE = 4  # Networks for each model. Each set of overridden initializers needs its own.


class PreparedModel(BackendRep):
    """An imported model, as `prepare` returns it.

    Args:
        network: The network to run. It is available as the attribute `network`.

    Example:
        >>> backend.PreparedModel(nn.build(nn.ReLU())).run({"x": [-1, 2]})[0].tolist()
        [0.0, 2.0]
    """

    def __init__(self, network: nn.Network) -> None:
        self.network = network
        self._outputs_type = namedtupledict("Outputs", network.graph.outputs)

    def run(self, inputs: Inputs, **kwargs: Any) -> tuple[Any, ...]:
        """Runs the model, and returns a named tuple that can also be indexed by output name.

        Args:
            inputs: One array, a sequence in the order of the model's inputs, or a mapping by name. An input that has
                an initializer is optional: a mapping may override any of them, and a sequence all or none.
            **kwargs: Ignored.
        """
        network, arrays = self._bind_inputs(inputs)
        results = network(*arrays)
        return self._outputs_type(*results) if isinstance(results, tuple) else self._outputs_type(results)

    def _bind_inputs(self, inputs: Inputs) -> tuple[nn.Network, list[ArrayLike]]:
        """Returns the network to run, and its arguments."""
        return self.network, _order_inputs(inputs, [spec.name for spec in self.network.graph.inputs])


class _OverridableModel(PreparedModel):
    """A model with inputs that have initializers. `network` has those folded as constants, like any weight."""

    def __init__(self, graph: nn.Graph, declared_inputs: Sequence[nn.Input], precision: Precision) -> None:
        super().__init__(nn.Network(graph, precision=precision))
        self._input_names = [spec.name for spec in declared_inputs]
        self._optional_inputs = [spec for spec in declared_inputs if spec.name in graph.constants]
        self._get_network = lru_cache(_OVERRIDE_CACHE_SIZE)(partial(_build_network_with_overrides, graph, precision))

    @override
    def _bind_inputs(self, inputs: Inputs) -> tuple[nn.Network, list[ArrayLike]]:
        if not isinstance(inputs, Mapping):
            arrays = _order_inputs(inputs, self._input_names)
            if len(arrays) != len(self._input_names):
                return self.network, arrays
            inputs = dict(zip(self._input_names, arrays, strict=True))
        overridden_inputs = [spec for spec in self._optional_inputs if spec.name in inputs]
        network = self._get_network(*overridden_inputs) if overridden_inputs else self.network
        return network, _order_inputs(inputs, [spec.name for spec in network.graph.inputs])


def _build_network_with_overrides(graph: nn.Graph, precision: Precision, *overridden_inputs: nn.Input) -> nn.Network:
    constants = dict(graph.constants)
    for spec in overridden_inputs:
        del constants[spec.name]
    return nn.Network(
        replace(graph, inputs=(*graph.inputs, *overridden_inputs), constants=constants), precision=precision
    )


def supports_device(device: str) -> bool:
    """Returns whether `device` is a CPU.

    Args:
        device: An ONNX device, such as "CPU", "CPU:0" or "CUDA:1".

    Example:
        >>> backend.supports_device("CUDA")
        False
    """
    return device.partition(":")[0] == "CPU"


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
    """Returns whether `prepare` accepts the model and the device.

    Args:
        model: The model.
        device: An ONNX device. Only "CPU" and "CPU:N" are supported.
        **kwargs: Ignored.

    Example:
        >>> model = onnx.parser.parse_model('<opset_import: ["": 22]> relu (float[2] x) => (y) { y = Relu(x) }')
        >>> backend.is_compatible(model)
        True
    """
    try:
        prepare(model, device)
    except ValueError:
        return False
    return True


def prepare(
    model: onnx.ModelProto, device: str = "CPU", *, precision: Precision = "highest", **kwargs: Any
) -> PreparedModel:
    """Imports a model for repeated runs.

    Args:
        model: The model.
        device: "CPU" or "CPU:N".
        precision: "highest", or "high" to allow float32 about TF32's accuracy where that is faster.
        **kwargs: Ignored.

    Raises:
        ValueError: The device is not a CPU, or `pyconv.onnx.load` rejects the model.

    Example:
        >>> model = onnx.parser.parse_model('<opset_import: ["": 22]> relu (float[2] x) => (y) { y = Relu(x) }')
        >>> backend.prepare(model).run({"x": [-1, 2]})["y"].tolist()
        [0.0, 2.0]
    """
    _validate_device(device)
    parse_precision(precision)
    graph = convert_model(model)
    if len(graph.inputs) == len(model.graph.input):
        return PreparedModel(nn.Network(graph, precision=precision))
    return _OverridableModel(graph, [convert_input(value) for value in model.graph.input], precision)


def run_model(
    model: onnx.ModelProto, inputs: Inputs, device: str = "CPU", *, precision: Precision = "highest", **kwargs: Any
) -> tuple[Any, ...]:
    """Imports a model and runs it once. Returns a named tuple that can also be indexed by output name.

    Args:
        model: The model.
        inputs: One array, a sequence in the order of the model's inputs, or a mapping by name.
        device: "CPU" or "CPU:N".
        precision: "highest", or "high" to allow float32 about TF32's accuracy where that is faster.
        **kwargs: Ignored.

    Example:
        >>> model = onnx.parser.parse_model('<opset_import: ["": 22]> relu (float[2] x) => (y) { y = Relu(x) }')
        >>> backend.run_model(model, np.float32([-1, 2]))[0].tolist()
        [0.0, 2.0]
    """
    return prepare(model, device, precision=precision).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Inputs,
    device: str = "CPU",
    outputs_info: Any = None,
    *,
    opset_version: int | None = None,
    precision: Precision = "highest",
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Runs one node. Returns a named tuple that can also be indexed by output name.

    Args:
        node: The node.
        inputs: One array, a sequence with one array for each non-empty input name, or a mapping by name.
        device: "CPU" or "CPU:N".
        outputs_info: Ignored.
        opset_version: The opset that defines the node's semantics: 7 or later. By default, ONNX's newest.
        precision: "highest", or "high" to allow float32 about TF32's accuracy where that is faster.
        **kwargs: Ignored.

    Example:
        >>> backend.run_node(onnx.helper.make_node("Neg", ["x"], ["y"]), np.float32([1]))[0].tolist()
        [-1.0]
    """
    _validate_device(device)
    arrays = _order_inputs(inputs, list(filter(None, node.input)))
    results = run_single_node(node, arrays, opset_version or onnx.defs.onnx_opset_version(), precision)
    return namedtupledict("Outputs", list(filter(None, node.output)))(*results)


def _validate_device(device: str) -> None:
    if not supports_device(device):
        raise ValueError(f"device is {device!r}, expected 'CPU'")


def _order_inputs(inputs: Inputs, names: Sequence[str]) -> list[ArrayLike]:
    if isinstance(inputs, np.ndarray):
        return [inputs]
    if not isinstance(inputs, Mapping):
        return list(inputs)
    if inputs.keys() != set(names):
        raise ValueError(f"inputs has the keys {list(inputs)}, expected {list(names)}")
    return [inputs[name] for name in names]
