"""Conversion of the attributes that name an ONNX data type."""

from typing import Any

import numpy as np

# The values of ONNX's `TensorProto.DataType` that NumPy has a dtype for.
_DTYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
}


def parse_dtype(op: str, attribute_name: str, data_type: int) -> np.dtype[Any]:
    """`op` and `attribute_name` are for the error message."""
    if data_type not in _DTYPES:
        raise ValueError(
            f"{op} has {attribute_name}={data_type}, "
            "expected the ONNX data type of a built-in NumPy boolean, integer or float"
        )
    return np.dtype(_DTYPES[data_type])
