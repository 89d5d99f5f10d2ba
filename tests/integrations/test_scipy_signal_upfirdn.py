"""`pyconv.scipy.signal.upfirdn` against SciPy, and pyconv's guarantees through it."""

import numpy as np
import pytest

import pyconv.scipy
from pyconv import _pyconv
from pyconv.scipy import _signal_upfirdn, signal

from support.random_data import choose_item
from support.signals import DTYPES, assert_same_result, draw_array, each_route  # noqa: F401

scipy_signal = pytest.importorskip("scipy.signal")

MODES = ["constant", "edge", "wrap", "symmetric", "reflect", "antisymmetric", "antireflect", "smooth", "line"]
# (tap count, up, down)
RESAMPLERS = [(63, 1, 1), (41, 2, 1), (900, 3, 1), (61, 1, 3), (5, 1, 100), (3201, 160, 147), (81, 6, 4), (3, 7, 5)]


def assert_matches_scipy(h, x, *arguments):
    actual = signal.upfirdn(h, x, *arguments)
    expected = scipy_signal.upfirdn(h, x, *arguments)
    magnitude = abs(scipy_signal.upfirdn(abs(h.astype(complex)), abs(x.astype(complex)), *arguments[:3])).max()
    assert_same_result(actual, expected, max(magnitude, abs(expected).max()), (h, x, arguments))
    assert actual.flags.c_contiguous


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.usefixtures("each_route")
def test_upfirdn_matches_scipy_on_random_arguments(mode):
    rng = np.random.default_rng(MODES.index(mode))
    for _ in range(250):
        shape = rng.integers(1, 4, rng.integers(1, 4))
        axis = int(rng.integers(-len(shape), len(shape)))
        shape[axis] = rng.integers(2, choose_item(rng, [6, 40, 2000]))
        x = draw_array(rng, shape, choose_item(rng, DTYPES))
        h = draw_array(rng, rng.integers(1, choose_item(rng, [6, 40, 400])), choose_item(rng, DTYPES))
        up, down = (int(rng.integers(1, choose_item(rng, [2, 5, 50]))) for _ in range(2))
        cval = choose_item(rng, [0, 2, -0.5, 1 - 2j if np.result_type(h, x).kind == "c" else 1])
        assert_matches_scipy(h, x, up, down, axis, mode, cval)


@pytest.mark.parametrize("mode", ["constant", "edge", "wrap", "symmetric", "reflect"])
def test_filter_for_each_phase_matches_scipy(mode, monkeypatch):
    monkeypatch.setattr(_signal_upfirdn, "_MIN_PHASE_PRODUCT_COUNT", 0)
    monkeypatch.setattr(_signal_upfirdn, "_Resampling", pytest.fail)
    monkeypatch.setattr(_signal_upfirdn, "resample_rows", pytest.fail)
    _pyconv.set_isa(_pyconv.get_isa())  # It empties the plan caches.
    rng = np.random.default_rng(0)
    for _ in range(80):
        up, down = map(int, rng.integers(1, 9, 2))
        h = draw_array(rng, rng.integers(1, choose_item(rng, [10, 90])), choose_item(rng, ["f4", "f8", "i2"]))
        x = draw_array(rng, (64 * down + rng.integers(40), rng.integers(1, 4)), choose_item(rng, ["f4", ">f8"]))
        assert_matches_scipy(h, x, up, down, 0, mode)
        x[rng.integers(len(x), size=3), 0] = np.nan, np.inf, -np.inf
        actual, expected = (module.upfirdn(h, x[:, 0], up, down, mode=mode) for module in (signal, scipy_signal))
        np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-5 * 5 * abs(h).sum())
    assert_matches_scipy(draw_array(rng, 200, "f8"), draw_array(rng, 64, "f8"), 1, 1, -1, mode)


@pytest.mark.parametrize("dtypes", ["ff", "dd", "fF", "Ff", "DD"])
@pytest.mark.parametrize(("tap_count", "up", "down"), RESAMPLERS)
def test_long_signals_match_scipy(tap_count, up, down, dtypes):
    rng = np.random.default_rng(0)
    assert_matches_scipy(draw_array(rng, tap_count, dtypes[0]), draw_array(rng, (2, 20_000), dtypes[1]), up, down)


@pytest.mark.parametrize(("tap_count", "up", "down"), RESAMPLERS)
@pytest.mark.parametrize("value", [np.nan, np.inf, complex(1, np.nan)])
def test_nan_and_infinity_reach_the_same_outputs_as_in_scipy(tap_count, up, down, value):
    rng = np.random.default_rng(0)
    h, x = rng.normal(size=tap_count), draw_array(rng, 20_000, type(value))
    x[[0, 7000, 7003, -1]] = value
    np.testing.assert_allclose(signal.upfirdn(h, x, up, down), scipy_signal.upfirdn(h, x, up, down), rtol=0, atol=1e-11)


