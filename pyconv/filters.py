"""Filters for signals, images and volumes. Channels are filtered independently, and integers never wrap around."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from pyconv._planning.filter import get_correlation_plan, get_kernels_plan
from pyconv._planning.filter_geometry import UNSET, get_filtered_axes, has_many_batch_axes
from pyconv._planning.named_filters import (
    FormulaFactory,
    get_named_filter_plan,
    make_box,
    make_gaussian,
    make_laplacian,
    make_maximum,
    make_minimum,
    make_prewitt,
    make_scharr,
    make_sobel,
    parse_derivative_axis,
)
from pyconv._pyconv import as_array
from pyconv.typing import Algorithm, Array, Padding, PaddingMode, PerAxis

__all__ = [
    "box",
    "convolve",
    "correlate",
    "gaussian",
    "laplace",
    "maximum",
    "minimum",
    "prewitt",
    "scharr",
    "separable",
    "sobel",
]


def correlate(
    image: ArrayLike,
    kernel: ArrayLike,
    *,
    stride: PerAxis = 1,
    padding: Padding = "same",
    padding_mode: PaddingMode = "reflect",
    channel_axis: int | None = UNSET,
    axes: PerAxis | None = None,
    algorithm: Algorithm = "auto",
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Array:
    """Cross-correlates `image` with `kernel`. With "same" padding, a kernel of size `k` is anchored at `k // 2`.

    Args:
        image: An array with 1 to 3 spatial axes, plus any `channel_axis` or batch axes.
        kernel: An array with one axis per spatial axis of `image`.
        stride: The step between results: an integer, or one per spatial axis. 2 gives `result[::2, ::2]`.
        padding: "valid", "same", "full", an integer, or an integer or a `(before, after)` pair per spatial axis.
        padding_mode: "zeros", "reflect", "symmetric", "replicate" or "circular".
        channel_axis: The axis of independently filtered channels, or None.
        axes: The 1 to 3 spatial axes; all the others are a batch. By default, every axis but `channel_axis`.
        algorithm: "auto", "direct", "im2col", "pointwise", "depthwise", "winograd" or "fft".
        dtype: float32 or float64; or uint8, int8, uint16 or int16, to which the result is rounded and saturated. By
            default, that of an integer `out`, or else float32 if it represents every value of the image's dtype.
        out: An array of the result's shape and dtype to write to.

    Example:
        >>> pyconv.filters.correlate([0, 0, 1, 0, 0], [1, 2, 3])
        array([0., 3., 2., 1., 0.])
    """
    image = as_array(image, "image")
    kernel = as_array(kernel, "kernel")
    correlate_image = get_correlation_plan(
        image, kernel, out, False, algorithm, padding, padding_mode, channel_axis, dtype, stride, axes
    )
    return correlate_image(image, kernel, out)


def convolve(
    image: ArrayLike,
    kernel: ArrayLike,
    *,
    stride: PerAxis = 1,
    padding: Padding = "same",
    padding_mode: PaddingMode = "reflect",
    channel_axis: int | None = UNSET,
    axes: PerAxis | None = None,
    algorithm: Algorithm = "auto",
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Array:
    """Convolves `image` with `kernel`, which is `correlate` with the kernel flipped.

    Args:
        image: An array with 1 to 3 spatial axes, plus any `channel_axis` or batch axes.
        kernel: An array with one axis per spatial axis of `image`.
        stride: The step between results: an integer, or one per spatial axis. 2 gives `result[::2, ::2]`.
        padding: "valid", "same", "full", an integer, or an integer or a `(before, after)` pair per spatial axis.
        padding_mode: "zeros", "reflect", "symmetric", "replicate" or "circular".
        channel_axis: The axis of independently filtered channels, or None.
        axes: The 1 to 3 spatial axes; all the others are a batch. By default, every axis but `channel_axis`.
        algorithm: "auto", "direct", "im2col", "pointwise", "depthwise", "winograd" or "fft".
        dtype: float32 or float64; or uint8, int8, uint16 or int16, to which the result is rounded and saturated. By
            default, that of an integer `out`, or else float32 if it represents every value of the image's dtype.
        out: An array of the result's shape and dtype to write to.

    Example:
        >>> pyconv.filters.convolve([0, 0, 1, 0, 0], [1, 2, 3])
        array([0., 1., 2., 3., 0.])
    """
    kernel = as_array(kernel, "kernel")
    flipped_kernel = kernel[(slice(None, None, -1),) * kernel.ndim] if kernel.ndim else kernel
    image = as_array(image, "image")
    correlate_image = get_correlation_plan(
        image, flipped_kernel, out, True, algorithm, padding, padding_mode, channel_axis, dtype, stride, axes
    )
    return correlate_image(image, flipped_kernel, out)


def separable(
    image: ArrayLike,
    kernels: Sequence[ArrayLike | None],
    *,
    stride: PerAxis = 1,
    padding: Padding = "same",
    padding_mode: PaddingMode = "reflect",
    channel_axis: int | None = UNSET,
    axes: PerAxis | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Array:
    """Cross-correlates `image` with a 1-D kernel along each spatial axis.

    Args:
        image: An array with 1 to 3 spatial axes, plus any `channel_axis` or batch axes.
        kernels: One 1-D kernel per spatial axis. None skips an axis.
        stride: The step between results: an integer, or one per spatial axis. 2 gives `result[::2, ::2]`.
        padding: "valid", "same", "full", an integer, or an integer or a `(before, after)` pair per spatial axis.
        padding_mode: "zeros", "reflect", "symmetric", "replicate" or "circular".
        channel_axis: The axis of independently filtered channels, or None.
        axes: The 1 to 3 spatial axes; all the others are a batch. By default, every axis but `channel_axis`.
        dtype: float32 or float64; or uint8, int8, uint16 or int16, to which the result is rounded and saturated. By
            default, that of an integer `out`, or else float32 if it represents every value of the image's dtype.
        out: An array of the result's shape and dtype to write to.

    Example:
        >>> pyconv.filters.separable([[1, 2, 4], [1, 3, 9]], [None, [-1, 1]], padding="valid")
        array([[1., 2.],
               [2., 6.]])
    """
    image = as_array(image, "image")
    try:
        entries = iter(kernels)
    except TypeError:
        raise TypeError(f"kernels must be a sequence with one entry per spatial axis, got {kernels!r}") from None
    arrays = [as_array([1] if kernel is None else kernel, "kernels") for kernel in entries]
    filter_image = get_kernels_plan(image, arrays, out, False, padding, padding_mode, channel_axis, dtype, stride, axes)
    return filter_image(image, arrays, out)


def sobel(
    image: ArrayLike,
    axis: int | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = "same",
    padding_mode: PaddingMode = "reflect",
    channel_axis: int | None = UNSET,
    axes: PerAxis | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Array:
    """Applies the unscaled Sobel operator: `[-1, 0, 1]` along `axis`, and `[1, 2, 1]` along the others.

    Args:
        image: An array with 1 to 3 spatial axes, plus any `channel_axis` or batch axes.
        axis: The spatial axis of the derivative, as an axis of `image`. None gives the gradient's magnitude.
        stride: The step between results: an integer, or one per spatial axis. 2 gives `result[::2, ::2]`.
        padding: "valid", "same", "full", an integer, or an integer or a `(before, after)` pair per spatial axis.
        padding_mode: "zeros", "reflect", "symmetric", "replicate" or "circular".
        channel_axis: The axis of independently filtered channels, or None.
        axes: The 1 to 3 spatial axes; all the others are a batch. By default, every axis but `channel_axis`.
        dtype: float32 or float64; or uint8, int8, uint16 or int16, to which the result is rounded and saturated. By
            default, that of an integer `out`, or else float32 if it represents every value of the image's dtype.
        out: An array of the result's shape and dtype to write to.

    Example:
        >>> pyconv.filters.sobel([[0, 0, 1]] * 3, axis=1, padding="valid")
        array([[4.]])
    """
    return _run_derivative(image, out, make_sobel, axis, (padding, padding_mode, channel_axis, dtype, stride, axes))


def scharr(
    image: ArrayLike,
    axis: int | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = "same",
    padding_mode: PaddingMode = "reflect",
    channel_axis: int | None = UNSET,
    axes: PerAxis | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Array:
    """Applies the unscaled Scharr operator: `[-1, 0, 1]` along `axis`, and `[3, 10, 3]` along the others.

    Args:
        image: An array with 1 to 3 spatial axes, plus any `channel_axis` or batch axes.
        axis: The spatial axis of the derivative, as an axis of `image`. None gives the gradient's magnitude.
        stride: The step between results: an integer, or one per spatial axis. 2 gives `result[::2, ::2]`.
        padding: "valid", "same", "full", an integer, or an integer or a `(before, after)` pair per spatial axis.
        padding_mode: "zeros", "reflect", "symmetric", "replicate" or "circular".
        channel_axis: The axis of independently filtered channels, or None.
        axes: The 1 to 3 spatial axes; all the others are a batch. By default, every axis but `channel_axis`.
        dtype: float32 or float64; or uint8, int8, uint16 or int16, to which the result is rounded and saturated. By
            default, that of an integer `out`, or else float32 if it represents every value of the image's dtype.
        out: An array of the result's shape and dtype to write to.

    Example:
        >>> pyconv.filters.scharr([[0, 0, 1]] * 3, axis=1, padding="valid")
        array([[16.]])
    """
    return _run_derivative(image, out, make_scharr, axis, (padding, padding_mode, channel_axis, dtype, stride, axes))


def prewitt(
    image: ArrayLike,
    axis: int | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = "same",
    padding_mode: PaddingMode = "reflect",
    channel_axis: int | None = UNSET,
    axes: PerAxis | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Array:
    """Applies the unscaled Prewitt operator: `[-1, 0, 1]` along `axis`, and `[1, 1, 1]` along the others.

    Args:
        image: An array with 1 to 3 spatial axes, plus any `channel_axis` or batch axes.
        axis: The spatial axis of the derivative, as an axis of `image`. None gives the gradient's magnitude.
        stride: The step between results: an integer, or one per spatial axis. 2 gives `result[::2, ::2]`.
        padding: "valid", "same", "full", an integer, or an integer or a `(before, after)` pair per spatial axis.
        padding_mode: "zeros", "reflect", "symmetric", "replicate" or "circular".
        channel_axis: The axis of independently filtered channels, or None.
        axes: The 1 to 3 spatial axes; all the others are a batch. By default, every axis but `channel_axis`.
        dtype: float32 or float64; or uint8, int8, uint16 or int16, to which the result is rounded and saturated. By
            default, that of an integer `out`, or else float32 if it represents every value of the image's dtype.
        out: An array of the result's shape and dtype to write to.

    Example:
        >>> pyconv.filters.prewitt([[0, 0, 1]] * 3, axis=1, padding="valid")
        array([[3.]])
    """
    return _run_derivative(image, out, make_prewitt, axis, (padding, padding_mode, channel_axis, dtype, stride, axes))


def gaussian(
    image: ArrayLike,
    sigma: float | Sequence[float],
    *,
    order: PerAxis = 0,
    truncate: float = 4.0,
    stride: PerAxis = 1,
    padding: Padding = "same",
    padding_mode: PaddingMode = "reflect",
    channel_axis: int | None = UNSET,
    axes: PerAxis | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Array:
    """Convolves `image` with a Gaussian of radius `int(truncate * sigma + 0.5)`, or with one of its derivatives.

    Args:
        image: An array with 1 to 3 spatial axes, plus any `channel_axis` or batch axes.
        sigma: The standard deviation, at least 0. A number, or one per spatial axis. 0 skips an axis.
        order: That of the derivative: an integer, or one per spatial axis. 0 blurs.
        truncate: The radius, in standard deviations.
        stride: The step between results: an integer, or one per spatial axis. 2 gives `result[::2, ::2]`.
        padding: "valid", "same", "full", an integer, or an integer or a `(before, after)` pair per spatial axis.
        padding_mode: "zeros", "reflect", "symmetric", "replicate" or "circular".
        channel_axis: The axis of independently filtered channels, or None.
        axes: The 1 to 3 spatial axes; all the others are a batch. By default, every axis but `channel_axis`.
        dtype: float32 or float64; or uint8, int8, uint16 or int16, to which the result is rounded and saturated. By
            default, that of an integer `out`, or else float32 if it represents every value of the image's dtype.
        out: An array of the result's shape and dtype to write to.

    Example:
        >>> photo = np.zeros((48, 64, 3), np.uint8)
        >>> pyconv.filters.gaussian(photo, 1.5, channel_axis=-1).dtype
        dtype('float32')
    """
    return _run_named(
        image, out, make_gaussian, (sigma, order, truncate), (padding, padding_mode, channel_axis, dtype, stride, axes)
    )


def box(
    image: ArrayLike,
    size: PerAxis,
    *,
    stride: PerAxis = 1,
    padding: Padding = "same",
    padding_mode: PaddingMode = "reflect",
    channel_axis: int | None = UNSET,
    axes: PerAxis | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Array:
    """Computes the mean over a rectangular window.

    Args:
        image: An array with 1 to 3 spatial axes, plus any `channel_axis` or batch axes.
        size: The window size. An integer, or one per spatial axis.
        stride: The step between results: an integer, or one per spatial axis. 2 gives `result[::2, ::2]`.
        padding: "valid", "same", "full", an integer, or an integer or a `(before, after)` pair per spatial axis.
        padding_mode: "zeros", "reflect", "symmetric", "replicate" or "circular".
        channel_axis: The axis of independently filtered channels, or None.
        axes: The 1 to 3 spatial axes; all the others are a batch. By default, every axis but `channel_axis`.
        dtype: float32 or float64; or uint8, int8, uint16 or int16, to which the result is rounded and saturated. By
            default, that of an integer `out`, or else float32 if it represents every value of the image's dtype.
        out: An array of the result's shape and dtype to write to.

    Example:
        >>> pyconv.filters.box([1, 3, 5, 9], 2, padding="valid")
        array([2., 4., 7.])
    """
    return _run_named(image, out, make_box, size, (padding, padding_mode, channel_axis, dtype, stride, axes))


def maximum(
    image: ArrayLike,
    size: PerAxis,
    *,
    stride: PerAxis = 1,
    padding: Padding = "same",
    padding_mode: PaddingMode = "reflect",
    channel_axis: int | None = UNSET,
    axes: PerAxis | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Array:
    """Computes the maximum over a rectangular window: a grayscale dilation. A window with a NaN gives NaN.

    Args:
        image: An array with 1 to 3 spatial axes, plus any `channel_axis` or batch axes.
        size: The window size. An integer, or one per spatial axis.
        stride: The step between results: an integer, or one per spatial axis. 2 gives `result[::2, ::2]`.
        padding: "valid", "same", "full", an integer, or an integer or a `(before, after)` pair per spatial axis.
        padding_mode: "zeros", "reflect", "symmetric", "replicate" or "circular".
        channel_axis: The axis of independently filtered channels, or None.
        axes: The 1 to 3 spatial axes; all the others are a batch. By default, every axis but `channel_axis`.
        dtype: float32 or float64; or uint8, int8, uint16 or int16, to which the result is rounded and saturated. By
            default, that of an integer `out`, or else the image's.
        out: An array of the result's shape and dtype to write to.

    Example:
        >>> pyconv.filters.maximum([1, 5, 3, 9], 2, padding="valid")
        array([5, 5, 9])
    """
    return _run_named(image, out, make_maximum, size, (padding, padding_mode, channel_axis, dtype, stride, axes))


def minimum(
    image: ArrayLike,
    size: PerAxis,
    *,
    stride: PerAxis = 1,
    padding: Padding = "same",
    padding_mode: PaddingMode = "reflect",
    channel_axis: int | None = UNSET,
    axes: PerAxis | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Array:
    """Computes the minimum over a rectangular window: a grayscale erosion. A window with a NaN gives NaN.

    Args:
        image: An array with 1 to 3 spatial axes, plus any `channel_axis` or batch axes.
        size: The window size. An integer, or one per spatial axis.
        stride: The step between results: an integer, or one per spatial axis. 2 gives `result[::2, ::2]`.
        padding: "valid", "same", "full", an integer, or an integer or a `(before, after)` pair per spatial axis.
        padding_mode: "zeros", "reflect", "symmetric", "replicate" or "circular".
        channel_axis: The axis of independently filtered channels, or None.
        axes: The 1 to 3 spatial axes; all the others are a batch. By default, every axis but `channel_axis`.
        dtype: float32 or float64; or uint8, int8, uint16 or int16, to which the result is rounded and saturated. By
            default, that of an integer `out`, or else the image's.
        out: An array of the result's shape and dtype to write to.

    Example:
        >>> pyconv.filters.minimum([1, 5, 3, 9], 2, padding="valid")
        array([1, 3, 3])
    """
    return _run_named(image, out, make_minimum, size, (padding, padding_mode, channel_axis, dtype, stride, axes))


def laplace(
    image: ArrayLike,
    *,
    stride: PerAxis = 1,
    padding: Padding = "same",
    padding_mode: PaddingMode = "reflect",
    channel_axis: int | None = UNSET,
    axes: PerAxis | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Array:
    """Sums the second difference `[1, -2, 1]` over the spatial axes.

    Args:
        image: An array with 1 to 3 spatial axes, plus any `channel_axis` or batch axes.
        stride: The step between results: an integer, or one per spatial axis. 2 gives `result[::2, ::2]`.
        padding: "valid", "same", "full", an integer, or an integer or a `(before, after)` pair per spatial axis.
        padding_mode: "zeros", "reflect", "symmetric", "replicate" or "circular".
        channel_axis: The axis of independently filtered channels, or None.
        axes: The 1 to 3 spatial axes; all the others are a batch. By default, every axis but `channel_axis`.
        dtype: float32 or float64; or uint8, int8, uint16 or int16, to which the result is rounded and saturated. By
            default, that of an integer `out`, or else float32 if it represents every value of the image's dtype.
        out: An array of the result's shape and dtype to write to.

    Example:
        >>> pyconv.filters.laplace([0, 1, 4, 9], padding="valid")
        array([2., 2.])
    """
    return _run_named(image, out, make_laplacian, None, (padding, padding_mode, channel_axis, dtype, stride, axes))


def _run_named(
    image: ArrayLike, out: Array | None, make_formula: FormulaFactory, argument: Any, options: tuple[Any, ...]
) -> Array:
    """`options` has the fields of `FilterOptions`, which a small call has no time to build."""
    image = as_array(image, "image")
    return get_named_filter_plan(image, out, make_formula, argument, options)(image, out)


def _run_derivative(
    image: ArrayLike, out: Array | None, make_formula: FormulaFactory, axis: int | None, options: tuple[Any, ...]
) -> Array:
    image = as_array(image, "image")
    if axis is not None and has_many_batch_axes(image, options[-1]):
        # In the merged image, the filtered axes follow the batch.
        axis = 1 + parse_derivative_axis(axis, get_filtered_axes(image.shape, None, options[-1]), image.ndim)
    return _run_named(image, out, make_formula, axis, options)
