"""Validates the arguments that the functions of `scipy.signal` share."""

import operator
from collections.abc import Collection
from numbers import Number
from typing import Any

from pyconv.scipy._dispatch import UnsupportedCallError, is_builtin_dtype
from pyconv.typing import Array

PADDING_FACTORS = {"full": 2, "same": 1, "valid": 0}  # An axis has this many times its kernel size - 1 of padding.
_MAX_AXIS_SIZE = 2**30  # The sum of two such sizes must fit an axis of a tensor.


def check_supported_arrays(**arrays: Array) -> None:
    """Raises UnsupportedCallError for a dtype such as object or long double, or for an axis that is too long."""
    for name, array in arrays.items():
        if not is_builtin_dtype(array.dtype) or array.dtype.kind not in "biufc" or array.dtype.char in "gG":
            raise UnsupportedCallError(f"{name} has dtype {array.dtype.type.__name__}")
        if max(array.shape, default=0) >= _MAX_AXIS_SIZE:
            raise UnsupportedCallError(f"{name} has an axis of 2**30 elements or more")


def check_mode(mode: str) -> None:
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"mode is {mode!r}, expected 'full', 'same' or 'valid'")


def needs_swap(first: Array, second: Array, mode: str, axes: Collection[int]) -> bool:
    """Whether `mode` is "valid" and `first` is the smaller along `axes`. Raises ValueError if neither operand is."""
    if mode != "valid" or all(first.shape[axis] >= second.shape[axis] for axis in axes):
        return False
    if any(first.shape[axis] > second.shape[axis] for axis in axes):
        raise ValueError(
            f"in1 and in2 have shapes {first.shape} and {second.shape}, "
            "expected one to fit inside the other with mode='valid'"
        )
    return True


def parse_axes(axes: Any, ndim: int) -> Collection[int]:
    """Returns the non-negative indices of `axes`, which is None for all, an integer or an iterable of integers."""
    if axes is None:
        return range(ndim)
    try:
        indices = [operator.index(axis) for axis in ([axes] if isinstance(axes, Number) else axes)]  # type: ignore[arg-type]
    except TypeError:
        raise ValueError(f"axes is {axes!r}, expected an integer or an iterable of integers") from None
    distinct_axes = {axis % ndim for axis in indices if -ndim <= axis < ndim}
    if not indices or len(distinct_axes) != len(indices):
        raise ValueError(f"axes is {axes!r}, expected one or more distinct axes in range({-ndim}, {ndim})")
    return distinct_axes
