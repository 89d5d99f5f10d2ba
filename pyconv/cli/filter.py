"""`pyconv filter`."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from pyconv import filters
from pyconv._planning.validation import promote_to_float
from pyconv.cli._alpha import compute_visible_extremum, smooth_with_alpha
from pyconv.cli._arguments import PADDING_MODES, Subparsers, parse_float_per_axis, parse_integer_per_axis
from pyconv.cli._display import Scaling, scale_for_display, select_display_dtype
from pyconv.cli._images import EXACT_SUFFIXES, OUTPUT_SUFFIXES, read_image, write_image
from pyconv.cli._kernels import read_kernel
from pyconv.cli._pixels import Image
from pyconv.typing import Array

_EDGE_FILTERS = ("sobel", "scharr", "prewitt")
_WINDOW_FILTERS = ("box", "maximum", "minimum")
_FILTERS = (*_EDGE_FILTERS, "laplace", "gaussian", *_WINDOW_FILTERS)
_FILTERS_BY_OPTION = {"axis": _EDGE_FILTERS, "sigma": ("gaussian",), "size": _WINDOW_FILTERS, "convolve": ("--kernel",)}
_CHANNEL_AXES = {"first": 0, "last": -1, "none": None}
_KERNEL_SUM_TOLERANCE = 0.01  # Weights in a text file are rounded, so they sum to 0 or 1 only approximately.


class _Filter(NamedTuple):
    function: Callable[..., Array]
    scaling: Scaling
    description: str
    alpha_wrapper: Callable[..., Array] | None = None  # Runs `function` so that transparent colors do not spread.


def register(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "filter",
        help="filter an image file",
        description="Filters an image. PNG and JPEG results are scaled for display; .npy and TIFF keep exact values.",
        epilog="example: pyconv filter photo.jpg edges.png --filter sobel",
    )
    parser.add_argument("input", metavar="IN", type=Path, help="a PNG, JPEG, TIFF or .npy file")
    parser.add_argument("output", metavar="OUT", type=Path, help=f"ends in one of {' '.join(OUTPUT_SUFFIXES)}")
    filter_group = parser.add_mutually_exclusive_group(required=True)
    filter_group.add_argument("-f", "--filter", type=str.lower, choices=_FILTERS, help="a named filter")
    filter_group.add_argument("-k", "--kernel", type=Path, metavar="FILE", help="text with one row per line, or .npy")
    parser.add_argument("--axis", choices=("x", "y", "z"), help="an edge filter's direction (default: the magnitude)")
    parser.add_argument(
        "--sigma",
        type=parse_float_per_axis,
        help="the Gaussian's standard deviation in pixels, or one per axis as Y,X or Z,Y,X (default: 1)",
    )
    parser.add_argument(
        "--size",
        type=parse_integer_per_axis,
        help="the window of box, maximum or minimum in pixels, or one size per axis as Y,X or Z,Y,X (default: 3)",
    )
    parser.add_argument("--convolve", action="store_const", const=True, help="flip the kernel (default: correlate)")
    parser.add_argument("--padding-mode", choices=PADDING_MODES, default="reflect", help="(default: reflect)")
    parser.add_argument(
        "--channel-axis",
        type=str.lower,
        choices=_CHANNEL_AXES,
        help="the channel axis of an array or a TIFF stack; none filters it as one volume",
    )
    parser.set_defaults(run=_run_filter)


def _run_filter(args: argparse.Namespace) -> None:
    suffix = args.output.suffix.lower()
    if suffix not in OUTPUT_SUFFIXES:
        raise ValueError(f"OUT must end in one of {' '.join(OUTPUT_SUFFIXES)}, got {str(args.output)!r}")
    for option, filter_names in _FILTERS_BY_OPTION.items():
        if getattr(args, option) is not None and (args.filter or "--kernel") not in filter_names:
            raise ValueError(f"--{option} applies only to {', '.join(filter_names)}")

    image = read_image(args.input)
    if args.channel_axis:
        image = _set_channel_axis(image, _CHANNEL_AXES[args.channel_axis])
    rank = image.pixels.ndim - image.page_axis_count - (image.channel_axis is not None)
    if not 1 <= rank <= 3 or image.pixels.size == 0:
        raise ValueError(f"{args.input} has shape {image.pixels.shape}, expected 1 to 3 non-empty spatial axes")
    is_for_display = suffix not in EXACT_SUFFIXES
    if is_for_display:
        image = _convert_to_display_layout(image, rank)

    selected = _make_kernel_filter(args, rank) if args.kernel else _make_named_filter(args, rank)
    selected = selected._replace(function=partial(selected.function, padding_mode=args.padding_mode))
    result = _filter_for_display(selected, image, suffix) if is_for_display else _filter_pages(selected, image)
    write_image(args.output, result)
    channel_note = "" if image.channel_axis is None else ", per channel"
    print(f"{args.output}: {_format_shape(result.pixels)} {result.pixels.dtype}, {selected.description}{channel_note}")


def _set_channel_axis(image: Image, channel_axis: int | None) -> Image:
    """The pages become a spatial axis or the channel axis."""
    if channel_axis == image.channel_axis:
        return image._replace(page_axis_count=0)
    return Image(image.pixels, channel_axis=channel_axis, white_level=image.white_level)


def _convert_to_display_layout(image: Image, rank: int) -> Image:
    """Returns PNG's and JPEG's layout: grayscale, or channels last with an optional alpha channel."""
    if image.channel_axis is None:
        pixels = image.pixels[..., None]
    else:
        pixels = np.moveaxis(image.pixels, image.channel_axis, -1)
    if rank != 2 or pixels.ndim != 3 or pixels.shape[2] > 4:
        raise ValueError(f"PNG and JPEG cannot store an image of shape {image.pixels.shape}; write .npy or .tif")
    channel_count = pixels.shape[2]
    if channel_count == 1:
        return image._replace(pixels=pixels[..., 0], channel_axis=None)
    if image.color_count and channel_count != image.color_count + image.has_alpha:
        raise ValueError("PNG and JPEG cannot store channels that are neither color nor alpha; write .npy or .tif")
    return image._replace(pixels=pixels, channel_axis=-1, has_alpha=channel_count != 3)


def _make_named_filter(args: argparse.Namespace, rank: int) -> _Filter:
    name = args.filter
    function = getattr(filters, name)
    if name == "gaussian":
        sigma = 1.0 if args.sigma is None else args.sigma
        description = name + _describe_per_axis("sigma", sigma, rank)
        return _Filter(partial(function, sigma=sigma), 1.0, description, smooth_with_alpha)
    if name in _WINDOW_FILTERS:
        size = 3 if args.size is None else args.size
        description = name + _describe_per_axis("size", size, rank)
        alpha_wrapper = smooth_with_alpha if name == "box" else partial(compute_visible_extremum, name == "maximum")
        return _Filter(partial(function, size=size), 1.0, description, alpha_wrapper)
    if name == "laplace":
        return _Filter(function, "signed", name)
    if args.axis is None:
        return _Filter(function, "magnitude", f"{name} magnitude")
    axis = rank - 1 - "xyz".index(args.axis)
    if axis < 0:
        raise ValueError(f"--axis {args.axis} does not exist in a {rank}-D image")
    return _Filter(partial(function, axis=axis), "signed", f"{name} along {args.axis}")


def _describe_per_axis(option: str, value: float | tuple[float, ...], rank: int) -> str:
    """Names the axis of each value, since `5x3` could also mean width by height. A single value needs no note."""
    if not isinstance(value, tuple):
        return ""
    axis_names = "zyx"[-rank:]
    if len(value) != rank:
        raise ValueError(
            f"--{option} has {len(value)} values, expected one, or one per axis of the {rank}-D image "
            f"({','.join(axis_names)})"
        )
    return f" with {option} " + " ".join(f"{axis}={item:g}" for axis, item in zip(axis_names, value, strict=True))


def _make_kernel_filter(args: argparse.Namespace, rank: int) -> _Filter:
    kernel = read_kernel(args.kernel)
    if kernel.dtype.kind not in "biuf" or not np.isfinite(kernel).all():
        raise ValueError(f"{args.kernel} must contain finite real numbers")
    description = f"{_format_shape(kernel)} kernel"
    gain = float(kernel.sum())
    if kernel.ndim > rank:
        kernel = kernel.squeeze()  # A single row or column applies to a 1-D signal.
    if kernel.ndim > rank:
        raise ValueError(f"a {description} has more axes than the {rank}-D image")
    kernel = kernel.reshape((1,) * (rank - kernel.ndim) + kernel.shape)
    is_zero_sum = abs(gain) <= _KERNEL_SUM_TOLERANCE * np.abs(kernel).sum() and abs(gain - 1) > _KERNEL_SUM_TOLERANCE
    function = filters.convolve if args.convolve else filters.correlate
    return _Filter(
        partial(function, kernel=kernel),
        scaling="signed" if is_zero_sum else gain,
        description=f"{description} with sum {gain:.4g}",
        alpha_wrapper=smooth_with_alpha if (kernel >= 0).all() else None,
    )


def _filter_for_display(selected: _Filter, image: Image, suffix: str) -> Image:
    dtype = select_display_dtype(image.pixels, suffix)
    keeps_levels = selected.scaling == 1 and image.pixels.dtype == dtype and not image.white_level
    if keeps_levels and not image.has_alpha:  # Weighting by alpha needs floating-point sums.
        return _filter_pages(selected, image, dtype)
    result = _filter_pages(selected, image, promote_to_float(image.pixels.dtype))
    return scale_for_display(result, source=image.pixels, scaling=selected.scaling, dtype=dtype)


def _filter_pages(selected: _Filter, image: Image, dtype: DTypeLike | None = None) -> Image:
    """Alpha is copied, because an edge filter would make an opaque image fully transparent."""
    function = selected.function
    if image.has_alpha and selected.alpha_wrapper:
        function = partial(selected.alpha_wrapper, function)
    is_channels_first = image.channel_axis == 0
    pixels = np.moveaxis(image.pixels, 0, -1) if is_channels_first else image.pixels
    channel_axis = None if image.channel_axis is None else -1
    page_indices = np.ndindex(pixels.shape[: image.page_axis_count])
    pages = [function(pixels[index], channel_axis=channel_axis, dtype=dtype) for index in page_indices]
    result = np.stack(pages).reshape(pixels.shape) if image.page_axis_count else pages[0]
    if image.has_alpha:
        result[..., -1] = pixels[..., -1]
    return image._replace(pixels=np.moveaxis(result, -1, 0) if is_channels_first else result)


def _format_shape(array: Array) -> str:
    return "x".join(map(str, array.shape))
