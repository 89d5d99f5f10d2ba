"""Pooling against the reference and PyTorch, on every instruction set."""

import functools
import itertools

import numpy as np
import pytest
from hypothesis import given

import pyconv

from support import reference
from support.assertions import assert_close, assert_equal
from support.layouts import GUARD_PAGE_VARIANTS, LAYOUTS, call_operator
from support.memory import GUARD_PAGE_STORAGES
from support.random_data import FLOAT_DTYPES, random_array, random_normal
from support.strategies import layouts, pool_calls, storages

INTEGER_DTYPES = ["bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"]


def check_pool(name, arguments, variants=GUARD_PAGE_VARIANTS):
    """Checks each (layout, storage) of `variants`. Maxima and their indices must match exactly."""
    is_max = "max" in name
    if is_max:
        expected, expected_indices = getattr(reference, name)(**arguments, return_indices=True)
        compare = assert_equal
    else:
        expected = getattr(reference, name)(**arguments)
        compare = functools.partial(assert_close, min_scale=1)
    for layout, storage in variants:
        print(name, layout, storage.__name__, {**arguments, "x": arguments["x"].shape})
        y = call_operator(name, layout, storage, **arguments)
        compare(y, expected)
        if storage in GUARD_PAGE_STORAGES:
            compare(call_operator(name, layout, storage, out=np.ones_like(y), **arguments), expected)
        if is_max:
            y, indices = call_operator(name, layout, storage, return_indices=True, **arguments)
            assert_equal(y, expected)
            assert_equal(indices, expected_indices)


@given(pool_calls(), layouts, storages)
def test_random_pool_matches_reference(isa, pool_call, layout, storage):
    name, arguments = pool_call
    check_pool(name, arguments, [(layout, storage)])


@pytest.mark.parametrize("dtype", [*FLOAT_DTYPES, "uint8"])
@pytest.mark.parametrize("name", ["max_pool", "avg_pool"])
@pytest.mark.parametrize(("kernel_size", "stride", "padding"), [(2, 2, 0), (3, 2, 1), (3, 1, 1)])
def test_vector_boundary_sizes_stay_in_bounds(isa, name, dtype, kernel_size, stride, padding):
    options = {"kernel_size": kernel_size, "stride": stride, "padding": padding}
    for n in [2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 130]:
        for shape in (1, 2, 5, n), (1, n, 4, 3):
            check_pool(name, {"x": random_array(shape, dtype), **options})


@pytest.mark.parametrize(
    ("name", "shape", "options"),
    [
        ("max_pool", (2, 19, 113, 151), {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True}),
        ("max_pool", (1, 35, 20, 20), {"kernel_size": 13, "stride": 1, "padding": 6}),
        ("max_pool", (1, 1, 90_001), {"kernel_size": 50, "stride": 7}),
        ("avg_pool", (1, 3, 301, 403), {"kernel_size": 2}),
        ("avg_pool", (1, 5, 70, 90), {"kernel_size": (15, 9), "stride": (1, 2), "padding": "same"}),
        ("avg_pool", (1, 18, 12, 30, 31), {"kernel_size": 3, "stride": 2, "padding": 1}),
        ("lp_pool", (2, 33, 40, 41), {"norm_type": 2, "kernel_size": 3, "stride": 2}),
        ("lp_pool", (2, 3, 10, 41), {"norm_type": np.inf, "kernel_size": 3}),
        ("adaptive_avg_pool", (2, 515, 7, 7), {"output_size": 1}),
        ("adaptive_avg_pool", (1, 5, 100, 131), {"output_size": (7, 6)}),
        ("adaptive_max_pool", (2, 67, 33, 35), {"output_size": 1}),
    ],
)
def test_large_images_and_windows(isa, name, shape, options):
    check_pool(name, {"x": random_normal(shape), **options})


@pytest.mark.parametrize("dtype", [*INTEGER_DTYPES, "float16"])
def test_integer_and_float16_inputs(isa, dtype):
    """Values span the full range, which detects a maximum that is computed in a narrower type."""
    x = random_array((2, 19, 9, 37), dtype)
    check_pool("max_pool", {"x": x, "kernel_size": 3, "stride": 2, "padding": 1})
    check_pool("adaptive_max_pool", {"x": x, "output_size": (2, 5)})
    for name, options in [
        ("avg_pool", {"kernel_size": 2}),
        ("lp_pool", {"norm_type": 2, "kernel_size": 2}),
        ("adaptive_avg_pool", {"output_size": 3}),
    ]:
        assert call_operator(name, x=x, **options).dtype == (np.float32 if x.itemsize <= 2 else np.float64)
        check_pool(name, {"x": x, **options})


