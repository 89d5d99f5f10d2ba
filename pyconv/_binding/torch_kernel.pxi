# The per-call path of pyconv.torch.
#
# Between other operators its code is out of the CPU's caches, so a call's overhead depends on the size of the
# code that it executes. PyTorch's C ABI is preferred to its Python functions, which are several times as large.

from cpython.object cimport PyObject_TypeCheck, PyTypeObject
from cpython.ref cimport _Py_REFCNT

include "torch_abi.pxi"

cdef extern from "numpy/arrayobject.h":
    ctypedef struct PyArrayObject_fields:
        char *data

cdef enum:
    MAX_ARGUMENT_COUNT = 16
    MAX_OUTPUT_COUNT = 4

INVALID_ARGUMENTS = "invalid arguments"
NO_STORAGE = "tensor without storage"

cdef uintptr_t torch_gomp_parallel = 0


def get_torch_gomp_parallel():
    return torch_gomp_parallel


def set_torch_gomp_parallel(uintptr_t address, /):
    """Sets the address of PyTorch's GOMP_parallel. 0 selects pyconv's own thread pool."""
    global torch_gomp_parallel
    torch_gomp_parallel = address


@cython.final
cdef class TorchOperand:
    """A value of a call, by its `index` among the operator's arguments followed by its outputs.

    A tensor becomes a view with the layout of `placeholder`, after `convert` if that is given. Its storage must hold
    `extent` elements after its offset. Without a placeholder, the value is passed unchanged.
    """

    cdef Py_ssize_t index
    cdef cnp.ndarray placeholder, last_view
    cdef int64_t extent
    cdef bint is_written
    cdef object convert

    def __cinit__(self, Py_ssize_t index, cnp.ndarray placeholder=None, *, int64_t extent=0, bint is_written=False,
                  convert=None):
        self.index = index
        self.placeholder = placeholder
        self.extent = extent
        self.is_written = is_written
        self.convert = convert

    cdef object make_view(self, char *data):
        """`Tensor.numpy` is unsuitable: it rejects parameters, and makes the storage permanently non-resizable."""
        cdef PyObject *last_view = <PyObject *>self.last_view
        # NumPy sets the aligned flag only once, and allocates the data of a view of NULL.
        cdef bint is_reusable = data != NULL and <uintptr_t>data % sizeof(double) == 0
        if is_reusable and self.last_view is not None and _Py_REFCNT(last_view) == 1:  # no call still uses it
            (<PyArrayObject_fields *>last_view).data = data
            return self.last_view
        cdef cnp.dtype dtype = self.placeholder.descr
        Py_INCREF(dtype)  # PyArray_NewFromDescr steals this reference
        cdef cnp.ndarray view = PyArray_NewFromDescr(
            cnp.ndarray, dtype, self.placeholder.ndim, self.placeholder.shape, self.placeholder.strides, data,
            cnp.NPY_ARRAY_WRITEABLE if self.is_written else 0, NULL)
        if is_reusable:
            self.last_view = view
        return view

    cdef object bind(self, value, const tensor_description *tensor, list copies):
        """Returns None if the storage has no memory. `copies` keeps a converted tensor alive."""
        if self.placeholder is None:
            return value
        if not has_memory(tensor, self.extent, cnp.PyArray_ITEMSIZE(self.placeholder)):
            return None
        if self.convert is not None:
            value = self.convert(value)
            copies.append(value)
        elif not self.is_written:
            return self.make_view(tensor.data)
        return self.make_view(get_writable_address(value))


