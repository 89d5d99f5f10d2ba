// The general pooling kernels: sum, max and argmax along one axis, for windows of any size.
#include "kernels/reduce.h"

#include "kernels/view.h"
#include "runtime/trace.h"
#include "simd/vector.h"

enum {
    UNROLL = 4,                                  // independent accumulators
    MAX_UNROLL = PC_ACCUMULATORS >= 16 ? 16 : 8, // the same, for one window without indices
    MIN_ALIGNED_ROW = 16 * PC_LANES,
    MAX_SHORT_RUN = 4 * PC_LANES,
    MAX_PLAIN_RUN = 2 * PC_SUM_BLOCK * PC_LANES,
};
static const real_index NO_INDEX = (real_index)1 << (PC_BITS - 2);

// Only argmax uses `index`.
typedef struct {
    vec value;
    ivec index;
} accumulator;

PC_INLINE accumulator get_identity(pc_reduce_kind kind) {
    return (accumulator){.value = vsplat(kind == PC_REDUCE_SUM ? 0 : -INFINITY), .index = isplat(NO_INDEX)};
}

PC_INLINE accumulator select_lanes(ivec mask, accumulator if_set, accumulator if_clear) {
    return (accumulator){.value = vselect(mask, if_set.value, if_clear.value),
                         .index = (ivec)vselect(mask, (vec)if_set.index, (vec)if_clear.index)};
}

PC_INLINE accumulator combine_pair(accumulator a, accumulator b, pc_reduce_kind kind) {
    if (kind == PC_REDUCE_SUM)
        return (accumulator){.value = a.value + b.value, .index = a.index};
    if (kind == PC_REDUCE_MAX)
        return (accumulator){.value = vmax_nan(a.value, b.value), .index = a.index};
    const ivec b_is_first = b.index < a.index;
    const ivec select_b = (b.value > a.value) | ((b.value == a.value) & b_is_first) |
                          ((b.value != b.value) & ((a.value == a.value) | ~b_is_first));
    return select_lanes(select_b, b, a);
}

// Argmax where b.index > a.index in every lane.
PC_INLINE accumulator combine_ordered_pair(accumulator a, accumulator b) {
    return select_lanes((b.value > a.value) | (b.value != b.value), b, a);
}

PC_INLINE accumulator load_accumulator(const real *src, ptrdiff_t index_offset, int lanes, pc_reduce_kind kind) {
    const bool has_indices = kind == PC_REDUCE_ARGMAX && index_offset;
    return (accumulator){.value = vload_partial(src, lanes),
                         .index = has_indices ? (ivec)vload_partial(src + index_offset, lanes) : isplat(0)};
}

PC_INLINE void store_result(const pc_reduction *reduction, real *dst, accumulator result, vec scale, int lanes,
                            pc_reduce_kind kind) {
    if (kind == PC_REDUCE_SUM)
        result.value = reduction->windows->divides ? result.value / scale : result.value * scale;
    else if (reduction->accumulate)
        result = combine_pair(load_accumulator(dst, reduction->dst_index_offset, lanes, kind), result, kind);
    vstore_partial(dst, result.value, lanes);
    if (kind == PC_REDUCE_ARGMAX)
        vstore_partial(dst + reduction->dst_index_offset, (vec)result.index, lanes);
}

// Contiguous vectors across the other axes, at position 0 of the reduced axis.
typedef struct {
    real *dst;
    const real *src;
    int vector_count;
    int last_lanes;
} register_tile;

PC_INLINE register_tile make_tile(real *dst, const real *src, int vector_count, int last_lanes) {
    return (register_tile){.dst = dst, .src = src, .vector_count = vector_count, .last_lanes = last_lanes};
}

PC_INLINE int count_lanes(register_tile tile, int vector) {
    return vector == tile.vector_count - 1 ? tile.last_lanes : PC_LANES;
}

