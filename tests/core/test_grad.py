"""Gradients against the reference, finite differences, the adjoint identity and PyTorch's autograd."""

import functools

import numpy as np
import pytest
from hypothesis import given

import pyconv

from support import reference
from support.assertions import assert_close, assert_equal
from support.conv_cases import ACTIVATIONS, CONV_CASES, PADDING_MODES, make_conv_arguments, make_conv_case
from support.layouts import GUARD_PAGE_VARIANTS, LAYOUTS, call_operator
from support.random_data import FLOAT_DTYPES, random_normal
from support.strategies import conv_arguments, conv_transpose_arguments, layouts, pool_calls, storages
from support.torch_autograd import compute_torch_gradients

FIELDS = ("x", "weight", "bias", "residual")


def compute_expected(name, arguments):
    """Returns a random output gradient, and the reference gradients for it."""
    dy = random_normal(getattr(reference, name)(**arguments).shape, arguments["x"].dtype, seed=4)
    return dy, getattr(reference, f"{name}_grad")(dy, **arguments)


def check_gradients(name, arguments, variants=GUARD_PAGE_VARIANTS, precomputed=None):
    """Checks each (layout, storage) of `variants`. `precomputed` is a result of `compute_expected`."""
    dy, expected_gradients = precomputed or compute_expected(name, arguments)
    for layout, storage in variants:
        print(name, layout, storage.__name__, dy.shape)
        gradients = call_operator(f"grad.{name}", layout, storage, grad_output=dy, **arguments)
        pairs = zip(gradients, expected_gradients, strict=True) if "conv" in name else [(gradients, expected_gradients)]
        for actual, expected in pairs:
            if expected is None:
                assert actual is None
            else:
                assert actual.dtype == dy.dtype
                assert_close(actual, expected, min_scale=1)


@functools.cache
def compute_expected_for_case(name, dtype):
    return compute_expected("conv", make_conv_case(name, dtype))


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.parametrize("name", CONV_CASES)
def test_conv_case_gradients(isa, dtype, name):
    check_gradients("conv", make_conv_case(name, dtype), precomputed=compute_expected_for_case(name, dtype))


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
def test_vector_boundary_sizes_stay_in_bounds(isa, dtype):
    for n in [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 63, 65]:
        for shape, out_channels, groups in (
            ((1, 2, 5, n), 3, 1),
            ((1, n, 4, 5), 3, 1),
            ((1, 2, 4, 5), n, 1),
            ((1, n, 4, n), n, n),
        ):
            arguments = make_conv_arguments(shape, out_channels, (3, 3), dtype, padding=1, groups=groups)
            check_gradients("conv", arguments)


@given(conv_arguments(), layouts, storages)
def test_random_conv_gradients(isa, arguments, layout, storage):
    check_gradients("conv", arguments, [(layout, storage)])


@given(conv_transpose_arguments(), layouts, storages)
def test_random_conv_transpose_gradients(isa, arguments, layout, storage):
    check_gradients("conv_transpose", arguments, [(layout, storage)])


@given(pool_calls(), layouts, storages)
def test_random_pool_gradients(isa, pool_call, layout, storage):
    name, arguments = pool_call
    check_gradients(name, arguments, [(layout, storage)])


