"""The description of a fused layer."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pyconv._pyconv import ActivationDescriptor
from pyconv.layers import run_with_prologue
from pyconv.nn._ir.builder import Builder
from pyconv.nn._ir.tensor import Value, view_channels_last
from pyconv.nn._ops.normalization import DEFAULT_EPSILON, emit_group_statistics
from pyconv.nn.graph import Array, Node, Shape
from pyconv.typing import Activation


class Prologue(NamedTuple):
    """`activation(x * scale + shift)`. The arrays have the shape (1, channels)."""

    scale: Array | str | Node  # Or the name of a gate, or a group or instance norm, which are computed at run time.
    shift: Array | None
    activation: ActivationDescriptor

    def emit_coefficients(self, builder: Builder, values: Mapping[str, Value]) -> tuple[Value | None, ...]:
        """Returns the center, the scale and the shift that `run_with_prologue` takes."""
        match self.scale:
            case str(gate_name):
                return None, builder.reshape(values[gate_name], values[gate_name].shape[:2]), self.shift
            case Node(inputs=names, attributes=attributes):
                x, scale, bias = (values[name] for name in names)
                group_count = attributes.get("num_groups", x.shape[1])
                epsilon = attributes.get("epsilon", DEFAULT_EPSILON)
                coefficients = emit_group_statistics(builder, x, scale, bias, group_count=group_count, epsilon=epsilon)
                return tuple(builder.reshape(value, x.shape[:2]) for value in coefficients)
        return None, self.scale, self.shift


@dataclass(kw_only=True)
class FusedChain:
    """Nodes that one call computes as `activation(linear(prologue(input)) * scale + shift + residual)`."""

    anchor: Node  # The node that has the weights.
    nodes: list[Node]  # In execution order, including the anchor.
    input_name: str
    output_shape: Shape
    options: dict[str, Any] = field(default_factory=dict)  # Hashable values that the layer depends on.
    scale: Any = 1.0  # A scalar, or one float64 for each channel.
    shift: Any = 0.0  # Likewise. It includes the anchor's bias.
    residual_name: str | None = None
    activation: Activation | None = None
    activate_before_residual: bool = False
    prologue: Prologue | None = None
    layer: Any = field(init=False)  # A prepared layer.

    @property
    def name(self) -> str:
        """The name of the output."""
        return self.nodes[-1].name

    @property
    def node_names(self) -> tuple[str, ...]:
        return tuple(node.name for node in self.nodes)

    def emit_call(self, builder: Builder, values: Mapping[str, Value]) -> Value:
        x = view_channels_last(values[self.input_name])
        out = builder.allocate_output(self.output_shape, x.dtype)
        if out.ndim == 2:
            x = builder.reshape(x, (x.shape[0], math.prod(x.shape[1:])))
        operands = {"residual": view_channels_last(values[self.residual_name])} if self.residual_name else {}
        operands["out"] = view_channels_last(out)
        if self.prologue is None:
            builder.call_core(self.layer, x, **operands)
            return out
        coefficients = self.prologue.emit_coefficients(builder, values)
        builder.call_core(run_with_prologue, self.layer, x, *coefficients, self.prologue.activation, **operands)
        return out
