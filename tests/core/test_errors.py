"""An invalid argument raises an error that names it, and `out` is not written."""

import numpy as np
import pytest

import pyconv
from pyconv import filters

from support.assertions import assert_close
from support.random_data import random_normal

X = random_normal((2, 4, 8, 9))
WEIGHT = random_normal((6, 4, 3, 3))
IMAGE = random_normal((8, 9))
RGB_IMAGE = random_normal((300, 451, 3))
SIZE_LIMIT = 2**31
VALID_ARGUMENTS = {
    pyconv.conv2d: {"x": X, "weight": WEIGHT},
    pyconv.conv_transpose2d: {"x": X, "weight": WEIGHT.swapaxes(0, 1), "stride": 2},
    pyconv.dense: {"x": X, "weight": random_normal((5, 9))},
    pyconv.max_pool2d: {"x": X, "kernel_size": 2},
    pyconv.lp_pool2d: {"x": X, "norm_type": 2, "kernel_size": 2},
    pyconv.adaptive_avg_pool2d: {"x": X, "output_size": 2},
    filters.correlate: {"image": IMAGE, "kernel": random_normal((3, 3))},
    filters.separable: {"image": IMAGE, "kernels": [[1, 2], None]},
    filters.sobel: {"image": IMAGE},
    filters.gaussian: {"image": IMAGE, "sigma": 1},
    filters.box: {"image": IMAGE, "size": 3},
    filters.maximum: {"image": IMAGE, "size": 3},
}

