// A tile of accumulators: row_count x column_count vectors, which stay in registers.
#pragma once

#include "simd/vector.h"

enum { TILE_ROWS = 8, TILE_COLUMNS = 4 }; // the maximum on any instruction set

typedef struct {
    int row_count, column_count;         // compile-time constants
    int valid_row_count;                 // the other rows lie outside the output
    int lanes, last_lanes;               // the valid lanes of each column, and of the last one
    ptrdiff_t row_stride, column_stride; // in the output
} tile_shape;

#define FOR_TILE(shape, r, c)                                                                                          \
    PC_UNROLLED (r, (shape).row_count)                                                                                 \
        PC_UNROLLED (c, (shape).column_count)

PC_INLINE int count_lanes(tile_shape shape, int column) {
    return column == shape.column_count - 1 ? shape.last_lanes : shape.lanes;
}

// Rows in the minimum number of tiles of nearly equal height: the first `tall_end` rows in tiles of `height`, and the
// rest in tiles of height - 1.
typedef struct {
    int64_t tile_count, tall_end;
    int height;
} row_tiling;

PC_INLINE row_tiling divide_rows(int64_t row_count, int max_height) {
    row_tiling tiling = {.tile_count = pc_ceil_div(row_count, max_height)};
    tiling.height = pc_ceil_div(row_count, tiling.tile_count);
    tiling.tall_end = (row_count - tiling.tile_count * (tiling.height - 1)) * tiling.height;
    return tiling;
}

// X(rows, columns) for every tile size.
#define EACH_HEIGHT(X, columns)                                                                                        \
    X(1, columns) X(2, columns) X(3, columns) X(4, columns) X(5, columns) X(6, columns) X(7, columns) X(8, columns)
#define EACH_TILE(X) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2) EACH_HEIGHT(X, 3) EACH_HEIGHT(X, 4)
