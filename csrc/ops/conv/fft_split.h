// Splits an FFT tile by magnitude.
//
// An FFT spreads the rounding error of a tile's largest sample over all its outputs. So a tile that fails the range
// check is transformed once for each level: the samples within PC_FFT_MAX_RATIO of the largest that is left. A level
// yields the outputs whose window contains one of its samples, and is then removed from the input. Windows of zeros,
// windows with a sample that is not finite, a few outliers and the last few outputs need no transform.
#pragma once

#include "ops/conv/fft_tile.h"

// What a split tile keeps from one level to the next.
typedef struct {
    real limit;        // samples above this magnitude have been removed
    real *results;     // one plane for each output channel, with the input's strides
    uint8_t *pending;  // the outputs that no level has yielded
    uint8_t *selected; // those that the current level yields
    uint8_t *mask;     // temporary, with PC_VECTOR_BYTES more bytes than the input's span
    int64_t pending_count;
} pc_fft_split;

// If the tile has a few outliers: adds their terms to the results, removes them from the input, and lowers the limit.
pyconv_status pc_scatter_outliers(pc_fft_split *split, const pc_fft_tile *tile) PC_PER_TARGET(pc_scatter_outliers);

// Marks the pending outputs, and adds the terms of samples that are not finite.
pyconv_status pc_start_levels(pc_fft_split *split, const pc_fft_tile *tile, bool is_finite, bool has_positive_weights,
                              pc_worker *worker) PC_PER_TARGET(pc_start_levels);

// Selects the next level that yields an output, of which one must be pending. Returns its largest magnitude: only
// larger samples are to be removed from its transform.
real pc_select_level(pc_fft_split *split, const pc_fft_tile *tile) PC_PER_TARGET(pc_select_level);

// Computes the pending outputs directly, if that costs less than a transform.
pyconv_status pc_sum_few_outputs(pc_fft_split *split, const pc_fft_tile *tile) PC_PER_TARGET(pc_sum_few_outputs);

// Adds the terms of the tile's infinite samples to `results`, which are those of a pc_fft_split.
pyconv_status pc_scatter_infinities(real *results, const pc_fft_tile *tile, pc_worker *worker)
    PC_PER_TARGET(pc_scatter_infinities);
