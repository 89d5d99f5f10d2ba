"""Builds graphs from Python expressions. Each node is also computed at once, which gives the unoptimized result."""

from functools import partialmethod

import numpy as np

from pyconv import nn
from pyconv.nn._compiler.shape_inference import evaluate_node
from pyconv.nn._ir.builder import StepRecorder


class Trace:
    """A graph with the input `x`, and random weights."""

    def __init__(self, shape, dtype=np.float32, seed=0):
        self.rng = np.random.default_rng(seed)
        self.dtype = np.dtype(dtype)
        self.nodes = []
        self.constants = {}
        self.values = {"x": self.rng.standard_normal(shape).astype(dtype)}
        self.x = Symbol(self, "x")

    def choose(self, *options):
        return options[self.rng.integers(len(options))]

    def sample_weights(self, *shape, low=-1):
        return self.rng.uniform(low, 1, shape).astype(self.dtype)

    def add_operand(self, operand):
        """Returns its name. Floats take the graph's dtype, and None omits an input."""
        if isinstance(operand, Symbol) or operand is None:
            return operand.name if operand else ""
        array = np.asarray(operand)
        name = f"c{len(self.constants)}"
        self.values[name] = self.constants[name] = array.astype(self.dtype) if array.dtype.kind == "f" else array
        return name

    def add_node(self, op, *operands, output_count=1, **attributes):
        outputs = [f"v{len(self.nodes)}.{index}" for index in range(output_count)]
        self.nodes.append(nn.Node(op, list(map(self.add_operand, operands)), outputs, attributes))
        evaluate_node(self.nodes[-1], self.values, StepRecorder())
        symbols = [Symbol(self, name) for name in outputs]
        return symbols if output_count > 1 else symbols[0]

    def build_network(self, *outputs):
        spec = nn.Input("x", dtype=self.dtype.name)
        return nn.Network(nn.Graph([spec], self.nodes, [output.name for output in outputs], self.constants))


class Symbol:
    """A value of a `Trace`. The operands of a sum or a product come in random order."""

    __array_ufunc__ = None  # Makes NumPy defer to the reflected operators.

    def __init__(self, trace, name):
        self.trace = trace
        self.name = name
        self.value = trace.values[name]
        self.shape = self.value.shape

    def apply(self, op, *operands, **attributes):
        return self.trace.add_node(op, self, *operands, **attributes)

    def apply_reflected(self, op, other):
        return self.trace.add_node(op, other, self)

    def apply_commutative(self, op, other):
        return self.trace.choose(self.apply, self.apply_reflected)(op, other)

    __add__ = __radd__ = partialmethod(apply_commutative, "Add")
    __mul__ = __rmul__ = partialmethod(apply_commutative, "Mul")
    __sub__ = partialmethod(apply, "Sub")
    __rsub__ = partialmethod(apply_reflected, "Sub")
    __truediv__ = partialmethod(apply, "Div")
    __rtruediv__ = partialmethod(apply_reflected, "Div")
    __pow__ = partialmethod(apply, "Pow")

    def reshape(self, *shape):
        return self.apply("Reshape", shape)

    def transpose(self, *order):
        return self.apply("Transpose", perm=order)

    def mean(self, *axes, keepdims=1):
        return self.apply("ReduceMean", axes, keepdims=keepdims)

    def concatenate(self, *others, axis=1):
        return self.apply("Concat", *others, axis=axis)

    def conv(self, channel_count=None, size=1, *, group=1, **attributes):
        """By default, it keeps the shape."""
        channel_count = channel_count or self.shape[1]
        rank = len(self.shape) - 2
        weight = self.trace.sample_weights(channel_count, self.shape[1] // group, *[size] * rank)
        bias = self.trace.choose(None, self.trace.sample_weights(channel_count))
        attributes.setdefault("pads", [size // 2] * 2 * rank)
        return self.apply("Conv", weight / weight[0].size ** 0.5, bias, group=group, **attributes)

    def linear(self, feature_count):
        weight = self.trace.sample_weights(self.shape[-1], feature_count) / self.shape[-1] ** 0.5
        return self.apply("MatMul", weight) + self.trace.sample_weights(feature_count)

    def batch_norm(self):
        return self.apply("BatchNormalization", *self.trace.sample_weights(4, self.shape[1], low=0.5))

    def sample_per_channel(self):
        return self.trace.sample_weights(self.shape[1], *[1] * (len(self.shape) - 2))
