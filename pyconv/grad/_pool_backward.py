"""The validation and the backward passes that the pooling gradients share."""

import math

import numpy as np
from numpy.typing import ArrayLike

from pyconv._planning import validation
from pyconv._planning.tensor import CHANNELS
from pyconv._pyconv import PoolPlan, as_array
from pyconv.typing import Array


def parse_grad_output(plan: PoolPlan, grad_output: ArrayLike, out: Array | None) -> Array:
    """Validates `grad_output` and `out`, and returns the former as an array."""
    grad = as_array(grad_output, "grad_output")
    validation.check_shape("grad_output", grad, plan.y.shape)
    validation.check_out(out, plan.x)
    return grad


def scatter_to_maxima(
    plan: PoolPlan, grad_output: ArrayLike, x: Array, indices: ArrayLike | None, out: Array | None
) -> Array:
    grad = parse_grad_output(plan, grad_output, out)
    if indices is None:
        return plan.grad(grad, plan.forward(x, None, True)[1], out)
    indices = as_array(indices, "indices")
    validation.check_shape("indices", indices, plan.y.shape)
    if indices.dtype.kind not in "iu":
        raise TypeError(f"indices has dtype {indices.dtype}, expected an integer dtype")
    indices = indices.astype(np.int64, copy=False)
    plane_size = math.prod(size for axis, size in zip(plan.x.axes, x.shape, strict=True) if axis > CHANNELS)
    # The kernel detects an out-of-range index only after it has begun to write, so check first if `out` is given.
    if out is None or indices.view(np.uint64).max(initial=0) < plane_size:
        try:
            return plan.grad(grad, indices, out)
        except ValueError:
            pass
    raise ValueError(f"indices range from {indices.min()} to {indices.max()}, expected 0 to {plane_size - 1}")
