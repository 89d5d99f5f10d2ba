"""The gradients of convolution."""

from numpy.typing import ArrayLike, DTypeLike

from pyconv._planning.activation import parse_activation
from pyconv._planning.conv import ConvOptions, get_conv_plan
from pyconv._pyconv import ActivationDescriptor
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
    PaddingMode,
    PerAxis,
)


def _run_backward(
    rank: int,
    grad_output: ArrayLike,
    operands: Operands,
    options: ConvOptions,
    activation: ActivationDescriptor,
    output: ArrayLike | None,
    wrt: GradientNames | None,
    out: GradientOutputs | None,
) -> Gradients:
    x, weight, bias, residual = operands
    plan = get_conv_plan(x, weight, bias, residual, None, rank, options)
    return compute_gradients(plan, grad_output, operands, activation, output, wrt, out)


def conv1d(
    grad_output: ArrayLike,
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    padding_mode: PaddingMode = "zeros",
    layout: Layout1d | None = None,
    activation: Activation | None = None,
    residual: ArrayLike | None = None,
    activate_before_residual: bool = False,
    algorithm: Algorithm = "auto",
    dtype: DTypeLike | None = None,
    output: ArrayLike | None = None,
    wrt: GradientNames | None = None,
    out: GradientOutputs | None = None,
) -> Gradients:
    """Computes the gradients of `pyconv.conv1d`.

    Args:
        grad_output: The gradient of the loss with respect to the forward result.
        x, weight, bias, stride, padding, dilation, groups, padding_mode, layout, activation, residual,
            activate_before_residual, algorithm, dtype: The arguments of the forward call; see `pyconv.conv1d`.
        output: The forward result. It saves recomputing that for "relu", "relu6", "leaky_relu", "clip", "sigmoid"
            and "tanh".
        wrt: The gradients to compute: one or more of "x", "weight", "bias" and "residual". By default, all.
        out: A tuple of four arrays or Nones to write to, in the order of `Gradients`.

    Example:
        >>> x = np.ones((2, 3, 8))
        >>> weight = np.ones((4, 3, 3))
        >>> pyconv.grad.conv1d(np.ones((2, 4, 6)), x, weight, wrt="weight").weight.shape
        (4, 3, 3)
    """
    options: ConvOptions = (stride, padding, dilation, groups, padding_mode, layout, algorithm, "highest", dtype)
    operands = as_operands(x, weight, bias, residual)
    descriptor = parse_activation(activation, activate_before_residual)
    return _run_backward(1, grad_output, operands, options, descriptor, output, wrt, out)


def conv2d(
    grad_output: ArrayLike,
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    padding_mode: PaddingMode = "zeros",
    layout: Layout2d | None = None,
    activation: Activation | None = None,
    residual: ArrayLike | None = None,
    activate_before_residual: bool = False,
    algorithm: Algorithm = "auto",
    dtype: DTypeLike | None = None,
    output: ArrayLike | None = None,
    wrt: GradientNames | None = None,
    out: GradientOutputs | None = None,
) -> Gradients:
    """Computes the gradients of `pyconv.conv2d`.

    Args:
        grad_output: The gradient of the loss with respect to the forward result.
        x, weight, bias, stride, padding, dilation, groups, padding_mode, layout, activation, residual,
            activate_before_residual, algorithm, dtype: The arguments of the forward call; see `pyconv.conv2d`.
        output: The forward result. It saves recomputing that for "relu", "relu6", "leaky_relu", "clip", "sigmoid"
            and "tanh".
        wrt: The gradients to compute: one or more of "x", "weight", "bias" and "residual". By default, all.
        out: A tuple of four arrays or Nones to write to, in the order of `Gradients`.

    Example:
        >>> x = np.ones((2, 3, 8, 8))
        >>> weight = np.ones((4, 3, 3, 3))
        >>> pyconv.grad.conv2d(np.ones((2, 4, 6, 6)), x, weight, wrt="weight").weight.shape
        (4, 3, 3, 3)
    """
    options: ConvOptions = (stride, padding, dilation, groups, padding_mode, layout, algorithm, "highest", dtype)
    operands = as_operands(x, weight, bias, residual)
    descriptor = parse_activation(activation, activate_before_residual)
    return _run_backward(2, grad_output, operands, options, descriptor, output, wrt, out)


def conv3d(
    grad_output: ArrayLike,
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    padding_mode: PaddingMode = "zeros",
    layout: Layout3d | None = None,
    activation: Activation | None = None,
    residual: ArrayLike | None = None,
    activate_before_residual: bool = False,
    algorithm: Algorithm = "auto",
    dtype: DTypeLike | None = None,
    output: ArrayLike | None = None,
    wrt: GradientNames | None = None,
    out: GradientOutputs | None = None,
) -> Gradients:
    """Computes the gradients of `pyconv.conv3d`.

    Args:
        grad_output: The gradient of the loss with respect to the forward result.
        x, weight, bias, stride, padding, dilation, groups, padding_mode, layout, activation, residual,
            activate_before_residual, algorithm, dtype: The arguments of the forward call; see `pyconv.conv3d`.
        output: The forward result. It saves recomputing that for "relu", "relu6", "leaky_relu", "clip", "sigmoid"
            and "tanh".
        wrt: The gradients to compute: one or more of "x", "weight", "bias" and "residual". By default, all.
        out: A tuple of four arrays or Nones to write to, in the order of `Gradients`.

    Example:
        >>> x = np.ones((2, 3, 8, 8, 8))
        >>> weight = np.ones((4, 3, 3, 3, 3))
        >>> pyconv.grad.conv3d(np.ones((2, 4, 6, 6, 6)), x, weight, wrt="weight").weight.shape
        (4, 3, 3, 3, 3)
    """
    options: ConvOptions = (stride, padding, dilation, groups, padding_mode, layout, algorithm, "highest", dtype)
    operands = as_operands(x, weight, bias, residual)
    descriptor = parse_activation(activation, activate_before_residual)
    return _run_backward(3, grad_output, operands, options, descriptor, output, wrt, out)
