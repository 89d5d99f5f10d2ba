"""Rewriting gives canonical nodes and removes data movement, and changes results only by rounding."""

import math
from itertools import groupby

import numpy as np
import pytest

from pyconv.nn._compiler.shape_inference import infer_values

from support import exported_blocks as blocks
from support.networks import assert_output_close, copy_channels_last
from support.traced_graphs import Symbol, Trace

SHAPE = (2, 16, 4, 6)
TOLERANCES = {np.float32: 1e-4, np.float64: 1e-11}


def run_and_profile(function, shape=SHAPE, seed=0):
    """Checks the result against the unoptimized graph's, and returns the steps."""
    trace = Trace(shape, seed=seed)
    y = function(trace.x)
    net = trace.build_network(y)
    assert_output_close(net(trace.x.value), y.value, tolerance=1e-5)
    return net.profile(trace.x.value, runs=1).steps


def list_operators(function, shape=SHAPE, seed=0):
    """Returns the operators that are computed. How fusion groups them into steps is left out."""
    groups = groupby(run_and_profile(function, shape, seed), key=lambda step: (step.nodes, step.operators))
    return " ".join(" ".join(operators) or "Copy" for (_, operators), _ in groups)


def count_steps(function, shape=SHAPE, seed=0):
    return len(run_and_profile(function, shape, seed))


