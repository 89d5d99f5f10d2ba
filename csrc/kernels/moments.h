// The means and variances of lines of values. A panel is PC_LANES lines.
//
// A chunk of each line is read twice while it is in cache: for its mean, and for the deviations from that. So a large
// offset cancels before anything is squared. Chunks are merged in float64, and so the error does not grow with the
// length.
#pragma once

#include "simd/tuning.h"

// Of one panel. With a `count` of 0, the rest may be uninitialized.
typedef struct {
    double count; // of the values in each line
    union {
        struct {
            double means[PC_LANES];
            double squared_deviations[PC_LANES]; // their sum
        };
        struct { // of pc_accumulate_products()
            double factor_sums[PC_LANES];
            double product_sums[PC_LANES];
        };
    };
} pc_moments;

// Vectors are used if either stride is 1.
typedef struct {
    const real *data;
    ptrdiff_t line_stride, value_stride;
    int line_count;
    int64_t length;
} pc_lines;

enum {
    PC_MAX_LINES = 256,
    PC_MOMENT_CHUNK = 128, // the length of a chunk, if the lanes run across the lines
};

// Adds the lines' values to `moments`, by panel. A variance that is negligible beside `epsilon` may underflow.
void pc_accumulate_moments(pc_moments *moments, const pc_lines *lines, double epsilon)
    PC_PER_TARGET(pc_accumulate_moments);

void pc_merge_moments(pc_moments *restrict moments, const pc_moments *restrict other) PC_PER_TARGET(pc_merge_moments);

// Adds the sums of `factor` and of `factor * (value - center)` to `sums`, which must be initialized. `factors` has the
// strides of the lines, one of which must be 1. `centers` has a value for each line.
void pc_accumulate_products(pc_moments *sums, const pc_lines *lines, const real *factors, const real *centers)
    PC_PER_TARGET(pc_accumulate_products);

void pc_merge_products(pc_moments *restrict sums, const pc_moments *restrict other) PC_PER_TARGET(pc_merge_products);

// (x - center) * scale + shift is (x - mean) * factor + bias. The center is the rounded mean, and the shift makes up
// for its rounding error. x * scale + shift alone would lose as many digits as the mean exceeds the deviations by.
typedef struct {
    real center, scale, shift;
} pc_normalization;

PC_INLINE pc_normalization pc_make_normalization(double mean, double factor, double bias) {
    const real center = mean;
    return (pc_normalization){.center = center, .scale = factor, .shift = bias + (center - mean) * factor};
}
