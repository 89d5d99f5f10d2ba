// Partitions a filter's output into blocks, and lays out each thread's scratch. No size here affects a result's bits.
#include "ops/filter/plan.h"

enum {
    MIN_ROW_BYTES = 1 << 10,
    MAX_ROW_BYTES = 1 << 15,             // unless a halo needs more
    MAX_INTERLEAVED_ROW_BYTES = 1 << 16, // beyond this, channels are split
    MAX_INTERLEAVED_PLANES = 32,
    MAX_HALO_ROW_BYTES = 1 << 20,  // beyond this, a row may be half halo
    BATCH_BYTES = 1 << 14,         // of each row buffer, for the L1 cache
    RING_BYTES = 1 << 19,          // in the L2 cache
    STREAMED_RING_BYTES = 1 << 16, // below this, the height is split before the width
    MAX_RING_BYTES = 1 << 23,      // beyond this too, a row may be half halo
    MIN_SLAB_BYTES = 1 << 18,      // a deep window gets more, to make up for its halos
    SLAB_BYTES_PER_TAP = 1 << 10,
    MAX_SLAB_BYTES = 1 << 23,
    MIN_PREFETCHED_BYTES = 1 << 22, // of the input; the hardware alone streams a smaller one faster
    MIN_SPLIT_VECTORS = 48,         // in a shorter row, the edges would cost more than a padded copy
    TRANSPOSED_ROWS = 16,           // in a batch whose results are stored column by column
    SPLIT_BLOCK_ROWS = 64,          // so that the edges are still in cache after the interior
    MAX_ALIASED_ROWS = 5,           // of a kernel that reads a source whose rows map to one cache set
    HALO_RATIO = 4,                 // a block's preferred size over its halo
    COLUMN_GRANULARITY = 64,        // in values, so that the rows of a block start on cache lines
    BLOCKS_PER_THREAD = 4,
    MIN_BLOCK_CYCLES = 50000,
    MIN_HALOS_PER_BLOCK = 8,
    VECTOR_CYCLES = 4,    // beside half a cycle for each tap
    MAX_REDUCED_TAPS = 8, // what a window of any length costs without weights
};

static int64_t get_span(const pc_filter *filter, int axis, int64_t count) {
    return pc_get_window_span(pc_get_filter_window(filter, axis), count);
}

// An odd number of cache lines, so that adjacent rows map to different cache sets.
static size_t pad_row_bytes(int64_t bytes) { return (pc_ceil_div(bytes, PC_CACHE_LINE) | 1) * PC_CACHE_LINE; }

static size_t get_slab_bytes(const pc_filter_plan *plan, const int64_t *size, size_t row_bytes) {
    const int64_t row_count =
        pc_saturating_mul(get_span(plan->filter, PC_D, size[PC_D]), get_span(plan->filter, PC_H, size[PC_H]) | 1);
    return pc_needs_two_sweeps(plan->filter) ? pc_saturating_mul(row_count, row_bytes) : 0;
}

static bool fits_slab(const void *context, const int64_t *size) {
    const pc_filter_plan *plan = context;
    const pc_filter *filter = plan->filter;
    double budget = SLAB_BYTES_PER_TAP;
    for (int axis = PC_D; axis < PC_RANK; axis++)
        budget *= pc_get_filter_window(filter, axis)->kernel;
    const size_t row_bytes = pc_saturating_mul(get_span(filter, PC_W, size[PC_W]), plan->pixel_size * plan->item_size);
    return get_slab_bytes(plan, size, row_bytes) <= fmin(MIN_SLAB_BYTES + budget, MAX_SLAB_BYTES);
}

