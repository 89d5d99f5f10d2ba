"""Separable Resize: along each axis, an output is a weighted sum of taps that are computed at compile time."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyconv._pyconv import compute_resize
from pyconv.nn._ir.builder import Builder
from pyconv.nn._ir.tensor import Value, get_memory_order, make_axis_index
from pyconv.nn._ops.axes import normalize_axes, to_int_list
from pyconv.nn._ops.core import has_core_dtype
from pyconv.nn._ops.elementwise import get_core_dtype, write_in_core_dtype
from pyconv.nn._ops.registry import register_operator
from pyconv.nn.graph import Array

_TIE_TOLERANCE = 1e-6  # As in ONNX Runtime, a coordinate this close to a half-integer is a tie.
_NEAREST_MODES: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5 - _TIE_TOLERANCE),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5 + _TIE_TOLERANCE),
    "floor": np.floor,
    "ceil": np.ceil,
}
_FULL_REGION = (0.0, 1.0)

# An element of `scales`, which keeps its dtype, or a ratio of sizes.
type Scale = np.floating[Any] | float


class _AxisResize(NamedTuple):
    """The resampling of one axis."""

    input_size: int
    output_size: int
    scale: Scale
    region: tuple[float, float]  # The start and end of the crop, as fractions of the input.

    @property
    def is_identity(self) -> bool:
        return self.output_size == self.input_size and self.scale == 1 and self.region == _FULL_REGION


class _Taps(NamedTuple):
    """Tables of shape (outputs, taps) for one axis."""

    indices: Array
    weights: Array | None  # None if each output is a copy of its only tap.


@register_operator("Resize", static_inputs=(1, 2, 3))
def emit_resize(
    builder: Builder,
    x: Value,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    if mode not in ("nearest", "linear", "cubic"):
        raise ValueError(f"mode is {mode!r}, expected 'nearest', 'linear' or 'cubic'")
    if nearest_mode not in _NEAREST_MODES:
        raise ValueError(f"nearest_mode is {nearest_mode!r}, expected one of {list(_NEAREST_MODES)}")
    resized_axes = normalize_axes(axes, x.ndim)
    is_crop = coordinate_transformation_mode == "tf_crop_and_resize"
    regions = [_FULL_REGION] * len(resized_axes)
    if is_crop and roi is not None and roi.size:
        regions = [(float(_to_fraction(start)), float(_to_fraction(end))) for start, end in roi.reshape(2, -1).T]
    input_sizes = [x.shape[axis] for axis in resized_axes]
    sizes_and_scales = _resolve_sizes_and_scales(input_sizes, scales, sizes, keep_aspect_ratio_policy)

    taps_by_axis = {}
    extrapolated_indices = []
    for axis, (output_size, scale), region in zip(resized_axes, sizes_and_scales, regions, strict=True):
        input_size = x.shape[axis]
        if output_size and not input_size:
            raise ValueError(f"cannot resize axis {axis} of shape {x.shape}, which is empty, to size {output_size}")
        resize = _AxisResize(input_size=input_size, output_size=output_size, scale=scale, region=region)
        if resize.is_identity:
            continue
        # A tie decides the nearest pixel. With float32 `scales`, ONNX Runtime resolves it in float32. Otherwise,
        # rounding keeps integer and half-integer coordinates exact.
        coordinate_dtype = np.dtype(type(scale) if mode == "nearest" and not is_crop else np.float64)
        coordinates = _compute_source_coordinates(resize, coordinate_transformation_mode, coordinate_dtype)
        coordinates = coordinates.astype(np.float64).round(9)
        if is_crop:
            extrapolated_indices.append(make_axis_index(axis, (coordinates < 0) | (coordinates > input_size - 1)))
        if mode == "nearest":
            indices, weights = _NEAREST_MODES[nearest_mode](coordinates)[:, None], None
        else:
            filter_scale = min(float(scale), 1) if antialias else 1
            indices, weights = _compute_taps(coordinates, mode, filter_scale=filter_scale, cubic_coeff_a=cubic_coeff_a)
            if exclude_outside:
                weights[(indices < 0) | (indices >= input_size)] = 0
            weights = (weights / weights.sum(1, keepdims=True)).astype(get_core_dtype(x.dtype))
        taps_by_axis[axis] = _Taps(indices.clip(0, input_size - 1).astype(np.int64), weights)
    if not taps_by_axis:
        return x

    shape = tuple(
        len(taps_by_axis[axis].indices) if axis in taps_by_axis else size for axis, size in enumerate(x.shape)
    )
    out = builder.allocate_output(shape, x.dtype, get_memory_order(x))
    if mode == "nearest" and not has_core_dtype(x):  # No floating-point type holds every int64.
        grid = [
            taps_by_axis[axis].indices[:, 0] if axis in taps_by_axis else np.arange(size)
            for axis, size in enumerate(shape)
        ]
        builder.call_and_store(out, np.ndarray.__getitem__, x, np.ix_(*grid))
        _emit_extrapolation(builder, out, extrapolated_indices, extrapolation_value)
        return out
    with write_in_core_dtype(builder, out) as result:
        _emit_resampling(builder, builder.cast(x, result.dtype), taps_by_axis, out=result)
        _emit_extrapolation(builder, result, extrapolated_indices, extrapolation_value)
        if x.dtype.kind != "f":
            builder.call_numpy(np.rint, result, out=result)
            builder.call_numpy(np.clip, result, np.iinfo(x.dtype).min, np.iinfo(x.dtype).max, out=result)
    return out


def _emit_extrapolation(builder: Builder, out: Value, indices: Sequence[tuple[Any, ...]], value: float) -> None:
    for index in indices:
        builder.call_numpy(np.ndarray.__setitem__, out, index, value)


def _emit_resampling(builder: Builder, x: Value, taps_by_axis: dict[int, _Taps], *, out: Value) -> None:
    """The kernel resizes two axes at a time. Inner axes go first: they are slowest, and upsampling adds work."""
    memory_order = get_memory_order(out)
    pending_axes = [axis for axis in memory_order if axis in taps_by_axis]
    while pending_axes:
        pending_axes, axes = pending_axes[:-2], pending_axes[-2:]
        shape = tuple(out.shape[axis] if axis in axes else size for axis, size in enumerate(x.shape))
        result = builder.allocate(shape, x.dtype, memory_order) if pending_axes else out
        order = (*(axis for axis in range(x.ndim) if axis not in axes), *axes)
        views = [value.transpose(order) for value in (x, result)]
        taps = [taps_by_axis[axis] for axis in axes]
        if len(axes) == 1:  # A new axis of size 1 is the second.
            views = [builder.reshape(view, (*view.shape[:-1], 1, view.shape[-1])) for view in views]
            taps.insert(0, _Taps(np.zeros((1, 1), np.int64), None))
        builder.call_core(compute_resize, views[0], *taps, out=views[1])
        x = result


def _to_fraction(number: np.floating[Any]) -> Fraction:
    """Returns the simple fraction that rounds to `number`, if any, so that a crop can end exactly on a pixel."""
    exact = Fraction(float(number))
    approximation = exact.limit_denominator(1000)
    return approximation if type(number)(approximation) == number else exact


def _resolve_sizes_and_scales(
    input_sizes: list[int], scales: Array | None, sizes: Array | None, aspect_ratio_policy: str
) -> list[tuple[int, Scale]]:
    """Returns the output size and the scale of each resized axis."""
    if sizes is None or not sizes.size:
        if scales is None or scales.shape != (len(input_sizes),) or not (scales > 0).all():
            raise ValueError(f"scales is {scales}, expected {len(input_sizes)} positive values when sizes is absent")
        # The product is rounded to the dtype of `scales`, as in ONNX Runtime (float32) and PyTorch (float64).
        scales = scales.astype(np.promote_types(scales.dtype, np.float32))
        return [(int(size * scale), scale) for size, scale in zip(input_sizes, scales, strict=True)]
    output_sizes = to_int_list(sizes)
    if len(output_sizes) != len(input_sizes) or min(output_sizes) < 0:
        raise ValueError(f"sizes is {output_sizes}, expected {len(input_sizes)} non-negative values")
    ratios = [new / old if old else 1.0 for old, new in zip(input_sizes, output_sizes, strict=True)]
    if aspect_ratio_policy == "stretch":
        return list(zip(output_sizes, ratios, strict=True))
    scale = {"not_larger": min, "not_smaller": max}[aspect_ratio_policy](ratios)
    return [(int(scale * size + 0.5), scale) for size in input_sizes]


def _compute_source_coordinates(resize: _AxisResize, transformation_mode: str, dtype: np.dtype[Any]) -> Array:
    """Returns the input coordinate of each output."""
    input_size, output_size, scale, (start, end) = resize
    scale = float(scale)  # A Python float takes the dtype of the array in each expression.
    indices: NDArray[np.float32] | NDArray[np.float64] = np.arange(output_size, dtype=dtype)
    match transformation_mode:
        case "pytorch_half_pixel" if output_size == 1:
            return indices
        case "half_pixel" | "pytorch_half_pixel":
            return (indices + 0.5) / scale - 0.5
        case "half_pixel_symmetric":
            offset = input_size / 2 * (1 - output_size / (dtype.type(scale) * input_size))
            coordinates = float(offset) + (indices.astype(np.float64) + 0.5) / scale - 0.5
            return coordinates.astype(dtype)
        case "tf_half_pixel_for_nn":
            return (indices + 0.5) / scale
        case "asymmetric":
            return indices / scale
        case "align_corners":
            return indices * (input_size - 1) / max(1, output_size - 1)
        case "tf_crop_and_resize":
            fractions = indices / (output_size - 1) if output_size > 1 else indices + 0.5
            return (start + fractions * (end - start)) * (input_size - 1)
    raise ValueError(f"coordinate_transformation_mode={transformation_mode!r} is not supported")


def _compute_taps(coordinates: Array, mode: str, *, filter_scale: float, cubic_coeff_a: float) -> tuple[Array, Array]:
    """Returns input indices and unnormalized weights, as (output, tap). A `filter_scale` below 1 widens the filter."""
    radius = math.ceil((1 if mode == "linear" else 2) / filter_scale)
    taps = np.floor(coordinates)[:, None] + np.arange(1 - radius, radius + 1)
    distance = np.abs(taps - coordinates[:, None]) * filter_scale
    return taps, compute_interpolation_weights(distance, mode, cubic_coeff_a)


def compute_interpolation_weights(distance: Array, mode: str, cubic_coeff_a: float) -> Any:
    """`distance` is that of each tap from its coordinate, and `mode` is "linear" or "cubic"."""
    if mode == "linear":
        return np.maximum(0, 1 - distance)
    # Keys' cubic convolution kernel.
    inner_lobe = ((cubic_coeff_a + 2) * distance - (cubic_coeff_a + 3)) * distance * distance + 1
    outer_lobe = cubic_coeff_a * (distance - 1) * (distance - 2) ** 2
    return np.select([distance <= 1, distance < 2], [inner_lobe, outer_lobe])
