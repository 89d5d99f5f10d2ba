"""GridSample: interpolates an image of any rank at computed coordinates."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from pyconv.nn._ir.builder import Builder
from pyconv.nn._ir.tensor import Value, view_channels_last
from pyconv.nn._ops.registry import register_operator
from pyconv.nn._ops.resize import compute_interpolation_weights
from pyconv.nn.graph import Array

_CUBIC_COEFFICIENT = -0.75


class _Tap(NamedTuple):
    """One tap along one axis. Each field has a value for each output pixel."""

    indices: Array
    weights: Array
    is_inside: Array


@register_operator("GridSample")
def emit_grid_sample(
    builder: Builder,
    x: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Value:
    if x.ndim < 3 or grid.ndim != x.ndim or (grid.shape[0], grid.shape[-1]) != (x.shape[0], x.ndim - 2):
        raise ValueError(f"grid has shape {grid.shape}, expected (batch, *output size, spatial rank) for {x.shape}")
    if mode not in ("cubic", "linear", "nearest"):
        raise ValueError(f"mode is {mode!r}, expected 'cubic', 'linear' or 'nearest'")
    if padding_mode not in ("border", "reflection", "zeros"):
        raise ValueError(f"padding_mode is {padding_mode!r}, expected 'border', 'reflection' or 'zeros'")

    def sample_images(images: Array, grid: Array) -> Array:
        grid = grid.astype(np.promote_types(grid.dtype, np.float32), copy=False)
        axis_taps = [  # The grid lists the last axis first.
            _compute_taps(grid[..., -1 - axis], size, mode, padding_mode, align_corners=bool(align_corners))
            for axis, size in enumerate(images.shape[1:-1])
        ]
        batch_indices = np.arange(len(images)).reshape(-1, *[1] * (grid.ndim - 2))
        sums = np.zeros((*grid.shape[:-1], images.shape[-1]), np.promote_types(images.dtype, grid.dtype))
        for taps in itertools.product(*axis_taps):
            pixels = images[batch_indices, *(tap.indices for tap in taps)]
            pixels[~np.logical_and.reduce([tap.is_inside for tap in taps])] = 0
            sums += pixels * np.expand_dims(math.prod(tap.weights for tap in taps), -1)
        return sums

    out = builder.allocate_output((*x.shape[:2], *grid.shape[1:-1]), x.dtype)
    builder.call_and_store(view_channels_last(out), sample_images, view_channels_last(x), grid)
    return out


def _compute_taps(grid: Array, size: int, mode: str, padding_mode: str, *, align_corners: bool) -> list[_Tap]:
    """`grid` has the coordinates along an axis of `size`, on which -1 and 1 are the corners."""
    start, extent = (0, size - 1) if align_corners else (-0.5, size)

    def apply_padding(coordinates: Array) -> Array:
        if padding_mode == "reflection" and extent:
            coordinates = start + extent - np.abs((coordinates - start) % (2 * extent) - extent)
        return coordinates if padding_mode == "zeros" else coordinates.clip(0, size - 1)

    coordinates = start + (grid + 1) / 2 * extent
    if mode == "nearest":
        positions = [np.rint(apply_padding(coordinates))]
        weights = [np.ones_like(coordinates)]
    else:
        offsets = (0, 1) if mode == "linear" else (-1, 0, 1, 2)
        lower = np.floor(coordinates)
        positions = [apply_padding(lower + offset) for offset in offsets]
        distances = [np.abs(coordinates - lower - offset) for offset in offsets]
        weights = [compute_interpolation_weights(distance, mode, _CUBIC_COEFFICIENT) for distance in distances]
    taps = []
    for position, weight in zip(positions, weights, strict=True):
        is_inside = (position >= 0) & (position < size)
        taps.append(_Tap(np.where(is_inside, position, 0).astype(np.intp), weight, is_inside))
    return taps
