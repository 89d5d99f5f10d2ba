"""The image filters under any stride, axes, row length and thread count."""

import numpy as np
import pytest

from pyconv import filters

from support import reference
from support.assertions import assert_close, assert_deterministic, assert_equal
from support.filter_cases import (
    ALL_FILTERS,
    IMAGE_DTYPES,
    INTEGER_RESULT_DTYPES,
    OUT_STORAGES,
    FilterCase,
    generate_filter_case,
    generate_storages,
    insert_nonfinite_values,
)
from support.memory import ALL_STORAGES, GUARD_PAGE_STORAGES
from support.random_data import random_array, random_normal

# A filter of each pipeline: its name and its arguments for two axes.
PIPELINES = {
    "dense": ("correlate", [random_normal((3, 4)) / 12]),
    "separable": ("gaussian", [(0.8, 2)]),
    "difference": ("scharr", [1]),
    "magnitude": ("sobel", [None]),
    "laplacian": ("laplace", []),
    "short sum": ("box", [3]),
    "long sum": ("box", [(26, 23)]),
    "short extremum": ("minimum", [3]),
    "long extremum": ("maximum", [(21, 19)]),
}


def make_pipeline_case(pipeline, shape, dtype, **options):
    name, arguments = PIPELINES[pipeline]
    channel_axis = 2 if len(shape) == 3 else None
    return FilterCase(
        name, random_array(shape, dtype), arguments, {"channel_axis": channel_axis, "dtype": dtype} | options
    )


@pytest.mark.parametrize("name", ALL_FILTERS)
def test_random_float_result_matches_reference(isa, name):
    rng = np.random.default_rng([0, *name.encode()])
    for index in range(36):
        image_dtypes = IMAGE_DTYPES if index % 2 else ["float32", "float64"]
        case = generate_filter_case(rng, [name], image_dtypes, [None, None, "float32", "float64"])
        if index % 4 == 0 and name != "laplace":  # its window has no corners, unlike the reference's
            insert_nonfinite_values(rng, case)
        case.check(*generate_storages(rng))


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("pipeline", PIPELINES)
def test_rows_of_any_length_stay_in_bounds(isa, pipeline, dtype):
    shapes = [(27, width) for width in (1, 2, 7, 8, 15, 16, 17, 31, 33, 63, 64, 65, 129)]
    for index, shape in enumerate([*shapes, (5, 20_011), (5, 4001, 3), (6, 40, 2), (6, 25, 17), (5, 70, 331)]):
        case = make_pipeline_case(pipeline, shape, dtype)
        case.check(GUARD_PAGE_STORAGES[index % 2], GUARD_PAGE_STORAGES[index // 2 % 2])


@pytest.mark.parametrize("dtype", ["uint8", "int16"])
@pytest.mark.parametrize("pipeline", PIPELINES)
def test_every_storage_of_image_and_out(isa, pipeline, dtype):
    case = make_pipeline_case(pipeline, (29, 70, 3), dtype)
    expected = case.compute_reference()
    for storage in ALL_STORAGES:
        case.assert_result(case.run(storage), expected)
    for storage in OUT_STORAGES:
        case.assert_result(case.run(out=storage(np.ones_like(case.image))), expected)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("pipeline", PIPELINES)
def test_thread_count_does_not_change_bits(isa, pipeline, dtype):
    for shape, stride in ((500, 1100), 1), ((400, 500, 3), (3, 2)):
        assert_deterministic(make_pipeline_case(pipeline, shape, dtype, stride=stride).run)


@pytest.mark.parametrize(("name", "argument"), [("box", (14, 17, 5)), ("gaussian", 1.5), ("sobel", None)])
def test_thread_count_does_not_change_bits_of_volume(isa, name, argument):
    assert_deterministic(FilterCase(name, random_normal((70, 80, 90)), [argument], {}).run)


# Strides


def assert_stride_selects_results(case):
    steps = dict(zip(case.get_filtered_axes(), case.options["stride"], strict=True))
    index = tuple(slice(None, None, steps.get(axis)) for axis in range(case.image.ndim))
    with case.annotate_errors():
        assert_equal(case.run(), case.run(stride=1)[index])


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize("pipeline", PIPELINES)
def test_strided_integer_result_is_subset_of_full_result(isa, pipeline, dtype):
    for shape in (61, 203), (33, 90, 3):
        for stride in (2, 2), (1, 3), (4, 1), (30, 29), (2**31 - 1, 2**31 - 1):
            case = make_pipeline_case(pipeline, shape, dtype, stride=stride)
            case.options["dtype"] = dtype if dtype in INTEGER_RESULT_DTYPES else "int8"
            assert_stride_selects_results(case)


@pytest.mark.parametrize(("sigma", "stride"), [((0.5, 0), (1, 2)), ((2, 0), (1, 3)), ((0, 0.5), (2, 1))])
def test_stride_on_unfiltered_axis_does_not_change_bits(isa, sigma, stride):
    options = {"stride": stride, "dtype": "uint8"}
    assert_stride_selects_results(FilterCase("gaussian", random_array((40, 300), "uint8"), [sigma], options))


def test_stride_that_leaves_one_result_does_not_change_bits(isa):
    """The axes are ordered by their strides in memory, which an axis of size 1 does not have."""
    options = {"axes": (1, 0), "stride": (1, 50), "dtype": "uint8"}
    assert_stride_selects_results(FilterCase("gaussian", random_array((40, 3000), "uint8"), [(0.8, 1.5)], options))


@pytest.mark.parametrize("shape", [(50, 900), (70, 12, 30)])
def test_stride_of_multi_pass_filter(shape):
    sigma = (1, 60) if len(shape) == 2 else (8, 1, 1)
    FilterCase("gaussian", random_normal(shape), [sigma], {"stride": (2, 3, 4)[: len(shape)]}).check()


# Axes


def test_per_axis_arguments_follow_order_of_axes():
    image = random_normal((9, 4, 12))
    kernel = random_normal((2, 5))
    assert_close(filters.correlate(image, kernel, axes=(2, 0)), reference.correlate(image, kernel.T, channel_axis=1))
    actual = filters.box(image, (5, 2), axes=(-1, 0), stride=(3, 1), padding=[(4, 0), (0, 1)])
    assert_close(actual, reference.box(image, (2, 5), channel_axis=1, padding=[(0, 1), (4, 0)])[..., ::3])


@pytest.mark.parametrize("axes", [(5,), (0,), (4, 1), (2, 3), (3, 0, 5)])
def test_many_batch_axes_in_every_storage(axes):
    image = random_array((3, 4, 2, 5, 3, 6), "uint8")
    for storage, out_storage in zip(ALL_STORAGES, [*OUT_STORAGES[::-1], np.asarray], strict=True):
        FilterCase("sobel", image, [axes[-1]], {"axes": axes, "dtype": "int16"}).check(storage, out_storage)


@pytest.mark.parametrize("shape", [(0, 8, 3), (2, 8, 0), (0, 8, 2, 3, 4), (2, 0, 2, 3, 4), (2, 8, 2, 3, 0)])
def test_empty_stack_gives_empty_result(shape):
    image = np.zeros(shape, np.uint8)
    assert_equal(filters.maximum(image, 3, axes=1, stride=2), image[:, ::2])
    assert_equal(filters.gaussian(image, 1, axes=1, out=image.copy()), image)
