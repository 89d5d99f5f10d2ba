"""`pyconv.jax`: kernel selection, JAX's transformations, options, fallbacks and restoring."""

import gc
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import pyconv
from pyconv import _pyconv

from support.assertions import assert_equal
from support.jax_backend import (
    NCHW,
    NHWC,
    add_gradients,
    assert_trees_close,
    backend,
    compare_with_xla,
    convolve,
    jax,
    run_with_stats,
)
from support.random_data import random_normal

jnp = jax.numpy
lax = jax.lax

X = random_normal((2, 9, 8, 4))
WEIGHT = random_normal((3, 3, 4, 4)) / 6
EACH_KERNEL_ONCE = {"forward": 1, "grad_input": 1, "grad_weight": 1}


def compute_loss(x, weight, **options):
    return jnp.sin(convolve(x, weight, **options)).sum()


def get_fallback_stats(reason):
    return {"handled": {}, "fallback": {("conv_general_dilated", reason): 1}}


# Kernel selection


def test_eager_call_and_gradients_use_each_kernel_once():
    assert compare_with_xla(add_gradients(convolve), X, WEIGHT) == EACH_KERNEL_ONCE


def test_float64_matches_xla():
    with jax.enable_x64():
        function = jax.jit(add_gradients(partial(convolve, stride=2)))
        assert compare_with_xla(function, X.astype("f8"), WEIGHT.astype("f8")) == EACH_KERNEL_ONCE


@pytest.mark.parametrize("transpose_kernel", [False, True])
def test_conv_transpose_uses_input_gradient_kernel(transpose_kernel):
    function = partial(lax.conv_transpose, strides=(2, 3), padding="SAME", transpose_kernel=transpose_kernel)
    assert compare_with_xla(function, X, WEIGHT) == {"grad_input": 1}


@pytest.mark.parametrize("size", [1, 2, 3])
def test_kernel_at_least_as_large_as_image_is_not_taken_for_gradient(size):
    assert compare_with_xla(convolve, X[:, :size, :size], WEIGHT) == {"forward": 1}


def test_weight_gradient_is_found_in_layout_with_inner_batch_axis():
    loss = partial(compute_loss, dimension_numbers=("HWNC", "HWIO", "HWNC"))
    function = jax.jit(jax.grad(loss, argnums=1))
    assert compare_with_xla(function, X.transpose(1, 2, 0, 3), WEIGHT) == {"forward": 1, "grad_weight": 1}


def test_vjp_of_weight_gradient_uses_forward_and_input_gradient_kernels():
    def compute_weight_gradient(x, dy):
        return jax.vjp(partial(convolve, x), WEIGHT)[1](dy)[0]

    assert compare_with_xla(jax.jit(add_gradients(compute_weight_gradient)), X, X + 1) == EACH_KERNEL_ONCE


@pytest.mark.parametrize("dimension_numbers", [NHWC, NCHW])
@pytest.mark.parametrize(("stride", "groups"), [(1, 1), (2, 1), (1, 4), (2, 4), (2, 2)])
def test_compiled_gradients_contain_no_copy(dimension_numbers, stride, groups):
    layer = partial(convolve, stride=stride, dimension_numbers=dimension_numbers, feature_group_count=groups)
    x, weight = X, WEIGHT[:, :, ::groups]
    if dimension_numbers == NCHW:
        x, weight = x.transpose(0, 3, 1, 2), weight.transpose(3, 2, 0, 1)
    function = jax.jit(lambda x, weight: jax.vjp(layer, x, weight)[1](layer(x, weight)))
    with backend.enabled():
        text = function.lower(x, weight).compile().as_text()
    operations = re.findall(r"^ .* = .*? ([a-z-]+)\(", text, re.MULTILINE)
    assert operations.count("custom-call") == 3
    assert set(operations) <= {"parameter", "custom-call", "tuple", "bitcast"}


# Transformations


def apply_scan(x, weight):
    return lax.scan(lambda x, _: (jnp.tanh(convolve(x, weight)), None), x, length=3)[0]


def apply_while_loop(x, weight):
    return lax.while_loop(lambda state: state[0] < 4, lambda state: (state[0] + 1, convolve(state[1], weight)), (0, x))


def apply_cond(x, weight):
    return lax.cond(x.size + x[0, 0, 0, 0] > 0, convolve, lambda x, weight: -convolve(2 * x, weight), x, weight)


def compute_hessian_product(x, weight):
    return jax.jvp(jax.grad(partial(compute_loss, x, stride=2)), (weight,), (weight,))[1]


