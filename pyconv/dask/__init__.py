"""Convolution, pooling and filtering of Dask arrays.

Each function takes the arguments of its NumPy counterpart except `out`, validates them immediately, and returns a lazy
array. The result does not depend on the chunking: each output chunk gathers its input, halo included, from the chunks
that hold it, and padding applies only at the array's edges. Each task uses one thread, since Dask runs many at a time.
"""

from pyconv._extras import needs_extra

with needs_extra("dask"):
    from pyconv.dask._conv import conv2d
    from pyconv.dask._filters import (
        box,
        convolve,
        correlate,
        gaussian,
        laplace,
        maximum,
        minimum,
        prewitt,
        scharr,
        separable,
        sobel,
    )
    from pyconv.dask._pool import avg_pool2d, max_pool2d

__all__ = [
    "avg_pool2d",
    "box",
    "conv2d",
    "convolve",
    "correlate",
    "gaussian",
    "laplace",
    "max_pool2d",
    "maximum",
    "minimum",
    "prewitt",
    "scharr",
    "separable",
    "sobel",
]
