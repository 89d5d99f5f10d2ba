#include "kernels/sparse_int16.h"

#include "kernels/quantize.h"
#include "simd/int16_pairs.h"

enum { STREAM_COUNT = 8 };

// Afterwards, term j is the first half of row j and term j + k its second half. Word i of a term has the columns i and
// i + width / 2.
void pc_separate_terms(real *panel, int64_t k, int64_t width) {
    for (real *row = panel; row < panel + k * width; row += width)
        for (int64_t i = 0; i < width / 2; i += PC_LANES) {
            const word_vec left = (word_vec)vload(row + i);
            const word_vec right = (word_vec)vload(row + i + width / 2);
            vstore(row + i, (vec)((left & 0xffff) | right << 16));
            vstore(row + i + width / 2, (vec)(left >> 16 | (right & 0xffff0000)));
        }
}

// The terms i * step, for i < STREAM_COUNT. Each factor is in the low half of its word.
static void add_terms(real *sums, const real *const *terms, const uint32_t *factors, int step, int64_t word_count) {
    const real *src[STREAM_COUNT], *next[STREAM_COUNT];
    word_vec low_factors[STREAM_COUNT];
    PC_UNROLLED (r, STREAM_COUNT) {
        src[r] = terms[r * step];
        next[r] = terms[r * step + 1];
        low_factors[r] = factors[r * step] + (word_vec){0};
    }
    for (int64_t i = 0; i < word_count; i += PC_LANES) {
        vec left = vload(sums + i);
        vec right = vload(sums + i + word_count);
        PC_UNROLLED (r, STREAM_COUNT) {
            const vec words = vload(src[r] + i);
            if (i % PC_LINE_VALUES == 0)
                __builtin_prefetch(next[r] + i, 0, 2);
            left = vaccumulate_pairs(left, (vec)low_factors[r], words, false);
            right = vaccumulate_pairs(right, (vec)low_factors[r], (vec)((word_vec)words >> 16), false);
        }
        vstore(sums + i, left);
        vstore(sums + i + word_count, right);
    }
}

void pc_add_sparse_product(real *totals, real *sums, const real *row, const real *panel, int64_t k, int64_t width) {
    const real *terms[PC_MAX_CHUNK_TERMS + STREAM_COUNT + 1];
    uint32_t factors[PC_MAX_CHUNK_TERMS + STREAM_COUNT];
    int term_count = 0;
    for (int64_t j = 0; j < k; j++) {
        uint32_t word;
        memcpy(&word, row + j, sizeof word);
        PC_UNROLLED (half, 2) {
            terms[term_count] = panel + j * width + half * width / 2;
            factors[term_count] = word >> 16 * half & 0xffff;
            term_count += factors[term_count] != 0;
        }
    }
    for (; term_count % STREAM_COUNT; term_count++) {
        terms[term_count] = terms[0];
        factors[term_count] = 0;
    }
    terms[term_count] = panel + (k + 1) * width;
    memset(sums, 0, width * sizeof(real));
    // Terms that are far apart make long streams, which hardware prefetchers follow at twice the bandwidth.
    const int stream_length = term_count / STREAM_COUNT;
    for (int i = 0; i < stream_length; i++)
        add_terms(sums, terms + i, factors + i, stream_length, width / 2);
    for (int64_t i = 0; i < width; i += PC_LANES)
        vstore(totals + i,
               vload(totals + i) + vscale_sums(vload(sums + i), vsplat(row[k]), vload(panel + k * width + i)));
}
