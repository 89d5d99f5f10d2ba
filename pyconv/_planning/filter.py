"""Plans image filters: correlations with a full kernel, and separable ones."""

import enum
import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pyconv._planning import tensor, validation
from pyconv._planning.conv import ALGORITHM_REQUIREMENTS
from pyconv._planning.filter_geometry import (
    UNSET,
    FilterGeometry,
    FilterOptions,
    compute_geometry,
    get_filtered_axes,
    has_many_batch_axes,
    run_on_merged_batch,
)
from pyconv._planning.folding import fold_kernel
from pyconv._planning.tensor import CHANNELS
from pyconv._pyconv import (
    ConvPlan,
    FilterPlan,
    PlanCache,
    SizeClassCache,
    TensorDescriptor,
    pack_taps,
    require_exact_layout,
    sum_magnitudes,
)
from pyconv.typing import Algorithm, Array

# The passes of a separable filter are fused up to these kernel sizes. Beyond the first, along the last axis alone, or
# beyond the second, an FFT is faster. Beyond the third, on the first axis of a volume, a block would be mostly halo.
MAX_FUSED_ROW_KERNEL_SIZE = 100
MAX_FUSED_KERNEL_SIZE = 140
MAX_FUSED_KERNEL_DEPTH = 33
# A second pass runs in place on slabs of this size. Each slab is planned, and its kernel transformed, on one thread.
SLAB_BYTES = 2**24
# A full kernel of more taps runs as a convolution, which may use an FFT.
MAX_DENSE_TAP_COUNT = 100
# Below this count, factoring a kernel takes longer than it could save.
MIN_FACTORING_MULTIPLICATIONS = 2**25
# While the terms of a sum have at most this total magnitude, every float32 algorithm errs by far less than 0.25.
MAX_FLOAT32_MAGNITUDE = 2**12

type CorrelationPlan = Callable[[Array, Array, Array | None], Array]  # takes the image, the kernel and `out`


class FilterKind(enum.IntEnum):
    """`pc_filter_kind`."""

    SEPARABLE = 0
    MAGNITUDE = 1
    DENSE = 2
    LAPLACIAN = 3
    SUM = 4
    MAXIMUM = 5
    MINIMUM = 6


EXTREMA = frozenset({FilterKind.MAXIMUM, FilterKind.MINIMUM})


def create_filter_plan(geometry: FilterGeometry, kind: FilterKind) -> FilterPlan:
    return FilterPlan(
        x=geometry.x, y=geometry.y, windows=geometry.windows, padding_mode=geometry.padding_mode, kind=kind
    )


def select_sum_dtype(image_dtype: np.dtype[Any], result_dtype: np.dtype[Any], gain: float) -> np.dtype[Any]:
    """The dtype of the sums under weights of total magnitude `gain`, so that an integer result is within 0.75."""
    if result_dtype.kind == "f":
        return result_dtype
    is_small = image_dtype.kind != "f" and 256.0**image_dtype.itemsize * gain <= MAX_FLOAT32_MAGNITUDE
    return validation.FLOAT32 if is_small else validation.FLOAT64


def plan_convolution(geometry: FilterGeometry, algorithm: Algorithm, sum_dtype: np.dtype[Any]) -> CorrelationPlan:
    """A `ConvPlan` has one shape, so only that is created for each image of a size class."""
    describe_result = create_filter_plan(geometry, FilterKind.DENSE).describe_result

    def create_plan(image: Array, kernel: Array) -> ConvPlan:
        x = TensorDescriptor(axes=geometry.x.axes, shape=image.shape, dtype=geometry.x.dtype, order=geometry.x.order)
        return create_conv_plan(image, kernel, geometry._replace(x=x, y=describe_result(image)), algorithm, sum_dtype)

    return lambda image, kernel, out: get_conv_plan(image, kernel, create_plan).forward(image, kernel, None, None, out)


def create_conv_plan(
    image: Array, kernel: Array, geometry: FilterGeometry, algorithm: Algorithm, sum_dtype: np.dtype[Any]
) -> ConvPlan:
    """A depthwise convolution whose channels share `kernel`."""
    axes = geometry.x.axes
    channel_count = max(1, image.shape[axes.index(CHANNELS)]) if CHANNELS in axes else 1
    weight_axes = tensor.get_spatial_axes(kernel.ndim)
    try:
        return ConvPlan(
            x=geometry.x,
            weight=tensor.describe_c_contiguous(weight_axes, kernel.shape, sum_dtype, broadcast_count=channel_count),
            y=geometry.y,
            sample_x=image,
            sample_weight=kernel,
            windows=geometry.windows,
            groups=channel_count,
            padding_mode=geometry.padding_mode,
            algorithm=validation.parse_choice("algorithm", algorithm, validation.ALGORITHMS),
        )
    except NotImplementedError:
        raise ValueError(
            f"algorithm {algorithm!r} does not apply here: it requires {ALGORITHM_REQUIREMENTS[algorithm]}"
        ) from None


