// The split-K reduction of a weight gradient, whose K is all the pixels. The pixel blocks are divided among a number of
// partial sums that the shapes alone determine, so the order of additions is the same for any thread count. Threads
// also divide the output channels.
#pragma once

#include "kernels/view.h"
#include "ops/common/conv_method.h"
#include "tensor/partition.h"

// The first member of the state of every weight gradient method.
typedef struct {
    // The method sets these.
    pc_partition partition; // of the output gradient, in blocks that fit the cache
    bool runs_per_group;    // the plan is that of one group, and is run for each
    bool (*needs_fallback)(const pc_conv *conv, const pc_view *sums); // a range check on the total, or null
    bool overwrites_sums; // a task's first block does, so they need no zeroing
    bool stores_weights;  // a task's last block does, and keeps the sums in any layout; only for a single split

    int64_t split_count;
    ptrdiff_t split_stride;
    ptrdiff_t sum_strides[PC_RANK]; // output channels are innermost, the other axes in the order of the weights
} pc_split_k;

// One task: some output channels of one partial sum. Such tasks are the blocks that the method's run_block runs.
typedef struct {
    int64_t first_block, end_block, block_step;
    pc_view sums;           // at its first channel
    int64_t shape[PC_RANK]; // of its weights
} pc_split_k_task;

// Completes the plan's pc_split_k and its block count. `cycles` is the cost of `conv`, and `extra_cycles` the method's
// own cost of one more split, for each vector of weights.
void pc_plan_split_k(pc_conv_plan *plan, const pc_conv *conv, double cycles, double extra_cycles)
    PC_PER_TARGET(pc_plan_split_k);

pc_split_k_task pc_get_split_k_task(const pc_conv_job *job, int64_t index) PC_PER_TARGET(pc_get_split_k_task);

// One block of the output gradient, and its position in a task.
typedef struct {
    pc_block block;
    pc_view sums; // at its first channel
    bool is_first, is_last;
} pc_split_k_step;

// Adds the terms of the block to the sums.
typedef void pc_block_accumulator(const pc_conv_job *job, const pc_split_k_step *step, char *scratch);

// Runs a task of a method that adds each block to the sums directly.
pyconv_status pc_run_split_k_task(const pc_conv_job *job, int64_t index, pc_worker *worker,
                                  pc_block_accumulator *accumulate) PC_PER_TARGET(pc_run_split_k_task);

// Runs the tasks, adds up their partial sums and stores the total, unless it fails the range check.
pyconv_status pc_run_split_k(const pc_conv_plan *plan, const pc_conv *conv, const pyconv_runtime *runtime,
                             bool *needs_fallback) PC_PER_TARGET(pc_run_split_k);

// The weight gradient of one group.
pc_conv pc_slice_group(const pc_conv *conv, int64_t group) PC_PER_TARGET(pc_slice_group);
