"""Array handling that all functions share: accepted inputs, `out`, aliasing and the result's memory order."""

import itertools
import tracemalloc

import numpy as np
import pytest

import pyconv
from pyconv import filters, grad
from pyconv._pyconv import may_overlap

from support import reference
from support.assertions import assert_close, assert_equal
from support.conv_cases import list_algorithms, make_conv_arguments
from support.layouts import LAYOUTS, call_operator, to_channels_last, weight_to_channels_last
from support.memory import ALL_STORAGES, NATIVE_STORAGES, as_byte_swapped, as_cropped_view, as_transposed_view
from support.random_data import random_array, random_normal

SHAPE = (2, 5, 12, 19)
WEIGHT = random_normal((5, 5, 3, 3), np.float64)
MATRIX = random_normal((19, 19), np.float64)
KERNEL = random_normal((3, 4), np.float64)
SAME_SIZE_WINDOW = {"kernel_size": 3, "stride": 1, "padding": 1}

# Each result has the shape of x, so that `out` can be x. `convert` is applied to the other array arguments.
FORWARD_CALLS = {
    "conv2d": lambda x, convert, **options: pyconv.conv2d(
        x, convert(WEIGHT), convert(KERNEL[0, :1].repeat(5)), padding=1, **options
    ),
    "Conv2d": lambda x, convert, **options: pyconv.Conv2d(convert(WEIGHT), padding=1)(x, residual=x, **options),
    "conv_transpose2d": lambda x, convert, **options: pyconv.conv_transpose2d(x, convert(WEIGHT), padding=1, **options),
    "dense": lambda x, convert, **options: pyconv.dense(x, convert(MATRIX), convert(MATRIX[0]), **options),
    "Dense": lambda x, convert, **options: pyconv.Dense(convert(MATRIX))(x, **options),
    "max_pool2d": lambda x, convert, **options: pyconv.max_pool2d(x, **SAME_SIZE_WINDOW, **options),
    "avg_pool2d": lambda x, convert, **options: pyconv.avg_pool2d(x, **SAME_SIZE_WINDOW, **options),
    "lp_pool2d": lambda x, convert, **options: pyconv.lp_pool2d(x, 2, **SAME_SIZE_WINDOW, **options),
    "adaptive_avg_pool2d": lambda x, convert, **options: pyconv.adaptive_avg_pool2d(x, SHAPE[2:], **options),
    "adaptive_max_pool2d": lambda x, convert, **options: pyconv.adaptive_max_pool2d(x, SHAPE[2:], **options),
    "correlate": lambda x, convert, **options: filters.correlate(x, convert(KERNEL[None]), channel_axis=0, **options),
    "sobel": lambda x, convert, **options: filters.sobel(x, channel_axis=1, **options),
    "gaussian": lambda x, convert, **options: filters.gaussian(x, 1, channel_axis=0, **options),
}
BACKWARD_CALLS = {
    "grad.conv2d x": lambda x, convert: grad.conv2d(x, x, convert(WEIGHT), padding=1, activation="relu").x,
    "grad.conv2d weight": lambda x, convert: grad.conv2d(x, x, convert(WEIGHT), padding=1).weight,
    "grad.dense": lambda x, convert: grad.dense(x, x, convert(MATRIX)).weight,
    "grad.max_pool2d": lambda x, convert: grad.max_pool2d(x, x, **SAME_SIZE_WINDOW),
    "grad.lp_pool2d": lambda x, convert: grad.lp_pool2d(x, x, 2, **SAME_SIZE_WINDOW),
}
ALL_CALLS = FORWARD_CALLS | BACKWARD_CALLS
parametrize_all_calls = pytest.mark.parametrize("call", ALL_CALLS.values(), ids=list(ALL_CALLS))
parametrize_forward_calls = pytest.mark.parametrize("call", FORWARD_CALLS.values(), ids=list(FORWARD_CALLS))


class DLPackWrapper:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class ArrayProtocolWrapper:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


class ArraySubclass(np.ndarray):
    pass


@pytest.fixture
def x():
    return random_normal(SHAPE, np.float64)


