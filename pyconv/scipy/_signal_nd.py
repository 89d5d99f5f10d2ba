"""Plans for `convolve`, `correlate`, `fftconvolve` and `oaconvolve` of `scipy.signal`."""

import math
import operator
from collections.abc import Collection
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from pyconv._pyconv import (
    PlanCache,
    RankCache,
    SizeClassCache,
    count_outputs,
    require_exact_layout,
    require_exact_size,
    reverse_items,
)
from pyconv.scipy import _signal_dtypes
from pyconv.scipy._border import Border, compute_growth, grow_shape
from pyconv.scipy._integers import plan_magnitude_bound
from pyconv.scipy._signal_any_size import (
    MAX_DOT_COUNT,
    MAX_DOT_SIZE,
    MAX_SMALL_SIZE,
    ConvolveFunction,
    Operation,
    PlanSelector,
    is_finite,
    plan_along_axes,
    plan_any_size,
)
from pyconv.scipy._signal_arguments import check_mode, check_supported_arrays, needs_swap, parse_axes
from pyconv.scipy._signal_small import is_small, plan_small_correlation
from pyconv.typing import Algorithm, Array


class _AxisGeometry(NamedTuple):
    """The indices of each operand that reach a kept output, and those outputs, in the convolution of these parts."""

    first: range
    second: range
    outputs: range
    is_convolved: bool

    def swap_operands(self) -> Self:
        return self._replace(first=self.second, second=self.first)

    @property
    def padding(self) -> tuple[int, int]:
        """The padding of the first operand, if the second is the kernel."""
        if not self.is_convolved:
            return 0, 0
        return len(self.second) - 1 - self.outputs.start, self.outputs.stop - len(self.first)


def _plan_convolve(first: Array, second: Array, mode: str, method: str, is_correlation: bool) -> ConvolveFunction:
    check_supported_arrays(in1=first, in2=second)
    _check_ranks(first, second)
    if not first.ndim:
        return (lambda first, second: first * second.conj()) if is_correlation else operator.mul
    check_mode(mode)
    algorithm = _parse_method(method)
    needs_swap(first, second, mode, range(first.ndim))
    dtype = np.result_type(first, second)
    if not first.size or not second.size:
        raise ValueError(f"in1 and in2 have shapes {first.shape} and {second.shape}, expected non-empty arrays")
    # SciPy's direct method has these two dtypes only where it calls `np.convolve`.
    is_direct = method == "direct" or (method == "auto" and dtype.char == "?")
    if is_direct and dtype.char in "?e" and (first.ndim > 1 or (mode == "same" and first.size < second.size)):
        raise ValueError(
            f"in1 and in2 have the common dtype {dtype}, which method={method!r} does not support with shapes "
            f"{first.shape} and {second.shape}; pass method='fft', or convert one to float32"
        )
    geometry = _compute_geometry(first, second, mode, _get_convolved_axes(first, second, range(first.ndim)))
    return _plan_geometry(first, second, geometry, dtype, algorithm, is_correlation=is_correlation)


def _plan_fftconvolve(first: Array, second: Array, mode: str, axes: Any) -> ConvolveFunction:
    check_supported_arrays(in1=first, in2=second)
    _check_ranks(first, second)
    if not first.ndim:
        return operator.mul
    if not first.size or not second.size:
        return lambda first, second: np.empty(0)
    convolved_axes = _get_convolved_axes(first, second, parse_axes(axes, first.ndim))
    for axis, sizes in enumerate(zip(first.shape, second.shape, strict=True)):
        if axis not in convolved_axes and min(sizes) not in (1, max(sizes)):
            raise ValueError(
                f"in1 and in2 have shapes {first.shape} and {second.shape}, which do not broadcast along axis {axis}; "
                f"axes is {axes!r}"
            )
    check_mode(mode)
    needs_swap(first, second, mode, convolved_axes)
    # Without a convolved axis, SciPy only multiplies.
    dtype = _get_transform_dtype(first, second) if convolved_axes else np.result_type(first, second)
    geometry = _compute_geometry(first, second, mode, convolved_axes)
    return _plan_geometry(first, second, geometry, dtype, "auto", is_correlation=False)


def _plan_convolve_any_size(
    first: Array, second: Array, mode: str, method: str, is_correlation: bool
) -> PlanSelector | None:
    dtype = np.result_type(first, second)
    operation = Operation(dtype, mode, not is_correlation, algorithm=_parse_method(method))
    if dtype.char not in "?e" or first.ndim > 1 or mode == "same":  # `_plan_convolve` rejects some such shapes.
        return plan_any_size(first, second, operation)
    select_float32_plan = plan_any_size(first, second, operation._replace(dtype=np.dtype(np.float32)))

    def select_plan(first: Array, second: Array) -> ConvolveFunction | None:
        convolve = select_float32_plan(first, second) if select_float32_plan else None
        return convolve and (lambda first, second: convolve(first, second).astype(dtype))

    return select_plan


