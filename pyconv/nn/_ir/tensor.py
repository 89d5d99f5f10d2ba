"""Symbolic tensors, which have a shape and strides but no memory until a program is bound to a workspace."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pyconv.nn._ir.layout import AxisOrder, get_channels_last_order
from pyconv.nn.graph import Array, Shape


@dataclass(frozen=True, eq=False)
class Buffer:
    """An allocation whose offset the memory plan assigns. Buffers compare by identity."""

    nbytes: int


@dataclass(frozen=True)
class Tensor:
    """A strided view of a `Buffer`, with the subset of `np.ndarray`'s interface that creates views."""

    buffer: Buffer
    dtype: np.dtype[Any]
    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def empty(cls, shape: Shape, dtype: np.dtype[Any], order: AxisOrder) -> Tensor:
        """Creates a contiguous tensor on a new buffer."""
        strides = [0] * len(shape)
        nbytes = dtype.itemsize
        for axis in reversed(order):
            strides[axis] = nbytes
            nbytes *= shape[axis]
        return cls(Buffer(nbytes), dtype, shape, tuple(strides))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def transpose(self, axes: Sequence[int]) -> Tensor:
        shape = tuple(self.shape[axis] for axis in axes)
        strides = tuple(self.strides[axis] for axis in axes)
        return replace(self, shape=shape, strides=strides)

    def __getitem__(self, slices: tuple[slice, ...]) -> Tensor:
        shape = list(self.shape)
        strides = list(self.strides)
        offset = self.offset
        for axis, axis_slice in enumerate(slices):
            indices = range(shape[axis])[axis_slice]
            offset += indices.start * strides[axis]
            shape[axis] = len(indices)
            strides[axis] *= indices.step if len(indices) > 1 else 1
        return replace(self, shape=tuple(shape), strides=tuple(strides), offset=offset)

    def try_reshape(self, shape: Shape) -> Tensor | None:
        """Returns a view with `shape`, or None if the strides would require a copy."""
        if not self.size:
            return replace(self, shape=shape, strides=(0,) * len(shape))
        coalesced_axes = self._coalesce_axes()
        strides = []
        remaining_size = 1
        stride = self.dtype.itemsize
        for size in reversed(shape):
            if remaining_size == 1 and size > 1:
                remaining_size, stride = coalesced_axes.pop()
            if remaining_size % size:
                return None
            strides.append(stride)
            remaining_size //= size
            stride *= size
        return replace(self, shape=shape, strides=tuple(reversed(strides)))

    def bind_memory(self, memory: Array, buffer_offset: int = 0) -> Array:
        """Returns this view as an array, with its buffer at `buffer_offset` bytes into `memory`."""
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        return np.ndarray(self.shape, self.dtype, memory, buffer_offset + self.offset, self.strides)

    def _coalesce_axes(self) -> list[tuple[int, int]]:
        """Returns the (size, stride) of each group of adjacent axes that one stride traverses."""
        groups: list[tuple[int, int]] = []
        for size, stride in zip(self.shape, self.strides, strict=True):
            if size == 1:
                continue
            if groups and groups[-1][1] == size * stride:
                size *= groups.pop()[0]
            groups.append((size, stride))
        return groups


# An operand: an array if its elements are known at compile time, otherwise a symbolic tensor.
type Value = Array | Tensor


def get_memory_order(x: Value) -> AxisOrder:
    """Returns the axes of `x` by descending stride."""
    return tuple(sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis])))


def view_channels_last(x: Value) -> Value:
    """Returns an NHWC view of an NCHW value."""
    return x.transpose(get_channels_last_order(x.ndim))


def make_axis_index(axis: int, index: slice | Array) -> tuple[Any, ...]:
    """Returns the subscript that applies `index` to one axis and keeps all other axes."""
    return (*[slice(None)] * axis, index)
