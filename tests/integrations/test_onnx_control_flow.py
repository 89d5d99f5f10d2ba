"""ONNX control flow: If, Loop, Scan and SequenceMap, with subgraphs that capture outer values."""

import pickle

import numpy as np
import pytest

from pyconv._diagnostics import list_methods, record_paths

from support.networks import assert_output_close
from support.random_data import random_normal

onnx = pytest.importorskip("onnx")

import pyconv.onnx  # noqa: E402

from support.onnx_models import assert_matches_onnx_runtime, parse_model_text  # noqa: E402

X = random_normal((1, 8, 5, 5))
W = random_normal((8, 8, 3, 3)) / 8
BRANCHES = """g (float[1, 8, 5, 5] x, bool flag, bool inner_flag) => (float[] y) {
    weight = Neg(w)
    outer = Tanh(x)
    y = If(flag) <
        then_branch = a () => (float[] r) { c = Conv(outer, weight) r = Relu(c) },
        else_branch = b () => (float[] r) <float[1] two = {2}> {
            r = If(inner_flag) <
                then_branch = c () => (float[] s) { s = Mul(outer, two) },
                else_branch = d () => (float[] s) { s = Identity(x) }
            >
        }
    >
}"""


def test_nested_if_captures_outer_values():
    model = parse_model_text(BRANCHES, w=W)
    net = pickle.loads(pickle.dumps(pyconv.onnx.load(model)))
    for flags in ((True, True), (False, True), (False, False)):
        assert_matches_onnx_runtime(model, X, *map(np.array, flags), net=net)


def test_branch_runs_on_pyconv_kernels():
    net = pyconv.onnx.load(parse_model_text(BRANCHES, w=W))
    with record_paths() as paths:
        net(X, True, True)
    assert paths & set(list_methods("forward"))


def test_summary_and_save_name_control_flow(tmp_path):
    net = pyconv.onnx.load(parse_model_text(BRANCHES, w=W))
    assert "If (control flow)" in net.summary()
    assert net.parameter_count == W.size + 1
    with pytest.raises(ValueError, match="no native operator: If node 'y'"):
        net.save(tmp_path / "net.npz")


@pytest.mark.parametrize("operands", ["count, go", 'count, ""', '"", go'])
@pytest.mark.parametrize("count", [0, 2, 3])
def test_loop(operands, count):
    text = f"""g (float[1, 8, 5, 5] x, int64 count, bool go) => (y, history) <int64 limit = {{2}}> {{
        y, history = Loop({operands}, x) <
            body = b (int64 i, bool c, float[1, 8, 5, 5] state) => (bool again, float[] next, float[1, 8, 1, 1] mean) {{
                again = Less(i, limit)
                convolved = Conv<pads = [1, 1, 1, 1]>(state, w)
                next = Add(convolved, x)
                mean = GlobalAveragePool(next)
            }}
        >
    }}"""
    assert_matches_onnx_runtime(parse_model_text(text, w=W), X, np.array(count), np.array(count > 0))


def test_loop_state_changes_shape():
    text = """g (float[6] x, int64 count) => (y) <int64[1] axis = {0}> {
        y = Loop(count, "", x) <
            body = b (int64 i, bool c, float[] state) => (bool again, float[] next) {
                again = Identity(c)
                end = Unsqueeze(i, axis)
                head = Slice(x, axis, end)
                next = Concat<axis = 0>(state, head)
            }
        >
    }"""
    assert_matches_onnx_runtime(parse_model_text(text), random_normal((6,)), np.array(4))


SCAN_BODY = """body = b (float[2] sum, float[2] item) => (float[2] next, float[2] out) {
    next = Add(sum, item) out = Mul(next, w)
}"""


def test_scan_with_axes_and_directions():
    text = f"""g (float[2] s, float[2, 5] x) => (y, z) {{
        y, z = Scan(s, x) <
            num_scan_inputs = 1, scan_input_axes = [-1], scan_input_directions = [1], scan_output_axes = [1],
            scan_output_directions = [1], {SCAN_BODY}
        >
    }}"""
    model = parse_model_text(text, w=np.float32([2, 3]))
    assert_matches_onnx_runtime(model, random_normal((2,)), random_normal((2, 5)))


def test_scan_of_opset_8_has_a_batch_axis_and_lengths():
    text = f"""g (int64[3] lengths, float[3, 2] s, float[3, 4, 2] x) => (y, z) {{
        y, z = Scan(lengths, s, x) <num_scan_inputs = 1, directions = [1], {SCAN_BODY}>
    }}"""
    model = parse_model_text(text, 8, w=np.float32([2, 3]))
    assert_matches_onnx_runtime(model, np.array([4, 1, 3]), random_normal((3, 2)), random_normal((3, 4, 2)))


def test_functions_and_subgraphs_nest():
    text = """g (float[2] x, bool flag) => (y) {
        r = custom.Choose<slope = 0.5>(x, flag)
        y = custom.Choose<slope = 0.25>(r, flag)
    }
    <domain: "custom", opset_import: ["": 22, "custom": 1]>
    Choose<slope>(a, c) => (b) {
        b = If(c) <
            then_branch = t () => (r) { r = LeakyRelu<alpha: float = @slope>(a) },
            else_branch = e () => (r) { r = custom.Double(a) }
        >
    }
    <domain: "custom", opset_import: ["": 22]>
    Double(a) => (b) { b = Add(a, a) }"""
    net = pyconv.onnx.load(parse_model_text(text))
    assert net([-8, 1], True).tolist() == [-1, 1]
    assert net([-8, 1], False).tolist() == [-32, 4]


def test_subgraph_weights_may_be_external(tmp_path):
    model = parse_model_text(BRANCHES, w=W)
    branch = model.graph.node[-1].attribute[0].g
    branch.initializer.append(onnx.numpy_helper.from_array(W, "local"))
    branch.node[0].input[1] = "local"
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    net = pyconv.onnx.load(tmp_path / "model.onnx")
    assert_output_close(net(X, True, True), pyconv.conv2d(np.tanh(X), W, activation="relu"))


def test_backend_overrides_a_captured_initializer():
    model = parse_model_text(BRANCHES.replace("bool flag", "float[8, 8, 3, 3] w, bool flag"), w=W)
    (y,) = pyconv.onnx.backend.prepare(model).run({"x": X, "w": -W, "flag": True, "inner_flag": True})
    assert_output_close(y, pyconv.conv2d(np.tanh(X), W, activation="relu"))


def test_errors_name_the_cause():
    with pytest.raises(ValueError, match="If node 'y' reads 'missing'"):
        pyconv.onnx.load(parse_model_text(BRANCHES.replace("Identity(x)", "Identity(missing)"), w=W))
    net = pyconv.onnx.load(parse_model_text(BRANCHES, w=W[:, :4]))
    with pytest.raises(ValueError, match="If node 'y': Conv node 'c': the weight expects 4 input channels"):
        net(X, True, True)
