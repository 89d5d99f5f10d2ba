// Plans a pooling: selects the kernels, partitions the output into blocks that stay in cache, and lays out the scratch.
// The gradient of a sum is also a sum pooling: each input sums the gradients of the windows that cover it.
#include "ops/pool/plan.h"

#include "ops/common/write_back.h"
#include "ops/pool/window_table.h"

enum {
    MIN_TRANSPOSE_OVERLAP = 6, // kernel / stride, from which a planar source is packed as channels-last
    MIN_SHORT_ROW_OVERLAP = 4, // the same for rows of at most MAX_SHORT_ROW results, whose edges are slow
    MAX_SHORT_ROW = 4 * PC_LANES,
    MAX_SMALL_KERNEL = 4,          // for pc_reduce_small() across channels
    MAX_SMALL_SPAN = PC_LANES + 2, // the same along the width, in values; must not exceed 2 * PC_LANES
    MAX_ARGMAX_KERNEL = 5,
    CHANNEL_GRANULARITY = 4 * PC_LANES,
    ROW_GRANULARITY = 4,
    PREFERRED_CHANNELS = 32 * PC_LANES,
    PREFERRED_WIDTH_IN_KERNELS = 4,
    PREFERRED_LANES_WIDTH = 256 * PC_LANES, // for PC_POOL_LANES, as are the next two
    MAX_LANES_WIDTH = 128 * PC_LANES,
    MAX_NARROW_ROW_VALUES = 32 * PC_LANES,
};

static bool is_global(const pc_pool_axis *axis) {
    return axis->outputs == 1 && pc_get_pool_window(axis, 0).count == axis->inputs &&
           axis->window.kernel == axis->inputs && !axis->window.before;
}

static pc_pool_axis make_global_axis(int64_t size) {
    return (pc_pool_axis){.window = {.kernel = size, .stride = size, .dilation = 1}, .inputs = size, .outputs = 1};
}

// Merges trailing global axes that are contiguous in `x` into the width, so that each window is one run.
static void merge_global_axes(pc_pool_axis *axes, pyconv_tensor *x) {
    for (int dim = 2; dim >= 0; dim--) {
        const int64_t size = axes[dim].inputs;
        const int64_t width = axes[2].inputs;
        if (!is_global(&axes[dim]))
            return;
        if (dim == 2 || size == 1)
            continue;
        if (width > 1 && x->strides[PC_D + dim] != width * x->strides[PC_W])
            return;
        if (width == 1)
            x->strides[PC_W] = x->strides[PC_D + dim];
        x->shape[PC_W] *= size;
        x->shape[PC_D + dim] = 1;
        axes[2] = make_global_axis(width * size);
        axes[dim] = make_global_axis(1);
    }
}

static pc_pool_layout get_layout(const pyconv_tensor *tensor) {
    pc_pool_layout layout;
    memcpy(layout.shape, tensor->shape, sizeof layout.shape);
    memcpy(layout.strides, tensor->strides, sizeof layout.strides);
    return layout;
}

static bool has_contiguous_pixels(const pyconv_tensor *tensor) {
    return tensor->strides[PC_W] == tensor->shape[PC_C] * (ptrdiff_t)sizeof(real);
}

// Whether pc_reduce_rows() may find a group of PC_WINDOW_GROUP overlapping windows.
static bool has_overlapping_windows(const pc_pool_plan *plan, int dim) {
    const pc_pool_axis *axis = &plan->axes[dim];
    if ((plan->backward ? axis->inputs : axis->outputs) < PC_WINDOW_GROUP)
        return false;
    return axis->adaptive || axis->window.kernel > (PC_WINDOW_GROUP - 1) * (plan->backward ? 1 : axis->window.stride);
}

static bool covers_all_inputs(const pc_pool_axis *axis) {
    const pyconv_window *window = &axis->window;
    return !axis->adaptive && window->dilation == 1 && window->kernel >= window->stride &&
           pc_get_window_span(window, axis->outputs) - window->before >= axis->inputs;
}

static bool shifts_long_rows(const pc_pool_axis *axis) {
    return pc_can_shift_windows(&axis->window) && axis->outputs >= PC_MIN_LONG_ROW;
}

