"""Runs ONNX models. `load` returns a `pyconv.nn.Network`; `backend` and `reference_ops` plug into ONNX's own tools."""

from pyconv._extras import needs_extra

with needs_extra("onnx"):
    from pyconv.onnx import backend
    from pyconv.onnx._importer import load
    from pyconv.onnx._reference import reference_ops
    from pyconv.onnx._translator import OPERATORS

__all__ = ["OPERATORS", "backend", "load", "reference_ops"]
