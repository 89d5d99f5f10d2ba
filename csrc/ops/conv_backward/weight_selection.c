// Selects, plans and runs the weight gradient.
#include <stdlib.h>

#include "ops/common/operand_scan.h"
#include "ops/common/weight_packing.h"
#include "ops/conv_backward/methods.h"
#include "ops/conv_backward/operators.h"
#include "ops/conv_backward/split_k.h"
#include "ops/winograd/methods.h"
#include "runtime/trace.h"

// Of two methods with equal costs, the earlier is selected.
static const pc_conv_method *const methods[] = {
    &pc_weight_gemm_method,      &pc_weight_gemv_nhwc_method, &pc_weight_gemv_nchw_method,
    &pc_weight_depthwise_method, &pc_weight_few_terms_method, &pc_weight_winograd_method,
};

typedef struct {
    pc_conv_plan selected;
    pc_conv_plan fallback; // a direct method, if the selected one is not
} gradient_plan;

static bool is_empty(const pc_conv *conv) { return !conv->x.shape[PC_N]; }

// There is no weight gradient by FFT, nor by Winograd for every shape; those requests get a direct method.
static pc_conv_config select_method(const pc_conv *conv, const pc_conv_request *request) {
    const bool is_integer = pc_is_integer(conv->x.type) && pc_is_integer(conv->output.y.type);
    const bool allows_any = request->forced_method || (request->algorithm == PYCONV_AUTO && !is_integer);
    // Winograd's range check compares norms over the output channels, and those of so few fail it by chance.
    const unsigned candidates = request->forced_method || pc_count_group_outputs(conv) > 2 ? ~0u : PC_ALGORITHM(DIRECT);
    const pc_conv_config config = pc_select_method(methods, PC_LENGTH(methods), conv, request,
                                                   allows_any ? candidates : 1u << request->algorithm);
    return isfinite(config.cycles) ? config
                                   : pc_select_method(methods, PC_LENGTH(methods), conv, request, PC_ALGORITHM(DIRECT));
}

// Whether the operands call for a plain sum: both non-negative, both integers, or one of them nearly subnormal.
static pyconv_status check_operands(const pc_conv *conv, const pyconv_runtime *runtime, bool *needs_fallback) {
    const unsigned either = PC_HAS_NEGATIVE | PC_HAS_FRACTION;
    unsigned gradient, input;
    PC_TRY(pc_scan_tensor(&conv->output.y, either | PC_HAS_NORMAL, runtime, &gradient));
    PC_TRY(pc_scan_tensor(&conv->x, (either & ~gradient) | PC_HAS_NORMAL, runtime, &input));
    *needs_fallback = ((gradient | input) & either) != either || !(gradient & input & PC_HAS_NORMAL);
    return PYCONV_OK;
}

static pyconv_status create_plan(const void *problem, const void *argument, int thread_count, void **result) {
    const pc_conv *conv = problem;
    const pc_conv_request *request = argument;
    pc_conv_config config = {0};
    if (!is_empty(conv)) {
        config = select_method(conv, request);
        if (!isfinite(config.cycles))
            return PYCONV_UNSUPPORTED;
    }
    gradient_plan *plan = malloc(sizeof *plan);
    *result = plan;
    if (!plan)
        return PYCONV_NO_MEMORY;
    if (is_empty(conv))
        return PYCONV_OK;
    pc_plan_conv(&plan->selected, conv, &config, thread_count);
    if (config.algorithm != PYCONV_DIRECT) {
        config = pc_select_method(methods, PC_LENGTH(methods), conv, &(pc_conv_request){0}, PC_ALGORITHM(DIRECT));
        pc_plan_conv(&plan->fallback, conv, &config, thread_count);
    }
    return PYCONV_OK;
}

static pyconv_status run_plan(const void *argument, const void *problem, const pyconv_runtime *runtime) {
    const gradient_plan *plan = argument;
    const pc_conv *conv = problem;
    if (is_empty(conv)) {
        static const real zero;
        pc_store_weights(conv, &(pc_view){.data = (real *)&zero});
        return PYCONV_OK;
    }
    bool needs_fallback = false;
    if (plan->selected.config.algorithm != PYCONV_DIRECT)
        PC_TRY(check_operands(conv, runtime, &needs_fallback));
    if (!needs_fallback)
        PC_TRY(pc_run_split_k(&plan->selected, conv, runtime, &needs_fallback));
    if (!needs_fallback)
        return PYCONV_OK;
    pc_trace("weight_winograd.fallback");
    return pc_run_split_k(&plan->fallback, conv, runtime, &needs_fallback);
}

static const char *get_method_name(int index) { return index < PC_LENGTH(methods) ? methods[index]->name : NULL; }

const pc_operator pc_grad_weight_operator = {
    .create_plan = create_plan, .run = run_plan, .get_method_name = get_method_name};
