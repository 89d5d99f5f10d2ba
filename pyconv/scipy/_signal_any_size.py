"""Plans the usual correlations of `scipy.signal` for small operands of any shapes, as a `RankCache` requires."""

import functools
import math
import operator
from collections.abc import Callable, Collection
from typing import Any, Literal, NamedTuple

import numpy as np

from pyconv._planning.filter import MAX_DENSE_TAP_COUNT, MIN_FACTORING_MULTIPLICATIONS
from pyconv._planning.geometry import split_padding
from pyconv._pyconv import compute_output_shape, count_outputs, reverse_items, sum_magnitudes
from pyconv.scipy import _integers, _signal_vector_sums
from pyconv.scipy._border import Border, grow_shape
from pyconv.scipy._complex import view_parts
from pyconv.scipy._ordered_sums import MAX_ORDERED_RANK
from pyconv.scipy._plans import MAX_KERNEL_SHAPE_COUNT, CorrelateFunction
from pyconv.scipy._signal_arguments import PADDING_FACTORS
from pyconv.scipy._signal_small import get_max_product_count, plan_small_correlation
from pyconv.scipy._signal_vector_sums import Correlation
from pyconv.typing import Algorithm, Array, PaddingMode

MAX_DOT_COUNT = 16  # So few outputs of a 1-D convolution would not fill a register tile, and are dot products.
MAX_DOT_SIZE = 4096  # A longer one would lose accuracy, and BLAS might divide it among threads.
_MAX_RANK = 6
_MAX_VECTOR_RANK = 3
_MAX_HIGH_RANK_PRODUCT_COUNT = 2**17  # Up to this many, a scalar loop is faster than a call for each slice of a kernel.
_MAX_ORDERED_PRODUCT_COUNT = 2**21  # The same for an ordered sum.
_MAX_WINDOWS_PER_OUTPUT = 8  # An ordered sum that computes more is slower than a scalar loop.
_MAX_MODULAR_PRODUCT_COUNT = 2**15  # Up to this many, a scalar loop is faster than several calls on parts of the bits.
MAX_SMALL_SIZE = 2**14  # Up to this many elements, the general planners take longer than they could save.
_MAX_SCALAR_PRODUCT_COUNT = 2**14  # of a call that the vector kernels suit poorly, such as one with few outputs
# Up to this many products, a filter takes less time than selecting the algorithm of a convolution.
_MAX_DENSE_PRODUCT_COUNT = 2**17
_MAX_LINE_PRODUCT_COUNT = 2**18  # The same for real 1-D operands.
_MAX_LINE_TAP_COUNT = 2**9  # A filter adds its taps one after another, so more would lose accuracy.
# Up to this many products, the taps that read only padding take less time than planning to crop or fold them.
_MAX_UNFOLDED_PRODUCT_COUNT = 2**20
_MAX_DIRECT_COMPLEX_TAP_COUNT = 49
# With a long kernel, an FFT is the fastest for that many outputs. More are worth comparing the algorithms.
_FFT_OUTPUT_COUNTS = range(100, 2**12)

type ConvolveFunction = Callable[[Array, Array], Array]  # Takes `in1` and `in2`, and returns the result.
type PlanSelector = Callable[[Array, Array], ConvolveFunction | None]
# The first two need no plan of the C library. An algorithm is that of a `ConvPlan`, which has one shape.
type _Method = Literal["ordered", "dense"] | Algorithm


class Operation(NamedTuple):
    """Without `flip`, the kernel is conjugated. `extra_before` locates the odd element of the padding."""

    dtype: np.dtype[Any]
    mode: str
    flip: bool
    extra_before: bool = True
    padding_mode: PaddingMode = "zeros"
    fill_value: Any = 0
    algorithm: Algorithm = "auto"


