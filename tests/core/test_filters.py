"""Image filters against the reference, SciPy and OpenCV."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from pyconv import filters

from support import reference
from support.assertions import assert_close, assert_equal
from support.conv_cases import PADDING_MODES
from support.filter_cases import EDGE_FILTERS
from support.memory import GUARD_PAGE_STORAGES
from support.random_data import random_array, random_normal
from support.strategies import integer_tuples, paddings, spatial_sizes, storages

RESULT_DTYPES = dict.fromkeys(["bool", "uint8", "int8", "uint16", "int16", "float16", "float32"], np.float32)
RESULT_DTYPES |= dict.fromkeys(["uint32", "int32", "uint64", "int64", "float64"], np.float64)
FILTER_ARGUMENTS = {
    "correlate": [random_normal((3, 4), np.float64)],
    "convolve": [random_normal((4, 5), np.float64)],
    "separable": [[random_normal(2, np.float64), random_normal(5, np.float64)]],
    "sobel": [],
    "scharr": [0],
    "prewitt": [1],
    "gaussian": [1.3],
    "box": [(4, 3)],
    "laplace": [],
}


def check_filter(name, image, *arguments, storage=np.ascontiguousarray, min_scale=0, **options):
    y = getattr(filters, name)(storage(image), *arguments, **options)
    assert y.dtype == RESULT_DTYPES[image.dtype.name]
    assert_close(y, getattr(reference, name)(image, *arguments, **options), min_scale)


@st.composite
def filter_calls(draw):
    name = draw(st.sampled_from(list(FILTER_ARGUMENTS)))
    rank = draw(st.integers(1, 3))
    shape = list(draw(spatial_sizes(rank)))
    kernel_size = draw(integer_tuples(rank, 1, [15, 8, 4][rank - 1]))
    options = {
        "padding_mode": draw(st.sampled_from(PADDING_MODES)),
        "channel_axis": draw(st.sampled_from([None, -1, 0, 1])),
    }
    if name in ("correlate", "convolve"):
        arguments = [random_normal(kernel_size)]
        options["padding"] = draw(paddings(rank, 6))
        assume(reference.Window(shape, kernel_size, padding=options["padding"]).has_output)
    elif name == "separable":
        arguments = [[draw(st.sampled_from([random_normal(size), None])) for size in kernel_size]]
    elif name in EDGE_FILTERS:
        arguments = [draw(st.none() | st.integers(0, rank - 1)) if options["channel_axis"] in (None, -1) else None]
    else:
        arguments = {"gaussian": [[(size - 1) / 4 for size in kernel_size]], "box": [kernel_size], "laplace": []}[name]
    if options["channel_axis"] is not None:
        shape.insert(options["channel_axis"] % (rank + 1), draw(st.integers(1, 5)))
    image = random_array(shape, draw(st.sampled_from(["float32", "float64", "uint8"])))
    return name, image, arguments, options


@given(filter_calls(), storages)
def test_random_filter_matches_reference(isa, call, storage):
    name, image, arguments, options = call
    check_filter(name, image, *arguments, storage=storage, min_scale=float(np.abs(image).max()), **options)


@pytest.mark.parametrize("dtype", RESULT_DTYPES)
@pytest.mark.parametrize("name", FILTER_ARGUMENTS)
def test_result_dtype_follows_image_without_overflow(name, dtype):
    image = random_array((9, 37), dtype)
    check_filter(name, image, *FILTER_ARGUMENTS[name])
    image = image // 256 if dtype.endswith("int64") else image  # the squares of a magnitude must fit in float32
    for requested_dtype in np.float32, np.float64:
        y = getattr(filters, name)(image, *FILTER_ARGUMENTS[name], dtype=requested_dtype)
        assert y.dtype == requested_dtype
        assert_close(y, getattr(reference, name)(image, *FILTER_ARGUMENTS[name]))


@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8"])
@pytest.mark.parametrize("name", ["correlate", "sobel", "gaussian"])
def test_tile_boundary_sizes_stay_in_bounds(isa, name, dtype):
    for n in [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 66, 129]:
        for shape, channel_axis in ((5, n), None), ((n, 5), None), ((5, n, 3), -1):
            image = random_array(shape, dtype)
            expected = getattr(reference, name)(image, *FILTER_ARGUMENTS[name], channel_axis=channel_axis)
            for storage in GUARD_PAGE_STORAGES:
                out = storage(np.full(shape, np.nan, RESULT_DTYPES[dtype]))
                getattr(filters, name)(storage(image), *FILTER_ARGUMENTS[name], channel_axis=channel_axis, out=out)
                assert_close(out, expected, min_scale=1)


@pytest.mark.parametrize(
    ("name", "shape", "argument"),
    [
        ("correlate", (301, 1003), random_normal((5, 5))),
        ("correlate", (120, 170), random_normal((33, 28))),
        ("convolve", (70, 90, 3), random_normal((24, 25))),
        ("correlate", (120, 170), np.outer(random_normal(15, np.float64), random_normal(12, np.float64))),
        ("correlate", (60, 70), np.outer(random_normal(15), random_normal(15)) + 1e-3 * np.eye(15)),  # nearly separable
        ("convolve", (30_000,), random_normal(400)),
        ("correlate", (20, 30, 41), random_normal((5, 4, 5))),
        ("sobel", (301, 403, 3), None),
        ("sobel", (30, 40, 50), None),
        ("gaussian", (150, 700), (2.5, 1)),
        ("gaussian", (20, 30), 6),  # the radius exceeds the image size
        ("gaussian", (20, 30, 41), 0.8),
        ("box", (90, 110, 4), 20),
    ],
)
def test_large_images_and_kernels(isa, name, shape, argument):
    check_filter(name, random_normal(shape), argument, channel_axis=-1 if shape[-1] <= 4 else None)


@pytest.mark.parametrize("name", EDGE_FILTERS)
def test_edge_filter_axis_includes_channel_axis(name):
    image = random_normal((3, 9, 8))
    edge_filter = getattr(filters, name)
    for axis, spatial_axis in (1, 0), (2, 1), (-1, 1):
        expected = getattr(reference, name)(image, spatial_axis, channel_axis=0)
        assert_close(edge_filter(image, axis, channel_axis=0), expected)
    with pytest.raises(ValueError, match="axis"):
        edge_filter(image, 0, channel_axis=0)


@pytest.mark.parametrize(("name", "gain"), [("sobel", 8), ("scharr", 32), ("prewitt", 6)])
def test_edge_filter_gain_and_sign(name, gain):
    rows, columns = np.indices((6, 7))
    for axis, slope in (0, 3), (1, -4), (None, 5):
        y = getattr(filters, name)(3 * rows - 4 * columns, axis, padding="valid")
        assert_equal(y, np.full((4, 5), float(gain * slope)))


@pytest.mark.parametrize("mode", PADDING_MODES)
@pytest.mark.parametrize("shape", [(50,), (21, 34), (9, 10, 11)])
def test_filters_match_scipy(shape, mode):
    ndimage = pytest.importorskip("scipy.ndimage")
    scipy_mode = dict(zip(PADDING_MODES, ["constant", "mirror", "reflect", "nearest", "wrap"], strict=True))[mode]
    image = random_normal(shape, np.float64)
    kernel = random_normal((4, 3, 2)[: len(shape)], np.float64)
    for name, scipy_name, arguments in [
        ("correlate", "correlate", [kernel]),
        ("convolve", "convolve", [kernel]),
        ("sobel", "sobel", [0]),
        ("prewitt", "prewitt", [-1]),
        ("gaussian", "gaussian_filter", [1.4]),
        ("box", "uniform_filter", [4]),
        ("laplace", "laplace", []),
        ("maximum", "maximum_filter", [4]),
        ("minimum", "minimum_filter", [13]),
    ]:
        expected = getattr(ndimage, scipy_name)(image, *arguments, mode=scipy_mode)
        assert_close(getattr(filters, name)(image, *arguments, padding_mode=mode), expected)
        assert_close(getattr(reference, name)(image, *arguments, padding_mode=mode), expected)


@pytest.mark.parametrize("truncate", [0, 1.3, 4, 7])
@pytest.mark.parametrize("order", [0, 1, (0, 1), (2, 0), (3, 4), (1, 7)])
def test_gaussian_options_match_scipy(order, truncate):
    ndimage = pytest.importorskip("scipy.ndimage")
    image = random_normal((30, 3, 45), np.float64)
    options = {"order": order, "truncate": truncate, "axes": (0, 2)}
    for sigma in 1.7, (0, 2.5), (12, 0.6):
        expected = ndimage.gaussian_filter(image, sigma, mode="mirror", **options)
        assert_close(filters.gaussian(image, sigma, **options), expected, min_scale=1e-3)
        assert_close(reference.gaussian(image, sigma, **options), expected, min_scale=1e-3)


@pytest.mark.parametrize("shape", [(45, 67), (45, 67, 3)])
def test_filters_match_opencv(shape):
    cv2 = pytest.importorskip("cv2")
    image = random_array(shape, "uint8")
    kernel = random_normal((4, 6))
    depth = cv2.CV_32F
    for name, arguments, expected in [
        ("correlate", [kernel], cv2.filter2D(image, depth, kernel)),
        ("sobel", [1], cv2.Sobel(image, depth, 1, 0)),
        ("sobel", [], np.hypot(cv2.Sobel(image, depth, 1, 0), cv2.Sobel(image, depth, 0, 1))),
        ("scharr", [0], cv2.Scharr(image, depth, 0, 1)),
        ("gaussian", [2], cv2.GaussianBlur(image.astype(np.float32), (17, 17), 2)),
        ("box", [4], cv2.boxFilter(image, depth, (4, 4))),
        ("laplace", [], cv2.Laplacian(image, depth)),
    ]:
        assert_close(getattr(filters, name)(image, *arguments, channel_axis=-1 if image.ndim == 3 else None), expected)
