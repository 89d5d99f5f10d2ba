// Sum and max pooling of small windows. The height and the width are fused, so no intermediate result is stored.
#include "kernels/reduce.h"
#include "kernels/reduce_vector.h"
#include "kernels/view.h"

enum { TAPS_IN_REGISTERS = 3, MAX_TAPS = 32, STRIP_BYTES = 8 << 10 };
enum { TILE_ROWS = PC_ACCUMULATORS >= 16 ? 4 : 2, MAX_SRC_ROWS = 3 * TILE_ROWS };

// Compile-time parameters.
typedef struct {
    bool is_sum;        // else max
    int kernel, stride; // vertical
} kernel_variant;

// Consecutive output rows, which are computed one column of vectors at a time.
typedef struct {
    real *dst;
    const real *src; // source row 0
    int64_t first_src_row;
    int64_t row_count;
    const real *scales;
    uintptr_t prefetch_address;
} row_strip;

// The lane of a pair of source vectors that each output reads for `tap`. Past the end of a window, max repeats the last
// tap, and sum gets -1, which selects zero.
PC_INLINE ivec get_permutation(const pc_window_table *windows, pc_window_vector vector, real_index tap,
                               kernel_variant variant) {
    const ivec count = (ivec)vload(windows->count + vector.first_output);
    const ivec past_end = count <= tap;
    const ivec taps = variant.is_sum ? isplat(tap) : (ivec)vselect(past_end, (vec)(count - 1), (vec)isplat(tap));
    const ivec lanes =
        (ivec)vload(windows->first + vector.first_output) - vector.src_start + taps * (real_index)windows->step;
    return variant.is_sum ? lanes | past_end : lanes;
}

PC_INLINE vec permute_pair(const vec *pair, int vector_count, ivec permutation, kernel_variant variant) {
    return variant.is_sum ? vpermute_or(vsplat(0), pair[0], pair[vector_count - 1], permutation)
                          : vpermute(pair[0], pair[vector_count - 1], permutation);
}

// Loads `length` values, or the identity for a row in the padding.
PC_INLINE void load_row(vec *pair, uintptr_t src, bool in_bounds, int length, int vector_count,
                        kernel_variant variant) {
    PC_UNROLLED (i, vector_count) {
        const int lanes = i == vector_count - 1 ? length - i * PC_LANES : PC_LANES;
        pair[i] = __builtin_expect(in_bounds, 1) ? vload_partial((const real *)src + i * PC_LANES, lanes)
                                                 : get_identity(variant.is_sum);
    }
}

