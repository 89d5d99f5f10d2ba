"""Fusion changes a result only by rounding, also with extreme constants."""

import numpy as np
import pytest

from pyconv import nn
from pyconv._diagnostics import force_method
from pyconv.nn._compiler import fusion
from pyconv.nn._compiler.program import compile_graph
from pyconv.nn._ir.layout import get_planar_order
from pyconv.nn._ir.tensor import Tensor

from support.assertions import assert_close, assert_deterministic
from support.code_paths import assert_paths
from support.memory import as_unaligned
from support.networks import copy_channels_last
from support.random_data import random_normal

EXTREME_VALUES = [0, np.inf, -np.inf, np.nan, 3e38, -1e30, 1e20, 1e7, 1e-20, -1e-30, 1e-42]


class ChainBuilder:
    """Builds a graph in which each node reads the previous one."""

    def __init__(self, dtype=np.float32):
        self.dtype = np.dtype(dtype)
        self.nodes = []
        self.constants = {}
        self.name = "x"

    def add_node(self, op, *operands, is_reversed=False, **attributes):
        """An operand is a name, an array, or numbers that take the graph's dtype."""
        inputs = [self.name, *(item if isinstance(item, str) else self.add_constant(item) for item in operands)]
        self.name = f"v{len(self.nodes)}"
        self.nodes.append(nn.Node(op, inputs[::-1] if is_reversed else inputs, [self.name], attributes))
        return self

    def add_constant(self, value):
        name = f"c{len(self.constants)}"
        self.constants[name] = value if isinstance(value, np.ndarray) else np.array(value, self.dtype)
        return name

    def build_network(self, *other_outputs):
        spec = nn.Input("x", dtype=self.dtype.name)
        return nn.Network(nn.Graph([spec], self.nodes, [self.name, *other_outputs], self.constants))


class RandomChain(ChainBuilder):
    """A fusible chain with some extreme constants.

    Ordinary numbers are small integers and powers of 2, so most sums are exact, and results compare elementwise.
    """

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        super().__init__(self.choose([np.float32, np.float32, np.float64]))
        self.channel_count = self.choose([2, 8])
        self.ndim = 4
        self.has_input_shape = True
        self.x = self.rng.integers(0, 5, (2, self.channel_count, 3, 2)).astype(self.dtype)
        self.x.flat[0] = self.choose([1, 1, 1, np.inf, np.nan])
        anchors = [self.add_conv, self.add_conv_with_prologue, self.add_conv_transpose, self.add_gemm]
        self.choose([*anchors, self.add_conv, self.add_batch_norm])()
        for _ in range(self.choose([0, 1, 2, 3])):
            self.choose([self.add_arithmetic, self.add_arithmetic, self.add_batch_norm])()
        if self.has_input_shape and self.choose([False, True]):
            self.add_node("Add", "x")
        self.add_node(self.choose(["Identity", "Relu", "Sigmoid", "Tanh", "Swish"]))
        self.other_outputs = [self.choose(self.nodes).name] * self.choose([0, 0, 1])

    def choose(self, options):
        return options[self.rng.integers(len(options))]

    def sample_constant(self, *shape, ordinary_values=(-2, -1, 0.5, 1, 4)):
        array = np.array(self.rng.choice(ordinary_values, shape), self.dtype)
        if self.rng.random() < 0.25:
            array.flat[self.rng.integers(array.size)] = self.choose(EXTREME_VALUES)
        return array

    def sample_weight(self, *shape):
        """Huge weights have one sign: if they cancelled, the result would depend on the order of summation."""
        weight = self.rng.integers(-2, 3, shape).astype(self.dtype)
        weight.flat[0] = self.choose([1] * 8 + [np.inf, np.nan])
        return self.choose([weight] * 6 + [weight * 2.0**-100, np.abs(weight) * 2.0**100])

    def add_conv_with_prologue(self):
        """The weight has one term for each output, so that an extreme input cannot cancel in a sum."""
        self.has_input_shape = False
        for _ in range(self.choose([1, 2])):
            self.choose([self.add_arithmetic, self.add_batch_norm])()
        self.add_node(self.choose(["Identity", "Relu", "HardSwish"]))
        weight = np.eye(self.channel_count, dtype=self.dtype)[:, :, None, None]
        self.add_node("Conv", weight, pads=[self.choose([0, 1])] * 4)

    def add_conv(self):
        self.has_input_shape = False
        if self.choose([False, True]):
            pads = np.array([0, 0, *self.rng.integers(0, 5, 2), 0, 0, *self.rng.integers(0, 5, 2)])
            self.add_node(
                "Pad", pads, self.choose([0, 0, 1]), mode=self.choose(["constant", "edge", "reflect", "wrap"])
            )
        weight = self.sample_weight(self.channel_count, self.channel_count, 2, 2)
        bias = self.sample_constant(self.channel_count)
        self.add_node("Conv", weight, bias, pads=[self.choose([0, 1])] * 4, strides=[1, self.choose([1, 2])])

    def add_conv_transpose(self):
        self.has_input_shape = False
        weight = self.sample_weight(self.channel_count, self.channel_count // 2, 2, 2)
        self.add_node("ConvTranspose", weight, self.sample_constant(self.channel_count), group=2, strides=[1, 3])

    def add_gemm(self):
        self.ndim = 2
        self.has_input_shape = False
        weight = self.sample_weight(self.x[0].size, self.channel_count)
        bias = self.sample_constant(*self.choose([(), (self.channel_count,), (2, 1)]))
        alpha = float(self.sample_constant())
        beta = float(self.sample_constant(ordinary_values=(0, 1, 2)))
        self.add_node("Flatten").add_node("Gemm", weight, bias, alpha=alpha, beta=beta)

    def add_batch_norm(self):
        scale, bias, mean = (self.sample_constant(self.channel_count) for _ in range(3))
        variance = self.sample_constant(self.channel_count, ordinary_values=(0.25, 1, 4))
        self.add_node("BatchNormalization", scale, bias, mean, variance, epsilon=0.0)

    def add_arithmetic(self):
        spatial_shape = (1,) * (self.ndim - 2)
        shape = self.choose([(), (self.channel_count, *spatial_shape), (2, 1, *spatial_shape)])
        op = self.choose(["Add", "Sub", "Mul", "Div"])
        self.add_node(op, self.sample_constant(*shape), is_reversed=op != "Div" and self.choose([False, True]))


def run_unfused(net, *inputs):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fusion, "match_chain", lambda index, node: None)
        return nn.Network(net.graph)(*inputs)


