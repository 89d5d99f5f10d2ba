"""The functions of `pyconv.filters` for Dask arrays."""

from collections.abc import Sequence

import dask.array as da
from numpy.typing import DTypeLike

from pyconv import filters
from pyconv._planning import named_filters
from pyconv._planning.filter_geometry import UNSET, FilterOptions
from pyconv.dask._arguments import DaskArrayLike
from pyconv.dask._filter_blocks import map_correlation, map_named_filter, map_separable
from pyconv.typing import Algorithm, Padding, PaddingMode, PerAxis


def correlate(
    image: DaskArrayLike,
    kernel: DaskArrayLike,
    *,
    stride: PerAxis = 1,
    padding: Padding = "same",
    padding_mode: PaddingMode = "reflect",
    channel_axis: int | None = UNSET,
    axes: PerAxis | None = None,
    algorithm: Algorithm = "auto",
    dtype: DTypeLike | None = None,
) -> da.Array:
    """Returns the lazy result of `pyconv.filters.correlate`. Both arrays may be Dask arrays.

    Args:
        image: An array with 1 to 3 spatial axes, plus any `channel_axis` or batch axes.
        kernel: The weights, with one axis per spatial axis.
        stride: The positive step between outputs, for all spatial axes or per axis.
        padding: "same", "valid", "full", a size, or a size or a `(before, after)` pair per spatial axis.
        padding_mode: "reflect", "zeros", "symmetric", "replicate" or "circular".
        channel_axis: The axis whose channels are filtered separately, or None.
        axes: The spatial axes, if the others are a batch.
        algorithm: "auto", "direct", "im2col", "pointwise", "depthwise", "winograd" or "fft".
        dtype: float32, float64, uint8, int8, uint16 or int16; by default a floating-point type.

    Example:
        >>> import dask.array as da
        >>> pyconv.dask.correlate(da.arange(6, chunks=2), [1, 0, 0], padding_mode="circular").compute()
        array([5., 0., 1., 2., 3., 4.])
    """
    options = FilterOptions(padding, padding_mode, channel_axis, dtype, stride, axes)
    return map_correlation(filters.correlate, image, kernel, options, algorithm=algorithm, flipped=False)


def convolve(
    image: DaskArrayLike,
    kernel: DaskArrayLike,
    *,
    stride: PerAxis = 1,
    padding: Padding = "same",
    padding_mode: PaddingMode = "reflect",
    channel_axis: int | None = UNSET,
    axes: PerAxis | None = None,
    algorithm: Algorithm = "auto",
    dtype: DTypeLike | None = None,
) -> da.Array:
    """Returns the lazy result of `pyconv.filters.convolve`. Both arrays may be Dask arrays.

    Args:
        image: An array with 1 to 3 spatial axes, plus any `channel_axis` or batch axes.
        kernel: The weights, with one axis per spatial axis.
        stride: The positive step between outputs, for all spatial axes or per axis.
        padding: "same", "valid", "full", a size, or a size or a `(before, after)` pair per spatial axis.
        padding_mode: "reflect", "zeros", "symmetric", "replicate" or "circular".
        channel_axis: The axis whose channels are filtered separately, or None.
        axes: The spatial axes, if the others are a batch.
        algorithm: "auto", "direct", "im2col", "pointwise", "depthwise", "winograd" or "fft".
        dtype: float32, float64, uint8, int8, uint16 or int16; by default a floating-point type.

    Example:
        >>> import dask.array as da
        >>> pyconv.dask.convolve(da.arange(6, chunks=2), [1, 0, 0], padding_mode="circular").compute()
        array([1., 2., 3., 4., 5., 0.])
    """
    options = FilterOptions(padding, padding_mode, channel_axis, dtype, stride, axes)
    return map_correlation(filters.convolve, image, kernel, options, algorithm=algorithm, flipped=True)