def plan_any_size(first: Array, second: Array, operation: Operation, *, is_2d: bool = False) -> PlanSelector | None:
    """The larger operand is the image. With `is_2d`, as in `signal.correlate2d`, that holds only in mode "valid"."""
    if not 0 < first.ndim == second.ndim <= _MAX_RANK or operation.dtype.char in "?egG":
        return None
    mode = operation.mode
    padding_factor = PADDING_FACTORS[mode]
    is_foldable = mode == "same" or operation.padding_mode != "zeros"
    select_unswapped = _plan_selector(first, second, operation)
    select_swapped = _plan_selector(second, first, operation._replace(extra_before=operation.flip), is_swapped=True)
    # Swapping the operands of a correlation reverses and conjugates its output. `correlate2d` omits the conjugation.
    conjugates = operation.dtype.kind == "c" and not is_2d
    multiply = None if is_2d or mode == "same" else operator.mul if operation.flip else _multiply_by_reversed_conjugate

    def run_swapped(convolve: ConvolveFunction, first: Array, second: Array) -> Array:
        out = convolve(second, first)
        if operation.flip:
            return out
        return reverse_items(np.conj(out, out) if conjugates else out)

    def select_plan(first: Array, second: Array) -> ConvolveFunction | None:
        if output_count := count_outputs(first, second, padding_factor):
            return select_unswapped(first, second, output_count)
        if first.size == 1 and multiply:
            return multiply
        is_swapped = first.size < second.size and (mode == "valid" or not is_2d)
        output_count = count_outputs(second, first, padding_factor) if is_swapped else 0
        if not output_count:  # The kernel exceeds the image along some axis.
            if mode == "valid":
                return None
            if max(map(min, first.shape, second.shape, strict=True)) == 1:  # Convolution is then broadcasting.
                return multiply
            output_count = math.prod(size - 1 for size in grow_shape(first, second.shape))
            if is_foldable and first.size * second.size > _MAX_UNFOLDED_PRODUCT_COUNT:
                return None
        if mode == "same":
            output_count = first.size
        if not is_swapped:
            return select_unswapped(first, second, output_count)
        if mode != "valid" and first.size > 1 and not is_finite(first):  # One element multiplies no padding.
            is_small = first.size * second.size <= _MAX_UNFOLDED_PRODUCT_COUNT
            return select_unswapped(first, second, output_count) if is_small else None
        convolve = select_swapped(second, first, output_count)
        return convolve and functools.partial(run_swapped, convolve)

    return select_plan


def plan_along_axes(first: Array, second: Array, operation: Operation, axes: Collection[int]) -> PlanSelector | None:
    """A floating-point convolution along `axes`. The operands broadcast along the others."""
    select_all_axes = plan_any_size(first, second, operation)
    batch_axes = [axis for axis in range(first.ndim) if axis not in axes]
    if select_all_axes is None or not batch_axes:
        return select_all_axes
    padding_factor = PADDING_FACTORS[operation.mode]
    supports_groups = len(batch_axes) == 1 and len(axes) <= _MAX_VECTOR_RANK
    channel_axis = batch_axes[0]
    channel_index = (slice(None),) * channel_axis + (0,)
    correlation = _describe_correlation(first, second, operation)

    @functools.cache
    def plan_algorithm(algorithm: Algorithm) -> ConvolveFunction:
        convolve_groups = _signal_vector_sums.plan_grouped(correlation, algorithm, channel_axis)

        def convolve(image: Array, kernel: Array) -> Array:
            shape = compute_output_shape(image, kernel, padding_factor)
            shape[channel_axis] = kernel.shape[channel_axis]
            out = np.empty(shape, operation.dtype)
            convolve_groups(image, kernel, out)
            return out

        return convolve

    def select_plan(first: Array, second: Array) -> ConvolveFunction | None:
        channel_count = second.shape[channel_axis]
        if supports_groups and channel_count > 1 and max(first.size, second.size) <= MAX_SMALL_SIZE:
            is_paired = first.shape[channel_axis] == channel_count
            is_filter_bank = first.shape[channel_axis] == 1 and operation.mode != "same"
            kernel = second[channel_index]
            output_count = count_outputs(first[channel_index], kernel, padding_factor)
            if output_count and kernel.size > 1 and (is_paired or is_filter_bank):
                is_complex = correlation.has_complex_kernel
                return plan_algorithm(_select_complex_algorithm(kernel.shape, output_count) if is_complex else "auto")
        # Along an axis on which an operand has size 1, convolution is broadcasting.
        broadcasts = all(1 in (first.shape[axis], second.shape[axis]) for axis in batch_axes)
        return select_all_axes(first, second) if broadcasts else None

    return select_plan