@pytest.mark.parametrize(
    ("function", "expected_counts"),
    [
        (add_gradients(apply_scan), {"forward": 3, "grad_input": 3, "grad_weight": 3}),
        (apply_while_loop, {"forward": 4}),
        (add_gradients(apply_cond), EACH_KERNEL_ONCE),
        (lambda x, weight: jax.jvp(convolve, (x, weight), (x + 1, weight + 1)), {"forward": 3}),
        (jax.grad(jax.checkpoint(compute_loss)), {"forward": 1, "grad_input": 1}),
        (compute_hessian_product, {"forward": 1, "grad_weight": 1}),
    ],
    ids=["scan", "while_loop", "cond", "jvp", "checkpoint", "hessian_product"],
)
def test_transformation_matches_xla(function, expected_counts):
    assert compare_with_xla(jax.jit(function), X, WEIGHT) == expected_counts


@pytest.mark.parametrize("in_axes", [(0, None), (None, 0), (0, 0)])
@pytest.mark.parametrize("groups", [1, 2])
def test_vmap_of_gradients_uses_each_kernel_once(in_axes, groups):
    arguments = [
        array if axis is None else np.stack([array, array + 0.1, -array])
        for array, axis in zip((X, WEIGHT[:, :, ::groups]), in_axes, strict=True)
    ]
    gradients = jax.grad(partial(compute_loss, stride=2, feature_group_count=groups), argnums=(0, 1))
    assert compare_with_xla(jax.jit(jax.vmap(gradients, in_axes)), *arguments) == EACH_KERNEL_ONCE


def test_complex_convolution_runs_as_three_real_ones():
    def convolve_complex(x, weight):
        y = convolve(x + 1j * x[::-1], weight - 1j * weight[::-1])
        return y.real, y.imag

    assert compare_with_xla(jax.jit(convolve_complex), X, WEIGHT) == {"forward": 3}


def test_xla_removes_duplicate_and_unused_custom_calls():
    @jax.jit
    def convolve_redundantly(x, weight):
        unused = convolve(x + 1, weight)
        return jnp.stack([convolve(x, weight), convolve(x, weight), unused])[:2]

    assert compare_with_xla(convolve_redundantly, X, WEIGHT) == {"forward": 1}


@pytest.mark.parametrize("compiles_ahead_of_time", [False, True])
def test_jitted_function_keeps_fast_dispatch_path(monkeypatch, compiles_ahead_of_time):
    function = jax.jit(convolve)
    with backend.enabled():
        if compiles_ahead_of_time:
            function = function.lower(X, WEIGHT).compile()
        function(X, WEIGHT)
        monkeypatch.delattr("jax._src.interpreters.pxla.ExecuteReplicated.__call__")  # The path through Python.
        assert run_with_stats(function, X, WEIGHT)[1]["handled"] == {"forward": 1}


def test_donated_input_gives_same_result():
    function = jax.jit(convolve, donate_argnums=0)
    assert compare_with_xla(lambda: function(jnp.array(X), WEIGHT)) == {"forward": 1}


# Options and threads


@pytest.mark.parametrize("algorithm", ["direct", "im2col", "pointwise", "depthwise", "winograd", "fft"])
def test_algorithm_gives_same_bits_as_pyconv_function(algorithm):
    function = jax.jit(add_gradients(convolve))
    with backend.enabled(algorithm=algorithm):
        y, gradients = function(X, WEIGHT)
    applied_algorithm = "direct" if algorithm in ("pointwise", "depthwise") else algorithm
    options = {"padding": "same", "layout": "NHWC", "algorithm": applied_algorithm}
    assert_equal(np.asarray(y), pyconv.conv2d(X, WEIGHT, **options))
    expected = pyconv.grad.conv2d(np.random.default_rng(0).standard_normal(y.shape).astype("f4"), X, WEIGHT, **options)
    assert_equal(np.asarray(gradients[0]), expected.x)
    assert_equal(np.asarray(gradients[1]), expected.weight)


@pytest.mark.parametrize(
    ("option", "jax_precision", "expected_precision"),
    [
        ("highest", "high", "highest"),
        ("high", None, "high"),
        ("high", "default", "high"),
        ("high", "highest", "highest"),
        ("high", lax.DotAlgorithmPreset.F32_F32_F32, "highest"),
    ],
)
def test_high_precision_needs_option_and_no_stricter_request(option, jax_precision, expected_precision):
    x = random_normal((1, 14, 14, 256))
    weight = random_normal((1, 1, 256, 256))
    with backend.enabled(precision=option):
        y = convolve(x, weight, precision=jax_precision)
    assert_equal(np.asarray(y), pyconv.conv2d(x, weight, layout="NHWC", precision=expected_precision))


@pytest.mark.parametrize("option", ["algorithm", "precision"])
def test_invalid_option_raises_and_leaves_backend_disabled(option):
    with pytest.raises(ValueError, match=f"{option} is 'best', expected one of"):
        backend.enable(**{option: "best"})
    assert not backend.is_enabled()


