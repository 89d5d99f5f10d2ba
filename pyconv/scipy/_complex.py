"""Plans a complex correlation as one real one, on views that have axes for the real and imaginary parts."""

import numpy as np

from pyconv.scipy._axis_roles import plan_real
from pyconv.scipy._border import Border, make_valid_padding
from pyconv.scipy._plans import CorrelateFunction
from pyconv.typing import Algorithm, Array


def view_parts(array: Array) -> Array:
    """Appends an axis for the parts of each element: two if it is complex, and otherwise one."""
    return array[..., None].view(array.real.dtype)


def join_parts(parts: Array) -> Array:
    """The inverse of `view_parts`. Two parts must be adjacent float64 values."""
    return (parts.view(np.complex128) if parts.shape[-1] == 2 else parts)[..., 0]


def plan_complex(image: Array, kernel: Array, out: Array, border: Border, algorithm: Algorithm) -> CorrelateFunction:
    """As `_floats.plan_correlation`, for a complex `out` and a `fill_value` of 0."""
    is_complex_product = image.dtype.kind == kernel.dtype.kind

    def view_as_real(image: Array, kernel: Array, out: Array) -> tuple[Array, Array, Array]:
        if is_complex_product:  # The image's parts are input channels, and the output's are filters.
            return view_parts(image)[..., None, :], _make_product_matrices(kernel), view_parts(out)[..., None]
        return view_parts(image), view_parts(kernel), view_parts(out)

    real_border = border._replace(padding=border.padding + make_valid_padding(1 + is_complex_product))
    correlate = plan_real(*view_as_real(image, kernel, out), real_border, algorithm)
    return lambda image, kernel, out: correlate(*view_as_real(image, kernel, out))


def make_weight(kernel: Array, image: Array) -> Array:
    """Appends two axes to a complex kernel, for the parts of the output and those of `image`."""
    return _make_product_matrices(kernel) if image.dtype.kind == "c" else view_parts(kernel)[..., None]


def _make_product_matrices(kernel: Array) -> Array:
    """Returns `[[re, -im], [im, re]]` for each weight, on two new trailing axes. It is planar in memory."""
    real = kernel.real
    imag = kernel.imag
    matrices = np.array(((real, -imag), (imag, real)))
    return matrices.transpose(*range(2, matrices.ndim), 0, 1)