// Computes one output vector in each row of the strip. Source rows that the next window shares stay in registers.
PC_INLINE void reduce_strip_column(row_strip *strip, const pc_window_table *windows, pc_window_vector vector,
                                   const pc_vertical_reduction *vertical, int vector_count, kernel_variant variant) {
    ivec permutations[TAPS_IN_REGISTERS];
    ivec spilled_permutations[MAX_TAPS];
    PC_UNROLLED (tap, TAPS_IN_REGISTERS)
        permutations[tap] = get_permutation(windows, vector, tap, variant);
    for (int tap = TAPS_IN_REGISTERS; tap < vector.max_count; tap++)
        spilled_permutations[tap] = get_permutation(windows, vector, tap, variant);
    const int length = vector.src_end - vector.src_start;
    const int shared_rows = variant.kernel - variant.stride;
    // Where partial stores are slow, store a full vector: the next column overwrites the excess lanes.
    const int store_lanes =
        !PC_HAS_FAST_PERMUTE && vector.first_output + PC_LANES <= windows->window_count ? PC_LANES : vector.lanes;
    const vec scale = vload(windows->scale + vector.first_output);
    const ptrdiff_t src_row_bytes = vertical->rows.src_stride * (ptrdiff_t)sizeof(real);
    const ptrdiff_t dst_row_stride = vertical->rows.dst_stride;
    const uint64_t src_row_count = vertical->src_row_count;
    uint64_t row = strip->first_src_row; // unsigned, so that one comparison checks both bounds
    uintptr_t src = (uintptr_t)(strip->src + vector.src_start) + strip->first_src_row * src_row_bytes;
    uintptr_t prefetch_address = strip->prefetch_address;
    real *dst = strip->dst + vector.first_output;
    const real *scales = strip->scales;

    vec window[3][2];
    PC_UNROLLED (k, shared_rows) {
        load_row(window[k], src, row++ < src_row_count, length, vector_count, variant);
        src += src_row_bytes;
    }
    for (int64_t remaining = strip->row_count; remaining; remaining--) {
        PC_UNROLLED (k, variant.stride) {
            load_row(window[shared_rows + k], src, row++ < src_row_count, length, vector_count, variant);
            src += src_row_bytes;
        }
        // Hardware prefetchers miss this access pattern. Each iteration prefetches as many bytes as it loads, in
        // address order, from the source of later strips.
        const int loaded_bytes = vector_count * variant.stride * PC_VECTOR_BYTES;
        const int line_count = pc_ceil_div(loaded_bytes, PC_CACHE_LINE);
        PC_UNROLLED (i, line_count)
            __builtin_prefetch((const void *)(prefetch_address + i * PC_CACHE_LINE));
        prefetch_address += loaded_bytes;
        __builtin_prefetch(dst + 4 * PC_LINE_VALUES, 1);

        vec pair[2];
        PC_UNROLLED (i, vector_count) {
            pair[i] = window[0][i];
            PC_UNROLLED (k, variant.kernel - 1)
                pair[i] = combine_pair(pair[i], window[k + 1][i], variant.is_sum);
            PC_UNROLLED (k, shared_rows)
                window[k][i] = window[k + variant.stride][i];
        }
        vec result = combine_pair(permute_pair(pair, vector_count, permutations[0], variant),
                                  permute_pair(pair, vector_count, permutations[1], variant), variant.is_sum);
        if (vector.max_count > 2) {
            result = combine_pair(result, permute_pair(pair, vector_count, permutations[2], variant), variant.is_sum);
            for (int tap = TAPS_IN_REGISTERS; tap < vector.max_count; tap++)
                result = combine_pair(result, permute_pair(pair, vector_count, spilled_permutations[tap], variant),
                                      variant.is_sum);
        }
        if (variant.is_sum)
            result = scale_sum(result, variant.kernel > 1, scales, strip->row_count - remaining, scale);
        vstore_partial(dst, result, store_lanes);
        dst += dst_row_stride;
    }
    strip->prefetch_address = prefetch_address;
}

PC_INLINE void reduce_along_width(const pc_reduction *reduction, const pc_vertical_reduction *vertical,
                                  kernel_variant variant) {
    const pc_window_table windows = *reduction->windows;
    const pc_loop rows = vertical->rows;
    const int64_t step_bytes = pc_max(1, pc_abs(rows.src_stride)) * variant.stride * sizeof(real);
    const int64_t height = pc_split_evenly(rows.count, pc_max(4, STRIP_BYTES / step_bytes));
    PC_FOR_OUTER_LOOPS (reduction->loops, 0, dst_offset, src_offset)
        for (int64_t row = 0; row < rows.count; row += height) {
            row_strip strip = {
                .dst = reduction->dst + dst_offset + row * rows.dst_stride,
                .src = reduction->src + src_offset,
                .first_src_row = vertical->first_row + row * variant.stride,
                .row_count = pc_min(height, rows.count - row),
                .scales = variant.kernel > 1 ? vertical->scales + row : NULL,
            };
            strip.prefetch_address = (uintptr_t)strip.src + strip.first_src_row * rows.src_stride * sizeof(real) +
                                     pc_max(height * step_bytes, 4096);
            for (int64_t i = 0; i < windows.vector_count; i++) {
                const pc_window_vector vector = windows.vectors[i];
                if (vector.src_end - vector.src_start <= PC_LANES)
                    reduce_strip_column(&strip, &windows, vector, vertical, 1, variant);
                else
                    reduce_strip_column(&strip, &windows, vector, vertical, 2, variant);
            }
        }
}