def count_steps(net, shape):
    x = Tensor.empty(shape, np.dtype("float32"), get_planar_order(len(shape)))
    return len(compile_graph(net.graph, {"x": x}, layer_cache={}).steps)


@pytest.mark.parametrize("first_seed", range(0, 1500, 250))
def test_fused_equals_unfused(first_seed):
    for seed in range(first_seed, first_seed + 250):
        chain = RandomChain(seed)
        net = chain.build_network("x", *chain.other_outputs)
        for actual, expected in zip(net(chain.x), run_unfused(net, chain.x), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, strict=True, err_msg=f"seed {seed}")


@pytest.mark.parametrize(
    ("weight", "x", "scales"),
    [
        ([2, -1], [1, 1], [np.inf]),
        ([2, -1], [16, 32], [2.0**126]),
        ([2, -1], [1, 1], [2.0**100, 2.0**100, 2.0**-100]),
        ([2.0**127, 0], [2.0**-100, 1], [2]),
        ([2.0**100, 0], [2.0**100, 1], [0]),
        ([2.0**-100, 1], [2.0**120, 0], [2.0**-60]),
        ([1, 1], [2.0**120, 0], [2.0**-100, 2.0**-100]),
        ([1, 1], [np.inf, 0], [0]),
    ],
)
def test_extreme_scales_overflow_and_underflow_as_written(weight, x, scales):
    chain = ChainBuilder().add_node("Conv", np.float32(weight).reshape(1, 2, 1))
    with np.errstate(all="ignore"):
        expected = (np.float32(weight) * np.float32(x)).sum()
        for scale in scales:
            chain.add_node("Mul", scale)
            expected *= np.float32(scale)
    np.testing.assert_array_equal(chain.build_network()(np.reshape(x, (1, 2, 1))).item(), expected)


def test_large_offset_is_subtracted_before_scaling():
    x = np.float32([[[1e6 - 1, 1e6, 1e6 + 1]]])
    batch_norm = ChainBuilder().add_node("BatchNormalization", [0.3], [0], [1e6], [1], epsilon=0.0)
    arithmetic = ChainBuilder().add_node("Conv", [[[1]]]).add_node("Sub", 1e6).add_node("Mul", 0.3)
    biased = ChainBuilder().add_node("Conv", [[[1]]], [-1e6]).add_node("Mul", 0.3)
    for chain in (batch_norm, arithmetic, biased):
        np.testing.assert_array_equal(chain.build_network()(x), np.float32([[[-0.3, 0, 0.3]]]))


