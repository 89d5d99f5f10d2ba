"""The gradients of dense layers."""

from numpy.typing import ArrayLike

from pyconv._planning.activation import parse_activation
from pyconv._planning.dense import get_dense_plan
from pyconv.grad._backward import Gradients, as_operands, compute_gradients
from pyconv.typing import Activation, GradientNames, GradientOutputs


def dense(
    grad_output: ArrayLike,
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    activation: Activation | None = None,
    output: ArrayLike | None = None,
    wrt: GradientNames | None = None,
    out: GradientOutputs | None = None,
) -> Gradients:
    """Computes the gradients of `pyconv.dense`.

    Args:
        grad_output: The gradient of the loss with respect to the forward result.
        x, weight, bias, activation: The arguments of the forward call; see `pyconv.dense`.
        output: The forward result. It saves recomputing that for "relu", "relu6", "leaky_relu", "clip", "sigmoid"
            and "tanh".
        wrt: The gradients to compute: one or more of "x", "weight", "bias" and "residual". By default, all.
        out: A tuple of four arrays or Nones to write to, in the order of `Gradients`.

    Example:
        >>> pyconv.grad.dense([1, 1], [2, 3], [[1, 1], [1, -1]]).x
        array([2., 0.])
    """
    operands = as_operands(x, weight, bias)
    plan = get_dense_plan(*operands[:3], None, "highest")
    return compute_gradients(plan, grad_output, operands, parse_activation(activation), output, wrt, out)
