"""OpenVINO's CPU device, sharing its input and output buffers with NumPy."""

from functools import partial

import pyconv
from benchmarks.baselines.onnx_export import export_model
from benchmarks.cases.base import Case
from pyconv._benchmark.calls import Call, import_optional, to_array_list


def make_call(case: Case) -> Call:
    core = import_optional("openvino").Core()
    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": pyconv.get_num_threads()}
    request = core.compile_model(core.read_model(export_model(case)), "CPU", options).create_infer_request()
    run = partial(request.infer, case.make_inputs()[:1], share_inputs=True, share_outputs=True)
    return Call(run, lambda outputs: to_array_list(outputs[0]))