def test_batch_norm_with_zero_and_small_scales_is_folded():
    chain = ChainBuilder().add_node("Conv", [[[1e-20]], [[0]], [[2]]], [1, 1, 1])
    chain.add_node("BatchNormalization", [1e-8, 0, 1], [0, 1, 2], [3, 1, 1], [1, 0, 0]).add_node("Relu")
    assert count_steps(chain.build_network(), (1, 1, 4)) == 1


@pytest.mark.parametrize(
    ("chain", "shape"),
    [
        (ChainBuilder().add_node("Pad", np.array([0, 0, 1] * 2)).add_node("Conv", [[[1]]], [2]), (1, 1, 0)),
        (ChainBuilder().add_node("BatchNormalization", [1], [0], [0], [1]), (1, 1, 0)),
        (ChainBuilder().add_node("Conv", [[[1]]]).add_node("Clip", [0, 2], [6, 6]), (1, 1, 2)),
        (ChainBuilder().add_node("Conv", [[[1]]]).add_node("Add", np.array(1e-10), is_reversed=True), (1, 1, 2)),
        (
            ChainBuilder().add_node("Conv", [[[1]]]).add_node("Add", np.full((1, 1, 2), 1e-10), is_reversed=True),
            (1, 1, 2),
        ),
    ],
    ids=["padded empty image", "empty batch norm", "vector bounds", "float64 shift", "float64 residual"],
)
def test_unusual_operands_match_unfused(chain, shape):
    net = chain.build_network()
    x = np.ones(shape, np.float32)
    np.testing.assert_array_equal(net(x), run_unfused(net, x), strict=True)


def test_shared_weight_keeps_separate_scales():
    chain = ChainBuilder().add_node("Conv", [[[3]]]).add_node("Relu").add_node("Conv", "c0").add_node("Mul", 2)
    net = chain.add_node("Conv", "c0").build_network("c0")
    for width in (1, 2):
        y, weight = net(np.ones((1, 1, width)))
        assert y.tolist() == [[[54] * width]]
        assert weight.item() == 3


# Activations and prologues

SHAPE = (2, 19, 9, 11)
PER_CHANNEL = random_normal((19, 1, 1), seed=5)
ACTIVATION_NODES = [
    *((op, [], {}) for op in ("Relu", "Sigmoid", "Tanh", "Swish", "HardSwish", "HardSigmoid", "Mish", "Gelu")),
    ("Gelu", [], {"approximate": "tanh"}),
    ("HardSigmoid", [], {"alpha": 0.3, "beta": 0.4}),
    ("LeakyRelu", [], {"alpha": 0.1}),
    ("Elu", [], {"alpha": 0.5}),
    ("Clip", [0, 6], {}),
    ("Clip", ["", 0.5], {}),
    ("PRelu", [[0.25]], {}),
    ("PRelu", [PER_CHANNEL], {}),
]


