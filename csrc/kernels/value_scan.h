// Finds what kinds of values an array contains.
#pragma once

#include "simd/tuning.h"

// NaN is nonzero, and none of the others.
enum {
    PC_HAS_NEGATIVE = 1,
    PC_HAS_FRACTION = 2,
    PC_HAS_ZERO = 4,
    PC_HAS_NONZERO = 8,
    PC_HAS_NORMAL = 16, // a magnitude so far above the subnormals that a product of two is normal
};

// Returns those of `kinds` that occur. It stops once all have.
unsigned pc_find_value_kinds(const real *values, int64_t count, unsigned kinds) PC_PER_TARGET(pc_find_value_kinds);

// NaN if there is one.
real pc_find_max_magnitude(const real *values, int64_t count) PC_PER_TARGET(pc_find_max_magnitude);
