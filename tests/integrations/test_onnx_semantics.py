"""ONNX's rules for local functions, Resize, initializers, constants and data types."""

import numpy as np
import pytest

from support.random_data import random_normal

onnx = pytest.importorskip("onnx")

import pyconv.onnx  # noqa: E402
from pyconv.onnx import backend  # noqa: E402

from support.onnx_models import (  # noqa: E402
    assert_matches_onnx_runtime,
    parse_model_text,
    run_onnx_runtime,
)

X = np.float32([[[-4, 2], [8, -1]]])


def define_function(text, opset=22):
    return f'<domain: "custom", opset_import: ["": {opset}, "custom": 1]> {text} '


def load_with_functions(body, *functions):
    model = parse_model_text(f"g (float[1, 2, 2] x) => (y) {{ {body} }} {''.join(functions)}")
    return pyconv.onnx.load(model)


LEAKY = define_function("Leaky <slope: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }")
NO_DEFAULT = define_function("Leaky <slope> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }")
OUTER = define_function("Outer <gain> (a) => (b) { b = custom.Leaky<slope: float = @gain>(a) }")
OUTER_DEFAULT = OUTER.replace("<gain>", "<gain: float = 0.125>")


@pytest.mark.parametrize(
    ("call", "functions", "slope"),
    [
        ("Leaky", [LEAKY], 0.25),
        ("Leaky<slope = 0.75>", [LEAKY], 0.75),
        ("Leaky<slope = 0.0>", [LEAKY], 0),
        ("Leaky", [NO_DEFAULT], 0.01),
        ("Outer", [LEAKY, OUTER], 0.25),
        ("Outer", [LEAKY, OUTER_DEFAULT], 0.125),
        ("Outer<gain = 0.75>", [LEAKY, OUTER_DEFAULT], 0.75),
    ],
)
def test_function_attribute_precedence(call, functions, slope):
    net = load_with_functions(f"y = custom.{call}(x)", *functions)
    np.testing.assert_allclose(net(X), np.where(X < 0, X * slope, X), rtol=1e-6)


def test_function_keeps_its_opset():
    old_softmax = define_function("Old (a) => (b) { c = Clip<max = 3.0>(a) b = Softmax<axis = 1>(c) }", opset=10)
    net = load_with_functions("s = custom.Old(x) y = Softmax<axis = 1>(s)", old_softmax)
    inner = np.exp(X.clip(max=3)) / np.exp(X.clip(max=3)).sum()
    np.testing.assert_allclose(net(X), np.exp(inner) / np.exp(inner).sum(1, keepdims=True), rtol=1e-6)


def test_function_values_are_local_to_each_call():
    function = define_function("Triple (a) => (b) { x = Add(a, a) b = Add(x, a) }")
    net = load_with_functions('"Triple/x" = custom.Triple(x) y = custom.Triple("Triple/x")', function)
    np.testing.assert_array_equal(net(X), 9 * X)


def test_function_with_omitted_and_forwarded_values():
    function = define_function("F (a, lower, upper) => (b, a, c) { b = Clip(a, lower, upper) c = Neg(b) }")
    body = "k = Constant<value_float = 1.0>() p, q = custom.F(x, k) r, , s = custom.F(q, , k) y = Sum(p, q, s)"
    np.testing.assert_array_equal(load_with_functions(body, function)(X), X.clip(min=1) + X - X.clip(max=1))


