"""The filters of pyconv.dask against those of pyconv.filters."""

import inspect
import re

import numpy as np
import pytest
from dask_helpers import assert_lazy_close, chunk_randomly, draw_padding

from pyconv import filters

from support.conv_cases import PADDING_MODES
from support.options import MutableInteger
from support.random_data import choose_item
from support.subprocesses import run_python

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
pyconv_dask = pytest.importorskip("pyconv.dask")

IMAGE = np.random.default_rng(0).integers(0, 256, (12, 14), np.uint8)
KERNEL = np.arange(6.0).reshape(2, 3)
ARGUMENTS = {
    "correlate": [KERNEL],
    "convolve": [KERNEL],
    "separable": [[KERNEL[1], None]],
    "gaussian": [1.0],
    **{name: [3] for name in ("box", "maximum", "minimum")},
    **{name: [] for name in ("sobel", "scharr", "prewitt", "laplace")},
}


@pytest.fixture(autouse=True)
def use_synchronous_scheduler():
    with dask.config.set(scheduler="synchronous"):
        yield


def draw_arguments(rng, name, axes, ndim):
    rank = len(axes)
    sizes = rng.integers(1, 12 // rank + 2, rank).tolist()
    match name:
        case "correlate" | "convolve":
            return {"kernel": rng.integers(-3, 4, sizes) / choose_item(rng, [1, 7])}
        case "separable":
            return {"kernels": [choose_item(rng, [None, rng.normal(size=size), np.arange(size)]) for size in sizes]}
        case "gaussian":
            sigma = rng.choice([0, 0.6, 1.3], rank).tolist()
            return {"sigma": sigma, "order": rng.integers(0, 3, rank), "truncate": choose_item(rng, [1.5, 4])}
        case "box" | "maximum" | "minimum":
            return {"size": choose_item(rng, [sizes, sizes[0]])}
        case "laplace":
            return {}
    return {"axis": choose_item(rng, [None, axes[0], axes[-1] - ndim])}


def draw_call(rng, name):
    """Returns an image, and keyword arguments that are valid unless no window fits."""
    rank = choose_item(rng, [1, 2, 2, 3])
    ndim = rank + choose_item(rng, [0, 1, 1, 2, 3])
    axes = rng.permutation(ndim)[:rank].tolist()
    options = {"axes": [axis - choose_item(rng, [0, ndim]) for axis in axes]}
    if ndim <= rank + 1 and rng.integers(2):
        axes.sort()
        options = {"channel_axis": next((axis for axis in range(ndim) if axis not in axes), None)}
    shape = [rng.integers(1, 48 // rank**2 + 4 if axis in axes else 3) for axis in range(ndim)]
    options |= {
        "stride": choose_item(rng, [1, 2, rng.integers(1, 6, rank).tolist()]),
        "padding": choose_item(rng, ["same", draw_padding(rng, rank, 18 // rank**2)]),
        "padding_mode": choose_item(rng, PADDING_MODES),
        "dtype": choose_item(rng, [None, None, None, "f8", "u1", "i1", "u2", "i2"]),
    }
    image = rng.uniform(0, 255, shape).astype(choose_item(rng, ["u1", "i2", "i8", "f4", "f8"]))
    return image, options | draw_arguments(rng, name, axes, ndim)


@pytest.mark.parametrize("name", filters.__all__)
def test_signature_matches_numpy_function(name):
    def list_parameters(function):
        parameters = inspect.signature(function).parameters.values()
        return [(item.name, item.kind, item.default) for item in parameters if item.name != "out"]

    assert list_parameters(getattr(pyconv_dask, name)) == list_parameters(getattr(filters, name))


@pytest.mark.parametrize("name", filters.__all__)
def test_filter_is_independent_of_chunking(name):
    rng = np.random.default_rng(filters.__all__.index(name))
    valid_count = 0
    for _ in range(40):
        image, options = draw_call(rng, name)
        x = chunk_randomly(rng, image)
        try:
            expected = getattr(filters, name)(image, **options)
        except ValueError:
            assert_raises_same_error(name, image, **options)
        else:
            # A value near a tie may round either way.
            is_rounded = expected.dtype.kind != "f" and name not in ("maximum", "minimum")
            assert_lazy_close(getattr(pyconv_dask, name)(x, **options), expected, rounding_error=int(is_rounded))
            valid_count += 1
    assert valid_count > 30


@pytest.mark.parametrize("padding_mode", PADDING_MODES)
@pytest.mark.parametrize(("name", "argument"), [("gaussian", (900, 1)), ("box", (5001, 3)), ("minimum", (5000, 2))])
def test_window_longer_than_axis_takes_few_tasks(name, argument, padding_mode):
    result = getattr(pyconv_dask, name)(da.from_array(IMAGE, chunks=(4, 7)), argument, padding_mode=padding_mode)
    assert result.chunks == ((12,), (7, 7))
    assert len(result.dask) < 30
    assert_lazy_close(result, getattr(filters, name)(IMAGE, argument, padding_mode=padding_mode))


@pytest.mark.parametrize("dtype", [bool, "i8", "u4", "f2", ">u2"])
def test_maximum_keeps_dtype(dtype):
    image = (IMAGE // 200).astype(dtype)
    result = pyconv_dask.maximum(da.from_array(image, chunks=5), 2)
    assert result.dtype == np.dtype(dtype).newbyteorder("=")
    np.testing.assert_array_equal(result.compute(), filters.maximum(image, 2), strict=True)


@pytest.mark.parametrize("name", filters.__all__)
def test_nan_stays_local(name):
    image = IMAGE.astype("f4")
    image[4, 5] = np.nan
    result = getattr(pyconv_dask, name)(da.from_array(image, chunks=5), *ARGUMENTS[name]).compute()
    np.testing.assert_allclose(result, getattr(filters, name)(image, *ARGUMENTS[name]), atol=1e-3, equal_nan=True)


@pytest.mark.parametrize("shape", [(0, 6, 7), (2, 0, 7), (2, 6, 0)])
@pytest.mark.parametrize("padding", ["same", "valid", "full"])
def test_empty_axis_stays_empty(shape, padding):
    image = np.zeros(shape, "f4")
    options = {"axes": (1, 2), "padding": padding, "stride": 2}
    assert_lazy_close(pyconv_dask.box(da.from_array(image, chunks=3), 3, **options), filters.box(image, 3, **options))


def test_kernels_may_be_lazy():
    x = da.from_array(IMAGE, chunks=5)
    kernel = da.from_array(KERNEL, chunks=1)
    assert_lazy_close(pyconv_dask.convolve(x, kernel), filters.convolve(IMAGE, KERNEL))
    assert_lazy_close(pyconv_dask.separable(x, [kernel[0], KERNEL[1]]), filters.separable(IMAGE, KERNEL))


@pytest.mark.parametrize("name", filters.__all__)
def test_filter_is_lazy_and_reads_only_adjacent_chunks(name):
    read_blocks = []

    def record_read(block, block_id=None):
        read_blocks.append(block_id)
        return block

    x = da.ones((3, 50, 50), chunks=(1, 10, 10)).map_blocks(record_read, meta=np.empty((0, 0, 0)))
    result = getattr(pyconv_dask, name)(x, *ARGUMENTS[name], axes=(1, 2))
    assert read_blocks == []
    assert result.chunks == x.chunks
    result.blocks[1, 2, 2].compute()
    assert (1, 2, 2) in read_blocks
    assert set(read_blocks) <= {(1, row, column) for row in (1, 2, 3) for column in (1, 2, 3)}


def assert_raises_same_error(name, image, *arguments, **options):
    with pytest.raises((ValueError, TypeError)) as expected:
        getattr(filters, name)(image, *arguments, **options)
    with pytest.raises(expected.type, match=f"^{re.escape(str(expected.value))}$"):
        getattr(pyconv_dask, name)(da.from_array(image, chunks=5), *arguments, **options)


@pytest.mark.parametrize("name", filters.__all__)
def test_invalid_shared_arguments_raise_same_error(name):
    for image, options in [
        (IMAGE, {"stride": 0}),
        (IMAGE, {"stride": (1, 2, 3)}),
        (IMAGE, {"stride": 1.5}),
        (IMAGE, {"padding": "half"}),
        (IMAGE, {"padding": -1}),
        (IMAGE, {"padding_mode": "wrap"}),
        (IMAGE, {"channel_axis": 2}),
        (IMAGE, {"axes": (0, 0)}),
        (IMAGE, {"axes": (0, 1), "channel_axis": 1}),
        (IMAGE, {"dtype": "int32"}),
        (IMAGE[:1, :7], {"padding": "valid"}),
        (IMAGE * 1j, {}),
        (np.ma.masked_equal(IMAGE, 1), {}),
        (np.zeros((20, 30, 3)), {}),
        (np.zeros((6, 7, 8, 9)), {}),
        (np.zeros(()), {}),
    ]:
        assert_raises_same_error(name, image, *ARGUMENTS[name], **options)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("correlate", {"kernel": [1, 2]}),
        ("correlate", {"kernel": np.ones((0, 2))}),
        ("correlate", {"kernel": KERNEL * 1j}),
        ("correlate", {"kernel": None}),
        ("convolve", {"kernel": 1}),
        ("convolve", {"kernel": KERNEL, "algorithm": "fastest"}),
        ("convolve", {"kernel": KERNEL, "algorithm": "pointwise"}),
        ("separable", {"kernels": [[1, 2]]}),
        ("separable", {"kernels": [KERNEL, None]}),
        ("separable", {"kernels": [[], None]}),
        ("sobel", {"axis": 2}),
        ("sobel", {"axis": 0, "axes": 1}),
        ("gaussian", {"sigma": -1}),
        ("gaussian", {"sigma": 1, "order": -1}),
        ("gaussian", {"sigma": 1, "truncate": np.inf}),
        ("box", {"size": 0}),
        ("maximum", {"size": (3, 3, 3)}),
    ],
)
def test_invalid_filter_arguments_raise_same_error(name, options):
    assert_raises_same_error(name, IMAGE, **options)


def test_graph_keeps_initial_value_of_arguments():
    sigma = np.array([1.0, 0.5])
    stride = MutableInteger(2)
    axes = [1, 0]
    result = pyconv_dask.gaussian(da.from_array(IMAGE, chunks=5), sigma, stride=stride, axes=axes)
    sigma[0] = 3
    stride.value = 3
    axes.reverse()
    assert_lazy_close(result, filters.gaussian(IMAGE, (0.5, 1), stride=2))


def test_names_differ_between_calls():
    x = da.from_array(IMAGE, chunks=5)
    results = [getattr(pyconv_dask, name)(x, *arguments) for name, arguments in ARGUMENTS.items()]
    options = {"order": 1, "truncate": 4.1, "stride": 2, "padding": 1, "padding_mode": "zeros", "axes": 0, "dtype": "B"}
    results += [pyconv_dask.gaussian(x, 1.0, **{name: value}) for name, value in options.items()]
    assert len({result.name for result in results}) == len(results)


@pytest.mark.parametrize("query_planning", ["False", "True"])
def test_names_are_deterministic_and_graphs_can_be_pickled(query_planning):
    code = """
        import pickle, dask, dask.array as da, numpy as np, pyconv.dask

        dask.config.set({"tokenize.ensure-deterministic": True})
        image = np.arange(90.0).reshape(9, 10) ** 2
        calls = {"convolve": [np.eye(2)], "separable": [[[1, 2], None]], "gaussian": [1], "minimum": [3], "sobel": []}
        for name, arguments in calls.items():
            result = getattr(pyconv.dask, name)(da.from_array(image, chunks=4), *arguments, stride=2)
            expected = getattr(pyconv.filters, name)(image, *arguments, stride=2)
            np.testing.assert_allclose(pickle.loads(pickle.dumps(result)).compute(), expected, atol=1e-9)
            print(result.name)
        """
    first, second = (
        run_python(code, DASK_ARRAY__QUERY_PLANNING=query_planning, PYTHONHASHSEED=seed).stdout for seed in "12"
    )
    assert len(first.split()) == 5
    assert first == second


def test_results_match_with_process_scheduler():
    x = da.from_array(IMAGE, chunks=7)
    results = [getattr(pyconv_dask, name)(x, *arguments) for name, arguments in ARGUMENTS.items()]
    arrays = dask.compute(*results, scheduler="processes", num_workers=1)
    for array, (name, arguments) in zip(arrays, ARGUMENTS.items(), strict=True):
        np.testing.assert_allclose(array, getattr(filters, name)(IMAGE, *arguments), atol=1e-3)
