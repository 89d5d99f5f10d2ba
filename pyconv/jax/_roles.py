"""Maps JAX's one convolution primitive to pyconv's forward, input gradient and weight gradient kernels.

The primitive relates three arrays. On each spatial axis, its terms are those whose indices satisfy

    lhs_index * lhs_dilation = out_index * stride + rhs_index * rhs_dilation - padding_before

and those of all three pyconv kernels satisfy

    x_index = y_index * stride + weight_index * dilation - before

So any array whose index has the coefficient 1 can have the role of `x`, and either of the others that of `weight`.
Unless `x` is `lhs`, one array is reversed, which negates its index. The role of `out` then names the kernel.
Every assignment gives the same sums, but only the one that matches the user's layer is fast.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from pyconv._planning.geometry import Window

LHS, RHS, OUT = range(3)

# The two channel axes of each array, in the order of `ConvDimensionNumbers`, named by the array that lacks the axis.
CHANNEL_AXIS_NAMES = {LHS: (RHS, OUT), RHS: (LHS, OUT), OUT: (RHS, LHS)}


class Operand(NamedTuple):
    """One of the primitive's three arrays."""

    shape: tuple[int, ...]
    channel_axes: dict[int, int]  # By the array that lacks the axis.
    spatial_axes: tuple[int, ...]
    coefficients: tuple[int, ...]  # Of its index on each spatial axis.
    group_axis: int  # The channel axis that contains the groups.

    @property
    def spatial_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self.spatial_axes)

    @property
    def has_unit_coefficients(self) -> bool:
        return all(coefficient == 1 for coefficient in self.coefficients)


class Roles(NamedTuple):
    """Which of LHS, RHS and OUT has each role."""

    x: int
    weight: int
    y: int

    @property
    def reversed_operand(self) -> int | None:
        return {LHS: None, RHS: OUT, OUT: RHS}[self.x]


class Convolution(NamedTuple):
    """A call of the primitive in pyconv's terms."""

    operands: Sequence[Operand]  # By LHS, RHS and OUT. The shape of `x` includes the zeros of its dilation.
    roles: Roles
    windows: Sequence[Window]  # Those of the forward convolution from `x` to `y`.
    groups: int
    is_input_gradient: bool


def describe_convolution(shapes: Sequence[tuple[int, ...]], parameters: dict[str, Any]) -> Convolution:
    """Takes the shapes of lhs, rhs and out, and the primitive's parameters."""
    operands = _describe_operands(shapes, parameters)
    weight = _find_weight(operands)
    is_input_gradient = _is_input_gradient(operands, weight)
    roles = _assign_roles(operands, weight, is_input_gradient)
    operands[roles.x] = _dilate_shape(operands[roles.x])
    windows = _compute_windows(operands, roles, parameters["padding"])
    groups = parameters["feature_group_count"] * parameters["batch_group_count"]
    return Convolution(operands, roles, windows, groups, is_input_gradient)


def _describe_operands(shapes: Sequence[tuple[int, ...]], parameters: dict[str, Any]) -> list[Operand]:
    specs = parameters["dimension_numbers"]
    coefficients = [parameters[name] for name in ("lhs_dilation", "rhs_dilation", "window_strides")]
    group_axes = [specs[LHS][0 if parameters["batch_group_count"] > 1 else 1], specs[RHS][0], specs[OUT][1]]
    return [
        Operand(
            shape=shapes[index],
            channel_axes=dict(zip(CHANNEL_AXIS_NAMES[index], specs[index][:2], strict=True)),
            spatial_axes=tuple(specs[index][2:]),
            coefficients=tuple(map(int, coefficients[index])),
            group_axis=group_axes[index],
        )
        for index in (LHS, RHS, OUT)
    ]


def _find_weight(operands: Sequence[Operand]) -> int:
    """Returns the array that lacks the batch axis.

    JAX's gradients permute the meaning of the axes but not their order, so the batch is still the first axis of two
    arrays. In a layout that does not start with the batch, the array of minimum spatial size is taken as the weight.
    """
    candidates = (RHS, OUT, LHS)
    for weight in candidates:
        if all(operand.channel_axes.get(weight, 0) == 0 for operand in operands):
            return weight
    return min(candidates, key=lambda index: math.prod(operands[index].spatial_shape))


def _is_input_gradient(operands: Sequence[Operand], weight: int) -> bool:
    """Whether this looks like a gradient with respect to `lhs`, for which JAX has reversed `rhs`.

    Such a gradient swaps the channel axes of `rhs`, so that OIHW becomes IOHW and HWIO becomes HWOI.
    """
    if weight != RHS:
        return weight == LHS
    rhs = operands[RHS]
    rank = len(rhs.spatial_axes)
    return rank > 0 and (rhs.channel_axes[LHS], rhs.channel_axes[OUT]) in ((1, 0), (rank, rank + 1))


def _assign_roles(operands: Sequence[Operand], weight: int, is_input_gradient: bool) -> Roles:
    """If no candidate for `x` has unit coefficients, `x` is an input, into which zeros must be inserted.

    An input gradient with stride 1 is also a forward convolution. It goes to the input gradient kernel, whose cost
    model has that convolution among its candidates.
    """
    order = (OUT, LHS, RHS) if is_input_gradient else (LHS, OUT, RHS)
    candidates = [index for index in order if index != weight]
    x = next((index for index in candidates if operands[index].has_unit_coefficients), min(candidates))
    candidates.remove(x)
    return Roles(x=x, weight=weight, y=candidates[0])


def _dilate_shape(operand: Operand) -> Operand:
    shape = list(operand.shape)
    for axis, coefficient in zip(operand.spatial_axes, operand.coefficients, strict=True):
        shape[axis] = (shape[axis] - 1) * coefficient + 1
    return operand._replace(shape=tuple(shape))


def _compute_windows(operands: Sequence[Operand], roles: Roles, padding: Sequence[tuple[int, int]]) -> list[Window]:
    x, weight, y = (operands[index] for index in roles)
    windows = []
    for axis, (lhs_before, _) in enumerate(padding):
        before = int(lhs_before)
        if roles.reversed_operand is not None:
            reversed_operand = operands[roles.reversed_operand]
            before = (reversed_operand.spatial_shape[axis] - 1) * reversed_operand.coefficients[axis] - before
        window = Window(weight.spatial_shape[axis], y.coefficients[axis], weight.coefficients[axis], before)
        _, input_stop = window.get_input_range(0, y.spatial_shape[axis])
        min_after = input_stop - x.spatial_shape[axis]
        # Of the `stride` paddings that give the size of `y`, this is the nearest to 0.
        after = max(min_after, min(0, min_after + window.stride - 1))
        windows.append(window.with_padding(before, after))
    return windows
