// The partition of a shape into equal blocks: first small enough for the cache, then numerous enough for the threads.
#pragma once

#include "tensor/tensor.h"

// Values of `preferred_size` that order the axes: the batch is split first.
#define PC_SPLIT_FIRST 1e-12
#define PC_SPLIT_EARLY 1e-6
#define PC_SPLIT_NEVER INFINITY

typedef struct {
    int64_t shape[PC_RANK];
    int64_t block_size[PC_RANK];
    int64_t granularity[PC_RANK];   // a block's size is a multiple of this, or the whole axis
    double preferred_size[PC_RANK]; // the axis with the largest block_size / preferred_size is split next
    bool channels_innermost;        // consecutive blocks differ in their channels, not in their pixels
} pc_partition;

// One block for the whole shape.
pc_partition pc_make_partition(const int64_t *shape);
int64_t pc_count_blocks(const pc_partition *partition);
int64_t pc_count_blocks_along(const pc_partition *partition, int axis);
pc_block pc_get_block(const pc_partition *partition, int64_t index);

// Makes the blocks one step smaller. Returns false if they are at their granularity.
bool pc_shrink_blocks(pc_partition *partition);

typedef bool pc_block_predicate(const void *context, const int64_t *block_size);

// The blocking loop: shrinks the blocks until fits(context, block_size) holds, or until they cannot shrink.
void pc_fit_blocks(pc_partition *partition, pc_block_predicate *fits, const void *context);

// Shrinks the blocks until the threads get nearly equal loads.
void pc_balance_blocks(pc_partition *partition, int thread_count);
