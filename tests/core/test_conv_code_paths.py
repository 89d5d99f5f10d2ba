"""Code paths of the forward convolution that only some shapes reach. Each shape is chosen to reach one."""

import functools
import itertools

import numpy as np
import pytest

import pyconv

from support import reference
from support.assertions import assert_close, assert_deterministic
from support.code_paths import DEPTHWISE_NCHW_ISAS, force_and_assert_method
from support.conv_cases import PADDING_MODES, make_conv_arguments
from support.layouts import LAYOUTS, call_operator
from support.memory import GUARD_PAGE_STORAGES
from support.random_data import random_normal

# A stencil packs only the border of a wide image, and reads the interior directly.


@pytest.mark.parametrize("mode", PADDING_MODES)
def test_stencil_with_unpacked_interior(isa, mode):
    shape = (2, 2, 45, 397)
    options = {"groups": shape[1], "padding": "same", "padding_mode": mode, "activation": "relu"}
    for kernel_size, window in ((3, 3), {}), ((5, 4), {"stride": (2, 1)}), ((3, 3), {"dilation": 2}):
        arguments = make_conv_arguments(shape, shape[1], kernel_size, **options, **window)
        expected = reference.conv(**arguments)
        for storage in GUARD_PAGE_STORAGES:
            with force_and_assert_method("forward", "stencil_nchw", "stencil.unpacked_input"):
                assert_close(call_operator("conv", "channels_first", storage, **arguments), expected)


@pytest.mark.parametrize("length", [80, 87, 163, 1001])
@pytest.mark.parametrize("kernel_size", [1, 4, 35])
def test_stencil_divides_a_signal_among_tile_columns(isa, kernel_size, length):
    residual = random_normal((2, 3, length), seed=3)
    arguments = make_conv_arguments(residual.shape, 3, (kernel_size,), groups=3, padding="same", residual=residual)
    with force_and_assert_method("forward", "stencil_nchw"):
        for storage in GUARD_PAGE_STORAGES:
            assert_close(call_operator("conv", "channels_first", storage, **arguments), reference.conv(**arguments))


# An NHWC depthwise layer reads its input through pointers, in strips of up to 5 taps and tiles of up to 8 outputs.


@pytest.mark.parametrize("mode", PADDING_MODES)
@pytest.mark.parametrize("channel_count", [3, 19, 32])
def test_depthwise_nhwc(isa, channel_count, mode):
    for size, kernel_size, window in [
        ((21, 23), (3, 3), {}),
        ((13, 37), (3, 3), {"stride": 2}),
        ((20, 14), (5, 4), {"stride": (2, 1)}),
        ((17, 31), (7, 7), {"stride": 2}),
        ((9, 40), (1, 13), {"stride": (1, 3)}),
        ((12, 11), (3, 3), {"dilation": 9}),
        ((13, 25), (5, 5), {"dilation": 2}),
        ((5, 38), (2, 7), {"dilation": 3}),
        ((11, 12), (2, 2), {"stride": 5}),
        ((75,), (31,), {}),
        ((5, 6, 7), (3, 3, 3), {"stride": (2, 1, 1)}),
    ]:
        options = {"groups": channel_count, "padding": "same", "padding_mode": mode, "activation": "relu", **window}
        arguments = make_conv_arguments((2, channel_count, *size), channel_count, kernel_size, **options)
        expected = reference.conv(**arguments)
        for layout, storage in itertools.product(LAYOUTS, GUARD_PAGE_STORAGES):
            is_unpacked = layout == "channels_last" and mode == "zeros" and channel_count >= 16
            with force_and_assert_method("forward", "depthwise_nhwc", *["depthwise_nhwc.unpacked_input"] * is_unpacked):
                assert_close(call_operator("conv", layout, storage, **arguments), expected)


# An NCHW depthwise layer with a small square kernel does not pack its input. An instruction set without that
# kernel runs the same cases by the stencil.


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("kernel_size", [3, 5, 7])
@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (2, 1), ((2, 1), 1), ((1, 3), (3, 1)), (1, 2)])
def test_depthwise_nchw(isa, kernel_size, stride, dilation, dtype):
    has_equal_strides = isinstance(stride, int)
    has_kernel = isa in DEPTHWISE_NCHW_ISAS and (has_equal_strides or isa == "avx512")
    method = "depthwise_nchw" if has_kernel else "stencil_nchw"
    for shape, padding, activation in [
        ((2, 3, 29, 31), "same", None),
        ((1, 2, 19, 48), ((0, 9), (40, 1)), "relu6"),
        ((1, 2, 150, 97), "same", "silu"),
        ((1, 3, 2, 30), "full", "relu"),
    ]:
        options = {"stride": stride, "dilation": dilation, "padding": padding, "activation": activation}
        arguments = make_conv_arguments(shape, shape[1], (kernel_size, kernel_size), dtype, groups=shape[1], **options)
        arguments["x"][0, 1, -1, 15] = np.nan
        for residual in None, random_normal(reference.conv(**arguments).shape, dtype):
            arguments["residual"] = residual
            expected = reference.conv(**arguments)
            with force_and_assert_method("forward", method):
                for storage in GUARD_PAGE_STORAGES:
                    assert_close(call_operator("conv", "channels_first", storage, **arguments), expected)
                assert_deterministic(functools.partial(call_operator, "conv", **arguments))


