"""Seeded random calls of the image filters, and their comparison with the reference implementation."""

import math
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from pyconv import filters

from support import reference
from support.assertions import assert_close, assert_equal, assert_rounded
from support.conv_cases import PADDING_MODES
from support.memory import ALL_STORAGES, as_byte_swapped
from support.random_data import choose_item, random_array

EDGE_FILTERS = ["sobel", "scharr", "prewitt"]
EXTREMUM_FILTERS = ["maximum", "minimum"]
WEIGHTED_FILTERS = ["correlate", "convolve", "separable", "gaussian", "box", "laplace", *EDGE_FILTERS]
ALL_FILTERS = [*WEIGHTED_FILTERS, *EXTREMUM_FILTERS]
INTEGER_RESULT_DTYPES = ["uint8", "int8", "uint16", "int16"]
IMAGE_DTYPES = [
    *INTEGER_RESULT_DTYPES,
    *["bool", "uint32", "int32", "uint64", "int64", "float16", "float32", "float64", "longdouble"],
]
OUT_STORAGES = [storage for storage in ALL_STORAGES if storage is not as_byte_swapped]

# By rank.
MAX_IMAGE_SHAPES = {1: [30_000], 2: [150, 15_000], 3: [50, 50, 300]}
MAX_WINDOW_SIZES = {1: 400, 2: 200, 3: 50}
ELEMENT_COST = 20  # of generating and comparing an element, in taps of the reference


class FilterCase(NamedTuple):
    name: str
    image: np.ndarray
    arguments: list[Any]
    options: dict[str, Any]
    gain: float = 1  # the total magnitude of the weights
    may_fold: bool = False  # a window is longer than the image

    def __str__(self):
        return f"{self.name}(<{self.image.dtype} {self.image.shape}>, *{self.arguments}, **{self.options})"

    @contextmanager
    def annotate_errors(self, *details):
        try:
            yield
        except Exception as error:
            error.add_note(" ".join(map(str, [self, *details])))
            raise

    def run(self, storage=np.asarray, **options):
        return getattr(filters, self.name)(storage(self.image), *self.arguments, **self.options | options)

    def compute_reference(self):
        options = {key: value for key, value in self.options.items() if key not in {"dtype", "algorithm"}}
        arguments = self.arguments
        if self.name in EDGE_FILTERS and arguments[0] is not None:
            arguments = [self.get_filtered_axes().index(arguments[0])]
        return getattr(reference, self.name)(self.image, *arguments, **options)

    def get_filtered_axes(self):
        default_axes = [axis for axis in range(self.image.ndim) if axis != self.options.get("channel_axis")]
        return [axis % self.image.ndim for axis in self.options.get("axes", default_axes)]

    def assert_result(self, actual, expected):
        dtype = self.options.get("dtype")
        if dtype is None and self.name in EXTREMUM_FILTERS:
            assert_equal(actual, expected)
            return
        assert dtype is None or actual.dtype == dtype
        if actual.dtype.kind == "f":
            magnitudes = abs(reference.as_float64(self.image))
            assert_close(actual, expected, self.gain * magnitudes.max(initial=0, where=np.isfinite(magnitudes)))
        else:
            assert_rounded(actual, expected)

    def check(self, storage=np.asarray, out_storage=None):
        """Compares the result with the reference. With `out_storage`, it then does so for a call with `out`."""
        with self.annotate_errors(storage, out_storage):
            expected = self.compute_reference()
            actual = self.run(storage)
            self.assert_result(actual, expected)
            if out_storage:
                out = out_storage(np.ones_like(actual))
                assert self.run(storage, out=out) is out
                self.assert_result(out, expected)


def generate_size(rng, max_size):
    """Log-uniform in [1, max_size]."""
    return int((max_size + 1) ** rng.random())


def generate_kernel(rng, shape):
    """A kernel of any signs, symmetry and gain. Three in ten hold integers."""
    is_integer = rng.random() < 0.3
    kernel = rng.integers(-3, 4, shape) * generate_size(rng, 9) if is_integer else rng.standard_normal(shape)
    kernel = choose_item(rng, [kernel, kernel, abs(kernel), abs(kernel), -abs(kernel)])
    if rng.random() < 0.2:
        kernel *= rng.random(shape) < 0.5
    mirrored = np.flip(kernel, choose_item(rng, [None, None, *range(kernel.ndim)]))
    kernel = kernel + choose_item(rng, [0, 1, 1, -1]) * mirrored
    if is_integer or not kernel.any():
        return kernel
    return kernel / abs(kernel).sum() * choose_item(rng, [1, 1, 1, 2 ** rng.uniform(-3, 3), 2 ** rng.uniform(-12, 10)])


