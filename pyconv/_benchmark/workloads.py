"""The workloads of `pyconv bench`. Each is a call for every installed library that implements the operation."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import pyconv
from pyconv import filters
from pyconv._benchmark import numpy_baseline
from pyconv._benchmark.calls import (
    HIGH_PRECISION_TOLERANCE,
    TOLERANCES,
    Array,
    Call,
    Shape,
    UnsupportedError,
    check_accuracy,
    import_opencv,
    import_optional,
    import_torch,
    make_random_array,
)
from pyconv.typing import Precision

BASELINES = ("NumPy", "PyTorch", "OpenCV", "SciPy")
_IMAGE_SHAPE = (720, 1280)


class Workload(NamedTuple):
    """Each function takes `inputs`. The one named "NumPy" also computes the float64 reference."""

    inputs: list[Array]
    functions: dict[str, Callable[..., Any]]
    precision: Precision = "highest"  # Of the function named "pyconv".

    def make_checked_calls(self) -> dict[str, Call]:
        """Runs each function once, and raises `WrongResultError` if its result is inaccurate."""
        reference = self.functions["NumPy"](*(array.astype("float64") for array in self.inputs))
        calls = {}
        for name, function in self.functions.items():
            arguments = map(import_torch().from_numpy, self.inputs) if name == "PyTorch" else self.inputs
            calls[name] = Call(partial(function, *arguments))
            is_high = name == "pyconv" and self.precision == "high"
            tolerance = HIGH_PRECISION_TOLERANCE if is_high else TOLERANCES["float32"]
            check_accuracy(name, calls[name].compute_arrays(), [reference], tolerance)
        return calls


def iterate_workloads(precision: Precision = "highest") -> Iterator[tuple[str, Workload]]:
    """Yields each title and workload, allocating the inputs on demand. `precision` applies to convolutions."""
    yield "conv 3x3, 64 channels", _make_conv((1, 64, 56, 56), (64, 64, 3, 3), precision, padding=1)
    yield "conv 5x5, 1 channel", _make_conv((64, 1, 32, 32), (6, 1, 5, 5), precision)
    yield "conv 7x7/2, RGB", _make_conv((1, 3, 224, 224), (64, 3, 7, 7), precision, stride=2, padding=3)
    yield "conv 1x1", _make_conv((1, 256, 28, 28), (128, 256, 1, 1), precision)
    yield "conv depthwise 3x3", _make_conv((1, 32, 112, 112), (32, 1, 3, 3), precision, padding=1, groups=32)
    yield "max pool 3/2", _make_max_pool((1, 64, 112, 112), kernel_size=3, stride=2, padding=1)
    yield "correlate 5x5, 720p", _make_correlation(kernel_size=5)
    yield "sobel, 720p uint8", _make_sobel()
    yield "gaussian 2, 720p", _make_gaussian(sigma=2)


def _make_conv(input_shape: Shape, weight_shape: Shape, precision: Precision, **options: Any) -> Workload:
    inputs = [
        make_random_array(input_shape, seed=0),
        make_random_array(weight_shape, seed=1),
        make_random_array(weight_shape[:1], seed=1),
    ]
    functions = _make_layer("conv2d", numpy_baseline.conv, inputs, options).functions
    functions["pyconv"] = partial(functions["pyconv"], precision=precision)
    return Workload(inputs, functions, precision)


def _make_max_pool(input_shape: Shape, **options: Any) -> Workload:
    return _make_layer("max_pool2d", numpy_baseline.max_pool, [make_random_array(input_shape, seed=0)], options)


def _make_layer(
    name: str, numpy_function: Callable[..., Array], inputs: list[Array], options: dict[str, Any]
) -> Workload:
    """`name` is a function of both pyconv and `torch.nn.functional`."""
    functions = {"pyconv": getattr(pyconv, name), "NumPy": numpy_function}
    with contextlib.suppress(UnsupportedError):
        functions["PyTorch"] = getattr(import_torch().nn.functional, name)
    return Workload(inputs, {library: partial(function, **options) for library, function in functions.items()})


# pyconv's default border, "reflect", is OpenCV's default too, and is SciPy's "mirror".


def _make_correlation(kernel_size: int) -> Workload:
    functions: dict[str, Callable[..., Any]] = {
        "pyconv": filters.correlate,
        "NumPy": partial(numpy_baseline.correlate, padding_mode="reflect"),
    }
    with contextlib.suppress(UnsupportedError):
        cv2 = import_opencv()
        functions["OpenCV"] = lambda image, kernel: cv2.filter2D(image, cv2.CV_32F, kernel)
    with contextlib.suppress(UnsupportedError):
        functions["SciPy"] = partial(import_optional("scipy.ndimage").correlate, mode="mirror")
    inputs = [make_random_array(_IMAGE_SHAPE, seed=0), make_random_array((kernel_size, kernel_size), seed=1)]
    return Workload(inputs, functions)


def _make_sobel() -> Workload:
    functions: dict[str, Callable[..., Any]] = {
        "pyconv": filters.sobel,
        "NumPy": partial(numpy_baseline.sobel, padding_mode="reflect", rank=2),
    }
    with contextlib.suppress(UnsupportedError):
        cv2 = import_opencv()
        functions["OpenCV"] = lambda image: cv2.magnitude(
            cv2.Sobel(image, cv2.CV_32F, dx=1, dy=0), cv2.Sobel(image, cv2.CV_32F, dx=0, dy=1)
        )
    with contextlib.suppress(UnsupportedError):
        sobel = partial(import_optional("scipy.ndimage").sobel, mode="mirror", output="float32")
        functions["SciPy"] = lambda image: numpy_baseline.compute_magnitude([sobel(image, axis) for axis in (0, 1)])
    return Workload([make_random_array(_IMAGE_SHAPE, "uint8", seed=0)], functions)


def _make_gaussian(sigma: float) -> Workload:
    kernel = numpy_baseline.make_gaussian_kernel(sigma)
    functions: dict[str, Callable[..., Any]] = {
        "pyconv": partial(filters.gaussian, sigma=sigma),
        "NumPy": partial(numpy_baseline.correlate_separable, kernels=[kernel, kernel], padding_mode="reflect"),
    }
    with contextlib.suppress(UnsupportedError):
        cv2 = import_opencv()
        functions["OpenCV"] = lambda image: cv2.sepFilter2D(image, cv2.CV_32F, kernel, kernel)
    with contextlib.suppress(UnsupportedError):
        functions["SciPy"] = partial(import_optional("scipy.ndimage").gaussian_filter, sigma=sigma, mode="mirror")
    return Workload([make_random_array(_IMAGE_SHAPE, seed=0)], functions)
