"""Convolution, pooling and filtering in NumPy alone, channels first."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pyconv._benchmark.calls import Array, Shape
from pyconv._planning.geometry import Window, get_centered_padding

_NUMPY_PAD_MODES: dict[str, Any] = {
    "zeros": "constant",
    "reflect": "reflect",
    "symmetric": "symmetric",
    "replicate": "edge",
    "circular": "wrap",
}


def conv(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    stride: int = 1,
    padding: int = 0,
    dilation: int = 1,
    groups: int = 1,
    padding_mode: str = "zeros",
) -> Array:
    """im2col followed by one GEMM."""
    rank = weight.ndim - 2
    padded = pad_spatial_axes(x, padding, padding_mode)
    windows = _view_windows(padded, weight.shape[2:], stride=stride, dilation=dilation)
    output_sizes = windows.shape[2:-rank]
    taps_first = np.moveaxis(windows, range(-rank, 0), range(2, 2 + rank))
    columns = taps_first.reshape(len(x), groups, -1, math.prod(output_sizes))
    y: Array = (weight.reshape(groups, len(weight) // groups, -1) @ columns).reshape(len(x), -1, *output_sizes)
    if bias is not None:
        y += bias.reshape(-1, *[1] * rank)
    return y


def max_pool(x: Array, kernel_size: int, *, stride: int, padding: int = 0) -> Array:
    min_value = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    padded = pad_spatial_axes(x, padding, constant_values=min_value)
    return reduce(np.maximum, iterate_taps(padded, (kernel_size,) * (x.ndim - 2), stride))


def correlate(image: Array, kernel: Array, padding_mode: str) -> Array:
    """Correlates with "same" padding. `kernel` has as many axes as `image`."""
    padding = [get_centered_padding(size) for size in kernel.shape]
    padded = np.pad(image, padding, _NUMPY_PAD_MODES[padding_mode])
    y = np.zeros(image.shape, np.result_type(image.dtype, kernel.dtype))
    for weight, shifted in zip(kernel.flat, iterate_taps(padded, kernel.shape), strict=True):
        y += np.multiply(shifted, weight, dtype=y.dtype)
    return y


def correlate_separable(image: Array, kernels: Sequence[Array], padding_mode: str) -> Array:
    """Correlates each leading axis with its 1-D kernel."""
    for axis, kernel in enumerate(kernels):
        shape = [-1 if other == axis else 1 for other in range(image.ndim)]
        image = correlate(image, kernel.reshape(shape), padding_mode)
    return image


def sobel(image: Array, padding_mode: str, *, rank: int) -> Array:
    """The gradient magnitude over the first `rank` axes."""
    smoothing, difference = np.array([[1, 2, 1], [-1, 0, 1]], np.result_type(image.dtype, "float32"))
    derivatives = [
        correlate_separable(image, [difference if other == axis else smoothing for other in range(rank)], padding_mode)
        for axis in range(rank)
    ]
    return compute_magnitude(derivatives)


def compute_magnitude(components: Sequence[Array]) -> Array:
    """The elementwise Euclidean norm. Overwrites `components`."""
    return np.asarray(np.sqrt(reduce(np.add, (np.square(component, out=component) for component in components))))


def make_gaussian_kernel(sigma: float, dtype: str = "float32") -> Array:
    """The 1-D taps that `pyconv.filters.gaussian` and SciPy use."""
    radius = int(4 * sigma + 0.5)
    kernel = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return np.asarray(kernel / kernel.sum(), dtype)


def pad_spatial_axes(x: Array, padding: int, padding_mode: str = "zeros", **options: Any) -> Array:
    if not padding:
        return x
    widths = [(0, 0)] * 2 + [(padding, padding)] * (x.ndim - 2)
    return np.asarray(np.pad(x, widths, _NUMPY_PAD_MODES[padding_mode], **options))


def iterate_taps(x: Array, kernel_shape: Shape, stride: int = 1) -> Iterator[Array]:
    """Yields, for each tap, the view of the inputs that it multiplies."""
    windows = _view_windows(x, kernel_shape, stride=stride)
    return (windows[(..., *tap)] for tap in np.ndindex(kernel_shape))


def _view_windows(x: Array, kernel_shape: Shape, *, stride: int, dilation: int = 1) -> Array:
    """Returns a view of shape `(..., *output_sizes, *kernel_shape)`."""
    rank = len(kernel_shape)
    spans = (1,) * (x.ndim - rank) + tuple(Window(size, dilation=dilation).span for size in kernel_shape)
    windows = sliding_window_view(x, spans).squeeze(tuple(range(x.ndim, 2 * x.ndim - rank)))
    index: Any = (..., *[slice(None, None, stride)] * rank, *[slice(None, None, dilation)] * rank)
    return np.asarray(windows[index])
