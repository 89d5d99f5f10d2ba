"""The difference between a convolution and a correlation."""

import operator
from collections.abc import Callable

import numpy as np

from pyconv.typing import Array


def plan_kernel_transform(kernel: Array, *, flip: bool) -> Callable[[Array], Array]:
    """Returns the function that makes correlation weights: convolution flips `kernel`, correlation conjugates it."""
    if flip:
        return operator.itemgetter((*[slice(None, None, -1)] * kernel.ndim, ...))
    return np.conj if kernel.dtype.kind == "c" else np.asarray
