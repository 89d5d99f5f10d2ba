"""User code that test_typing.py type-checks, and never runs.

Each `type: ignore[code]` marks an expected error: mypy reports the comment as unused if that error is absent.
"""

from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

import pyconv
import pyconv.dask
import pyconv.onnx
import pyconv.scipy
import pyconv.torch
from pyconv import filters, grad
from pyconv.typing import Activation, Algorithm, Layout2d, Padding, PaddingMode

type Array = NDArray[Any]
type ArrayPair = tuple[Array, Array]


def check_convolution(x: NDArray[np.float32], weight: Array) -> None:
    assert_type(pyconv.conv1d([1, 2, 3], [1.0, -1.0], layout="NWC"), Array)
    assert_type(pyconv.conv2d(x, weight, None, (2, 1), "same", padding_mode="reflect", activation="relu"), Array)
    assert_type(pyconv.conv3d(x, weight, padding=[(0, 1), 2, (1, 1)], dtype=np.float64, algorithm="fft"), Array)
    assert_type(pyconv.conv_transpose2d(x, weight, stride=2, output_padding=1, layout="NHWC", out=x), Array)
    assert_type(pyconv.dense(x, weight, activation="silu"), Array)
    assert_type(pyconv.explain(x.shape, weight.shape, layout="NDHWC").multiplications, int)
    assert_type(pyconv.explain(x.shape, weight.shape).method, str)

    pyconv.conv2d(x)  # type: ignore[call-arg]
    pyconv.conv2d(x, weight, strides=2)  # type: ignore[call-arg]
    pyconv.conv2d(x, weight, stride=1.5)  # type: ignore[arg-type]
    pyconv.conv2d(x, weight, padding="half")  # type: ignore[arg-type]
    pyconv.conv2d(x, weight, padding_mode="wrap")  # type: ignore[arg-type]
    pyconv.conv2d(x, weight, activation="ReLU")  # type: ignore[arg-type]
    pyconv.conv2d(x, weight, algorithm="fast")  # type: ignore[arg-type]
    pyconv.conv1d(x, weight, layout="NHWC")  # type: ignore[arg-type]
    pyconv.conv2d(x, weight, layout="NWC")  # type: ignore[arg-type]
    pyconv.conv_transpose3d(x, weight, layout="NHWC")  # type: ignore[arg-type]


def check_option_variables(x: Array, weight: Array, text: str) -> None:
    padding: Padding = "same"
    mode: PaddingMode = "circular"
    layout: Layout2d = "NHWC"
    activation: Activation | None = None
    algorithm: Algorithm = pyconv.explain(x.shape, weight.shape).algorithm
    pyconv.conv2d(x, weight, padding=padding, padding_mode=mode, layout=layout, activation=activation)
    pyconv.conv2d(x, weight, algorithm=algorithm)

    pyconv.conv2d(x, weight, padding_mode=text)  # type: ignore[arg-type]


def check_prepared_layers(x: Array, weight: Array) -> None:
    layer = pyconv.Conv2d(weight, padding="same", layout="NHWC")
    assert_type(layer(x, residual=x), Array)
    assert_type(layer.bias, Array | None)
    assert_type(pyconv.ConvTranspose2d(weight, stride=2, output_padding=1, layout="NHWC")(x, residual=x), Array)
    assert_type(pyconv.Dense(weight, activation="tanh")(x), Array)

    pyconv.Conv1d(weight, layout="NHWC")  # type: ignore[arg-type]
    pyconv.ConvTranspose1d(weight, layout="NHWC")  # type: ignore[arg-type]
    pyconv.Conv3d(weight, residual=x)  # type: ignore[call-arg]
    pyconv.Dense(weight)(x, residual=x)  # type: ignore[call-arg]


def check_pooling(x: Array, flag: bool) -> None:
    assert_type(pyconv.max_pool2d(x, 2), Array)
    assert_type(pyconv.max_pool2d(x, 2, out=x), Array)
    assert_type(pyconv.max_pool1d(x, 2, return_indices=True), ArrayPair)
    assert_type(pyconv.max_pool2d(x, 2, return_indices=True, out=(x, None)), ArrayPair)
    assert_type(pyconv.max_pool3d(x, 2, None, 0, 1, False, True), ArrayPair)
    assert_type(pyconv.max_pool2d(x, 2, return_indices=flag), Array | ArrayPair)
    assert_type(pyconv.adaptive_max_pool2d(x, (None, 3)), Array)
    assert_type(pyconv.adaptive_max_pool2d(x, 1, True), ArrayPair)
    assert_type(pyconv.avg_pool2d(x, (2, 3), padding="same", count_include_pad=True), Array)
    assert_type(pyconv.lp_pool1d(x, 2, 3), Array)
    assert_type(pyconv.adaptive_avg_pool3d(x, 1, layout="NDHWC"), Array)

    pyconv.max_pool2d(x, 2, layout="NWC")  # type: ignore[call-overload]
    pyconv.avg_pool2d(x, 2, return_indices=True)  # type: ignore[call-arg]


def check_gradients(x: Array, weight: Array, dy: Array) -> None:
    assert_type(grad.conv2d(dy, x, weight, wrt=("x", "weight")), grad.Gradients)
    assert_type(pyconv.grad.conv_transpose1d(dy, x, weight, wrt="weight").weight, Array | None)
    assert_type(grad.dense(dy, x, weight, wrt=["x"], out=(x, None, None, None)), grad.Gradients)
    assert_type(grad.max_pool2d(dy, x, 2, indices=dy), Array)

    grad.conv2d(dy, x, weight, wrt="weights")  # type: ignore[arg-type]
    grad.conv2d(dy, x, weight, wrt=("x", "weights"))  # type: ignore[arg-type]
    grad.avg_pool2d(dy, x, 2, indices=dy)  # type: ignore[call-arg]


def check_filters(image: NDArray[np.uint8]) -> None:
    assert_type(pyconv.filters.sobel(image, axis=0, channel_axis=-1), Array)
    assert_type(filters.gaussian(image, (1, 2.5), channel_axis=None), Array)
    assert_type(filters.separable(image, [None, [1, 2, 1]], padding="valid"), Array)

    filters.scharr(image, padding_mode="mirror")  # type: ignore[arg-type]
    filters.prewitt(image, mode="reflect")  # type: ignore[call-arg]


def check_lazy_submodules(x: Array) -> None:
    assert_type(pyconv.models.resnet18(), pyconv.nn.Network)
    assert_type(pyconv.onnx.load("model.onnx"), pyconv.nn.Network)
    assert_type(pyconv.torch.is_enabled(), bool)
    assert_type(pyconv.scipy.signal.convolve2d(x, x), Array)

    pyconv.models.resnet18(classes="ten")  # type: ignore[arg-type]
    pyconv.dask.correlate(x)  # type: ignore[call-arg]


def check_runtime() -> None:
    with pyconv.threads(2):
        assert_type(pyconv.info()["threads"], int)
