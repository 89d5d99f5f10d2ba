"""The weights of the Gaussian filters of `ndimage`."""

import numbers
import operator
import sys
from functools import lru_cache
from typing import Any

import numpy as np

from pyconv._pyconv import compute_gaussian_taps
from pyconv.typing import Array

MAX_SHARED_TAP_COUNT = 2**12


def compute_radius(sigma: Any, truncate: float) -> int:
    return int(truncate * float(sigma) + 0.5)


def parse_radius(radius: Any, sigma: Any, truncate: float) -> int:
    default_radius = compute_radius(sigma, truncate)  # SciPy raises its errors even if `radius` is set.
    radius = default_radius if radius is None else radius
    if not isinstance(radius, (int, numbers.Integral)) or radius < 0:
        raise ValueError(f"radius is {radius!r}, expected a non-negative integer")
    if int(radius) > sys.maxsize // 2:
        raise ValueError(f"radius is {radius} for sigma={sigma}, expected at most {sys.maxsize // 2}")
    return int(radius)


def parse_sigma(sigma: Any) -> Any:
    """SciPy squares a narrow float in its own type, which rounds the variance."""
    if isinstance(sigma, np.ndarray):
        sigma = sigma[()]
    if isinstance(sigma, (str, bytes)):  # `float` would parse it.
        raise TypeError(f"sigma is {sigma!r}, expected a number")
    return sigma if isinstance(sigma, (np.float16, np.float32)) else float(sigma)


@lru_cache(maxsize=16, typed=True)
def get_shared_taps(sigma: Any, order: int, radius: int, is_float: bool) -> Array:
    """The axes and terms of a filter mostly have the same taps, which take longer to compute than a small pass."""
    return _evaluate_hermite_form(sigma, order, radius) if is_float else evaluate_like_scipy(sigma, order, radius)


def _evaluate_hermite_form(sigma: Any, order: int, radius: int) -> Array:
    variance = sigma * sigma
    return compute_gaussian_taps(variance, -0.5 / variance, operator.index(order or 0), radius)


def evaluate_like_scipy(sigma: Any, order: int, radius: int) -> Array:
    """Returns a Gaussian's weights with SciPy's bits. SciPy computes a derivative's polynomial from coefficients."""
    gaussian = _evaluate_hermite_form(sigma, 0, radius)
    if not order:
        return gaussian
    powers = np.arange(order + 1)
    # This maps the coefficients of p to those of p' - x * p / sigma**2.
    derivative_matrix = np.eye(order + 1, k=1) * powers + np.eye(order + 1, k=-1) / -(sigma * sigma)
    coefficients = np.eye(order + 1)[0]
    for _ in range(order):
        coefficients = derivative_matrix.dot(coefficients)
    polynomial: Array = np.power.outer(np.arange(-radius, radius + 1), powers).dot(coefficients)
    return (polynomial * gaussian)[::-1]
