"""The gradient methods of depthwise layers, which read and write their operands in place, up to every edge."""

import itertools

import numpy as np
import pytest

from support import reference
from support.assertions import assert_close
from support.code_paths import DEPTHWISE_NCHW_ISAS, force_and_assert_method
from support.conv_cases import make_conv_arguments, make_conv_transpose_arguments
from support.layouts import LAYOUTS, call_operator
from support.memory import GUARD_PAGE_STORAGES
from support.random_data import FLOAT_DTYPES, random_normal

CHANNEL_COUNT = 19
PADDINGS = [0, 1, 3, ((0, 9), (20, 2))]


def make_case(size, kernel_size, stride, padding, dtype=np.float32):
    arguments = make_conv_arguments(
        (2, CHANNEL_COUNT, *size),
        CHANNEL_COUNT,
        kernel_size,
        dtype,
        stride=stride,
        padding=padding,
        groups=CHANNEL_COUNT,
    )
    return random_normal(reference.conv(**arguments).shape, dtype, seed=4), arguments


@pytest.fixture
def masked_isa(isa):
    if isa not in DEPTHWISE_NCHW_ISAS:
        pytest.skip(f"{isa} has no kernel for weight_depthwise")


def check_weight_gradient(dy, arguments):
    with np.errstate(invalid="ignore"):
        expected = reference.conv_grad(dy, **arguments)[1]
    for layout, storage in itertools.product(LAYOUTS, GUARD_PAGE_STORAGES):
        with force_and_assert_method("grad_weight", "weight_depthwise"):
            gradients = call_operator("grad.conv", layout, storage, grad_output=dy, wrt="weight", **arguments)
        assert_close(gradients[1], expected)


@pytest.mark.usefixtures("masked_isa")
@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("kernel_size", [3, 5, 7])
def test_weight_gradient_matches_reference(kernel_size, stride, dtype):
    for size, padding in zip([(18, 17), (17, 40), (21, 24), (19, 18)], PADDINGS, strict=True):
        check_weight_gradient(*make_case(size, (kernel_size, kernel_size), stride, padding, dtype))


@pytest.mark.usefixtures("masked_isa")
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("kernel_size", [3, 5, 7])
def test_nan_at_an_edge_reaches_only_the_taps_that_read_it(kernel_size, stride):
    dy, arguments = make_case((20, 22), (kernel_size, kernel_size), stride, 0)
    for channel, (y, x) in enumerate(itertools.product([0, 1, -2, -1], repeat=2)):
        arguments["x"][1, channel, y, x] = np.nan
    check_weight_gradient(dy, arguments)


@pytest.mark.usefixtures("masked_isa")
def test_weight_gradient_of_planes_larger_than_a_block():
    check_weight_gradient(*make_case((131, 301), (3, 3), 1, 1))


@pytest.mark.parametrize("stride", [2, (1, 2)])
@pytest.mark.parametrize("kernel_size", [(1, 1), (2, 3), (3, 3), (4, 4), (7, 5)])
def test_input_gradient_matches_reference(isa, kernel_size, stride):
    for size, padding in zip([(7, 8), (9, 33), (17, 15), (1, 50)], PADDINGS, strict=True):
        dy, arguments = make_case(size, kernel_size, stride, padding)
        dy[0, 0, -1, -1] = np.nan
        expected = reference.conv_grad(dy, **arguments)[0]
        for layout, storage in itertools.product(LAYOUTS, GUARD_PAGE_STORAGES):
            with force_and_assert_method("grad_input", "input_depthwise"):
                gradients = call_operator("grad.conv", layout, storage, grad_output=dy, wrt="x", **arguments)
            assert_close(gradients[0], expected)


def test_conv_transpose_of_planes_larger_than_a_block(isa):
    arguments = make_conv_transpose_arguments((1, 2, 50, 700), 2, (3, 3), stride=2, groups=2, activation="relu")
    with force_and_assert_method("grad_input", "input_depthwise"):
        assert_close(call_operator("conv_transpose", **arguments), reference.conv_transpose(**arguments))


@pytest.mark.usefixtures("masked_isa")
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(("input_count", "output_count"), [(1, 6), (3, 15)])
def test_weight_gradient_of_planes_that_share_an_input(input_count, output_count, stride):
    arguments = make_conv_arguments(
        (3, input_count, 101, 30), output_count, (5, 5), np.float32, stride=stride, padding=1, groups=input_count
    )
    dy = random_normal(reference.conv(**arguments).shape, seed=4)
    for storage in GUARD_PAGE_STORAGES:
        with force_and_assert_method("grad_weight", "weight_depthwise"):
            gradients = call_operator("grad.conv", "channels_first", storage, grad_output=dy, wrt="weight", **arguments)
        assert_close(gradients[1], reference.conv_grad(dy, **arguments)[1])
