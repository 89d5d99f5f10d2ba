"""The reference implementation matches PyTorch, so a mismatch in another test is a bug in pyconv."""

import numpy as np
import pytest

from support import reference
from support.assertions import assert_close
from support.random_data import random_normal
from support.torch_autograd import compute_torch_gradients

torch = pytest.importorskip("torch")

POOL_SHAPES = [(2, 3, 9, 8)]
CASES = [
    ("conv", [(2, 4, 9, 8), (6, 2, 3, 2), (6,)], {"stride": (2, 1), "padding": (1, 2), "dilation": 2, "groups": 2}),
    (
        "conv_transpose",
        [(2, 4, 5, 4), (4, 3, 3, 2), (6,)],
        {"stride": 2, "padding": 1, "output_padding": 1, "groups": 2},
    ),
    ("conv_transpose", [(1, 2, 5, 4), (2, 3, 3, 2), (3,)], {"dilation": 3, "output_padding": 2}),
    ("max_pool", POOL_SHAPES, {"kernel_size": 3, "stride": 2, "padding": 1, "dilation": (1, 2), "ceil_mode": True}),
    ("avg_pool", POOL_SHAPES, {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True}),
    (
        "avg_pool",
        POOL_SHAPES,
        {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True, "count_include_pad": False},
    ),
    ("lp_pool", POOL_SHAPES, {"norm_type": 4, "kernel_size": 3, "stride": 2}),
    ("adaptive_avg_pool", POOL_SHAPES, {"output_size": (4, 11)}),
    ("adaptive_max_pool", POOL_SHAPES, {"output_size": (4, 11)}),
]


@pytest.mark.parametrize(("name", "shapes", "options"), CASES)
def test_reference_matches_pytorch(name, shapes, options):
    arrays = [random_normal(shape, np.float64) for shape in shapes]
    y, dy, expected_gradients = compute_torch_gradients(getattr(torch.nn.functional, f"{name}2d"), arrays, options)
    assert_close(getattr(reference, name)(*arrays, **options), y)
    gradients = getattr(reference, f"{name}_grad")(dy, *arrays, **options)
    for actual, expected in zip(gradients[:3] if "conv" in name else [gradients], expected_gradients, strict=True):
        assert_close(actual, expected)


def test_reference_indices_match_pytorch_for_ties_and_nans():
    x = np.random.default_rng(0).choice([0, 1, -np.inf, np.nan], (2, 3, 9, 8), p=[0.2, 0.2, 0.5, 0.1])
    expected = torch.nn.functional.max_pool2d(torch.from_numpy(x), 3, 2, 1, return_indices=True)
    np.testing.assert_equal(
        reference.max_pool(x, 3, 2, 1, return_indices=True), [tensor.numpy() for tensor in expected]
    )
