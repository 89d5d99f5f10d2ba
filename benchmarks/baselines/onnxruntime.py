"""ONNX Runtime's CPU provider."""

import os
from functools import partial

import pyconv
from benchmarks.baselines.onnx_export import export_model
from benchmarks.cases.base import Case
from pyconv._benchmark.calls import Call, import_optional


def make_call(case: Case) -> Call:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    onnxruntime = import_optional("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = pyconv.get_num_threads()
    session = onnxruntime.InferenceSession(export_model(case), options, providers=["CPUExecutionProvider"])
    return Call(partial(session.run, None, {"x": case.make_inputs()[0]}), list)