PC_INLINE void reduce_window(const pc_reduction *reduction, const pc_window_table *windows, int64_t i,
                             register_tile tile, pc_reduce_kind kind) {
    const real_index count = windows->count[i];
    real_index index = reduction->index_origin + windows->first[i] * reduction->index_stride;
    const real *src = tile.src + windows->first[i] * reduction->src_stride;
    accumulator results[MAX_UNROLL];
    PC_UNROLLED (v, tile.vector_count) {
        results[v] = count
                         ? load_accumulator(src + v * PC_LANES, reduction->src_index_offset, count_lanes(tile, v), kind)
                         : get_identity(kind);
        if (kind == PC_REDUCE_ARGMAX && count)
            results[v].index += index;
    }
    for (real_index tap = 1; tap < count; tap++) {
        src += windows->step * reduction->src_stride;
        index += windows->step * reduction->index_stride;
        PC_UNROLLED (v, tile.vector_count) {
            accumulator next =
                load_accumulator(src + v * PC_LANES, reduction->src_index_offset, count_lanes(tile, v), kind);
            next.index += index;
            results[v] = kind == PC_REDUCE_ARGMAX && !reduction->src_index_offset
                             ? combine_ordered_pair(results[v], next)
                             : combine_pair(results[v], next, kind);
        }
    }
    PC_UNROLLED (v, tile.vector_count)
        store_result(reduction, tile.dst + i * reduction->dst_stride + v * PC_LANES, results[v],
                     vsplat(windows->scale[i]), count_lanes(tile, v), kind);
}

// Whether the PC_WINDOW_GROUP windows from `i` on have a non-empty intersection.
PC_INLINE bool is_overlapping_group(const pc_window_table *windows, int64_t i) {
    const int64_t last = i + PC_WINDOW_GROUP - 1;
    if (windows->step != 1 || last >= windows->window_count ||
        windows->first[last] >= windows->first[i] + windows->count[i])
        return false;
    for (; i <= last; i++)
        if (!windows->count[i])
            return false;
    return true;
}

// Combines the positions [start, end) into `results`: as left operands in descending order if `prepend`.
PC_INLINE void accumulate_range(accumulator *results, const pc_reduction *reduction, register_tile tile,
                                real_index start, real_index end, bool prepend, pc_reduce_kind kind) {
    for (real_index i = 0; i < end - start; i++) {
        const real *src = tile.src + (prepend ? end - 1 - i : start + i) * reduction->src_stride;
        PC_UNROLLED (v, tile.vector_count) {
            const accumulator next = load_accumulator(src + v * PC_LANES, 0, count_lanes(tile, v), kind);
            results[v] = prepend ? combine_pair(next, results[v], kind) : combine_pair(results[v], next, kind);
        }
    }
}

// Reduces the group's intersection once. Each window is then a suffix scan that ends with the intersection (its head),
// combined with a prefix scan of the positions after it (its tail), as in the van Herk/Gil-Werman algorithm.
PC_INLINE void reduce_overlapping_group(const pc_reduction *reduction, const pc_window_table *windows, int64_t i,
                                        register_tile tile, pc_reduce_kind kind) {
    enum { LAST = PC_WINDOW_GROUP - 1 };
    const real_index *first = windows->first + i;
    const real_index *count = windows->count + i;
    accumulator heads[PC_WINDOW_GROUP][UNROLL];
    accumulator tails[UNROLL];
    PC_UNROLLED (v, tile.vector_count) {
        tails[v] = get_identity(kind);
        heads[LAST][v] = tails[v];
    }
    accumulate_range(heads[LAST], reduction, tile, first[LAST], first[0] + count[0], false, kind);
    PC_UNROLLED (step, LAST) {
        const int j = LAST - 1 - step;
        PC_UNROLLED (v, tile.vector_count)
            heads[j][v] = heads[j + 1][v];
        accumulate_range(heads[j], reduction, tile, first[j], first[j + 1], true, kind);
    }
    PC_UNROLLED (j, PC_WINDOW_GROUP) {
        if (j)
            accumulate_range(tails, reduction, tile, first[j - 1] + count[j - 1], first[j] + count[j], false, kind);
        PC_UNROLLED (v, tile.vector_count)
            store_result(reduction, tile.dst + (i + j) * reduction->dst_stride + v * PC_LANES,
                         j ? combine_pair(heads[j][v], tails[v], kind) : heads[j][v], vsplat(windows->scale[i + j]),
                         count_lanes(tile, v), kind);
    }
}

PC_INLINE void reduce_tile(const pc_reduction *reduction, const pc_window_table *windows, int64_t i, register_tile tile,
                           bool overlapping, pc_reduce_kind kind) {
    if (overlapping)
        reduce_overlapping_group(reduction, windows, i, tile, kind);
    else
        reduce_window(reduction, windows, i, tile, kind);
}

