"""Decoded images, and the conversions that the file formats share."""

import io
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyconv.typing import Array

if TYPE_CHECKING:
    import PIL.Image

ORIENTATION_TAG = 274  # In both EXIF and TIFF.
DEFAULT_ORIENTATION = 1
_ICC_COLOR_SPACE = slice(16, 20)  # The field of an ICC profile's header.


class Image(NamedTuple):
    """Pixels, and the meaning of their axes and values."""

    pixels: Array
    channel_axis: int | None = None
    has_alpha: bool = False  # As the last channel, and not premultiplied.
    page_axis_count: int = 0  # The number of leading axes that index the pages of a TIFF stack.
    color_count: int | None = None  # 1 for grayscale, 3 for RGB, or None if the file does not say.
    white_level: int | None = None  # If it is not implied by the dtype, such as 4095 for 12 bits.
    icc_profile: bytes | None = None


def apply_orientation(pixels: Array, orientation: int, *, row_axis: int) -> Array:
    """EXIF orientations 2 to 4 flip the axes, and 5 to 8 also transpose them."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(row_axis, row_axis + 1)
    if orientation in (3, 4, 7, 8):
        pixels = np.flip(pixels, row_axis)
    if orientation in (2, 3, 6, 7):
        pixels = np.flip(pixels, row_axis + 1)
    return np.asarray(pixels, order="C")


def convert_to_rgb(image: PIL.Image.Image, icc_profile: bytes | None) -> Array:
    """Converts CMYK, YCbCr or CIELAB. CMYK with a profile becomes sRGB."""
    if image.mode == "CMYK" and icc_profile and icc_profile[_ICC_COLOR_SPACE] == b"CMYK":
        from PIL import ImageCms

        srgb = ImageCms.createProfile("sRGB")
        return np.array(ImageCms.profileToProfile(image, io.BytesIO(icc_profile), srgb, outputMode="RGB"))
    return np.array(image.convert("RGB"))


def select_icc_profile(image: Image) -> bytes | None:
    """Returns the image's profile, unless it describes a color space from which the pixels were converted."""
    color_space = {1: b"GRAY", 3: b"RGB ", None: None}[image.color_count]
    return image.icc_profile if image.icc_profile and image.icc_profile[_ICC_COLOR_SPACE] == color_space else None


def infer_opaque_level(alpha: Array, white_level: int | None) -> float:
    """Returns the alpha of an opaque pixel. For floats, it is the first of 1, 255 and 65535 that bounds `alpha`."""
    if white_level:
        return white_level
    if alpha.dtype.type in (np.uint8, np.uint16):
        return np.iinfo(alpha.dtype).max
    maximum = float(np.max(alpha, where=np.isfinite(alpha), initial=0))
    return next((level for level in (1, 255, 65535) if maximum <= level * 1.01), maximum)  # Resampling can overshoot.
