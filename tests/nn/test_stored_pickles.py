"""Pickles that release 0.1.0 wrote still load, and compute the same results. Never regenerate these files.

Each is a dictionary of an "object", an "input" and that release's "output".
"""

import pickle

import pytest

import pyconv
from pyconv import nn

from support.networks import assert_output_close
from support.paths import DATA_DIRECTORY

TOLERANCE = 2e-5  # Rounding differs between instruction sets.


def load_pickle(name):
    return pickle.loads((DATA_DIRECTORY / "pickles_0_1_0" / f"{name}.pkl").read_bytes())


def assert_matches_release(function, stored):
    actual = function(stored["input"])
    expected = stored["output"]
    pairs = zip(actual, expected, strict=True) if isinstance(expected, tuple) else [(actual, expected)]
    for actual_output, expected_output in pairs:
        assert actual_output.dtype == expected_output.dtype
        assert_output_close(actual_output, expected_output, TOLERANCE)


@pytest.mark.parametrize(
    ("name", "expected_type"),
    [
        ("conv1d", pyconv.Conv1d),
        ("conv2d", pyconv.Conv2d),
        ("conv3d", pyconv.Conv3d),
        ("dense", pyconv.Dense),
        ("network_from_layers", nn.Network),
        ("network_from_onnx", nn.Network),
    ],
)
def test_stored_layer_or_network(name, expected_type):
    stored = load_pickle(name)
    assert type(stored["object"]) is expected_type
    assert stored["object"].precision == "highest"
    assert_matches_release(stored["object"], stored)


def test_stored_layer_descriptions():
    """The file has every layer and block class of `pyconv.nn`. "network_from_layers" was built from it."""
    stored = load_pickle("nn_layers")
    graph = load_pickle("network_from_layers")["object"].graph
    weights = {name: array for name, array in graph.constants.items() if not name.startswith("constant ")}
    net = nn.build(stored["object"], weights)
    assert net.graph.nodes == graph.nodes
    assert_matches_release(net, stored)
