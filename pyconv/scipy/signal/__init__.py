"""Drop-in replacements for the convolutions of `scipy.signal`. Every other name is SciPy's own."""

import os
import warnings
from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from pyconv.scipy._dispatch import ARGUMENT_ERRORS, RejectedCallError, drop_in, make_module_dir, make_module_getattr
from pyconv.scipy._signal_2d import get_correlate2d_plan, parse_fillvalue
from pyconv.scipy._signal_nd import get_convolve_plan, get_fftconvolve_plan
from pyconv.scipy._signal_upfirdn import get_upfirdn_plan
from pyconv.typing import Array, PaddingName

__all__ = ["convolve", "convolve2d", "correlate", "correlate2d", "fftconvolve", "oaconvolve", "upfirdn"]
__getattr__ = make_module_getattr("signal")
__dir__ = make_module_dir("signal")

_PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(__file__))

# The last three are SciPy's synonyms of the first three.
type Boundary = Literal["fill", "wrap", "symm", "pad", "circular", "symmetric"]
type Method = Literal["auto", "direct", "fft"]


@drop_in
def convolve(in1: ArrayLike, in2: ArrayLike, mode: PaddingName = "full", method: Method = "auto") -> Array:
    """Convolves two N-D arrays, as `scipy.signal.convolve` does.

    Args:
        in1: An array of any rank.
        in2: An array of the same rank.
        mode: The output size: "full", "same" (that of `in1`) or "valid". With "valid", one input must be at least as
            large as the other along every convolved axis.
        method: "direct" sums each window directly. "auto" and "fft" let pyconv select the fastest algorithm.

    Returns:
        An array of the inputs' common dtype. Integer sums are exact, modulo the range of that dtype.

    Example:
        >>> from pyconv.scipy import signal
        >>> signal.convolve([1, 2, 4], [1, -1])
        array([ 1,  1,  2, -4])
    """
    return _run_convolution(in1, in2, mode, method, is_correlation=False)


@drop_in
def correlate(in1: ArrayLike, in2: ArrayLike, mode: PaddingName = "full", method: Method = "auto") -> Array:
    """Cross-correlates `in1` with the conjugate of `in2`, as `scipy.signal.correlate` does.

    Args:
        in1: An array of any rank.
        in2: An array of the same rank.
        mode: The output size: "full", "same" (that of `in1`) or "valid". With "valid", one input must be at least as
            large as the other along every convolved axis.
        method: "direct" sums each window directly. "auto" and "fft" let pyconv select the fastest algorithm.

    Returns:
        An array of the inputs' common dtype. Integer sums are exact, modulo the range of that dtype.

    Example:
        >>> from pyconv.scipy import signal
        >>> signal.correlate([1, 2, 4], [1, -1])
        array([-1, -1, -2,  4])
    """
    return _run_convolution(in1, in2, mode, method, is_correlation=True)


@drop_in
def fftconvolve(
    in1: ArrayLike, in2: ArrayLike, mode: PaddingName = "full", axes: int | Sequence[int] | None = None
) -> Array:
    """Convolves along `axes`, as `scipy.signal.fftconvolve` does, by the algorithm that pyconv selects.

    Args:
        in1: An array of any rank.
        in2: An array of the same rank.
        mode: The output size: "full", "same" (that of `in1`) or "valid". With "valid", one input must be at least as
            large as the other along every convolved axis.
        axes: The axes to convolve, by default all. The inputs broadcast along the others.

    Returns:
        A floating-point or complex array. It has single precision if neither input is wider or has an integer dtype.

    Example:
        >>> from pyconv.scipy import signal
        >>> signal.fftconvolve([[1, 2, 4]], [[1, -1], [1, 1]], axes=1)
        array([[ 1.,  1.,  2., -4.],
               [ 1.,  3.,  6.,  4.]])
    """
    return _run_fftconvolve(in1, in2, mode, axes)


@drop_in
def oaconvolve(
    in1: ArrayLike, in2: ArrayLike, mode: PaddingName = "full", axes: int | Sequence[int] | None = None
) -> Array:
    """Convolves along `axes`, as `scipy.signal.oaconvolve` does. In pyconv it is equivalent to `fftconvolve`.

    Args:
        in1: An array of any rank.
        in2: An array of the same rank.
        mode: The output size: "full", "same" (that of `in1`) or "valid". With "valid", one input must be at least as
            large as the other along every convolved axis.
        axes: The axes to convolve, by default all. The inputs broadcast along the others.

    Returns:
        A floating-point or complex array. It has single precision if neither input is wider or has an integer dtype.

    Example:
        >>> from pyconv.scipy import signal
        >>> signal.oaconvolve([1, 2, 4], [1, -1], "same")
        array([1., 1., 2.])
    """
    return _run_fftconvolve(in1, in2, mode, axes)


