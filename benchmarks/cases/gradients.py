"""The case for a layer's backward pass."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

import pyconv
from benchmarks.cases.base import Case
from benchmarks.cases.layers import Layer, Pool
from benchmarks.cases.patterns import apply_pattern
from benchmarks.cases.xla import compile_call, import_jax
from pyconv._benchmark.calls import Array, Call, import_torch, make_random_array

_ALL_OPERANDS = ("x", "weight", "bias")


@dataclass(frozen=True)
class Gradient(Case):
    """The gradients of a layer with respect to the operands `wrt` that it has. The forward pass is not timed.

    `pattern` applies to the layer's input and, unless it is "mask", to the gradient of its output.
    """

    layer: Layer
    wrt: tuple[str, ...] = _ALL_OPERANDS

    @property
    def flop_count(self) -> int:
        return len({"x", "weight"} & set(self.wrt)) * self.layer.flop_count

    @property
    def input_dtype(self) -> np.dtype[np.generic]:
        return self.layer.input_dtype

    def to_channels_last(self) -> Gradient:
        return replace(self, layer=self.layer.to_channels_last())

    def make_inputs(self) -> list[Array]:
        grad_output = make_random_array(self.layer.output_shape, self.compute_dtype, seed=2)
        if self.pattern != "mask":  # Equal to the input, it would cancel in a normalization's gradient.
            grad_output = apply_pattern(grad_output, self.pattern, range(2, grad_output.ndim))
        return [self.layer.apply_memory_order(grad_output), *replace(self.layer, pattern=self.pattern).make_inputs()]

    def make_pyconv_call(self, grad_output: Array, *inputs: Array) -> Call:
        layer = self.layer
        options = layer.pyconv_options
        operands = layer.to_pyconv_axes(*inputs)
        function = getattr(pyconv.grad, layer.function_name)
        run = partial(function, *layer.to_pyconv_axes(grad_output), *operands, **options)
        if isinstance(layer, Pool):
            if layer.operation.endswith("max"):  # PyTorch also reuses the indices from its forward pass.
                _, indices = getattr(pyconv, layer.function_name)(*operands, **options, return_indices=True)
                run = partial(run, indices=indices)
            return Call(run, layer.from_pyconv_axes)

        def to_arrays(gradients: pyconv.grad.Gradients) -> list[Array]:
            # An operand substitutes for its missing gradient, since the axes are converted by position.
            by_name = dict(zip(_ALL_OPERANDS, operands, strict=True))
            by_name |= {name: getattr(gradients, name) for name in self.wrt}
            converted = dict(zip(by_name, layer.from_pyconv_axes(*by_name.values()), strict=True))
            return [converted[name] for name in self.wrt]

        return Call(partial(run, wrt=self.wrt), to_arrays)

    def make_xla_call(self, grad_output: Array, *inputs: Array) -> Call:
        """Computes the gradients of all operands. The compiler removes the forward pass, whose result is unused."""
        layer = self.layer

        def compute_gradients(cotangent: Any, *operands: Any) -> Any:
            _, compute_vjp = import_jax().vjp(layer.compute_jax_forward, *operands)
            return compute_vjp(cotangent)

        arrays = [*layer.to_pyconv_axes(grad_output), *layer.to_pyconv_axes(*inputs)]
        return compile_call(compute_gradients, arrays, layer.from_pyconv_axes)

    def make_torch_call(self, grad_output: Array, *inputs: Array) -> Call:
        torch = import_torch()
        tensors = [torch.from_numpy(array if min(array.strides) >= 0 else array.copy("K")) for array in inputs]
        by_name = dict(zip(_ALL_OPERANDS, tensors, strict=False))
        leaves = [by_name[name].requires_grad_() for name in self.wrt if name in by_name]
        y = self.layer.bind_torch_forward(*tensors)()
        run = partial(torch.autograd.grad, y, leaves, torch.from_numpy(grad_output), retain_graph=True)
        return Call(run, lambda gradients: [gradient.numpy() for gradient in gradients])
