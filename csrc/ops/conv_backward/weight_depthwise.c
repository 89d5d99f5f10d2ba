// The weight gradient of a depthwise layer with a small square kernel. Neither operand is packed, which would cost more
// than the arithmetic.
#include "kernels/depthwise_gradient.h"
#include "ops/common/blocking.h"
#include "ops/common/depthwise_windows.h"
#include "ops/conv_backward/methods.h"
#include "ops/conv_backward/split_k.h"

// No block divides a strip, so a longer one would leave the cache and lengthen its sums.
enum { MAX_STRIP_LENGTH = 512 };
// On shorter strips, the methods that pack a shared input once are faster.
enum { MIN_SHARING_STRIP_LENGTH = 48 };
enum { MIN_RUN_ROWS = 16, RUN_BYTES = 48 << 10 };

PC_METHOD_STATE(pc_split_k)

static bool has_lanes_along(const pc_conv *conv, int axis) {
    return conv->x.strides[axis] == sizeof(real) && conv->output.y.strides[axis] == sizeof(real);
}

static bool is_planar(const pc_conv *conv) { return has_lanes_along(conv, PC_W); }

static int get_strip_axis(const pc_conv *conv) { return is_planar(conv) ? PC_H : PC_W; }

// Planes may share their input, as those of a layer on grayscale images do.
static bool supports(const pc_conv *conv) {
    const pyconv_window *vertical = &conv->windows[1];
    const pyconv_window *horizontal = &conv->windows[2];
    const int64_t strip_length = conv->output.y.shape[get_strip_axis(conv)];
    const bool shares_input = pc_count_group_inputs(conv) == 1 && strip_length >= MIN_SHARING_STRIP_LENGTH;
    const bool has_lanes = pc_has_one_channel_per_group(conv) ? is_planar(conv) || has_lanes_along(conv, PC_C)
                                                              : is_planar(conv) && shares_input;
    return has_lanes && pc_has_depthwise_windows(conv) && pc_is_native(&conv->output.y) &&
           horizontal->stride == vertical->stride && vertical->dilation == 1 && horizontal->dilation == 1 &&
           strip_length >= vertical->kernel - 1 && strip_length <= MAX_STRIP_LENGTH;
}

static double estimate_cycles(const pc_conv *conv, pc_conv_config *config) {
    (void)config;
    const int64_t *shape = conv->output.y.shape;
    const int64_t kernel = conv->windows[1].kernel;
    const int64_t stride = conv->windows[1].stride;
    const int pass_taps = pc_count_gradient_pass_taps(kernel, stride);
    const bool planar = is_planar(conv);
    const double strip_count = shape[PC_N] * (planar ? shape[PC_C] * pc_count_vectors(shape[PC_W])
                                                     : pc_count_vectors(shape[PC_C]) * shape[PC_H]);
    const double step_count = shape[get_strip_axis(conv)] + pc_tuning.weight_depthwise_startup_steps * kernel / stride;
    const bool has_set_conflicts = conv->x.strides[get_strip_axis(conv)] * stride % 1024 == 0;
    const double step_cycles =
        pc_tuning.weight_depthwise_term_cycles * kernel * pass_taps * (planar ? stride : 1) +
        (has_set_conflicts ? pc_tuning.weight_depthwise_conflict_cycles * (pass_taps * stride + 1) : 0);
    const double reduction_cycles = planar ? pc_tuning.gemv_reduction_cycles * kernel * kernel : 0;
    return strip_count * pc_ceil_div(kernel, pass_taps) * step_count * step_cycles +
           reduction_cycles * shape[PC_N] * shape[PC_C];
}

// Of both operands, for that many values of the output gradient.
static int64_t count_bytes(const pc_conv *conv, int64_t value_count) {
    const int64_t stride = conv->windows[1].stride;
    return value_count * (1 + stride * stride) * sizeof(real);
}

// The blocks set the order of the sum, so their sizes are in bytes, not shares of this CPU's cache. Planes are read a
// few rows at a time.
static bool fits_cache(const void *context, const int64_t *block_size) {
    const pc_conv *conv = context;
    const int64_t value_count = is_planar(conv) ? MIN_RUN_ROWS * block_size[PC_W] : pc_count_elements(block_size);
    return count_bytes(conv, value_count) <= pc_tuning.weight_depthwise_block_bytes;
}

