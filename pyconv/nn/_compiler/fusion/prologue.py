"""Matches the nodes before a convolution that it can apply to its input while it packs it."""

import numpy as np

from pyconv._planning.activation import parse_activation
from pyconv._planning.tensor import make_placeholder
from pyconv.layers import applies_prologue
from pyconv.nn._compiler.fusion.activations import match_activation
from pyconv.nn._compiler.fusion.affine import Affine, compose_affine_nodes, get_variable_input
from pyconv.nn._compiler.fusion.chain import FusedChain, Prologue
from pyconv.nn._compiler.fusion.graph_index import GraphIndex
from pyconv.nn._ir.layout import prefers_channels_last
from pyconv.nn.graph import Node


def fuse_prologue(index: GraphIndex, chain: FusedChain) -> None:
    """Extends a chain that has its layer by a norm, or by [gate] → per-channel scales and shifts; then [activation]."""
    x = index.values[chain.input_name]
    if chain.anchor.op != "Conv" or not prefers_channels_last(x.shape):
        return
    input_name = chain.input_name
    nodes: list[Node] = []

    activation = parse_activation(None)
    producer = index.get_unfused_producer(input_name)
    if producer and (option := match_activation(index, producer)):
        activation = parse_activation(option)
        input_name = producer.inputs[0]
        nodes.append(producer)

    affine = Affine()
    affine_nodes: list[Node] = []
    while producer := index.get_unfused_producer(input_name):
        extended = compose_affine_nodes(index, [producer, *affine_nodes])
        if extended is None:
            break
        affine = extended
        affine_nodes.insert(0, producer)
        input_name = get_variable_input(index, producer)
    nodes[:0] = affine_nodes

    variable_scale: str | Node | None = None
    if producer and np.all(affine.scale == 1) and (operands := _match_gate(index, producer)):
        input_name, variable_scale = operands
        nodes.insert(0, producer)
    elif producer and producer.op in ("GroupNormalization", "InstanceNormalization") and x.size and not affine_nodes:
        input_name = producer.inputs[0]
        variable_scale = producer
        nodes.insert(0, producer)

    if not (affine_nodes or variable_scale) or activation.slopes is not None:
        return
    # A method that reads its input unpacked gains nothing, and the direct method that would replace it is slower.
    sample = make_placeholder((x.shape[0], *x.shape[2:], x.shape[1]), x.dtype, range(x.ndim))
    if not applies_prologue(chain.layer, sample):
        return
    scale, shift = (np.full((1, x.shape[1]), values, x.dtype) for values in affine)
    chain.prologue = Prologue(variable_scale or scale, shift if shift.any() else None, activation)
    chain.input_name = input_name
    chain.nodes[:0] = nodes


def _match_gate(index: GraphIndex, node: Node) -> tuple[str, str] | None:
    """Returns the names of the image and the gate that `node` multiplies. A gate has one value for each channel."""
    if node.op != "Mul":
        return None
    result = index.values[node.name]
    gate_shapes = [(batch_size, result.shape[1], *[1] * (result.ndim - 2)) for batch_size in (1, result.shape[0])]
    for image_name, gate_name in (node.inputs, node.inputs[::-1]):
        image, gate = index.values[image_name], index.values[gate_name]
        if image.shape == result.shape and gate.shape in gate_shapes and image.dtype == gate.dtype == result.dtype:
            return image_name, gate_name
    return None
