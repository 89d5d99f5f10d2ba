// The kernels of the two gradients of a depthwise layer.
#pragma once

#include "kernels/epilogue.h"
#include "kernels/offset_pair.h"
#include "simd/tuning.h"

// One spatial axis of a block of a weight gradient.
typedef struct {
    int64_t input_size, first_input; // the latter is the index of the first output's first tap
    int64_t output_count;
    ptrdiff_t input_stride, gradient_stride, sum_stride;
} pc_gradient_axis;

// The weight gradient of one plane or one vector of channels, from unpacked operands. A strip of the output gradient
// slides along one axis in registers, so each input vector is loaded once for all the taps along that axis. Masks take
// the place of zero padding.
typedef struct {
    int kernel, stride; // of both axes; see pc_has_depthwise_kernel()
    int channel_count;  // in the lanes; 0 if they run over the pixels of `across`
    pc_gradient_axis along, across;
    const real *input;    // at index 0 of both axes
    const real *gradient; // at the block's first output
    real *sums;
    uintptr_t input_prefetch, gradient_prefetch; // these advance by as much as the call reads
} pc_depthwise_weight_gradient;

void pc_run_depthwise_weight_gradient(pc_depthwise_weight_gradient *problem)
    PC_PER_TARGET(pc_run_depthwise_weight_gradient);

// How many taps of `across` one pass has accumulators for.
PC_INLINE int pc_count_gradient_pass_taps(int kernel, int stride) {
    const int register_count = PC_ACCUMULATORS >= 16 ? 32 : 16;
    return pc_min(kernel, (register_count - 1 - pc_ceil_div(kernel, stride)) / kernel);
}

enum { PC_INTERLEAVED_ROWS = 4 };

// Rows of a planar input gradient at a horizontal stride of 2. The even and the odd columns each have their own taps,
// and are interleaved in registers.
typedef struct {
    int64_t row_count, column_count;
    const real *input; // padded to whole vectors, and to a multiple of PC_INTERLEAVED_ROWS rows
    ptrdiff_t input_row_stride;
    const pc_offset_pair *taps[2]; // in the input (a) and the weights (b)
    int64_t tap_counts[2];
    const real *weights;
    real *output;
    ptrdiff_t output_row_stride;
    pc_epilogue epilogue;
} pc_interleaved_phases;

void pc_run_interleaved_phases(const pc_interleaved_phases *rows) PC_PER_TARGET(pc_run_interleaved_phases);
