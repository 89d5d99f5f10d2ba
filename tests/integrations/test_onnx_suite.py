"""ONNX's backend tests: the node tests of every operator, native or not, and the light models."""

import re
import warnings
from pathlib import Path

import numpy as np
import pytest

from support.networks import copy_channels_last

onnx = pytest.importorskip("onnx")

from onnx.backend.test.loader import load_model_tests  # noqa: E402
from onnx.backend.test.runner import Runner  # noqa: E402

from pyconv.onnx import OPERATORS, backend  # noqa: E402

EXCLUDED_CASES = (
    "test_bernoulli.*",  # The expected values are one random sample.
    "test_logsoftmax_small_log_probability_.*_expanded(_ver18)?",  # The function body is too inaccurate.
    "test_attention_4d_causal_fp16_expanded",  # It expects the rounding errors of a softmax that sums in float16.
)
NUMPY_DATA_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13}
WINDOW_OPERATORS = {name for name in OPERATORS if name in ("Conv", "ConvTranspose") or name.endswith("Pool")}
LIGHT_MODELS = sorted(Path(onnx.__file__).parent.glob("backend/test/data/light/*.onnx"))


def get_operators(case):
    return {node.op_type for node in case.model.graph.node}


def is_native(case):
    graph = case.model.graph
    types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
    return (
        get_operators(case) <= set(OPERATORS)
        and types <= NUMPY_DATA_TYPES
        and not any(node.domain for node in graph.node)
    )


def to_arrays(values):
    """Converts tensors, and recursively sequences. An empty optional stays None."""
    if isinstance(values, list | tuple):
        return [to_arrays(value) for value in values]
    if isinstance(values, onnx.TensorProto):
        return onnx.numpy_helper.to_array(values)
    return None if values is None else np.asarray(values)


def assert_outputs_match(case, actual_outputs, expected_outputs):
    """ONNX's own comparison fails on a sequence that contains a scalar."""
    for actual, expected in zip(actual_outputs, expected_outputs, strict=True):
        if isinstance(expected, list):
            assert isinstance(actual, list)
            assert_outputs_match(case, actual, expected)
        elif expected is None:
            assert actual is None
        else:
            Runner.assert_similar_outputs([expected], [actual], case.rtol, case.atol)


with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # Generating some cases overflows deliberately.
    CASES = [case for case in load_model_tests(kind="node") if not re.fullmatch("|".join(EXCLUDED_CASES), case.name)]
NATIVE_CASES = list(filter(is_native, CASES))


def test_suite_covers_every_operator():
    assert set().union(*map(get_operators, NATIVE_CASES)) == set(OPERATORS)
    assert sum(get_operators(case) <= WINDOW_OPERATORS for case in CASES) >= 76
    assert len(LIGHT_MODELS) == 9


def test_listed_operators_need_no_fallback():
    fallback_cases = [
        case.name
        for case in NATIVE_CASES
        if len(case.model.graph.node) == 1
        and not all(node.is_native for node in backend.prepare(case.model).network.graph.nodes)
    ]
    assert [name for name in fallback_cases if not re.match("test_scatter.*_mean", name)] == []


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node(case):
    for inputs, expected in case.data_sets:
        outputs = backend.prepare(case.model).run(to_arrays(inputs))
        assert_outputs_match(case, outputs, to_arrays(expected))


@pytest.mark.parametrize("case", NATIVE_CASES, ids=lambda case: case.name)
def test_node_with_constant_operands(case):
    """Constant operands select prepared layers, as in a real model. The input is channels-last."""
    inputs, expected = map(to_arrays, case.data_sets[0])
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for value, array in zip(model.graph.input[1:], inputs[1:], strict=True):
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, value.name))
    arguments = [copy_channels_last(x) if x.ndim > 2 else x for x in inputs[:1]]
    assert_outputs_match(case, backend.run_model(model, arguments), expected)


@pytest.mark.parametrize("path", LIGHT_MODELS, ids=lambda path: path.stem)
def test_light_model(path):
    model = onnx.load(path)
    prepared = backend.prepare(model)
    (value,) = [value for value in model.graph.input if value.name == prepared.network.graph.inputs[0].name]
    expected = to_arrays([onnx.load_tensor(path.with_name(f"{path.stem}_output_0.pb"))])
    outputs = prepared.run(Runner.generate_dummy_data(value, name=path.stem))
    Runner.assert_similar_outputs(expected, outputs, rtol=2e-3 if "densenet" in path.stem else 1e-3, atol=1e-7)
