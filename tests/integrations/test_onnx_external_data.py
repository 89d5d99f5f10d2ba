"""External data: symbolic links, the Hugging Face cache's layout, and confinement to the model's directory."""

import os

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")

import pyconv.onnx  # noqa: E402

from support.onnx_models import parse_model_text  # noqa: E402

WEIGHT = np.float32([5, 7])


def write_file(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def create_link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))
    return path


def write_model(path, location, **bounds):
    """Writes a model whose initializer, and whose constant in a function, are both external."""
    text = """g (float[2] x) => (y) { c = custom.F() y = Sum(x, w, c) }
        <domain: "custom", opset_import: ["": 22]> F () => (c) { c = Constant<value = float[2] {0, 0}>() }"""
    model = parse_model_text(text, w=WEIGHT)
    tensor = model.graph.initializer[0]
    onnx.external_data_helper.set_external_data(tensor, str(location), **bounds)
    tensor.ClearField("raw_data")
    model.functions[0].node[0].attribute[0].t.CopyFrom(tensor)
    return write_file(path, model.SerializeToString())


def assert_weight_is_loaded(model_path):
    np.testing.assert_array_equal(pyconv.onnx.load(model_path)([0, 0]), 2 * WEIGHT)


@pytest.mark.parametrize("shared_blobs", [(), ("data",), ("model",), ("model", "data")], ids=str)
@pytest.mark.parametrize("location", ["model.data", "weights/model.data"])
def test_hub_cache_layout(tmp_path, monkeypatch, location, shared_blobs):
    repository = tmp_path / "models--owner--name"
    blobs = {name: repository / "blobs" / name for name in ("model", "data")}
    write_model(blobs["model"], location, offset=4, length=8)
    write_file(blobs["data"], bytes(4) + WEIGHT.tobytes() + bytes(4))
    for name in shared_blobs:
        shared_path = write_file(tmp_path / "blobs" / name[:2] / name, blobs[name].read_bytes())
        blobs[name].unlink()
        create_link(blobs[name], shared_path)
    snapshot = repository / "snapshots" / "revision" / "onnx"
    create_link(snapshot / location, blobs["data"])
    assert_weight_is_loaded(create_link(snapshot / "model.onnx", blobs["model"]))
    monkeypatch.chdir(snapshot)
    assert_weight_is_loaded("model.onnx")


def test_links_within_model_directory(tmp_path):
    write_model(tmp_path / "real" / "model.onnx", "model.data")
    create_link(tmp_path / "real" / "model.data", write_file(tmp_path / "real" / "v2" / "data", WEIGHT.tobytes()))
    assert_weight_is_loaded(create_link(tmp_path / "alias", tmp_path / "real") / "model.onnx")


@pytest.mark.parametrize("is_model_linked", [False, True])
@pytest.mark.parametrize("location", ["../model-other/data", "absolute", "file_link", "directory_link/data"])
def test_data_outside_model_directory_is_rejected(tmp_path, location, is_model_linked):
    outside = write_file(tmp_path / "model-other" / "data", WEIGHT.tobytes())
    model_path = tmp_path / "model" / "model.onnx"
    create_link(model_path.with_name("file_link"), outside)
    create_link(model_path.with_name("directory_link"), outside.parent)
    location = outside if location == "absolute" else location
    if is_model_linked:
        create_link(model_path, write_model(tmp_path / "blobs" / "model", location))
    else:
        write_model(model_path, location)
    with pytest.raises(ValueError, match="inside the model's directory"):
        pyconv.onnx.load(model_path)


@pytest.mark.parametrize(("location", "bounds"), [("data", {"length": 12}), ("data", {"offset": 9}), (".", {})])
def test_unreadable_data_is_rejected(tmp_path, location, bounds):
    write_file(tmp_path / "data", WEIGHT.tobytes())
    with pytest.raises(ValueError, match="cannot read the external data"):
        pyconv.onnx.load(write_model(tmp_path / "model.onnx", location, **bounds))
