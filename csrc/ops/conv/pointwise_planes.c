// A pointwise convolution of planar channels to very few, such as a segmentation head. Memory bounds it, so it adds a
// few planes at a time to the sums, in long runs. A GEMM would pack a short run of every plane.
#include "kernels/gemv.h"
#include "ops/common/blocking.h"
#include "ops/common/weight_packing.h"
#include "ops/common/write_back.h"
#include "ops/conv/methods.h"

enum {
    MAX_FILTERS = 4,
    MIN_INPUTS = 8,          // the stencil kernel streams fewer planes as well
    MAX_INPUTS = 2048,       // a longer running sum would lose accuracy
    MAX_SUM_BYTES = 1 << 14, // of a block, for the L1 cache
    BLOCK_CYCLES = 300,
};

typedef struct {
    pc_partition partition;
    pc_input_layout input_layout;
    size_t sums_offset;
} method_state;

PC_METHOD_STATE(method_state)

static bool supports(const pc_conv *conv) {
    const pyconv_tensor *x = &conv->x;
    return conv->groups == 1 && pc_count_taps(conv->windows) == 1 && conv->output.y.shape[PC_C] <= MAX_FILTERS &&
           x->shape[PC_C] >= MIN_INPUTS && x->shape[PC_C] <= MAX_INPUTS &&
           pc_is_unpadded(conv->windows, x->shape, conv->output.y.shape) && pc_is_native(x) &&
           x->strides[PC_W] == sizeof(real) && conv->windows[2].stride == 1;
}

static double estimate_cycles(const pc_conv *conv, pc_conv_config *config) {
    (void)config;
    const int64_t *shape = conv->output.y.shape;
    const double row_cycles =
        pc_tuning.gemv_aligned_cycles * pc_count_vectors(shape[PC_W]) + pc_tuning.gemv_reduction_cycles;
    return (double)pc_count_elements(shape) / shape[PC_W] * pc_count_group_inputs(conv) * row_cycles +
           BLOCK_CYCLES * shape[PC_N] + pc_estimate_copy_cycles(shape, false, false) +
           pc_estimate_copy_cycles(shape, false, pc_is_channels_last(&conv->output.y));
}

static int64_t count_padded_sums(const int64_t *block_size) {
    return pc_count_elements(block_size) / block_size[PC_W] * pc_round_to_vectors(block_size[PC_W]);
}

static bool fits_cache(const void *context, const int64_t *block_size) {
    (void)context;
    return count_padded_sums(block_size) * sizeof(real) <= MAX_SUM_BYTES;
}

static void plan_blocks(pc_conv_plan *plan, const pc_conv *conv) {
    method_state *state = get_state(plan);
    pc_partition *partition = &state->partition;
    *partition = pc_make_partition(conv->output.y.shape);
    pc_limit_halo_overhead(partition, conv->windows, MAX_SUM_BYTES / sizeof(real));
    partition->block_size[PC_N] = 1;
    partition->granularity[PC_C] = partition->shape[PC_C];
    partition->granularity[PC_W] = PC_LINE_VALUES;
    pc_fit_blocks(partition, fits_cache, NULL);
    pc_balance_blocks(partition, plan->schedule.thread_count);
    plan->schedule.block_count = pc_count_blocks(partition);
    state->input_layout = pc_make_unpacked_layout(conv->windows, &conv->x);
    plan->packing = pc_plan_planar_weights(conv);
}

static void reserve_scratch(pc_conv_plan *plan, const pc_conv *conv) {
    (void)conv;
    method_state *state = get_state(plan);
    state->sums_offset = pc_reserve(&plan->schedule.scratch,
                                    (count_padded_sums(state->partition.block_size) + PC_OVERREAD) * sizeof(real));
}

static pyconv_status run_block(const void *argument, int64_t index, pc_worker *worker) {
    const pc_conv_job *job = argument;
    const method_state *state = get_state(job->plan);
    const pc_conv *conv = job->conv;
    const pc_block block = pc_get_block(&state->partition, index);
    const pc_view input = pc_pack_block_input(conv, &state->input_layout, NULL, &block);
    const pc_view sums = pc_make_planar_view((real *)(worker->scratch + state->sums_offset), block.size,
                                             pc_round_to_vectors(block.size[PC_W]));
    memset(sums.data, 0, count_padded_sums(block.size) * sizeof(real));
    pc_loop loops[PC_RANK];
    for (int axis = 0; axis < PC_RANK; axis++)
        loops[axis] = (pc_loop){.count = axis == PC_C || axis == PC_W ? 1 : block.size[axis],
                                .dst_stride = sums.strides[axis],
                                .src_stride = input.strides[axis]};
    PC_FOR_OUTER_LOOPS (loops, 0, dst, src)
        pc_add_weighted_rows(&(pc_weighted_rows){
            .sums = sums.data + dst,
            .sum_count = block.size[PC_C],
            .sum_stride = sums.strides[PC_C],
            .rows = input.data + src,
            .row_count = pc_count_group_inputs(conv),
            .row_stride = input.strides[PC_C],
            .weights = job->packed_weights,
            .weight_stride = pc_count_group_inputs(conv),
            .length = block.size[PC_W],
        });
    pc_write_back_planar_sums(&sums, &conv->output, &block);
    return PYCONV_OK;
}

static const pc_conv_steps method_steps = {
    .simplify = pc_flatten_pointwise_axes,
    .estimate_cycles = estimate_cycles,
    .plan = plan_blocks,
    .reserve_scratch = reserve_scratch,
    .run_block = run_block,
};

const pc_conv_method pc_pointwise_planes_method = {
    .name = "pointwise_planes",
    .algorithms = PC_ALGORITHM(POINTWISE) | PC_ALGORITHM(DIRECT),
    .supports = supports,
    .steps = &method_steps,
};
