"""The model zoo against PyTorch, with random and with trained weights."""

import importlib
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from pyconv import models

from support.networks import assert_output_close, download_or_skip
from support.random_data import random_normal

# The model's name, its PyTorch reference, and an input shape. One model of each family runs at full size.
MODEL_CASES = {
    "lenet5": ("lenet5", lambda networks: networks.lenet5(), (3, 1, 32, 32)),
    "alexnet": ("alexnet", lambda networks: networks.alexnet(), (1, 3, 227, 227)),
    "torchvision's alexnet": (
        "alexnet",
        lambda networks: networks.alexnet((64, 192, 384, 256, 256), 2),
        (1, 3, 224, 224),
    ),
    "vgg16": ("vgg16", lambda networks: networks.vgg(3), (1, 3, 224, 224)),
    "vgg19": ("vgg19", lambda networks: networks.vgg(4), (1, 3, 64, 96)),
    "resnet18": ("resnet18", lambda networks: networks.resnet((2, 2, 2, 2)), (2, 3, 224, 224)),
    "resnet50": ("resnet50", lambda networks: networks.resnet((3, 4, 6, 3), 4), (1, 3, 97, 130)),
    "resnet152": ("resnet152", lambda networks: networks.resnet((3, 8, 36, 3), 4), (1, 3, 64, 64)),
    "nin": ("nin", lambda networks: networks.nin(), (1, 3, 224, 224)),
    "inception_v1": ("inception_v1", lambda networks: networks.inception_v1(), (1, 3, 224, 224)),
    "torchvision's googlenet": ("inception_v1", lambda networks: networks.inception_v1(3, 2), (2, 3, 100, 100)),
}
PARAMETER_COUNTS = {
    "lenet5": 61_706,
    "alexnet": 62_378_344,
    "vgg16": 138_357_544,
    "vgg19": 143_667_240,
    "resnet18": 11_689_512,
    "resnet50": 25_557_032,
    "resnet152": 60_192_808,
    "nin": 7_595_176,
    "inception_v1": 7_005_832,
}


@pytest.fixture
def torch_networks():
    pytest.importorskip("torch")
    return importlib.import_module("support.torch_networks")


@pytest.fixture
def save_file():
    return pytest.importorskip("safetensors.numpy").save_file


@pytest.mark.parametrize(("name", "build_reference", "shape"), MODEL_CASES.values(), ids=MODEL_CASES)
def test_matches_pytorch(torch_networks, name, build_reference, shape):
    torch_model = torch_networks.randomize_weights(build_reference(torch_networks))
    x = random_normal(shape)
    net = getattr(models, name)(torch_networks.get_weights(torch_model))
    assert_output_close(net(x), torch_networks.run_model(torch_model, x))
    assert net.parameter_count == sum(parameter.numel() for parameter in torch_model.parameters())


@pytest.mark.parametrize("name", models.__all__)
def test_parameter_count(name):
    assert getattr(models, name)().parameter_count == PARAMETER_COUNTS[name]


def test_summary_lists_each_layer():
    rows = [line.split() for line in models.lenet5().summary((1, 1, 32, 32)).splitlines()]
    assert ["features.0", "Conv", "(1,", "6,", "28,", "28)", "156", "117,600"] in rows
    assert ["features.5", "MaxPool", "(1,", "16,", "5,", "5)"] in rows
    assert ["classifier.0", "Gemm", "(1,", "120)", "48,120", "48,000"] in rows
    assert rows[-1] == ["Total", "61,706", "416,520"]


def test_random_weights_are_seeded_and_preserve_variance():
    x = random_normal((1, 3, 64, 64))
    y = models.resnet18(classes=7)(x)
    assert y.shape == (1, 7)
    assert 0.1 < y.std() < 100
    np.testing.assert_array_equal(models.resnet18(classes=7)(x), y)
    assert not np.allclose(models.resnet18(classes=7, seed=1)(x), y)


def test_wrong_input_shape_is_rejected_with_hint():
    net = models.nin()
    with pytest.raises(ValueError, match="channels-last"):
        net(random_normal((1, 224, 224, 3)))
    with pytest.raises(ValueError, match="add a batch axis"):
        net(random_normal((3, 224, 224)))
    with pytest.raises(ValueError, match=r"features\.0.*no window"):
        net(random_normal((1, 3, 8, 8)))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 0), ("float16", 1e-2)])
