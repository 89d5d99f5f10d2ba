"""Assertions of accuracy and determinism."""

import numpy as np

import pyconv

from support import reference

TOLERANCE = {4: 2e-5, 8: 1e-12}  # the documented error bound by item size, relative to the largest output
MAX_INTEGER_ERROR = 0.75  # the documented error bound of a filter's integer result


def assert_close(actual, expected, min_scale=0):
    """Asserts the documented accuracy for `actual.dtype`. NaN and infinity must match exactly.

    The tolerance is relative to the largest finite expected magnitude, or to `min_scale` if that is larger. Pass the
    typical output magnitude as `min_scale` if there are so few outputs that all of them may cancel by chance.
    """
    expected = np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    tolerance = TOLERANCE[actual.itemsize] * np.abs(expected).max(initial=min_scale, where=np.isfinite(expected))
    with np.errstate(invalid="ignore"):
        # assert_allclose is slow, and there are thousands of comparisons.
        if not (np.abs(actual - expected) <= tolerance).all():
            np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def assert_rounded(actual, exact):
    """Asserts that the integers `actual` are `exact`, saturated and rounded. An integer must thus be reproduced."""
    expected = reference.saturate(exact, actual.dtype)
    assert actual.shape == expected.shape
    if not (np.abs(actual - expected) <= MAX_INTEGER_ERROR).all():
        np.testing.assert_allclose(actual, expected, rtol=0, atol=MAX_INTEGER_ERROR)


def assert_equal(actual, expected):
    """Asserts equal shape, dtype and values."""
    np.testing.assert_array_equal(actual, expected, strict=True)


def assert_deterministic(function):
    """Asserts that `function()` returns the same bits for several thread counts."""
    results = []
    for thread_count in 1, 2, 3, 7, 1:
        with pyconv.threads(thread_count):
            result = function()
        arrays = result if isinstance(result, tuple) else [result]
        results.append([array.tobytes() for array in arrays if array is not None])
    assert all(result == results[0] for result in results)
