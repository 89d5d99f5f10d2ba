"""`filters.maximum` and `filters.minimum`."""

import numpy as np
import pytest

from pyconv import filters

from support import reference
from support.assertions import assert_equal
from support.code_paths import assert_paths
from support.filter_cases import (
    EXTREMUM_FILTERS,
    IMAGE_DTYPES,
    INTEGER_RESULT_DTYPES,
    FilterCase,
    generate_filter_case,
    generate_storages,
    insert_nonfinite_values,
)
from support.memory import as_byte_swapped
from support.random_data import random_array, random_integers


@pytest.mark.parametrize("dtype", IMAGE_DTYPES)
def test_random_extremum_matches_reference(isa, dtype):
    rng = np.random.default_rng([0, *dtype.encode()])
    for seed in range(25):
        case = generate_filter_case(rng, EXTREMUM_FILTERS, [dtype], [None])
        # Unlike the extreme values, these are distinct, and so show a window that is misplaced.
        case = case._replace(image=random_array(case.image.shape, dtype, seed))
        if case.image.dtype.kind == "f" and seed % 2:
            insert_nonfinite_values(rng, case)
        case.check(*generate_storages(rng))


@pytest.mark.parametrize("name", EXTREMUM_FILTERS)
@pytest.mark.parametrize("dtype", [*INTEGER_RESULT_DTYPES, "float32", "float64"])
def test_extremum_is_computed_in_image_dtype(isa, name, dtype):
    with assert_paths(f"filter.{dtype}"):
        FilterCase(name, random_array((30, 150), dtype), [(3, 4)], {}).check()


@pytest.mark.parametrize("name", EXTREMUM_FILTERS)
@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64", "longdouble"])
def test_extremum_keeps_lowest_bit_of_wide_dtype(name, dtype):
    if dtype == "longdouble":
        image = 1 + np.finfo(dtype).eps * random_integers((20, 50), np.uint8)
    else:
        image = np.array(np.iinfo(dtype).max, dtype) - random_integers((20, 50), np.uint8).astype(dtype)
    for storage in np.asarray, as_byte_swapped:
        FilterCase(name, image, [(2, 3)], {}).check(storage)


@pytest.mark.parametrize("axis", [0, 1])
def test_every_window_size_covers_exactly_its_taps(isa, axis):
    """Each size decomposes into other levels, and starts a scan's segments at other rows."""
    impulses = np.eye(150, 140, dtype=np.uint8)
    for size in range(1, 140):
        expected = reference.maximum(impulses, size, axes=axis, padding_mode="zeros")
        options = {"axes": axis, "padding_mode": "zeros"}
        assert_equal(filters.maximum(impulses, size, **options), expected)
        assert_equal(filters.box(size * impulses, size, dtype=np.uint8, **options), expected)


@pytest.mark.parametrize(
    ("name", "mode", "expected"),
    [
        ("maximum", "zeros", [0, -3, -3, 0]),
        ("maximum", "replicate", [-5, -3, -3, -3]),
        ("minimum", "circular", [-9, -7, -9, -9]),
    ],
)
def test_padding_values_take_part_in_extremum(name, mode, expected):
    assert_equal(getattr(filters, name)(np.int8([-5, -7, -3, -9]), 3, padding_mode=mode), np.int8(expected))


def test_longest_window_gives_global_extremum():
    image = random_array((20, 30), "float32")
    assert_equal(filters.maximum(image, 2**24), np.full_like(image, image.max()))
    assert_equal(filters.minimum(image, 2**24, padding_mode="replicate"), np.full_like(image, image.min()))
