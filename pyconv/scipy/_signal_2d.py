"""Plans for `signal.convolve2d` and `signal.correlate2d`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pyconv._planning.geometry import Window, split_padding
from pyconv._pyconv import RankCache, SizeClassCache, require_exact_layout
from pyconv.scipy import _signal_dtypes
from pyconv.scipy._border import Border, compute_growth, grow_shape, iterate_strips, make_block_index, pad_with_constant
from pyconv.scipy._dispatch import is_builtin_dtype
from pyconv.scipy._fill_values import MIN_SIZE_FOR_EDGE_SLABS
from pyconv.scipy._kernel_transform import plan_kernel_transform
from pyconv.scipy._plans import CorrelateFunction
from pyconv.scipy._signal_any_size import ConvolveFunction, Operation, PlanSelector, plan_any_size
from pyconv.scipy._signal_arguments import PADDING_FACTORS, check_mode, needs_swap
from pyconv.scipy._signal_small import is_small, plan_small_correlation
from pyconv.typing import Array, PaddingMode

_MAX_PADDED_TAP_COUNT = 2**10  # A longer kernel may need a fold, which shortens the padding.
_PADDING_MODES: dict[str, PaddingMode] = {
    "fill": "zeros",
    "pad": "zeros",
    "wrap": "circular",
    "circular": "circular",
    "symm": "symmetric",
    "symmetric": "symmetric",
}


def parse_fillvalue(fillvalue: ArrayLike, boundary: str, first: Array, second: Array) -> Any:
    """Returns `fillvalue` as a scalar of the result's dtype, or 0 if `boundary` does not use it."""
    if _parse_boundary(boundary) != "zeros":
        return 0
    dtype = _get_result_dtype(first, second)
    try:
        return np.asarray(fillvalue, dtype).reshape(())[()]
    except ValueError, TypeError, OverflowError:
        raise ValueError(f"fillvalue is {fillvalue!r}, expected a scalar of the result's dtype, {dtype}") from None


def _plan_correlate2d(
    first: Array, second: Array, mode: str, boundary: str, fill_value: Any, flip: bool
) -> Callable[[Array, Array], Array]:
    if first.ndim != 2 or second.ndim != 2:
        raise ValueError(f"in1 and in2 have shapes {first.shape} and {second.shape}, expected two 2-D arrays")
    check_mode(mode)
    is_swapped = needs_swap(first, second, mode, range(2))
    if is_swapped:
        require_exact_layout(first)
    image, kernel = (second, first) if is_swapped else (first, second)
    windows = [_make_window(size, mode, flip=flip) for size in kernel.shape]
    border = Border(tuple(window.padding for window in windows), _parse_boundary(boundary), fill_value)
    dtype = _get_result_dtype(first, second)
    output_shape = tuple(map(Window.get_output_size, windows, image.shape, strict=True))
    compute_output = _plan_output(
        image, kernel, np.empty_like(first, dtype, "C", shape=output_shape), border, flip=flip
    )
    if not is_swapped:
        return compute_output
    # Convolution is commutative, but swapping the operands of a correlation reverses its output.
    return lambda kernel, image: compute_output(image, kernel) if flip else compute_output(image, kernel)[::-1, ::-1]


def _plan_correlate2d_any_size(
    first: Array, second: Array, mode: str, boundary: str, fill_value: Any, flip: bool
) -> PlanSelector | None:
    if first.ndim != 2:
        return None
    dtype = _get_result_dtype(first, second)
    padding_mode = _parse_boundary(boundary)
    operation = Operation(dtype, mode, flip, flip, padding_mode, 0 if mode == "valid" else fill_value)
    select_plan = plan_any_size(first, second, operation, is_2d=True)
    if select_plan is None or operation.fill_value == 0:
        return select_plan

    def correlate_padded(image: Array, kernel: Array) -> Array:
        padding = [split_padding(PADDING_FACTORS[mode] * (size - 1), extra_before=flip) for size in kernel.shape]
        padded = pad_with_constant(image, padding, fill_value, dtype)
        return get_correlate2d_plan(padded, kernel, "valid", "fill", 0, flip)(padded, kernel)

    def select_filled_plan(image: Array, kernel: Array) -> ConvolveFunction | None:
        prefers_copy = image.size < MIN_SIZE_FOR_EDGE_SLABS and kernel.size <= _MAX_PADDED_TAP_COUNT
        return select_plan(image, kernel) or (correlate_padded if prefers_copy else None)

    return select_filled_plan


