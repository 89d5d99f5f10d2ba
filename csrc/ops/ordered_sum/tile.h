// The microkernel of an ordered sum, and the conversion of its results.
#pragma once

#include "simd/vector.h"

enum { PC_SUM_TILE_VECTORS = 8, PC_SUM_TILE_SIZE = PC_SUM_TILE_VECTORS * PC_LANES };

// The offsets are from the start of a window. Only a pair has a second one.
typedef struct {
    ptrdiff_t first, second;
    double weight;
} pc_sum_term;

// The terms are either unweighted taps, or single taps and then pairs.
typedef struct {
    const pc_sum_term *terms;
    int64_t unweighted_count, single_count, pair_count;
    int pair_sign;
    double divisor;
} pc_term_list;

// Computes the windows that start at `input[i]`, for i < PC_SUM_TILE_SIZE, and stores them contiguously as `type`.
// `results` may overlap `input`.
void pc_sum_tile(const pc_term_list *list, const double *input, pyconv_type type, void *results)
    PC_PER_TARGET(pc_sum_tile);
