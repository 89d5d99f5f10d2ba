"""Compares JAX functions on pyconv with the same functions on XLA. Importing it skips the test without JAX."""

import numpy as np
import pytest

from support.assertions import assert_close

jax = pytest.importorskip("jax")

import pyconv.jax as backend  # noqa: E402

NHWC = ("NHWC", "HWIO", "NHWC")
NCHW = ("NCHW", "OIHW", "NCHW")


def convolve(x, weight, stride=1, padding="SAME", dimension_numbers=NHWC, **options):
    strides = (stride,) * (x.ndim - 2)
    return jax.lax.conv_general_dilated(x, weight, strides, padding, dimension_numbers=dimension_numbers, **options)


def add_gradients(function):
    """Returns a function that gives the result of `function`, and a VJP for each of its arguments."""

    def compute_result_and_gradients(*arguments):
        result, compute_vjp = jax.vjp(function, *arguments)
        cotangent = np.random.default_rng(0).standard_normal(result.shape).astype(result.dtype)
        return result, compute_vjp(cotangent)

    return compute_result_and_gradients


def run_with_stats(function, *arguments):
    backend.reset_stats()
    result = jax.block_until_ready(function(*arguments))
    return result, backend.stats()


def assert_trees_close(actual, expected):
    for array, expected_array in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert array.dtype == expected_array.dtype
        assert_close(np.asarray(array), expected_array, min_scale=1)


def compare_with_xla(function, *arguments, **options):
    """Asserts that `function` gives XLA's results without a fallback, and returns the count of each kernel."""
    assert not backend.is_enabled()
    expected = function(*arguments)
    with backend.enabled(**options):
        actual, stats = run_with_stats(function, *arguments)
    assert not stats["fallback"]
    assert_trees_close(actual, expected)
    return stats["handled"]
