// Divides arrays of any rank into tiles that fit the cache, and runs a task on each.
//
// The arrays' axes become the levels of a loop nest, innermost first. A tile spans the first PC_RANK levels, so that
// pc_copy() can move it. Tiles do not depend on the thread count.
#pragma once

#include "kernels/view.h"
#include "runtime/parallel_for.h"
#include "tensor/array.h"

enum {
    PC_MAX_TILED_ARRAYS = 5,
    PC_L1_VALUES = (24 << 10) / sizeof(real), // the tiles that a task can keep in any CPU's L1 cache
};

typedef struct {
    int64_t count, tile_size;
    ptrdiff_t strides[PC_MAX_TILED_ARRAYS]; // in values
} pc_level;

typedef struct {
    int array_count;
    int fixed_count; // the first levels, which are neither sorted nor merged
    int level_count; // at least PC_RANK
    real *data[PC_MAX_TILED_ARRAYS];
    pc_level levels[PC_MAX_AXES];
} pc_tiling;

typedef struct {
    int64_t start[PC_RANK], shape[PC_RANK];
    real *data[PC_MAX_TILED_ARRAYS];
} pc_tile;

// The `inputs` broadcast to `out`, which is array 0 and not empty. Level i is the i-th last axis for i < fixed_count.
// The other axes are sorted by their stride in `out`, and merged where possible. Every tile size starts as 1.
void pc_init_tiling(pc_tiling *tiling, const pc_array *out, const pc_array *inputs, int input_count, int fixed_count)
    PC_PER_TARGET(pc_init_tiling);

// Sets the tile sizes, so that a tile has the whole of each fixed level and otherwise at most about `max_values`.
void pc_fit_tiles(pc_tiling *tiling, int64_t max_values) PC_PER_TARGET(pc_fit_tiles);

typedef void pc_tile_task(const void *job, const pc_tile *tile, pc_worker *worker);

// `vector_cycles` estimates the task's time for each vector of `out`.
pyconv_status pc_for_each_tile(const pc_tiling *tiling, pc_tile_task *task, const void *job, double vector_cycles,
                               const pc_scratch_layout *scratch, const pyconv_runtime *runtime)
    PC_PER_TARGET(pc_for_each_tile);

// Of a full tile.
PC_INLINE int64_t pc_count_tile_values(const pc_tiling *tiling) {
    int64_t count = 1;
    for (int level = 0; level < PC_RANK; level++)
        count *= tiling->levels[level].tile_size;
    return count;
}

// The size of the tile's levels from 1 up.
PC_INLINE int64_t pc_count_tile_rows(const pc_tile *tile) {
    int64_t count = 1;
    for (int level = 1; level < PC_RANK; level++)
        count *= tile->shape[level];
    return count;
}

// The view's axes are the levels.
PC_INLINE pc_view pc_make_tile_view(const pc_tiling *tiling, const pc_tile *tile, int array) {
    pc_view view = {.data = tile->data[array]};
    for (int level = 0; level < PC_RANK; level++)
        view.strides[level] = tiling->levels[level].strides[array];
    return view;
}

// A buffer with these strides for level 0 and for the tile's rows.
PC_INLINE pc_view pc_make_buffer_view(real *data, const pc_tile *tile, ptrdiff_t value_stride, ptrdiff_t row_stride) {
    pc_view view = {.data = data, .strides = {value_stride, row_stride}};
    for (int level = 2; level < PC_RANK; level++)
        view.strides[level] = view.strides[level - 1] * tile->shape[level - 1];
    return view;
}
