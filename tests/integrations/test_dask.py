"""pyconv.dask against the same call on the NumPy array."""

import inspect

import numpy as np
import pytest
from dask_helpers import assert_lazy_close, chunk_randomly, draw_padding

import pyconv
from pyconv import filters

from support.options import MutableInteger
from support.precision import CHANNEL_COUNT, assert_honors_precision, assert_rejects_invalid_precisions
from support.random_data import choose_item, random_normal
from support.subprocesses import run_python

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
pyconv_dask = pytest.importorskip("pyconv.dask")

PADDING_MODES = ["zeros", "reflect", "symmetric", "replicate", "circular"]


@pytest.fixture(autouse=True)
def use_synchronous_scheduler():
    with dask.config.set(scheduler="synchronous"):
        yield


def compare_with_numpy(lazy_function, function, x, array, *args, **options):
    """Returns whether the call is valid. If it is not, `lazy_function` must raise too, before computing."""
    try:
        expected = function(array, *args, **options)
    except ValueError:
        with pytest.raises(ValueError):  # noqa: PT011
            lazy_function(x, *args, **options)
        return False
    result = lazy_function(x, *args, **options)
    for pair in zip(result, expected, strict=True) if isinstance(expected, tuple) else [(result, expected)]:
        assert_lazy_close(*pair)
    return True


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("conv2d", pyconv.conv2d),
        ("max_pool2d", pyconv.max_pool2d),
        ("avg_pool2d", pyconv.avg_pool2d),
    ],
)
def test_parameters_match_numpy_function(name, function):
    expected = set(inspect.signature(function).parameters) - {"out"}
    assert set(inspect.signature(getattr(pyconv_dask, name)).parameters) == expected


