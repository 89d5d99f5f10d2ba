"""Converts ONNX's tensors, types and attributes to NumPy."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from pyconv.typing import Array


def get_numpy_dtype(name: str, data_type: int) -> np.dtype[Any]:
    """Converts the `TensorProto.DataType` of the value `name`."""
    if data_type not in helper.get_all_tensor_dtypes():
        raise ValueError(f"{name!r} has data type {data_type}, expected one that ONNX {onnx.__version__} defines")
    return helper.tensor_dtype_to_np_dtype(data_type)


def get_tensor_dtype(name: str, value_type: onnx.TypeProto | None) -> np.dtype[Any] | None:
    """Returns None for an unknown type, and for a sequence, a map or an optional."""
    if value_type is None or not value_type.tensor_type.elem_type:
        return None
    return get_numpy_dtype(name, value_type.tensor_type.elem_type)


def convert_tensor(tensor: onnx.TensorProto) -> Array:
    if onnx.external_data_helper.uses_external_data(tensor):
        raise ValueError(f"the external data of {tensor.name!r} is not loaded; pass the model's path")
    get_numpy_dtype(tensor.name, tensor.data_type)  # Rejects an unknown data type.
    return numpy_helper.to_array(tensor)


def convert_sparse_tensor(tensor: onnx.SparseTensorProto) -> Array:
    """The indices are either flat, or one row of coordinates for each value."""
    values = convert_tensor(tensor.values)
    indices = convert_tensor(tensor.indices)
    dense = np.zeros(tuple(tensor.dims), values.dtype)
    try:
        dense.reshape(-1)[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = (
            values
        )
    except (IndexError, TypeError, ValueError) as error:
        raise ValueError(f"the sparse tensor {tensor.values.name!r} has invalid indices: {error}") from error
    return dense


def convert_attributes(proto: onnx.NodeProto) -> dict[str, Any]:
    return {
        attribute.name: _convert_attribute_value(helper.get_attribute_value(attribute)) for attribute in proto.attribute
    }


def _convert_attribute_value(value: Any) -> Any:
    match value:
        case bytes():
            return value.decode()
        case list():
            return list(map(_convert_attribute_value, value))
        case onnx.TensorProto():
            return convert_tensor(value)
        case onnx.SparseTensorProto():
            return convert_sparse_tensor(value)
        case _:
            return value
