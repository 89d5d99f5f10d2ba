"""The backward pass that convolutions, transposed convolutions and dense layers share."""

import math
from functools import partial
from typing import NamedTuple

from numpy.typing import ArrayLike

from pyconv._planning.backward import get_backward_plan
from pyconv._pyconv import ActivationDescriptor, ConvPlan, TensorDescriptor, as_array, may_overlap
from pyconv.grad._activation import backpropagate_activation
from pyconv.typing import Array, GradientNames, GradientOutputs

# (x, weight, bias, residual)
type Operands = tuple[Array, Array, Array | None, Array | None]


class Gradients(NamedTuple):
    """The gradients of `x`, `weight`, `bias` and `residual`. One is None if it was not given, or `wrt` omits it.

    Example:
        >>> pyconv.grad.conv1d([1, 1], [1, 2, 3], [1, -1], wrt="weight")
        Gradients(x=None, weight=array([3., 5.]), bias=None, residual=None)
    """

    x: Array | None
    weight: Array | None
    bias: Array | None
    residual: Array | None


def as_operands(x: ArrayLike, weight: ArrayLike, bias: ArrayLike | None, residual: ArrayLike | None = None) -> Operands:
    return (
        as_array(x, "x"),
        as_array(weight, "weight"),
        None if bias is None else as_array(bias, "bias"),
        None if residual is None else as_array(residual, "residual"),
    )


def _store_result(values: Array, descriptor: TensorDescriptor, out: Array | None) -> Array:
    result = descriptor.allocate() if out is None else out
    result[...] = values
    return result


def compute_gradients(
    plan: ConvPlan,
    grad_output: ArrayLike,
    operands: Operands,
    activation: ActivationDescriptor,
    output: ArrayLike | None,
    wrt: GradientNames | None,
    out: GradientOutputs | None,
    transposed: bool = False,
) -> Gradients:
    """`plan` is that of the forward call."""
    x, weight, bias, residual = operands
    grad = as_array(grad_output, "grad_output")
    output = None if output is None else as_array(output, "output")
    wrt = wrt if wrt is None or isinstance(wrt, str) else tuple(wrt)
    backward = get_backward_plan(grad, output, bias, residual, out, plan, transposed, wrt)
    activation.check_channel_count(math.prod(backward.channel_shape))
    output_grad = grad
    adds_residual_last = activation.precedes_residual and residual is not None
    if adds_residual_last:
        residual = output = None  # The activation's input and output include no residual.
    if activation.kind:
        if transposed:
            compute_preactivation = partial(plan.grad_input, x, weight, bias, None, None)
        else:
            compute_preactivation = partial(plan.forward, x, weight, bias, residual, None)
        grad = grad.astype(backward.y.dtype, copy=False)
        grad = backpropagate_activation(grad, activation, output, compute_preactivation, backward.channel_shape)
    residual_grad = output_grad if adds_residual_last else grad

    out_x, out_weight, out_bias, out_residual = out or (None, None, None, None)
    for destination in out or ():
        # Writing one gradient must not overwrite an input of the next.
        if destination is not None:
            grad, residual_grad, x, weight = (
                array.copy("K") if may_overlap(destination, array) else array
                for array in (grad, residual_grad, x, weight)
            )

    grad_x = grad_weight = grad_bias = grad_residual = None
    if backward.needs_x and transposed:
        grad_x = plan.forward(grad, weight, None, None, out_x)
    elif backward.needs_x:
        grad_x = plan.grad_input(grad, weight, None, None, out_x)
    if backward.needs_weight:
        grad_weight = plan.grad_weight(x, grad, out_weight) if transposed else plan.grad_weight(grad, x, out_weight)
    if backward.needs_bias:
        sums = backward.channel_sums.compute(grad)
        grad_bias = _store_result(sums.reshape(backward.bias.shape), backward.bias, out_bias)
    if backward.needs_residual:
        grad_residual = _store_result(residual_grad, backward.y, out_residual)
    return Gradients(grad_x, grad_weight, grad_bias, grad_residual)
