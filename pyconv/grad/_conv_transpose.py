"""The gradients of transposed convolution."""

from numpy.typing import ArrayLike

from pyconv._planning.activation import parse_activation
from pyconv._planning.conv_transpose import ConvTransposeOptions, get_conv_transpose_plan
from pyconv.grad._backward import Gradients, Operands, as_operands, compute_gradients
from pyconv.typing import (
    Activation,
    Algorithm,
    GradientNames,
    GradientOutputs,
    Layout1d,
    Layout2d,
    Layout3d,
    Padding,
    PerAxis,
)


def _run_backward(
    rank: int,
    grad_output: ArrayLike,
    operands: Operands,
    options: ConvTransposeOptions,
    activation: Activation | None,
    output: ArrayLike | None,
    wrt: GradientNames | None,
    out: GradientOutputs | None,
) -> Gradients:
    x, weight, bias, _ = operands
    plan = get_conv_transpose_plan(x, weight, bias, None, None, rank, options)
    return compute_gradients(
        plan, grad_output, operands, parse_activation(activation), output, wrt, out, transposed=True
    )


def conv_transpose1d(
    grad_output: ArrayLike,
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    *,
    layout: Layout1d | None = None,
    activation: Activation | None = None,
    algorithm: Algorithm = "auto",
    output: ArrayLike | None = None,
    wrt: GradientNames | None = None,
    out: GradientOutputs | None = None,
) -> Gradients:
    """Computes the gradients of `pyconv.conv_transpose1d`.

    Args:
        grad_output: The gradient of the loss with respect to the forward result.
        x, weight, bias, stride, padding, output_padding, groups, dilation, layout, activation, algorithm: The arguments
            of the forward call; see `pyconv.conv_transpose1d`.
        output: The forward result. It saves recomputing that for "relu", "relu6", "leaky_relu", "clip", "sigmoid"
            and "tanh".
        wrt: The gradients to compute: one or more of "x", "weight", "bias" and "residual". By default, all.
        out: A tuple of four arrays or Nones to write to, in the order of `Gradients`.

    Example:
        >>> x = np.ones((2, 4, 4))
        >>> weight = np.ones((4, 3, 2))
        >>> pyconv.grad.conv_transpose1d(np.ones((2, 3, 8)), x, weight, stride=2).x.shape
        (2, 4, 4)
    """
    options: ConvTransposeOptions = (stride, padding, output_padding, groups, dilation, layout, algorithm, "highest")
    return _run_backward(1, grad_output, as_operands(x, weight, bias), options, activation, output, wrt, out)


def conv_transpose2d(
    grad_output: ArrayLike,
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    *,
    layout: Layout2d | None = None,
    activation: Activation | None = None,
    algorithm: Algorithm = "auto",
    output: ArrayLike | None = None,
    wrt: GradientNames | None = None,
    out: GradientOutputs | None = None,
) -> Gradients:
    """Computes the gradients of `pyconv.conv_transpose2d`.

    Args:
        grad_output: The gradient of the loss with respect to the forward result.
        x, weight, bias, stride, padding, output_padding, groups, dilation, layout, activation, algorithm: The arguments
            of the forward call; see `pyconv.conv_transpose2d`.
        output: The forward result. It saves recomputing that for "relu", "relu6", "leaky_relu", "clip", "sigmoid"
            and "tanh".
        wrt: The gradients to compute: one or more of "x", "weight", "bias" and "residual". By default, all.
        out: A tuple of four arrays or Nones to write to, in the order of `Gradients`.

    Example:
        >>> x = np.ones((2, 4, 4, 4))
        >>> weight = np.ones((4, 3, 2, 2))
        >>> pyconv.grad.conv_transpose2d(np.ones((2, 3, 8, 8)), x, weight, stride=2).x.shape
        (2, 4, 4, 4)
    """
    options: ConvTransposeOptions = (stride, padding, output_padding, groups, dilation, layout, algorithm, "highest")
    return _run_backward(2, grad_output, as_operands(x, weight, bias), options, activation, output, wrt, out)


def conv_transpose3d(
    grad_output: ArrayLike,
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    *,
    layout: Layout3d | None = None,
    activation: Activation | None = None,
    algorithm: Algorithm = "auto",
    output: ArrayLike | None = None,
    wrt: GradientNames | None = None,
    out: GradientOutputs | None = None,
) -> Gradients:
    """Computes the gradients of `pyconv.conv_transpose3d`.

    Args:
        grad_output: The gradient of the loss with respect to the forward result.
        x, weight, bias, stride, padding, output_padding, groups, dilation, layout, activation, algorithm: The arguments
            of the forward call; see `pyconv.conv_transpose3d`.
        output: The forward result. It saves recomputing that for "relu", "relu6", "leaky_relu", "clip", "sigmoid"
            and "tanh".
        wrt: The gradients to compute: one or more of "x", "weight", "bias" and "residual". By default, all.
        out: A tuple of four arrays or Nones to write to, in the order of `Gradients`.

    Example:
        >>> x = np.ones((2, 4, 4, 4, 4))
        >>> weight = np.ones((4, 3, 2, 2, 2))
        >>> pyconv.grad.conv_transpose3d(np.ones((2, 3, 8, 8, 8)), x, weight, stride=2).x.shape
        (2, 4, 4, 4, 4)
    """
    options: ConvTransposeOptions = (stride, padding, output_padding, groups, dilation, layout, algorithm, "highest")
    return _run_backward(3, grad_output, as_operands(x, weight, bias), options, activation, output, wrt, out)
