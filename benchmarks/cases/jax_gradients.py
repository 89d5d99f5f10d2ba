"""Cases for the JAX backend. Both sides compile the same unmodified JAX function."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from benchmarks.cases.base import Case
from benchmarks.cases.xla import compile_call, import_jax
from pyconv._benchmark.calls import Array, Call, Shape, make_random_array


class StackLayer(NamedTuple):
    filter_count: int
    kernel_size: int
    stride: int = 1
    groups: int = 1


@dataclass(frozen=True)
class JaxGradient(Case):
    """The jitted loss gradient of NHWC convolutions with "SAME" padding. Every weight gradient is checked."""

    shape: Shape
    layers: tuple[StackLayer, ...]

    tolerance = 1e-4

    @property
    def flop_count(self) -> int:
        batch_size, *spatial_shape, _ = self.shape
        forward_counts = []
        for layer, weight_shape in zip(self.layers, self._iterate_weight_shapes(), strict=True):
            spatial_shape = [math.ceil(size / layer.stride) for size in spatial_shape]
            forward_counts.append(2 * math.prod([batch_size, *spatial_shape, *weight_shape]))
        return 3 * sum(forward_counts) - forward_counts[0]  # The first layer has no input gradient.

    def make_inputs(self) -> list[Array]:
        shapes = enumerate(self._iterate_weight_shapes(), start=1)
        weights = [make_random_array(shape, seed=seed) * math.sqrt(2 / math.prod(shape[:3])) for seed, shape in shapes]
        return [make_random_array(self.shape, seed=0), *weights]

    def make_xla_call(self, *inputs: Array) -> Call:
        jax = import_jax()

        def compute_loss(x: Any, weights: tuple[Any, ...]) -> Any:
            for layer, weight in zip(self.layers, weights, strict=True):
                options = {"dimension_numbers": ("NHWC", "HWIO", "NHWC"), "feature_group_count": layer.groups}
                y = jax.lax.conv_general_dilated(x, weight, (layer.stride,) * 2, "SAME", **options)
                x = jax.nn.silu(y)  # Unlike ReLU's, its derivative is continuous, which allows a tight tolerance.
            return jax.numpy.square(x).mean()

        return compile_call(lambda x, *weights: jax.grad(compute_loss, argnums=1)(x, weights), inputs)

    def _iterate_weight_shapes(self) -> Iterator[Shape]:
        channel_count = self.shape[-1]
        for layer in self.layers:
            yield (layer.kernel_size, layer.kernel_size, channel_count // layer.groups, layer.filter_count)
            channel_count = layer.filter_count
