// Depthwise convolution of unpacked planes with a small square kernel. One vector of columns moves down the plane: each
// input row is loaded once, its taps are permuted out of two registers or loaded shifted, and it feeds every output row
// that needs it.
#pragma once

#include "kernels/epilogue.h"
#include "tensor/window.h"

typedef struct {
    int kernel, stride;          // vertical; see pc_has_depthwise_kernel()
    const pyconv_window *window; // horizontal
    const real *weights;         // (plane, kernel row, kernel column)
    int64_t plane_count;

    const real *input; // implicitly padded with zeros
    int64_t height, width;
    ptrdiff_t input_row_stride, input_plane_stride;

    int64_t top, left; // of the first output's window
    int64_t row_count, column_count;
    real *output;
    ptrdiff_t output_row_stride, output_plane_stride;
    pc_epilogue epilogue;
} pc_depthwise;

PC_INLINE bool pc_has_depthwise_kernel(int64_t kernel, int64_t stride) {
    return (PC_HAS_FAST_PERMUTE || PC_PREFERS_MASKED_LOADS) && (kernel == 3 || kernel == 5 || kernel == 7) &&
           stride <= 2;
}

// How many outputs of a horizontal window fit in a vector, which may be less than 1. Shifted loads need the vertical
// stride. Permuted inputs leave one lane of two vectors for the zero.
PC_INLINE int64_t pc_count_depthwise_lanes(const pyconv_window *window, int64_t vertical_stride) {
    if (PC_PREFERS_MASKED_LOADS)
        return window->stride == vertical_stride && (window->stride == 1 || window->dilation == 1) ? PC_LANES : 0;
    return pc_min(PC_LANES, pc_find_windows_within(window, -window->before, 2 * PC_LANES - 1 - window->before).count);
}

void pc_run_depthwise(const pc_depthwise *depthwise) PC_PER_TARGET(pc_run_depthwise);
