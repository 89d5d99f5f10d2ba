// One register tile of a weighted sum, in floats or in fixed point. Every shape adds the terms in the same order.
#pragma once

#include "kernels/filter/weighted_result.h"

enum { MAX_STEPS = 8, MAX_WIDTH = PC_ACCUMULATORS >= 16 ? 4 : 2 };

// Compile-time constants.
typedef struct {
    int step_count;
    int width; // in vectors; above 1 only if the steps are rows
    bool steps_by_row;
    int square_size; // if not 0, the terms are the columns of a kernel of that size
    unsigned kinds;  // a bit for each pc_term_kind that may occur
} tile_shape;

enum { MAX_ROWS = PC_TILE_ROWS + PC_MAX_CHAIN - 1 };

// The rows that a term reads. In a chain, its second taps start in earlier steps.
typedef struct {
    const real *firsts[MAX_ROWS], *seconds[MAX_ROWS];
} term_rows;

PC_INLINE void find_rows(term_rows *rows, tile_shape shape, const pc_term *term, pc_term_kind kind, char *const *src) {
    const int last = shape.steps_by_row ? pc_get_chain_length(kind) - 1 : 0;
    const int count = shape.steps_by_row ? shape.step_count + last : 1;
    PC_UNROLLED (i, count) {
        rows->firsts[i] = (const real *)src[term->first.row + i];
        if (pc_get_second_sign(kind))
            rows->seconds[i] = (const real *)src[term->second.row + i - last];
    }
}

PC_INLINE vec load_step(tile_shape shape, const real *const *rows, ptrdiff_t offset, int step, int column) {
    return vload(rows[shape.steps_by_row ? step : 0] + offset + (shape.steps_by_row ? column : step) * PC_LANES);
}

PC_INLINE void accumulate_term(vec tile[][MAX_WIDTH], tile_shape shape, const pc_term *term, pc_term_kind kind,
                               const term_rows *rows, int64_t x) {
    const int last = pc_get_chain_length(kind) - 1;
    const int sign = pc_get_second_sign(kind);
    vec weights[PC_MAX_CHAIN];
    PC_UNROLLED (j, last + 1)
        weights[j] = load_weight(term, j);
    ptrdiff_t first_offset = term->first.offset + x;
    ptrdiff_t second_offset = term->second.offset + x - (shape.steps_by_row ? 0 : last * PC_LANES);
    PC_OPAQUE(first_offset);
    if (sign)
        PC_OPAQUE(second_offset);
    vec firsts[MAX_WIDTH][MAX_STEPS + PC_MAX_CHAIN], seconds[MAX_WIDTH][MAX_STEPS + PC_MAX_CHAIN];
    PC_UNROLLED (i, shape.step_count + last)
        PC_UNROLLED (column, shape.width) {
            firsts[column][i] = load_step(shape, rows->firsts, first_offset, i, column);
            if (sign)
                seconds[column][i] = load_step(shape, rows->seconds, second_offset, i, column);
            if (last)
                PC_IN_REGISTER(firsts[column][i]);
            if (last && sign)
                PC_IN_REGISTER(seconds[column][i]);
            PC_UNROLLED (j, last + 1) {
                const int step = sign ? i - last : i - j; // as soon as its operands are loaded
                if (step < 0 || step >= shape.step_count)
                    continue;
                vec value = firsts[column][step + j];
                if (sign > 0)
                    value = vadd(value, seconds[column][step + last - j]);
                if (sign < 0)
                    value = vsubtract(value, seconds[column][step + last - j]);
                tile[step][column] = vaccumulate(tile[step][column], weights[j], value);
            }
        }
}

PC_INLINE void start_tile(vec tile[][MAX_WIDTH], tile_shape shape, const pc_row_pass *pass) {
    PC_UNROLLED (step, shape.step_count)
        PC_UNROLLED (column, shape.width)
            tile[step][column] = get_initial_sum(pass);
}

PC_INLINE void compute_tile(vec tile[][MAX_WIDTH], tile_shape shape, const pc_row_pass *pass, char *const *src,
                            int64_t x) {
    start_tile(tile, shape, pass);
    const pc_term *term = pass->terms;
    PC_UNROLLED (kind, PC_TERM_KINDS) {
        const int64_t group_size = shape.steps_by_row && !pc_get_second_sign(kind) ? pass->group_size : 1;
        for (int64_t count = shape.kinds >> kind & 1 ? pass->counts[kind] : 0; count; count -= group_size) {
            term_rows rows;
            find_rows(&rows, shape, term, kind, src);
            const pc_term *end = term + group_size;
#pragma GCC unroll 1
            do
                accumulate_term(tile, shape, term, kind, &rows, x);
            while (++term < end);
        }
    }
}
