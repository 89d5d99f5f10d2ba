"""Activations and dropout, for nodes that the fusion pass cannot merge into a layer."""

import numpy as np

from pyconv._planning.activation import ACTIVATION_KINDS, parse_activation
from pyconv._planning.elementwise import Formula
from pyconv._pyconv import ActivationDescriptor
from pyconv.nn._ir.builder import Builder
from pyconv.nn._ir.tensor import Value
from pyconv.nn._ops.elementwise import (
    allocate_like,
    allocate_output_like,
    call_ufunc,
    emit_binary,
    emit_formula,
    write_in_core_dtype,
)
from pyconv.nn._ops.registry import register_operator
from pyconv.nn.graph import Array


def _emit_activation(kind: str, builder: Builder, x: Value, /, *parameters: float) -> Value:
    activation = ActivationDescriptor(ACTIVATION_KINDS.index(kind), *parameters)
    return emit_formula(Formula.COPY, builder, x, activation=activation)


def _register_activation(name: str, kind: str) -> None:
    register_operator(name)(lambda builder, x: _emit_activation(kind, builder, x))


_register_activation("HardSwish", "hardswish")
_register_activation("Mish", "mish")
_register_activation("Sigmoid", "sigmoid")
_register_activation("Tanh", "tanh")


@register_operator("Erf")
def emit_erf(builder: Builder, x: Value) -> Value:
    return emit_formula(Formula.ERF, builder, x)


@register_operator("Relu")
def emit_relu(builder: Builder, x: Value) -> Value:
    if x.dtype.kind == "f":
        return _emit_activation("relu", builder, x)
    return emit_binary(np.maximum, builder, x, np.zeros((), x.dtype))


@register_operator("Clip")
def emit_clip(builder: Builder, x: Value, lower: Value | None = None, upper: Value | None = None) -> Value:
    if lower is None and upper is None:
        return x
    bounds = (_get_scalar(lower, default=-np.inf), _get_scalar(upper, default=np.inf))
    if x.dtype.kind == "f" and not np.isnan(bounds).any():
        return _emit_activation("clip", builder, x, *bounds)
    out = allocate_output_like(builder, x)
    for function, bound in ((np.maximum, lower), (np.minimum, upper)):
        if bound is not None:
            call_ufunc(builder, function, x, bound, out=out)
            x = out
    return out


def _get_scalar(value: Value | None, *, default: float) -> float:
    """Returns NaN unless `value` is omitted or a single constant."""
    if value is None:
        return default
    return float(value.item()) if isinstance(value, np.ndarray) and value.size == 1 else np.nan


@register_operator("PRelu", parameter_inputs=(1,))
def emit_prelu(builder: Builder, x: Value, slope: Value) -> Value:
    if np.broadcast_shapes(x.shape, slope.shape) != x.shape:
        raise ValueError(f"slope has shape {slope.shape}, which does not broadcast to the input's shape {x.shape}")
    if x.dtype.kind == "f":
        return emit_formula(Formula.PRELU, builder, x, slope)
    out = allocate_output_like(builder, x)
    return builder.call_and_store(out, lambda x, slope: np.where(x < 0, x * slope, x), x, slope)


@register_operator("LeakyRelu")
def emit_leaky_relu(builder: Builder, x: Value, *, alpha: float = 0.01) -> Value:
    return _emit_activation("leaky_relu", builder, x, alpha)


@register_operator("Swish")
def emit_swish(builder: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    if alpha == 1:
        return _emit_activation("silu", builder, x)
    gate = allocate_like(builder, x)
    with write_in_core_dtype(builder, gate) as result:
        builder.compute(Formula.MULTIPLY, x, np.array(alpha), activation=parse_activation("sigmoid"), out=result)
    return emit_binary(np.multiply, builder, x, gate)


@register_operator("HardSigmoid")
def emit_hard_sigmoid(builder: Builder, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return _emit_activation("hardsigmoid", builder, x, alpha, beta)


@register_operator("Gelu")
def emit_gelu(builder: Builder, x: Value, *, approximate: str = "none") -> Value:
    if approximate not in ("none", "tanh"):
        raise ValueError(f"approximate is {approximate!r}, expected 'none' or 'tanh'")
    return _emit_activation("gelu" if approximate == "none" else "gelu_tanh", builder, x)


@register_operator("Elu")
def emit_elu(builder: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return _emit_activation("elu", builder, x, alpha)


@register_operator("Selu")
def emit_selu(
    builder: Builder, x: Value, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Value:
    out = emit_elu(builder, x, alpha=alpha)
    call_ufunc(builder, np.multiply, out, np.array(gamma, x.dtype), out=out)
    return out


@register_operator("Celu")
def emit_celu(builder: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    out = allocate_output_like(builder, x)
    return builder.call_and_store(out, lambda x: np.where(x > 0, x, alpha * np.expm1(x / alpha)), x)


@register_operator("Softplus")
def emit_softplus(builder: Builder, x: Value) -> Value:
    return emit_binary(np.logaddexp, builder, x, np.zeros((), x.dtype))


@register_operator("Softsign")
def emit_softsign(builder: Builder, x: Value) -> Value:
    divisor = allocate_like(builder, x)
    builder.call_numpy(np.absolute, x, out=divisor)
    builder.call_numpy(np.add, divisor, 1, out=divisor)
    return emit_binary(np.divide, builder, x, divisor)


@register_operator("ThresholdedRelu")
def emit_thresholded_relu(builder: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return builder.call_and_store(allocate_output_like(builder, x), lambda x: np.where(x > alpha, x, 0), x)


@register_operator("Dropout", static_inputs=(1, 2))
def emit_dropout(
    builder: Builder, x: Value, ratio: Array | None = None, training: Array | None = None, *, seed: int | None = None
) -> tuple[Value, Value]:
    drop_probability = 0.5 if ratio is None else ratio.item()
    if training is None or not training.item() or not drop_probability:
        return x, np.broadcast_to(True, x.shape)

    def sample_mask() -> Array:
        return np.random.RandomState(seed).random_sample(x.shape) >= drop_probability

    mask = builder.call_and_store(builder.allocate(x.shape, bool), sample_mask)
    out = emit_binary(np.multiply, builder, x, mask)
    builder.call_numpy(np.divide, out, 1 - drop_probability, out=out)
    return out, mask
