// The weight gradient of a layer with few terms in each filter, such as a first layer, as a GEMV for each term whose
// rows are planes of the output gradient. That is by far the larger operand, and a GEMM would have to transpose it.
#include "kernels/gemv.h"
#include "ops/common/blocking.h"
#include "ops/common/write_back.h"
#include "ops/conv_backward/methods.h"
#include "ops/conv_backward/split_k.h"

enum { MAX_TERMS = 6 }; // with more, the transposition is a small part of the GEMM

// Each term is packed as a plane without gaps, which has the pixel order of the output gradient.
static const pc_input_format INPUT_FORMAT = {.axes = {PC_PACK_IM2COL, PC_PACK_IM2COL, PC_PACK_IM2COL}, .planar = true};

typedef struct {
    pc_split_k split_k;
    pc_input_layout input_layout;
    struct {
        size_t rows, input, gradient;
    } offsets;
} method_state;

PC_METHOD_STATE(method_state)

static bool supports(const pc_conv *conv) { return conv->groups == 1 && pc_count_terms(conv) <= MAX_TERMS; }

static bool can_read_unpacked(const pyconv_tensor *gradient) {
    return pc_is_native(gradient) && pc_get_plane_pixel_stride(pc_make_view(gradient).strides, gradient->shape) == 1;
}

static double estimate_cycles(const pc_conv *conv, pc_conv_config *config) {
    (void)config;
    const pyconv_tensor *y = &conv->output.y;
    const double vector_count = (double)y->shape[PC_N] * pc_count_vectors(pc_count_plane_pixels(y->shape));
    const double sum_cycles = pc_tuning.gemv_unaligned_cycles * vector_count + pc_tuning.gemv_reduction_cycles;
    return pc_estimate_packing_cycles(&conv->x, conv->windows, y->shape, INPUT_FORMAT) +
           (can_read_unpacked(y) ? 0 : pc_estimate_copy_cycles(y->shape, pc_is_channels_last(y), false)) +
           sum_cycles * pc_count_terms(conv) * pc_round_up(y->shape[PC_C], PC_GEMV_ROWS);
}

static size_t get_gradient_bytes(const int64_t *size) {
    return pc_saturating_mul(pc_count_pixels(size), PC_GEMV_ROWS) * sizeof(real);
}

// The blocks set the order of the sum, so their sizes are in bytes, not shares of this CPU's cache.
static bool fits_cache(const void *conv, const int64_t *block_size) {
    return pc_make_block_layout(conv, block_size, INPUT_FORMAT).bytes + get_gradient_bytes(block_size) <=
           pc_tuning.weight_gemv_nchw_block_bytes;
}

static void plan_blocks(pc_conv_plan *plan, const pc_conv *conv) {
    method_state *state = get_state(plan);
    pc_partition *partition = &state->split_k.partition;
    *partition = pc_make_partition(conv->output.y.shape);
    pc_limit_halo_overhead(partition, conv->windows, PC_MAX_GEMV_LENGTH);
    partition->granularity[PC_C] = partition->shape[PC_C];
    partition->granularity[PC_W] = PC_LANES;
    pc_fit_blocks(partition, fits_cache, conv);
    partition->granularity[PC_C] = PC_GEMV_ROWS;
    pc_plan_split_k(plan, conv, plan->config.cycles, 0);
    state->input_layout = pc_make_block_layout(conv, partition->block_size, INPUT_FORMAT);
}

static void reserve_scratch(pc_conv_plan *plan, const pc_conv *conv) {
    (void)conv;
    method_state *state = get_state(plan);
    const int64_t *size = state->split_k.partition.block_size;
    pc_scratch_layout *scratch = &plan->schedule.scratch;
    state->offsets.rows = pc_reserve(scratch, pc_count_pixels(size) / size[PC_W] * sizeof(pc_offset_pair));
    state->offsets.input = pc_reserve(scratch, state->input_layout.bytes);
    state->offsets.gradient = pc_reserve(scratch, get_gradient_bytes(size));
}

// The segments are whole planes where neither operand has gaps, and else rows.
static pc_gemv make_gemv(const pc_view *gradient, const pc_view *input, const int64_t *size, pc_offset_pair *rows) {
    const bool has_planes = pc_get_plane_pixel_stride(input->strides, size) == 1;
    pc_gemv gemv = pc_make_dot_products(has_planes ? pc_count_plane_pixels(size) : size[PC_W]);
    gemv.segment_count =
        pc_list_rows(gradient->strides, input->strides, has_planes ? (int64_t[]){size[PC_N], 1, 1, 1, 1} : size, rows);
    gemv.segments = rows;
    gemv.sum_stride = 1;
    return gemv;
}

static void accumulate_block(const pc_conv_job *job, const pc_split_k_step *step, char *scratch) {
    const method_state *state = get_state(job->plan);
    const pc_conv *conv = job->conv;
    const pc_block *block = &step->block;
    const pc_view input = pc_pack_block_input(conv, &state->input_layout, scratch + state->offsets.input, block);
    const pyconv_tensor block_gradient = pc_slice(&conv->output.y, block);
    const bool is_unpacked = can_read_unpacked(&block_gradient);
    const int64_t packed_shape[] = {block->size[PC_N], PC_GEMV_ROWS, block->size[PC_D], block->size[PC_H],
                                    block->size[PC_W]};
    const pc_view gradient =
        is_unpacked ? pc_make_view(&block_gradient)
                    : pc_make_planar_view((real *)(scratch + state->offsets.gradient), packed_shape, block->size[PC_W]);
    pc_offset_pair taps[MAX_TERMS];
    pc_list_taps(&state->input_layout, conv->windows, step->sums.strides, taps);
    ptrdiff_t plane_offsets[PC_GEMV_ROWS];
    for (int i = 0; i < PC_GEMV_ROWS; i++)
        plane_offsets[i] = i * gradient.strides[PC_C];
    pc_gemv gemv = make_gemv(&gradient, &input, block->size, (pc_offset_pair *)(scratch + state->offsets.rows));
    gemv.row_offsets = plane_offsets;
    for (int64_t filter = 0; filter < block->size[PC_C]; filter += PC_GEMV_ROWS) {
        gemv.row_count = pc_min(PC_GEMV_ROWS, block->size[PC_C] - filter);
        gemv.a = gradient.data + is_unpacked * filter * gradient.strides[PC_C];
        if (!is_unpacked) {
            pyconv_tensor planes = block_gradient;
            pc_narrow(&planes, PC_C, filter, 1, gemv.row_count);
            pc_load(&gradient, &planes);
        }
        for (int64_t c = 0; c < pc_count_group_inputs(conv); c++)
            for (const pc_offset_pair *tap = taps; tap < taps + pc_count_taps(conv->windows); tap++) {
                gemv.b = input.data + c * input.strides[PC_C] + tap->a;
                gemv.sums = step->sums.data + c * step->sums.strides[PC_C] + tap->b + filter;
                pc_run_gemv(&gemv);
            }
    }
}

static pyconv_status run_task(const void *job, int64_t index, pc_worker *worker) {
    return pc_run_split_k_task(job, index, worker, accumulate_block);
}

static const pc_conv_steps method_steps = {
    .estimate_cycles = estimate_cycles,
    .plan = plan_blocks,
    .reserve_scratch = reserve_scratch,
    .run_block = run_task,
};

const pc_conv_method pc_weight_few_terms_method = {
    .name = "weight_few_terms",
    .algorithms = PC_ALGORITHM(DIRECT),
    .supports = supports,
    .steps = &method_steps,
};
