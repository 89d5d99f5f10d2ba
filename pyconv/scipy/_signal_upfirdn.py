"""Plans `signal.upfirdn` as a polyphase filter on a padded copy of the signal.

Output `m` is the sum of `h[m * down - i * up] * x[i]`. It has `ceil(len(h) / up)` terms, up to `i = m * down // up`.
"""

import math
import operator
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple, SupportsComplex, SupportsFloat

import numpy as np

from pyconv._planning.tensor import BATCH, CHANNELS, TENSOR_RANK
from pyconv._planning.validation import PADDING_MODES
from pyconv._pyconv import PlanCache, RankCache, filter_phases, resample_rows
from pyconv.scipy._border import Border, make_valid_padding
from pyconv.scipy._complex import make_weight
from pyconv.scipy._floats import plan_correlation
from pyconv.scipy._plans import MAX_KERNEL_SHAPE_COUNT, CorrelateFunction, plan_lazily
from pyconv.scipy._signal_arguments import check_supported_arrays
from pyconv.scipy._signal_extension import MODES, plan_extension
from pyconv.scipy._signal_nd import get_convolve_plan
from pyconv.scipy._tensor_conv import plan_tensor_conv
from pyconv.typing import Array

_MAX_SCALAR_PRODUCT_COUNT = 80_000  # Up to this many, a scalar loop costs less than planning and setting up a GEMM.
# Within these limits, a filter for each phase costs less than either.
_MAX_FILTER_PRODUCT_COUNT = 2**17
_MIN_PHASE_PRODUCT_COUNT = 2500
_MIN_PHASE_OUTPUT_COUNT = 64  # Per row.
_MAX_FILTER_FACTOR = 8  # Of `up` and `down`.
_MAX_FILTER_TAP_COUNT = 2**9  # A filter adds its taps one after another, so more would lose accuracy.
_FILTER_MODES = {
    mode: PADDING_MODES.index(padding_mode)
    for mode, padding_mode in [
        ("constant", "zeros"),
        ("edge", "replicate"),
        ("wrap", "circular"),
        ("symmetric", "symmetric"),
        ("reflect", "reflect"),
    ]
}
_MIN_FFT_TAP_COUNT = 128  # Per phase. From here on, an FFT may be faster than a GEMM.
_BLOCK_SIZES = (1, 16, 24, 32, 48, 64, 256, 1024)
_VECTOR_SIZE = 8
_WIDTH = TENSOR_RANK - 1
_ROW_AXES = (BATCH, _WIDTH, CHANNELS)
# Costs in multiply-adds of a GEMM.
_CALL_COST = 100_000
_COPY_COST = 16  # Per weight.

type RowFunction = Callable[[Array, Array], Array]  # Maps `h` and the rows of `x` to rows that start with the outputs.


class _Resampling(NamedTuple):
    """The sizes of a call, after dividing `up` and `down` by their greatest common divisor."""

    up: int
    down: int
    phase_tap_count: int
    row_count: int
    input_size: int
    output_size: int
    input_dtype: np.dtype[Any]
    output_dtype: np.dtype[Any]
    extend: Callable[[Array], Array | complex]

    def pad_rows(self, rows: Array, padded_size: int) -> Array:
        """Extends each end by `phase_tap_count - 1` samples, and appends zeros up to `padded_size`."""
        start = self.phase_tap_count - 1
        stop = start + self.input_size
        padded = np.empty((self.row_count, max(padded_size, stop + start)), self.input_dtype)
        interior = padded[:, start:stop]
        interior[...] = rows
        if start:
            padded[:, start - 1 :: -1] = self.extend(interior)
            padded[:, stop : stop + start] = self.extend(interior[:, ::-1])
        if padded_size > stop + start:
            padded[:, stop + start :] = 0
        return padded

    def run_scalar_loop(self, h: Array, padded: Array, out: Array, *, keeps_finite: bool = False) -> None:
        resample_rows(h, padded, out, self.up, self.down, self.phase_tap_count - 1, keeps_finite)


class _Blocking(NamedTuple):
    """The outputs repeat their phases every `period`, which blocks of `size` consecutive outputs cover."""

    size: int
    period: int
    period_count: int
    window_size: int  # The number of inputs that a block reads.


