// Prefetches the ranges of a pc_row_batch.
#pragma once

#include "kernels/filter/kernels.h"

// The tiles of a band of rows prefetch the same band of a range in memory order, which suits the hardware best.
typedef struct {
    uintptr_t next;
    ptrdiff_t step;
} prefetch_cursor;

typedef struct {
    prefetch_cursor src, dst;
} prefetcher;

PC_INLINE prefetch_cursor start_cursor(const pc_prefetch_range *range, int64_t row, int vector_count) {
    return (prefetch_cursor){range->start + row * range->row_stride, range->item_size * vector_count * PC_LANES};
}

// For tiles of `vector_count` vectors, from the start of `row` on.
PC_INLINE prefetcher start_prefetcher(const pc_row_batch *batch, int64_t row, int vector_count) {
    return (prefetcher){start_cursor(&batch->next_src, row, vector_count),
                        start_cursor(&batch->next_dst, row, vector_count)};
}

PC_INLINE void advance_cursor(prefetch_cursor *cursor, int max_step) {
    if (!cursor->step)
        return;
    PC_UNROLLED (line, (max_step + PC_CACHE_LINE - 1) / PC_CACHE_LINE)
        __builtin_prefetch((const void *)(cursor->next + line * PC_CACHE_LINE), 0, 2);
    cursor->next += cursor->step;
}

PC_INLINE void prefetch_tile(prefetcher *cursors, int vector_count, int max_src_item_size) {
    advance_cursor(&cursors->src, vector_count * PC_LANES * max_src_item_size);
    advance_cursor(&cursors->dst, vector_count * sizeof(vec));
}