// TILE_ROWS output rows, and the source rows that they read.
typedef struct {
    ptrdiff_t src_offsets[MAX_SRC_ROWS]; // clamped to the source
    unsigned padding_mask;               // bit r is set if source row r is padding
    ptrdiff_t dst_row_stride;
    int64_t remaining_rows;
    const real *scales;
    uintptr_t dst_prefetch_distance;
} row_tile;

PC_INLINE int count_src_rows(kernel_variant variant) { return (TILE_ROWS - 1) * variant.stride + variant.kernel; }

// Computes one vector of channels in each row of the tile: first along the width, then along the height.
PC_INLINE void reduce_tile_column(const row_tile *tile, real *dst, const real *src, ptrdiff_t tap_stride,
                                  real_index tap_count, vec scale, int lanes, int store_lanes, kernel_variant variant) {
    vec partial[MAX_SRC_ROWS];
    PC_OPAQUE(src);
    PC_UNROLLED (r, count_src_rows(variant))
        partial[r] = vload_partial(src + tile->src_offsets[r], lanes);
    while (--tap_count) {
        src += tap_stride;
        PC_UNROLLED (r, count_src_rows(variant))
            partial[r] = combine_pair(partial[r], vload_partial(src + tile->src_offsets[r], lanes), variant.is_sum);
    }
    if (variant.is_sum && variant.kernel > 1 &&
        tile->padding_mask) // max is idempotent, so clamped rows do not change it
        PC_UNROLLED (r, count_src_rows(variant))
            if (tile->padding_mask >> r & 1)
                partial[r] = vsplat(0);
    PC_UNROLLED (r, TILE_ROWS) {
        if (r && __builtin_expect(r >= tile->remaining_rows, 0))
            break;
        // Max alternates the association, so that at stride 1 adjacent outputs have a common subexpression.
        const vec *rows = partial + r * variant.stride;
        vec result = variant.kernel == 1   ? rows[0]
                     : variant.kernel == 2 ? combine_pair(rows[0], rows[1], variant.is_sum)
                     : variant.is_sum || r % 2
                         ? combine_pair(combine_pair(rows[0], rows[1], variant.is_sum), rows[2], variant.is_sum)
                         : combine_pair(rows[0], combine_pair(rows[1], rows[2], variant.is_sum), variant.is_sum);
        if (variant.is_sum)
            result = scale_sum(result, variant.kernel > 1, tile->scales, r, scale);
        __builtin_prefetch((const void *)((uintptr_t)dst + tile->dst_prefetch_distance), 1);
        vstore_partial(dst, result, store_lanes);
        dst += tile->dst_row_stride;
        PC_OPAQUE(dst);
    }
}

