"""Cases that make the same call to SciPy and to `pyconv.scipy`."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import pyconv
from benchmarks.cases.base import Case
from benchmarks.cases.layouts import copy_to_view
from benchmarks.cases.patterns import apply_pattern
from pyconv._benchmark.calls import Array, Call, Shape, import_optional, make_random_array


@dataclass(frozen=True)
class DropIn(Case):
    shape: Shape
    function_name: str  # As in `pyconv.scipy.stats`, such as "ndimage.sobel".
    size: float = 3  # The kernel size, or sigma.
    axis: int | None = None  # The only axis to filter. None is every axis, or the last for a 1-D function.
    border: str = ""  # ndimage's `mode`, or the `boundary` of signal's 2-D functions; empty for the default.
    output_size: str = ""  # signal's `mode`; empty for the default.
    rates: tuple[int, int] = (1, 1)  # upfirdn's `up` and `down`.
    dtype: str = "float32"
    kernel_dtype: str = ""  # Empty for `compute_dtype`.
    view: str = "contiguous"

    @property
    def compute_dtype(self) -> str:
        return np.finfo(np.result_type(self.dtype, "float32")).dtype.name

    @property
    def takes_kernel(self) -> bool:
        return any(word in self.function_name for word in ("convolve", "correlate", "upfirdn"))

    @property
    def defines_nan(self) -> bool:
        """SciPy's FFTs and running sums spread a NaN, and its extrema depend on the NaN's position."""
        if self.function_name.startswith("signal"):
            return self.function_name.endswith("2d")
        return not any(word in self.function_name for word in ("uniform", "maximum", "minimum"))

    @property
    def is_1d(self) -> bool:
        return self.function_name.endswith(("1d", "upfirdn"))

    @property
    def kernel_shape(self) -> Shape:
        if self.is_1d:
            return (int(self.size),)
        return tuple(int(self.size) if self.axis in (None, axis) else 1 for axis in range(len(self.shape)))

    @property
    def flop_count(self) -> int:
        """That of the direct method. Where SciPy uses an FFT, at most that of three real ones of the image's size."""
        tap_count = 0
        if self.takes_kernel:
            tap_count = math.prod(self.kernel_shape)
            if self.function_name == "signal.upfirdn":
                tap_count /= self.rates[1]
        elif "gaussian" in self.function_name:
            tap_count = len(self.kernel_shape) * (8 * self.size + 1)
        size = math.prod(self.shape)
        uses_fft = self.function_name in ("signal.fftconvolve", "signal.oaconvolve")
        return int(min(2 * tap_count * size, count_fft_flops(size) if uses_fft else math.inf))

    def make_inputs(self) -> list[Array]:
        axes = range(len(self.shape))
        image = apply_pattern(_make_values(self.shape, self.dtype, seed=0), self.pattern, axes)
        image = copy_to_view(image, self.view, axes)
        if not self.takes_kernel:
            return [image]
        kernel = _make_values(self.kernel_shape, self.kernel_dtype or self.compute_dtype, seed=2)
        if self.function_name.startswith("ndimage") and image.dtype.kind in "biu":
            kernel = kernel.round()  # ndimage truncates the result to the image's type.
        return [kernel, image] if self.function_name == "signal.upfirdn" else [image, kernel]

    def make_reference_inputs(self) -> list[Array]:
        """For integers, the reference is SciPy's own result, which it truncates or wraps to the result type."""
        inputs = self.make_inputs()
        if self.input_dtype.kind in "biu":
            return inputs
        return [array.astype(np.result_type(array.dtype, "float64")) for array in inputs]

    def make_pyconv_call(self, *inputs: Array) -> Call:
        return self._make_package_call(pyconv.scipy, inputs)

    def make_scipy_call(self, *inputs: Array) -> Call:
        return self._make_package_call(import_optional("scipy"), inputs)

    def _make_package_call(self, package: Any, inputs: tuple[Array, ...]) -> Call:
        module, name = self.function_name.split(".")
        options: dict[str, Any] = {}
        if name.startswith("gaussian"):
            options["sigma"] = self.size
        elif name.startswith(("uniform", "maximum", "minimum")):
            options["size"] = int(self.size)
        elif name == "upfirdn":
            options["up"], options["down"] = self.rates
        if self.is_1d and self.axis is not None:
            options["axis"] = self.axis
        if self.border:
            options["mode" if module == "ndimage" else "boundary"] = self.border
        if self.output_size:
            options["mode"] = self.output_size
        return Call(partial(getattr(getattr(package, module), name), *inputs, **options), _to_real_arrays)


def count_fft_flops(element_count: int) -> int:
    """The operations of three real FFTs, which stand for a convolution by FFT."""
    return int(3 * 2.5 * element_count * math.log2(element_count))


def _make_values(shape: Shape, dtype: str, seed: int) -> Array:
    if dtype == "bool":
        return make_random_array(shape, seed=seed) > 0
    if np.dtype(dtype).kind != "c":
        return make_random_array(shape, dtype, seed=seed)
    return make_random_array((*shape, 2), np.finfo(dtype).dtype.name, seed=seed).view(dtype)[..., 0]


def _to_real_arrays(result: Array) -> list[Array]:
    return [np.stack([result.real, result.imag]) if result.dtype.kind == "c" else result]
