"""Cases for the layers of a network. Arrays are always indexed channels first, whatever their memory order."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np

import pyconv
from benchmarks.cases.base import Case, measure_reference_peak
from benchmarks.cases.layouts import copy_to_channels_last, copy_to_view
from benchmarks.cases.patterns import apply_pattern
from benchmarks.cases.xla import compile_call, import_jax
from pyconv._benchmark import numpy_baseline
from pyconv._benchmark.calls import (
    HIGH_PRECISION_TOLERANCE,
    Array,
    Call,
    Shape,
    UnsupportedError,
    import_optional,
    import_torch,
    make_random_array,
)
from pyconv._planning.geometry import Window
from pyconv.typing import Precision

# The function of `torch.nn.functional` for each activation, and its fastest options.
ACTIVATIONS = {
    **{name: (name, {"inplace": True}) for name in ("relu", "relu6", "leaky_relu", "elu", "silu", "mish")},
    **{name: (name, {"inplace": True}) for name in ("hardswish", "hardsigmoid")},
    **{name: (name, {}) for name in ("sigmoid", "tanh", "gelu")},
    "gelu_tanh": ("gelu", {"approximate": "tanh"}),
}


@dataclass(frozen=True)
class Layer(Case):
    """A function that pyconv and `torch.nn.functional` both have, with the same name and options."""

    shape: Shape  # Batch, channels, spatial axes.
    _: KW_ONLY
    dtype: str = "float32"
    channels_last: bool = False
    view: str = "contiguous"
    activation: str = ""  # A key of `ACTIVATIONS`, which pyconv fuses and PyTorch applies afterwards.
    precision: Precision = "highest"  # Of pyconv alone.

    @property
    def rank(self) -> int:
        return len(self.shape) - 2

    @property
    def function_name(self) -> str:
        raise NotImplementedError

    @property
    def output_shape(self) -> Shape:
        raise NotImplementedError

    @property
    def options(self) -> dict[str, Any]:
        return {}

    @property
    def parameter_shapes(self) -> list[Shape]:
        return []

    @property
    def pyconv_options(self) -> dict[str, Any]:
        layout = {"layout": ("NWC", "NHWC", "NDHWC")[self.rank - 1]} if self.channels_last else {}
        activation = {"activation": self.activation} if self.activation else {}
        precision = {"precision": self.precision} if self.precision != "highest" else {}
        return self.options | layout | activation | precision

    @property
    def tolerance(self) -> float:
        """pyconv's guarantee is relative to the largest output before the activation."""
        if self.activation:
            linear = replace(self, activation="")
            return linear.tolerance * max(1, measure_reference_peak(linear) / measure_reference_peak(self))
        return HIGH_PRECISION_TOLERANCE if self.precision == "high" else super().tolerance

    def to_channels_last(self) -> Layer:
        return replace(self, channels_last=True)

    def apply_memory_order(self, array: Array) -> Array:
        return copy_to_channels_last(array) if self.channels_last and array.ndim > 2 else array

    def make_inputs(self) -> list[Array]:
        spatial_axes = range(2, len(self.shape))
        x = apply_pattern(make_random_array(self.shape, self.dtype, seed=0), self.pattern, spatial_axes or range(2))
        parameters = [make_random_array(shape, self.compute_dtype, seed=1) for shape in self.parameter_shapes]
        return [
            copy_to_view(self.apply_memory_order(x), self.view, spatial_axes),
            *map(self.apply_memory_order, parameters),
        ]

    def to_pyconv_axes(self, x: Array, *parameters: Array) -> list[Array]:
        """Returns the input, weight and bias with the axis order that pyconv expects in this layout."""
        if not self.channels_last:
            return [x, *parameters]
        transposed = (np.ascontiguousarray(np.moveaxis(p, (0, 1), (-1, -2))) if p.ndim > 1 else p for p in parameters)
        return [np.moveaxis(x, 1, -1), *transposed]

    def from_pyconv_axes(self, y: Array, *parameters: Array) -> list[Array]:
        """The inverse of `to_pyconv_axes`."""
        if not self.channels_last:
            return [y, *parameters]
        transposed = (np.moveaxis(p, (-1, -2), (0, 1)) if p.ndim > 1 else p for p in parameters)
        return [np.moveaxis(y, -1, 1), *transposed]

    def make_pyconv_call(self, *inputs: Array) -> Call:
        run = partial(getattr(pyconv, self.function_name), *self.to_pyconv_axes(*inputs), **self.pyconv_options)
        return Call(run, self.from_pyconv_axes)

    def bind_prepared_layer(self, class_name: str, *inputs: Array) -> Call:
        x, *parameters = self.to_pyconv_axes(*inputs)
        layer = getattr(pyconv, class_name)(*parameters, **self.pyconv_options)
        return Call(partial(layer, x), self.from_pyconv_axes)

    def bind_torch_forward(self, *tensors: Any) -> Callable[[], Any]:
        return partial(getattr(import_optional("torch.nn.functional"), self.function_name), *tensors, **self.options)

    def get_torch_dtype(self, x: Array) -> np.dtype[Any]:
        """Returns the type to which `x` must be converted for PyTorch."""
        return np.result_type(x.dtype, "float32")

    def make_torch_call(self, x: Array, *parameters: Array) -> Call:
        from_numpy = import_torch().from_numpy
        dtype = self.get_torch_dtype(x)
        tensors = list(map(from_numpy, parameters))
        if x.dtype == dtype and min(x.strides) >= 0:
            return Call(self._append_torch_activation(self.bind_torch_forward(from_numpy(x), *tensors)))
        # PyTorch does not accept this array, so its user pays for a copy in each call.
        return Call(
            self._append_torch_activation(lambda: self.bind_torch_forward(from_numpy(x.astype(dtype)), *tensors)())
        )

    def _append_torch_activation(self, forward: Callable[[], Any]) -> Callable[[], Any]:
        if not self.activation:
            return forward
        name, options = ACTIVATIONS[self.activation]
        activate = partial(getattr(import_optional("torch.nn.functional"), name), **options)
        return lambda: activate(forward())

    def compute_jax_forward(self, *operands: Any) -> Any:
        """Computes the layer in JAX, on operands with pyconv's axis order."""
        raise UnsupportedError(f"the JAX baseline has no {self.function_name}")

    def make_xla_call(self, *inputs: Array) -> Call:
        operands = self.to_pyconv_axes(*inputs)
        return compile_call(lambda *arrays: [self.compute_jax_forward(*arrays)], operands, self.from_pyconv_axes)

    @property
    def jax_dimension_numbers(self) -> tuple[str, str, str]:
        space = "DHW"[-self.rank :]
        return (
            (f"N{space}C", f"{space}IO", f"N{space}C")
            if self.channels_last
            else (f"NC{space}", f"OI{space}", f"NC{space}")
        )

    def add_jax_bias(self, y: Any, bias: Any) -> Any:
        return y + (bias if self.channels_last else bias.reshape(-1, *[1] * self.rank))


