"""Weights in a dtype that NumPy lacks are converted exactly, or rejected."""

import numpy as np
import pytest

from pyconv import nn

WEIGHT = np.float32([[1.5, -0.25], [2.0**100, 2.0**-100]])


def assert_weight_loads(source, expected=WEIGHT):
    net = nn.build(nn.Dense(2, 2, bias=False), source)
    np.testing.assert_array_equal(net.graph.constants["weight"], expected, strict=True)


def test_torch_bfloat16_parameter():
    torch = pytest.importorskip("torch")
    assert_weight_loads({"weight": torch.nn.Parameter(torch.tensor(WEIGHT).bfloat16())})


@pytest.mark.parametrize("dtype_name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_ml_dtypes_array(dtype_name):
    weight = np.float32([[1.5, -0.25], [0, 8]])
    assert_weight_loads({"weight": weight.astype(getattr(pytest.importorskip("ml_dtypes"), dtype_name))}, weight)


def test_safetensors_bfloat16(tmp_path):
    torch = pytest.importorskip("torch")
    tensors = {"weight": torch.tensor(WEIGHT).bfloat16(), "num_batches_tracked": torch.tensor(3)}
    pytest.importorskip("safetensors.torch").save_file(tensors, tmp_path / "w.safetensors")
    assert_weight_loads(tmp_path / "w.safetensors")


@pytest.mark.parametrize("dtype_name", ["complex64", "float8_e5m2"])
def test_unsupported_safetensors_dtype_is_rejected(tmp_path, dtype_name):
    torch = pytest.importorskip("torch")
    tensors = {"weight": torch.ones(2, 2).to(getattr(torch, dtype_name))}
    pytest.importorskip("safetensors.torch").save_file(tensors, tmp_path / "w.safetensors")
    with pytest.raises(ValueError, match=r"'weight' has dtype (C64|F8_E5M2)"):
        nn.Weights(tmp_path / "w.safetensors")


@pytest.mark.parametrize("weight", [WEIGHT.astype(complex), WEIGHT.astype(str), np.ma.masked_array(WEIGHT)])
def test_non_real_weight_is_rejected(weight):
    with pytest.raises(TypeError, match="weight"):
        nn.Weights({"weight": weight})
