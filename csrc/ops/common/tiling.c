#include "ops/common/tiling.h"

enum { MAX_BLOCK_VALUES = 1 << 16, BLOCKS_PER_THREAD = 8 };

static void move_level_inward(pc_level *levels, int old_index, int new_index) {
    const pc_level moved = levels[old_index];
    for (int i = old_index; i > new_index; i--)
        levels[i] = levels[i - 1];
    levels[new_index] = moved;
}

static bool can_merge(const pc_level *inner, const pc_level *outer) {
    for (int array = 0; array < PC_MAX_TILED_ARRAYS; array++)
        if (outer->strides[array] != inner->strides[array] * inner->count)
            return false;
    return true;
}

void pc_init_tiling(pc_tiling *tiling, const pc_array *out, const pc_array *inputs, int input_count, int fixed_count) {
    PC_ASSERT(input_count < PC_MAX_TILED_ARRAYS && fixed_count <= out->rank);
    pc_level *levels = tiling->levels;
    tiling->array_count = 1 + input_count;
    tiling->fixed_count = fixed_count;
    tiling->data[0] = out->data;
    for (int i = 0; i < input_count; i++)
        tiling->data[1 + i] = inputs[i].data;

    int sorted_count = 0;
    for (int axis = 0; axis < out->rank; axis++) {
        const int64_t count = pc_get_trailing_size(out, axis);
        if (count == 1 && axis >= fixed_count)
            continue;
        const ptrdiff_t stride = pc_get_trailing_stride(out, axis, sizeof(real));
        int index = sorted_count++;
        for (; index > fixed_count && pc_abs(levels[index - 1].strides[0]) > pc_abs(stride); index--)
            levels[index] = levels[index - 1];
        levels[index] = (pc_level){.count = count, .tile_size = 1, .strides = {stride}};
        for (int i = 0; i < input_count; i++)
            levels[index].strides[1 + i] = pc_get_trailing_stride(&inputs[i], axis, sizeof(real));
    }

    int merged_count = fixed_count;
    for (int i = fixed_count; i < sorted_count; i++) {
        if (merged_count > fixed_count && can_merge(&levels[merged_count - 1], &levels[i]))
            levels[merged_count - 1].count *= levels[i].count;
        else
            levels[merged_count++] = levels[i];
    }
    while (merged_count < PC_RANK)
        levels[merged_count++] = (pc_level){.count = 1, .tile_size = 1};
    tiling->level_count = merged_count;
}

// The smallest stride of each level, among the arrays that are not broadcast.
static void find_min_strides(const pc_tiling *tiling, int64_t *min_strides) {
    const pc_level *levels = tiling->levels;
    for (int i = 0; i < tiling->level_count; i++)
        min_strides[i] = pc_max(1, pc_abs(levels[i].strides[0]));
    for (int array = 1; array < tiling->array_count; array++) {
        bool is_broadcast = false;
        for (int i = 0; i < tiling->level_count; i++)
            is_broadcast |= levels[i].count > 1 && !levels[i].strides[array];
        for (int i = 0; i < tiling->level_count && !is_broadcast; i++)
            min_strides[i] = pc_min(min_strides[i], pc_abs(levels[i].strides[array]));
    }
}

