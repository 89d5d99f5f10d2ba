"""The composite operators of adaptive average pooling.

PyTorch decomposes global pooling into a mean, whose result strides and autograd behavior are kept here, and any other
output size into `_adaptive_avg_pool2d` or `3d`.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from pyconv.torch._operator import SUPPORTED_DTYPES, Operator, Plan, require_valid
from pyconv.torch._pool import describe_adaptive_avg_pool
from pyconv.torch._tensors import TensorLayout

# Takes the input and the output size of `aten::adaptive_avg_pool2d` or `3d`, and runs below autograd.
type PoolFunction = Callable[[torch.Tensor, list[int]], torch.Tensor]

WINDOWED_FUNCTIONS = {2: torch._adaptive_avg_pool2d, 3: torch._adaptive_avg_pool3d}
_BACKWARD_OPERATORS = {
    2: torch.ops.aten._adaptive_avg_pool2d_backward.default,
    3: torch.ops.aten._adaptive_avg_pool3d_backward.default,
}


def is_windowed(output_size: Sequence[int], rank: int) -> bool:
    """Whether `output_size` is valid, and has more than one pixel."""
    return len(output_size) == rank and min(output_size) > 0 and max(output_size) > 1


def is_supported_global(x: torch.Tensor, output_size: Sequence[int], rank: int) -> bool:
    is_image = x.dim() - rank in (1, 2) and 0 not in x.shape[-rank - 1 :]
    return output_size == [1] * rank and x.dtype in SUPPORTED_DTYPES and is_image


def _plan_average(rank: int, x: torch.Tensor, output_size: Sequence[int]) -> Plan:
    is_global = is_supported_global(x, output_size, rank)
    require_valid(is_global or is_windowed(output_size, rank))
    plan, layouts, _ = describe_adaptive_avg_pool(rank, x, output_size)
    y = layouts.output
    # The 3-D operator ignores the memory format, but PyTorch's global pooling does not.
    if is_global and rank == 3 and x.dim() == 5 and TensorLayout.from_tensor(x).suggests_channels_last():
        y = TensorLayout.make_contiguous(y.shape, y.dtype, channels_last=True)
    return Plan(plan.forward, [x, y], [y])


OPERATORS = {rank: Operator(f"adaptive_avg_pool{rank}d", partial(_plan_average, rank)) for rank in (2, 3)}


class GlobalAveragePool(torch.autograd.Function):
    """Saves no tensor, unlike the derivative of adaptive pooling, so `x` may later be updated in place or freed."""

    @staticmethod
    def forward(context: Any, x: torch.Tensor, rank: int, pool: PoolFunction) -> torch.Tensor:
        context.rank = rank
        context.shape = x.shape
        context.strides = x.stride()
        return pool(x, [1] * rank)

    @staticmethod
    def backward(context: Any, dy: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        with torch._C.DisableTorchFunction():
            # The operator uses only the shape and the memory format of its input.
            placeholder = torch.empty_strided(context.shape, context.strides, dtype=dy.dtype, device="cpu")
            return _BACKWARD_OPERATORS[context.rank](dy, placeholder), None, None
