"""Code paths of convolution gradients and transposed convolution. Each shape is chosen to reach one."""

import numpy as np
import pytest

from support import reference
from support.assertions import assert_close, assert_deterministic
from support.code_paths import force_and_assert_method
from support.conv_cases import PADDING_MODES, make_conv_arguments, make_conv_transpose_arguments
from support.layouts import LAYOUTS, call_operator
from support.memory import GUARD_PAGE_STORAGES, as_transposed_view
from support.random_data import random_normal
from support.subprocesses import run_python

# Subpixel: the phases of a stride run as one convolution with more output channels.

# name: (input shape, output channels, kernel size, options) of a transposed convolution
SUBPIXEL_CASES = {
    "2x2/2": ((2, 19, 9, 11), 5, (2, 2), {"stride": 2}),
    "3x3/2": ((2, 19, 9, 11), 3, (3, 3), {"stride": 2, "padding": 1, "output_padding": (1, 0)}),
    "4x4/2 by Winograd": ((2, 96, 29, 31), 20, (4, 4), {"stride": 2, "padding": 1}),
    "5x5/2 by Winograd": ((2, 64, 29, 31), 16, (5, 5), {"stride": 2, "padding": ((0, 3), (2, 1))}),
    "to gray": ((1, 8, 13, 21), 1, (9, 8), {"stride": 4, "padding": 3}),
    "1d": ((2, 16, 301), 2, (7,), {"stride": 3, "padding": 2}),
    "3d": ((1, 16, 4, 7, 9), 3, (3, 4, 5), {"stride": (2, 2, 3), "padding": 1}),
}


def make_subpixel_case(name):
    shape, out_channels, kernel_size, options = SUBPIXEL_CASES[name]
    return make_conv_transpose_arguments(shape, out_channels, kernel_size, **options)


def force_subpixel(name):
    part_methods = ["winograd"] if name.endswith("by Winograd") else []  # the method of a part cannot be forced
    return force_and_assert_method("grad_input", "subpixel", *part_methods)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", SUBPIXEL_CASES)
