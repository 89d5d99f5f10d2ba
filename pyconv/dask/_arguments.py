"""Converts arguments to Dask arrays, and makes the small NumPy placeholders on which pyconv validates them."""

from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array
from numpy.typing import ArrayLike

from pyconv._pyconv import as_array
from pyconv.typing import Array, Layout2d

type DaskArrayLike = da.Array | ArrayLike

_MAX_PLACEHOLDER_SIZE = 5  # One more than the channel count of a color image, so that its detection is unchanged.


def as_dask_array(value: Any, name: str) -> da.Array:
    if not isinstance(value, da.Array):
        # Dask copies a NumPy array, but would keep a reference to a tensor, whose values can change.
        is_tensor = hasattr(value, "__dlpack__")
        may_be_lazy = hasattr(value, "shape") or isinstance(value, list | tuple)  # Zarr, or a list of Dask arrays.
        value = da.asanyarray(value if may_be_lazy and not is_tensor else as_array(value, name))
    if np.isnan(value.shape).any():
        raise ValueError(f"{name} has shape {value.shape}, expected known sizes; call its compute_chunk_sizes() first")
    return value


def make_placeholder(array: da.Array, shape: Sequence[int] | None = None) -> Array:
    """Returns zeros with the class and dtype of the array's chunks, so that pyconv rejects masked or complex ones.

    `shape` defaults to the array's, with each size capped.
    """
    if shape is None:
        shape = [min(size, _MAX_PLACEHOLDER_SIZE) for size in array.shape]
    return np.zeros_like(meta_from_array(array), shape=shape)


def get_spatial_axes(ndim: int, layout: Layout2d | None) -> tuple[int, int]:
    row_axis = ndim - (3 if layout == "NHWC" and ndim > 2 else 2)
    return row_axis, row_axis + 1
