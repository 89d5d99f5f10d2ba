"""The `algorithm` argument of transposed convolutions and their gradients."""

import numpy as np
import pytest

import pyconv
from pyconv import grad

from support.assertions import assert_close, assert_equal
from support.random_data import random_normal

KERNEL = np.ones((3, 3))


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("algorithm", ["direct", "im2col", "winograd", "fft"])
def test_conv_transpose_uses_algorithm_of_conv(rank, algorithm):
    x = random_normal((2, 4, *[6] * rank), np.float64)
    weight = random_normal((4, 3, *[3] * rank), np.float64)
    transpose = getattr(pyconv, f"conv_transpose{rank}d")
    y = transpose(x, weight, algorithm=algorithm)
    assert_close(y, transpose(x, weight))
    assert_equal(y, getattr(grad, f"conv{rank}d")(x, y, weight, algorithm=algorithm).x)
    gradients = getattr(grad, f"conv_transpose{rank}d")(y, x, weight, algorithm=algorithm)
    assert_equal(gradients.x, getattr(pyconv, f"conv{rank}d")(y, weight, algorithm=algorithm))


@pytest.mark.parametrize(("algorithm", "message"), [("pointwise", "does not apply"), ("fast", "algorithm is 'fast'")])
def test_conv_transpose_rejects_invalid_algorithm(algorithm, message):
    with pytest.raises(ValueError, match=message):
        pyconv.conv_transpose2d(KERNEL, KERNEL, algorithm=algorithm)
    with pytest.raises(ValueError, match=message):
        grad.conv_transpose2d(np.ones((5, 5)), KERNEL, KERNEL, algorithm=algorithm)
