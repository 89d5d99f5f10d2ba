// pyconv's C interface: convolution, pooling, their gradients and separable filters on strided tensors.
// Every function may be called from any number of threads at once.
#ifndef PYCONV_H
#define PYCONV_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// The major version changes when a type or a signature does; the minor one when functions or constants are added.
#define PYCONV_API_MAJOR 1
#define PYCONV_API_MINOR 1

typedef enum {
    PYCONV_OK,
    PYCONV_INVALID,     // inconsistent shapes, types or options; nothing was written
    PYCONV_UNSUPPORTED, // a forced algorithm that does not apply, or an instruction set that the CPU lacks
    PYCONV_NO_MEMORY,
} pyconv_status;

// A short phrase for an error message, in static storage.
const char *pyconv_status_text(pyconv_status status);

// ---- Tensors

typedef enum {
    PYCONV_FLOAT32,
    PYCONV_FLOAT64,
    PYCONV_FLOAT16,
    PYCONV_LONG_DOUBLE,
    PYCONV_BOOL,
    PYCONV_UINT8,
    PYCONV_INT8,
    PYCONV_UINT16,
    PYCONV_INT16,
    PYCONV_UINT32,
    PYCONV_INT32,
    PYCONV_UINT64,
    PYCONV_INT64,
} pyconv_type;

// Images have the axes (batch, channels, depth, height, width), weights (out, in / groups, depth, height, width), and
// a bias (1, out, 1, 1, 1). An axis that the data lacks has size 1. The strides alone give the layout.
typedef struct {
    void *data;
    pyconv_type type;
    bool swapped; // the other byte order; inputs only
    int64_t shape[5];
    int64_t strides[5]; // in bytes, of any sign and alignment
} pyconv_tensor;

// How a window slides along one spatial axis. Each value is below 2^31 in magnitude.
typedef struct {
    int64_t kernel, stride, dilation;
    int64_t before, after; // padding; a negative one crops
} pyconv_window;

typedef enum {
    PYCONV_ZEROS,
    PYCONV_REFLECT,   // c b | a b c
    PYCONV_SYMMETRIC, // b a | a b c
    PYCONV_REPLICATE,
    PYCONV_CIRCULAR,
} pyconv_padding_mode;

// ---- Threads and instruction sets

// Calls task(context, i) once for each i in [0, count), on as many threads as it likes, and then returns.
typedef void pyconv_parallel_for(void *host, int count, void (*task)(void *context, int i), void *context);

// What a run may use. Results do not depend on it. A null runtime means one thread.
typedef struct {
    int threads;
    pyconv_parallel_for *parallel_for; // null for pyconv's own pool
    void *host;
} pyconv_runtime;

// The instruction sets that this CPU can run, fastest first; null past the last.
const char *pyconv_isa_name(int index);
const char *pyconv_get_isa(void);
// Applies to the plans created, and the functions without a plan called, from now on.
pyconv_status pyconv_set_isa(const char *name);
// Runs multiply-adds in registers alone, and returns how many operations that took: time it to find a core's peak.
double pyconv_spin_arithmetic(pyconv_type type, int64_t rounds);

// ---- Convolution

typedef enum {
    PYCONV_AUTO,
    PYCONV_DIRECT,
    PYCONV_IM2COL,
    PYCONV_POINTWISE,
    PYCONV_DEPTHWISE,
    PYCONV_WINOGRAD,
    PYCONV_FFT,
} pyconv_algorithm;

typedef enum {
    PYCONV_IDENTITY,
    PYCONV_RELU,
    PYCONV_RELU6,
    PYCONV_SIGMOID,
    PYCONV_TANH,
    PYCONV_SILU,
    // Since 1.1. Those with an alpha need a pyconv_extended_epilogue.
    PYCONV_LEAKY_RELU,  // x < 0 ? alpha * x : x
    PYCONV_CLIP,        // min(max(x, alpha), beta)
    PYCONV_HARDSIGMOID, // alpha * x + beta, clipped to [0, 1]
    PYCONV_HARDSWISH,
    PYCONV_GELU,      // by erf
    PYCONV_GELU_TANH, // the approximation by tanh
    PYCONV_MISH,
    PYCONV_ELU, // x < 0 ? alpha * (e^x - 1) : x
} pyconv_activation;

