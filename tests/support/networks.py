"""Helpers for the network tests."""

import os

import numpy as np
import pytest

from pyconv import nn


def assert_output_close(actual, expected, tolerance=1e-4):
    """Asserts that the largest error is at most `tolerance` times the largest expected magnitude."""
    expected = np.asarray(expected)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max(initial=0))


def copy_channels_last(x):
    """Returns an NCHW view of a copy of `x` whose memory is channels-last."""
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)


def download_or_skip(repository, filename="model.safetensors"):
    """Returns the path of a file from the Hugging Face hub. A failed download skips the test, except in CI."""
    pytest.importorskip("huggingface_hub")
    pytest.importorskip("safetensors")
    try:
        return nn.download(repository, filename)
    except OSError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))