# The last weight panel may be wider than the others. Threads may divide it, and a layer of few pixels packs it itself.


@pytest.mark.parametrize(("out_channels", "groups"), [(12, 1), (24, 1), (37, 1), (120, 1), (80, 2)])
def test_wide_last_panel(isa, out_channels, groups):
    for shape in (1, 64, 40, 40), (1, 512, 5, 5):
        arguments = make_conv_arguments(shape, out_channels, (3, 3), groups=groups, padding=1)
        expected = reference.conv(**arguments)
        with force_and_assert_method("forward", "direct_nhwc"):
            for layout in LAYOUTS:
                assert_close(call_operator("conv", layout, **arguments), expected)
            assert_deterministic(functools.partial(call_operator, "conv", "channels_last", **arguments))


# A last, partial vector may overlap the one before, which must not add a residual twice where it is also the output.


@pytest.mark.parametrize(("method", "groups"), [("direct_nchw", 1), ("depthwise_nchw", 6), ("stencil_nchw", 6)])
def test_residual_in_place_with_partial_vectors(isa, method, groups):
    if method == "depthwise_nchw" and isa not in DEPTHWISE_NCHW_ISAS:
        pytest.skip(f"{isa} has no kernel for depthwise_nchw")
    arguments = make_conv_arguments((1, 6, 9, 141), 6, (3, 3), groups=groups, padding=1)
    out = random_normal((1, 6, 9, 141), seed=5).copy()
    expected = reference.conv(**arguments, residual=out)
    with force_and_assert_method("forward", method):
        pyconv.conv2d(**arguments, residual=out, out=out)
    assert_close(out, expected)


# Taps in the zero padding are skipped, unless a weight would turn the padding into NaN.

MOSTLY_PADDING = [
    ((1, 48, 20, 20), 40, (3, 3), {"padding": 18, "dilation": 18}),
    ((3, 64, 9, 11), 32, (3, 3), {"padding": 24, "dilation": 24, "groups": 2}),
    ((2, 40, 13, 12), 48, (3, 3), {"padding": ((30, 7), (6, 25)), "dilation": 6, "stride": 2}),
    ((24, 24, 3, 3), 64, (7, 7), {"padding": 3}),
    ((96, 24, 5, 5), 64, (5, 5), {"padding": 3, "stride": 3}),
    ((2, 64, 50), 32, (5,), {"padding": 80, "dilation": 40}),
    ((4, 32, 4, 5, 4), 32, (3, 3, 3), {"padding": 3, "dilation": 3}),
]


@pytest.mark.parametrize(("shape", "out_channels", "kernel_size", "options"), MOSTLY_PADDING)
def test_taps_in_padding_are_skipped(isa, shape, out_channels, kernel_size, options):
    arguments = make_conv_arguments(shape, out_channels, kernel_size, activation="relu", **options)
    arguments["residual"] = random_normal(reference.conv(**arguments).shape)
    expected = reference.conv(**arguments)
    with force_and_assert_method("forward", "direct_nhwc", "direct_nhwc.skipped_padding"):
        for layout, storage in itertools.product(LAYOUTS, GUARD_PAGE_STORAGES):
            assert_close(call_operator("conv", layout, storage, **arguments), expected)
        assert_deterministic(functools.partial(call_operator, "conv", **arguments))


@pytest.mark.parametrize(("method", "groups"), [("direct_nhwc", 1), ("depthwise_nhwc", 48)])
def test_infinite_weight_over_padding_gives_nan(isa, method, groups):
    arguments = make_conv_arguments((1, 48, 20, 20), 48, (3, 3), padding=18, dilation=18, groups=groups)
    arguments["weight"][5, 0, 0, 0] = np.inf
    with force_and_assert_method("forward", method, absent=["direct_nhwc.skipped_padding"]):
        result = call_operator("conv", **arguments)
    assert np.isnan(result[0, 5, :18]).all()
    assert np.isfinite(np.delete(result, 5, axis=1)).all()


