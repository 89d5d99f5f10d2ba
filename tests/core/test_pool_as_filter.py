"""Poolings that run as filters: long windows, and maxima of 8- and 16-bit integers."""

import numpy as np
import pytest

from support import reference
from support.assertions import assert_close, assert_deterministic, assert_equal
from support.code_paths import assert_paths
from support.filter_cases import INTEGER_RESULT_DTYPES
from support.layouts import GUARD_PAGE_VARIANTS, LAYOUTS, call_operator
from support.memory import ALL_STORAGES
from support.random_data import random_array, random_normal

# (input shape, window options)
LONG_WINDOWS = [
    ((2, 3, 700), {"kernel_size": 41, "stride": 1, "padding": 20}),
    ((1, 40, 301), {"kernel_size": 60, "stride": 3, "padding": [(7, 30)], "ceil_mode": True}),
    ((2, 2, 50, 200), {"kernel_size": (25, 2), "stride": 1, "padding": (12, 1)}),
    ((1, 3, 9, 251), {"kernel_size": (3, 38), "stride": 2, "padding": (1, 9), "ceil_mode": True}),
    ((1, 2, 60, 200), {"kernel_size": (30, 1), "stride": (1, 3), "padding": "same"}),
    ((1, 1, 41, 200), {"kernel_size": (17, 18), "stride": (20, 1), "padding": 5, "ceil_mode": True}),
    ((1, 1, 60, 3, 200), {"kernel_size": (17, 2, 2), "stride": (1, 2, 3), "padding": (8, 1, 0), "ceil_mode": True}),
    ((1, 1, 70, 2, 200), {"kernel_size": (16, 1, 1), "stride": 1, "padding": (3, 0, 0)}),
]
SHORT_WINDOWS = [
    ((2, 3, 333), {"kernel_size": 3, "stride": 2, "padding": 1, "dilation": 4}),
    ((2, 3, 20, 200), {"kernel_size": 2}),
    ((1, 5, 21, 202), {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True}),
    ((1, 2, 21, 200), {"kernel_size": (3, 5), "stride": (1, 3), "padding": (1, 2), "dilation": (3, 2)}),
    ((1, 2, 7, 8, 200), {"kernel_size": (2, 3, 2), "stride": (3, 1, 2), "padding": 1, "dilation": 2}),
]
DILATED_WINDOW = ((1, 2, 70, 200), {"kernel_size": (18, 11), "stride": 1, "padding": (9, 5), "dilation": (2, 3)})


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("count_include_pad", [False, True])
@pytest.mark.parametrize(("shape", "options"), LONG_WINDOWS)
def test_long_average_matches_reference(isa, shape, options, count_include_pad, dtype):
    arguments = {"x": random_normal(shape, dtype), "count_include_pad": count_include_pad, **options}
    expected = reference.avg_pool(**arguments)
    for layout, storage in GUARD_PAGE_VARIANTS:
        with assert_paths(f"filter.{dtype}"):
            assert_close(call_operator("avg_pool", layout, storage, **arguments), expected)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("shape", "options"), LONG_WINDOWS)
def test_long_average_of_ones_is_one(isa, shape, options, layout):
    y = call_operator("avg_pool", layout, x=np.ones(shape, np.float32), count_include_pad=False, **options)
    assert_equal(y, np.ones_like(y))


@pytest.mark.parametrize(("shape", "options"), LONG_WINDOWS)
def test_gradient_of_long_average_matches_reference(isa, shape, options):
    arguments = {"x": random_normal(shape), **options, "stride": 1, "count_include_pad": True}
    dy = random_normal(call_operator("avg_pool", **arguments).shape, seed=1)
    expected = reference.avg_pool_grad(dy, **arguments)
    for layout, storage in GUARD_PAGE_VARIANTS:
        with assert_paths("filter.float32"):
            assert_close(call_operator("grad.avg_pool", layout, storage, grad_output=dy, **arguments), expected)


def check_max_pool(x, options, path):
    expected = reference.max_pool(x, **options)
    for layout, storage in GUARD_PAGE_VARIANTS:
        with assert_paths(path):
            assert_equal(call_operator("max_pool", layout, storage, x=x, **options), expected)


@pytest.mark.parametrize(
    ("dtype", "path"),
    [("int8", "filter.int8"), ("float16", "filter.float32"), ("float64", "filter.float64"), ("int64", "filter.scalar")],
)
@pytest.mark.parametrize(("shape", "options"), [*LONG_WINDOWS, DILATED_WINDOW])
def test_long_maximum_ignores_padding(isa, shape, options, dtype, path):
    x = -abs(random_array(shape, dtype))  # so that padding with zeros would show
    if x.dtype.kind == "f":
        x[..., :3] = -np.inf
        x.flat[x.size // 3] = np.nan
    check_max_pool(x, options, path)


@pytest.mark.parametrize("dtype", INTEGER_RESULT_DTYPES)
@pytest.mark.parametrize(("shape", "options"), SHORT_WINDOWS)
def test_maximum_of_narrow_integers_is_not_widened(isa, shape, options, dtype):
    x = random_array(shape, dtype)
    x[..., :9] = np.iinfo(dtype).min
    check_max_pool(x, options, f"filter.{dtype}")


@pytest.mark.parametrize("storage", ALL_STORAGES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_long_window_in_every_storage(layout, storage):
    shape, options = LONG_WINDOWS[3]
    x = random_array(shape, "int16")
    assert_equal(call_operator("max_pool", layout, storage, x=x, **options), reference.max_pool(x, **options))
    assert_close(call_operator("avg_pool", layout, storage, x=x, **options), reference.avg_pool(x, **options))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_thread_count_does_not_change_bits_of_long_average(isa, layout):
    arguments = {"x": random_normal((1, 2, 500, 700)), "kernel_size": 27, "stride": 1, "padding": 13}
    with assert_paths("filter.float32"):
        assert_deterministic(lambda: call_operator("avg_pool", layout, count_include_pad=False, **arguments))
        assert_deterministic(lambda: call_operator("grad.avg_pool", layout, grad_output=arguments["x"], **arguments))