// A 1-D maximum at stride 1 over contiguous pixels is a dilated one over their values, which has no loop over channels.
static void merge_channels(pc_pool_plan *plan, pyconv_tensor *src, pyconv_tensor *dst) {
    const int64_t channel_count = src->shape[PC_C];
    pc_pool_axis axis = plan->axes[2];
    if (plan->kind != PC_REDUCE_MAX || plan->power || plan->axes[1].window.kernel > 1 || axis.adaptive ||
        axis.window.stride > 1 || axis.window.kernel >= MIN_TRANSPOSE_OVERLAP || channel_count > PC_MIN_LONG_ROW)
        return;
    pyconv_tensor *tensors[] = {src, dst};
    for (int i = 0; i < 2; i++)
        if (!has_contiguous_pixels(tensors[i]) || tensors[i]->strides[PC_C] != sizeof(real))
            return;
    axis.inputs *= channel_count;
    axis.outputs *= channel_count;
    axis.window.dilation *= channel_count;
    axis.window.before *= channel_count;
    axis.window.after *= channel_count;
    if (!shifts_long_rows(&axis))
        return;
    plan->axes[2] = axis;
    for (int i = 0; i < 2; i++) {
        tensors[i]->shape[PC_C] = 1;
        tensors[i]->shape[PC_W] *= channel_count;
        tensors[i]->strides[PC_W] = sizeof(real);
    }
}

// Turns the strided windows of a long 1-D row into channels, each with one window, and its channels into the height.
// Packing then deinterleaves the taps, which takes fewer permutations than gathering them for each vector of results.
static bool turn_windows_into_channels(pc_pool_plan *plan, pyconv_tensor *src, pyconv_tensor *dst) {
    const pc_pool_axis axis = plan->axes[2];
    const pyconv_window *window = &axis.window;
    const bool is_unpadded =
        !axis.adaptive && !window->before && pc_get_window_span(window, axis.outputs) <= axis.inputs;
    if (plan->backward || plan->power || plan->kind == PC_REDUCE_ARGMAX || PC_HAS_FAST_PERMUTE || !is_unpadded ||
        window->stride <= 2 || window->stride >= PC_LANES || window->kernel > window->stride ||
        axis.outputs < PC_MIN_LONG_ROW || !is_global(&plan->axes[1]) || plan->axes[1].inputs > 1 ||
        pc_is_channels_last(src) || pc_is_channels_last(dst))
        return false;
    const int64_t channel_count = src->shape[PC_C];
    pyconv_tensor *tensors[] = {src, dst};
    for (int i = 0; i < 2; i++) {
        pyconv_tensor *tensor = tensors[i];
        pc_swap_axes(tensor, PC_C, PC_H);
        tensor->shape[PC_C] = axis.outputs;
        tensor->strides[PC_C] = tensor->strides[PC_W] * (tensor == src ? window->stride : 1);
        tensor->shape[PC_W] = tensor == src ? window->kernel : 1;
    }
    src->strides[PC_W] *= window->dilation;
    plan->axes[1] = (pc_pool_axis){.window = PC_IDENTITY_WINDOW, .inputs = channel_count, .outputs = channel_count};
    plan->axes[2] = make_global_axis(window->kernel);
    return true;
}

static void select_shifted_kernel(pc_pool_plan *plan) {
    const pc_pool_axis *vertical = &plan->axes[1];
    const pc_pool_axis *horizontal = &plan->axes[2];
    const bool fuses_height =
        !vertical->adaptive && pc_has_fixed_shifts(&vertical->window) && pc_has_fixed_shifts(&horizontal->window) &&
        vertical->window.kernel == horizontal->window.kernel && vertical->window.stride == horizontal->window.stride;
    const bool adds_pass = plan->fused_height && !fuses_height && vertical->window.kernel > 1;
    plan->shifted =
        !horizontal->adaptive && (PC_PREFERS_MASKED_LOADS ? !adds_pass && pc_can_shift_windows(&horizontal->window)
                                                          : !plan->fused_height && shifts_long_rows(horizontal));
    if (!plan->shifted)
        return;
    plan->small_window = true;
    plan->fused_height = fuses_height;
}

