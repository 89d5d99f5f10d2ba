// A stencil on a 2-D array of vectors: depthwise convolution, and convolution of few channels.
//
// The taps come in strips: columns of vertically adjacent taps, so that each input row that is loaded feeds several
// output rows.
#pragma once

#include "kernels/epilogue.h"
#include "kernels/offset_pair.h"

enum { PC_MAX_STRIP_HEIGHT = PC_ACCUMULATORS >= 16 ? 7 : 4 };

typedef struct {
    pc_offset_pair *top_taps;            // of each strip, in the input (a) and the weights (b), by descending height
    int64_t counts[PC_MAX_STRIP_HEIGHT]; // of the strips of height 1, 2, ...
    ptrdiff_t weight_stride;             // from one tap of a strip to the next
} pc_strips;

typedef struct {
    int64_t row_count, column_count;
    int lanes, last_lanes; // the valid lanes of each column, and of the last one

    const real *input; // loaded in whole vectors
    ptrdiff_t input_row_stride, input_column_stride;
    int64_t prefetch_count; // if not 0, the input is contiguous and uncached; this many vectors go into each result
    ptrdiff_t halo;         // the offset from the first input row of a result to its last
    const real *weights;
    const pc_strips *strips;

    real *output;
    ptrdiff_t output_row_stride, output_column_stride;
    pc_epilogue epilogue;
} pc_stencil;

void pc_run_stencil(const pc_stencil *stencil) PC_PER_TARGET(pc_run_stencil);
