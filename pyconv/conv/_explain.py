"""Reports the plan of a convolution without running it."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from pyconv._planning import tensor, validation
from pyconv._planning.activation import parse_activation
from pyconv._planning.conv import plan_conv
from pyconv.typing import Activation, Algorithm, Array, Layout, Padding, PaddingMode, PerAxis, Precision


class Explanation(NamedTuple):
    """`multiplications` counts those of the definition, whatever `algorithm` saves. `scratch_bytes` is per thread."""

    output_shape: tuple[int, ...]
    multiplications: int
    algorithm: Algorithm
    scratch_bytes: int
    method: str

    def __str__(self) -> str:
        return (
            f"output shape     {self.output_shape}\n"
            f"multiplications  {self.multiplications:,}\n"
            f"algorithm        {self.algorithm}\n"
            f"method           {self.method}\n"
            f"scratch          {self.scratch_bytes:,} bytes per thread"
        )


def _make_operand(name: str, shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    if not isinstance(shape, Iterable) or np.ndim(shape) > 1:
        raise TypeError(f"{name} has type {type(shape).__name__}, expected a shape such as (1, 3, 224, 224) or x.shape")
    sizes = [validation.parse_integer(name, size, minimum=0) for size in shape]
    return tensor.make_placeholder(sizes, dtype, order=range(len(sizes)))


def _infer_rank(weight_ndim: int, layout: Layout | None) -> int:
    """Clamped to a valid rank, so that the planner reports the invalid argument."""
    weight_rank = weight_ndim - 2 if weight_ndim > 2 else weight_ndim
    rank = len(layout) - 2 if isinstance(layout, str) else weight_rank
    return min(max(rank, 1), 3)


def explain(
    x_shape: Sequence[int],
    weight_shape: Sequence[int],
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    padding_mode: PaddingMode = "zeros",
    layout: Layout | None = None,
    activation: Activation | None = None,
    algorithm: Algorithm = "auto",
    precision: Precision = "highest",
    dtype: DTypeLike = "float32",
    prepared: bool = False,
) -> Explanation:
    """Plans a convolution of contiguous arrays without running it.

    Args:
        x_shape: The shape of `x`, as for `conv1d`, `conv2d` or `conv3d`.
        weight_shape: The shape of `weight`. One or two axes mean a 1-D or 2-D kernel without channel axes. Three mean a
            1-D convolution, unless `layout` has another rank.
        stride: The step between windows. An integer, or one per spatial axis.
        padding: "valid", "same", "full", an integer, or an integer or a `(before, after)` pair per spatial axis.
        dilation: The step between taps. An integer, or one per spatial axis.
        groups: The number of independent channel groups.
        padding_mode: "zeros", "reflect", "symmetric", "replicate" or "circular".
        layout: None, "NCW", "NCHW" or "NCDHW" for channels first; "NWC", "NHWC" or "NDHWC" for channels last.
        activation: None, "relu", "relu6", "leaky_relu", "elu", "sigmoid", "hardsigmoid", "tanh", "silu", "hardswish",
            "gelu", "gelu_tanh" or "mish"; or ("leaky_relu", slope) with one slope or one per output channel,
            ("elu", alpha), ("clip", low, high) or ("hardsigmoid", alpha, beta).
        algorithm: "auto", "direct", "im2col", "pointwise", "depthwise", "winograd" or "fft".
        precision: "highest", or "high" to allow float32 about TF32's accuracy where that is faster.
        dtype: float32 or float64.
        prepared: Whether to plan for a prepared layer instead of a function call.

    Returns:
        A named tuple of `output_shape`, `multiplications`, `algorithm`, `scratch_bytes` and `method`, which names the
        implementation within the algorithm, such as "direct_nhwc".

    Example:
        >>> plan = pyconv.explain((1, 16, 32, 32), (8, 16, 3, 3), padding="same")
        >>> plan.output_shape, plan.multiplications
        ((1, 8, 32, 32), 1179648)
    """
    dtype = validation.parse_dtype(dtype)
    x = _make_operand("x_shape", x_shape, dtype)
    weight = _make_operand("weight_shape", weight_shape, dtype)
    plan = plan_conv(
        x,
        weight,
        bias=None,
        residual=None,
        out=None,
        rank=_infer_rank(weight.ndim, layout),
        options=(stride, padding, dilation, groups, padding_mode, layout, algorithm, precision, dtype),
        caches_weights=prepared,
    )
    filter_count = tensor.get_tensor_sizes("weight_shape", weight.shape, plan.weight.axes)[0]
    parse_activation(activation).check_channel_count(filter_count)
    algorithm_index, method, scratch_bytes = plan.describe()
    reduction_size = math.prod(
        size for axis, size in zip(plan.weight.axes, weight.shape, strict=True) if axis != tensor.BATCH
    )
    return Explanation(
        output_shape=plan.y.shape,
        multiplications=math.prod(plan.y.shape) * reduction_size,
        algorithm=validation.ALGORITHMS[algorithm_index],
        scratch_bytes=scratch_bytes,
        method=method,
    )
