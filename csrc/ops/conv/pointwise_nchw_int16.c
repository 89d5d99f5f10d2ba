// Pointwise convolution of planar input as an int16 GEMM with M = output channels and N = pixels. The input is
// quantized from where it is, straight into panels of B, so nothing is transposed.
#include "kernels/quantize.h"
#include "ops/common/blocking.h"
#include "ops/common/weight_packing.h"
#include "ops/common/write_back.h"
#include "ops/conv/methods.h"

enum {
    PANEL_WIDTH = PC_MAX_PANEL_VECTORS * PC_LANES,
    PACKED_FILTERS = 24, // in each task of the packing; a multiple of every MR
    MAX_PART_CHANNELS = 96,
    MAX_BLOCK_PIXELS = 384,
    MIN_BLOCK_PIXELS = 96, // fewer would reuse the weights too little, so such a block may exceed the cache
};

typedef struct {
    pc_partition partition;
    pc_input_layout input_layout;
    pc_int16_format format;
    struct {
        size_t taps, input, output;
    } offsets;
} method_state;

PC_METHOD_STATE(method_state)

static bool supports(const pc_conv *conv) {
    const pyconv_tensor *x = &conv->x;
    return conv->groups == 1 && pc_count_taps(conv->windows) == 1 && conv->windows[2].stride == 1 &&
           pc_is_unpadded(conv->windows, x->shape, conv->output.y.shape) && pc_is_native(x) &&
           x->strides[PC_W] == sizeof(real);
}

static double estimate_cycles(const pc_conv *conv, pc_conv_config *config) {
    const pyconv_tensor *y = &conv->output.y;
    const int64_t m = y->shape[PC_C];
    const int64_t n = y->shape[PC_W];
    const int64_t k = pc_count_terms(conv);
    const pc_int16_format format = pc_make_int16_format(k);
    const double fetch_cycles = pc_estimate_fetch_cycles((double)m * k * sizeof(int16_t));
    const double row_cycles = fmax(pc_estimate_int16_gemm_cycles(m, n, format), fetch_cycles) +
                              pc_estimate_column_quantization_cycles(n, k) + pc_tuning.direct_nchw_gemm_cycles;
    double cycles = pc_count_pixels(y->shape) / n * row_cycles + pc_tuning.exposed_fetch_share * fetch_cycles;
    if (!pc_can_write_unbuffered(&conv->output, PC_W))
        cycles += pc_estimate_copy_cycles(y->shape, false, pc_is_channels_last(y));
    if (!config->request.weights_cached)
        cycles +=
            pc_estimate_row_quantization_cycles(m, format, 1) + pc_estimate_fetch_cycles((double)m * k * sizeof(real));
    return cycles;
}

static void pack_filters(const pc_conv_job *job, int64_t panel, real *dst, pc_worker *worker) {
    const pc_int16_format *format = &get_state(job->plan)->format;
    pyconv_tensor weight = job->conv->weight;
    const int64_t first = panel * PACKED_FILTERS;
    pc_narrow(&weight, PC_N, first, 1, pc_min(PACKED_FILTERS, weight.shape[PC_N] - first));
    pc_view filters = pc_make_interleaved_view((real *)worker->scratch, weight.shape, format->term_count);
    if (pc_is_native(&weight) && weight.strides[PC_C] == sizeof(real))
        filters = pc_make_view(&weight);
    else
        pc_load(&filters, &weight);
    pc_quantize_contiguous_rows(dst, filters.data, filters.strides[PC_N], weight.shape[PC_N], format);
}

static size_t get_input_bytes(const method_state *state, const int64_t *block_size) {
    return pc_get_int16_panel_size(&state->format, pc_round_to_vectors(block_size[PC_W])) * sizeof(real);
}

static bool fits_cache(const void *context, const int64_t *block_size) {
    return block_size[PC_W] <= MIN_BLOCK_PIXELS ||
           (block_size[PC_W] <= MAX_BLOCK_PIXELS &&
            get_input_bytes(context, block_size) <= pc_get_l2_bytes(pc_tuning.pointwise_int16_l2_share));
}

