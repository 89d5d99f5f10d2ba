// Maxima and their indices over small 2-D windows, vectorized across channels.
//
// Separate passes for the two axes would each have to compare indices. Taps in row-major order need not.
#pragma once

#include "kernels/reduce.h"
#include "kernels/view.h"

// Channels are contiguous. `dst` is contiguous, and PC_LANES values after it and after its indices may be overwritten.
typedef struct {
    real *dst;
    pc_view src;
    ptrdiff_t index_offset; // from a value of `dst` to its index
    int64_t image_count, channel_count;
    const pc_window_table *rows, *columns; // with no empty window
    real_index index_origin, index_row_stride;
} pc_argmax;

void pc_run_argmax(const pc_argmax *argmax) PC_PER_TARGET(pc_run_argmax);