def test_function_overloads_are_distinct():
    functions = [define_function(f"F (a) => (b) {{ b = {op}(a) }}") for op in ("Neg", "Abs")]
    model = parse_model_text("g (float[1, 2, 2] x) => (y) { t = custom.F(x) y = custom.F(t) }" + "".join(functions))
    model.functions[1].overload = model.graph.node[0].overload = "absolute"
    np.testing.assert_array_equal(pyconv.onnx.load(model)(X), -np.abs(X))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (define_function("F (a) => (b) { b = custom.F(a) }"), "'F' is recursive"),
        (define_function("F () => (b) { b = Constant<value_int = 1>() }"), "has 1 inputs"),
        (define_function("F (a) => (b) { b = Relu(x) }"), "reads 'F/x'"),
        (define_function("F (a) => (b) { b = Relu(a) }", opset=6), "has opset 6"),
    ],
)
def test_invalid_function_is_rejected(function, message):
    with pytest.raises(ValueError, match=message):
        load_with_functions("y = custom.F(x)", function)


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (10, "Resize(x, s)"),
        (10, 'Resize<mode = "linear">(x, s)'),
        (13, "Resize(x, , s)"),
        (13, 'Resize<nearest_mode = "round_prefer_ceil">(x, , s)'),
        (13, 'Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(x, , s)'),
        (13, 'Resize<coordinate_transformation_mode = "align_corners", nearest_mode = "ceil">(x, , s)'),
        (19, 'Resize<coordinate_transformation_mode = "pytorch_half_pixel", mode = "cubic">(x, , s)'),
        (19, 'Resize<coordinate_transformation_mode = "half_pixel_symmetric", nearest_mode = "floor">(x, , s)'),
        (19, 'Resize<mode = "linear">(x, , s)'),
    ],
)
def test_resize_scales_match_onnx_runtime(opset, node):
    rng = np.random.default_rng(0)
    for _ in range(40):
        x = random_normal((1, 2, *rng.choice([10, 21, 30, 50, 100], 2)))
        scales = np.float32([1, 1, *rng.choice([0.3, 1 / 3, 0.53, 0.6, 0.7, 0.9, 1.1, 1.2, 1.3, 2, 2.1], 2)])
        model = parse_model_text(f"g (float[1, 2, h, w] x) => (float[1, 2, i, j] y) {{ y = {node} }}", opset, s=scales)
        np.testing.assert_allclose(
            pyconv.onnx.load(model)(x), run_onnx_runtime(model, x=x), atol=1e-4, err_msg=f"{x.shape} {scales}"
        )


def test_resize_10_rounds_each_axis_by_its_scale():
    net = pyconv.onnx.load(parse_model_text("g (float[5, 2] x, float[2] s) => (y) { y = Resize(x, s) }", 10))
    x = np.arange(10).reshape(5, 2)
    np.testing.assert_array_equal(net(x, [0.75, 1.5]), x[[0, 2, 3]][:, [0, 0, 1]])
    np.testing.assert_array_equal(net(x, [1.25, 0.5]), x[[0, 0, 1, 2, 3, 4]][:, [0]])


@pytest.mark.parametrize(("size", "scale", "expected"), [(100, 0.53, 52), (10, 0.7, 7), (30, 1.2, 36), (30, 1 / 3, 10)])
def test_resize_output_size_is_float32_product(size, scale, expected):
    model = parse_model_text("g (float[n] x) => (y) { y = Resize(x, , s) }", s=np.float32([scale]))
    assert pyconv.onnx.load(model)(np.zeros(size)).shape == (expected,)


def test_batch_stays_free_if_only_upgraded_nodes_reshape():
    text = "g (float[1, 2, 2] x) => (y) { u = Upsample<scales = [1.0, 1.0, 2.0]>(x) y = LogSoftmax(u) }"
    np.testing.assert_allclose(pyconv.onnx.load(parse_model_text(text, 7))(np.ones((5, 2, 2))), -np.log(8), rtol=1e-6)


def test_backend_overrides_initializers():
    text = "g (float[2] w, float[2] x, float[2] b) => (float[2] y) { n = Neg(w) p = Mul(x, n) y = Add(p, b) }"
    model = parse_model_text(text, w=np.float32([1, 2]), b=np.float32([10, 20]))
    prepared = backend.prepare(model)
    x, w, b = np.float32([[1, 1], [3, 4], [0, 0]])
    for inputs, expected in [
        ({"x": x, "w": w}, [7, 16]),
        ({"x": x}, [9, 18]),
        ({"b": b, "x": x}, [-1, -2]),
        ({"x": x, "w": -w}, [13, 24]),
        ([w, x, b], [-3, -4]),
        ([x], [9, 18]),
        (x, [9, 18]),
    ]:
        assert prepared.run(inputs).y.tolist() == expected
    assert pyconv.onnx.load(model)(x).tolist() == [9, 18]
    for inputs in ({"w": w}, {"x": x, "n": w}):
        with pytest.raises(ValueError, match="inputs has the keys"):
            prepared.run(inputs)


