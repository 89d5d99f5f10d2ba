// The range check of Winograd tiles. Their transforms mix all inputs of a tile, so a NaN or a large no-data
// value would corrupt outputs whose window does not contain it. The check reads the inputs, not the outputs: a kernel
// that sums to zero cancels a no-data value, but not its rounding error.
#pragma once

#include "simd/tuning.h"

// dst[i] = the sum of squares over the channels of pixel i. One of the two strides must be 1. It fills the last vector
// with zeros.
void pc_compute_squared_norms(real *dst, const real *src, int64_t pixel_count, int64_t channel_count,
                              ptrdiff_t pixel_stride, ptrdiff_t channel_stride) PC_PER_TARGET(pc_compute_squared_norms);

// One value for each pixel of an input tile, such as its squared norm. Each array is {vertical, horizontal}.
typedef struct {
    const real *magnitudes;
    ptrdiff_t strides[2];
    int64_t transformed_size[2]; // the pixels that the transform reads
    int64_t used_size[2];        // the pixels in the windows of valid outputs
    int64_t kernel[2];
} pc_magnitude_tile;

// Returns the maximum if all are finite and every window has a pixel with at least
// 1 / max_ratio of it; otherwise -1. `run_lengths` is scratch for one row, rounded up to full vectors.
real pc_check_dynamic_range(const pc_magnitude_tile *tile, real max_ratio, real_index *run_lengths)
    PC_PER_TARGET(pc_check_dynamic_range);