@pytest.mark.parametrize("dtype", ["int64", "uint64", "int32"])
def test_max_pool_is_exact_for_large_integers(dtype):
    x = np.iinfo(dtype).max - random_array((1, 2, 6, 20), "uint8").astype(dtype)
    check_pool("max_pool", {"x": x, "kernel_size": 2})


@pytest.mark.parametrize("dtype", [*FLOAT_DTYPES, "float16"])
@pytest.mark.parametrize(("kernel_size", "stride", "padding"), [(2, 2, 0), (3, 2, 1), (3, 1, 1), (7, 1, 3)])
def test_ties_nans_and_infinities(isa, dtype, kernel_size, stride, padding):
    values = [0, 1, -np.inf, np.inf, np.nan]
    probabilities = [0.2, 0.1, 0.66, 0.02, 0.02]
    x = np.random.default_rng(0).choice(values, (1, 19, 12, 41), p=probabilities).astype(dtype)
    check_pool("max_pool", {"x": x, "kernel_size": kernel_size, "stride": stride, "padding": padding})
    check_pool("adaptive_max_pool", {"x": x, "output_size": kernel_size - 1})


@pytest.mark.parametrize("layout", LAYOUTS)
def test_global_average_accuracy_over_millions_of_elements(layout):
    x = random_normal((1, 2, 1500, 1500)) + 10
    y = call_operator("adaptive_avg_pool", layout, x=x, output_size=1)
    assert_close(y, x.mean((2, 3), np.float64, keepdims=True))


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_batch_and_channel_axes_are_optional(rank):
    x = random_normal((1, 2, *[6] * rank))
    pool = getattr(pyconv, f"max_pool{rank}d")
    expected, indices = reference.max_pool(x, 2, return_indices=True)
    for index in (0,), (0, 1):
        np.testing.assert_equal(pool(x[index], 2, return_indices=True), (expected[index], indices[index]))


def test_window_geometry_matches_pytorch():
    torch = pytest.importorskip("torch")
    for n, kernel_size, stride, padding, dilation, ceil_mode in itertools.product(
        range(1, 8), range(1, 5), range(1, 4), range(3), (1, 2), (False, True)
    ):
        x = random_normal((1, 2, n), np.float64)
        if kernel_size // 2 < padding <= (dilation * (kernel_size - 1) + 1) // 2:
            continue  # pyconv allows half the dilated window, PyTorch only half the kernel
        # Positional, to compare the parameter order too.
        for name, window in [
            ("max_pool1d", (kernel_size, stride, padding, dilation, ceil_mode, True)),
            ("avg_pool1d", (kernel_size, stride, padding, ceil_mode, dilation == 1)),
        ]:
            call_pyconv = functools.partial(getattr(pyconv, name), x, *window)
            try:
                expected = getattr(torch.nn.functional, name)(torch.from_numpy(x), *window)
            except RuntimeError:
                with pytest.raises(ValueError, match=r"padding|window"):
                    call_pyconv()
                continue
            if name == "avg_pool1d":
                assert_close(call_pyconv(), expected, min_scale=1)
            elif expected[0].isfinite().all():  # a dilated window can miss every input element
                np.testing.assert_equal(call_pyconv(), [tensor.numpy() for tensor in expected])


def test_out_accepts_values_and_indices():
    x = random_normal((2, 3, 8, 9))
    out = (np.empty((2, 3, 4, 4), np.float32), np.empty((2, 3, 4, 8), np.int64)[..., ::2])
    pyconv.max_pool2d(x, 2, return_indices=True, out=out)
    np.testing.assert_equal(out, reference.max_pool(x, 2, return_indices=True))


def test_adaptive_output_size_none_keeps_input_size():
    x = random_normal((2, 3, 8, 9))
    assert_close(pyconv.adaptive_avg_pool2d(x, (None, 2)), reference.adaptive_avg_pool(x, (8, 2)))
