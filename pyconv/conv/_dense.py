"""Dense layers."""

from numpy.typing import ArrayLike

from pyconv._planning.activation import parse_activation
from pyconv._planning.dense import get_dense_plan
from pyconv._pyconv import as_array
from pyconv.typing import Activation, Array, Precision


def dense(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    activation: Activation | None = None,
    precision: Precision = "highest",
    out: Array | None = None,
) -> Array:
    """Computes `activation(x @ weight.T + bias)`.

    Args:
        x: Shape `(..., in)`, with at most 5 axes.
        weight: Shape `(out, in)`.
        bias: Shape `(out,)`.
        activation: None, "relu", "relu6", "leaky_relu", "elu", "sigmoid", "hardsigmoid", "tanh", "silu", "hardswish",
            "gelu", "gelu_tanh" or "mish"; or ("leaky_relu", slope) with one slope or one per output channel,
            ("elu", alpha), ("clip", low, high) or ("hardsigmoid", alpha, beta).
        precision: "highest", or "high" to allow float32 about TF32's accuracy where that is faster.
        out: An array of the result's shape and dtype to write to.

    Example:
        >>> pyconv.dense([2, 3], [[1, 1], [1, -1]], [10, 20])
        array([15., 19.])
    """
    x = as_array(x, "x")
    weight = as_array(weight, "weight")
    bias = None if bias is None else as_array(bias, "bias")
    plan = get_dense_plan(x, weight, bias, out, precision)
    return plan.forward(x, weight, bias, None, out, None, parse_activation(activation))
