// Loop nests that walk a source and a destination array together.
#pragma once

#include "tensor/tensor.h"

typedef struct {
    int64_t count;
    ptrdiff_t dst_stride, src_stride;
} pc_loop;

#define PC_SINGLE_ITERATION ((pc_loop){.count = 1})

PC_INLINE void pc_clear_loops(pc_loop loops[PC_RANK]) {
    for (int level = 0; level < PC_RANK; level++)
        loops[level] = PC_SINGLE_ITERATION;
}

// Sorts a nest by ascending destination stride, and merges the levels that are contiguous with each other. Unused
// levels end up last, with a count of 1.
void pc_simplify_loops(pc_loop loops[PC_RANK]);

// Runs its body for each iteration of the levels from `first_level` up, with the offsets in `dst` and `src`.
#define PC_FOR_OUTER_LOOPS(loops, first_level, dst, src)                                                               \
    for (ptrdiff_t indices_[PC_RANK] = {0}, dst = 0, src = 0, more_ = 1; more_;                                        \
         more_ = pc_advance_loops(loops, first_level, indices_, &dst, &src))

PC_INLINE bool pc_advance_loops(const pc_loop *loops, int level, ptrdiff_t *indices, ptrdiff_t *dst, ptrdiff_t *src) {
    for (; level < PC_RANK; level++) {
        *dst += loops[level].dst_stride;
        *src += loops[level].src_stride;
        if (++indices[level] < loops[level].count)
            return true;
        *dst -= loops[level].dst_stride * indices[level];
        *src -= loops[level].src_stride * indices[level];
        indices[level] = 0;
    }
    return false;
}
