"""Cases for the image filters with their default result types: floating-point, or the image's for an extremum."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

import pyconv
from benchmarks.cases.base import Case
from benchmarks.cases.layouts import copy_to_view
from benchmarks.cases.patterns import apply_pattern
from pyconv._benchmark import numpy_baseline
from pyconv._benchmark.calls import (
    Array,
    Call,
    Shape,
    UnsupportedError,
    import_opencv,
    import_optional,
    make_random_array,
)

SCIPY_MODES = {
    "zeros": "constant",
    "reflect": "mirror",
    "symmetric": "reflect",
    "replicate": "nearest",
    "circular": "wrap",
}
OPENCV_BORDERS = {"zeros": "CONSTANT", "reflect": "REFLECT_101", "symmetric": "REFLECT", "replicate": "REPLICATE"}
_MAX_DIRECT_FLOP_COUNT = 5e8  # Above this, NumPy and SciPy take seconds and are never the fastest.
_MAX_OPENCV_DIRECT_SIZE = 7  # From 8×8 on, cv2.filter2D may use an FFT.


@dataclass(frozen=True)
class Filter(Case):
    shape: Shape  # The spatial axes.
    operation: str  # "correlate", "gaussian", "box", "maximum", "minimum", "laplace", or "sobel" (the magnitude).
    size: float = 3  # The kernel size, or sigma.
    channel_count: int = 0  # The size of a last axis of channels; 0 means no such axis.
    padding_mode: str = "reflect"
    dtype: str = "float32"
    view: str = "contiguous"
    stride: int = 1  # A baseline filters the whole image, and returns a view of the result.
    orders: Shape = ()  # Of a Gaussian's derivative along each axis; empty for a blur.
    batch_size: int = 0  # The size of a first axis of images; 0 means no such axis.

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def axes(self) -> range:
        return range(1, self.rank + 1) if self.batch_size else range(self.rank)

    @property
    def image_shape(self) -> Shape:
        return tuple(size for size in (self.batch_size, *self.shape, self.channel_count) if size)

    @property
    def kernel_size(self) -> int:
        return len(numpy_baseline.make_gaussian_kernel(self.size)) if self.operation == "gaussian" else int(self.size)

    @property
    def flop_count(self) -> int:
        tap_counts = {"correlate": self.kernel_size**self.rank, "gaussian": self.kernel_size * self.rank}
        return 2 * tap_counts.get(self.operation, 0) * math.prod(self.image_shape) // self.stride**self.rank

    @property
    def defines_nan(self) -> bool:
        """The baselines' FFTs and running sums spread a NaN, and their extrema depend on its position."""
        if self.operation == "correlate":
            return not self.suits_opencv or self.kernel_size <= _MAX_OPENCV_DIRECT_SIZE
        return self.operation in ("gaussian", "sobel")

    @property
    def suits_opencv(self) -> bool:
        return self.rank == 2 and self.padding_mode in OPENCV_BORDERS

    def make_inputs(self) -> list[Array]:
        """Returns the image and the kernel, which is random or holds a Gaussian's 1-D taps for each axis."""
        image = apply_pattern(make_random_array(self.image_shape, self.dtype, seed=0), self.pattern, self.axes)
        if self.operation == "gaussian":
            orders = self.orders or (0,) * self.rank
            kernel = np.array([_make_gaussian_derivative(self.size, order) for order in orders], self.compute_dtype)
        else:
            kernel = make_random_array((self.kernel_size,) * self.rank, self.compute_dtype, seed=1)
        return [copy_to_view(image, self.view, self.axes), kernel]

    def make_pyconv_call(self, image: Array, kernel: Array) -> Call:
        arguments = {"correlate": [kernel], "sobel": [], "laplace": []}.get(self.operation, [self.size])
        options = {"padding_mode": self.padding_mode, "channel_axis": -1 if self.channel_count else None}
        if self.stride > 1:
            options["stride"] = self.stride
        if self.orders:
            options["order"] = self.orders
        if self.batch_size:
            options["axes"] = tuple(self.axes)
        return Call(partial(getattr(pyconv.filters, self.operation), image, *arguments, **options))

    def make_numpy_call(self, image: Array, kernel: Array) -> Call:
        self._check_direct_cost()
        if self.batch_size:
            raise UnsupportedError("the NumPy baseline has no batch axis")
        match self.operation:
            case "correlate":
                run = partial(numpy_baseline.correlate, image, kernel[..., None] if self.channel_count else kernel)
            case "gaussian":
                run = partial(numpy_baseline.correlate_separable, image, kernel)
            case "sobel":
                run = partial(numpy_baseline.sobel, image, rank=self.rank)
            case _:
                raise UnsupportedError(f"the NumPy baseline has no {self.operation} filter")
        return self._make_strided_call(partial(run, self.padding_mode))

    def make_scipy_call(self, image: Array, kernel: Array) -> Call:
        self._check_direct_cost()
        ndimage = import_optional("scipy.ndimage")
        options = {"mode": SCIPY_MODES[self.padding_mode], "output": kernel.dtype}
        if image.ndim > self.rank:
            if self.operation == "sobel":
                raise UnsupportedError("SciPy's sobel would smooth along the batch and the channels")
            options["axes"] = tuple(self.axes)
        sobel = partial(ndimage.sobel, image, **options)
        runs = {
            "correlate": partial(ndimage.correlate, image, kernel, **options),
            "gaussian": partial(ndimage.gaussian_filter, image, self.size, self.orders or 0, **options),
            "box": partial(ndimage.uniform_filter, image, self.size, **options),
            "maximum": partial(ndimage.maximum_filter, image, self.size, **options | {"output": None}),
            "minimum": partial(ndimage.minimum_filter, image, self.size, **options | {"output": None}),
            "laplace": partial(ndimage.laplace, image, **options),
            "sobel": lambda: numpy_baseline.compute_magnitude([sobel(axis) for axis in range(self.rank)]),
        }
        return self._make_strided_call(runs[self.operation])

    def make_opencv_call(self, image: Array, kernel: Array) -> Call:
        if not self.suits_opencv:
            raise UnsupportedError("OpenCV needs a 2-D image and a padding_mode other than 'circular'")
        if not self.batch_size:
            return self._make_strided_call(self._bind_opencv_filter(image, kernel))
        runs = [self._bind_opencv_filter(frame, kernel) for frame in image]
        return self._make_strided_call(lambda: [run() for run in runs])

    def _bind_opencv_filter(self, image: Array, kernel: Array) -> Callable[[], Array]:
        cv2 = import_opencv()
        depth = cv2.CV_64F if kernel.dtype == "float64" else cv2.CV_32F
        border = {"borderType": getattr(cv2, f"BORDER_{OPENCV_BORDERS[self.padding_mode]}")}
        footprint = np.ones((self.kernel_size, self.kernel_size), "uint8")
        sobel = partial(cv2.Sobel, image, depth, **border)
        runs = {
            "correlate": partial(cv2.filter2D, image, depth, kernel, **border),
            "gaussian": partial(cv2.sepFilter2D, image, depth, kernel[1], kernel[0], **border),
            "box": partial(cv2.boxFilter, image, depth, footprint.shape, **border),
            "maximum": partial(cv2.dilate, image, footprint, **border, borderValue=0),
            "minimum": partial(cv2.erode, image, footprint, **border, borderValue=0),
            "laplace": partial(cv2.Laplacian, image, depth, **border),
            "sobel": lambda: cv2.magnitude(sobel(1, 0), sobel(0, 1)),
        }
        return runs[self.operation]

    def _make_strided_call(self, run: Callable[[], Array | list[Array]]) -> Call:
        """Stacking a list of images and applying the stride are outside the timing, in the baseline's favor."""
        index = tuple(slice(None, None, self.stride if axis in self.axes else 1) for axis in range(self.axes.stop))
        return Call(run, lambda result: [np.asarray(result)[index]])

    def _check_direct_cost(self) -> None:
        flop_count = self.flop_count * self.stride**self.rank
        if self.operation == "correlate" and flop_count > _MAX_DIRECT_FLOP_COUNT:
            raise UnsupportedError(f"a direct correlation of {flop_count:.1e} operations is too slow to time")


def _make_gaussian_derivative(sigma: float, order: int) -> Array:
    """The correlation taps of a derivative: the Gaussian times a Hermite polynomial."""
    taps = numpy_baseline.make_gaussian_kernel(sigma, "float64")
    offsets = np.arange(len(taps)) - len(taps) // 2
    return taps * np.polynomial.HermiteE.basis(order)(offsets / sigma) / sigma**order
