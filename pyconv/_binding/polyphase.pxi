# Polyphase filters that need no plan, for small calls of `signal.upfirdn` and for the non-finite outputs of large ones.

cimport cython
from libc.math cimport isfinite

cdef enum:
    PRODUCTS_PER_SIGNAL_CHECK = 1 << 25

ctypedef fused inexact:
    float
    double
    float complex
    double complex


cdef struct Polyphase:
    size_t up, down, tap_count
    Py_ssize_t row_count, input_size, output_size, margin
    bint keeps_finite


cdef inline bint is_finite_number(inexact value) noexcept nogil:
    if inexact is float or inexact is double:
        return isfinite(value)
    else:
        return isfinite(value.real) and isfinite(value.imag)


cdef inline bint is_all_nan(inexact value) noexcept nogil:
    if inexact is float or inexact is double:
        return value != value
    else:
        return value.real != value.real and value.imag != value.imag


cdef inline inexact sum_phase(const inexact *h, size_t up, const inexact *x, Py_ssize_t count) noexcept nogil:
    """The sum of `h[j * up] * x[-j]`. Four products are added first, so only one addition in four waits for the last."""
    cdef inexact total = 0
    cdef Py_ssize_t index
    while count >= 4:
        x -= 4
        total = total + ((h[0] * x[4] + h[up] * x[3]) + (h[2 * up] * x[2] + h[3 * up] * x[1]))
        if is_all_nan(total):
            return total
        h += 4 * up
        count -= 4
    for index in range(count):
        total = total + h[index * up] * x[-index]
    return total


@cython.cdivision(True)
cdef int run_polyphase(Polyphase p, const inexact *h, const inexact *x, inexact *out) except -1 nogil:
    cdef Py_ssize_t phase_tap_count = (p.tap_count - 1) // p.up + 1
    cdef size_t long_phase_count = (p.tap_count - 1) % p.up + 1  # The last tap of every other phase is an implicit 0.
    cdef size_t phase, phase_step = p.down % p.up
    cdef Py_ssize_t index, newest, start, stop, sample_step = p.down // p.up, product_count = 0
    cdef inexact total, zero = 0
    for _ in range(p.row_count):
        newest = p.margin
        phase = 0
        for index in range(p.output_size):
            if not (p.keeps_finite and is_finite_number(out[index])):
                start = max(0, newest - p.input_size + 1)
                stop = min(phase_tap_count, newest + 1)
                total = 0
                if start < stop == phase_tap_count and phase >= long_phase_count:
                    stop -= 1
                    total = zero * x[newest - stop]  # SciPy multiplies it too, so an infinity gives NaN.
                if start < stop:
                    total = total + sum_phase(h + phase + start * p.up, p.up, x + newest - start, stop - start)
                out[index] = total
                product_count += phase_tap_count
                if product_count >= PRODUCTS_PER_SIGNAL_CHECK:
                    product_count = 0
                    with gil:
                        run_signal_handlers()
            newest += sample_step
            phase += phase_step
            if phase >= p.up:
                phase -= p.up
                newest += 1
        x += p.input_size
        out += p.output_size
    return 0


cdef int check_rows(cnp.ndarray h, cnp.ndarray x, cnp.ndarray out, size_t up) except -1:
    if not (up and cnp.PyArray_SIZE(h) and x.ndim == out.ndim > 0 and cnp.PyArray_ISCARRAY(out)
            and cnp.PyArray_CompareLists(x.shape, out.shape, out.ndim - 1)):
        check_status(PYCONV_INVALID)
    return 0


cdef void describe_rows(cnp.ndarray array, pyconv_tensor *tensor) noexcept:
    """The rows of a C-contiguous array are the batch."""
    init_tensor(array, tensor)
    tensor.shape[0] = cnp.PyArray_MultiplyList(array.shape, array.ndim - 1)
    tensor.shape[TENSOR_RANK - 1] = array.shape[array.ndim - 1]
    tensor.strides[0] = array.shape[array.ndim - 1] * cnp.PyArray_ITEMSIZE(array)
    tensor.strides[TENSOR_RANK - 1] = cnp.PyArray_ITEMSIZE(array)


