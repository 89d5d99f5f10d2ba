"""Convolution test cases, as the keyword arguments that pyconv and the reference implementation share."""

import numpy as np

from support import reference
from support.random_data import random_normal

PADDING_MODES = list(reference.PAD_MODES)
ACTIVATIONS = [("clip", -1, 2.5) if name == "clip" else name for name in reference.ACTIVATIONS]

# name: (input shape, output channels, kernel size, options). They cover every kernel family, with partial tiles.
CONV_CASES = {
    "3x3": ((2, 37, 19, 23), 41, (3, 3), {"padding": 1}),
    "3x3 deep": ((1, 300, 7, 7), 70, (3, 3), {"padding": 1}),
    "3x3 large": ((1, 24, 101, 131), 35, (3, 3), {"padding": 1, "padding_mode": "reflect"}),
    "3x3/2": ((2, 19, 30, 33), 21, (3, 3), {"stride": 2, "padding": 1}),
    "3x3 dilated": ((1, 18, 31, 29), 20, (3, 3), {"dilation": (2, 3), "padding": "same"}),
    "2x2": ((1, 17, 16, 21), 18, (2, 2), {"padding": "same"}),
    "2x2/2": ((1, 17, 16, 21), 18, (2, 2), {"stride": 2}),
    "5x5": ((1, 16, 22, 27), 33, (5, 5), {"padding": 2}),
    "7x7/2": ((1, 3, 61, 67), 32, (7, 7), {"stride": 2, "padding": 3}),
    "11x11/4": ((1, 3, 75, 83), 24, (11, 11), {"stride": 4, "padding": 2}),
    "1x7": ((1, 20, 17, 17), 24, (1, 7), {"padding": (0, 3)}),
    "7x1": ((1, 20, 17, 17), 24, (7, 1), {"padding": (3, 0)}),
    "1x1": ((2, 270, 15, 13), 150, (1, 1), {}),
    "1x1/2": ((2, 33, 15, 14), 19, (1, 1), {"stride": 2, "padding": (0, 1)}),
    "groups": ((2, 24, 18, 21), 30, (3, 3), {"groups": 6, "padding": 1}),
    "depthwise": ((2, 37, 21, 35), 37, (3, 3), {"groups": 37, "padding": 1}),
    "depthwise 5x5/2": ((1, 19, 28, 41), 38, (5, 5), {"groups": 19, "stride": 2, "padding": 2}),
    "edge bank": ((1, 1, 150, 333), 6, (3, 3), {}),
    "to rgb": ((1, 32, 25, 47), 3, (3, 3), {"padding": 1, "padding_mode": "circular"}),
    "17x19": ((1, 2, 90, 140), 2, (17, 19), {"padding": "same"}),
    "1d": ((3, 21, 301), 35, (5,), {"padding": 2}),
    "1d/3": ((2, 9, 400), 17, (9,), {"stride": 3}),
    "1d long": ((1, 1, 9000), 2, (201,), {"padding": "full"}),
    "3d": ((1, 10, 9, 14, 17), 19, (3, 3, 3), {"padding": 1}),
    "3d/2": ((2, 3, 9, 15, 18), 17, (2, 3, 5), {"stride": 2, "padding": "same", "padding_mode": "replicate"}),
}


def make_conv_arguments(shape, out_channels, kernel_size, dtype=np.float32, **options):
    """Random arguments for an input of `shape`. Outputs are of order 1, where every activation is nonlinear."""
    weight = random_normal((out_channels, shape[1] // options.get("groups", 1), *kernel_size), dtype, seed=1)
    weight /= weight[0].size ** 0.5
    bias = random_normal(out_channels, dtype, seed=2)
    return {"x": random_normal(shape, dtype), "weight": weight, "bias": bias, **options}


def make_conv_transpose_arguments(shape, out_channels, kernel_size, dtype=np.float32, **options):
    weight = random_normal((shape[1], out_channels // options.get("groups", 1), *kernel_size), dtype, seed=1)
    weight /= (weight.size / out_channels) ** 0.5
    bias = random_normal(out_channels, dtype, seed=2)
    return {"x": random_normal(shape, dtype), "weight": weight, "bias": bias, **options}


def make_conv_case(name, dtype=np.float32):
    """The arguments of `CONV_CASES[name]`."""
    shape, out_channels, kernel_size, options = CONV_CASES[name]
    return make_conv_arguments(shape, out_channels, kernel_size, dtype, **options)


def list_algorithms(arguments):
    """Every value of `algorithm` that supports a convolution with these arguments."""
    _, group_channels, *kernel_size = arguments["weight"].shape
    is_strided = np.broadcast_to(arguments.get("stride", 1), len(kernel_size)) > 1
    is_dilated = np.broadcast_to(arguments.get("dilation", 1), len(kernel_size)) > 1
    is_supported = {
        "pointwise": max(kernel_size) == 1,
        "depthwise": group_channels == 1,
        "winograd": max(kernel_size[-2:]) > 1 and not (is_strided & is_dilated).any(),
        "fft": not is_strided[-2:].any(),
    }
    return ["auto", "direct", "im2col", *(name for name in is_supported if is_supported[name])]
