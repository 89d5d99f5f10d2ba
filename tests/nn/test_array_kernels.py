"""The C kernels for copies, arithmetic, norms, softmax and resize, against NumPy in float64."""

import math

import numpy as np
import pytest

from pyconv import _pyconv
from pyconv._planning.activation import parse_activation
from pyconv._planning.elementwise import Formula

from support.assertions import assert_deterministic, assert_equal

pytestmark = pytest.mark.usefixtures("isa")

TOLERANCES = {"float32": 2e-6, "float64": 1e-12}
SIZES = [1, 2, 3, 4, 5, 8, 16, 21, 33, 58, 130]
SENTINEL = -12345.0
LEAKY_RELU = parse_activation(("leaky_relu", 0.25))
FORMULAS = {
    Formula.COPY: (1, lambda a: a),
    Formula.EXP: (1, np.exp),
    Formula.ERF: (1, np.vectorize(math.erf)),
    Formula.ADD: (2, np.add),
    Formula.SUBTRACT: (2, np.subtract),
    Formula.MULTIPLY: (2, np.multiply),
    Formula.DIVIDE: (2, np.divide),
    Formula.MAXIMUM: (2, np.maximum),
    Formula.MINIMUM: (2, np.minimum),
    Formula.PRELU: (2, lambda a, b: np.where(a < 0, a * b, a)),
    Formula.NORMALIZE: (4, lambda a, b, c, d: (a - b) * c + d),
}