// Sets the size of a block along the channels and the width.
static void select_row_size(pc_filter_plan *plan) {
    const pc_filter *filter = plan->filter;
    pc_partition *partition = &plan->partition;
    const pyconv_window *window = pc_get_filter_window(filter, PC_W);
    const int64_t width = partition->shape[PC_W];
    const int64_t window_span = get_span(filter, PC_W, 1);
    const int64_t ring_rows = pc_get_filter_window(filter, PC_H)->kernel + pc_get_filter_window(filter, PC_D)->kernel;

    plan->pixel_size = 1;
    partition->preferred_size[PC_C] = PC_SPLIT_EARLY;
    const bool is_channels_last = pc_is_channels_last(&filter->x);
    if (is_channels_last || pc_has_narrow_planes(filter, PC_C)) {
        const int64_t pixel_count = pc_min(HALO_RATIO * window_span, get_span(filter, PC_W, width));
        const int64_t bytes = pc_min(MAX_INTERLEAVED_ROW_BYTES, MAX_RING_BYTES / ring_rows) / pixel_count;
        int64_t max_size = pc_max(bytes, PC_CACHE_LINE) / plan->item_size;
        if (pc_needs_two_sweeps(filter)) // The slab holds all the rows of a window.
            max_size = pc_min(max_size,
                              pc_max(1, MAX_SLAB_BYTES / pc_count_window_rows(filter) / pixel_count / plan->item_size));
        plan->pixel_size = is_channels_last ? pc_split_evenly(partition->shape[PC_C], max_size)
                                            : pc_min(pc_min(partition->shape[PC_C], max_size), MAX_INTERLEAVED_PLANES);
        partition->block_size[PC_C] = plan->pixel_size;
        partition->preferred_size[PC_C] = PC_SPLIT_NEVER;
    }
    const int64_t pixel_bytes = plan->pixel_size * plan->item_size;
    const int64_t row_bytes = pc_min(MAX_ROW_BYTES, pc_max(MIN_ROW_BYTES, RING_BYTES / ring_rows));
    const int64_t max_halo_pixels = pc_min(MAX_HALO_ROW_BYTES, MAX_RING_BYTES / ring_rows) / pixel_bytes;
    const int64_t halo_pixels = pc_max(window_span, pc_min(2 * HALO_RATIO * window_span, max_halo_pixels));
    const int64_t max_width = pc_ceil_div(pc_max(row_bytes / pixel_bytes, halo_pixels), window->stride);
    const int64_t unit = COLUMN_GRANULARITY / pc_gcd(COLUMN_GRANULARITY, plan->pixel_size);
    const int64_t granularity = max_width >= 2 * unit ? unit : 1;
    partition->block_size[PC_W] = pc_min(width, pc_round_up(pc_split_evenly(width, max_width), granularity));
    partition->granularity[PC_W] = pc_round_up(pc_ceil_div(window_span, window->stride), granularity);
    // A short kernel is bound by memory, which long rows stream best, and it has little halo along the height.
    const double preferred_bytes = pc_max(MIN_ROW_BYTES, STREAMED_RING_BYTES / ring_rows);
    partition->preferred_size[PC_W] = fmax(HALO_RATIO * window_span, preferred_bytes / pixel_bytes);
}

static double estimate_cycles(const pc_filter_plan *plan) {
    const pc_filter *filter = plan->filter;
    const bool is_dense = !pc_is_separable(filter);
    double tap_count = 1;
    for (int axis = PC_D; axis < PC_RANK; axis++) {
        const int64_t size = pc_get_filter_window(filter, axis)->kernel;
        tap_count = is_dense ? tap_count * size
                             : tap_count + (pc_is_unweighted(filter) ? pc_min(size, MAX_REDUCED_TAPS) : size);
    }
    const double vector_count = (double)pc_count_elements(filter->y.shape) / plan->kernels->lane_count;
    return vector_count * pc_get_filter_window(filter, PC_W)->stride * (VECTOR_CYCLES + tap_count / 2);
}

// Threads differ in speed, so each gets several blocks, unless these would be short or have much halo.
static bool allows_stealing(const void *context, const int64_t *block_size) {
    const pc_filter_plan *plan = context;
    const int64_t block_count = pc_count_blocks(&plan->partition);
    return block_count >= BLOCKS_PER_THREAD * plan->schedule.thread_count ||
           estimate_cycles(plan) < MIN_BLOCK_CYCLES * block_count ||
           block_size[PC_H] <= MIN_HALOS_PER_BLOCK * pc_get_filter_window(plan->filter, PC_H)->kernel;
}

static bool can_split_edges(const pc_filter_plan *plan) {
    const pc_filter *filter = plan->filter;
    const int64_t height = pc_get_filter_window(filter, PC_H)->kernel;
    const bool is_one_stage = plan->gradient_kind || (!pc_is_separable(filter) && !pc_is_fixed_point(plan));
    const int64_t width = filter->x.shape[PC_W];
    return is_one_stage && !plan->scales_input && pc_has_kernel_rows(plan, &filter->x, width) &&
           (height <= MAX_ALIASED_ROWS || filter->x.strides[PC_H] % PC_ALIASED_STRIDE) &&
           width * plan->pixel_size >= MIN_SPLIT_VECTORS * plan->kernels->lane_count;
}

static int64_t select_batch_size(const pc_filter_plan *plan) {
    const pc_filter *filter = plan->filter;
    const int64_t row_count = pc_max(filter->y.shape[PC_H], pc_needs_two_sweeps(filter) ? filter->y.shape[PC_D] : 1);
    int64_t size = plan->splits_edges ? PC_MAX_BATCH : pc_max(1, BATCH_BYTES / plan->row_bytes);
    if (pc_abs(filter->y.strides[PC_H]) < pc_abs(filter->y.strides[PC_W]) && plan->row_bytes <= 2 * MAX_ROW_BYTES)
        size = pc_max(size, TRANSPOSED_ROWS);
    const bool has_row_tiles = row_count >= PC_TILE_ROWS && (pc_may_step_by_row(filter) || plan->gradient_kind);
    const bool has_row_pairs = row_count > 1 && pc_is_extremum(filter);
    const int granularity = has_row_tiles ? PC_TILE_ROWS : has_row_pairs ? 2 : 1;
    return pc_round_up(pc_min(size, pc_min(PC_MAX_BATCH, row_count)), granularity);
}

