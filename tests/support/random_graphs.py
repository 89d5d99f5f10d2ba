"""Seeded random graphs, with the expected float64 value of every node."""

import numpy as np

from pyconv import nn

from support import reference
from support.random_data import random_normal


class RandomGraph:
    """Each `add_*` method appends nodes that read the value `name`, and returns the name of their output.

    Any value may have several consumers, which restricts fusion and buffer reuse.
    """

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.x = random_normal((self.choose([1, 2]), self.choose([3, 8]), 6, 5), seed=seed)
        self.nodes = []
        self.constants = {}
        self.values = {"x": self.x.astype(np.float64)}
        generators = [self.add_conv] * 4 + [self.add_activation, self.add_binary, self.add_concat] * 2
        generators += [self.add_affine, self.add_batch_norm, self.add_silu, self.add_pad, self.add_pool]
        generators += [self.add_view, self.add_reshape, self.add_conv_transpose]
        name = "x"
        for _ in range(14):
            generator = self.choose(generators)
            name = generator(name if self.rng.random() < 0.7 else self.choose(list(self.values)))
        self.outputs = (self.choose(list(self.values)), name, self.add_dense(self.choose([name, *self.values])))

    def build_network(self):
        return nn.Network(nn.Graph((nn.Input("x"),), tuple(self.nodes), self.outputs, self.constants))

    def choose(self, options):
        return options[self.rng.integers(len(options))]

    def sample_weights(self, *shape, low=-1):
        return self.rng.uniform(low, 1, shape).astype(np.float32)

    def add_constant(self, value):
        name = f"c{len(self.constants)}"
        self.constants[name] = np.asarray(value)
        return name

    def add_node(self, op, expected, *inputs, **attributes):
        """An input that is not a name becomes a constant."""
        name = f"v{len(self.nodes)}"
        inputs = tuple(item if isinstance(item, str) else self.add_constant(item) for item in inputs)
        self.nodes.append(nn.Node(op, inputs, (name,), attributes))
        self.values[name] = expected
        return name

    def add_conv(self, name):
        x = self.values[name]
        in_channels = x.shape[1]
        size = self.choose([1, 3])
        padding = self.choose([0, size // 2, size // 2]) if min(x.shape[2:]) >= size else 1
        out_channels = self.choose([in_channels, in_channels, 4, 9])
        weight = self.sample_weights(out_channels, in_channels, size, size) / size / in_channels**0.5
        optional_bias = [self.sample_weights(out_channels)] * self.choose([0, 1])
        expected = reference.conv(x, weight, *optional_bias, padding=padding)
        return self.add_node("Conv", expected, name, weight, *optional_bias, pads=[padding] * 4)

    def add_conv_transpose(self, name):
        x = self.values[name]
        groups = self.choose([1, x.shape[1]])
        weight = self.sample_weights(x.shape[1], 2, 2, 1) / x.shape[1] ** 0.5
        expected = reference.conv_transpose(x, weight, groups=groups)
        return self.add_node("ConvTranspose", expected, name, weight, group=groups)

    def add_activation(self, name):
        x = self.values[name]
        upper = self.choose([0.5, 6])
        generators = [
            lambda: self.add_node("Relu", np.maximum(x, 0), name),
            lambda: self.add_node("Tanh", np.tanh(x), name),
            lambda: self.add_node("Clip", np.clip(x, 0, upper), name, np.float32(0), np.float32(upper)),
            lambda: self.add_node("LeakyRelu", np.maximum(x, 0.1 * x), name, alpha=0.1),
        ]
        return self.choose(generators)()

    def add_silu(self, name):
        gate = self.add_node("Sigmoid", reference.sigmoid(self.values[name]), name)
        return self.add_node("Mul", self.values[name] * self.values[gate], name, gate)

    def add_affine(self, name):
        x = self.values[name]
        shape = self.choose([(), (x.shape[1], 1, 1), (1, x.shape[1], 1, 1), x.shape[-1:]])
        operand = self.sample_weights(*shape, low=0.5)
        variants = [
            ("Add", x + operand, operand, name),
            ("Mul", x * operand, name, operand),
            ("Sub", operand - x, operand, name),
            ("Div", x / operand, name, operand),
        ]
        return self.add_node(*self.choose(variants))

    def add_batch_norm(self, name):
        x = self.values[name]
        operands = self.sample_weights(4, x.shape[1], low=0.5)
        scale, bias, mean, variance = operands.reshape(4, -1, *[1] * (x.ndim - 2))
        expected = (x - mean) / np.sqrt(variance + 1e-5) * scale + bias
        return self.add_node("BatchNormalization", expected, name, *operands)

    def add_binary(self, name):
        x = self.values[name]
        candidates = [other for other, y in self.values.items() if y.shape in (x.shape, (*x.shape[:2], 1, 1))]
        names = self.rng.permutation([name, self.choose(candidates)]).tolist()
        op, function = self.choose([("Add", np.add), ("Add", np.add), ("Sum", np.add), ("Sub", np.subtract)])
        return self.add_node(op, function(*map(self.values.get, names)), *names)

    def add_concat(self, name):
        axis = self.choose([1, 1, 1, 2])
        other_sizes = {other: np.delete(y.shape, axis).tolist() for other, y in self.values.items()}
        candidates = [other for other, sizes in other_sizes.items() if sizes == other_sizes[name]]
        names = [name, *[self.choose(candidates) for _ in range(self.choose([1, 2]))]]
        expected = np.concatenate([self.values[other] for other in names], axis)
        return self.add_node("Concat", expected, *names, axis=axis)

    def add_pad(self, name):
        x = self.values[name]
        mode = self.choose(["constant", "edge", "wrap", *["reflect"] * (min(x.shape[2:]) > 1)])
        pads = np.array([0, 0, 1, 0, 0, 0, 1, 1])
        fill_value = np.float32(self.choose([0, 1]))
        options = {"constant_values": fill_value} if mode == "constant" else {}
        expected = np.pad(x, pads.reshape(2, 4).T, mode, **options)
        return self.add_node("Pad", expected, name, pads, fill_value, mode=mode)

    def add_pool(self, name):
        x = self.values[name]
        if self.choose([False, True]):
            return self.add_node("GlobalAveragePool", x.mean((2, 3), keepdims=True), name)
        expected = reference.max_pool(x, 3, stride=1, padding=1)
        return self.add_node("MaxPool", expected, name, kernel_shape=[3, 3], pads=[1] * 4)

    def add_view(self, name):
        x = self.values[name]
        generators = [
            lambda: self.add_node("Identity", x, name),
            lambda: self.add_node("Transpose", x.swapaxes(2, 3), name, perm=[0, 1, 3, 2]),
            lambda: self.add_node("Slice", x[:, :, ::-1], name, [-1], [-999], [2], [-1]),
            lambda: self.add_node("Slice", x[:, -3:], name, [-3], [999], [1]),
        ]
        return self.choose(generators)()

    def add_reshape(self, name):
        x = self.values[name]
        shape = (x.shape[0], x.shape[2], x.shape[1], x.shape[3])
        return self.add_node("Reshape", x.reshape(shape), name, shape)

    def add_dense(self, name):
        rows = self.values[name].reshape(len(self.x), -1)
        weight = self.sample_weights(5, rows.shape[1]) / rows.shape[1] ** 0.5
        bias = self.sample_weights(5)
        name = self.add_node("Flatten", rows, name)
        if self.choose([False, True]):
            expected = 2 * rows @ weight.T + bias / 2
            name = self.add_node("Gemm", expected, name, weight, bias, transB=1, alpha=2.0, beta=0.5)
        else:
            name = self.add_node("MatMul", rows @ weight.T, name, weight.T)
        return self.add_activation(self.add_batch_norm(name))