@cython.cdivision(True)
def filter_phases(
    int padding_mode, cnp.ndarray h not None, cnp.ndarray x not None, cnp.ndarray out not None, int up, int down, /
):
    """As `resample_rows` for real operands. The outputs of each phase are one strided call of the filter kernels."""
    if up < 1 or not is_real(out):
        check_status(PYCONV_INVALID)
    check_rows(h, x, out, up)
    x = as_contiguous(x, cnp.PyArray_TYPE(out))
    h = as_float64(h)
    cdef cnp.npy_intp tap_count = (cnp.PyArray_SIZE(h) - 1) // up + 1
    cdef cnp.ndarray buffer = cnp.PyArray_EMPTY(1, &tap_count, cnp.NPY_FLOAT64, 0)
    cdef double *taps = <double *>buffer.data
    cdef int64_t index, tap, source, first_sample, h_size = cnp.PyArray_SIZE(h), output_size = out.shape[out.ndim - 1]
    cdef pc_filter_formula formula = pc_filter_formula(kind=PC_FILTER_DENSE, taps=taps, component_count=1, divisor=1)
    cdef pyconv_window windows[MAX_SPATIAL_RANK]
    cdef pyconv_tensor x_tensor, y_tensor
    copy_windows(windows, ())
    describe_rows(x, &x_tensor)
    describe_rows(out, &y_tensor)
    y_tensor.strides[TENSOR_RANK - 1] *= up
    for index in range(min(up, output_size)):
        for tap in range(tap_count):
            source = index * down % up + (tap_count - 1 - tap) * up
            taps[tap] = (<const double *>h.data)[source] if source < h_size else 0
        y_tensor.data = out.data + index * cnp.PyArray_ITEMSIZE(out)
        y_tensor.shape[TENSOR_RANK - 1] = (output_size - 1 - index) // up + 1
        first_sample = index * down // up + 1 - tap_count
        windows[MAX_SPATIAL_RANK - 1] = pyconv_window(
            kernel=tap_count, stride=down, dilation=1, before=-first_sample,
            after=first_sample + (y_tensor.shape[TENSOR_RANK - 1] - 1) * down + tap_count - x.shape[x.ndim - 1])
        run_filter_formula(windows, padding_mode, &formula, &x_tensor, &y_tensor)


def resample_rows(
    cnp.ndarray h not None, cnp.ndarray x not None, cnp.ndarray out not None,
    size_t up, size_t down, Py_ssize_t margin=0, bint keeps_finite=False,
):
    """`signal.upfirdn` along the last axis, in the dtype of `out`, which must be C-contiguous.

    The first `margin` samples of a row precede the signal. With `keeps_finite`, only non-finite outputs are computed.
    """
    cdef int type_number = cnp.PyArray_TYPE(out)
    cdef int last_axis = out.ndim - 1
    h = as_contiguous(h, type_number)
    x = as_contiguous(x, type_number)
    check_rows(h, x, out, up)
    cdef Polyphase p = Polyphase(
        up, down, cnp.PyArray_SIZE(h), cnp.PyArray_MultiplyList(out.shape, last_axis),
        x.shape[last_axis], out.shape[last_axis], margin, keeps_finite,
    )
    with nogil:
        if type_number == cnp.NPY_FLOAT:
            run_polyphase(p, <float *>h.data, <float *>x.data, <float *>out.data)
        elif type_number == cnp.NPY_DOUBLE:
            run_polyphase(p, <double *>h.data, <double *>x.data, <double *>out.data)
        elif type_number == cnp.NPY_CFLOAT:
            run_polyphase(p, <float complex *>h.data, <float complex *>x.data, <float complex *>out.data)
        elif type_number == cnp.NPY_CDOUBLE:
            run_polyphase(p, <double complex *>h.data, <double complex *>x.data, <double complex *>out.data)
        else:
            with gil:
                check_status(PYCONV_INVALID)
