"""Plans for max, average and adaptive pooling, and for their gradients.

PyTorch lowers 1-D pooling to 2-D pooling, except for max pooling that needs no gradient.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from pyconv._planning.pool import AVERAGE, MAX, SUM, plan_adaptive_pool, plan_pool
from pyconv._pyconv import PoolPlan
from pyconv.torch._operator import (
    EMPTY_AXIS,
    Operator,
    Plan,
    UnsupportedCallError,
    expand_per_axis,
    require_shape_and_dtype,
    require_valid,
    validate_with_pytorch,
)
from pyconv.torch._tensors import TensorLayout, make_placeholder
from pyconv.typing import Array, Layout

_LAYOUT_NAMES: dict[int, Layout] = {1: "NCW", 2: "NCHW", 3: "NCDHW"}
_CPU_KEYS = torch.DispatchKeySet(torch.DispatchKey.CPU)


class _Layouts(NamedTuple):
    grad_input: TensorLayout
    output: TensorLayout
    indices: TensorLayout


class _Pooling(NamedTuple):
    plan: PoolPlan
    layouts: _Layouts
    divisor: int | None = None  # Divides the plan's results.


# Takes the rank, then the arguments of the forward ATen operator.
type _Describer = Callable[..., _Pooling]


def _predict_layouts(x: torch.Tensor, args: Sequence[object], *, rank: int, operator_name: str) -> _Layouts:
    """`args` are the arguments of `aten::{operator_name}` after `x`."""
    require_valid(x.dim() in (rank + 1, rank + 2))
    is_batched = x.dim() == rank + 2

    # On an empty batch, PyTorch's kernel validates the arguments and returns the output shape at no cost.
    kernel = getattr(torch.ops.aten, operator_name).default.redispatch
    empty_result = validate_with_pytorch(kernel, _CPU_KEYS, x.new_empty((0, *x.shape[-rank - 1 :])), *args)
    sample_shape = (empty_result[0] if isinstance(empty_result, tuple) else empty_result).shape[1:]
    if 0 in sample_shape:
        raise UnsupportedCallError(EMPTY_AXIS)

    # In 3-D only max pooling preserves channels-last, and it rejects that format for an unbatched volume.
    channels_last = (rank == 2 or operator_name.startswith("max_pool")) and TensorLayout.from_tensor(
        x
    ).suggests_channels_last()
    require_valid(is_batched or not channels_last)
    output_shape = (x.shape[0], *sample_shape) if is_batched else sample_shape
    output = TensorLayout.make_contiguous(output_shape, x.dtype, channels_last=channels_last)
    if operator_name.startswith("max_pool3d") and _is_channels_last_volume(x):
        output = _make_channels_last_volume(output)
    return _Layouts(
        grad_input=TensorLayout.make_contiguous(x.shape, x.dtype, channels_last=channels_last),
        output=output,
        indices=TensorLayout(output_shape, output.strides, torch.int64),
    )


def _is_channels_last_volume(tensor: torch.Tensor) -> bool:
    """PyTorch's 3-D max pooling computes such an unbatched `x` or `dy` as a channels-last batch of one."""
    return tensor.dim() == 4 and not tensor.is_contiguous() and tensor.permute(1, 2, 3, 0).is_contiguous()


def _make_channels_last_volume(volume: TensorLayout) -> TensorLayout:
    batch = TensorLayout.make_contiguous((1, *volume.shape), volume.dtype, channels_last=True)
    return TensorLayout(volume.shape, batch.strides[1:], volume.dtype)


def _expand_window_options(
    rank: int, kernel_size: Sequence[int], stride: Sequence[int], *others: Sequence[int]
) -> list[tuple[int, ...]]:
    """An empty `stride` means `kernel_size`."""
    return [expand_per_axis(values, rank) for values in (kernel_size, stride or kernel_size, *others)]


def _describe_max_pool(rank: int, x: torch.Tensor, *args: Any) -> _Pooling:
    *window_options, ceil_mode = args
    operator_name = "max_pool1d" if rank == 1 else f"max_pool{rank}d_with_indices"
    layouts = _predict_layouts(x, args, rank=rank, operator_name=operator_name)
    kernel_size, stride, padding, dilation = _expand_window_options(rank, *window_options)
    options = (kernel_size, stride, padding, dilation, ceil_mode, _LAYOUT_NAMES[rank])
    return _Pooling(plan_pool(make_placeholder(x), None, None, rank, MAX, options), layouts)