@parametrize_all_calls
def test_array_like_inputs(call, x, tmp_path):
    file_indices = itertools.count()

    def as_read_only_memmap(array):  # the pages are write-protected, so a write would crash
        path = tmp_path / f"{next(file_indices)}.npy"
        np.save(path, array)
        return np.load(path, mmap_mode="r")

    expected = call(x, np.asarray)
    for convert in [
        *ALL_STORAGES,
        as_read_only_memmap,
        DLPackWrapper,
        ArrayProtocolWrapper,
        memoryview,
        np.ndarray.tolist,
        lambda array: array.view(ArraySubclass),
    ]:
        print(convert)
        y = call(convert(x), convert)
        assert type(y) is np.ndarray
        assert y.dtype == np.float64
        assert_close(y, expected)
    assert_equal(x, random_normal(SHAPE, np.float64))


@parametrize_all_calls
@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (3,), (0, 1, 2, 3)])
def test_broadcast_views(call, x, axes):
    view = np.broadcast_to(x.mean(axes, keepdims=True), SHAPE)
    assert_close(call(view, np.asarray), call(view.copy(), np.asarray), min_scale=1)


@parametrize_all_calls
@pytest.mark.parametrize("dtype", ["f2", "i2", "u4", "i8"])
def test_other_dtypes_in_either_byte_order(call, dtype):
    x = random_array(SHAPE, dtype)
    y = call(as_byte_swapped(x), np.asarray)
    expected = call(x, np.asarray)
    assert y.dtype == expected.dtype
    compare = assert_equal if y.dtype == x.dtype else assert_close
    compare(y, expected)


@parametrize_all_calls
@pytest.mark.parametrize(
    "convert",
    [
        lambda array: array + 0j,
        lambda array: array.astype(object),
        lambda array: array.astype(str),
        np.ma.masked_array,
        lambda array: array.astype("m8[s]"),
    ],
    ids=["complex", "object", "string", "masked", "timedelta"],
)
def test_non_real_input_raises(call, x, convert):
    with pytest.raises(TypeError, match=r"\b(x|image|grad_output)\b"):
        call(convert(x), np.asarray)


@parametrize_all_calls
def test_result_is_newly_allocated(call, x):
    first = call(x, np.asarray)
    second = call(x, np.asarray)
    assert first.flags.writeable
    assert not np.shares_memory(first, second)
    assert not np.shares_memory(first, x)


@parametrize_forward_calls
def test_out_may_be_any_view(call, x):
    expected = call(x, np.asarray)
    for storage in NATIVE_STORAGES:
        out = storage(np.full(SHAPE, np.nan))
        assert call(x, np.asarray, out=out) is out
        assert_close(out, expected)
    out = as_cropped_view(np.zeros(SHAPE))
    call(x, np.asarray, out=out)
    assert np.isnan(out.base).sum() == out.base.size - out.size


@parametrize_forward_calls
@pytest.mark.parametrize(
    "out",
    [
        np.zeros((*SHAPE[:3], 20)),
        np.zeros(SHAPE[1:]),
        np.zeros((1, *SHAPE)),
        np.zeros(SHAPE, np.float32),
        np.zeros(SHAPE, np.int64),
        np.frombuffer(bytes(8 * np.prod(SHAPE))).reshape(SHAPE),
        np.lib.stride_tricks.as_strided(np.zeros(1), SHAPE, (0, 0, 0, 0)),
        np.ma.zeros(SHAPE),
        np.zeros(SHAPE).tolist(),
    ],
    ids=["longer", "no batch", "extra axis", "narrower", "integer", "read-only", "zero strides", "masked", "list"],
)
def test_invalid_out_raises_and_is_not_written(call, x, out):
    with pytest.raises((ValueError, TypeError), match=r"\bout\b"):
        call(x, np.asarray, out=out)
    assert not np.any(out)


@parametrize_forward_calls
@pytest.mark.parametrize("overlap", ["same", "ahead", "behind", "reversed"])
def test_out_may_overlap_input(call, x, overlap):
    expected = call(x, np.asarray)
    memory = np.zeros(x.size + 60)

    def get_view(offset):
        return memory[offset : offset + x.size].reshape(SHAPE)

    source = get_view(30)
    source[...] = x
    out = {"same": source, "ahead": get_view(60), "behind": get_view(0), "reversed": np.flip(source)}[overlap]
    assert_close(call(source, np.asarray, out=out), expected)


def test_overlap_check_misses_no_shared_memory():
    rng = np.random.default_rng(0)
    memory = np.zeros(400, np.uint8)

    def make_view():
        strides = rng.choice([0, 1, 4, 6, 12, 24], 3) * rng.choice([1, -1], 3)
        return np.ndarray(rng.integers(1, 4, 3), rng.choice(["u1", "f4"]), memory, rng.integers(180, 220), strides)

    for _ in range(5000):
        a, b = make_view(), make_view()
        assert may_overlap(a, b) or not np.shares_memory(a, b)


