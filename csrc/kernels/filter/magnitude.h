// The Euclidean norm of vectors of components. Its plain formula is kept unless a square leaves the safe range.
#pragma once

#include "kernels/filter/kernels.h"

enum { MAX_COMPONENTS = 3 };

// Sums of squares in this range lose no accuracy to underflow or overflow.
static const real MIN_SAFE_SUM = PC_BITS == 32 ? 0x1p-100 : 0x1p-960;
static const real MAX_SAFE_SUM = PC_BITS == 32 ? 0x1p126 : 0x1p1022;

// It starts zeroed.
typedef struct {
    ivec unsafe_bits;
} range_check;

PC_INLINE vec sum_squares(const vec *components, int count) {
    vec squares = components[0] * components[0];
    PC_UNROLLED (i, count - 1)
        squares = vfma(components[i + 1], components[i + 1], squares);
    return squares;
}

PC_INLINE vec compute_norm(const vec *components, int count, range_check *check) {
    const vec squares = sum_squares(components, count);
    ivec bits = {0};
    PC_UNROLLED (i, count)
        bits |= (ivec)components[i];
    check->unsafe_bits |= bits & ((squares < MIN_SAFE_SUM) | (squares > MAX_SAFE_SUM));
    return vsqrt(squares);
}

// Whether each sum of squares was in the safe range, or had only zeros in it.
PC_INLINE bool is_in_range(range_check check) {
    return vsum(vselect(vabs((vec)check.unsafe_bits) != 0, vsplat(1), vsplat(0))) == 0;
}

// The same bits, but with hypot() for the lanes outside the safe range.
vec pc_compute_safe_norm(const vec *components, int count) PC_PER_TARGET(pc_compute_safe_norm);