// Since 1.1.
typedef enum {
    PYCONV_HIGHEST, // the arithmetic of the result's type
    PYCONV_HIGH,    // float32 may use int16 products, with about TF32's accuracy, where that is faster
} pyconv_precision;

typedef struct {
    pyconv_window windows[3];
    int64_t groups;
    pyconv_padding_mode padding_mode;
    pyconv_algorithm algorithm;
    pyconv_type type;   // of the arithmetic and of every result: float32 or float64
    bool channels_last; // the output's likely layout, which affects the choice of algorithm
    bool cached;        // runs will be given a pyconv_cache, so packing weights costs nothing
} pyconv_conv_options;

// The result is activation(convolution + bias + residual). Either tensor may be null, and so may the epilogue itself.
typedef struct {
    const pyconv_tensor *bias;
    const pyconv_tensor *residual; // may be the output itself; no other input may overlap an output
    pyconv_activation activation;
} pyconv_epilogue;

// The same with more options. Since 1.1.
typedef struct {
    const pyconv_tensor *bias;
    const pyconv_tensor *residual;
    pyconv_activation activation;
    double alpha, beta;            // the activation's parameters; not NaN
    const pyconv_tensor *slopes;   // or null; shaped like a bias, in place of PYCONV_LEAKY_RELU's alpha
    bool activate_before_residual; // the result is activation(convolution + bias) + residual
} pyconv_extended_epilogue;

// A validated geometry and its algorithm. It holds no data, and runs on any tensors of the shapes that it was made for.
// Like the other plans, it keeps the blocking of each operator for the first 16 combinations of strides, types and
// thread count that it runs with.
typedef struct pyconv_conv pyconv_conv;

typedef struct {
    int64_t output_shape[5];
    pyconv_algorithm algorithm;
    size_t scratch_bytes; // for each thread, beyond packed weights
} pyconv_conv_info;

// Keeps the packed forms of one weight tensor between runs, for any plans. The weights must not change meanwhile.
typedef struct pyconv_cache pyconv_cache;

pyconv_status pyconv_cache_create(pyconv_cache **cache);
void pyconv_cache_destroy(pyconv_cache *cache);

// Reads the shapes, strides and types of `x` and `weight`, not their data.
pyconv_status pyconv_conv_create(const pyconv_conv_options *options, const pyconv_tensor *x,
                                 const pyconv_tensor *weight, pyconv_conv **plan);
// The same with a precision, which applies to all but the weight gradient. Since 1.1.
pyconv_status pyconv_conv_create_with_precision(const pyconv_conv_options *options, pyconv_precision precision,
                                                const pyconv_tensor *x, const pyconv_tensor *weight,
                                                pyconv_conv **plan);
void pyconv_conv_destroy(pyconv_conv *plan);
pyconv_status pyconv_conv_describe(const pyconv_conv *plan, pyconv_conv_info *info);
// The name of the forward method within its algorithm, such as "direct_nhwc", in static storage. Since 1.1.
const char *pyconv_conv_get_method(const pyconv_conv *plan);

// `cache` may be null. Since 1.1, `y` may also be an 8- or 16-bit integer type, to which the result is rounded and
// saturated.
pyconv_status pyconv_conv_run(const pyconv_conv *plan, const pyconv_tensor *x, const pyconv_tensor *weight,
                              pyconv_cache *cache, const pyconv_epilogue *epilogue, const pyconv_tensor *y,
                              const pyconv_runtime *runtime);
// The same with an extended epilogue. Since 1.1.
pyconv_status pyconv_conv_run_extended(const pyconv_conv *plan, const pyconv_tensor *x, const pyconv_tensor *weight,
                                       pyconv_cache *cache, const pyconv_extended_epilogue *epilogue,
                                       const pyconv_tensor *y, const pyconv_runtime *runtime);
// Also the transposed convolution of `grad_y`, hence the epilogue, which needs PYCONV_ZEROS padding.
pyconv_status pyconv_conv_grad_input(const pyconv_conv *plan, const pyconv_tensor *grad_y, const pyconv_tensor *weight,
                                     const pyconv_epilogue *epilogue, const pyconv_tensor *grad_x,
                                     const pyconv_runtime *runtime);
