"""Errors that name the fix for a new user's mistakes."""

import numpy as np
import pytest

import pyconv
from pyconv import nn


@pytest.mark.parametrize(("weights", "error"), [(True, TypeError), ("timm/resnet18.a1_in1k", FileNotFoundError)])
def test_invalid_weight_source_lists_the_valid_ones(weights, error):
    with pytest.raises(error, match="hf:owner/name"):
        pyconv.models.resnet18(weights)


def test_build_refers_pytorch_modules_to_freeze():
    torch = pytest.importorskip("torch")
    with pytest.raises(TypeError, match=r"pyconv\.torch\.freeze"):
        nn.build(torch.nn.Conv2d(3, 4, 3))


@pytest.mark.parametrize("x_shape", [None, np.zeros((1, 3, 8, 8))])
def test_explain_asks_for_a_shape(x_shape):
    with pytest.raises(TypeError, match=r"x_shape has type \w+, expected a shape"):
        pyconv.explain(x_shape, (4, 3, 3, 3))


@pytest.mark.parametrize("layer", [nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Sequential(nn.ReLU())])
def test_layer_called_on_an_array_names_build(layer):
    with pytest.raises(TypeError, match=rf"{type(layer).__name__} only describes.*nn\.build\(layer\)\(x\)"):
        layer(np.zeros((1, 3, 8, 8), "f4"))
