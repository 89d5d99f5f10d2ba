// What the methods share in partitioning a convolution into output blocks.
#pragma once

#include "ops/common/conv_problem.h"
#include "ops/common/input_packing.h"
#include "tensor/partition.h"

// The layout of the packed input of an output block of that size.
PC_INLINE pc_input_layout pc_make_block_layout(const pc_conv *conv, const int64_t *block_size, pc_input_format format) {
    const pc_block inputs = pc_get_input_channels(conv, pc_make_block(block_size));
    return pc_make_input_layout(conv->windows, inputs.size, format);
}

// pc_pack_input() for an output block.
PC_INLINE pc_view pc_pack_block_input(const pc_conv *conv, const pc_input_layout *layout, void *buffer,
                                      const pc_block *block) {
    const pc_block inputs = pc_get_input_channels(conv, *block);
    return pc_pack_input(layout, buffer, &conv->x, conv->prologue, conv->windows, conv->padding_mode, &inputs);
}

// Sets preferred sizes that keep the halos a small part of each block, with rows of at least `min_width`.
void pc_limit_halo_overhead(pc_partition *partition, const pyconv_window *windows, double min_width)
    PC_PER_TARGET(pc_limit_halo_overhead);

// A block's cost beyond its arithmetic: packing its input costs as much as `channels` more output channels, and
// fetching its weights as much as `pixels` more pixels.
typedef struct {
    double channels, pixels;
} pc_block_overhead;

// Shrinks the blocks for the threads, along the output channels too, in multiples of `channel_granularity`. Returns
// the estimated parallel efficiency.
double pc_balance_conv_blocks(const pc_conv *conv, pc_partition *partition, int64_t channel_granularity,
                              pc_block_overhead overhead, int thread_count) PC_PER_TARGET(pc_balance_conv_blocks);

// In a partition that has been through that function, consecutive blocks with the same id have the same input.
PC_INLINE int64_t pc_get_input_id(const pc_conv *conv, const pc_partition *partition, int64_t index) {
    return conv->groups == 1 ? index / pc_count_blocks_along(partition, PC_C) : index;
}

// A part of a block whose windows all have the same taps within the input.
typedef struct {
    pc_block block;
    pyconv_window windows[3];   // of those taps; along an axis that has none, of one tap in the padding
    int64_t first_tap[PC_RANK]; // as an index of the weights
    bool is_within_input;       // false if an axis has no tap
} pc_unpadded_region;

// Starts from a zeroed region. Returns false after the last.
bool pc_next_unpadded_region(const pc_conv *conv, const pc_block *block, pc_unpadded_region *region)
    PC_PER_TARGET(pc_next_unpadded_region);

// The convolution that computes only some outputs of one group: those at block->start + i * steps.
pc_conv pc_slice_conv(const pc_conv *conv, const pc_block *block, const int64_t *steps) PC_PER_TARGET(pc_slice_conv);
