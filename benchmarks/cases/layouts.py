"""Copies of an array in the memory layouts that users' arrays have."""

import numpy as np

from pyconv._benchmark.calls import Array

VIEWS = ("contiguous", "cropped", "strided", "flipped")


def copy_to_view(x: Array, view: str, axes: range) -> Array:
    """Returns the values of `x` as the interior, every second element or the reverse of a new array, along `axes`."""
    if view == "contiguous":
        return x
    shape = list(x.shape)
    index = [slice(None)] * x.ndim
    for axis in axes:
        shape[axis], index[axis] = {
            "cropped": (shape[axis] + 3, slice(1, -2)),
            "strided": (shape[axis] * 2, slice(None, None, 2)),
            "flipped": (shape[axis], slice(None, None, -1)),
        }[view]
    result = np.zeros_like(x, shape=shape)[tuple(index)]
    result[...] = x
    return result


def copy_to_channels_last(x: Array) -> Array:
    """Returns the same `(batch, channels, ...)` array, with its channels innermost in memory."""
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(x, 1, -1)), -1, 1)
