"""Describes a chain of reshapes and transposes as one permutation of the factors of its source's axes."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from pyconv.nn._compiler.rewrite.editor import GraphEditor
from pyconv.nn._compiler.rewrite.operators import VIEWS
from pyconv.nn.graph import Array, Node, Shape


class Factor(NamedTuple):
    """An axis of the source, or a part of one. `stride` is in elements, as if the source were C-contiguous."""

    size: int
    stride: int


class ViewChain(NamedTuple):
    nodes: list[Node]  # In execution order.
    factors: list[Factor]  # In the order in which the result traverses them. None has size 1.

    @property
    def source(self) -> str:
        return self.nodes[0].inputs[0]


def find_view_chain(editor: GraphEditor, last: Node) -> ViewChain | None:
    """Returns the longest chain that ends at `last`. It excludes a reshape with other uses, which may be a copy."""
    if last.op not in VIEWS or not editor.values[last.name].size:
        return None
    nodes = [last]
    while node := editor.get_exclusive_producer(nodes[0].inputs[0], *VIEWS):
        nodes.insert(0, node)
    while node := editor.get_producer(nodes[0].inputs[0], "Transpose"):
        nodes.insert(0, node)
    for start in range(len(nodes)):
        if (factors := _trace_factors(editor, nodes[start:])) is not None:
            return ViewChain(nodes[start:], factors)
    return None


def _trace_factors(editor: GraphEditor, nodes: Sequence[Node]) -> list[Factor] | None:
    factors = list_factors(editor.get_shape(nodes[0].inputs[0]))
    for node in nodes:
        if node.op == "Transpose":
            axes = group_factors(factors, editor.get_shape(node.inputs[0]))
            if axes is None:
                return None
            factors = list(chain.from_iterable(axes[axis] for axis in editor.get_permutation(node)))
    return factors


def list_factors(shape: Shape, order: Iterable[int] | None = None) -> list[Factor]:
    """Returns the factors of a source of this shape, transposed to `order`."""
    axes = range(len(shape)) if order is None else order
    return [Factor(shape[axis], math.prod(shape[axis + 1 :])) for axis in axes if shape[axis] > 1]


def group_factors(factors: Sequence[Factor], shape: Shape) -> list[list[Factor]] | None:
    """Returns the factors of each axis of `shape`, splitting them as needed, or None if no split aligns with it."""
    pending = list(reversed(factors))
    axes: list[list[Factor]] = []
    for remaining_size in shape:
        axes.append([])
        while remaining_size > 1:
            size, stride = pending.pop()
            if size % remaining_size and remaining_size % size:
                return None
            if size > remaining_size:
                pending.append(Factor(size // remaining_size, stride))
                size, stride = remaining_size, stride * size // remaining_size
            axes[-1].append(Factor(size, stride))
            remaining_size //= size
    return axes


def coalesce_factors(factors: Iterable[Factor]) -> list[Factor]:
    """Merges the factors that one stride traverses. Equal permutations have equal results."""
    result: list[Factor] = []
    for size, stride in factors:
        if result and result[-1].stride == size * stride:
            size *= result.pop().size
        result.append(Factor(size, stride))
    return result


def get_channel_order(editor: GraphEditor, node: Node) -> tuple[str, Array] | None:
    """If `node` ends a channel shuffle, returns its source, and the source's channel for each of its own."""
    view = find_view_chain(editor, node)
    shape = editor.get_shape(node.name)
    if view is None or len(shape) < 3 or editor.get_shape(view.source) != shape:
        return None
    axes = group_factors(view.factors, shape)
    if axes is None or len(axes[1]) < 2:
        return None
    batch_factors, channel_factors, *spatial_axes = axes
    other_factors = list_factors(shape, (0, *range(2, len(shape))))
    if coalesce_factors(chain(batch_factors, *spatial_axes)) != coalesce_factors(other_factors):
        return None
    offsets = np.zeros(1, np.intp)
    for size, stride in channel_factors:
        offsets = np.add.outer(offsets, np.arange(size) * stride).ravel()
    return view.source, offsets // math.prod(shape[2:])
