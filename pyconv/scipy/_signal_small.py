"""Plans the correlations of `scipy.signal` that are smaller than the overhead of the vector kernels."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pyconv._planning.validation import PADDING_MODES
from pyconv._pyconv import IndexedSumPlan, SizeClassSample
from pyconv.scipy._border import Border
from pyconv.typing import Array

# Up to this many products, a scalar loop is the fastest. The vector kernels have less overhead on real floats.
_MAX_FLOAT_PRODUCT_COUNT = 2**10
_MAX_PRODUCT_COUNT = 2**12
_MAX_SIZE_CLASS_FACTOR = 16  # The largest image of a size class may exceed those counts by this factor.


def get_max_product_count(dtype: np.dtype[Any]) -> int:
    return _MAX_FLOAT_PRODUCT_COUNT if dtype.char in "fd" else _MAX_PRODUCT_COUNT


def is_small(image: Array, kernel: Array, out: Array, border: Border) -> bool:
    """Whether `plan_small_correlation` applies. It supports neither broadcasting nor long double."""
    max_count = get_max_product_count(out.dtype)
    if not image.size or not 0 < out.size * kernel.size <= max_count or out.dtype.char in "gG":
        return False
    if isinstance(image, SizeClassSample):
        # An axis may double, and the output grows by as much. In mode "valid", that can multiply its size by hundreds.
        max_output_count = math.prod(size + growth - 1 for size, growth in zip(out.shape, image.shape, strict=True))
        if max_output_count * kernel.size > _MAX_SIZE_CLASS_FACTOR * max_count:
            return False
    axes = zip(image.shape, border.padding, kernel.shape, strict=True)
    return out.shape == tuple(size + sum(pair) - kernel_size + 1 for size, pair, kernel_size in axes)


def plan_small_correlation(
    dtype: np.dtype[Any], border: Border, *, flip: bool = False
) -> Callable[[Array, Array], Array]:
    """Returns the function that maps the image and the kernel to a new array of `dtype`. `flip` reverses the kernel."""
    sum_dtype = np.int64 if dtype.kind in "iu" else np.promote_types(dtype, np.float32)
    fill_value = np.array(border.fill_value).astype(sum_dtype)
    return IndexedSumPlan(border.padding, PADDING_MODES.index(border.mode), fill_value, dtype, flip).forward
