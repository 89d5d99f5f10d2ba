// Resamples one axis: each output is a weighted sum of a few inputs, its taps.
#pragma once

#include "simd/target.h"
#include "tensor/loop_nest.h"

// Along `outputs`, dst[i] is the sum over t of weights[i][t] * src[indices[i][t] - first_index]. Each of those is a
// slice that `inner` and `outer` span. Vectors are used if `inner` is contiguous.
typedef struct {
    pc_loop outputs, outer, inner;
    int64_t tap_count, first_index;
    const int64_t *indices;
    const real *weights; // null for a copy of the only tap
} pc_interpolation;

void pc_interpolate(real *dst, const real *src, const pc_interpolation *interpolation) PC_PER_TARGET(pc_interpolate);
