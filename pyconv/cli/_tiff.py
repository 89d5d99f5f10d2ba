"""Reads and writes TIFF files. Importing this module requires the `images` extra."""

import logging
from typing import BinaryIO

import numpy as np
import PIL.Image
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, TiffFile, TiffPage

from pyconv.cli._pixels import (
    DEFAULT_ORIENTATION,
    ORIENTATION_TAG,
    Image,
    apply_orientation,
    convert_to_rgb,
    infer_opaque_level,
    select_icc_profile,
)
from pyconv.typing import Array

# The supported color spaces, and the number of samples of each.
_SAMPLE_COUNTS = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,
    PHOTOMETRIC.CIELAB: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
_PILLOW_MODES = {PHOTOMETRIC.YCBCR: "YCbCr", PHOTOMETRIC.CIELAB: "LAB", PHOTOMETRIC.SEPARATED: "CMYK"}
_JPEG_COMPRESSIONS = (COMPRESSION.OJPEG, COMPRESSION.JPEG, COMPRESSION.JPEG_LOSSY, COMPRESSION.ALT_JPEG)
# Pillow's conversion from YCbCr assumes these values of the tags.
_YCBCR_DEFAULTS = {"YCbCrCoefficients": (0.299, 0.587, 0.114), "ReferenceBlackWhite": (0, 255, 128, 255, 128, 255)}
_CMYK_INK_SET = 1


def decode_tiff(file: BinaryIO) -> Image:
    """Decodes every page, except reduced-resolution copies. Raises `ValueError` if they do not form one array."""
    logger = tifffile.logger()
    logger.addFilter(_raise_logged_errors)
    try:
        with TiffFile(file) as tiff:
            return _decode_pages(tiff, _list_pages(tiff))
    finally:
        logger.removeFilter(_raise_logged_errors)


def encode_tiff(stream: BinaryIO, image: Image) -> None:
    channel_count = image.pixels.shape[-1] if image.channel_axis == -1 else 1
    color_count = image.color_count or (3 if channel_count - image.has_alpha == 3 else 1)
    extra_samples = ["unspecified"] * (channel_count - color_count - image.has_alpha)
    if image.has_alpha:
        extra_samples.append("unassalpha")
    photometric = "rgb" if color_count == 3 else "minisblack"
    tifffile.imwrite(
        stream,
        _convert_to_storable(image.pixels),
        photometric=photometric if image.pixels.ndim > 1 else None,  # With one, tifffile requires two axes.
        planarconfig="contig" if channel_count > 1 else None,
        extrasamples=extra_samples or None,
        iccprofile=select_icc_profile(image),
    )


def _convert_to_storable(pixels: Array) -> Array:
    """tifffile writes long doubles and 1-D booleans, but cannot read them back."""
    if pixels.dtype.type is np.longdouble:
        return pixels.astype(np.float64)
    return pixels.astype(np.uint8) if pixels.dtype == bool and pixels.ndim == 1 else pixels


def _raise_logged_errors(record: logging.LogRecord) -> bool:
    """For some corruption, such as a truncated stack, tifffile only logs an error and returns partial data."""
    if record.levelno >= logging.ERROR:
        raise ValueError(record.getMessage())
    return False


def _list_pages(tiff: TiffFile) -> list[TiffPage]:
    pages = [page.aspage() for page in tiff.pages]
    if not pages:
        raise ValueError("it contains no image")
    for number, page in enumerate(pages, 1):
        if any(child.size >= page.size for child in page.pages or ()):
            raise ValueError(f"page {number} has a full-resolution image in a SubIFD, which is not supported")
    return [page for page in pages if not page.is_reduced] or pages


