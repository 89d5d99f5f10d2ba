"""Plans for convolutions and transposed convolutions of every rank, and for their gradients."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch

from pyconv._planning.backward import ChannelSums
from pyconv._planning.conv import ConvOptions, plan_conv
from pyconv._planning.conv_transpose import plan_conv_transpose
from pyconv._planning.geometry import Window
from pyconv._planning.pool import SUM
from pyconv._planning.tensor import describe_c_contiguous
from pyconv._pyconv import ConvPlan, PoolPlan, TensorDescriptor
from pyconv.torch._conv_layouts import AtenOptions, ResultLayouts, predict_layouts, select_backend
from pyconv.torch._operator import (
    EMPTY_AXIS,
    Operator,
    Plan,
    UnsupportedCallError,
    View,
    expand_per_axis,
    require_shape_and_dtype,
    require_valid,
    select_outputs,
)
from pyconv.torch._tensors import TensorLayout, make_placeholder
from pyconv.typing import Algorithm, Array, Precision

_DEPTH = 2  # The tensor axis.
_MAX_POOLED_BATCH_SIZE = 2**14  # Elements. Pooling a batch as a volume saves the overhead of a NumPy reduction.


class _Convolution(NamedTuple):
    plan: ConvPlan  # A transposed convolution is its input gradient.
    layouts: ResultLayouts


def _plan_forward(
    algorithm: Algorithm,
    precision: Precision,
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    *args: Any,
) -> Plan:
    aten_options = AtenOptions(*args[: len(AtenOptions._fields)])  # `_convolution` adds four flags for cuDNN.
    plan, layouts = _describe_convolution(x, weight, bias, aten_options, algorithm, precision)
    convolve = plan.grad_input if aten_options.transposed else plan.forward
    return Plan(convolve, [x, weight, bias, None, layouts.output], [layouts.output])


def _plan_backward(
    algorithm: Algorithm, dy: torch.Tensor, x: torch.Tensor, weight: torch.Tensor, _bias_shape: object, *args: Any
) -> Plan:
    *option_values, output_mask = args
    aten_options = AtenOptions(*option_values)
    plan, layouts = _describe_convolution(x, weight, None, aten_options, algorithm, "highest")
    require_shape_and_dtype(dy, layouts.output)
    transposed = aten_options.transposed
    compute_input_gradient = plan.forward if transposed else plan.grad_input
    sum_channels = _plan_bias_gradient(plan.x if transposed else plan.y)

    def run_backward(dy: Array, x: Array, weight: Array, dx: Array | None, dw: Array | None, db: Array | None) -> None:
        if dx is not None:
            compute_input_gradient(dy, weight, None, None, dx)
        if dw is not None and transposed:
            plan.grad_weight(x, dy, dw)
        elif dw is not None:
            plan.grad_weight(dy, x, dw)
        if db is not None:
            sum_channels(dy, db)

    grad_bias = TensorLayout.make_contiguous([dy.shape[1]], x.dtype, channels_last=False)
    outputs = select_outputs([layouts.grad_input, layouts.grad_weight, grad_bias], output_mask)
    dx, dw, db = outputs
    sums_layout = TensorLayout.make_contiguous(_get_sums_shape(dy.shape), x.dtype, channels_last=False)
    return Plan(run_backward, [dy, x, weight, dx, dw, db and View(db, sums_layout)], outputs)


def _plan_bias_gradient(y: TensorDescriptor) -> Callable[[Array, Array], object]:
    """The function takes the gradient of `y`, and an output of `_get_sums_shape`."""
    if _DEPTH in y.axes or not 0 < math.prod(y.shape) <= _MAX_POOLED_BATCH_SIZE:
        channel_sums = ChannelSums(y)
        return lambda dy, db: np.copyto(db.reshape(-1), channel_sums.compute(dy))
    axes = (_DEPTH, *y.axes[1:])
    volume, sums = (describe_c_contiguous(axes, shape, y.dtype) for shape in (y.shape, _get_sums_shape(y.shape)))
    return PoolPlan(x=volume, y=sums, indices=sums, reduction=SUM).forward


def _get_sums_shape(shape: Sequence[int]) -> tuple[int, ...]:
    return (1, shape[1], *[1] * (len(shape) - 2))


def _describe_convolution(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    aten_options: AtenOptions,
    algorithm: Algorithm,
    precision: Precision,
) -> _Convolution:
    rank = weight.dim() - 2
    groups = aten_options.groups
    require_valid(1 <= rank <= 3 and x.dim() == weight.dim() and groups > 0)
    require_valid(weight.dtype == x.dtype and (bias is None or bias.dtype == x.dtype))
    if 0 in x.shape[1:] or 0 in weight.shape:
        raise UnsupportedCallError(EMPTY_AXIS)
    stride = expand_per_axis(aten_options.stride, rank)
    padding = expand_per_axis(aten_options.padding, rank)
    dilation = expand_per_axis(aten_options.dilation, rank)
    output_padding = expand_per_axis(aten_options.output_padding, rank)
    expanded = aten_options._replace(stride=stride, padding=padding, dilation=dilation, output_padding=output_padding)
    backend = select_backend(x, weight, bias, expanded)

    windows = list(map(Window, weight.shape[2:], stride, dilation, padding, padding, strict=True))
    if aten_options.transposed:
        output_sizes = []
        for window, size, extra in zip(windows, x.shape[2:], output_padding, strict=True):
            require_valid(extra < max(window.stride, window.dilation))
            output_sizes.append(window.get_transposed_output_size(size, output_padding=extra))
        channel_count = weight.shape[1] * groups
    else:
        output_sizes = list(map(Window.get_output_size, windows, x.shape[2:], strict=True))
        channel_count = weight.shape[0]
    require_valid(min(output_sizes) > 0)
    output_shape = (x.shape[0], channel_count, *output_sizes)
    layouts = predict_layouts(x, weight, output_shape, backend=backend, options=expanded)
    operands = (make_placeholder(x), make_placeholder(weight), None if bias is None else make_placeholder(bias))

    def create_plan(algorithm: Algorithm) -> ConvPlan:
        if aten_options.transposed:
            transpose_options = (stride, padding, output_padding, groups, dilation, None, algorithm, precision)
            return plan_conv_transpose(*operands, None, None, rank, transpose_options)
        options: ConvOptions = (stride, padding, dilation, groups, "zeros", None, algorithm, precision, None)
        return plan_conv(*operands, None, None, rank, options)

    try:
        return _Convolution(create_plan(algorithm), layouts)
    except ValueError:  # `algorithm` does not apply to this layer. Any other invalid argument raises again.
        if algorithm == "auto":
            raise
        return _Convolution(create_plan("direct"), layouts)


@cache
def get_operators(algorithm: Algorithm, precision: Precision) -> list[Operator]:
    plan_forward = partial(_plan_forward, algorithm, precision)
    settings = (torch._C._get_mkldnn_enabled, torch._C._get_nnpack_enabled)  # They affect the memory format.
    return [
        # The tracer is suspended below every operator that it records. It skips this one to record the next.
        Operator("convolution", plan_forward, settings=(*settings, torch._C._is_tracing)),
        Operator("_convolution", plan_forward, settings=settings),
        Operator("convolution_backward", partial(_plan_backward, algorithm), settings=settings),
    ]
