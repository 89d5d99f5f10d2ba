"""Validates the `activation` option."""

import math
from typing import Any, cast

import numpy as np

from pyconv._planning import validation
from pyconv._pyconv import ActivationDescriptor, as_array
from pyconv.typing import Activation, ActivationName

# A name's index is its enumerator in pyconv.h.
ACTIVATION_KINDS = (
    None,
    "relu",
    "relu6",
    "sigmoid",
    "tanh",
    "silu",
    "leaky_relu",
    "clip",
    "hardsigmoid",
    "hardswish",
    "gelu",
    "gelu_tanh",
    "mish",
    "elu",
)
_PARAMETER_NAMES = {
    "leaky_relu": ("slope",),
    "elu": ("alpha",),
    "clip": ("low", "high"),
    "hardsigmoid": ("alpha", "beta"),
}
_DEFAULT_PARAMETERS: dict[str | None, tuple[float, ...]] = {
    "leaky_relu": (0.01,),
    "elu": (1.0,),
    "hardsigmoid": (1 / 6, 0.5),
}
_NAMES = (None, *validation.get_literal_values(ActivationName))
_NAMED_DESCRIPTORS = {
    (name, precedes_residual): ActivationDescriptor(
        ACTIVATION_KINDS.index(name), *_DEFAULT_PARAMETERS.get(name, ()), precedes_residual=precedes_residual
    )
    for name in _NAMES
    for precedes_residual in (False, True)
}


def parse_activation(activation: Activation | None, before_residual: bool = False) -> ActivationDescriptor:
    """The binding checks the number of slopes, at each run."""
    try:
        return _NAMED_DESCRIPTORS[activation, before_residual]
    except KeyError, TypeError:
        pass
    if not isinstance(before_residual, bool | np.bool_):
        raise TypeError(f"activate_before_residual is {before_residual!r}, expected True or False")
    name, *values = _check_tuple_form(activation)
    kind = ACTIVATION_KINDS.index(name)
    if name == "leaky_relu" and not np.isscalar(values[0]):
        slopes = as_array(values[0], "activation's slope")
        if slopes.ndim > 1:
            raise ValueError(f"activation's slope has shape {slopes.shape}, expected a scalar or one axis")
        if slopes.ndim:
            return ActivationDescriptor(kind, slopes=slopes, precedes_residual=before_residual)
        values = [slopes.item()]
    for parameter_name, value in zip(_PARAMETER_NAMES[name], values, strict=True):
        validation.check_real_number(f"activation's {parameter_name}", value)
        if math.isnan(value):
            raise ValueError(f"activation's {parameter_name} is nan, expected a number")
    if name == "clip" and values[0] > values[1]:
        raise ValueError(f"activation is {activation!r}, expected low <= high")
    return ActivationDescriptor(kind, *values, precedes_residual=before_residual)


def _check_tuple_form(activation: object) -> tuple[Any, ...]:
    if isinstance(activation, tuple | list) and activation and isinstance(activation[0], str):
        parameter_names = _PARAMETER_NAMES.get(activation[0])
        if parameter_names and len(activation) == 1 + len(parameter_names):
            return tuple(activation)
    forms = [*map(repr, _NAMES), *(f"({name!r}, {', '.join(names)})" for name, names in _PARAMETER_NAMES.items())]
    raise ValueError(f"activation is {activation!r}, expected one of {', '.join(forms)}")


def freeze_activation(activation: Activation | None, channel_count: int) -> Activation | None:
    """Validates an activation for that many output channels, and returns an immutable copy of built-in types."""
    descriptor = parse_activation(activation)
    if activation is None or isinstance(activation, str):
        return activation
    descriptor.check_channel_count(channel_count)
    if descriptor.slopes is not None:
        return "leaky_relu", tuple(descriptor.slopes.astype(np.float64).tolist())
    return cast("Activation", (activation[0], descriptor.alpha, descriptor.beta)[: len(activation)])
