"""RoiAlign: pools bilinear samples of each region of interest into a fixed number of bins."""

import math

import numpy as np

from pyconv.nn._ir.builder import Builder
from pyconv.nn._ir.tensor import Value, view_channels_last
from pyconv.nn._ops.registry import register_operator
from pyconv.nn.graph import Array


@register_operator("RoiAlign")
def emit_roi_align(
    builder: Builder,
    x: Value,
    rois: Value,
    batch_indices: Value,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    """As in ONNX's test suite, "max" takes the largest of the samples' weighted taps, not of their sums."""
    if x.ndim != 4 or batch_indices.ndim != 1 or rois.shape != (batch_indices.size, 4):
        shapes = (x.shape, rois.shape, batch_indices.shape)
        raise ValueError(f"the inputs have shapes {shapes}, expected NCHW, (count, 4) and (count,)")
    if mode not in ("avg", "max"):
        raise ValueError(f"mode is {mode!r}, expected 'avg' or 'max'")
    if coordinate_transformation_mode not in ("half_pixel", "output_half_pixel"):
        raise ValueError(
            f"coordinate_transformation_mode is {coordinate_transformation_mode!r}, "
            "expected 'half_pixel' or 'output_half_pixel'"
        )

    def compute_taps(bounds: Array, bin_count: int, axis_size: int) -> tuple[Array, Array]:
        start, stop = bounds.astype(np.promote_types(bounds.dtype, np.float32)) * spatial_scale
        if coordinate_transformation_mode == "half_pixel":
            return _compute_taps(start - 0.5, stop - start, bin_count, sampling_ratio, axis_size)
        return _compute_taps(start, max(stop - start, 1), bin_count, sampling_ratio, axis_size)

    def pool_regions(images: Array, rois: Array, batch_indices: Array, out: Array) -> None:
        for roi, batch_index, pooled in zip(rois, batch_indices, out, strict=True):
            if not 0 <= batch_index < len(images):
                raise ValueError(f"RoiAlign has the batch index {batch_index}, expected 0 to {len(images) - 1}")
            rows, row_weights = compute_taps(roi[1::2], output_height, images.shape[1])
            columns, column_weights = compute_taps(roi[0::2], output_width, images.shape[2])
            # The axes are the bin's row and column, the tap's row and column, and the channel.
            taps = images[batch_index][rows[:, None, :, None], columns[:, None]]
            weights = (row_weights[:, None, :, None] * column_weights[:, None]).astype(np.promote_types(x.dtype, "f"))
            sample_count = weights[0, 0].size // 4
            if not sample_count:
                pooled[...] = 0
            elif mode == "avg":
                pooled[...] = np.einsum("hwijc,hwij->hwc", taps, weights) / sample_count
            else:
                pooled[...] = (taps * weights[..., None]).max((2, 3))

    out = builder.allocate_output((rois.shape[0], x.shape[1], output_height, output_width), x.dtype)
    builder.call_numpy(pool_regions, view_channels_last(x), rois, batch_indices, view_channels_last(out))
    return out


def _compute_taps(start: float, extent: float, bin_count: int, sampling_ratio: int, size: int) -> tuple[Array, Array]:
    """Returns each bin's indices and weights along an axis of `size`: two for each sample."""
    bin_extent = extent / bin_count
    sample_count = sampling_ratio or max(math.ceil(bin_extent), 0)
    offsets = (np.arange(sample_count) + 0.5) / sample_count
    coordinates = start + (np.arange(bin_count)[:, None] + offsets) * bin_extent
    is_inside = (coordinates >= -1) & (coordinates <= size)
    fractions, lower = np.modf(np.where(is_inside, coordinates, 0).clip(0, size - 1))
    indices = np.hstack([lower, np.minimum(lower + 1, size - 1)]).astype(np.intp)
    return indices, np.hstack([(1 - fractions) * is_inside, fractions])