def is_finite(array: Array) -> bool:
    """In a kernel, a NaN or an infinity would also multiply the padding, and so reach every output."""
    kind = array.dtype.kind
    return kind not in "fc" or math.isfinite(sum_magnitudes(view_parts(array) if kind == "c" else array))


def _multiply_by_reversed_conjugate(first: Array, second: Array) -> Array:
    product: Array = first * reverse_items(second).conj()
    return product


def _plan_selector(
    image: Array, kernel: Array, operation: Operation, *, is_swapped: bool = False
) -> Callable[[Array, Array, int], ConvolveFunction | None]:
    """The selector also takes the number of outputs. With `is_swapped`, mode "same" keeps the kernel's shape."""
    dtype, mode, flip, extra_before, padding_mode, fill_value, algorithm = operation
    padding_factor = PADDING_FACTORS[mode]
    max_scalar_product_count = get_max_product_count(dtype)
    compute_bound = _integers.plan_magnitude_bound(image) if dtype.kind in "iu" else None
    correlation = _describe_correlation(image, kernel, operation)
    has_complex_kernel = correlation.has_complex_kernel
    keeps_kernel_shape = is_swapped and mode == "same"
    is_high_rank = image.ndim > _MAX_VECTOR_RANK
    supports_ordered_sum = image.ndim <= MAX_ORDERED_RANK and dtype.kind != "c" and not keeps_kernel_shape
    is_real_line = image.ndim == 1 and dtype.kind != "c"
    has_dot_products = image.ndim == 1 and mode == "valid"
    max_dot_size = MAX_DOT_SIZE if compute_bound is None else _MAX_SCALAR_PRODUCT_COUNT // MAX_DOT_COUNT
    run_in_numpy = np.convolve if flip else np.correlate

    def compute_dot_products(image: Array, kernel: Array) -> Array:
        return run_in_numpy(image.astype(dtype, copy=False), kernel.astype(dtype, copy=False), "valid")

    def conjugate_kernel(convolve: Callable[..., Array]) -> Callable[..., Array]:
        return (lambda image, kernel: convolve(image, np.conj(kernel))) if has_complex_kernel and not flip else convolve

    def plan_output(correlate: CorrelateFunction) -> Callable[..., Array]:
        """For an integer `dtype`, the function also takes `bound`, that of the magnitudes of the sums."""
        sum_exactly = _integers.plan_exact_sums(correlate) if compute_bound else None

        def convolve(image: Array, kernel: Array, bound: float = 0) -> Array:
            shape = kernel.shape if keeps_kernel_shape else compute_output_shape(image, kernel, padding_factor)
            out = np.empty(shape, dtype)
            kernel = reverse_items(kernel) if flip else kernel
            if sum_exactly:
                sum_exactly((image, kernel), out, bound)
            else:
                correlate(image, kernel, out)
            return out

        return conjugate_kernel(convolve)

    @functools.lru_cache(MAX_KERNEL_SHAPE_COUNT)
    def plan_scalar_loop(shape: tuple[int, ...], image_shape: tuple[int, ...]) -> ConvolveFunction:
        """`image_shape` is empty unless the padding depends on it."""
        if image_shape:
            totals = [2 * size - 1 - image_shape[axis] for axis, size in enumerate(shape)]
        else:
            totals = [padding_factor * (size - 1) for size in shape]
        padding = tuple([split_padding(total, extra_before=extra_before) for total in totals])
        return conjugate_kernel(plan_small_correlation(dtype, Border(padding, padding_mode, fill_value), flip=flip))

    @functools.cache
    def plan_method(method: _Method, has_batch: bool, has_channels: bool) -> Callable[..., Array]:
        if method == "ordered":
            return plan_output(_signal_vector_sums.plan_ordered(correlation, padding_factor))
        if method == "dense":
            return plan_output(_signal_vector_sums.plan_dense(correlation, has_channels=has_channels))
        return plan_output(
            _signal_vector_sums.plan_convolution(correlation, method, has_batch=has_batch, has_channels=has_channels)
        )

    def select_plan(image: Array, kernel: Array, output_count: int) -> ConvolveFunction | None:
        shape = kernel.shape
        tap_count = kernel.size
        product_count = output_count * tap_count
        image_shape = image.shape if keeps_kernel_shape else ()
        if tap_count == 1:
            return None
        if has_dot_products and output_count <= MAX_DOT_COUNT and MAX_DOT_COUNT < tap_count <= max_dot_size:
            return compute_dot_products
        if product_count <= max_scalar_product_count:
            return plan_scalar_loop(shape, image_shape)
        if fill_value != 0:
            return None
        method: _Method
        if is_high_rank:
            if (
                1 in shape
                or not supports_ordered_sum
                or not _suits_ordered_sum(image, kernel, padding_factor, output_count)
            ):
                max_count = _MAX_SCALAR_PRODUCT_COUNT if 1 in shape else _MAX_HIGH_RANK_PRODUCT_COUNT
                return plan_scalar_loop(shape, image_shape) if product_count <= max_count else None
            method = "ordered"
        elif tap_count <= MAX_DENSE_TAP_COUNT and algorithm == "auto" and not has_complex_kernel:
            method = "dense"
        elif output_count <= MAX_DOT_COUNT and product_count <= _MAX_SCALAR_PRODUCT_COUNT:
            return plan_scalar_loop(shape, image_shape)
        elif _needs_analysis(image, kernel, output_count):
            return None
        elif is_real_line and tap_count <= _MAX_LINE_TAP_COUNT and product_count <= _MAX_LINE_PRODUCT_COUNT:
            method = "dense"
        elif algorithm == "direct" or not has_complex_kernel:
            method = algorithm
        elif tap_count <= MAX_DENSE_TAP_COUNT and product_count <= _MAX_DENSE_PRODUCT_COUNT:
            method = "dense"
        else:
            method = _select_complex_algorithm(shape, output_count)
        has_batch = shape[0] == 1 and (not image_shape or image_shape[0] == 1)
        has_channels = shape[-1] == 1 and (not image_shape or image_shape[-1] == 1)
        convolve = plan_method(method, has_batch, has_channels)
        if compute_bound is None:
            return convolve
        bound = compute_bound(image) * sum_magnitudes(kernel)
        if bound < 2**53:
            return functools.partial(convolve, bound=bound)
        return plan_scalar_loop(shape, image_shape) if product_count <= _MAX_MODULAR_PRODUCT_COUNT else None

    return select_plan


