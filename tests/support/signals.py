"""Operands and comparisons for the tests of `pyconv.scipy.signal`."""

import numpy as np
import pytest

from pyconv import _pyconv
from pyconv.scipy import _signal_any_size, _signal_small, _signal_upfirdn

from support.random_data import choose_item

INTEGER_DTYPES = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8"]
DTYPES = [*INTEGER_DTYPES, "?", "f2", ">i2", ">f4", ">c16", *["f4", "f8", "c8", "c16"] * 3]
TOLERANCES = {"e": 1e-3, "f": 2e-5, "F": 2e-5, "d": 1e-12, "D": 1e-12}  # Relative to the summed terms.


@pytest.fixture(params=["default", "vector_only", "size_classes"])
def each_route(request, monkeypatch):
    """Runs a test as it is, without the scalar loops, and also without the plans for operands of any size."""
    if request.param == "size_classes":
        monkeypatch.setattr(_signal_any_size, "_MAX_RANK", 0)
        monkeypatch.setattr(_signal_upfirdn, "_MAX_FILTER_PRODUCT_COUNT", 0)
    if request.param != "default":
        monkeypatch.setattr(_signal_small, "_MAX_FLOAT_PRODUCT_COUNT", 0)
        monkeypatch.setattr(_signal_small, "_MAX_PRODUCT_COUNT", 0)
        monkeypatch.setattr(_signal_upfirdn, "_MAX_SCALAR_PRODUCT_COUNT", 0)
    _pyconv.set_isa(_pyconv.get_isa())  # It empties the plan caches.
    yield
    _pyconv.set_isa(_pyconv.get_isa())


def draw_array(rng, shape, dtype):
    """Values of both signs where the dtype has them, in C or Fortran order, and sometimes with a negative stride."""
    dtype = np.dtype(dtype)
    if dtype.kind in "biu":
        values = rng.integers(-100 if dtype.kind == "i" else 0, 2 if dtype.kind == "b" else 128, shape)
    else:
        values = rng.normal(size=shape) + (1j * rng.normal(size=shape) if dtype.kind == "c" else 0)
    values = values.astype(dtype, order=choose_item(rng, "CF"))
    return values[::-1] if rng.random() < 0.2 else values


def assert_same_result(actual, expected, magnitude, context):
    """Integers must be equal, and floats within their dtype's tolerance of `magnitude`, that of the summed terms."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), context
    if expected.dtype.kind in "biu":
        assert np.array_equal(actual, expected), context
    else:
        assert np.allclose(actual, expected, rtol=0, atol=TOLERANCES[expected.dtype.char] * magnitude), context
