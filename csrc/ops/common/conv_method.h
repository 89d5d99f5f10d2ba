// The interface of a method: one way to compute a convolution or one of its gradients.
//
//   estimate_cycles   from shapes and strides; the cheapest method is selected
//   plan              blocking and weight packing, for a thread count
//   reserve_scratch   one thread's buffers
//   run_block         one block, in the caller's scratch
#pragma once

#include "ops/common/conv_problem.h"
#include "runtime/parallel_for.h"
#include "runtime/weight_cache.h"
#include "simd/tuning.h"

typedef struct pc_conv_plan pc_conv_plan;

// What a check of the operands found. Samples that are not finite count as integers, and NaN as non-negative.
typedef struct {
    bool are_nonnegative, are_integers; // both operands
    bool has_positive_weights, has_finite_weights;
    int max_weight_exponent;
} pc_operand_properties;

// A plan, bound to the data of one call.
typedef struct {
    const pc_conv_plan *plan;
    const pc_conv *conv;            // with its bias and slopes converted, and simplified if the method has that step
    const real *packed_weights;     // null if the plan packs none
    real *partial_sums;             // of a weight gradient
    pc_operand_properties operands; // if the method checks them
} pc_conv_job;

typedef struct {
    // Optional: rewrites the problem as an equivalent one, before each other step.
    void (*simplify)(pc_conv *conv);
    // Infinite where the method cannot run. It sets `config->parameters`.
    double (*estimate_cycles)(const pc_conv *conv, pc_conv_config *config);
    // Sets the plan's state, its `packing` and its block count.
    void (*plan)(pc_conv_plan *plan, const pc_conv *conv);
    // Sets `plan->schedule.scratch`.
    void (*reserve_scratch)(pc_conv_plan *plan, const pc_conv *conv);
    // Optional: looks at the values of a call, and may compute it with another method instead.
    pyconv_status (*check_operands)(pc_conv_job *job, const pyconv_runtime *runtime, bool *has_run);
    // Optional: may compute the call in parallel loops of its own, instead of the blocks. The weights are packed.
    pyconv_status (*run_stages)(const pc_conv_job *job, const pyconv_runtime *runtime, bool *has_run);
    // Its job is a pc_conv_job.
    pc_task *run_block;
    bool applies_prologue;
} pc_conv_steps;

#define PC_ALGORITHM(name) (1u << PYCONV_##name)

typedef struct pc_conv_method {
    const char *name;
    unsigned algorithms;                   // the PC_ALGORITHM() bits of the public names that include it
    bool (*supports)(const pc_conv *conv); // null if it supports every problem
    const pc_conv_steps *steps;
    int variant;   // tells apart the methods that share their steps
    bool is_int16; // it needs PYCONV_HIGH
} pc_conv_method;

#define PC_DECLARE_METHOD(name) extern const pc_conv_method name PC_PER_TARGET(name)

// How the weights are packed, before the first block runs.
typedef struct {
    void (*pack_panel)(const pc_conv_job *job, int64_t panel, real *dst, pc_worker *worker); // null for no packing
    int64_t panel_count, panel_size;
    pc_scratch_layout scratch; // of `pack_panel`
    pc_weight_key key;         // only its parameters are set
} pc_weight_packing;

struct pc_conv_plan {
    pc_conv_config config;
    pc_schedule schedule;
    pc_weight_packing packing;
    _Alignas(max_align_t) char state[1024]; // the method's own struct, which starts zeroed
};

// Defines get_state(plan) for a method whose state has that type.
#define PC_METHOD_STATE(type)                                                                                          \
    _Static_assert(sizeof(type) <= sizeof((pc_conv_plan *)0)->state, "enlarge pc_conv_plan.state");                    \
    PC_INLINE type *get_state(const pc_conv_plan *plan) { return (type *)plan->state; }

PC_INLINE bool pc_supports(const pc_conv_method *method, const pc_conv *conv) {
    return (!conv->prologue || method->steps->applies_prologue) && (!method->supports || method->supports(conv));
}

// Whether the request leaves that method a candidate.
PC_INLINE bool pc_allows_method(const pc_conv_request *request, const char *name) {
    return !request->forced_method || !strcmp(request->forced_method, name);
}

// The cheapest of `methods` that has one of the `algorithms`; the first, if several tie. If there is none, its cycles
// are infinite.
pc_conv_config pc_select_method(const pc_conv_method *const *methods, int method_count, const pc_conv *conv,
                                const pc_conv_request *request, unsigned algorithms) PC_PER_TARGET(pc_select_method);

// Plans and reserves scratch for at most `thread_count` threads. The method must support the problem.
void pc_plan_conv(pc_conv_plan *plan, const pc_conv *conv, const pc_conv_config *config, int thread_count)
    PC_PER_TARGET(pc_plan_conv);

// Packs the weights and runs every block. `conv` has the shapes, strides and types that the plan was made for.
pyconv_status pc_run_conv_plan(const pc_conv_plan *plan, const pc_conv *conv, const pyconv_runtime *runtime)
    PC_PER_TARGET(pc_run_conv_plan);