// pc_run_argmax() takes half as many operations for each tap as the separate passes do, and far fewer than their
// permutations along the width.
static bool has_small_argmax_windows(const pc_pool_plan *plan, const pyconv_tensor *src) {
    const pyconv_window *height = &plan->axes[1].window;
    const pyconv_window *width = &plan->axes[2].window;
    const bool is_small = height->kernel <= MAX_ARGMAX_KERNEL && width->kernel <= MAX_ARGMAX_KERNEL;
    return plan->kind == PC_REDUCE_ARGMAX && is_small && !pc_needs_pass(plan, 0) && 2 * src->shape[PC_C] > PC_LANES;
}

static void select_kernels(pc_pool_plan *plan, const pyconv_tensor *src, const pyconv_tensor *dst) {
    const pyconv_window *window = &plan->axes[2].window;
    const bool argmax = plan->kind == PC_REDUCE_ARGMAX;
    plan->interleaved |= pc_is_channels_last(plan->backward ? dst : src);
    const bool is_shifted_1d = shifts_long_rows(&plan->axes[2]) && plan->axes[1].window.kernel == 1;
    // Only pc_reduce_rows() shares work between overlapping windows, which outweighs the cost of a transpose.
    const bool has_short_rows =
        !PC_HAS_FAST_PERMUTE && plan->axes[2].outputs <= MAX_SHORT_ROW && src->shape[PC_C] >= 2 * PC_LANES;
    const int min_overlap = has_short_rows ? MIN_SHORT_ROW_OVERLAP : MIN_TRANSPOSE_OVERLAP;
    plan->interleaved |= !plan->backward && !argmax && src->shape[PC_C] >= PC_LANES && window->dilation == 1 &&
                         window->kernel >= min_overlap * window->stride && !is_shifted_1d &&
                         has_overlapping_windows(plan, 2);
    // A transpose also pays if the rows of results would leave most lanes unused.
    plan->interleaved |= !plan->backward && !argmax && has_short_rows && plan->axes[2].outputs > 1 &&
                         2 * plan->axes[2].outputs < PC_LANES;
    const bool is_small_argmax = has_small_argmax_windows(plan, src);
    plan->interleaved |= is_small_argmax;
    const bool long_windows =
        !plan->backward && window->dilation == 1 &&
        (plan->axes[2].outputs == 1 || (window->stride >= PC_LANES && window->kernel >= PC_LANES));
    const bool few_channels = 2 * src->shape[PC_C] <= PC_LANES; // they would leave most lanes unused
    if (few_channels && long_windows)
        plan->interleaved = false;
    if (plan->interleaved)
        plan->width_kernel = few_channels ? PC_POOL_LANES : PC_POOL_ROWS;
    else
        plan->width_kernel = long_windows ? PC_POOL_RUNS : PC_POOL_LANES;

    const int pixel_size = pc_get_pixel_size(plan, 2);
    if (!argmax && plan->width_kernel == PC_POOL_ROWS)
        plan->small_window = (!plan->backward || covers_all_inputs(&plan->axes[2])) && !long_windows &&
                             window->kernel <= MAX_SMALL_KERNEL;
    if (!argmax && plan->width_kernel == PC_POOL_LANES)
        plan->small_window = pc_count_window_sources(plan) * pixel_size <= MAX_SMALL_SPAN;
    plan->fused_height =
        plan->small_window && !plan->backward && !plan->axes[1].adaptive && pc_can_fuse_vertical(&plan->axes[1].window);
    // With one axis to reduce, a wide tile of channels has less overhead than a tile of rows.
    if (plan->width_kernel == PC_POOL_ROWS && !plan->fused_height && src->shape[PC_C] >= CHANNEL_GRANULARITY)
        plan->small_window = false;

    plan->small_window |= is_small_argmax;
    plan->fused_height |= is_small_argmax;

    if (!argmax && !plan->backward && !plan->interleaved && plan->width_kernel == PC_POOL_LANES)
        select_shifted_kernel(plan);

    const int inner_axis = plan->interleaved ? PC_C : PC_W;
    plan->src_unpacked = pc_is_native(src) && !plan->power && !plan->prescale &&
                         (pixel_size <= 1 || has_contiguous_pixels(src)) &&
                         (src->shape[inner_axis] == 1 || src->strides[inner_axis] == sizeof(real));
    plan->dst_unbuffered = pc_can_write_unbuffered(&(pc_output){.y = *dst}, inner_axis) && !plan->power && !argmax &&
                           (pixel_size <= 1 || has_contiguous_pixels(dst));
}