@pytest.mark.parametrize("name", ["max_pool", "avg_pool"])
@pytest.mark.parametrize("window", [{"kernel_size": 2}, {"kernel_size": 3, "stride": 2, "padding": 1}])
def test_pool_gradients_of_large_input_with_ties(isa, name, window):
    check_gradients(name, {"x": random_normal((2, 19, 75, 101)).round(), **window})


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("shape", [(150,), (33, 150), (2, 3, 150)])
def test_dense_gradients(isa, shape, activation):
    arguments = {
        "x": random_normal(shape),
        "weight": random_normal((37, 150)) / 4,
        "bias": random_normal(37),
        "activation": activation,
    }
    dy, expected_gradients = compute_expected("dense", arguments)
    gradients = pyconv.grad.dense(dy, **arguments)
    assert gradients.residual is None
    for actual, expected in zip(gradients[:3], expected_gradients[:3], strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_weight_gradient_accuracy_over_million_pixels(layout):
    arguments = make_conv_arguments((4, 2, 500, 500), 2, (3, 3))
    arguments["x"] += 1
    dy = random_normal((4, 2, 498, 498), seed=4) + 1
    gradients = call_operator("grad.conv", layout, grad_output=dy, wrt=("weight", "bias"), **arguments)
    for actual, expected in zip(gradients[1:3], reference.conv_grad(dy, **arguments)[1:3], strict=True):
        assert_close(actual, expected)


@given(conv_arguments(), layouts)
def test_adjoint_identity(arguments, layout):
    """<conv(x, w), dy> = <x, dx> = <w, dw>, because convolution is linear in each."""
    x = arguments["x"].astype(np.float64)
    weight = arguments["weight"].astype(np.float64)
    arguments = arguments | {"x": x, "weight": weight, "bias": None, "residual": None, "activation": None}
    y = call_operator("conv", layout, **arguments)
    dy = random_normal(y.shape, np.float64, seed=4)
    dx, dw, _, _ = call_operator("grad.conv", layout, grad_output=dy, **arguments)
    expected = pytest.approx(np.vdot(y, dy), abs=1e-12 * y.size)
    assert np.vdot(x, dx) == expected
    assert np.vdot(weight, dw) == expected


@given(conv_transpose_arguments(), layouts)
def test_conv_transpose_equals_input_gradient(arguments, layout):
    y = call_operator("conv_transpose", layout, **arguments | {"bias": None, "activation": None})
    options = {key: arguments[key] for key in ("weight", "stride", "padding", "dilation", "groups")}
    dx = call_operator("grad.conv", layout, grad_output=arguments["x"], x=y, **options)[0]
    assert_close(dx, y, min_scale=1)


CONV_SHAPES = [(2, 4, 6, 5), (6, 2, 3, 2), (6,)]
PYTORCH_CASES = [
    ("conv1d", [(2, 3, 11), (4, 3, 3), (4,)], {"stride": 2, "padding": 2, "dilation": 2}),
    ("conv2d", CONV_SHAPES, {"stride": (2, 1), "padding": (1, 2), "groups": 2}),
    ("conv2d", [(3, 6, 5), (2, 3, 3, 3)], {"padding": "same"}),
    ("conv3d", [(1, 2, 4, 5, 4), (3, 2, 2, 3, 2), (3,)], {"stride": (1, 2, 3), "padding": 1}),
    ("conv_transpose1d", [(2, 3, 5), (3, 2, 4), (2,)], {"stride": 3, "dilation": 2}),
    (
        "conv_transpose2d",
        [(2, 4, 3, 4), (4, 3, 3, 2), (6,)],
        {"stride": 2, "padding": 1, "output_padding": 1, "groups": 2},
    ),
    ("conv_transpose3d", [(2, 2, 3, 2), (2, 3, 2, 2, 3)], {"stride": 2}),
    ("dense", [(3, 5), (4, 5), (4,)], {}),
    *(
        (f"{name}{rank}d", [(2, 2, 7, 6, 5)[: 2 + rank]], options)
        for rank in (1, 2, 3)
        for name, options in [
            ("max_pool", {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True}),
            ("avg_pool", {"kernel_size": 3, "stride": 2, "padding": 1, "count_include_pad": False}),
            ("lp_pool", {"norm_type": 2, "kernel_size": 3, "stride": 2}),
            ("adaptive_avg_pool", {"output_size": 4}),
            ("adaptive_max_pool", {"output_size": 4}),
        ]
    ),
]
PYCONV_ONLY_CASES = [
    *(
        ("conv2d", CONV_SHAPES, {"groups": 2, "padding": [(7, 0), (1, 2)], "padding_mode": mode})
        for mode in PADDING_MODES
    ),
    *(("conv2d", CONV_SHAPES, {"groups": 2, "activation": activation}) for activation in ACTIVATIONS),
    ("conv2d", [(6, 6), (3, 3)], {}),
    ("conv2d", [(6, 6, 3), (3, 3, 3)], {"layout": "NHWC"}),
    ("max_pool2d", [(6, 7)], {"kernel_size": 2}),
    ("lp_pool2d", [(2, 6, 7)], {"norm_type": 3, "kernel_size": 2, "padding": "same"}),
    ("lp_pool2d", [(2, 6, 7)], {"norm_type": np.inf, "kernel_size": 2}),
]


def compute_pyconv_gradients(name, dy, arrays, options):
    gradients = getattr(pyconv.grad, name)(dy, *arrays, **options)
    return [gradients] if "pool" in name else gradients[: len(arrays)]


@pytest.mark.parametrize(("name", "shapes", "options"), PYTORCH_CASES + PYCONV_ONLY_CASES)
def test_gradients_match_finite_differences(name, shapes, options):
    arrays = [random_normal(shape, np.float64) for shape in shapes]
    epsilon = 1e-6
    forward = functools.partial(getattr(pyconv, name), *arrays, **options)
    dy = random_normal(forward().shape, np.float64, seed=4)
    for array, gradient in zip(arrays, compute_pyconv_gradients(name, dy, arrays, options), strict=True):
        estimate = np.empty_like(array)
        for index, value in np.ndenumerate(array.copy()):
            array[index] = value + epsilon
            y_plus = forward()
            array[index] = value - epsilon
            estimate[index] = np.vdot(y_plus - forward(), dy) / (2 * epsilon)
            array[index] = value
        assert gradient.shape == array.shape
        np.testing.assert_allclose(gradient, estimate, rtol=0, atol=1e-7)


@pytest.mark.parametrize(("name", "shapes", "options"), PYTORCH_CASES)
def test_gradients_match_pytorch_autograd(name, shapes, options):
    functional = pytest.importorskip("torch").nn.functional
    arrays = [random_normal(shape, np.float64) for shape in shapes]
    function = getattr(functional, "linear" if name == "dense" else name)
    y, dy, expected_gradients = compute_torch_gradients(function, arrays, options)
    assert_close(getattr(pyconv, name)(*arrays, **options), y)
    for actual, expected in zip(compute_pyconv_gradients(name, dy, arrays, options), expected_gradients, strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize(("name", "shapes", "options"), PYTORCH_CASES)
def test_grad_output_shape_error_names_both_shapes(name, shapes, options):
    arrays = [random_normal(shape) for shape in shapes]
    output_shape = getattr(pyconv, name)(*arrays, **options).shape
    for wrong_shape in (*output_shape[:-1], output_shape[-1] + 1), output_shape[1:], (*output_shape[:-1], 1):
        with pytest.raises(ValueError, match="grad_output") as error:
            compute_pyconv_gradients(name, random_normal(wrong_shape), arrays, options)
        assert str(output_shape) in str(error.value)
        assert str(wrong_shape) in str(error.value)


@pytest.mark.parametrize("wrt", [("x",), ("weight",), ("bias", "residual"), ()])
def test_wrt_computes_only_requested_fields(wrt):
    arguments = make_conv_arguments((2, 3, 6, 6), 4, (3, 3), residual=random_normal((2, 4, 4, 4)), activation="tanh")
    dy = random_normal((2, 4, 4, 4), seed=4)
    all_gradients = pyconv.grad.conv2d(dy, **arguments)
    selected_gradients = pyconv.grad.conv2d(dy, **arguments, wrt=wrt)
    assert selected_gradients._fields == FIELDS
    for field in FIELDS:
        if field in wrt:
            assert_close(getattr(selected_gradients, field), getattr(all_gradients, field))
        else:
            assert getattr(selected_gradients, field) is None


def test_residual_gradient_is_newly_allocated():
    dy = random_normal((2, 4, 4, 4))
    gradient = pyconv.grad.conv2d(dy, **make_conv_arguments((2, 3, 6, 6), 4, (3, 3), residual=dy)).residual
    assert_equal(gradient, dy)
    assert not np.shares_memory(gradient, dy)


@pytest.mark.parametrize("activation", ACTIVATIONS[1:])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_gradients_from_saved_output(activation, layout):
    arguments = make_conv_arguments((2, 3, 9, 9), 4, (3, 3), activation=activation)
    arguments["x"] *= 4
    precomputed = compute_expected("conv", arguments)
    arguments["output"] = call_operator("conv", **arguments)
    check_gradients("conv", arguments, [(layout, np.ascontiguousarray)], precomputed)


@pytest.mark.parametrize(
    ("name", "options"), [("max_pool", {"kernel_size": 3}), ("adaptive_max_pool", {"output_size": 2})]
)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_saved_indices_override_input_values(name, options, layout):
    x = random_normal((2, 5, 9, 10))
    _, indices = call_operator(name, x=x, return_indices=True, **options)
    precomputed = compute_expected(name, {"x": x, **options})
    arguments = {"x": np.zeros_like(x), "indices": indices, **options}
    check_gradients(name, arguments, [(layout, np.ascontiguousarray)], precomputed)


@pytest.mark.parametrize("index", [-1, 16, 2**40])
def test_out_of_range_indices_raise(index):
    indices = np.full((1, 2, 2), index)
    with pytest.raises(ValueError, match="indices"):
        pyconv.grad.max_pool2d(np.ones((1, 2, 2)), np.ones((1, 4, 4)), 2, layout="NCHW", indices=indices)


def test_lp_pool_gradient_at_zero_is_zero():
    assert_equal(pyconv.grad.lp_pool1d(np.ones((1, 2)), np.zeros((1, 4)), norm_type=2, kernel_size=2), np.zeros((1, 4)))


@pytest.mark.parametrize("in_place", [False, True])
def test_gradients_are_written_to_out(in_place):
    """With `in_place`, each gradient overwrites an input that the other gradients read."""
    arguments = make_conv_arguments(
        (2, 4, 6, 6), 4, (3, 3), padding=1, residual=random_normal((2, 4, 6, 6), seed=3), activation="silu"
    )
    dy, expected_gradients = compute_expected("conv", arguments)
    out = tuple(arguments[key] if in_place else np.full_like(arguments[key], np.nan) for key in FIELDS)
    gradients = pyconv.grad.conv2d(dy, **arguments, out=out)
    for actual, target, expected in zip(gradients, out, expected_gradients, strict=True):
        assert actual is target
        assert_close(actual, expected)
