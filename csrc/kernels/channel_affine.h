// out = (x - center) * scale + shift + addend * addend_scale, with coefficients that repeat along contiguous values.
#pragma once

#include "simd/tuning.h"

// `out` shares no value with the inputs. Without an `addend`, the last term is left out.
typedef struct {
    const real *x, *addend;
    real *out;
    const real *centers, *scales, *shifts, *addend_scales;
    int64_t coefficient_count;
    int64_t run_length; // value i takes coefficient i / run_length % coefficient_count
} pc_channel_affine;

// Computes the values from `begin` up to `end`. It is fast if `run_length` is at least PC_LANES, or if that is 1 and
// `coefficient_count` is large.
void pc_apply_channel_affine(const pc_channel_affine *affine, int64_t begin, int64_t end)
    PC_PER_TARGET(pc_apply_channel_affine);