// An upper bound on the size of the source that an output block reads.
static void get_src_size(const pc_pool_plan *plan, const int64_t *block_size, int64_t *src_size) {
    src_size[PC_N] = block_size[PC_N];
    src_size[PC_C] = block_size[PC_C];
    for (int dim = 0; dim < 3; dim++) {
        const int64_t margin = plan->axes[dim].adaptive || plan->backward ? 2 : 0; // these ranges vary with the start
        const int64_t size = pc_get_source_range(plan, dim, 0, block_size[PC_D + dim]).count + margin;
        src_size[PC_D + dim] = pc_min(plan->src.shape[PC_D + dim], pc_max(1, size));
    }
}

// An upper bound on the output size of any pass.
static int64_t count_pass_values(const pc_pool_plan *plan, const int64_t *block_size, const int64_t *src_size) {
    const int64_t height = pc_max(block_size[PC_H], pc_needs_pass(plan, 0) ? src_size[PC_H] : 0);
    const int64_t width =
        pc_max(block_size[PC_W], pc_needs_pass(plan, 0) || pc_needs_pass(plan, 1) ? src_size[PC_W] : 0);
    return pc_saturating_mul(pc_saturating_mul(block_size[PC_N] * block_size[PC_C], block_size[PC_D] * height), width);
}

static bool fits_chunk_budget(const void *context, const int64_t *block_size) {
    (void)context;
    return pc_count_elements(block_size) * sizeof(real) <= pc_tuning.pool_chunk_bytes;
}

typedef struct {
    const pc_pool_plan *plan;
    size_t pass_bytes;
} block_budget;

static bool fits_block_budget(const void *context, const int64_t *block_size) {
    const block_budget *budget = context;
    int64_t src_size[PC_RANK];
    get_src_size(budget->plan, block_size, src_size);
    return count_pass_values(budget->plan, block_size, src_size) * sizeof(real) <= budget->pass_bytes &&
           fits_chunk_budget(NULL, src_size);
}

static pc_partition partition_output(const pc_pool_plan *plan) {
    const bool along_width = plan->width_kernel == PC_POOL_LANES;
    pc_partition partition = pc_make_partition(plan->dst.shape);
    // Blocks with few channels can be wide and tall, which amortizes the halos of long windows.
    const bool large_halos =
        plan->width_kernel == PC_POOL_ROWS && !plan->axes[2].adaptive && has_overlapping_windows(plan, 2);
    const bool transposes_argmax =
        plan->kind == PC_REDUCE_ARGMAX && plan->small_window && plan->src.strides[PC_C] != sizeof(real);
    partition.preferred_size[PC_C] =
        plan->interleaved && !large_halos && !transposes_argmax ? PREFERRED_CHANNELS : PC_SPLIT_EARLY;
    partition.preferred_size[PC_D] = 0.5;
    partition.preferred_size[PC_W] =
        along_width ? PREFERRED_LANES_WIDTH : PREFERRED_WIDTH_IN_KERNELS * plan->axes[2].window.kernel;
    if (plan->interleaved)
        partition.granularity[PC_C] = along_width ? partition.shape[PC_C] : CHANNEL_GRANULARITY;
    if (transposes_argmax) { // long rows of few channels make the transposes efficient
        partition.granularity[PC_C] = 2 * PC_LANES;
        partition.preferred_size[PC_W] = PREFERRED_LANES_WIDTH;
    }
    if (along_width || plan->small_window)
        partition.granularity[PC_H] = ROW_GRANULARITY;
    if (along_width)
        partition.granularity[PC_W] = PC_LANES;
    for (int dim = 0; dim < 3; dim++)
        if (has_overlapping_windows(plan, dim))
            partition.granularity[PC_D + dim] = pc_round_up(partition.granularity[PC_D + dim], PC_WINDOW_GROUP);
    if (along_width && pc_needs_window_table(plan, 2)) { // a block needs enough rows to amortize it
        const int64_t width = partition.shape[PC_W];
        partition.block_size[PC_W] = pc_min(width, pc_round_up(pc_split_evenly(width, MAX_LANES_WIDTH), PC_LANES));
        if (!plan->interleaved)
            partition.granularity[PC_C] = pc_ceil_div(ROW_GRANULARITY, partition.shape[PC_H]);
    }

    const bool wide_rows = along_width && partition.shape[PC_W] * pc_get_pixel_size(plan, 2) > MAX_NARROW_ROW_VALUES;
    const bool bufferless = plan->fused_height && plan->dst_unbuffered && plan->src_unpacked && !pc_needs_pass(plan, 0);
    const block_budget budget = {
        .plan = plan,
        .pass_bytes = bufferless                                   ? pc_tuning.pool_chunk_bytes
                      : wide_rows || large_halos || plan->backward ? pc_tuning.pool_large_pass_bytes
                                                                   : pc_tuning.pool_pass_bytes,
    };
    pc_fit_blocks(&partition, fits_block_budget, &budget);
    return partition;
}

