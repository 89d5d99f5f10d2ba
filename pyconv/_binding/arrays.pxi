# Conversion to NumPy arrays, their element types, and aliasing tests.

from libc.string cimport memcmp

cdef extern from "numpy/arrayobject.h":
    enum: NPY_HALF


cdef pyconv_type to_element_type(cnp.dtype dtype) noexcept:
    cdef Py_ssize_t size = dtype.itemsize
    if dtype.kind == c"f":
        if size <= 4:
            return PYCONV_FLOAT32 if size == 4 else PYCONV_FLOAT16
        return PYCONV_FLOAT64 if size == 8 else PYCONV_LONG_DOUBLE
    if dtype.kind == c"b":
        return PYCONV_BOOL
    cdef bint is_signed = dtype.kind == c"i"
    if size == 1:
        return PYCONV_INT8 if is_signed else PYCONV_UINT8
    if size == 2:
        return PYCONV_INT16 if is_signed else PYCONV_UINT16
    if size == 4:
        return PYCONV_INT32 if is_signed else PYCONV_UINT32
    return PYCONV_INT64 if is_signed else PYCONV_UINT64


cdef inline bint is_real(cnp.ndarray array) noexcept:
    """Whether the dtype is a built-in bool, integer or float. A user-defined dtype may have a negative type number."""
    return 0 <= cnp.PyArray_TYPE(array) <= cnp.NPY_LONGDOUBLE or cnp.PyArray_TYPE(array) == NPY_HALF


cdef raise_not_real(str name, value, cnp.ndarray array):
    from pyconv._planning.validation import describe_non_real  # That module imports this one.

    raise TypeError(describe_non_real(name, value, array))


def as_array(value, str name):
    """Converts `value` to a base-class ndarray of a real dtype, without a copy if possible. `name` is for errors."""
    if type(value) is not cnp.ndarray:
        if isinstance(value, cnp.ndarray) and isinstance(value, np.ma.MaskedArray):
            raise TypeError(f"{name} is a masked array, and its mask would be ignored; pass {name}.filled(np.nan)")
        needs_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
        array = np.from_dlpack(value) if needs_dlpack else np.asarray(value)
    else:
        array = value
    if not is_real(array):
        raise_not_real(name, value, array)
    return array


def allocate_like(cnp.ndarray array not None):
    """An uninitialized C-contiguous array of the same shape and dtype. A numeric one has native byte order."""
    if has_type_key(array):
        return cnp.PyArray_EMPTY(array.ndim, array.shape, cnp.PyArray_TYPE(array), 0)
    return np.empty_like(array, order="C")


cdef cnp.ndarray as_contiguous(array, int type_number, int flags=0):
    """Casts `array` to an aligned C-contiguous one in native byte order, without a copy if possible."""
    return cnp.PyArray_FROM_OTF(array, type_number, cnp.NPY_ARRAY_CARRAY_RO | cnp.NPY_ARRAY_FORCECAST | flags)


cdef inline (uintptr_t, uintptr_t) get_byte_bounds(cnp.ndarray array) noexcept:
    """The half-open range of addresses that the array's elements span."""
    cdef uintptr_t start = <uintptr_t>array.data
    cdef uintptr_t stop = start + cnp.PyArray_ITEMSIZE(array)
    for axis in range(array.ndim):
        if array.shape[axis] == 0:
            return 0, 0
        if array.strides[axis] < 0:
            start += (array.shape[axis] - 1) * array.strides[axis]
        else:
            stop += (array.shape[axis] - 1) * array.strides[axis]
    return start, stop


cdef (uintptr_t, uintptr_t) get_periodic_bounds(cnp.ndarray array, cnp.npy_intp period) noexcept:
    """The start and the length of a range that contains the address of each of the array's bytes, modulo `period`."""
    cdef uintptr_t start = <uintptr_t>array.data
    cdef uintptr_t length = cnp.PyArray_ITEMSIZE(array)
    for axis in range(array.ndim):
        if array.strides[axis] % period:
            start += (array.shape[axis] - 1) * min(0, array.strides[axis])
            length += (array.shape[axis] - 1) * abs(array.strides[axis])
    return start % <uintptr_t>period, length


cdef bint are_interleaved(cnp.ndarray a, cnp.ndarray b) noexcept:
    """Whether they occupy disjoint parts of each period of some stride, as two slices of channels-last channels do."""
    cdef uintptr_t period, distance
    for axis in range(a.ndim):
        period = abs(a.strides[axis])
        if period:
            a_start, a_length = get_periodic_bounds(a, period)
            b_start, b_length = get_periodic_bounds(b, period)
            distance = (period + b_start - a_start) % period
            if a_length <= distance and distance + b_length <= period:
                return True
    return False


cpdef bint may_overlap(cnp.ndarray a, cnp.ndarray b) noexcept:
    """Whether neither is None and they may have a byte in common."""
    if a is None or b is None:
        return False
    a_start, a_stop = get_byte_bounds(a)
    b_start, b_stop = get_byte_bounds(b)
    return a_start < b_stop and b_start < a_stop and not are_interleaved(a, b)


cdef bint is_same_view(cnp.ndarray a, cnp.ndarray b) noexcept:
    return (a.data == b.data and a.ndim == b.ndim and cnp.PyArray_EquivArrTypes(a, b)
            and memcmp(a.strides, b.strides, a.ndim * sizeof(cnp.npy_intp)) == 0)
