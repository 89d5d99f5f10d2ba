// The public convolution functions.
#include "api/conv.h"

#include <stdlib.h>

#include "api/diagnostics.h"
#include "api/dispatch.h"
#include "api/validation.h"
#include "runtime/plan_cache.h"

// The plans of one of the three operators, and what they are made from.
typedef struct {
    const pc_operator *op;
    pc_conv_request request;
    pc_plan_cache plans;
} operator_state;

struct pyconv_conv {
    const pc_dispatch_table *table;
    int64_t weight_shape[PC_RANK];
    pc_conv conv; // without data
    pc_conv_config config;
    operator_state forward, grad_input, grad_weight;
};

static void set_weight(pc_conv *conv, const pyconv_tensor *weight) {
    conv->weight = pc_normalize_strides(weight);
    conv->weight.shape[PC_N] /= conv->groups;
    conv->group_stride = conv->weight.shape[PC_N] * conv->weight.strides[PC_N];
}

static void set_contiguous_strides(pyconv_tensor *tensor, bool channels_last) {
    int64_t stride = pc_get_item_size(tensor->type);
    for (int i = 0; i < PC_RANK; i++) {
        const int axis = pc_axis_orders[channels_last][i];
        tensor->strides[axis] = stride;
        stride = pc_saturating_mul(stride, tensor->shape[axis]);
    }
}

static pyconv_status describe_problem(pc_conv *conv, const pyconv_conv_options *options, const pyconv_tensor *x,
                                      const pyconv_tensor *weight) {
    PC_REQUIRE(pc_is_valid_shape(x) && pc_is_valid_shape(weight) && pc_is_valid_padding_mode(options->padding_mode));
    const int64_t groups = options->groups;
    const int64_t filter_count = weight->shape[PC_N];
    PC_REQUIRE(groups >= 1 && groups <= filter_count && filter_count % groups == 0);
    PC_REQUIRE(weight->shape[PC_C] * groups == x->shape[PC_C]);
    *conv = (pc_conv){
        .x = pc_normalize_strides(x),
        .groups = groups,
        .padding_mode = options->padding_mode,
        .output.y = {.type = options->type, .shape = {x->shape[PC_N], filter_count}},
    };
    set_weight(conv, weight);
    conv->x.data = NULL;
    conv->weight.data = NULL;
    for (int i = 0; i < 3; i++) {
        pyconv_window *window = &conv->windows[i];
        *window = options->windows[i];
        PC_REQUIRE(pc_is_valid_window(window) && window->kernel == weight->shape[PC_D + i]);
        conv->output.y.shape[PC_D + i] = pc_count_windows(window, x->shape[PC_D + i]);
        // A dilation or a stride without effect must not affect the selection.
        if (window->kernel == 1)
            window->dilation = 1;
        if (conv->output.y.shape[PC_D + i] == 1 && window->kernel == 1)
            window->stride = 1;
    }
    PC_REQUIRE(pc_is_valid_shape(&conv->output.y));
    set_contiguous_strides(&conv->output.y, options->channels_last);
    return PYCONV_OK;
}

static void init_operator(operator_state *state, const pc_dispatch_table *table, pc_operator_id id,
                          pyconv_algorithm algorithm) {
    state->request.algorithm = algorithm;
    state->op = table->operators[id];
    state->request.forced_method = pc_get_forced_method(id);
}

pyconv_status pyconv_conv_create_with_precision(const pyconv_conv_options *options, pyconv_precision precision,
                                                const pyconv_tensor *x, const pyconv_tensor *weight,
                                                pyconv_conv **result) {
    const pc_isa *isa = pc_get_current_isa();
    PC_REQUIRE(options && result && pc_has_operator(isa, options->type, PC_CONV) &&
               (unsigned)options->algorithm <= PYCONV_FFT && (unsigned)precision <= PYCONV_HIGH);
    pyconv_conv plan = {.table = isa->tables[options->type]};
    PC_TRY(describe_problem(&plan.conv, options, x, weight));
    memcpy(plan.weight_shape, weight->shape, sizeof plan.weight_shape);
    init_operator(&plan.forward, plan.table, PC_CONV, options->algorithm);
    init_operator(&plan.grad_input, plan.table, PC_GRAD_INPUT, options->algorithm);
    init_operator(&plan.grad_weight, plan.table, PC_GRAD_WEIGHT, options->algorithm);
    plan.forward.request.weights_cached = options->cached;
    plan.forward.request.precision = precision;
    plan.grad_input.request.precision = precision;
    PC_TRY(plan.table->select_conv(&plan.conv, &plan.forward.request, &plan.config));
    *result = malloc(sizeof plan);
    if (!*result)
        return PYCONV_NO_MEMORY;
    memcpy(*result, &plan, sizeof plan);
    return PYCONV_OK;
}

pyconv_status pyconv_conv_create(const pyconv_conv_options *options, const pyconv_tensor *x,
                                 const pyconv_tensor *weight, pyconv_conv **result) {
    return pyconv_conv_create_with_precision(options, PYCONV_HIGHEST, x, weight, result);
}