@pytest.fixture(params=TOLERANCES)
def dtype(request):
    with np.errstate(all="ignore"):
        yield np.dtype(request.param)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def draw_shape(rng, rank, max_size=12000):
    shape = rng.choice(SIZES, rank)
    while shape.prod() > max_size:
        axis = rng.integers(rank)
        shape[axis] = -(-shape[axis] // 3)
    return tuple(shape.tolist())


def allocate(rng, shape, dtype):
    """Returns a view with a random axis order, which may be sliced or reversed. Its base is filled with SENTINEL."""
    order = rng.permutation(len(shape)) if rng.random() < 0.5 else np.arange(len(shape))
    sizes = [shape[axis] for axis in order]
    steps = rng.choice([1, 2, -1], len(shape), p=[0.9, 0.05, 0.05]).tolist()
    margins = rng.choice([0, 3], len(shape), p=[0.8, 0.2]).tolist()
    base_shape = [size * abs(step) + margin for size, step, margin in zip(sizes, steps, margins, strict=True)]
    stepped = np.full(base_shape, SENTINEL, dtype)[..., *(slice(None, None, step) for step in steps)]
    return stepped[..., *map(slice, sizes)].transpose(np.argsort(order))


def draw_array(rng, shape, dtype, *, offset=0.0, has_special_values=False):
    array = allocate(rng, shape, dtype)
    array[...] = rng.standard_normal(shape) + offset
    for value in (np.nan, np.inf, -np.inf) if has_special_values else ():
        array[tuple(rng.integers(shape))] = value
    return array


def draw_broadcast_shape(rng, shape):
    return tuple(size if rng.random() < 0.5 else 1 for size in shape[rng.integers(len(shape) + 1) :])


def assert_result(out, expected):
    """Also asserts that nothing outside `out` was written."""
    expected = np.broadcast_to(expected, out.shape)
    tolerance = TOLERANCES[out.dtype.name] * np.abs(expected).max(initial=1, where=np.isfinite(expected))
    if not (np.abs(out - expected) <= tolerance).all():
        np.testing.assert_allclose(out, expected, rtol=0, atol=tolerance)
    assert out.base is None or np.count_nonzero(out.base != SENTINEL) == out.size


def apply_leaky_relu(x, activation):
    return np.where(x < 0, x * activation.alpha, x) if activation else x


def normalize(x, axis, epsilon=1e-5):
    x = x.astype(np.longdouble)
    return ((x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + epsilon)).astype(np.float64)


def compute_group_norm(x, scale, bias, group_count, epsilon=1e-5):
    coefficients = np.empty((3, *x.shape[:2]), x.dtype)
    _pyconv.compute_group_statistics(x, scale, bias, epsilon, group_count, out=coefficients)
    out = np.empty_like(x)
    _pyconv.compute_elementwise(Formula.NORMALIZE, x, *coefficients[..., None], out=out)
    return out


def test_copies_are_exact(rng, dtype):
    for case in range(150):
        shape = draw_shape(rng, case % 8)
        x = draw_array(rng, draw_broadcast_shape(rng, shape) if case % 5 == 0 else shape, dtype)
        out = allocate(rng, shape, dtype)
        _pyconv.compute_elementwise(Formula.COPY, x, out=out)
        assert_equal(out, np.broadcast_to(x, shape))
        assert_result(out, x)


@pytest.mark.parametrize("block_size", [2, 3, 4, 8])
def test_shuffles_and_depth_to_space_are_exact(rng, dtype, block_size):
    channels_last = rng.standard_normal((2, 9, 11, 13, block_size, block_size)).astype(dtype)
    shuffled = channels_last.reshape(2, 99, block_size, -1).swapaxes(2, 3)
    for x in shuffled, channels_last.transpose(0, 3, 1, 4, 2, 5), channels_last.transpose(0, 1, 4, 2, 5, 3):
        out = np.empty(x.shape, dtype)
        _pyconv.compute_elementwise(Formula.COPY, x, out=out)
        assert_equal(out, x)


@pytest.mark.parametrize("formula", Formula)
def test_formulas_broadcast_in_any_layout(rng, dtype, formula):
    input_count, function = FORMULAS[formula]
    for case in range(24):
        shape = draw_shape(rng, 1 + case % 6, max_size=8000)
        shapes = [
            shape,
            *(shape if case % 4 == 0 else draw_broadcast_shape(rng, shape) for _ in range(input_count - 1)),
        ]
        inputs = [draw_array(rng, shape, dtype, has_special_values=math.prod(shape) > 30) for shape in shapes]
        inputs = inputs[::-1] if case % 5 == 0 else inputs
        activation = LEAKY_RELU if rng.random() < 0.5 else None
        expected = apply_leaky_relu(function(*(x.astype(np.float64) for x in inputs)), activation)
        out = inputs[0] if inputs[0].shape == shape and rng.random() < 0.3 else allocate(rng, shape, dtype)
        _pyconv.compute_elementwise(formula, *inputs, activation=activation, out=out)
        assert_result(out, expected)


def test_layer_norm_in_any_layout(rng, dtype):
    for case in range(60):
        shape = draw_shape(rng, 1 + case % 6)
        x = draw_array(rng, shape, dtype, offset=1e4 if dtype == "float32" else 10, has_special_values=case % 7 == 0)
        scale, bias = (
            draw_array(rng, shape[-1:] if case % 4 else draw_broadcast_shape(rng, shape), dtype) for _ in "sb"
        )
        activation = LEAKY_RELU if rng.random() < 0.5 else None
        expected = apply_leaky_relu(normalize(x, -1) * scale + bias, activation)
        out = x if rng.random() < 0.3 else allocate(rng, shape, dtype)
        _pyconv.compute_layer_norm(x, scale, bias, 1e-5, activation=activation, out=out)
        assert_result(out, expected)


def test_group_norm_in_any_layout(rng, dtype):
    for case in range(60):
        group_count, group_size = int(rng.choice([1, 3, 8, 21, 70])), int(rng.choice([1, 1, 2, 5]))
        shape = (1 + case % 2, group_count * group_size, int(rng.choice([1, 2, 7, 49, 130, 300])))
        x = draw_array(rng, shape, dtype, offset=1e4 if dtype == "float32" else 10, has_special_values=case % 7 == 0)
        scale, bias = (draw_array(rng, shape[1:2], dtype) for _ in range(2))
        normalized = normalize(x.reshape(shape[0], group_count, -1), 2).reshape(shape)
        assert_result(compute_group_norm(x, scale, bias, group_count), normalized * scale[:, None] + bias[:, None])


@pytest.mark.parametrize(
    ("make_values", "epsilon"),
    [
        pytest.param(lambda noise: 1e4 + noise, 1e-5, id="offset"),
        pytest.param(lambda noise: np.where(noise > 0, 0.1, 0.7), 1e-5, id="two values"),
        pytest.param(lambda noise: np.full_like(noise, 1234.567), 1e-5, id="constant"),
        pytest.param(lambda noise: 1e30 * noise, 1e-5, id="overflowing squares"),
        pytest.param(lambda noise: 1e-30 * noise, 0, id="underflowing squares"),
    ],
)
def test_norms_are_accurate_on_long_lines(rng, make_values, epsilon):
    x = make_values(rng.standard_normal((1, 2, 200_003))).astype(np.float32)
    expected = normalize(x, 2, epsilon)
    ones, zeros = np.ones(2, np.float32), np.zeros(2, np.float32)
    for array in x, x.swapaxes(1, 2).copy().swapaxes(1, 2):
        assert_result(compute_group_norm(array, ones, zeros, 2, epsilon), expected)
    out = np.empty_like(x)
    _pyconv.compute_layer_norm(x, ones[:1], zeros[:1], epsilon, out=out)
    assert_result(out, expected)


@pytest.mark.parametrize("is_log", [False, True])
def test_softmax_in_any_layout(rng, dtype, is_log):
    for case, shape in enumerate([(300_001,), (3, 5000), *(draw_shape(rng, 1 + case % 6) for case in range(50))]):
        x = draw_array(rng, shape, dtype, offset=1000, has_special_values=case % 5 == 4)
        shifted = x.astype(np.float64) - x.max(-1, keepdims=True)
        expected = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
        out = x if rng.random() < 0.3 else allocate(rng, shape, dtype)
        _pyconv.compute_softmax(x, is_log, out=out)
        assert_result(out, expected if is_log else np.exp(expected))
        if not is_log:
            np.testing.assert_allclose(out, np.exp(expected), rtol=TOLERANCES[dtype.name])


@pytest.mark.parametrize("shape", [(1, 3), (40, 3), (2, 200)])
def test_log_softmax_is_accurate_near_a_probability_of_one(dtype, shape):
    x = np.full(shape, -40, dtype)
    x[:, 1] = 0
    _pyconv.compute_softmax(x, True, out=x)
    np.testing.assert_allclose(x[:, 1], -(shape[1] - 1) * math.exp(-40), rtol=TOLERANCES[dtype.name])


def draw_taps(rng, input_size, output_size, dtype):
    tap_count = rng.choice([1, 2, 2, 4])
    starts = np.arange(output_size) * input_size // output_size
    indices = np.minimum(starts[:, None] + np.arange(tap_count), input_size - 1)
    return indices, None if tap_count == 1 else rng.random(indices.shape).astype(dtype)


def resample(x, axis, taps):
    indices, weights = taps
    return np.moveaxis((np.moveaxis(x, axis, -1)[..., indices] * (1 if weights is None else weights)).sum(-1), -1, axis)


def test_resize_in_any_layout(rng, dtype):
    shapes = [(300, 9, 70), (2, 3, 3000), *(draw_shape(rng, 2 + case % 4, max_size=3000) for case in range(60))]
    for case, shape in enumerate(shapes):
        sizes = [math.ceil(size * rng.choice([0.3, 1, 2, 2.6])) for size in shape[-2:]]
        x = draw_array(rng, shape, dtype, has_special_values=case % 7 == 6)
        vertical, horizontal = (draw_taps(rng, old, new, dtype) for old, new in zip(shape[-2:], sizes, strict=True))
        out = allocate(rng, (*shape[:-2], *sizes), dtype)
        _pyconv.compute_resize(x, vertical, horizontal, out=out)
        assert_result(out, resample(resample(x.astype(np.float64), -1, horizontal), -2, vertical))


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1)], ids=["planar", "channels last"])
def test_results_do_not_depend_on_the_thread_count(rng, dtype, order):
    x = rng.standard_normal((2, 42, 2500)).astype(dtype).transpose(order).copy().transpose(order)
    per_channel = rng.standard_normal(42).astype(dtype)
    taps = draw_taps(rng, 50, 60, dtype)

    def compute_all():
        gated, normalized, probabilities = (np.empty_like(x).swapaxes(1, 2) for _ in range(3))
        pixels = x.swapaxes(1, 2)
        silu = parse_activation("silu")
        _pyconv.compute_elementwise(Formula.MULTIPLY, pixels, per_channel, activation=silu, out=gated)
        _pyconv.compute_layer_norm(pixels, per_channel, per_channel, 1e-5, out=normalized)
        _pyconv.compute_softmax(pixels, False, out=probabilities)
        resized = np.empty((2, 42, 60, 60), dtype)
        _pyconv.compute_resize(x.reshape(2, 42, 50, 50), taps, taps, out=resized)
        return gated, normalized, probabilities, resized, compute_group_norm(x, per_channel, per_channel, 6)

    assert_deterministic(compute_all)


