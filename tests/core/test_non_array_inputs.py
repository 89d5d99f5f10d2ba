"""Every function that takes an image names the fix when it gets None, a path or another object."""

import inspect
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import pyconv
from pyconv import filters, nn

INVALID_IMAGES = [
    (None, "is None, expected an array; cv2.imread"),
    ("photo.png", "is 'photo.png', expected an array; read a file"),
    (Path("photo.png"), f"is {Path('photo.png')!r}, expected an array; read a file"),
    ({}, "has type dict, expected an array"),
]
# The required parameters other than the image. Any that is not listed takes 2.
ARRAY_ARGUMENTS = dict.fromkeys(["grad_output", "weight", "kernel", "kernels"], np.ones((2, 2)))


def assert_names_fix(function, name):
    for image, message in INVALID_IMAGES:
        with pytest.raises(TypeError, match=f"^{name} {re.escape(message)}"):
            function(image)


def call_with_image(function, image_name, image):
    parameters = inspect.signature(function).parameters.items()
    required = {name: ARRAY_ARGUMENTS.get(name, 2) for name, item in parameters if item.default is item.empty}
    return function(**required | {image_name: image})


@pytest.mark.parametrize("module_name", ["pyconv", "pyconv.filters", "pyconv.grad", "pyconv.dask"])
def test_functions_name_fix(module_name):
    module = pytest.importorskip(module_name)
    functions = filter(inspect.isfunction, (getattr(module, name) for name in module.__all__))
    cases = [
        (function, name)
        for function in functions
        for name in ("x", "image")
        if name in inspect.signature(function).parameters
    ]
    assert len(cases) >= 10
    for function, name in cases:
        assert_names_fix(partial(call_with_image, function, name), name)


def test_layers_and_networks_name_fix():
    weight = np.ones((2, 2))
    for layer in (pyconv.Conv2d(weight), pyconv.ConvTranspose2d(weight), pyconv.Dense(weight), nn.build(nn.ReLU())):
        assert_names_fix(layer, "x")


def test_list_with_none_names_fix():
    with pytest.raises(TypeError, match=r"^image contains None, .*cv2\.imread"):
        filters.sobel([None, None])
