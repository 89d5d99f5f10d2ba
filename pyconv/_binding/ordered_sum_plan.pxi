# Correlations with the bits of scipy.ndimage's. ops/ordered_sum/problem.h describes them.

from cpython.long cimport PyLong_AsSsize_t
from cpython.tuple cimport PyTuple_GetItem

cdef extern from "api/ordered_sum.h" nogil:
    ctypedef enum pc_sum_order:
        PC_SUM_ROW_MAJOR
        PC_SUM_LINE
        PC_SUM_BOX

    ctypedef struct pc_ordered_sum:
        pyconv_tensor x, y
        int64_t kernel_shape[5]
        int64_t anchor[5]
        const double *weights
        pc_sum_order order
        pyconv_padding_mode padding_mode
        double fill_value, divisor

    pyconv_status pc_compute_ordered_sum(const pc_ordered_sum *problem, const pyconv_runtime *runtime)

cdef extern from "api/filter.h":
    const pc_filter_kind PC_FILTER_SUM

cdef extern from "numpy/arrayobject.h":
    object PyArray_NewLikeArray(cnp.ndarray prototype, cnp.NPY_ORDER order, void *descr, int allows_subclass)

# Beyond either of these, the mean of a floating-point line is faster on the filter kernels, despite their overhead.
cdef enum:
    MAX_ORDERED_LINE_SIZE = 1024
    MAX_ORDERED_LINE_WINDOW_SIZE = 96


cdef int describe_trailing_axes(cnp.ndarray array, pyconv_tensor *tensor) except -1:
    cdef int axis, first_axis = TENSOR_RANK - array.ndim
    if first_axis < 0 or not is_real(array):
        check_status(PYCONV_INVALID)
    init_tensor(array, tensor)
    for axis in range(array.ndim):
        tensor.shape[first_axis + axis] = array.shape[axis]
        tensor.strides[first_axis + axis] = array.strides[axis]
    return 0


cdef int run_filter_formula(const pyconv_window *windows, int padding_mode, const pc_filter_formula *formula,
                            const pyconv_tensor *x, const pyconv_tensor *y) except -1:
    cdef pyconv_runtime runtime = begin_call()
    with nogil:
        status = pc_run_filter_formula(windows, <pyconv_padding_mode>padding_mode, formula, x, y, &runtime)
    return end_call(status)


cdef int run_ordered_sum(pc_ordered_sum *problem, cnp.ndarray x, cnp.ndarray out) except -1:
    if not cnp.PyArray_ISWRITEABLE(out):
        check_status(PYCONV_INVALID)
    describe_trailing_axes(x, &problem.x)
    describe_trailing_axes(out, &problem.y)
    cdef pyconv_runtime runtime = begin_call()
    with nogil:
        status = pc_compute_ordered_sum(problem, &runtime)
    return end_call(status)


cdef class OrderedSumPlan:
    """`padding` has a `(before, after)` pair for each of at most five axes, which gives the kernel's shape too.

    `flip` reverses the kernel.
    """

    cdef pc_ordered_sum problem
    cdef int64_t tap_count
    cdef bint flip

    def __cinit__(self, tuple padding not None, int order, int padding_mode, double fill_value, double divisor,
                  bint flip):
        cdef int64_t before, after
        cdef Py_ssize_t axis, first_axis = TENSOR_RANK - len(padding)
        if first_axis < 0:
            check_status(PYCONV_INVALID)
        self.flip = flip
        self.tap_count = 1
        for axis in range(TENSOR_RANK):
            before, after = (0, 0) if axis < first_axis else padding[axis - first_axis]
            self.problem.anchor[axis] = before
            self.problem.kernel_shape[axis] = before + 1 + after
            self.tap_count *= before + 1 + after
        self.problem.order = <pc_sum_order>order
        self.problem.padding_mode = <pyconv_padding_mode>padding_mode
        self.problem.fill_value = fill_value
        self.problem.divisor = divisor

    def forward(self, cnp.ndarray x not None, cnp.ndarray kernel not None, cnp.ndarray out not None, /):
        """`out` must overlap neither `x` nor `kernel`."""
        kernel = reverse_items(as_float64(kernel)) if self.flip else as_float64(kernel)
        if cnp.PyArray_SIZE(kernel) != self.tap_count:
            check_status(PYCONV_INVALID)
        cdef pc_ordered_sum problem = self.problem
        problem.weights = <const double *>kernel.data
        run_ordered_sum(&problem, x, out)


