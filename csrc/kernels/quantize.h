// The operands of the int16 GEMM, in block floating point.
//
// A sum is cut into chunks. Each chunk of a row of A, or of a column of B, is scaled to a fixed L2 norm and rounded to
// int16. The product of the two norms is below 2^31, so by the Cauchy-Schwarz inequality no partial sum overflows.
//
// A chunk is `k` words and then its scale. Word j holds term j in its low half and term j + k in its high half, so that
// no lanes are shuffled. A chunk with a NaN has the scale NaN. One with infinities has their signs, and the scale
// infinity.
#pragma once

#include "kernels/gemm.h"

enum {
    PC_MAX_CHUNK_TERMS = 256,     // the error grows with the root of this
    PC_MAX_INT16_TERMS = 1 << 15, // of a sum, which bounds the scratch of a panel
    PC_MAX_QUANTIZED_COLUMNS = 1024,
};

typedef struct {
    int64_t term_count, chunk_count, k;
} pc_int16_format;

pc_int16_format pc_divide_into_chunks(int64_t term_count, int64_t max_chunk_terms) PC_PER_TARGET(pc_divide_into_chunks);

PC_INLINE pc_int16_format pc_make_int16_format(int64_t term_count) {
    return pc_divide_into_chunks(term_count, PC_MAX_CHUNK_TERMS);
}

// The format of one of its chunks, which starts at term `first`.
PC_INLINE pc_int16_format pc_get_chunk_format(const pc_int16_format *format, int64_t first) {
    return (pc_int16_format){pc_min(2 * format->k, format->term_count - first), 1, format->k};
}

// In words: a chunk of a row of A, such a row, and a panel of B.
PC_INLINE int64_t pc_get_int16_chunk_size(const pc_int16_format *format) { return pc_round_to_vectors(format->k + 1); }
PC_INLINE int64_t pc_get_int16_row_size(const pc_int16_format *format) {
    return format->chunk_count * pc_get_int16_chunk_size(format);
}
PC_INLINE int64_t pc_get_int16_panel_size(const pc_int16_format *format, int64_t width) {
    return format->chunk_count * (format->k + 1) * width;
}

// Quantizes the A of a GEMM whose `a_k_stride` is 1. Each row gets the terms of all its taps.
void pc_quantize_rows(real *dst, ptrdiff_t dst_stride, const pc_gemm *gemm, const pc_int16_format *format)
    PC_PER_TARGET(pc_quantize_rows);

// The same for rows of contiguous terms.
PC_INLINE void pc_quantize_contiguous_rows(real *dst, const real *src, ptrdiff_t row_stride, int64_t row_count,
                                           const pc_int16_format *format) {
    const pc_gemm rows = {
        .m = row_count,
        .k = format->term_count,
        .tap_count = 1,
        .tap_offsets = &(pc_offset_pair){0},
        .a = src,
        .a_row_stride = row_stride,
        .a_k_stride = 1,
    };
    pc_quantize_rows(dst, pc_get_int16_row_size(format), &rows, format);
}

// Quantizes at most PC_MAX_QUANTIZED_COLUMNS columns into consecutive panels of `width`. A last, narrower panel is
// padded to whole vectors.
void pc_quantize_columns(real *dst, int64_t width, const real *src, ptrdiff_t term_stride, int64_t column_count,
                         const pc_int16_format *format) PC_PER_TARGET(pc_quantize_columns);

// Makes `gemm` multiply quantized rows by one quantized panel of `width`. `taps` has an entry for each chunk.
void pc_set_int16_operands(pc_gemm *gemm, const pc_int16_format *format, int64_t width, pc_offset_pair *taps)
    PC_PER_TARGET(pc_set_int16_operands);

// The GEMM alone, and the quantization of `count` rows or columns.
double pc_estimate_int16_gemm_cycles(int64_t m, int64_t n, pc_int16_format format)
    PC_PER_TARGET(pc_estimate_int16_gemm_cycles);
double pc_estimate_row_quantization_cycles(double count, pc_int16_format format, int64_t tap_count)
    PC_PER_TARGET(pc_estimate_row_quantization_cycles);

PC_INLINE double pc_estimate_column_quantization_cycles(int64_t count, int64_t term_count) {
    return pc_tuning.quantized_column_vector_cycles * pc_count_vectors(count) * term_count;
}
