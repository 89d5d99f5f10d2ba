# Reads and allocates tensors through PyTorch's stable C ABI (torch/csrc/stable/c/shim.h), which is found at run time.

from cpython.ref cimport Py_DECREF
from libc.stdint cimport int32_t, uint32_t

ctypedef void *tensor_handle  # owns a reference

# Each function returns 0 on success. A failure is slow, since PyTorch formats a backtrace.
cdef struct torch_functions:
    int32_t (*from_object)(object tensor, tensor_handle *handle) noexcept
    int32_t (*to_object)(tensor_handle handle, void *tensor_type, PyObject **tensor) noexcept
    int32_t (*delete_handle)(tensor_handle handle) noexcept
    int32_t (*get_device_type)(tensor_handle handle, int32_t *device_type) noexcept
    int32_t (*get_layout)(tensor_handle handle, int32_t *layout) noexcept
    int32_t (*get_dtype)(tensor_handle handle, int32_t *dtype) noexcept
    int32_t (*get_ndim)(tensor_handle handle, int64_t *ndim) noexcept
    int32_t (*get_shape)(tensor_handle handle, int64_t **shape) noexcept
    int32_t (*get_strides)(tensor_handle handle, int64_t **strides) noexcept
    int32_t (*get_storage_bytes)(tensor_handle handle, int64_t *byte_count) noexcept
    int32_t (*get_storage_offset)(tensor_handle handle, int64_t *offset) noexcept
    int32_t (*get_const_data)(tensor_handle handle, char **data) noexcept
    int32_t (*get_mutable_data)(tensor_handle handle, char **data) noexcept
    int32_t (*allocate)(int64_t ndim, const int64_t *shape, const int64_t *strides, int32_t dtype, int32_t device_type,
                        int32_t device_index, tensor_handle *handle) noexcept
    int32_t (*encode_dtype)(object dtype, int32_t *code) noexcept
    int32_t (*get_thread_count)(uint32_t *thread_count) noexcept
    # These return their value.
    int32_t (*get_cpu_code)() noexcept
    int32_t (*get_strided_code)() noexcept
    const char *(*get_error_message)() noexcept

# In the order of `torch_functions`.
cdef str TORCH_SYMBOLS = """
    torch_tensor_from_pyobject torch_tensor_to_pyobject aoti_torch_delete_tensor_object aoti_torch_get_device_type
    aoti_torch_get_layout aoti_torch_get_dtype aoti_torch_get_dim aoti_torch_get_sizes aoti_torch_get_strides
    aoti_torch_get_storage_size aoti_torch_get_storage_offset torch_get_const_data_ptr torch_get_mutable_data_ptr
    aoti_torch_empty_strided torch_dtype_from_pyobject torch_get_num_threads aoti_torch_device_type_cpu
    aoti_torch_layout_strided torch_exception_get_what_without_backtrace"""

cdef torch_functions torch_abi
cdef int32_t cpu_code, strided_code
cdef bint is_torch_abi_loaded = False

cdef struct tensor_description:
    int32_t dtype
    int64_t ndim, storage_bytes, storage_offset
    int64_t *shape
    int64_t *strides
    char *data  # read-only; NULL if the storage is freed


cdef int load_torch_abi() except -1:
    global cpu_code, strided_code, is_torch_abi_loaded
    if is_torch_abi_loaded:
        return 0
    import ctypes
    import torch

    library = ctypes.CDLL(torch._C.__file__)
    for index, symbol in enumerate(TORCH_SYMBOLS.split()):
        (<uintptr_t *>&torch_abi)[<Py_ssize_t>index] = ctypes.cast(library[symbol], ctypes.c_void_p).value
    cpu_code = torch_abi.get_cpu_code()
    strided_code = torch_abi.get_strided_code()
    is_torch_abi_loaded = True
    return 0


cdef int raise_torch_error() except -1:
    raise RuntimeError(torch_abi.get_error_message().decode(errors="replace"))


cdef inline int check_torch_status(int32_t status) except -1:
    return raise_torch_error() if status else 0


