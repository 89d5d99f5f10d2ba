// Planar depthwise convolution with a small square kernel. The input is not packed, which on small planes would cost as
// much as the arithmetic.
#include "kernels/depthwise_nchw.h"
#include "ops/common/blocking.h"
#include "ops/common/depthwise_windows.h"
#include "ops/common/weight_packing.h"
#include "ops/common/write_back.h"
#include "ops/conv/methods.h"

typedef struct {
    pc_partition partition;
    bool unbuffered;
    size_t output_offset;
} method_state;

PC_METHOD_STATE(method_state)

static bool supports(const pc_conv *conv) {
    const pyconv_window *vertical = &conv->windows[1];
    const pyconv_window *horizontal = &conv->windows[2];
    return pc_has_one_channel_per_group(conv) && pc_has_depthwise_windows(conv) &&
           conv->x.strides[PC_W] == sizeof(real) && (vertical->dilation == 1 || vertical->stride == 1) &&
           pc_count_depthwise_lanes(horizontal, vertical->stride) >= pc_max(1, PC_LANES / 4);
}

static double estimate_cycles(const pc_conv *conv, pc_conv_config *config) {
    (void)config;
    const pyconv_window *vertical = &conv->windows[1];
    const int64_t *shape = conv->output.y.shape;
    const int64_t phase_count = pc_min(vertical->dilation, shape[PC_H]);
    const double strip_count =
        pc_ceil_div(shape[PC_W], pc_count_depthwise_lanes(&conv->windows[2], conv->windows[1].stride));
    const double column_cycles =
        pc_tuning.depthwise_fma_cycles * vertical->kernel + pc_tuning.depthwise_permute_cycles * vertical->stride;
    const double row_cycles = vertical->kernel * column_cycles + pc_tuning.depthwise_row_cycles +
                              (shape[PC_W] < PC_LANES ? pc_tuning.partial_store_cycles : 0);
    const double startup_cycles = pc_tuning.depthwise_strip_cycles + pc_tuning.depthwise_startup_rows * row_cycles;
    const double plane_cycles = strip_count * (shape[PC_H] * row_cycles + phase_count * startup_cycles) +
                                pc_tuning.depthwise_plane_cycles * phase_count;
    double cycles = (double)shape[PC_N] * shape[PC_C] * plane_cycles;
    if (pc_is_channels_last(&conv->output.y))
        cycles += pc_estimate_copy_cycles(shape, false, true);
    return cycles;
}

static size_t get_buffer_bytes(const method_state *state, const int64_t *block_size) {
    return state->unbuffered ? 0 : pc_count_elements(block_size) * sizeof(real);
}

static bool fits_cache(const void *context, const int64_t *block_size) {
    const pc_conv_job *job = context;
    const size_t buffer_bytes = get_buffer_bytes(get_state(job->plan), block_size);
    return pc_get_live_output_bytes(&job->conv->output, block_size, buffer_bytes) <=
           pc_get_l2_bytes(pc_tuning.stencil_l2_share);
}

static void plan_blocks(pc_conv_plan *plan, const pc_conv *conv) {
    method_state *state = get_state(plan);
    state->unbuffered = pc_can_write_unbuffered(&conv->output, PC_W);
    pc_partition *partition = &state->partition;
    *partition = pc_make_partition(conv->output.y.shape);
    pc_limit_halo_overhead(partition, conv->windows, 128 * PC_LANES);
    partition->granularity[PC_W] = pc_count_depthwise_lanes(&conv->windows[2], conv->windows[1].stride);
    partition->granularity[PC_C] = pc_is_channels_last(&conv->output.y) ? PC_LANES : 1;
    partition->preferred_size[PC_C] = PC_SPLIT_EARLY;
    pc_fit_blocks(partition, fits_cache, &(pc_conv_job){.plan = plan, .conv = conv});
    pc_balance_blocks(partition, plan->schedule.thread_count);
    plan->schedule.block_count = pc_count_blocks(partition);
    plan->packing = pc_plan_planar_weights(conv);
}

static void reserve_scratch(pc_conv_plan *plan, const pc_conv *conv) {
    (void)conv;
    method_state *state = get_state(plan);
    state->output_offset = pc_reserve(&plan->schedule.scratch, get_buffer_bytes(state, state->partition.block_size));
}

static pyconv_status run_block(const void *argument, int64_t index, pc_worker *worker) {
    const pc_conv_job *job = argument;
    const method_state *state = get_state(job->plan);
    const pc_conv *conv = job->conv;
    const pyconv_window *vertical = &conv->windows[1];
    const pyconv_window *horizontal = &conv->windows[2];
    const pc_block block = pc_get_block(&state->partition, index);
    const pc_view x = pc_make_view(&conv->x);
    const pc_view buffer =
        pc_make_planar_view((real *)(worker->scratch + state->output_offset), block.size, block.size[PC_W]);
    const pc_output_buffer output = pc_open_output(&conv->output, &block, state->unbuffered ? NULL : &buffer);
    pc_depthwise depthwise = {
        .kernel = vertical->kernel,
        .stride = vertical->stride,
        .window = horizontal,
        .weights = job->packed_weights + block.start[PC_C] * vertical->kernel * vertical->kernel,
        .plane_count = block.size[PC_C],
        .width = conv->x.shape[PC_W],
        .input_row_stride = vertical->dilation * x.strides[PC_H],
        .input_plane_stride = x.strides[PC_C],
        .left = pc_get_window_start(horizontal, block.start[PC_W]),
        .column_count = block.size[PC_W],
        .output_row_stride = vertical->dilation * output.view.strides[PC_H],
        .output_plane_stride = output.view.strides[PC_C],
    };
    // The rows of each dilation phase form a plane of their own.
    for (int64_t phase = 0; phase < pc_min(vertical->dilation, block.size[PC_H]); phase++) {
        const int64_t top = pc_get_window_start(vertical, block.start[PC_H] + phase);
        const int64_t first_row = pc_mod(top, vertical->dilation);
        depthwise.height = pc_ceil_div(conv->x.shape[PC_H] - first_row, vertical->dilation);
        depthwise.top = (top - first_row) / vertical->dilation;
        depthwise.row_count = pc_ceil_div(block.size[PC_H] - phase, vertical->dilation);
        for (int64_t n = 0; n < block.size[PC_N]; n++) {
            const int64_t input_index[] = {block.start[PC_N] + n, block.start[PC_C], 0,
                                           depthwise.height ? first_row : 0, 0};
            const ptrdiff_t offset = n * output.view.strides[PC_N] + phase * output.view.strides[PC_H];
            depthwise.input = x.data + pc_get_offset(x.strides, input_index);
            depthwise.output = output.view.data + offset;
            depthwise.epilogue = pc_offset_epilogue(output.epilogue, 0, offset);
            pc_run_depthwise(&depthwise);
        }
    }
    pc_write_back(&output, &conv->output, &block);
    return PYCONV_OK;
}

static const pc_conv_steps method_steps = {
    .estimate_cycles = estimate_cycles,
    .plan = plan_blocks,
    .reserve_scratch = reserve_scratch,
    .run_block = run_block,
};

const pc_conv_method pc_depthwise_nchw_method = {
    .name = "depthwise_nchw",
    .algorithms = PC_ALGORITHM(DEPTHWISE) | PC_ALGORITHM(DIRECT),
    .supports = supports,
    .steps = &method_steps,
};
