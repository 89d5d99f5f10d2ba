# Cython declarations of pyconv.h, which documents them. Another extension calls pyconv_import() before any of them.
from libc.stdint cimport int64_t


cdef extern from "pyconv.h" nogil:
    enum:
        PYCONV_API_MAJOR, PYCONV_API_MINOR

    ctypedef enum pyconv_status:
        PYCONV_OK, PYCONV_INVALID, PYCONV_UNSUPPORTED, PYCONV_NO_MEMORY

    ctypedef enum pyconv_type:
        PYCONV_FLOAT32, PYCONV_FLOAT64, PYCONV_FLOAT16, PYCONV_LONG_DOUBLE, PYCONV_BOOL, PYCONV_UINT8, PYCONV_INT8
        PYCONV_UINT16, PYCONV_INT16, PYCONV_UINT32, PYCONV_INT32, PYCONV_UINT64, PYCONV_INT64

    ctypedef enum pyconv_padding_mode:
        PYCONV_ZEROS, PYCONV_REFLECT, PYCONV_SYMMETRIC, PYCONV_REPLICATE, PYCONV_CIRCULAR

    ctypedef enum pyconv_algorithm:
        PYCONV_AUTO, PYCONV_DIRECT, PYCONV_IM2COL, PYCONV_POINTWISE, PYCONV_DEPTHWISE, PYCONV_WINOGRAD, PYCONV_FFT

    ctypedef enum pyconv_precision:
        PYCONV_HIGHEST, PYCONV_HIGH

    ctypedef enum pyconv_activation:
        PYCONV_IDENTITY, PYCONV_RELU, PYCONV_RELU6, PYCONV_SIGMOID, PYCONV_TANH, PYCONV_SILU, PYCONV_LEAKY_RELU
        PYCONV_CLIP, PYCONV_HARDSIGMOID, PYCONV_HARDSWISH, PYCONV_GELU, PYCONV_GELU_TANH, PYCONV_MISH, PYCONV_ELU

    ctypedef enum pyconv_reduction:
        PYCONV_MAX, PYCONV_AVERAGE, PYCONV_SUM, PYCONV_NORM

    ctypedef struct pyconv_tensor:
        void *data
        pyconv_type type
        bint swapped
        int64_t shape[5]
        int64_t strides[5]

    ctypedef struct pyconv_window:
        int64_t kernel, stride, dilation, before, after

    ctypedef void pyconv_parallel_for(void *host, int count, void (*task)(void *, int) noexcept nogil,
                                      void *context) noexcept nogil

    ctypedef struct pyconv_runtime:
        int threads
        pyconv_parallel_for *parallel_for
        void *host

    ctypedef struct pyconv_conv_options:
        pyconv_window windows[3]
        int64_t groups
        pyconv_padding_mode padding_mode
        pyconv_algorithm algorithm
        pyconv_type type
        bint channels_last
        bint cached

    ctypedef struct pyconv_epilogue:
        const pyconv_tensor *bias
        const pyconv_tensor *residual
        pyconv_activation activation

    ctypedef struct pyconv_extended_epilogue:
        const pyconv_tensor *bias
        const pyconv_tensor *residual
        pyconv_activation activation
        double alpha, beta
        const pyconv_tensor *slopes
        bint activate_before_residual

    ctypedef struct pyconv_conv_info:
        int64_t output_shape[5]
        pyconv_algorithm algorithm
        size_t scratch_bytes

    ctypedef struct pyconv_pool_options:
        pyconv_window windows[3]
        pyconv_reduction reduction
        bint adaptive
        bint count_padding
        double power

    ctypedef struct pyconv_filter_options:
        pyconv_window windows[3]
        pyconv_padding_mode padding_mode
        int terms
        const double *taps

    ctypedef struct pyconv_conv
    ctypedef struct pyconv_cache
    ctypedef struct pyconv_pool_plan
    ctypedef struct pyconv_filter_plan

    const char *pyconv_status_text(pyconv_status status)

    const char *pyconv_isa_name(int index)
    const char *pyconv_get_isa()
    pyconv_status pyconv_set_isa(const char *name)
    double pyconv_spin_arithmetic(pyconv_type type, int64_t rounds)

    pyconv_status pyconv_cache_create(pyconv_cache **cache)
    void pyconv_cache_destroy(pyconv_cache *cache)

    pyconv_status pyconv_conv_create(const pyconv_conv_options *options, const pyconv_tensor *x,
                                     const pyconv_tensor *weight, pyconv_conv **plan)
    pyconv_status pyconv_conv_create_with_precision(const pyconv_conv_options *options, pyconv_precision precision,
                                                    const pyconv_tensor *x, const pyconv_tensor *weight,
                                                    pyconv_conv **plan)
    void pyconv_conv_destroy(pyconv_conv *plan)
    pyconv_status pyconv_conv_describe(const pyconv_conv *plan, pyconv_conv_info *info)
    const char *pyconv_conv_get_method(const pyconv_conv *plan)
    pyconv_status pyconv_conv_run(const pyconv_conv *plan, const pyconv_tensor *x, const pyconv_tensor *weight,
                                  pyconv_cache *cache, const pyconv_epilogue *epilogue, const pyconv_tensor *y,
                                  const pyconv_runtime *runtime)
    pyconv_status pyconv_conv_run_extended(const pyconv_conv *plan, const pyconv_tensor *x, const pyconv_tensor *weight,
                                           pyconv_cache *cache, const pyconv_extended_epilogue *epilogue,
                                           const pyconv_tensor *y, const pyconv_runtime *runtime)
    pyconv_status pyconv_conv_grad_input(const pyconv_conv *plan, const pyconv_tensor *grad_y,
                                         const pyconv_tensor *weight, const pyconv_epilogue *epilogue,
                                         const pyconv_tensor *grad_x, const pyconv_runtime *runtime)
    pyconv_status pyconv_conv_run_transposed(const pyconv_conv *plan, const pyconv_tensor *grad_y,
                                             const pyconv_tensor *weight, pyconv_cache *cache,
                                             const pyconv_extended_epilogue *epilogue, const pyconv_tensor *grad_x,
                                             const pyconv_runtime *runtime)
    pyconv_status pyconv_conv_grad_weight(const pyconv_conv *plan, const pyconv_tensor *grad_y, const pyconv_tensor *x,
                                          const pyconv_tensor *grad_weight, const pyconv_runtime *runtime)

    pyconv_status pyconv_pool(const pyconv_pool_options *options, const pyconv_tensor *x, const pyconv_tensor *y,
                              const pyconv_tensor *indices, const pyconv_runtime *runtime)
    pyconv_status pyconv_pool_grad(const pyconv_pool_options *options, const pyconv_tensor *grad_y,
                                   const pyconv_tensor *indices, const pyconv_tensor *grad_x,
                                   const pyconv_runtime *runtime)
    pyconv_status pyconv_pool_create(const pyconv_pool_options *options, pyconv_pool_plan **plan)
    void pyconv_pool_destroy(pyconv_pool_plan *plan)
    pyconv_status pyconv_pool_run(const pyconv_pool_plan *plan, const pyconv_tensor *x, const pyconv_tensor *y,
                                  const pyconv_tensor *indices, const pyconv_runtime *runtime)
    pyconv_status pyconv_pool_run_grad(const pyconv_pool_plan *plan, const pyconv_tensor *grad_y,
                                       const pyconv_tensor *indices, const pyconv_tensor *grad_x,
                                       const pyconv_runtime *runtime)

    pyconv_status pyconv_filter(const pyconv_filter_options *options, const pyconv_tensor *x, const pyconv_tensor *y,
                                const pyconv_runtime *runtime)
    pyconv_status pyconv_filter_create(const pyconv_filter_options *options, pyconv_filter_plan **plan)
    void pyconv_filter_destroy(pyconv_filter_plan *plan)
    pyconv_status pyconv_filter_run(const pyconv_filter_plan *plan, int terms, const double *taps,
                                    const pyconv_tensor *x, const pyconv_tensor *y, const pyconv_runtime *runtime)


cdef extern from "pyconv_import.h":
    int pyconv_import() except -1
    pyconv_runtime pyconv_current_runtime() nogil