def test_weights_from_safetensors_file(save_file, tmp_path, dtype, tolerance):
    net = models.lenet5(seed=3)
    x = random_normal((2, 1, 32, 32))
    save_file({name: array.astype(dtype) for name, array in net.graph.constants.items()}, tmp_path / "w.safetensors")
    assert_output_close(models.lenet5(tmp_path / "w.safetensors")(x), net(x), tolerance)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"features.3.bias": None}, r"'features\.3\.bias' is missing from .*w\.safetensors"),
        ({"features.3.bias": np.zeros(9)}, r"'features\.3\.bias' must have shape \(16,\), but has \(9,\)"),
        ({"features.9.bias": np.zeros(9)}, r"are unused, such as 'features\.9\.bias'"),
    ],
)
def test_mismatched_weight_is_named(save_file, tmp_path, overrides, message):
    weights = models.lenet5().graph.constants | overrides
    save_file({name: array for name, array in weights.items() if array is not None}, tmp_path / "w.safetensors")
    with pytest.raises(ValueError, match=message):
        models.lenet5(str(tmp_path / "w.safetensors"))


def test_pickled_weights_are_rejected(save_file, tmp_path):
    (tmp_path / "w.pth").write_bytes(pickle.dumps(models.lenet5().graph.constants))
    with pytest.raises(ValueError, match="pickles are never read"):
        models.lenet5(tmp_path / "w.pth")
    with pytest.raises(FileNotFoundError, match="absent"):
        models.lenet5(tmp_path / "absent.safetensors")


def test_vgg_accepts_timm_weight_names():
    # One value for each weight identifies it, and takes no memory.
    constants = models.vgg16().graph.constants
    expected = {name: np.broadcast_to(array.flat[0], array.shape) for name, array in constants.items()}
    del constants
    timm_weights = {name: array for name, array in expected.items() if name.startswith("features")}
    for index, name, shape in (
        (0, "pre_logits.fc1", (512, 7, 7)),
        (3, "pre_logits.fc2", (4096, 1, 1)),
        (6, "head.fc", (4096,)),
    ):
        timm_weights[f"{name}.weight"] = expected[f"classifier.{index}.weight"].reshape(-1, *shape)
        timm_weights[f"{name}.bias"] = expected[f"classifier.{index}.bias"]
    loaded = models.vgg16(timm_weights).graph.constants
    assert loaded.keys() == expected.keys()
    for name, array in loaded.items():
        assert array.shape == expected[name].shape
        assert array[-1].flat[0] == expected[name].flat[0]


def test_inception_ignores_auxiliary_classifiers():
    weights = models.inception_v1().graph.constants | {"aux1.fc1.bias": np.zeros(1024)}
    assert models.inception_v1(weights).parameter_count == PARAMETER_COUNTS["inception_v1"]


@pytest.mark.parametrize(
    ("name", "depths", "expansion"), [("resnet18", (2, 2, 2, 2), 1), ("resnet50", (3, 4, 6, 3), 4)]
)
def test_trained_resnet_on_photos(torch_networks, name, depths, expansion):
    data = pytest.importorskip("skimage.data")
    transform = pytest.importorskip("skimage.transform")
    path = download_or_skip(f"timm/{name}.a1_in1k")
    labels = json.loads(Path(download_or_skip("microsoft/resnet-50", "config.json")).read_bytes())["id2label"]
    crops = (data.coffee()[:, 100:500], data.chelsea()[:, 75:375], data.astronaut())
    photos = np.stack([transform.resize(crop, (224, 224)) for crop in crops])
    x = ((photos - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).astype(np.float32).transpose(0, 3, 1, 2)
    torch_model = torch_networks.resnet(depths, expansion).eval()
    torch_model.load_state_dict(pytest.importorskip("safetensors.torch").load_file(path))

    logits = getattr(models, name)(f"hf:timm/{name}.a1_in1k")(x)
    for actual, expected in zip(logits, torch_networks.run_model(torch_model, x), strict=True):
        assert_output_close(actual, expected, 1e-4)
    assert labels[str(logits[0].argmax())] == "espresso"