# Each case has the arguments that override a valid call, then fragments that the message must contain.
# The message must also name the first overridden argument.
INVALID_CASES = {
    pyconv.conv2d: [
        ({"x": random_normal((2, 8, 9, 4))}, "4", "8", "NHWC"),
        ({"x": random_normal((1, 2, 4, 8, 9))}, "(1, 2, 4, 8, 9)"),
        ({"x": IMAGE}, "(8, 9)"),
        ({"x": None},),
        ({"x": np.broadcast_to(np.float32(0), (1, 4, 3, SIZE_LIMIT))}, str(SIZE_LIMIT)),
        ({"weight": random_normal((3, 3))}, "(3, 3)"),
        ({"weight": random_normal((4, 3, 3))}, "(4, 3, 3)"),
        ({"weight": random_normal((6, 4, 0, 3))},),
        ({"weight": WEIGHT + 0j}, "complex"),
        ({"weight": np.ma.masked_array(WEIGHT)}, "mask"),
        ({"bias": random_normal(5)}, "5", "6"),
        ({"bias": random_normal((6, 2))}, "(6, 2)"),
        ({"bias": np.array(list("abcdef"))},),
        ({"residual": random_normal((2, 6, 6, 6))}, "(2, 6, 6, 6)", "(2, 6, 6, 7)"),
        *(
            ({key: value}, str(value))
            for key in ("stride", "dilation")
            for value in (0, -1, 1.5, (1, 1, 1), SIZE_LIMIT, 2**70)
        ),
        *(({"padding": value}, str(value)) for value in (-1, 0.5, "half", (1, 1, 1), SIZE_LIMIT)),
        ({"padding": [(1, 2, 3), (1, 2, 3)]},),
        ({"padding": [(0, -1), (0, 0)]}, "-1"),
        *(({"groups": value}, str(value)) for value in (0, -2, 1.5, 3, 2**70)),
        ({"groups": 4, "weight": random_normal((6, 1, 3, 3))}, "4", "6"),
        ({"padding_mode": "wrap"}, "wrap", "circular"),
        ({"layout": "NCW"}, "NCW", "NHWC"),
        ({"activation": "softplus"}, "gelu", "relu6"),
        ({"algorithm": "fast"}, "fast", "winograd"),
        ({"algorithm": "pointwise"}, "pointwise"),
        ({"algorithm": "depthwise"}, "depthwise"),
        ({"algorithm": "winograd", "weight": random_normal((6, 4, 1, 1)), "x": X[..., 2:, 2:]}, "winograd"),
        ({"algorithm": "fft", "stride": 2, "x": random_normal((2, 4, 13, 15))}, "fft"),
        ({"dtype": np.int32}, "int32", "float32"),
        ({"dtype": np.float16}, "float16", "float32"),
    ],
    pyconv.conv_transpose2d: [
        ({"weight": WEIGHT}, "6", "4"),
        ({"bias": random_normal(4)}, "4", "6"),
        ({"output_padding": 2}, "2"),
        ({"output_padding": -1}, "-1"),
        ({"padding": 20}, "20"),
        ({"groups": 3}, "3"),
    ],
    pyconv.dense: [
        ({"weight": random_normal((9, 5))}, "9", "5"),
        ({"weight": random_normal(9)}, "(9,)"),
        ({"bias": random_normal(9)}, "9", "5"),
        ({"x": np.float32(1)},),
    ],
    pyconv.max_pool2d: [
        ({"x": random_normal(9)}, "(9,)"),
        *(({"kernel_size": value}, str(value)) for value in (0, 2.5, (2, 2, 2), SIZE_LIMIT)),
        ({"stride": 0}, "0"),
        ({"padding": 2}, "2"),
        ({"padding": [(2, 0), (0, 0)]}, "2"),
        ({"layout": "HWC"}, "HWC", "NHWC"),
    ],
    pyconv.lp_pool2d: [({"norm_type": value}, str(value)) for value in (0, -1, np.nan, "two")],
    pyconv.adaptive_avg_pool2d: [({"output_size": value}, str(value)) for value in (-1, 1.5, (2, 2, 2), SIZE_LIMIT)],
    filters.correlate: [
        ({"kernel": random_normal(3)}, "(3,)"),
        ({"kernel": random_normal((0, 3))},),
        ({"kernel": random_normal((3, 3)) + 0j}, "complex"),
        ({"channel_axis": 2}, "2"),
        ({"padding_mode": "mirror"}, "mirror", "reflect"),
        ({"dtype": np.int32}, "int32", "float32", "uint8"),
        *[({"stride": value}, str(value)) for value in (0, -1, 1.5, None, (1, 1, 1), SIZE_LIMIT)],
        *[({"axes": value}, str(value)) for value in (2, 1.0, (), (0, -2))],
        ({"axes": (0, 1), "channel_axis": 1}, "(0, 1)", "channel_axis=1"),
        ({"axes": (0, 1, 2, 3), "image": np.zeros((2, 2, 2, 2))}, "1 to 3"),
    ],
    filters.separable: [({"kernels": [[1, 2]]},), ({"kernels": [[[1, 2]], None]},)],
    filters.sobel: [
        ({"axis": 2}, "2"),
        ({"axis": 0, "axes": 1}, "0", "batch"),
        ({"axis": 0, "axes": 1, "image": np.zeros((2, 2, 2, 2, 2))}, "0", "batch"),
        ({"image": random_normal((5, 5, 5, 5))}, "(5, 5, 5, 5)", "pass axes"),
    ],
    filters.gaussian: [
        *[({"sigma": value}, str(value)) for value in (-1, np.nan, np.inf, (1, 1, 1))],
        *[({"order": value}, str(value)) for value in (-1, 1.0, 33, (1, 1, 1))],
        *[({"truncate": value}, str(value)) for value in (-1, np.nan, np.inf, "four", [1, 2])],
        ({"truncate": 1e9}, "1e+09", "sigma"),
    ],
    filters.maximum: [
        *[({"size": value}, str(value)) for value in (0, 2.5, (3, 3, 3), 2**24 + 1)],
        ({"dtype": np.int64}, "int64", "uint8"),
        ({"image": IMAGE + 0j}, "complex"),
    ],
    filters.box: [({"size": value}, str(value)) for value in (0, 2.5, (3, 3, 3), SIZE_LIMIT)],
}


