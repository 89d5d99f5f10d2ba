// A pointwise convolution of channels-last pixels to very few channels, such as a segmentation head, as a GEMV for each
// filter. The lanes run over the input channels, since the filters would leave most of them unused.
#include "kernels/gemv.h"
#include "ops/common/blocking.h"
#include "ops/common/weight_packing.h"
#include "ops/common/write_back.h"
#include "ops/conv/methods.h"

enum {
    MAX_BLOCK_PIXELS = 1024,
    GROUP_BYTES = 1 << 14, // of the pixels that stay in the L1 cache from one filter to the next
};

typedef struct {
    pc_partition partition;
    pc_input_layout input_layout;
    struct {
        size_t pixels, sums;
    } offsets;
} method_state;

PC_METHOD_STATE(method_state)

static bool supports(const pc_conv *conv) {
    const pyconv_tensor *x = &conv->x;
    return conv->groups == 1 && pc_count_taps(conv->windows) == 1 && conv->output.y.shape[PC_C] < PC_LANES &&
           x->shape[PC_C] <= PC_MAX_GEMV_LENGTH && pc_is_unpadded(conv->windows, x->shape, conv->output.y.shape) &&
           pc_is_native(x) && x->strides[PC_C] == sizeof(real);
}

static double estimate_cycles(const pc_conv *conv, pc_conv_config *config) {
    (void)config;
    const int64_t input_count = pc_count_group_inputs(conv);
    const double output_cycles = pc_tuning.dense_vector_cycles * pc_count_vectors(input_count) +
                                 pc_tuning.gemv_reduction_cycles +
                                 (input_count % PC_LANES ? pc_tuning.copy_partial_cycles : 0);
    return pc_count_elements(conv->output.y.shape) * output_cycles;
}

static bool fits_buffers(const void *context, const int64_t *block_size) {
    (void)context;
    return pc_count_pixels(block_size) <= MAX_BLOCK_PIXELS;
}

static void plan_blocks(pc_conv_plan *plan, const pc_conv *conv) {
    method_state *state = get_state(plan);
    pc_partition *partition = &state->partition;
    *partition = pc_make_partition(conv->output.y.shape);
    pc_limit_halo_overhead(partition, conv->windows, MAX_BLOCK_PIXELS);
    partition->granularity[PC_C] = partition->shape[PC_C];
    pc_fit_blocks(partition, fits_buffers, NULL);
    pc_balance_blocks(partition, plan->schedule.thread_count);
    plan->schedule.block_count = pc_count_blocks(partition);
    state->input_layout = pc_make_unpacked_layout(conv->windows, &conv->x);
    plan->packing = pc_plan_planar_weights(conv);
}

static void reserve_scratch(pc_conv_plan *plan, const pc_conv *conv) {
    (void)conv;
    method_state *state = get_state(plan);
    const int64_t *size = state->partition.block_size;
    state->offsets.pixels = pc_reserve(&plan->schedule.scratch, pc_count_pixels(size) * sizeof(ptrdiff_t));
    state->offsets.sums = pc_reserve(&plan->schedule.scratch, pc_count_elements(size) * sizeof(real));
}

static pyconv_status run_block(const void *argument, int64_t index, pc_worker *worker) {
    const pc_conv_job *job = argument;
    const method_state *state = get_state(job->plan);
    const pc_conv *conv = job->conv;
    const pc_block block = pc_get_block(&state->partition, index);
    const int64_t filter_count = block.size[PC_C];
    const int64_t input_count = pc_count_group_inputs(conv);
    const pc_view input = pc_pack_block_input(conv, &state->input_layout, NULL, &block);
    const pc_view sums =
        pc_make_interleaved_view((real *)(worker->scratch + state->offsets.sums), block.size, filter_count);
    const pc_output_buffer output = pc_open_accumulators(&conv->output, &block, &sums);
    ptrdiff_t *pixel_offsets = (ptrdiff_t *)(worker->scratch + state->offsets.pixels);
    pc_list_pixels(input.strides, block.size, pixel_offsets);

    pc_gemv gemv = pc_make_dot_products(input_count);
    gemv.a = input.data;
    gemv.sum_stride = filter_count;
    const int64_t pixel_count = pc_count_pixels(block.size);
    const int64_t group_size = pc_round_up(pc_ceil_div(GROUP_BYTES / sizeof(real), input_count), PC_GEMV_ROWS);
    for (int64_t first = 0; first < pixel_count; first += group_size)
        for (int64_t filter = 0; filter < filter_count; filter++) {
            gemv.row_count = pc_min(group_size, pixel_count - first);
            gemv.row_offsets = pixel_offsets + first;
            gemv.b = job->packed_weights + filter * input_count;
            gemv.sums = sums.data + first * filter_count + filter;
            pc_run_gemv(&gemv);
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

const pc_conv_method pc_pointwise_gemv_method = {
    .name = "pointwise_gemv",
    .algorithms = PC_ALGORITHM(POINTWISE) | PC_ALGORITHM(DIRECT),
    .supports = supports,
    .steps = &method_steps,
};