void pyconv_conv_destroy(pyconv_conv *plan) {
    if (!plan)
        return;
    pc_clear_plan_cache(&plan->forward.plans);
    pc_clear_plan_cache(&plan->grad_input.plans);
    pc_clear_plan_cache(&plan->grad_weight.plans);
    free(plan);
}

static bool has_empty_batch(const pyconv_conv *plan) { return !plan->conv.x.shape[PC_N]; }

pyconv_status pyconv_conv_describe(const pyconv_conv *plan, pyconv_conv_info *info) {
    PC_REQUIRE(plan && info);
    *info = (pyconv_conv_info){.algorithm = plan->config.algorithm};
    memcpy(info->output_shape, plan->conv.output.y.shape, sizeof info->output_shape);
    if (!has_empty_batch(plan))
        info->scratch_bytes = plan->table->get_conv_scratch_bytes(&plan->conv, &plan->config);
    return PYCONV_OK;
}

const char *pyconv_conv_get_method(const pyconv_conv *plan) { return plan ? plan->config.method_name : NULL; }

bool pc_applies_prologue(const pyconv_conv *plan) { return plan->config.applies_prologue; }

// A bias or slopes, which may be null.
static pyconv_status set_channel_values(pyconv_tensor *dst, const pyconv_tensor *values, int64_t channel_count) {
    if (!values)
        return PYCONV_OK;
    PC_REQUIRE(pc_is_valid_input(values, (int64_t[]){1, channel_count, 1, 1, 1}, PC_RANK));
    *dst = pc_normalize_strides(values);
    return PYCONV_OK;
}

static bool is_valid_activation(const pc_activation *activation) {
    return (unsigned)activation->kind <= PYCONV_ELU && !isnan(activation->alpha) && !isnan(activation->beta);
}

// `shape` is that of the result.
static pyconv_status set_epilogue(pc_output *output, const pyconv_extended_epilogue *epilogue, const int64_t *shape) {
    if (!epilogue)
        return PYCONV_OK;
    output->activation = (pc_activation){epilogue->activation, epilogue->alpha, epilogue->beta};
    PC_REQUIRE(is_valid_activation(&output->activation));
    PC_REQUIRE(!epilogue->slopes || epilogue->activation == PYCONV_LEAKY_RELU);
    PC_TRY(set_channel_values(&output->bias, epilogue->bias, shape[PC_C]));
    PC_TRY(set_channel_values(&output->slopes, epilogue->slopes, shape[PC_C]));
    if (epilogue->residual) {
        PC_REQUIRE(pc_is_valid_input(epilogue->residual, shape, PC_RANK));
        output->residual = pc_normalize_strides(epilogue->residual);
        output->adds_residual_last = epilogue->activate_before_residual && epilogue->activation != PYCONV_IDENTITY;
    }
    return PYCONV_OK;
}

// Fills and returns `extended`, or returns null for a null `epilogue`. An activation that needs parameters gets NaN,
// which is invalid.
static const pyconv_extended_epilogue *extend_epilogue(const pyconv_epilogue *epilogue,
                                                       pyconv_extended_epilogue *extended) {
    if (!epilogue)
        return NULL;
    const pyconv_activation kind = epilogue->activation;
    const bool has_parameters =
        kind == PYCONV_LEAKY_RELU || kind == PYCONV_CLIP || kind == PYCONV_HARDSIGMOID || kind == PYCONV_ELU;
    *extended = (pyconv_extended_epilogue){epilogue->bias, epilogue->residual, kind, .alpha = has_parameters ? NAN : 0};
    return extended;
}

static bool is_valid_prologue_operand(const pyconv_tensor *values, const pc_conv *conv) {
    const int64_t item_size = pc_get_item_size(conv->output.y.type);
    return pc_is_valid_input(values, (int64_t[]){conv->x.shape[PC_N], conv->x.shape[PC_C], 1, 1, 1}, PC_RANK) &&
           values->type == conv->output.y.type && !values->swapped && pc_is_aligned(values, item_size) &&
           (values->shape[PC_C] == 1 || values->strides[PC_C] == item_size);
}

static bool is_valid_prologue(const pc_prologue *prologue, const pc_conv *conv) {
    return is_valid_activation(&prologue->activation) && !prologue->activation.slopes &&
           is_valid_prologue_operand(&prologue->scale, conv) &&
           (!prologue->center.data || is_valid_prologue_operand(&prologue->center, conv)) &&
           (!prologue->shift.data || is_valid_prologue_operand(&prologue->shift, conv));
}

// Checks the three tensors, of which `result` is written, and binds them to the plan's problem.
static pyconv_status bind_tensors(pc_conv *conv, const pyconv_conv *plan, const pyconv_tensor *x,
                                  const pyconv_tensor *weight, const pyconv_tensor *y, const pyconv_tensor *result) {
    PC_REQUIRE(plan && pc_is_valid_input(x, plan->conv.x.shape, PC_RANK));
    PC_REQUIRE(pc_is_valid_input(weight, plan->weight_shape, PC_RANK));
    PC_REQUIRE(pc_is_valid_input(y, plan->conv.output.y.shape, PC_RANK));
    PC_REQUIRE((result->type == plan->conv.output.y.type || (result == y && pc_is_saturating(y->type))) &&
               !result->swapped);
    *conv = plan->conv;
    conv->x = pc_normalize_strides(x);
    conv->output.y = pc_normalize_strides(y);
    set_weight(conv, weight);
    return PYCONV_OK;
}