// A long sum is all loads, so it pays to align them with a first, partial vector.
PC_INLINE int count_unaligned_lanes(const real *src, int64_t length) {
    return length >= MIN_ALIGNED_ROW ? -(uintptr_t)src / sizeof(real) % PC_LANES : 0;
}

// Computes `length` contiguous outputs of window `i`, or of the overlapping group that starts there.
PC_INLINE void reduce_row(const pc_reduction *reduction, const pc_window_table *windows, int64_t i, real *dst,
                          const real *src, int64_t length, bool overlapping, pc_reduce_kind kind) {
    int64_t x = 0;
    if (kind == PC_REDUCE_SUM && !overlapping && windows->count[i] >= PC_SUM_BLOCK)
        x = count_unaligned_lanes(src, length);
    if (x)
        reduce_window(reduction, windows, i, make_tile(dst, src, 1, x), kind);
    // Wide tiles suit the hardware prefetchers.
    for (; !overlapping && kind != PC_REDUCE_ARGMAX && x + MAX_UNROLL * PC_LANES <= length; x += MAX_UNROLL * PC_LANES)
        reduce_window(reduction, windows, i, make_tile(dst + x, src + x, MAX_UNROLL, PC_LANES), kind);
    for (; x + UNROLL * PC_LANES <= length; x += UNROLL * PC_LANES)
        reduce_tile(reduction, windows, i, make_tile(dst + x, src + x, UNROLL, PC_LANES), overlapping, kind);
    const int tail_vectors = pc_count_vectors(length - x);
    const int last_lanes = length - x - (tail_vectors - 1) * PC_LANES;
    PC_UNROLLED (v, UNROLL)
        if (tail_vectors == v + 1)
            reduce_tile(reduction, windows, i, make_tile(dst + x, src + x, v + 1, last_lanes), overlapping, kind);
}

// A sum and its rounding error, as in Knuth's TwoSum.
typedef struct {
    vec sum, error;
} compensated_sum;

PC_INLINE void add_compensated(compensated_sum *total, vec term) {
    const vec sum = total->sum + term;
    const vec rounded_term = sum - total->sum;
    total->error += (total->sum - (sum - rounded_term)) + (term - rounded_term);
    total->sum = sum;
}

// The error is not finite after an infinity or an overflow.
PC_INLINE vec round_compensated(compensated_sum total) {
    return vselect(vabs(total.error) < (real)INFINITY, total.sum + total.error, total.sum);
}

// Sums each vector of `tile` over `count` terms that are `stride` apart. The error does not grow with `count`.
PC_INLINE void sum_compensated(vec *results, register_tile tile, int64_t count, ptrdiff_t stride) {
    compensated_sum totals[MAX_UNROLL];
    PC_UNROLLED (v, tile.vector_count)
        totals[v] = (compensated_sum){0};
    for (int64_t start = 0; start < count; start += PC_SUM_BLOCK) {
        const real *src = tile.src + start * stride;
        vec sums[MAX_UNROLL];
        PC_UNROLLED (v, tile.vector_count)
            sums[v] = vload_partial(src + v * PC_LANES, count_lanes(tile, v));
#pragma GCC unroll 1
        for (int64_t remaining = pc_min(PC_SUM_BLOCK, count - start) - 1; remaining; remaining--) {
            src += stride;
            PC_UNROLLED (v, tile.vector_count)
                sums[v] += vload_partial(src + v * PC_LANES, count_lanes(tile, v));
        }
        PC_UNROLLED (v, tile.vector_count)
            add_compensated(&totals[v], sums[v]);
    }
    PC_UNROLLED (v, tile.vector_count)
        results[v] = round_compensated(totals[v]);
}

PC_INLINE void sum_long_window(const pc_reduction *reduction, int64_t i, register_tile tile) {
    const pc_window_table *windows = reduction->windows;
    vec results[MAX_UNROLL];
    tile.src += windows->first[i] * reduction->src_stride;
    sum_compensated(results, tile, windows->count[i], windows->step * reduction->src_stride);
    PC_UNROLLED (v, tile.vector_count)
        store_result(reduction, tile.dst + i * reduction->dst_stride + v * PC_LANES, (accumulator){.value = results[v]},
                     vsplat(windows->scale[i]), count_lanes(tile, v), PC_REDUCE_SUM);
}

