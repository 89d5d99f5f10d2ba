// Sum and max pooling along rows, for regular windows of stride 1 or 2. A column of vectors moves down the rows, and
// may reduce the height in registers too.
#include "kernels/reduce.h"
#include "kernels/reduce_vector.h"
#include "kernels/shifted_taps.h"

enum { STRIP_BYTES = 8 << 10, MIN_STRIP_ROWS = 4 };

// Compile-time parameters.
typedef struct {
    bool is_sum;        // else max
    int kernel, stride; // along the width; a kernel of 0 is known only at run time
    bool fuses_height;  // with the same window
} kernel_variant;

// Consecutive output rows of one column of vectors.
typedef struct {
    real *dst;
    uintptr_t src; // the first tap of the first window, which may lie in the padding
    int64_t row_count;
    ptrdiff_t dst_stride, src_bytes; // from one row to the next
    uint64_t src_row, src_row_count; // unsigned, so that one comparison checks both bounds
    const real *row_scales, *column_scales;
    ptrdiff_t column_scale_stride;
} row_strip;

// What a column of vectors loads from each row, and how many lanes it stores.
typedef struct {
    shifted_taps taps;
    int tap_count, lanes;
} column_loads;

PC_INLINE column_loads make_loads(const pyconv_window *window, kernel_variant variant) {
    return (column_loads){
        .taps = {.stride = variant.stride, .dilation = variant.kernel ? 1 : window->dilation},
        .tap_count = variant.kernel ? variant.kernel : window->kernel,
        .lanes = PC_LANES,
    };
}

PC_INLINE vec reduce_row(const column_loads *loads, uintptr_t row, kernel_variant variant) {
    const real padding = get_identity(variant.is_sum)[0];
    vec result = load_shifted_tap(loads->taps, row, 0, padding);
    for (int tap = 1; tap + 1 < loads->tap_count; tap += 2)
        result = combine_triple(load_shifted_tap(loads->taps, row, tap, padding),
                                load_shifted_tap(loads->taps, row, tap + 1, padding), result, variant.is_sum);
    if (loads->tap_count % 2)
        return result;
    return combine_pair(load_shifted_tap(loads->taps, row, loads->tap_count - 1, padding), result, variant.is_sum);
}

PC_INLINE vec reduce_next_row(row_strip *strip, const column_loads *loads, kernel_variant variant) {
    const bool exists = !variant.fuses_height || __builtin_expect(strip->src_row++ < strip->src_row_count, 1);
    const vec result = exists ? reduce_row(loads, strip->src, variant) : get_identity(variant.is_sum);
    strip->src += strip->src_bytes;
    return result;
}

// Returns the next address to prefetch.
PC_INLINE uintptr_t reduce_column(row_strip strip, const column_loads *loads, uintptr_t prefetch,
                                  kernel_variant variant) {
    const int new_rows = variant.fuses_height ? variant.stride : 1;
    const int shared_rows = variant.fuses_height ? variant.kernel - variant.stride : 0;
    vec rows[3];
    PC_UNROLLED (k, shared_rows)
        rows[k] = reduce_next_row(&strip, loads, variant);
    for (int64_t y = 0; y < strip.row_count; y++) {
        PC_UNROLLED (k, new_rows)
            rows[shared_rows + k] = reduce_next_row(&strip, loads, variant);
        // Hardware prefetchers miss this access pattern, so each row prefetches as much as it adds, in address order.
        PC_UNROLLED (line, pc_ceil_div(new_rows * variant.stride * PC_VECTOR_BYTES, PC_CACHE_LINE))
            __builtin_prefetch((const void *)(prefetch + line * PC_CACHE_LINE));
        prefetch += new_rows * variant.stride * PC_VECTOR_BYTES;
        __builtin_prefetch(strip.dst + 4 * PC_LINE_VALUES, 1);

        vec result = !variant.fuses_height ? rows[0]
                     : variant.kernel == 2 ? combine_pair(rows[0], rows[1], variant.is_sum)
                                           : combine_triple(rows[0], rows[1], rows[2], variant.is_sum);
        PC_UNROLLED (k, shared_rows)
            rows[k] = rows[k + new_rows];
        if (variant.stride == 2)
            result = vorder_unzipped(result);
        if (variant.is_sum)
            result = scale_sum(result, variant.fuses_height, strip.row_scales, y,
                               vload(strip.column_scales + y * (variant.fuses_height ? 0 : strip.column_scale_stride)));
        vstore_partial(strip.dst, result, loads->lanes);
        strip.dst += strip.dst_stride;
    }
    return prefetch;
}

// Computes the outputs from `x` on, in each row of a strip that starts at output 0.
PC_INLINE uintptr_t reduce_column_at(row_strip strip, const pc_shifted_windows *windows, int64_t x, int64_t width,
                                     uintptr_t prefetch, kernel_variant variant) {
    column_loads loads = make_loads(&windows->window, variant);
    const int64_t first = pc_get_window_start(&windows->window, x);
    strip.src += first * sizeof(real);
    strip.dst += x;
    if (variant.is_sum)
        strip.column_scales += x;
    if (first >= 0 && first + get_shifted_span(loads.taps, loads.tap_count) <= windows->src_width && width >= PC_LANES)
        return reduce_column(strip, &loads, prefetch, variant);
    ivec masks[PC_MAX_SHIFTED_TAPS];
    make_shifted_masks(masks, loads.taps, loads.tap_count, first, windows->src_width);
    loads.taps.masks = masks;
    loads.taps.is_masked = true;
    loads.lanes = pc_min(PC_LANES, width);
    return reduce_column(strip, &loads, prefetch, variant);
}

