# Convolution and its gradients.

cdef extern from "api/conv.h" nogil:
    ctypedef struct pc_prologue:
        pyconv_tensor scale, center, shift
        pc_activation activation

    pyconv_status pc_run_conv_with_prologue(const pyconv_conv *plan, const pc_prologue *prologue,
                                            const pyconv_tensor *x, const pyconv_tensor *weight, pyconv_cache *cache,
                                            const pyconv_extended_epilogue *epilogue, const pyconv_tensor *y,
                                            const pyconv_runtime *runtime)
    bint pc_applies_prologue(const pyconv_conv *plan)


cdef class WeightCache:
    """The packed copies of one weight array."""

    cdef pyconv_cache *cache

    def __cinit__(self):
        check_status(pyconv_cache_create(&self.cache))

    def __dealloc__(self):
        pyconv_cache_destroy(self.cache)


cdef bint aliases_operands(cnp.ndarray out, cnp.ndarray x, cnp.ndarray weight, cnp.ndarray bias,
                           cnp.ndarray slopes, cnp.ndarray residual) except -1:
    """Whether the result cannot be written directly to `out`. The residual may be `out` itself."""
    return out is not None and (
        may_overlap(out, x) or may_overlap(out, weight) or may_overlap(out, bias) or may_overlap(out, slopes)
        or (may_overlap(out, residual) and not is_same_view(out, residual)))


cdef struct epilogue_storage:
    pyconv_extended_epilogue epilogue
    pyconv_tensor bias, residual, slopes


cdef int describe_epilogue(epilogue_storage *storage, TensorDescriptor result, int64_t channel_count, cnp.ndarray bias,
                           cnp.ndarray residual, ActivationDescriptor activation) except -1:
    activation.check_channel_count(channel_count)
    storage.epilogue = pyconv_extended_epilogue(
        bias=describe_bias(bias, &storage.bias),
        residual=result.describe(residual, &storage.residual),
        activation=<pyconv_activation>activation.kind,
        alpha=activation.alpha,
        beta=activation.beta,
        slopes=describe_bias(activation.slopes, &storage.slopes),
        activate_before_residual=activation.precedes_residual)
    return 0


cdef int describe_prologue_operand(cnp.ndarray values, int64_t batch_size, pyconv_tensor *tensor) except -1:
    """`values` is None or has the shape (N or 1, C)."""
    tensor.data = NULL
    if values is None:
        return 0
    if values.ndim != 2:
        raise ValueError(f"a prologue's operand has {values.ndim} axes, expected 2")
    init_tensor(values, tensor)
    tensor.shape[0] = batch_size if values.shape[0] == 1 else values.shape[0]
    tensor.strides[0] = 0 if values.shape[0] == 1 else values.strides[0]
    tensor.shape[1] = values.shape[1]
    tensor.strides[1] = values.strides[1]
    return 0


cdef struct forward_call:
    const pyconv_conv *plan
    pyconv_tensor x, weight, y
    pyconv_cache *cache
    epilogue_storage storage
    pc_prologue prologue  # absent if its scale has no data


cdef inline pyconv_status run_forward(const forward_call *call, const pyconv_runtime *runtime) noexcept nogil:
    return pc_run_conv_with_prologue(call.plan, &call.prologue if call.prologue.scale.data else NULL, &call.x,
                                     &call.weight, call.cache, &call.storage.epilogue, &call.y, runtime)


