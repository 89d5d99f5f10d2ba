"""Plans for batch norm and its gradient. The strides of the results follow ATen's Normalization.cpp."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pyconv._pyconv import TorchOperand, compute_batch_norm, compute_batch_norm_gradient
from pyconv.torch._operator import (
    Operator,
    Plan,
    UnsupportedCallError,
    View,
    require_shape_and_dtype,
    require_valid,
    select_outputs,
)
from pyconv.torch._tensors import TensorLayout

_CHANNELS_LAST_FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}
_CUDNN_RESERVE = TensorLayout([0], [1], torch.uint8)


def _plan_forward(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    is_training: bool,
    momentum: TorchOperand,
    epsilon: TorchOperand,
    *,
    returns_statistics: bool = True,
) -> Plan:
    parameters = [tensor for tensor in (weight, bias, running_mean, running_variance) if tensor is not None]
    _validate_operands(x, parameters)
    require_valid((running_mean is None) == (running_variance is None))
    require_valid(is_training or running_mean is not None)
    is_dense = _is_dense(x) and all(tensor.is_contiguous() for tensor in parameters)
    channels_last = _is_result_channels_last(x, is_dense=is_dense)
    y = TensorLayout.make_contiguous(x.shape, x.dtype, channels_last=channels_last)
    saved_statistics = [TensorLayout([x.shape[1] if is_training else 0], [1], x.dtype) for _ in range(2)]
    arguments = [
        _view_images(x, channels_last),
        weight,
        bias,
        *(_view_for_update(tensor) if is_training else tensor for tensor in (running_mean, running_variance)),
        _view_images(y, channels_last),
        *(saved_statistics if is_training and returns_statistics else (None, None)),
        is_training,
        momentum,
        epsilon,
    ]
    return Plan(compute_batch_norm, arguments, [y, *saved_statistics] if returns_statistics else [y])


def _plan_result_only(*args: Any) -> Plan:
    *forward_args, _is_cudnn_enabled = args
    return _plan_forward(*forward_args, returns_statistics=False)


def _plan_forward_without_statistics(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, is_training: bool, *options: TorchOperand
) -> Plan:
    return _plan_forward(x, weight, bias, None, None, is_training, *options)


def _plan_forward_with_reserve(is_training: bool, *args: Any) -> Plan:
    x, weight, bias, running_mean, running_variance, *options = args
    plan = _plan_forward(x, weight, bias, running_mean, running_variance, is_training, *options)
    return plan._replace(output_layouts=[*plan.output_layouts, _CUDNN_RESERVE])


def _plan_backward(
    dy: Tensor,
    x: Tensor,
    weight: Tensor | None,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    mean: Tensor | None,
    inverse_deviation: Tensor | None,
    is_training: bool,
    epsilon: TorchOperand,
    output_mask: Sequence[bool],
    _reserve: Tensor | None = None,
) -> Plan:
    statistics = [None, None, mean, inverse_deviation] if is_training else [running_mean, running_variance, None, None]
    defined_statistics = [tensor for tensor in statistics if tensor is not None]
    require_valid(len(defined_statistics) == 2 and dy.shape == x.shape and dy.dtype == x.dtype)
    _validate_operands(x, defined_statistics if weight is None else [weight, *defined_statistics])
    is_dense = _is_dense(x) and _is_dense(dy) and _suggests_channels_last(x) == _suggests_channels_last(dy)
    channels_last = _is_result_channels_last(x, is_dense=is_dense)
    layouts = [
        TensorLayout.make_contiguous(x.shape, x.dtype, channels_last=channels_last),
        *(TensorLayout([x.shape[1]], [1], x.dtype) for _ in range(2)),
    ]
    dx, *parameter_gradients = outputs = select_outputs(layouts, output_mask)
    arguments = [
        _view_images(dy, channels_last),
        _view_images(x, channels_last),
        weight,
        *statistics,
        dx and _view_images(dx, channels_last),
        *parameter_gradients,
        is_training,
        epsilon,
    ]
    return Plan(compute_batch_norm_gradient, arguments, outputs)


def _validate_operands(x: Tensor, parameters: Sequence[Tensor]) -> None:
    require_valid(x.dim() >= 2)
    if not x.numel():  # `torch.batch_norm` returns earlier, so only a direct call of the operator gets here.
        raise UnsupportedCallError("an empty tensor")
    for tensor in parameters:
        require_shape_and_dtype(tensor, TensorLayout([x.shape[1]], [1], x.dtype))


def _is_dense(tensor: Tensor) -> bool:
    """Whether it is contiguous in any memory format."""
    memory_format = _CHANNELS_LAST_FORMATS.get(tensor.dim(), torch.contiguous_format)
    return tensor.is_contiguous() or tensor.is_contiguous(memory_format=memory_format)


def _suggests_channels_last(tensor: Tensor) -> bool:
    return TensorLayout.from_tensor(tensor).suggests_channels_last()


def _is_result_channels_last(x: Tensor, *, is_dense: bool) -> bool:
    """`is_dense` selects PyTorch's vectorized kernel, which resolves ambiguous strides differently."""
    return not x.is_contiguous() if is_dense else _suggests_channels_last(x)


def _view_images(source: Tensor | TensorLayout, channels_last: bool) -> View:
    """A view of shape (N, C, pixels). An input in another memory format is converted first."""
    shape = (*source.shape[:2], math.prod(source.shape[2:]))
    layout = TensorLayout.make_contiguous(shape, source.dtype, channels_last=channels_last)
    memory_format = _CHANNELS_LAST_FORMATS[len(source.shape)] if channels_last else torch.contiguous_format
    if isinstance(source, TensorLayout) or source.is_contiguous(memory_format=memory_format):
        return View(source, layout)
    return View(source, layout, memory_format)


def _view_for_update(statistic: Tensor | None) -> View | None:
    if statistic is None:
        return None
    require_valid(statistic.stride(0) > 0 or len(statistic) == 1)
    return View(statistic, TensorLayout.from_tensor(statistic), is_updated=True)


# `_native_batch_norm_legit_no_training` and the functional variants call one of these.
OPERATORS = [
    Operator("native_batch_norm", _plan_forward, stats_name="batch_norm"),
    Operator("_native_batch_norm_legit", _plan_forward, stats_name="batch_norm"),
    Operator("_native_batch_norm_legit.no_stats", _plan_forward_without_statistics, stats_name="batch_norm"),
    Operator("_batch_norm_with_update", partial(_plan_forward_with_reserve, True), stats_name="batch_norm"),
    Operator("_batch_norm_no_update", partial(_plan_forward_with_reserve, False), stats_name="batch_norm"),
    Operator("native_batch_norm_backward", _plan_backward, stats_name="batch_norm_backward"),
    Operator("batch_norm_backward", _plan_backward),
]
WITHOUT_SAVED_STATISTICS = Operator("batch_norm", _plan_result_only)