// A long row with no vertical window: its interior vectors take the place of a column's rows.
PC_INLINE int64_t reduce_interior(row_strip strip, const pc_shifted_windows *windows, int64_t x, int64_t width,
                                  kernel_variant variant) {
    const int64_t first = pc_get_window_start(&windows->window, x);
    const column_loads loads = make_loads(&windows->window, variant);
    const int64_t vector_span = get_shifted_span(loads.taps, loads.tap_count);
    if (first < 0 || first + vector_span > windows->src_width || x + PC_LANES > width)
        return 0;
    strip.row_count =
        pc_min((width - x) / PC_LANES, (windows->src_width - first - vector_span) / (variant.stride * PC_LANES) + 1);
    strip.dst_stride = PC_LANES;
    strip.src_bytes = variant.stride * PC_VECTOR_BYTES;
    strip.column_scale_stride = PC_LANES;
    strip.src += first * sizeof(real);
    strip.dst += x;
    if (variant.is_sum)
        strip.column_scales += x;
    reduce_column(strip, &loads, strip.src + STRIP_BYTES / 4, variant);
    return strip.row_count * PC_LANES;
}

PC_INLINE void reduce_planes(const pc_reduction *reduction, const pc_vertical_reduction *vertical,
                             const pc_shifted_windows *windows, kernel_variant variant) {
    const pc_loop rows = vertical->rows;
    const int64_t width = windows->window_count;
    const int vertical_stride = variant.fuses_height ? variant.stride : 1;
    const ptrdiff_t src_bytes = rows.src_stride * (ptrdiff_t)sizeof(real);
    const int64_t step_bytes = pc_max(1, pc_abs(src_bytes)) * vertical_stride;
    const bool runs_along_rows = !variant.fuses_height && width >= PC_MIN_LONG_ROW;
    const int64_t height =
        runs_along_rows ? 1 : pc_split_evenly(rows.count, pc_max(MIN_STRIP_ROWS, STRIP_BYTES / step_bytes));
    PC_FOR_OUTER_LOOPS (reduction->loops, 0, dst_offset, src_offset)
        for (int64_t y = 0; y < rows.count; y += height) {
            const int64_t src_row = vertical->first_row + y * vertical_stride;
            const row_strip strip = {
                .dst = reduction->dst + dst_offset + y * rows.dst_stride,
                .src = (uintptr_t)(reduction->src + src_offset) + src_row * src_bytes,
                .row_count = pc_min(height, rows.count - y),
                .dst_stride = rows.dst_stride,
                .src_bytes = src_bytes,
                .src_row = src_row,
                .src_row_count = vertical->src_row_count,
                .row_scales = variant.is_sum && variant.fuses_height ? vertical->scales + y : NULL,
                .column_scales = variant.is_sum ? reduction->windows->scale : NULL,
            };
            uintptr_t prefetch = strip.src + pc_max(height * step_bytes, 4096);
            for (int64_t x = 0; x < width; x += PC_LANES) {
                if (runs_along_rows)
                    x += reduce_interior(strip, windows, x, width, variant);
                if (x < width) // the last vector overlaps the one before, since partial stores are slow
                    prefetch = reduce_column_at(strip, windows, pc_max(0, pc_min(x, width - PC_LANES)), width, prefetch,
                                                variant);
            }
        }
}

typedef void reduce_kernel(const pc_reduction *reduction, const pc_vertical_reduction *vertical,
                           const pc_shifted_windows *windows);

// X(kernel, stride, fuses_height)
#define EACH_WINDOW(X) X(0, 1, 0) X(3, 1, 0) X(3, 1, 1) X(2, 2, 0) X(2, 2, 1) X(3, 2, 0) X(3, 2, 1)
#define DEFINE_KERNEL(op, sum, k, s, fused)                                                                            \
    static void op##_shifted_##k##_##s##_##fused(const pc_reduction *reduction, const pc_vertical_reduction *vertical, \
                                                 const pc_shifted_windows *windows) {                                  \
        reduce_planes(reduction, vertical, windows,                                                                    \
                      (kernel_variant){.is_sum = sum, .kernel = k, .stride = s, .fuses_height = fused});               \
    }
#define DEFINE_KERNELS(k, s, fused) DEFINE_KERNEL(max, false, k, s, fused) DEFINE_KERNEL(sum, true, k, s, fused)
#define TABLE_ENTRY(k, s, fused) [k][s - 1][fused] = {max_shifted_##k##_##s##_##fused, sum_shifted_##k##_##s##_##fused},

EACH_WINDOW(DEFINE_KERNELS)
// Indexed by [kernel][stride - 1][fuses_height][is_sum].
static reduce_kernel *const kernels[4][2][2][2] = {EACH_WINDOW(TABLE_ENTRY)};

void pc_reduce_shifted(const pc_reduction *reduction, const pc_vertical_reduction *vertical,
                       const pc_shifted_windows *windows) {
    const pyconv_window *window = &windows->window;
    PC_ASSERT(pc_can_shift_windows(window));
    const int kernel = pc_has_fixed_shifts(window) ? window->kernel : 0;
    kernels[kernel][window->stride - 1][vertical->kernel > 1][reduction->kind == PC_REDUCE_SUM](reduction, vertical,
                                                                                                windows);
}
