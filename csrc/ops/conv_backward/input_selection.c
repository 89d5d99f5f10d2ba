// Selects, plans and runs the input gradient, which is also the transposed convolution.
#include <stdlib.h>

#include "ops/common/write_back.h"
#include "ops/conv/selection.h"
#include "ops/conv_backward/methods.h"
#include "ops/conv_backward/operators.h"
#include "runtime/scratch.h"
#include "runtime/trace.h"

// Of two methods with equal costs, the earlier is selected.
static const pc_conv_method *const methods[] = {&pc_col2im_method, &pc_input_depthwise_method};
static const pc_decomposition *const decompositions[] = {&pc_phase_decomposition, &pc_subpixel_decomposition};

// Wide padding that repeats a short axis has any number of parts. Those past this one are planned in each run.
enum { MAX_PLANNED_PARTS = 64, PLANNING_CYCLES = 100000 };

typedef struct {
    const pc_decomposition *decomposition; // if null, parts[0] is the plan of the whole gradient
    pc_conv_request request;
    int64_t part_count;
    pc_conv_plan parts[];
} gradient_plan;

typedef struct {
    pc_part_visitor visitor;
    int64_t index; // of the next part
    double cycles;
    int thread_count;
    gradient_plan *plan;
    const pyconv_runtime *runtime;
} traversal;

// A part to which the requested algorithm does not apply is computed directly.
static pyconv_status select_part(const pc_conv *part, pc_conv_request request, pc_conv_config *config) {
    request.weights_cached = part->cache != NULL;
    request.forced_method = NULL;
    if (pc_select_conv(part, &request, config) == PYCONV_OK)
        return PYCONV_OK;
    request.algorithm = PYCONV_DIRECT;
    return pc_select_conv(part, &request, config);
}

static pyconv_status estimate_part(pc_part_visitor *visitor, const pc_conv *part, double extra_cycles) {
    traversal *state = (traversal *)visitor;
    pc_conv_config config;
    PC_TRY(select_part(part, state->plan->request, &config));
    state->cycles += config.cycles + pc_tuning.gradient_part_cycles + extra_cycles;
    if (state->index++ >= MAX_PLANNED_PARTS)
        state->cycles += PLANNING_CYCLES;
    return PYCONV_OK;
}

static pyconv_status select_and_plan(pc_conv_plan *plan, const pc_conv *part, pc_conv_request request,
                                     int thread_count) {
    pc_conv_config config;
    PC_TRY(select_part(part, request, &config));
    pc_plan_conv(plan, part, &config, thread_count);
    return PYCONV_OK;
}

static pyconv_status plan_part(pc_part_visitor *visitor, const pc_conv *part, double extra_cycles) {
    (void)extra_cycles;
    traversal *state = (traversal *)visitor;
    if (state->index == state->plan->part_count)
        return PYCONV_OK;
    return select_and_plan(&state->plan->parts[state->index++], part, state->plan->request, state->thread_count);
}

static pyconv_status run_part(pc_part_visitor *visitor, const pc_conv *part, double extra_cycles) {
    (void)extra_cycles;
    traversal *state = (traversal *)visitor;
    if (state->index < state->plan->part_count)
        return pc_run_conv_plan(&state->plan->parts[state->index++], part, state->runtime);
    pc_trace("phases.unplanned_part");
    pc_conv_plan plan;
    PC_TRY(select_and_plan(&plan, part, state->plan->request, state->runtime->threads));
    return pc_run_conv_plan(&plan, part, state->runtime);
}

// The phases of a stride are stored separately, which only whole vectors of channels do cheaply.
static double estimate_strided_store_cycles(const pc_conv *conv) {
    if (conv->windows[2].stride == 1)
        return 0;
    const bool stores_vectors = pc_is_channels_last(&conv->x) && conv->x.shape[PC_C] >= PC_LANES;
    return pc_count_elements(conv->x.shape) *
           (stores_vectors ? pc_tuning.stream_vector_cycles / PC_LANES : pc_tuning.strided_store_cycles);
}

static pyconv_status create_plan(const void *problem, const void *argument, int thread_count, void **result) {
    const pc_conv *conv = problem;
    const pc_conv_request *request = argument;
    const bool needs_transform = pc_is_transform(request->algorithm) && !request->forced_method;
    const pc_conv_config config =
        pc_select_method(methods, PC_LENGTH(methods), conv, request, needs_transform ? 0 : ~0u);
    gradient_plan best = {.request = *request, .part_count = 1};
    double best_cycles = config.cycles;
    for (int i = 0; i < PC_LENGTH(decompositions); i++) {
        const pc_decomposition *candidate = decompositions[i];
        if (!pc_allows_method(request, candidate->name) || (candidate->supports && !candidate->supports(conv)))
            continue;
        traversal estimate = {
            .visitor.visit = estimate_part, .cycles = estimate_strided_store_cycles(conv), .plan = &best};
        if (candidate->decompose(conv, &estimate.visitor) != PYCONV_OK || estimate.cycles >= best_cycles)
            continue;
        best.decomposition = candidate;
        best.part_count = pc_min(estimate.index, MAX_PLANNED_PARTS);
        best_cycles = estimate.cycles;
    }
    if (!isfinite(best_cycles))
        return PYCONV_UNSUPPORTED;

    gradient_plan *plan = malloc(sizeof *plan + best.part_count * sizeof *plan->parts);
    if (!plan)
        return PYCONV_NO_MEMORY;
    *plan = best;
    *result = plan;
    if (!plan->decomposition) {
        pc_plan_conv(plan->parts, conv, &config, thread_count);
        return PYCONV_OK;
    }
    traversal planning = {.visitor.visit = plan_part, .thread_count = thread_count, .plan = plan};
    const pyconv_status status = plan->decomposition->decompose(conv, &planning.visitor);
    if (status != PYCONV_OK)
        free(plan);
    return status;
}

static pyconv_status run_plan(const void *argument, const void *problem, const pyconv_runtime *runtime) {
    const gradient_plan *plan = argument;
    if (!plan->decomposition)
        return pc_run_conv_plan(plan->parts, problem, runtime);
    pc_trace(plan->decomposition->name);
    pc_conv conv = *(const pc_conv *)problem;
    PC_SCOPED void *channel_scratch = NULL;
    PC_TRY(pc_convert_channel_values(&conv.output, &channel_scratch)); // once for all parts
    traversal run = {
        .visitor = {.visit = run_part, .needs_data = true}, .plan = (gradient_plan *)plan, .runtime = runtime};
    return plan->decomposition->decompose(&conv, &run.visitor);
}

static const char *get_method_name(int index) {
    if (index < PC_LENGTH(methods))
        return methods[index]->name;
    index -= PC_LENGTH(methods);
    return index < PC_LENGTH(decompositions) ? decompositions[index]->name : NULL;
}

const pc_operator pc_grad_input_operator = {
    .create_plan = create_plan, .run = run_plan, .get_method_name = get_method_name};