@cython.final
cdef class TorchKernel(PlanCache):
    """A dispatcher kernel, which caches a plan for each combination of tensor layouts and options other than floats.

    `create_plan(args)` returns a tuple of a function, its arguments and the outputs. Each argument is a TorchOperand or a
    constant, and each output is a TorchOutput or None. It may instead return a fallback reason, or None, which is not
    cached. Plans also depend on the thread count, and on the flag that each function of `settings` returns.
    `fall_back(args, reason)` computes a call on PyTorch. `reason` is None if the call was not planned.
    """

    cdef public int64_t handled_count
    cdef object fall_back, tensor_type
    cdef tuple settings

    def __init__(self, *, create_plan, settings, fall_back):
        import torch

        load_torch_abi()
        super().__init__(create_plan, array_count=0)
        self.settings = settings
        self.fall_back = fall_back
        self.tensor_type = torch.Tensor

    def __call__(self, *args):
        return self.run(args)

    cdef object run(self, tuple args):
        cdef tensor_description tensors[MAX_ARGUMENT_COUNT]
        cdef uint32_t thread_count
        check_torch_status(torch_abi.get_thread_count(&thread_count))
        result = self.find_plan(args, thread_count, tensors)
        if type(result) is tuple:
            result = self.run_plan(<tuple>result, args, tensors, thread_count)
        if result is None or type(result) is str:
            return self.fall_back(args, result)
        self.handled_count += 1
        return result

    cdef inline bint is_tensor(self, value) noexcept:
        if value is None or type(value) is int or type(value) is bool or type(value) is float or type(value) is list:
            return False  # cheaper than a search of the base classes
        return PyObject_TypeCheck(value, <PyTypeObject *>self.tensor_type)

    cdef object find_plan(self, tuple args, int thread_count, tensor_description *tensors):
        """Returns the result of `create_plan`, or None. Also describes each tensor, at its index in `args`."""
        if len(args) > MAX_ARGUMENT_COUNT:
            return None
        cdef call_key builder
        init_key(&builder)
        append_field(&builder, thread_count)
        for get_setting in self.settings:
            append_field(&builder, get_setting() is True)
        cdef Py_ssize_t index
        for index in range(len(args)):
            if not self.append_argument(&builder, args[index], &tensors[index]):
                return None
        key = self.finish_key(&builder)
        if key is None:
            return None
        plan = self.look_up(key)
        if plan is None:
            plan = self.planner(args)
            self.store(key, plan)
        return plan

    cdef inline bint append_argument(self, call_key *key, value, tensor_description *tensor) except -1:
        """Returns False for a tensor that is not a dense CPU tensor."""
        cdef Py_ssize_t axis
        append_field(key, value is None)
        if value is None or type(value) is float:
            pass
        elif type(value) is list:
            append_field(key, len(<list>value))
            for item in <list>value:
                append_field(key, item)
        elif not self.is_tensor(value):
            append_field(key, value)
        elif describe_torch_tensor(value, tensor):
            append_field(key, tensor.ndim << 32 | tensor.dtype)
            for axis in range(tensor.ndim):
                append_field(key, tensor.shape[axis])
                append_field(key, tensor.strides[axis])
        else:
            return False
        return True

    cdef object run_plan(self, tuple plan, tuple args, const tensor_description *tensors, int thread_count):
        """Returns the operator's result, or a fallback reason."""
        cdef tuple templates = <tuple>plan[1], outputs = <tuple>plan[2]
        cdef char *output_addresses[MAX_OUTPUT_COUNT]
        cdef tuple results = PyTuple_New(len(outputs))
        cdef Py_ssize_t index
        for index in range(len(outputs)):
            value = outputs[index]
            if value is not None:
                value = (<TorchOutput>value).allocate(&output_addresses[index])
            set_new_item(results, index, value)

        cdef list copies = []
        cdef tuple arguments = PyTuple_New(len(templates))
        cdef Py_ssize_t source
        for index in range(len(templates)):
            value = templates[index]
            if type(value) is TorchOperand:
                source = (<TorchOperand>value).index
                if source >= len(args):
                    value = (<TorchOperand>value).make_view(output_addresses[source - len(args)])
                else:
                    value = (<TorchOperand>value).bind(args[source], &tensors[source], copies)
                if value is None:
                    return NO_STORAGE
            set_new_item(arguments, index, value)

        cdef pc_thread_override previous_override = pc_swap_thread_override(
            pc_thread_override(thread_count=thread_count, gomp_parallel=torch_gomp_parallel))
        try:
            plan[0](*arguments)
        except ValueError:
            return INVALID_ARGUMENTS
        finally:
            pc_swap_thread_override(previous_override)
        return results[0] if len(results) == 1 else results


cdef inline void set_new_item(tuple items, Py_ssize_t index, value) noexcept:
    Py_INCREF(value)  # PyTuple_SET_ITEM steals this reference
    PyTuple_SET_ITEM(items, index, value)


@cython.final
cdef class TorchAutogradKernel:
    """A kernel for the autograd key of a composite operator. It runs `kernel` unless a derivative may be needed.

    `differentiate(keys, args)` computes that call, and `fall_back(keys, args)` one whose keys are not `dense_cpu_keys`.
    """

    cdef TorchKernel kernel
    cdef object dense_cpu_keys, differentiate, fall_back
    cdef object get_key_bits, forward_ad, is_grad_enabled, requires_grad_descriptor
    cdef object parameter_type, is_torch_function_mode_enabled, disable_torch_function

    def __init__(self, TorchKernel kernel not None, *, dense_cpu_keys, differentiate, fall_back):
        import torch

        self.kernel = kernel
        self.dense_cpu_keys = dense_cpu_keys
        self.differentiate = differentiate
        self.fall_back = fall_back
        self.get_key_bits = torch.DispatchKeySet.raw_repr
        self.forward_ad = torch.autograd.forward_ad
        self.is_grad_enabled = torch.is_grad_enabled
        self.requires_grad_descriptor = torch._C.TensorBase.requires_grad
        self.parameter_type = torch.nn.Parameter
        self.is_torch_function_mode_enabled = torch._C._is_torch_function_mode_enabled
        self.disable_torch_function = torch._C.DisableTorchFunction

    def __call__(self, keys, *args):
        if self.get_key_bits(keys) != self.dense_cpu_keys:
            return self.fall_back(keys, args)
        cdef bint needs_derivative = True
        if self.has_torch_function(args):
            with self.disable_torch_function():
                needs_derivative = self.may_need_derivative(args)
        else:
            needs_derivative = self.may_need_derivative(args)
        return self.differentiate(keys, args) if needs_derivative else self.kernel.run(args)

    cdef bint has_torch_function(self, tuple args) except -1:
        for value in args:
            is_plain_tensor = type(value) is self.kernel.tensor_type or type(value) is self.parameter_type
            if not is_plain_tensor and self.kernel.is_tensor(value):
                return True
        return self.is_torch_function_mode_enabled()

    cdef bint may_need_derivative(self, tuple args) except -1:
        if self.forward_ad._current_level >= 0:
            return True
        if self.is_grad_enabled():
            descriptor = self.requires_grad_descriptor  # a subclass may override the attribute
            for value in args:
                if self.kernel.is_tensor(value) and Py_TYPE(descriptor).tp_descr_get(descriptor, value, type(value)):
                    return True
        return False
