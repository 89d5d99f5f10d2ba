"""Every method of the convolution and its gradients, the selection of one, and the reuse of its plan."""

import functools
import itertools

import numpy as np
import pytest

import pyconv
from pyconv._diagnostics import force_method, list_methods, record_paths

from support import reference
from support.assertions import assert_close, assert_equal
from support.code_paths import DEPTHWISE_NCHW_ISAS, assert_paths, force_and_assert_method
from support.conv_cases import CONV_CASES, make_conv_arguments, make_conv_case, make_conv_transpose_arguments
from support.layouts import LAYOUT_NAMES, LAYOUTS, call_operator, to_channels_last, weight_to_channels_last
from support.memory import as_unaligned
from support.precision import INT16_METHOD_CASES
from support.random_data import FLOAT_DTYPES, random_normal

# (input shape, output channels, kernel size, options), with partial tiles and enough work for several threads
GENERAL = ((2, 37, 29, 31), 41, (3, 3), {"padding": 1})
STRIDED = ((2, 37, 45, 47), 41, (3, 3), {"padding": 1, "stride": 2})
POINTWISE = ((2, 131, 29, 31), 70, (1, 1), {})
DEPTHWISE = ((2, 37, 75, 83), 37, (3, 3), {"padding": 1, "groups": 37})
STRIDED_DEPTHWISE = ((2, 37, 75, 83), 37, (3, 3), {"padding": 1, "stride": 2, "groups": 37})

# tanh shrinks the largest output but not the error, which only tiles smaller than 8 x 8 keep within the tolerance then.
FOUR_ROWS = ((16, 37, 4, 31), 41, (3, 3), {"padding": 1})

METHOD_CASES = {
    "forward": {
        "direct_nhwc": GENERAL,
        "direct_nchw": GENERAL,
        "im2col_nhwc": GENERAL,
        "im2col_nchw": GENERAL,
        "pointwise_nhwc": POINTWISE,
        "pointwise_nchw": POINTWISE,
        "pointwise_gemv": ((2, 131, 29, 31), 1, (1, 1), {}),
        "pointwise_planes": ((2, 131, 59, 61), 2, (1, 1), {}),
        "dense": ((7, 1031, 1, 1), 515, (1, 1), {}),
        "dense_patches": ((2, 131, 5, 4), 515, (3, 3), {"padding": 1, "stride": 2}),
        "dense_columns": ((2, 131, 5, 4), 515, (3, 3), {"padding": 1, "stride": 2}),
        "dense_sparse": ((1, 1031, 1, 1), 1029, (1, 1), {}),
        "depthwise_nhwc": DEPTHWISE,
        "depthwise_nchw": DEPTHWISE,
        "stencil_nchw": DEPTHWISE,
        "stencil_nhwc": DEPTHWISE,
        "winograd": FOUR_ROWS,
        "fft": ((2, 3, 90, 140), 2, (9, 11), {"padding": "same"}),
    },
    "grad_input": {"col2im": STRIDED, "input_depthwise": STRIDED_DEPTHWISE, "phases": STRIDED, "subpixel": STRIDED},
    "grad_weight": {
        "weight_gemm": GENERAL,
        "weight_gemv_nhwc": DEPTHWISE,
        "weight_gemv_nchw": DEPTHWISE,
        "weight_depthwise": DEPTHWISE,
        "weight_few_terms": ((2, 3, 131, 141), 21, (1, 2), {"padding": 1}),
        "weight_winograd": GENERAL,
    },
}


def make_method_case(operation, method, dtype):
    """The arguments of `METHOD_CASES[operation][method]`, with a bias, a residual and an activation."""
    shape, out_channels, kernel_size, options = METHOD_CASES[operation][method]
    arguments = make_conv_arguments(shape, out_channels, kernel_size, dtype, activation="tanh", **options)
    output_shape = pyconv.explain(shape, arguments["weight"].shape, **options).output_shape
    return arguments | {"residual": random_normal(output_shape, dtype, seed=3)}


def check_method(operation, method, compute, expected):
    """Checks that `compute()` runs `method`, and returns `expected` with the same bits on 1 and 3 threads."""
    results = []
    for thread_count in 1, 3:
        with (
            pyconv.threads(thread_count),
            force_and_assert_method(operation, method, absent=["weight_winograd.fallback"]),
        ):
            results.append(compute())
    assert_close(results[0], expected)
    assert results[0].tobytes() == results[1].tobytes()


def as_contiguous_unless_broadcast(array):
    return array if 0 in array.strides else np.ascontiguousarray(array)