@pytest.mark.parametrize("axis", range(4))
def test_disjoint_slices_of_one_array_do_not_overlap(axis):
    first, second, _ = np.split(np.zeros(SHAPE), [1, 2], axis)
    assert not may_overlap(first, second)
    assert not may_overlap(second[:, ::-1], first)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("aliased", ["x", "weight", "bias", "residual", "shifted residual"])
@pytest.mark.parametrize("kernel_size", [1, 3])
def test_out_may_overlap_any_operand_of_any_algorithm(layout, aliased, kernel_size):
    """The channel count is large enough that partial sums are stored in the output."""
    shape = (1, 150, 40, 41)
    key = aliased.split()[-1]
    arguments = make_conv_arguments(
        shape, 150, (kernel_size, kernel_size), padding="same", residual=random_normal(shape, seed=3), activation="relu"
    )
    expected = reference.conv(**arguments)
    if layout == "channels_last":
        arguments |= {name: to_channels_last(arguments[name]) for name in ("x", "residual")}
        arguments |= {"weight": weight_to_channels_last(arguments["weight"]), "layout": "NHWC"}
        expected = to_channels_last(expected)
    for algorithm in list_algorithms(make_conv_arguments((1, 2, 3, 3), 1, (kernel_size, kernel_size))):
        memory = np.zeros(expected.size + 7, np.float32)
        offset = 7 if aliased.startswith("shifted") else 0
        operand = memory[offset : offset + arguments[key].size].reshape(arguments[key].shape)
        operand[...] = arguments[key]
        out = memory[: expected.size].reshape(expected.shape)
        assert_close(pyconv.conv2d(**arguments | {key: operand}, algorithm=algorithm, out=out), expected)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("conv", {"weight": WEIGHT}),
        ("Conv", {"weight": WEIGHT}),
        ("conv_transpose", {"weight": WEIGHT}),
        ("max_pool", SAME_SIZE_WINDOW),
    ],
)
def test_result_has_memory_order_of_input(x, layout, name, options):
    def store_channels_last(array):
        is_input = array.shape in (SHAPE, to_channels_last(x).shape)
        return as_transposed_view(array) if is_input and layout == "channels_first" else array

    y = call_operator(name, layout, store_channels_last, x=x, **options)
    assert (y if layout == "channels_last" else to_channels_last(y)).flags.c_contiguous
    y = call_operator(name, layout, x=x, **options)
    assert (to_channels_last(y) if layout == "channels_last" else y).flags.c_contiguous


@pytest.mark.parametrize(
    "storage",
    [
        as_transposed_view,
        as_cropped_view,
        as_byte_swapped,
        lambda array: array.astype(np.uint8),
        lambda array: array.astype(np.float16),
    ],
)
def test_input_is_not_copied(storage):
    x = storage(np.ones((1, 16, 300, 300), np.float32))
    weight = random_normal((1, 16, 3, 3))
    out = np.empty((1, 1, 298, 298), np.float32)
    tracemalloc.start()
    pyconv.conv2d(x, weight, out=out)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < x.size / 10


@parametrize_forward_calls
def test_empty_batch(call):
    assert call(np.zeros((0, *SHAPE[1:])), np.asarray).shape == (0, *SHAPE[1:])


def test_numpy_integers_are_accepted_as_options(x):
    expected = pyconv.conv2d(x, WEIGHT[:, :1], stride=(2, 1), padding=[(1, 0), (2, 2)], dilation=2, groups=5)
    options = {
        "stride": np.array([2, 1], np.uint8),
        "padding": np.array([[1, 0], [2, 2]]),
        "dilation": np.int16(2),
        "groups": np.int64(5),
    }
    assert_equal(pyconv.conv2d(x, WEIGHT[:, :1], **options), expected)
    expected = pyconv.max_pool2d(x, 3, stride=(2, 1), padding=1)
    assert_equal(pyconv.max_pool2d(x, np.int32(3), stride=[np.int64(2), 1], padding=np.uint8(1)), expected)


def test_mutated_option_is_not_cached(x):
    stride = [1, 1]
    pyconv.conv2d(x, WEIGHT, stride=stride)
    stride[0] = 2
    assert_close(pyconv.conv2d(x, WEIGHT, stride=stride), reference.conv(x, WEIGHT, stride=stride))
