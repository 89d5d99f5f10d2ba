"""Plans a dense layer as a 1×1 convolution whose pixels are the rows of `x`."""

from pyconv._planning import conv, tensor, validation
from pyconv._planning.tensor import BATCH, CHANNELS, TENSOR_RANK
from pyconv._pyconv import ConvPlan, PlanCache
from pyconv.typing import Array, Precision

WEIGHT_AXES = (BATCH, CHANNELS)


def check_weight_and_bias(weight: Array, bias: Array | None) -> None:
    if weight.ndim != 2:
        raise ValueError(f"weight has shape {weight.shape}, expected (out, in)")
    conv.check_bias(bias, tensor.get_tensor_sizes("weight", weight.shape, WEIGHT_AXES)[0])


def get_input_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The leading axes are spatial. The batch takes an empty one, as no other tensor axis may, or the first of four."""
    leading_count = len(shape) - 1
    if 0 not in shape and len(shape) < TENSOR_RANK:
        return (*tensor.get_spatial_axes(leading_count), CHANNELS)
    leading_axes = list(tensor.get_spatial_axes(leading_count - 1))
    leading_axes.insert(shape.index(0) if 0 in shape else 0, BATCH)
    return (*leading_axes, CHANNELS)


def plan_dense(
    x: Array,
    weight: Array,
    bias: Array | None,
    out: Array | None,
    precision: Precision,
    caches_weights: bool = False,
) -> ConvPlan:
    check_weight_and_bias(weight, bias)
    if x.shape[-1:] != weight.shape[1:]:
        raise ValueError(f"weight expects {weight.shape[1]} features on the last axis, x has shape {x.shape}")
    if x.ndim > TENSOR_RANK:
        raise ValueError(f"x has {x.ndim} axes, expected at most {TENSOR_RANK}")
    axes = get_input_axes(x.shape)
    tensor.get_tensor_sizes("x", x.shape, axes)  # validates the shape
    dtype = conv.get_result_dtype(x, weight)
    y = tensor.describe_c_contiguous(axes, (*x.shape[:-1], len(weight)), dtype)
    validation.check_out(out, y)
    return ConvPlan(
        x=tensor.describe_c_contiguous(axes, x.shape, dtype),
        weight=conv.describe_weight(weight, WEIGHT_AXES, dtype),
        y=y,
        sample_x=x,
        sample_weight=weight,
        precision=validation.parse_precision(precision),
        caches_weights=caches_weights,
    )


get_dense_plan = PlanCache(plan_dense, array_count=4)