// The same with an extended epilogue and a `cache`, which may be null. The method depends on whether it is, not on
// `cached`. Since 1.1.
pyconv_status pyconv_conv_run_transposed(const pyconv_conv *plan, const pyconv_tensor *grad_y,
                                         const pyconv_tensor *weight, pyconv_cache *cache,
                                         const pyconv_extended_epilogue *epilogue, const pyconv_tensor *grad_x,
                                         const pyconv_runtime *runtime);
pyconv_status pyconv_conv_grad_weight(const pyconv_conv *plan, const pyconv_tensor *grad_y, const pyconv_tensor *x,
                                      const pyconv_tensor *grad_weight, const pyconv_runtime *runtime);

// ---- Pooling

typedef enum {
    PYCONV_MAX,
    PYCONV_AVERAGE,
    PYCONV_SUM,
    PYCONV_NORM, // (sum |x|^p)^(1/p)
} pyconv_reduction;

// The output's shape says how many windows there are. Each must contain some input, and may reach past the padding.
typedef struct {
    pyconv_window windows[3];
    pyconv_reduction reduction;
    bool adaptive;      // ignore `windows`: window i of m over n values is [floor(i n / m), ceil((i + 1) n / m))
    bool count_padding; // an average's divisor includes the padding
    double power;       // a norm's p, above 0
} pyconv_pool_options;

// For a maximum, `y` has the type of `x`, and `indices` may be an int64 tensor that receives each maximum's index in
// its flattened (depth, height, width). Otherwise `y` is float32 or float64 and `indices` is null.
pyconv_status pyconv_pool(const pyconv_pool_options *options, const pyconv_tensor *x, const pyconv_tensor *y,
                          const pyconv_tensor *indices, const pyconv_runtime *runtime);
// The gradient of an average, of a sum, or, given its `indices`, of a maximum.
// An index outside its plane is detected only during the run: it gives PYCONV_INVALID with `grad_x` partly written.
pyconv_status pyconv_pool_grad(const pyconv_pool_options *options, const pyconv_tensor *grad_y,
                               const pyconv_tensor *indices, const pyconv_tensor *grad_x,
                               const pyconv_runtime *runtime);

// The same two with a plan, for repeated calls. It runs on tensors of any shape. Since 1.1.
typedef struct pyconv_pool_plan pyconv_pool_plan;

pyconv_status pyconv_pool_create(const pyconv_pool_options *options, pyconv_pool_plan **plan);
void pyconv_pool_destroy(pyconv_pool_plan *plan);
pyconv_status pyconv_pool_run(const pyconv_pool_plan *plan, const pyconv_tensor *x, const pyconv_tensor *y,
                              const pyconv_tensor *indices, const pyconv_runtime *runtime);
pyconv_status pyconv_pool_run_grad(const pyconv_pool_plan *plan, const pyconv_tensor *grad_y,
                                   const pyconv_tensor *indices, const pyconv_tensor *grad_x,
                                   const pyconv_runtime *runtime);

// ---- Separable filters

typedef struct {
    pyconv_window windows[3]; // dilations are 1
    pyconv_padding_mode padding_mode;
    int terms;          // with 2 or 3, which suit small kernels, the result is the root of the sum of their squares
    const double *taps; // for each term, the kernels of its three axes, one after another
} pyconv_filter_options;

// Correlates each channel with a 1-D kernel along each axis. `y` is float32 or float64; since 1.1 also an 8- or
// 16-bit integer type, to which the result is rounded and saturated.
pyconv_status pyconv_filter(const pyconv_filter_options *options, const pyconv_tensor *x, const pyconv_tensor *y,
                            const pyconv_runtime *runtime);

// The same with a plan, for repeated calls. It runs on tensors of any shape, and takes `terms` and `taps` with each
// run, not from its options. Since 1.1.
typedef struct pyconv_filter_plan pyconv_filter_plan;

pyconv_status pyconv_filter_create(const pyconv_filter_options *options, pyconv_filter_plan **plan);
void pyconv_filter_destroy(pyconv_filter_plan *plan);
pyconv_status pyconv_filter_run(const pyconv_filter_plan *plan, int terms, const double *taps, const pyconv_tensor *x,
                                const pyconv_tensor *y, const pyconv_runtime *runtime);

#ifdef __cplusplus
}
#endif
#endif
