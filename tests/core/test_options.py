"""No cache keeps a mutable option, and no unknown dtype is misread."""

import numpy as np
import pytest

import pyconv
from pyconv import filters, grad
from pyconv._pyconv import PlanCache
from pyconv.scipy import ndimage, signal

from support.assertions import assert_equal
from support.options import MutableInteger

IMAGE = np.arange(144.0).reshape(12, 12) ** 2
KERNEL = np.ones((3, 3))

CALLS_WITH_INTEGER = {
    "conv": lambda value: pyconv.conv2d(IMAGE, KERNEL, dilation=value),
    "nested": lambda value: pyconv.conv2d(IMAGE, KERNEL, padding=[(0, value), 1]),
    "conv_transpose": lambda value: pyconv.conv_transpose2d(IMAGE, KERNEL, stride=value),
    "pool": lambda value: pyconv.max_pool2d(IMAGE, value),
    "filter": lambda value: filters.box(IMAGE, value),
    "ndimage": lambda value: ndimage.correlate(IMAGE, np.ones((7, 7)), origin=value),
}


@pytest.mark.parametrize("call", CALLS_WITH_INTEGER.values(), ids=CALLS_WITH_INTEGER)
def test_call_reads_current_value_of_option(call):
    option = MutableInteger(2)
    assert_equal(call(option), call(2))
    option.value = 3
    assert_equal(call(option), call(3))


def test_plan_does_not_keep_list_of_caller():
    get_plan = PlanCache(lambda options: options, array_count=0)
    padding = [[1, 2], 3]
    get_plan((padding,))
    padding[0][0] = 9
    assert get_plan(([[1, 2], 3],)) == ([[1, 2], 3],)


@pytest.mark.parametrize("option", [1.5, True, np.int8(2), np.float32, np.dtype("f4"), range(2), (1, [2])])
def test_immutable_option_is_cached(option):
    get_plan = PlanCache(lambda option: object(), array_count=0)
    assert get_plan(option) is get_plan(option)


def test_layer_keeps_initial_value_of_option():
    stride = MutableInteger(2)
    padding = np.array([1, 2])
    layer = pyconv.Conv2d(KERNEL, stride=[stride, 1], padding=padding)
    stride.value = 3
    padding[:] = 0
    assert_equal(layer(IMAGE), pyconv.conv2d(IMAGE, KERNEL, stride=(2, 1), padding=(1, 2)))
    assert "stride=(2, 1), padding=(1, 2)" in repr(layer)


@pytest.fixture(params=["bfloat16", "float8_e5m2", "int4", "quad", "T", "M8[s]", "m8[s]", "V8"])
def unknown_dtype(request):
    if request.param == "quad":  # Its type number is negative.
        return pytest.importorskip("numpy_quaddtype").QuadPrecDType()
    if request.param in ("bfloat16", "float8_e5m2", "int4"):
        return np.dtype(getattr(pytest.importorskip("ml_dtypes"), request.param))
    return np.dtype(request.param)


CALLS_WITH_ARRAY = {
    "x": lambda array: pyconv.conv2d(array, [[1.0]]),
    "weight": lambda array: pyconv.conv2d(IMAGE, array),
    "residual": lambda array: pyconv.conv2d(KERNEL, [[1.0]], residual=array),
    "out": lambda array: pyconv.conv2d(KERNEL, [[1.0]], out=array),
    "layer": pyconv.Dense,
    "pool": lambda array: pyconv.max_pool2d(array, 1),
    "pool out": lambda array: pyconv.avg_pool2d(KERNEL, 1, out=array),
    "filter": filters.sobel,
    "filter out": lambda array: filters.sobel(KERNEL, out=array),
    "grad_output": lambda array: grad.conv2d(array, KERNEL, [[1.0]]),
}


@pytest.mark.parametrize("call", CALLS_WITH_ARRAY.values(), ids=CALLS_WITH_ARRAY)
def test_unknown_dtype_raises(call, unknown_dtype):
    call(KERNEL.copy())  # A cached plan must not bypass the check.
    with pytest.raises(TypeError, match="dtype"):
        call(np.zeros((3, 3), unknown_dtype))


@pytest.mark.parametrize("function", [ndimage.correlate, signal.convolve2d])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
@pytest.mark.parametrize("swap", [False, True])
def test_scipy_functions_convert_or_reject_unknown_dtype(function, dtype, swap, unknown_dtype):
    step = -1 if swap else 1
    known = np.eye(3, dtype=dtype)
    values = np.arange(9).reshape(3, 3) % 4
    try:
        actual = function(*[known, values.astype(unknown_dtype)][::step])
    except TypeError, ValueError, RuntimeError:  # The last two are SciPy's errors for a dtype.
        return
    np.testing.assert_array_equal(actual, function(*[known, values][::step]))


def test_keys_distinguish_values_that_compare_equal_or_overflow():
    get_repr = PlanCache(lambda *values: repr(values), array_count=0)
    long_lists = [[0] * 600 + [last] for last in (1, 2)] + [["a"] * 100 + [last] for last in "bc"]
    values = [1, True, 1.0, np.int64(1), 0.0, -0.0, 2**64, 2**65, -1, "1", (1, (2,)), ((1,), 2), [1, [2]], *long_lists]
    for value in 2 * values:
        assert get_repr(value) == get_repr(value) == repr((value,))