def _describe_avg_pool(rank: int, x: torch.Tensor, *args: Any) -> _Pooling:
    *window_options, ceil_mode, count_include_pad, divisor_override = args
    layouts = _predict_layouts(x, args, rank=rank, operator_name=f"avg_pool{rank}d")
    kernel_size, stride, padding = _expand_window_options(rank, *window_options)
    options = (kernel_size, stride, padding, 1, ceil_mode, _LAYOUT_NAMES[rank])
    # Scaling a mean would round twice, and a sum of integers must be exact.
    reduction = AVERAGE if divisor_override is None else SUM
    plan = plan_pool(make_placeholder(x), None, None, rank, reduction, options, count_include_pad)
    return _Pooling(plan, layouts, divisor_override)


def _describe_adaptive_pool(
    operator_name: str, reduction: int, rank: int, x: torch.Tensor, output_size: Sequence[int]
) -> _Pooling:
    layouts = _predict_layouts(x, [output_size], rank=rank, operator_name=operator_name.format(rank))
    options = (tuple(output_size), _LAYOUT_NAMES[rank])
    return _Pooling(plan_adaptive_pool(make_placeholder(x), None, None, rank, reduction, options), layouts)


_describe_adaptive_max_pool = partial(_describe_adaptive_pool, "adaptive_max_pool{}d", MAX)
describe_adaptive_avg_pool = partial(_describe_adaptive_pool, "_adaptive_avg_pool{}d", AVERAGE)


def _bind_divisor(method: Callable[..., Any], divisor: int | None) -> Callable[..., object]:
    def run_and_divide(*arguments: Array | None) -> None:
        out = method(*arguments)
        out /= divisor

    return method if divisor is None else run_and_divide


def _plan_forward(describe: _Describer, rank: int, x: torch.Tensor, *args: Any) -> Plan:
    plan, layouts, divisor = describe(rank, x, *args)
    return Plan(_bind_divisor(plan.forward, divisor), [x, layouts.output], [layouts.output])


def _plan_forward_with_indices(describe: _Describer, rank: int, x: torch.Tensor, *args: Any) -> Plan:
    plan, layouts, _ = describe(rank, x, *args)
    return Plan(plan.forward, [x, layouts.output, True, layouts.indices], [layouts.output, layouts.indices])


def _plan_backward(describe: _Describer, rank: int, dy: torch.Tensor, *args: Any) -> Plan:
    plan, layouts, divisor = describe(rank, *args)
    require_shape_and_dtype(dy, layouts.output)
    return Plan(_bind_divisor(plan.grad, divisor), [dy, None, layouts.grad_input], [layouts.grad_input])


def _plan_backward_with_indices(describe: _Describer, rank: int, dy: torch.Tensor, *args: Any) -> Plan:
    *forward_args, indices = args
    plan, layouts, _ = describe(rank, *forward_args)
    require_shape_and_dtype(dy, layouts.output)
    require_shape_and_dtype(indices, layouts.indices)
    grad_input = layouts.grad_input
    if describe is _describe_max_pool and rank == 3 and _is_channels_last_volume(dy):
        grad_input = _make_channels_last_volume(grad_input)
    return Plan(plan.grad, [dy, indices, grad_input], [grad_input])


# The adaptive backward operators have no `output_size` argument; it follows from the shape of `dy`.


def _plan_adaptive_max_backward(rank: int, dy: torch.Tensor, x: torch.Tensor, indices: torch.Tensor) -> Plan:
    return _plan_backward_with_indices(_describe_adaptive_max_pool, rank, dy, x, dy.shape[-rank:], indices)


def _plan_adaptive_avg_backward(rank: int, dy: torch.Tensor, x: torch.Tensor) -> Plan:
    return _plan_backward(describe_adaptive_avg_pool, rank, dy, x, dy.shape[-rank:])


_PLANNERS: dict[str, Callable[..., Plan]] = {
    "max_pool{}d_with_indices": partial(_plan_forward_with_indices, _describe_max_pool),
    "max_pool{}d_with_indices_backward": partial(_plan_backward_with_indices, _describe_max_pool),
    "avg_pool{}d": partial(_plan_forward, _describe_avg_pool),
    "avg_pool{}d_backward": partial(_plan_backward, _describe_avg_pool),
    "adaptive_max_pool{}d": partial(_plan_forward_with_indices, _describe_adaptive_max_pool),
    "adaptive_max_pool{}d_backward": _plan_adaptive_max_backward,
    "_adaptive_avg_pool{}d": partial(_plan_forward, describe_adaptive_avg_pool),
    "_adaptive_avg_pool{}d_backward": _plan_adaptive_avg_backward,
}
OPERATORS = [
    Operator(name.format(rank), partial(planner, rank)) for name, planner in _PLANNERS.items() for rank in (2, 3)
]
MAX_POOL_WITHOUT_INDICES = [
    Operator(f"max_pool{rank}d", partial(_plan_forward, _describe_max_pool, rank)) for rank in (1, 2, 3)
]
