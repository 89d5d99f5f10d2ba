#include "ops/conv/selection.h"

#include <stdlib.h>

#include "ops/conv/methods.h"
#include "ops/winograd/methods.h"

// Of two methods with equal costs, the earlier is selected.
static const pc_conv_method *const methods[] = {
    &pc_pointwise_nhwc_method,  &pc_direct_nhwc_method,    &pc_im2col_nhwc_method,
    &pc_pointwise_nchw_method,  &pc_direct_nchw_method,    &pc_im2col_nchw_method,
    &pc_dense_method,           &pc_dense_sparse_method,   &pc_dense_patches_method,
    &pc_dense_columns_method,   &pc_pointwise_gemv_method, &pc_pointwise_planes_method,
    &pc_depthwise_nhwc_method,  &pc_stencil_nchw_method,   &pc_stencil_nhwc_method,
    &pc_depthwise_nchw_method,  &pc_winograd_method,       &pc_fft_method,
    &pc_pointwise_int16_method, &pc_direct_int16_method,   &pc_pointwise_nchw_int16_method,
    &pc_dense_int16_method,     &pc_winograd_int16_method,
};

static unsigned get_candidate_algorithms(const pc_conv *conv, const pc_conv_request *request) {
    unsigned algorithms = ~0u;
    if (pc_count_group_inputs(conv) > 1)
        algorithms &= ~PC_ALGORITHM(DEPTHWISE);
    if (request->forced_method)
        return algorithms;
    if (request->algorithm != PYCONV_AUTO)
        return algorithms & 1u << request->algorithm;
    // Integer results must be exact, which only the FFT can ensure by rounding.
    if (pc_is_integer(conv->x.type) && pc_is_integer(conv->weight.type))
        algorithms &= ~PC_ALGORITHM(WINOGRAD);
    // Winograd's lanes run over a group's channels, and its estimate takes longer than a small filter.
    if (pc_has_one_channel_per_group(conv))
        algorithms &= ~PC_ALGORITHM(WINOGRAD);
    return algorithms & ~PC_ALGORITHM(IM2COL);
}

pyconv_status pc_select_conv(const pc_conv *conv, const pc_conv_request *request, pc_conv_config *config) {
    pc_conv nonempty = *conv; // an empty batch gets the method of a batch of one
    nonempty.x.shape[PC_N] = pc_max(1, conv->x.shape[PC_N]);
    nonempty.output.y.shape[PC_N] = nonempty.x.shape[PC_N];
    *config =
        pc_select_method(methods, PC_LENGTH(methods), &nonempty, request, get_candidate_algorithms(conv, request));
    return isfinite(config->cycles) ? PYCONV_OK : PYCONV_UNSUPPORTED;
}

size_t pc_get_conv_scratch_bytes(const pc_conv *conv, const pc_conv_config *config) {
    pc_conv_plan plan;
    pc_plan_conv(&plan, conv, config, 1);
    return plan.schedule.scratch.bytes;
}

static pyconv_status create_plan(const void *problem, const void *selected, int thread_count, void **plan) {
    const pc_conv *conv = problem;
    pc_conv_config config = *(const pc_conv_config *)selected;
    if (!pc_supports(config.method, conv)) { // it was selected for other strides, or without a bias or a prologue
        pc_conv_request request = config.request;
        request.algorithm = conv->prologue ? PYCONV_DIRECT : config.algorithm;
        PC_TRY(pc_select_conv(conv, &request, &config));
    }
    *plan = malloc(sizeof(pc_conv_plan));
    if (!*plan)
        return PYCONV_NO_MEMORY;
    pc_plan_conv(*plan, conv, &config, thread_count);
    return PYCONV_OK;
}

static pyconv_status run_plan(const void *plan, const void *problem, const pyconv_runtime *runtime) {
    return pc_run_conv_plan(plan, problem, runtime);
}

static const char *get_method_name(int index) { return index < PC_LENGTH(methods) ? methods[index]->name : NULL; }

const pc_operator pc_conv_operator = {.create_plan = create_plan, .run = run_plan, .get_method_name = get_method_name};
