"""`net.save` and `pyconv.nn.load`."""

import copy
import inspect
import io
import json
import os
import zipfile
from contextlib import suppress

import numpy as np
import pytest

from pyconv import nn
from pyconv.nn._ops import OPERATORS
from pyconv.nn._serialization import _FLOAT_ATTRIBUTES, _LIST_ATTRIBUTES, _STRING_ATTRIBUTES

from support import reference
from support.networks import assert_output_close
from support.paths import DATA_DIRECTORY
from support.random_data import random_normal
from support.subprocesses import run_python

VERSION_1_PATH = DATA_DIRECTORY / "network_v1.npz"  # Written by the first release: never regenerate it.
X = random_normal((2, 3, 6, 6))


@pytest.fixture
def net():
    return nn.build(nn.Sequential(nn.ResidualBlock(3, 8), nn.Upsample(2), nn.Conv2d(8, 2, 3), nn.ReLU6()))


def test_round_trip_after_running(net, tmp_path):
    y = net(X)
    net.save(tmp_path / "exact name")
    assert os.listdir(tmp_path) == ["exact name"]
    loaded = nn.load(tmp_path / "exact name")
    np.testing.assert_array_equal(loaded(X), y)
    assert loaded.summary(X.shape) == net.summary(X.shape)


def test_file_has_unpacked_weights_and_format_version(tmp_path):
    weights = {"weight": random_normal((8, 3, 3, 3)), "bias": random_normal(8)}
    net = nn.build(nn.Conv2d(3, 8, 3), weights)
    net(X)
    net.save(tmp_path / "net.npz")
    with np.load(tmp_path / "net.npz", allow_pickle=False) as file:
        assert file["pyconv_format"] == 1
        names = json.loads(file["graph"].tobytes())["constants"]
        for name, array in weights.items():
            np.testing.assert_array_equal(file[f"constant_{names.index(name)}"], array, strict=True)


def test_loads_format_version_1():
    net = nn.load(VERSION_1_PATH)
    weights = net.graph.constants
    np.testing.assert_array_equal(weights["conv.weight"].ravel(), np.arange(-27, 27) / 32)
    y = reference.conv(X, weights["conv.weight"], weights["conv.bias"], padding=1)
    scale, bias, mean, variance = (
        weights[f"bn.{name}"][:, None, None] for name in ("weight", "bias", "running_mean", "running_var")
    )
    y = reference.max_pool(np.maximum((y - mean) / np.sqrt(variance + 1e-5) * scale + bias, 0), 2)
    assert_output_close(net(X), y.reshape(2, -1) @ weights["fc.weight"].T + weights["fc.bias"], 2e-5)


def test_loading_needs_only_numpy():
    run_python(f"""
        import sys
        import numpy
        initial_modules = set(sys.modules)
        import pyconv
        assert pyconv.nn.load({str(VERSION_1_PATH)!r})(numpy.ones((1, 3, 6, 6))).shape == (1, 4)
        added = {{name.partition(".")[0] for name in set(sys.modules) - initial_modules}} - sys.stdlib_module_names
        assert {{name for name in added if "cython" not in name}} <= {{"pyconv", "numpy"}}, added
    """)


def write_modified_network(path, **entries):
    with np.load(VERSION_1_PATH) as file:
        np.savez(path, **{**file, **entries})
    return path


def test_newer_format_version_is_rejected(tmp_path):
    with pytest.raises(ValueError, match=r"format version 2, newer than .* upgrade pyconv"):
        nn.load(write_modified_network(tmp_path / "net.npz", pyconv_format=2, graph=0))


def test_other_files_are_rejected(tmp_path):
    np.savez(tmp_path / "other.npz", a=1)
    for path in (
        tmp_path / "other.npz",
        write_modified_network(tmp_path / "pickle.npz", constant_0=np.array([{}])),
        __file__,
    ):
        with pytest.raises(ValueError, match="is damaged, or is not a saved pyconv network"):
            nn.load(path)
    with pytest.raises(FileNotFoundError):
        nn.load(tmp_path / "absent.npz")


def read_description():
    with np.load(VERSION_1_PATH) as file:
        return json.loads(file["graph"].tobytes())


def load_description(path, description):
    return nn.load(write_modified_network(path, graph=np.frombuffer(json.dumps(description).encode(), np.uint8)))


def list_fields(container):
    """Yields the container and the key of every field in a JSON document."""
    for key in container if isinstance(container, dict) else range(len(container)):
        yield container, key
        if isinstance(container[key], dict | list):
            yield from list_fields(container[key])


