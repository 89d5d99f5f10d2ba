# Loops over a kernel's values that pyconv.scipy may run on every call. In NumPy they would outlast a small convolution.

from cpython.object cimport PyObject_CallFunctionObjArgs
from libc.float cimport DBL_EPSILON, FLT_MAX, FLT_MIN
from libc.math cimport fabs, floor

cdef extern from "ops/filter/copy.h" nogil:
    ctypedef struct pc_loop:
        int64_t count
        Py_ssize_t dst_stride, src_stride

    void pc_copy_items(char *dst, const char *src, size_t item_bytes, pc_loop items, pc_loop rows)

cdef enum:
    MAX_DENOMINATOR = 1 << 20  # Weights that are multiples of its reciprocal, such as 1/16, are summed as integers.
    MAX_SCALAR_CAST_COUNT = 256


cdef cnp.ndarray as_float64(cnp.ndarray array, int flags=0):
    """As `as_contiguous`. NumPy takes longer to set up a cast or a copy than a loop over a small kernel does."""
    cdef int type_number = cnp.PyArray_TYPE(array), last_axis = array.ndim - 1
    if type_number == cnp.NPY_FLOAT64 and cnp.PyArray_ISCARRAY_RO(array) and not flags:
        return array
    if not (type_number in (cnp.NPY_FLOAT32, cnp.NPY_FLOAT64) and cnp.PyArray_ISBEHAVED_RO(array)
            and 0 <= last_axis <= 1 and cnp.PyArray_SIZE(array) <= MAX_SCALAR_CAST_COUNT):
        return as_contiguous(array, cnp.NPY_FLOAT64, flags)
    cdef cnp.ndarray copy = cnp.PyArray_EMPTY(array.ndim, array.shape, cnp.NPY_FLOAT64, 0)
    cdef double *value = <double *>copy.data
    cdef const char *item
    cdef cnp.npy_intp row, column
    for row in range(array.shape[0] if last_axis else 1):
        for column in range(array.shape[last_axis]):
            item = array.data + row * array.strides[0] + column * array.strides[last_axis]
            value[0] = (<const float *>item)[0] if type_number == cnp.NPY_FLOAT32 else (<const double *>item)[0]
            value += 1
    return copy


cpdef cnp.ndarray reverse_items(cnp.ndarray array):
    """Returns the items of a numeric array in reverse row-major order. NumPy does not vectorize that copy."""
    if array is None or not has_type_key(array):
        check_status(PYCONV_INVALID)
    array = as_contiguous(array, cnp.PyArray_TYPE(array))
    cdef cnp.ndarray copy = cnp.PyArray_EMPTY(array.ndim, array.shape, cnp.PyArray_TYPE(array), 0)
    cdef Py_ssize_t count = cnp.PyArray_SIZE(array), size = cnp.PyArray_ITEMSIZE(array)
    if count:
        pc_copy_items(copy.data, array.data + (count - 1) * size, size, pc_loop(count, size, -size), pc_loop(1, 0, 0))
    return copy


def zero_negligible_weights(cnp.ndarray kernel not None, /):
    """Returns a float64 copy with 0 for each weight that is NaN or at most epsilon, and the count of the others."""
    cdef cnp.ndarray copy = as_float64(kernel, cnp.NPY_ARRAY_ENSURECOPY)
    cdef double *weights = <double *>copy.data
    cdef Py_ssize_t nonzero_count = 0
    for index in range(cnp.PyArray_SIZE(copy)):
        if fabs(weights[index]) > DBL_EPSILON:
            nonzero_count += 1
        else:
            weights[index] = 0
    return copy, nonzero_count


def sum_magnitudes(cnp.ndarray kernel not None, /):
    cdef cnp.ndarray weights = as_float64(kernel)
    cdef double total = 0
    for index in range(cnp.PyArray_SIZE(weights)):
        total += fabs((<const double *>weights.data)[index])
    return total


def needs_float64_sums(cnp.ndarray kernel not None, /):
    """Whether a weight is outside float32's range, or they cancel so far that sums of an offset image lose 4 bits."""
    cdef cnp.ndarray weights = as_float64(kernel)
    cdef double weight, total = 0, magnitude = 0
    for index in range(cnp.PyArray_SIZE(weights)):
        weight = (<const double *>weights.data)[index]
        if 0 < fabs(weight) < FLT_MIN:
            return True
        total += weight
        magnitude += fabs(weight)
    return 16 * fabs(total) < magnitude or magnitude > FLT_MAX


def to_integer_multiples(cnp.ndarray kernel not None, /):
    """Returns (int64 array, scale) whose product is `kernel`, or None. The scale is the largest power of two up to 1."""
    cdef cnp.ndarray weights = as_float64(kernel)
    cdef cnp.ndarray multiples = cnp.PyArray_EMPTY(weights.ndim, weights.shape, cnp.NPY_INT64, 0)
    cdef int64_t *numerators = <int64_t *>multiples.data
    cdef int64_t set_bits = MAX_DENOMINATOR
    cdef double scaled
    for index in range(cnp.PyArray_SIZE(weights)):
        scaled = (<const double *>weights.data)[index] * <double>MAX_DENOMINATOR
        if not (fabs(scaled) < 2.0**53 and scaled == floor(scaled)):
            return None
        numerators[index] = <int64_t>scaled
        set_bits |= numerators[index]
    cdef int64_t common_divisor = set_bits & -set_bits  # the lowest set bit
    for index in range(cnp.PyArray_SIZE(weights)):
        numerators[index] //= common_divisor
    return multiples, common_divisor / <double>MAX_DENOMINATOR


cdef object exponentiate = np.exp, add_items = np.add.reduce


@cython.cdivision(True)
def compute_gaussian_taps(double variance, double exponent_scale, int order, Py_ssize_t radius, /):
    """The normalized `exp(exponent_scale * x**2)` times the Hermite polynomial of degree `order`.

    NumPy computes the exponentials and their sum, so that order 0 has SciPy's bits.
    """
    cdef cnp.npy_intp index, size = 2 * radius + 1
    cdef cnp.ndarray taps = cnp.PyArray_EMPTY(1, &size, cnp.NPY_FLOAT64, 0)
    cdef double *weights = <double *>taps.data
    cdef double offset, previous, hermite
    cdef int degree
    for index in range(size):
        offset = index - radius
        weights[index] = exponent_scale * (offset * offset)
    PyObject_CallFunctionObjArgs(exponentiate, <PyObject *>taps, <PyObject *>taps, NULL)
    cdef double total = PyObject_CallFunctionObjArgs(add_items, <PyObject *>taps, NULL)
    for index in range(size):
        previous = 0
        hermite = 1
        for degree in range(order):
            previous, hermite = hermite, ((index - radius) * hermite - degree * previous) / variance
        weights[index] = hermite * (weights[index] / total)
    return taps
