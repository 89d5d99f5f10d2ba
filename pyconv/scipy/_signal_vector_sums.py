"""Maps a real or complex correlation to one filter, convolution or ordered sum, for operands of any shapes.

Both ends of an axis are padded or cropped evenly, to give the output's shape.
"""

from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from pyconv._planning.geometry import split_padding
from pyconv._planning.tensor import BATCH, CHANNELS, get_spatial_axes
from pyconv._planning.validation import FLOAT64, PADDING_MODES
from pyconv._pyconv import correlate_dense
from pyconv.scipy._border import Border
from pyconv.scipy._complex import make_weight, view_parts
from pyconv.scipy._ordered_sums import SumOrder, create_ordered_sum
from pyconv.scipy._plans import MAX_KERNEL_SHAPE_COUNT, CorrelateFunction
from pyconv.scipy._tensor_conv import describe_axes, plan_tensor_conv
from pyconv.typing import Algorithm, Array, PaddingMode


class Correlation(NamedTuple):
    """`extra_before` locates the odd element of the padding."""

    ndim: int
    has_complex_image: bool
    has_complex_kernel: bool
    padding_mode: PaddingMode
    extra_before: bool


def plan_dense(correlation: Correlation, *, has_channels: bool) -> CorrelateFunction:
    """Runs the filter that `filters.correlate` selects for a short kernel, once for each part of a complex one.

    With `has_channels`, the last axis is neither filtered nor padded.
    """
    ndim, has_complex_image, has_complex_kernel, padding_mode, extra_before = correlation
    rank = ndim - (has_channels and not has_complex_image)
    descriptor = describe_axes(range(ndim + has_complex_image), range(rank), FLOAT64)
    correlate = partial(correlate_dense, descriptor, PADDING_MODES.index(padding_mode), extra_before)

    def correlate_complex_image(image: Array, kernel: Array, out: Array) -> None:
        correlate(view_parts(image), kernel, view_parts(out))

    def correlate_complex_kernel(image: Array, kernel: Array, out: Array) -> None:
        correlate(image, kernel.real, out.real)
        correlate(image, kernel.imag, out.imag)

    def correlate_complex_operands(image: Array, kernel: Array, out: Array) -> None:
        parts = view_parts(image)
        term = np.empty_like(out)
        correlate(parts, kernel.real, view_parts(out))
        correlate(parts, kernel.imag, view_parts(term))
        _add_imaginary_multiple(out, term)

    if has_complex_kernel:
        return correlate_complex_operands if has_complex_image else correlate_complex_kernel
    return correlate_complex_image if has_complex_image else correlate


def plan_ordered(correlation: Correlation, padding_factor: int) -> CorrelateFunction:
    """For real operands of up to five axes. The total padding is `padding_factor * (size - 1)` for each kernel size."""

    @lru_cache(MAX_KERNEL_SHAPE_COUNT)
    def plan_kernel_shape(shape: tuple[int, ...]) -> CorrelateFunction:
        padding = []
        for size in shape:
            before, _ = split_padding(padding_factor * (size - 1), extra_before=correlation.extra_before)
            padding.append((before, size - 1 - before))  # This anchors the kernel. The output sets the padding after.
        return create_ordered_sum(Border(tuple(padding), correlation.padding_mode), SumOrder.DENSE, flip=False)

    return lambda image, kernel, out: plan_kernel_shape(kernel.shape)(image, kernel, out)


def plan_convolution(
    correlation: Correlation, algorithm: Algorithm, *, has_batch: bool, has_channels: bool
) -> CorrelateFunction:
    """With a complex kernel, the image's parts are input channels, and the output's are filters.

    With `has_batch`, the first axis is neither filtered nor padded. `has_channels` says so of the last.
    """
    ndim, has_complex_image, has_complex_kernel, padding_mode, extra_before = correlation
    is_real = not has_complex_image and not has_complex_kernel
    has_channels &= is_real
    spatial = slice(has_batch, ndim - has_channels)
    axes = get_spatial_axes(ndim - has_batch - has_channels)
    image_axes = (BATCH,) * has_batch + axes + (CHANNELS,) * (has_channels or not is_real)
    weight_axes = (*axes, BATCH, CHANNELS) if has_complex_kernel else axes
    correlate = plan_tensor_conv(image_axes, weight_axes, padding_mode, algorithm, extra_before=extra_before)
    if is_real and len(axes) == ndim:
        return correlate
    if is_real:
        return lambda image, kernel, out: correlate(image, kernel.reshape(kernel.shape[spatial]), out)

    def correlate_parts(image: Array, kernel: Array, out: Array) -> None:
        kernel = kernel[0] if has_batch else kernel
        correlate(view_parts(image), make_weight(kernel, image) if has_complex_kernel else kernel, view_parts(out))

    return correlate_parts


def plan_grouped(correlation: Correlation, algorithm: Algorithm, axis: int) -> CorrelateFunction:
    """Convolves with a kernel for each index of `axis`, along which the image has that size or 1."""
    ndim, has_complex_image, has_complex_kernel, padding_mode, extra_before = correlation
    axes = get_spatial_axes(ndim - 1)
    weight_axes = (BATCH, CHANNELS, *axes)
    correlate = plan_tensor_conv((CHANNELS, *axes), weight_axes, padding_mode, algorithm, extra_before=extra_before)
    order = (axis, *(other for other in range(ndim) if other != axis))
    reversal = (slice(None), *(slice(None, None, -1),) * len(axes))
    planar_order = (0, ndim, *range(1, ndim))
    weight_order = (0, ndim, ndim + 1, *range(1, ndim))

    def convolve(image: Array, kernel: Array, out: Array) -> None:
        image = image.transpose(order)
        kernel = kernel.transpose(order)[reversal]
        out = out.transpose(order)
        if has_complex_kernel:  # The parts of each index are adjacent channels.
            x = view_parts(image).transpose(planar_order).reshape(-1, *image.shape[1:])
            weight = make_weight(kernel, image).transpose(weight_order).reshape(2 * len(kernel), -1, *kernel.shape[1:])
            y = np.empty((2 * len(out), *out.shape[1:]), out.real.dtype)
            correlate(x, weight, y)
            out.real = y[::2]
            out.imag = y[1::2]
        elif has_complex_image:
            correlate(image.real, kernel[:, None], out.real)
            correlate(image.imag, kernel[:, None], out.imag)
        else:
            correlate(image, kernel[:, None], out)

    return convolve


@np.errstate(invalid="ignore", over="ignore")
def _add_imaginary_multiple(out: Array, term: Array) -> None:
    """Adds `1j * term`. That product would multiply an infinity by 0."""
    real = out.real
    imag = out.imag
    real -= term.imag
    imag += term.real
