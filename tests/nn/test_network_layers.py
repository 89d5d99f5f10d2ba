"""Networks built from `pyconv.nn`'s layers."""

import numpy as np
import pytest

from pyconv import nn

from support.networks import assert_output_close
from support.random_data import random_normal

# Each layer, with the name and arguments of its PyTorch equivalent.
LAYERS = [
    (nn.Conv2d(8, 12, (3, 2), (2, 1), (1, 2), 2, 4), "Conv2d", (8, 12, (3, 2), (2, 1), (1, 2), 2, 4)),
    (nn.Conv2d(8, 3, 3, padding="same", bias=False), "Conv2d", (8, 3, 3, 1, "same", 1, 1, False)),
    (nn.ConvTranspose2d(8, 6, 3, 2, 1, 1, 2), "ConvTranspose2d", (8, 6, 3, 2, 1, 1, 2)),
    (nn.BatchNorm(8, 0.1), "BatchNorm2d", (8, 0.1)),
    (nn.Dense(11, 5), "Linear", (11, 5)),
    (nn.MaxPool2d(2, ceil_mode=True), "MaxPool2d", (2, None, 0, 1, False, True)),
    (nn.AvgPool2d(3, 2, 1, ceil_mode=True), "AvgPool2d", (3, 2, 1, True)),
    (nn.AdaptiveAvgPool2d((3, 4)), "AdaptiveAvgPool2d", ((3, 4),)),
    (nn.Upsample(2), "Upsample", (None, 2)),
    (nn.Upsample(1.7, "bilinear"), "Upsample", (None, 1.7, "bilinear")),
    (nn.Upsample(3, "bicubic"), "Upsample", (None, 3, "bicubic")),
    (nn.Op("LeakyRelu", alpha=0.2), "LeakyReLU", (0.2,)),
    (nn.Op("LRN", size=5, alpha=0.5), "LocalResponseNorm", (5, 0.5)),
    (nn.Softmax(), "Softmax", (1,)),
    *[(getattr(nn, name)(), name, ()) for name in ("ReLU", "ReLU6", "Sigmoid", "SiLU", "Tanh", "Flatten", "Identity")],
]


@pytest.mark.parametrize(("layer", "name", "arguments"), LAYERS, ids=[name for _, name, _ in LAYERS])
def test_layer_matches_pytorch(layer, name, arguments):
    torch = pytest.importorskip("torch")
    from support.torch_networks import get_weights, randomize_weights, run_model

    torch_layer = randomize_weights(getattr(torch.nn, name)(*arguments))
    x = 4 * random_normal((2, 8, 10, 11))
    assert_output_close(nn.build(layer, get_weights(torch_layer))(x), run_model(torch_layer, x), 2e-5)


def count_multiplications(layer, shape):
    return int(nn.build(layer).summary(shape).split()[-1].replace(",", ""))


def test_summary_counts_multiplications():
    assert count_multiplications(nn.Conv2d(192, 32, 5, padding="same"), (1, 192, 28, 28)) == 120_422_400
    assert count_multiplications(nn.Bottleneck(192, 16, 32, 5), (1, 192, 28, 28)) == 12_443_648
    assert count_multiplications(nn.ConvTranspose2d(4, 6, 2, 2), (1, 4, 5, 5)) == 4 * 6 * 2 * 2 * 5 * 5


def test_custom_layer():
    class Gated(nn.Layer):
        def __call__(self, scope, x):
            gate = scope.node("Sigmoid", scope.node("Mul", x, scope.weight("gain", (3, 1, 1), mean=1, spread=0.5)))
            return scope.node("Add", scope.node("Mul", x, gate), scope.constant(np.float32(1)))

    net = nn.build(nn.Sequential(gated=Gated()))
    x = random_normal((2, 3, 4, 5))
    assert net.parameter_count == 3
    assert_output_close(net(x), x / (1 + np.exp(-x * net.graph.constants["gated.gain"])) + 1, 1e-6)


def test_weights_are_copied_and_read_only():
    weights = {"weight": np.ones((2, 3), np.float32), "bias": np.zeros(2, np.float32)}
    net = nn.build(nn.Dense(3, 2), weights)
    weights["weight"][:] = 5
    np.testing.assert_array_equal(net([[1, 2, 3]]), [[6, 6]])
    assert not any(array.flags.writeable for array in net.graph.constants.values())


@pytest.mark.parametrize(
    ("make_layer", "error", "message"),
    [
        (lambda: nn.Sequential(nn.ReLU), TypeError, "layer 0 must be an instance"),
        (lambda: nn.Conv2d(3, 4, 3, groups=2), ValueError, "groups=2 must divide"),
        (lambda: nn.Conv2d(3, 4, (3, 3, 3)), ValueError, r"kernel_size is \(3, 3, 3\), expected an int or a pair"),
        (lambda: nn.Conv2d(3, 4, 3, padding="full"), ValueError, "padding is 'full', expected"),
        (lambda: nn.Dense(0, 4), ValueError, "weight of shape"),
        (lambda: nn.Upsample(2, "area"), ValueError, "mode is 'area', expected one of"),
        (lambda: nn.Op("Tan"), ValueError, "unsupported operators: Tan"),
        (lambda: nn.Op("Relu", slope=1), ValueError, "unsupported attribute 'slope'"),
        (lambda: nn.Op("Add"), ValueError, "Add node 'add' is malformed"),
    ],
)
def test_build_rejects_invalid_layer(make_layer, error, message):
    with pytest.raises(error, match=message):
        nn.build(make_layer())


def test_channel_mismatch_names_the_layer():
    net = nn.build(nn.Sequential(first=nn.Conv2d(3, 4, 1), second=nn.Conv2d(5, 4, 1)))
    with pytest.raises(ValueError, match=r"'second'.*expects 5 input channels.*\(1, 4, 2, 2\)"):
        net(random_normal((1, 3, 2, 2)))
