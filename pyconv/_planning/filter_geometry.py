"""The options that all image filters share, and the tensors and windows that follow from them."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from pyconv._planning import tensor, validation
from pyconv._planning.folding import AxisFold, plan_folds
from pyconv._planning.geometry import Window, get_centered_padding
from pyconv._planning.tensor import BATCH, CHANNELS
from pyconv._pyconv import TensorDescriptor, require_exact_layout
from pyconv.typing import Array, Padding, PaddingMode, PerAxis

INTEGER_DTYPES: tuple[np.dtype[Any], ...] = tuple(map(np.dtype, ("uint8", "int8", "uint16", "int16")))
RESULT_DTYPES: tuple[np.dtype[Any], ...] = (validation.FLOAT32, validation.FLOAT64, *INTEGER_DTYPES)


class _Unset:
    def __repr__(self) -> str:
        return "None"


# The default `channel_axis`. It acts as None, except that an ambiguous image shape is an error.
UNSET: Any = _Unset()


class FilterOptions(NamedTuple):
    """The planners take these fields as their last positional arguments."""

    padding: Padding
    padding_mode: PaddingMode
    channel_axis: int | None
    dtype: DTypeLike | None
    stride: PerAxis = 1
    axes: int | Sequence[int] | None = None


class FilterGeometry(NamedTuple):
    x: TensorDescriptor
    y: TensorDescriptor
    windows: list[Window]  # after `folds`
    folds: list[AxisFold] | None
    padding_mode: int


def get_filtered_axes(shape: Sequence[int], channel_axis: int | None, axes: Any) -> list[int]:
    """The array axes that a filter runs along, in the order of its per-axis arguments."""
    ndim = len(shape)
    channel = None
    if channel_axis is not None and channel_axis is not UNSET:
        channel = validation.parse_axis("channel_axis", channel_axis, ndim) if ndim else None
    if axes is not None:
        items = axes if validation.is_sequence(axes) else [axes]
        filtered = [validation.parse_axis("axes", axis, ndim) for axis in items]
        if not 1 <= len(set(filtered)) == len(filtered) <= 3:
            raise ValueError(f"axes is {axes!r}, expected 1 to 3 distinct axes")
        if channel in filtered:
            raise ValueError(f"axes is {axes!r}, which includes channel_axis={channel_axis}")
        return filtered
    if channel_axis is UNSET and tensor.is_likely_hwc_image(shape):
        raise ValueError(
            f"image has shape {tuple(shape)}, which is ambiguous: pass channel_axis=-1 for (height, width, channels), "
            "or channel_axis=None for a volume"
        )
    filtered = [axis for axis in range(ndim) if axis != channel]
    if not 1 <= len(filtered) <= 3:
        message = f"image has shape {tuple(shape)}, expected 1 to 3 spatial axes, plus any channel_axis"
        raise ValueError(message + ("; for a stack of images, pass axes" if filtered else ""))
    return filtered


def sort_by_stride(image: Array) -> list[int]:
    """The axes from the outermost in memory to the innermost. Those of one element or of stride 0 keep their index."""
    movable = [axis for axis in range(image.ndim) if image.shape[axis] > 1 and image.strides[axis]]
    ordered = iter(sorted(movable, key=lambda axis: -abs(image.strides[axis])))
    return [next(ordered) if axis in movable else axis for axis in range(image.ndim)]


def get_tensor_axes(image: Array, options: FilterOptions) -> tuple[int, ...]:
    """The tensor axis of each array axis. Of at most two unfiltered axes, the inner one holds the channels."""
    filtered = get_filtered_axes(image.shape, options.channel_axis, options.axes)
    unfiltered = [axis for axis in reversed(sort_by_stride(image)) if axis not in filtered]
    mapping = dict(zip(filtered, tensor.get_spatial_axes(len(filtered)), strict=True))
    mapping.update(zip(unfiltered, (CHANNELS, BATCH), strict=False))
    return tuple(mapping[axis] for axis in range(image.ndim))


def get_requested_dtype(dtype: DTypeLike | None, out: object) -> DTypeLike | None:
    """An integer `out` requests its dtype."""
    return out.dtype if dtype is None and isinstance(out, np.ndarray) and out.dtype in INTEGER_DTYPES else dtype


def select_dtype(default: np.dtype[Any], dtype: DTypeLike | None, out: object) -> np.dtype[Any]:
    requested = get_requested_dtype(dtype, out)
    choices = RESULT_DTYPES if default in RESULT_DTYPES else (*RESULT_DTYPES, default)
    return default if requested is None else validation.parse_dtype(requested, choices)


def parse_filter_windows(
    input_sizes: Sequence[int], kernel_shape: Sequence[int], options: FilterOptions, *, flipped: bool = False
) -> list[Window]:
    """`flipped` moves the anchor of an even kernel. The padding is that of stride 1, whatever the stride."""
    padding = options.padding
    if validation.is_same_padding(padding):
        padding = [get_centered_padding(size, flipped=flipped) for size in kernel_shape]
    strides = validation.parse_per_axis("stride", options.stride, len(input_sizes))
    windows = validation.parse_windows(input_sizes, kernel_shape, padding=padding)
    return [window._replace(stride=stride) for window, stride in zip(windows, strides, strict=True)]


def compute_geometry(
    image: Array,
    kernel_shape: Sequence[int],
    options: FilterOptions,
    *,
    out: Array | None,
    flipped: bool = False,
    keeps_dtype: bool = False,
    is_box: bool = False,
) -> FilterGeometry:
    axes = get_tensor_axes(image, options)
    rank = tensor.count_spatial_axes(axes)
    x_sizes = tensor.get_tensor_sizes("image", [max(1, size) for size in image.shape], axes)
    if len(kernel_shape) != rank or 0 in kernel_shape:
        message = f"kernel has shape {tuple(kernel_shape)}, expected {rank} non-empty axes, one per spatial axis"
        if len(kernel_shape) == rank - 1 and CHANNELS not in axes:
            message += "; if the image has a channel axis, pass channel_axis"
        raise ValueError(message)

    windows = parse_filter_windows(x_sizes[-rank:], kernel_shape, options, flipped=flipped)
    # An empty axis stays empty whatever the padding, so it is planned as size 1 with a window that fits.
    empty_axes = [axis for axis, size in zip(axes, image.shape, strict=True) if not size]
    for index, axis in enumerate(tensor.get_spatial_axes(rank)):
        if axis in empty_axes:
            windows[index] = windows[index].with_padding(kernel_shape[index] - 1, 0)
    default_dtype = image.dtype.newbyteorder("=") if keeps_dtype else validation.promote_to_float(image.dtype)
    dtype = select_dtype(default_dtype, options.dtype, out)
    y_sizes = [*x_sizes[:-rank], *validation.compute_output_sizes(x_sizes[-rank:], windows)]
    for axis in empty_axes:
        x_sizes[axis] = y_sizes[axis] = 0

    def describe(sizes: Sequence[int]) -> TensorDescriptor:
        if options.axes is None:
            return tensor.describe_image(
                axes, sizes, dtype, channels_last=tensor.is_channels_last_in_memory(image, axes)
            )
        shape = tuple(sizes[axis] for axis in axes)
        return TensorDescriptor(axes=axes, shape=shape, dtype=dtype, order=tuple(sort_by_stride(image)))

    y = describe(y_sizes)
    if out is not None and any(window.stride > 1 for window in windows):  # It grows more slowly than the image.
        require_exact_layout(image)
    validation.check_out(out, y)
    padding_mode = validation.parse_choice("padding_mode", options.padding_mode, validation.PADDING_MODES)
    folds = plan_folds(image, windows, x_sizes[-rank:], options.padding_mode, is_box=is_box)
    return FilterGeometry(
        describe(x_sizes), y, [fold.folded for fold in folds] if folds else windows, folds, padding_mode
    )


def has_many_batch_axes(image: Array, axes: Any) -> bool:
    """Whether more axes are unfiltered than a tensor has."""
    return axes is not None and image.ndim - (len(axes) if validation.is_sequence(axes) else 1) > 2


def run_on_merged_batch(
    image: Array,
    out: Array | None,
    options: FilterOptions,
    run_filter: Callable[[Array, Array | None, FilterOptions], Array],
) -> Array:
    """Runs a filter on `image` as (batch, *filtered axes, channels). That is a copy if the strides allow no view."""
    filtered = get_filtered_axes(image.shape, options.channel_axis, options.axes)
    memory_order = sort_by_stride(image)
    inner = memory_order[max(map(memory_order.index, filtered)) + 1 :]
    outer = [axis for axis in memory_order if axis not in filtered and axis not in inner]
    order = [*outer, *filtered, *inner]
    outer_shape = [image.shape[axis] for axis in outer]
    inner_shape = [image.shape[axis] for axis in inner]

    def merge(array: Array, copy: bool | None) -> Array:
        sizes = [array.shape[axis] for axis in filtered]
        return array.transpose(order).reshape(math.prod(outer_shape), *sizes, math.prod(inner_shape), copy=copy)

    def split(result: Array) -> Array:
        return result.reshape(*outer_shape, *result.shape[1:-1], *inner_shape).transpose(np.argsort(order).tolist())

    merged_image = merge(image, None)
    options = options._replace(channel_axis=None, axes=tuple(range(1, 1 + len(filtered))))
    if out is None:
        return split(run_filter(merged_image, None, options))
    options = options._replace(dtype=get_requested_dtype(options.dtype, out))
    empty_result = run_filter(merged_image[:0], None, options)
    merged_shape = (len(merged_image), *empty_result.shape[1:])
    validation.check_out(out, split(np.broadcast_to(np.zeros((), empty_result.dtype), merged_shape)))
    try:
        merged_out = merge(out, False)
    except ValueError:
        out[...] = split(run_filter(merged_image, None, options))
    else:
        run_filter(merged_image, merged_out, options)
    return out
