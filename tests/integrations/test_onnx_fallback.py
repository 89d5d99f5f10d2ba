"""Nodes that run between the compiled segments: operators of `onnx.reference`, and data-dependent shapes."""

import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from pyconv.nn._compiler.program import Program

from support.networks import assert_output_close
from support.random_data import random_normal

onnx = pytest.importorskip("onnx")

import pyconv.onnx  # noqa: E402

from support.onnx_models import assert_matches_onnx_runtime, get_fallback_operators, parse_model_text  # noqa: E402

X = random_normal((2, 3, 6, 6))
W = random_normal((8, 3, 3, 3))
V = random_normal((4, 8, 1, 1))
CONV_ASINH_CONV = """g (float[n, 3, 6, 6] x) => (y) {
    c = Conv(x, w)
    t = Asinh(c)
    d = Conv(t, v)
    y = Relu(d)
}"""
# Convolves the images whose score is positive.
SELECTION = """g (float[n, 3, h, 6] x, float[n] scores) => (y) <float zero = {0}, int64[1] flat = {-1}> {
    c = Conv(x, w)
    mask = Greater(scores, zero)
    nonzero = NonZero(mask)
    indices = Reshape(nonzero, flat)
    selected = Gather(c, indices)
    y = Conv(selected, v)
}"""


def test_convolutions_around_a_reference_node_are_compiled():
    net = assert_matches_onnx_runtime(parse_model_text(CONV_ASINH_CONV, w=W, v=V), X)
    steps = [step for step in net.profile(X, runs=1).steps if step.operators]
    assert [step.operators for step in steps] == [("Conv",), ("Asinh",), ("Conv", "Relu")]
    assert [step.method is not None for step in steps] == [True, False, True]
    with pytest.raises(ValueError, match=r"'x' must have shape \(any, 3, 6, 6\)"):
        net(X[..., 1:])


def test_summary_marks_reference_nodes_and_unknown_shapes():
    def get_rows(text, *shapes):
        summary = pyconv.onnx.load(parse_model_text(text, w=W, v=V)).summary(*shapes)
        return [" ".join(line.split()) for line in summary.splitlines()]

    rows = get_rows(CONV_ASINH_CONV)
    assert "t Asinh (onnx.reference) (1, 8, 4, 4)" in rows
    assert "d Conv (1, 4, 4, 4) 32 512" in rows
    rows = get_rows(SELECTION, X.shape, (2,))
    assert "nonzero NonZero (onnx.reference) ?" in rows
    assert "y Conv ? 32" in rows


def test_save_names_the_reference_nodes_and_pickle_works(tmp_path):
    net = pyconv.onnx.load(parse_model_text(CONV_ASINH_CONV, w=W, v=V))
    with pytest.raises(ValueError, match="no native operator: Asinh node 't'"):
        net.save(tmp_path / "net.npz")
    assert list(tmp_path.iterdir()) == []
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(net))(X), net(X))


def test_constant_reference_nodes_fold_unless_random():
    text = """g (float[n, 3, 6, 6] x) => (y, noise) <int64 index = {0}> {
        sequence = SequenceConstruct(w, w)
        item = SequenceAt(sequence, index)
        weight = Asinh(item)
        y = Conv(x, weight)
        noise = RandomNormal<shape = [4]>()
    }"""
    net = pyconv.onnx.load(parse_model_text(text, w=W))
    assert [node.op for node in net.graph.nodes] == ["Conv", "RandomNormal"]
    assert_output_close(net(X)[0], pyconv.conv2d(X, np.arcsinh(W)))
    assert not np.array_equal(net(X)[1], net(X)[1])


def test_program_caches_stay_bounded_when_shapes_depend_on_data():
    def count_programs():
        gc.collect()
        return sum(isinstance(item, Program) for item in gc.get_objects())

    x = random_normal((40, 3, 3, 6))
    net = pyconv.onnx.load(parse_model_text(SELECTION, w=W, v=V))
    expected = pyconv.conv2d(pyconv.conv2d(x, W), V)
    initial_count = count_programs()
    with ThreadPoolExecutor(3) as pool:
        outputs = pool.map(lambda count: net(x, count - np.arange(40.0)), range(40))
        for count, y in enumerate(outputs):
            assert_output_close(y, expected[:count])
    assert count_programs() - initial_count == 1 + 16