// Sets partition, chunk_size and max_pass_values. Returns the number of source chunks in a block.
static int64_t select_block_sizes(pc_pool_plan *plan) {
    plan->partition = partition_output(plan);
    const int64_t *block_size = plan->partition.block_size;
    int64_t src_size[PC_RANK];
    get_src_size(plan, block_size, src_size);

    pc_partition chunks = pc_make_partition(src_size);
    chunks.preferred_size[PC_N] = PC_SPLIT_NEVER;
    chunks.preferred_size[PC_C] = PC_SPLIT_NEVER;
    chunks.preferred_size[PC_D] = PC_SPLIT_FIRST;
    chunks.preferred_size[PC_H] = PC_SPLIT_EARLY;
    pc_fit_blocks(&chunks, fits_chunk_budget, NULL);
    memcpy(plan->chunk_size, chunks.block_size, sizeof plan->chunk_size);

    const int64_t chunk_bound = block_size[PC_D] * block_size[PC_H] * pc_count_elements(plan->chunk_size);
    plan->max_pass_values =
        pc_min(count_pass_values(plan, block_size, src_size), pc_max(pc_count_elements(block_size), chunk_bound));
    return pc_count_blocks(&chunks);
}

static void reserve_scratch(pc_pool_plan *plan) {
    pc_scratch_layout *scratch = &plan->schedule.scratch;
    pc_pool_offsets *offsets = &plan->offsets;
    offsets->index_offset = pc_pad_stride(plan->max_pass_values + PC_LANES);
    const size_t pass_bytes = (plan->kind == PC_REDUCE_ARGMAX ? 2 : 1) * offsets->index_offset * sizeof(real);
    for (int dim = 0; dim < 3; dim++)
        offsets->window_tables[dim] = pc_reserve(scratch, pc_get_window_table_bytes(plan, dim));
    offsets->packed_src =
        pc_reserve(scratch, plan->src_unpacked ? 0 : pc_count_elements(plan->chunk_size) * sizeof(real));
    for (int dim = 0; dim < 2; dim++)
        offsets->intermediates[dim] = pc_reserve(scratch, pc_needs_pass(plan, dim) ? pass_bytes : 0);
    const bool has_small_argmax = plan->kind == PC_REDUCE_ARGMAX && plan->small_window;
    offsets->planar_indices = pc_reserve(scratch, has_small_argmax ? plan->max_pass_values * sizeof(real) : 0);
    offsets->output_buffer = pc_reserve(scratch, plan->dst_unbuffered ? 0 : pass_bytes);
    const int64_t total_count = plan->sums_chunks ? pc_count_elements(plan->partition.block_size) : 0;
    offsets->chunk_sums = pc_reserve(scratch, total_count * sizeof(real));
    offsets->totals = pc_reserve(scratch, total_count * sizeof(double));
}