@pytest.mark.parametrize("value", [None, True, -1, 1.5, 10**30, "", "x", [], [None], [[1]], {}, {"x": 1}], ids=repr)
def test_any_field_value_works_or_raises_value_error(value, tmp_path):
    description = read_description()
    for container, key in list_fields(description):
        original = container[key]
        container[key] = copy.deepcopy(value)
        with suppress(ValueError):
            load_description(tmp_path / "net.npz", description)(X)
        container[key] = original


@pytest.mark.parametrize(
    ("section", "key", "value", "message"),
    [
        ("inputs", "dtype", None, "'dtype' is None, expected str"),
        ("inputs", "dtype", "float33", "float33"),
        ("inputs", "shape", "1366", "'shape' is '1366'"),
        ("inputs", "shape", [1, -3], "non-negative"),
        ("nodes", "inputs", "x", "'inputs' is 'x', expected list"),
        ("nodes", "outputs", [], "no outputs"),
        ("nodes", "attributes", [], "expected dict"),
        ("nodes", "attributes", {"group": None}, "'group' is None"),
        ("nodes", "attributes", {"strides": ["1", "1"]}, "an item of 'strides'"),
        ("nodes", "attributes", {"auto_pad": 0}, "'auto_pad' is 0"),
    ],
)
def test_malformed_field_is_rejected_on_load(section, key, value, message, tmp_path):
    description = read_description()
    description[section][0][key] = value
    with pytest.raises(ValueError, match=f"is damaged.*{message}"):
        load_description(tmp_path / "net.npz", description)


def test_attribute_types_match_operator_signatures():
    for operator in OPERATORS.values():
        for name, parameter in inspect.signature(operator.function).parameters.items():
            if name in operator.attribute_names:
                annotation = str(parameter.annotation)
                assert (name in _LIST_ATTRIBUTES) == ("Sequence" in annotation), name
                assert (name in _FLOAT_ATTRIBUTES) == ("float" in annotation), name
                assert (name in _STRING_ATTRIBUTES) == ("str" in annotation or "Literal" in annotation), name


@pytest.mark.parametrize("version", [0, -1, 1.5, "1", [1, 1], np.nan])
def test_invalid_format_version_is_rejected(version, tmp_path):
    with pytest.raises(ValueError, match="expected a positive integer"):
        nn.load(write_modified_network(tmp_path / "net.npz", pyconv_format=version))


def test_oversized_shape_is_rejected_before_allocation(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<i8", "fortran_order": False, "shape": (2**50,)})
    with zipfile.ZipFile(tmp_path / "net.npz", "w") as archive:
        archive.writestr("pyconv_format.npy", header.getvalue())
    with pytest.raises(ValueError, match="does not match its shape"):
        nn.load(tmp_path / "net.npz")


def test_corruption_is_detected_or_harmless(tmp_path):
    data = VERSION_1_PATH.read_bytes()
    path = tmp_path / "net.npz"
    expected = nn.load(VERSION_1_PATH)(X)
    messages = []
    for offset in range(0, len(data), 7):
        truncated = data[:offset]
        bit_flipped = truncated + bytes([data[offset] ^ 1]) + data[offset + 1 :]
        for corrupted in (truncated, bit_flipped):
            path.write_bytes(corrupted)
            try:
                net = nn.load(path)
            except ValueError as error:
                messages.append(str(error))
            else:  # The bit is in a timestamp or another unused field of the archive.
                np.testing.assert_array_equal(net(X), expected)
    assert len(messages) > len(data) / 7 * 1.7
    assert all("is damaged" in message for message in messages)


def test_corrupt_shape_of_large_weight_is_detected(tmp_path):
    path = tmp_path / "net.npz"
    nn.build(nn.Dense(100, 900, bias=False)).save(path)
    path.write_bytes(path.read_bytes().replace(b"(900, 100)", b"(100, 100)"))
    with pytest.raises(ValueError, match="is damaged"):
        nn.load(path)


def test_failed_save_keeps_existing_file(net, tmp_path, monkeypatch):
    path = tmp_path / "net.npz"
    path.write_bytes(b"old")

    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", raise_disk_full)
        with pytest.raises(OSError, match=r"No space left.*net\.npz"):
            net.save(path)
    assert (os.listdir(tmp_path), path.read_bytes()) == (["net.npz"], b"old")
    path.chmod(0o600)
    net.save(path)
    assert zipfile.is_zipfile(path)
    assert path.stat().st_mode & 0o777 == 0o600
