"""Data movement. Most of these operators create a view, and so emit no step."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from pyconv.nn._ir.builder import Builder
from pyconv.nn._ir.tensor import Tensor, Value, make_axis_index
from pyconv.nn._ops.axes import normalize_axes, to_int_list
from pyconv.nn._ops.registry import register_operator
from pyconv.nn.graph import Array


@register_operator("Identity")
def emit_identity(builder: Builder, x: Value) -> Value:
    return x


@register_operator("Shape")
def emit_shape(builder: Builder, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return np.array(x.shape[start:end], np.int64)


@register_operator("Size")
def emit_size(builder: Builder, x: Value) -> Value:
    return np.array(x.size, np.int64)


@register_operator("Range", static_inputs=(0, 1, 2))
def emit_range(builder: Builder, start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Value:
    """The elements are computed in 64 bits, whatever `stash_type` is."""
    if not delta.item():
        raise ValueError("delta is 0, expected a nonzero step")
    return np.arange(start.item(), limit.item(), delta.item()).astype(start.dtype)


@register_operator("Reshape", static_inputs=(1,))
def emit_reshape(builder: Builder, x: Value, shape: Array, *, allowzero: int = 0) -> Value:
    requested = tuple(to_int_list(shape))
    sizes = [x.shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(requested)]
    if sizes.count(-1) == 1 and 0 not in sizes:
        sizes[sizes.index(-1)] = x.size // -math.prod(sizes)
    if math.prod(sizes) != x.size or min(sizes, default=0) < 0:
        raise ValueError(f"cannot reshape {x.shape} to {requested}; check the network's input size")
    return builder.reshape(x, tuple(sizes))


@register_operator("Flatten")
def emit_flatten(builder: Builder, x: Value, *, axis: int = 1) -> Value:
    return builder.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@register_operator("Squeeze", static_inputs=(1,))
def emit_squeeze(builder: Builder, x: Value, axes: Array | None = None) -> Value:
    removed_axes = [axis for axis in normalize_axes(axes, x.ndim) if axes is not None or x.shape[axis] == 1]
    if any(x.shape[axis] != 1 for axis in removed_axes):
        raise ValueError(f"cannot squeeze axes {removed_axes} of shape {x.shape}; each must have size 1")
    return builder.reshape(x, tuple(size for axis, size in enumerate(x.shape) if axis not in removed_axes))


@register_operator("Unsqueeze", static_inputs=(1,))
def emit_unsqueeze(builder: Builder, x: Value, axes: Array) -> Value:
    shape = list(x.shape)
    for axis in sorted(normalize_axes(to_int_list(axes), x.ndim + axes.size)):
        shape.insert(axis, 1)
    return builder.reshape(x, tuple(shape))


def parse_permutation(ndim: int, perm: Sequence[int] | None) -> tuple[int, ...]:
    return tuple(range(ndim)[::-1] if perm is None else normalize_axes(perm, ndim))


@register_operator("Transpose")
def emit_transpose(builder: Builder, x: Value, *, perm: Sequence[int] | None = None) -> Value:
    axes = parse_permutation(x.ndim, perm)
    if sorted(axes) != list(range(x.ndim)):
        raise ValueError(f"perm={perm} is not a permutation of the axes of shape {x.shape}")
    return x.transpose(axes)


def _view_blocks(builder: Builder, x: Value, block_size: int) -> Value:
    """Returns a view with the axes (batch, channels, block rows, block columns, rows, columns)."""
    batch_size, channel_count, height, width = x.shape
    shape = (batch_size, channel_count, height // block_size, block_size, width // block_size, block_size)
    return builder.reshape(x, shape).transpose((0, 1, 3, 5, 2, 4))


def _view_depth(builder: Builder, x: Value, block_size: int, mode: str) -> Value:
    """Returns a view with the axes of `_view_blocks`, of a tensor whose channels hold the blocks."""
    batch_size, depth, height, width = x.shape
    channel_count = depth // block_size**2
    if mode == "CRD":
        return builder.reshape(x, (batch_size, channel_count, block_size, block_size, height, width))
    if mode != "DCR":
        raise ValueError(f"mode is {mode!r}, expected 'DCR' or 'CRD'")
    shape = (batch_size, block_size, block_size, channel_count, height, width)
    return builder.reshape(x, shape).transpose((0, 3, 1, 2, 4, 5))


@register_operator("DepthToSpace")
def emit_depth_to_space(builder: Builder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    if x.ndim != 4 or blocksize < 1 or x.shape[1] % blocksize**2:
        raise ValueError(
            f"blocksize={blocksize} needs an NCHW input whose C is a multiple of its square, got {x.shape}"
        )
    batch_size, depth, height, width = x.shape
    out = builder.allocate_output((batch_size, depth // blocksize**2, height * blocksize, width * blocksize), x.dtype)
    # Splitting an axis never needs a copy, so the write reaches `out`.
    builder.copy(_view_depth(builder, x, blocksize, mode), _view_blocks(builder, out, blocksize))
    return out


@register_operator("SpaceToDepth")
def emit_space_to_depth(builder: Builder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    if x.ndim != 4 or blocksize < 1 or x.shape[2] % blocksize or x.shape[3] % blocksize:
        raise ValueError(f"blocksize={blocksize} needs an NCHW input whose H and W are multiples of it, got {x.shape}")
    batch_size, channel_count, height, width = x.shape
    shape = (batch_size, channel_count * blocksize**2, height // blocksize, width // blocksize)
    out = builder.allocate_output(shape, x.dtype)
    builder.copy(_view_blocks(builder, x, blocksize), _view_depth(builder, out, blocksize, mode))
    return out


@register_operator("Slice", static_inputs=(1, 2, 3, 4))
def emit_slice(
    builder: Builder, x: Value, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> Value:
    slices = [slice(None)] * x.ndim
    for index, axis in enumerate(normalize_axes(range(starts.size) if axes is None else axes, x.ndim)):
        # With a negative step, a start before the first element selects nothing in Python and that element in ONNX.
        start = max(int(starts[index]), -x.shape[axis])
        step = 1 if steps is None else int(steps[index])
        slices[axis] = slice(start, int(ends[index]), step)
    return x[tuple(slices)]


def split_views(x: Value, axis: int, sizes: Sequence[int]) -> tuple[Value, ...]:
    """Returns consecutive views of `x` with `sizes` along `axis`."""
    bounds = pairwise(accumulate(sizes, initial=0))
    return tuple(x[make_axis_index(axis % x.ndim, slice(start, stop))] for start, stop in bounds)


@register_operator("Split", static_inputs=(1,))
def emit_split(
    builder: Builder,
    x: Value,
    sizes: Array | None = None,
    *,
    axis: int = 0,
    num_outputs: int = 0,
    output_count: int = 1,
) -> tuple[Value, ...]:
    axis_size = x.shape[normalize_axis_index(axis, x.ndim)]
    if sizes is None:
        return split_views(x, axis, [-(-axis_size // output_count)] * output_count)
    if sizes.sum() != axis_size or sizes.min() < 0:
        raise ValueError(
            f"split={to_int_list(sizes)} must be non-negative and sum to {axis_size}, the size of axis {axis}"
        )
    return split_views(x, axis, to_int_list(sizes))


@register_operator("Concat")
def emit_concat(builder: Builder, first: Value, *others: Value, axis: int) -> Value:
    inputs = (first, *others)
    axis = normalize_axis_index(axis, first.ndim)
    if len({(value.ndim, value.shape[:axis], value.shape[axis + 1 :]) for value in inputs}) > 1:
        raise ValueError(f"cannot concatenate shapes {[value.shape for value in inputs]} along axis {axis}")
    sizes = [value.shape[axis] for value in inputs]
    out = builder.allocate_output((*first.shape[:axis], sum(sizes), *first.shape[axis + 1 :]), first.dtype)
    for value, destination in zip(inputs, split_views(out, axis, sizes), strict=True):
        builder.copy(value, destination)
    return out


@register_operator("Expand", static_inputs=(1,))
def emit_expand(builder: Builder, x: Value, shape: Array) -> Value:
    output_shape = np.broadcast_shapes(x.shape, tuple(to_int_list(shape)))
    if isinstance(x, Tensor):
        return builder.copy(x, builder.allocate_output(output_shape, x.dtype))
    return np.broadcast_to(x, output_shape)


@register_operator("Tile", static_inputs=(1,))
def emit_tile(builder: Builder, x: Value, repeats: Array) -> Value:
    counts = to_int_list(repeats)
    if len(counts) != x.ndim or min(counts, default=0) < 0:
        raise ValueError(f"repeats is {counts}, expected a non-negative count for each axis of shape {x.shape}")
    shape = tuple(count * size for count, size in zip(counts, x.shape, strict=True))
    return builder.call_and_store(builder.allocate_output(shape, x.dtype), np.tile, x, counts)


@register_operator("Trilu")
def emit_triangle(builder: Builder, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    if x.ndim < 2:
        raise ValueError(f"the input has shape {x.shape}, expected at least 2 axes")
    diagonal = 0 if k is None else builder.reshape(k, ())
    return builder.call_and_store(builder.allocate_output(x.shape, x.dtype), np.triu if upper else np.tril, x, diagonal)


def parse_pad_widths(ndim: int, pads: Array, axes: Array | None) -> list[tuple[int, int]]:
    """Converts the operands of a Pad node to one (before, after) pair for each axis."""
    widths = [(0, 0)] * ndim
    padded_axes = normalize_axes(axes, ndim)
    befores = to_int_list(pads[: len(padded_axes)])
    afters = to_int_list(pads[len(padded_axes) :])
    for axis, before, after in zip(padded_axes, befores, afters, strict=True):
        widths[axis] = (before, after)
    return widths


@register_operator("Pad", static_inputs=(1, 3))
def emit_pad(
    builder: Builder,
    x: Value,
    pads: Array,
    fill_value: Value | None = None,
    axes: Array | None = None,
    *,
    mode: Literal["constant", "edge", "reflect", "wrap"] = "constant",
) -> Value:
    if mode not in ("constant", "edge", "reflect", "wrap"):
        raise ValueError(f"mode is {mode!r}, expected 'constant', 'edge', 'reflect' or 'wrap'")
    widths = parse_pad_widths(x.ndim, pads, axes)
    shape = tuple(size + sum(pair) for size, pair in zip(x.shape, widths, strict=True))
    if min(shape, default=0) < 0:
        raise ValueError(f"pads={widths} give the negative output shape {shape} for an input of shape {x.shape}")
    for axis, (before, after) in enumerate(widths):  # Negative widths crop.
        x = x[make_axis_index(axis, slice(max(0, -before), max(0, x.shape[axis] + min(0, after))))]
    if x.shape == shape:
        return x

    out = builder.allocate_output(shape, x.dtype)
    starts = [max(0, before) for before, _ in widths]
    interiors = [slice(start, start + size) for start, size in zip(starts, x.shape, strict=True)]
    if x.size:
        builder.copy(x, out[tuple(interiors)])
    for axis, interior in enumerate(interiors):
        for border in (slice(0, interior.start), slice(interior.stop, shape[axis])):
            if border.start >= border.stop:
                continue
            destination = out[make_axis_index(axis, border)]
            if mode == "constant":
                builder.copy(np.zeros(()) if fill_value is None else builder.reshape(fill_value, ()), destination)
            else:
                border_widths = (interior.start, shape[axis] - interior.stop)
                source_indices = np.pad(np.arange(interior.start, interior.stop), border_widths, mode)[border]
                builder.call_and_store(destination, np.ndarray.__getitem__, out, make_axis_index(axis, source_indices))
    return out
