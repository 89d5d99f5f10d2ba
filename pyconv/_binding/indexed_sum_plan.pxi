# Small correlations of scipy.signal: a filter that needs no plan, and a scalar loop by tables of indices for calls that
# are smaller than the overhead of the vector kernels.

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport uint64_t

cdef extern from "tensor/padding.h" nogil:
    ctypedef struct pc_padding_run:
        int64_t count, source, step
        bint is_zero

    pc_padding_run pc_get_padding_run(int64_t size, pyconv_padding_mode mode, int64_t index, int64_t step,
                                      int64_t max_count)

ctypedef fused summable:
    uint64_t  # wraps, so it serves signed integers too
    float
    double
    float complex
    double complex


def compute_output_shape(cnp.ndarray image not None, cnp.ndarray kernel not None, int padding_factor, /):
    """With a total padding of `padding_factor * (size - 1)` for each size of `kernel`."""
    if kernel.ndim != image.ndim:
        check_status(PYCONV_INVALID)
    return [image.shape[axis] + (padding_factor - 1) * (kernel.shape[axis] - 1) for axis in range(image.ndim)]


def correlate_dense(TensorDescriptor descriptor not None, int padding_mode, bint extra_before,
                    cnp.ndarray image not None, cnp.ndarray kernel not None, cnp.ndarray out not None, /):
    """Pads or crops both ends of each axis evenly, to give the shape of `out`. `extra_before` locates an odd element.

    `out` must be aligned, and overlap neither operand. The kernel has size 1 along the axes that are not spatial.
    """
    cdef pyconv_window windows[MAX_SPATIAL_RANK]
    cdef int axis, index
    cdef int64_t total, before, tap_count = 1
    if not (kernel.ndim <= image.ndim == out.ndim == descriptor.ndim and cnp.PyArray_ISBEHAVED(out)):
        check_status(PYCONV_INVALID)
    copy_windows(windows, ())
    for axis in range(kernel.ndim):
        index = descriptor.tensor_axes[axis] - (TENSOR_RANK - MAX_SPATIAL_RANK)
        if index >= 0:
            total = out.shape[axis] - image.shape[axis] + kernel.shape[axis] - 1
            before = (total + extra_before) // 2
            windows[index] = pyconv_window(
                kernel=kernel.shape[axis], stride=1, dilation=1, before=before, after=total - before)
            tap_count *= kernel.shape[axis]
    if tap_count != cnp.PyArray_SIZE(kernel):
        check_status(PYCONV_INVALID)
    kernel = as_float64(kernel)
    cdef pc_filter_formula formula = pc_filter_formula(
        kind=PC_FILTER_DENSE, taps=<double *>kernel.data, component_count=1, divisor=1)
    cdef pyconv_tensor x, y
    descriptor.describe(image, &x)
    descriptor.describe(out, &y)
    run_filter_formula(windows, padding_mode, &formula, &x, &y)


cdef struct index_table:
    Py_ssize_t *indices
    Py_ssize_t count


cdef void append_axis(index_table *table, Py_ssize_t size, Py_ssize_t padded_size) noexcept:
    """Extends the flat indices of a block at the origin of the padded image by an inner axis."""
    cdef Py_ssize_t outer, inner, start
    for outer in reversed(range(table.count)):
        start = table.indices[outer] * padded_size
        for inner in range(size):
            table.indices[outer * size + inner] = start + inner
    table.count *= size


cdef void append_padded_axis(index_table *table, Py_ssize_t size, Py_ssize_t before, Py_ssize_t padded_size,
                             pyconv_padding_mode mode) noexcept:
    """Extends the flat index in the image of each padded element by an inner axis. The fill value has the index -1."""
    cdef Py_ssize_t outer, inner, start, index
    cdef Py_ssize_t *row
    cdef pc_padding_run run
    for outer in reversed(range(table.count)):
        start = table.indices[outer] * size
        row = table.indices + outer * padded_size
        inner = 0
        while inner < padded_size:
            run = pc_get_padding_run(size, mode, inner - before, 1, padded_size - inner)
            for index in range(run.count):
                row[inner + index] = -1 if run.is_zero or start < 0 else start + run.source + index * run.step
            inner += run.count
    table.count *= padded_size


