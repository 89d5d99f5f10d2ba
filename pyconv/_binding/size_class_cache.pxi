# Shares one plan among small images of similar shapes, so that a loop over crops or clips does not plan each of them.

cdef enum:
    MIN_ROUNDED_SIZE = 8  # a shorter axis, such as a color axis, keeps its size
    MAX_SHARED_ELEMENT_COUNT = 1 << 17  # a larger image takes longer to filter than to plan


class SizeClassSample(np.ndarray):
    """The smallest array of a size class, from which the plan for all of them is made. Its views are samples too."""


def require_exact_layout(array):
    """Declares that the plan in progress depends on the exact shape or strides of `array`."""
    if isinstance(array, SizeClassSample):
        raise NotImplementedError("the plan does not apply to a whole size class")


def require_exact_size(array, Py_ssize_t size):
    """Declares that the plan in progress depends on `size`, which is that of an axis of `array`."""
    if size >= MIN_ROUNDED_SIZE:
        require_exact_layout(array)


cdef inline cnp.npy_intp round_size(cnp.npy_intp size, cnp.npy_intp kernel_size) noexcept:
    """Rounds down to a power of two, but not so far as to change the result of a comparison with `kernel_size`."""
    if size < MIN_ROUNDED_SIZE or size == kernel_size:
        return size
    cdef cnp.npy_intp rounded = MIN_ROUNDED_SIZE
    while 2 * rounded <= size:
        rounded *= 2
    return kernel_size + 1 if rounded <= kernel_size < size else rounded


cdef inline bint is_inner_axis(cnp.ndarray array, int inner, int outer) noexcept:
    if inner == outer or array.shape[inner] <= 1 or array.shape[outer] <= 1:
        return False
    return abs(array.strides[inner]) <= abs(array.strides[outer])


cdef void append_size_class(call_key *key, cnp.ndarray array, const cnp.npy_intp *reductions) noexcept:
    """The type, the shape less `reductions`, and each axis's rank in memory. Overlapping elements have no key."""
    cdef cnp.npy_intp extent, rank, size
    cdef int axis, other, ndim = array.ndim
    append_array_type(key, array, True)
    for axis in range(ndim):
        extent = cnp.PyArray_ITEMSIZE(array)
        rank = 0
        for other in range(ndim):
            if is_inner_axis(array, other, axis):
                extent += abs(array.strides[other]) * (array.shape[other] - 1)
                rank += 1
        size = array.shape[axis] - reductions[axis]
        append_field(key, size)
        append_field(key, rank)
        if array.shape[axis] != 1 or reductions[axis]:
            key.is_valid &= size >= 2 and abs(array.strides[axis]) >= extent


cdef cnp.ndarray make_sample(cnp.ndarray array, const cnp.npy_intp *reductions):
    """Contiguous zeros with the order of strides of `array`, which must have a key."""
    cdef cnp.npy_intp shape[NUMPY_MAX_NDIM]
    cdef cnp.npy_intp strides[NUMPY_MAX_NDIM]
    cdef int axis, other, ndim = array.ndim
    for axis in range(ndim):
        shape[axis] = array.shape[axis] - reductions[axis]
    for axis in range(ndim):
        strides[axis] = cnp.PyArray_ITEMSIZE(array)
        for other in range(ndim):
            if is_inner_axis(array, other, axis) or (shape[axis] == 1 and other > axis):
                strides[axis] *= shape[other]
    cdef cnp.dtype dtype = array.dtype
    Py_INCREF(dtype)  # PyArray_NewFromDescr steals this reference
    cdef cnp.ndarray sample = PyArray_NewFromDescr(SizeClassSample, dtype, ndim, shape, strides, NULL, 0, NULL)
    cnp.PyArray_FILLWBYTE(sample, 0)
    if not cnp.PyArray_ISWRITEABLE(array):
        cnp.PyArray_CLEARFLAGS(sample, cnp.NPY_ARRAY_WRITEABLE)
    return sample


cdef class SizeClassCache(PlanCache):
    """A PlanCache that keys the image, which is the first argument, by its size class and the order of its strides.

    With `has_output`, the last array is None or grows with the image. An array between them is the kernel, and is keyed
    by its layout. The planner receives samples. If it raises, as `require_exact_layout` does, each layout of that class
    is planned by itself. Either way a plan depends on no earlier call.
    """

    cdef bint has_output

    def __init__(self, planner, *, Py_ssize_t array_count, bint has_output=True):
        super().__init__(planner, array_count=array_count)
        self.has_output = has_output

    def __call__(self, *arguments):
        plan = self.get_shared_plan(arguments)
        return self.get_plan(arguments) if plan is None else plan

    cdef object get_shared_plan(self, tuple arguments):
        cdef Py_ssize_t index, output_index = self.array_count - self.has_output
        if len(arguments) < self.array_count or type(arguments[0]) is not cnp.ndarray:
            return None
        cdef cnp.ndarray image = arguments[0], kernel = None, out = None
        if cnp.PyArray_SIZE(image) > MAX_SHARED_ELEMENT_COUNT:
            return None
        if self.has_output and arguments[output_index] is not None:
            if not is_array_of_rank(arguments[output_index], image.ndim):
                return None
            out = arguments[output_index]
        if output_index > 1 and is_array_of_rank(arguments[1], image.ndim):
            kernel = arguments[1]

        cdef cnp.npy_intp reductions[NUMPY_MAX_NDIM]
        cdef cnp.npy_intp kernel_size
        for index in range(image.ndim):
            kernel_size = 0 if kernel is None else kernel.shape[index]
            reductions[index] = image.shape[index] - round_size(image.shape[index], kernel_size)
        cdef call_key builder
        init_key(&builder)
        for index in range(len(arguments)):
            if index == 0 or (index == output_index and out is not None):
                append_size_class(&builder, out if index else image, reductions)
            else:
                append_value(&builder, arguments[index], index < self.array_count)

        key = self.finish_key(&builder)
        plan = self.look_up(key)
        if plan is None:
            samples = copy_lists(list(arguments))
            try:
                samples[0] = make_sample(image, reductions)
                if out is not None:
                    samples[output_index] = make_sample(out, reductions)
                plan = self.planner(*samples)
            except Exception:  # Planning the actual arrays raises any error again, with their shapes.
                plan = UNCACHEABLE
            self.store(key, plan)
        return None if plan is UNCACHEABLE else plan


cdef inline bint is_array_of_rank(value, int ndim) noexcept:
    return type(value) is cnp.ndarray and (<cnp.ndarray>value).ndim == ndim