@pytest.mark.usefixtures("each_route")
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("mode", ["constant", "wrap"])
def test_dense_non_finite_samples_match_scipy(mode, dtype):
    rng = np.random.default_rng(1)
    for _ in range(150):
        h, x = draw_array(rng, rng.integers(1, 60), dtype), draw_array(rng, (2, rng.integers(2, 300)), dtype)
        is_non_finite = rng.random(x.shape) < choose_item(rng, [0.01, 0.3])
        x[is_non_finite] = rng.choice([np.nan, np.inf, np.inf, -np.inf], is_non_finite.sum())
        arguments = h, x, int(rng.integers(1, 7)), int(rng.integers(1, 7)), -1, mode
        np.testing.assert_allclose(signal.upfirdn(*arguments), scipy_signal.upfirdn(*arguments), rtol=0, atol=1e-4)


@pytest.mark.parametrize(("tap_count", "up", "down"), RESAMPLERS)
def test_integers_and_silence_are_exact(tap_count, up, down):
    rng = np.random.default_rng(0)
    h, x = rng.integers(-50, 50, tap_count, np.int16), rng.integers(-50, 50, 20_000, np.int16)
    x[5000:15_000] = 0
    np.testing.assert_array_equal(signal.upfirdn(h, x, up, down), scipy_signal.upfirdn(h, x, up, down), strict=True)
    np.testing.assert_array_equal(
        np.flatnonzero(signal.upfirdn((abs(h) + 1) / 7, abs(x) / 3, up, down)),
        np.flatnonzero(scipy_signal.upfirdn(abs(h) + 1, abs(x), up, down)),
    )


@pytest.mark.parametrize(("up", "down"), [(1, 10**12), (10**5, 10**5 + 1), (10**5, 10**9)])
@pytest.mark.usefixtures("each_route")
def test_huge_factors_match_scipy(up, down):
    assert_matches_scipy(np.arange(1.0, 8), np.arange(1.0, 50), up, down)


@pytest.mark.parametrize("mode", MODES[1:])
@pytest.mark.usefixtures("each_route")
def test_one_sample_is_extended_as_a_constant_or_alternating_signal(mode):
    """SciPy divides by zero or reads out of bounds here in the modes that need two samples."""
    expected = [-6, 6, -6] if mode == "antisymmetric" else [22, 22, 22]
    np.testing.assert_array_equal(signal.upfirdn([1, 7, 3], [2], mode=mode), expected)


@pytest.mark.parametrize(("shape", "up"), [((0,), 1), ((0,), 3), ((0, 4), 2), ((2, 0), 1)])
def test_empty_signals_match_scipy(shape, up):
    arguments = np.ones(3), np.ones(shape), up
    np.testing.assert_array_equal(signal.upfirdn(*arguments), scipy_signal.upfirdn(*arguments), strict=True)


@pytest.mark.parametrize(
    ("arguments", "error_type", "message"),
    [
        ({"h": []}, ValueError, "h has shape"),
        ({"h": [[1]]}, ValueError, "h has shape"),
        ({"x": 1}, IndexError, "axis is -1"),
        ({"x": [], "up": 5}, ValueError, "x has shape"),
        ({"up": 0}, ValueError, "up is 0"),
        ({"down": -1}, ValueError, "down is -1"),
        ({"axis": 1}, IndexError, "axis is 1"),
        ({"mode": "mirror"}, ValueError, "mode is 'mirror'"),
        *[({"cval": cval}, TypeError, "cval is") for cval in (1j, "1", None, [1])],
    ],
)
def test_bad_arguments_raise_as_in_scipy(arguments, error_type, message):
    arguments = {"h": [1.0, 2], "x": [1.0, 2, 3]} | arguments
    with pytest.raises(error_type):
        scipy_signal.upfirdn(**arguments)
    with pytest.raises(error_type, match=message):
        signal.upfirdn(**arguments)


def test_resample_poly_runs_on_the_drop_in():
    x = np.random.default_rng(0).normal(size=3000)
    expected = scipy_signal.resample_poly(x, 160, 147)
    pyconv.scipy.reset_stats()
    with pyconv.scipy.enabled():
        actual = scipy_signal.resample_poly(x, 160, 147)
    assert pyconv.scipy.stats()["handled"] == {"signal.upfirdn": 1}
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-12)