def plan_correlation(
    image: Array, kernel: Array, out: Array | None, flipped: bool, algorithm: Algorithm, *option_values: Any
) -> CorrelationPlan:
    """`flipped` only moves the anchor of an even kernel."""
    options = FilterOptions(*option_values)
    if has_many_batch_axes(image, options.axes):
        return lambda image, kernel, out: run_on_merged_batch(
            image,
            out,
            options,
            lambda image, out, options: run_correlation(image, kernel, out, flipped, algorithm, *options),
        )
    validation.parse_choice("algorithm", algorithm, validation.ALGORITHMS)
    geometry = compute_geometry(image, kernel.shape, options, out=out, flipped=flipped)
    if folds := geometry.folds:
        options = options._replace(padding=[window.padding for window in geometry.windows])
        return lambda image, kernel, out: run_correlation(
            image, fold_kernel(kernel, folds), out, False, algorithm, *options
        )
    correlate = plan_whole_kernel(kernel, geometry, algorithm)
    if algorithm != "auto" or kernel.size <= 2 * sum(kernel.shape):
        return correlate
    if 2**image.ndim * image.size * kernel.size >= MIN_FACTORING_MULTIPLICATIONS:  # in some of its size class
        require_exact_layout(image)
    if image.size * kernel.size < MIN_FACTORING_MULTIPLICATIONS:
        return correlate

    def correlate_by_factors(image: Array, kernel: Array, out: Array | None) -> Array:
        factors = factor_kernel(kernel, select_sum_dtype(image.dtype, geometry.y.dtype, sum_magnitudes(kernel)))
        return run_separable(image, factors, out, options, flipped) if factors else correlate(image, kernel, out)

    return correlate_by_factors


def plan_whole_kernel(kernel: Array, geometry: FilterGeometry, algorithm: Algorithm) -> CorrelationPlan:
    if algorithm == "auto" and kernel.size <= MAX_DENSE_TAP_COUNT:
        return create_filter_plan(geometry, FilterKind.DENSE).forward
    result_dtype = geometry.y.dtype
    if result_dtype.kind == "f":
        return plan_convolution(geometry, algorithm, result_dtype)
    plans = {dtype: plan_convolution(geometry, algorithm, dtype) for dtype in (validation.FLOAT32, validation.FLOAT64)}

    def correlate(image: Array, kernel: Array, out: Array | None) -> Array:
        return plans[select_sum_dtype(image.dtype, result_dtype, sum_magnitudes(kernel))](image, kernel, out)

    return correlate


def run_correlation(
    image: Array, kernel: Array, out: Array | None, flipped: bool, algorithm: Algorithm, *options: Any
) -> Array:
    return get_correlation_plan(image, kernel, out, flipped, algorithm, *options)(image, kernel, out)


