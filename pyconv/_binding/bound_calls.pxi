# A network's steps. The time between two layers is serial and runs on cold caches, so it limits the parallel speed-up.

cdef extern from "Python.h" nogil:
    void *get_tuple_item "PyTuple_GET_ITEM"(void *items, Py_ssize_t index)
    bint has_type "Py_IS_TYPE"(void *item, void *type)


@cython.final
cdef class BoundConv:
    """A call of `plan.forward` whose arrays are described once. `out` must not overlap an input."""

    cdef forward_call call
    cdef tuple owners

    def __cinit__(self, ConvPlan plan not None, cnp.ndarray x not None, cnp.ndarray weight not None, cnp.ndarray bias,
                  cnp.ndarray residual, cnp.ndarray out not None, WeightCache weight_cache,
                  ActivationDescriptor activation not None):
        if aliases_operands(out, x, weight, bias, activation.slopes, residual) or not cnp.PyArray_ISALIGNED(out):
            raise ValueError("out overlaps an input or is not aligned")
        plan.describe_forward(&self.call, x, weight, bias, residual, out, weight_cache, activation)
        self.owners = (plan, x, weight, bias, residual, out, weight_cache, activation)

    def __call__(self):
        run_calls((self,))


def run_calls(tuple calls not None):
    """Calls each item in turn. Consecutive BoundConv items run without returning to the interpreter."""
    cdef Py_ssize_t index = 0, call_count = len(calls)
    cdef pyconv_runtime runtime
    cdef pyconv_status status = PYCONV_OK
    while index < call_count:
        run_signal_handlers()  # a short step does not poll, and a compiled one runs no bytecode
        if type(calls[index]) is not BoundConv:
            calls[index]()
            index += 1
            continue
        runtime = begin_call()
        with nogil:
            while (index < call_count and status == PYCONV_OK
                   and has_type(get_tuple_item(<void *>calls, index), <void *>BoundConv)):
                status = run_forward(&(<BoundConv>get_tuple_item(<void *>calls, index)).call, &runtime)
                index += 1
        end_call(status)
