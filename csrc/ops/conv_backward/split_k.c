#include "ops/conv_backward/split_k.h"

#include "kernels/elementwise.h"
#include "ops/common/weight_packing.h"
#include "runtime/scratch.h"
#include "runtime/trace.h"

enum { MAX_SPLITS = 16, REDUCTION_BLOCK_VALUES = 8192, STORE_BLOCK_CHANNELS = 2 * PC_LANES };

PC_METHOD_STATE(pc_split_k)

static void lay_out_sums(pc_split_k *split_k, const pc_conv *conv) {
    const pyconv_tensor *weight = &conv->weight;
    const int64_t output_count = conv->output.y.shape[PC_C];
    const int64_t row_stride = output_count % 128 ? output_count : pc_pad_stride(output_count);
    pc_view sums = pc_make_tap_major_view(NULL, weight->shape, row_stride);
    if (pc_abs(weight->strides[PC_C]) >= pc_abs(weight->strides[PC_W]) && weight->strides[PC_N] != sizeof(real)) {
        sums = pc_make_planar_view(NULL, weight->shape, weight->shape[PC_W]);
        for (int axis = PC_C; axis < PC_RANK; axis++)
            sums.strides[axis] *= row_stride;
        sums.strides[PC_N] = 1;
    }
    memcpy(split_k->sum_strides, sums.strides, sizeof sums.strides);
    split_k->split_stride = pc_pad_stride(pc_saturating_mul(pc_count_terms(conv), row_stride));
}

// A power of two, as large as the overhead and the scratch limit allow.
static int64_t choose_split_count(const pc_split_k *split_k, double cycles, double extra_cycles) {
    const double split_cycles =
        (pc_tuning.split_vector_cycles + extra_cycles) * pc_count_vectors(split_k->split_stride) +
        pc_tuning.split_task_cycles * pc_count_blocks_along(&split_k->partition, PC_C);
    const double max_count = fmin(cycles / pc_tuning.split_cycles_per_overhead / split_cycles,
                                  PC_SCRATCH_LIMIT / 4.0 / sizeof(real) / split_k->split_stride);
    int64_t count = 1;
    while (2 * count <= fmin(MAX_SPLITS, max_count))
        count *= 2;
    return count;
}

static int64_t count_pixel_blocks(const pc_partition *partition) {
    return pc_count_blocks(partition) / pc_count_blocks_along(partition, PC_C);
}

static bool has_block_for_each_split(const void *context, const int64_t *block_size) {
    (void)block_size;
    const pc_split_k *split_k = context;
    return count_pixel_blocks(&split_k->partition) >= split_k->split_count;
}

void pc_plan_split_k(pc_conv_plan *plan, const pc_conv *conv, double cycles, double extra_cycles) {
    pc_split_k *split_k = get_state(plan);
    pc_partition *partition = &split_k->partition;
    lay_out_sums(split_k, conv);
    split_k->split_count = choose_split_count(split_k, cycles, extra_cycles);
    partition->preferred_size[PC_C] = PC_SPLIT_NEVER;
    pc_fit_blocks(partition, has_block_for_each_split, split_k);
    split_k->split_count = pc_min(split_k->split_count, count_pixel_blocks(partition));

    pc_partition tasks = pc_make_partition((int64_t[]){split_k->split_count, partition->shape[PC_C], 1, 1, 1});
    tasks.block_size[PC_N] = 1;
    tasks.block_size[PC_C] = partition->block_size[PC_C];
    tasks.granularity[PC_C] = partition->granularity[PC_C];
    pc_balance_blocks(&tasks, plan->schedule.thread_count);
    partition->block_size[PC_C] = tasks.block_size[PC_C];
    partition->channels_innermost = true;
    plan->schedule.block_count = pc_count_blocks(&tasks);
}

static pc_view make_sums_view(const pc_conv_job *job) {
    pc_view sums = {.data = job->partial_sums};
    memcpy(sums.strides, get_state(job->plan)->sum_strides, sizeof sums.strides);
    return sums;
}

pc_split_k_task pc_get_split_k_task(const pc_conv_job *job, int64_t index) {
    const pc_split_k *split_k = get_state(job->plan);
    const int64_t channel_blocks = pc_count_blocks_along(&split_k->partition, PC_C);
    const int64_t pixel_blocks = count_pixel_blocks(&split_k->partition);
    const int64_t split = index / channel_blocks;
    PC_ASSERT(split < split_k->split_count);
    pc_split_k_task task = {
        .first_block = pixel_blocks * split / split_k->split_count * channel_blocks + index % channel_blocks,
        .end_block = pixel_blocks * (split + 1) / split_k->split_count * channel_blocks,
        .block_step = channel_blocks,
        .sums = make_sums_view(job),
    };
    const pc_block block = pc_get_block(&split_k->partition, task.first_block);
    task.sums.data += split * split_k->split_stride + block.start[PC_C];
    memcpy(task.shape, job->conv->weight.shape, sizeof task.shape);
    task.shape[PC_N] = block.size[PC_C];
    return task;
}

