"""Plans a real correlation of any rank, with broadcasting, by giving each array axis a role in a convolution."""

import enum
import math
from collections.abc import Sequence

import numpy as np

from pyconv._planning import conv, tensor
from pyconv._planning.filter import get_correlation_plan
from pyconv._planning.filter_geometry import FilterOptions
from pyconv._pyconv import require_exact_layout
from pyconv.scipy._border import Border, make_axis_index, make_axis_padding
from pyconv.scipy._plans import CorrelateFunction, plan_lazily
from pyconv.scipy._views import plan_on_merged_axes
from pyconv.typing import Algorithm, Array

_MAX_SPATIAL_RANK = 3
_MIN_FLATTENED_TAP_COUNT = 2**11  # From this count on, one FFT is faster than a call for each slice of the kernel.
_MIN_VECTORIZED_SIZE = 16  # From this size on, an innermost batch axis fills the vectors.


class _Role(enum.IntEnum):
    """The role of an array axis in the convolution. The values are in the order of the tensor axes."""

    BATCH = 0  # The kernel is broadcast.
    GROUP = 1  # Each index has its own image and its own kernel.
    FILTER = 2  # The image is broadcast.
    INPUT_CHANNEL = 3  # The products are summed over the entire axis.
    SPATIAL = 4


def plan_real(image: Array, kernel: Array, out: Array, border: Border, algorithm: Algorithm) -> CorrelateFunction:
    """As `_floats.plan_correlation`, for real operands and a `fill_value` of 0."""
    roles = _assign_roles(image, kernel, out, border)
    spatial_axes = [axis for axis, role in enumerate(roles) if role == _Role.SPATIAL]
    if len(spatial_axes) > _MAX_SPATIAL_RANK:
        axis = min(spatial_axes, key=kernel.shape.__getitem__)
        sum_slices = _plan_sum_over_axis(image, out, border, algorithm, axis)
        outer, inner = spatial_axes[-2:]
        is_long = math.prod(kernel.shape[axis] for axis in spatial_axes) >= _MIN_FLATTENED_TAP_COUNT
        if (
            is_long
            and algorithm == "auto"
            and border.mode == "zeros"
            and inner == outer + 1
            and max(border.padding[inner]) < kernel.shape[inner]
        ):
            return _plan_flattened(image, kernel, out, border, outer, fallback=sum_slices)
        return sum_slices
    if spatial_axes and set(roles) <= {_Role.BATCH, _Role.SPATIAL}:
        return _plan_filter(image, kernel, out, border, algorithm, spatial_axes)
    return _plan_convolution(image, kernel, out, border, algorithm, roles)


def _assign_roles(image: Array, kernel: Array, out: Array, border: Border) -> list[_Role]:
    roles = []
    for axis in reversed(range(out.ndim)):
        if any(border.padding[axis]):
            role = _Role.SPATIAL
        elif kernel.shape[axis] == 1:
            role = _Role.BATCH
        elif kernel.shape[axis] == out.shape[axis] and image.shape[axis] in (1, out.shape[axis]):
            role = _Role.FILTER if image.shape[axis] == 1 else _Role.GROUP
        elif out.shape[axis] == 1 and _Role.SPATIAL not in roles:
            role = _Role.INPUT_CHANNEL
        else:
            role = _Role.SPATIAL
        roles.append(role)
    return roles[::-1]


def _plan_filter(
    image: Array, kernel: Array, out: Array, border: Border, algorithm: Algorithm, spatial_axes: Sequence[int]
) -> CorrelateFunction:
    """Equivalent to `filters.correlate`, which has faster code for small and for separable kernels."""
    padding = [border.padding[axis] for axis in spatial_axes]
    kernel_index = tuple(slice(None) if axis in spatial_axes else 0 for axis in range(out.ndim))

    def plan_view(image: Array, out: Array, axes: Sequence[int]) -> CorrelateFunction:
        options = FilterOptions(padding, border.mode, channel_axis=None, dtype=out.dtype, axes=axes)
        return get_correlation_plan(image, kernel[kernel_index], out, False, algorithm, *options)

    correlate = plan_on_merged_axes(image, out, spatial_axes, plan_view)
    if len(spatial_axes) == out.ndim:
        return correlate
    return lambda image, kernel, out: correlate(image, kernel[kernel_index], out)


