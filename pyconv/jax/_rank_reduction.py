"""Reduces a convolution with more than three spatial axes to one with three, by XLA operations around the kernel.

The first spatial axis is unfolded as by im2col: its taps join the input channels, and its outputs join the batch.
"""

import math
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from pyconv._backend_options import BackendOptions
from pyconv._planning.geometry import Window
from pyconv.jax._custom_call import MAX_RANK, Buffer, Problem, call_kernel

MAX_UNFOLDED_TAP_COUNT = 32  # Unfolding multiplies the size of the input by the tap count.


def count_unfolded_taps(windows: Sequence[Window]) -> int:
    return math.prod(window.kernel for window in windows[:-MAX_RANK])


def call_kernel_of_any_rank(
    problem: Problem, options: BackendOptions, first: jax.Array, second: jax.Array
) -> jax.Array:
    """As `call_kernel`, for any number of spatial axes."""
    if len(problem.windows) <= MAX_RANK:
        return call_kernel(problem, options, first, second)

    reduce_x = partial(_unfold_input, problem.x, problem.windows[0])
    reduce_weight = partial(_merge_taps_into_channels, problem.weight)
    reduce_y = partial(_merge_outputs_into_batch, problem.y)
    reduced_buffers = []
    for function, buffer in (reduce_x, problem.x), (reduce_weight, problem.weight), (reduce_y, problem.y):
        shape = jax.eval_shape(function, buffer.get_type(first.dtype)).shape
        reduced_buffers.append(Buffer(shape, axes=tuple(range(len(shape)))))
    x, weight, y = reduced_buffers
    reduced_problem = problem._replace(x=x, weight=weight, y=y, windows=problem.windows[1:])

    reduce_first, reduce_second, reduce_result = problem.order_roles(reduce_x, reduce_weight, reduce_y)
    reduced_result = call_kernel_of_any_rank(reduced_problem, options, reduce_first(first), reduce_second(second))
    # Each reduction is linear, and its transpose maps a result back.
    result_type = problem.get_buffers()[2].get_type(first.dtype)
    result: jax.Array = jax.linear_transpose(reduce_result, result_type)(reduced_result)[0]
    return result


def _to_standard_order(buffer: Buffer, array: jax.Array) -> jax.Array:
    return lax.rev(array, buffer.reversed_axes).transpose(buffer.axes)


def _unfold_input(buffer: Buffer, window: Window, array: jax.Array) -> jax.Array:
    """(N, C, input size, ...) becomes (N * output size, C * tap count, ...)."""
    x = _to_standard_order(buffer, array)
    padding = [(*window.padding, 0) if axis == 2 else (0, 0, 0) for axis in range(x.ndim)]
    padded = lax.pad(x, x.dtype.type(0), padding)
    extent = padded.shape[2] - window.span + 1
    starts = range(0, window.span, window.dilation)
    taps = [lax.slice_in_dim(padded, start, start + extent, window.stride, axis=2) for start in starts]
    unfolded = jnp.moveaxis(jnp.stack(taps, axis=2), 3, 1)
    return lax.collapse(lax.collapse(unfolded, 2, 4), 0, 2)


def _merge_taps_into_channels(buffer: Buffer, array: jax.Array) -> jax.Array:
    """(out, in, tap count, ...) becomes (out, in * tap count, ...)."""
    return lax.collapse(_to_standard_order(buffer, array), 1, 3)


def _merge_outputs_into_batch(buffer: Buffer, array: jax.Array) -> jax.Array:
    """(N, C, output size, ...) becomes (N * output size, C, ...)."""
    return lax.collapse(jnp.moveaxis(_to_standard_order(buffer, array), 2, 1), 0, 2)