// reduce_row() for a window of more than `max_plain_count` terms.
__attribute__((noinline)) static void sum_long_row(const pc_reduction *reduction, int64_t i, real *dst, const real *src,
                                                   int64_t length) {
    int64_t x = count_unaligned_lanes(src, length);
    if (x)
        sum_long_window(reduction, i, make_tile(dst, src, 1, x));
    for (; x + MAX_UNROLL * PC_LANES <= length; x += MAX_UNROLL * PC_LANES)
        sum_long_window(reduction, i, make_tile(dst + x, src + x, MAX_UNROLL, PC_LANES));
    for (; x + UNROLL * PC_LANES <= length; x += UNROLL * PC_LANES)
        sum_long_window(reduction, i, make_tile(dst + x, src + x, UNROLL, PC_LANES));
    for (; x < length; x += PC_LANES)
        sum_long_window(reduction, i, make_tile(dst + x, src + x, 1, pc_min(PC_LANES, length - x)));
}

PC_INLINE void reduce_rows(const pc_reduction *original, pc_reduce_kind kind) {
    const pc_reduction reduction = *original; // a copy whose address does not escape, so that no store can alias it
    const pc_window_table windows = *reduction.windows;
    const bool contiguous = reduction.loops[0].dst_stride == 1 && reduction.loops[0].src_stride == 1;
    const int64_t length = contiguous ? reduction.loops[0].count : 1;
    PC_FOR_OUTER_LOOPS (reduction.loops, contiguous, dst_offset, src_offset)
        for (int64_t i = 0; i < windows.window_count;)
            if (kind != PC_REDUCE_ARGMAX && i % PC_WINDOW_GROUP == 0 && is_overlapping_group(&windows, i)) {
                reduce_row(&reduction, &windows, i, reduction.dst + dst_offset, reduction.src + src_offset, length,
                           true, kind);
                i += PC_WINDOW_GROUP;
            } else if (kind == PC_REDUCE_SUM && windows.count[i] > reduction.max_plain_count) {
                sum_long_row(original, i++, reduction.dst + dst_offset, reduction.src + src_offset, length);
            } else {
                reduce_row(&reduction, &windows, i++, reduction.dst + dst_offset, reduction.src + src_offset, length,
                           false, kind);
            }
}

// Computes one output vector in each of `row_count` rows. Loads each pair of source vectors once, and permutes it for
// each tap.
PC_INLINE void reduce_window_vector(const pc_reduction *reduction, const pc_window_table *windows,
                                    pc_window_vector vector, real *dst, const real *src, int row_count, int pixel_step,
                                    pc_reduce_kind kind) {
    const int64_t i = vector.first_output;
    const ivec first = (ivec)vload(windows->first + i);
    const ivec count = (ivec)vload(windows->count + i);
    const real_index step = windows->step;
    real_index first_tap = 0;
    accumulator results[UNROLL];
    PC_UNROLLED (r, row_count)
        results[r] = get_identity(kind);
    for (real_index base = vector.src_start; base < vector.src_end; base += 2 * PC_LANES) {
        const int64_t remaining = vector.src_end - base;
        accumulator low[UNROLL], high[UNROLL];
        PC_UNROLLED (r, row_count) {
            const real *src_row = src + r * reduction->loops[0].src_stride + base;
            low[r] = load_accumulator(src_row, reduction->src_index_offset, pc_min(remaining, PC_LANES), kind);
            high[r] = remaining > PC_LANES ? load_accumulator(src_row + PC_LANES, reduction->src_index_offset,
                                                              pc_min(remaining - PC_LANES, PC_LANES), kind)
                                           : low[r];
        }
        while (vector.max_first + first_tap * step < base)
            first_tap++;
        for (real_index tap = first_tap; tap < vector.max_count && vector.src_start + tap * step < base + 2 * PC_LANES;
             tap++) {
            const ivec permutation = (first + (tap * step - base)) | (count <= tap); // -1 past a window's end
            ivec index = isplat(reduction->index_origin + tap * pixel_step);
            if (kind == PC_REDUCE_ARGMAX)
                index += (ivec)vload(windows->first_pixel + i);
            PC_UNROLLED (r, row_count) {
                accumulator next = get_identity(kind);
                next.value = vpermute_or(next.value, low[r].value, high[r].value, permutation);
                if (kind == PC_REDUCE_ARGMAX)
                    next.index =
                        (ivec)vpermute_or((vec)next.index, (vec)(low[r].index), (vec)high[r].index, permutation) +
                        index;
                results[r] = combine_pair(results[r], next, kind);
            }
        }
    }
    PC_UNROLLED (r, row_count)
        store_result(reduction, dst + r * reduction->loops[0].dst_stride + i, results[r], vload(windows->scale + i),
                     vector.lanes, kind);
}

