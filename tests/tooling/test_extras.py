"""A feature whose extra is missing raises an error with a command that installs the extra's packages."""

import shlex
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest

from pyconv._extras import needs_extra

from support.paths import REPOSITORY_ROOT
from support.subprocesses import run_python

EXTRAS = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
OPTIONAL_MODULES = ["torch", "jax", "onnx", "dask", "safetensors", "huggingface_hub", "PIL", "tifffile", "imagecodecs"]
PIP_INSTALL = [sys.executable, "-m", "pip", "install"]


def parse_command(message):
    return shlex.split(message.rpartition(" extra: ")[2])


@pytest.mark.parametrize(
    ("statement", "extras"),
    [
        ("pyconv.torch.enable()", ["torch"]),
        ("import pyconv.jax", ["jax"]),
        ("from pyconv.onnx import backend", ["onnx"]),
        ("pyconv.dask", ["dask"]),
        ("pyconv.models.lenet5('hf:owner/name')", ["hub"]),
        ("pyconv.models.lenet5('weights.safetensors')", ["hub"]),
        ("run_command('summary model.onnx')", ["onnx"]),
        ("run_command('filter photo.png out.npy -f sobel')", ["images"]),
        ("run_command('filter image.npy out.tif -f sobel')", ["images"]),
        ("run_command('classify photo.png')", ["hub", "images"]),
    ],
)
def test_error_has_command_with_packages_of_extra(statement, extras, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = f"""
        import pathlib, sys
        sys.modules.update(dict.fromkeys({OPTIONAL_MODULES}))
        import numpy, pyconv.cli

        def run_command(command):
            sys.exit(pyconv.cli.main(command.split()))

        numpy.save("image.npy", numpy.ones((4, 4)))
        pathlib.Path("photo.png").touch()
        pathlib.Path("model.onnx").touch()
        pathlib.Path("weights.safetensors").touch()
        {statement}
    """
    message = run_python(code, check=False).stderr.splitlines()[-1]
    assert all(f"{extra!r} extra" in message for extra in extras)
    assert parse_command(message) == PIP_INSTALL + [package for extra in extras for package in EXTRAS[extra]]


def test_command_installs_checkout_without_metadata(monkeypatch):
    def raise_not_found(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(metadata, "requires", raise_not_found)
    with pytest.raises(ModuleNotFoundError) as raised, needs_extra("onnx"):
        import absent_module  # noqa: F401
    assert raised.value.name == "absent_module"
    root = Path(sys.modules["pyconv"].__file__).parents[1]
    assert parse_command(str(raised.value)) == [*PIP_INSTALL, "-e", f"{root}[onnx]"]
