// Weighted sums of taps, in floats or in fixed point.
#include "kernels/filter/kernels.h"

#if PC_HAS_ARITHMETIC
#include "kernels/filter/weighted_tile.h"

PC_INLINE void store_tile(vec tile[][MAX_WIDTH], tile_shape shape, char *const *dst, int64_t x, bool narrows) {
    const int width = shape.steps_by_row ? shape.width : shape.step_count;
    const int row_count = shape.steps_by_row ? shape.step_count : 1;
    PC_UNROLLED (row, row_count) {
        vec sums[MAX_STEPS];
        PC_UNROLLED (i, width)
            sums[i] = shape.steps_by_row ? tile[row][i] : tile[i][0];
        store_vectors(dst[row], x, sums, width, narrows);
    }
}

// Runs tiles of that shape from `x` on, while more than `min_remaining` vectors remain. Returns where they end.
PC_INLINE int64_t run_tiles(tile_shape shape, const pc_row_pass *pass, const pc_row_batch *batch, int64_t row,
                            int64_t x, int min_remaining) {
    const int size = (shape.steps_by_row ? shape.width : shape.step_count) * PC_LANES;
    const int vector_count = shape.step_count * shape.width;
    const int64_t length = batch->length;
    char *const *src = batch->src + row * pass->row_step;
    char *dst[PC_TILE_ROWS];
    memcpy(dst, batch->dst + row, (shape.steps_by_row ? PC_TILE_ROWS : 1) * sizeof *dst);
    const pc_term *terms = pass->terms;
    const pc_term_kind square_kind = PC_SINGLE_1 + 1 - shape.square_size;
    term_rows square_rows;
    if (shape.square_size)
        find_rows(&square_rows, shape, terms, square_kind, src);
    prefetcher cursors = start_prefetcher(batch, row, vector_count);
    for (; length >= size && x + min_remaining * PC_LANES < length; x += size) {
        if (vector_count >= MAX_STEPS)
            prefetch_tile(&cursors, vector_count, SOURCE_ITEM_SIZE);
        const int64_t start = pc_min(x, length - size);
        vec tile[MAX_STEPS][MAX_WIDTH];
        if (shape.square_size) {
            start_tile(tile, shape, pass);
            PC_UNROLLED (i, shape.square_size)
                accumulate_term(tile, shape, &terms[i], square_kind, &square_rows, start);
        } else {
            compute_tile(tile, shape, pass, src, start);
        }
        if (__builtin_expect(scales_sums(pass), PC_IS_FIXED_POINT))
            PC_UNROLLED (step, shape.step_count)
                PC_UNROLLED (column, shape.width)
                    tile[step][column] = scale_sum(tile[step][column], pass);
        if (PC_IS_FIXED_POINT && pass->narrows)
            store_tile(tile, shape, dst, start, true);
        else
            store_tile(tile, shape, dst, start, false);
    }
    return x;
}

typedef int64_t row_kernel(const pc_row_pass *pass, const pc_row_batch *batch, int64_t row);

// Testing for every kind of term would take as long as a small tile does, so the common sets have their own kernels.
enum {
    SYMMETRIC = 1 << PC_SUM_2 | 1 << PC_SUM_1 | 1 << PC_SINGLE_1,
    LONG_CHAINS = 1 << PC_SINGLE_5 | 1 << PC_SINGLE_4,
    ALL_KINDS = (1 << PC_TERM_KINDS) - 1,
};

#define DEFINE_VERTICAL(name, ...)                                                                                     \
    static int64_t name(const pc_row_pass *pass, const pc_row_batch *batch, int64_t row) {                             \
        return run_tiles((tile_shape){PC_TILE_ROWS, MAX_WIDTH, true, __VA_ARGS__}, pass, batch, row, 0, 1);            \
    }
#define DEFINE_HORIZONTAL(name, mask)                                                                                  \
    static int64_t name(const pc_row_pass *pass, const pc_row_batch *batch, int64_t row) {                             \
        return run_tiles((tile_shape){MAX_STEPS, 1, false, .kinds = mask}, pass, batch, row, 0, 4);                    \
    }

DEFINE_VERTICAL(sum_3x3, .square_size = 3)
DEFINE_VERTICAL(sum_5x5, .square_size = 5)
DEFINE_VERTICAL(sum_long_rows, .kinds = LONG_CHAINS)
DEFINE_VERTICAL(sum_symmetric_rows, .kinds = SYMMETRIC)
DEFINE_VERTICAL(sum_any_rows, .kinds = ALL_KINDS)
DEFINE_HORIZONTAL(sum_symmetric_columns, SYMMETRIC)
DEFINE_HORIZONTAL(sum_any_columns, ALL_KINDS)

static row_kernel *select_kernel(const pc_row_pass *pass) {
    unsigned kinds = 0;
    for (int kind = 0; kind < PC_TERM_KINDS; kind++)
        kinds |= (pass->counts[kind] > 0) << kind;
    if (!(kinds & ~SYMMETRIC))
        return pass->steps_by_row ? sum_symmetric_rows : sum_symmetric_columns;
    if (!pass->steps_by_row)
        return sum_any_columns;
    if (kinds == 1 << PC_SINGLE_3 && pass->counts[PC_SINGLE_3] == 3 && pass->group_size == 3)
        return sum_3x3;
    if (kinds == 1 << PC_SINGLE_5 && pass->counts[PC_SINGLE_5] == 5 && pass->group_size == 5)
        return sum_5x5;
    return !(kinds & ~LONG_CHAINS) ? sum_long_rows : sum_any_rows;
}

__attribute__((noinline)) static void finish_rows(const pc_row_pass *pass, const pc_row_batch *batch, int64_t row,
                                                  int64_t x) {
    if (pass->steps_by_row) {
        run_tiles((tile_shape){PC_TILE_ROWS, 1, true, .kinds = ALL_KINDS}, pass, batch, row, x, 0);
        return;
    }
    x = run_tiles((tile_shape){4, 1, false, .kinds = ALL_KINDS}, pass, batch, row, x, 1);
    run_tiles((tile_shape){1, 1, false, .kinds = ALL_KINDS}, pass, batch, row, x, 0);
}

void pc_sum_weighted(const pc_row_pass *pass, const pc_row_batch *batch) {
    PC_ASSERT(batch->length >= PC_LANES);
    PC_ASSERT(!pass->steps_by_row || (batch->row_count % PC_TILE_ROWS == 0 && pass->row_step == 1));
    if (!pass->steps_by_row && pc_sum_few_taps(pass, batch))
        return;
    PC_ASSERT(!pass->widens);
    row_kernel *kernel = select_kernel(pass);
    for (int64_t row = 0; row < batch->row_count; row += pass->steps_by_row ? PC_TILE_ROWS : 1) {
        const int64_t x = kernel(pass, batch, row);
        if (x < batch->length)
            finish_rows(pass, batch, row, x);
    }
}
#endif
