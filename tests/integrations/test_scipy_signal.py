"""The N-D convolutions of `pyconv.scipy.signal` against SciPy, and pyconv's guarantees through them."""

import inspect
import itertools

import numpy as np
import pytest

import pyconv.scipy
from pyconv.scipy import signal

from support.random_data import choose_item, random_integers, random_normal
from support.signals import DTYPES, INTEGER_DTYPES, assert_same_result, draw_array, each_route  # noqa: F401

scipy_signal = pytest.importorskip("scipy.signal")

NAMES = ["convolve", "correlate", "fftconvolve", "oaconvolve"]
MODES = ["full", "same", "valid"]
METHODS = ["auto", "direct", "fft"]
MAX_SIZES = {1: 150, 2: 14, 3: 7, 4: 4, 5: 3}  # By rank.


def draw_shapes(rng, mode):
    rank = choose_item(rng, [1, 1, 2, 2, 2, 3, 3, 4, 5])
    shapes = rng.integers(1, MAX_SIZES[rank] + 1, (2, rank))
    shapes[rng.random(shapes.shape) < 0.1] = 1
    return rng.permutation(np.sort(shapes, axis=0)) if mode == "valid" else shapes


def widen(array):
    return array.astype(np.promote_types(array.dtype, np.float64))


def compute_term_magnitude(in1, in2):
    return abs(widen(in1)).max() * abs(widen(in2)).sum()


def convolve_exactly(in1, in2, mode, dtype):
    """Sums in int64, whose wraparound agrees with that of every narrower integer dtype."""
    return scipy_signal.convolve(in1.astype(np.int64), in2.astype(np.int64), mode, "direct").astype(dtype)


@pytest.mark.parametrize("name", signal.__all__)
def test_signature_matches_scipy(name):
    actual, expected = (
        inspect.signature(getattr(module, name)).parameters.values() for module in (signal, scipy_signal)
    )
    assert [(p.name, p.kind, p.default) for p in actual] == [(p.name, p.kind, p.default) for p in expected]


@pytest.mark.parametrize("name", ["convolve", "correlate"])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.usefixtures("each_route")
def test_convolve_matches_scipy_on_random_arguments(name, method):
    rng = np.random.default_rng(METHODS.index(method))
    scipy_function = getattr(scipy_signal, name)
    for _ in range(500):
        mode = choose_item(rng, MODES)
        in1, in2 = (draw_array(rng, shape, choose_item(rng, DTYPES)) for shape in draw_shapes(rng, mode))
        dtype = np.result_type(in1, in2)
        if dtype.char in "?e":
            continue
        # SciPy's FFT has the precision of each operand, and an unspecified result where integers overflow.
        operands = (in1, in2) if dtype.kind in "iu" else (widen(in1), widen(in2))
        expected = scipy_function(*operands, mode, "direct").astype(dtype)
        actual = getattr(signal, name)(in1, in2, mode, method)
        assert_same_result(actual, expected, compute_term_magnitude(in1, in2), (in1, in2, mode))


@pytest.mark.parametrize("name", ["fftconvolve", "oaconvolve"])
@pytest.mark.usefixtures("each_route")
def test_fftconvolve_matches_scipy_on_random_axes(name):
    rng = np.random.default_rng(NAMES.index(name))
    scipy_function = getattr(scipy_signal, name)
    for _ in range(700):
        mode = choose_item(rng, MODES)
        shapes = draw_shapes(rng, mode)
        rank = shapes.shape[1]
        axes = rng.permutation(rank)[: rng.integers(1, rank + 1)]
        for axis in set(range(rank)) - set(axes):
            size = choose_item(rng, [2, 3, 17 if rank < 4 else 2])
            shapes[:, axis] = choose_item(rng, [(size, size), (size, 1), (1, size)])
        axes = None if len(axes) == rank else (axes - rank * rng.integers(2, size=len(axes))).tolist()
        in1, in2 = (draw_array(rng, shape, choose_item(rng, DTYPES)) for shape in shapes)
        expected = scipy_function(in1, in2, mode, axes)
        if expected.dtype.char in "dD":
            expected = scipy_function(widen(in1), widen(in2), mode, axes)
        actual = getattr(signal, name)(in1, in2, mode, axes)
        assert_same_result(actual, expected, compute_term_magnitude(in1, in2), (in1, in2, mode, axes))