PC_INLINE void reduce_lanes(pc_reduction reduction, int pixel_size, pc_reduce_kind kind) {
    const pc_window_table windows = *reduction.windows;
    const pc_loop rows = reduction.loops[0];
    const int pixel_step = windows.step / pixel_size;
    PC_FOR_OUTER_LOOPS (reduction.loops, 1, dst_offset, src_offset)
        for (int64_t row = 0; row < rows.count; row += rows.count - row >= UNROLL ? UNROLL : 1)
            for (int64_t i = 0; i < windows.vector_count; i++) {
                real *dst = reduction.dst + dst_offset + row * rows.dst_stride;
                const real *src = reduction.src + src_offset + row * rows.src_stride;
                if (rows.count - row >= UNROLL)
                    reduce_window_vector(&reduction, &windows, windows.vectors[i], dst, src, UNROLL, pixel_step, kind);
                else
                    reduce_window_vector(&reduction, &windows, windows.vectors[i], dst, src, 1, pixel_step, kind);
            }
}

// Reduces body + tail contiguous values to one vector. `body` is a multiple of PC_LANES, and tail <= PC_LANES.
PC_INLINE vec reduce_run(const real *src, int64_t body, int tail, pc_reduce_kind kind) {
    accumulator result = {
        .value = vselect(ilanes() < (real_index)tail, vload_partial(src + body, tail), get_identity(kind).value)};
    for (int64_t x = 0; x < body; x += PC_LANES)
        result = combine_pair(result, (accumulator){.value = vload(src + x)}, kind);
    return result.value;
}

// reduce_run() for a sum whose body exceeds MAX_PLAIN_RUN.
__attribute__((noinline)) static vec sum_long_run(const real *src, int64_t body, int tail) {
    enum { TILE_VALUES = UNROLL * PC_LANES };
    const int64_t tile_count = body / TILE_VALUES;
    vec sums[UNROLL];
    sum_compensated(sums, make_tile(NULL, src, UNROLL, PC_LANES), tile_count, TILE_VALUES);
    vec result = reduce_run(src + tile_count * TILE_VALUES, body % TILE_VALUES, tail, PC_REDUCE_SUM);
    PC_UNROLLED (v, UNROLL)
        result += sums[v];
    return result;
}

// reduce_run() for PC_LANES rows, which share one loop.
PC_INLINE void reduce_short_runs(vec *results, const real *src, ptrdiff_t row_stride, int64_t body, int tail,
                                 pc_reduce_kind kind) {
    const real *src_row = src + body;
    PC_UNROLLED (r, PC_LANES) {
        results[r] = reduce_run(src_row, 0, tail, kind);
        src_row += row_stride;
        PC_OPAQUE(src_row);
    }
    for (int64_t x = 0; x < body; x += PC_LANES) {
        src_row = src + x;
        PC_UNROLLED (r, PC_LANES) {
            results[r] =
                combine_pair((accumulator){.value = results[r]}, (accumulator){.value = vload(src_row)}, kind).value;
            src_row += row_stride;
            PC_OPAQUE(src_row);
        }
    }
}

PC_INLINE void sum_long_runs(vec *results, const real *src, ptrdiff_t row_stride, int row_count, int64_t body,
                             int tail) {
    PC_UNROLLED (r, PC_LANES)
        results[r] = r < row_count ? sum_long_run(src + r * row_stride, body, tail) : vsplat(0);
}

