"""NumPy scalars as arguments, out-of-range casts and rejected calls, compared with SciPy."""

import itertools
import sys
from fractions import Fraction

import numpy as np
import pytest
from scipy_helpers import INTEGER_DTYPES, assert_matches_scipy, draw_array, scipy_ndimage, scipy_signal

import pyconv.scipy
from pyconv.scipy import ndimage, signal

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy reports the overflows in SciPy.

INTEGER_TYPES = [np.dtype(dtype).type for dtype in INTEGER_DTYPES]
IMAGE = draw_array(np.random.default_rng(0), (9, 12), "f8")


def assert_same_outcome(module, name, *args, **options):
    """The drop-in must return SciPy's result, or raise SciPy's exception type."""
    scipy_function = getattr(scipy_ndimage if module is ndimage else scipy_signal, name)
    try:
        expected = scipy_function(*args, **options)
    except Exception as error:
        with pytest.raises(type(error)):
            getattr(module, name)(*args, **options)
    else:
        actual = getattr(module, name)(*args, **options)
        np.testing.assert_allclose(actual, expected, 1e-12, 1e-10, err_msg=f"{name} with {options}", strict=True)


@pytest.mark.parametrize("shape", [(9, 12), (70, 90)])
@pytest.mark.parametrize("dtype", ["f8", "i4"])
@pytest.mark.parametrize("order", [0, 1, 2])
def test_sigma_is_squared_in_its_own_type_and_equal_values_share_no_plan(shape, dtype, order):
    image = draw_array(np.random.default_rng(1), shape, dtype)
    for value in np.float16(1.3), np.float16(9.7):  # The second kernel is folded.
        for sigma in float(value), value, np.float32(value), np.array(value), np.array([value, value]), float(value):
            assert_matches_scipy("gaussian_filter", image, sigma, order=order, scale=100)


@pytest.mark.parametrize("scalar_type", [*INTEGER_TYPES, np.longdouble, Fraction])
def test_sigma_of_any_real_type_does_not_overflow(scalar_type):
    for sigma, order in itertools.product([2, 12, 20, 70], [0, 1]):
        expected = scipy_ndimage.gaussian_filter1d(IMAGE, sigma, order=order)
        np.testing.assert_allclose(
            ndimage.gaussian_filter1d(IMAGE, scalar_type(sigma), order=order), expected, 0, 1e-10
        )


@pytest.mark.parametrize("scalar_type", INTEGER_TYPES)
@pytest.mark.parametrize(
    ("name", "args", "parameter", "value"),
    [
        ("gaussian_filter", (20,), "radius", 3),
        ("gaussian_filter", (20,), "radius", 70),
        ("convolve1d", (np.arange(300),), "origin", 1),
        ("convolve", (np.ones((3, 4)),), "origin", 1),
        ("uniform_filter", (300,), "origin", 1),
        ("maximum_filter1d", (), "size", 127),
    ],
)
def test_numpy_integer_argument_does_not_overflow(scalar_type, name, args, parameter, value):
    expected = getattr(scipy_ndimage, name)(IMAGE, *args, **{parameter: value})
    actual = getattr(ndimage, name)(IMAGE, *args, **{parameter: scalar_type(value)})
    np.testing.assert_allclose(actual, expected, 1e-12, 1e-10)


def test_numpy_integers_that_do_not_overflow_need_no_fallback():
    assert_matches_scipy("gaussian_filter", IMAGE, np.uint8(15))
    assert_matches_scipy("gaussian_filter", IMAGE, np.int8(11), order=np.int8(1), radius=np.int8(63), scale=100)
    assert_matches_scipy("uniform_filter1d", IMAGE, np.uint8(200), origin=np.int16(1), scale=100)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("cval", [np.int8(-128), np.float16(2)])
def test_narrow_cval_does_not_overflow(cval):
    image = draw_array(np.random.default_rng(3), (70, 90), "i2")
    assert_matches_scipy("correlate", image, np.ones((4, 4)), mode="constant", cval=cval)


