# The cache key of a call. Its numbers are one bytes object, which takes less time to build and hash than nested tuples.

from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport Py_TYPE
from cpython.pyport cimport PY_SSIZE_T_MAX
from cpython.ref cimport Py_INCREF, PyObject
from cpython.tuple cimport PyTuple_GetSlice, PyTuple_New, PyTuple_SET_ITEM
from libc.string cimport memcpy

from functools import partial
from types import FunctionType

cdef enum:
    NUMPY_MAX_NDIM = 64
    MAX_KEY_FIELDS = 512
    MAX_KEY_OBJECTS = 64

cdef struct call_key:
    bint is_valid  # false after an overflow or a mutable value
    Py_ssize_t field_count, object_count
    int64_t fields[MAX_KEY_FIELDS]
    PyObject *objects[MAX_KEY_OBJECTS]  # borrowed from the arguments

cdef tuple IMMUTABLE_BASES = (int, float, complex, str, range, type, np.number, np.bool, np.dtype, FunctionType, partial)
cdef set immutable_types = set()


cdef inline void init_key(call_key *key) noexcept:
    key.is_valid = True
    key.field_count = key.object_count = 0


cdef inline void append_field(call_key *key, int64_t value) noexcept:
    if key.field_count == MAX_KEY_FIELDS:
        key.is_valid = False
    else:
        key.fields[key.field_count] = value
        key.field_count += 1


cdef inline void append_object(call_key *key, value) noexcept:
    if key.object_count == MAX_KEY_OBJECTS:
        key.is_valid = False
    else:
        key.objects[key.object_count] = <PyObject *>value
        key.object_count += 1


cdef bint is_same_key(const call_key *key, tuple items) noexcept:
    """Compares objects by identity."""
    cdef bytes fields = <bytes>items[0]
    cdef Py_ssize_t index, byte_count = key.field_count * sizeof(int64_t)
    if len(items) != 1 + key.object_count or len(fields) != byte_count:
        return False
    for index in range(key.object_count):
        if key.objects[index] != <PyObject *>items[1 + index]:
            return False
    return memcmp(<const char *>fields, key.fields, byte_count) == 0


cdef tuple pack_key(const call_key *key):
    fields = PyBytes_FromStringAndSize(<const char *>key.fields, key.field_count * sizeof(int64_t))
    cdef tuple items = PyTuple_New(1 + key.object_count)
    cdef Py_ssize_t index
    for index in range(1 + key.object_count):
        item = <object>key.objects[index - 1] if index else fields
        Py_INCREF(item)  # PyTuple_SET_ITEM steals this reference
        PyTuple_SET_ITEM(items, index, item)
    return items


cdef bint is_immutable(value) except -1:
    """Whether `value` may be keyed by equality. A tensor may not: it is hashed by identity, and its value can change.

    The instances of pyconv's own classes, such as plans and sentinels, count as immutable.
    """
    cdef type value_type = type(value)
    if value_type in immutable_types:
        return True
    if issubclass(value_type, IMMUTABLE_BASES) or value_type.__module__.startswith("pyconv."):
        immutable_types.add(value_type)
        return True
    return False


cdef inline bint has_type_key(cnp.ndarray array) noexcept:
    return is_real(array) or cnp.PyArray_ISCOMPLEX(array)  # the type number does not identify any other dtype


cdef inline void append_array_type(call_key *key, cnp.ndarray array, bint is_size_class=False) noexcept:
    """The dtype, rank, byte order and writeable flag. The field is negative, unlike the address of a type."""
    key.is_valid &= has_type_key(array)
    cdef int flags = is_size_class << 2 | cnp.PyArray_ISBYTESWAPPED(array) << 1 | cnp.PyArray_ISWRITEABLE(array)
    append_field(key, ~(<int64_t><unsigned int>cnp.PyArray_TYPE(array) << 16 | array.ndim << 3 | flags))


cdef int append_value(call_key *key, value, bint by_layout) except -1:
    """With `by_layout`, an array is keyed by its type, shape and strides, also inside a tuple or a list."""
    cdef int axis, overflow
    cdef int64_t bits
    cdef double number
    if by_layout and type(value) is cnp.ndarray:
        append_array_type(key, <cnp.ndarray>value)
        for axis in range((<cnp.ndarray>value).ndim):
            append_field(key, (<cnp.ndarray>value).shape[axis])
            append_field(key, (<cnp.ndarray>value).strides[axis])
        return 0
    append_field(key, <intptr_t>Py_TYPE(value))  # 1, 1.0 and True compare equal, but are not equally valid
    if value is None:
        pass
    elif type(value) is int or type(value) is bool:
        append_field(key, PyLong_AsLongLongAndOverflow(value, &overflow))
        key.is_valid &= not overflow
    elif type(value) is float:
        number = value
        memcpy(&bits, &number, sizeof(bits))
        append_field(key, bits)
    elif type(value) is tuple or type(value) is list:
        append_field(key, len(value))
        for item in value:
            if key.is_valid:  # which also ends the recursion of a list that contains itself
                append_value(key, item, by_layout)
    elif isinstance(value, tuple):  # such as torch.Size or a named tuple
        append_object(key, value)
        append_value(key, PyTuple_GetSlice(value, 0, PY_SSIZE_T_MAX), False)
    else:
        append_object(key, value)
        key.is_valid &= type(value) is str or is_immutable(value)
    return 0
