"""Small operands of any shapes skip the general planners, and must still give SciPy's results."""

import numpy as np
import pytest

from pyconv.scipy import (
    _ndimage_passes,
    _ndimage_rectangles,
    _ndimage_separable,
    _signal_2d,
    _signal_nd,
    ndimage,
    signal,
)

from support.random_data import choose_item
from support.signals import assert_same_result, draw_array

scipy_ndimage = pytest.importorskip("scipy.ndimage")
scipy_signal = pytest.importorskip("scipy.signal")

MODES = ["full", "same", "valid"]
DTYPE_PAIRS = ["ff", "dd", "ll", "Bh", "FF", "DD", "dD", "Dd", "hf"]
MAX_SIZES = {1: 400, 2: 28, 3: 9}  # By rank.


@pytest.fixture
def without_general_planners(monkeypatch):
    monkeypatch.setattr(_signal_nd, "_compute_geometry", pytest.fail)
    monkeypatch.setattr(_signal_2d, "_plan_output", pytest.fail)


def draw_shapes(rng, rank, mode):
    """Either may be the larger along each axis, as far as `mode` allows. One axis in ten has size 1."""
    shapes = rng.integers(2, MAX_SIZES[rank] + 1, (2, rank))
    is_unit = rng.random(shapes.shape) < 0.1
    is_unit[:, rng.integers(rank)] = False
    shapes[is_unit] = 1
    if mode != "valid":
        return shapes
    shapes.sort(axis=0)
    return rng.permutation(shapes)


def draw_operands(rng, shapes, dtypes):
    return [draw_array(rng, shape, dtype) for shape, dtype in zip(shapes, dtypes, strict=True)]


def assert_matches_scipy(name, in1, in2, *options):
    actual = getattr(signal, name)(in1, in2, *options)
    dtype = getattr(scipy_signal, name)(in1, in2, *options).dtype
    wide_operands = (array.astype(np.promote_types(array.dtype, np.int64)) for array in (in1, in2))
    expected = getattr(scipy_signal, name)(*wide_operands, *options).astype(dtype)
    context = name, in1.shape, in2.shape, options
    assert_same_result(actual, expected, (3 + float(abs(in1).max())) * abs(in2).sum(), context)
    assert actual.flags.c_contiguous, context


@pytest.mark.parametrize("dtypes", DTYPE_PAIRS)
@pytest.mark.parametrize("name", ["convolve", "correlate", "fftconvolve"])
@pytest.mark.usefixtures("without_general_planners")
def test_either_operand_may_be_larger(name, dtypes):
    rng = np.random.default_rng(DTYPE_PAIRS.index(dtypes))
    for _ in range(60):
        mode = choose_item(rng, MODES)
        assert_matches_scipy(name, *draw_operands(rng, draw_shapes(rng, rng.integers(1, 4), mode), dtypes), mode)


@pytest.mark.parametrize("dtypes", DTYPE_PAIRS)
@pytest.mark.parametrize("name", ["convolve2d", "correlate2d"])
@pytest.mark.usefixtures("without_general_planners")
def test_2d_functions_with_any_border(name, dtypes):
    rng = np.random.default_rng(DTYPE_PAIRS.index(dtypes))
    for _ in range(40):
        mode = choose_item(rng, MODES)
        border = choose_item(rng, [("fill", 0), ("fill", 3), ("wrap", 0), ("symm", 0)])
        assert_matches_scipy(name, *draw_operands(rng, draw_shapes(rng, 2, mode), dtypes), mode, *border)


@pytest.mark.parametrize("dtypes", DTYPE_PAIRS)
@pytest.mark.usefixtures("without_general_planners")
def test_batch_axis_of_either_operand(dtypes):
    rng = np.random.default_rng(DTYPE_PAIRS.index(dtypes))
    for _ in range(40):
        rank = choose_item(rng, [1, 2])
        shapes = np.sort(rng.integers(2, MAX_SIZES[rank] + 1, (2, rank)), axis=0)[::-1]
        batch_axis = int(rng.integers(rank + 1))
        batch_sizes = choose_item(rng, [(5, 5), (3, 1), (1, 4)])
        mode = choose_item(rng, ["full", "valid"] if batch_sizes[0] == 1 else MODES)
        operands = draw_operands(rng, np.insert(shapes, batch_axis, batch_sizes, axis=1), dtypes)
        assert_matches_scipy("fftconvolve", *operands, mode, [axis for axis in range(rank + 1) if axis != batch_axis])


