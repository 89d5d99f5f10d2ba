"""The derivatives of the fused activations. At a kink, each has PyTorch's value."""

import math
from collections.abc import Callable

import numpy as np

from pyconv._planning.activation import ACTIVATION_KINDS
from pyconv._planning.elementwise import Formula
from pyconv._pyconv import ActivationDescriptor, compute_elementwise
from pyconv.typing import Array

_SATURATION = 40  # Beyond it, the derivative of either GELU is 0 or 1 in float64.


def _compute_sigmoid(values: Array) -> Array:
    result: Array = (1 + np.tanh(values / 2)) / 2  # unlike exp, tanh cannot overflow
    return result


def _compute_normal_cdf(values: Array) -> Array:
    erf = np.asarray(values * math.sqrt(0.5))
    compute_elementwise(Formula.ERF, erf, out=erf)
    result: Array = (1 + erf) / 2
    return result


def _differentiate(name: str | None, values: Array, alpha: float) -> Array:
    """The derivative of a smooth activation whose output does not determine it, at the inputs `values`."""
    match name:
        case "silu":
            sigmoid = _compute_sigmoid(values)
            result = sigmoid * (1 + values * (1 - sigmoid))
        case "gelu":
            values = values.clip(-_SATURATION, _SATURATION)
            result = _compute_normal_cdf(values) + values * np.exp(values * values / -2) / math.sqrt(2 * math.pi)
        case "gelu_tanh":
            values = values.clip(-_SATURATION, _SATURATION)
            linear = values * math.sqrt(8 / math.pi)
            cubic = 0.044715 * linear * values * values
            sigmoid = _compute_sigmoid(linear + cubic)
            result = sigmoid * (1 + (linear + 3 * cubic) * (1 - sigmoid))
        case "mish":
            gate = np.tanh(np.logaddexp(0, values))
            result = gate + values * (1 - gate * gate) * _compute_sigmoid(values)
        case "elu":
            result = np.where(values > 0, 1, alpha * np.exp(np.minimum(values, 0)))
        case _:
            raise AssertionError(name)
    return np.asarray(result)


def backpropagate_activation(
    grad: Array,
    activation: ActivationDescriptor,
    output: Array | None,
    compute_preactivation: Callable[[], Array],
    slope_shape: tuple[int, ...],
) -> Array:
    """Returns the gradient of the activation's input. That input is recomputed only if `output` does not suffice.

    `slope_shape` aligns per-channel slopes with `grad`.
    """
    name = ACTIVATION_KINDS[activation.kind]
    result: Array
    match name:
        case "relu":
            values = compute_preactivation() if output is None else output
            result = np.where(values <= 0, 0, grad)
        case "relu6" | "clip":
            low, high = (0, 6) if name == "relu6" else (activation.alpha, activation.beta)
            values = compute_preactivation() if output is None else output
            result = np.where((values <= low) | (values >= high), 0, grad)
        case "leaky_relu":
            slopes = activation.alpha if activation.slopes is None else activation.slopes.reshape(slope_shape)
            values = compute_preactivation() if output is None or np.any(slopes < 0) else output
            result = np.where(values > 0, grad, grad * np.asarray(slopes, grad.dtype))
        case "tanh":
            values = np.tanh(compute_preactivation()) if output is None else output
            result = grad * (1 - values * values)
        case "sigmoid":
            values = _compute_sigmoid(compute_preactivation()) if output is None else output
            result = grad * values * (1 - values)
        case "hardsigmoid":
            values = compute_preactivation() * activation.alpha + activation.beta
            result = np.where((values <= 0) | (values >= 1), 0, grad * activation.alpha)
        case "hardswish":
            values = compute_preactivation()
            result = np.where(values <= -3, 0, grad * np.where(values >= 3, 1, values / 3 + 0.5))
        case _:
            result = grad * _differentiate(name, compute_preactivation(), activation.alpha)
    return result
