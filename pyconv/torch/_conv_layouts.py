"""Predicts the strides of PyTorch's own convolution results. It follows ATen's Convolution.cpp."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import torch

from pyconv.torch._operator import validate_with_pytorch
from pyconv.torch._tensors import TensorLayout

if TYPE_CHECKING:
    from torch._C import ConvBackend

# PyTorch calls these kernels once per group, and concatenates the results.
_PER_GROUP_BACKENDS = ("Slow2d", "SlowDilated2d", "SlowTranspose2d")
# These give the weight gradient the format of the weight, and not that of the other results.
_WEIGHT_FORMAT_BACKENDS = ("Slow2d", "SlowTranspose2d")


class AtenOptions(NamedTuple):
    """The arguments of `aten::convolution` after the bias."""

    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    transposed: bool
    output_padding: Sequence[int]
    groups: int


class ResultLayouts(NamedTuple):
    output: TensorLayout
    grad_input: TensorLayout
    grad_weight: TensorLayout


def select_backend(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, options: AtenOptions
) -> ConvBackend:
    """Returns the kernel that PyTorch would run. PyTorch also validates the arguments here."""
    backend: ConvBackend = validate_with_pytorch(
        torch._C._select_conv_backend, _make_1d_contiguous(x), weight, bias, *options
    )
    return backend


def predict_layouts(
    x: torch.Tensor, weight: torch.Tensor, output_shape: Sequence[int], *, backend: ConvBackend, options: AtenOptions
) -> ResultLayouts:
    is_1d = x.dim() == 3
    if is_1d:  # PyTorch runs it as a 2-D convolution of height 1.
        x = _make_1d_contiguous(x).unsqueeze(2)
        weight = weight.unsqueeze(2)
        output_shape = (*output_shape[:2], 1, output_shape[2])
    channels_last = torch._C._conv_determine_backend_memory_format(x, weight, backend) != torch.contiguous_format
    groups = options.groups if backend.name in _PER_GROUP_BACKENDS else 1

    # The kernel chooses the format again, from the converted operands of one group, whose strides may be ambiguous.
    x_channels_last, weight_channels_last = (
        channels_last and _is_group_channels_last(tensor, axis, groups) for tensor, axis in [(x, 1), (weight, 0)]
    )
    channels_last = x_channels_last or weight_channels_last
    if backend.name not in _WEIGHT_FORMAT_BACKENDS:
        weight_channels_last = channels_last

    layouts = []
    results = [(output_shape, 1, channels_last), (x.shape, 1, channels_last), (weight.shape, 0, weight_channels_last)]
    for shape, axis, is_channels_last in results:
        group_shape = _get_group_shape(shape, axis, groups)
        layout = TensorLayout.make_contiguous(group_shape, x.dtype, channels_last=is_channels_last)
        if groups > 1:
            layout = TensorLayout.make_contiguous(shape, x.dtype, channels_last=layout.suggests_channels_last())
        layouts.append(_remove_height_axis(layout) if is_1d else layout)
    return ResultLayouts(*layouts)


def _make_1d_contiguous(x: torch.Tensor) -> torch.Tensor:
    """PyTorch decides on a contiguous copy of a 1-D input, whose values do not matter."""
    return x.new_empty(x.shape) if x.dim() == 3 and not x.is_contiguous() else x


def _get_group_shape(shape: Sequence[int], axis: int, groups: int) -> tuple[int, ...]:
    return (*shape[:axis], shape[axis] // groups, *shape[axis + 1 :])


def _is_group_channels_last(tensor: torch.Tensor, axis: int, groups: int) -> bool:
    """Whether one group along `axis` suggests channels-last, after `tensor` is converted to that format."""
    layout = TensorLayout.from_tensor(tensor).to_contiguous(channels_last=True)
    if groups > 1:
        group = TensorLayout(_get_group_shape(layout.shape, axis, groups), layout.strides, layout.dtype)
        layout = group.to_contiguous(channels_last=layout.suggests_channels_last())
    return layout.suggests_channels_last()


def _remove_height_axis(layout: TensorLayout) -> TensorLayout:
    return TensorLayout(layout.shape[:2] + layout.shape[3:], layout.strides[:2] + layout.strides[3:], layout.dtype)
