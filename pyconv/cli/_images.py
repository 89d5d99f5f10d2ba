"""Reads and writes image files."""

import os
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from pyconv._extras import needs_extra
from pyconv._files import write_atomically
from pyconv.cli._pixels import (
    DEFAULT_ORIENTATION,
    ORIENTATION_TAG,
    Image,
    apply_orientation,
    convert_to_rgb,
    select_icc_profile,
)
from pyconv.typing import Array

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

_TIFF_SUFFIXES = (".tif", ".tiff")
EXACT_SUFFIXES = (".npy", *_TIFF_SUFFIXES)  # The formats that store a filter's output unscaled.
OUTPUT_SUFFIXES = (".png", ".jpg", ".jpeg", *EXACT_SUFFIXES)
_TIFF_BYTE_ORDERS = (b"II", b"MM")
# Of other formats, such as AVIF, JPEG 2000, PSD and ICO, Pillow may drop bits or images without an error.
_PILLOW_FORMATS = ("PNG", "JPEG", "MPO", "GIF", "WEBP", "BMP", "PPM", "TGA")
_MPO_ENTRIES_TAG = 0xB002
_PNG_HEADER_NBYTES = 33  # The signature and the IHDR chunk.
_JPEG_QUALITY = 95


def read_image(path: str | os.PathLike[str]) -> Image:
    """Reads all of an image or a .npy file at its full bit depth, or raises `ValueError` with the cause.

    The pixels are (H, W) for grayscale, and (H, W, C) for grayscale with alpha, RGB and RGBA. The pages of a TIFF stack
    are leading axes. A .npy array keeps its shape.
    """
    suffix = Path(path).suffix.lower()
    with open(path, "rb") as file:
        try:
            if suffix == ".npy":
                return _decode_npy(file)
            if suffix == ".npz":
                raise ValueError("a .npz archive is not supported; save one of its arrays with numpy.save")
            if file.peek().startswith(_TIFF_BYTE_ORDERS):  # TIFF has many suffixes, such as .btf, .lsm and .stk.
                with needs_extra("images"):
                    from pyconv.cli._tiff import decode_tiff

                return decode_tiff(file)
            return _decode_with_pillow(file)
        except ImportError, MemoryError:
            raise
        except Exception as error:  # On corrupt data, decoders raise anything from EOFError to SyntaxError.
            raise ValueError(f"cannot read {path}: {error}") from error


def write_image(path: Path, image: Image) -> None:
    """Atomically writes the format that the suffix names, which is one of `OUTPUT_SUFFIXES`."""
    suffix = path.suffix.lower()
    try:
        with write_atomically(path) as stream:
            if suffix == ".npy":
                np.save(stream, image.pixels)
            elif suffix in _TIFF_SUFFIXES:
                with needs_extra("images"):
                    from pyconv.cli._tiff import encode_tiff

                encode_tiff(stream, image)
            elif suffix == ".png":
                _encode_png(stream, image)
            else:
                _encode_jpeg(stream, image)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}") from error


def _decode_npy(file: BinaryIO) -> Image:
    pixels = np.lib.format.read_array(file, allow_pickle=False)
    if file.read(1):
        raise ValueError("it has more data after its first array; save one array per file")
    has_channels = pixels.ndim == 3 and pixels.shape[2] <= 4 and pixels.shape[2] < pixels.shape[0]
    return Image(pixels, channel_axis=-1 if has_channels else None)


def _decode_with_pillow(file: BinaryIO) -> Image:
    with needs_extra("images"):
        import PIL.Image

    PIL.Image.MAX_IMAGE_PIXELS = None  # The decompression bomb limit would reject the user's own large photos.
    try:
        image = PIL.Image.open(file)
    except PIL.UnidentifiedImageError:
        raise ValueError("it is damaged, or is not a PNG, a JPEG or another supported image format") from None
    with image:
        if image.format not in _PILLOW_FORMATS:
            raise ValueError(f"the format {image.format} is not supported; convert it to PNG or TIFF")
        if (frame_count := _count_frames(image)) > 1:
            raise ValueError(f"it has {frame_count} frames, expected 1; convert it to a TIFF stack")
        is_16_bit_png = image.format == "PNG" and str(image.tile[0].args).endswith(";16B")
        orientation = image.getexif().get(ORIENTATION_TAG, DEFAULT_ORIENTATION)
        pixels = _decode_16_bit_png(file) if is_16_bit_png else _extract_pixels(image)
        channel_count = pixels.shape[2] if pixels.ndim == 3 else 1
        return Image(
            apply_orientation(pixels, orientation, row_axis=0),
            channel_axis=-1 if pixels.ndim == 3 else None,
            has_alpha=channel_count in (2, 4),
            color_count=3 if channel_count >= 3 else 1,
            icc_profile=image.info.get("icc_profile"),
        )


def _count_frames(image: ImageFile) -> int:
    """Excludes the previews and gain maps that cameras append to a JPEG photo, which make it an MPO file."""
    from PIL.MpoImagePlugin import MpoImageFile

    if not isinstance(image, MpoImageFile) or not image.mpinfo:
        return getattr(image, "n_frames", 1)
    width = image.width
    frame_count = 1
    for index, entry in enumerate(image.mpinfo[_MPO_ENTRIES_TAG][1:], 1):
        frame_type = entry["Attribute"]["MPType"]
        if frame_type in ("Undefined", "Unknown"):
            image.seek(index)
            frame_count += image.width >= width
        else:
            frame_count += "Thumbnail" not in frame_type
    image.seek(0)
    return frame_count


def _decode_16_bit_png(file: BinaryIO) -> Array:
    """Pillow would truncate 16-bit color to 8 bits."""
    with needs_extra("images"):
        import imagecodecs

    file.seek(0)
    return np.asarray(imagecodecs.png_decode(file.read()))


def _extract_pixels(image: ImageFile) -> Array:
    if image.format == "PPM" and image.mode == "RGB":
        arguments = image.tile[0].args  # The raw mode, and the maximum value unless that is 255.
        if isinstance(arguments, tuple) and arguments[1] > 255:
            raise ValueError("a color PPM with more than 8 bits is not supported; convert it to PNG or TIFF")
    if image.mode == "CMYK":
        return convert_to_rgb(image, image.info.get("icc_profile"))
    if image.mode == "F":
        return np.array(image)
    if image.mode.startswith("I"):  # Pillow scales a PGM with more than 8 bits to 16.
        return np.array(image).astype(np.uint16)
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    return np.array(image.convert(f"{mode}A" if image.has_transparency_data else mode))


def _encode_png(stream: BinaryIO, image: Image) -> None:
    """Pillow cannot encode 16-bit color, and imagecodecs cannot embed a profile."""
    with needs_extra("images"):
        import imagecodecs
        from PIL.PngImagePlugin import putchunk

    data = memoryview(imagecodecs.png_encode(np.ascontiguousarray(image.pixels)))
    stream.write(data[:_PNG_HEADER_NBYTES])
    if icc_profile := select_icc_profile(image):
        putchunk(stream, b"iCCP", b"ICC Profile\0\0", zlib.compress(icc_profile))
    stream.write(data[_PNG_HEADER_NBYTES:])


def _encode_jpeg(stream: BinaryIO, image: Image) -> None:
    with needs_extra("images"):
        import PIL.Image

    pillow_image = PIL.Image.fromarray(image.pixels)
    pillow_image = pillow_image.convert(pillow_image.mode.removesuffix("A"))
    pillow_image.save(stream, format="JPEG", quality=_JPEG_QUALITY, icc_profile=select_icc_profile(image))