class _Options(NamedTuple):
    """The validated arguments of a call, apart from the shapes."""

    up: int
    down: int
    axis: int
    mode: str
    fill_value: complex
    weight_dtype: np.dtype[Any]
    input_dtype: np.dtype[Any]
    output_dtype: np.dtype[Any]


def _plan_upfirdn(h: Array, x: Array, *options: Any) -> RowFunction:
    return _plan_shapes(_parse_options(h, x, *options), h.size, x.shape)


def _plan_upfirdn_any_size(h: Array, x: Array, *options: Any) -> Callable[[Array, Array], RowFunction]:
    plan_shapes = lru_cache(MAX_KERNEL_SHAPE_COUNT)(partial(_plan_shapes, _parse_options(h, x, *options)))
    return lambda h, x: plan_shapes(h.size, x.shape)


get_upfirdn_plan = RankCache(_plan_upfirdn_any_size, array_count=2, fallback=PlanCache(_plan_upfirdn, array_count=2))


def _parse_options(h: Array, x: Array, up: Any, down: Any, axis: Any, mode: str, cval: Any) -> _Options:
    check_supported_arrays(h=h, x=x)
    if h.ndim != 1 or not h.size:
        raise ValueError(f"h has shape {h.shape}, expected a non-empty 1-D array")
    up = int(up)
    down = int(down)
    if min(up, down) < 1:
        raise ValueError(f"up is {up} and down is {down}, expected both to be at least 1")
    axis = operator.index(axis)
    if not -x.ndim <= axis < x.ndim:
        raise IndexError(f"axis is {axis}, which is out of range for x of shape {x.shape}")
    if mode.lower() not in MODES:
        raise ValueError(f"mode is {mode!r}, expected one of {', '.join(map(repr, MODES))}")
    dtype = np.result_type(h, x, np.float32)
    fill_value = _parse_cval(cval, dtype)
    real_dtype = np.finfo(dtype).dtype
    input_dtype = dtype if x.dtype.kind == "c" or fill_value.imag else real_dtype
    return _Options(up, down, axis, mode.lower(), fill_value, np.promote_types(h.dtype, real_dtype), input_dtype, dtype)


