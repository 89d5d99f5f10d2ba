"""Random arguments for the SciPy drop-ins, and the comparison of their results with SciPy's."""

import numpy as np
import pytest

from pyconv.scipy import ndimage, signal

from support.random_data import choose_item

scipy_ndimage = pytest.importorskip("scipy.ndimage")
scipy_signal = pytest.importorskip("scipy.signal")

FUNCTIONS = {name: (getattr(ndimage, name), getattr(scipy_ndimage, name)) for name in ndimage.__all__}
FUNCTIONS |= {name: (getattr(signal, name), getattr(scipy_signal, name)) for name in ("convolve2d", "correlate2d")}
INTEGER_DTYPES = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8"]
REAL_DTYPES = [*INTEGER_DTYPES, "?", "f4", "f4", "f8", "f8", ">f4", ">i2"]
DTYPES = [*REAL_DTYPES, "c8", "c16", "c16"]
MODES = ["reflect", "constant", "nearest", "mirror", "wrap", "grid-mirror", "grid-constant", "grid-wrap"]


def draw_array(rng, shape, dtype):
    """Values of both signs where the type has them, in any memory order."""
    dtype = np.dtype(dtype)
    if dtype.kind in "biu":
        values = rng.integers(0 if dtype.kind != "i" else -100, 2 if dtype.kind == "b" else 128, shape)
    else:
        values = 30 * rng.normal(size=shape) + (30j * rng.normal(size=shape) if dtype.kind == "c" else 0)
    values = np.asarray(values).astype(dtype, order=choose_item(rng, "CF"))
    if values.ndim and rng.random() < 0.1:  # No two axes can be merged.
        return np.pad(values, (0, 1))[(slice(-1),) * values.ndim]
    return values[::-1] if values.ndim and rng.random() < 0.2 else values


def draw_shape(rng):
    """One shape in five is large enough for the fused kernels, and for several blocks."""
    rank = choose_item(rng, [1, 2, 2, 2, 3, 3, 4, 5, 7])
    max_size = {1: 60, 2: 24, 3: 9, 4: 6, 5: 4, 7: 2}[rank]
    shape = rng.integers(1, max_size + 1, rank)
    if rng.random() < 0.2:
        while shape.prod() < 8000:
            shape[rng.integers(rank)] *= 2
    return tuple(shape.tolist())


def draw_output_dtype(rng, dtype):
    return choose_item(
        rng,
        [None, None, np.dtype(choose_item(rng, ["c8", "c16"] if np.dtype(dtype).kind == "c" else REAL_DTYPES[:-2]))],
    )


def draw_per_axis(rng, axis_count, draw):
    return draw() if rng.random() < 0.5 else [draw() for _ in range(axis_count)]


def draw_axes(rng, rank):
    if rng.random() < 0.6:
        return None, rank
    axis_count = rng.integers(1, rank + 1)
    return tuple(int(axis - rank * rng.integers(2)) for axis in rng.permutation(rank)[:axis_count]), axis_count


def assert_matches_scipy(name, *args, scale=None, **options):
    """`scale` is the magnitude of the summed terms, if they may cancel. By default it is the result's magnitude."""
    drop_in, scipy_function = FUNCTIONS[name]
    actual = drop_in.__wrapped__(*args, **options)  # It raises where the drop-in would call SciPy.
    expected = scipy_function(*args, **options)
    context = f"{name} of {[(np.shape(array), np.asarray(array).dtype) for array in args]} with {options}"
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), context
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected, context)
        return
    # Between complex64 and a complex kernel, SciPy rounds two of the four products to float32 whatever the output.
    is_single_precision = expected.dtype.char in "fF" or (
        name.startswith(("correlate", "convolve")) and np.asarray(args[0]).dtype == "F"
    )
    scale = max(scale or 0, np.abs(expected[np.isfinite(expected)]).max(initial=0))
    tolerance = 2e-5 if is_single_precision else 1e-12
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, err_msg=context)