def test_unaligned_and_swapped_inputs_are_converted(dtype):
    unaligned = np.ndarray(20, dtype, bytearray(200), offset=1)
    unaligned[...] = np.arange(20)
    out = np.empty(20, dtype)
    _pyconv.compute_elementwise(Formula.ADD, unaligned, unaligned.astype(dtype.newbyteorder()), out=out)
    assert_equal(out, 2 * unaligned)


def test_mismatched_arrays_are_rejected():
    x = np.zeros((2, 3), np.float32)
    valid_taps, invalid_taps = (np.array([[0], [1]]), None), (np.array([[0], [1], [3]]), None)
    for call in (
        lambda: _pyconv.compute_elementwise(Formula.ADD, x, x.T, out=x),
        lambda: _pyconv.compute_elementwise(Formula.ADD, x, x.astype(np.float64), out=x),
        lambda: _pyconv.compute_elementwise(Formula.COPY, x.astype(np.int32), out=x.astype(np.int32)),
        lambda: _pyconv.compute_layer_norm(x, x[:, 0], x, 0, out=x),
        lambda: _pyconv.compute_softmax(x[:1], False, out=x),
        lambda: _pyconv.compute_group_statistics(x[None], x[0], x[0], 0, 1, out=x[None]),
        lambda: _pyconv.compute_resize(x, valid_taps, valid_taps, out=x.copy()),
        lambda: _pyconv.compute_resize(x, valid_taps, invalid_taps, out=x.copy()),
    ):
        with pytest.raises(ValueError, match="do not match"):
            call()
    with pytest.raises(ValueError, match="no formula 3 with 1 inputs"):
        _pyconv.compute_elementwise(Formula.ADD, x, out=x)
    with pytest.raises(ValueError, match="out must be writeable"):
        _pyconv.compute_elementwise(Formula.COPY, x, out=np.broadcast_to(x, x.shape))