void pc_plan_filter_blocks(pc_filter_plan *plan, int thread_count) {
    const pc_filter *filter = plan->filter;
    pc_partition *partition = &plan->partition;
    *partition = pc_make_partition(filter->y.shape);
    select_row_size(plan);
    plan->splits_edges = can_split_edges(plan);
    if (plan->splits_edges)
        partition->block_size[PC_H] = pc_min(partition->shape[PC_H], SPLIT_BLOCK_ROWS);
    plan->prefetches = pc_count_elements(filter->x.shape) * plan->item_size > MIN_PREFETCHED_BYTES;
    const pyconv_window *depth = pc_get_filter_window(filter, PC_D);
    plan->keeps_slices = depth->kernel > 1 && depth->stride == 1 && !pc_needs_two_sweeps(filter);
    if (plan->keeps_slices) {
        const int64_t row_bytes = partition->block_size[PC_W] * plan->pixel_size * plan->item_size + 2 * PC_CACHE_LINE;
        const int64_t row_count = pc_round_up(1 + RING_BYTES / 2 / depth->kernel / row_bytes, PC_TILE_ROWS);
        partition->block_size[PC_H] = pc_min(partition->block_size[PC_H], row_count);
    }
    for (int axis = PC_D; axis < PC_W; axis++) {
        // A scan's segments start with the block, so they must be the same in any partition.
        const int64_t size = pc_get_filter_window(filter, axis)->kernel;
        partition->granularity[axis] =
            pc_is_unweighted(filter) ? size : pc_round_up(size - 1, PC_TILE_ROWS) + (size == 1);
        partition->preferred_size[axis] = HALO_RATIO * size;
    }
    // Any segments give the same integer extrema. The rows of a halo skip the horizontal stages, which cost the most.
    if (pc_is_extremum(filter) && pc_is_integer(plan->kernels->type) && !pc_needs_two_sweeps(filter)) {
        partition->granularity[PC_H] = 1;
        partition->preferred_size[PC_H] /= HALO_RATIO;
    }
    if (pc_needs_two_sweeps(filter))
        pc_fit_blocks(partition, fits_slab, plan);
    plan->schedule =
        (pc_schedule){.thread_count = thread_count > 1 ? pc_limit_threads(thread_count, estimate_cycles(plan)) : 1};
    if (plan->schedule.thread_count > 1)
        pc_fit_blocks(partition, allows_stealing, plan);
    pc_balance_blocks(partition, plan->schedule.thread_count);
    plan->schedule.block_count = pc_count_blocks(partition);

    const pyconv_window *window = pc_get_filter_window(filter, PC_W);
    const int64_t pixel_bytes = plan->pixel_size * plan->item_size;
    const int64_t span = get_span(filter, PC_W, partition->block_size[PC_W]);
    plan->phase_size = pc_ceil_div(span, window->stride);
    const int64_t pixel_count = pc_max(span, plan->phase_size * pc_min(window->stride, get_span(filter, PC_W, 1)));
    plan->margin_bytes =
        pc_round_up(pc_saturating_mul(pc_min(span, pc_max(0, window->before)), pixel_bytes), PC_CACHE_LINE);
    plan->row_bytes = pad_row_bytes(plan->margin_bytes + pc_saturating_mul(pixel_count, pixel_bytes) + PC_CACHE_LINE);

    plan->batch_size = select_batch_size(plan);
}

void pc_reserve_filter_scratch(pc_filter_plan *plan) {
    int64_t ring_rows = 0;
    for (const pc_sweep *sweep = plan->sweeps; sweep < plan->sweeps + plan->sweep_count; sweep++)
        ring_rows = pc_max(ring_rows, pc_saturating_mul(sweep->ring_size, sweep->windows[0].kernel));
    pc_scratch_layout *scratch = &plan->schedule.scratch;
    plan->row_count = PC_BUFFER_RING * plan->batch_size + ring_rows;
    plan->offsets.buffers = pc_reserve(scratch, pc_saturating_mul(plan->row_count, plan->row_bytes));
    plan->offsets.ring_table = pc_reserve(scratch, 2 * ring_rows * sizeof(char *));
    plan->offsets.divisors = pc_reserve(scratch, plan->filter->has_varying_divisors ? plan->row_bytes : 0);
    plan->offsets.slab = pc_reserve(scratch, get_slab_bytes(plan, plan->partition.block_size, plan->row_bytes));
}