cdef bint is_long_float_mean(const pc_ordered_sum *problem, cnp.ndarray x, cnp.ndarray out) noexcept:
    return (problem.order == PC_SUM_BOX and x.ndim == 1 and problem.fill_value == 0
            and cnp.PyArray_TYPE(x) == cnp.PyArray_TYPE(out) and cnp.PyArray_ISFLOAT(out) and cnp.PyArray_ISBEHAVED(out)
            and (x.shape[0] > MAX_ORDERED_LINE_SIZE or problem.divisor > MAX_ORDERED_LINE_WINDOW_SIZE))


cdef int filter_line_mean(pc_ordered_sum *problem, cnp.ndarray x, cnp.ndarray out) except -1:
    cdef int64_t size = problem.kernel_shape[TENSOR_RANK - 1], before = problem.anchor[TENSOR_RANK - 1]
    cdef pc_filter_formula formula = pc_filter_formula(kind=PC_FILTER_SUM, taps=NULL, component_count=1, divisor=size)
    cdef pyconv_window windows[MAX_SPATIAL_RANK]
    copy_windows(windows, ())
    windows[MAX_SPATIAL_RANK - 1] = pyconv_window(
        kernel=size, stride=1, dilation=1, before=before, after=size - 1 - before)
    describe_trailing_axes(x, &problem.x)
    describe_trailing_axes(out, &problem.y)
    return run_filter_formula(windows, problem.padding_mode, &formula, &problem.x, &problem.y)


cdef Py_ssize_t get_integer_item(items, Py_ssize_t index) except? -1:
    """Unpacking a tuple instead would take kilobytes of code."""
    return PyLong_AsSsize_t(<object>PyTuple_GetItem(items, index))


cdef int run_ordered_pass(step, double fill_value, cnp.ndarray x, cnp.ndarray out) except -1:
    cdef Py_ssize_t axis, filtered_axis = get_integer_item(step, 0)
    cdef int64_t before = get_integer_item(<object>PyTuple_GetItem(step, 1), 0)
    cdef int64_t size = before + 1 + get_integer_item(<object>PyTuple_GetItem(step, 1), 1)
    cdef int padding_mode = get_integer_item(step, 2)
    cdef cnp.ndarray kernel = <object>PyTuple_GetItem(step, 3)
    if kernel is not None:
        kernel = as_float64(kernel)
    if not 0 <= filtered_axis < x.ndim or (kernel is not None and cnp.PyArray_SIZE(kernel) != size):
        check_status(PYCONV_INVALID)
    filtered_axis += TENSOR_RANK - x.ndim
    cdef pc_ordered_sum problem
    for axis in range(TENSOR_RANK):
        problem.anchor[axis] = before if axis == filtered_axis else 0
        problem.kernel_shape[axis] = size if axis == filtered_axis else 1
    problem.order = PC_SUM_BOX if kernel is None else PC_SUM_LINE
    problem.weights = NULL if kernel is None else <double *>kernel.data
    problem.divisor = size if kernel is None else 1
    problem.padding_mode = <pyconv_padding_mode>padding_mode
    problem.fill_value = fill_value if padding_mode == PYCONV_ZEROS else 0
    if is_long_float_mean(&problem, x, out):
        return filter_line_mean(&problem, x, out)
    return run_ordered_sum(&problem, x, out)


def run_ordered_passes(list passes not None, double fill_value, cnp.ndarray x not None, cnp.ndarray out not None, /):
    """Runs `passes` in order, and stores each result in the dtype of `out`, which must not overlap `x`.

    A pass is a function of its input and its output, or the ordered sum `(axis, (before, after), padding_mode, kernel)`,
    which pads with `fill_value`. One whose kernel is None is a mean.
    """
    cdef cnp.ndarray target
    cdef cnp.ndarray temporary = PyArray_NewLikeArray(out, cnp.NPY_KEEPORDER, NULL, 0) if len(passes) > 1 else None
    cdef Py_ssize_t index
    for index in range(len(passes)):
        step = passes[index]
        target = out if (len(passes) - index) & 1 else temporary  # The last result is in `out`.
        if type(step) is tuple:
            run_ordered_pass(step, fill_value, x, target)
        else:
            step(x, target)
        x = target