@pytest.mark.parametrize("name", ["correlate", "convolve"])
@pytest.mark.parametrize("shape", [(5, 6), (70, 90)])
def test_uint64_sums_under_the_int64_minimum_wrap(name, shape):
    image = np.random.default_rng(2).integers(0, 2**64 - 2**11, shape, np.uint64)
    image[0, :3] = 2**63, 0, 2**63
    assert_matches_scipy(name, image, [[-1, 0, 1]])
    assert_matches_scipy(name, image, [[-0.9]])


@pytest.mark.parametrize(
    ("name", "args", "options"),
    [
        ("gaussian_filter", (IMAGE, 1), {"order": True}),
        ("gaussian_filter", (IMAGE, 1), {"truncate": None, "radius": 2}),
        ("gaussian_filter1d", (IMAGE, "1"), {}),
        ("gaussian_filter1d", (IMAGE, 0), {"axis": 2}),
        ("sobel", (IMAGE,), {"axis": 2, "output": np.ones(3)}),
        ("laplace", (IMAGE,), {"axes": 2**70}),
        ("laplace", (IMAGE,), {"cval": b"a"}),
        ("correlate", (IMAGE.astype("f2"), np.ones((3, 3))), {"origin": 2}),
        ("correlate", (np.ones(0, "f2"), [1]), {}),
    ],
)
def test_invalid_ndimage_arguments_match_scipy(name, args, options):
    assert_same_outcome(ndimage, name, *args, **options)


@pytest.mark.parametrize("name", ["convolve", "correlate"])
@pytest.mark.parametrize("method", ["auto", "direct", "fft"])
def test_empty_and_float16_signal_operands_match_scipy(name, method):
    for dtype, mode in itertools.product(["f2", "i1", "?"], ["full", "same", "valid", ["full"]]):
        for shapes in ((0,), (3,)), ((0, 2), (1, 2)), ((3, 3), (2, 2)), ((2,), (3,)):
            if method == "auto" and dtype == "f2" and all(shapes[0]):
                continue  # SciPy raises only if it selects its direct method, and pyconv never does.
            assert_same_outcome(signal, name, *(np.zeros(shape, dtype) for shape in shapes), mode, method)


@pytest.mark.parametrize("fillvalue", [np.array(1, "i1"), np.array([2], "i2"), np.float32(1.5), 1.5])
def test_fillvalue_cast_matches_scipy(fillvalue):
    assert_same_outcome(signal, "convolve2d", np.ones((3, 3), "i2"), np.ones((2, 2), "i2"), fillvalue=fillvalue)


def test_scipy_exception_of_another_type_has_pyconv_message_as_note():
    with pytest.raises(TypeError) as raised:
        signal.correlate([1, 2], [1], mode=["full"])
    assert raised.value.__notes__ == ["pyconv: mode is ['full'], expected 'full', 'same' or 'valid'"]


def test_rejected_call_counts_as_fallback_only_if_scipy_returns():
    pyconv.scipy.reset_stats()
    with pytest.raises(ValueError, match="order is -1"):
        ndimage.gaussian_filter(IMAGE, 1, order=-1)
    assert signal.convolve([], [1.0], "same").shape == (0,)
    assert pyconv.scipy.stats()["fallback"] == {("signal.convolve", "pyconv rejects the arguments"): 1}


def test_rejected_call_leaves_the_output_unchanged():
    image = IMAGE.copy()
    with pytest.raises(RuntimeError, match="mode is 'bad'"):
        ndimage.gaussian_filter(image, 1, output=image, mode=("reflect", "bad"))
    np.testing.assert_array_equal(image, IMAGE)


def test_rejected_call_with_a_consumed_iterator_raises():
    with pytest.raises(RuntimeError, match="mode is 'bad'"):
        ndimage.gaussian_filter(IMAGE, 1, axes=iter([0]), mode="bad")


def test_rejected_call_raises_pyconv_exception_without_scipy(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.ndimage", None)
    with pytest.raises(ValueError, match="order is -1"):
        ndimage.gaussian_filter(IMAGE, 1, order=-1)


def test_error_after_planning_does_not_fall_back():
    pyconv.scipy.reset_stats()
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        signal.convolve([1e300], [1e300])
    assert not pyconv.scipy.stats()["fallback"]