# Winograd's last tiles are smaller where they have few outputs, and its transform reads channels-last input directly.


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    ("kernel_size", "window"),
    [((3, 3), {}), ((5, 5), {}), ((3, 3), {"stride": 2}), ((7, 4), {"stride": 2}), ((3, 3), {"dilation": 3})],
)
def test_winograd_edge_tiles_and_unpacked_input(isa, kernel_size, window, dtype):
    with force_and_assert_method("forward", "winograd", "winograd.edge_tiles", "winograd.unpacked_input"):
        for size in range(30, 44):
            arguments = make_conv_arguments((2, 32, size, 74 - size), 24, kernel_size, dtype, padding="same", **window)
            expected = reference.conv(**arguments)
            for storage in GUARD_PAGE_STORAGES:
                assert_close(call_operator("conv", "channels_last", storage, **arguments), expected)


# Short rows are packed once for each horizontal tap, so that the GEMM computes no halo pixels.


@pytest.mark.parametrize("mode", PADDING_MODES)
def test_direct_nchw_with_short_rows(isa, mode):
    for width in 5, 19:
        arguments = make_conv_arguments((2, 8, 16, width), 96, (3, 5), padding="same", padding_mode=mode)
        expected = reference.conv(**arguments)
        for storage in GUARD_PAGE_STORAGES:
            with force_and_assert_method("forward", "direct_nchw", "direct_nchw.im2col_rows"):
                assert_close(call_operator("conv", "channels_first", storage, **arguments), expected)


@pytest.mark.parametrize("mode", PADDING_MODES)
@pytest.mark.parametrize(("shape", "kernel_size"), [((5, 64, 6, 6), (7, 7)), ((1, 64, 4, 4, 4), (5, 5, 5))])
def test_direct_nchw_with_small_planes(isa, mode, shape, kernel_size):
    arguments = make_conv_arguments(shape, 96, kernel_size, padding=1, padding_mode=mode)
    for storage in GUARD_PAGE_STORAGES:
        with force_and_assert_method("forward", "direct_nchw", "direct_nchw.im2col_planes"):
            assert_close(call_operator("conv", "channels_first", storage, **arguments), reference.conv(**arguments))


@pytest.mark.parametrize("mode", PADDING_MODES)
@pytest.mark.parametrize(("size", "stride", "padding"), [(3, 2, 1), (5, 4, 2), (7, 3, 5), (4, 4, 0), (5, 4, 0)])
def test_direct_nchw_packs_phases_of_padded_rows_together(isa, mode, size, stride, padding):
    for width in 400, 401, 402, 403:
        arguments = make_conv_arguments(
            (2, 3, 9, width), 5, (size, size), stride=stride, padding=padding, padding_mode=mode
        )
        for storage in GUARD_PAGE_STORAGES:
            with force_and_assert_method("forward", "direct_nchw"):
                assert_close(call_operator("conv", "channels_first", storage, **arguments), reference.conv(**arguments))


@pytest.mark.parametrize("has_gaps", [False, True])
def test_winograd_on_large_channels_last_weights_and_few_tiles(isa, has_gaps):
    arguments = make_conv_arguments((1, 300, 9, 7), 403, (3, 3), padding=1, activation="relu")
    if has_gaps:
        arguments["x"][0, 0, 0, 0] = np.nan
        arguments["x"][..., 5:, :] = 0
    paths = ["winograd.weights_per_block", *["winograd.repair"] * has_gaps]
    with force_and_assert_method("forward", "winograd", *paths):
        assert_close(call_operator("conv", "channels_last", **arguments), reference.conv(**arguments))
        assert_deterministic(lambda: call_operator("conv", "channels_last", **arguments))


# The FFT's range check first examines only one row of each window's height.


@pytest.mark.parametrize("column", [0, 17, 36])
def test_fft_finds_single_window_of_zeros_in_any_row(isa, column):
    weight = random_normal((1, 1, 5, 4))
    for row in range(19):
        x = random_normal((1, 1, 23, 40))
        x[..., row : row + 5, column : column + 4] = 0
        with force_and_assert_method("forward", "fft", "fft.split"):
            y = pyconv.conv2d(x, weight)
        assert y[0, 0, row, column] == 0
        assert_close(y, reference.conv(x, weight))


# Strided planar input: all phases of an unpadded row are packed at once, and short strides transpose whole rows.


@pytest.mark.parametrize("method", ["direct_nchw", "direct_nhwc"])
@pytest.mark.parametrize(("kernel_size", "stride"), [(2, 2), (3, 3), (4, 4), (4, 2), (5, 5), (7, 7), (1, 2), (3, 4)])
@pytest.mark.parametrize("padding", [0, 1])
def test_strided_planar_input(isa, method, kernel_size, stride, padding):
    arguments = make_conv_arguments((2, 17, 15, 151), 5, (kernel_size,) * 2, stride=stride, padding=padding)
    expected = reference.conv(**arguments)
    for storage in GUARD_PAGE_STORAGES:
        with force_and_assert_method("forward", method):
            assert_close(call_operator("conv", "channels_first", storage, **arguments), expected)
