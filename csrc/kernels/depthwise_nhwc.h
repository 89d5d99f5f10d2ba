// Depthwise convolution of one row of outputs, with the lanes across channels. It reads the input through an
// indirection buffer, one pointer for each pixel, so padding takes no copy.
//
// The taps come in strips: those whose pointers are adjacent, so that each vector that is loaded feeds several outputs.
#pragma once

#include "kernels/epilogue.h"
#include "kernels/offset_pair.h"

enum { PC_MAX_STRIP_WIDTH = 5 };

// Whether each kernel row is one strip for outputs that are 2 entries apart. Other strides are divided into phases.
PC_INLINE bool pc_has_strided_strips(const pyconv_window *window) {
    return window->stride == 2 && window->dilation == 1 && window->kernel == 3;
}

typedef struct {
    int64_t pixel_count, channel_count;
    int first_lanes; // of the first vector of channels; all vectors are loaded whole

    const real *const *inputs;    // from the first output's first tap on
    int entry_step;               // from one output to the next: 1, or 2 if pc_has_strided_strips() holds
    const pc_offset_pair *strips; // the first tap of each, in `inputs` (a) and in `weights` (b)
    int strip_width;
    int64_t wide_count, narrow_count; // the strips of that width, and after them those with one tap less
    const real *weights;
    ptrdiff_t weight_stride; // from one tap of a strip to the next

    uintptr_t prefetch; // the input that the next row adds, if it comes from main memory
    int prefetch_bytes; // for each vector of results; or 0

    real *output;
    ptrdiff_t output_stride;
    pc_epilogue epilogue;
} pc_depthwise_row;

void pc_run_depthwise_row(const pc_depthwise_row *row) PC_PER_TARGET(pc_run_depthwise_row);

// entries[i] = first + i * stride, for i < count.
void pc_list_addresses(const real **entries, const real *first, ptrdiff_t stride, int64_t count)
    PC_PER_TARGET(pc_list_addresses);
