// Sum, max and argmax over windows along one axis. Pooling is separable, so one pass for each axis serves any rank.
#pragma once

#include "kernels/shifted_taps.h"
#include "tensor/loop_nest.h"
#include "tensor/window.h"

typedef enum {
    PC_REDUCE_SUM,
    PC_REDUCE_MAX,
    PC_REDUCE_ARGMAX, // as in PyTorch, ties return the lowest index, and NaNs the highest
} pc_reduce_kind;

// Consecutive windows whose outputs fill at most one vector.
typedef struct {
    real_index first_output;
    real_index lanes;
    real_index src_start; // the windows read the source range [src_start, src_end)
    real_index src_end;
    real_index max_first; // the maximum of the windows' first[]
    real_index max_count; // the maximum of their count[]
} pc_window_vector;

// Output i reduces the count[i] source positions first[i], first[i] + step, ...
typedef struct {
    int64_t window_count;
    int64_t step;
    real_index *first;
    real_index *count;
    real *scale;  // multiplies each sum
    bool divides; // `scale` divides each sum instead; not for pc_reduce_small()

    // Only for kernels that vectorize along the reduced axis. The arrays then end in PC_LANES empty windows.
    real_index *first_pixel; // first[i] / pixel_size
    pc_window_vector *vectors;
    int64_t vector_count;
} pc_window_table;

typedef struct {
    pc_reduce_kind kind;
    const pc_window_table *windows;
    real *dst;
    const real *src;
    ptrdiff_t dst_stride, src_stride; // along the reduced axis
    pc_loop loops[PC_RANK];           // the other axes, simplified
    bool accumulate;                  // also reduce the current contents of dst; not for a sum
    int64_t max_plain_count;          // pc_reduce_rows() sums a longer window with compensation

    // Argmax only: the offsets from a value to its index; src_index_offset is 0 if the source has no indices.
    // The pass adds index_origin + position * index_stride to each index.
    ptrdiff_t dst_index_offset, src_index_offset;
    real_index index_origin;
    real_index index_stride;
} pc_reduction;

// Groups of this many overlapping windows share partial results, which affects the rounding of sums. For results that
// are independent of the partition, a window table must start at a multiple of this.
enum { PC_WINDOW_GROUP = 4 };

// Up to this n, n * (1 / n) rounds to 1 in either accumulator type.
enum { PC_MAX_RECIPROCAL_DIVISOR = 40 };

// A compensated sum adds this many terms plainly between two compensated additions.
enum { PC_SUM_BLOCK = 16 };

// Vectorizes across the other axes.
void pc_reduce_rows(const pc_reduction *reduction) PC_PER_TARGET(pc_reduce_rows);
// Vectorizes along the reduced axis, where both strides are 1. A pixel is `pixel_size` interleaved values.
void pc_reduce_lanes(const pc_reduction *reduction, int pixel_size) PC_PER_TARGET(pc_reduce_lanes);
// Vectorizes within each window, which must be contiguous (a horizontal reduction).
void pc_reduce_runs(const pc_reduction *reduction) PC_PER_TARGET(pc_reduce_runs);

// The reduction along the height that pc_reduce_small() fuses with the one along the width.
typedef struct {
    int kernel, stride; // see pc_can_fuse_vertical(); both are 1 for no vertical reduction
    pc_loop rows;       // over the output rows
    int64_t first_row;  // of the first window; negative in the padding
    int64_t src_row_count;
    const real *scales;    // one for each output row of sums
    int64_t channel_count; // contiguous values to vectorize across; 0 to vectorize along the width
} pc_vertical_reduction;

PC_INLINE bool pc_can_fuse_vertical(const pyconv_window *window) {
    return window->dilation == 1 && (window->kernel == 2 || window->kernel == 3) && window->stride <= window->kernel;
}

// The last pass for small windows, without argmax or `accumulate`. Along the width, each pc_window_vector must span at
// most two source vectors. Across channels, no window may be empty.
void pc_reduce_small(const pc_reduction *reduction, const pc_vertical_reduction *vertical)
    PC_PER_TARGET(pc_reduce_small);

enum { PC_MIN_LONG_ROW = 16 * PC_LANES };

// Regular windows along rows of `src_width` values. The window's padding is relative to the first of them.
typedef struct {
    pyconv_window window;
    int64_t window_count, src_width;
} pc_shifted_windows;

// These windows have unrolled kernels, which can also reduce a height with the same window.
PC_INLINE bool pc_has_fixed_shifts(const pyconv_window *window) {
    return window->dilation == 1 && window->stride <= 2 && window->kernel > 1 && window->kernel <= 3 &&
           window->kernel + window->stride > 3;
}

PC_INLINE bool pc_can_shift_windows(const pyconv_window *window) {
    return pc_has_fixed_shifts(window) ||
           (window->stride == 1 && window->kernel <= PC_MAX_SHIFTED_TAPS && window->dilation <= PC_MIN_LONG_ROW);
}

// As pc_reduce_small() along the width, with one value for each pixel. Only a sum needs the window table, for its
// scales.
void pc_reduce_shifted(const pc_reduction *reduction, const pc_vertical_reduction *vertical,
                       const pc_shifted_windows *windows) PC_PER_TARGET(pc_reduce_shifted);
