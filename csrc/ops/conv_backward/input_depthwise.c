// The planar input gradient of a depthwise layer with a horizontal stride of 2. Separate phases would store every other
// value, so this computes both phases of a row at once, and all the rows of a plane while it is in cache.
#include "kernels/depthwise_gradient.h"
#include "ops/common/blocking.h"
#include "ops/common/weight_packing.h"
#include "ops/common/write_back.h"
#include "ops/conv_backward/methods.h"

typedef struct {
    pc_partition partition; // of the input gradient; each block starts at phase 0 of both axes
    bool unbuffered;
    struct {
        size_t taps, gradient, output;
    } offsets;
} method_state;

PC_METHOD_STATE(method_state)

static bool supports(const pc_conv *conv) {
    const pyconv_window *windows = conv->windows;
    return pc_has_one_channel_per_group(conv) && conv->padding_mode == PYCONV_ZEROS && windows[0].kernel == 1 &&
           !windows[0].before && conv->x.shape[PC_D] == 1 && conv->output.y.shape[PC_D] == 1 &&
           windows[1].stride <= 2 && windows[2].stride == 2 && windows[1].dilation == 1 && windows[2].dilation == 1;
}

// The outputs whose windows overlap the first `count` indices of the input.
static pc_range find_outputs(const pc_conv *conv, int axis, int64_t count) {
    return pc_find_windows_overlapping(&conv->windows[axis - PC_D], 0, count);
}

static int64_t get_tile_size(const pc_conv *conv, int axis) {
    return axis == PC_H ? PC_INTERLEAVED_ROWS * conv->windows[1].stride : 2 * PC_LANES;
}

// The part of the output gradient that the whole tiles of a block read.
static pc_region get_gradient_region(const pc_conv *conv, const pc_block *block) {
    pc_region region = pc_make_region(block->size);
    memcpy(region.start, block->start, sizeof region.start);
    for (int axis = PC_H; axis <= PC_W; axis++) {
        const pc_range outputs = find_outputs(conv, axis, pc_round_up(block->size[axis], get_tile_size(conv, axis)));
        region.start[axis] = block->start[axis] / conv->windows[axis - PC_D].stride + outputs.first;
        region.count[axis] = outputs.count;
    }
    return region;
}

static double estimate_cycles(const pc_conv *conv, pc_conv_config *config) {
    (void)config;
    const int64_t *shape = conv->x.shape;
    const double tile_rows = pc_round_up(shape[PC_H], get_tile_size(conv, PC_H));
    const double row_cycles = pc_tuning.gemv_unaligned_cycles * pc_count_taps(conv->windows) / conv->windows[1].stride +
                              pc_tuning.input_depthwise_row_cycles;
    const double plane_cycles =
        tile_rows * pc_ceil_div(shape[PC_W], 2 * PC_LANES) * row_cycles +
        (shape[PC_W] < 2 * PC_LANES ? shape[PC_H] * pc_estimate_partial_store_cycles(shape[PC_W]) : 0) +
        pc_tuning.stencil_plane_cycles;
    return plane_cycles * shape[PC_N] * shape[PC_C] +
           pc_estimate_copy_cycles(conv->output.y.shape, pc_is_channels_last(&conv->output.y), false) +
           (pc_is_channels_last(&conv->x) ? pc_estimate_copy_cycles(shape, false, true) : 0);
}

static size_t get_gradient_bytes(const pc_conv *conv, const int64_t *block_size) {
    const pc_block block = pc_make_block(block_size);
    const pc_region region = get_gradient_region(conv, &block);
    return (pc_count_elements(region.count) + PC_OVERREAD) * sizeof(real);
}

static bool fits_cache(const void *context, const int64_t *block_size) {
    return get_gradient_bytes(context, block_size) + pc_count_elements(block_size) * sizeof(real) <=
           pc_get_l2_bytes(pc_tuning.stencil_l2_share);
}

static void plan_blocks(pc_conv_plan *plan, const pc_conv *conv) {
    method_state *state = get_state(plan);
    const pc_output output = pc_get_input_gradient(conv);
    state->unbuffered = pc_can_write_unbuffered(&output, PC_W);
    pc_partition *partition = &state->partition;
    *partition = pc_make_partition(conv->x.shape);
    pc_limit_halo_overhead(partition, conv->windows, 128 * PC_LANES);
    partition->granularity[PC_C] = pc_is_channels_last(&conv->x) ? PC_LANES : 1;
    partition->granularity[PC_H] = get_tile_size(conv, PC_H);
    partition->granularity[PC_W] = get_tile_size(conv, PC_W);
    partition->preferred_size[PC_C] = PC_SPLIT_EARLY;
    pc_fit_blocks(partition, fits_cache, conv);
    pc_balance_blocks(partition, plan->schedule.thread_count);
    plan->schedule.block_count = pc_count_blocks(partition);
    plan->packing = pc_plan_planar_weights(conv);
}

