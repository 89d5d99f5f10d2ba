"""Emits the custom call that runs a pyconv kernel on XLA's own buffers, and registers its handler."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, get_args

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import mlir

from pyconv._backend_options import BackendOptions
from pyconv._planning import tensor
from pyconv._planning.geometry import Window
from pyconv._planning.validation import ALGORITHMS, parse_choice, parse_precision
from pyconv._pyconv import create_xla_handler

type KernelName = Literal["forward", "grad_input", "grad_weight"]

KERNEL_NAMES: tuple[KernelName, ...] = get_args(KernelName.__value__)  # In the order of `pc_xla_kernel`.
MAX_RANK = 3

# Stored executables contain this name, so a change to the meaning of the attributes needs a new one.
TARGET_NAME = "pyconv_conv_v1"


class Buffer(NamedTuple):
    """A C-contiguous array in the role of `x`, `weight` or `y`."""

    shape: tuple[int, ...]
    axes: tuple[int, ...]  # The array axes in pyconv's order: (N, C, *spatial), or (out, in / groups, *kernel).
    is_reversed: bool = False  # Whether the kernel sees a view with reversed spatial axes.

    @property
    def reversed_axes(self) -> tuple[int, ...]:
        return self.axes[2:] if self.is_reversed else ()

    def get_type(self, dtype: np.dtype[Any]) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(self.shape, dtype)  # type: ignore[no-untyped-call]

    def get_tensor_axes(self) -> tuple[int, ...]:
        tensor_axes = (tensor.BATCH, tensor.CHANNELS, *tensor.get_spatial_axes(len(self.axes) - 2))
        return tuple(tensor_axes[self.axes.index(axis)] for axis in range(len(self.axes)))

    def encode_layout(self, item_size: int) -> tuple[int, ...]:
        """Returns the fields of `buffer_layout` in xla_handler.c."""
        shape = [1] * tensor.TENSOR_RANK
        strides = [0] * tensor.TENSOR_RANK
        for axis, tensor_axis in enumerate(self.get_tensor_axes()):
            shape[tensor_axis] = self.shape[axis]
            strides[tensor_axis] = item_size * math.prod(self.shape[axis + 1 :])
        return *shape, *strides, self.is_reversed


class Problem(NamedTuple):
    """A forward convolution, and which of its three kernels to run."""

    kernel_name: KernelName
    x: Buffer
    weight: Buffer
    y: Buffer
    windows: Sequence[Window]
    groups: int

    def order_roles[Item](self, x: Item, weight: Item, y: Item) -> tuple[Item, Item, Item]:
        """Returns the items of the kernel's two inputs, in the order of its parameters, and that of its result."""
        match self.kernel_name:
            case "forward":
                return x, weight, y
            case "grad_input":
                return y, weight, x
            case "grad_weight":
                return y, x, weight

    def get_buffers(self) -> tuple[Buffer, Buffer, Buffer]:
        return self.order_roles(self.x, self.weight, self.y)


def call_kernel(problem: Problem, options: BackendOptions, first: jax.Array, second: jax.Array) -> jax.Array:
    """Traces a call of the kernel, which XLA treats as a pure function of the two inputs."""
    item_size = first.dtype.itemsize
    result: jax.Array = _kernel_primitive.bind(
        first,
        second,
        shape=problem.get_buffers()[2].shape,
        options=_encode_options(problem, options, item_size),
        layouts=tuple(buffer.encode_layout(item_size) for buffer in (problem.x, problem.weight, problem.y)),
        windows=(Window(1),) * (MAX_RANK - len(problem.windows)) + tuple(problem.windows),
    )
    return result


def _encode_options(problem: Problem, options: BackendOptions, item_size: int) -> tuple[int, ...]:
    """Returns the fields of `call_options` in xla_handler.c."""
    return (
        KERNEL_NAMES.index(problem.kernel_name),
        item_size,
        problem.groups,
        parse_choice("algorithm", options.algorithm, ALGORITHMS),
        parse_precision(options.precision),
        problem.y.get_tensor_axes()[-1] == tensor.CHANNELS,
    )


def _lower_kernel(context: mlir.LoweringRuleContext, *arguments: Any, shape: object, **attributes: Any) -> Any:
    arrays = {name: np.array(values, np.int64).ravel() for name, values in attributes.items()}
    return jax.ffi.ffi_lowering(TARGET_NAME)(context, *arguments, **arrays)


_kernel_primitive: Any = Primitive("pyconv_kernel")
_kernel_primitive.def_abstract_eval(lambda first, _, *, shape, **attributes: ShapedArray(shape, first.dtype))
mlir.register_lowering(_kernel_primitive, _lower_kernel)
jax.ffi.register_ffi_target(TARGET_NAME, dict.fromkeys(["instantiate", "execute"], create_xla_handler()))
