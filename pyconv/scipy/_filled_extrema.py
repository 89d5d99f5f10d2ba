"""Maxima and minima with a non-zero `cval`."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from pyconv._planning.filter import FilterKind
from pyconv.scipy._border import make_axis_index
from pyconv.scipy._dispatch import UnsupportedCallError
from pyconv.scipy._plans import FilterFunction
from pyconv.typing import Array


def plan_filled_extrema(
    compute_extrema: FilterFunction,
    axis_padding: Iterable[tuple[int, tuple[int, int]]],
    cval: float,
    dtype: np.dtype[Any],
    kind: FilterKind,
) -> FilterFunction:
    """`compute_extrema` replicates the edges. A padded window includes those, so `cval` needs only a comparison."""
    fill_value = _cast_cval(cval, dtype, kind)
    if fill_value is None:
        return compute_extrema
    select = np.maximum if kind == FilterKind.MAXIMUM else np.minimum
    edges = [
        make_axis_index(axis, edge)
        for axis, (before, after) in axis_padding
        for edge in (slice(before), slice(-1, -1 - after, -1))
    ]

    def compute_with_fill(image: Array, out: Array) -> None:
        compute_extrema(image, out)
        for index in edges:
            edge = out[index]
            select(edge, fill_value, out=edge)

    return compute_with_fill


def _cast_cval(cval: float, dtype: np.dtype[Any], kind: FilterKind) -> Array | None:
    """Returns `cval` in `dtype`, or None if no extremum can be `cval`."""
    if math.isnan(cval):
        raise UnsupportedCallError("cval is NaN")
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return np.array(cval, dtype)
    min_value, max_value = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if cval <= min_value if kind == FilterKind.MAXIMUM else cval >= max_value:
        return None
    if not min_value - 1 < cval < max_value + 1:
        raise UnsupportedCallError("cval is outside the range of the output's dtype")
    return np.array(int(cval), dtype)
