"""Convolution of Dask arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array as da
from numpy.typing import DTypeLike

import pyconv
from pyconv._planning.activation import freeze_activation
from pyconv._planning.validation import freeze_option, parse_windows
from pyconv.dask._arguments import DaskArrayLike, as_dask_array, get_spatial_axes, make_placeholder
from pyconv.dask._chunking import AxisPartition, Range, partition_axes
from pyconv.dask._graph import get_output_chunks, map_input_blocks
from pyconv.typing import Activation, Algorithm, Array, Layout2d, Padding, PaddingMode, PerAxis, Precision


def conv2d(
    x: DaskArrayLike,
    weight: DaskArrayLike,
    bias: DaskArrayLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    padding_mode: PaddingMode = "zeros",
    layout: Layout2d | None = None,
    activation: Activation | None = None,
    residual: DaskArrayLike | None = None,
    activate_before_residual: bool = False,
    algorithm: Algorithm = "auto",
    precision: Precision = "highest",
    dtype: DTypeLike | None = None,
) -> da.Array:
    """Returns the lazy result of `pyconv.conv2d`. Every array argument may be a Dask array.

    Args:
        x: The input: `(batch, channels, height, width)`, `(channels, height, width)` or `(height, width)`.
        weight: `(out, in / groups, kh, kw)`, or as many axes as a 2-D or 3-D `x`.
        bias: One value per output channel.
        stride: The positive step between outputs, for both spatial axes or per axis.
        padding: "valid", "same", "full", a size, or a size or a `(before, after)` pair per spatial axis.
        dilation: The positive step between taps, for both spatial axes or per axis.
        groups: The number of channel groups, which must divide both channel counts.
        padding_mode: "zeros", "reflect", "symmetric", "replicate" or "circular".
        layout: "NCHW" (the default), or "NHWC", with a weight of shape `(kh, kw, in / groups, out)`.
        activation: As for `pyconv.conv2d`. Per-channel slopes are not lazy.
        residual: An array of the output's shape, added before the activation by default.
        activate_before_residual: Whether to add `residual` after the activation instead of before it.
        algorithm: "auto", "direct", "im2col", "pointwise", "depthwise", "winograd" or "fft".
        precision: "highest", or "high" to allow float32 about TF32's accuracy where that is faster.
        dtype: float32 or float64; by default it follows from `x` and `weight`.

    Example:
        >>> import dask.array as da
        >>> x = da.ones((4, 4), chunks=2)
        >>> pyconv.dask.conv2d(x, [[1, 1], [1, 1]], stride=2).compute()
        array([[4., 4.],
               [4., 4.]])
    """
    lazy_x = as_dask_array(x, "x")
    lazy_weight = as_dask_array(weight, "weight")
    lazy_bias = None if bias is None else as_dask_array(bias, "bias")
    shared_options: dict[str, Any] = {"groups": groups, "layout": layout, "precision": precision, "dtype": dtype}
    window_options: dict[str, Any] = {"stride": stride, "padding": padding, "dilation": dilation}

    # `explain` validates the geometry, and a call on single pixels validates the dtypes, the bias and the activation.
    x_shape, weight_shape = _add_implicit_axes(lazy_x.shape, lazy_weight.shape, layout)
    pyconv.explain(
        x_shape, weight_shape, **window_options, padding_mode=padding_mode, algorithm=algorithm, **shared_options
    )
    spatial_axes = get_spatial_axes(lazy_x.ndim, layout)
    kernel_axes = (0, 1) if layout == "NHWC" else get_spatial_axes(lazy_weight.ndim, layout)
    sample_output = pyconv.conv2d(
        _make_collapsed_placeholder(lazy_x, (0, *spatial_axes) if lazy_x.ndim == 4 else spatial_axes),
        _make_collapsed_placeholder(lazy_weight, kernel_axes),
        None if lazy_bias is None else make_placeholder(lazy_bias, lazy_bias.shape),
        activation=activation,
        activate_before_residual=activate_before_residual,
        **shared_options,
    )

    input_sizes = [lazy_x.shape[axis] for axis in spatial_axes]
    windows = parse_windows(input_sizes, [lazy_weight.shape[axis] for axis in kernel_axes], **window_options)
    partitions = partition_axes(lazy_x.chunks, dict(zip(spatial_axes, windows, strict=True)))
    if lazy_x.ndim > 2:  # Every output reads all channels. Without an `out` axis in the weight, the axis is reduced.
        channel_axis = lazy_x.ndim - (1 if layout == "NHWC" else 3)
        partitions[channel_axis] = AxisPartition(
            input_ranges=[(0, lazy_x.shape[channel_axis])],
            output_chunks=(sample_output.shape[channel_axis],) if lazy_weight.ndim == 4 else (),
        )

    lazy_residual = None if residual is None else as_dask_array(residual, "residual")
    output_shape = tuple(map(sum, get_output_chunks(partitions)))
    if lazy_residual is not None and lazy_residual.shape != output_shape:
        raise ValueError(f"residual has shape {lazy_residual.shape}, expected the output's shape {output_shape}")
    convolve = partial(
        pyconv.conv2d,
        stride=freeze_option(stride),
        dilation=freeze_option(dilation),
        groups=freeze_option(groups),
        layout=layout,
        activation=freeze_activation(activation, sample_output.size),
        activate_before_residual=activate_before_residual,
        algorithm=algorithm,
        precision=precision,
        dtype=sample_output.dtype,
    )
    return map_input_blocks(
        partial(_convolve_block, convolve),
        lazy_x,
        partitions,
        label="conv2d",
        padding_mode=padding_mode,
        dtype=sample_output.dtype,
        shared_operands=[lazy_weight, lazy_bias],
        chunked_operands=[lazy_residual],
    )


def _add_implicit_axes(
    x_shape: tuple[int, ...], weight_shape: tuple[int, ...], layout: Layout2d | None
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """`explain` would interpret `(C, H, W)` with `(C, kh, kw)` as a 1-D convolution."""
    if len(x_shape) == len(weight_shape) == 3:
        return (1, *x_shape), (*weight_shape, 1) if layout == "NHWC" else (1, *weight_shape)
    return x_shape, weight_shape


def _make_collapsed_placeholder(array: da.Array, axes: tuple[int, ...]) -> Array:
    """Returns a placeholder with size 1 along `axes`."""
    return make_placeholder(array, [1 if axis in axes else size for axis, size in enumerate(array.shape)])


def _convolve_block(
    convolve: Callable[..., Array],
    _input_ranges: list[Range],
    block: Array,
    weight: Array,
    bias: Array | None,
    residual: Array | None,
) -> Array:
    return convolve(block, weight, bias, residual=residual)