cdef class ConvPlan:
    """A convolution from `x` to `y`. Only the strides and dtypes of `sample_x` and `sample_weight` are read."""

    cdef pyconv_conv *plan
    cdef readonly TensorDescriptor x, weight, y

    def __cinit__(self, *, TensorDescriptor x not None, TensorDescriptor weight not None, TensorDescriptor y not None,
                  cnp.ndarray sample_x not None, cnp.ndarray sample_weight not None, windows=(), int64_t groups=1,
                  int padding_mode=0, int algorithm=0, int precision=0, bint caches_weights=False):
        self.x = x
        self.weight = weight
        self.y = y

        cdef pyconv_conv_options options
        copy_windows(options.windows, windows)
        options.groups = groups
        options.padding_mode = <pyconv_padding_mode>padding_mode
        options.algorithm = <pyconv_algorithm>algorithm
        options.type = to_element_type(weight.dtype)
        options.channels_last = y.channels_last
        options.cached = caches_weights

        cdef pyconv_tensor x_tensor, weight_tensor
        x.describe(sample_x, &x_tensor)
        weight.describe(sample_weight, &weight_tensor)
        check_status(pyconv_conv_create_with_precision(
            &options, <pyconv_precision>precision, &x_tensor, &weight_tensor, &self.plan))

    def __dealloc__(self):
        pyconv_conv_destroy(self.plan)

    def describe(self):
        """The selected pyconv_algorithm, its method, and the scratch bytes per thread."""
        cdef pyconv_conv_info info
        check_status(pyconv_conv_describe(self.plan, &info))
        return <int>info.algorithm, pyconv_conv_get_method(self.plan).decode(), info.scratch_bytes

    @property
    def applies_prologue(self):
        """Whether the selected method does. Otherwise a call with a prologue runs a direct method instead."""
        return pc_applies_prologue(self.plan)

    def forward(self, cnp.ndarray x not None, cnp.ndarray weight not None, cnp.ndarray bias, cnp.ndarray residual,
                cnp.ndarray out, WeightCache weight_cache=None, ActivationDescriptor activation not None=IDENTITY,
                cnp.ndarray input_center=None, cnp.ndarray input_scale=None, cnp.ndarray input_shift=None,
                ActivationDescriptor input_activation not None=IDENTITY):
        """With `input_scale`, it convolves `input_activation((x - input_center) * input_scale + input_shift)`."""
        cdef bint aliases_input = aliases_operands(out, x, weight, bias, activation.slopes, residual)
        cdef cnp.ndarray y = self.y.get_output_buffer(out, aliases_input)

        cdef forward_call call
        self.describe_forward(&call, x, weight, bias, residual, y, weight_cache, activation)
        describe_prologue_operand(input_center, call.x.shape[0], &call.prologue.center)
        describe_prologue_operand(input_scale, call.x.shape[0], &call.prologue.scale)
        describe_prologue_operand(input_shift, call.x.shape[0], &call.prologue.shift)
        call.prologue.activation = pc_activation(
            kind=<pyconv_activation>input_activation.kind, alpha=input_activation.alpha, beta=input_activation.beta,
            slopes=NULL)
        cdef pyconv_runtime runtime = begin_call()
        with nogil:
            status = run_forward(&call, &runtime)
        end_call(status)
        return write_back(y, out)

    cdef int describe_forward(self, forward_call *call, cnp.ndarray x, cnp.ndarray weight, cnp.ndarray bias,
                              cnp.ndarray residual, cnp.ndarray y, WeightCache weight_cache,
                              ActivationDescriptor activation) except -1:
        """Describes a call without a prologue."""
        call.plan = self.plan
        self.x.describe(x, &call.x)
        self.weight.describe(weight, &call.weight)
        self.y.describe(y, &call.y)
        call.cache = NULL if weight_cache is None else weight_cache.cache
        call.prologue.scale.data = NULL
        return describe_epilogue(&call.storage, self.y, call.y.shape[1], bias, residual, activation)

    def grad_input(self, cnp.ndarray grad_y not None, cnp.ndarray weight not None, cnp.ndarray bias,
                   cnp.ndarray residual, cnp.ndarray out, WeightCache weight_cache=None,
                   ActivationDescriptor activation not None=IDENTITY):
        """With a bias, a residual or an activation, this is a transposed convolution."""
        cdef bint aliases_input = aliases_operands(out, grad_y, weight, bias, activation.slopes, residual)
        cdef cnp.ndarray grad_x = self.x.get_output_buffer(out, aliases_input)

        cdef pyconv_tensor grad_y_tensor, weight_tensor, grad_x_tensor
        self.y.describe(grad_y, &grad_y_tensor)
        self.weight.describe(weight, &weight_tensor)
        self.x.describe(grad_x, &grad_x_tensor)
        cdef epilogue_storage storage
        describe_epilogue(&storage, self.x, grad_x_tensor.shape[1], bias, residual, activation)
        cdef bint has_epilogue = bias is not None or residual is not None or activation.kind != PYCONV_IDENTITY
        cdef pyconv_extended_epilogue *epilogue_or_null = &storage.epilogue if has_epilogue else NULL
        cdef pyconv_cache *cache = NULL if weight_cache is None else weight_cache.cache
        cdef pyconv_runtime runtime = begin_call()
        with nogil:
            status = pyconv_conv_run_transposed(
                self.plan, &grad_y_tensor, &weight_tensor, cache, epilogue_or_null, &grad_x_tensor, &runtime)
        end_call(status)
        return write_back(grad_x, out)

    def grad_weight(self, cnp.ndarray grad_y not None, cnp.ndarray x not None, cnp.ndarray out):
        cdef bint aliases_input = may_overlap(out, grad_y) or may_overlap(out, x)
        cdef cnp.ndarray grad_weight = self.weight.get_output_buffer(out, aliases_input)

        cdef pyconv_tensor grad_y_tensor, x_tensor, grad_weight_tensor
        self.y.describe(grad_y, &grad_y_tensor)
        self.x.describe(x, &x_tensor)
        self.weight.describe(grad_weight, &grad_weight_tensor)
        cdef pyconv_runtime runtime = begin_call()
        with nogil:
            status = pyconv_conv_grad_weight(self.plan, &grad_y_tensor, &x_tensor, &grad_weight_tensor, &runtime)
        end_call(status)
        return write_back(grad_weight, out)