def _plan_fftconvolve_any_size(first: Array, second: Array, mode: str, axes: Any) -> PlanSelector | None:
    operation = Operation(_get_transform_dtype(first, second), mode, flip=True)
    axes = sorted(parse_axes(axes, first.ndim))
    select_unmerged = plan_along_axes(first, second, operation, axes)
    batch_rank = first.ndim - len(axes)
    if select_unmerged is None or batch_rank < 2 or axes[0] != batch_rank:
        return select_unmerged
    merged_axes = tuple(range(1, 1 + len(axes)))

    def convolve_merged(first: Array, second: Array) -> Array:
        operands = [array.reshape(-1, *array.shape[batch_rank:]) for array in (first, second)]
        out = get_fftconvolve_plan(*operands, mode, merged_axes)(*operands)
        return out.reshape(first.shape[:batch_rank] + out.shape[1:])

    def select_plan(first: Array, second: Array) -> ConvolveFunction | None:
        """Merges the leading batch axes of small operands, unless `second` may raise an error or enlarge the batch."""
        has_same_batch = second.shape[:batch_rank] in (first.shape[:batch_rank], (1,) * batch_rank)
        can_merge = has_same_batch and first.size <= MAX_SMALL_SIZE and count_outputs(first, second, 0)
        return convolve_merged if can_merge else select_unmerged(first, second)

    return select_plan


get_convolve_plan = RankCache(
    _plan_convolve_any_size, array_count=2, fallback=SizeClassCache(_plan_convolve, array_count=2, has_output=False)
)
get_fftconvolve_plan: RankCache[ConvolveFunction] = RankCache(
    _plan_fftconvolve_any_size,
    array_count=2,
    fallback=SizeClassCache(_plan_fftconvolve, array_count=2, has_output=False),
)


def _parse_method(method: str) -> Algorithm:
    if method not in ("auto", "direct", "fft"):
        raise ValueError(f"method is {method!r}, expected 'auto', 'direct' or 'fft'")
    return "direct" if method == "direct" else "auto"


def _get_transform_dtype(first: Array, second: Array) -> np.dtype[Any]:
    dtypes = first.dtype, second.dtype
    return np.result_type(*dtypes, *(np.float32 if dtype.kind in "fc" else np.float64 for dtype in dtypes))


def _check_ranks(first: Array, second: Array) -> None:
    if first.ndim != second.ndim:
        raise ValueError(f"in1 and in2 have shapes {first.shape} and {second.shape}, expected the same number of axes")


def _get_convolved_axes(first: Array, second: Array, axes: Collection[int]) -> list[int]:
    """Along an axis on which an operand has size 1, convolution is broadcasting."""
    return [axis for axis in axes if first.shape[axis] > 1 and second.shape[axis] > 1]


def _compute_geometry(first: Array, second: Array, mode: str, convolved_axes: Collection[int]) -> list[_AxisGeometry]:
    for axis, (first_size, second_size) in enumerate(zip(first.shape, second.shape, strict=True)):
        # Otherwise a longer axis of `first` has the same padding, and neither operand is cropped.
        if second_size > (first_size if axis in convolved_axes else 1):
            require_exact_size(first, first_size)
    return [
        _compute_axis_geometry(first.shape[axis], second.shape[axis], mode, is_convolved=axis in convolved_axes)
        for axis in range(first.ndim)
    ]


def _compute_axis_geometry(first_size: int, second_size: int, mode: str, *, is_convolved: bool) -> _AxisGeometry:
    full_size = first_size + second_size - 1 if is_convolved else max(first_size, second_size)
    valid_size = abs(first_size - second_size) + 1 if is_convolved else full_size
    output_size = {"full": full_size, "same": first_size, "valid": valid_size}[mode]
    start = (full_size - output_size) // 2
    stop = start + output_size
    if not is_convolved:
        first, second = (range(start, stop) if size > 1 else range(1) for size in (first_size, second_size))
        return _AxisGeometry(first, second, range(output_size), is_convolved)
    first = range(max(0, start - second_size + 1), min(first_size, stop))
    second = range(max(0, start - first_size + 1), min(second_size, stop))
    offset = first.start + second.start
    return _AxisGeometry(first, second, range(start - offset, stop - offset), is_convolved)


def _plan_geometry(
    first: Array,
    second: Array,
    geometry: list[_AxisGeometry],
    dtype: np.dtype[Any],
    algorithm: Algorithm,
    *,
    is_correlation: bool,
) -> ConvolveFunction:
    """A correlation is the convolution with the reversed conjugate of `second`."""
    if is_correlation:
        geometry = [
            axis._replace(second=range(size)[::-1][axis.second.start : axis.second.stop])
            for axis, size in zip(geometry, second.shape, strict=True)
        ]
    if is_correlation and second.dtype.kind == "c":
        convolve = _plan_geometry(first, np.conj(second), geometry, dtype, algorithm, is_correlation=False)
        return lambda first, second: convolve(first, np.conj(second))
    convolved = [axis for axis in geometry if axis.is_convolved]
    if not convolved:
        first_index = _make_index(first, [axis.first for axis in geometry])
        second_index = _make_index(second, [axis.second for axis in geometry])
        return lambda first, second: first[first_index] * second[second_index]
    if math.prod(len(axis.second) for axis in convolved) <= math.prod(len(axis.first) for axis in convolved):
        return _plan_unswapped(first, second, geometry, dtype, algorithm)
    require_exact_layout(first)
    convolve_swapped = _plan_unswapped(second, first, [axis.swap_operands() for axis in geometry], dtype, algorithm)
    if first.dtype.kind not in "fc" or not any(any(axis.swap_operands().padding) for axis in geometry):
        return lambda first, second: convolve_swapped(second, first)
    get_unswapped_plan = PlanCache(
        partial(_plan_unswapped, geometry=geometry, dtype=dtype, algorithm=algorithm), array_count=2
    )

    def convolve_locally(first: Array, second: Array) -> Array:
        if is_finite(first):
            return convolve_swapped(second, first)
        return get_unswapped_plan(first, second)(first, second)

    return convolve_locally