cdef class IndexedSumPlan:
    """Correlates non-empty arrays of any size. `padding` has a `(before, after)` pair for each axis.

    The sums have the dtype of `fill_value`, and are cast to `dtype`. `flip` reverses the kernel.
    """

    cdef cnp.ndarray padding, fill_value
    cdef pyconv_padding_mode padding_mode
    cdef cnp.dtype dtype
    cdef bint flip

    def __cinit__(self, padding, int padding_mode, cnp.ndarray fill_value not None, cnp.dtype dtype not None, bint flip):
        self.padding = as_contiguous(padding, cnp.NPY_INTP)
        self.padding_mode = <pyconv_padding_mode>padding_mode
        self.fill_value = fill_value
        self.dtype = dtype
        self.flip = flip
        if fill_value.dtype.char not in "lqfdFD":
            check_status(PYCONV_INVALID)

    def forward(self, cnp.ndarray image not None, cnp.ndarray kernel not None, /):
        cdef int axis, type_number = cnp.PyArray_TYPE(self.fill_value)
        cdef const cnp.npy_intp *padding = <cnp.npy_intp *>self.padding.data
        cdef cnp.npy_intp shape[NUMPY_MAX_NDIM]
        cdef Py_ssize_t padded_count = 1
        if kernel.ndim != image.ndim or cnp.PyArray_SIZE(self.padding) != 2 * image.ndim:
            check_status(PYCONV_INVALID)
        for axis in range(image.ndim):
            shape[axis] = padding[2 * axis] + image.shape[axis] + padding[2 * axis + 1]
            padded_count *= shape[axis]
            shape[axis] -= kernel.shape[axis] - 1
            if min(shape[axis], image.shape[axis], kernel.shape[axis]) < 1:
                check_status(PYCONV_INVALID)
        image = as_contiguous(image, type_number)
        kernel = as_contiguous(kernel, type_number)
        cdef cnp.ndarray out = cnp.PyArray_EMPTY(image.ndim, shape, type_number, 0)
        if type_number == cnp.NPY_FLOAT:
            sum_by_index(self, image, kernel, out, padded_count, <float *>out.data)
        elif type_number == cnp.NPY_DOUBLE:
            sum_by_index(self, image, kernel, out, padded_count, <double *>out.data)
        elif type_number == cnp.NPY_CFLOAT:
            sum_by_index(self, image, kernel, out, padded_count, <float complex *>out.data)
        elif type_number == cnp.NPY_CDOUBLE:
            sum_by_index(self, image, kernel, out, padded_count, <double complex *>out.data)
        else:
            sum_by_index(self, image, kernel, out, padded_count, <uint64_t *>out.data)
        return out if self.dtype.type_num == type_number else cnp.PyArray_Cast(out, self.dtype.type_num)


cdef void fill_tables(IndexedSumPlan plan, cnp.ndarray image, cnp.ndarray kernel, cnp.ndarray out,
                      index_table *sources, index_table *window_starts, index_table *tap_offsets) noexcept:
    cdef Py_ssize_t before, padded_size, index
    cdef int axis
    sources.indices[0] = window_starts.indices[0] = tap_offsets.indices[0] = 0
    sources.count = window_starts.count = tap_offsets.count = 1
    for axis in range(image.ndim):
        before = (<cnp.npy_intp *>plan.padding.data)[2 * axis]
        padded_size = out.shape[axis] + kernel.shape[axis] - 1
        append_padded_axis(sources, image.shape[axis], before, padded_size, plan.padding_mode)
        append_axis(window_starts, out.shape[axis], padded_size)
        append_axis(tap_offsets, kernel.shape[axis], padded_size)
    cdef Py_ssize_t last_offset = tap_offsets.indices[tap_offsets.count - 1]
    for index in range(tap_offsets.count if plan.flip else 0):
        tap_offsets.indices[index] = last_offset - tap_offsets.indices[index]


cdef int sum_by_index(IndexedSumPlan plan, cnp.ndarray image, cnp.ndarray kernel, cnp.ndarray out,
                      Py_ssize_t padded_count, summable *sums) except -1:
    """Output `i` is the sum of `padded[window_starts[i] + tap_offsets[j]] * kernel.flat[j]`."""
    cdef index_table sources, window_starts, tap_offsets
    sources.indices = <Py_ssize_t *>PyMem_Malloc(padded_count * (3 * sizeof(Py_ssize_t) + sizeof(summable)))
    if sources.indices == NULL:
        raise MemoryError
    window_starts.indices = sources.indices + padded_count
    tap_offsets.indices = window_starts.indices + padded_count
    fill_tables(plan, image, kernel, out, &sources, &window_starts, &tap_offsets)

    cdef summable *padded = <summable *>(tap_offsets.indices + padded_count)
    cdef const summable *values = <summable *>image.data
    cdef const summable *weights = <summable *>kernel.data
    cdef const Py_ssize_t *offsets = tap_offsets.indices
    cdef Py_ssize_t index, tap, tap_count = tap_offsets.count
    cdef summable even_total, odd_total, fill_value = (<summable *>plan.fill_value.data)[0]
    cdef summable *window
    for index in range(padded_count):
        padded[index] = fill_value if sources.indices[index] < 0 else values[sources.indices[index]]
    for index in range(window_starts.count):
        window = padded + window_starts.indices[index]
        even_total = 0
        odd_total = 0
        for tap in range(1, tap_count, 2):
            even_total = even_total + window[offsets[tap - 1]] * weights[tap - 1]
            odd_total = odd_total + window[offsets[tap]] * weights[tap]
        if tap_count & 1:
            even_total = even_total + window[offsets[tap_count - 1]] * weights[tap_count - 1]
        sums[index] = even_total + odd_total
    PyMem_Free(sources.indices)
    return 0