static void reserve_scratch(pc_conv_plan *plan, const pc_conv *conv) {
    method_state *state = get_state(plan);
    const int64_t *size = state->partition.block_size;
    pc_scratch_layout *scratch = &plan->schedule.scratch;
    state->offsets.taps = pc_reserve(scratch, pc_count_taps(conv->windows) * sizeof(pc_offset_pair));
    state->offsets.gradient = pc_reserve(scratch, get_gradient_bytes(conv, size));
    state->offsets.output = pc_reserve(scratch, state->unbuffered ? 0 : pc_count_elements(size) * sizeof(real));
}

// Lists the taps that reach the input (row, column) of a block, both within its first stride. Returns their count.
static int64_t list_phase_taps(const pc_conv *conv, int64_t row, int64_t column, ptrdiff_t row_stride,
                               pc_offset_pair *taps) {
    const pyconv_window *vertical = &conv->windows[1];
    const pyconv_window *horizontal = &conv->windows[2];
    const pc_range rows = pc_find_windows_overlapping(vertical, row, row + 1);
    const pc_range columns = pc_find_windows_overlapping(horizontal, column, column + 1);
    const ptrdiff_t origin = find_outputs(conv, PC_H, 1).first * row_stride + find_outputs(conv, PC_W, 1).first;
    int64_t count = 0;
    for (int64_t y = rows.first; y < rows.first + rows.count; y++)
        for (int64_t x = columns.first; x < columns.first + columns.count; x++)
            taps[count++] = (pc_offset_pair){
                .a = y * row_stride + x - origin,
                .b = (row - pc_get_window_start(vertical, y)) * horizontal->kernel + column -
                     pc_get_window_start(horizontal, x),
            };
    return count;
}

static pyconv_status run_block(const void *argument, int64_t index, pc_worker *worker) {
    const pc_conv_job *job = argument;
    const method_state *state = get_state(job->plan);
    const pc_conv *conv = job->conv;
    const pc_block block = pc_get_block(&state->partition, index);
    const pc_region region = get_gradient_region(conv, &block);
    const pc_view gradient =
        pc_make_planar_view((real *)(worker->scratch + state->offsets.gradient), region.count, region.count[PC_W]);
    pc_load_padded(&gradient, &conv->output.y, PYCONV_ZEROS, &region);

    const pc_output result = pc_get_input_gradient(conv);
    const pc_view buffer =
        pc_make_planar_view((real *)(worker->scratch + state->offsets.output), block.size, block.size[PC_W]);
    const pc_output_buffer output = pc_open_output(&result, &block, state->unbuffered ? NULL : &buffer);
    const int64_t stride = conv->windows[1].stride;
    pc_interleaved_phases phases[2];
    pc_offset_pair *taps = (pc_offset_pair *)(worker->scratch + state->offsets.taps);
    for (int row = 0; row < stride; row++) {
        phases[row] = (pc_interleaved_phases){
            .row_count = pc_ceil_div(block.size[PC_H] - row, stride),
            .column_count = block.size[PC_W],
            .input_row_stride = gradient.strides[PC_H],
            .output_row_stride = stride * output.view.strides[PC_H],
        };
        for (int column = 0; column < 2; column++) {
            phases[row].taps[column] = taps;
            phases[row].tap_counts[column] = list_phase_taps(conv, row, column, gradient.strides[PC_H], taps);
            taps += phases[row].tap_counts[column];
        }
    }
    for (int64_t n = 0; n < block.size[PC_N]; n++)
        for (int64_t c = 0; c < block.size[PC_C]; c++)
            for (int row = 0; row < pc_min(stride, block.size[PC_H]); row++) {
                const ptrdiff_t offset = pc_get_offset(output.view.strides, (int64_t[]){n, c, 0, row, 0});
                phases[row].input = gradient.data + n * gradient.strides[PC_N] + c * gradient.strides[PC_C];
                phases[row].weights = job->packed_weights + (block.start[PC_C] + c) * pc_count_taps(conv->windows);
                phases[row].output = output.view.data + offset;
                phases[row].epilogue = pc_offset_epilogue(output.epilogue, c, offset);
                pc_run_interleaved_phases(&phases[row]);
            }
    pc_write_back(&output, &result, &block);
    return PYCONV_OK;
}

static const pc_conv_steps method_steps = {
    .estimate_cycles = estimate_cycles,
    .plan = plan_blocks,
    .reserve_scratch = reserve_scratch,
    .run_block = run_block,
};

const pc_conv_method pc_input_depthwise_method = {
    .name = "input_depthwise",
    .algorithms = PC_ALGORITHM(DEPTHWISE) | PC_ALGORITHM(DIRECT),
    .supports = supports,
    .steps = &method_steps,
};