def _decode_pages(tiff: TiffFile, pages: list[TiffPage]) -> Image:
    """A series has the axes that the metadata declares, but it may omit pages, and it has one page's tags."""
    series = tiff.series[0]
    first_page = pages[0]
    if series.is_truncated and len(pages) == 1:  # Large ImageJ stacks store all planes after a single IFD.
        is_complete = True
    elif any(other.is_truncated for other in tiff.series):
        raise ValueError("it contains a stack without an IFD per page, and further images")
    elif (declared_count := (tiff.imagej_metadata or {}).get("images", 1)) > len(pages) * first_page.samplesperpixel:
        raise ValueError(f"its ImageJ metadata declares {declared_count} pages, but it contains {len(pages)}")
    else:
        is_complete = series.size == sum(page.size for page in pages) and len(set(map(_get_encoding, pages))) == 1
    if is_complete:
        axes = series.axes
        # Metadata may give a page's axes any name. With YXC and one sample per pixel, a page is only a row.
        is_row_per_page = axes.endswith("YXC") and first_page.samplesperpixel == 1
        if series.shape[-first_page.ndim :] == first_page.shape and not is_row_per_page:
            axes = first_page.axes.rjust(series.ndim, "Q")
        return _convert_samples(series.asarray(), axes, first_page)

    images = [_convert_samples(page.asarray(), page.axes, page) for page in pages]
    descriptions = list(map(_describe_image, images))
    for number, description in enumerate(descriptions, 1):
        if description != descriptions[0]:
            raise ValueError(f"page {number} is {description}, but page 1 is {descriptions[0]}; split the file")
    if len(images) == 1:
        return images[0]
    pixels = np.stack([image.pixels for image in images])
    return images[0]._replace(pixels=pixels, page_axis_count=images[0].page_axis_count + 1)


def _get_encoding(page: TiffPage) -> tuple[object, ...]:
    """Returns what determines the meaning of a page's samples."""
    colormap = None if page.colormap is None else page.colormap.tobytes()
    return page.hash, page.photometric, page.tags.valueof(ORIENTATION_TAG), colormap, page.iccprofile


def _describe_image(image: Image) -> str:
    color = ("RGB" if image.color_count == 3 else "grayscale") + (" with alpha" if image.has_alpha else "")
    bit_depth = f" ({image.white_level.bit_length()}-bit)" if image.white_level else ""
    return f"{image.pixels.shape} {image.pixels.dtype}{bit_depth} {color}"


def _convert_samples(samples: Array, axes: str, page: TiffPage) -> Image:
    """Converts samples with the tags of `page` to upright grayscale or RGB, with straight alpha."""
    if page.photometric not in _SAMPLE_COUNTS:
        raise ValueError(f"its color space {getattr(page.photometric, 'name', page.photometric)} is not supported")
    sample_count = _SAMPLE_COUNTS[page.photometric]
    if page.samplesperpixel < sample_count:
        raise ValueError(f"it has {page.samplesperpixel} samples per pixel, expected {sample_count} for its colors")
    if page.samplesperpixel == 1:
        samples = samples[..., None]
    elif "S" in axes:
        samples = np.moveaxis(samples, axes.index("S"), -1)
        axes = axes.replace("S", "")
    else:
        raise ValueError(f"its metadata declares the axes {axes}, which do not match its pages' {page.axes}")
    colors, extras = np.split(samples, [sample_count], axis=-1)
    extra_types = page.extrasamples
    if not extra_types and page.photometric == PHOTOMETRIC.RGB and extras.shape[-1] == 1:
        extra_types = (EXTRASAMPLE.UNASSALPHA,)  # Old writers omit the tag. libtiff and Pillow assume alpha too.
    if any(extra_types[:-1]):
        raise ValueError("it has further channels after its alpha channel, which is not supported")

    # tifffile scales samples of unequal bit depths, such as RGB565, to the range of the dtype.
    bit_count = page.bitspersample if isinstance(page.bitspersample, int) else 8 * samples.itemsize
    white_level = 2**bit_count - 1 if samples.dtype.kind == "u" and bit_count < 8 * samples.itemsize else None
    if EXTRASAMPLE.ASSOCALPHA in extra_types:
        colors = _unpremultiply_colors(colors, extras[..., -1:], page, white_level)
    if page.photometric == PHOTOMETRIC.PALETTE:
        if extras.size:
            raise ValueError("it has a palette and further channels, which is not supported")
        colors = page.colormap.T.take(colors[..., 0], axis=0)
        white_level = _infer_palette_white_level(page.colormap)
    elif page.photometric == PHOTOMETRIC.MINISWHITE:
        if colors.dtype.kind not in "bu":
            raise ValueError(f"it is min-is-white with dtype {colors.dtype}, which defines no black level")
        colors = colors ^ colors.dtype.type(2**bit_count - 1)
    elif page.photometric in _PILLOW_MODES and not _is_decoded_as_rgb(page):
        colors = _convert_color_space(colors, page)

    pixels = np.concatenate([colors, extras], axis=-1) if extras.size else colors
    if pixels.shape[-1] == 1:
        pixels = pixels[..., 0]
    row_axis = max(axes.find("Y"), 0)
    return Image(
        apply_orientation(pixels, page.tags.valueof(ORIENTATION_TAG, DEFAULT_ORIENTATION), row_axis=row_axis),
        channel_axis=-1 if pixels.ndim > row_axis + 2 else None,
        has_alpha=any(extra_types),
        page_axis_count=row_axis,
        color_count=colors.shape[-1],
        white_level=white_level,
        icc_profile=page.iccprofile,
    )


