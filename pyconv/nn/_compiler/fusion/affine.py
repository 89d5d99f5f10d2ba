"""Folds per-channel scales and shifts into a chain, if that changes the result only by rounding.

Folding reassociates `(sum(weight * x) - mean) * scale` as `sum(weight * scale * x) - mean * scale`. With extreme
constants the two overflow, underflow or cancel differently, so such nodes are computed separately. Trained networks
are far within the limits: ResNets have scales up to 600, and means up to 12 standard deviations.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pyconv.nn._compiler.fusion.chain import FusedChain
from pyconv.nn._compiler.fusion.graph_index import GraphIndex
from pyconv.nn._ops.normalization import DEFAULT_EPSILON, compute_norm_scale
from pyconv.nn.graph import Array, Node, Shape

_MAX_FACTOR = 2.0**16  # For weights and scales. Below it, only inputs near the dtype's maximum can overflow.
_MAX_OFFSET = 2.0**9  # For terms that a later one may cancel, which multiplies their relative rounding error.


class Affine(NamedTuple):
    """`x * scale + shift`. Each is a scalar, or one float64 for each channel."""

    scale: Any = 1.0
    shift: Any = 0.0


def fold_anchor(index: GraphIndex, chain: FusedChain) -> bool:
    """Sets the chain's scale and shift from its anchor's bias and attributes. Returns whether that is possible."""
    anchor = chain.anchor
    if anchor.op == "BatchNormalization":
        return _fold_affine(index, chain, _match_batch_norm(index, anchor))
    if not _fold_affine(index, chain, Affine(scale=anchor.attributes.get("alpha", 1.0))):
        return False
    _, bias = index.get_constant_operands(anchor, 2)
    beta = anchor.attributes.get("beta", 1.0)
    if bias is None or not beta:  # As in BLAS, beta=0 ignores even an infinite bias.
        return True
    chain.shift = beta * bias.reshape(-1).astype(np.float64)
    return bias.size in (1, chain.output_shape[1])


def fold_affine_nodes(index: GraphIndex, chain: FusedChain) -> None:
    """Appends the following batch norms, and arithmetic with per-channel constants."""
    while node := index.get_sole_consumer(chain.name):
        if not _fold_affine(index, chain, _match_affine(index, node)):
            return
        chain.nodes.append(node)


def compose_affine_nodes(index: GraphIndex, nodes: Sequence[Node]) -> Affine | None:
    """Returns the one scale and shift that consecutive nodes amount to, if they can be folded into one."""
    first = nodes[0]
    chain = FusedChain(
        anchor=first, nodes=[first], input_name=first.inputs[0], output_shape=index.values[first.name].shape
    )
    can_fold = all(_fold_affine(index, chain, _match_affine(index, node)) for node in nodes)
    return Affine(chain.scale, chain.shift) if can_fold else None


def get_variable_input(index: GraphIndex, node: Node) -> str:
    """Returns the first input that is not a graph constant."""
    return next(name for name in node.inputs if name not in index.constants)


def get_per_channel_values(operand: Array | None, shape: Shape) -> Array | None:
    """Returns a constant as a float64 vector, if it is a scalar or varies only along the channel axis of `shape`."""
    if operand is None or len(shape) < max(2, operand.ndim):
        return None
    channel_count = ((1,) * (len(shape) - operand.ndim) + operand.shape)[1]
    if operand.size != channel_count or channel_count not in (1, shape[1]):
        return None
    return operand.reshape(-1).astype(np.float64)


def _match_affine(index: GraphIndex, node: Node) -> Affine | None:
    return _match_batch_norm(index, node) if node.op == "BatchNormalization" else _match_arithmetic(index, node)


def _match_batch_norm(index: GraphIndex, node: Node) -> Affine | None:
    if not index.has_constant_operands(node) or node.attributes.get("training_mode"):
        return None
    weight, bias, mean, variance = index.get_constant_operands(node, 4)
    epsilon = node.attributes.get("epsilon", DEFAULT_EPSILON)
    if not _is_bounded(compute_norm_scale(mean, variance, epsilon), _MAX_OFFSET):  # In standard deviations.
        return None
    scale = compute_norm_scale(weight, variance, epsilon)
    return Affine(scale=scale, shift=bias - mean * scale)


def _match_arithmetic(index: GraphIndex, node: Node) -> Affine | None:
    if node.op not in ("Add", "Sub", "Mul", "Div"):
        return None
    input_name = get_variable_input(index, node)
    is_first_input = node.inputs[0] == input_name
    if node.op in ("Sub", "Div") and not is_first_input:
        return None
    x = index.values[input_name]
    operand = get_per_channel_values(index.constants.get(node.inputs[1 if is_first_input else 0]), x.shape)
    if operand is None or index.values[node.name].dtype != x.dtype:
        return None
    if node.op in ("Add", "Sub"):
        return Affine(shift=operand if node.op == "Add" else -operand)
    return Affine(scale=operand if node.op == "Mul" else 1 / operand)


def _fold_affine(index: GraphIndex, chain: FusedChain, affine: Affine | None) -> bool:
    """Composes `affine` with the chain's scale and shift, or leaves them unchanged and returns False."""
    if affine is None:
        return False
    scale = chain.scale * affine.scale
    scaled_shift = chain.shift * affine.scale
    can_fold = (
        _is_bounded(affine.scale, _MAX_FACTOR)
        and _is_bounded(scale, _MAX_FACTOR)
        and _is_bounded(chain.shift, _MAX_OFFSET)
        and _is_bounded(scaled_shift, _MAX_OFFSET)
        and _is_bounded(affine.shift, np.finfo(index.values[chain.name].dtype).max)
        and (np.all(scale == 1) or _can_scale_weight(index, chain, affine.scale))
    )
    if can_fold:
        chain.scale = scale
        chain.shift = scaled_shift + affine.shift
    return bool(can_fold)


def _can_scale_weight(index: GraphIndex, chain: FusedChain, factor: Any) -> bool:
    """Returns whether the weight is bounded, and each product with the new scale is exactly 0 or a normal number."""
    min_weight, max_weight = index.get_weight_range(chain.anchor)
    min_product = np.abs(chain.scale * factor) * min(1.0, min_weight)
    is_normal = min_product >= np.finfo(index.values[chain.name].dtype).smallest_normal
    return max_weight <= _MAX_FACTOR and bool(np.all(is_normal | (chain.scale == 0) | (factor == 0)))


def _is_bounded(values: Any, limit: float | np.floating[Any]) -> bool:
    """NaN is not bounded."""
    return bool(np.abs(values).max(initial=0) <= limit)
