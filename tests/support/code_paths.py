"""Assertions of which code runs. A path is the name of a method, or the argument of a pc_trace() in csrc/."""

from contextlib import contextmanager

from pyconv._diagnostics import force_method, record_paths

# The instruction sets that have kernels for the methods "depthwise_nchw" and "weight_depthwise".
DEPTHWISE_NCHW_ISAS = ["avx512", "avx2"]
# The path that a tile takes when it fails the range check, by algorithm.
OUT_OF_RANGE_PATHS = {"winograd": "winograd.repair", "fft": "fft.split"}
TRANSFORM_METHODS = set(OUT_OF_RANGE_PATHS)


@contextmanager
def assert_paths(*expected, absent=()):
    """Asserts that the block runs every `expected` path, and none of those in `absent`."""
    with record_paths() as paths:
        yield
    assert paths >= set(expected)
    assert not paths & set(absent)


@contextmanager
def force_and_assert_method(operation, method, *expected, absent=()):
    """Forces `method` in the block, and asserts that it runs. `expected` and `absent` are those of `assert_paths`."""
    with force_method(operation, method), assert_paths(method, *expected, absent=absent):
        yield
