"""The `precision` of the PyTorch backend and of `freeze`."""

import pickle

import pytest

from support.precision import (
    CHANNEL_COUNT,
    assert_close_at_high,
    assert_honors_precision,
    assert_rejects_invalid_precisions,
    assert_runs_at,
)
from support.random_data import random_normal
from support.torch_backend import backend, torch

X = torch.from_numpy(random_normal((1, CHANNEL_COUNT, 12, 16)))
WEIGHT = torch.from_numpy(random_normal((CHANNEL_COUNT, CHANNEL_COUNT, 1, 1)))


@pytest.mark.parametrize("convolve", [torch.conv2d, torch.conv_transpose2d])
def test_backend_honors_precision(convolve):
    def compute_output(**options):
        with backend.enabled(**options):
            return convolve(X, WEIGHT).numpy()

    assert_honors_precision(compute_output)


@pytest.mark.parametrize("convolve", [torch.conv2d, torch.conv_transpose2d])
def test_backward_pass_runs_at_highest(convolve):
    operands = [tensor.clone().requires_grad_() for tensor in (X, WEIGHT)]
    with backend.enabled(precision="high"):
        y = convolve(*operands)
        with assert_runs_at("highest"):
            torch.autograd.grad(y, operands, X)


def test_nested_block_restores_precision():
    with backend.enabled(precision="high"):
        with backend.enabled(), assert_runs_at("highest"):
            torch.conv2d(X, WEIGHT)
        with assert_runs_at("high"):
            torch.conv2d(X, WEIGHT)


def test_frozen_model_and_its_pickle_honor_precision():
    pytest.importorskip("onnxscript")
    model = torch.nn.Conv2d(CHANNEL_COUNT, CHANNEL_COUNT, 1).eval()
    frozen = backend.freeze(model, X, precision="high")
    for module in frozen, pickle.loads(pickle.dumps(frozen)):
        assert module.network.precision == "high"
        with assert_runs_at("high"):
            assert_close_at_high(module(X).numpy(), model(X).detach().numpy())


def test_invalid_precision_raises_value_error():
    assert_rejects_invalid_precisions(backend.enable)
    assert not backend.is_enabled()
    assert_rejects_invalid_precisions(backend.freeze, torch.nn.ReLU().eval(), X)
