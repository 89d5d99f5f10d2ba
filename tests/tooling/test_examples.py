"""A short run of each script in examples/, as a user starts it."""

import re
import runpy
import subprocess
import sys

import numpy as np
import pytest

import pyconv

from support.paths import REPOSITORY_ROOT

EXAMPLES_DIRECTORY = REPOSITORY_ROOT / "examples"


@pytest.fixture
def run_example(tmp_path, monkeypatch, capsys):
    def run_script(name, *arguments):
        """Runs the script in `tmp_path`, and returns its captured output."""
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES_DIRECTORY / name), run_name="__main__")
        return capsys.readouterr()

    return run_script


@pytest.fixture
def read_image():
    return pytest.importorskip("matplotlib.image").imread


def parse_first_number(text):
    return float(re.search(r": ([-+.\de]+)", text)[1])


def test_demo_checks_result_and_saves_plot(run_example, read_image, tmp_path):
    pytest.importorskip("skimage")
    plot_path = tmp_path / "new directory" / "demo.png"
    output = run_example("demo.py", "--output", str(plot_path))
    for text in (pyconv.info()["isa"], "thread", "(1, 64, 256, 256)", "error against NumPy", "NumPy im2col"):
        assert text in output.out
    assert read_image(plot_path)[..., :3].std() > 0.1


def test_learn_edge_detector_converges_to_sobel(run_example, read_image, tmp_path):
    pytest.importorskip("skimage")
    pytest.importorskip("tqdm")
    output = run_example("learn_edge_detector.py", "--steps", "220")
    assert "100%" in output.err  # The progress bar.
    assert read_image(tmp_path / "output" / "edge_detector.png").std() > 0.1
    assert parse_first_number(output.out) < 1e-3


def test_train_lenet5_reaches_90_percent_accuracy(run_example, read_image, tmp_path):
    pytest.importorskip("mlxtend")
    pytest.importorskip("tqdm")
    output = run_example("train_lenet5.py", "--epochs", "2")
    assert "100%" in output.err
    assert read_image(tmp_path / "output" / "lenet5.png").std() > 0.1
    assert parse_first_number(output.out) > 90


def test_filter_zarr_matches_laplace(tmp_path):
    pytest.importorskip("distributed")
    zarr = pytest.importorskip("zarr")
    script = EXAMPLES_DIRECTORY / "filter_zarr.py"
    subprocess.run([sys.executable, script, tmp_path, "--side", "700", "--chunk", "256"], check=True)
    image = zarr.open(str(tmp_path / "image.zarr"), mode="r")[:]
    edges = zarr.open(str(tmp_path / "edges.zarr"), mode="r")[:]
    assert edges.any()
    np.testing.assert_allclose(edges, pyconv.filters.laplace(image), atol=1e-3)
