"""Runs a node that has no native operator through `onnx.reference`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, override

import numpy as np
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from pyconv.nn._ir.fallback import FallbackNode, NodeFunction
from pyconv.nn._ir.layout import get_planar_order
from pyconv.nn._ir.tensor import Tensor, Value
from pyconv.nn.graph import Array, Node
from pyconv.onnx._reference_additions import ADDED_OPERATORS
from pyconv.onnx._schemas import VersionedNode, run_node_inference
from pyconv.onnx._tensors import get_tensor_dtype
from pyconv.typing import Precision

_RANDOM_OPERATORS = {
    "Bernoulli",
    "Dropout",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
}
_MAX_SHAPE_OPERAND_SIZE = 64  # Shape inference reads no larger constant, so none is serialized for it.


@dataclass(frozen=True, kw_only=True)
class ReferenceNode(FallbackNode):
    """A node that ONNX's reference evaluator runs."""

    implementation = "onnx.reference"

    source: VersionedNode  # With the same value names as this node.
    dtypes: Mapping[str, np.dtype[Any] | None]  # Of each input and output, if it is a tensor of a known type.

    @property
    @override
    def is_foldable(self) -> bool:
        return self.op not in _RANDOM_OPERATORS

    @override
    def prepare_function(self, constants: Mapping[str, Array], precision: Precision) -> NodeFunction:
        graph = helper.make_graph([self.source.proto], self.name, inputs=[], outputs=[])
        evaluator = call_for_node(
            self, partial(ReferenceEvaluator, graph, opsets=dict(self.source.opsets), new_ops=ADDED_OPERATORS)
        )
        return partial(call_for_node, self, self._run_evaluator, evaluator)

    @override
    def infer_outputs(self, inputs: Sequence[Value | None]) -> dict[str, Value]:
        input_types = {}
        input_data = {}
        for name, value in zip(self.inputs, inputs, strict=True):
            if value is None:
                continue
            dtype = self.dtypes[name] or value.dtype
            input_types[name] = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), value.shape)
            if isinstance(value, np.ndarray) and value.size <= _MAX_SHAPE_OPERAND_SIZE:
                input_data[name] = numpy_helper.from_array(value.astype(dtype))
        outputs: dict[str, Value] = {}
        for name, value_type in run_node_inference(self.source, input_types, input_data).items():
            axes = value_type.tensor_type.shape.dim
            output_dtype = get_tensor_dtype(name, value_type)
            has_shape = value_type.tensor_type.HasField("shape") and all(axis.HasField("dim_value") for axis in axes)
            if output_dtype is not None and has_shape:
                shape = tuple(axis.dim_value for axis in axes)
                outputs[name] = Tensor.empty(shape, output_dtype, get_planar_order(len(shape)))
        return outputs

    def _run_evaluator(self, evaluator: ReferenceEvaluator, *inputs: Any) -> list[Any]:
        feeds = {name: self._cast_value(name, value) for name, value in zip(self.inputs, inputs, strict=True) if name}
        with np.errstate(all="ignore"):
            results = evaluator.run(list(self.outputs), feeds)
            return [self._cast_value(name, value) for name, value in zip(self.outputs, results, strict=True)]

    def _cast_value(self, name: str, value: Any) -> Any:
        """Narrows the constants that were widened to float32, and the results that the evaluator promotes."""
        dtype = self.dtypes.get(name)
        return value if dtype is None else np.asarray(value, dtype)


def call_for_node[Result](node: Node, function: Callable[..., Result], *args: Any) -> Result:
    """Raises any failure as a `ValueError` that names the node, as a native operator does."""
    try:
        return function(*args)
    except MemoryError:
        raise
    except Exception as error:  # The evaluator raises anything from AssertionError to NotImplementedError.
        raise ValueError(f"{node}: {error}") from error
