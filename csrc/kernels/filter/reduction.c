// Sums, maxima and minima of taps without weights.
#include "kernels/filter/prefetch.h"

enum { MAX_OPERANDS = 5, UNROLL = 4 };

PC_INLINE vec combine(vec a, vec b, pc_row_reduction reduction) {
#if PC_HAS_ARITHMETIC
    if (reduction == PC_ROW_SUM)
        return vadd(a, b);
#endif
    return reduction == PC_ROW_MAXIMUM ? vmax_nan(a, b) : vmin_nan(a, b);
}

PC_INLINE vec reduce_vector(const real *const *operands, int count, int64_t x, pc_row_reduction reduction) {
    vec result = vload(operands[0] + x);
    PC_UNROLLED (i, count - 1)
        result = combine(result, vload(operands[i + 1] + x), reduction);
    return result;
}

// With `accumulates`, the first of the `count` operands is the destination, and the others come from `terms`.
PC_INLINE void reduce_operands(const pc_term *terms, int64_t row_step, pc_row_batch batch, bool accumulates, int count,
                               pc_row_reduction reduction) {
    for (int64_t row = 0; row < batch.row_count; row++) {
        real *dst = (real *)batch.dst[row];
        const real *operands[MAX_OPERANDS];
        PC_UNROLLED (i, count)
            if (i == 0 && accumulates) {
                operands[i] = dst;
            } else {
                const pc_tap tap = terms[i - accumulates].first;
                operands[i] = (const real *)batch.src[row * row_step + tap.row] + tap.offset;
            }
        // The last vector may overlap the one before, whose store may replace its operands.
        const int64_t last = batch.length - PC_LANES;
        const vec last_result = reduce_vector(operands, count, last, reduction);
        int64_t x = 0;
        prefetcher cursors = start_prefetcher(&batch, row, UNROLL);
        for (; x + (UNROLL - 1) * PC_LANES < last; x += UNROLL * PC_LANES) {
            prefetch_tile(&cursors, UNROLL, sizeof(real));
            PC_UNROLLED (v, UNROLL)
                vstore(dst + x + v * PC_LANES, reduce_vector(operands, count, x + v * PC_LANES, reduction));
        }
#pragma GCC unroll 1
        for (; x < last; x += PC_LANES)
            vstore(dst + x, reduce_vector(operands, count, x, reduction));
        vstore(dst + last, last_result);
    }
}

// The windows of two adjacent rows share all but their outer rows. The partition decides which rows are paired, so the
// operands keep their order, which selects among zeros of both signs and among NaNs.
PC_INLINE void reduce_row_pairs(pc_row_batch batch, int size, pc_row_reduction reduction) {
    for (int64_t next = 0; next < batch.row_count; next += 2) {
        const int64_t row = pc_min(next, batch.row_count - 2);
        const real *operands[PC_MAX_SHARED_ROWS + 1];
        PC_UNROLLED (i, size + 1)
            operands[i] = (const real *)batch.src[row + i];
        real *upper = (real *)batch.dst[row];
        real *lower = (real *)batch.dst[row + 1];
        prefetcher cursors = start_prefetcher(&batch, row, UNROLL);
        // From the second tile on, the loads are aligned.
        const int tile_size = UNROLL / 2 * PC_LANES;
        const int64_t misalignment = (uintptr_t)operands[1] % sizeof(vec) / sizeof(real);
        for (int64_t start = -misalignment; start < batch.length; start += tile_size) {
            const int64_t x = pc_max(0, pc_min(start, batch.length - tile_size));
            prefetch_tile(&cursors, UNROLL, sizeof(real));
            PC_UNROLLED (v, UNROLL / 2) {
                const int64_t index = x + v * PC_LANES;
                const vec shared = reduce_vector(operands + 1, size - 1, index, reduction);
                vstore(upper + index, combine(vload(operands[0] + index), shared, reduction));
                vstore(lower + index, combine(shared, vload(operands[size] + index), reduction));
            }
        }
    }
}

