"""The padding of an image, and index tuples for its regions."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pyconv._planning.folding import FoldingMode
from pyconv.typing import Array, PaddingMode

_NUMPY_MODES: dict[str, Any] = {"reflect": "reflect", "symmetric": "symmetric", "replicate": "edge", "circular": "wrap"}
_STRIP_SIZE = 1 << 16  # Elements. A few temporaries of this size fit in the L2 cache.

type PaddingPairs = tuple[tuple[int, int], ...]


class Border(NamedTuple):
    """A `(before, after)` pair per axis, a pyconv padding mode, and the constant that the mode `"zeros"` pads with."""

    padding: PaddingPairs
    mode: PaddingMode = "zeros"
    fill_value: Any = 0

    @property
    def folding_mode(self) -> FoldingMode:
        return self.mode if self.fill_value == 0 else "constant"

    def plan_padded_copy(self, image: Array) -> Callable[[Array], Array]:
        """Returns a function that pads such an image, into a dtype that can also represent `fill_value`."""
        if self.mode != "zeros":
            return partial(np.pad, pad_width=self.padding, mode=_NUMPY_MODES[self.mode])
        fill_value = np.asarray(self.fill_value)
        with np.errstate(all="ignore"):
            is_representable = fill_value.astype(image.dtype) == fill_value
        dtype = image.dtype if is_representable else np.promote_types(image.dtype, fill_value.dtype)
        return partial(pad_with_constant, padding=self.padding, fill_value=fill_value, dtype=dtype)


def pad_with_constant(image: Array, padding: Sequence[tuple[int, int]], fill_value: Any, dtype: np.dtype[Any]) -> Array:
    padded = np.empty_like(image, dtype, "C", shape=grow_shape(image, list(map(sum, padding))))
    padded[...] = fill_value
    padded[tuple([slice(before, -after or None) for before, after in padding])] = image
    return padded


def grow_shape(array: Array, growth: Sequence[int]) -> tuple[int, ...]:
    return tuple(map(operator.add, array.shape, growth, strict=True))


def compute_growth(image: Array, out: Array) -> tuple[int, ...]:
    """The inverse of `grow_shape`."""
    return tuple(map(operator.sub, out.shape, image.shape, strict=True))


def make_valid_padding(ndim: int) -> PaddingPairs:
    return ((0, 0),) * ndim


def make_axis_padding(ndim: int, axis: int, pair: tuple[int, int]) -> PaddingPairs:
    """Returns the padding that applies `pair` to `axis` only."""
    return ((0, 0),) * axis + (pair,) + ((0, 0),) * (ndim - axis - 1)


def make_block_index(offsets: Sequence[int], shape: Sequence[int]) -> tuple[slice, ...]:
    """Returns the index of the block of `shape` that starts at `offsets`."""
    return tuple(slice(start, start + size) for start, size in zip(offsets, shape, strict=True))


def make_axis_index(axis: int, index: int | slice) -> tuple[int | slice, ...]:
    """Returns the index tuple that applies `index` to `axis` only."""
    return (*(slice(None),) * axis, index)


def iterate_strips(array: Array) -> Iterable[slice]:
    """Splits the first axis into strips that fit in the cache."""
    if array.size <= _STRIP_SIZE:
        return [slice(0, len(array))]
    row_count = max(1, _STRIP_SIZE // math.prod(array.shape[1:]))
    return (slice(start, min(start + row_count, len(array))) for start in range(0, len(array), row_count))
