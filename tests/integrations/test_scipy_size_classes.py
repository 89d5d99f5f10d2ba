"""Small images of similar shapes share a plan, which must suit each of them and depend on no earlier call."""

import numpy as np
import pytest

from pyconv import _pyconv, filters
from pyconv._planning import filter as filter_planning
from pyconv._pyconv import RankCache, SizeClassCache, require_exact_layout
from pyconv.scipy import (
    _ndimage_any_size,
    _ndimage_correlate,
    _ndimage_rectangles,
    _ndimage_separable,
    _ordered_sums,
    _signal_any_size,
    _signal_small,
    _tensor_conv,
    ndimage,
    signal,
)

from support.signals import assert_same_result, draw_array

KERNEL = np.arange(12).reshape(3, 4)
CALLS = {
    "gaussian": lambda ndimage, signal, image: ndimage.gaussian_filter(image, 2),
    "gaussian_with_cval": lambda ndimage, signal, image: ndimage.gaussian_filter(image, 1, mode="constant", cval=3),
    "mean": lambda ndimage, signal, image: ndimage.uniform_filter(image, (3, 13), output=np.float64),
    "mean_with_cval": lambda ndimage, signal, image: ndimage.uniform_filter(image, 9, mode="constant", cval=3),
    "maximum_with_cval": lambda ndimage, signal, image: ndimage.maximum_filter(image, (2, 5), mode="constant", cval=80),
    "sobel": lambda ndimage, signal, image: ndimage.sobel(image),
    "laplace": lambda ndimage, signal, image: ndimage.laplace(image),
    "convolve": lambda ndimage, signal, image: ndimage.convolve(image, KERNEL, mode="wrap"),
    "full": lambda ndimage, signal, image: signal.convolve(image, KERNEL.astype(image.dtype)),
    "valid": lambda ndimage, signal, image: signal.correlate(image, KERNEL.astype(image.dtype), "valid"),
    "same": lambda ndimage, signal, image: signal.fftconvolve(image, KERNEL, "same"),
    "symm": lambda ndimage, signal, image: signal.convolve2d(image, KERNEL, "same", "symm"),
    "fillvalue": lambda ndimage, signal, image: signal.correlate2d(image, KERNEL, fillvalue=2),
}
FILTER_CALLS = {
    "gaussian": lambda image, **options: filters.gaussian(image, 1, **options),
    "sobel": lambda image, **options: filters.sobel(image, padding="full", **options),
    "maximum": lambda image, **options: filters.maximum(image, 3, stride=(2, 3), **options),
    "correlate": lambda image, **options: filters.correlate(image, KERNEL, padding="valid", **options),
    "long": lambda image, **options: filters.correlate(image, np.arange(121).reshape(11, 11), **options),
    "separable": lambda image, **options: filters.separable(image, [KERNEL[0], KERNEL[1]], **options),
}


def clear_plans():
    _pyconv.set_isa(_pyconv.get_isa())


