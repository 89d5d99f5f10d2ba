"""Filters and convolutions of arrays whose tensor axes are known, with a fraction of the general planners' work."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pyconv._planning.filter import FilterKind
from pyconv._planning.geometry import split_padding
from pyconv._planning.tensor import BATCH, CHANNELS, describe_c_contiguous, get_spatial_axes
from pyconv._planning.validation import ALGORITHMS, PADDING_MODES
from pyconv._pyconv import ConvPlan, FilterPlan, PlanCache, TensorDescriptor
from pyconv.scipy._plans import CorrelateFunction
from pyconv.typing import Algorithm, Array, PaddingMode

_get_conv_plan: PlanCache[ConvPlan] = PlanCache(lambda x, weight, y, create: create(x, weight, y), array_count=3)


@functools.cache
def describe_axes(order: Sequence[int], axes: Sequence[int], dtype: np.dtype[Any]) -> TensorDescriptor:
    """For a filter along `axes`. Of at most two other axes, the later one in `order` holds the channels."""
    tensor_axes = dict(zip(axes, get_spatial_axes(len(axes)), strict=True))
    tensor_axes.update(zip([axis for axis in reversed(order) if axis not in axes], (CHANNELS, BATCH), strict=False))
    return describe_c_contiguous(tuple(tensor_axes[axis] for axis in sorted(order)), (0,) * len(order), dtype)


def create_filter(
    descriptor: TensorDescriptor,
    sizes: Sequence[int],
    padding: Sequence[tuple[int, int]],
    padding_mode: PaddingMode,
    kind: FilterKind,
) -> Callable[..., Array]:
    """Returns `FilterPlan.forward` for images of any size."""
    windows = [(size, 1, 1, *padding[axis]) for axis, size in enumerate(sizes)]  # Faster to create than a `Window`.
    mode_index = PADDING_MODES.index(padding_mode)
    return FilterPlan(x=descriptor, y=descriptor, windows=windows, padding_mode=mode_index, kind=kind).forward


@functools.cache
def plan_tensor_conv(
    image_axes: tuple[int, ...],
    weight_axes: tuple[int, ...],
    padding_mode: PaddingMode = "zeros",
    algorithm: Algorithm = "auto",
    *,
    extra_before: bool = True,
) -> CorrelateFunction:
    """For real arrays of any shapes, from which the padding follows. `extra_before` locates its odd element.

    If the weight has neither a filter nor a channel axis, the channels share it.
    """
    spatial_axes = sorted(set(weight_axes) - {BATCH, CHANNELS})
    axis_pairs = [(image_axes.index(axis), weight_axes.index(axis)) for axis in spatial_axes]
    is_shared = len(weight_axes) == len(spatial_axes)
    mode_index = PADDING_MODES.index(padding_mode)
    algorithm_index = ALGORITHMS.index(algorithm)

    @functools.lru_cache
    def describe_operands(dtype: np.dtype[Any], broadcast_count: int) -> tuple[TensorDescriptor, TensorDescriptor]:
        """A descriptor needs its shape only to allocate, and every call has an output."""
        return (
            describe_c_contiguous(image_axes, (0,) * len(image_axes), dtype),
            describe_c_contiguous(weight_axes, (0,) * len(weight_axes), dtype, broadcast_count=broadcast_count),
        )

    def create_plan(x: Array, weight: Array, y: Array) -> ConvPlan:
        groups = x.shape[image_axes.index(CHANNELS)] if CHANNELS in image_axes else 1
        if CHANNELS in weight_axes:
            groups //= weight.shape[weight_axes.index(CHANNELS)]
        windows = []
        for axis, weight_axis in axis_pairs:
            size = weight.shape[weight_axis]
            padding = split_padding(y.shape[axis] - x.shape[axis] + size - 1, extra_before=extra_before)
            windows.append((size, 1, 1, *padding))
        descriptor, weight_descriptor = describe_operands(y.dtype, groups if is_shared else 1)
        return ConvPlan(
            x=descriptor,
            weight=weight_descriptor,
            y=descriptor,
            sample_x=x,
            sample_weight=weight,
            windows=windows,
            groups=groups,
            padding_mode=mode_index,
            algorithm=algorithm_index,
        )

    return lambda x, weight, y: _get_conv_plan(x, weight, y, create_plan).forward(x, weight, None, None, y)