class SeparablePlan:
    """A filter with a 1-D kernel of the given size along each spatial axis.

    The methods take kernels to which any `folds` have been applied. A kind that has no weights takes none. A mean also
    takes a divisor for each axis.
    """

    def __init__(
        self, image: Array, out: Array | None, kind: FilterKind, sizes: Sequence[int], flipped: bool, *options: Any
    ) -> None:
        self.options = FilterOptions(*options)
        self.filtered_axes = get_filtered_axes(image.shape, self.options.channel_axis, self.options.axes)
        rank = len(self.filtered_axes)
        if len(sizes) != rank:
            raise ValueError(f"kernels has {len(sizes)} entries, expected {rank}, one per spatial axis")

        geometry = compute_geometry(
            image,
            sizes,
            self.options,
            out=out,
            flipped=flipped,
            keeps_dtype=kind in EXTREMA,
            is_box=kind == FilterKind.SUM,
        )
        self.windows = geometry.windows
        self.folds = geometry.folds
        self.kind = FilterKind.SEPARABLE if kind == FilterKind.SUM and self.folds else kind  # the taps then differ
        self.fused_plan = create_filter_plan(geometry, self.kind)
        self.long_axes = [axis for axis, window in enumerate(self.windows) if window.kernel > 1]
        max_size = max(window.kernel for window in self.windows)
        max_fused_size = MAX_FUSED_ROW_KERNEL_SIZE if self.long_axes == [rank - 1] else MAX_FUSED_KERNEL_SIZE
        # The FFT computes integer results in float64, and has no stride.
        if geometry.y.dtype.kind != "f" or any(window.stride > 1 for window in self.windows):
            max_fused_size *= 2
        has_long_kernel = self.kind == FilterKind.SEPARABLE and max_size > max_fused_size
        has_deep_kernel = rank == 3 and len(self.long_axes) > 1 and self.windows[0].kernel > MAX_FUSED_KERNEL_DEPTH
        self.is_fused = not image.size or not (has_long_kernel or has_deep_kernel)

    def fold_kernels(self, kernels: Sequence[Array]) -> Sequence[Array]:
        if not self.folds:
            return kernels
        return [fold_kernel(kernel, [fold]) for kernel, fold in zip(kernels, self.folds, strict=True)]

    def bind(
        self, kernels: Sequence[Array], divisors: Sequence[int] = (), *, forces_fusion: bool = False
    ) -> Callable[[Array, Array | None], Array]:
        """Returns the filter as a function of `(image, out)`."""
        divisor = math.prod(divisors)
        if (self.is_fused or forces_fusion) and divisor <= 2**53:  # A window of ones must have an exact sum.
            forward = self.fused_plan.forward
            taps = pack_taps(kernels) if kernels else None
            return lambda image, out: forward(image, taps, out, divisor)
        if len(self.long_axes) > 1:
            kernels = [kernel.copy() for kernel in kernels]  # They may be views of `out`, which the first pass writes.
            if kernels and not divisors:
                kernels = defer_gain(kernels, *self.long_axes[:2])
            return lambda image, out: self._run_two_passes(image, out, kernels, divisors)
        options = self._get_pass_options(set(range(len(self.windows))), self.fused_plan.y.dtype)
        widened = [kernel.astype(np.result_type(kernel, np.int64)) for kernel in kernels]
        full_kernel = functools.reduce(np.multiply.outer, widened)
        return lambda image, out: run_long_kernel(image, full_kernel, divisor, out=out, options=options)

    def _get_pass_options(self, axes: set[int], dtype: np.dtype[Any]) -> FilterOptions:
        return self.options._replace(
            padding=[window.padding if axis in axes else 0 for axis, window in enumerate(self.windows)],
            stride=[window.stride if axis in axes else 1 for axis, window in enumerate(self.windows)],
            channel_axis=None if self.options.channel_axis is UNSET else self.options.channel_axis,
            dtype=dtype,
        )

    def _run_two_passes(
        self, image: Array, out: Array | None, kernels: Sequence[Array], divisors: Sequence[int]
    ) -> Array:
        """Filters along one axis, into the result if that suits, then along the other axes, slab by slab."""

        def run_pass(axes: set[int], source: Array, dtype: np.dtype[Any], target: Array | None) -> Array:
            sizes = [window.kernel if axis in axes else 1 for axis, window in enumerate(self.windows)]
            plan = get_separable_plan(source, target, self.kind, sizes, False, *self._get_pass_options(axes, dtype))
            pass_kernels = [kernel if axis in axes else np.ones(1, int) for axis, kernel in enumerate(kernels)]
            pass_divisors = [divisor if axis in axes else 1 for axis, divisor in enumerate(divisors)]
            return plan.bind(pass_kernels, pass_divisors)(source, target)

        y = self.fused_plan.y
        result = self.fused_plan.describe_result(image).allocate() if out is None else out
        first_axis = self.long_axes[0]
        dtype = image.dtype.newbyteorder("=")  # that of an extremum, which must keep a NaN
        if self.kind not in EXTREMA:
            gain = math.prod(map(sum_magnitudes, kernels)) / math.prod(divisors) if kernels else 1
            dtype = select_sum_dtype(image.dtype, y.dtype, gain)
        fits_result = (
            result.shape == image.shape and dtype == y.dtype and all(window.stride == 1 for window in self.windows)
        )
        intermediate = run_pass({first_axis}, image, dtype, result if fits_result else None)
        slab_axis = self.filtered_axes[first_axis]
        slab_size = max(1, SLAB_BYTES * result.shape[slab_axis] // result.nbytes)
        for start in range(0, result.shape[slab_axis], slab_size):
            slab = (slice(None),) * slab_axis + (slice(start, start + slab_size),)
            run_pass(set(range(len(self.windows))) - {first_axis}, intermediate[slab], y.dtype, result[slab])
        return result


def defer_gain(kernels: Sequence[Array], first_axis: int, later_axis: int) -> Sequence[Array]:
    """Moves a power of two to a later kernel, if the first pass could overflow where the entire filter does not."""
    gains = [sum_magnitudes(kernel) for kernel in kernels]
    first_gain = gains.pop(first_axis)
    later_gain = math.prod(gains)
    if not 0 < later_gain < 1 < first_gain < math.inf:
        return kernels
    exponent = math.ceil(min(math.log2(first_gain), -math.log2(later_gain)))
    exponents = {first_axis: -exponent, later_axis: exponent}
    return [np.ldexp(kernel.astype(np.float64), exponents.get(axis, 0)) for axis, kernel in enumerate(kernels)]


def run_long_kernel(image: Array, kernel: Array, divisor: int, *, out: Array | None, options: FilterOptions) -> Array:
    """A mean divides a sum with integer weights, which is exact for a window of ones under any algorithm."""
    result_dtype: np.dtype[Any] = np.dtype(options.dtype)
    if divisor == 1 or result_dtype.kind != "f":
        return run_correlation(image, kernel if divisor == 1 else kernel / divisor, out, False, "auto", *options)
    scale = 1.0
    if image.dtype.kind == "f":
        max_magnitude = max(float(np.fmax.reduce(image, None)), -float(np.fmin.reduce(image, None)))
        if 2 * divisor * max_magnitude >= float(np.finfo(result_dtype).max):  # The sums might overflow.
            scale = 2.0 ** -divisor.bit_length()
    result = run_correlation(image, kernel * scale, out, False, "auto", *options)
    result /= divisor * scale
    return result


def plan_kernels(
    image: Array, kernels: Sequence[Array], out: Array | None, flipped: bool, *option_values: Any
) -> Callable[[Array, Sequence[Array], Array | None], Array]:
    """Plans a separable filter whose kernels may change from call to call."""
    if any(kernel.ndim != 1 for kernel in kernels):
        raise ValueError(f"kernels has the shapes {[kernel.shape for kernel in kernels]}, expected 1-D arrays or None")
    options = FilterOptions(*option_values)
    if has_many_batch_axes(image, options.axes):
        return lambda image, kernels, out: run_on_merged_batch(
            image, out, options, lambda image, out, options: run_separable(image, kernels, out, options, flipped)
        )
    plan = SeparablePlan(image, out, FilterKind.SEPARABLE, [len(kernel) for kernel in kernels], flipped, *options)
    if plan.folds or not plan.is_fused:
        return lambda image, kernels, out: plan.bind(plan.fold_kernels(kernels))(image, out)
    forward = plan.fused_plan.forward
    return lambda image, kernels, out: forward(image, pack_taps(kernels), out)


def run_separable(
    image: Array, kernels: Sequence[Array], out: Array | None, options: FilterOptions, flipped: bool
) -> Array:
    return get_kernels_plan(image, kernels, out, flipped, *options)(image, kernels, out)


def has_nonzero_minor(kernel: Array) -> bool:
    """Rules out most kernels that are no outer product from four taps, in a fraction of the time of factoring."""
    *outer, last = (size // 2 for size in kernel.shape)
    corner = [0] * len(outer)
    diagonal = float(kernel.item(*corner, 0)) * float(kernel.item(*outer, last))
    antidiagonal = float(kernel.item(*corner, last)) * float(kernel.item(*outer, 0))
    return not math.isclose(diagonal, antidiagonal, rel_tol=1e-4, abs_tol=sys.float_info.min)


def factor_kernel(kernel: Array, dtype: np.dtype[Any]) -> list[Array] | None:
    """1-D kernels whose outer product is `kernel`, or None: exact for integers, else within the rounding of `dtype`."""
    if has_nonzero_minor(kernel):
        return None
    values = kernel.astype(np.float64)
    pivot: tuple[Any, ...] = np.unravel_index(np.abs(values).argmax(), values.shape)
    if not 0 < abs(values[pivot]) < math.inf:
        return None
    is_integer = abs(values[pivot]) < 2**53 and (values == np.rint(values)).all()
    factors = [values[(*pivot[:axis], slice(None), *pivot[axis + 1 :])] for axis in range(values.ndim)]
    for axis in range(1, values.ndim):
        divisor = np.gcd.reduce(factors[axis].astype(np.int64)) if is_integer else values[pivot]
        factors[axis] = factors[axis] / divisor
        factors[0] = factors[0] / factors[axis][pivot[axis]]
    error = np.abs(functools.reduce(np.multiply.outer, factors) - values)
    relative_tolerance = 0 if is_integer else 4 * np.finfo(dtype).eps
    if not (error <= relative_tolerance * np.abs(values)).all():
        return None
    return [factor.astype(np.int64) for factor in factors] if is_integer else factors


get_conv_plan: PlanCache[ConvPlan] = PlanCache(lambda image, kernel, create: create(image, kernel), array_count=2)
get_correlation_plan = SizeClassCache(plan_correlation, array_count=3)
get_kernels_plan = SizeClassCache(plan_kernels, array_count=3)
get_separable_plan = SizeClassCache(SeparablePlan, array_count=2)