def _plan_unswapped(
    image: Array, kernel: Array, geometry: list[_AxisGeometry], dtype: np.dtype[Any], algorithm: Algorithm
) -> ConvolveFunction:
    image_index = _make_index(image, [axis.first for axis in geometry])
    kernel_index = _make_index(kernel, [axis.second[::-1] if axis.is_convolved else axis.second for axis in geometry])
    shape = tuple(len(axis.outputs) for axis in geometry)
    border = Border(tuple(axis.padding for axis in geometry))
    samples = image[image_index], kernel[kernel_index], np.empty_like(image, dtype, "C", shape=shape)
    if is_small(*samples, border):
        compute_sums = plan_small_correlation(dtype, border)
        return lambda image, kernel: compute_sums(image[image_index], kernel[kernel_index])
    if (
        border.padding == ((0, 0),)
        and geometry[0].is_convolved
        and shape[0] <= MAX_DOT_COUNT
        and dtype.char not in "?e"
    ):
        require_exact_layout(image)
        compute_dots = _plan_dot_products(*samples)
        return lambda image, kernel: compute_dots(image[image_index], kernel[kernel_index])
    correlate = _signal_dtypes.plan_correlation(*samples, border, algorithm)
    growth = compute_growth(image, samples[-1])

    def convolve(image: Array, kernel: Array) -> Array:
        out = np.empty(grow_shape(image, growth), dtype)
        correlate(image[image_index], kernel[kernel_index], out)
        return out

    return convolve


def _plan_dot_products(samples: Array, taps: Array, out: Array) -> ConvolveFunction:
    """NumPy's integer dot product is scalar, so several of them are faster in float64, where that is exact."""
    dtype = out.dtype
    if dtype.kind not in "iu" or len(out) == 1:
        return partial(_compute_dot_products, dtype=dtype)
    compute_sample_bound = plan_magnitude_bound(samples)
    compute_tap_bound = plan_magnitude_bound(taps)

    def compute_dots(samples: Array, taps: Array) -> Array:
        taps = _make_contiguous(taps, taps.dtype)
        if compute_sample_bound(samples) * compute_tap_bound(taps) * len(taps) >= 2**53:
            return _compute_dot_products(samples, taps, dtype)
        return _compute_dot_products(samples, taps, np.dtype(np.float64)).astype(np.int64).astype(dtype)

    return compute_dots


def _make_contiguous(line: Array, dtype: np.dtype[Any]) -> Array:
    return np.ascontiguousarray(reverse_items(line[::-1]) if line.strides[0] < 0 else line, dtype)


def _compute_dot_products(samples: Array, taps: Array, dtype: np.dtype[Any]) -> Array:
    """The "valid" correlation of two 1-D arrays."""
    samples = _make_contiguous(samples, dtype)
    taps = np.conj(taps, dtype=dtype) if dtype.kind == "c" else _make_contiguous(taps, dtype)  # vecdot conjugates
    output_count = len(samples) - len(taps) + 1
    block_count, remainder = divmod(len(taps), MAX_DOT_SIZE)
    item_size = dtype.itemsize
    heads = np.ndarray((output_count, remainder), dtype, samples, 0, (item_size, item_size))
    strides = (MAX_DOT_SIZE * item_size, item_size, item_size)
    blocks = np.ndarray((block_count, output_count, MAX_DOT_SIZE), dtype, samples, remainder * item_size, strides)
    with np.errstate(invalid="ignore", over="ignore"):
        block_sums = np.vecdot(taps[remainder:].reshape(-1, 1, MAX_DOT_SIZE), blocks)
        sums = np.add.reduce(block_sums, 0, np.promote_types(dtype, float) if dtype.kind in "fc" else dtype)
        result: Array = (sums + np.vecdot(taps[:remainder], heads)).astype(dtype)
    return result


def _make_index(array: Array, ranges: list[range]) -> tuple[slice, ...]:
    """A slice that reaches the end of an axis is open-ended, so that it suits a longer axis too."""
    return tuple(
        slice(indices.start, indices.stop if 0 <= indices.stop < size else None, indices.step)
        for indices, size in zip(ranges, array.shape, strict=True)
    )
