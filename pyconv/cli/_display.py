"""Scales and quantizes a filter's output to the integer range of PNG and JPEG."""

from typing import Any, Literal

import numpy as np

from pyconv import filters
from pyconv.cli._pixels import Image, infer_opaque_level
from pyconv.typing import Array

# How a filter's output maps to gray levels: from 0 to its peak, symmetrically around 0, or as the input times a gain.
type Scaling = Literal["magnitude", "signed"] | float


def select_display_dtype(source: Array, suffix: str) -> np.dtype[Any]:
    return np.dtype(np.uint16 if suffix == ".png" and source.dtype.type is np.uint16 else np.uint8)


def scale_for_display(result: Image, *, source: Array, scaling: Scaling, dtype: np.dtype[Any]) -> Image:
    """Converts a grayscale or RGB `result` to `dtype`. Its alpha channel has the range of `source`."""
    color_index: Any = np.s_[..., :-1] if result.has_alpha else ...
    values = result.pixels[color_index]
    if isinstance(scaling, str):
        white_level = max(map(abs, _compute_finite_range(values))) or 1.0
        black_level = -white_level if scaling == "signed" else 0.0
    else:
        value_range = (0, result.white_level) if result.white_level else _infer_value_range(source[color_index])
        black_level, white_level = (scaling * level for level in value_range)
    pixels = np.empty(result.pixels.shape, dtype)
    _quantize_values(values, black_level=black_level, white_level=white_level, out=pixels[color_index])
    if result.has_alpha:
        opaque_level = infer_opaque_level(source[..., -1], result.white_level)
        _quantize_values(result.pixels[..., -1], black_level=0, white_level=opaque_level, out=pixels[..., -1])
    return result._replace(pixels=pixels, white_level=None)


def _infer_value_range(source: Array) -> tuple[float, float]:
    """Returns the range of uint8 or uint16; for other dtypes, the first that fits of [0, 1], [0, 255], [min, max]."""
    if source.dtype.type in (np.uint8, np.uint16):
        return 0, np.iinfo(source.dtype).max
    minimum, maximum = _compute_finite_range(source)
    if minimum >= 0 and maximum <= 255:
        return 0, 1 if maximum <= 1 else 255
    return minimum, maximum if maximum > minimum else minimum + abs(minimum)


def _compute_finite_range(values: Array) -> tuple[float, float]:
    minimum = float(values.min())
    maximum = float(values.max())
    if np.isfinite([minimum, maximum]).all():
        return minimum, maximum
    finite_values = values[np.isfinite(values)]
    return _compute_finite_range(finite_values) if finite_values.size else (0, 0)


def _quantize_values(values: Array, *, black_level: float, white_level: float, out: Array) -> None:
    value_range = white_level - black_level
    levels = values / value_range - black_level / value_range
    # A filter's integer result is rounded and saturated, and NaN gives 0.
    filters.correlate(levels, [[np.iinfo(out.dtype).max]], axes=(0, 1), out=out)
