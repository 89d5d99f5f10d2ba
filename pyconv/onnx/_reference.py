"""pyconv's operators for `onnx.reference.ReferenceEvaluator(model, new_ops=pyconv.onnx.reference_ops)`."""

from typing import Any

from onnx import helper
from onnx.reference.op_run import OpRun

from pyconv.onnx._importer import run_single_node

# The operators that run in pyconv's C kernels. For the others, the evaluator already calls NumPy, as pyconv would.
_ACCELERATED_OPERATORS = (
    "AveragePool",
    "Conv",
    "ConvTranspose",
    "GlobalAveragePool",
    "GlobalLpPool",
    "GlobalMaxPool",
    "LRN",
    "LpPool",
    "MaxPool",
)


class _ReferenceOperator(OpRun):
    def _run(self, *inputs: Any, **attributes: Any) -> tuple[Any, ...]:
        # The evaluator has resolved the attributes, including those that refer to an enclosing function's.
        node = helper.make_node(self.onnx_node.op_type, self.onnx_node.input, self.onnx_node.output, **attributes)
        arrays = [array for array in inputs if array is not None]
        return run_single_node(node, arrays, self.run_params["opsets"][""])


# The evaluator looks up an operator by its class name.
reference_ops: list[type[OpRun]] = [type(name, (_ReferenceOperator,), {}) for name in _ACCELERATED_OPERATORS]
