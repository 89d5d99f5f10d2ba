"""The guarantees of `precision="high"`. Forcing a method runs it on every instruction set, the portable one too."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pyconv
from pyconv._diagnostics import force_method

from support import reference
from support.assertions import assert_equal
from support.code_paths import force_and_assert_method
from support.conv_cases import CONV_CASES, make_conv_arguments, make_conv_case
from support.layouts import LAYOUTS, call_operator
from support.precision import HIGH_TOLERANCE, INT16_METHOD_CASES, assert_runs_at
from support.random_data import random_integers, random_normal

GEMM_METHODS = [method for method in INT16_METHOD_CASES if method != "winograd_int16"]
FLOAT32 = np.finfo(np.float32)

pytestmark = pytest.mark.usefixtures("isa")


def make_method_case(method):
    shape, out_channels, kernel_size, options = INT16_METHOD_CASES[method]
    return make_conv_arguments(shape, out_channels, kernel_size, **options) | {"bias": None}


def run_method(method, arguments, layout="channels_first"):
    storage = np.asarray if method == "pointwise_nchw_int16" else np.ascontiguousarray  # it needs planar input
    with force_and_assert_method("forward", method):
        return call_operator("conv", layout, storage, **arguments)


def assert_within_bound(actual, expected):
    assert actual.dtype == np.float32
    assert np.abs(actual - expected).max() <= HIGH_TOLERANCE * np.abs(expected).max() + FLOAT32.smallest_subnormal * 8


def multiply_vectors(method, rows, filters):
    """`rows @ filters.T` as a 1×1 layer."""
    x = np.ascontiguousarray(rows.T)[None, :, None, :]
    samples = np.split(x, len(rows), axis=3) if method == "dense_int16" else [x]
    results = [run_method(method, {"x": sample, "weight": filters[:, :, None, None]}) for sample in samples]
    return np.concatenate(results, axis=3)[0, :, 0].T


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("method", INT16_METHOD_CASES)
def test_result_is_within_bound_and_independent_of_thread_count(method, layout):
    arguments = make_method_case(method)
    arguments |= {"bias": random_normal(len(arguments["weight"]), seed=2), "activation": "silu"}
    arguments |= {"residual": random_normal(reference.conv(**arguments).shape, seed=3)}
    results = []
    for thread_count in 1, 2, 5:
        with pyconv.threads(thread_count):
            results.append(run_method(method, arguments, layout))
    assert_within_bound(results[0], reference.conv(**arguments))
    assert len({result.tobytes() for result in results}) == 1


@pytest.mark.parametrize("name", CONV_CASES)
def test_every_geometry_is_within_bound(name):
    arguments = make_conv_case(name)
    expected = reference.conv(**arguments)
    is_pointwise = arguments["weight"][0, 0].size == 1
    for method in "direct_int16", "pointwise_int16" if is_pointwise else "winograd_int16":
        assert_within_bound(run_method(method, arguments), expected)


@settings(max_examples=25)
@given(term_count=st.integers(1, 700), seed=st.integers(0, 1000))
@pytest.mark.parametrize("method", GEMM_METHODS)
def test_parallel_vectors_do_not_overflow(method, term_count, seed):
    """A vector times itself or its negative reaches the Cauchy-Schwarz bound, where an overflow would flip the sign."""
    rng = np.random.default_rng(seed)
    indices = np.arange(term_count)
    vectors = [np.ones(term_count), rng.choice([-1, 1], term_count), rng.standard_normal(term_count)]
    vectors += [np.isin(indices, rng.choice(indices, count)) for count in (1, 2, 4, 5)]
    rows = np.array(vectors, np.float32)
    filters = np.concatenate([rows, -rows])
    expected = rows.astype(np.float64) @ filters.T
    norms = np.linalg.norm(rows, axis=1)[:, None] * np.linalg.norm(filters, axis=1)
    assert (np.abs(multiply_vectors(method, rows, filters) - expected) <= 4e-4 * norms).all()


@settings(max_examples=25)
@given(exponents=st.lists(st.integers(-140, 125), min_size=14, max_size=14), seed=st.integers(0, 1000))
@pytest.mark.parametrize("method", GEMM_METHODS)
def test_each_pixel_and_filter_has_its_own_magnitude(method, exponents, seed):
    vectors = np.ldexp(random_normal((14, 40), np.float64, seed), np.array(exponents)[:, None]).astype(np.float32)
    rows, filters = np.split(vectors.astype(np.float64), [9])
    norms = np.linalg.norm(rows, axis=1)[:, None] * np.linalg.norm(filters, axis=1)
    is_finite = norms < FLOAT32.max
    errors = np.abs(multiply_vectors(method, *np.split(vectors, [9])) - rows @ filters.T)
    # A scale is at least the smallest subnormal, which is also the operands' own resolution.
    resolution = float(FLOAT32.smallest_subnormal) * (1 + np.abs(rows).sum(1)[:, None] + np.abs(filters).sum(1))
    assert (errors <= 2e-4 * norms + resolution)[is_finite].all()


@pytest.mark.parametrize(("x_scale", "weight_scale"), [(1e37, 1e-3), (1e-36, 1), (1e-36, 1e37), (1e30, 1e-35)])
@pytest.mark.parametrize("method", INT16_METHOD_CASES)
def test_extreme_magnitudes(method, x_scale, weight_scale):
    arguments = make_method_case(method)
    arguments["x"] *= x_scale
    arguments["weight"] *= weight_scale
    with force_method("forward", method):  # Winograd may hand the call to another method
        assert_within_bound(call_operator("conv", "channels_first", **arguments), reference.conv(**arguments))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, -9999, 400, FLOAT32.min / 4])
@pytest.mark.parametrize("method", [method for method in INT16_METHOD_CASES if method != "dense_int16"])
def test_outlier_changes_only_its_windows(method, value):
    arguments = make_method_case(method)
    clean = run_method(method, arguments)
    indicator = np.zeros_like(arguments["x"])
    indicator[0, 5, 7, 9] = 1
    is_affected = reference.conv(**arguments | {"x": indicator, "weight": np.ones_like(arguments["weight"])}) > 0
    arguments["x"][indicator > 0] = value
    actual = run_method(method, arguments)
    with np.errstate(invalid="ignore"):
        expected = reference.conv(**arguments)
    if method == "winograd_int16":
        assert_within_bound(actual[~is_affected], expected[~is_affected])
    else:
        assert_equal(actual[~is_affected], clean[~is_affected])
    if np.isfinite(value):
        assert_within_bound(actual[is_affected], expected[is_affected])
    else:
        assert_equal(actual[is_affected], expected[is_affected].astype(np.float32))


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("method", GEMM_METHODS)
def test_weight_that_is_not_finite_changes_only_its_filter(method, value):
    arguments = make_method_case(method)
    clean = run_method(method, arguments)
    arguments["weight"][3, 5, 0, 0] = value
    actual = run_method(method, arguments)
    assert not np.isfinite(actual[:, 3]).any()
    assert_equal(np.delete(actual, 3, axis=1), np.delete(clean, 3, axis=1))


@pytest.mark.parametrize("method", INT16_METHOD_CASES)
def test_sign_and_zero_windows(method):
    arguments = make_method_case(method)
    arguments["x"] = np.maximum(arguments["x"] - 1, 0)
    arguments["x"][:, :, 4:11, 3:12] = 0
    arguments["weight"] = np.maximum(arguments["weight"], 0)
    arguments["weight"][2] = 0
    expected = reference.conv(**arguments)
    actual = run_method(method, arguments)
    assert_within_bound(actual, expected)
    assert (actual >= 0).all()
    assert not actual[expected == 0].any()


def test_integer_dtypes_stay_exact():
    x = random_integers((1, 256, 12, 16), np.int8)
    weight = random_integers((256, 256, 1, 1), np.int8, seed=1)
    with assert_runs_at("highest"):
        actual = pyconv.conv2d(x, weight, dtype=np.float32, precision="high")
    assert_equal(actual, reference.conv(x, weight).astype(np.float32))
