// The indirect GEMM behind direct, im2col, pointwise and Winograd convolution and their gradients:
//
//   C[i][j] = epilogue(sum over taps t and p < k of  A[row(i) + t.a + p * a_k_stride] * B[t.b + p * b_k_stride + j])
//
// for i < m and j < n. The microkernel broadcasts MR values of A, and multiplies them by NR contiguous values of B.
// The order of the sum depends on `tap_count`, `k` and `kc` alone.
//
// In an int16 GEMM, each term is a word of two int16 values, and each tap is a chunk with its own scales (quantize.h).
#pragma once

#include "kernels/epilogue.h"
#include "kernels/offset_pair.h"

// The sum is cut into chunks of KC terms: a chunk of B stays in the L1 cache, and rounding errors grow more slowly.
enum { PC_KC = 128 };

// Of a packed panel of B. With few registers, a lower tile that is one vector wider than NR fits as well.
enum { PC_MAX_PANEL_VECTORS = PC_NR_VECTORS == 2 ? 3 : PC_NR_VECTORS };

typedef struct {
    int64_t m, n, k;
    int64_t tap_count;
    const pc_offset_pair *tap_offsets;
    bool is_int16; // B is then one packed panel
    int64_t kc;    // 0 for PC_KC
    int64_t nr;    // 0 for PC_NR; at most pc_get_max_nr(m) or PC_MAX_PANEL_VECTORS vectors

    const real *a;
    const ptrdiff_t *a_row_offsets; // the indirection buffer, or null for rows that are `a_row_stride` apart
    ptrdiff_t a_row_stride, a_k_stride;

    const real *b; // loaded in whole vectors
    ptrdiff_t b_k_stride;
    bool streams_b; // a chunk has long runs of B from few taps; otherwise it has many taps, which share A in the cache
    bool prefetches_b; // B is packed in the order of its use, as is the memory after it, and may not be in cache

    // Memory that the caller reads next, for each GEMM of a batch. It is prefetched at an even rate, so that the
    // arithmetic hides the fetch.
    const void *next_input;
    size_t next_input_bytes;

    real *c;
    ptrdiff_t c_row_stride;
    bool accumulates; // adds to C; the epilogue's bias and residual are then ignored
    bool bias_per_row;
    pc_epilogue epilogue;

    // More GEMMs of the same shape, each that many values after the one before. They share one setup.
    int64_t repeat_count;
    ptrdiff_t a_batch_stride, b_batch_stride, c_batch_stride;
} pc_gemm;

void pc_run_gemm(const pc_gemm *gemm) PC_PER_TARGET(pc_run_gemm);

// Few rows leave registers for a tile that is wider than NR.
int64_t pc_get_max_nr(int64_t m) PC_PER_TARGET(pc_get_max_nr);

// `k` counts the terms of all taps.
double pc_estimate_wide_gemm_cycles(int64_t m, int64_t n, int64_t k, int64_t kc, int64_t nr)
    PC_PER_TARGET(pc_estimate_wide_gemm_cycles);

PC_INLINE double pc_estimate_gemm_cycles(int64_t m, int64_t n, int64_t k, int64_t kc) {
    return pc_estimate_wide_gemm_cycles(m, n, k, kc, PC_NR);
}

// The width of the equal panels, whole vectors and at most NR each, that `n` columns are cut into.
PC_INLINE int64_t pc_get_panel_width(int64_t n) {
    return pc_split_evenly(pc_count_vectors(n), PC_NR_VECTORS) * PC_LANES;
}

// Runs FMAs in registers alone, and returns the number of floating-point operations.
double pc_spin_arithmetic(int64_t rounds) PC_PER_TARGET(pc_spin_arithmetic);
