"""Runs filters on an image whose last channel is alpha, so that the colors of transparent pixels do not spread."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pyconv.typing import Array

_MIN_RELATIVE_WEIGHT = 1e-12  # A smaller sum of alpha weights may be float64 rounding error.


def smooth_with_alpha(function: Callable[..., Array], pixels: Array, **options: Any) -> Array:
    """Weights each color by its alpha, the last channel. Where all weights are 0, the colors are unweighted."""
    result = function(pixels, **options)
    alpha = pixels[..., -1].astype(np.float64)
    if alpha.min() == alpha.max():
        return result
    weight_sums = function(alpha)
    has_weight = weight_sums > _MIN_RELATIVE_WEIGHT * np.nanmax(weight_sums)
    gains = function(np.ones_like(alpha))  # The kernel's sum, less the taps that read zero padding.
    for channel in range(pixels.shape[-1] - 1):
        premultiplied = np.where(alpha > 0, pixels[..., channel], 0) * alpha
        np.divide(function(premultiplied) * gains, weight_sums, out=result[..., channel], where=has_weight)
    return result


def compute_visible_extremum(is_maximum: bool, function: Callable[..., Array], pixels: Array, **options: Any) -> Array:
    """Ignores the pixels whose alpha is 0, and leaves their colors unchanged."""
    is_visible = pixels[..., -1:] > 0
    identity = (np.fmin if is_maximum else np.fmax).reduce(pixels, axis=None)
    return np.where(is_visible, function(np.where(is_visible, pixels, identity), **options), pixels)
