// A test case is one seeded random call of the library, with the result that the reference implementation computes.
#pragma once

#include "api/conv.h"
#include "api/filter.h"
#include "tensor.h"

// The kinds of test case. Those below GRAD_INPUT are the forward convolution with that pyconv_algorithm.
enum { GRAD_INPUT = PYCONV_FFT + 1, GRAD_WEIGHT, POOL, POOL_GRAD, FILTER, KIND_COUNT };
extern const char *const kind_names[KIND_COUNT];

static inline bool is_pooling(int kind) { return kind == POOL || kind == POOL_GRAD; }

static inline bool is_extremum(pc_filter_kind kind) { return kind == PC_FILTER_MAXIMUM || kind == PC_FILTER_MINIMUM; }

typedef struct {
    int seed;
    int kind;
    pyconv_conv_options conv;
    pyconv_precision precision;
    pyconv_pool_options pool;
    bool favors_filter_path; // a pooling with long rows, and long windows or narrow integers
    pyconv_filter_options filter;
    pc_filter_formula formula; // it shares the taps of `filter`
    pyconv_activation activation;
    double alpha, beta;
    bool activate_before_residual;
    pc_prologue prologue; // absent if its scale is; it owns its data
    bool residual_is_output;
    tensor x, weight, y; // for a gradient, `y` is the input, and `x` or `weight` is the output
    tensor bias, residual, slopes, indices;
    double tolerance;
} test_case;

// The buffers that a run of a test case writes. Concurrent runs need one each.
typedef struct {
    tensor output, indices;
} test_result;

// The kind is `seed % KIND_COUNT`. The cost is at most about `max_cost` multiplications, unless a long pooling window
// needs more.
test_case create_test_case(int seed, double max_cost);
// Whether a method of the input gradient is for more than depthwise layers.
bool supports_ungrouped_layers(const char *method_name);
// A transposed convolution that uses the cache, and that each of those methods supports.
test_case create_cached_transposed_case(int seed, double max_cost);
// An unpadded 2-D convolution with a square kernel. `kind` is its algorithm.
test_case create_conv_case(int seed, int kind, const int64_t *x_shape, int64_t filter_count, int64_t kernel_size);
void free_test_case(test_case *test);
const tensor *get_output(const test_case *test);
double apply_activation(double value, pyconv_activation kind, double alpha, double beta);
// Sets `tolerance` and the expected `values` of the outputs.
void compute_reference(test_case *test);

test_result create_result(const test_case *test);
void free_result(test_result *result);

// The public plan of a test case. Only the member for its kind is not null.
typedef struct {
    pyconv_conv *conv;
    pyconv_pool_plan *pool;
    pyconv_filter_plan *filter;
} test_plan;

// Only pyconv allocates during these calls. Without a plan of their own, pooling and filters use the functions that
// take none.
pyconv_status create_plan(const test_case *test, test_plan *plan);
void destroy_plan(test_plan *plan);
pyconv_status run_plan(const test_case *test, const test_plan *plan, const test_result *result, pyconv_cache *cache,
                       const pyconv_runtime *runtime);
// With a temporary plan; for pooling and filters, with none if the seed says so.
pyconv_status run_test_case(const test_case *test, const test_result *result, pyconv_cache *cache,
                            const pyconv_runtime *runtime);
// Whether `status` is PYCONV_UNSUPPORTED from an algorithm that need not support every shape.
bool is_unsupported_shape(const test_case *test, pyconv_status status);

// On failure, these print the test case and exit.
void expect_true(const test_case *test, bool condition, const char *message);
void expect_correct_result(const test_case *test, pyconv_status status, const test_result *result);
