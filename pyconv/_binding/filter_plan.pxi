# Image filters.

cdef extern from "api/filter.h" nogil:
    ctypedef enum pc_filter_kind:
        PC_FILTER_SEPARABLE
        PC_FILTER_MAGNITUDE
        PC_FILTER_DENSE

    ctypedef struct pc_filter_formula:
        pc_filter_kind kind
        const double *taps
        int component_count
        double divisor

    int64_t pc_count_windows(const pyconv_window *window, int64_t size)
    pyconv_status pc_run_filter_formula(const pyconv_window *windows, pyconv_padding_mode padding_mode,
                                        const pc_filter_formula *formula, const pyconv_tensor *x,
                                        const pyconv_tensor *y, const pyconv_runtime *runtime)


cdef class FilterPlan:
    """A filter from `x` to `y`, or between arrays that differ from them only in size. `kind` is a `pc_filter_kind`."""

    cdef pyconv_window windows[3]
    cdef pyconv_padding_mode padding_mode
    cdef pc_filter_kind kind
    cdef int64_t tap_count  # of one component
    cdef readonly TensorDescriptor x, y

    def __cinit__(self, *, TensorDescriptor x not None, TensorDescriptor y not None, windows, int padding_mode, int kind):
        self.x = x
        self.y = y
        self.padding_mode = <pyconv_padding_mode>padding_mode
        self.kind = <pc_filter_kind>kind
        copy_windows(self.windows, windows)
        if self.kind == PC_FILTER_DENSE:
            self.tap_count = self.windows[0].kernel * self.windows[1].kernel * self.windows[2].kernel
        elif self.kind == PC_FILTER_SEPARABLE or self.kind == PC_FILTER_MAGNITUDE:
            self.tap_count = self.windows[0].kernel + self.windows[1].kernel + self.windows[2].kernel

    cdef int compute_result_shape(self, cnp.ndarray x, cnp.npy_intp *shape) except -1:
        if x.ndim != self.x.ndim:
            check_status(PYCONV_INVALID)
        cdef int axis, index
        cdef bint has_windows
        for axis in range(x.ndim):
            index = self.x.tensor_axes[axis] - (TENSOR_RANK - MAX_SPATIAL_RANK)
            has_windows = index >= 0 and x.shape[axis] > 0
            shape[axis] = pc_count_windows(&self.windows[index], x.shape[axis]) if has_windows else x.shape[axis]
        return 0

    def describe_result(self, cnp.ndarray x not None):
        cdef cnp.npy_intp shape[TENSOR_RANK]
        self.compute_result_shape(x, shape)
        return TensorDescriptor(axes=self.y.axes, shape=to_shape(shape, x.ndim), dtype=self.y.dtype, order=self.y.order)

    def forward(self, cnp.ndarray x not None, cnp.ndarray taps, cnp.ndarray out, double divisor=1):
        """`taps` and `divisor` are those of `pc_filter_formula`. A kind without taps takes None."""
        cdef pc_filter_formula formula = pc_filter_formula(kind=self.kind, taps=NULL, component_count=1, divisor=divisor)
        if self.tap_count:
            if taps is None:
                check_status(PYCONV_INVALID)
            taps = as_float64(taps)
            formula.taps = <const double *>taps.data
            formula.component_count = cnp.PyArray_SIZE(taps) // self.tap_count
            if not 1 <= formula.component_count <= (3 if self.kind == PC_FILTER_MAGNITUDE else 1):
                check_status(PYCONV_INVALID)
        cdef cnp.ndarray y = out
        cdef cnp.npy_intp shape[TENSOR_RANK]
        if out is None or may_overlap(out, x) or may_overlap(out, taps) or not cnp.PyArray_ISALIGNED(out):
            self.compute_result_shape(x, shape)
            y = self.y.allocate_resized(shape)

        cdef pyconv_tensor x_tensor, y_tensor
        self.x.describe(x, &x_tensor)
        self.y.describe(y, &y_tensor)
        cdef pyconv_runtime runtime = begin_call()
        with nogil:
            status = pc_run_filter_formula(self.windows, self.padding_mode, &formula, &x_tensor, &y_tensor, &runtime)
        end_call(status)
        return write_back(y, out)


def pack_taps(kernels):
    """The `taps` of `FilterPlan.forward` for 1-D `kernels`. The leading axes that they omit get one tap of 1."""
    cdef list arrays = [as_float64(kernel) for kernel in kernels]
    cdef cnp.ndarray kernel
    cdef cnp.npy_intp index, start = max(0, MAX_SPATIAL_RANK - len(arrays)), count = start
    for kernel in arrays:
        count += cnp.PyArray_SIZE(kernel)
    cdef cnp.ndarray taps = cnp.PyArray_EMPTY(1, &count, cnp.NPY_FLOAT64, 0)
    for index in range(start):
        (<double *>taps.data)[index] = 1
    for kernel in arrays:
        memcpy(<double *>taps.data + start, kernel.data, cnp.PyArray_NBYTES(kernel))
        start += cnp.PyArray_SIZE(kernel)
    return taps