def test_operands_computed_from_data_determine_shapes(tmp_path):
    text = """g (float[n] x) => (top, indices, rows, head)
    <float zero = {0}, int64[1] start = {0}, int64[1] rest = {-1}> {
        size = Shape(x)
        mask = Greater(x, zero)
        ones = Cast<to = 7>(mask)
        k = ReduceSum(ones)
        top, indices = TopK(x, k)
        head = Slice(x, start, k)
        shape = Concat<axis = 0>(size, rest)
        total = ReduceSum(top)
        scaled = Mul(x, total)
        rows = Reshape(scaled, shape)
    }"""
    model = parse_model_text(text)
    pyconv.onnx.load(model).save(tmp_path / "net.npz")
    net = pyconv.nn.load(tmp_path / "net.npz")
    for values in ([1, -2, 3, 3], [-1, 2, -3, -4], [5, 6]):
        assert_matches_onnx_runtime(model, np.float32(values), net=net)
    x = np.float32([1, 2])
    assert not np.shares_memory(net(x)[-1], x)


def test_reference_error_names_the_node():
    net = pyconv.onnx.load(parse_model_text("g (float[m, n] x) => (y) { y = Det(x) }"))
    with pytest.raises(ValueError, match="Det node 'y'"):
        net(np.ones((2, 3)))


def test_first_output_may_be_omitted():
    model = parse_model_text(
        "g (float[5, 2, 3] x) => (y) { all, h = GRU<hidden_size = 4>(x, w, r) y = Relu(h) }",
        w=random_normal((1, 12, 3)),
        r=random_normal((1, 12, 4)),
    )
    model.graph.node[0].output[0] = ""
    assert assert_matches_onnx_runtime(model, random_normal((5, 2, 3))).parameter_count == 84


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("RNN", 'activations = ["Relu", "ScaledTanh"], activation_alpha = [2.0], activation_beta = [0.5]'),
        ("GRU", "clip = 0.7"),
        ("GRU", "linear_before_reset = 1"),
        (
            "GRU",
            'activations = ["HardSigmoid", "Elu", "Sigmoid", "Softsign"], '
            "activation_alpha = [0.3, 2.0], activation_beta = [0.4]",
        ),
        ("LSTM", "clip = 0.7"),
        ("LSTM", "input_forget = 1"),
    ],
)
def test_recurrent_operator_with_sequence_lengths(op, attributes):
    row_count = 4 * {"RNN": 1, "GRU": 3, "LSTM": 4}[op]
    shapes = {"w": (2, row_count, 3), "r": (2, row_count, 4), "b": (2, 2 * row_count), "h": (2, 2, 4), "p": (2, 12)}
    outputs, operands = ("y, last, memory", "h, h, p") if op == "LSTM" else ("y, last", "h")
    text = f"""g (float[5, 2, 3] x, int32[2] lengths) => ({outputs}) {{
        {outputs} = {op}<hidden_size = 4, direction = "bidirectional", {attributes}>(x, w, r, b, lengths, {operands})
    }}"""
    model = parse_model_text(text, 21, **{name: random_normal(shape) for name, shape in shapes.items()})
    assert_matches_onnx_runtime(model, random_normal((5, 2, 3)), np.int32([5, 3]))


@pytest.mark.parametrize("operands", ["count", "count, iou, score"])
@pytest.mark.parametrize("is_centered", [0, 1])
def test_non_max_suppression(operands, is_centered):
    text = f"""g (float[2, 300, 4] boxes, float[2, 3, 300] scores) => (y)
    <int64[1] count = {{40}}, float[1] iou = {{0.3}}, float[1] score = {{0.5}}> {{
        y = NonMaxSuppression<center_point_box = {is_centered}>(boxes, scores, {operands})
    }}"""
    tied_scores = random_normal((2, 3, 300)).round(1)
    assert_matches_onnx_runtime(parse_model_text(text), np.abs(random_normal((2, 300, 4))), tied_scores)


def test_one_hot_with_vector_depth():
    text = "g (int64[2, 2] x) => (y) { y = OneHot<axis = 1>(x, depth, values) }"
    model = parse_model_text(text, depth=np.array([3]), values=np.float32([2, 5]))
    assert_matches_onnx_runtime(model, np.array([[0, -1], [7, 1]]))


def test_tensors_from_a_sequence_are_native_again():
    text = """g (seq(float[2, 3, 6, 6]) images) => (y, same) <int64 index = {1}> {
        same = Identity(images)
        x = SequenceAt(same, index)
        y = Conv(x, w)
    }"""
    images = [X, -X]
    net = assert_matches_onnx_runtime(parse_model_text(text, w=W), images)
    assert get_fallback_operators(net) == ["Identity", "SequenceAt"]
    assert not np.shares_memory(net(images)[1][0], X)