static void plan_blocks(pc_conv_plan *plan, const pc_conv *conv) {
    pc_partition *partition = &get_state(plan)->partition;
    *partition = pc_make_partition(conv->output.y.shape);
    const bool planar = is_planar(conv);
    partition->block_size[PC_N] = 1;
    partition->granularity[PC_C] = planar ? 1 : PC_LINE_VALUES;
    partition->granularity[PC_W] = MAX_STRIP_LENGTH;
    partition->granularity[get_strip_axis(conv)] = MAX_STRIP_LENGTH;
    partition->preferred_size[PC_C] = planar ? PC_SPLIT_NEVER : 256;
    partition->preferred_size[PC_H] = 1;
    pc_fit_blocks(partition, fits_cache, conv);
    pc_plan_split_k(plan, conv, plan->config.cycles, 0);
}

static void reserve_scratch(pc_conv_plan *plan, const pc_conv *conv) {
    (void)plan;
    (void)conv;
}

static pc_gradient_axis describe_axis(const pc_conv *conv, const pc_block *block, const pc_view *sums, int axis) {
    return (pc_gradient_axis){
        .input_size = conv->x.shape[axis],
        .first_input = pc_get_window_start(&conv->windows[axis - PC_D], block->start[axis]),
        .output_count = block->size[axis],
        .input_stride = conv->x.strides[axis] / (ptrdiff_t)sizeof(real),
        .gradient_stride = conv->output.y.strides[axis] / (ptrdiff_t)sizeof(real),
        .sum_stride = sums->strides[axis],
    };
}

// Runs one plane, or all channels if they are in the lanes.
static void accumulate_rows(const pc_conv *conv, const pc_block *block, pc_view sums) {
    const bool planar = is_planar(conv);
    const pc_view x = pc_make_view(&conv->x);
    const pc_view gradient = pc_make_view(&conv->output.y);
    const int64_t *start = block->start;
    pc_depthwise_weight_gradient problem = {
        .kernel = conv->windows[1].kernel,
        .stride = conv->windows[1].stride,
        .along = describe_axis(conv, block, &sums, get_strip_axis(conv)),
        .across = describe_axis(conv, block, &sums, planar ? PC_W : PC_H),
    };
    const real *input =
        x.data + start[PC_N] * x.strides[PC_N] + start[PC_C] / pc_count_group_outputs(conv) * x.strides[PC_C];
    const real *first_gradient = gradient.data + pc_get_offset(gradient.strides, start);
    // What follows these rows in memory is read next.
    const int64_t next_input_row = (start[PC_H] + block->size[PC_H]) * problem.stride;
    problem.input_prefetch = (uintptr_t)input + next_input_row * conv->x.strides[PC_H];
    problem.gradient_prefetch = (uintptr_t)first_gradient + block->size[PC_H] * conv->output.y.strides[PC_H];
    for (int64_t channel = 0; channel < block->size[PC_C]; channel += PC_LANES) {
        problem.channel_count = planar ? 0 : pc_min(PC_LANES, block->size[PC_C] - channel);
        problem.input = input + channel;
        problem.gradient = first_gradient + channel;
        problem.sums = sums.data + channel;
        pc_run_depthwise_weight_gradient(&problem);
    }
}

static void accumulate_block(const pc_conv_job *job, const pc_split_k_step *step, char *scratch) {
    (void)scratch;
    const pc_block *block = &step->block;
    const pc_view *sums = &step->sums;
    const pc_conv *conv = job->conv;
    if (!is_planar(conv)) {
        accumulate_rows(conv, block, *sums);
        return;
    }
    // Adjacent strips share cache lines, so a plane is divided into runs of rows of about the L1 cache's size.
    const int64_t height = block->size[PC_H];
    const int64_t max_height = pc_max(MIN_RUN_ROWS, RUN_BYTES / count_bytes(conv, block->size[PC_W]));
    const int64_t run_count = pc_ceil_div(height, max_height);
    pc_block rows = *block;
    rows.size[PC_C] = 1;
    for (pc_view plane_sums = *sums; plane_sums.data < sums->data + block->size[PC_C]; plane_sums.data++) {
        for (int64_t run = 0; run < run_count; run++) {
            rows.start[PC_H] = height * run / run_count;
            rows.size[PC_H] = height * (run + 1) / run_count - rows.start[PC_H];
            accumulate_rows(conv, &rows, plane_sums);
        }
        rows.start[PC_C]++;
    }
}

static pyconv_status run_task(const void *argument, int64_t index, pc_worker *worker) {
    return pc_run_split_k_task(argument, index, worker, accumulate_block);
}

static const pc_conv_steps method_steps = {
    .estimate_cycles = estimate_cycles,
    .plan = plan_blocks,
    .reserve_scratch = reserve_scratch,
    .run_block = run_task,
};

const pc_conv_method pc_weight_depthwise_method = {
    .name = "weight_depthwise",
    .algorithms = PC_ALGORITHM(DIRECT),
    .supports = supports,
    .steps = &method_steps,
};