@pytest.mark.parametrize("dtypes", ["ff", "dd", "FF", "DD", "fF", "Df"])
@pytest.mark.parametrize(
    ("shape1", "shape2", "axes"),
    [
        ((20_000,), (1500,), None),
        ((1500,), (20_000,), None),
        ((5, 4000), (1, 700), 1),
        ((5, 4000), (5, 700), 1),
        ((1, 4000), (5, 700), 1),
        ((4000, 20), (700, 1), 0),
        ((4000, 3), (700, 3), 0),
        ((90, 100), (80, 70), None),
        ((20, 30, 40), (11, 12, 13), None),
    ],
)
def test_long_kernels_match_scipy(shape1, shape2, axes, dtypes):
    rng = np.random.default_rng(0)
    in1, in2 = draw_array(rng, shape1, dtypes[0]), draw_array(rng, shape2, dtypes[1])
    for mode in MODES:
        expected = scipy_signal.fftconvolve(widen(in1), widen(in2), mode, axes).astype(np.result_type(in1, in2))
        assert_same_result(signal.fftconvolve(in1, in2, mode, axes), expected, abs(expected).max(), mode)


@pytest.mark.parametrize("name", ["convolve", "correlate"])
@pytest.mark.parametrize("shapes", [((5,), (3,)), ((3,), (5,)), ((3, 3), (2, 2))])
def test_result_dtypes_and_dtype_errors_match_scipy(name, shapes):
    dtypes = ["?", "u1", "i2", "u8", "f2", "f4", "c8"]
    for dtype1, dtype2, mode, method in itertools.product(dtypes, dtypes, ["full", "same"], ["direct", "fft"]):
        arguments = (np.ones(shapes[0], dtype1), np.ones(shapes[1], dtype2), mode, method)
        try:
            expected = getattr(scipy_signal, name)(*arguments)
        except ValueError:
            with pytest.raises(ValueError, match="common dtype"):
                getattr(signal, name)(*arguments)
        else:
            assert getattr(signal, name)(*arguments).dtype == expected.dtype, arguments


@pytest.mark.parametrize("method", METHODS)
def test_bool_and_float16_values(method):
    rng = np.random.default_rng(0)
    mask, kernel = rng.random(3000) < 0.002, rng.random(600) < 0.1
    np.testing.assert_array_equal(signal.convolve(mask, kernel, method=method), np.convolve(mask, kernel), strict=True)
    samples, taps = random_normal(3000, np.float16), random_normal(50, np.float16)
    expected = np.convolve(widen(samples), widen(taps)).astype(np.float16)
    assert_same_result(signal.convolve(samples, taps, method=method), expected, abs(expected).max(), method)


@pytest.mark.parametrize("dtype", INTEGER_DTYPES)
@pytest.mark.parametrize(
    ("shape1", "shape2"), [((9,), (4,)), ((3000,), (5,)), ((3000,), (400,)), ((6000,), (2500,)), ((40, 30), (3, 4))]
)
def test_integer_sums_are_exact_over_the_full_range(shape1, shape2, dtype):
    in1, in2 = random_integers(shape1, dtype, 1), random_integers(shape2, dtype, 2)
    in1.flat[:2] = in2.flat[-2:] = np.iinfo(dtype).min, np.iinfo(dtype).max
    expected = convolve_exactly(in1, in2, "full", dtype)
    for method in "auto", "direct":
        np.testing.assert_array_equal(signal.convolve(in1, in2, method=method), expected, strict=True)


def test_integer_sums_are_exact_at_every_bit_length():
    rng = np.random.default_rng(0)
    for _ in range(150):
        shapes = choose_item(rng, [((20, 20), (4, 4)), ((1500,), (700,))])
        bounds = 2 ** rng.integers(1, 63, 2)
        sign = choose_item(rng, [1, -1])
        # Values near the bound, of one sign, give the largest sums.
        in1, in2 = (sign * (bound - rng.integers(1, 3, shape)) for bound, shape in zip(bounds, shapes, strict=True))
        np.testing.assert_array_equal(signal.convolve(in1, in2, "same"), convolve_exactly(in1, in2, "same", np.int64))


def test_long_integer_kernels_are_not_summed_in_numpy(monkeypatch):
    monkeypatch.delattr(np, "correlate")
    in1, in2 = random_integers(6000, np.int64, 1), random_integers(2500, np.int64, 2)
    np.testing.assert_array_equal(signal.convolve(in1, in2), np.convolve(in1, in2))


