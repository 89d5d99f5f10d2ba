# Pooling and its gradient.

cdef class PoolPlan:
    """A pooling from `x` to `y`. Without `windows`, it is adaptive."""

    cdef pyconv_pool_plan *plan
    cdef readonly TensorDescriptor x, y, indices

    def __cinit__(self, *, TensorDescriptor x not None, TensorDescriptor y not None, TensorDescriptor indices not None,
                  int reduction, windows=(), bint count_padding=False, double power=0):
        self.x = x
        self.y = y
        self.indices = indices

        cdef pyconv_pool_options options
        copy_windows(options.windows, windows)
        options.reduction = <pyconv_reduction>reduction
        options.adaptive = not windows
        options.count_padding = count_padding
        options.power = power
        check_status(pyconv_pool_create(&options, &self.plan))

    def __dealloc__(self):
        pyconv_pool_destroy(self.plan)

    def forward(self, cnp.ndarray x not None, cnp.ndarray out, bint return_indices=False, cnp.ndarray out_indices=None):
        cdef cnp.ndarray y = self.y.get_output_buffer(out, may_overlap(out, x))
        cdef cnp.ndarray indices = None
        if return_indices:
            indices = self.indices.get_output_buffer(out_indices, may_overlap(out_indices, x))

        cdef pyconv_tensor x_tensor, y_tensor, indices_tensor
        self.x.describe(x, &x_tensor)
        self.y.describe(y, &y_tensor)
        cdef const pyconv_tensor *indices_or_null = self.indices.describe(indices, &indices_tensor)
        cdef pyconv_runtime runtime = begin_call()
        with nogil:
            status = pyconv_pool_run(self.plan, &x_tensor, &y_tensor, indices_or_null, &runtime)
        end_call(status)
        y = write_back(y, out)
        return (y, write_back(indices, out_indices)) if return_indices else y

    def grad(self, cnp.ndarray grad_y not None, cnp.ndarray indices, cnp.ndarray out):
        cdef cnp.ndarray grad_x = self.x.get_output_buffer(out, may_overlap(out, grad_y) or may_overlap(out, indices))

        cdef pyconv_tensor grad_y_tensor, indices_tensor, grad_x_tensor
        self.y.describe(grad_y, &grad_y_tensor)
        self.x.describe(grad_x, &grad_x_tensor)
        cdef const pyconv_tensor *indices_or_null = self.indices.describe(indices, &indices_tensor)
        cdef pyconv_runtime runtime = begin_call()
        with nogil:
            status = pyconv_pool_run_grad(self.plan, &grad_y_tensor, indices_or_null, &grad_x_tensor, &runtime)
        end_call(status)
        return write_back(grad_x, out)
