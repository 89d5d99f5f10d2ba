// Winograd and FFT round differently from a plain sum, whose sign, exact integers and extreme values they must keep.
// Before either runs, this looks at the operands, and hands the call to another method if necessary.
#include <stdlib.h>

#include "ops/common/operand_scan.h"
#include "ops/conv/methods.h"
#include "ops/conv/selection.h"
#include "ops/dispatch_table.h"
#include "runtime/trace.h"

// With the largest weight within 2^-limit and 2^limit, no transform overflows or goes subnormal on input that passes
// its range check.
enum { MAX_WEIGHT_EXPONENT = PC_BITS == 32 ? 30 : 400 };

extern const pc_dispatch_table float64_table __asm__(PC_TARGET_SYMBOL(pc_table, FLOAT64));

// Runs the cheaper of a direct method and, if `allows_fft`, the float64 FFT, which can round to exact integers.
static pyconv_status run_substitute(const pc_conv_job *job, bool allows_fft, const pyconv_runtime *runtime) {
    pc_conv_request request = {.algorithm = PYCONV_DIRECT, .weights_cached = job->plan->config.request.weights_cached};
    pc_conv_config direct, fft;
    PC_TRY(pc_select_conv(job->conv, &request, &direct));
    request.algorithm = PYCONV_FFT;
    const bool uses_fft =
        allows_fft && float64_table.select_conv(job->conv, &request, &fft) == PYCONV_OK && fft.cycles < direct.cycles;
    pc_trace(uses_fft ? "operand_check.float64_fft" : "operand_check.direct");
    const pc_operator *op = uses_fft ? float64_table.operators[PC_CONV] : &pc_conv_operator;
    void *plan;
    PC_TRY(op->create_plan(job->conv, uses_fft ? &fft : &direct, runtime->threads, &plan));
    const pyconv_status status = op->run(plan, job->conv, runtime);
    free(plan);
    return status;
}

pyconv_status pc_check_operands(pc_conv_job *job, const pyconv_runtime *runtime, bool *has_run) {
    pc_weight_summary weights;
    PC_TRY(pc_summarize_weights(job->conv, runtime, &weights));
    unsigned kinds = (PC_HAS_NEGATIVE | PC_HAS_FRACTION) & ~weights.kinds; // which the input decides
    if (pc_is_integer(job->conv->x.type) && kinds & PC_HAS_FRACTION)
        kinds = PC_HAS_FRACTION; // exact sums keep their sign
    unsigned found;
    PC_TRY(pc_scan_tensor(&job->conv->x, kinds, runtime, &found));
    job->operands = (pc_operand_properties){
        .are_nonnegative = kinds & ~found & PC_HAS_NEGATIVE,
        .are_integers = kinds & ~found & PC_HAS_FRACTION,
        .has_positive_weights = !(weights.kinds & (PC_HAS_NEGATIVE | PC_HAS_ZERO)),
        .has_finite_weights = weights.max_exponent != INT32_MAX,
        .max_weight_exponent = pc_max(weights.max_exponent, -MAX_WEIGHT_EXPONENT),
    };

    const bool is_extreme = weights.kinds & PC_HAS_NONZERO && pc_abs(weights.max_exponent) > MAX_WEIGHT_EXPONENT;
    const bool rounds_exactly = PC_BITS == 64 && job->plan->config.algorithm == PYCONV_FFT;
    *has_run = is_extreme || (job->operands.are_integers && !rounds_exactly);
    if (!*has_run)
        return PYCONV_OK;
    return run_substitute(job, !is_extreme || (PC_BITS == 32 && weights.max_exponent != INT32_MAX), runtime);
}
