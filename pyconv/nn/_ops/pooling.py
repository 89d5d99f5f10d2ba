"""Pooling over windows, and over entire planes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pyconv._planning.geometry import Window
from pyconv.nn._ir.builder import Builder
from pyconv.nn._ir.tensor import Value
from pyconv.nn._ops.core import emit_core_call, get_core_function
from pyconv.nn._ops.registry import register_operator
from pyconv.nn._ops.window import OptionalInts, get_output_sizes, make_window_options, parse_windows
from pyconv.nn.graph import Array, Shape


class _PoolGeometry(NamedTuple):
    windows: list[Window]
    ceil_mode: bool
    output_shape: Shape

    @property
    def options(self) -> dict[str, Any]:
        """The arguments of pyconv's pooling functions."""
        kernel_size = tuple(window.kernel for window in self.windows)
        return {"kernel_size": kernel_size, **make_window_options(self.windows), "ceil_mode": self.ceil_mode}


def _parse_pool_attributes(
    x: Value,
    kernel_shape: Sequence[int],
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: OptionalInts = None,
    pads: OptionalInts = None,
    strides: OptionalInts = None,
) -> _PoolGeometry:
    windows = parse_windows(x.shape, kernel_shape, auto_pad=auto_pad, dilations=dilations, pads=pads, strides=strides)
    rounds_up = bool(ceil_mode) and auto_pad == "NOTSET"  # With auto_pad, ONNX's sizes do not depend on ceil_mode.
    output_shape = (*x.shape[:2], *get_output_sizes(x.shape, windows, ceil_mode=rounds_up))
    return _PoolGeometry(windows, ceil_mode=rounds_up, output_shape=output_shape)


@register_operator("MaxPool", attributes_from=_parse_pool_attributes)
def emit_max_pool(
    builder: Builder,
    x: Value,
    *,
    kernel_shape: Sequence[int],
    storage_order: int = 0,
    output_count: int = 1,
    **attributes: Any,
) -> Value | tuple[Value, Value]:
    pool = _parse_pool_attributes(x, kernel_shape, **attributes)
    if output_count == 1:
        return emit_core_call(builder, "max_pool", x, output_shape=pool.output_shape, **pool.options)
    out = builder.allocate_output(pool.output_shape, x.dtype)
    indices = builder.allocate(pool.output_shape, np.int64)
    builder.call_numpy(_max_pool_with_indices, x, out, indices, options=pool.options, column_major=bool(storage_order))
    return out, indices


def _max_pool_with_indices(
    x: Array, out: Array, indices: Array, *, options: dict[str, Any], column_major: bool
) -> None:
    """pyconv's indices are relative to each plane, and ONNX's to the flattened input."""
    out[...], plane_indices = get_core_function("max_pool", x.ndim)(x, **options, return_indices=True)
    plane_shape = x.shape[2:]
    if column_major:
        plane_indices = np.ravel_multi_index(np.unravel_index(plane_indices, plane_shape), plane_shape, order="F")
    plane_offsets = np.arange(math.prod(x.shape[:2])) * math.prod(plane_shape)
    np.add(plane_indices, plane_offsets.reshape(_get_global_output_shape(x)), out=indices)


@register_operator("AveragePool", attributes_from=_parse_pool_attributes)
def emit_average_pool(
    builder: Builder, x: Value, *, kernel_shape: Sequence[int], count_include_pad: int = 0, **attributes: Any
) -> Value:
    pool = _parse_pool_attributes(x, kernel_shape, **attributes)
    if count_include_pad and pool.ceil_mode and any(window.dilation > 1 for window in pool.windows):
        # In ceil mode the last window can extend past the padding. PyTorch excludes those taps from the divisor, and
        # never exports a dilation. ONNX's test suite includes them, and its only such case is dilated.
        pool = _convert_ceil_mode_to_padding(pool, x.shape)
    options = {**pool.options, "count_include_pad": bool(count_include_pad)}
    return emit_core_call(builder, "avg_pool", x, output_shape=pool.output_shape, **options)


def _convert_ceil_mode_to_padding(pool: _PoolGeometry, input_shape: Shape) -> _PoolGeometry:
    windows = []
    for window, input_size, output_size in zip(pool.windows, input_shape[2:], pool.output_shape[2:], strict=True):
        _, input_stop = window.get_input_range(0, output_size)
        windows.append(window.with_padding(window.before, max(0, input_stop - input_size)))
    return pool._replace(windows=windows, ceil_mode=False)


@register_operator("LpPool", attributes_from=_parse_pool_attributes)
def emit_lp_pool(builder: Builder, x: Value, *, kernel_shape: Sequence[int], p: float = 2, **attributes: Any) -> Value:
    pool = _parse_pool_attributes(x, kernel_shape, **attributes)
    return emit_core_call(builder, "lp_pool", x, p, output_shape=pool.output_shape, **pool.options)


def _get_global_output_shape(x: Value) -> Shape:
    return x.shape[:2] + (1,) * (x.ndim - 2)


@register_operator("GlobalAveragePool")
def emit_global_average_pool(builder: Builder, x: Value) -> Value:
    return emit_core_call(builder, "adaptive_avg_pool", x, 1, output_shape=_get_global_output_shape(x))


@register_operator("GlobalMaxPool")
def emit_global_max_pool(builder: Builder, x: Value) -> Value:
    return emit_core_call(builder, "adaptive_max_pool", x, 1, output_shape=_get_global_output_shape(x))


@register_operator("GlobalLpPool")
def emit_global_lp_pool(builder: Builder, x: Value, *, p: float = 2) -> Value:
    return emit_core_call(builder, "lp_pool", x, p, x.shape[2:], output_shape=_get_global_output_shape(x))


@register_operator("AdaptiveAveragePool")
def emit_adaptive_average_pool(builder: Builder, x: Value, *, output_size: Sequence[int]) -> Value:
    """PyTorch's `adaptive_avg_pool`: the only operator that ONNX does not define."""
    output_sizes = tuple(output_size)
    if x.shape[2:] == output_sizes:
        return x
    return emit_core_call(builder, "adaptive_avg_pool", x, output_sizes, output_shape=x.shape[:2] + output_sizes)