PC_INLINE void reduce_across_channels(const pc_reduction *reduction, const pc_vertical_reduction *vertical,
                                      kernel_variant variant) {
    const pc_window_table windows = *reduction->windows;
    const int64_t channel_count = vertical->channel_count;
    const int64_t last_row = vertical->src_row_count - 1;
    const ptrdiff_t dst_stride = reduction->dst_stride;
    const ptrdiff_t src_stride = reduction->src_stride;
    const ptrdiff_t tap_stride = windows.step * src_stride;
    const pc_loop rows = vertical->rows;
    // Aligning the loads misaligns the stores. It pays if every load would straddle cache lines or if each value is
    // loaded often.
    const bool aligns_loads = PC_VECTOR_BYTES == (int)PC_CACHE_LINE || (variant.kernel == 3 && variant.stride == 1);
    const int peeled_lanes =
        aligns_loads ? pc_count_lanes_to_align(reduction->src, channel_count, src_stride | rows.src_stride) : 0;
    row_tile tile = {.dst_row_stride = rows.dst_stride,
                     .dst_prefetch_distance = pc_abs(rows.dst_stride) <= 256
                                                  ? 2 * TILE_ROWS * rows.dst_stride * sizeof(real)
                                                  : 4 * PC_CACHE_LINE};
    PC_FOR_OUTER_LOOPS (reduction->loops, 0, dst_offset, src_offset) {
        int64_t src_row = vertical->first_row;
        for (int64_t row = 0; row < rows.count; row += TILE_ROWS) {
            tile.remaining_rows = rows.count - row;
            tile.scales = variant.kernel > 1 ? vertical->scales + row : NULL;
            tile.padding_mask = 0;
            PC_UNROLLED (r, count_src_rows(variant)) {
                const int64_t clamped_row = pc_max(0, pc_min(src_row + r, last_row));
                tile.src_offsets[r] = clamped_row * rows.src_stride;
                tile.padding_mask |= (clamped_row != src_row + r) << r;
            }
            for (int64_t i = 0; i < windows.window_count; i++) {
                real *dst = reduction->dst + dst_offset + row * rows.dst_stride + i * dst_stride;
                const real *src = reduction->src + src_offset + windows.first[i] * src_stride;
                const real_index tap_count = windows.count[i];
                const vec scale = vsplat(windows.scale[i]);
                int64_t c = peeled_lanes;
                if (peeled_lanes) // a whole vector, which overlaps the next
                    reduce_tile_column(&tile, dst, src, tap_stride, tap_count, scale, PC_LANES, PC_LANES, variant);
                for (; c + PC_LANES <= channel_count; c += PC_LANES)
                    reduce_tile_column(&tile, dst + c, src + c, tap_stride, tap_count, scale, PC_LANES, PC_LANES,
                                       variant);
                // Where partial stores are slow, store a full vector: the next pixel overwrites the excess lanes.
                const bool overflows = !PC_HAS_FAST_PERMUTE && dst_stride == channel_count &&
                                       i + 1 < windows.window_count && c + PC_LANES <= 2 * channel_count;
                if (c < channel_count)
                    reduce_tile_column(&tile, dst + c, src + c, tap_stride, tap_count, scale, channel_count - c,
                                       overflows ? PC_LANES : channel_count - c, variant);
            }
            src_row += TILE_ROWS * variant.stride;
        }
    }
}

typedef void reduce_kernel(const pc_reduction *reduction, const pc_vertical_reduction *vertical);

// X(kernel, stride) for each vertical window.
#define FOR_EACH_WINDOW(X) X(1, 1) X(2, 1) X(2, 2) X(3, 1) X(3, 2) X(3, 3)
#define DEFINE_KERNEL(op, sum, direction, k, s)                                                                        \
    static void op##_##direction##_##k##_##s(const pc_reduction *reduction, const pc_vertical_reduction *vertical) {   \
        reduce_##direction(reduction, vertical, (kernel_variant){.is_sum = sum, .kernel = k, .stride = s});            \
    }
#define DEFINE_KERNELS(k, s)                                                                                           \
    DEFINE_KERNEL(max, false, across_channels, k, s)                                                                   \
    DEFINE_KERNEL(max, false, along_width, k, s)                                                                       \
    DEFINE_KERNEL(sum, true, across_channels, k, s)                                                                    \
    DEFINE_KERNEL(sum, true, along_width, k, s)
#define TABLE_ENTRY(k, s)                                                                                              \
    [k][s] = {{max_across_channels_##k##_##s, max_along_width_##k##_##s},                                              \
              {sum_across_channels_##k##_##s, sum_along_width_##k##_##s}},

FOR_EACH_WINDOW(DEFINE_KERNELS)
// Indexed by [kernel][stride][is_sum][along_width].
static reduce_kernel *const kernels[4][4][2][2] = {FOR_EACH_WINDOW(TABLE_ENTRY)};

void pc_reduce_small(const pc_reduction *reduction, const pc_vertical_reduction *vertical) {
    kernels[vertical->kernel][vertical->stride][reduction->kind == PC_REDUCE_SUM][!vertical->channel_count](reduction,
                                                                                                            vertical);
}