// What a plan depends on beyond the layouts of its operands.
static int get_plan_flags(const pc_conv *conv, const pyconv_tensor *result) {
    const pc_output *output = &conv->output;
    const bool overwrites_residual = output->adds_residual_last && output->residual.data == result->data;
    return output->activation.kind << 4 | output->adds_residual_last << 3 | overwrites_residual << 2 |
           (conv->prologue != NULL) << 1 | (conv->cache != NULL);
}

static pyconv_status run_operator(const operator_state *state, const void *config, const pc_conv *conv,
                                  const pyconv_tensor *result, const pyconv_runtime *runtime) {
    const pc_output *output = &conv->output;
    const pc_call call = {
        .op = state->op,
        .problem = conv,
        .config = config,
        .operands = {&conv->x, &conv->weight, &output->y, output->bias.data ? &output->bias : NULL,
                     output->residual.data ? &output->residual : NULL},
        .flags = get_plan_flags(conv, result),
    };
    return pc_run_call((pc_plan_cache *)&state->plans, &call, runtime); // the cache is thread-safe
}

pyconv_status pc_run_conv_with_prologue(const pyconv_conv *plan, const pc_prologue *prologue, const pyconv_tensor *x,
                                        const pyconv_tensor *weight, pyconv_cache *cache,
                                        const pyconv_extended_epilogue *epilogue, const pyconv_tensor *y,
                                        const pyconv_runtime *runtime) {
    pc_conv conv;
    PC_TRY(bind_tensors(&conv, plan, x, weight, y, y));
    PC_TRY(set_epilogue(&conv.output, epilogue, y->shape));
    if (has_empty_batch(plan))
        return PYCONV_OK;
    PC_REQUIRE(!prologue || is_valid_prologue(prologue, &conv));
    conv.prologue = prologue;
    conv.cache = cache;
    return run_operator(&plan->forward, &plan->config, &conv, y, runtime);
}

pyconv_status pyconv_conv_run_extended(const pyconv_conv *plan, const pyconv_tensor *x, const pyconv_tensor *weight,
                                       pyconv_cache *cache, const pyconv_extended_epilogue *epilogue,
                                       const pyconv_tensor *y, const pyconv_runtime *runtime) {
    return pc_run_conv_with_prologue(plan, NULL, x, weight, cache, epilogue, y, runtime);
}

pyconv_status pyconv_conv_run(const pyconv_conv *plan, const pyconv_tensor *x, const pyconv_tensor *weight,
                              pyconv_cache *cache, const pyconv_epilogue *epilogue, const pyconv_tensor *y,
                              const pyconv_runtime *runtime) {
    pyconv_extended_epilogue extended;
    return pyconv_conv_run_extended(plan, x, weight, cache, extend_epilogue(epilogue, &extended), y, runtime);
}

pyconv_status pyconv_conv_run_transposed(const pyconv_conv *plan, const pyconv_tensor *grad_y,
                                         const pyconv_tensor *weight, pyconv_cache *cache,
                                         const pyconv_extended_epilogue *epilogue, const pyconv_tensor *grad_x,
                                         const pyconv_runtime *runtime) {
    pc_conv conv;
    PC_TRY(bind_tensors(&conv, plan, grad_x, weight, grad_y, grad_x));
    PC_REQUIRE(!epilogue || conv.padding_mode == PYCONV_ZEROS);
    PC_TRY(set_epilogue(&conv.output, epilogue, grad_x->shape));
    conv.cache = cache;
    // The method is selected at the first run, so it can follow `cache` itself instead of the option `cached`.
    pc_conv_request request = plan->grad_input.request;
    request.weights_cached = cache != NULL;
    return has_empty_batch(plan) ? PYCONV_OK : run_operator(&plan->grad_input, &request, &conv, grad_x, runtime);
}

pyconv_status pyconv_conv_grad_input(const pyconv_conv *plan, const pyconv_tensor *grad_y, const pyconv_tensor *weight,
                                     const pyconv_epilogue *epilogue, const pyconv_tensor *grad_x,
                                     const pyconv_runtime *runtime) {
    pyconv_extended_epilogue extended;
    return pyconv_conv_run_transposed(plan, grad_y, weight, NULL, extend_epilogue(epilogue, &extended), grad_x,
                                      runtime);
}

pyconv_status pyconv_conv_grad_weight(const pyconv_conv *plan, const pyconv_tensor *grad_y, const pyconv_tensor *x,
                                      const pyconv_tensor *grad_weight, const pyconv_runtime *runtime) {
    pc_conv conv;
    PC_TRY(bind_tensors(&conv, plan, x, grad_weight, grad_y, grad_weight));
    return run_operator(&plan->grad_weight, &plan->grad_weight.request, &conv, grad_weight, runtime);
}