@pytest.mark.parametrize("boundary", ["fill", "wrap", "symm"])
def test_convolve2d_is_exact_with_large_integers_and_borders(boundary):
    arguments = random_integers((30, 20), np.int64, 1), random_integers((5, 24), np.int64, 2), "same", boundary, 2**60
    np.testing.assert_array_equal(signal.convolve2d(*arguments), scipy_signal.convolve2d(*arguments), strict=True)


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8"])
def test_integer_valued_floats_give_exact_sums(dtype):
    rng = np.random.default_rng(0)
    in1, in2 = rng.integers(-50, 50, 20_000), rng.integers(-50, 50, 1500)
    np.testing.assert_array_equal(signal.fftconvolve(in1.astype(dtype), in2.astype(dtype)), np.convolve(in1, in2))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("dtype", ["f4", "c16"])
@pytest.mark.parametrize(("size1", "size2"), [(20_000, 1500), (1500, 4000), (5, 9)])
def test_nan_in_in1_reaches_only_the_outputs_that_it_contributes_to(name, dtype, size1, size2):
    rng = np.random.default_rng(0)
    in1, in2 = draw_array(rng, size1, dtype), draw_array(rng, size2, dtype)
    in1[size1 // 3] = np.nan
    is_nan = np.isnan(getattr(signal, name)(in1, in2))
    np.testing.assert_array_equal(np.flatnonzero(is_nan), size1 // 3 + np.arange(size2))


def test_nan_in_the_larger_in2_stays_local():
    samples = random_normal(20_000)
    samples[7000] = np.nan
    is_nan = np.isnan(signal.fftconvolve(random_normal(1500), samples))
    np.testing.assert_array_equal(np.flatnonzero(is_nan), 7000 + np.arange(1500))


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8"])
def test_silence_gives_exact_zeros(dtype):
    rng = np.random.default_rng(0)
    samples = draw_array(rng, 30_000, dtype)
    samples[10_000:20_000] = 0
    result = signal.fftconvolve(samples, draw_array(rng, 1500, dtype))
    np.testing.assert_array_equal(np.flatnonzero(result == 0), np.arange(11_499, 20_000))


def test_nonnegative_operands_give_nonnegative_sums():
    samples = abs(random_normal(30_000)) * np.geomspace(1, 1e-30, 30_000, dtype=np.float32)
    assert signal.fftconvolve(samples, np.geomspace(1, 1e-20, 1500, dtype=np.float32)).min() >= 0


def test_direct_method_depends_on_no_input_outside_the_window():
    samples, taps = random_normal(20_000), random_normal(1500)
    expected = signal.convolve(samples, taps, method="direct")
    samples[0] += 1
    np.testing.assert_array_equal(signal.convolve(samples, taps, method="direct")[1500:], expected[1500:])


@pytest.mark.parametrize("name", ["convolve", "correlate"])
def test_fft_method_warns_at_the_caller_about_nan(name):
    with pytest.warns(RuntimeWarning, match="NaN") as records:
        getattr(signal, name)([1, np.nan, 2], [1, 2], method="fft")
    assert [record.filename for record in records] == [__file__]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("operands", [(3, 4), (2j, np.float32(3) + 1j), (np.array(2, "u1"), np.array(1.5, "f4"))])
def test_scalars_match_scipy(name, operands):
    actual, expected = (getattr(module, name)(*operands) for module in (signal, scipy_signal))
    assert (type(actual), actual) == (type(expected), expected)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("shapes", [((0,), (3,)), ((3,), (0,)), ((0,), (0,)), ((0, 3), (2, 2))])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.filterwarnings("ignore:invalid value encountered in log")  # From SciPy's cost model.
def test_empty_inputs_match_scipy(name, shapes, mode):
    arguments = (*(np.ones(shape, np.float32) for shape in shapes), mode)
    try:
        expected = getattr(scipy_signal, name)(*arguments)
    except ValueError:
        with pytest.raises(ValueError, match="in1 and in2 have shapes"):
            getattr(signal, name)(*arguments)
    else:
        np.testing.assert_array_equal(getattr(signal, name)(*arguments), expected, strict=True)


@pytest.mark.parametrize(
    ("name", "shapes", "options", "message"),
    [
        *[(name, ((3,), (2, 2)), {}, "same number of axes") for name in NAMES],
        *[(name, ((3,), (2,)), {"mode": "half"}, "mode is 'half'") for name in NAMES],
        *[(name, ((3, 2), (2, 3)), {"mode": "valid"}, "fit inside") for name in NAMES],
        ("convolve", ((3, 1), (2, 3)), {"mode": "valid"}, "fit inside"),
        ("convolve", ((3,), (2,)), {"method": "winograd"}, "method is 'winograd'"),
        ("fftconvolve", ((3, 2), (2, 3)), {"axes": 0}, "broadcast along axis 1"),
        *[("oaconvolve", ((3,), (2,)), {"axes": axes}, "axes is") for axes in ([], 1, -2, [0, -1], 0.0, [[0]], "0")],
    ],
)
def test_bad_arguments_raise_value_error_as_in_scipy(name, shapes, options, message):
    operands = [np.ones(shape) for shape in shapes]
    with pytest.raises(ValueError):  # noqa: PT011
        getattr(scipy_signal, name)(*operands, **options)
    with pytest.raises(ValueError, match=message):
        getattr(signal, name)(*operands, **options)


@pytest.mark.parametrize(("name", "dtype"), [*itertools.product(NAMES, "gG"), ("convolve", "O")])
def test_unsupported_dtypes_fall_back_to_scipy(name, dtype):
    operands = np.arange(6).astype(dtype), np.ones(2, int)
    pyconv.scipy.reset_stats()
    actual = getattr(signal, name)(*operands)
    assert [function for function, _ in pyconv.scipy.stats()["fallback"]] == [f"signal.{name}"]
    np.testing.assert_array_equal(actual, getattr(scipy_signal, name)(*operands), strict=True)


def test_huge_axes_fall_back_to_scipy(monkeypatch):
    monkeypatch.setattr(scipy_signal, "fftconvolve", lambda *operands: "computed by SciPy")
    assert signal.fftconvolve(np.broadcast_to(1.0, 2**31), np.ones(3)) == "computed by SciPy"


def test_scikit_image_runs_on_the_drop_ins():
    restoration = pytest.importorskip("skimage.restoration")
    feature = pytest.importorskip("skimage.feature")
    image = np.random.default_rng(0).random((60, 70))

    def compute_results():
        restored = restoration.richardson_lucy(image, np.ones((5, 5)) / 25, 3)
        return restored, feature.match_template(image, image[10:50, 20:55])

    expected_results = compute_results()
    pyconv.scipy.reset_stats()
    with pyconv.scipy.enabled():
        actual_results = compute_results()
    assert pyconv.scipy.stats() == {"handled": {"signal.convolve": 6, "signal.fftconvolve": 1}, "fallback": {}}
    for actual, expected in zip(actual_results, expected_results, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-11)


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8", "i2", "u8"])
@pytest.mark.parametrize("tap_count", [3000, 8192, 500_000])
def test_few_valid_outputs_match_wider_sums(tap_count, dtype):
    rng = np.random.default_rng(0)
    samples = (rng.random(tap_count + 3) * 9 + (1j if dtype == "c8" else 0)).astype(dtype)
    taps = samples[3:]
    wide_dtype = np.promote_types(dtype, "f8" if dtype[0] in "fc" else "u8" if dtype == "u8" else "i8")
    for name in "convolve", "correlate":
        expected = getattr(np, name)(samples.astype(wide_dtype), taps.astype(wide_dtype), "valid").astype(dtype)
        np.testing.assert_allclose(getattr(signal, name)(samples, taps, "valid"), expected, rtol=2e-6, strict=True)


@pytest.mark.parametrize("name", ["convolve", "correlate"])
@pytest.mark.parametrize(("dtype", "max_value"), [("i2", 2**15), ("u4", 2**19), (">i8", 2**19), ("i8", 2**40)])
def test_few_valid_integer_outputs_are_exact(name, dtype, max_value):
    rng = np.random.default_rng(0)
    in1, in2 = (rng.integers(0, max_value, size).astype(dtype) for size in (9010, 9000))
    expected = getattr(np, name)(in1, in2, "valid")
    np.testing.assert_array_equal(getattr(signal, name)(in1, in2, "valid"), expected)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", ["f8", "c16", "i8"])
@pytest.mark.parametrize("shapes", [((9, 8, 10, 11), (6, 7, 8, 7)), ((5, 6, 5, 6, 7), (4, 5, 5, 4, 6))])
def test_long_kernels_of_many_axes_match_scipy(shapes, dtype, mode):
    rng = np.random.default_rng(0)
    in1, in2 = (draw_array(rng, shape, dtype) for shape in shapes)
    expected = scipy_signal.fftconvolve(in1, in2, mode)
    np.testing.assert_allclose(signal.convolve(in1, in2, mode), expected, rtol=0, atol=1e-12 * abs(expected).max())


def test_nan_stays_local_under_a_long_kernel_of_four_axes():
    image = np.ones((9, 9, 9, 9))
    image[4, 3, 2, 1] = np.nan
    expected = np.zeros((15, 15, 15, 15), bool)
    expected[4:11, 3:10, 2:9, 1:8] = True
    np.testing.assert_array_equal(np.isnan(signal.fftconvolve(image, np.ones((7, 7, 7, 7)))), expected)