@pytest.mark.parametrize("padding_mode", PADDING_MODES)
def test_conv2d_is_independent_of_chunking(padding_mode):
    rng = np.random.default_rng(PADDING_MODES.index(padding_mode))
    valid_count = 0
    for _ in range(40):
        x_rank, weight_rank = choose_item(rng, [(4, 4), (4, 4), (3, 4), (3, 3), (2, 2)])
        groups = choose_item(rng, [1, 2]) if weight_rank == 4 else 1
        x = rng.normal(size=(2, 4, *rng.integers(1, 18, 2))[-x_rank:]).astype(choose_item(rng, ["f4", "f8", "i2"]))
        weight = rng.normal(size=(6, 4 // groups, *rng.integers(1, 5, 2))[-weight_rank:]).astype("f4")
        layout = choose_item(rng, [None, "NHWC"]) if x_rank > 2 else None
        if layout:
            x = np.moveaxis(x, -3, -1)
            weight = weight.T
        bias = rng.normal(size=6).astype("f4") if weight_rank == 4 else None
        window_options = rng.integers(1, 5, 2).tolist(), draw_padding(rng, 2, 12), choose_item(rng, [1, 1, (2, 3)])
        options = {"padding_mode": padding_mode, "layout": layout, "activation": choose_item(rng, [None, "relu"])}
        valid_count += compare_with_numpy(
            pyconv_dask.conv2d,
            pyconv.conv2d,
            chunk_randomly(rng, x),
            x,
            weight,
            bias,
            *window_options,
            groups=groups,
            **options,
        )
    assert valid_count > 25


@pytest.mark.parametrize("name", ["max_pool2d", "avg_pool2d"])
def test_pooling_is_independent_of_chunking(name):
    rng = np.random.default_rng(0)
    valid_count = 0
    for _ in range(200):
        x = rng.uniform(-99, 99, (2, 3, *rng.integers(1, 18, 2))[-choose_item(rng, [2, 3, 4]) :]).astype(
            choose_item(rng, "fdh")
        )
        layout = choose_item(rng, ["NCHW", "NHWC"])
        x = np.moveaxis(x, -3, -1) if layout == "NHWC" and x.ndim > 2 else x
        window_options = rng.integers(1, 6, 2).tolist(), choose_item(rng, [None, 1, 2, (3, 4)]), draw_padding(rng, 2, 2)
        options = {
            "ceil_mode": choose_item(rng, [False, True]),
            "dilation": choose_item(rng, [1, 1, 2]),
            "layout": layout,
        }
        if name == "max_pool2d":
            options["return_indices"] = choose_item(rng, [False, True])
        else:
            options["count_include_pad"] = choose_item(rng, [None, False, True])
        valid_count += compare_with_numpy(
            getattr(pyconv_dask, name), getattr(pyconv, name), chunk_randomly(rng, x), x, *window_options, **options
        )
    assert valid_count > 100


def test_circular_padding_wraps_around_array():
    image = np.arange(64.0).reshape(8, 8)
    shift_kernel = np.zeros((3, 3))
    shift_kernel[0, 0] = 1
    x = da.from_array(image, chunks=4)
    expected = np.roll(image, (1, 1), (0, 1))
    assert_lazy_close(pyconv_dask.correlate(x, shift_kernel, padding_mode="circular"), expected)
    assert_lazy_close(pyconv_dask.conv2d(x, shift_kernel, padding=1, padding_mode="circular"), expected)


def test_results_are_lazy_and_read_only_adjacent_chunks():
    read_blocks = []

    def record_read(block, block_id=None):
        read_blocks.append(block_id)
        return block

    def track_reads(array):
        return array.map_blocks(record_read, meta=array._meta)

    x = track_reads(da.ones((80, 80), chunks=10))
    kernel = track_reads(da.ones((3, 3)))
    results = [pyconv_dask.conv2d(x, kernel, padding=1), pyconv_dask.correlate(x, kernel)]
    results += [pyconv_dask.max_pool2d(x, 3, stride=1, padding=1), pyconv_dask.avg_pool2d(x, 3, stride=1, padding=1)]
    assert read_blocks == []
    assert all(result.chunks == x.chunks for result in results)
    results[2].blocks[4, 4].compute()
    assert sorted(read_blocks) == [(row, column) for row in (3, 4, 5) for column in (3, 4, 5)]


def test_graph_of_huge_array_allocates_no_data():
    x = da.ones((1_000_000, 1_000_000), chunks=(500, 250_000), dtype="f4")
    assert pyconv_dask.correlate(x[:100_000], np.ones((3, 3))).shape == (100_000, 1_000_000)


@pytest.mark.parametrize(
    "epilogue",
    [{"activation": "silu"}, {"activation": ("leaky_relu", np.arange(4.0)), "activate_before_residual": True}],
)
def test_conv2d_accepts_lazy_weight_bias_and_residual(epilogue):
    rng = np.random.default_rng(0)
    x, weight, bias, residual = (rng.normal(size=shape) for shape in [(2, 3, 12, 11), (4, 3, 3, 3), 4, (2, 4, 6, 6)])
    options = {"stride": 2, "padding": "same", **epilogue}
    expected = pyconv.conv2d(x, weight, bias, residual=residual, **options)
    operands = [chunk_randomly(rng, array) for array in (x, weight, bias)]
    assert_lazy_close(pyconv_dask.conv2d(*operands, residual=chunk_randomly(rng, residual), **options), expected)
    assert_lazy_close(pyconv_dask.conv2d(x, weight.tolist(), bias, residual=residual, **options), expected)


def test_different_calls_have_different_task_keys():
    x = da.from_array(np.arange(36.0).reshape(6, 6), chunks=3)
    kernel = np.ones((3, 3))
    before = pyconv_dask.correlate(x, kernel)
    assert before.name == pyconv_dask.correlate(x, kernel.copy()).name
    kernel[0, 0] = 5
    results = [before, pyconv_dask.correlate(x, kernel), pyconv_dask.correlate(x, kernel, padding_mode="zeros")]
    results += [pyconv_dask.avg_pool2d(x, 3, stride=1, padding=1, count_include_pad=flag) for flag in (False, True)]
    assert len({result.sum() for result in dask.compute(*results)}) == len(results)
    assert_lazy_close(before, filters.correlate(x.compute(), np.ones((3, 3))))


@pytest.mark.parametrize(
    ("name", "option_name", "other_options"),
    [
        ("conv2d", "dilation", {"weight": np.ones((2, 2))}),
        ("conv2d", "padding", {"weight": np.ones((2, 2))}),
        ("max_pool2d", "kernel_size", {}),
        ("max_pool2d", "dilation", {"kernel_size": 2}),
        ("avg_pool2d", "stride", {"kernel_size": 2}),
    ],
)
@pytest.mark.parametrize("make_option", [list, np.array, lambda values: [MutableInteger(value) for value in values]])
def test_graph_keeps_initial_value_of_option(name, option_name, other_options, make_option):
    array = np.arange(120.0).reshape(10, 12)
    option = make_option([2, 2])
    result = getattr(pyconv_dask, name)(da.from_array(array, chunks=5), **other_options, **{option_name: option})
    if isinstance(option[0], MutableInteger):
        option[0].value = 3
    else:
        option[0] = 3
    assert_lazy_close(result, getattr(pyconv, name)(array, **other_options, **{option_name: 2}))


def test_graph_keeps_initial_value_of_tensor():
    kernel = pytest.importorskip("torch").ones(2, 2)
    result = pyconv_dask.conv2d(da.ones((4, 4), chunks=2), kernel)
    kernel.zero_()
    assert_lazy_close(result, np.full((3, 3), 4.0))


def test_results_match_with_query_planning():
    run_python(
        """
        import pickle, dask, dask.array as da, numpy as np, pyconv.dask

        def apply_layers(module, correlate, x, weight, bias):
            residual = module.conv2d(x * 2, weight, padding=1)
            y = module.conv2d(x[:, ::-1], weight + 1, bias, padding="same", residual=residual)
            y = correlate(y - 1, np.eye(3), channel_axis=0, padding_mode="circular")
            values, indices = module.max_pool2d(y, 3, stride=2, return_indices=True)
            return module.avg_pool2d(values, 2)[1:] + 1, indices, y.sum(axis=0)

        assert da.array_expr_enabled()
        rng = np.random.default_rng(0)
        x, weight, bias = (rng.normal(size=shape) for shape in [(2, 17, 19), (3, 2, 3, 3), 3])
        expected_arrays = apply_layers(pyconv, pyconv.filters.correlate, x, weight, bias)
        lazy_x = da.from_array(x, chunks=4).rechunk((1, 7, 5))
        results = apply_layers(pyconv.dask, pyconv.dask.correlate, lazy_x, da.from_array(weight, chunks=2), bias)
        for result, joint_result, expected in zip(results, dask.compute(*results), expected_arrays, strict=True):
            assert isinstance(result, da.Array) and (result.shape, result.dtype) == (expected.shape, expected.dtype)
            for actual in (joint_result, result.persist().compute(), pickle.loads(pickle.dumps(result)).compute()):
                np.testing.assert_allclose(actual, expected, atol=1e-10)
        """,
        DASK_ARRAY__QUERY_PLANNING="True",
    )


def test_empty_batch_matches_numpy():
    x = np.zeros((0, 2, 6, 6), "f4")
    weight = np.ones((3, 2, 3, 3), "f4")
    assert_lazy_close(pyconv_dask.conv2d(da.from_array(x, chunks=3), weight), pyconv.conv2d(x, weight))
    assert_lazy_close(pyconv_dask.max_pool2d(da.from_array(x, chunks=3), 2), pyconv.max_pool2d(x, 2))


def test_thin_chunks_are_not_detected_as_color_images():
    x = np.random.default_rng(0).normal(size=(9, 8, 8))
    assert_lazy_close(pyconv_dask.max_pool2d(da.from_array(x, chunks=(9, 8, 2)), 2), pyconv.max_pool2d(x, 2))
    kernel = np.ones((1, 2, 1))
    assert_lazy_close(pyconv_dask.correlate(da.from_array(x, chunks=(9, 8, 2)), kernel), filters.correlate(x, kernel))


def test_invalid_arguments_raise_before_computing():
    photo = da.zeros((300, 451, 3), chunks=100)
    gray = da.zeros((30, 30), chunks=10)
    kernel = np.ones((3, 3))
    for call, error, message in [
        (lambda: pyconv_dask.max_pool2d(photo, 2), ValueError, "layout"),
        (lambda: pyconv_dask.correlate(photo, kernel), ValueError, "channel_axis"),
        (lambda: pyconv_dask.conv2d(photo, kernel), ValueError, "weight"),
        (lambda: pyconv_dask.conv2d(gray, kernel, activation="softplus"), ValueError, "activation"),
        (lambda: pyconv_dask.conv2d(gray, kernel, residual=gray), ValueError, "residual"),
        (lambda: pyconv_dask.correlate(gray, kernel, padding_mode="wrap"), ValueError, "padding_mode"),
        (lambda: pyconv_dask.correlate(gray[gray[:, 0] > 0], kernel), ValueError, "compute_chunk_sizes"),
        (lambda: pyconv_dask.correlate(gray * 1j, kernel), TypeError, "complex"),
        (lambda: pyconv_dask.avg_pool2d(da.ma.masked_equal(gray, 1), 2), TypeError, "mask"),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_each_task_uses_one_thread(monkeypatch):
    thread_counts = []
    correlate = filters.correlate

    def record_thread_count(*args, **options):
        thread_counts.append(pyconv.get_num_threads())
        return correlate(*args, **options)

    monkeypatch.setattr(filters, "correlate", record_thread_count)
    result = pyconv_dask.correlate(da.ones((40, 40), chunks=20), np.ones((3, 3)))
    with pyconv.threads(4):
        for scheduler in "threads", "synchronous":
            thread_counts.clear()
            result.compute(scheduler=scheduler)
            assert thread_counts == [1] * 4
        assert pyconv.get_num_threads() == 4


def test_results_match_on_two_worker_processes():
    distributed = pytest.importorskip("distributed")
    rng = np.random.default_rng(0)
    array = rng.normal(size=(3, 200, 210)).astype("f4")
    weight = rng.normal(size=(4, 3, 5, 5)).astype("f4")
    x = da.from_array(array, chunks=(2, 64, 50))
    calls = [
        (
            pyconv_dask.conv2d,
            pyconv.conv2d,
            {"weight": weight, "stride": 3, "padding": "same", "padding_mode": "circular"},
        ),
        (pyconv_dask.correlate, filters.correlate, {"kernel": weight[0, 0], "channel_axis": 0}),
        (pyconv_dask.separable, filters.separable, {"kernels": [weight[0, 0, 0], None], "axes": (2, 1)}),
        (pyconv_dask.gaussian, filters.gaussian, {"sigma": 2, "order": (0, 1), "stride": 3, "axes": (1, 2)}),
        (pyconv_dask.maximum, filters.maximum, {"size": (1, 70, 5)}),
        (pyconv_dask.max_pool2d, pyconv.max_pool2d, {"kernel_size": 3, "stride": 2, "ceil_mode": True}),
        (pyconv_dask.avg_pool2d, pyconv.avg_pool2d, {"kernel_size": 3, "padding": "same"}),
    ]
    loopback = {"host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **loopback) as cluster,
        distributed.Client(cluster) as client,
    ):
        results = client.persist([lazy_function(x, **options) for lazy_function, _, options in calls])
        distributed.wait(results)
        assert len({worker for workers in client.who_has().values() for worker in workers}) == 2
        for result, (_, function, options) in zip(results, calls, strict=True):
            expected = function(array, **options)
            np.testing.assert_allclose(
                client.compute(result).result(), expected, rtol=0, atol=2e-5 * np.abs(expected).max()
            )


def test_conv2d_honors_precision():
    x = da.from_array(random_normal((1, CHANNEL_COUNT, 24, 16)), chunks=(1, -1, 12, -1))
    weight = random_normal((CHANNEL_COUNT, CHANNEL_COUNT, 1, 1))
    assert_honors_precision(lambda **options: pyconv_dask.conv2d(x, weight, **options).compute())
    assert_rejects_invalid_precisions(pyconv_dask.conv2d, x, weight)