PC_INLINE void reduce_taps(const pc_row_pass *pass, const pc_row_batch *batch, pc_row_reduction reduction) {
    if (reduction != PC_ROW_SUM && pass->shares_rows && batch->row_count >= 2 &&
        batch->length >= UNROLL / 2 * PC_LANES) {
        PC_UNROLLED (i, PC_MAX_SHARED_ROWS - 2)
            if (pass->counts[PC_SINGLE_1] == i + 3)
                reduce_row_pairs(*batch, i + 3, reduction);
        return;
    }
    for (int64_t first = 0; first < pass->counts[PC_SINGLE_1];) {
        const bool accumulates = first > 0;
        const int count = pc_min(MAX_OPERANDS, pass->counts[PC_SINGLE_1] - first + accumulates);
        PC_UNROLLED (i, MAX_OPERANDS)
            if (count == i + 1)
                reduce_operands(pass->terms + first, pass->row_step, *batch, accumulates, i + 1, reduction);
        first += count - accumulates;
    }
}

void pc_reduce_taps(pc_row_reduction reduction, const pc_row_pass *pass, const pc_row_batch *batch) {
    PC_ASSERT(batch->length >= PC_LANES && (PC_HAS_ARITHMETIC || reduction != PC_ROW_SUM));
    if (reduction == PC_ROW_MAXIMUM)
        reduce_taps(pass, batch, PC_ROW_MAXIMUM);
    else if (reduction == PC_ROW_MINIMUM)
        reduce_taps(pass, batch, PC_ROW_MINIMUM);
    else if (PC_HAS_ARITHMETIC)
        reduce_taps(pass, batch, PC_ROW_SUM);
}

// `count` vectors from the value `x` on. With `deferred`, it stores there instead: each step's result, then the carry.
PC_INLINE void scan_tile(const pc_scan *scan, int64_t x, int count, vec *deferred, pc_row_reduction reduction) {
    const int step_count = scan->step_count;
    real *carry_row = (real *)scan->carry + x;
    vec carries[UNROLL];
    PC_UNROLLED (v, count)
        carries[v] = scan->identity ? (vec){0} + *(const real *)scan->identity : vload(carry_row + v * PC_LANES);
#pragma GCC unroll 1
    for (int i = 0; i < step_count; i++) {
        const pc_scan_step step = scan->steps[i];
        real *dst = deferred ? (real *)&deferred[i] : (real *)step.dst + x;
        vec results[UNROLL];
        PC_UNROLLED (v, count) {
            carries[v] = combine(carries[v], vload((const real *)step.src + x + v * PC_LANES), reduction);
            results[v] = carries[v];
        }
        if (step.suffix)
            PC_UNROLLED (v, count)
                results[v] = combine(vload((const real *)step.suffix + x + v * PC_LANES), results[v], reduction);
        PC_UNROLLED (v, count)
            vstore(dst + v * PC_LANES, results[v]);
    }
    PC_UNROLLED (v, count)
        vstore(deferred ? (real *)&deferred[step_count] : carry_row + v * PC_LANES, carries[v]);
}

PC_INLINE void scan_rows(const pc_scan *scan, pc_row_reduction reduction) {
    // The last vector may overlap the one before, whose stores may replace its operands.
    const int64_t last = scan->length - PC_LANES;
    vec last_results[PC_MAX_SCAN_STEPS + 1];
    scan_tile(scan, last, 1, last_results, reduction);
    int64_t x = 0;
    for (; x + (UNROLL - 1) * PC_LANES < last; x += UNROLL * PC_LANES)
        scan_tile(scan, x, UNROLL, NULL, reduction);
#pragma GCC unroll 1
    for (; x < last; x += PC_LANES)
        scan_tile(scan, x, 1, NULL, reduction);
#pragma GCC unroll 1
    for (int i = 0; i < scan->step_count; i++)
        vstore((real *)scan->steps[i].dst + last, last_results[i]);
    vstore((real *)scan->carry + last, last_results[scan->step_count]);
}

void pc_scan_rows(pc_row_reduction reduction, const pc_scan *scan) {
    if (reduction == PC_ROW_MAXIMUM)
        scan_rows(scan, PC_ROW_MAXIMUM);
    else if (reduction == PC_ROW_MINIMUM)
        scan_rows(scan, PC_ROW_MINIMUM);
    else if (PC_HAS_ARITHMETIC)
        scan_rows(scan, PC_ROW_SUM);
}