def get_extreme_values(dtype):
    """For a wide dtype, these exceed every integer result, but their weighted sums are accurate in float64."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        return np.array([-40_000.3, 65_000.7], dtype)
    return np.array([max(np.iinfo(dtype).min, -(2**26)), min(np.iinfo(dtype).max, 2**26)], dtype)


def generate_image(rng, shape, dtype):
    """Uniform noise, or only extreme values: constant, as a checkerboard or at random."""
    extremes = get_extreme_values(dtype)
    match rng.integers(8):
        case 0:
            return np.full(shape, choose_item(rng, extremes))
        case 1:
            return extremes[sum(np.indices(shape, sparse=True)) % 2]
        case 2 | 3:
            return extremes[(rng.random(shape) < rng.random()).astype(int)]
    if extremes.dtype.kind != "f" and extremes.itemsize <= 2:
        return random_array(shape, dtype, rng.integers(2**32))
    return (rng.uniform(*extremes.astype(float), shape) / choose_item(rng, [1, 300])).astype(dtype)


def generate_padding(rng, window_shape):
    if rng.random() < 0.3:
        return [tuple(rng.integers(0, size + 3, 2).tolist()) for size in window_shape]
    return choose_item(rng, ["same", "same", "same", "valid", "full"])


def generate_layout(rng, spatial_shape):
    """Returns the image's shape, its filtered axes, and the option that selects them."""
    rank = len(spatial_shape)
    if rng.random() < 0.25:
        sizes = [*spatial_shape, *(generate_size(rng, 6) for _ in range(rng.integers(5)))]
        order = rng.permutation(len(sizes)).tolist()
        axes = [order.index(axis) for axis in range(rank)]
        signed_axes = [axis - len(sizes) * choose_item(rng, [0, 1]) for axis in axes]
        return [sizes[axis] for axis in order], axes, {"axes": signed_axes}
    channel_axis = choose_item(rng, [None, None, None, rank, rank, rank, 0, 1])
    shape = list(spatial_shape)
    if channel_axis is not None:
        shape.insert(channel_axis, 1 + generate_size(rng, choose_item(rng, [4, 600])))
    return shape, [axis for axis in range(len(shape)) if axis != channel_axis], {"channel_axis": channel_axis}


def generate_arguments(rng, name, window_shape, axes):
    """Returns the filter's own positional arguments and options, and its gain."""
    if name in {"correlate", "convolve"}:
        kernel = generate_kernel(rng, window_shape)
        return [kernel], {"algorithm": choose_item(rng, ["auto", "auto", "auto", "direct"])}, abs(kernel).sum()
    if name == "separable":
        kernels = [generate_kernel(rng, size) for size in window_shape]
        return [kernels], {}, math.prod(abs(kernel).sum() for kernel in kernels)
    if name == "gaussian":
        truncate = choose_item(rng, [4, 4, 2.5])
        sigmas = [size // 2 / truncate for size in window_shape]
        orders = [choose_item(rng, [0, 0, 0, 0, 1, 2, 3]) if sigma >= 0.5 else 0 for sigma in sigmas]
        kernels = [reference.make_gaussian_kernel(*pair, truncate) for pair in zip(sigmas, orders, strict=True)]
        return [sigmas], {"order": orders, "truncate": truncate}, math.prod(abs(kernel).sum() for kernel in kernels)
    if name in EDGE_FILTERS:
        return [choose_item(rng, [None, *axes])], {}, 1
    return [] if name == "laplace" else [window_shape], {}, 1


def generate_window_shape(rng, name, rank):
    if name == "laplace" or name in EDGE_FILTERS:
        return [3] * rank
    max_size = choose_item(rng, [5, 20, MAX_WINDOW_SIZES[rank]])
    return [generate_size(rng, max_size) | (name == "gaussian") for _ in range(rank)]


def generate_filter_case(rng, names, image_dtypes, result_dtypes, max_cost=2e6):
    """A call with any geometry, for which the reference reads at most about `max_cost` taps."""
    name = choose_item(rng, names)
    rank = choose_item(rng, [1, 2, 2, 2, 3])
    while True:
        spatial_shape = [generate_size(rng, size) for size in MAX_IMAGE_SHAPES[rank]]
        window_shape = generate_window_shape(rng, name, rank)
        padding = generate_padding(rng, window_shape)
        shape, axes, options = generate_layout(rng, spatial_shape)
        window = reference.Window(spatial_shape, window_shape, padding=padding)
        padded_size = math.prod(size + sum(pair) for size, pair in zip(spatial_shape, window.padding, strict=True))
        tap_count = (math.prod if name in {"correlate", "convolve"} else sum)(window_shape)
        plane_count = math.prod(shape) // math.prod(spatial_shape)
        if window.has_output and max(plane_count * padded_size, 2000) * (ELEMENT_COST + tap_count) <= max_cost:
            break
    arguments, own_options, gain = generate_arguments(rng, name, window_shape, axes)
    options |= own_options | {"padding": padding, "padding_mode": choose_item(rng, PADDING_MODES)}
    options["dtype"] = choose_item(rng, result_dtypes)
    if rng.random() < 0.35:
        options["stride"] = [choose_item(rng, [1, 2, 2, 3, generate_size(rng, 40)]) for _ in range(rank)]
    image = generate_image(rng, shape, choose_item(rng, image_dtypes))
    return FilterCase(name, image, arguments, options, gain, np.greater(window_shape, spatial_shape).any())


def generate_storages(rng):
    """The arguments of `FilterCase.check`. Contiguous arrays are the most frequent, since kernels access them."""
    return [
        choose_item(rng, choose_item(rng, [items, [np.ascontiguousarray]])) for items in (ALL_STORAGES, OUT_STORAGES)
    ]


def insert_nonfinite_values(rng, case):
    """A folded kernel gets no infinity: docs/accuracy.md lets it give infinity where the reference gives NaN."""
    values = [np.nan] if case.may_fold else [np.nan, np.inf, -np.inf]
    for _ in range(rng.integers(1, 4)):
        case.image.flat[rng.integers(case.image.size)] = choose_item(rng, values)