@pytest.mark.parametrize("operation", METHOD_CASES)
def test_every_method_has_a_case(operation):
    int16_methods = INT16_METHOD_CASES if operation == "forward" else []  # test_int16_methods.py runs those
    assert sorted([*METHOD_CASES[operation], *int16_methods]) == sorted(list_methods(operation))


def check_forward_method(isa, method, arguments):
    storages = dict.fromkeys(LAYOUTS, np.ascontiguousarray)
    if method == "depthwise_nchw" and isa not in DEPTHWISE_NCHW_ISAS:
        pytest.skip(f"{isa} has no kernel for depthwise_nchw")
    if method in ("depthwise_nchw", "pointwise_planes"):
        storages["channels_last"] = np.asarray  # it needs contiguous rows, which a view of the NCHW array has
    elif method in ("dense", "dense_patches"):
        storages["channels_last"] = np.asarray  # it needs each filter to be contiguous
    elif method in ("dense_columns", "pointwise_gemv"):  # they need contiguous channels
        del storages["channels_first"]
    elif method == "stencil_nhwc":  # it needs one kernel for all channels, and no bias
        arguments |= {"weight": np.broadcast_to(arguments["weight"][:1], arguments["weight"].shape), "bias": None}
        storages = dict.fromkeys(LAYOUTS, as_contiguous_unless_broadcast)
    expected = reference.conv(**arguments)
    for layout, storage in storages.items():
        check_method(
            "forward", method, functools.partial(call_operator, "conv", layout, storage, **arguments), expected
        )


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.parametrize("method", METHOD_CASES["forward"])
def test_forward_method(isa, method, dtype):
    check_forward_method(isa, method, make_method_case("forward", method, dtype))


@pytest.mark.parametrize("method", METHOD_CASES["forward"])
def test_forward_method_applies_slopes_before_residual(isa, method):
    arguments = make_method_case("forward", method, np.float32)
    slopes = random_normal(len(arguments["weight"]), seed=5)
    check_forward_method(
        isa, method, arguments | {"activation": ("leaky_relu", slopes), "activate_before_residual": True}
    )


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.parametrize(
    ("operation", "method"),
    [(operation, method) for operation in ("grad_input", "grad_weight") for method in METHOD_CASES[operation]],
)
def test_gradient_method(isa, operation, method, dtype):
    if method == "weight_depthwise" and isa not in DEPTHWISE_NCHW_ISAS:
        pytest.skip(f"{isa} has no kernel for weight_depthwise")
    arguments = make_method_case(operation, method, dtype)
    dy = random_normal(arguments["residual"].shape, dtype, seed=4)
    index, field = (0, "x") if operation == "grad_input" else (1, "weight")
    expected = reference.conv_grad(dy, **arguments)[index]

    def compute_gradient(layout):
        return call_operator("grad.conv", layout, grad_output=dy, wrt=field, **arguments)[index]

    for layout in LAYOUTS:
        check_method(operation, method, functools.partial(compute_gradient, layout), expected)


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.parametrize("method", METHOD_CASES["grad_input"])
def test_conv_transpose_method(isa, method, dtype):
    in_channels, groups = (19, 19) if method == "input_depthwise" else (37, 1)
    activation = "tanh" if dtype == np.float64 else ("leaky_relu", random_normal(19, seed=5))
    arguments = make_conv_transpose_arguments(
        (2, in_channels, 23, 25), 19, (3, 3), dtype, stride=2, groups=groups, activation=activation
    )
    expected = reference.conv_transpose(**arguments)
    for layout in LAYOUTS:
        compute = functools.partial(call_operator, "conv_transpose", layout, **arguments)
        check_method("grad_input", method, compute, expected)


# Forcing


@pytest.mark.parametrize(
    ("operation", "method"),
    [
        ("forward", "pointwise_nhwc"),
        ("forward", "depthwise_nchw"),
        ("grad_input", "subpixel"),
        ("grad_weight", "weight_gemv_nhwc"),
    ],
)
def test_forced_method_that_does_not_apply_raises(operation, method):
    arguments = make_conv_arguments((1, 4, 6, 6), 4, (3, 3))
    name = "conv"
    if operation != "forward":
        name = "grad.conv"
        arguments["grad_output"] = random_normal((1, 4, 4, 4))
    call_operator(name, **arguments)  # caches a plan, which forcing must discard
    with force_method(operation, method), pytest.raises(ValueError, match=method):
        call_operator(name, **arguments)


