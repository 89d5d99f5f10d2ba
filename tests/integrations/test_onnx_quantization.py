"""Quantized ONNX models, and the fused operators of ONNX Runtime."""

import numpy as np
import pytest

from support.random_data import random_normal

onnx = pytest.importorskip("onnx")

import pyconv.onnx  # noqa: E402

from support.onnx_models import assert_matches_onnx_runtime, get_fallback_operators, parse_model_text  # noqa: E402

X = random_normal((2, 3, 8, 8))
W = random_normal((8, 3, 3, 3))
# The average has an odd number of taps, so that it is never exactly halfway between two quantization levels.
CLASSIFIER = """g (float[2, 3, 8, 8] x) => (float[2, 5] y) {
    a = Conv<pads = [1, 1, 1, 1]>(x, w, b)
    relu = Relu(a)
    depthwise = Conv<group = 8, pads = [1, 1, 1, 1]>(relu, d)
    gate = Sigmoid(depthwise)
    gated = Mul(depthwise, gate)
    sum = Add(gated, relu)
    leaky = LeakyRelu<alpha = 0.1>(depthwise)
    both = Concat<axis = 1>(sum, leaky)
    small = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(both)
    smooth = AveragePool<kernel_shape = [3, 3]>(small)
    mean = GlobalAveragePool(smooth)
    flat = Flatten(mean)
    hidden = MatMul(flat, m)
    y = Gemm<transB = 1>(hidden, g, c)
}"""


def save_classifier(path):
    shapes = {"w": W.shape, "b": (8,), "d": (8, 1, 3, 3), "m": (16, 12), "g": (5, 12), "c": (5,)}
    weights = {name: random_normal(shape) / 3 for name, shape in shapes.items()}
    model = parse_model_text(CLASSIFIER, 21, **weights)
    del model.opset_import[1:]
    onnx.save(model, path)


@pytest.mark.parametrize("per_channel", [False, True], ids=["per tensor", "per channel"])
@pytest.mark.parametrize("format_name", ["QDQ", "QOperator"])
def test_statically_quantized_model(tmp_path, format_name, per_channel):
    quantization = pytest.importorskip("onnxruntime.quantization")

    class Reader(quantization.CalibrationDataReader):
        def __init__(self):
            self.batches = iter([{"x": X}])

        def get_next(self):
            return next(self.batches, None)

    save_classifier(tmp_path / "float.onnx")
    quantization.quantize_static(
        tmp_path / "float.onnx",
        tmp_path / "quantized.onnx",
        Reader(),
        quant_format=quantization.QuantFormat[format_name],
        per_channel=per_channel,
        activation_type=quantization.QuantType.QUInt8,
        reduce_range=True,  # Without VNNI, ONNX Runtime's kernels saturate on 8-bit weights.
    )
    model = onnx.load(tmp_path / "quantized.onnx")
    assert ("QLinearConv" in {node.op_type for node in model.graph.node}) == (format_name == "QOperator")
    pyconv.onnx.load(model).save(tmp_path / "net.npz")
    net = pyconv.nn.load(tmp_path / "net.npz")
    layers = [node for node in net.graph.nodes if node.op in ("Conv", "Gemm", "MatMul")]
    assert [node.inputs[1] in net.graph.constants for node in layers] == [True] * 4
    # A value that is almost halfway between two of the 256 levels may round to either.
    assert_matches_onnx_runtime(model, X, net=net, tolerance=2 / 255)


def test_dynamically_quantized_model(tmp_path):
    quantization = pytest.importorskip("onnxruntime.quantization")
    save_classifier(tmp_path / "float.onnx")
    quantization.quantize_dynamic(
        tmp_path / "float.onnx", tmp_path / "quantized.onnx", weight_type=quantization.QuantType.QUInt8
    )
    net = assert_matches_onnx_runtime(onnx.load(tmp_path / "quantized.onnx"), X)
    assert set(get_fallback_operators(net)) == {"DynamicQuantizeLinear"}


