"""Classes of operators that rules treat alike."""

from pyconv.nn._compiler.rewrite.editor import GraphEditor
from pyconv.nn.graph import Node

# Elementwise functions of one tensor that a layer's epilogue may apply. Any other input is a scalar, or PRelu's slope.
ACTIVATIONS = frozenset(
    {"Clip", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "PRelu", "Relu", "Sigmoid", "Swish", "Tanh"}
)
# Each output depends on the elements at its own index, with broadcasting.
ELEMENTWISE = ACTIVATIONS | {
    *("Abs", "Cast", "Ceil", "Celu", "Elu", "Erf", "Exp", "Floor", "Log", "Neg", "Reciprocal", "Selu", "Softplus"),
    *("Softsign", "Sqrt", "ThresholdedRelu", "Add", "Div", "Max", "Min", "Mul", "Pow", "Sub", "Sum"),
}
POOLS = frozenset(
    {"AdaptiveAveragePool", "AveragePool", "GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool", "LpPool", "MaxPool"}
)
CONVOLUTIONS = frozenset({"Conv", "ConvTranspose"})
# They keep the order of the elements.
RESHAPES = frozenset({"Flatten", "Reshape", "Squeeze", "Unsqueeze"})
VIEWS = RESHAPES | {"Transpose"}


def is_scalar_activation(editor: GraphEditor, node: Node) -> bool:
    """Returns whether the node is an activation that treats all elements alike."""
    return node.op in ACTIVATIONS and all(editor.values[name].size == 1 for name in node.inputs[1:] if name)


def is_ungrouped_conv(editor: GraphEditor, node: Node) -> bool:
    """Returns whether the node is a convolution with constant weights, whose channels can be in any order."""
    return node.op == "Conv" and node.attributes.get("group", 1) == 1 and editor.has_constant_operands(node)