def separable(
    image: DaskArrayLike,
    kernels: Sequence[DaskArrayLike | None],
    *,
    stride: PerAxis = 1,
    padding: Padding = "same",
    padding_mode: PaddingMode = "reflect",
    channel_axis: int | None = UNSET,
    axes: PerAxis | None = None,
    dtype: DTypeLike | None = None,
) -> da.Array:
    """Returns the lazy result of `pyconv.filters.separable`. Every array may be a Dask array.

    Args:
        image: An array with 1 to 3 spatial axes, plus any `channel_axis` or batch axes.
        kernels: One 1-D kernel per spatial axis. None skips an axis.
        stride: The positive step between outputs, for all spatial axes or per axis.
        padding: "same", "valid", "full", a size, or a size or a `(before, after)` pair per spatial axis.
        padding_mode: "reflect", "zeros", "symmetric", "replicate" or "circular".
        channel_axis: The axis whose channels are filtered separately, or None.
        axes: The spatial axes, if the others are a batch.
        dtype: float32, float64, uint8, int8, uint16 or int16; by default a floating-point type.

    Example:
        >>> import dask.array as da
        >>> pyconv.dask.separable(da.arange(6, chunks=2), [[1, 1]], stride=2, padding="valid").compute()
        array([1., 5., 9.])
    """
    options = FilterOptions(padding, padding_mode, channel_axis, dtype, stride, axes)
    return map_separable(image, kernels, options)


def sobel(
    image: DaskArrayLike,
    axis: int | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = "same",
    padding_mode: PaddingMode = "reflect",
    channel_axis: int | None = UNSET,
    axes: PerAxis | None = None,
    dtype: DTypeLike | None = None,
) -> da.Array:
    """Returns the lazy result of `pyconv.filters.sobel`.

    Args:
        image: An array with 1 to 3 spatial axes, plus any `channel_axis` or batch axes.
        axis: The axis of `image` along which to differentiate, or None for the gradient's magnitude.
        stride: The positive step between outputs, for all spatial axes or per axis.
        padding: "same", "valid", "full", a size, or a size or a `(before, after)` pair per spatial axis.
        padding_mode: "reflect", "zeros", "symmetric", "replicate" or "circular".
        channel_axis: The axis whose channels are filtered separately, or None.
        axes: The spatial axes, if the others are a batch.
        dtype: float32, float64, uint8, int8, uint16 or int16; by default a floating-point type.

    Example:
        >>> import dask.array as da
        >>> pyconv.dask.sobel(da.arange(6, chunks=2), axis=0).compute()
        array([0., 2., 2., 2., 2., 0.])
    """
    options = FilterOptions(padding, padding_mode, channel_axis, dtype, stride, axes)
    return map_named_filter(filters.sobel, named_filters.make_sobel, image, options, axis=axis)


def scharr(
    image: DaskArrayLike,
    axis: int | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = "same",
    padding_mode: PaddingMode = "reflect",
    channel_axis: int | None = UNSET,
    axes: PerAxis | None = None,
    dtype: DTypeLike | None = None,
) -> da.Array:
    """Returns the lazy result of `pyconv.filters.scharr`.

    Args:
        image: An array with 1 to 3 spatial axes, plus any `channel_axis` or batch axes.
        axis: The axis of `image` along which to differentiate, or None for the gradient's magnitude.
        stride: The positive step between outputs, for all spatial axes or per axis.
        padding: "same", "valid", "full", a size, or a size or a `(before, after)` pair per spatial axis.
        padding_mode: "reflect", "zeros", "symmetric", "replicate" or "circular".
        channel_axis: The axis whose channels are filtered separately, or None.
        axes: The spatial axes, if the others are a batch.
        dtype: float32, float64, uint8, int8, uint16 or int16; by default a floating-point type.

    Example:
        >>> import dask.array as da
        >>> pyconv.dask.scharr(da.arange(6, chunks=2), axis=0).compute()
        array([0., 2., 2., 2., 2., 0.])
    """
    options = FilterOptions(padding, padding_mode, channel_axis, dtype, stride, axes)
    return map_named_filter(filters.scharr, named_filters.make_scharr, image, options, axis=axis)