// For one result. Overlapping windows share the work of longer kernels.
static int64_t count_pass_taps(const pc_pool_plan *plan) {
    int64_t count = 0;
    for (int dim = 0; dim < 3; dim++)
        count += pc_min(plan->axes[dim].window.kernel, 2 * PC_WINDOW_GROUP);
    return count;
}

// Completes a plan whose axes and reduction are set.
static void plan_passes(pc_pool_plan *plan, pyconv_tensor src, pyconv_tensor dst, int thread_count) {
    PC_ASSERT(pc_count_elements(dst.shape) > 0);
    merge_global_axes(plan->axes, plan->backward ? &dst : &src);
    merge_channels(plan, &src, &dst);
    plan->interleaved = turn_windows_into_channels(plan, &src, &dst);
    plan->src = get_layout(&src);
    plan->dst = get_layout(&dst);
    select_kernels(plan, &src, &dst);
    int64_t chunk_count = select_block_sizes(plan);
    if (chunk_count > 1 && plan->small_window) { // pc_reduce_small() cannot accumulate chunks
        plan->small_window = false;
        plan->shifted = false;
        plan->fused_height = false;
        chunk_count = select_block_sizes(plan);
    }
    plan->sums_chunks = chunk_count > 1 && plan->kind == PC_REDUCE_SUM;
    const int64_t vector_count = pc_count_vectors(pc_count_elements(src.shape) + pc_count_elements(dst.shape));
    const double tap_cycles =
        pc_tuning.pool_tap_cycles * count_pass_taps(plan) * pc_count_vectors(pc_count_elements(dst.shape));
    plan->schedule.thread_count =
        pc_limit_threads(thread_count, fmax(pc_tuning.stream_vector_cycles * vector_count, tap_cycles));
    pc_balance_blocks(&plan->partition, plan->schedule.thread_count);
    plan->schedule.block_count = pc_count_blocks(&plan->partition);
    reserve_scratch(plan);
}

void pc_plan_pool(pc_pool_plan *plan, const pc_pool *pool, int thread_count) {
    const pyconv_pool_options *options = pool->options;
    *plan = (pc_pool_plan){.kind = PC_REDUCE_SUM, .average = options->reduction == PYCONV_AVERAGE};
    for (int dim = 0; dim < 3; dim++)
        plan->axes[dim] = pc_make_pool_axis(options, &pool->x, &pool->y, PC_D + dim);
    if (options->reduction == PYCONV_NORM)
        plan->power = options->power;
    if (options->reduction == PYCONV_MAX || isinf(plan->power))
        plan->kind = PC_REDUCE_MAX;
    if (pool->indices)
        plan->kind = PC_REDUCE_ARGMAX;
    plan_passes(plan, pool->x, pool->y, thread_count);
}

void pc_plan_pool_grad(pc_pool_plan *plan, const pc_pool *pool, int thread_count) {
    const pyconv_pool_options *options = pool->options;
    *plan = (pc_pool_plan){.kind = PC_REDUCE_SUM, .backward = true, .average = options->reduction == PYCONV_AVERAGE};
    for (int dim = 0; dim < 3; dim++) {
        plan->axes[dim] = pc_make_pool_axis(options, &pool->x, &pool->y, PC_D + dim);
        const pc_pool_axis *axis = &plan->axes[dim];
        const int64_t kernel = axis->window.kernel;
        plan->prescale |= plan->average && (axis->adaptive || pc_get_pool_divisor(axis, 0) != kernel ||
                                            pc_get_pool_divisor(axis, axis->outputs - 1) != kernel);
    }
    plan->broadcast = is_global(&plan->axes[0]) && is_global(&plan->axes[1]) && is_global(&plan->axes[2]);
    // pc_reduce_small() cannot divide by a long kernel.
    const bool has_long_small_windows =
        plan->axes[2].window.kernel > PC_MAX_RECIPROCAL_DIVISOR && pc_count_window_sources(plan) <= MAX_SMALL_SPAN;
    plan->prescale |= plan->average && (plan->broadcast || has_long_small_windows);
    plan_passes(plan, pool->y, pool->x, thread_count);
}