def test_subpixel_writes_only_output_elements(isa, name, layout):
    arguments = make_subpixel_case(name) | {"activation": "relu"}
    arguments["x"][tuple(size // 2 for size in arguments["x"].shape)] = np.nan
    expected = reference.conv_transpose(**arguments)
    with force_subpixel(name):
        assert_close(call_operator("conv_transpose", layout, **arguments), expected)
    for step in 1, 2:
        base = np.full([step * size + 2 for size in expected.shape], -1, np.float32)
        if layout == "channels_last":
            base = as_transposed_view(base)
        out = base[(slice(1, -1, step),) * base.ndim]
        with force_subpixel(name):
            assert_close(call_operator("conv_transpose", layout, np.asarray, out=out, **arguments), expected)
        out[...] = -1
        assert (base == -1).all()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", SUBPIXEL_CASES)
def test_input_gradient_by_subpixel(name, layout):
    arguments = make_subpixel_case(name) | {"bias": None}
    expected = reference.conv_transpose(**arguments)
    arguments.pop("output_padding", None)
    arguments |= {"grad_output": arguments["x"], "x": random_normal(expected.shape), "wrt": ("x",)}
    with force_subpixel(name):
        assert_close(call_operator("grad.conv", layout, **arguments)[0], expected)
        assert_deterministic(lambda: call_operator("grad.conv", layout, **arguments))


def test_gradient_skips_padding_that_no_tap_reads():
    run_python("""
        import signal, pyconv
        from support.assertions import assert_close
        from support.code_paths import force_and_assert_method
        from support.random_data import random_normal

        signal.setitimer(signal.ITIMER_VIRTUAL, 20)  # a timeout: visiting all the padding would take hours
        x = random_normal((1, 2, 5, 6))
        weight = random_normal((3, 2, 3, 3))
        dy = random_normal((1, 3, 5, 6))

        def compute_gradients(padding):
            return pyconv.grad.conv2d(dy, x, weight, padding=padding, dilation=padding, padding_mode="reflect")

        with force_and_assert_method("grad_input", "phases"):
            actual = compute_gradients(2**29)
        expected = compute_gradients(2**29 % 40)  # the reflection has periods of 8 rows and 10 columns
        assert_close(actual.x, expected.x)
        assert_close(actual.weight, expected.weight)
    """)


# The input gradient uses col2im for few channels, small feature maps, and padding modes that copy the input.


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("mode", PADDING_MODES)
@pytest.mark.parametrize(
    ("shape", "out_channels", "kernel_size", "options"),
    [
        ((37, 6, 14, 14), 16, (5, 5), {"padding": 1}),
        ((1, 3, 150, 170), 40, (6, 7), {"stride": (3, 2), "padding": ((0, 9), (3, 3))}),
        ((1, 4, 21, 23), 128, (3, 3), {"stride": 2, "dilation": (1, 2), "padding": 3, "groups": 2}),
        ((3, 70, 2, 5, 2), 96, (3, 5, 3), {"stride": 2, "padding": ((1, 1), (4, 4), (1, 1))}),
    ],
)
def test_input_gradient_by_col2im(isa, shape, out_channels, kernel_size, options, mode, layout):
    arguments = make_conv_arguments(shape, out_channels, kernel_size, padding_mode=mode, bias=None, **options)
    dy = random_normal(call_operator("conv", **arguments).shape, seed=4)
    dy[0, 0, -1] = np.nan
    expected = reference.conv_grad(dy, **arguments)[0]
    arguments |= {"grad_output": dy, "wrt": ("x",)}
    with force_and_assert_method("grad_input", "col2im"):
        for storage in GUARD_PAGE_STORAGES:
            assert_close(call_operator("grad.conv", layout, storage, **arguments)[0], expected)
        assert_deterministic(lambda: call_operator("grad.conv", layout, **arguments))


@pytest.mark.parametrize(("out_channels", "groups"), [(16, 1), (32, 1), (32, 2)])
@pytest.mark.parametrize("kernel_size", [1, 3])
def test_weight_gradient_reads_few_channels_unpacked(isa, out_channels, groups, kernel_size):
    arguments = make_conv_arguments((3, 4, 30, 150), out_channels, (kernel_size,) * 2, groups=groups, bias=None)
    dy = random_normal(call_operator("conv", **arguments).shape, seed=4)
    expected = reference.conv_grad(dy, **arguments)[1]
    arguments |= {"grad_output": dy, "wrt": ("weight",)}
    with force_and_assert_method("grad_weight", "weight_gemm"):
        for storage in GUARD_PAGE_STORAGES:
            assert_close(call_operator("grad.conv", "channels_last", storage, **arguments)[1], expected)


# With few tiles, the Winograd weight gradient stores no partial sums, and follows the weight's memory order.


@pytest.mark.parametrize(
    ("shape", "out_channels", "kernel_size", "stride"),
    [((2, 131, 7, 7), 150, 3, 1), ((8, 200, 8, 8), 129, 3, 1), ((4, 70, 8, 8), 128, 5, 1), ((4, 99, 14, 14), 70, 3, 2)],
)
def test_weight_gradient_with_few_tiles_and_many_channels(isa, shape, out_channels, kernel_size, stride):
    options = {"stride": stride, "padding": kernel_size // 2, "bias": None}
    arguments = make_conv_arguments(shape, out_channels, (kernel_size, kernel_size), **options)
    dy = random_normal(call_operator("conv", **arguments).shape, seed=4)
    expected = reference.conv_grad(dy, **arguments)[1]
    arguments |= {"grad_output": dy, "wrt": ("weight",)}
    with force_and_assert_method(
        "grad_weight", "weight_winograd", absent=["split_k.reduction", "weight_winograd.fallback"]
    ):
        for layout, storage in (
            ("channels_first", np.ascontiguousarray),
            ("channels_first", as_transposed_view),
            ("channels_last", np.ascontiguousarray),
        ):
            assert_close(call_operator("grad.conv", layout, storage, **arguments)[1], expected)
        assert_deterministic(lambda: call_operator("grad.conv", "channels_first", as_transposed_view, **arguments))


@pytest.mark.parametrize(
    ("shape", "out_channels", "kernel_size", "groups"),
    [((2, 70, 3, 3), 101, 3, 1), ((5, 600, 6, 6), 37, 1, 1), ((2, 90, 4, 5), 57, 3, 3)],
)
def test_weight_gradient_of_few_pixels_is_stored_by_panels(isa, shape, out_channels, kernel_size, groups):
    options = {"padding": kernel_size // 2, "groups": groups, "bias": None}
    arguments = make_conv_arguments(shape, out_channels, (kernel_size, kernel_size), **options)
    dy = random_normal(call_operator("conv", **arguments).shape, seed=4)
    expected = reference.conv_grad(dy, **arguments)[1]
    arguments |= {"grad_output": dy, "wrt": ("weight",)}
    with force_and_assert_method("grad_weight", "weight_gemm", "weight_gemm.stored_panel"):
        for layout in LAYOUTS:
            assert_close(call_operator("grad.conv", layout, **arguments)[1], expected)
        assert_deterministic(lambda: call_operator("grad.conv", "channels_first", as_transposed_view, **arguments))


@pytest.mark.parametrize("mode", PADDING_MODES)
@pytest.mark.parametrize(
    ("shape", "out_channels", "kernel_size", "options"),
    [
        ((2, 1, 127, 131), 19, (1, 1), {}),
        ((3, 3, 9, 20, 21), 33, (1, 1, 1), {"stride": 2}),
        ((2, 2, 9001), 9, (3,), {"padding": 2, "dilation": 2}),
        ((40, 1, 5, 7), 3, (2, 3), {"padding": 1, "stride": (1, 3)}),
    ],
)
def test_weight_gradient_of_few_terms(isa, shape, out_channels, kernel_size, options, mode):
    arguments = make_conv_arguments(shape, out_channels, kernel_size, bias=None, padding_mode=mode, **options)
    dy = random_normal(call_operator("conv", **arguments).shape, seed=4)
    expected = reference.conv_grad(dy, **arguments)[1]
    arguments |= {"grad_output": dy, "wrt": ("weight",)}
    with force_and_assert_method("grad_weight", "weight_few_terms"):
        for layout in LAYOUTS:
            for storage in GUARD_PAGE_STORAGES:
                assert_close(call_operator("grad.conv", layout, storage, **arguments)[1], expected)
        assert_deterministic(lambda: call_operator("grad.conv", "channels_first", as_transposed_view, **arguments))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("operand", ["x", "grad_output"])
def test_winograd_weight_gradient_falls_back_for_nan(isa, operand, layout):
    arguments = make_conv_arguments((2, 19, 15, 17), 21, (3, 3))
    arguments["grad_output"] = random_normal((2, 21, 13, 15), seed=4)
    arguments[operand][0, 0, 0, 0] = np.nan
    with force_and_assert_method("grad_weight", "weight_winograd", "weight_winograd.fallback"):
        dw = call_operator("grad.conv", layout, wrt="weight", **arguments)[1]
    assert_close(dw, reference.conv_grad(arguments.pop("grad_output"), **arguments)[1])
