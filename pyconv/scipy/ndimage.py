"""Drop-in replacements for the filters of `scipy.ndimage`, with SciPy's results and exception types.

Any other name of this module is SciPy's own.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from pyconv._planning.filter import FilterKind
from pyconv._pyconv import may_overlap
from pyconv.scipy._dispatch import (
    ARGUMENT_ERRORS,
    RejectedCallError,
    UnsupportedCallError,
    drop_in,
    make_module_dir,
    make_module_getattr,
)
from pyconv.scipy._ndimage_arguments import resolve_output, to_cacheable, warn_caller
from pyconv.scipy._ndimage_correlate import get_correlate1d_plan, get_correlate_plan
from pyconv.scipy._ndimage_rectangles import get_line_plan, get_rectangle_plan
from pyconv.scipy._ndimage_separable import (
    get_derivative_plan,
    get_gaussian1d_plan,
    get_gaussian_laplace_plan,
    get_gaussian_plan,
    get_gradient_magnitude_plan,
    get_laplace_plan,
)
from pyconv.scipy._plans import CorrelateFunction, FilterFunction
from pyconv.typing import Array, PerAxis

__all__ = [
    "convolve",
    "convolve1d",
    "correlate",
    "correlate1d",
    "gaussian_filter",
    "gaussian_filter1d",
    "gaussian_gradient_magnitude",
    "gaussian_laplace",
    "laplace",
    "maximum_filter",
    "maximum_filter1d",
    "minimum_filter",
    "minimum_filter1d",
    "prewitt",
    "sobel",
    "uniform_filter",
    "uniform_filter1d",
]

__getattr__ = make_module_getattr("ndimage")
__dir__ = make_module_dir("ndimage")

# The "grid-" modes are SciPy's synonyms of "reflect", "wrap" and "constant".
type Mode = Literal["reflect", "mirror", "nearest", "wrap", "constant", "grid-mirror", "grid-wrap", "grid-constant"]


class _GaussianOptions(TypedDict, total=False):
    truncate: float
    radius: int | Sequence[int | None] | None


@drop_in
def correlate(
    input: ArrayLike,
    weights: ArrayLike,
    output: Array | DTypeLike | None = None,
    mode: Mode = "reflect",
    cval: complex = 0.0,
    origin: PerAxis = 0,
    *,
    axes: int | Sequence[int] | None = None,
) -> Array:
    """Correlates `input` with the conjugate of `weights`, as `scipy.ndimage.correlate` does.

    Args:
        input: An array of any rank, of bool, integer, float32, float64, complex64 or complex128 dtype.
        weights: The kernel, with one axis per filtered axis.
        output: An array with the shape of `input` to fill, or the result's dtype; by default that of `input`.
            Integer results are truncated and wrap around.
        mode: The border: "reflect" (`b a | a b c`), "mirror" (`c b | a b c`), "nearest", "wrap" or "constant".
        cval: The value outside `input` with `mode="constant"`.
        origin: The kernel's offset, for all filtered axes or per axis. Index `size // 2 + origin` of `weights` is
            aligned with the output element, and must be inside `weights`.
        axes: The distinct axes to filter; by default all.

    Example:
        >>> from pyconv.scipy import ndimage
        >>> ndimage.correlate([1, 2, 4], [1, 0, -1], mode="constant")
        array([-2, -3,  2])
    """
    return _run_correlation(get_correlate_plan, input, weights, output, mode, cval, origin, axes, flip=False)


@drop_in
def convolve(
    input: ArrayLike,
    weights: ArrayLike,
    output: Array | DTypeLike | None = None,
    mode: Mode = "reflect",
    cval: complex = 0.0,
    origin: PerAxis = 0,
    *,
    axes: int | Sequence[int] | None = None,
) -> Array:
    """Convolves `input` with `weights`, as `scipy.ndimage.convolve` does.

    Args:
        input: As in `correlate`.
        weights: The kernel, with one axis per filtered axis.
        output: As in `correlate`.
        mode: As in `correlate`.
        cval: As in `correlate`.
        origin: As in `correlate`.
        axes: As in `correlate`.

    Example:
        >>> from pyconv.scipy import ndimage
        >>> ndimage.convolve([1, 2, 4], [1, 0, -1], mode="constant")
        array([ 2,  3, -2])
    """
    return _run_correlation(get_correlate_plan, input, weights, output, mode, cval, origin, axes, flip=True)


@drop_in
def correlate1d(
    input: ArrayLike,
    weights: ArrayLike,
    axis: int = -1,
    output: Array | DTypeLike | None = None,
    mode: Mode = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
) -> Array:
    """Correlates one axis with the conjugate of `weights`, as `scipy.ndimage.correlate1d` does.

    Args:
        input: As in `correlate`.
        weights: The 1-D kernel.
        axis: The axis to filter.
        output: As in `correlate`.
        mode: As in `correlate`.
        cval: As in `correlate`.
        origin: As in `correlate`.

    Example:
        >>> from pyconv.scipy import ndimage
        >>> ndimage.correlate1d([[1, 2, 4]], [1, 0, -1], mode="constant")
        array([[-2, -3,  2]])
    """
    return _run_correlation(get_correlate1d_plan, input, weights, output, mode, cval, origin, axis, flip=False)


@drop_in
def convolve1d(
    input: ArrayLike,
    weights: ArrayLike,
    axis: int = -1,
    output: Array | DTypeLike | None = None,
    mode: Mode = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
) -> Array:
    """Convolves one axis with `weights`, as `scipy.ndimage.convolve1d` does.

    Args:
        input: As in `correlate`.
        weights: The 1-D kernel.
        axis: The axis to filter.
        output: As in `correlate`.
        mode: As in `correlate`.
        cval: As in `correlate`.
        origin: As in `correlate`.

    Example:
        >>> from pyconv.scipy import ndimage
        >>> ndimage.convolve1d([[1, 2, 4]], [1, 0, -1], mode="constant")
        array([[ 2,  3, -2]])
    """
    return _run_correlation(get_correlate1d_plan, input, weights, output, mode, cval, origin, axis, flip=True)


@drop_in
def sobel(
    input: ArrayLike,
    axis: int = -1,
    output: Array | DTypeLike | None = None,
    mode: Mode | Sequence[Mode] = "reflect",
    cval: complex = 0.0,
) -> Array:
    """Correlates with `[-1, 0, 1]` along `axis` and `[1, 2, 1]` along all others, as `scipy.ndimage.sobel` does.

    Args:
        input: As in `correlate`.
        axis: The axis of the derivative.
        output: As in `correlate`.
        mode: As in `correlate`, for all filtered axes or per axis.
        cval: As in `correlate`.

    Example:
        >>> from pyconv.scipy import ndimage
        >>> ndimage.sobel([[0, 1, 4]])
        array([[ 4, 16, 12]])
    """
    center_weight = 2
    return _run_filter(get_derivative_plan, input, output, (axis, mode, cval, center_weight))


@drop_in
def prewitt(
    input: ArrayLike,
    axis: int = -1,
    output: Array | DTypeLike | None = None,
    mode: Mode | Sequence[Mode] = "reflect",
    cval: complex = 0.0,
) -> Array:
    """Correlates with `[-1, 0, 1]` along `axis` and `[1, 1, 1]` along all others, as `scipy.ndimage.prewitt` does.

    Args:
        input: As in `correlate`.
        axis: The axis of the derivative.
        output: As in `correlate`.
        mode: As in `correlate`, for all filtered axes or per axis.
        cval: As in `correlate`.

    Example:
        >>> from pyconv.scipy import ndimage
        >>> ndimage.prewitt([[0, 1, 4]])
        array([[ 3, 12,  9]])
    """
    center_weight = 1
    return _run_filter(get_derivative_plan, input, output, (axis, mode, cval, center_weight))


@drop_in
def laplace(
    input: ArrayLike,
    output: Array | DTypeLike | None = None,
    mode: Mode | Sequence[Mode] = "reflect",
    cval: complex = 0.0,
    *,
    axes: int | Sequence[int] | None = None,
) -> Array:
    """Sums the second differences along each axis, as `scipy.ndimage.laplace` does.

    Args:
        input: As in `correlate`.
        output: As in `correlate`.
        mode: As in `correlate`, for all filtered axes or per axis.
        cval: As in `correlate`.
        axes: As in `correlate`.

    Example:
        >>> from pyconv.scipy import ndimage
        >>> ndimage.laplace([0, 1, 4, 9])
        array([ 1,  2,  2, -5])
    """
    return _run_filter(get_laplace_plan, input, output, (mode, cval, axes))


@drop_in
def gaussian_filter(
    input: ArrayLike,
    sigma: float | Sequence[float],
    order: PerAxis = 0,
    output: Array | DTypeLike | None = None,
    mode: Mode | Sequence[Mode] = "reflect",
    cval: complex = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | Sequence[int | None] | None = None,
    axes: int | Sequence[int] | None = None,
) -> Array:
    """Convolves with a Gaussian or one of its derivatives, as `scipy.ndimage.gaussian_filter` does.

    Args:
        input: As in `correlate`.
        sigma: The standard deviation in elements, for all filtered axes or per axis. 0 skips an axis.
        order: The non-negative order of the derivative, for all filtered axes or per axis.
        output: As in `correlate`.
        mode: As in `correlate`, for all filtered axes or per axis.
        cval: As in `correlate`.
        truncate: The kernel's radius in standard deviations, where `radius` is None.
        radius: The kernel's non-negative radius in elements, for all filtered axes or per axis.
        axes: As in `correlate`.

    Example:
        >>> from pyconv.scipy import ndimage
        >>> ndimage.gaussian_filter([0, 0, 100, 0, 0], sigma=1)
        array([ 5, 24, 39, 24,  5])
    """
    return _run_filter(
        get_gaussian_plan, input, output, (to_cacheable(sigma), order, mode, cval, truncate, radius, axes)
    )


@drop_in
def gaussian_filter1d(
    input: ArrayLike,
    sigma: float,
    axis: int = -1,
    order: int = 0,
    output: Array | DTypeLike | None = None,
    mode: Mode = "reflect",
    cval: complex = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | None = None,
) -> Array:
    """Convolves one axis with a Gaussian or one of its derivatives, as `scipy.ndimage.gaussian_filter1d` does.

    Args:
        input: As in `correlate`.
        sigma: The standard deviation in elements.
        axis: The axis to filter.
        order: The non-negative order of the derivative.
        output: As in `correlate`.
        mode: As in `correlate`.
        cval: As in `correlate`.
        truncate: The kernel's radius in standard deviations, where `radius` is None.
        radius: The kernel's non-negative radius in elements.

    Example:
        >>> from pyconv.scipy import ndimage
        >>> ndimage.gaussian_filter1d([[0, 0, 100, 0, 0]], sigma=1)
        array([[ 5, 24, 39, 24,  5]])
    """
    options = sigma, axis, order, mode, cval, truncate, radius
    return _run_filter(get_gaussian1d_plan, input, output, options, promotes_output=True)


@drop_in
def gaussian_laplace(
    input: ArrayLike,
    sigma: float | Sequence[float],
    output: Array | DTypeLike | None = None,
    mode: Mode | Sequence[Mode] = "reflect",
    cval: complex = 0.0,
    *,
    axes: int | Sequence[int] | None = None,
    **kwargs: Unpack[_GaussianOptions],
) -> Array:
    """Sums the second Gaussian derivatives along each axis, as `scipy.ndimage.gaussian_laplace` does.

    Args:
        input: As in `correlate`.
        sigma: The standard deviation in elements, for all filtered axes or per axis. 0 skips an axis.
        output: As in `correlate`.
        mode: As in `correlate`, for all derivatives or per derivative.
        cval: As in `correlate`.
        axes: As in `correlate`.
        kwargs: `truncate` and `radius`, as in `gaussian_filter`.

    Example:
        >>> from pyconv.scipy import ndimage
        >>> ndimage.gaussian_laplace([0, 0, 100, 0, 0], sigma=1)
        array([ 19,   0, -39,   0,  19])
    """
    options = to_cacheable(sigma), mode, cval, axes, *_parse_gaussian_options(**kwargs)
    return _run_filter(get_gaussian_laplace_plan, input, output, options)


@drop_in
def gaussian_gradient_magnitude(
    input: ArrayLike,
    sigma: float | Sequence[float],
    output: Array | DTypeLike | None = None,
    mode: Mode | Sequence[Mode] = "reflect",
    cval: complex = 0.0,
    *,
    axes: int | Sequence[int] | None = None,
    **kwargs: Unpack[_GaussianOptions],
) -> Array:
    """Returns the norm of the first Gaussian derivatives, as `scipy.ndimage.gaussian_gradient_magnitude` does.

    Args:
        input: As in `correlate`.
        sigma: The standard deviation in elements, for all filtered axes or per axis. 0 skips an axis.
        output: As in `correlate`.
        mode: As in `correlate`, for all derivatives or per derivative.
        cval: As in `correlate`.
        axes: The distinct axes of the derivatives; by default all. The Gaussian smooths every axis.
        kwargs: `truncate` and `radius`, as in `gaussian_filter`.

    Example:
        >>> from pyconv.scipy import ndimage
        >>> ndimage.gaussian_gradient_magnitude([0, 0, 100, 0, 0], sigma=1)
        array([ 9, 24,  0, 24,  9])
    """
    options = to_cacheable(sigma), mode, cval, axes, *_parse_gaussian_options(**kwargs)
    return _run_filter(get_gradient_magnitude_plan, input, output, options)


@drop_in
def uniform_filter(
    input: ArrayLike,
    size: PerAxis = 3,
    output: Array | DTypeLike | None = None,
    mode: Mode | Sequence[Mode] = "reflect",
    cval: complex = 0.0,
    origin: PerAxis = 0,
    *,
    axes: int | Sequence[int] | None = None,
) -> Array:
    """Returns the mean of each rectangular window, as `scipy.ndimage.uniform_filter` does.

    A NaN or an infinity affects only the windows that contain it.

    Args:
        input: As in `correlate`.
        size: The window's size, for all filtered axes or per axis.
        output: As in `correlate`.
        mode: As in `correlate`, for all filtered axes or per axis.
        cval: As in `correlate`.
        origin: As in `correlate`.
        axes: As in `correlate`.

    Example:
        >>> from pyconv.scipy import ndimage
        >>> ndimage.uniform_filter([0, 0, 9, 0, 3])
        array([0, 3, 3, 4, 2])
    """
    options = FilterKind.SUM, to_cacheable(size), mode, cval, origin, axes
    return _run_filter(get_rectangle_plan, input, output, options, promotes_output=True)


@drop_in
def uniform_filter1d(
    input: ArrayLike,
    size: int,
    axis: int = -1,
    output: Array | DTypeLike | None = None,
    mode: Mode = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
) -> Array:
    """Returns the mean of each window along one axis, as `scipy.ndimage.uniform_filter1d` does.

    A NaN or an infinity affects only the windows that contain it.

    Args:
        input: As in `correlate`.
        size: The window's size.
        axis: The axis to filter.
        output: As in `correlate`.
        mode: As in `correlate`.
        cval: As in `correlate`.
        origin: As in `correlate`.

    Example:
        >>> from pyconv.scipy import ndimage
        >>> ndimage.uniform_filter1d([[0, 0, 9, 0, 3]], 3)
        array([[0, 3, 3, 4, 2]])
    """
    options = FilterKind.SUM, size, mode, cval, origin, axis
    return _run_filter(get_line_plan, input, output, options, promotes_output=True)


@drop_in
def maximum_filter(
    input: ArrayLike,
    size: PerAxis | None = None,
    footprint: ArrayLike | None = None,
    output: Array | DTypeLike | None = None,
    mode: Mode | Sequence[Mode] = "reflect",
    cval: float = 0.0,
    origin: PerAxis = 0,
    *,
    axes: int | Sequence[int] | None = None,
) -> Array:
    """Returns the maximum of each window, as `scipy.ndimage.maximum_filter` does.

    A window that contains a NaN gives NaN.

    Args:
        input: As in `correlate`, but real.
        size: The window's size, for all filtered axes or per axis. `footprint` overrides it.
        footprint: A mask of the window's elements. SciPy computes the call unless they are all true.
        output: As in `correlate`.
        mode: As in `correlate`, for all filtered axes or per axis.
        cval: As in `correlate`.
        origin: As in `correlate`.
        axes: As in `correlate`.

    Example:
        >>> from pyconv.scipy import ndimage
        >>> ndimage.maximum_filter([1, 5, 2, 4, 3], size=3)
        array([5, 5, 5, 4, 4])
    """
    size = _get_window_shape(size, footprint)
    return _run_filter(get_rectangle_plan, input, output, (FilterKind.MAXIMUM, size, mode, cval, origin, axes))


@drop_in
def maximum_filter1d(
    input: ArrayLike,
    size: int,
    axis: int = -1,
    output: Array | DTypeLike | None = None,
    mode: Mode = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> Array:
    """Returns the maximum of each window along one axis, as `scipy.ndimage.maximum_filter1d` does.

    A window that contains a NaN gives NaN.

    Args:
        input: As in `correlate`, but real.
        size: The window's size.
        axis: The axis to filter.
        output: As in `correlate`.
        mode: As in `correlate`.
        cval: As in `correlate`.
        origin: As in `correlate`.

    Example:
        >>> from pyconv.scipy import ndimage
        >>> ndimage.maximum_filter1d([[1, 5, 2, 4, 3]], 3)
        array([[5, 5, 5, 4, 4]])
    """
    return _run_filter(get_line_plan, input, output, (FilterKind.MAXIMUM, size, mode, cval, origin, axis))


@drop_in
def minimum_filter(
    input: ArrayLike,
    size: PerAxis | None = None,
    footprint: ArrayLike | None = None,
    output: Array | DTypeLike | None = None,
    mode: Mode | Sequence[Mode] = "reflect",
    cval: float = 0.0,
    origin: PerAxis = 0,
    *,
    axes: int | Sequence[int] | None = None,
) -> Array:
    """Returns the minimum of each window, as `scipy.ndimage.minimum_filter` does.

    A window that contains a NaN gives NaN.

    Args:
        input: As in `correlate`, but real.
        size: The window's size, for all filtered axes or per axis. `footprint` overrides it.
        footprint: A mask of the window's elements. SciPy computes the call unless they are all true.
        output: As in `correlate`.
        mode: As in `correlate`, for all filtered axes or per axis.
        cval: As in `correlate`.
        origin: As in `correlate`.
        axes: As in `correlate`.

    Example:
        >>> from pyconv.scipy import ndimage
        >>> ndimage.minimum_filter([1, 5, 2, 4, 3], size=3)
        array([1, 1, 2, 2, 3])
    """
    size = _get_window_shape(size, footprint)
    return _run_filter(get_rectangle_plan, input, output, (FilterKind.MINIMUM, size, mode, cval, origin, axes))


@drop_in
def minimum_filter1d(
    input: ArrayLike,
    size: int,
    axis: int = -1,
    output: Array | DTypeLike | None = None,
    mode: Mode = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> Array:
    """Returns the minimum of each window along one axis, as `scipy.ndimage.minimum_filter1d` does.

    A window that contains a NaN gives NaN.

    Args:
        input: As in `correlate`, but real.
        size: The window's size.
        axis: The axis to filter.
        output: As in `correlate`.
        mode: As in `correlate`.
        cval: As in `correlate`.
        origin: As in `correlate`.

    Example:
        >>> from pyconv.scipy import ndimage
        >>> ndimage.minimum_filter1d([[1, 5, 2, 4, 3]], 3)
        array([[1, 1, 2, 2, 3]])
    """
    return _run_filter(get_line_plan, input, output, (FilterKind.MINIMUM, size, mode, cval, origin, axis))


def _parse_gaussian_options(truncate: float = 4.0, radius: Any = None) -> tuple[float, Any]:
    return truncate, radius


def _get_window_shape(size: PerAxis | None, footprint: ArrayLike | None) -> Any:
    if footprint is None:
        if size is None:
            raise RuntimeError("size and footprint are None, expected one of them")
        return to_cacheable(size)
    mask = np.asarray(footprint, bool)
    true_count = np.count_nonzero(mask)
    if 0 < true_count < mask.size:
        raise UnsupportedCallError("footprint has false elements")
    if size is not None:
        warn_caller("ignoring size because footprint is set")
    if not true_count:
        raise ValueError(f"footprint of shape {mask.shape} has no true element, expected at least one")
    return mask.shape


def _run_correlation(
    get_plan: Callable[..., CorrelateFunction],
    input: ArrayLike,
    weights: ArrayLike,
    output: Array | DTypeLike | None,
    mode: Mode,
    cval: complex,
    origin: PerAxis,
    axes: int | Sequence[int] | None,
    flip: bool,
) -> Array:
    try:
        image = np.asarray(input)
        kernel = np.asarray(weights)
        kernel_kind = kernel.dtype.kind
        if kernel_kind not in "biufc":
            kernel = kernel.astype(np.float64)
        out = resolve_output(output, image, kernel_kind == "c" or image.dtype.kind == "c")
        if output is not None:
            image = image.copy() if may_overlap(image, out) else image
            kernel = kernel.copy() if may_overlap(kernel, out) else kernel
        correlate_arrays = get_plan(image, kernel, out, mode, cval, origin, axes, flip)
    except ARGUMENT_ERRORS as error:
        raise RejectedCallError(error) from None
    correlate_arrays(image, kernel, out)
    return out


def _run_filter(
    get_plan: Callable[..., FilterFunction],
    input: ArrayLike,
    output: Array | DTypeLike | None,
    options: tuple[Any, ...],
    promotes_output: bool = False,
) -> Array:
    """With `promotes_output`, a real dtype as `output` becomes complex for a complex input."""
    try:
        image = np.asarray(input)
        out = resolve_output(output, image, promotes_output and image.dtype.kind == "c")
        if output is not None and may_overlap(image, out):
            image = image.copy()
        filter_image = get_plan(image, out, *options)
    except ARGUMENT_ERRORS as error:
        raise RejectedCallError(error) from None
    filter_image(image, out)
    return out
