"""The patterns of values in users' data. A library's speed can depend on them, as well as on the shapes."""

import math

import numpy as np

from pyconv._benchmark.calls import Array

PATTERNS = ("dense", "mask", "sparse", "silence", "outliers", "nan")
FLOAT_PATTERNS = ("outliers", "nan")  # An integer dtype cannot hold these.

_MAX_MASK_REGION_SIZE = 16
_MAX_OUTLIER_COUNT = 20


def apply_pattern(x: Array, pattern: str, axes: range) -> Array:
    """Returns the dense values `x` with `pattern` along the spatial `axes`, in the same dtype."""
    if pattern == "dense":
        return x
    indices = np.indices(x.shape, sparse=True)
    # The position of each element along each spatial axis, from 0 to 1.
    positions = [(indices[axis] + 0.5) / x.shape[axis] for axis in axes]
    y = x.copy()
    match pattern:
        case "mask":  # A checkerboard. Inside a square, a mean is exactly an integer: the worst case for truncation.
            region_sizes = np.clip(np.array(x.shape) // 3, 1, _MAX_MASK_REGION_SIZE)
            y[...] = sum(indices[axis] // region_sizes[axis] for axis in axes) % 2 == 0
        case "sparse":  # As after a ReLU, the lower half of the values is 0.
            y *= x.real > x.real.mean()
        case "silence":  # Three runs of zeros, which cover 60% of the longest axis.
            y *= 3 * max(positions, key=np.size) % 1 < 0.4
        case "outliers":
            rng = np.random.default_rng(0)
            count = min(_MAX_OUTLIER_COUNT, math.ceil(x.size / 1000))
            y.flat[rng.choice(x.size, count, replace=False)] *= 10 ** rng.uniform(4, 8, count)
        case "nan":  # A region of missing data around the center.
            squared_distances = sum((position - 0.5) ** 2 for position in positions)
            np.copyto(y, np.nan, where=squared_distances < 0.15**2)
        case _:
            raise ValueError(f"pattern is {pattern!r}, expected one of {PATTERNS}")
    return y