@pytest.mark.parametrize("dtypes", DTYPE_PAIRS)
@pytest.mark.usefixtures("without_general_planners")
def test_kernels_of_four_axes(dtypes):
    rng = np.random.default_rng(DTYPE_PAIRS.index(dtypes))
    for mode in MODES:
        shapes = rng.permutation(np.sort(rng.integers(2, 4, (2, 4)), axis=0))
        assert_matches_scipy("correlate", *draw_operands(rng, shapes, dtypes), mode)


@pytest.mark.parametrize("dtypes", ["ff", "dd", "ll", "Bh", "hf"])
@pytest.mark.parametrize("name", ["convolve", "correlate"])
@pytest.mark.usefixtures("without_general_planners")
def test_real_operands_of_four_or_five_axes(name, dtypes):
    rng = np.random.default_rng(0)
    for mode in MODES:
        for shapes in [(7, 6, 8, 7), (3, 2, 3, 2)], [(5, 4, 5, 4, 6), (2, 2, 3, 2, 2)]:
            operands = draw_operands(rng, shapes, dtypes)
            assert_matches_scipy(name, *operands, mode)
            if mode != "same":
                assert_matches_scipy(name, *operands[::-1], mode)


def test_kernel_of_four_axes_keeps_tiny_and_zero_weights():
    rng = np.random.default_rng(0)
    image = rng.normal(size=(6, 6, 6, 6))
    kernel = 1e-30 * rng.normal(size=(2, 3, 2, 3))
    kernel[0] = 0
    image[3, 3, 3, 3] = np.nan
    expected = scipy_signal.convolve(image, kernel, method="direct")
    np.testing.assert_allclose(signal.convolve(image, kernel), expected, rtol=0, atol=1e-42)


@pytest.mark.parametrize("dtypes", DTYPE_PAIRS)
@pytest.mark.parametrize("mode", ["full", "valid"])
@pytest.mark.parametrize("name", ["convolve", "correlate"])
@pytest.mark.usefixtures("without_general_planners")
def test_in1_of_one_element_scales_in2(name, mode, dtypes):
    rng = np.random.default_rng(0)
    for shapes in [(1,), (50,)], [(1, 1), (6, 7)]:
        in1, in2 = draw_operands(rng, shapes, dtypes)
        expected = getattr(scipy_signal, name)(in1, in2, mode, "direct")
        assert_same_result(getattr(signal, name)(in1, in2, mode), expected, abs(expected).max(), shapes)


@pytest.mark.parametrize("kernel_batch_shape", [(2, 3), (1, 1)])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.usefixtures("without_general_planners")
def test_two_leading_batch_axes(mode, kernel_batch_shape):
    operands = draw_operands(np.random.default_rng(0), [(2, 3, 20, 30), (*kernel_batch_shape, 4, 5)], "dd")
    assert_matches_scipy("fftconvolve", *operands, mode, (-1, 2))


@pytest.mark.parametrize("dtype", ["?", "f2"])
@pytest.mark.parametrize("mode", ["full", "valid"])
@pytest.mark.usefixtures("without_general_planners")
def test_bool_and_float16_signals(mode, dtype):
    rng = np.random.default_rng(0)
    for _ in range(20):
        in1, in2 = ((rng.random(shape) < 0.1).astype(dtype) for shape in draw_shapes(rng, 1, mode))
        expected = scipy_signal.correlate(in1, in2, mode, "direct")
        np.testing.assert_array_equal(signal.correlate(in1, in2, mode), expected, strict=True)


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["convolve", "correlate"])
def test_non_finite_value_in_in1_stays_local(name, value, dtype):
    rng = np.random.default_rng(0)
    for _ in range(40):
        mode = choose_item(rng, MODES)
        in1, in2 = draw_operands(rng, draw_shapes(rng, rng.integers(1, 3), mode), [dtype, dtype])
        mask = np.zeros(in1.shape, int)
        mask.flat[rng.integers(mask.size)] = 1
        in1[mask == 1] = value
        expected = getattr(scipy_signal, name)(mask, np.ones(in2.shape, int), mode) > 0
        np.testing.assert_array_equal(~np.isfinite(getattr(signal, name)(in1, in2, mode)), expected)