def _plan_convolution(
    image: Array, kernel: Array, out: Array, border: Border, algorithm: Algorithm, roles: list[_Role]
) -> CorrelateFunction:
    """Merges the axes of each role into one tensor axis. That copies an array only if its strides allow no view."""
    require_exact_layout(out)
    roles = _promote_batch_axis(out, roles)
    order = sorted(range(out.ndim), key=roles.__getitem__)
    spatial_axes = [axis for axis in order if roles[axis] == _Role.SPATIAL]

    def merge_sizes(array: Array, *merged_roles: set[_Role]) -> tuple[int, ...]:
        sizes = [math.prod(array.shape[axis] for axis in order if roles[axis] in merged) for merged in merged_roles]
        return (*sizes, *([array.shape[axis] for axis in spatial_axes] or [1]))

    x_shape = merge_sizes(image, {_Role.BATCH}, {_Role.GROUP, _Role.INPUT_CHANNEL})
    weight_shape = merge_sizes(kernel, {_Role.GROUP, _Role.FILTER}, {_Role.INPUT_CHANNEL})
    y_shape = merge_sizes(out, {_Role.BATCH}, {_Role.GROUP, _Role.FILTER})
    y = out.transpose(order).reshape(y_shape)
    is_y_view = np.may_share_memory(y, out)
    rank = y.ndim - 2
    y_axes = tensor.get_image_axes(y.ndim, rank, channels_last=False)
    padding = [border.padding[axis] for axis in spatial_axes] or 0
    groups = x_shape[1] // weight_shape[1]
    forward = conv.plan_conv(
        image.transpose(order).reshape(x_shape),
        kernel.transpose(order).reshape(weight_shape),
        None,
        None,
        None,
        rank,
        (1, padding, 1, groups, border.mode, None, algorithm, "highest", out.dtype),
        output_channels_last=tensor.is_channels_last_in_memory(y, y_axes) if y_shape[1] > 1 else None,
    ).forward

    def correlate(image: Array, kernel: Array, out: Array) -> None:
        x = image.transpose(order).reshape(x_shape)
        weight = kernel.transpose(order).reshape(weight_shape)
        out = out.transpose(order)
        if is_y_view:
            forward(x, weight, None, None, out.reshape(y_shape))
        else:
            out[...] = forward(x, weight, None, None, None).reshape(out.shape)

    return correlate


def _promote_batch_axis(out: Array, roles: list[_Role]) -> list[_Role]:
    """Makes the last batch axis spatial, with a kernel of size 1, if the kernels should vectorize along it."""
    batch_axes = [axis for axis, role in enumerate(roles) if role == _Role.BATCH and out.shape[axis] > 1]
    if not batch_axes or roles.count(_Role.SPATIAL) == _MAX_SPATIAL_RANK:
        return roles
    axis = batch_axes[-1]
    if _Role.SPATIAL in roles and (_Role.SPATIAL in roles[axis:] or out.shape[axis] < _MIN_VECTORIZED_SIZE):
        return roles
    return [*roles[:axis], _Role.SPATIAL, *roles[axis + 1 :]]


def _plan_flattened(
    image: Array, kernel: Array, out: Array, border: Border, axis: int, *, fallback: CorrelateFunction
) -> CorrelateFunction:
    """Merges `axis` and the next one, with zeros after each row. Those would spread a NaN, which runs `fallback`."""
    (top, bottom), (left, right) = border.padding[axis : axis + 2]
    kernel_width = kernel.shape[axis + 1]
    pitch = max(image.shape[axis + 1] + max(left, right), kernel_width)
    flat_pair = (top * pitch + left, bottom * pitch + kernel_width - 1 - left)
    flat_border = Border((*border.padding[:axis], flat_pair, *border.padding[axis + 2 :]))
    correlate_flat = plan_lazily(plan_real, border=flat_border, algorithm="auto")
    span = (kernel.shape[axis] - 1) * pitch + kernel_width

    def flatten(array: Array) -> tuple[Array, Array]:
        """Returns a flattened array of zeros, and the view of it that has the shape of `array`."""
        outer_shape = array.shape[:axis]
        inner_shape = array.shape[axis + 2 :]
        rows = np.zeros((*outer_shape, array.shape[axis], pitch, *inner_shape), array.dtype)
        return rows.reshape(*outer_shape, -1, *inner_shape), rows[tuple(map(slice, array.shape))]

    def correlate(image: Array, kernel: Array, out: Array) -> None:
        if not (np.isfinite(image).all() and np.isfinite(kernel).all()):
            fallback(image, kernel, out)
            return
        flat_image, image_view = flatten(image)
        flat_kernel, kernel_view = flatten(kernel)
        flat_out, out_view = flatten(out)
        image_view[...] = image
        kernel_view[...] = kernel
        correlate_flat(flat_image, flat_kernel[make_axis_index(axis, slice(span))], flat_out)
        out[...] = out_view

    return correlate


def _plan_sum_over_axis(image: Array, out: Array, border: Border, algorithm: Algorithm, axis: int) -> CorrelateFunction:
    """Splits a kernel that spans too many axes into slices that span one fewer."""
    require_exact_layout(out)
    axis_padding = make_axis_padding(out.ndim, axis, border.padding[axis])
    other_padding = tuple((0, 0) if index == axis else pair for index, pair in enumerate(border.padding))
    pad_axis = border._replace(padding=axis_padding).plan_padded_copy(image)
    correlate_slice = plan_lazily(plan_real, border=border._replace(padding=other_padding), algorithm=algorithm)
    output_size = out.shape[axis]
    before = border.padding[axis][0]
    data_size = image.shape[axis]

    @np.errstate(invalid="ignore", over="ignore")
    def correlate(image: Array, kernel: Array, out: Array) -> None:
        skips_padding = border.mode == "zeros" and np.isfinite(kernel).all()
        padded = pad_axis(image)
        term = np.empty_like(out)
        out[...] = 0
        for tap in range(kernel.shape[axis]):
            start = max(0, before - tap) if skips_padding else 0
            stop = min(output_size, before + data_size - tap) if skips_padding else output_size
            if start < stop:
                outputs = make_axis_index(axis, slice(start, stop))
                image_slice = padded[make_axis_index(axis, slice(start + tap, stop + tap))]
                correlate_slice(image_slice, kernel[make_axis_index(axis, slice(tap, tap + 1))], term[outputs])
                out[outputs] += term[outputs]

    return correlate