@pytest.mark.parametrize("first_seed", range(0, 200, 50))
def test_optimized_random_graphs_equal_unoptimized(first_seed):
    for seed in range(first_seed, first_seed + 50):
        dtype = (np.float32, np.float64)[seed % 2]
        trace = Trace((1 + seed % 3, 4 << seed % 5 // 2, 4, 6), dtype, seed)
        y = trace.x
        for _ in range(4):
            y = trace.choose(*blocks.BLOCKS)(y)
        # Further uses of intermediate values restrict rewriting and fusion.
        outputs = [y, *(Symbol(trace, trace.choose(*trace.nodes).name) for _ in range(trace.choose(0, 1, 4)))]
        results = trace.build_network(trace.x, *outputs)(trace.choose(np.copy, copy_channels_last)(trace.x.value))
        for actual, expected in zip(results, (trace.x, *outputs), strict=True):
            tolerance = TOLERANCES[dtype] * max(1, np.abs(expected.value).max())
            np.testing.assert_allclose(actual, expected.value, 0, tolerance, strict=True, err_msg=f"seed {seed}")


def apply_random_views(x, prime_factors):
    """Applies reshapes and transposes that end in the shape of `x`. Its size is the product of `prime_factors`."""
    rng = x.trace.rng
    y = x
    for _ in range(rng.integers(1, 4)):
        ndim = rng.integers(2, 6)
        axes = rng.integers(ndim, size=len(prime_factors))
        y = y.reshape(*(np.prod(prime_factors, where=axes == axis) for axis in range(ndim)))
        y = y.transpose(*rng.permutation(ndim).tolist())
    return y.reshape(*x.shape)


def test_random_views_between_layers_copy_at_most_once():
    for seed in range(100):
        assert count_steps(lambda x: apply_random_views(x.conv(), [2] * 8).conv(), (2, 8, 4, 4), seed) <= 3


def test_random_views_with_unaligned_sizes_keep_their_results():
    for seed in range(100):
        assert run_and_profile(lambda x: apply_random_views(x.conv(), [2, 2, 2, 2, 3, 3]), (1, 12, 3, 4), seed)


@pytest.mark.parametrize("op", blocks.ACTIVATIONS)
def test_spelled_out_activation_becomes_one_node(op):
    for function in blocks.ACTIVATIONS[op]:
        assert {list_operators(function, (3, 5), seed) for seed in range(6)} == {op}


@pytest.mark.parametrize("op", blocks.ACTIVATIONS)
def test_spelled_out_activation_keeps_nan_and_infinity(op):
    for function in blocks.ACTIVATIONS[op]:
        trace = Trace((4,))
        trace.values["x"][:] = [np.nan, np.inf, 1e30, -1e30]
        y = function(trace.x)
        np.testing.assert_allclose(trace.build_network(y)(trace.x.value), y.value, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * ((x / 1.414).apply("Erf") + 1.0) * 0.5,
        lambda x: x * ((x / math.sqrt(2)).apply("Erf") + 1.0) * 0.51,
        lambda x: x * (x + 3.0).apply("Clip", 0.0, 5.0) / 6.0,
        lambda x: x * (x + 3.0).apply("Clip", 0.1, 6.0) / 6.0,
        lambda x: x * x.apply("HardSigmoid"),
        lambda x: x * (x + 1.0).apply("Sigmoid"),
        lambda x: x * x.apply("Abs").apply("Softplus").apply("Tanh"),
        lambda x: x * (x * np.full((1,) * 5, 2.0)).apply("Sigmoid"),
        lambda x: x.apply("Relu").apply("Clip", 0.5, 1.0),
        lambda x: (x - x.mean(1)) / (((x - x.mean(1)) ** 2.0).mean(2) + 0.01).apply("Sqrt"),
        lambda x: blocks.normalize(x, 1) * x.trace.sample_weights(6),
        lambda x: x.conv(size=3) + x.conv(size=3, dilations=[2, 2], pads=[2] * 4),
        lambda x: x.conv(size=3) + x.conv(size=3, pads=[2, 2, 0, 0]),
        lambda x: x.conv(size=3, group=2) + x.conv(group=4),
        lambda x: x.conv().apply("AveragePool", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, count_include_pad=1),
        lambda x: x.conv().apply("MaxPool", kernel_shape=[2, 2]).apply("HardSwish"),
        lambda x: blocks.space_to_depth(x).conv(size=3, dilations=[2, 2], pads=[2] * 4),
        lambda x: x.apply("Gather", [-1, 0], axis=1),
        lambda x: x.apply("Slice", [1], [0], [1], [-1]).concatenate(x.apply("Slice", [2], [4], [1])),
        lambda x: x.reshape(2, 16, 6, 4).transpose(0, 1, 3, 2).reshape(2, 16, 6, 4).conv(),
    ],
)
def test_near_matches_keep_their_results(function):
    for seed in range(3):
        assert run_and_profile(function, seed=seed)


@pytest.mark.parametrize(
    ("function", "operators"),
    [
        (lambda x: blocks.normalize(x, -1), "LayerNormalization"),
        (lambda x: blocks.normalize(x, 1, 2, 3), "LayerNormalization"),
        (lambda x: blocks.normalize(x, 2, 3), "InstanceNormalization"),
        (blocks.channel_layer_norm, "LayerNormalization"),
        (blocks.keras_norm, "LayerNormalization"),
        (blocks.keras_instance_norm, "InstanceNormalization"),
        (blocks.group_norm, "GroupNormalization"),
        (lambda x: x.mean(3, keepdims=0).mean(2, keepdims=0), "GlobalAveragePool"),
        (lambda x: x.conv().apply("Dropout").apply("Gather", 0).reshape(1, 16, 4, 6).conv(), "Conv Conv"),
        (blocks.convnext_block, "Conv LayerNormalization Conv Add Relu Conv Add Mul Add"),
        (blocks.tensorflow_gate, "Conv GlobalAveragePool Conv Sigmoid Mul"),
        (blocks.parallel_branches, "Conv Relu"),
        (blocks.response_norm, "GlobalLpPool ReduceMean Add Div Mul Add Mul Add"),
        (lambda x: (x.conv() + x.sample_per_channel() + 3.0).apply("Clip", 0.0, 6.0) / 6.0, "Conv Add HardSigmoid"),
        (blocks.split_attention, "Conv Add"),
        (lambda x: blocks.pool_and_upsample(x).conv(size=3), "AveragePool Conv Conv Resize Conv"),
        (blocks.feature_pyramid, "MaxPool Conv Resize Conv Add BatchNormalization Relu"),
        (blocks.patch_reordering, "Transpose"),
    ],
)
def test_block_becomes_canonical_nodes(function, operators):
    assert {list_operators(function, seed=seed) for seed in range(4)} == {operators}


@pytest.mark.parametrize(
    ("function", "step_count"),
    [
        (blocks.concatenated_heads, 2),
        (blocks.conv_then_shuffle, 3),
        (blocks.cross_stage_block, 3),
        (blocks.dense_block, 5),
        (blocks.tensorflow_block, 3),
        (blocks.token_mlp, 2),
        (blocks.mixed_kernels, 2),
        (blocks.same_padding, 1),
        (blocks.subtracted_branches, 1),
        (blocks.pixel_shuffles, 2),
        (lambda x: x.conv().apply("MaxPool", kernel_shape=[2, 2]).apply("Relu"), 2),
        (lambda x: blocks.to_nchw(x.apply("Pad", [0, 1, 1, 0] * 2)).conv(), 1),
    ],
)
def test_block_needs_no_pass_but_its_layers(function, step_count):
    assert {count_steps(lambda x: function(x).conv(), seed=seed) - 1 for seed in range(4)} == {step_count}


def test_shuffle_passes_through_channelwise_layers():
    assert "Reshape" not in list_operators(blocks.shuffle_then_conv)


def test_shuffle_that_must_stay_is_one_copy():
    assert count_steps(lambda x: blocks.shuffle_channels(x.conv(group=2)).conv(group=2)) == 3


def test_shuffle_units_copy_only_ranges_of_earlier_results():
    def apply_units(x):
        return blocks.shuffle_unit(blocks.shuffle_unit(blocks.shuffle_unit(x))).conv()

    assert list_operators(apply_units) == "Conv Relu Concat Conv Relu Concat Conv Relu Concat Conv"


def test_layers_are_not_shared_between_shapes_with_other_permutations():
    trace = Trace((1, 8, 2, 2))
    shape = trace.x.apply("Shape")
    groups = trace.x.apply(
        "Reshape",
        trace.add_node("Concat", [1], shape.apply("Slice", [2], [3]), [-1], shape.apply("Slice", [2], [4]), axis=0),
    )
    net = trace.build_network(groups.transpose(0, 2, 1, 3, 4).apply("Reshape", shape).conv())
    for height in (2, 4, 2):  # The height is also the number of groups.
        x = trace.sample_weights(1, 8, height, 2)
        (expected,) = (infer_values(net.graph, {"x": x})[name] for name in net.graph.outputs)
        assert_output_close(net(x), expected)


def test_network_keeps_the_graph_of_the_user():
    trace = Trace(SHAPE)
    net = trace.build_network(blocks.convnext_block(trace.x))
    summary = net.summary(SHAPE)
    constant_names = list(net.graph.constants)
    net(trace.x.value)
    assert net.summary(SHAPE) == summary
    assert "MatMul" in summary
    assert list(net.graph.constants) == constant_names


@pytest.mark.parametrize(
    "block", [blocks.convnext_block, blocks.dense_block, blocks.tensorflow_block, blocks.keras_norm]
)
def test_empty_batch(block):
    trace = Trace(SHAPE)
    y = block(trace.x)
    assert trace.build_network(y)(trace.x.value[:0]).shape == (0, *y.shape[1:])