static void plan_blocks(pc_conv_plan *plan, const pc_conv *conv) {
    method_state *state = get_state(plan);
    const int64_t output_count = pc_count_group_outputs(conv);
    state->format = pc_make_int16_format(pc_count_terms(conv));
    state->input_layout = pc_make_unpacked_layout(conv->windows, &conv->x);
    pc_partition *partition = &state->partition;
    *partition = pc_make_partition(conv->output.y.shape);
    partition->block_size[PC_N] = partition->block_size[PC_D] = partition->block_size[PC_H] = 1;
    partition->granularity[PC_C] = output_count;
    partition->granularity[PC_W] = PANEL_WIDTH;
    pc_fit_blocks(partition, fits_cache, state);
    const pc_block_overhead overhead = {pc_tuning.direct_nchw_packing_channels, pc_tuning.weight_fetch_rows};
    pc_balance_conv_blocks(conv, partition, PACKED_FILTERS, overhead, plan->schedule.thread_count);
    plan->schedule.block_count = pc_count_blocks(partition);
    plan->packing = (pc_weight_packing){
        .pack_panel = pack_filters,
        .panel_count = pc_ceil_div(output_count, PACKED_FILTERS),
        .panel_size = PACKED_FILTERS * pc_get_int16_row_size(&state->format),
    };
}

static void reserve_scratch(pc_conv_plan *plan, const pc_conv *conv) {
    method_state *state = get_state(plan);
    pc_scratch_layout *scratch = &plan->schedule.scratch;
    const int64_t *block_size = state->partition.block_size;
    state->offsets.taps = pc_reserve(scratch, state->format.chunk_count * sizeof(pc_offset_pair));
    state->offsets.input = pc_reserve(scratch, get_input_bytes(state, block_size));
    state->offsets.output = pc_reserve(scratch, MAX_PART_CHANNELS * pc_pad_stride(block_size[PC_W]) * sizeof(real));
    pc_reserve(&plan->packing.scratch, PACKED_FILTERS * pc_count_terms(conv) * sizeof(real));
}

static pyconv_status run_block(const void *argument, int64_t index, pc_worker *worker) {
    const pc_conv_job *job = argument;
    const method_state *state = get_state(job->plan);
    const pc_conv *conv = job->conv;
    const pc_int16_format *format = &state->format;
    const pc_block block = pc_get_block(&state->partition, index);
    const int64_t pixel_count = block.size[PC_W];
    real *panels = (real *)(worker->scratch + state->offsets.input);
    const int64_t input_id = pc_get_input_id(conv, &state->partition, index);
    if (worker->cached_id != input_id) {
        const pc_view input = pc_pack_block_input(conv, &state->input_layout, NULL, &block);
        pc_quantize_columns(panels, PANEL_WIDTH, input.data, input.strides[PC_C], pixel_count, format);
    }
    worker->cached_id = input_id;

    const bool unbuffered = pc_can_write_unbuffered(&conv->output, PC_W);
    const pc_view buffer =
        pc_make_planar_view((real *)(worker->scratch + state->offsets.output), block.size, pc_pad_stride(pixel_count));
    pc_gemm gemm = {.a_row_stride = pc_get_int16_row_size(format), .bias_per_row = true};
    const int64_t end = block.start[PC_C] + block.size[PC_C];
    for (pc_block part = block; part.start[PC_C] < end; part.start[PC_C] += part.size[PC_C]) {
        PC_TRY(pc_poll_status(worker));
        part.size[PC_C] = pc_min(MAX_PART_CHANNELS, end - part.start[PC_C]);
        const pc_output_buffer output = pc_open_output(&conv->output, &part, unbuffered ? NULL : &buffer);
        gemm.m = part.size[PC_C];
        gemm.a = job->packed_weights + part.start[PC_C] * gemm.a_row_stride;
        gemm.c_row_stride = output.view.strides[PC_C];
        for (int64_t pixel = 0; pixel < pixel_count; pixel += PANEL_WIDTH) {
            gemm.n = pc_min(PANEL_WIDTH, pixel_count - pixel);
            gemm.b = panels + pc_get_int16_panel_size(format, pixel);
            gemm.c = output.view.data + pixel;
            gemm.epilogue = pc_offset_epilogue(output.epilogue, 0, pixel);
            pc_set_int16_operands(&gemm, format, pc_round_to_vectors(gemm.n),
                                  (pc_offset_pair *)(worker->scratch + state->offsets.taps));
            pc_run_gemm(&gemm);
        }
        pc_write_back(&output, &conv->output, &part);
    }
    return PYCONV_OK;
}

static const pc_conv_steps method_steps = {
    .simplify = pc_flatten_pointwise_axes,
    .estimate_cycles = estimate_cycles,
    .plan = plan_blocks,
    .reserve_scratch = reserve_scratch,
    .run_block = run_block,
};

const pc_conv_method pc_pointwise_nchw_int16_method = {
    .name = "pointwise_nchw_int16",
    .algorithms = PC_ALGORITHM(POINTWISE) | PC_ALGORITHM(DIRECT),
    .supports = supports,
    .steps = &method_steps,
    .is_int16 = true,
};