@pytest.mark.parametrize(("key", "dtype"), [("value_floats", np.float32), ("value_ints", np.int64)])
def test_empty_constant_keeps_its_dtype(key, dtype):
    node = onnx.helper.make_node("Constant", [], ["y"])
    attribute_type = getattr(onnx.AttributeProto, key.removeprefix("value_").upper())
    node.attribute.append(onnx.helper.make_attribute(key, [], attr_type=attribute_type))
    np.testing.assert_array_equal(backend.run_node(node, []).y, np.zeros(0, dtype), strict=True)


@pytest.mark.parametrize("data_type", ["BFLOAT16", "FLOAT8E4M3FN", "FLOAT8E5M2", "FLOAT4E2M1"])
def test_low_precision_weights_are_converted(data_type):
    dtype = onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, data_type))
    text = "g (float[2] x) => (y) { f = Cast<to = 1>(w) y = Mul(x, f) }"
    net = pyconv.onnx.load(parse_model_text(text, w=np.array([1.5, -4], dtype)))
    np.testing.assert_array_equal(net([2, 3]), np.float32([3, -12]), strict=True)


@pytest.mark.parametrize("data_type", [0, 99, onnx.TensorProto.COMPLEX64, onnx.TensorProto.INT4])
def test_unsupported_data_type_is_rejected(data_type):
    text = "g (float[2] x) => (y) { y = Mul(x, w) }"
    input_model = parse_model_text(text, w=np.ones(2, np.float32))
    input_model.graph.input[0].type.tensor_type.elem_type = data_type
    weight_model = parse_model_text(text, w=np.ones(0, np.float32))
    weight_model.graph.initializer[0].data_type = data_type
    for model, name in ((input_model, "'x'"), (weight_model, "'w'")):
        with pytest.raises(ValueError, match=name):
            pyconv.onnx.load(model)


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (9, "top, y = TopK<k = 2, axis = 1>(x)"),
        (11, "y = Hardmax<axis = 1>(x)"),
        (11, "y = ReduceSum<axes = [0, 2], keepdims = 0>(x)"),
        (13, "y = ReduceMax<axes = [2, 3]>(x)"),
        (9, "y = Scatter<axis = 1>(x, indices, updates)"),
        (7, "y = BatchNormalization<spatial = 0>(x, planes, planes, planes, planes)"),
        (18, "y = GroupNormalization<num_groups = 2>(x, pair, pair)"),
        (10, "y = RoiAlign<output_height = 2, output_width = 3, spatial_scale = 0.5>(x, rois, images)"),
        (16, "y = RoiAlign<output_height = 2, sampling_ratio = 3>(x, rois, images)"),
        (16, 'y = RoiAlign<output_width = 2, mode = "max">(x, rois, images)'),
        (16, 'y = GridSample<mode = "bicubic", padding_mode = "border">(x, grid)'),
        (16, 'y = GridSample<mode = "bilinear", padding_mode = "reflection", align_corners = 1>(x, grid)'),
        (20, 'y = GridSample<mode = "nearest", padding_mode = "reflection">(x, grid)'),
        (20, 'y = GridSample<mode = "cubic">(x, grid)'),
        (20, 'y = Gelu<approximate = "tanh">(x)'),
        (22, "y = Selu<gamma = 1.5>(x)"),
        (18, 'y = ScatterND<reduction = "max">(x, indices, element)'),
    ],
)
def test_operator_semantics_survive_upgrade_and_saving(tmp_path, opset, node):
    constants = {
        "indices": np.array([[[[1, 0, 1, 2]]]]),
        "updates": random_normal((1, 1, 1, 4)),
        "element": np.float32([[[9]]]),
        "planes": np.abs(random_normal((4, 3, 5))),
        "rois": np.float32([[0, 0, 4, 2], [-3, 0.7, 12, 5], [1, 1, 1, 1]]),
        "images": np.array([1, 0, 1]),
        "grid": 2 * random_normal((2, 6, 7, 2)),
        "pair": np.float32([2, -3]),
    }
    model = parse_model_text(f"g (float[2, 4, 3, 5] x) => (y) {{ {node} }}", opset, **constants)
    pyconv.onnx.load(model).save(tmp_path / "net.npz")
    net = pyconv.nn.load(tmp_path / "net.npz")
    assert_matches_onnx_runtime(model, random_normal((2, 4, 3, 5)), net=net)
