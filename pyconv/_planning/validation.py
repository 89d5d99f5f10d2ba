"""Validates the arguments that several operators share."""

import numbers
import operator
import os
from collections.abc import Sequence
from typing import Any, TypeAliasType, get_args

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from pyconv._planning.geometry import Window, split_padding
from pyconv._pyconv import SizeClassSample, TensorDescriptor
from pyconv.typing import Algorithm, Array, Padding, PaddingMode, PaddingName, PerAxis, Precision


def get_literal_values(alias: TypeAliasType) -> tuple[Any, ...]:
    return get_args(alias.__value__)


SIZE_LIMIT = 2**31  # exclusive, for axis sizes and integer options
FLOAT32 = np.dtype("float32")
FLOAT64 = np.dtype("float64")

PADDING_NAMES = get_literal_values(PaddingName)

# A value's index is its enumerator in pyconv.h.
PADDING_MODES = get_literal_values(PaddingMode)
ALGORITHMS = get_literal_values(Algorithm)
PRECISIONS = get_literal_values(Precision)


def parse_choice(name: str, value: object, choices: Sequence[str | None]) -> int:
    """Returns the index of `value` in `choices`."""
    if not (value is None or isinstance(value, str)) or value not in choices:
        raise ValueError(f"{name} is {value!r}, expected one of {', '.join(map(repr, choices))}")
    return choices.index(value)


def parse_precision(precision: object) -> int:
    """Returns the `pyconv_precision` enumerator."""
    return parse_choice("precision", precision, PRECISIONS)


def parse_integer(name: str, value: Any, *, minimum: int) -> int:
    if isinstance(value, bool | np.bool_) or not hasattr(value, "__index__") or np.ndim(value):
        raise TypeError(f"{name} is {value!r}, expected an integer")
    number = operator.index(value)
    if not minimum <= number < SIZE_LIMIT:
        raise ValueError(f"{name} is {number}, expected at least {minimum} and less than 2**31")
    return number


def check_real_number(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} is {value!r}, expected a real number")


def describe_non_real(name: str, value: object, array: Array) -> str:
    """Returns the error message for an array argument `value`, whose conversion `array` has no real dtype."""
    none_hint = "cv2.imread returns None if it cannot read the file, so check the path"
    if value is None:
        return f"{name} is None, expected an array; {none_hint}"
    if isinstance(value, str | os.PathLike):
        return f"{name} is {value!r}, expected an array; read a file first, as with np.asarray(PIL.Image.open(path))"
    if isinstance(value, list | tuple) and any(item is None for item in value):
        return f"{name} contains None, expected real numbers; {none_hint}"
    if array.dtype == object and not array.ndim and array is not value:
        return f"{name} has type {type(value).__qualname__}, expected an array of real numbers"
    return f"{name} has dtype {array.dtype}, expected real numbers (NumPy's float, integer or bool)"


def parse_axis(name: str, axis: Any, ndim: int) -> int:
    return normalize_axis_index(parse_integer(name, axis, minimum=-SIZE_LIMIT), ndim, name)


def parse_dtype(dtype: DTypeLike, choices: Sequence[np.dtype[Any]] = (FLOAT32, FLOAT64)) -> np.dtype[Any]:
    def list_choices() -> str:
        return f"{', '.join(map(str, choices[:-1]))} or {choices[-1]}"

    try:
        resolved = np.dtype(dtype)
    except TypeError:
        raise TypeError(f"dtype is {dtype!r}, expected {list_choices()}") from None
    if resolved not in choices:
        raise ValueError(f"dtype is {resolved}, expected {list_choices()}")
    return resolved