@pytest.mark.parametrize(
    ("operation", "method", "invalid_value"),
    [("forward", "fastest", "fastest"), ("forward", "col2im", "col2im"), ("backward", "col2im", "backward")],
)
def test_unknown_operation_or_method_raises(operation, method, invalid_value):
    with pytest.raises(ValueError, match=invalid_value), force_method(operation, method):
        pass


def test_forcing_is_undone_after_exception():
    arguments = make_conv_arguments((1, 4, 6, 6), 4, (3, 3))

    def raise_while_forced(method):
        with force_method("forward", method):
            pyconv.conv2d(**arguments)
            raise RuntimeError(method)

    with force_and_assert_method("forward", "im2col_nchw"):
        with record_paths(), pytest.raises(RuntimeError):
            raise_while_forced("im2col_nhwc")
        pyconv.conv2d(**arguments)
    with pytest.raises(RuntimeError):
        raise_while_forced("im2col_nhwc")
    with assert_paths(absent=["im2col_nhwc", "im2col_nchw"]):  # "auto" never selects these
        pyconv.conv2d(**arguments)


# Selection

EXPLAIN_CASES = CONV_CASES | {name: METHOD_CASES["forward"][name] for name in ("dense", "dense_sparse")}


@pytest.mark.parametrize("name", EXPLAIN_CASES)
def test_explain_names_the_method_that_runs(isa, name):
    shape, out_channels, kernel_size, options = EXPLAIN_CASES[name]
    arguments = make_conv_arguments(shape, out_channels, kernel_size, **options)
    x = arguments["x"]
    weight = arguments["weight"]
    shapes = {
        "channels_first": (x.shape, weight.shape),
        "channels_last": (to_channels_last(x).shape, weight_to_channels_last(weight).shape),
    }
    for layout, operator in itertools.product(LAYOUTS, ["conv", "Conv"]):
        layout_name = LAYOUT_NAMES[layout][len(kernel_size) - 1]
        method = pyconv.explain(*shapes[layout], **options, layout=layout_name, prepared=operator == "Conv").method
        with assert_paths(method, absent=set(list_methods("forward")) - {method}):
            call_operator(operator, layout, **arguments)


# Plan reuse. A Python plan keeps up to 16 C plans, keyed by strides, alignment and thread count.

VARIANT_COUNT = 20


def test_more_grad_output_strides_than_plan_slots():
    arguments = make_conv_arguments((2, 5, 9, 11), 7, (3, 3), stride=2, padding=1)
    dy = random_normal((2, 7, 5, 6), seed=4)
    expected_gradients = reference.conv_grad(dy, **arguments)[:3]
    for row_padding in [*range(VARIANT_COUNT)] * 2:
        padded = np.pad(dy, [(0, 0)] * 3 + [(0, row_padding)], constant_values=np.nan)
        gradients = pyconv.grad.conv2d(padded[..., : dy.shape[-1]], **arguments)
        for actual, expected in zip(gradients[:3], expected_gradients, strict=True):
            assert_close(actual, expected)


def test_more_thread_counts_than_plan_slots():
    arguments = make_conv_case("3x3")
    expected = reference.conv(**arguments)
    x = arguments.pop("x")
    layer = pyconv.Conv2d(**arguments)
    first_result = layer(x)
    assert_close(first_result, expected)
    for thread_count in [*range(1, VARIANT_COUNT + 1)] * 2:
        with pyconv.threads(thread_count):
            assert_equal(layer(x), first_result)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "options", [{"stride": 9}, {"padding": 12, "padding_mode": "circular"}], ids=["81 phases", "repeated padding"]
)
def test_input_gradient_with_more_than_64_parts(isa, options, layout):
    size = 30 if "stride" in options else 3
    arguments = make_conv_arguments((2, 3, size, size), 4, (10, 10), **options)
    dy = random_normal(reference.conv(**arguments).shape, seed=4)
    with force_and_assert_method("grad_input", "phases", "phases.unplanned_part"):
        dx = call_operator("grad.conv", layout, grad_output=dy, wrt="x", **arguments)[0]
    assert_close(dx, reference.conv_grad(dy, **arguments)[0])


def test_plan_for_aligned_input_reselects_for_unaligned_input(isa):
    x = random_normal((1, 1031))
    weight = random_normal((67, 1031))
    expected = reference.dense(x, weight)
    for _ in range(2):
        with assert_paths("dense"):
            assert_close(pyconv.dense(x, weight), expected)
        with assert_paths(absent=["dense"]):
            assert_close(pyconv.dense(as_unaligned(x), weight), expected)