def _unpremultiply_colors(colors: Array, alpha: Array, page: TiffPage, white_level: int | None) -> Array:
    if page.photometric not in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.SEPARATED):
        raise ValueError(f"it has associated alpha in the color space {page.photometric.name}, which is not supported")
    if colors.dtype.kind == "f":
        opaque_level = infer_opaque_level(alpha, white_level)
    else:
        opaque_level = white_level or np.iinfo(colors.dtype).max
    straight = np.divide(colors * np.float64(opaque_level), alpha, out=np.zeros(colors.shape), where=alpha > 0)
    if colors.dtype.kind != "f":
        straight = np.minimum(np.rint(straight), opaque_level)
    return straight.astype(colors.dtype)


def _infer_palette_white_level(colormap: Array) -> int:
    """Entries have 16 bits, but some writers store 8-bit colors in the low byte, and Pillow in the high byte."""
    if colormap.max() <= 0xFF:
        return 0xFF
    return 0xFFFF if (colormap & 0xFF).any() else 0xFF00


def _is_decoded_as_rgb(page: TiffPage) -> bool:
    """tifffile has its JPEG codec convert interleaved YCbCr."""
    if page.photometric != PHOTOMETRIC.YCBCR or page.compression not in _JPEG_COMPRESSIONS:
        return False
    return bool(page.planarconfig == PLANARCONFIG.CONTIG and not page.extrasamples)


def _convert_color_space(colors: Array, page: TiffPage) -> Array:
    mode = _PILLOW_MODES[page.photometric]
    if colors.dtype.kind not in "iu" or page.bitspersample != 8:
        raise ValueError(f"it is {page.bitspersample}-bit {mode}, expected 8-bit; convert it to RGB")
    if page.tags.valueof("InkSet", _CMYK_INK_SET) != _CMYK_INK_SET:
        raise ValueError("its inks are not CMYK; convert it to RGB")
    for name, expected in _YCBCR_DEFAULTS.items():
        rationals = page.tags.valueof(name) if mode == "YCbCr" else None
        if rationals and not np.allclose(np.divide(rationals[::2], rationals[1::2]), expected, atol=1e-3):
            raise ValueError(f"it is YCbCr with a {name} other than {expected}; convert it to RGB")
    width = colors.shape[-2]
    image = PIL.Image.frombytes(mode, (width, colors[..., 0].size // width), colors.tobytes())
    return convert_to_rgb(image, page.iccprofile).reshape(*colors.shape[:-1], 3)