@pytest.mark.parametrize("value", [2, np.nan, np.inf])
@pytest.mark.parametrize("mode", MODES)
def test_in1_of_one_element_gives_the_dtype_of_a_product(mode, value):
    operands = np.full(1, value, np.float32), np.arange(1, 4, dtype=np.int8)
    expected = scipy_signal.fftconvolve(*operands, mode)
    np.testing.assert_array_equal(signal.fftconvolve(*operands, mode), expected, strict=True)


@pytest.mark.parametrize("mode", MODES)
def test_large_integers_are_exact_with_a_larger_in2(mode):
    rng = np.random.default_rng(0)
    for bit_count in 10, 22, 30, 60:
        in1, in2 = (rng.integers(-(2**bit_count), 2**bit_count, shape) for shape in [(7, 9), (30, 41)])
        expected = scipy_signal.correlate(in1, in2, mode, "direct")
        np.testing.assert_array_equal(signal.correlate(in1, in2, mode), expected, strict=True)


@pytest.mark.parametrize(
    ("name", "shapes", "options", "message"),
    [
        ("correlate", ((3, 20), (20, 4)), {"mode": "valid"}, "fit inside"),
        ("correlate2d", ((3, 20), (20, 4)), {"mode": "valid"}, "fit inside"),
        ("fftconvolve", ((3, 20), (4, 5)), {"axes": 1}, "broadcast along axis 0"),
        ("fftconvolve", ((3, 20), (3, 5)), {"axes": 2}, "axes is 2"),
    ],
)
def test_errors_follow_a_valid_call_of_the_same_rank(name, shapes, options, message):
    function = getattr(signal, name)
    function(np.ones((3, 20)), np.ones((3, 5)), options.get("mode", "full"))
    with pytest.raises(ValueError, match=message):
        function(*map(np.ones, shapes), **options)


@pytest.mark.parametrize("dtype", ["f4", "f8", "u1"])
@pytest.mark.parametrize("name", ["gaussian_filter", "gaussian_laplace", "uniform_filter", "maximum_filter"])
def test_small_ndimage_filters_of_any_size(name, dtype, monkeypatch):
    monkeypatch.setattr(_ndimage_passes, "FilterOptions", pytest.fail)
    rng = np.random.default_rng(0)
    for _ in range(40):
        rank = int(rng.integers(1, 4))
        image = draw_array(rng, rng.integers(1, {1: 4000, 2: 44, 3: 13}[rank], rank), dtype)
        parameter = rng.uniform(0.3, 4, rank) if name.startswith("gaussian") else rng.integers(1, 30, rank)
        mode = choose_item(rng, ["reflect", "constant", "nearest", "mirror", "wrap"])
        options = {"mode": mode, "cval": choose_item(rng, [0, 2])}
        actual, expected = (getattr(module, name)(image, parameter, **options) for module in (ndimage, scipy_ndimage))
        assert_same_result(actual, expected, 10 * max(2, float(abs(image).max())), (image.shape, parameter, options))


