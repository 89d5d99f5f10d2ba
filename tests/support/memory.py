"""Storage functions: each returns an array equal to its argument, with other strides, alignment or byte order."""

import ctypes
import mmap

import numpy as np

PROT_NONE = 0  # the mmap module does not define it


def _copy_into(view, array):
    view[...] = array
    return view


def allocate_poisoned(shape, dtype):
    """A base array for views, filled with a value that changes any result that reads it."""
    return np.full(shape, np.nan if dtype.kind == "f" else 1, dtype)


def as_fortran_order(array):
    return np.array(array, order="F")


def as_transposed_view(array):
    """Makes axis 1 the innermost in memory, as in a transposed view of an array in the other layout."""
    axis = min(1, array.ndim - 1)
    return np.moveaxis(np.moveaxis(array, axis, -1).copy(), -1, axis)


def as_reversed_view(array):
    """Negative strides on every axis."""
    return np.flip(np.flip(array).copy())


def as_strided_view(array):
    """Every second element of a larger array, on every axis."""
    base = allocate_poisoned([2 * size for size in array.shape], array.dtype)
    return _copy_into(base[(slice(None, None, 2),) * array.ndim], array)


def as_cropped_view(array):
    base = allocate_poisoned([size + 3 for size in array.shape], array.dtype)
    return _copy_into(base[(slice(1, -2),) * array.ndim], array)


def as_unaligned(array):
    return _copy_into(np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape), array)


def as_record_field(array):
    """Strides that are not multiples of the item size."""
    return _copy_into(np.zeros(array.shape, [("tag", np.uint8), ("value", array.dtype)])["value"], array)


def as_byte_swapped(array):
    return array.astype(array.dtype.newbyteorder(), order="C")


def with_guard_page(array, at_end):
    """A copy adjacent to an inaccessible page: after its last byte if `at_end`, and otherwise before its first."""
    page_size = mmap.PAGESIZE
    capacity = -(-array.nbytes // page_size) * page_size
    memory = np.frombuffer(mmap.mmap(-1, capacity + 2 * page_size), np.uint8)
    for offset in (0, page_size + capacity):
        address = ctypes.c_void_p(memory.ctypes.data + offset)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page_size), PROT_NONE) == 0
    start = page_size + (capacity - array.nbytes if at_end else 0)
    return _copy_into(memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape), array)


def with_guard_page_before(array):
    return with_guard_page(array, at_end=False)


def with_guard_page_after(array):
    return with_guard_page(array, at_end=True)


GUARD_PAGE_STORAGES = [with_guard_page_before, with_guard_page_after]
# Aligned, and in native byte order.
NATIVE_STORAGES = [
    np.ascontiguousarray,
    as_fortran_order,
    as_transposed_view,
    as_reversed_view,
    as_strided_view,
    as_cropped_view,
    *GUARD_PAGE_STORAGES,
]
ALL_STORAGES = [*NATIVE_STORAGES, as_unaligned, as_record_field, as_byte_swapped]
