#include "tensor/partition.h"

// With this many blocks for each thread, work stealing evens out the load.
enum { AMPLE_BLOCKS_PER_THREAD = 8 };

pc_partition pc_make_partition(const int64_t *shape) {
    pc_partition partition = {.granularity = {1, 1, 1, 1, 1}, .preferred_size = {PC_SPLIT_FIRST, 1, 1, 1, 1}};
    memcpy(partition.shape, shape, sizeof partition.shape);
    memcpy(partition.block_size, shape, sizeof partition.block_size);
    return partition;
}

int64_t pc_count_blocks_along(const pc_partition *partition, int axis) {
    const int64_t size = partition->shape[axis];
    return partition->block_size[axis] == size ? 1 : pc_ceil_div(size, partition->block_size[axis]);
}

int64_t pc_count_blocks(const pc_partition *partition) {
    int64_t count = 1;
    for (int axis = 0; axis < PC_RANK; axis++)
        count *= pc_count_blocks_along(partition, axis);
    return count;
}

pc_block pc_get_block(const pc_partition *partition, int64_t index) {
    PC_ASSERT(index >= 0 && index < pc_count_blocks(partition));
    pc_block block;
    for (int i = 0; i < PC_RANK; i++) {
        const int axis = pc_axis_orders[partition->channels_innermost][i];
        const int64_t count = pc_count_blocks_along(partition, axis);
        block.start[axis] = 0;
        if (count > 1) {
            block.start[axis] = index % count * partition->block_size[axis];
            index /= count;
        }
        block.size[axis] = pc_min(partition->block_size[axis], partition->shape[axis] - block.start[axis]);
    }
    return block;
}

bool pc_shrink_blocks(pc_partition *partition) {
    int axis = -1;
    double max_excess = 0;
    for (int i = 0; i < PC_RANK; i++) {
        const double excess = partition->block_size[i] / partition->preferred_size[i];
        if (partition->block_size[i] > partition->granularity[i] && excess > max_excess) {
            max_excess = excess;
            axis = i;
        }
    }
    if (axis < 0)
        return false;
    const int64_t granularity = partition->granularity[axis];
    const int64_t axis_units = pc_ceil_div(partition->shape[axis], granularity);
    const int64_t block_units = pc_ceil_div(partition->block_size[axis], granularity);
    partition->block_size[axis] = pc_split_evenly(axis_units, block_units - pc_max(1, block_units / 8)) * granularity;
    return true;
}

void pc_fit_blocks(pc_partition *partition, pc_block_predicate *fits, const void *context) {
    while (!fits(context, partition->block_size) && pc_shrink_blocks(partition))
        continue;
}

void pc_balance_blocks(pc_partition *partition, int thread_count) {
    if (thread_count == 1)
        return;
    // Each block has some overhead, so a finer partition must lower the maximum load by this factor for each step.
    const double penalty_per_step = 1.04;
    pc_partition candidate = *partition;
    double best_load = INFINITY;
    double penalty = 1;
    do {
        const int64_t block_count = pc_count_blocks(&candidate);
        const bool is_ample = block_count >= AMPLE_BLOCKS_PER_THREAD * thread_count;
        const double block_load = pc_count_elements(candidate.block_size);
        const double max_load = is_ample ? (double)pc_count_elements(candidate.shape) / thread_count + block_load / 2
                                         : block_load * pc_ceil_div(block_count, thread_count);
        if (max_load * penalty < best_load) {
            best_load = max_load * penalty;
            *partition = candidate;
        }
        if (is_ample)
            break;
        if (block_count >= thread_count)
            penalty *= penalty_per_step;
    } while (pc_shrink_blocks(&candidate));
}