def test_strings_run_through_the_reference():
    text = """g (string[n] x) => (y, mask) {
        word = Constant<value_string = "b">()
        mask = Equal(x, word)
        codes = ai.onnx.ml.CategoryMapper<cats_strings = ["a", "b"], cats_int64s = [3, 4]>(x)
        next = Neg(codes)
        y = ai.onnx.ml.CategoryMapper<cats_strings = ["c"], cats_int64s = [-4], default_string = "none">(next)
    }"""
    net = assert_matches_onnx_runtime(parse_model_text(text), np.array(["a", "b", "z"], object))
    assert get_fallback_operators(net) == ["Equal", *["ai.onnx.ml.CategoryMapper"] * 2]
    assert net(["b"])[0].tolist() == ["c"]


def test_bfloat16_runs_through_the_reference():
    bfloat16 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
    text = "g (bfloat16[2] x) => (y, z) { y = Mul(x, w) f = Cast<to = 1>(y) z = Neg(f) }"
    net = pyconv.onnx.load(parse_model_text(text, w=np.array([1.5, 3], bfloat16)))
    y, z = net([2, 87])
    assert get_fallback_operators(net) == ["Mul", "Cast"]
    assert y.dtype == bfloat16
    assert z.tolist() == [-3, -260]  # 261 has no bfloat16.


def test_convolution_with_four_spatial_axes():
    x = random_normal((1, 2, 3, 3, 3, 3))
    w = random_normal((4, 2, 3, 3, 3, 3))
    net = pyconv.onnx.load(parse_model_text("g (float[1, 2, 3, 3, 3, 3] x) => (y) { y = Conv(x, w) }", w=w))
    assert_output_close(net(x).ravel(), w.reshape(4, -1) @ x.ravel())


def test_classifier_with_zip_map():
    text = """g (float[n, 2] x) => (label, probabilities) {
        scaled = ai.onnx.ml.Scaler<offset = [1.0, 2.0], scale = [0.5, 2.0]>(x)
        found, scores = ai.onnx.ml.LinearClassifier<
            classlabels_strings = ["a", "b"], coefficients = [1.0, 0.0, 0.0, 1.0], intercepts = [0.0, 0.5]
        >(scaled)
        label = Identity(found)
        probabilities = ai.onnx.ml.ZipMap<classlabels_strings = ["a", "b"]>(scores)
    }"""
    assert_matches_onnx_runtime(parse_model_text(text), np.float32([[9, 1], [0, 4]]))


@pytest.mark.parametrize("attributes", ['cast_to = "TO_INT64"', 'map_form = "SPARSE", max_map = 5'])
def test_cast_map(attributes):
    text = f"g (map(int64, float) x) => (y) {{ y = ai.onnx.ml.CastMap<{attributes}>(x) }}"
    assert_matches_onnx_runtime(parse_model_text(text), {3: 1.5, 1: -2.0})


def test_max_roi_pool():
    text = "g (float[2, 3, 6, 6] x) => (y) { y = MaxRoiPool<pooled_shape = [2, 3], spatial_scale = 0.5>(x, rois) }"
    rois = np.float32([[0, 0, 0, 11, 11], [1, 3, 1, 9, 6], [1, -4, 8, 3, 30], [0, 5, 5, 4, 4]])
    assert_matches_onnx_runtime(parse_model_text(text, 21, rois=rois), X)


def test_multinomial_samples_its_distribution():
    text = "g (float[1, 3] x) => (y) { y = Multinomial<sample_size = 4000, seed = 1.0>(x) }"
    samples = pyconv.onnx.load(parse_model_text(text))(np.log([[1, 2, 7]]))
    assert samples.dtype == np.int32
    np.testing.assert_allclose(np.bincount(samples[0]) / 4000, [0.1, 0.2, 0.7], atol=0.03)


def test_sparse_initializer():
    model = parse_model_text("g (float[2, 2] x) => (y) { y = Add(x, w) }")
    values = onnx.numpy_helper.from_array(np.float32([5, 7]), "w")
    indices = onnx.numpy_helper.from_array(np.array([[0, 1], [1, 0]]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [2, 2]))
    assert pyconv.onnx.load(model)(np.ones((2, 2))).tolist() == [[1, 6], [8, 1]]