@pytest.mark.parametrize(
    "node",
    [
        "QLinearSoftmax<axis = 1, opset = 11>(x, s, z, t, z)",
        "QLinearSoftmax<axis = 1, opset = 13>(x, s, z, t, z)",
        "QLinearWhere(mask, x, s, z, x, t, z, s, z)",
        "QLinearAdd(x, s, z, x, t, z, s)",
        "QGemm<alpha = 0.5, transA = 1>(matrix, s, z, matrix, t, z, bias)",
    ],
)
def test_quantized_operator(node):
    x = np.random.default_rng(0).integers(-9, 9, (2, 3, 4), np.int8)
    constants = {
        "s": np.float32(0.23),
        "t": np.float32(1 / 256),
        "z": np.int8(-3),
        "mask": x > 0,
        "bias": np.int32([9] * 4),
    }
    text = f"g (int8[2, 3, 4] x) => (y) {{ matrix = Flatten<axis = 2>(x) y = com.microsoft.{node} }}"
    assert_matches_onnx_runtime(parse_model_text(text, **{key: np.array(value) for key, value in constants.items()}), x)


def test_blocked_int4_weights_fold():
    int4 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)
    levels = np.random.default_rng(0).integers(-8, 8, (32, 4)).astype(int4)
    text = "g (float[2, 32] x) => (y) { w = DequantizeLinear<axis = 0, block_size = 16>(q, s) y = MatMul(x, w) }"
    model = parse_model_text(text, 21, q=levels, s=random_normal((2, 4)))
    net = assert_matches_onnx_runtime(model, random_normal((2, 32)))
    assert [node.op for node in net.graph.nodes] == ["MatMul"]


def test_quantization_saturates_and_rejects_mismatched_scales():
    text = "g (float[m, n] x) => (y) { y = QuantizeLinear(x, s, z) }"
    net = pyconv.onnx.load(parse_model_text(text, s=np.float32([1, 2]), z=np.int8([0, 1])))
    assert net([[np.inf, -1e30], [2.5, 3]]).tolist() == [[127, -128], [2, 3]]
    with pytest.raises(ValueError, match="has 2 values, expected 1 on axis 1"):
        net([[1]])


@pytest.mark.parametrize("operands", ["x, w", "x, w, b, z"])
@pytest.mark.parametrize(
    "activation",
    [
        '"Relu"',
        '"Tanh"',
        '"Sigmoid"',
        '"LeakyRelu", activation_params = [0.2]',
        '"Clip", activation_params = [-1.0, 2.0]',
        '"HardSigmoid", activation_params = [0.1, 0.4]',
    ],
)
def test_fused_conv(activation, operands):
    text = f"""g (float[2, 3, 8, 8] x, float[2, 8, 3, 3] z) => (y) {{
        y = com.microsoft.FusedConv<strides = [2, 2], activation = {activation}>({operands})
    }}"""
    model = parse_model_text(text, w=W, b=random_normal((8,)))
    net = assert_matches_onnx_runtime(model, X, random_normal((2, 8, 3, 3)))
    assert get_fallback_operators(net) == []


@pytest.mark.parametrize(
    "node", ['FusedGemm<transB = 1, activation = "LeakyRelu", activation_alpha = 0.3>(x, x)', "Gelu(x)", "QuickGelu(x)"]
)
def test_other_fused_operators(node):
    model = parse_model_text(f"g (float[3, 4] x) => (y) {{ y = com.microsoft.{node} }}")
    assert_matches_onnx_runtime(model, random_normal((3, 4)))


def test_unknown_fused_activation_is_rejected():
    text = 'g (float[2, 3, 8, 8] x) => (y) { y = com.microsoft.FusedConv<activation = "Cube">(x, w) }'
    with pytest.raises(ValueError, match=r"FusedConv node 'y'.*activation is 'Cube'"):
        pyconv.onnx.load(parse_model_text(text, w=W))