@drop_in
def convolve2d(
    in1: ArrayLike, in2: ArrayLike, mode: PaddingName = "full", boundary: Boundary = "fill", fillvalue: ArrayLike = 0
) -> Array:
    """Convolves two 2-D arrays, as `scipy.signal.convolve2d` does.

    Args:
        in1: A 2-D array of integers, or of real or complex floating-point numbers.
        in2: The 2-D kernel.
        mode: The output size: "full", "same" (that of `in1`) or "valid". With "valid", one input must be at least as
            large as the other along both axes.
        boundary: The border: "fill", "wrap" or "symm" (`b a | a b c`).
        fillvalue: The scalar outside `in1` with `boundary="fill"`.

    Returns:
        An array of the inputs' common dtype, so narrow integers wrap around.

    Example:
        >>> from pyconv.scipy import signal
        >>> signal.convolve2d([[1, 2, 4]], [[1, -1]])
        array([[ 1,  1,  2, -4]])
    """
    return _run_correlation2d(in1, in2, mode, boundary, fillvalue, flip=True)


@drop_in
def correlate2d(
    in1: ArrayLike, in2: ArrayLike, mode: PaddingName = "full", boundary: Boundary = "fill", fillvalue: ArrayLike = 0
) -> Array:
    """Cross-correlates `in1` with the conjugate of `in2`, as `scipy.signal.correlate2d` does.

    Args:
        in1: A 2-D array of integers, or of real or complex floating-point numbers.
        in2: The 2-D kernel.
        mode: The output size: "full", "same" (that of `in1`) or "valid". With "valid", one input must be at least as
            large as the other along both axes.
        boundary: The border: "fill", "wrap" or "symm" (`b a | a b c`).
        fillvalue: The scalar outside `in1` with `boundary="fill"`.

    Returns:
        An array of the inputs' common dtype, so narrow integers wrap around.

    Example:
        >>> from pyconv.scipy import signal
        >>> signal.correlate2d([[1, 2, 4]], [[1, -1]])
        array([[-1, -1, -2,  4]])
    """
    return _run_correlation2d(in1, in2, mode, boundary, fillvalue, flip=False)


@drop_in
def upfirdn(
    h: ArrayLike, x: ArrayLike, up: int = 1, down: int = 1, axis: int = -1, mode: str = "constant", cval: complex = 0
) -> Array:
    """Upsamples, applies an FIR filter and downsamples, as `scipy.signal.upfirdn` does.

    Args:
        h: The 1-D taps of the filter, at the upsampled rate.
        x: The signal, of any rank.
        up: The upsampling factor: `up - 1` zeros follow each sample.
        down: The downsampling factor: every `down`-th output is kept, from the first on.
        axis: The axis of `x` to resample.
        mode: The extension of `x` beyond its ends: "constant", "edge", "wrap", "symmetric", "reflect", "antisymmetric",
            "antireflect", "smooth" or "line".
        cval: The value beyond the ends with `mode="constant"`.

    Returns:
        An array of the common dtype of `h`, `x` and float32. For `n` samples along `axis`, it has
        `ceil(((n - 1) * up + len(h)) / down)`.

    Example:
        >>> from pyconv.scipy import signal
        >>> signal.upfirdn([0.5, 1, 0.5], [2, 4, 8], up=2)
        array([1., 2., 3., 4., 6., 8., 4.])
    """
    taps = np.asarray(h)
    samples = np.asarray(x)
    try:
        plan = get_upfirdn_plan(taps, samples, up, down, axis, mode, cval)
    except ARGUMENT_ERRORS as error:
        raise RejectedCallError(error) from None
    return plan(taps, samples)


def _run_convolution(in1: ArrayLike, in2: ArrayLike, mode: PaddingName, method: Method, is_correlation: bool) -> Array:
    first = np.asarray(in1)
    second = np.asarray(in2)
    try:
        plan = get_convolve_plan(first, second, mode, method, is_correlation)
    except ARGUMENT_ERRORS as error:
        raise RejectedCallError(error) from None
    result: Array = plan(first, second)
    if method == "fft" and result.ndim and result.dtype.kind in "fc" and not np.isfinite(result).all():
        message = "invalid value encountered with method='fft': the result contains NaN or infinity"
        warnings.warn(message, RuntimeWarning, skip_file_prefixes=(_PACKAGE_DIRECTORY,))
    return result


def _run_fftconvolve(in1: ArrayLike, in2: ArrayLike, mode: PaddingName, axes: int | Sequence[int] | None) -> Array:
    first = np.asarray(in1)
    second = np.asarray(in2)
    try:
        plan = get_fftconvolve_plan(first, second, mode, axes)
    except ARGUMENT_ERRORS as error:
        raise RejectedCallError(error) from None
    return plan(first, second)


def _run_correlation2d(
    in1: ArrayLike, in2: ArrayLike, mode: PaddingName, boundary: Boundary, fillvalue: ArrayLike, flip: bool
) -> Array:
    first = np.asarray(in1)
    second = np.asarray(in2)
    try:
        if type(fillvalue) is not int or fillvalue:  # The cast may warn, and a cached plan would warn only once.
            fillvalue = parse_fillvalue(fillvalue, boundary, first, second)
        plan = get_correlate2d_plan(first, second, mode, boundary, fillvalue, flip)
    except ARGUMENT_ERRORS as error:
        raise RejectedCallError(error) from None
    return plan(first, second)
