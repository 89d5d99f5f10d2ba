// The moments of each channel of a batch, in one pass over it.
#pragma once

#include "kernels/moments.h"

// Strides count values.
typedef struct {
    const real *x;
    int64_t image_count, channel_count, pixel_count;
    ptrdiff_t batch_stride, channel_stride, pixel_stride;
    bool merges_images;
    double epsilon;
    // If `factors` is not null, these are the sums of pc_accumulate_products(). It has the strides of `x`, and
    // `centers` has a value for each channel.
    const real *factors, *centers;
} pc_channel_batch;

// Fills `panels`, which has an entry for each PC_LANES channels: of the whole batch with `merges_images`, else of each
// image in turn.
pyconv_status pc_compute_channel_moments(const pc_channel_batch *batch, pc_moments *panels,
                                         const pyconv_runtime *runtime) PC_PER_TARGET(pc_compute_channel_moments);