def prewitt(
    image: DaskArrayLike,
    axis: int | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = "same",
    padding_mode: PaddingMode = "reflect",
    channel_axis: int | None = UNSET,
    axes: PerAxis | None = None,
    dtype: DTypeLike | None = None,
) -> da.Array:
    """Returns the lazy result of `pyconv.filters.prewitt`.

    Args:
        image: An array with 1 to 3 spatial axes, plus any `channel_axis` or batch axes.
        axis: The axis of `image` along which to differentiate, or None for the gradient's magnitude.
        stride: The positive step between outputs, for all spatial axes or per axis.
        padding: "same", "valid", "full", a size, or a size or a `(before, after)` pair per spatial axis.
        padding_mode: "reflect", "zeros", "symmetric", "replicate" or "circular".
        channel_axis: The axis whose channels are filtered separately, or None.
        axes: The spatial axes, if the others are a batch.
        dtype: float32, float64, uint8, int8, uint16 or int16; by default a floating-point type.

    Example:
        >>> import dask.array as da
        >>> pyconv.dask.prewitt(da.arange(6, chunks=2), axis=0).compute()
        array([0., 2., 2., 2., 2., 0.])
    """
    options = FilterOptions(padding, padding_mode, channel_axis, dtype, stride, axes)
    return map_named_filter(filters.prewitt, named_filters.make_prewitt, image, options, axis=axis)


def gaussian(
    image: DaskArrayLike,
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
) -> da.Array:
    """Returns the lazy result of `pyconv.filters.gaussian`.

    Args:
        image: An array with 1 to 3 spatial axes, plus any `channel_axis` or batch axes.
        sigma: The standard deviation, for all spatial axes or per axis. 0 skips an axis.
        order: The order of the derivative, for all spatial axes or per axis. 0 blurs.
        truncate: The kernel's radius, in standard deviations.
        stride: The positive step between outputs, for all spatial axes or per axis.
        padding: "same", "valid", "full", a size, or a size or a `(before, after)` pair per spatial axis.
        padding_mode: "reflect", "zeros", "symmetric", "replicate" or "circular".
        channel_axis: The axis whose channels are filtered separately, or None.
        axes: The spatial axes, if the others are a batch.
        dtype: float32, float64, uint8, int8, uint16 or int16; by default a floating-point type.

    Example:
        >>> import dask.array as da
        >>> pyconv.dask.gaussian(da.arange(6, chunks=2) * 10, 1, dtype="uint8").compute()
        array([ 7, 11, 20, 30, 39, 43], dtype=uint8)
    """
    options = FilterOptions(padding, padding_mode, channel_axis, dtype, stride, axes)
    return map_named_filter(
        filters.gaussian, named_filters.make_gaussian, image, options, sigma=sigma, order=order, truncate=truncate
    )


def box(
    image: DaskArrayLike,
    size: PerAxis,
    *,
    stride: PerAxis = 1,
    padding: Padding = "same",
    padding_mode: PaddingMode = "reflect",
    channel_axis: int | None = UNSET,
    axes: PerAxis | None = None,
    dtype: DTypeLike | None = None,
) -> da.Array:
    """Returns the lazy result of `pyconv.filters.box`.

    Args:
        image: An array with 1 to 3 spatial axes, plus any `channel_axis` or batch axes.
        size: The positive window size, for all spatial axes or per axis.
        stride: The positive step between outputs, for all spatial axes or per axis.
        padding: "same", "valid", "full", a size, or a size or a `(before, after)` pair per spatial axis.
        padding_mode: "reflect", "zeros", "symmetric", "replicate" or "circular".
        channel_axis: The axis whose channels are filtered separately, or None.
        axes: The spatial axes, if the others are a batch.
        dtype: float32, float64, uint8, int8, uint16 or int16; by default a floating-point type.

    Example:
        >>> import dask.array as da
        >>> pyconv.dask.box(da.arange(6, chunks=2), 2, stride=2, padding="valid").compute()
        array([0.5, 2.5, 4.5])
    """
    options = FilterOptions(padding, padding_mode, channel_axis, dtype, stride, axes)
    return map_named_filter(filters.box, named_filters.make_box, image, options, size=size)