pyconv_status pc_run_split_k_task(const pc_conv_job *job, int64_t index, pc_worker *worker,
                                  pc_block_accumulator *accumulate) {
    const pc_split_k_task task = pc_get_split_k_task(job, index);
    if (!get_state(job->plan)->overwrites_sums)
        pc_zero(&task.sums, task.shape);
    for (int64_t i = task.first_block; i < task.end_block; i += task.block_step) {
        PC_TRY(pc_poll_status(worker));
        const pc_split_k_step step = {
            .block = pc_get_block(&get_state(job->plan)->partition, i),
            .sums = task.sums,
            .is_first = i == task.first_block,
            .is_last = i + task.block_step >= task.end_block,
        };
        accumulate(job, &step, worker->scratch);
    }
    return PYCONV_OK;
}

// Adds the other partial sums to the first, in order.
static pyconv_status reduce_block(const void *argument, int64_t index, pc_worker *worker) {
    (void)worker;
    const pc_conv_job *job = argument;
    const pc_split_k *split_k = get_state(job->plan);
    real *total = job->partial_sums + index * REDUCTION_BLOCK_VALUES;
    const int64_t count = pc_min(REDUCTION_BLOCK_VALUES, split_k->split_stride - index * REDUCTION_BLOCK_VALUES);
    for (int64_t split = 1; split < split_k->split_count; split++)
        pc_add(total, total + split * split_k->split_stride, count);
    return PYCONV_OK;
}

static pyconv_status store_block(const void *argument, int64_t index, pc_worker *worker) {
    (void)worker;
    const pc_conv_job *job = argument;
    const int64_t first = index * STORE_BLOCK_CHANNELS;
    pc_conv slice = *job->conv;
    pc_narrow(&slice.weight, PC_C, first, 1, pc_min(STORE_BLOCK_CHANNELS, pc_count_group_inputs(&slice) - first));
    pc_view sums = make_sums_view(job);
    sums.data += first * sums.strides[PC_C];
    pc_store_weights(&slice, &sums);
    return PYCONV_OK;
}

static pyconv_status run_and_reduce(const pc_conv_job *job, const pyconv_runtime *runtime, bool *needs_fallback) {
    const pc_conv_plan *plan = job->plan;
    const pc_split_k *split_k = get_state(plan);
    PC_TRY(pc_parallel_for(runtime, &plan->schedule, plan->config.method->steps->run_block, job));
    if (split_k->stores_weights)
        return PYCONV_OK;

    const double cycles =
        pc_tuning.stream_vector_cycles * split_k->split_count * pc_count_vectors(split_k->split_stride);
    pc_schedule schedule = {.thread_count = pc_limit_threads(plan->schedule.thread_count, cycles)};
    if (split_k->split_count > 1) {
        pc_trace("split_k.reduction");
        schedule.block_count = pc_ceil_div(split_k->split_stride, REDUCTION_BLOCK_VALUES);
        PC_TRY(pc_parallel_for(runtime, &schedule, reduce_block, job));
    }
    const pc_view sums = make_sums_view(job);
    *needs_fallback = split_k->needs_fallback && split_k->needs_fallback(job->conv, &sums);
    if (*needs_fallback)
        return PYCONV_OK;
    schedule.block_count = pc_ceil_div(pc_count_group_inputs(job->conv), STORE_BLOCK_CHANNELS);
    return pc_parallel_for(runtime, &schedule, store_block, job);
}

pyconv_status pc_run_split_k(const pc_conv_plan *plan, const pc_conv *conv, const pyconv_runtime *runtime,
                             bool *needs_fallback) {
    const pc_split_k *split_k = get_state(plan);
    pc_trace(plan->config.method->name);
    PC_SCOPED void *sums =
        pc_acquire_scratch((split_k->split_count * split_k->split_stride + PC_OVERREAD) * sizeof(real));
    if (!sums)
        return PYCONV_NO_MEMORY;
    *needs_fallback = false;
    for (int64_t group = 0; group < (split_k->runs_per_group ? conv->groups : 1) && !*needs_fallback; group++) {
        const pc_conv slice = split_k->runs_per_group ? pc_slice_group(conv, group) : *conv;
        PC_TRY(run_and_reduce(&(pc_conv_job){.plan = plan, .conv = &slice, .partial_sums = sums}, runtime,
                              needs_fallback));
    }
    return PYCONV_OK;
}

pc_conv pc_slice_group(const pc_conv *conv, int64_t group) {
    pc_conv slice = *conv;
    slice.groups = 1;
    slice.weight = pc_get_group_weights(conv, group);
    pc_narrow(&slice.x, PC_C, group * pc_count_group_inputs(conv), 1, pc_count_group_inputs(conv));
    pc_narrow(&slice.output.y, PC_C, group * pc_count_group_outputs(conv), 1, pc_count_group_outputs(conv));
    return slice;
}
