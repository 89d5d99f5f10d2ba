"""Plans the backward pass of a convolution, a transposed convolution or a dense layer."""

import numpy as np

from pyconv._planning import tensor, validation
from pyconv._planning.pool import SUM
from pyconv._planning.tensor import BATCH, CHANNELS
from pyconv._pyconv import ConvPlan, PlanCache, PoolPlan, TensorDescriptor
from pyconv.typing import Array, GradientName, GradientNames, GradientOutputs

GRADIENT_NAMES = validation.get_literal_values(GradientName)


class ChannelSums:
    """The bias gradient for an output `y`: a global sum pooling, followed by a sum over the batch."""

    def __init__(self, y: TensorDescriptor) -> None:
        shape = tuple(size if axis in (BATCH, CHANNELS) else 1 for axis, size in zip(y.axes, y.shape, strict=True))
        sums = TensorDescriptor(axes=y.axes, shape=shape, dtype=y.dtype, order=y.order)
        self._spatial_sum_plan = PoolPlan(x=y, y=sums, indices=sums, reduction=SUM)
        self._non_channel_axes = tuple(index for index, axis in enumerate(y.axes) if axis != CHANNELS)

    def compute(self, grad_y: Array) -> Array:
        """The sums are in float64."""
        sums: Array = np.add.reduce(self._spatial_sum_plan.forward(grad_y, None), self._non_channel_axes, np.float64)
        return sums


class BackwardPlan:
    """Validates a gradient call, and records which gradients to compute and their descriptors.

    If `transposed`, the forward function was the input gradient of `plan`, so that its `x` and `y` swap roles.
    """

    def __init__(
        self,
        grad_output: Array,
        output: Array | None,
        bias: Array | None,
        residual: Array | None,
        out: GradientOutputs | None,
        plan: ConvPlan,
        transposed: bool,
        wrt: GradientNames | None,
    ) -> None:
        x, y = (plan.y, plan.x) if transposed else (plan.x, plan.y)
        validation.check_shape("grad_output", grad_output, y.shape)
        validation.check_shape("output", output, y.shape)
        requested = GRADIENT_NAMES if wrt is None else (wrt,) if isinstance(wrt, str) else tuple(wrt)
        for name in requested:
            validation.parse_choice("wrt", name, GRADIENT_NAMES)
        self.needs_x = "x" in requested
        self.needs_weight = "weight" in requested
        self.needs_bias = "bias" in requested and bias is not None
        self.needs_residual = "residual" in requested and residual is not None

        bias_shape = () if bias is None else bias.shape
        self.bias = tensor.describe_c_contiguous((CHANNELS,) * len(bias_shape), bias_shape, y.dtype)
        self.y = y
        self.channel_shape = tuple(size if axis == CHANNELS else 1 for axis, size in zip(y.axes, y.shape, strict=True))
        if out is not None:
            if not isinstance(out, tuple | list) or len(out) != 4:
                raise TypeError("out must be a tuple of four arrays or Nones, for x, weight, bias and residual")
            for index, descriptor in enumerate((x, plan.weight, self.bias, y)):
                validation.check_out(out[index], descriptor, name=f"out[{index}]")
        self.channel_sums = ChannelSums(y)


get_backward_plan = PlanCache(BackwardPlan, array_count=5)