def _suits_ordered_sum(image: Array, kernel: Array, padding_factor: int, output_count: int) -> bool:
    """An ordered sum computes a window at each element of the padded image."""
    window_count = math.prod(compute_output_shape(image, kernel, padding_factor + 1))
    return window_count <= min(_MAX_ORDERED_PRODUCT_COUNT // kernel.size, _MAX_WINDOWS_PER_OUTPUT * output_count)


def _needs_analysis(image: Array, kernel: Array, output_count: int) -> bool:
    """Whether a convolution may be faster as dot products, with batch or channel axes, or by its factors."""
    if output_count <= MAX_DOT_COUNT:
        return True
    return image.ndim > 1 and (
        (1 in kernel.shape and image.size > MAX_SMALL_SIZE)
        or (
            output_count < image.size
            and output_count * kernel.size > _MAX_DENSE_PRODUCT_COUNT
            and any(map(operator.eq, image.shape, kernel.shape, strict=True))
        )
        or image.size * kernel.size >= MIN_FACTORING_MULTIPLICATIONS
    )


def _select_complex_algorithm(shape: tuple[int, ...], output_count: int) -> Algorithm:
    """A complex kernel has two input channels, for which comparing all algorithms takes as long as a small call."""
    tap_count = math.prod(shape)
    if tap_count <= _MAX_DIRECT_COMPLEX_TAP_COUNT:
        return "direct"
    is_long = tap_count > MAX_DENSE_TAP_COUNT or tap_count == max(shape)
    return "fft" if is_long and output_count in _FFT_OUTPUT_COUNTS else "auto"


def _describe_correlation(image: Array, kernel: Array, operation: Operation) -> Correlation:
    is_complex = image.dtype.kind == "c", kernel.dtype.kind == "c"
    return Correlation(image.ndim, *is_complex, operation.padding_mode, operation.extra_before)