get_correlate2d_plan: RankCache[ConvolveFunction] = RankCache(
    _plan_correlate2d_any_size,
    array_count=2,
    fallback=SizeClassCache(_plan_correlate2d, array_count=2, has_output=False),
)


def _plan_output(
    image: Array, kernel: Array, out: Array, border: Border, *, flip: bool
) -> Callable[[Array, Array], Array]:
    transform = plan_kernel_transform(kernel, flip=flip)
    if is_small(image, kernel, out, border):
        compute_sums = plan_small_correlation(out.dtype, border, flip=flip)
        if flip or kernel.dtype.kind != "c":
            return compute_sums
        return lambda image, kernel: compute_sums(image, transform(kernel))
    correlate = _plan_by_dtype(image, transform(kernel), out, border)
    growth = compute_growth(image, out)
    dtype = out.dtype

    def compute_output(image: Array, kernel: Array) -> Array:
        out = np.empty(grow_shape(image, growth), dtype)
        correlate(image, transform(kernel), out)
        return out

    return compute_output


def _plan_by_dtype(image: Array, kernel: Array, out: Array, border: Border) -> CorrelateFunction:
    if out.size == 0 or kernel.size == 0:
        return lambda image, kernel, out: out.fill(0)
    if image.size == 0 or out.dtype.char in "gG":  # pyconv has no kernels for long double.
        return partial(_correlate_in_numpy, border=border)
    return _signal_dtypes.plan_correlation(image, kernel, out, border)


@np.errstate(all="ignore")
def _correlate_in_numpy(image: Array, kernel: Array, out: Array, *, border: Border) -> None:
    """Accumulates tap by tap in the dtype of `out`, in SciPy's order."""
    image = image.astype(out.dtype)
    padded = border.plan_padded_copy(image)(image)
    taps = list(np.ndenumerate(kernel.astype(out.dtype)))
    for rows in iterate_strips(out):
        inputs = padded[rows.start :]
        out[rows] = sum(inputs[make_block_index(index, out[rows].shape)] * weight for index, weight in taps)


def _make_window(kernel_size: int, mode: str, *, flip: bool) -> Window:
    # SciPy's sizes also hold for an empty kernel, whose padding is then negative.
    total_padding = PADDING_FACTORS[mode] * (kernel_size - 1)
    return Window(kernel_size).with_padding(*split_padding(total_padding, extra_before=flip))


def _parse_boundary(boundary: str) -> PaddingMode:
    if boundary not in _PADDING_MODES:
        raise ValueError(f"boundary is {boundary!r}, expected 'fill', 'wrap' or 'symm'")
    return _PADDING_MODES[boundary]


def _get_result_dtype(first: Array, second: Array) -> np.dtype[Any]:
    for name, array in ("in1", first), ("in2", second):
        if not is_builtin_dtype(array.dtype):  # It may promote to a float, but no kernel reads it.
            raise TypeError(f"{name} has dtype {array.dtype}, expected one of NumPy's own numeric dtypes")
    dtype = np.promote_types(first.dtype, second.dtype)
    if dtype.kind not in "iufc" or dtype.char == "e":
        raise ValueError(
            f"in1 and in2 have dtypes {first.dtype} and {second.dtype}, expected an integer, complex or float32 or "
            "wider common dtype; convert one to float32"
        )
    return dtype
