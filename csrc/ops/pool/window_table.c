// Computes the source range of each window along one axis, and groups the windows into vectors.
#include "ops/pool/window_table.h"

typedef struct {
    int64_t dst_start, dst_size;
    int64_t src_start, src_size;
} table_key;

// The arrays of `windows` follow this header in the scratch.
typedef struct {
    pc_window_table windows;
    table_key key;
} cached_table;

static pc_range get_window(const pc_pool_plan *plan, int dim, int64_t position) {
    return (plan->backward ? pc_get_covering_windows : pc_get_pool_window)(&plan->axes[dim], position);
}

pc_range pc_get_source_range(const pc_pool_plan *plan, int dim, int64_t start, int64_t count) {
    const pyconv_window *window = &plan->axes[dim].window;
    int64_t first = pc_get_window_start(window, start);
    int64_t end = first + pc_get_window_span(window, count);
    if (plan->axes[dim].adaptive) {
        const pc_range last = get_window(plan, dim, start + count - 1);
        first = get_window(plan, dim, start).first;
        end = last.first + last.count;
    } else if (plan->backward) {
        return pc_find_windows_overlapping(window, start, start + count);
    }
    return (pc_range){.first = first, .count = end - first, .step = 1};
}

static int64_t get_capacity(int64_t window_count) { return pc_round_to_vectors(window_count) + PC_LANES; }

size_t pc_get_window_table_bytes(const pc_pool_plan *plan, int dim) {
    const int64_t capacity = get_capacity(plan->partition.block_size[PC_D + dim] * pc_get_pixel_size(plan, dim));
    return sizeof(cached_table) + capacity * (4 * sizeof(real) + sizeof(pc_window_vector));
}

// Groups the windows into vectors that each span at most `max_span` source positions.
static void group_windows(pc_window_table *windows, int64_t max_span) {
    for (int64_t i = windows->window_count; i < windows->window_count + PC_LANES; i++) {
        windows->first[i] = 0;
        windows->count[i] = 0;
        windows->first_pixel[i] = 0;
        windows->scale[i] = 1;
    }
    for (int64_t i = 0; i < windows->window_count;) {
        pc_window_vector vector = {.first_output = i, .src_start = INT32_MAX};
        for (; vector.lanes < PC_LANES && i < windows->window_count; i++) {
            if (windows->count[i]) {
                const int64_t start = pc_min(vector.src_start, windows->first[i]);
                const int64_t end =
                    pc_max(vector.src_end, windows->first[i] + (windows->count[i] - 1) * windows->step + 1);
                if (end - start > max_span)
                    break;
                vector.src_start = start;
                vector.src_end = end;
                vector.max_first = pc_max(vector.max_first, windows->first[i]);
                vector.max_count = pc_max(vector.max_count, windows->count[i]);
            }
            vector.lanes++;
        }
        PC_ASSERT(vector.lanes > 0); // no single window exceeds `max_span`
        vector.src_start = pc_min(vector.src_start, vector.src_end);
        windows->vectors[windows->vector_count++] = vector;
    }
}

// The part of `window` in [start, start + size), relative to `start`.
static pc_range clip_window(pc_range window, int64_t start, int64_t size) {
    window.first -= start;
    window = pc_clip_range(window, size);
    return window.count > 0 ? window : (pc_range){.step = window.step};
}

const pc_window_table *pc_get_window_table(const pc_pool_plan *plan, int dim, const pc_block *block,
                                           const pc_block *chunk, char *scratch) {
    const pc_pool_axis *axis = &plan->axes[dim];
    const int64_t dst_start = block->start[PC_D + dim];
    const int64_t dst_size = block->size[PC_D + dim];
    const int64_t src_start = chunk->start[PC_D + dim];
    const int64_t src_size = chunk->size[PC_D + dim];
    table_key key = {.dst_start = dst_start, .dst_size = dst_size, .src_start = src_start, .src_size = src_size};
    const pc_range unclipped = pc_get_source_range(plan, dim, dst_start, dst_size);
    if (!axis->adaptive && unclipped.first == src_start && unclipped.count == src_size) {
        // Interior blocks share one table, or in the backward pass one for each phase of the stride.
        key.dst_start = plan->backward ? dst_start % axis->window.stride : 0;
        key.src_start = -1;
    }
    cached_table *cached = (cached_table *)(scratch + plan->offsets.window_tables[dim]);
    pc_window_table *windows = &cached->windows;
    if (!memcmp(&cached->key, &key, sizeof key))
        return windows;
    cached->key = key;

    const int64_t pixel_size = pc_get_pixel_size(plan, dim);
    const int64_t capacity = get_capacity(dst_size * pixel_size);
    real_index *arrays = (real_index *)(cached + 1);
    *windows = (pc_window_table){
        .window_count = dst_size * pixel_size,
        .step = 1,
        .first = arrays,
        .count = arrays + capacity,
        .scale = (real *)(arrays + 2 * capacity),
        .first_pixel = arrays + 3 * capacity,
        .vectors = (pc_window_vector *)(arrays + 4 * capacity),
    };
    windows->divides = plan->average && !plan->prescale && axis->window.kernel > PC_MAX_RECIPROCAL_DIVISOR;
    PC_ASSERT(!windows->divides || dim < 2 || !plan->small_window);
    for (int64_t j = 0; j < dst_size; j++) {
        const pc_range window = clip_window(get_window(plan, dim, dst_start + j), src_start, src_size);
        windows->step = pc_min(window.step, src_size) * pixel_size;
        const real divisor = plan->sums_chunks ? 1 : pc_get_sum_divisor(plan, dim, dst_start + j);
        const real scale = windows->divides ? divisor : 1 / divisor;
        for (int64_t c = 0; c < pixel_size; c++) {
            const int64_t i = j * pixel_size + c;
            windows->first[i] = window.first * pixel_size + c;
            windows->count[i] = window.count;
            windows->first_pixel[i] = window.first;
            windows->scale[i] = scale;
        }
    }
    if (dim == 2 && plan->width_kernel == PC_POOL_LANES && !plan->shifted) {
        // With more outputs than inputs, an adaptive gradient spans more sources than its window.
        const int64_t span = pc_max(pc_get_window_span(&axis->window, 1), pc_count_window_sources(plan));
        // If one source vector nearly fills an output vector, loading a second costs more than it gains.
        const bool single_load = (axis->window.stride == 1 || plan->backward) && span * pixel_size <= PC_LANES / 3;
        group_windows(windows, !plan->small_window ? INT64_MAX : single_load ? PC_LANES : 2 * PC_LANES);
    }
    return windows;
}

void pc_clear_window_tables(const pc_pool_plan *plan, char *scratch) {
    for (int dim = 0; dim < 3; dim++)
        memset(scratch + plan->offsets.window_tables[dim], 0, sizeof(cached_table));
}