@pytest.mark.parametrize(
    ("function", "overrides", "fragments"),
    [
        pytest.param(function, overrides, fragments, id=f"{function.__name__}-{next(iter(overrides))}")
        for function, cases in INVALID_CASES.items()
        for overrides, *fragments in cases
    ],
)
def test_invalid_argument_is_named_and_out_is_not_written(function, overrides, fragments):
    out = np.full_like(function(**VALID_ARGUMENTS[function]), 7)
    with pytest.raises((ValueError, TypeError), match=rf"\b{next(iter(overrides))}\b") as error:
        function(**VALID_ARGUMENTS[function] | overrides, out=out)
    assert [fragment for fragment in fragments if fragment not in str(error.value)] == []
    assert (out == 7).all()


@pytest.mark.parametrize("key", ["stride", "padding", "dilation", "groups"])
def test_float_option_raises_after_equal_int_is_cached(key):
    """Plans are cached by their arguments, and 1.0 == 1."""
    pyconv.conv2d(X, WEIGHT, **{key: 1})
    with pytest.raises((ValueError, TypeError), match=key):
        pyconv.conv2d(X, WEIGHT, **{key: 1.0})


@pytest.mark.parametrize(
    "call",
    [
        lambda: pyconv.conv2d(X, WEIGHT, dilation=4),
        lambda: pyconv.conv2d(X[:, :, :0], WEIGHT),
        lambda: pyconv.conv2d(X, WEIGHT, dilation=SIZE_LIMIT - 1),
        lambda: pyconv.Conv2d(WEIGHT)(X[:, :, :2]),
        lambda: pyconv.explain((2, 2), (3, 3)),
        lambda: pyconv.avg_pool2d(X, 9),
        lambda: filters.correlate(IMAGE, random_normal((9, 9)), padding="valid"),
    ],
)
def test_window_larger_than_input_raises(call):
    with pytest.raises(ValueError, match=r"window|empty"):
        call()


@pytest.mark.parametrize(
    "overrides",
    [{"stride": 0}, {"groups": 4}, {"bias": random_normal(5)}, {"activation": "softplus"}, {"padding": "half"}],
)
def test_layer_constructor_validates_options(overrides):
    with pytest.raises(ValueError, match=next(iter(overrides))):
        pyconv.Conv2d(WEIGHT, **overrides)


def test_unknown_wrt_field_raises():
    with pytest.raises(ValueError, match=r"wrt.*weights"):
        pyconv.grad.conv2d(random_normal((2, 6, 6, 7)), X, WEIGHT, wrt=("weights",))


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (pyconv.max_pool2d, [2]),
        (pyconv.avg_pool2d, [2]),
        (pyconv.lp_pool2d, [2, 2]),
        (pyconv.adaptive_avg_pool2d, [2]),
        (pyconv.adaptive_max_pool2d, [2]),
    ],
)
def test_pooling_rgb_image_requires_layout(function, arguments):
    with pytest.raises(ValueError, match=r"layout.*NHWC"):
        function(RGB_IMAGE, *arguments)
    assert function(RGB_IMAGE, *arguments, layout="NHWC").shape[-1] == 3
    assert len(function(RGB_IMAGE, *arguments, layout="NCHW")) == 300
    assert len(function(RGB_IMAGE[:3], *arguments)) == 3


@pytest.mark.parametrize(("name", "arguments"), [("gaussian", [1]), ("box", [3]), ("sobel", []), ("laplace", [])])
def test_filtering_rgb_image_requires_channel_axis(name, arguments):
    function = getattr(filters, name)
    with pytest.raises(ValueError, match="channel_axis"):
        function(RGB_IMAGE, *arguments)
    per_channel = function(RGB_IMAGE, *arguments, channel_axis=-1)
    assert_close(per_channel[..., 1], function(RGB_IMAGE[..., 1], *arguments))
    assert not np.allclose(function(RGB_IMAGE, *arguments, channel_axis=None), per_channel)