def test_concurrent_calls_give_same_bits_on_any_thread_count():
    function = jax.jit(add_gradients(convolve))
    arguments = random_normal((4, 24, 24, 32)), random_normal((3, 3, 32, 32))

    def compute_bytes(_):
        return b"".join(array.tobytes() for array in jax.tree.leaves(function(*arguments)))

    original_count = pyconv.get_num_threads()
    results = set()
    backend.reset_stats()
    try:
        with backend.enabled(), ThreadPoolExecutor(4) as executor:
            for thread_count in 1, 3:
                pyconv.set_num_threads(thread_count)
                results.update(executor.map(compute_bytes, range(8)))
    finally:
        pyconv.set_num_threads(original_count)
    assert len(results) == 1
    assert backend.stats()["handled"] == dict.fromkeys(EACH_KERNEL_ONCE, 16)


# Fallbacks


@pytest.mark.parametrize(
    ("x", "weight", "options", "reason"),
    [
        (X.astype("f2"), WEIGHT.astype("f2"), {}, "dtype float16"),
        (X.astype("i4"), (9 * WEIGHT).astype("i4"), {}, "dtype int32"),
        (X.astype("f2"), WEIGHT.astype("f2"), {"preferred_element_type": "float32"}, "dtype float16 to float32"),
        (X[:0], WEIGHT, {}, "empty array"),
        (X[..., :0], WEIGHT[:, :, :0], {}, "empty array"),
        (X[:, :2], WEIGHT, {"padding": "VALID"}, "empty array"),
        (random_normal((1, 64, 64, 4)), random_normal((1, 1, 1, 4)), {"feature_group_count": 4}, "elementwise product"),
        (
            random_normal((1, 1, 40, 2, 2, 2)),
            random_normal((1, 1, 33, 1, 1, 1)),
            {"dimension_numbers": None},
            "a large kernel on more than 3 axes",
        ),
    ],
)
def test_unsupported_call_gives_xla_result_and_reason(x, weight, options, reason):
    expected = convolve(x, weight, **options)
    with backend.enabled():
        y, stats = run_with_stats(partial(convolve, **options), x, weight)
    assert stats == get_fallback_stats(reason)
    assert_equal(np.asarray(y), np.asarray(expected))


def test_axis_beyond_size_limit_is_lowered_by_xla():
    x = jax.ShapeDtypeStruct((1, 2**31, 1, 4), "float32")
    backend.reset_stats()
    with backend.enabled():
        assert "stablehlo.convolution" in jax.jit(convolve).lower(x, WEIGHT).as_text()
    assert backend.stats() == get_fallback_stats("a size of 2**31 or more")


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_other_device_is_lowered_by_xla(platform):
    backend.reset_stats()
    with backend.enabled():
        lowered = jax.jit(convolve).trace(X, WEIGHT).lower(lowering_platforms=(platform,))
    assert "stablehlo.convolution" in lowered.as_text()
    assert backend.stats() == get_fallback_stats(f"device {platform}")


@pytest.mark.parametrize("platforms", [("cpu",), ("cpu", "tpu")])
def test_exported_function_contains_no_custom_call(platforms):
    function = jax.jit(convolve)
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 9, 8, 4"), "float32")
    with backend.enabled():
        expected = function(X, WEIGHT)
        backend.reset_stats()
        y = jax.export.export(function, platforms=platforms)(x, WEIGHT).call(X, WEIGHT)
    assert backend.stats() == {"handled": {}, "fallback": {("conv_general_dilated", "export"): len(platforms)}}
    assert_trees_close(y, expected)


# Enabling and disabling


@pytest.mark.parametrize("function", [convolve, jax.jit(convolve)], ids=["eager", "jit"])
def test_compiled_function_follows_enable_and_disable(function):
    expected = function(X, WEIGHT)
    backend.enable()
    try:
        backend.enable(algorithm="direct")
        assert run_with_stats(function, X, WEIGHT)[1]["handled"] == {"forward": 1}
    finally:
        backend.disable()
    y, stats = run_with_stats(function, X, WEIGHT)
    assert stats == {"handled": {}, "fallback": {}}
    assert_equal(np.asarray(y), np.asarray(expected))


def test_nested_blocks_restore_lowering_rules_after_exception():
    def get_entries():
        mlir = jax.interpreters.mlir
        tables = [mlir._lowerings, *mlir._platform_specific_lowerings.values()]
        return [entry for table in tables if (entry := table.get(lax.conv_general_dilated_p))]

    original_entries = get_entries()
    with backend.enabled():
        with pytest.raises(ZeroDivisionError), backend.enabled(algorithm="fft"):
            raise ZeroDivisionError
        assert backend.is_enabled()
    assert not backend.is_enabled()
    assert get_entries() == original_entries


def test_plans_are_freed_with_their_executables():
    def count_plans():
        gc.collect()
        return _pyconv.get_xla_instance_count()

    initial_count = count_plans()
    with backend.enabled():
        jax.block_until_ready(add_gradients(convolve)(X, WEIGHT))
        assert count_plans() == initial_count + 3
    assert count_plans() == initial_count
