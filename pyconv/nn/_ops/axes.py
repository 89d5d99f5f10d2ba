"""Conversion of ONNX's integer operands."""

from collections.abc import Sequence

from numpy.lib.array_utils import normalize_axis_index

from pyconv.nn.graph import Array


def to_int_list(values: Array) -> list[int]:
    return [int(value) for value in values.flat]


def normalize_axes(axes: Array | Sequence[int] | None, ndim: int) -> list[int]:
    """Returns `axes` as non-negative indices. None selects all axes."""
    if axes is None:
        return list(range(ndim))
    return [normalize_axis_index(int(axis), ndim) for axis in axes]