@pytest.mark.parametrize("dtype", ["f4", "f8", "u1", "c8", "c16"])
@pytest.mark.parametrize(
    ("name", "shape", "options"),
    [
        ("gaussian_filter", (20, 31), {"sigma": (1.3, 0.8), "order": (2, 1)}),
        ("gaussian_filter", (20, 18, 14), {"sigma": 1.1}),
        ("gaussian_filter1d", (9, 70), {"sigma": 2.4, "order": 1, "axis": 0}),
        ("uniform_filter", (14, 30, 3), {"size": (9, 12, 1), "origin": (-2, 3, 0)}),
        ("uniform_filter1d", (3000,), {"size": 14, "origin": 5}),
        ("uniform_filter1d", (700,), {"size": 300, "origin": -100}),
        ("uniform_filter1d", (40,), {"size": 300}),
    ],
)
def test_small_filters_skip_the_general_planners(name, shape, options, dtype, monkeypatch):
    monkeypatch.setattr(_ndimage_separable, "plan_real_parts", pytest.fail)
    monkeypatch.setattr(_ndimage_rectangles, "plan_real_parts", pytest.fail)
    image = draw_array(np.random.default_rng(0), shape, dtype)
    cval = {"u": 0, "f": 2, "c": 2 - 3j}[image.dtype.kind]
    for mode in "reflect", "constant", "nearest", "mirror", "wrap":
        actual, expected = (
            getattr(module, name)(image, mode=mode, cval=cval, **options) for module in (ndimage, scipy_ndimage)
        )
        assert_same_result(actual, expected, 4 + float(abs(image).max()), mode)


@pytest.mark.parametrize("dtype", ["f4", "f8", "u1"])
@pytest.mark.parametrize("name", ["uniform_filter", "maximum_filter"])
def test_rectangles_of_up_to_8192_elements_skip_the_general_planner(name, dtype, monkeypatch):
    monkeypatch.setattr(_ndimage_rectangles, "plan_real_parts", pytest.fail)
    rng = np.random.default_rng(0)
    for shape, size in ((70, 90), (13, 4)), ((90, 66), (2, 15)), ((36, 36, 3), (14, 12, 1)), ((30, 30), (13, 4)):
        image = draw_array(rng, shape, dtype)
        actual, expected = (getattr(module, name)(image, size) for module in (ndimage, scipy_ndimage))
        assert_same_result(actual, expected, float(abs(image).max()), shape)


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("offset", [0, 1])
def test_long_mean_into_an_unaligned_or_swapped_output(offset, byte_order):
    line = np.random.default_rng(0).random(2000)
    output = np.ndarray(line.shape, f"{byte_order}f8", bytearray(line.nbytes + offset), offset)
    ndimage.uniform_filter1d(line.astype(output.dtype), 150, output=output)
    np.testing.assert_allclose(output, scipy_ndimage.uniform_filter1d(line, 150), rtol=1e-12)


@pytest.mark.parametrize("values", [(3, 5), (0, 1), (90, 100)])
@pytest.mark.parametrize("name", ["gaussian_filter", "uniform_filter", "maximum_filter"])
def test_size_or_sigma_may_be_an_iterator(name, values):
    image = draw_array(np.random.default_rng(0), (20, 22), "u1")
    actual, expected = (getattr(module, name)(image, iter(values)) for module in (ndimage, scipy_ndimage))
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("axis", [0, 2])
def test_volume_with_gaps_shares_the_plan_of_a_contiguous_one(axis):
    """Two of its axes are merged, which takes a copy of the input and of the output."""
    image = np.random.default_rng(0).random((20, 24, 26))[:, 1:22, 2:23]
    buffer = np.zeros((20, 24, 26))
    output = buffer[:, 1:22, 2:23]
    ndimage.gaussian_filter1d(image, 2, axis, output=output)
    np.testing.assert_allclose(output, scipy_ndimage.gaussian_filter1d(image, 2, axis), rtol=1e-12)
    assert np.count_nonzero(buffer) == output.size


@pytest.mark.parametrize("dtype", ["f8", "u1"])
@pytest.mark.parametrize("options", [{"sigma": 1e300}, {"sigma": 1, "radius": 2**62}, {"sigma": 1, "radius": 2**63}])
def test_gaussian_tap_count_that_overflows_is_rejected(options, dtype):
    with pytest.raises(ValueError, match=r"radius is \d+ for sigma="):
        ndimage.gaussian_filter(np.ones((5, 6), dtype), **options)