def add_conv(chain, size=1, op="Conv", **attributes):
    weight = random_normal((19, 19, size, size), chain.dtype, seed=1) / (4 * size)
    return chain.add_node(op, weight, **{"pads": [size // 2] * 4, **attributes})


def add_batch_norm(chain):
    return chain.add_node("BatchNormalization", *random_normal((3, 19), chain.dtype, seed=2), np.ones(19, chain.dtype))


def list_fused_ops(net, x):
    """Checks the result, and returns the operators of each step that runs a layer."""
    assert_close(net(x), run_unfused(net, x))
    return [step.operators for step in net.profile(x, runs=1).steps if step.method]


@pytest.mark.parametrize(("op", "operands", "attributes"), ACTIVATION_NODES)
@pytest.mark.parametrize("anchor", ["Conv", "ConvTranspose"])
def test_activation_fuses_before_and_after_residual(anchor, op, operands, attributes):
    chain = add_conv(ChainBuilder(), 3, anchor).add_node(op, *operands, **attributes).add_node("Add", "x")
    add_conv(chain, 3, anchor).add_node("Add", "x").add_node(op, *operands, **attributes)
    assert list_fused_ops(chain.build_network(), random_normal(SHAPE)) == [(anchor, op, "Add"), (anchor, "Add", op)]


def test_per_channel_slopes_fuse_into_dense_layer():
    chain = ChainBuilder().add_node("MatMul", random_normal((7, 19))).add_node("PRelu", PER_CHANNEL.ravel())
    assert list_fused_ops(chain.build_network(), random_normal((3, 7))) == [("MatMul", "PRelu")]


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("PRelu", [random_normal(11)], {}),
        ("Clip", [1, -1], {}),
        ("Swish", [], {"alpha": 2.0}),
        ("LeakyRelu", [], {"alpha": np.nan}),
    ],
)
def test_activation_without_layer_option_stays_separate(op, operands, attributes):
    net = add_conv(ChainBuilder()).add_node(op, *operands, **attributes).build_network()
    x = random_normal(SHAPE)
    np.testing.assert_allclose(net(x), run_unfused(net, x), atol=1e-5)
    assert net.profile(x, runs=1).steps[0].operators == ("Conv",)


@pytest.mark.parametrize(("op", "operands", "attributes"), ACTIVATION_NODES[:-1])
def test_batch_norm_and_activation_fuse_as_prologue(op, operands, attributes):
    net = add_conv(add_batch_norm(ChainBuilder()).add_node(op, *operands, **attributes)).build_network()
    with force_method("forward", "pointwise_nhwc"):
        assert list_fused_ops(net, random_normal(SHAPE)) == [("BatchNormalization", op, "Conv")]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("attributes", [{}, {"strides": [2, 4]}, {"dilations": [7, 7], "pads": [7] * 4}])
def test_prologue_keeps_padding_zero(isa, attributes, dtype):
    chain = ChainBuilder(dtype).add_node("Mul", PER_CHANNEL.astype(dtype)).add_node("Add", 3).add_node("Sigmoid")
    net = add_conv(chain, 3, **attributes).build_network()
    x = random_normal((2, 19, 29, 31), dtype)
    with force_method("forward", "direct_nhwc"):
        for stored in x, copy_channels_last(x):
            assert list_fused_ops(net, stored) == [("Mul", "Add", "Sigmoid", "Conv")]
        assert_deterministic(lambda: net(x))


@pytest.mark.parametrize(
    ("op", "attributes"), [("InstanceNormalization", {}), ("GroupNormalization", {"num_groups": 1})]
)
def test_norm_fuses_as_prologue_and_stays_accurate_on_large_offset(op, attributes):
    chain = ChainBuilder().add_node(op, random_normal((19,), seed=7), random_normal((19,), seed=8), **attributes)
    net = add_conv(chain.add_node("Relu"), 3).build_network()
    x = random_normal((2, 19, 9, 11)) + np.float32(1e4)
    with force_method("forward", "direct_nhwc"):
        for stored in x, copy_channels_last(x):
            assert set(list_fused_ops(net, stored)) == {(op, "Relu", "Conv")}


def test_prologue_stays_separate_before_winograd():
    net = add_conv(add_batch_norm(ChainBuilder()).add_node("Relu"), 3).build_network()
    x = random_normal((1, 19, 48, 48))
    with assert_paths("winograd"):
        assert list_fused_ops(net, x) == [("BatchNormalization", "Relu"), ("Conv",)]


def test_prologue_does_not_take_a_value_with_other_consumers():
    chain = add_batch_norm(ChainBuilder()).add_node("Relu")
    activated = chain.name
    net = add_conv(chain).add_node("Add", activated).build_network()
    assert list_fused_ops(net, random_normal(SHAPE)) == [("BatchNormalization", "Relu"), ("Conv", "Add")]


@pytest.mark.parametrize("is_reversed", [False, True])
@pytest.mark.parametrize("batch_size", [1, 2])
def test_gate_fuses_as_prologue(batch_size, is_reversed):
    chain = ChainBuilder().add_node("Mul", "gate", is_reversed=is_reversed).add_node("Add", PER_CHANNEL)
    add_conv(chain.add_node("HardSwish")).add_node("Add", "x")
    net = nn.Network(nn.Graph([nn.Input("x"), nn.Input("gate")], chain.nodes, [chain.name], chain.constants))
    x = random_normal(SHAPE)
    gate = random_normal((batch_size, 19, 1, 1), seed=6)
    expected = run_unfused(net, x, gate)
    with force_method("forward", "pointwise_nhwc"):
        for stored in gate, as_unaligned(gate):
            assert_close(net(x, stored), expected)
        (step,) = net.profile(x, gate, runs=1).steps
    assert step.operators == ("Mul", "Add", "HardSwish", "Conv", "Add")
