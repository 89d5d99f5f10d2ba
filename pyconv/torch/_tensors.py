"""The memory layout of a tensor."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch

from pyconv._planning.tensor import make_strided_placeholder
from pyconv.typing import Array

_NUMPY_DTYPES: dict[torch.dtype, np.dtype[Any]] = {
    torch.float32: np.dtype("float32"),
    torch.float64: np.dtype("float64"),
    torch.int64: np.dtype("int64"),
}


class TensorLayout:
    """The shape, strides and dtype of a CPU tensor."""

    __slots__ = ("dtype", "extent", "shape", "strides")

    def __init__(self, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> None:
        self.shape = tuple(shape)
        self.strides = tuple(strides)
        self.dtype = dtype
        # The number of elements from the first to the last in memory.
        self.extent = 0 if 0 in shape else 1 + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))

    @classmethod
    def from_tensor(cls, tensor: torch.Tensor) -> Self:
        return cls(tensor.shape, tensor.stride(), tensor.dtype)

    @classmethod
    def make_contiguous(cls, shape: Sequence[int], dtype: torch.dtype, *, channels_last: bool) -> Self:
        """Returns the layout of a new tensor in one of PyTorch's memory formats."""
        strides = [0] * len(shape)
        stride = 1
        for axis in _list_axes_innermost_first(len(shape), channels_last=channels_last):
            strides[axis] = stride
            stride *= max(shape[axis], 1)
        return cls(shape, strides, dtype)

    def to_contiguous(self, *, channels_last: bool) -> Self:
        """The layout of `Tensor.contiguous`, which keeps the strides if only those of axes of size 1 differ."""
        contiguous = self.make_contiguous(self.shape, self.dtype, channels_last=channels_last)
        axes = zip(self.shape, self.strides, contiguous.strides, strict=True)
        return self if all(size == 1 or stride == expected for size, stride, expected in axes) else contiguous

    def suggests_channels_last(self) -> bool:
        """PyTorch's `suggest_memory_format`, which also applies to slices. Ambiguous strides give NCHW."""
        if len(self.shape) not in (4, 5) or 0 in self.shape or self.strides[1] == 0:
            return False
        extent = 0
        for axis in _list_axes_innermost_first(len(self.shape), channels_last=True):
            if self.strides[axis] < extent or (axis == 0 and extent == self.strides[1]):
                return False
            extent = self.strides[axis] * self.shape[axis]
        return True

    def make_placeholder(self) -> Array:
        """Returns an array with this layout and no memory behind it."""
        dtype = _NUMPY_DTYPES[self.dtype]
        return make_strided_placeholder(self.shape, dtype, [stride * dtype.itemsize for stride in self.strides])


def make_placeholder(tensor: torch.Tensor) -> Array:
    return TensorLayout.from_tensor(tensor).make_placeholder()


def _list_axes_innermost_first(ndim: int, *, channels_last: bool) -> Sequence[int]:
    return (1, *range(ndim - 1, 1, -1), 0) if channels_last else range(ndim - 1, -1, -1)
