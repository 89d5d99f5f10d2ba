"""XNNPACK through LiteRT, which needs its own model format and NHWC. The input is copied in outside the timing."""

from typing import Any

import numpy as np

import pyconv
from benchmarks.cases.layers import Conv
from pyconv._benchmark.calls import Array, Call, Shape, UnsupportedError, import_optional

_INPUT, _WEIGHT, _BIAS, _OUTPUT = range(4)  # Tensor indices.


def make_call(case: Conv) -> Call:
    litert = import_optional("ai_edge_litert.interpreter")
    if case.compute_dtype != "float32" or case.rank != 2:
        raise UnsupportedError("XNNPACK needs a 2-D convolution in float32")
    x, weight, bias = case.make_inputs()
    x = np.moveaxis(x, 1, -1)
    same_padding = case.stride == 1 and case.padding > 0
    if not same_padding:  # With a stride, LiteRT's "same" pads the other side than PyTorch does.
        x = np.pad(x, [(0, 0), *[(case.padding, case.padding)] * 2, (0, 0)])
    model = _build_model(case, x.shape, weight, bias, same_padding=same_padding)
    interpreter = litert.Interpreter(model_content=model, num_threads=pyconv.get_num_threads())
    interpreter.allocate_tensors()
    interpreter.set_tensor(_INPUT, np.ascontiguousarray(x))
    return Call(interpreter.invoke, lambda _: [np.moveaxis(interpreter.get_tensor(_OUTPUT), -1, 1)])


def _build_model(case: Conv, input_shape: Shape, weight: Array, bias: Array, *, same_padding: bool) -> bytes:
    schema = import_optional("ai_edge_litert.schema_py_generated")

    def make_table(kind: str, **fields: Any) -> Any:
        table = getattr(schema, f"{kind}T")()
        vars(table).update(fields)
        return table

    if case.groups == case.shape[1] > 1:
        options_kind = "DepthwiseConv2DOptions"
        operator_code = schema.BuiltinOperator.DEPTHWISE_CONV_2D
        weight = weight.transpose(1, 2, 3, 0)
    else:
        options_kind = "Conv2DOptions"
        operator_code = schema.BuiltinOperator.CONV_2D
        weight = weight.transpose(0, 2, 3, 1)
    options = make_table(
        options_kind,
        padding=schema.Padding.SAME if same_padding else schema.Padding.VALID,
        strideH=case.stride,
        strideW=case.stride,
        dilationHFactor=case.dilation,
        dilationWFactor=case.dilation,
        depthMultiplier=case.filter_count // case.groups,
    )
    operator = make_table(
        "Operator",
        inputs=[_INPUT, _WEIGHT, _BIAS],
        outputs=[_OUTPUT],
        builtinOptions=options,
        builtinOptionsType=getattr(schema.BuiltinOptions, options_kind),
    )
    tensors = [
        make_table("Tensor", shape=list(input_shape), buffer=0),
        make_table("Tensor", shape=list(weight.shape), buffer=1),
        make_table("Tensor", shape=list(bias.shape), buffer=2),
        make_table("Tensor", shape=[case.output_shape[axis] for axis in (0, 2, 3, 1)], buffer=0),
    ]
    constants = [make_table("Buffer", data=np.frombuffer(array.tobytes(), "uint8")) for array in (weight, bias)]
    model = make_table(
        "Model",
        version=3,
        operatorCodes=[make_table("OperatorCode", builtinCode=operator_code, deprecatedBuiltinCode=operator_code)],
        buffers=[make_table("Buffer"), *constants],
        subgraphs=[make_table("SubGraph", tensors=tensors, inputs=[_INPUT], outputs=[_OUTPUT], operators=[operator])],
    )
    builder = import_optional("flatbuffers").Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())