@dataclass(frozen=True)
class Conv(Layer):
    filter_count: int
    kernel_shape: Shape
    stride: int = 1
    padding: int = 0
    dilation: int = 1
    groups: int = 1
    padding_mode: str = "zeros"

    defines_nan = True

    @property
    def function_name(self) -> str:
        return f"conv{self.rank}d"

    @property
    def output_shape(self) -> Shape:
        windows = (_make_window(size, self.stride, self.padding, self.dilation) for size in self.kernel_shape)
        return self.shape[0], self.filter_count, *map(Window.get_output_size, windows, self.shape[2:], strict=True)

    @property
    def options(self) -> dict[str, Any]:
        return {"stride": self.stride, "padding": self.padding, "dilation": self.dilation, "groups": self.groups}

    @property
    def pyconv_options(self) -> dict[str, Any]:
        return super().pyconv_options | {"padding_mode": self.padding_mode}

    @property
    def parameter_shapes(self) -> list[Shape]:
        return [(self.filter_count, self.shape[1] // self.groups, *self.kernel_shape), (self.filter_count,)]

    @property
    def flop_count(self) -> int:
        return 2 * math.prod(self.output_shape) * math.prod(self.parameter_shapes[0][1:])

    def make_prepared_call(self, *inputs: Array) -> Call:
        return self.bind_prepared_layer(f"Conv{self.rank}d", *inputs)

    def make_numpy_call(self, *inputs: Array) -> Call:
        return Call(partial(numpy_baseline.conv, *inputs, **self.options, padding_mode=self.padding_mode))

    def bind_torch_forward(self, *tensors: Any) -> Callable[[], Any]:
        if self.padding_mode == "zeros":
            return super().bind_torch_forward(*tensors)
        unpadded = replace(self, padding=0, padding_mode="zeros")
        return lambda: unpadded.bind_torch_forward(self._pad_tensor(tensors[0]), *tensors[1:])()

    def compute_jax_forward(self, x: Any, weight: Any, bias: Any) -> Any:
        if self.padding_mode != "zeros":
            raise UnsupportedError(f"JAX's convolution has no padding_mode {self.padding_mode!r}")
        y = import_jax().lax.conv_general_dilated(
            x,
            weight,
            window_strides=[self.stride] * self.rank,
            padding=[(self.padding, self.padding)] * self.rank,
            rhs_dilation=[self.dilation] * self.rank,
            dimension_numbers=self.jax_dimension_numbers,
            feature_group_count=self.groups,
        )
        return self.add_jax_bias(y, bias)

    def _pad_tensor(self, x: Any) -> Any:
        torch = import_optional("torch")
        width = self.padding
        if self.padding_mode != "symmetric":
            return torch.nn.functional.pad(x, [width] * 2 * self.rank, self.padding_mode)
        for axis in range(2, x.ndim):  # PyTorch has no symmetric mode.
            x = torch.cat([x.narrow(axis, 0, width).flip(axis), x, x.narrow(axis, -width, width).flip(axis)], axis)
        return x


@dataclass(frozen=True)
class Textbook(Conv):
    """One 2-D image and one 2-D kernel, with no options. It measures the per-call overhead."""

    @property
    def options(self) -> dict[str, Any]:
        return {}

    @property
    def parameter_shapes(self) -> list[Shape]:
        return super().parameter_shapes[:1]

    def make_pyconv_call(self, x: Array, weight: Array) -> Call:
        return Call(partial(pyconv.conv2d, x[0, 0], weight[0, 0]), lambda y: [y[None, None]])


@dataclass(frozen=True)
class Transposed(Layer):
    filter_count: int
    kernel_shape: Shape
    stride: int
    padding: int = 0
    groups: int = 1

    defines_nan = True

    @property
    def function_name(self) -> str:
        return f"conv_transpose{self.rank}d"

    @property
    def output_shape(self) -> Shape:
        windows = (_make_window(size, self.stride, self.padding) for size in self.kernel_shape)
        sizes = map(Window.get_transposed_output_size, windows, self.shape[2:], strict=True)
        return self.shape[0], self.filter_count, *sizes

    @property
    def options(self) -> dict[str, Any]:
        return {"stride": self.stride, "padding": self.padding, "groups": self.groups}

    @property
    def parameter_shapes(self) -> list[Shape]:
        return [(self.shape[1], self.filter_count // self.groups, *self.kernel_shape), (self.filter_count,)]

    @property
    def flop_count(self) -> int:
        return 2 * math.prod(self.shape) * math.prod(self.parameter_shapes[0][1:])

    def make_prepared_call(self, *inputs: Array) -> Call:
        return self.bind_prepared_layer(f"ConvTranspose{self.rank}d", *inputs)

    def compute_jax_forward(self, x: Any, weight: Any, bias: Any) -> Any:
        if self.groups > 1:
            raise UnsupportedError(f"groups is {self.groups}, and JAX's transposed convolution has no groups")
        y = import_jax().lax.conv_transpose(
            x,
            weight,
            strides=[self.stride] * self.rank,
            padding=[(size - 1 - self.padding,) * 2 for size in self.kernel_shape],
            dimension_numbers=self.jax_dimension_numbers,
            transpose_kernel=True,
        )
        return self.add_jax_bias(y, bias)


@dataclass(frozen=True)
class Dense(Layer):
    output_count: int

    function_name = "dense"
    defines_nan = True

    @property
    def output_shape(self) -> Shape:
        return self.shape[0], self.output_count

    @property
    def parameter_shapes(self) -> list[Shape]:
        return [(self.output_count, self.shape[1]), (self.output_count,)]

    @property
    def flop_count(self) -> int:
        return 2 * math.prod(self.shape) * self.output_count

    def make_prepared_call(self, *inputs: Array) -> Call:
        return self.bind_prepared_layer("Dense", *inputs)

    def make_numpy_call(self, x: Array, weight: Array, bias: Array) -> Call:
        return Call(lambda: x @ weight.T + bias)

    def bind_torch_forward(self, *tensors: Any) -> Callable[[], Any]:
        return partial(import_optional("torch.nn.functional").linear, *tensors)


@dataclass(frozen=True)
class Pool(Layer):
    operation: str  # "max", "avg", "lp", "adaptive_max" or "adaptive_avg".
    size: int  # The kernel size, or the output size of adaptive pooling.
    stride: int = 1
    padding: int = 0

    @property
    def function_name(self) -> str:
        return f"{self.operation}_pool{self.rank}d"

    @property
    def is_adaptive(self) -> bool:
        return self.operation.startswith("adaptive")

    @property
    def defines_nan(self) -> bool:
        return self.operation != "max"  # ONNX Runtime's maximum depends on the NaN's position.

    @property
    def output_shape(self) -> Shape:
        if self.is_adaptive:
            return *self.shape[:2], *[self.size] * self.rank
        window = _make_window(self.size, self.stride, self.padding)
        return *self.shape[:2], *map(window.get_output_size, self.shape[2:])

    @property
    def options(self) -> dict[str, Any]:
        if self.is_adaptive:
            return {"output_size": self.size}
        window = {"kernel_size": self.size, "stride": self.stride}
        return window | ({"norm_type": 2} if self.operation == "lp" else {"padding": self.padding})

    def get_torch_dtype(self, x: Array) -> np.dtype[Any]:
        accepts_integers = self.operation == "max" and self.rank > 1 and not self.channels_last
        return x.dtype if accepts_integers else super().get_torch_dtype(x)

    def make_numpy_call(self, x: Array) -> Call:
        if self.operation not in ("max", "avg"):
            raise UnsupportedError(f"the NumPy baseline has no {self.operation} pooling")
        pool = numpy_baseline.max_pool if self.operation == "max" else _average_pool_numpy
        return Call(partial(pool, x, **self.options))


@dataclass(frozen=True)
class BatchNorm(Layer):
    """Only the PyTorch backend has this layer."""

    is_training: bool = False

    function_name = "batch_norm"

    @property
    def output_shape(self) -> Shape:
        return self.shape

    @property
    def parameter_shapes(self) -> list[Shape]:
        return [self.shape[1:2]] * 2

    def bind_torch_forward(self, x: Any, weight: Any, bias: Any) -> Callable[[], Any]:
        mean = weight.new_full(weight.shape, 0.1)
        variance = weight.new_full(weight.shape, 1.5)
        batch_norm = import_optional("torch.nn.functional").batch_norm
        return partial(batch_norm, x, mean, variance, weight, bias, self.is_training)


def _make_window(kernel_size: int, stride: int, padding: int, dilation: int = 1) -> Window:
    return Window(kernel_size, stride=stride, dilation=dilation, before=padding, after=padding)


def _average_pool_numpy(x: Array, kernel_size: int, *, stride: int, padding: int) -> Array:
    kernel_shape = (kernel_size,) * (x.ndim - 2)
    padded = numpy_baseline.pad_spatial_axes(x.astype(np.result_type(x.dtype, "float32"), copy=False), padding)
    return reduce(np.add, numpy_baseline.iterate_taps(padded, kernel_shape, stride)) / math.prod(kernel_shape)
