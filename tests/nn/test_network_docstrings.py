"""Each public function and class of `nn`, `models` and `onnx` documents its parameters, with an example that runs."""

import doctest
import importlib
import inspect

import numpy as np
import pytest

import pyconv


@pytest.mark.parametrize("module_name", ["nn", "models", "onnx", "onnx.backend"])
def test_docstrings(module_name, tmp_path, monkeypatch):
    namespace = {"np": np, "pyconv": pyconv, "nn": pyconv.nn}
    if module_name.startswith("onnx"):
        namespace["onnx"] = pytest.importorskip("onnx")
        namespace["backend"] = pyconv.onnx.backend
    monkeypatch.chdir(tmp_path)
    module = importlib.import_module(f"pyconv.{module_name}")
    for name in module.__all__:
        member = getattr(module, name)
        if not (inspect.isfunction(member) or inspect.isclass(member)):
            continue
        assert ">>>" in member.__doc__, name
        for parameter in inspect.signature(member).parameters:
            assert f"{parameter}: " in member.__doc__, f"{name} does not document {parameter}"
        for example in doctest.DocTestFinder().find(member, globs=namespace):
            assert not doctest.DocTestRunner(verbose=False).run(example).failed
