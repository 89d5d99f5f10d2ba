"""`pyconv classify` and `pyconv summary`."""

import numpy as np
import pytest

from pyconv import nn
from pyconv.cli import main

from support.networks import download_or_skip
from support.precision import CHANNEL_COUNT, assert_runs_at


@pytest.fixture
def run_command(capsys):
    def run(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        captured = capsys.readouterr()
        return (captured.err if status else captured.out).splitlines()

    return run


@pytest.fixture
def coffee():
    pytest.importorskip("PIL")
    download_or_skip("timm/resnet18.a1_in1k")
    download_or_skip("microsoft/resnet-50", "config.json")
    return pytest.importorskip("skimage.data").coffee()


def test_classify_prints_five_labels(run_command, coffee, tmp_path):
    pytest.importorskip("PIL.Image").fromarray(coffee).save(tmp_path / "coffee.jpg")
    lines = [line.split(None, 1) for line in run_command("classify", tmp_path / "coffee.jpg")]
    percentages = [float(percentage.removesuffix("%")) for percentage, _ in lines]
    assert len(lines) == 5
    assert lines[0][1] == "espresso"
    assert percentages == sorted(percentages, reverse=True)
    assert 50 < sum(percentages) <= 100.2


def test_classify_accepts_any_bit_depth_and_channel_count(run_command, coffee, tmp_path):
    def classify_pixels(pixels):
        np.save(tmp_path / "photo.npy", pixels)
        return run_command("classify", tmp_path / "photo.npy", "--weights", download_or_skip("timm/resnet18.a1_in1k"))[
            0
        ]

    opaque = np.dstack([coffee, np.full(coffee.shape[:2], 255, np.uint8)])
    expected = classify_pixels(coffee)
    for equivalent in (coffee.astype(np.uint16) * 257, coffee / 255, opaque):
        assert classify_pixels(equivalent) == expected
    assert classify_pixels(coffee[..., 1]) == classify_pixels(coffee[..., [1, 1, 1]])


@pytest.mark.parametrize(
    ("pixels", "message"),
    [(np.zeros((3, 9, 9)), "1 to 4 channels"), (np.full((9, 9), 255.0), "values from 0 to 1"), (None, "No such file")],
)
def test_classify_rejects_invalid_photo_before_download(run_command, tmp_path, pixels, message):
    pytest.importorskip("PIL")
    if pixels is not None:
        np.save(tmp_path / "photo.npy", pixels)
    (line,) = run_command("classify", tmp_path / "photo.npy", "--model", "vgg19", status=1)
    assert message in line


def test_download_error_is_one_line(run_command, tmp_path, monkeypatch):
    def raise_connection_error(*arguments):
        raise RuntimeError("the connection\nwas lost")

    pytest.importorskip("PIL")
    monkeypatch.setattr(pytest.importorskip("huggingface_hub"), "hf_hub_download", raise_connection_error)
    np.save(tmp_path / "photo.npy", np.zeros((9, 9)))
    (line,) = run_command("classify", tmp_path / "photo.npy", "--model", "resnet50", status=1)
    assert "'timm/resnet50.a1_in1k' from the Hugging Face hub: the connection was lost" in line


def test_summary_of_zoo_model(run_command):
    assert run_command("summary", "lenet5")[-1].split() == ["Total", "61,706", "416,520"]
    assert run_command("summary", "lenet5", "--shape", "10,1,32,32")[-1].endswith("4,165,200")
    assert run_command("summary", "lenet5", "--shape", "10x1x32x32")[-1].endswith("4,165,200")
    assert run_command("summary", "resnet18")[-1].split() == ["Total", "11,689,512", "1,814,073,344"]
    assert "neither a file nor one of alexnet" in run_command("summary", "resnet19", status=1)[0]


def test_summary_of_saved_network(run_command, tmp_path):
    nn.build(nn.Conv2d(3, 4, 3)).save(tmp_path / "net")
    assert "--shape" in run_command("summary", tmp_path / "net", status=1)[0]
    assert run_command("summary", tmp_path / "net", "--shape", "1,3,4,4")[-1].split() == ["Total", "112", "432"]


def test_summary_with_profile(run_command):
    lines = run_command("summary", "lenet5", "--profile", "--shape", "2,1,32,32")
    assert lines[0].split()[-3:] == ["ms", "Share", "GFLOP/s"]
    assert "Conv+Relu" in lines[2]
    assert "(2, 1, 32, 32)" in lines[2]
    (error,) = run_command("summary", "lenet5", "--profile", "--shape", "1,2", "--shape", "3,4", status=1)
    assert "one --shape for each of ['x'], but got 2" in error


def test_summary_of_onnx_file(run_command):
    path = f"{pytest.importorskip('onnx').__path__[0]}/backend/test/data/light/light_vgg19.onnx"
    assert run_command("summary", path)[-1].split()[:2] == ["Total", "143,667,240"]


def test_summary_with_profile_honors_precision(run_command, tmp_path):
    nn.build(nn.Conv2d(CHANNEL_COUNT, CHANNEL_COUNT, 1), input_shape=(1, CHANNEL_COUNT, 12, 16)).save(tmp_path / "net")
    with assert_runs_at("highest"):
        run_command("summary", tmp_path / "net", "--profile")
    with assert_runs_at("high"):
        run_command("summary", tmp_path / "net", "--profile", "--precision", "high")


def test_classify_honors_precision(run_command, coffee, tmp_path):
    np.save(tmp_path / "photo.npy", coffee)
    with assert_runs_at("high"):
        assert "espresso" in run_command("classify", tmp_path / "photo.npy", "--precision", "high")[0]
