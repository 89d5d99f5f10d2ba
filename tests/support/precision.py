"""Cases for the int16 methods, and assertions that an interface passes `precision` on to them."""

from contextlib import contextmanager

import numpy as np
import pytest

import pyconv
from pyconv._diagnostics import record_paths

from support.assertions import assert_equal

HIGH_TOLERANCE = 2e-3  # the documented error bound of "high", relative to the largest output
INT16_ISAS = ["avx512", "avx2"]  # those on which "auto" selects int16 methods
CHANNEL_COUNT = 256  # enough for "auto" to select an int16 method for a 1×1 layer
INVALID_PRECISIONS = ["medium", "HIGH", None, 1, ["high"], {}, np.array(["high", "high"])]

# method: (input shape, output channels, kernel size, options). Each sum has several chunks, and partial vectors.
INT16_METHOD_CASES = {
    "pointwise_int16": ((2, 301, 13, 15), 70, (1, 1), {}),
    "pointwise_nchw_int16": ((2, 301, 13, 15), 70, (1, 1), {}),
    "direct_int16": ((2, 37, 25, 27), 41, (3, 3), {"padding": 1, "stride": 2}),
    "winograd_int16": ((1, 270, 17, 19), 41, (3, 3), {"padding": 1}),
    "dense_int16": ((1, 1031, 1, 1), 1029, (1, 1), {}),
}


def has_int16_path(paths):
    return any("int16" in path for path in paths)


@contextmanager
def assert_runs_at(precision):
    """Asserts that the block runs an int16 method if `precision` and the instruction set allow one, and else none."""
    with record_paths() as paths:
        yield
    assert has_int16_path(paths) == (precision == "high" and pyconv.info()["isa"] in INT16_ISAS), paths


def assert_close_at_high(actual, expected):
    tolerance = HIGH_TOLERANCE * np.abs(expected).max()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, strict=True)


def assert_honors_precision(compute):
    """`compute(**options)` returns a float32 array. The calls alternate, so a cache that ignores `precision` fails."""
    with assert_runs_at("highest"):
        expected = compute()
    with assert_runs_at("high"):
        assert_close_at_high(compute(precision="high"), expected)
    with assert_runs_at("highest"):
        assert_equal(compute(precision="highest"), expected)


def assert_rejects_invalid_precisions(function, *args, **kwargs):
    for precision in INVALID_PRECISIONS:
        with pytest.raises(ValueError, match=r"^precision is .*, expected one of 'highest', 'high'$"):
            function(*args, **kwargs, precision=precision)
