"""The public functions of the adapters have runnable docstring examples, and signatures that a type checker can use."""

import doctest
import inspect
import subprocess
import sys

import pytest

import pyconv

from support.paths import REPOSITORY_ROOT

MODULE_NAMES = [
    "pyconv.dask",
    "pyconv.jax",
    "pyconv.scipy",
    "pyconv.scipy.ndimage",
    "pyconv.scipy.signal",
    "pyconv.torch",
]

# mypy's strict mode reports an unused "type: ignore", so each one asserts an error.
USER_CODE = """
from collections import Counter
from typing import assert_type

import pyconv.dask
import pyconv.jax
import pyconv.scipy
import pyconv.torch
from pyconv.scipy import ndimage, signal
from pyconv.typing import Array

assert_type(ndimage.gaussian_filter([[1.0]], sigma=(1, 2.5), mode=["wrap", "mirror"]), Array)
assert_type(signal.convolve2d([[1]], [[1]], mode="same", boundary="symm"), Array)
assert_type(pyconv.torch.stats()["handled"], Counter[str])
assert_type(pyconv.jax.stats()["handled"], Counter[str])
assert_type(pyconv.scipy.stats()["fallback"], Counter[tuple[str, str]])
values, indices = pyconv.dask.max_pool2d([[1.0]], 1, return_indices=True)

ndimage.sobel([1.0], mode="symm")  # type: ignore[arg-type]
signal.correlate2d([[1]], [[1]], boundary="reflect")  # type: ignore[arg-type]
pyconv.jax.enable(precision="default")  # type: ignore[arg-type]
pyconv.dask.correlate([1.0], [1.0], padding_mode="wrap")  # type: ignore[arg-type]
"""


@pytest.mark.parametrize("module_name", MODULE_NAMES)
def test_docstrings_describe_parameters_and_examples_pass(module_name):
    module = pytest.importorskip(module_name)
    if module_name == "pyconv.scipy":
        pytest.importorskip("scipy")  # The examples enable the backend.
    functions = {name: value for name in module.__all__ if inspect.isfunction(value := getattr(module, name))}
    for name, function in functions.items():
        for parameter in inspect.signature(function).parameters:
            assert f"\n    {parameter}: " in inspect.getdoc(function), name
        examples = doctest.DocTestParser().get_doctest(function.__doc__, {"pyconv": pyconv}, name, None, None)
        results = doctest.DocTestRunner(verbose=False).run(examples)
        assert results.attempted > 0, name
        assert results.failed == 0, name


def test_mypy_checks_adapter_options(tmp_path):
    pytest.importorskip("mypy")
    # Skipping the host libraries saves the time of analysing them.
    config = tmp_path / "mypy.ini"
    config.write_text(
        f"[mypy]\nstrict = True\nfollow_imports = silent\nmypy_path = {REPOSITORY_ROOT}\n"
        "[mypy-torch.*,jax.*,dask.*,onnx.*]\nfollow_imports = skip\nfollow_imports_for_stubs = True\n"
    )
    command = [sys.executable, "-m", "mypy", "--config-file", config, "-c", USER_CODE]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