def draw_crops(min_size, dtype):
    """Views and copies of one size class. The first has its smallest shape."""
    image = np.random.default_rng(min_size).integers(0, 100, (min_size * 3 // 2,) * 2).astype(dtype)
    return [image[:min_size, :min_size], image[1:, 3:], image[:-2, -min_size:].copy(), image[::-1][3:, 1:]]


@pytest.fixture
def created_plans(monkeypatch):
    plans = []

    def record_plans(module, name):
        plan_type = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *args, **kwargs: plans.append(name) or plan_type(*args, **kwargs))

    record_plans(filter_planning, "FilterPlan")
    record_plans(_tensor_conv, "FilterPlan")
    record_plans(_ordered_sums, "OrderedSumPlan")
    record_plans(_ndimage_separable, "plan_ordered_passes")
    record_plans(_ndimage_rectangles, "plan_ordered_passes")
    record_plans(_signal_small, "IndexedSumPlan")
    clear_plans()
    return plans


@pytest.fixture
def without_rank_plans(monkeypatch):
    monkeypatch.setattr(_signal_any_size, "_MAX_RANK", 0)
    monkeypatch.setattr(_ndimage_correlate, "MAX_ORDERED_RANK", 0)
    monkeypatch.setattr(_ndimage_any_size, "MAX_FUSED_PASS_COUNT", 0)
    monkeypatch.setattr(_ndimage_any_size, "MAX_ORDERED_RANK", 0)
    clear_plans()
    yield
    clear_plans()


@pytest.mark.parametrize("dtype", ["f8", "i4", "u1"])
@pytest.mark.parametrize("min_size", [8, 64])
@pytest.mark.parametrize("name", CALLS)
def test_crops_share_plans_and_match_scipy(name, min_size, dtype, created_plans, without_rank_plans):
    modules = pytest.importorskip("scipy.ndimage"), pytest.importorskip("scipy.signal")
    plan_counts = []
    for image in draw_crops(min_size, dtype):
        actual = CALLS[name](ndimage, signal, image)
        plan_counts.append(len(created_plans))
        np.testing.assert_allclose(actual, CALLS[name](*modules, image), rtol=0, atol=1e-9, strict=True)
    assert plan_counts[0] == plan_counts[-1] > 0


@pytest.mark.parametrize("name", CALLS)
def test_bits_do_not_depend_on_earlier_calls(name):
    *earlier_images, image = (crop / np.float32(7) for crop in draw_crops(32, "f4"))
    clear_plans()
    expected = CALLS[name](ndimage, signal, image)
    clear_plans()
    for earlier_image in earlier_images:
        CALLS[name](ndimage, signal, earlier_image)
    np.testing.assert_array_equal(CALLS[name](ndimage, signal, image), expected, strict=True)


@pytest.mark.parametrize("name", FILTER_CALLS)
def test_filters_share_plans_and_validate_out(name, created_plans):
    run_filter = FILTER_CALLS[name]
    images = draw_crops(16, "f4")
    results = [run_filter(image) for image in images]
    assert len(created_plans) == 1
    for image, result in zip(images, results, strict=True):
        batch = np.broadcast_to(image, (2, *image.shape))  # Overlapping elements rule out a size class.
        np.testing.assert_allclose(run_filter(batch, axes=(1, 2))[1], result, rtol=1e-5)
        np.testing.assert_array_equal(run_filter(image, out=np.empty_like(result)), result)
        height, width = result.shape
        with pytest.raises(
            ValueError, match=rf"out has shape \({height + 1}, {width}\), expected \({height}, {width}\)"
        ):
            run_filter(image, out=np.empty((height + 1, width), np.float32))


@pytest.mark.parametrize(("shape", "kernel_shape"), [((1023,), (511,)), ((31, 31), (16, 16))])
@pytest.mark.parametrize("dtype", ["f8", "i4"])
def test_many_valid_outputs_avoid_the_scalar_loop(shape, kernel_shape, dtype, created_plans):
    """The smallest image of these classes has only two outputs on each axis."""
    rng = np.random.default_rng(0)
    image, kernel = (rng.integers(0, 100, size).astype(dtype) for size in (shape, kernel_shape))
    expected = np.tensordot(np.lib.stride_tricks.sliding_window_view(image, kernel_shape), kernel, kernel.ndim)
    np.testing.assert_array_equal(signal.correlate(image, kernel, "valid"), expected, strict=True)
    assert "IndexedSumPlan" not in created_plans


def test_planner_receives_the_smallest_array_of_the_class():
    get_shape = SizeClassCache(lambda image, kernel: image.shape, array_count=2, has_output=False)
    assert get_shape(np.empty((7, 15, 33)), None) == (7, 8, 32)
    assert get_shape(np.empty((10, 11, 15)), np.empty((11, 11, 11))) == (8, 11, 12)
    assert get_shape(np.empty((500, 500)), None) == (500, 500)
    assert get_shape(np.broadcast_to(0.0, (15, 15)), None) == (15, 15)


def test_planner_may_require_the_exact_layout():
    get_shape = SizeClassCache(lambda image, out: require_exact_layout(image) or image.shape, array_count=2)
    assert [get_shape(np.empty(size), None) for size in (16, 20, 16)] == [(16,), (20,), (16,)]


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4", "c16"])
@pytest.mark.parametrize(
    ("module", "name", "ndim", "options"),
    [
        ("signal", "convolve", 1, {}),
        ("signal", "convolve", 3, {"mode": "same", "method": "direct"}),
        ("signal", "correlate", 2, {"mode": "same"}),
        ("signal", "fftconvolve", 2, {"mode": "valid"}),
        ("signal", "convolve2d", 2, {"mode": "same", "boundary": "wrap"}),
        ("signal", "correlate2d", 2, {"mode": "same", "boundary": "symm"}),
        ("ndimage", "convolve", 2, {"origin": (-1, 0), "mode": "constant", "cval": 2}),
        ("ndimage", "correlate", 3, {}),
        ("ndimage", "correlate1d", 1, {"mode": "wrap"}),
    ],
)
def test_kernels_of_any_shape_skip_the_general_planners(module, name, ndim, options, dtype, monkeypatch):
    reference = getattr(pytest.importorskip(f"scipy.{module}"), name)
    function = getattr({"signal": signal, "ndimage": ndimage}[module], name)
    monkeypatch.setattr("pyconv.scipy._signal_nd._compute_geometry", pytest.fail)
    monkeypatch.setattr("pyconv.scipy._signal_2d._plan_output", pytest.fail)
    monkeypatch.setattr(_ndimage_correlate, "_plan_any_dtype", pytest.fail)
    rng = np.random.default_rng(ndim)
    max_size = {1: 300, 2: 14, 3: 5}[ndim]
    for _ in range(12):
        kernel_shape = rng.integers(2, max_size + 1, ndim)
        shapes = kernel_shape + rng.integers(4, 2 * max_size, ndim), kernel_shape
        image, kernel = (draw_array(rng, shape, dtype) for shape in shapes)
        expected = reference(image, kernel, **options)
        magnitude = abs(image).max() * abs(kernel).sum()
        assert_same_result(function(image, kernel, **options), expected, magnitude, shapes)


def test_rank_cache_plans_each_type_and_rank_once():
    planned_shapes = []

    def plan_any_size(image, kernel):
        planned_shapes.append(image.shape)
        if image.dtype.kind == "i":
            raise ValueError("the fallback reports errors")
        return lambda image, kernel: "selected" if kernel.size < 4 else None

    get_plan = RankCache(plan_any_size, array_count=2, fallback=lambda image, kernel: "fallback")
    assert [get_plan(np.empty(9 + size), np.empty(size)) for size in (2, 3, 4, 0)] == 2 * ["selected"] + 2 * [
        "fallback"
    ]
    assert get_plan(np.empty(2**17 + 1), np.empty(2)) == "fallback"
    assert [get_plan(np.empty(size, int), np.empty(2)) for size in (5, 6)] == 2 * ["fallback"]
    assert planned_shapes == [(11,), (5,)]
