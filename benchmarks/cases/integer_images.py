"""Cases whose images and results are integers, of the same dtypes in pyconv and OpenCV."""

import math
from dataclasses import KW_ONLY, dataclass
from functools import cache, partial

import numpy as np

from benchmarks.cases.base import Case, measure_reference_peak
from benchmarks.cases.layouts import copy_to_view
from benchmarks.cases.patterns import apply_pattern
from pyconv import filters
from pyconv._benchmark.calls import Array, Call, Shape, import_opencv, import_optional
from pyconv._benchmark.numpy_baseline import make_gaussian_kernel

_MAX_ROUNDING_ERROR = 0.75
_SOBEL_GAIN = 8  # The sum of the magnitudes of its taps.
_PYRAMID_TAPS = np.array([1, 4, 6, 4, 1]) / 16  # Those of cv2.pyrDown.


@dataclass(frozen=True)
class _IntegerCase(Case):
    shape: Shape  # Height, width, and optionally channels.
    _: KW_ONLY
    is_photo: bool = False  # Otherwise the image is noise.

    def make_image(self, dtype: str) -> Array:
        values = _load_photo(self.shape) if self.is_photo else _make_noise(self.shape)
        return (values * np.iinfo(dtype).max).round().astype(dtype)

    @property
    def max_error(self) -> float:
        """The bound on pyconv's absolute error."""
        return _MAX_ROUNDING_ERROR

    @property
    def tolerance(self) -> float:
        return self.max_error / measure_reference_peak(self)


@dataclass(frozen=True)
class IntegerFilter(_IntegerCase):
    operation: str  # "correlate", "gaussian", "box", "maximum", "pyramid"; to int16, "laplace" or "sobel" (along x).
    size: float = 3  # The window size, or sigma.
    dtype: str = "uint8"
    view: str = "contiguous"

    def make_inputs(self) -> list[Array]:
        image = apply_pattern(self.make_image(self.dtype), self.pattern, range(2))
        return [copy_to_view(image, self.view, range(2))]

    def make_kernel(self) -> Array:
        """Random weights with a sum of 1, so that no result saturates."""
        kernel = np.random.default_rng(1).random((math.ceil(self.size),) * 2, "float32")
        return kernel / kernel.sum()

    def make_pyconv_call(self, image: Array) -> Call:
        options = {"channel_axis": -1 if image.ndim == 3 else None, "dtype": image.dtype}
        runs = {
            "correlate": partial(filters.correlate, image, self.make_kernel(), **options),
            "gaussian": partial(filters.gaussian, image, self.size, **options),
            "box": partial(filters.box, image, self.size, **options),
            "maximum": partial(filters.maximum, image, self.size, **options),
            "pyramid": partial(filters.separable, image, [_PYRAMID_TAPS] * 2, stride=2, **options),
            "laplace": partial(filters.laplace, image, **options | {"dtype": np.int16}),
            "sobel": partial(filters.sobel, image, 1, **options | {"dtype": np.int16}),
        }
        return Call(runs[self.operation])

    def make_opencv_call(self, image: Array) -> Call:
        cv2 = import_opencv()
        size = len(make_gaussian_kernel(self.size)) if self.operation == "gaussian" else self.size
        runs = {
            "correlate": partial(cv2.filter2D, image, -1, self.make_kernel()),
            "gaussian": partial(cv2.GaussianBlur, image, (size, size), self.size),
            "box": partial(cv2.blur, image, (size, size)),
            "maximum": partial(cv2.dilate, image, np.ones((size, size), np.uint8)),
            "pyramid": partial(cv2.pyrDown, image),
            "laplace": partial(cv2.Laplacian, image, _select_derivative_depth(image)),
            "sobel": partial(cv2.Sobel, image, _select_derivative_depth(image), 1, 0),
        }
        return Call(runs[self.operation])


@dataclass(frozen=True)
class IntegerPipeline(_IntegerCase):
    """A Gaussian blur from uint8 to uint8, a Sobel derivative along x to int16, and a dilation in int16."""

    sigma: float
    dilation_size: int

    @property
    def max_error(self) -> float:
        """Only the blur rounds, and the derivative amplifies its error."""
        return _SOBEL_GAIN * _MAX_ROUNDING_ERROR

    def make_inputs(self) -> list[Array]:
        return [self.make_image("uint8")]

    def make_pyconv_call(self, frame: Array) -> Call:
        channel_axis = -1 if frame.ndim == 3 else None

        def run_pipeline() -> Array:
            blurred = filters.gaussian(frame, self.sigma, channel_axis=channel_axis, dtype=np.uint8)
            edges = filters.sobel(blurred, 1, channel_axis=channel_axis, dtype=np.int16)
            return filters.maximum(edges, self.dilation_size, channel_axis=channel_axis)

        return Call(run_pipeline)

    def make_opencv_call(self, frame: Array) -> Call:
        cv2 = import_opencv()
        blur_shape = (len(make_gaussian_kernel(self.sigma)),) * 2
        depth = _select_derivative_depth(frame)
        footprint = np.ones((self.dilation_size,) * 2, np.uint8)

        def run_pipeline() -> Array:
            blurred = cv2.GaussianBlur(frame, blur_shape, self.sigma)
            edges = cv2.Sobel(blurred, depth, 1, 0)
            return cv2.dilate(edges, footprint)

        return Call(run_pipeline)


@cache
def _load_photo(shape: Shape) -> Array:
    """scikit-image's astronaut, resized, from 0 to 1."""
    skimage = import_optional("skimage")
    photo = skimage.data.astronaut()
    return skimage.transform.resize(photo if len(shape) == 3 else skimage.color.rgb2gray(photo), shape[:2])


def _make_noise(shape: Shape) -> Array:
    """Noise that fades in from left to right. Over uniform noise, a large box or maximum would be constant."""
    ramp = np.linspace(0, 1, shape[1]).reshape(-1, *[1] * (len(shape) - 2))
    return np.random.default_rng(0).random(shape) * ramp


def _select_derivative_depth(image: Array) -> int:
    """The reference is the same call on a float64 image."""
    cv2 = import_opencv()
    return cv2.CV_64F if image.dtype == np.float64 else cv2.CV_16S
