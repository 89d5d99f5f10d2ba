# Batch norm and its gradient, on arrays of shape (N, C, pixels) and parameters of shape (C,), all of one float dtype.
#
# The kernels take contiguous arrays, or else channels-last ones. An array in any other layout is copied.

from libc.stdlib cimport llabs

cdef extern from "api/array_operators.h" nogil:
    ctypedef struct pc_batch_norm:
        pyconv_type type
        int64_t image_count, channel_count, pixel_count
        const void *x
        const void *scale
        const void *bias
        void *out
        void *running_mean
        void *running_variance
        void *mean
        void *inverse_deviation
        bint is_training
        double momentum, epsilon

    ctypedef struct pc_batch_norm_gradient:
        pc_batch_norm norm
        const void *grad_y
        void *grad_scale
        void *grad_bias

    pyconv_status pc_compute_batch_norm(const pc_batch_norm *problem, const pyconv_runtime *runtime)
    pyconv_status pc_compute_batch_norm_gradient(const pc_batch_norm_gradient *gradient, const pyconv_runtime *runtime)


cdef bint is_channels_last_batch(cnp.ndarray array) noexcept:
    cdef cnp.npy_intp stride = cnp.PyArray_ITEMSIZE(array)
    cdef int axis
    for axis in (1, 2, 0):
        if array.shape[axis] != 1 and array.strides[axis] != stride:
            return False
        stride *= array.shape[axis]
    return True


cdef inline bint has_innermost_channels(cnp.ndarray x) noexcept:
    return llabs(x.strides[1]) < llabs(x.strides[2]) and not cnp.PyArray_IS_C_CONTIGUOUS(x)


cdef int describe_batch_norm(cnp.ndarray x, pc_batch_norm *problem) except -1:
    if x.ndim != 3:
        raise ValueError(f"x has {x.ndim} axes, expected 3")
    cdef bint channels_last = has_innermost_channels(x)
    problem.type = to_element_type(x.descr)
    problem.image_count = x.shape[0] * (x.shape[2] if channels_last else 1)
    problem.channel_count = x.shape[1]
    problem.pixel_count = 1 if channels_last else x.shape[2]
    return 0


cdef void *get_operand_address(cnp.ndarray array, int ndim, bint is_output, cnp.ndarray x, list copies) except? NULL:
    """The address of `array`, or of a copy in the layout of `x`. `copies` gets (copy, the output it replaces or None)."""
    if array is None:
        return NULL
    cdef cnp.npy_intp *shape = x.shape + (1 if ndim == 1 else 0)
    if (array.ndim != ndim or memcmp(array.shape, shape, ndim * sizeof(cnp.npy_intp))
            or cnp.PyArray_TYPE(array) != cnp.PyArray_TYPE(x) or (is_output and not cnp.PyArray_ISWRITEABLE(array))):
        check_status(PYCONV_INVALID)
    cdef bint channels_last = ndim == 3 and has_innermost_channels(x)
    if cnp.PyArray_ISBEHAVED_RO(array) and (
            is_channels_last_batch(array) if channels_last else cnp.PyArray_IS_C_CONTIGUOUS(array)):
        return array.data
    if channels_last:
        array = cnp.PyArray_SwapAxes(array, 1, 2)
    cdef cnp.ndarray copy = as_contiguous(array, cnp.PyArray_TYPE(array))
    copies.append((copy, array if is_output else None))
    return copy.data


cdef cnp.ndarray allocate_statistic(cnp.ndarray x):
    return cnp.PyArray_EMPTY(1, &x.shape[1], cnp.PyArray_TYPE(x), 0)


cdef int write_copies_back(list copies) except -1:
    for copy, output in copies:
        write_back(copy, output)
    return 0


def compute_batch_norm(cnp.ndarray x not None, cnp.ndarray scale, cnp.ndarray bias, cnp.ndarray running_mean,
                       cnp.ndarray running_variance, cnp.ndarray out not None, cnp.ndarray mean,
                       cnp.ndarray inverse_deviation, bint is_training, double momentum, double epsilon, /):
    """Training writes `mean` and `inverse_deviation` and updates the running statistics, each if given.

    Evaluation reads the running statistics.
    """
    cdef list copies = []
    cdef pc_batch_norm problem
    describe_batch_norm(x, &problem)
    if is_training and mean is None:
        mean = allocate_statistic(x)
    if is_training and inverse_deviation is None:
        inverse_deviation = allocate_statistic(x)
    problem.x = get_operand_address(x, 3, False, x, copies)
    problem.scale = get_operand_address(scale, 1, False, x, copies)
    problem.bias = get_operand_address(bias, 1, False, x, copies)
    problem.out = get_operand_address(out, 3, True, x, copies)
    problem.running_mean = get_operand_address(running_mean, 1, is_training, x, copies)
    problem.running_variance = get_operand_address(running_variance, 1, is_training, x, copies)
    problem.mean = get_operand_address(mean, 1, True, x, copies) if is_training else NULL
    problem.inverse_deviation = get_operand_address(inverse_deviation, 1, True, x, copies) if is_training else NULL
    problem.is_training = is_training
    problem.momentum = momentum
    problem.epsilon = epsilon
    cdef pyconv_runtime runtime = begin_call()
    with nogil:
        status = pc_compute_batch_norm(&problem, &runtime)
    end_call(status)
    write_copies_back(copies)


def compute_batch_norm_gradient(cnp.ndarray grad_y not None, cnp.ndarray x not None, cnp.ndarray scale,
                                cnp.ndarray running_mean, cnp.ndarray running_variance, cnp.ndarray mean,
                                cnp.ndarray inverse_deviation, cnp.ndarray grad_x, cnp.ndarray grad_scale,
                                cnp.ndarray grad_bias, bint is_training, double epsilon, /):
    """Training reads `mean` and `inverse_deviation`, and evaluation the running statistics."""
    cdef list copies = []
    cdef pc_batch_norm_gradient gradient
    cdef pc_batch_norm *problem = &gradient.norm
    describe_batch_norm(x, problem)
    problem.x = get_operand_address(x, 3, False, x, copies)
    problem.scale = get_operand_address(scale, 1, False, x, copies)
    problem.bias = NULL
    problem.out = get_operand_address(grad_x, 3, True, x, copies)
    problem.running_mean = NULL if is_training else get_operand_address(running_mean, 1, False, x, copies)
    problem.running_variance = NULL if is_training else get_operand_address(running_variance, 1, False, x, copies)
    problem.mean = get_operand_address(mean, 1, False, x, copies) if is_training else NULL
    problem.inverse_deviation = get_operand_address(inverse_deviation, 1, False, x, copies) if is_training else NULL
    problem.is_training = is_training
    problem.momentum = 0
    problem.epsilon = epsilon
    gradient.grad_y = get_operand_address(grad_y, 3, False, x, copies)
    gradient.grad_scale = get_operand_address(grad_scale, 1, True, x, copies)
    gradient.grad_bias = get_operand_address(grad_bias, 1, True, x, copies)
    cdef pyconv_runtime runtime = begin_call()
    with nogil:
        status = pc_compute_batch_norm_gradient(&gradient, &runtime)
    end_call(status)
    write_copies_back(copies)
