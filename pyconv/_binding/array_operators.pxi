# The operators on arrays of any rank, which networks use. api/array_operators.h describes them.
#
# Each writes into `out`, whose dtype is float32 or float64 and also that of the inputs. Overlaps are not resolved,
# since disjoint channel slices of one array look like them.

cdef extern from "api/array_operators.h" nogil:
    ctypedef struct pc_array:
        void *data
        pyconv_type type
        int rank
        const ptrdiff_t *shape
        const ptrdiff_t *strides

    ctypedef enum pc_formula:
        PC_FORMULA_COPY, PC_FORMULA_COUNT

    ctypedef struct pc_elementwise:
        pc_formula formula
        pc_activation activation
        pc_array inputs[4]
        pc_array out

    ctypedef struct pc_layer_norm:
        pc_array x, scale, bias, out
        double epsilon
        pc_activation activation

    ctypedef struct pc_group_statistics:
        pc_array x, scale, bias, out
        double epsilon
        int64_t group_count

    ctypedef struct pc_softmax:
        pc_array x, out
        bint is_log

    ctypedef struct pc_resize_taps:
        int64_t tap_count
        const int64_t *indices
        const void *weights

    ctypedef struct pc_resize:
        pc_array x, out
        pc_resize_taps taps[2]

    int pc_count_formula_inputs(pc_formula formula)
    pyconv_status pc_compute_elementwise(const pc_elementwise *problem, const pyconv_runtime *runtime)
    pyconv_status pc_compute_layer_norm(const pc_layer_norm *problem, const pyconv_runtime *runtime)
    pyconv_status pc_compute_group_statistics(const pc_group_statistics *problem, const pyconv_runtime *runtime)
    pyconv_status pc_compute_softmax(const pc_softmax *problem, const pyconv_runtime *runtime)
    pyconv_status pc_compute_resize(const pc_resize *problem, const pyconv_runtime *runtime)


cdef cnp.ndarray describe_input(cnp.ndarray array, pc_array *description):
    """Returns the array that it describes, which must outlive the call: `array`, or a copy that the kernels can read."""
    if not cnp.PyArray_ISBEHAVED_RO(array):
        array = array.astype(array.dtype.newbyteorder("="))
    description.data = array.data
    description.type = to_element_type(array.descr)
    description.rank = array.ndim
    description.shape = <const ptrdiff_t *>array.shape
    description.strides = <const ptrdiff_t *>array.strides
    return array


cdef int describe_output(cnp.ndarray out, pc_array *description) except -1:
    if not cnp.PyArray_ISBEHAVED(out):
        raise ValueError("out must be writeable, aligned and in native byte order")
    describe_input(out, description)
    return 0


cdef pc_activation describe_array_activation(ActivationDescriptor activation) except *:
    if activation is None:
        activation = IDENTITY
    if activation.slopes is not None:
        raise ValueError("activation has a slope for each channel, but these operators have no channel axis")
    return pc_activation(
        kind=<pyconv_activation>activation.kind, alpha=activation.alpha, beta=activation.beta, slopes=NULL)


def compute_elementwise(int formula, *inputs, ActivationDescriptor activation=None, cnp.ndarray out not None):
    if not 0 <= formula < PC_FORMULA_COUNT or len(inputs) != pc_count_formula_inputs(<pc_formula>formula):
        raise ValueError(f"there is no formula {formula} with {len(inputs)} inputs")
    cdef pc_elementwise problem
    problem.formula = <pc_formula>formula
    problem.activation = describe_array_activation(activation)
    cdef Py_ssize_t index
    arrays = [describe_input(<cnp.ndarray?>inputs[index], &problem.inputs[index]) for index in range(len(inputs))]
    describe_output(out, &problem.out)
    cdef pyconv_runtime runtime = begin_call()
    with nogil:
        status = pc_compute_elementwise(&problem, &runtime)
    end_call(status)


def compute_layer_norm(cnp.ndarray x not None, cnp.ndarray scale not None, cnp.ndarray bias not None, double epsilon,
                       *, ActivationDescriptor activation=None, cnp.ndarray out not None):
    cdef pc_layer_norm problem
    problem.epsilon = epsilon
    problem.activation = describe_array_activation(activation)
    x = describe_input(x, &problem.x)
    scale = describe_input(scale, &problem.scale)
    bias = describe_input(bias, &problem.bias)
    describe_output(out, &problem.out)
    cdef pyconv_runtime runtime = begin_call()
    with nogil:
        status = pc_compute_layer_norm(&problem, &runtime)
    end_call(status)


def compute_group_statistics(cnp.ndarray x not None, cnp.ndarray scale not None, cnp.ndarray bias not None,
                             double epsilon, int64_t group_count, *, cnp.ndarray out not None):
    cdef pc_group_statistics problem
    problem.epsilon = epsilon
    problem.group_count = group_count
    x = describe_input(x, &problem.x)
    scale = describe_input(scale, &problem.scale)
    bias = describe_input(bias, &problem.bias)
    describe_output(out, &problem.out)
    cdef pyconv_runtime runtime = begin_call()
    with nogil:
        status = pc_compute_group_statistics(&problem, &runtime)
    end_call(status)


def compute_softmax(cnp.ndarray x not None, bint is_log, *, cnp.ndarray out not None):
    cdef pc_softmax problem
    problem.is_log = is_log
    x = describe_input(x, &problem.x)
    describe_output(out, &problem.out)
    cdef pyconv_runtime runtime = begin_call()
    with nogil:
        status = pc_compute_softmax(&problem, &runtime)
    end_call(status)


cdef bint is_tap_table(cnp.ndarray table, int type_number, Py_ssize_t output_count, Py_ssize_t tap_count) noexcept:
    return (cnp.PyArray_ISCARRAY_RO(table) and cnp.PyArray_EquivTypenums(cnp.PyArray_TYPE(table), type_number)
            and table.ndim == 2 and table.shape[0] == output_count and table.shape[1] == tap_count)


cdef int describe_taps(taps, cnp.ndarray out, int axis, pc_resize_taps *description) except -1:
    cdef cnp.ndarray indices, weights
    indices, weights = taps
    if indices is None or indices.ndim != 2 or axis < 0:
        check_status(PYCONV_INVALID)
    description.tap_count = indices.shape[1]
    if not (is_tap_table(indices, cnp.NPY_INT64, out.shape[axis], description.tap_count)
            and (weights is None or is_tap_table(weights, cnp.PyArray_TYPE(out), out.shape[axis], description.tap_count))):
        check_status(PYCONV_INVALID)
    description.indices = <const int64_t *>indices.data
    description.weights = NULL if weights is None else weights.data
    return 0


def compute_resize(cnp.ndarray x not None, vertical_taps, horizontal_taps, *, cnp.ndarray out not None):
    """The taps of each of the last two axes are a tuple of the tables (indices, weights or None)."""
    cdef pc_resize problem
    describe_taps(horizontal_taps, out, out.ndim - 1, &problem.taps[0])
    describe_taps(vertical_taps, out, out.ndim - 2, &problem.taps[1])
    x = describe_input(x, &problem.x)
    describe_output(out, &problem.out)
    cdef pyconv_runtime runtime = begin_call()
    with nogil:
        status = pc_compute_resize(&problem, &runtime)
    end_call(status)
