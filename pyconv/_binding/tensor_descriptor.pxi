# Describes NumPy arrays as pyconv_tensor, and allocates results.

from cpython.ref cimport Py_INCREF

cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr(type subtype, cnp.dtype descr, int ndim, cnp.npy_intp *shape, cnp.npy_intp *strides,
                                void *data, int flags, void *owner)

cdef enum:
    TENSOR_RANK = 5
    CACHE_LINE_BYTES = 64
    MIN_PARALLEL_COPY_BYTES = 1 << 20
    MIN_ALIGNED_BYTES = 4096  # a smaller result gains less from alignment than the extra allocation costs

cdef double MAX_ARRAY_BYTES = 2.0**53


cdef inline void init_tensor(cnp.ndarray array, pyconv_tensor *tensor) noexcept:
    """Describes the array's first element alone."""
    tensor.data = array.data
    tensor.type = to_element_type(array.descr)
    tensor.swapped = cnp.PyArray_ISBYTESWAPPED(array)
    for axis in range(TENSOR_RANK):
        tensor.shape[axis] = 1
        tensor.strides[axis] = 0


cdef const pyconv_tensor *describe_bias(cnp.ndarray bias, pyconv_tensor *tensor) noexcept:
    """Fills and returns `tensor`, or returns NULL if `bias` is None."""
    if bias is None:
        return NULL
    init_tensor(bias, tensor)
    if bias.ndim:
        tensor.shape[1] = bias.shape[0]
        tensor.strides[1] = bias.strides[0]
    return tensor


cdef tuple to_shape(const cnp.npy_intp *sizes, int ndim):
    return tuple([sizes[axis] for axis in range(ndim)])


cdef class TensorDescriptor:
    """Maps an array's axes to a tensor's five, and allocates such arrays.

    Array axis i is tensor axis `axes[i]`. `order` lists the array's axes from the outermost in memory to the innermost.
    The tensor broadcasts the array `broadcast_count` times along its first axis.
    """

    cdef readonly tuple axes, shape, order
    cdef readonly cnp.dtype dtype
    cdef readonly bint channels_last
    cdef int ndim
    cdef int tensor_axes[TENSOR_RANK]
    cdef cnp.npy_intp sizes[TENSOR_RANK]
    cdef int memory_order[TENSOR_RANK]
    cdef int64_t broadcast_count

    def __cinit__(self, *, tuple axes not None, tuple shape not None, cnp.dtype dtype not None, tuple order not None,
                  int64_t broadcast_count=1):
        self.axes = axes
        self.shape = shape
        self.dtype = dtype
        self.order = order
        self.broadcast_count = broadcast_count
        self.ndim = len(axes)
        for axis in range(self.ndim):
            self.tensor_axes[axis] = axes[axis]
            self.sizes[axis] = shape[axis]
            self.memory_order[axis] = order[axis]
        self.channels_last = self.ndim > 0 and axes[order[self.ndim - 1]] == 1

    cdef const pyconv_tensor *describe(self, cnp.ndarray array, pyconv_tensor *tensor) noexcept:
        """Fills and returns `tensor`, or returns NULL if `array` is None."""
        if array is None:
            return NULL
        init_tensor(array, tensor)
        if array.ndim != self.ndim:
            tensor.shape[0] = -1  # every C function returns PYCONV_INVALID for this
            return tensor
        tensor.shape[0] = self.broadcast_count
        for axis in range(self.ndim):
            tensor.shape[self.tensor_axes[axis]] = max(1, array.shape[axis])
            tensor.strides[self.tensor_axes[axis]] = array.strides[axis]
        for axis in range(self.ndim):
            if array.shape[axis] == 0:  # any empty array is described as an empty batch
                tensor.shape[0] = 0
        return tensor

    cpdef cnp.ndarray allocate(self):
        return self.allocate_resized(self.sizes)

    cdef cnp.ndarray allocate_resized(self, const cnp.npy_intp *sizes):
        """An uninitialized array of shape `sizes`. Unless it is small, it is aligned to a cache line."""
        cdef cnp.npy_intp strides[TENSOR_RANK]
        cdef double byte_count = cnp.PyDataType_ELSIZE(self.dtype)  # the product of the sizes may overflow an integer
        cdef int index, axis
        for index in reversed(range(self.ndim)):
            axis = self.memory_order[index]
            strides[axis] = <cnp.npy_intp>min(byte_count, MAX_ARRAY_BYTES)
            byte_count *= sizes[axis]
        if byte_count >= MAX_ARRAY_BYTES:
            raise MemoryError(f"a result of shape {to_shape(sizes, self.ndim)} would take {byte_count:.3g} bytes")
        cdef cnp.npy_intp buffer_size = <cnp.npy_intp>byte_count + CACHE_LINE_BYTES
        cdef cnp.ndarray buffer = None
        cdef char *data = NULL
        if byte_count >= MIN_ALIGNED_BYTES:
            buffer = cnp.PyArray_EMPTY(1, &buffer_size, cnp.NPY_UINT8, 0)
            data = buffer.data + (-<uintptr_t>buffer.data) % CACHE_LINE_BYTES
        Py_INCREF(self.dtype)  # PyArray_NewFromDescr steals this reference
        cdef cnp.ndarray array = PyArray_NewFromDescr(
            cnp.ndarray, self.dtype, self.ndim, <cnp.npy_intp *>sizes, strides if byte_count else NULL, data,
            cnp.NPY_ARRAY_WRITEABLE if data else 0, NULL)
        if buffer is not None:
            cnp.set_array_base(array, buffer)
        return array

    cdef cnp.ndarray get_output_buffer(self, cnp.ndarray out, bint aliases_input):
        """`out` if the kernels can write to it directly, else a new array, which write_back copies to `out`."""
        return self.allocate() if out is None or aliases_input or not cnp.PyArray_ISALIGNED(out) else out


cdef cnp.ndarray write_back(cnp.ndarray buffer, cnp.ndarray out):
    """Returns the result: `out` if it is given, else `buffer`."""
    if out is None or out is buffer:
        return buffer
    cdef bint has_core_dtype = out.descr is buffer.descr and out.descr.type_num in (cnp.NPY_FLOAT, cnp.NPY_DOUBLE)
    if cnp.PyArray_NBYTES(out) >= MIN_PARALLEL_COPY_BYTES and cnp.PyArray_ISBEHAVED(out) and has_core_dtype:
        compute_elementwise(PC_FORMULA_COPY, buffer, out=out)
    else:
        cnp.PyArray_CopyInto(out, buffer)
    return out
