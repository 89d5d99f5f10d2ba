#include "ops/common/blocking.h"

#include "runtime/parallel_for.h"

enum { BLOCKS_PER_THREAD = 4, MAX_COUNTED_DILATION = 8 };

// Threads differ in speed, and stealing cannot even out a part of a block.
static const double DELAYED_BLOCK_SHARE = 0.12;

void pc_limit_halo_overhead(pc_partition *partition, const pyconv_window *windows, double min_width) {
    for (int i = 0; i < 3; i++) {
        const double halo =
            (double)(windows[i].kernel - 1) * fmin(windows[i].dilation, MAX_COUNTED_DILATION) / windows[i].stride;
        // Without halos, the depth is split before the height.
        partition->preferred_size[PC_D + i] = i == 2 ? fmax(min_width, 2 * halo) : 0.1 * (i + 1) + 2 * halo;
    }
}

// The most inputs that one thread packs for its own range of blocks.
static int64_t count_max_inputs(int64_t block_count, int64_t channel_blocks, int thread_count) {
    int64_t max_count = 0;
    for (int i = 0; i < thread_count; i++) {
        const int64_t first = pc_get_range_start(block_count, i, thread_count);
        const int64_t end = pc_get_range_start(block_count, i + 1, thread_count);
        max_count = pc_max(max_count, pc_ceil_div(end, channel_blocks) - first / channel_blocks);
    }
    return max_count;
}

// The load of the busiest thread, in units of one output's arithmetic.
static double estimate_max_load(const pc_partition *partition, pc_block_overhead overhead, int thread_count) {
    const int64_t block_count = pc_count_blocks(partition);
    const int64_t channel_blocks = pc_count_blocks_along(partition, PC_C);
    const int64_t pixel_blocks = block_count / channel_blocks;
    const double mean_pixels = (double)pc_count_pixels(partition->shape) / pixel_blocks;
    const double mean_load = (mean_pixels + overhead.pixels) * partition->shape[PC_C] / channel_blocks;
    const double max_load = (pc_count_pixels(partition->block_size) + overhead.pixels) * partition->block_size[PC_C];
    return max_load + (pc_ceil_div(block_count, thread_count) - 1) * mean_load +
           count_max_inputs(block_count, channel_blocks, thread_count) * mean_pixels * overhead.channels;
}

double pc_balance_conv_blocks(const pc_conv *conv, pc_partition *partition, int64_t channel_granularity,
                              pc_block_overhead overhead, int thread_count) {
    partition->channels_innermost = true;
    if (thread_count == 1)
        return 1;
    if (conv->groups > 1) {
        pc_balance_blocks(partition, thread_count);
        return 1;
    }
    // A thread reuses its packed input from one block to the next, so splitting the channels finely costs little.
    const int64_t target_count = BLOCKS_PER_THREAD * thread_count;
    const int64_t channel_units = pc_ceil_div(partition->shape[PC_C], channel_granularity);
    const double halo_penalty_per_step = 1.01;
    const double serial_load = estimate_max_load(partition, overhead, 1);
    pc_partition spatial = *partition;
    double best_load = INFINITY;
    double halo_penalty = 1;
    do {
        const int64_t spatial_count = pc_count_blocks(&spatial);
        if (spatial_count >= 2 * target_count)
            break;
        const int64_t block_units = pc_max(1, channel_units * spatial_count / target_count);
        const int64_t channel_counts[] = {block_units * channel_granularity, spatial.shape[PC_C]};
        for (int i = 0; i < PC_LENGTH(channel_counts); i++) {
            pc_partition candidate = spatial;
            candidate.block_size[PC_C] = pc_min(spatial.shape[PC_C], channel_counts[i]);
            const double delay = DELAYED_BLOCK_SHARE * serial_load / pc_count_blocks(&candidate);
            const double load = halo_penalty * estimate_max_load(&candidate, overhead, thread_count) + delay;
            if (load < best_load) {
                best_load = load;
                *partition = candidate;
            }
        }
        halo_penalty *= halo_penalty_per_step;
    } while (pc_shrink_blocks(&spatial));
    return isfinite(best_load) ? serial_load / (thread_count * best_load) : 1;
}

bool pc_next_unpadded_region(const pc_conv *conv, const pc_block *block, pc_unpadded_region *region) {
    pc_block *part = &region->block;
    if (!part->size[PC_N]) {
        *part = *block;
    } else {
        int axis = PC_W;
        while (part->start[axis] + part->size[axis] == block->start[axis] + block->size[axis]) {
            part->start[axis] = block->start[axis];
            if (--axis < PC_D)
                return false;
        }
        part->start[axis] += part->size[axis];
    }
    region->is_within_input = true;
    for (int axis = PC_D; axis < PC_RANK; axis++) {
        pyconv_window window = conv->windows[axis - PC_D];
        const pc_unpadded_run run = pc_get_unpadded_run(&window, conv->x.shape[axis], part->start[axis],
                                                        block->start[axis] + block->size[axis]);
        part->size[axis] = run.output_count;
        region->is_within_input &= run.tap_count > 0;
        region->first_tap[axis] = run.tap_count ? run.first_tap : 0;
        window.before -= region->first_tap[axis] * window.dilation;
        window.kernel = pc_max(1, run.tap_count);
        region->windows[axis - PC_D] = window;
    }
    return true;
}

pc_conv pc_slice_conv(const pc_conv *conv, const pc_block *block, const int64_t *steps) {
    const int64_t group_outputs = pc_count_group_outputs(conv);
    const pc_block inputs = pc_get_input_channels(conv, *block);
    PC_ASSERT(inputs.size[PC_C] == pc_count_group_inputs(conv) && steps[PC_N] == 1 && steps[PC_C] == 1);
    PC_ASSERT(!conv->prologue);
    pc_conv slice = *conv;
    slice.groups = 1;
    slice.cache = NULL;
    slice.weight = pc_get_group_weights(conv, block->start[PC_C] / group_outputs);
    pc_narrow(&slice.weight, PC_N, block->start[PC_C] % group_outputs, 1, block->size[PC_C]);
    if (slice.output.bias.data)
        pc_narrow(&slice.output.bias, PC_C, block->start[PC_C], 1, block->size[PC_C]);
    if (slice.output.slopes.data)
        pc_narrow(&slice.output.slopes, PC_C, block->start[PC_C], 1, block->size[PC_C]);
    for (int axis = 0; axis < PC_RANK; axis++) {
        pc_narrow(&slice.output.y, axis, block->start[axis], steps[axis], block->size[axis]);
        if (slice.output.residual.data)
            pc_narrow(&slice.output.residual, axis, block->start[axis], steps[axis], block->size[axis]);
        if (axis < PC_D) {
            pc_narrow(&slice.x, axis, inputs.start[axis], 1, inputs.size[axis]);
        } else {
            pyconv_window *window = &slice.windows[axis - PC_D];
            window->before = -pc_get_window_start(window, block->start[axis]);
            window->stride *= steps[axis];
        }
    }
    return slice;
}
