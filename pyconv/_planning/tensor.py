"""Maps arrays to the five-axis tensors of pyconv.h: their axes, sizes, memory order and descriptors.

A tensor's axes are batch, channels, depth, height and width. An `axes` tuple gives the tensor axis of each array axis.
`rank` is the number of spatial axes.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pyconv._planning.validation import SIZE_LIMIT, get_literal_values, parse_choice
from pyconv._pyconv import TensorDescriptor
from pyconv.typing import Array, Layout1d, Layout2d, Layout3d

BATCH = 0
CHANNELS = 1
TENSOR_RANK = 5
MAX_ARRAY_BYTES = 2**52

# By rank: (channels first, channels last).
LAYOUTS = {1: get_literal_values(Layout1d), 2: get_literal_values(Layout2d), 3: get_literal_values(Layout3d)}


def is_channels_last_layout(layout: str | None, rank: int) -> bool:
    """Raises ValueError for a layout of another rank."""
    parse_choice("layout", layout, (None, *LAYOUTS[rank]))
    return bool(layout == LAYOUTS[rank][1])


def get_spatial_axes(rank: int) -> tuple[int, ...]:
    return tuple(range(TENSOR_RANK - rank, TENSOR_RANK))


def count_spatial_axes(axes: Sequence[int]) -> int:
    return sum(axis > CHANNELS for axis in axes)


def get_image_axes(ndim: int, rank: int, *, channels_last: bool) -> tuple[int, ...]:
    """The first array axis beyond the spatial ones is the channel axis, and the second is the batch axis."""
    batch = (BATCH,) if ndim > rank + 1 else ()
    channels = (CHANNELS,) if ndim > rank else ()
    spatial = get_spatial_axes(rank)
    return batch + spatial + channels if channels_last else batch + channels + spatial


def get_tensor_sizes(name: str, shape: Sequence[int], axes: Sequence[int]) -> list[int]:
    """Validates the shape of the argument `name`, and returns its five tensor sizes."""
    sizes = [1] * TENSOR_RANK
    for axis, size in zip(axes, shape, strict=True):
        if size >= SIZE_LIMIT:
            raise ValueError(f"{name} has shape {tuple(shape)}, expected less than 2**31 on each axis")
        if size == 0 and (axis != BATCH or name == "weight"):  # a weight's first tensor axis is its output channels
            raise ValueError(f"{name} has shape {tuple(shape)}, but only a batch axis may be empty")
        sizes[axis] = size
    return sizes


def make_tensor_sizes(batch_size: int, channel_count: int, spatial_sizes: Sequence[int]) -> list[int]:
    return [batch_size, channel_count, *[1] * (3 - len(spatial_sizes)), *spatial_sizes]


def is_likely_hwc_image(shape: Sequence[int]) -> bool:
    """Whether the shape suggests (height, width, channels), which a default argument would misinterpret."""
    return len(shape) == 3 and shape[2] <= 4 and shape[2] < shape[0]


def is_channels_last_in_memory(array: Array, axes: Sequence[int]) -> bool:
    """Whether the channel axis has the smallest stride. If the strides are ambiguous, the axis order decides."""
    strides = {
        axis: abs(stride)
        for axis, size, stride in zip(axes, array.shape, array.strides, strict=True)
        if size > 1 and stride
    }
    spatial_strides = [stride for axis, stride in strides.items() if axis > CHANNELS]
    if CHANNELS in strides and spatial_strides and array.size:
        return bool(strides[CHANNELS] < min(spatial_strides))
    return axes[-1] == CHANNELS


def describe_image(
    axes: tuple[int, ...], tensor_sizes: Sequence[int], dtype: np.dtype[Any], *, channels_last: bool
) -> TensorDescriptor:
    """`channels_last` selects the order in memory, independently of the order of `axes`."""
    nesting = [TENSOR_RANK if channels_last and axis == CHANNELS else axis for axis in axes]
    order = tuple(sorted(range(len(axes)), key=nesting.__getitem__))
    return TensorDescriptor(axes=axes, shape=tuple(tensor_sizes[axis] for axis in axes), dtype=dtype, order=order)


def describe_c_contiguous(
    axes: tuple[int, ...], shape: tuple[int, ...], dtype: np.dtype[Any], *, broadcast_count: int = 1
) -> TensorDescriptor:
    order = tuple(range(len(shape)))
    return TensorDescriptor(axes=axes, shape=shape, dtype=dtype, order=order, broadcast_count=broadcast_count)


def make_strided_placeholder(shape: Sequence[int], dtype: np.dtype[Any], strides: Sequence[int]) -> Array:
    """An array with no memory behind its strides. It is for planning, and must not be read."""
    return np.lib.stride_tricks.as_strided(np.zeros(1, dtype), shape, strides, writeable=False)


def make_placeholder(shape: Sequence[int], dtype: np.dtype[Any], order: Sequence[int]) -> Array:
    """A placeholder for a contiguous array whose axes are in `order`, outermost first.

    Raises MemoryError if no such array could be allocated.
    """
    strides = [0] * len(shape)
    byte_count = dtype.itemsize
    for axis in reversed(order):
        strides[axis] = byte_count
        byte_count *= max(1, shape[axis])
    if byte_count >= MAX_ARRAY_BYTES:
        raise MemoryError(f"an array of shape {tuple(shape)} would take {byte_count:.3g} bytes")
    return make_strided_placeholder(shape, dtype, strides)