def _plan_shapes(options: _Options, tap_count: int, shape: tuple[int, ...]) -> RowFunction:
    up, down, axis, mode, fill_value, weight_dtype, input_dtype, dtype = options
    batch_shape = list(shape)
    input_size = shape[axis]
    batch_shape[axis] = shape[-1]  # The rows are those of `x.swapaxes(axis, -1)`.
    del batch_shape[-1]
    output_size = ((input_size - 1) * up + tap_count - 1) // down + 1
    if output_size < 0:
        raise ValueError(f"x has shape {shape}, which gives {output_size} outputs along axis {axis} with up={up}")
    row_count = math.prod(batch_shape)
    if not row_count or not output_size:
        return lambda h, x: np.empty((*batch_shape, output_size), dtype).swapaxes(axis, -1)

    divisor = math.gcd(up, down)  # No output reads a tap whose index is not a multiple of it.
    phase_tap_count = math.ceil(tap_count / up)
    product_count = row_count * output_size * phase_tap_count
    is_small = product_count <= _MAX_SCALAR_PRODUCT_COUNT
    suits_filters = (
        _MIN_PHASE_PRODUCT_COUNT * up <= product_count <= _MAX_FILTER_PRODUCT_COUNT
        and max(up, down) <= _MAX_FILTER_FACTOR
        and input_size >= _MIN_PHASE_OUTPUT_COUNT * down
        and phase_tap_count <= _MAX_FILTER_TAP_COUNT
        and dtype.kind == "f"
        and mode in _FILTER_MODES
        and not fill_value
    )
    if suits_filters:
        run_filters = partial(filter_phases, _FILTER_MODES[mode])
        return _plan_unpadded(run_filters, (*batch_shape, output_size), dtype, up, down, axis)
    # With one term for each output, a band matrix would be nearly all zeros.
    if (is_small or phase_tap_count == 1 < down // divisor) and mode == "constant" and not fill_value:
        return _plan_unpadded(resample_rows, (*batch_shape, output_size), dtype, up, down, axis)
    resampling = _Resampling(
        up=up // divisor,
        down=down // divisor,
        phase_tap_count=phase_tap_count,
        row_count=row_count,
        input_size=input_size,
        output_size=output_size,
        input_dtype=input_dtype,
        output_dtype=dtype,
        extend=plan_extension(input_size, phase_tap_count - 1, mode, fill_value),
    )
    if is_small:
        filter_rows = _plan_scalar_loop(resampling)
    elif up == down:
        filter_rows = _plan_convolution(resampling, weight_dtype)
    elif down == divisor and phase_tap_count >= _MIN_FFT_TAP_COUNT:
        filter_rows = _plan_filter_bank(resampling, weight_dtype)
    else:
        filter_rows = _plan_banded_products(resampling)

    def resample(h: Array, x: Array) -> Array:
        sums = filter_rows(h[::divisor], x.swapaxes(axis, -1).reshape(row_count, input_size))
        if not batch_shape:
            return sums[0, :output_size]
        return np.ascontiguousarray(sums[:, :output_size].reshape(*batch_shape, output_size).swapaxes(axis, -1))

    return resample


def _parse_cval(cval: Any, dtype: np.dtype[Any]) -> complex:
    if not isinstance(cval, SupportsFloat | SupportsComplex):
        raise TypeError(f"cval is {cval!r}, expected a number")
    if dtype.kind != "c" and type(cval) is complex:
        raise TypeError(f"cval is {cval!r}, expected a real number for a result of dtype {dtype}")
    value = complex(cval)
    return value if value.imag and dtype.kind == "c" else value.real


def _plan_unpadded(
    compute_rows: Callable[..., None], shape: tuple[int, ...], dtype: np.dtype[Any], up: int, down: int, axis: int
) -> RowFunction:
    """`compute_rows` extends the signal itself, which then needs no copy. `shape` has `axis` last."""

    def resample(h: Array, x: Array) -> Array:
        out = np.empty(shape, dtype)
        compute_rows(h, x, out, up, down)
        return out

    if axis in (-1, len(shape) - 1):
        return resample
    return lambda h, x: np.ascontiguousarray(resample(h, x.swapaxes(axis, -1)).swapaxes(axis, -1))


def _plan_scalar_loop(resampling: _Resampling) -> RowFunction:
    def filter_rows(h: Array, rows: Array) -> Array:
        out = np.empty((resampling.row_count, resampling.output_size), resampling.output_dtype)
        resampling.run_scalar_loop(h, resampling.pad_rows(rows, 0), out)
        return out

    return filter_rows


def _plan_convolution(resampling: _Resampling, weight_dtype: np.dtype[Any]) -> RowFunction:
    """With `up == down`, each row is a convolution."""

    def filter_rows(h: Array, rows: Array) -> Array:
        padded = resampling.pad_rows(rows, 0)
        taps = h.astype(weight_dtype, copy=False)[None]
        return get_convolve_plan(padded, taps, "valid", "auto", False)(padded, taps)

    return filter_rows


def _plan_filter_bank(resampling: _Resampling, weight_dtype: np.dtype[Any]) -> RowFunction:
    """With `down == 1`, each phase is an output channel of a channels-last convolution."""
    up = resampling.up
    tap_count = resampling.phase_tap_count
    shape = (resampling.row_count, resampling.input_size + tap_count - 1, up)
    correlate = plan_lazily(plan_correlation, border=Border(make_valid_padding(3)))
    if resampling.output_dtype.kind == "f":
        correlate = plan_tensor_conv(_ROW_AXES, (CHANNELS, _WIDTH, BATCH))

    def filter_rows(h: Array, rows: Array) -> Array:
        taps = np.zeros(tap_count * up, weight_dtype)
        taps[: len(h)] = h
        out = np.empty(shape, resampling.output_dtype)
        correlate(resampling.pad_rows(rows, 0)[..., None], taps.reshape(1, tap_count, up)[:, ::-1], out)
        return out.reshape(len(out), -1)

    return filter_rows


def _plan_banded_products(resampling: _Resampling) -> RowFunction:
    """Each block of outputs is a GEMM of its overlapping input windows with a band matrix of taps."""
    candidates = [_make_blocking(resampling, size) for size in _BLOCK_SIZES]
    blocking = min(candidates, key=lambda blocking: _estimate_cost(resampling, blocking))
    padded_size, multiply_blocks = _plan_blocks(resampling, blocking)
    has_zeros_outside_band = blocking.window_size > resampling.phase_tap_count

    def filter_rows(h: Array, rows: Array) -> Array:
        padded = resampling.pad_rows(rows, padded_size)
        sums = multiply_blocks(h, padded)
        if has_zeros_outside_band and not np.isfinite(padded).all():  # Those zeros spread NaN over a whole block.
            resampling.run_scalar_loop(h, padded, sums, keeps_finite=True)
        return sums

    return filter_rows


def _plan_matrix_product(*, is_real: bool, has_many_periods: bool) -> CorrelateFunction:
    """Takes the windows as (row, period, 1, input), and the matrix as (1, 1, output, input)."""
    if not has_many_periods:
        return plan_lazily(plan_correlation, border=Border(make_valid_padding(4)))
    multiply = plan_tensor_conv(_ROW_AXES, (BATCH, CHANNELS))
    if is_real:
        return lambda windows, matrix, out: multiply(windows[:, :, 0], matrix[0, 0], out[..., 0])

    def multiply_parts(windows: Array, matrix: Array, out: Array) -> None:
        weight = make_weight(matrix[0, 0], windows).swapaxes(1, 2).reshape(2 * out.shape[2], -1)
        multiply(windows[:, :, 0].view(weight.dtype), weight, out[..., 0].view(weight.dtype))

    return multiply_parts


def _make_blocking(resampling: _Resampling, max_size: int) -> _Blocking:
    up = resampling.up
    period = min(up * max(1, max_size // up), resampling.output_size)
    size = min(max_size, period)
    max_first_phase = up - 1 if size < period else 0
    window_size = resampling.phase_tap_count + (max_first_phase + (size - 1) * resampling.down) // up
    return _Blocking(size, period, math.ceil(resampling.output_size / period), window_size)


def _estimate_cost(resampling: _Resampling, blocking: _Blocking) -> int:
    weight_count = math.ceil(blocking.size / _VECTOR_SIZE) * _VECTOR_SIZE * blocking.window_size
    block_cost = _CALL_COST + weight_count * (resampling.row_count * blocking.period_count + _COPY_COST)
    padded_tap_count = 2 * blocking.window_size * resampling.up
    return math.ceil(blocking.period / blocking.size) * block_cost + padded_tap_count * _COPY_COST


def _plan_blocks(resampling: _Resampling, blocking: _Blocking) -> tuple[int, RowFunction]:
    """Returns the minimum size of the padded rows, and the function that filters them."""
    up, down, tap_count, row_count = resampling[:4]
    size, period, period_count, window_size = blocking
    dtype = resampling.output_dtype
    input_step = period * down // up if period_count > 1 else 0
    last_start = period - size  # The last block may overlap the one before it, so that all have one shape.
    leading_zero_count = (window_size - tap_count) * up
    padded_tap_count = window_size * up + (size - 1) * down
    sample_bytes = resampling.input_dtype.itemsize
    windows_shape = (row_count, period_count, 1, window_size)
    matrix_strides = (0, 0, down * dtype.itemsize if size > 1 else 0, -up * dtype.itemsize)
    multiply = _plan_matrix_product(is_real=dtype.kind == "f", has_many_periods=period_count > 1)

    def multiply_blocks(h: Array, padded: Array) -> Array:
        taps = np.zeros(padded_tap_count, dtype)
        taps[leading_zero_count : leading_zero_count + len(h)] = h
        out = np.empty((row_count, period_count, period, 1), dtype)
        window_strides = (padded.strides[0], input_step * sample_bytes, 0, sample_bytes)
        for start in (*range(0, last_start, size), last_start):
            first_sample, phase = divmod(start * down, up)
            first_tap = (window_size - 1) * up + phase
            windows = np.ndarray(windows_shape, padded.dtype, padded, first_sample * sample_bytes, window_strides)
            matrix = np.ndarray((1, 1, size, window_size), dtype, taps, first_tap * dtype.itemsize, matrix_strides)
            multiply(windows, matrix, out[:, :, start : start + size])
        return out.reshape(row_count, -1)

    return (period_count - 1) * input_step + last_start * down // up + window_size, multiply_blocks
