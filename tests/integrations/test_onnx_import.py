"""Importing ONNX models: PyTorch exports, old opsets, corrupt files and unsupported operators."""

import numpy as np
import pytest

from support import reference
from support.networks import assert_output_close
from support.paths import REPOSITORY_ROOT
from support.random_data import random_normal

onnx = pytest.importorskip("onnx")

from onnx import helper  # noqa: E402
from onnx.reference import ReferenceEvaluator  # noqa: E402

import pyconv.onnx  # noqa: E402
from pyconv.onnx import backend  # noqa: E402

from support.onnx_models import parse_model_text  # noqa: E402

EXPORT_CASES = {
    "resnet": lambda networks: networks.resnet((1, 1), 4),
    "mobilenet-v2": lambda networks: networks.small_mobilenet_v2(),
    "u-net, transposed and padded": lambda networks: networks.UNet(upsampling="transposed", alignment="pad"),
    "u-net, bilinear and cropped": lambda networks: networks.UNet(upsampling="bilinear", alignment="crop"),
    "u-net, nearest and resized": lambda networks: networks.UNet(upsampling="nearest", alignment="resize"),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
@pytest.mark.parametrize("name", EXPORT_CASES)
def test_pytorch_export_with_symbolic_sizes(tmp_path, name, dynamo):
    torch = pytest.importorskip("torch")
    if dynamo:
        pytest.importorskip("onnxscript")
    from support import torch_networks

    torch_model = torch_networks.randomize_weights(EXPORT_CASES[name](torch_networks))
    path = tmp_path / "model.onnx"
    axes = {0: "batch", 2: "height", 3: "width"}
    options = {"dynamic_shapes": (axes,), "verbose": False} if dynamo else {"dynamic_axes": {"x": axes}}
    torch.onnx.export(torch_model, (torch.zeros(2, 3, 35, 38),), path, input_names=["x"], dynamo=dynamo, **options)
    assert (tmp_path / "model.onnx.data").exists() == dynamo
    net = pyconv.onnx.load(path)
    net.save(tmp_path / "model.npz")
    reloaded = pyconv.nn.load(tmp_path / "model.npz")
    for shape in ((2, 3, 35, 38), (1, 3, 32, 32), (3, 3, 47, 29)):
        x = random_normal(shape)
        assert_output_close(net(x), torch_networks.run_model(torch_model, x))
        np.testing.assert_array_equal(reloaded(x), net(x))


CONV_MODEL = "g (float[1, 3, 6, 6] x) => (float[1, 8, 4, 4] y) { c = Conv(x, w) y = Relu(c) }"
W = random_normal((8, 3, 3, 3))
X = random_normal((1, 3, 6, 6))
Y = reference.conv(X, W, activation="relu")


def test_external_data_is_loaded_or_reported_missing(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(
        parse_model_text(CONV_MODEL, w=W), path, save_as_external_data=True, location="weights.bin", size_threshold=0
    )
    assert_output_close(pyconv.onnx.load(path)(X), Y)
    with pytest.raises(ValueError, match="external data of 'w' is not loaded"):
        pyconv.onnx.load(onnx.load(path, load_external_data=False))
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(ValueError, match=r"weights\.bin"):
        pyconv.onnx.load(path)


def test_corrupt_file_is_rejected(tmp_path):
    path = tmp_path / "model.onnx"
    data = parse_model_text(CONV_MODEL, w=W).SerializeToString()
    for corrupted in (b"", b"some text", data[: len(data) // 2]):
        path.write_bytes(corrupted)
        with pytest.raises(ValueError, match=r"model\.onnx is damaged, or is not an ONNX model"):
            pyconv.onnx.load(path)


@pytest.mark.parametrize(
    ("text", "opset", "message"),
    [
        (
            "g (float[2] x) => (y) { a = Tan(x) b = custom.Relu(a) y = Unknown(b) }",
            22,
            "support: Unknown, custom.Relu$",
        ),
        (
            "g (bool x) => (y) { y = If<then_branch = a() => (u) {u = custom.Op(x)}, else_branch = b() => (x) {}>(x) }",
            22,
            "support: custom.Op$",
        ),
        ("g (float[2] x) => (y) { y = Relu(x) }", 6, "has opset 6"),
        ("g (float[2] x) => (y) { y = Cast<to = 99>(x) }", 22, "Cast has to=99, expected"),
        ("g (float[2] x) => (y) { y = Relu<slope = 1>(x) }", 22, "unsupported attribute 'slope'"),
        ("g (float[2] x) => (y) { y = Einsum(x) }", 22, "Einsum node 'y': Attribute 'equation' is expected"),
        ("g (bool x) => (y) { y = If(x) }", 22, "If node 'y' needs the subgraphs"),
    ],
)
def test_unsupported_model_is_rejected_at_load(text, opset, message):
    with pytest.raises(ValueError, match=message):
        pyconv.onnx.load(parse_model_text(text, opset))
    assert not backend.is_compatible(parse_model_text(text, opset))


def test_fixed_sizes_are_enforced_except_independent_batch():
    net = pyconv.onnx.load(parse_model_text(CONV_MODEL, w=W))
    batch = random_normal((4, 3, 6, 6))
    assert_output_close(net(batch), reference.conv(batch, W, activation="relu"))
    with pytest.raises(ValueError, match=r"'x' must have shape \(any, 3, 6, 6\), but has \(1, 3, 7, 7\)"):
        net(random_normal((1, 3, 7, 7)))
    net = pyconv.onnx.load(
        parse_model_text("g (float[1, 3, 6, 6] x) => (y) { y = Reshape(x, s) }", s=np.array([1, -1]))
    )
    with pytest.raises(ValueError, match=r"must have shape \(1, 3, 6, 6\)"):
        net(batch)


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ("Clip<max = 0.5>(x)", np.minimum(X, 0.5)),
        (
            "Pad<pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 3.0>(x)",
            np.pad(X, [(0, 0), (0, 0), (1, 0), (0, 2)], constant_values=3),
        ),
        ("Slice<starts = [1], ends = [4], axes = [3]>(x)", X[..., 1:4]),
        ("Squeeze<axes = [0]>(x)", X[0]),
        ("Unsqueeze<axes = [1]>(x)", X[:, None]),
        ("ReduceMean<axes = [2, 3], keepdims = 0>(x)", X.mean((2, 3))),
        ("Softmax<axis = 2>(x)", np.exp(X) / np.exp(X).sum((2, 3), keepdims=True)),
        ("Upsample<scales = [1.0, 1.0, 2.0, 3.0]>(x)", X.repeat(2, 2).repeat(3, 3)),
        ("Dropout<ratio = 0.5>(x)", X),
    ],
    ids=lambda value: value.partition("<")[0] if isinstance(value, str) else "",
)
def test_old_opsets_keep_their_semantics(node, expected):
    assert_output_close(
        pyconv.onnx.load(parse_model_text(f"g (float[1, 3, 6, 6] x) => (y) {{ y = {node} }}", 7))(X), expected, 1e-6
    )


@pytest.mark.parametrize(("dtype", "name", "tolerance"), [("float64", "double", 1e-12), ("float16", "float16", 2e-3)])
def test_float_dtype_is_preserved(dtype, name, tolerance):
    x = X.astype(dtype)
    w = W.astype(dtype)
    y = pyconv.onnx.load(parse_model_text(CONV_MODEL.replace("float", name), w=w))(x)
    assert y.dtype == dtype
    assert_output_close(y, reference.conv(x, w, activation="relu"), tolerance)


def test_shape_input_may_change_between_calls():
    net = pyconv.onnx.load(parse_model_text("g (float[6] x, int64[2] s) => (y, z) { y = Reshape(x, s) z = Neg(y) }"))
    for shape in ((2, 3), (3, 2), (2, 3)):
        y, z = net(np.arange(6), shape)
        np.testing.assert_array_equal([y, -z], [np.arange(6).reshape(shape)] * 2)
    with pytest.raises(TypeError, match="'s' must be int64, but is float64"):
        net(np.arange(6), (2.5, 3))


def test_shape_dependent_weights_are_not_cached():
    text = "g (float[n, 3, 6, 6] x) => (y) { s = Shape<end = 1>(x) f = Cast<to = 1>(s) v = Mul(w, f) y = Conv(x, v) }"
    net = pyconv.onnx.load(parse_model_text(text, w=W))
    for x in (X, random_normal((2, 3, 6, 6))):
        assert_output_close(net(x), reference.conv(x, W * len(x)))


def test_backend_interface():
    model = parse_model_text(CONV_MODEL, w=W)
    node = helper.make_node("Conv", ["x", "w", ""], ["y"])
    assert backend.is_compatible(model)
    for inputs in (X, [X], {"x": X}):
        assert_output_close(backend.prepare(model).run(inputs)["y"], Y)
    assert_output_close(backend.run_model(model, [X])[0], Y)
    assert_output_close(backend.run_node(node, [X, W])[0], reference.conv(X, W))
    assert_output_close(backend.run_node(helper.make_node("Softmax", ["x"], ["y"]), X, opset_version=11).y.sum(), 1)
    assert [backend.supports_device(device) for device in ("CPU", "CPU:0", "CUDA")] == [True, True, False]
    with pytest.raises(ValueError, match="device is 'CUDA'"):
        backend.prepare(model, "CUDA")
    with pytest.raises(ValueError, match=r"keys \['z'\], expected \['x'\]"):
        backend.run_model(model, {"z": X})


def test_reference_evaluator_uses_pyconv_operators():
    text = """g (float[1, 3, 6, 6] x) => (y, i, a, b, c) {
        s = Sin(x)
        u = Conv<pads = [1, 1, 1, 1]>(s, w)
        t = ConvTranspose<strides = [2, 2]>(u, w)
        l = LpPool<kernel_shape = [2, 2]>(t)
        m = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(l)
        y = MaxPool<kernel_shape = [2, 2]>(m)
        i = LRN<size = 3>(m)
        a = GlobalAveragePool(m)
        b = GlobalMaxPool(m)
        c = GlobalLpPool(m)
    }"""
    model = parse_model_text(text, w=W)
    evaluator = ReferenceEvaluator(model, new_ops=pyconv.onnx.reference_ops)
    assert {type(op) for op in evaluator.rt_nodes_[1:]} == set(pyconv.onnx.reference_ops)
    expected_outputs = ReferenceEvaluator(model).run(None, {"x": X})
    for actual, expected in zip(evaluator.run(None, {"x": X}), expected_outputs, strict=True):
        assert_output_close(actual, expected)


def test_manual_lists_every_operator():
    manual = (REPOSITORY_ROOT / "docs" / "onnx.md").read_text("utf-8")
    assert [name for name in pyconv.onnx.OPERATORS if f"`{name}`" not in manual] == []
