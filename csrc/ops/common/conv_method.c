#include "ops/common/conv_method.h"

#include "kernels/quantize.h"
#include "ops/common/weight_packing.h"
#include "ops/common/write_back.h"
#include "runtime/scratch.h"
#include "runtime/trace.h"

// The most specific name in a set that is not empty.
static pyconv_algorithm name_algorithm(unsigned algorithms) {
    static const pyconv_algorithm names[] = {PYCONV_FFT, PYCONV_WINOGRAD, PYCONV_DEPTHWISE, PYCONV_POINTWISE,
                                             PYCONV_IM2COL};
    for (int i = 0; i < PC_LENGTH(names); i++)
        if (algorithms >> names[i] & 1)
            return names[i];
    return PYCONV_DIRECT;
}

static pc_conv simplify(const pc_conv_method *method, const pc_conv *conv) {
    pc_conv simplified = *conv;
    if (method->steps->simplify)
        method->steps->simplify(&simplified);
    return simplified;
}

// Forcing a method permits it too. Integer results must be exact.
static bool allows_int16(const pc_conv *conv, const pc_conv_request *request) {
    const bool has_integers = pc_is_integer(conv->x.type) && pc_is_integer(conv->weight.type);
    const bool is_requested = request->precision == PYCONV_HIGH && PC_HAS_FAST_PAIRS && !has_integers;
    return PC_BITS == 32 && pc_count_terms(conv) <= PC_MAX_INT16_TERMS && (is_requested || request->forced_method);
}

pc_conv_config pc_select_method(const pc_conv_method *const *methods, int method_count, const pc_conv *conv,
                                const pc_conv_request *request, unsigned algorithms) {
    pc_conv_config best = {.cycles = INFINITY};
    for (int i = 0; i < method_count; i++) {
        const pc_conv_method *method = methods[i];
        const unsigned names = method->algorithms & algorithms;
        if (!names || !pc_allows_method(request, method->name) || !pc_supports(method, conv))
            continue;
        if (method->is_int16 && !allows_int16(conv, request))
            continue;
        const pc_conv simplified = simplify(method, conv);
        pc_conv_config candidate = {
            .request = *request,
            .method = method,
            .method_name = method->name,
            .algorithm = name_algorithm(names),
            .applies_prologue = method->steps->applies_prologue,
        };
        candidate.cycles = method->steps->estimate_cycles(&simplified, &candidate);
        if (method->is_int16)
            candidate.cycles *= pc_tuning.int16_margin;
        if (candidate.cycles < best.cycles)
            best = candidate;
    }
    return best;
}

void pc_plan_conv(pc_conv_plan *plan, const pc_conv *conv, const pc_conv_config *config, int thread_count) {
    const pc_conv_method *method = config->method;
    PC_ASSERT(pc_supports(method, conv) && pc_count_elements(conv->output.y.shape) > 0);
    const pc_conv simplified = simplify(method, conv);
    *plan = (pc_conv_plan){.config = *config, .schedule.thread_count = pc_limit_threads(thread_count, config->cycles)};
    method->steps->plan(plan, &simplified);
    method->steps->reserve_scratch(plan, &simplified);
    PC_ASSERT(plan->schedule.block_count >= 1);
}

pyconv_status pc_run_conv_plan(const pc_conv_plan *plan, const pc_conv *conv, const pyconv_runtime *runtime) {
    const pc_conv_method *method = plan->config.method;
    PC_ASSERT(pc_supports(method, conv));
    pc_conv simplified = simplify(method, conv);
    pc_conv_job job = {.plan = plan, .conv = &simplified};
    PC_SCOPED void *channel_scratch = NULL;
    PC_TRY(pc_convert_channel_values(&simplified.output, &channel_scratch));
    bool has_run = false;
    if (method->steps->check_operands)
        PC_TRY(method->steps->check_operands(&job, runtime, &has_run));
    if (has_run)
        return PYCONV_OK;
    pc_trace(method->name);
    PC_SCOPED_WEIGHTS(weights);
    PC_TRY(pc_pack_weights(&job, runtime, &weights));
    if (method->steps->run_stages)
        PC_TRY(method->steps->run_stages(&job, runtime, &has_run));
    return has_run ? PYCONV_OK : pc_parallel_for(runtime, &plan->schedule, method->steps->run_block, &job);
}