@pytest.mark.parametrize("shape", [(4, 5), (2, 3, 2, 4, 5)])
def test_filter_rejects_out_of_other_dtype_or_shape(shape):
    image = np.zeros(shape, np.uint8)
    with pytest.raises(TypeError, match="out has dtype int32, expected float32"):
        filters.box(image, 3, axes=-1, out=image.astype(np.int32))
    with pytest.raises(TypeError, match="out has dtype uint8, expected int16"):
        filters.box(image, 3, axes=-1, dtype=np.int16, out=image.copy())
    with pytest.raises(ValueError, match=r"out has shape \(.*4, 5\), expected \(.*4, 3\)"):
        filters.box(image, 3, axes=-1, stride=2, out=image.copy())


def test_2d_kernel_on_rgb_image_error_suggests_option():
    with pytest.raises(ValueError, match=r"channel_axis|NHWC"):
        pyconv.conv2d(RGB_IMAGE, random_normal((3, 3)))
    with pytest.raises(ValueError, match="channel_axis"):
        filters.correlate(RGB_IMAGE, random_normal((3, 3)))


def test_oversized_result_raises_memory_error():
    with pytest.raises(MemoryError):
        pyconv.conv2d(X, WEIGHT, padding=2**24)
    with pytest.raises((MemoryError, ValueError)):  # its size does not fit in 64 bits
        pyconv.conv3d(X[None], random_normal((1, 2, 1, 1, 1)), padding=2**29)


SPATIAL_LAYERS = [getattr(pyconv, f"{name}{rank}d") for name in ("Conv", "ConvTranspose") for rank in (1, 2, 3)]
SPATIAL_SIZE_CALLS = [
    ((3, 16, 3), {}, "weight=3"),
    ((3, 16, 3, 1, 1, 1, 1, True), {}, "weight=3"),
    ((np.int64(3), 16), {"kernel_size": 3, "bias": False}, "kernel_size=3"),
    ((), {"in_channels": 3, "out_channels": 16, "kernel_size": 3}, "in_channels=3, out_channels=16"),
    ((16, (3, 3)), {"strides": 2, "activation": "relu"}, "weight=16"),
    ((), {"filters": 16, "kernel_size": 3, "use_bias": False}, "filters=16"),
]
DENSE_SIZE_CALLS = [
    ((10, 20, False), {}, "weight=10"),
    ((), {"in_features": 10, "out_features": 20}, "in_features=10"),
    ((10,), {"activation": "relu"}, "weight=10"),
    ((), {"units": 10}, "units=10"),
]


@pytest.mark.parametrize("layer_class", [*SPATIAL_LAYERS, pyconv.Dense])
def test_layer_rejects_sizes_and_names_weight_shape(layer_class):
    for args, kwargs, fragment in DENSE_SIZE_CALLS if layer_class is pyconv.Dense else SPATIAL_SIZE_CALLS:
        with pytest.raises(TypeError, match=rf"^{layer_class.__name__} takes a weight .*{fragment}.*array of shape \("):
            layer_class(*args, **kwargs)


@pytest.mark.parametrize("layer_class", [pyconv.Conv2d, pyconv.ConvTranspose2d, pyconv.Dense])
def test_call_suggested_for_sizes_builds_network(layer_class):
    with pytest.raises(TypeError) as raised:
        layer_class(3, 16)
    suggestion = str(raised.value).rpartition(" from ")[2]
    sizes = {"in_channels": 3, "out_channels": 16, "kernel_size": 1, "in_features": 3, "out_features": 16}
    assert eval(suggestion, {"pyconv": pyconv, **sizes}).parameter_count == 3 * 16 + 16


@pytest.mark.parametrize("bias", [False, True])
def test_layer_rejects_bool_bias(bias):
    with pytest.raises(TypeError, match=f"bias is {bias}, expected an array"):
        pyconv.Conv2d(WEIGHT[:1], bias=bias)