cdef bint describe_torch_tensor(tensor, tensor_description *description) noexcept:
    """Returns False unless it is a dense CPU tensor. A copy-on-write tensor is not materialized."""
    cdef tensor_handle handle
    cdef int32_t device_type, layout
    if torch_abi.from_object(tensor, &handle):
        return False
    description.data = NULL
    cdef bint has_failed = (
        torch_abi.get_device_type(handle, &device_type) or device_type != cpu_code
        or torch_abi.get_layout(handle, &layout) or layout != strided_code
        or torch_abi.get_dtype(handle, &description.dtype)
        or torch_abi.get_ndim(handle, &description.ndim)
        or torch_abi.get_shape(handle, &description.shape)
        or torch_abi.get_strides(handle, &description.strides)
        or torch_abi.get_storage_offset(handle, &description.storage_offset)
        or torch_abi.get_storage_bytes(handle, &description.storage_bytes)
        or (description.storage_bytes and torch_abi.get_const_data(handle, &description.data)))
    torch_abi.delete_handle(handle)
    return not has_failed


cdef int raise_storage_size_error(const tensor_description *tensor, int64_t required_bytes) except -1:
    """Sharded training, for one, resizes the storage of live views. A fallback would read out of bounds."""
    shape = to_shape(<cnp.npy_intp *>tensor.shape, tensor.ndim)
    strides = to_shape(<cnp.npy_intp *>tensor.strides, tensor.ndim)
    raise RuntimeError(f"a tensor of shape {shape} and strides {strides} has a storage of {tensor.storage_bytes} bytes, "
                       f"expected at least {required_bytes}")


cdef inline bint has_memory(const tensor_description *tensor, int64_t extent, int64_t item_bytes) except -1:
    """Whether there are `extent` elements at the tensor's address. Raises if its storage has memory, but too little."""
    if not extent:
        return True
    cdef int64_t offset_bytes = tensor.storage_offset * item_bytes
    # The storage of a fake tensor or a wrapper subclass has a size, but its address is NULL.
    if not tensor.data or <intptr_t>tensor.data == offset_bytes:
        return False
    cdef int64_t required_bytes = offset_bytes + extent * item_bytes
    if tensor.storage_bytes < required_bytes:
        raise_storage_size_error(tensor, required_bytes)
    return True


def has_torch_memory(tensor, int64_t item_bytes, /):
    """`has_memory` for all elements of a dense CPU tensor."""
    cdef tensor_description description
    cdef int64_t axis, extent = 1
    load_torch_abi()
    if not describe_torch_tensor(tensor, &description):
        return False
    for axis in range(description.ndim):
        if not description.shape[axis]:
            return True
        extent += (description.shape[axis] - 1) * description.strides[axis]
    return has_memory(&description, extent, item_bytes)


cdef char *get_writable_address(tensor) except? NULL:
    """Materializes a copy-on-write tensor."""
    cdef tensor_handle handle
    cdef char *data
    check_torch_status(torch_abi.from_object(tensor, &handle))
    cdef int32_t status = torch_abi.get_mutable_data(handle, &data)
    torch_abi.delete_handle(handle)
    check_torch_status(status)
    return data


@cython.final
cdef class TorchOutput:
    """Allocates CPU tensors with one layout."""

    cdef cnp.ndarray axes  # the shape, then the strides
    cdef int32_t dtype

    def __cinit__(self, shape, strides, dtype):
        load_torch_abi()
        self.axes = np.array([shape, strides], np.int64)
        check_torch_status(torch_abi.encode_dtype(dtype, &self.dtype))

    cdef inline object allocate(self, char **data):
        cdef int64_t ndim = self.axes.shape[1]
        cdef const int64_t *shape = <int64_t *>self.axes.data
        cdef tensor_handle handle
        cdef PyObject *reference
        check_torch_status(torch_abi.allocate(ndim, shape, shape + ndim, self.dtype, cpu_code, -1, &handle))
        cdef int32_t status = torch_abi.get_mutable_data(handle, data) or torch_abi.to_object(handle, NULL, &reference)
        torch_abi.delete_handle(handle)
        check_torch_status(status)
        tensor = <object>reference
        Py_DECREF(tensor)  # `to_object` returned a new reference
        return tensor
