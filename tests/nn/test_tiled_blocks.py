"""Inverted residual blocks with a large expanded tensor run tile by tile."""

import numpy as np
import pytest

from pyconv import nn
from pyconv.nn._compiler.fusion import blocks

from support.assertions import assert_close, assert_deterministic
from support.random_data import random_normal


def make_block(rng, rank, channel_count=8):
    """Returns a random block's graph."""
    kernel_size = int(rng.choice([1, 2, 3, 5]))
    stride = int(rng.choice([1, 1, 2, 3]))
    dilation = int(rng.choice([1, 1, 2]))
    span = (kernel_size - 1) * dilation + 1
    has_residual = stride == 1 and rng.random() < 0.7
    before = int(rng.integers(span if has_residual else span + 3))
    after = span - 1 - before if has_residual else int(rng.integers(span + 3))
    window = {"strides": [stride] * rank, "dilations": [dilation] * rank, "pads": [before] * rank + [after] * rank}
    constants = {
        "expand": random_normal((24, channel_count, *[1] * rank), seed=1),
        "bias": random_normal((24,), seed=2),
        "depthwise": random_normal((24, 1, *[kernel_size] * rank), seed=3),
        "project": random_normal((channel_count, 24, *[1] * rank), seed=4),
    }
    nodes = [
        nn.Node("Conv", ["x", "expand", "bias"], ["a"], {}),
        nn.Node("HardSwish", ["a"], ["b"], {}),
        nn.Node("Conv", ["b", "depthwise"], ["c"], {"group": 24, **window}),
    ]
    if rng.random() < 0.7:
        nodes.append(nn.Node("Conv", ["c", "project"], ["d"], {}))
        nodes += [nn.Node("Add", ["d", "x"], ["e"], {})] * has_residual
    return nn.Graph([nn.Input("x")], nodes, nodes[-1].outputs, constants)


@pytest.mark.parametrize("seed", range(40))
def test_tiled_block_equals_separate_layers(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    rank = int(rng.choice([1, 2, 2, 3]))
    graph = make_block(rng, rank)
    x = random_normal((rng.integers(1, 6), 8, rng.integers(9, 40), *[10] * (rank - 1)))
    x[0, 0, 3] = np.nan
    expected = nn.Network(graph)(x)

    monkeypatch.setattr(blocks, "MIN_EXPANDED_BYTES", 1)
    monkeypatch.setattr(blocks, "TILE_BYTES", int(rng.choice([1, 8_000, 80_000])))
    network = nn.Network(graph)
    assert [len(step.nodes) for step in network.profile(x).steps] == [len(graph.nodes)]
    assert_close(network(x), expected)
    assert_deterministic(lambda: network(x))


def test_expanded_tensor_that_is_an_output_is_stored(monkeypatch):
    graph = make_block(np.random.default_rng(0), rank=2)
    graph = nn.Graph(graph.inputs, graph.nodes, [*graph.outputs, "b"], graph.constants)
    x = random_normal((2, 8, 20, 20))
    expected_outputs = nn.Network(graph)(x)
    monkeypatch.setattr(blocks, "MIN_EXPANDED_BYTES", 1)
    for actual, expected in zip(nn.Network(graph)(x), expected_outputs, strict=True):
        assert_close(actual, expected)