def promote_to_float(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """float32 if it represents every value of `dtype`, else float64."""
    return FLOAT32 if dtype.itemsize <= (4 if dtype.kind == "f" else 2) else FLOAT64


def is_sequence(value: object) -> bool:
    return np.ndim(value) > 0 if isinstance(value, np.ndarray) else isinstance(value, tuple | list | range)


def freeze_option(value: Any) -> Any:
    """An immutable copy of a valid option: sequences become tuples, and integers of any type become `int`."""
    if is_sequence(value):
        return tuple(map(freeze_option, value))
    return operator.index(value) if hasattr(value, "__index__") and not isinstance(value, bool) else value


def expand_per_axis(name: str, value: Any, rank: int) -> list[Any]:
    """One item per spatial axis, from a scalar or a sequence."""
    if not is_sequence(value):
        return [value] * rank
    if len(value) != rank:
        raise ValueError(f"{name} is {value!r}, expected one value, or one for each of the {rank} spatial axes")
    return list(value)


def parse_per_axis(name: str, value: PerAxis, rank: int, *, minimum: int = 1) -> list[int]:
    return [parse_integer(name, item, minimum=minimum) for item in expand_per_axis(name, value, rank)]


def is_same_padding(padding: object) -> bool:
    return isinstance(padding, str) and padding == "same"  # an array would compare elementwise


def parse_padding(padding: Padding, input_sizes: Sequence[int], windows: Sequence[Window]) -> list[tuple[int, int]]:
    """Returns (before, after) for each spatial axis."""
    if isinstance(padding, str):
        parse_choice("padding", padding, PADDING_NAMES)
        padding = [
            split_padding(window.get_total_padding(padding, size))
            for size, window in zip(input_sizes, windows, strict=True)
        ]
    items = expand_per_axis("padding", padding, len(input_sizes))
    pairs = [item if is_sequence(item) else (item, item) for item in items]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError(f"padding is {padding!r}, expected an integer or a (before, after) pair for each spatial axis")
    return [
        (parse_integer("padding", before, minimum=0), parse_integer("padding", after, minimum=0))
        for before, after in pairs
    ]


def parse_windows(
    input_sizes: Sequence[int],
    kernel_sizes: Sequence[int],
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
) -> list[Window]:
    """Returns the window of each spatial axis."""
    strides = parse_per_axis("stride", stride, len(input_sizes))
    dilations = parse_per_axis("dilation", dilation, len(input_sizes))
    unpadded = [Window(*fields) for fields in zip(kernel_sizes, strides, dilations, strict=True)]
    pairs = parse_padding(padding, input_sizes, unpadded)
    return [window.with_padding(*pair) for window, pair in zip(unpadded, pairs, strict=True)]


def compute_output_sizes(input_sizes: Sequence[int], windows: Sequence[Window], ceil_mode: bool = False) -> list[int]:
    """Raises ValueError if a size is out of range."""
    axes = list(zip(input_sizes, windows, strict=True))
    output_sizes = [window.get_output_size(size, ceil_mode=ceil_mode) for size, window in axes]
    if min(output_sizes) < 1:
        spans = tuple(window.span for window in windows)
        padded_sizes = tuple(size + window.before + window.after for size, window in axes)
        raise ValueError(
            f"no window fits: the dilated kernel size {spans} exceeds the padded input size {padded_sizes}"
        )
    if max(output_sizes) >= SIZE_LIMIT:
        raise ValueError(f"the output size would be {tuple(output_sizes)}, expected less than 2**31 on each axis")
    return output_sizes


def check_shape(name: str, array: Array | None, expected_shape: tuple[int, ...]) -> None:
    if array is not None and array.shape != expected_shape:
        raise ValueError(f"{name} has shape {array.shape}, expected {expected_shape}")


def check_out(out: object, descriptor: TensorDescriptor | Array, *, name: str = "out") -> None:
    if out is None:
        return
    is_plain = type(out) in (np.ndarray, SizeClassSample)  # These need no import of `np.ma`.
    if not isinstance(out, np.ndarray) or (not is_plain and isinstance(out, np.ma.MaskedArray)):
        raise TypeError(f"{name} has type {type(out).__name__}, expected an unmasked numpy.ndarray")
    check_shape(name, out, descriptor.shape)
    if out.dtype != descriptor.dtype:
        raise TypeError(f"{name} has dtype {out.dtype}, expected {descriptor.dtype}")
    if not out.flags.writeable:
        raise ValueError(f"{name} is read-only, expected a writeable array")
    if out.size and _may_overlap_itself(out):
        raise ValueError(f"{name} has strides {out.strides}, with which its elements may overlap each other")


def _may_overlap_itself(array: Array) -> bool:
    inner_extent = array.itemsize
    axes = [(abs(stride), size) for stride, size in zip(array.strides, array.shape, strict=True) if size > 1]
    for stride, size in sorted(axes):
        if stride < inner_extent:
            return True
        inner_extent += stride * (size - 1)
    return False
