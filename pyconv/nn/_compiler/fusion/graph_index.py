"""Producer and consumer queries for pattern matching."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from pyconv.nn._ir.tensor import Tensor, Value
from pyconv.nn.graph import Graph, Node
from pyconv.typing import Precision

# A network's prepared layers and weight ranges, which its programs for different input shapes share.
type LayerCache = dict[Hashable, Any]

LAYER_OPS = ("Conv", "ConvTranspose", "Gemm", "MatMul")  # Those whose second input is a weight.


class WeightRange(NamedTuple):
    min_magnitude: float  # Of the nonzero elements.
    max_magnitude: float  # NaN if any element is.


class GraphIndex:
    """The nodes of a graph that are computed at run time, with their inferred values."""

    def __init__(
        self, graph: Graph, values: Mapping[str, Value], layer_cache: LayerCache, precision: Precision
    ) -> None:
        self.constants = graph.constants
        self.values = values
        self.precision = precision  # Of every layer. It is the same for all programs that share `layer_cache`.
        self.nodes = [node for node in graph.nodes if isinstance(values[node.name], Tensor)]
        self.fused_names: set[str] = set()  # Nodes that already belong to a chain.
        self._layer_cache = layer_cache
        self._outputs = graph.outputs
        self._producers = {node.name: node for node in self.nodes}
        self._consumers: dict[str, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for name in node.inputs:
                self._consumers[name].append(node)

    def has_constant_operands(self, node: Node) -> bool:
        """Returns whether all inputs but the first are graph constants. Values computed from shapes are not."""
        return all(name in self.constants for name in node.inputs[1:] if name)

    def get_constant_operands(self, node: Node, count: int) -> list[Any]:
        """Returns the `count` constants after the node's first input, with None for each omitted one."""
        names = (*node.inputs, *[""] * count)[1 : count + 1]
        return [self.constants.get(name) for name in names]

    def get_weight_range(self, anchor: Node) -> WeightRange:
        """Returns the range of a layer's constant weight. It is cached, because it takes a pass over the weight."""
        if anchor.op not in LAYER_OPS:
            return WeightRange(min_magnitude=1.0, max_magnitude=1.0)
        key = ("weight range", anchor.inputs[1])
        if key not in self._layer_cache:
            weight = self.constants[anchor.inputs[1]]
            magnitudes = np.abs(weight, dtype=np.promote_types(weight.dtype, np.float32))
            # A masked reduction is several times slower, and few weights have zeros.
            min_magnitude = magnitudes.min(initial=np.inf) or magnitudes.min(initial=np.inf, where=magnitudes > 0)
            self._layer_cache[key] = WeightRange(float(min_magnitude), float(magnitudes.max(initial=0)))
        weight_range: WeightRange = self._layer_cache[key]
        return weight_range

    def is_private(self, name: str) -> bool:
        """Returns whether a value is read exactly once, and is no graph output."""
        return name not in self._outputs and len(self._consumers[name]) == 1

    def get_sole_consumer(self, name: str) -> Node | None:
        """Returns a value's only consumer, unless a graph output or another chain requires the value to be stored."""
        if not self.is_private(name) or self._consumers[name][0].name in self.fused_names:
            return None
        return self._consumers[name][0]

    def get_unfused_producer(self, name: str) -> Node | None:
        """Returns the producer of a chain's input, if it is in no chain and nothing else reads any of its outputs."""
        node = self._producers.get(name)
        return (
            node if node and self.is_private(name) and name not in self.fused_names and len(node.outputs) == 1 else None
        )

    def get_fusible_producer(self, name: str, *ops: str) -> Node | None:
        """Returns a value's producer, if its operator is one of `ops` and the value has a single consumer."""
        node = self._producers.get(name)
        return node if node and node.op in ops and self.get_sole_consumer(name) else None
