"""Normalization and softmax."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import pyconv
from pyconv._planning.elementwise import Formula
from pyconv._pyconv import compute_group_statistics, compute_layer_norm, compute_softmax
from pyconv.nn._ir.builder import Builder
from pyconv.nn._ir.layout import AxisOrder, get_channels_last_order, get_planar_order
from pyconv.nn._ir.tensor import Tensor, Value, get_memory_order, view_channels_last
from pyconv.nn._ops.elementwise import allocate_output_like, call_ufunc, emit_formula, write_in_core_dtype
from pyconv.nn._ops.movement import split_views
from pyconv.nn._ops.registry import register_operator
from pyconv.nn.graph import Array, Shape

DEFAULT_EPSILON = 1e-5


def compute_norm_scale(scale: Array, variance: Array, epsilon: float) -> Array:
    """Returns `scale / sqrt(variance + epsilon)` in float64."""
    multiplier: Array = scale / np.sqrt(variance.astype(np.float64) + epsilon)
    return multiplier


def _validate_per_channel_shapes(x: Value, *operands: Value) -> None:
    if x.ndim < 2 or any(operand.shape != x.shape[1:2] for operand in operands):
        shapes = [operand.shape for operand in operands]
        raise ValueError(f"the parameters have shapes {shapes}, expected one value for each channel of {x.shape}")


@register_operator("BatchNormalization", parameter_inputs=(1, 2))
def emit_batch_norm(
    builder: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = DEFAULT_EPSILON,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> tuple[Value, ...]:
    _validate_per_channel_shapes(x, scale, bias, mean, variance)

    def emit_moment(function: Callable[..., Array]) -> Value:
        moment = builder.allocate(scale.shape, np.float64)
        return builder.call_and_store(moment, function, x, (0, *range(2, x.ndim)), np.float64)

    def emit_update(previous: Value, current: Value) -> Value:
        updated = builder.allocate(previous.shape, previous.dtype)
        return builder.call_and_store(updated, lambda a, b: a * momentum + b * (1 - momentum), previous, current)

    running_statistics = []
    if training_mode:
        moments = (emit_moment(np.mean), emit_moment(np.var))
        running_statistics = list(map(emit_update, (mean, variance), moments, strict=True))
        mean, variance = moments
    if isinstance(scale, Tensor) or isinstance(variance, Tensor):
        multiplier = builder.allocate(scale.shape, np.float64)
        builder.call_and_store(multiplier, compute_norm_scale, scale, variance, epsilon)
    else:
        multiplier = compute_norm_scale(scale, variance, epsilon)
    shape = scale.shape + (1,) * (x.ndim - 2)
    coefficients = [builder.reshape(value, shape) for value in (mean, multiplier, bias)]
    return emit_formula(Formula.NORMALIZE, builder, x, *coefficients), *running_statistics


def emit_group_statistics(
    builder: Builder, x: Value, scale: Value, bias: Value, *, group_count: int, epsilon: float
) -> list[Value]:
    """Returns the operands of `Formula.NORMALIZE` that give the group norm of `x`, which is float32 or float64."""
    coefficients = builder.allocate((3, *x.shape[:2]), x.dtype, get_planar_order(3))
    pixels = builder.reshape(x, (*x.shape[:2], math.prod(x.shape[2:])))
    parameters = [builder.cast(value, x.dtype) for value in (scale, bias)]
    builder.call_core(compute_group_statistics, pixels, *parameters, epsilon, group_count, out=coefficients)
    shape = x.shape[:2] + (1,) * (x.ndim - 2)
    return [builder.reshape(view, shape) for view in split_views(coefficients, 0, [1, 1, 1])]


@register_operator("InstanceNormalization", parameter_inputs=(1, 2))
def emit_instance_norm(
    builder: Builder, x: Value, scale: Value, bias: Value, *, epsilon: float = DEFAULT_EPSILON
) -> Value:
    return emit_group_norm(builder, x, scale, bias, num_groups=max(1, scale.size), epsilon=epsilon)


@register_operator("GroupNormalization", parameter_inputs=(1, 2))
def emit_group_norm(
    builder: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = DEFAULT_EPSILON,
    stash_type: int = 1,
) -> Value:
    """The moments are at least as accurate as float32, whatever `stash_type` is."""
    _validate_per_channel_shapes(x, scale, bias)
    if num_groups < 1 or x.shape[1] % num_groups:
        raise ValueError(f"num_groups is {num_groups}, expected a divisor of the channel count of {x.shape}")
    out = allocate_output_like(builder, x)
    if x.size:
        with write_in_core_dtype(builder, out) as result:
            x = builder.cast(x, result.dtype)
            coefficients = emit_group_statistics(builder, x, scale, bias, group_count=num_groups, epsilon=epsilon)
            builder.compute(Formula.NORMALIZE, x, *coefficients, out=result)
    return out


@register_operator("LayerNormalization", parameter_inputs=(1, 2))
def emit_layer_norm(
    builder: Builder,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = DEFAULT_EPSILON,
    stash_type: int = 1,
    output_count: int = 1,
) -> tuple[Value, ...]:
    """The optional outputs are the mean and the reciprocal of the standard deviation, in the dtype `stash_type`."""
    axis = normalize_axis_index(axis, x.ndim)
    bias = np.zeros(()) if bias is None else bias
    if any(np.broadcast_shapes(x.shape, operand.shape) != x.shape for operand in (scale, bias)):
        raise ValueError(f"the scale and the bias must broadcast to the input's shape {x.shape}")
    # The normalized axes become one. In their memory order, that rarely takes a copy.
    order = (*range(axis), *(index for index in get_memory_order(x) if index >= axis))
    rows_shape = (*x.shape[:axis], math.prod(x.shape[axis:]))
    out = allocate_output_like(builder, x)
    with write_in_core_dtype(builder, out) as result:
        rows, *parameters = (
            _flatten_trailing_axes(builder, builder.cast(value, result.dtype), x.shape, order, axis)
            for value in (x, scale, bias)
        )
        with builder.write_reshaped(result.transpose(order), rows_shape) as result_rows:
            builder.call_core_in_place(compute_layer_norm, rows, *parameters, epsilon, out=result_rows)
    if output_count == 1:
        return (out,)

    row_count = math.prod(x.shape[:axis])
    mean, multiplier, _ = emit_group_statistics(
        builder,
        builder.reshape(rows, (1, row_count, rows_shape[-1])),
        np.ones(row_count),
        np.zeros(row_count),
        group_count=row_count,
        epsilon=epsilon,
    )
    shape = x.shape[:axis] + (1,) * (x.ndim - axis)
    dtype = np.float64 if stash_type == 11 else np.float32
    return out, *(builder.cast(builder.reshape(value, shape), dtype) for value in (mean, multiplier))


def _flatten_trailing_axes(builder: Builder, x: Value, shape: Shape, order: AxisOrder, axis: int) -> Value:
    """Merges the axes from `axis` on, taken in `order`, after broadcasting `x` to `shape` along them."""
    x = builder.reshape(x, (1,) * (len(shape) - x.ndim) + x.shape)
    full_shape = x.shape[:axis] + shape[axis:]
    if x.shape != full_shape:
        x = (
            builder.copy(x, builder.allocate(full_shape, x.dtype, order))
            if isinstance(x, Tensor)
            else np.broadcast_to(x, full_shape)
        )
    return builder.reshape(x.transpose(order), (*x.shape[:axis], math.prod(shape[axis:])))


@register_operator("LRN")
def emit_local_response_norm(
    builder: Builder, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    """In a channels-last layout each pixel is a row, so the mean over adjacent channels is a 1-D average pooling."""
    dtype = np.promote_types(x.dtype, np.float32)
    order = get_channels_last_order(x.ndim)
    rows_shape = (1, x.shape[0] * math.prod(x.shape[2:]), x.shape[1])
    squares = builder.allocate(x.shape, dtype, order)
    divisor = builder.allocate(x.shape, dtype, order)
    builder.compute(Formula.MULTIPLY, x, x, out=squares)
    builder.call_core(
        pyconv.avg_pool1d,
        builder.reshape(view_channels_last(squares), rows_shape),
        kernel_size=size,
        stride=1,
        padding=[((size - 1) // 2, size // 2)],
        count_include_pad=True,
        out=builder.reshape(view_channels_last(divisor), rows_shape),
    )
    builder.compute(Formula.NORMALIZE, divisor, *map(np.array, (0, alpha, bias)), out=divisor)
    if beta == 0.75:  # The default. NumPy vectorizes `sqrt` on every CPU, but not `power`.
        builder.call_numpy(np.sqrt, divisor, out=squares)
        builder.call_numpy(np.sqrt, squares, out=divisor)
        call_ufunc(builder, np.multiply, divisor, squares, out=divisor)
    else:
        builder.call_numpy(np.power, divisor, beta, out=divisor)
    out = allocate_output_like(builder, x)
    call_ufunc(builder, np.divide, x, divisor, out=out)
    return out


def _emit_softmax(is_log: bool, builder: Builder, x: Value, *, axis: int = -1) -> Value:
    axis = normalize_axis_index(axis, x.ndim)
    order = (*range(axis), *range(axis + 1, x.ndim), axis)
    out = allocate_output_like(builder, x)
    with write_in_core_dtype(builder, out) as result:
        logits = builder.cast(x, result.dtype).transpose(order)
        builder.call_core_in_place(compute_softmax, logits, is_log, out=result.transpose(order))
    return out


register_operator("Softmax")(partial(_emit_softmax, False))
register_operator("LogSoftmax")(partial(_emit_softmax, True))
