"""Random arguments and assertions that the tests of pyconv.dask share."""

import numpy as np
import pytest

from support.random_data import choose_item

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")


def chunk_randomly(rng, array):
    """Splits at random indices, so that some chunks are smaller than a halo and some are empty."""
    chunks = []
    for size in array.shape:
        splits = np.sort(rng.integers(0, size + 1, rng.integers(4 if size > 4 else 2)))
        chunks.append(np.diff([0, *splits, size]).tolist())
    return da.from_array(array, chunks)


def draw_padding(rng, rank, max_width):
    pairs = [tuple(pair) for pair in rng.integers(0, max_width + 1, (rank, 2)).tolist()]
    return choose_item(rng, ["valid", "same", "full", pairs[0][0], pairs, pairs, [before for before, _ in pairs]])


def assert_lazy_close(result, expected, rounding_error=0):
    assert isinstance(result, da.Array)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    blocks = dask.compute(*result.to_delayed().ravel())
    assert [block.shape for block in blocks] == [block.shape for block in result.blocks.ravel()]
    tolerance = (2e-5 if expected.dtype == np.float32 else 1e-12) * np.abs(expected).max(initial=1)
    np.testing.assert_allclose(result.compute(), expected, rtol=0, atol=tolerance + rounding_error)
