// Elementwise kernels on contiguous values, in place.
#pragma once

#include "kernels/offset_pair.h"
#include "simd/tuning.h"

// |value|^power. Returns false if a power overflowed, or is too small to be accurate.
bool pc_raise_to_power(real *values, int64_t count, double power) PC_PER_TARGET(pc_raise_to_power);

void pc_scale(real *values, int64_t count, real factor) PC_PER_TARGET(pc_scale);

void pc_add_constant(real *values, int64_t count, real constant) PC_PER_TARGET(pc_add_constant);

// Rounds to the nearest integer in any rounding mode. The values are below 2^22 (float32) or 2^51.
void pc_round(real *values, int64_t count) PC_PER_TARGET(pc_round);

// dst[i] += src[i]
void pc_add(real *dst, const real *src, int64_t count) PC_PER_TARGET(pc_add);

// dst[i] += factor * src[i]
void pc_add_scaled(real *dst, const real *src, real factor, int64_t count) PC_PER_TARGET(pc_add_scaled);

// pc_add() for each of `rows`, whose offsets are `a` in `dst` and `b` in `src`. Partial stores are slow, so it
// adds zeros to the rest of a row's last vector.
void pc_add_rows(real *dst, const real *src, const pc_offset_pair *rows, int64_t row_count, int64_t count)
    PC_PER_TARGET(pc_add_rows);

// dst[i] += factors[r] * rows[r][i] for PC_AXPY_ROWS values of r that are `step` apart, in whole vectors. Several
// streams get more memory bandwidth.
enum { PC_AXPY_ROWS = 8 };
void pc_add_scaled_rows(real *dst, const real *const *rows, const real *factors, int step, int64_t count)
    PC_PER_TARGET(pc_add_scaled_rows);