// Takes PC_LANES rows at a time, so that they share the horizontal reduction.
PC_INLINE void reduce_runs(pc_reduction reduction, pc_reduce_kind kind) {
    const pc_window_table windows = *reduction.windows;
    const pc_loop rows = reduction.loops[0];
    PC_FOR_OUTER_LOOPS (reduction.loops, 1, dst_offset, src_offset)
        for (int64_t row = 0; row < rows.count; row += PC_LANES)
            for (int64_t i = 0; i < windows.window_count; i++) {
                const int64_t body = pc_max(0, windows.count[i] - 1) / PC_LANES * PC_LANES;
                const int64_t tail = windows.count[i] - body;
                const int row_count = pc_min(PC_LANES, rows.count - row);
                const real *src = reduction.src + src_offset + row * rows.src_stride + windows.first[i];
                vec partial[PC_LANES];
                if (row_count == PC_LANES && body <= MAX_SHORT_RUN)
                    reduce_short_runs(partial, src, rows.src_stride, body, tail, kind);
                else if (kind == PC_REDUCE_SUM && body > MAX_PLAIN_RUN)
                    sum_long_runs(partial, src, rows.src_stride, row_count, body, tail);
                else
                    PC_UNROLLED (r, PC_LANES)
                        partial[r] = r < row_count ? reduce_run(src + r * rows.src_stride, body, tail, kind)
                                                   : get_identity(kind).value;
                const vec results = vreduce_rows(partial, kind == PC_REDUCE_SUM);
                const vec scale = vsplat(windows.scale[i]);
                real *dst = reduction.dst + dst_offset + row * rows.dst_stride + i * reduction.dst_stride;
                if (rows.dst_stride == 1)
                    store_result(&reduction, dst, (accumulator){.value = results}, scale, row_count, kind);
                else
                    for (int r = 0; r < row_count; r++)
                        store_result(&reduction, dst + r * rows.dst_stride, (accumulator){.value = vsplat(results[r])},
                                     scale, 1, kind);
            }
}

static void reduce_runs_argmax(const pc_reduction *reduction) {
    const pc_reduce_kind kind = PC_REDUCE_ARGMAX;
    const pc_window_table *windows = reduction->windows;
    PC_FOR_OUTER_LOOPS (reduction->loops, 0, dst_offset, src_offset)
        for (int64_t i = 0; i < windows->window_count; i++) {
            accumulator result = get_identity(kind);
            const real_index end = windows->first[i] + windows->count[i];
            for (real_index x = windows->first[i]; x < end; x += PC_LANES) {
                accumulator next = load_accumulator(reduction->src + src_offset + x, reduction->src_index_offset,
                                                    pc_min(PC_LANES, end - x), kind);
                const ivec positions = ilanes() + x;
                next.index = next.index + positions + reduction->index_origin;
                result = combine_pair(result, select_lanes(positions < end, next, get_identity(kind)), kind);
            }
            PC_UNROLLED (bit, PC_LANE_BITS) {
                const accumulator shuffled = {
                    .value = vmerge_blocks(result.value, result.value, 1 << bit, 1),
                    .index = (ivec)vmerge_blocks((vec)result.index, (vec)result.index, 1 << bit, 1),
                };
                result = combine_pair(result, shuffled, kind);
            }
            store_result(reduction, reduction->dst + dst_offset + i * reduction->dst_stride, result, vsplat(1), 1,
                         kind);
        }
}

void pc_reduce_rows(const pc_reduction *reduction) {
    if (reduction->kind != PC_REDUCE_ARGMAX && is_overlapping_group(reduction->windows, 0))
        pc_trace("pool.overlapping_windows");
    switch (reduction->kind) { // not PC_UNROLLED: the body exceeds Clang's unrolling limit
    case PC_REDUCE_SUM:
        reduce_rows(reduction, PC_REDUCE_SUM);
        break;
    case PC_REDUCE_MAX:
        reduce_rows(reduction, PC_REDUCE_MAX);
        break;
    case PC_REDUCE_ARGMAX:
        reduce_rows(reduction, PC_REDUCE_ARGMAX);
        break;
    }
}

void pc_reduce_lanes(const pc_reduction *reduction, int pixel_size) {
    PC_UNROLLED (kind, 3)
        if ((int)reduction->kind == kind)
            reduce_lanes(*reduction, pixel_size, kind);
}

void pc_reduce_runs(const pc_reduction *reduction) {
    if (reduction->kind == PC_REDUCE_ARGMAX)
        reduce_runs_argmax(reduction);
    PC_UNROLLED (kind, 2)
        if ((int)reduction->kind == kind)
            reduce_runs(*reduction, kind);
}