def maximum(
    image: DaskArrayLike,
    size: PerAxis,
    *,
    stride: PerAxis = 1,
    padding: Padding = "same",
    padding_mode: PaddingMode = "reflect",
    channel_axis: int | None = UNSET,
    axes: PerAxis | None = None,
    dtype: DTypeLike | None = None,
) -> da.Array:
    """Returns the lazy result of `pyconv.filters.maximum`.

    Args:
        image: An array with 1 to 3 spatial axes, plus any `channel_axis` or batch axes.
        size: The positive window size, for all spatial axes or per axis.
        stride: The positive step between outputs, for all spatial axes or per axis.
        padding: "same", "valid", "full", a size, or a size or a `(before, after)` pair per spatial axis.
        padding_mode: "reflect", "zeros", "symmetric", "replicate" or "circular".
        channel_axis: The axis whose channels are filtered separately, or None.
        axes: The spatial axes, if the others are a batch.
        dtype: float32, float64, uint8, int8, uint16 or int16; by default that of `image`.

    Example:
        >>> import dask.array as da
        >>> pyconv.dask.maximum(da.arange(6, chunks=2), 2, stride=2, padding="valid").compute()
        array([1, 3, 5])
    """
    options = FilterOptions(padding, padding_mode, channel_axis, dtype, stride, axes)
    return map_named_filter(filters.maximum, named_filters.make_maximum, image, options, size=size)


def minimum(
    image: DaskArrayLike,
    size: PerAxis,
    *,
    stride: PerAxis = 1,
    padding: Padding = "same",
    padding_mode: PaddingMode = "reflect",
    channel_axis: int | None = UNSET,
    axes: PerAxis | None = None,
    dtype: DTypeLike | None = None,
) -> da.Array:
    """Returns the lazy result of `pyconv.filters.minimum`.

    Args:
        image: An array with 1 to 3 spatial axes, plus any `channel_axis` or batch axes.
        size: The positive window size, for all spatial axes or per axis.
        stride: The positive step between outputs, for all spatial axes or per axis.
        padding: "same", "valid", "full", a size, or a size or a `(before, after)` pair per spatial axis.
        padding_mode: "reflect", "zeros", "symmetric", "replicate" or "circular".
        channel_axis: The axis whose channels are filtered separately, or None.
        axes: The spatial axes, if the others are a batch.
        dtype: float32, float64, uint8, int8, uint16 or int16; by default that of `image`.

    Example:
        >>> import dask.array as da
        >>> pyconv.dask.minimum(da.arange(6, chunks=2), 2, stride=2, padding="valid").compute()
        array([0, 2, 4])
    """
    options = FilterOptions(padding, padding_mode, channel_axis, dtype, stride, axes)
    return map_named_filter(filters.minimum, named_filters.make_minimum, image, options, size=size)


def laplace(
    image: DaskArrayLike,
    *,
    stride: PerAxis = 1,
    padding: Padding = "same",
    padding_mode: PaddingMode = "reflect",
    channel_axis: int | None = UNSET,
    axes: PerAxis | None = None,
    dtype: DTypeLike | None = None,
) -> da.Array:
    """Returns the lazy result of `pyconv.filters.laplace`.

    Args:
        image: An array with 1 to 3 spatial axes, plus any `channel_axis` or batch axes.
        stride: The positive step between outputs, for all spatial axes or per axis.
        padding: "same", "valid", "full", a size, or a size or a `(before, after)` pair per spatial axis.
        padding_mode: "reflect", "zeros", "symmetric", "replicate" or "circular".
        channel_axis: The axis whose channels are filtered separately, or None.
        axes: The spatial axes, if the others are a batch.
        dtype: float32, float64, uint8, int8, uint16 or int16; by default a floating-point type.

    Example:
        >>> import dask.array as da
        >>> pyconv.dask.laplace(da.arange(6, chunks=2) ** 2, padding="valid").compute()
        array([2., 2., 2., 2.])
    """
    options = FilterOptions(padding, padding_mode, channel_axis, dtype, stride, axes)
    return map_named_filter(filters.laplace, named_filters.make_laplacian, image, options)
