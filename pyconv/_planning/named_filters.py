"""The kernels of the named filters. They follow from one parameter, so they are cached with the plan."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pyconv._planning import validation
from pyconv._planning.filter import FilterKind, SeparablePlan
from pyconv._planning.filter_geometry import FilterOptions, get_filtered_axes, has_many_batch_axes, run_on_merged_batch
from pyconv._planning.folding import CHUNK_TAP_COUNT, AxisFold, FoldingMode, TapSource, plan_axis_fold
from pyconv._planning.geometry import Window, get_centered_padding
from pyconv._pyconv import SizeClassCache, pack_taps
from pyconv.typing import Array, PerAxis

MAX_KERNEL_SIZE = 2**24
SIGMA_LIMIT = MAX_KERNEL_SIZE // 8
MIN_SIGMA = 1e-15  # As in SciPy, an axis whose sigma is no larger is left as it is.
MAX_GAUSSIAN_ORDER = 32


class LazyKernel(NamedTuple):
    """A 1-D kernel whose taps are computed on demand, so that one longer than the image is never in memory."""

    size: int
    get_taps: TapSource
    is_antisymmetric: bool = False

    def evaluate(self, fold: AxisFold | None = None) -> Array:
        return self.get_taps(0, self.size) if fold is None or fold.is_identity else fold.fold_taps(self.get_taps)

    def fold_centered(self, image: Array, axis: int, mode: FoldingMode) -> Array:
        """Folds a symmetric or antisymmetric kernel into a centered one with the same symmetry."""
        window = Window(self.size).with_padding(*get_centered_padding(self.size))
        fold = plan_axis_fold(image, window, image.shape[axis], mode)
        taps = self.evaluate(fold)
        if fold.is_identity:
            return taps
        # With an even period, the first tap and one appended after the last read the same element.
        taps = np.pad(taps, (0, 1 - len(taps) % 2))
        symmetrized: Array = (taps - taps[::-1] if self.is_antisymmetric else taps + taps[::-1]) / 2
        return symmetrized


class Formula(NamedTuple):
    """A component has one kernel per spatial axis. Only a magnitude, the norm of their outputs, has several."""

    kind: FilterKind
    components: list[list[LazyKernel]]


# Takes the filter's own argument, the image's filtered axes and its number of axes.
type FormulaFactory = Callable[[Any, list[int], int], Formula]


def make_stored_kernel(taps: tuple[int, ...] | Array) -> LazyKernel:
    return LazyKernel(len(taps), lambda start, stop: np.array(taps[start:stop]))


def parse_derivative_axis(axis: int, axes: list[int], ndim: int) -> int:
    """Returns its index among the filtered `axes`."""
    normalized = validation.parse_axis("axis", axis, ndim)
    if normalized not in axes:
        raise ValueError(f"axis is {axis}, which is a channel axis or a batch axis; expected a spatial axis")
    return axes.index(normalized)


def make_derivative(smoothing: tuple[int, int, int], axis: int | None, axes: list[int], ndim: int) -> Formula:
    indices = range(len(axes)) if axis is None else [parse_derivative_axis(axis, axes, ndim)]
    components = [
        [make_stored_kernel((-1, 0, 1) if other == index else smoothing) for other in range(len(axes))]
        for index in indices
    ]
    return Formula(FilterKind.MAGNITUDE if axis is None else FilterKind.SEPARABLE, components)


make_sobel = partial(make_derivative, (1, 2, 1))
make_scharr = partial(make_derivative, (3, 10, 3))
make_prewitt = partial(make_derivative, (1, 1, 1))


def make_laplacian(_: None, axes: list[int], _ndim: int) -> Formula:
    return Formula(FilterKind.LAPLACIAN, [[make_stored_kernel((1, -2, 1))] * len(axes)])


def make_gaussian_kernel(sigma: float, order: int, radius: int) -> LazyKernel:
    """Returns the correlation weights: the normalized Gaussian times the Hermite polynomial of degree `order`."""
    size = 2 * radius + 1
    variance = sigma * sigma

    def get_gaussian(start: int, stop: int) -> Array:
        return np.exp(-0.5 / variance * np.arange(start - radius, stop - radius) ** 2)

    total = sum(
        get_gaussian(start, min(start + CHUNK_TAP_COUNT, size)).sum() for start in range(0, size, CHUNK_TAP_COUNT)
    )

    def get_taps(start: int, stop: int) -> Array:
        x = np.arange(start - radius, stop - radius)
        previous = np.zeros(len(x))
        hermite = np.ones(len(x))
        for degree in range(order):
            previous, hermite = hermite, (x * hermite - degree * previous) / variance
        taps: Array = hermite * (get_gaussian(start, stop) / total)
        return taps

    return LazyKernel(size, get_taps, is_antisymmetric=order % 2 == 1)


def parse_gaussian_kernel(sigma: float, order: int, truncate: float) -> LazyKernel:
    validation.check_real_number("sigma", sigma)
    if not 0 <= float(sigma) < SIGMA_LIMIT:
        raise ValueError(f"sigma is {sigma}, expected at least 0 and less than {SIGMA_LIMIT:,}")
    if order > MAX_GAUSSIAN_ORDER:
        raise ValueError(f"order is {order}, expected at most {MAX_GAUSSIAN_ORDER}")
    radius = float(truncate) * float(sigma)
    if 2 * radius >= MAX_KERNEL_SIZE:
        raise ValueError(f"truncate * sigma is {radius:g}, expected less than {MAX_KERNEL_SIZE // 2:,}")
    if sigma <= MIN_SIGMA:
        return make_stored_kernel((1,))
    return make_gaussian_kernel(float(sigma), order, int(radius + 0.5))


def make_gaussian(arguments: tuple[Any, PerAxis, float], axes: list[int], _ndim: int) -> Formula:
    sigma, order, truncate = arguments
    sigmas = validation.expand_per_axis("sigma", sigma, len(axes))
    orders = validation.parse_per_axis("order", order, len(axes), minimum=0)
    validation.check_real_number("truncate", truncate)
    if not 0 <= truncate < math.inf:
        raise ValueError(f"truncate is {truncate}, expected a finite number of at least 0")
    kernels = [parse_gaussian_kernel(*pair, truncate) for pair in zip(sigmas, orders, strict=True)]
    return Formula(FilterKind.SEPARABLE, [kernels])


def make_rectangle(kind: FilterKind, size: PerAxis, axes: list[int], _ndim: int) -> Formula:
    sizes = validation.parse_per_axis("size", size, len(axes))
    if max(sizes) > MAX_KERNEL_SIZE:
        raise ValueError(f"size is {size!r}, expected at most {MAX_KERNEL_SIZE:,}")
    return Formula(kind, [[LazyKernel(count, lambda start, stop: np.ones(stop - start)) for count in sizes]])


make_box = partial(make_rectangle, FilterKind.SUM)
make_maximum = partial(make_rectangle, FilterKind.MAXIMUM)
make_minimum = partial(make_rectangle, FilterKind.MINIMUM)


def plan_named_filter(
    image: Array, out: Array | None, make_formula: FormulaFactory, argument: Any, option_values: Sequence[Any]
) -> Callable[[Array, Array | None], Array]:
    """Returns a function of `(image, out)` that runs the filter."""
    options = FilterOptions(*option_values)
    if has_many_batch_axes(image, options.axes):

        def filter_merged(image: Array, out: Array | None, options: FilterOptions) -> Array:
            return get_named_filter_plan(image, out, make_formula, argument, options)(image, out)

        return lambda image, out: run_on_merged_batch(image, out, options, filter_merged)
    axes = get_filtered_axes(image.shape, options.channel_axis, options.axes)
    kind, components = make_formula(argument, axes, image.ndim)
    # A derivative subtracts mirrored taps, so that a constant gives exactly 0. An FFT or a plain fold would not.
    subtracts = any(kernel.is_antisymmetric for kernel in components[0])
    if subtracts and validation.is_same_padding(options.padding):
        validation.parse_choice("padding_mode", options.padding_mode, validation.PADDING_MODES)
        components[0] = [
            make_stored_kernel(kernel.fold_centered(image, axis, options.padding_mode))
            for kernel, axis in zip(components[0], axes, strict=True)
        ]
    sizes = [kernel.size for kernel in components[0]]
    plan = SeparablePlan(image, out, kind, sizes, False, *options)
    if kind == FilterKind.MAGNITUDE:
        taps = np.array([pack_taps([kernel.evaluate() for kernel in kernels]) for kernels in components])
        return lambda image, out: plan.fused_plan.forward(image, taps, out)
    divisors = sizes if kind == FilterKind.SUM else []
    if plan.kind != FilterKind.SEPARABLE:
        return plan.bind([], divisors)
    folds: Sequence[AxisFold | None] = plan.folds or [None] * len(sizes)
    kernels = [kernel.evaluate(fold) for kernel, fold in zip(components[0], folds, strict=True)]
    for axis in range(len(divisors)):
        if len(kernels[axis]) == 1:  # It equals its divisor.
            kernels[axis] = np.ones(1)
            divisors[axis] = 1
    return plan.bind(kernels, divisors, forces_fusion=subtracts)


get_named_filter_plan = SizeClassCache(plan_named_filter, array_count=2)
