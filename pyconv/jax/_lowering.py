"""The lowering rule of `conv_general_dilated_p`: a pyconv kernel where one applies, else JAX's own rule."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.interpreters import mlir

from pyconv._backend_options import BackendOptions
from pyconv._planning.geometry import Window
from pyconv._planning.validation import FLOAT32, FLOAT64, SIZE_LIMIT
from pyconv.jax._custom_call import Buffer, KernelName, Problem
from pyconv.jax._rank_reduction import MAX_UNFOLDED_TAP_COUNT, call_kernel_of_any_rank, count_unfolded_taps
from pyconv.jax._roles import LHS, OUT, RHS, Convolution, Operand, describe_convolution
from pyconv.jax._stats import fallback_counts

KERNELS_BY_ROLE: tuple[KernelName, ...] = ("grad_input", "grad_weight", "forward")  # By the role of `out`.
_MIN_FUSED_SIZE = 2**12  # Fewer elements take microseconds either way, and are not worth a fallback.


class _UnsupportedCallError(Exception):
    """Its message is the fallback's reason in `stats`."""


def lower_convolution(
    options: BackendOptions,
    lower_with_xla: Callable[..., Any],
    context: mlir.LoweringRuleContext,
    *arguments: Any,
    **parameters: Any,
) -> Any:
    avals: list[Any] = [*context.avals_in, *context.avals_out]
    try:
        _check_target(context.module_context)
        _check_arrays(avals)
        convolution = describe_convolution([aval.shape for aval in avals], parameters)
        _check_sizes(convolution)
        _check_fusion(convolution)
    except _UnsupportedCallError as error:
        # JAX's rule expands a complex convolution into three real ones, each of which comes back to this rule.
        if not jnp.issubdtype(avals[LHS].dtype, jnp.complexfloating):
            fallback_counts["conv_general_dilated", str(error)] += 1
        return lower_with_xla(context, *arguments, **parameters)
    if convolution.is_input_gradient or _requires_highest_precision(parameters["precision"]):
        options = options._replace(precision="highest")
    return mlir.lower_fun(partial(_convolve, convolution, options), multiple_results=False)(context, *arguments)


def _check_target(module: mlir.ModuleContext) -> None:
    if module.lowering_parameters.for_export or len(module.platforms) > 1:
        raise _UnsupportedCallError("export")
    if module.platforms[0] != "cpu":
        raise _UnsupportedCallError(f"device {module.platforms[0]}")
    if _is_partitioned(module.axis_context):
        raise _UnsupportedCallError("sharded arrays")


def _is_partitioned(axis_context: Any) -> bool:
    """Whether XLA may split the convolution among devices, which it cannot do to a custom call."""
    if isinstance(axis_context, mlir.SPMDAxisContext):  # Inside `shard_map`, which splits the manual axes itself.
        return any(size > 1 and name not in axis_context.manual_axes for name, size in axis_context.mesh.shape.items())
    return bool(axis_context.num_devices > 1)


def _check_arrays(avals: Sequence[Any]) -> None:
    dtypes = list(dict.fromkeys(aval.dtype for aval in avals))
    if dtypes not in ([FLOAT32], [FLOAT64]):
        raise _UnsupportedCallError(f"dtype {' to '.join(map(str, dtypes))}")
    if any(aval.size == 0 for aval in avals):
        raise _UnsupportedCallError("empty array")


def _check_sizes(convolution: Convolution) -> None:
    size_tuples = [*(operand.shape for operand in convolution.operands), *convolution.windows]
    if any(abs(size) >= SIZE_LIMIT for sizes in size_tuples for size in sizes):
        raise _UnsupportedCallError("a size of 2**31 or more")
    if count_unfolded_taps(convolution.windows) > MAX_UNFOLDED_TAP_COUNT:
        raise _UnsupportedCallError("a large kernel on more than 3 axes")


def _check_fusion(convolution: Convolution) -> None:
    """XLA turns a factor for each channel into a product, which it fuses with the operations around it."""
    operands, roles, windows, groups, _ = convolution
    is_pointwise = all(window == Window(1) for window in windows)
    is_large = math.prod(operands[OUT].shape) >= _MIN_FUSED_SIZE
    if is_pointwise and is_large and roles.weight != OUT and math.prod(operands[roles.weight].shape) == groups:
        raise _UnsupportedCallError("elementwise product")


def _requires_highest_precision(precision: object) -> bool:
    """`precision` is None, one `lax.Precision` for each input, or a specific algorithm."""
    return lax.Precision.HIGHEST in precision if isinstance(precision, tuple) else precision is not None


def _convolve(convolution: Convolution, options: BackendOptions, lhs: jax.Array, rhs: jax.Array) -> jax.Array:
    operands, roles, windows, groups, is_input_gradient = convolution
    arrays = {LHS: lhs, RHS: rhs}
    if not operands[roles.x].has_unit_coefficients:
        arrays[roles.x] = _insert_zeros(arrays[roles.x], operands[roles.x])

    reversed_view = roles.reversed_operand
    if is_input_gradient and reversed_view == RHS:  # XLA cancels this against JAX's own reversal, which saves a copy.
        arrays[RHS] = lax.rev(arrays[RHS], operands[RHS].spatial_axes)
        reversed_view = None

    # For each role: the arrays that lack its first and its second axis, and which of the two contains the groups.
    layouts = {
        roles.x: (roles.weight, roles.y, 1),
        roles.weight: (roles.x, roles.y, 0),
        roles.y: (roles.weight, roles.x, 1),
    }
    buffers = {}
    group_axes = {}
    for index, (first, second, group_index) in layouts.items():
        operand = operands[index]
        axes = (operand.channel_axes[first], operand.channel_axes[second], *operand.spatial_axes)
        group_axes[index] = axes[group_index]
        shape = _get_regrouped_shape(operand.shape, groups, operand.group_axis, group_axes[index])
        buffers[index] = Buffer(shape, axes, is_reversed=index == reversed_view)

    x, weight, y = (buffers[index] for index in roles)
    problem = Problem(KERNELS_BY_ROLE[roles.index(OUT)], x, weight, y, windows, groups)
    inputs = [
        _move_groups(arrays[index], groups, operands[index].group_axis, group_axes[index])
        for index in problem.order_roles(*roles)[:2]
    ]
    result = call_kernel_of_any_rank(problem, options, *inputs)
    return _move_groups(result, groups, group_axes[OUT], operands[OUT].group_axis)


def _insert_zeros(array: jax.Array, operand: Operand) -> jax.Array:
    dilations = dict(zip(operand.spatial_axes, operand.coefficients, strict=True))
    return lax.pad(array, array.dtype.type(0), [(0, 0, dilations.get(axis, 1) - 1) for axis in range(array.ndim)])


def _get_regrouped_shape(shape: Sequence[int], groups: int, source: int, destination: int) -> tuple[int, ...]:
    sizes = list(shape)
    sizes[source] //= groups
    sizes[destination] *= groups
    return tuple(sizes)


def _move_groups(array: jax.Array, groups: int, source: int, destination: int) -> jax.Array:
    """Moves the groups from the axis `source` to the axis `destination`. They are the outer factor of both."""
    if groups == 1 or source == destination:
        return array
    split = array.reshape(*array.shape[:source], groups, -1, *array.shape[source + 1 :])
    shape = _get_regrouped_shape(array.shape, groups, source, destination)
    return jnp.moveaxis(split, source, destination).reshape(shape)
