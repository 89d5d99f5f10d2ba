// Dot products of one vector with several rows: a dense layer on few samples, and a stencil's weight gradient.
//
//   sums[i] += sum over segments s and v < vector_count of  a[row_offsets[i] + s.a + v * a_stride] * b[s.b + v *
//   b_stride]
#pragma once

#include "kernels/offset_pair.h"
#include "simd/tuning.h"

enum {
    PC_GEMV_ROWS = 8,                     // that fill a register tile
    PC_MAX_GEMV_LENGTH = 2048 * PC_LANES, // a longer running sum would lose accuracy
};

typedef struct {
    int64_t row_count;
    const ptrdiff_t *row_offsets;
    const real *a, *b;
    int64_t segment_count;
    const pc_offset_pair *segments;
    int64_t vector_count; // of each segment
    ptrdiff_t a_stride, b_stride;

    // Per channel, every vector is loaded whole, and its first `lanes` lanes go to as many sums.
    // Otherwise a segment's last vector has `lanes` lanes, and all lanes add up to one sum.
    bool per_channel;
    int lanes;
    real *sums;
    ptrdiff_t sum_stride;
} pc_gemv;

// For contiguous rows of `length` values. The caller sets the rows, the vector and the sums.
PC_INLINE pc_gemv pc_make_dot_products(int64_t length) {
    static const pc_offset_pair whole_row;
    return (pc_gemv){
        .segment_count = 1,
        .segments = &whole_row,
        .vector_count = pc_count_vectors(length),
        .a_stride = PC_LANES,
        .b_stride = PC_LANES,
        .lanes = (length - 1) % PC_LANES + 1,
    };
}

void pc_run_gemv(const pc_gemv *gemv) PC_PER_TARGET(pc_run_gemv);

// The transposed product, for several vectors: sums[i][p] += sum over j of weights[i][j] * rows[j][p], for p < length.
// Each row of `sums` is padded to whole vectors, since partial stores are slow.
typedef struct {
    real *sums;
    const real *rows, *weights;
    int64_t sum_count, row_count, length;
    ptrdiff_t sum_stride, row_stride, weight_stride;
} pc_weighted_rows;

void pc_add_weighted_rows(const pc_weighted_rows *product) PC_PER_TARGET(pc_add_weighted_rows);
