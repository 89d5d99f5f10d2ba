"""`nn.Network`: its inputs, outputs, concurrency and memory."""

import gc
import pickle
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from pyconv import nn

from support.networks import assert_output_close, copy_channels_last
from support.random_data import random_normal


@pytest.fixture
def net():
    body = (nn.ConvBlock(3, 8, 3), nn.ResidualBlock(8, 8), nn.InceptionBlock(8, 4, 4, 4, 4, 4, 4))
    return nn.build(nn.Sequential(*body, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Dense(64, 5)))


def test_results_do_not_depend_on_earlier_input_shapes(net):
    inputs = [random_normal((index % 3, 3, 5 + index, 30 - index)) for index in range(24)]
    results = [net(x) for x in inputs]
    snapshots = [y.copy() for y in results]
    for x, y, snapshot in reversed(list(zip(inputs, results, snapshots, strict=True))):
        np.testing.assert_array_equal(net(x), snapshot)
        np.testing.assert_array_equal(nn.Network(net.graph)(x), snapshot)
        np.testing.assert_array_equal(y, snapshot)
        assert y.shape == (len(x), 5)


def test_outputs_are_new_contiguous_arrays():
    nodes = (nn.Node("Relu", ("x",), ("y",)), nn.Node("Transpose", ("y",), ("t",)))
    net = nn.Network(nn.Graph((nn.Input("x"),), nodes, ("x", "y", "y", "t", "c"), {"c": np.ones(3)}))
    x = copy_channels_last(random_normal((2, 8, 3, 4)))
    outputs = net(x)
    assert all(y.flags.owndata and y.flags.c_contiguous and y.flags.writeable for y in outputs)
    assert len(set(map(id, outputs))) == 5
    for y, expected in zip(outputs, (x, x.clip(0), x.clip(0), x.clip(0).T, np.ones(3)), strict=True):
        np.testing.assert_array_equal(y, expected)


def test_accepts_any_array_like_input(net):
    x = np.abs(random_normal((2, 3, 8, 9)) * 20).round()

    class DLPackTensor:
        def __dlpack__(self, **options):
            return x.__dlpack__(**options)

        def __dlpack_device__(self):
            return x.__dlpack_device__()

    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    strided = np.repeat(x, 2, 3)[..., ::2]
    converted = (x.tolist(), x.astype(">f8"), x.astype(np.uint8), np.asfortranarray(x))
    for equivalent in (*converted, unaligned, strided, DLPackTensor()):
        assert_output_close(net(equivalent), net(x), 2e-5)
    for invalid in (x.astype(complex), np.ma.masked_array(x)):
        with pytest.raises(TypeError):
            net(invalid)
    with pytest.raises(TypeError, match=r"one input for each of \['x'\], but got 2"):
        net(x, x)


def test_concurrent_calls_match_serial_calls(net):
    inputs = [random_normal((1, 3, 20 + seed % 3, 20), seed=seed) for seed in range(120)]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(net, inputs))
    np.testing.assert_array_equal(results, [net(x) for x in inputs])


def test_pickle_round_trip(net):
    x = random_normal((1, 3, 8, 8))
    y = net(x)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(net))(x), y)


@pytest.fixture
def measure_retained_bytes():
    """Counts only what `pyconv.nn` allocated. The core's plan cache has its own bound and its own test."""

    def measure():
        gc.collect()
        snapshot = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, f"{nn.__path__[0]}/*")])
        return sum(trace.size for trace in snapshot.traces)

    tracemalloc.start()
    yield measure
    tracemalloc.stop()


def test_memory_is_bounded_across_input_shapes(measure_retained_bytes):
    net = nn.build(nn.Sequential(nn.Conv2d(3, 8, 3), nn.MaxPool2d(2), nn.Upsample(2)))
    retained_bytes = []
    for heights in (range(300, 250, -1), range(250, 50, -1)):
        for height in heights:
            net(np.zeros((1, 3, height, 40), np.float32))
        retained_bytes.append(measure_retained_bytes())
    assert 300_000 < retained_bytes[1] < 1.05 * retained_bytes[0]  # The lower bound shows that the arena is counted.


def test_prepared_layer_and_graph_share_weights():
    net = nn.build(nn.Dense(1000, 1000))
    original = weakref.ref(net.graph.constants["weight"].base)
    expected = net.graph.constants["weight"].copy()
    net(np.zeros((1, 1000)))
    assert original() is None
    np.testing.assert_array_equal(net.graph.constants["weight"], expected)


def test_network_retains_no_arguments_and_has_no_reference_cycle():
    net = nn.build(nn.Conv2d(3, 8, 3))
    x = random_normal((1, 3, 8, 8)).copy()
    y = net(x)
    references = [weakref.ref(item) for item in (x, y, net)]
    del x, y
    assert [reference() is None for reference in references] == [True, True, False]
    del net
    assert references[2]() is None


@pytest.mark.parametrize(
    ("nodes", "outputs", "message"),
    [
        (
            [nn.Node("Relu", ("z",), ("y",))],
            ("y",),
            "reads 'z', which is not an input, a constant or an earlier output",
        ),
        ([nn.Node("Relu", ("x",), ("x",))], ("x",), "defines 'x' twice"),
        ([], ("y",), "output 'y' is undefined"),
        ([], (), "no outputs"),
    ],
)
def test_malformed_graph_is_rejected(nodes, outputs, message):
    with pytest.raises(ValueError, match=message):
        nn.Network(nn.Graph((nn.Input("x"),), tuple(nodes), outputs))


def test_unknown_input_dtype_is_rejected():
    with pytest.raises(ValueError, match="'x' has type 'float7'"):
        nn.Network(nn.Graph((nn.Input("x", dtype="float7"),), (), ("x",)))


def test_network_copies_mutable_graph_fields():
    shape = [None, 3]
    permutation = [1, 0]
    node = nn.Node("Transpose", ["x"], ["y"], {"perm": permutation})
    graph = nn.Graph([nn.Input("x", shape)], [node], ["y"])
    net = nn.Network(graph)
    shape[1] = 4
    permutation.reverse()
    assert node.attributes == {"perm": [1, 0]}
    node.attributes["perm"].reverse()
    graph.inputs.clear()
    graph.outputs[0] = "x"
    assert net(np.zeros((2, 3))).shape == (3, 2)


@pytest.mark.parametrize("container", [list, np.array])
def test_layers_copy_mutable_options(container):
    sizes = container([2, 2])
    pool = nn.Op("MaxPool", kernel_shape=sizes)
    layers = [nn.Conv2d(1, 1, sizes), nn.ConvTranspose2d(1, 1, 1, sizes), nn.AvgPool2d(sizes), pool]
    layers.append(nn.AdaptiveAvgPool2d(sizes))
    sizes[0] = 3
    assert [nn.build(layer)(np.zeros((1, 1, 6, 6))).shape[2] for layer in layers] == [5, 11, 3, 5, 2]
