"""Prepared transposed convolutions. test_layers.py covers what they share with the other prepared layers."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pyconv
from pyconv import nn
from pyconv._diagnostics import force_method, list_methods

from support import reference
from support.assertions import assert_close, assert_deterministic, assert_equal
from support.code_paths import assert_paths
from support.layouts import LAYOUT_NAMES, LAYOUTS, call_operator, to_channels_last, weight_to_channels_last
from support.random_data import random_normal
from support.subprocesses import run_python

METHODS = list_methods("grad_input")
UNGROUPED_METHODS = [method for method in METHODS if method != "input_depthwise"]
PREPARATION_PATHS = ["weight_packing", "subpixel.gather"]

# name: (weight shape, options). Each of UNGROUPED_METHODS supports these.
STRIDED_CASES = {
    "1-D 16/8": ((12, 10, 16), {"stride": 8, "padding": 4}),
    "1-D 5/3": ((12, 10, 5), {"stride": 3, "padding": "same", "activation": "tanh"}),
    "2x2/2": ((24, 20, 2, 2), {"stride": 2}),
    "3x3/2": ((24, 20, 3, 3), {"stride": 2, "padding": 1, "output_padding": 1, "activation": "relu"}),
    "4x4/2": ((24, 3, 4, 4), {"stride": 2, "padding": 1}),
    "81 phases": ((4, 3, 10, 9), {"stride": 9}),
    "3-D": ((6, 5, 3, 3, 3), {"stride": (2, 2, 2), "padding": [(0, 1), (1, 1), (2, 0)]}),
}
# The method "subpixel" supports none of these.
OTHER_CASES = {
    "stride 1": ((8, 6, 3, 3), {"padding": 1}),
    "grouped": ((8, 3, 3, 4), {"stride": 2, "groups": 2}),
    "depthwise": ((20, 1, 4, 4), {"stride": 2, "padding": 1, "groups": 20}),
    "dilated": ((8, 6, 3, 4), {"stride": (2, 3), "dilation": 2, "output_padding": 1}),
    "stride above kernel": ((8, 6, 1, 2), {"stride": 3, "output_padding": 2}),
}
CASES = STRIDED_CASES | OTHER_CASES
SUPPORTED_CASES = {"subpixel": STRIDED_CASES, "input_depthwise": ["depthwise"]}
CASES_AND_METHODS = [(name, method) for method in METHODS for name in SUPPORTED_CASES.get(method, CASES)]


def make_arguments(name):
    weight_shape, options = CASES[name]
    bias = random_normal(weight_shape[1] * options.get("groups", 1))
    return {"weight": random_normal(weight_shape), "bias": bias, **options}


def make_input(weight, size, dtype=np.float32):
    return random_normal((2, len(weight), *[size] * (weight.ndim - 2)), dtype)


def make_layer(layout, weight, **options):
    rank = weight.ndim - 2
    if layout == "channels_last":
        weight = weight_to_channels_last(weight)
    return getattr(pyconv, f"ConvTranspose{rank}d")(weight, layout=LAYOUT_NAMES[layout][rank - 1], **options)


def convert_layout(layout, array):
    return np.ascontiguousarray(to_channels_last(array)) if layout == "channels_last" else array


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("name", "method"), CASES_AND_METHODS)
def test_one_layer_matches_reference_at_each_size_and_dtype(name, method, layout):
    arguments = make_arguments(name)
    layer = make_layer(layout, **arguments)
    with force_method("grad_input", method):
        # The smallest input comes first, since cropping leaves it only some of the phases.
        for size, dtype in (1, np.float32), (7, np.float32), (2, np.float64), (4, np.float32), (7, np.float64):
            x = make_input(arguments["weight"], size, dtype)
            expected = reference.conv_transpose(x, **arguments)
            assert_close(layer(convert_layout(layout, x)), convert_layout(layout, expected), min_scale=1)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("name", "method"), CASES_AND_METHODS)
def test_second_call_neither_gathers_nor_packs(name, method, layout):
    arguments = make_arguments(name)
    layer = make_layer(layout, **arguments)
    with force_method("grad_input", method):
        for size in 6, 3:
            x = convert_layout(layout, make_input(arguments["weight"], size))
            expected = layer(x)
            with assert_paths(method, absent=PREPARATION_PATHS):
                assert_equal(layer(x), expected)


def test_all_sizes_share_the_gathered_weights():
    arguments = make_arguments("3x3/2")
    layer = pyconv.ConvTranspose2d(**arguments)
    with force_method("grad_input", "subpixel"):
        layer(make_input(arguments["weight"], 6))
        with assert_paths("subpixel", absent=["subpixel.gather"]):
            for size in range(1, 30):
                layer(make_input(arguments["weight"], size))


def test_first_call_gathers_and_packs():
    arguments = make_arguments("3x3/2")
    with force_method("grad_input", "subpixel"), assert_paths(*PREPARATION_PATHS):
        pyconv.ConvTranspose2d(**arguments)(make_input(arguments["weight"], 6))


@pytest.mark.parametrize(("algorithm", "method"), [("winograd", "phases"), ("winograd", "subpixel"), ("fft", "phases")])
def test_each_part_has_its_own_weight_summary(algorithm, method):
    """The transforms clamp the sums of non-negative operands to 0, which is right for only one of these phases."""
    weight = np.abs(random_normal((8, 8, 7, 3, 3)))
    weight[:, :, 1::2] *= -1
    x = np.abs(random_normal((1, 8, 3, 12, 12)))
    layer = pyconv.ConvTranspose3d(weight, stride=(2, 1, 1), algorithm=algorithm)
    expected = reference.conv_transpose(x, weight, stride=(2, 1, 1))
    with force_method("grad_input", method):
        for _ in range(2):
            with assert_paths(algorithm):
                assert_close(layer(x), expected)


def test_one_cache_serves_every_method_and_instruction_set():
    arguments = make_arguments("3x3/2")
    x = make_input(arguments["weight"], 6)
    expected = reference.conv_transpose(x, **arguments)
    layer = pyconv.ConvTranspose2d(**arguments)
    original_isa = pyconv.info()["isa"]
    try:
        for isa in pyconv.info()["isas"]:
            pyconv._pyconv.set_isa(isa)
            for method in UNGROUPED_METHODS:
                with force_method("grad_input", method):
                    assert_close(layer(x), expected)
    finally:
        pyconv._pyconv.set_isa(original_isa)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("is_in_place", [False, True])
def test_residual_is_added_before_activation(name, layout, is_in_place):
    arguments = make_arguments(name) | {"activation": None}
    x = make_input(arguments["weight"], 5)
    linear = reference.conv_transpose(x, **arguments)
    residual = random_normal(linear.shape, seed=1)
    expected = convert_layout(layout, np.maximum(linear + residual, 0))
    residual = convert_layout(layout, residual)
    out = residual if is_in_place else np.empty_like(residual)
    layer = make_layer(layout, **arguments | {"activation": "relu"})
    assert layer(convert_layout(layout, x), residual=residual, out=out) is out
    assert_close(out, expected)


def test_out_may_overlap_input_and_residual():
    weight = random_normal((4, 4, 3))
    x = random_normal((1, 4, 20))
    expected = reference.conv_transpose(x, weight, padding=1) + x[..., ::-1]
    assert_close(pyconv.ConvTranspose1d(weight, padding=1)(x, residual=x[..., ::-1], out=x), expected)


def test_layer_accepts_bare_kernel_and_empty_batch():
    assert_equal(pyconv.ConvTranspose1d([1, 1], stride=2)([1, 2]), np.array([1.0, 1, 2, 2]))
    assert pyconv.ConvTranspose1d(np.ones((3, 2, 2)), stride=2)(np.ones((0, 3, 4))).shape == (0, 2, 8)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_result_is_independent_of_thread_count(layout):
    arguments = {"x": random_normal((2, 32, 24, 24)), "weight": random_normal((32, 24, 4, 4)), "stride": 2}
    assert_deterministic(lambda: call_operator("ConvTranspose", layout, **arguments))


@pytest.mark.parametrize("method", UNGROUPED_METHODS)
def test_concurrent_callers_with_many_sizes_get_the_same_bits(method):
    arguments = make_arguments("3x3/2")
    inputs = [make_input(arguments["weight"], size, dtype) for size in (1, 2, 5, 12) for dtype in ("f4", "f8")]
    indices = np.random.default_rng(0).integers(len(inputs), size=200)
    layer = pyconv.ConvTranspose2d(**arguments)
    with force_method("grad_input", method), ThreadPoolExecutor(4) as executor:
        expected = [pyconv.ConvTranspose2d(**arguments)(x) for x in inputs]
        for index, y in zip(indices, executor.map(lambda index: layer(inputs[index]), indices), strict=True):
            assert_equal(y, expected[index])


def test_layer_works_after_fork_during_its_first_call():
    run_python("""
        import os, signal, threading, numpy as np, pyconv
        rng = np.random.default_rng(0)
        weight = rng.standard_normal((128, 128, 5, 5), np.float32)
        x = rng.standard_normal((1, 128, 12, 12), np.float32)
        layer = pyconv.ConvTranspose2d(weight, stride=2)
        expected = layer(x)
        finished = threading.Event()

        def run_new_layers():
            global layer
            while not finished.is_set():
                layer = pyconv.ConvTranspose2d(weight, stride=2)
                layer(x)

        threading.Thread(target=run_new_layers, daemon=True).start()
        for _ in range(10):
            if (child := os.fork()) == 0:
                signal.alarm(300)
                os._exit(0 if np.array_equal(layer(x), expected) else 1)
            assert os.waitpid(child, 0)[1] == 0
        finished.set()
    """)


def test_pickle_holds_no_packed_weights():
    arguments = make_arguments("4x4/2")
    layer = pyconv.ConvTranspose2d(**arguments)
    pickled_before_use = pickle.dumps(layer)
    layer(make_input(arguments["weight"], 6))
    assert pickle.dumps(layer) == pickled_before_use
    assert b"pyconv.layers" not in pickled_before_use


def test_repr_lists_options():
    assert repr(pyconv.ConvTranspose1d(np.ones((4, 3, 2)), stride=[2], output_padding=1)) == (
        "ConvTranspose1d(weight of shape (4, 3, 2), stride=(2,), padding=0, output_padding=1, groups=1, dilation=1, "
        "layout=None, activation=None, activate_before_residual=False, algorithm='auto', precision='highest')"
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"weight": np.ones((4, 3, 3))}, "expected both channel axes or neither"),
        ({"weight": np.ones(3)}, r"weight has 1 axes, expected 4 .*\(in, out / groups, \*kernel\)"),
        ({"weight": np.ones((4, 3, 0, 3))}, "only a batch axis may be empty"),
        ({"bias": np.ones(3), "groups": 2}, r"bias has shape \(3,\), expected \(6,\)"),
        ({"groups": 3}, "groups is 3"),
        ({"stride": 0}, "stride is 0"),
        ({"padding": -1}, "padding is -1"),
        ({"dilation": (1, 1, 1)}, "dilation is"),
        ({"stride": 2, "output_padding": 2}, "output_padding is 2, expected less than"),
        ({"stride": 2, "output_padding": 1, "padding": "same"}, "output_padding is 1, expected 0"),
        ({"layout": "NWC"}, "layout is 'NWC'"),
        ({"activation": "step"}, "activation is 'step'"),
        ({"algorithm": "fast"}, "algorithm is 'fast'"),
    ],
)
def test_constructor_rejects_invalid_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        pyconv.ConvTranspose2d(**{"weight": np.ones((4, 3, 3, 3))} | arguments)


def test_call_rejects_mismatched_shapes():
    layer = pyconv.ConvTranspose1d(np.ones((4, 3, 2)), stride=2)
    with pytest.raises(ValueError, match="weight expects 4 input channels, x has 3"):
        layer(np.ones((1, 3, 5)))
    with pytest.raises(ValueError, match=r"residual has shape \(1, 3, 5\), expected \(1, 3, 10\)"):
        layer(np.ones((1, 4, 5)), residual=np.ones((1, 3, 5)))


@pytest.mark.parametrize("method", UNGROUPED_METHODS)
def test_network_prepares_transposed_weights_once(method):
    x = random_normal((1, 8, 6, 6))
    with force_method("grad_input", method):
        network = nn.build(nn.Sequential(nn.ConvTranspose2d(8, 6, 3, stride=2), nn.ReLU()))
        expected = network(x)
        with assert_paths(method, absent=PREPARATION_PATHS):
            assert_equal(network(x), expected)
