"""Seeded random convolutions and their derivatives match XLA's, and pyconv computes them."""

from functools import partial

import numpy as np
import pytest

from support.jax_backend import add_gradients, compare_with_xla, jax
from support.random_data import choose_item

SEED_COUNT = 1
CASES_PER_SEED = 8  # They are compiled together, which is faster.
ALL_KERNELS = {"forward", "grad_input", "grad_weight"}


def draw_integers(rng, low, high, count):
    return tuple(rng.integers(low, high, count, endpoint=True).tolist())


def draw_specs(rng, rank, *, is_standard):
    if not is_standard:
        return [tuple(rng.permutation(rank + 2).tolist()) for _ in range(3)]
    if rng.random() < 0.5:
        return [tuple(range(rank + 2))] * 3
    image_spec = (0, rank + 1, *range(1, rank + 1))
    return [image_spec, (rank + 1, rank, *range(rank)), image_spec]


def draw_array(rng, sizes, spec):
    """`sizes` are in the order of `spec`."""
    return rng.standard_normal([sizes[spec.index(axis)] for axis in range(len(spec))], np.float32)


def draw_case(rng, rank, kind):
    """Returns a convolution and its two arguments. A "layer" or a "transposed" layer has a standard layout."""
    kernel_sizes = draw_integers(rng, 1, 4 if rank < 4 else 2, rank)
    input_sizes = draw_integers(rng, 1, (0, 40, 14, 7, 4, 3)[rank], rank)
    strides, lhs_dilation, rhs_dilation = (draw_integers(rng, 1, choose_item(rng, (1, 3)), rank) for _ in range(3))
    if kind == "layer":
        lhs_dilation = (1,) * rank
    elif kind == "transposed":
        strides = (1,) * rank
        lhs_dilation = draw_integers(rng, 2, 3, rank)
    padding = []
    for axis in range(rank):
        before, after = draw_integers(rng, -2, 4, 2)
        slack = (input_sizes[axis] - 1) * lhs_dilation[axis] - (kernel_sizes[axis] - 1) * rhs_dilation[axis]
        padding.append((before, max(after, -slack - before)))  # At least one window fits.

    groups = choose_item(rng, (1, 1, 2, 9))
    batch_groups = groups if kind == "general" and rng.random() < 0.5 else 1
    batch_size, input_count, output_count = (choose_item(rng, (1, 1, 2, 3, 5)) for _ in range(3))
    specs = draw_specs(rng, rank, is_standard=kind != "general" or rng.random() < 0.3)
    lhs = draw_array(rng, (batch_size * batch_groups, input_count * groups // batch_groups, *input_sizes), specs[0])
    rhs = draw_array(rng, (output_count * groups, input_count, *kernel_sizes), specs[1])
    function = partial(
        jax.lax.conv_general_dilated,
        window_strides=strides,
        padding=padding,
        lhs_dilation=lhs_dilation,
        rhs_dilation=rhs_dilation,
        dimension_numbers=jax.lax.ConvDimensionNumbers(*specs),
        feature_group_count=groups // batch_groups,
        batch_group_count=batch_groups,
    )
    return function, (lhs, rhs)


def compare_cases(cases, transform):
    functions, arguments = zip(*cases, strict=True)

    @jax.jit
    def run_cases(arguments):
        return [transform(function)(*pair) for function, pair in zip(functions, arguments, strict=True)]

    return compare_with_xla(run_cases, arguments)


@pytest.mark.parametrize("seed", range(SEED_COUNT))
@pytest.mark.parametrize("kind", ["layer", "transposed"])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_layer_and_gradients_use_each_kernel_once(rank, kind, seed):
    rng = np.random.default_rng([rank, len(kind), seed])
    cases = [draw_case(rng, rank, kind) for _ in range(CASES_PER_SEED)]
    assert compare_cases(cases, add_gradients) == dict.fromkeys(ALL_KERNELS, CASES_PER_SEED)


@pytest.mark.parametrize("seed", range(SEED_COUNT))
@pytest.mark.parametrize("rank", range(4))
def test_general_convolution_and_gradients_match_xla(rank, seed):
    rng = np.random.default_rng([rank, seed])
    cases = [draw_case(rng, rank, "general") for _ in range(CASES_PER_SEED)]
    assert compare_cases(cases, add_gradients).total() == 3 * len(cases)


@pytest.mark.parametrize("seed", range(SEED_COUNT))
@pytest.mark.parametrize("rank", [4, 5])
def test_more_than_three_axes_match_xla(rank, seed):
    rng = np.random.default_rng([rank, seed])
    cases = [draw_case(rng, rank, kind) for kind in ("layer", "transposed", "general")]
    # The counts vary, as XLA removes a kernel whose whole result lies in the padding of an unfolded axis.
    assert set(compare_cases(cases, add_gradients)) == ALL_KERNELS


@pytest.mark.parametrize("seed", range(SEED_COUNT))
@pytest.mark.parametrize("kind", ["layer", "transposed", "general"])
def test_second_derivatives_match_xla(kind, seed):
    def add_second_derivatives(function):
        def compute_gradients(lhs, rhs):
            gradients = add_gradients(function)(lhs, rhs)[1]
            return jax.numpy.concatenate([gradient.ravel() for gradient in gradients])

        return add_gradients(compute_gradients)

    rng = np.random.default_rng([len(kind), seed])
    cases = [draw_case(rng, rank, kind) for rank in (1, 2, 2, 3)]
    assert compare_cases(cases, add_second_derivatives).total() == 4 * len(cases)