// Each step shrinks the level that spans the most memory, which leaves long contiguous runs in every array: equal
// layouts get consecutive values, and a transpose gets a square.
void pc_fit_tiles(pc_tiling *tiling, int64_t max_values) {
    pc_level *levels = tiling->levels;
    int64_t min_strides[PC_MAX_AXES];
    find_min_strides(tiling, min_strides);
    for (int i = 0; i < tiling->level_count; i++)
        levels[i].tile_size = levels[i].count;

    for (;;) {
        int64_t value_count = 1;
        int64_t max_span = 0;
        int widest = -1;
        int spanned_count = 0;
        for (int i = 0; i < tiling->level_count; i++) {
            const int64_t size = levels[i].tile_size;
            value_count *= size;
            spanned_count += i < tiling->fixed_count || size > 1;
            if (i >= tiling->fixed_count && size > 1 && size * min_strides[i] >= max_span) {
                max_span = size * min_strides[i];
                widest = i;
            }
        }
        if (widest < 0 || (value_count <= max_values && spanned_count <= PC_RANK))
            break;
        int64_t size = levels[widest].tile_size;
        const bool fits_in_one_step = value_count > max_values && value_count / 2 <= max_values;
        size = fits_in_one_step ? size * max_values / value_count : size / 2;
        levels[widest].tile_size = size > PC_LINE_VALUES ? size - size % PC_LINE_VALUES : pc_max(1, size);
    }

    for (int i = tiling->fixed_count, next_index = i; i < tiling->level_count; i++)
        if (levels[i].tile_size > 1)
            move_level_inward(levels, i, next_index++);
}

// A block of the parallel loop is a range of tiles.
typedef struct {
    const pc_tiling *tiling;
    pc_tile_task *task;
    const void *job;
    int64_t tile_count, tiles_per_block;
} tile_loop;

static int64_t count_tiles_along(const pc_level *level) {
    return level->count == level->tile_size ? 1 : pc_ceil_div(level->count, level->tile_size);
}

static void locate_tile(const pc_tiling *tiling, const int64_t *start, pc_tile *tile) {
    for (int i = 0; i < PC_RANK; i++) {
        tile->start[i] = start[i];
        tile->shape[i] = pc_min(tiling->levels[i].tile_size, tiling->levels[i].count - start[i]);
    }
    memcpy(tile->data, tiling->data, tiling->array_count * sizeof *tile->data);
    for (int i = 0; i < tiling->level_count; i++)
        if (start[i])
            for (int array = 0; array < tiling->array_count; array++)
                tile->data[array] += start[i] * tiling->levels[i].strides[array];
}

static pyconv_status run_block(const void *argument, int64_t index, pc_worker *worker) {
    const tile_loop *loop = argument;
    const pc_tiling *tiling = loop->tiling;
    const pc_level *levels = tiling->levels;
    const int64_t first_tile = index * loop->tiles_per_block;
    int64_t start[PC_MAX_AXES];
    int64_t quotient = first_tile;
    for (int i = 0; i < tiling->level_count; i++) {
        const int64_t count = count_tiles_along(&levels[i]);
        start[i] = quotient % count * levels[i].tile_size;
        quotient /= count;
    }
    for (int64_t remaining = pc_min(loop->tiles_per_block, loop->tile_count - first_tile); remaining; remaining--) {
        pc_tile tile;
        locate_tile(tiling, start, &tile);
        loop->task(loop->job, &tile, worker);
        for (int i = 0; i < tiling->level_count && (start[i] += levels[i].tile_size) >= levels[i].count; i++)
            start[i] = 0;
    }
    return PYCONV_OK;
}

pyconv_status pc_for_each_tile(const pc_tiling *tiling, pc_tile_task *task, const void *job, double vector_cycles,
                               const pc_scratch_layout *scratch, const pyconv_runtime *runtime) {
    tile_loop loop = {.tiling = tiling, .task = task, .job = job, .tile_count = 1};
    double cycles = vector_cycles / PC_LANES;
    for (int i = 0; i < tiling->level_count; i++) {
        loop.tile_count *= count_tiles_along(&tiling->levels[i]);
        cycles *= tiling->levels[i].count;
    }
    const int thread_count = pc_limit_threads(runtime->threads, cycles);
    const int64_t balanced_count = loop.tile_count / (thread_count > 1 ? thread_count * BLOCKS_PER_THREAD : 1);
    loop.tiles_per_block = pc_max(1, pc_min(balanced_count, MAX_BLOCK_VALUES / pc_count_tile_values(tiling)));
    const pc_schedule schedule = {
        .block_count = pc_ceil_div(loop.tile_count, loop.tiles_per_block),
        .thread_count = thread_count,
        .scratch = *scratch,
    };
    return pc_parallel_for(runtime, &schedule, run_block, &loop);
}
