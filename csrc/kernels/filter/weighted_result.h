// What the kernels of weighted sums share: their loads and stores.
#pragma once

#include "kernels/filter/prefetch.h"

enum { SOURCE_ITEM_SIZE = PC_IS_FIXED_POINT ? 1 : sizeof(real) }; // at most

PC_INLINE vec load_weight(const pc_term *term, int index) {
    real weight;
    memcpy(&weight, &term->weights[index], sizeof weight);
    return vsplat(weight);
}

// From the value `x` on. `widens` is that of pc_row_pass.
PC_INLINE vec load_source(const char *row, int64_t x, bool widens) {
#if PC_IS_FIXED_POINT
    if (widens)
        return vload_bytes(row + x);
#endif
    (void)widens;
    return vload((const real *)row + x);
}

// In fixed point, half of the result's last unit, which makes its shift round to nearest.
PC_INLINE vec get_initial_sum(const pc_row_pass *pass) {
    return vsplat(PC_IS_FIXED_POINT ? 1 << pass->output_shift >> 1 : 0);
}

PC_INLINE bool scales_sums(const pc_row_pass *pass) { return PC_IS_FIXED_POINT ? pass->output_shift : pass->divides; }

// Only where scales_sums() holds.
PC_INLINE vec scale_sum(vec sum, const pc_row_pass *pass) {
#if PC_IS_FIXED_POINT
    return sum >> pass->output_shift;
#else
    return sum / (real)pass->divisor;
#endif
}

// Stores `count` adjacent vectors from the value `x` on.
PC_INLINE void store_vectors(char *row, int64_t x, const vec *values, int count, bool narrows) {
#if PC_IS_FIXED_POINT
    if (narrows) {
        PC_UNROLLED (pair, (count + 1) / 2) {
            const int size = pc_min(2, count - 2 * pair);
            vstore_bytes(row + x + 2 * pair * PC_LANES, values[2 * pair], values[2 * pair + size - 1], size);
        }
        return;
    }
#endif
    (void)narrows;
    PC_UNROLLED (i, count)
        vstore((real *)row + x + i * PC_LANES, values[i]);
}
