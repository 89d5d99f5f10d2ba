#include "kernels/gemm.h"

#include "kernels/gemm_microkernel.h"

enum {
    MIN_K_PER_TAP = 32,
    MAX_PASS_K = (16 << 10) / (PC_NR * sizeof(real)), // that much of a panel of B stays in the L1 cache
    MIN_UNPREFETCHED_ROWS = 24,
    MAX_PREFETCHED_ROWS = 64, // with more rows of C, the lines prefetched for the next panel would be evicted
};

// A tile that is wider than NR leaves registers for its operands too.
static int get_max_mr(int nr_vectors) {
    const int max_accumulators = PC_ACCUMULATORS - (nr_vectors > PC_NR_VECTORS + 1);
    return pc_min(TILE_ROWS, max_accumulators / nr_vectors);
}

int64_t pc_get_max_nr(int64_t m) {
    const int height = divide_rows(m, get_max_mr(PC_NR_VECTORS)).height;
    int nr_vectors = PC_NR_VECTORS;
    while (nr_vectors < TILE_COLUMNS && height <= get_max_mr(nr_vectors + 1))
        nr_vectors++;
    return nr_vectors * PC_LANES;
}

// How the sum is divided into passes, and the rows into tiles.
typedef struct {
    int64_t pass_taps, pass_k;
    bool has_one_pass, is_short;
    pc_operand_kind operands;
    int nr_vectors;
    row_tiling rows;
} gemm_blocking;

static void divide_sum(const pc_gemm *gemm, gemm_blocking *blocking, pc_gemm_pass *pass) {
    const int64_t kc = gemm->kc ? gemm->kc : PC_KC;
    pass->chunk_k = gemm->k;
    blocking->pass_k = gemm->k;
    blocking->pass_taps = gemm->tap_count;
    if (gemm->is_int16) {
        blocking->pass_taps = 1;
    } else if (gemm->tap_count * gemm->k > kc) {
        pass->chunk_k = pc_split_evenly(gemm->k, gemm->streams_b ? kc : pc_max(kc / gemm->tap_count, MIN_K_PER_TAP));
        pass->chunk_k = pc_min(gemm->k, pc_round_up(pass->chunk_k, PC_GEMM_UNROLL));
        blocking->pass_taps = pc_split_evenly(gemm->tap_count, pc_max(1, kc / pass->chunk_k));
        // Several chunks make one pass if they can, since longer runs of a row of A stream better.
        // A strided row takes a cache line for each term instead, which the next tiles reuse.
        const bool joins_chunks = blocking->pass_taps == gemm->tap_count && gemm->a_k_stride == 1;
        const int64_t chunk_count = joins_chunks ? pc_ceil_div(MAX_PASS_K, pass->chunk_k * gemm->tap_count) : 1;
        blocking->pass_k = pc_min(gemm->k, chunk_count * pass->chunk_k);
    }
    blocking->has_one_pass = blocking->pass_k == gemm->k && blocking->pass_taps == gemm->tap_count;
    // With few rows, each value of B is used too seldom to hide its fetch.
    const bool needs_prefetch = gemm->prefetches_b && gemm->m < MIN_UNPREFETCHED_ROWS;
    blocking->is_short =
        blocking->pass_k == pass->chunk_k && !needs_prefetch && (blocking->has_one_pass || !gemm->prefetches_b);
}

static void set_prefetch_steps(const pc_gemm *gemm, int64_t tile_count, pc_gemm_pass *pass) {
    if (gemm->prefetches_b)
        pass->next_b.step = pc_ceil_div(PC_GEMM_UNROLL * gemm->b_k_stride * sizeof(real), pc_max(tile_count, 2));
    if (gemm->next_input_bytes) {
        const int64_t term_count = pc_ceil_div(gemm->n, PC_NR) * tile_count * gemm->tap_count * gemm->k;
        pass->next_input.step = pc_min(PC_INPUT_PREFETCH_LINES * PC_CACHE_LINE,
                                       pc_ceil_div(PC_GEMM_UNROLL * gemm->next_input_bytes, term_count));
    }
}

// Sets the pass to the terms from `k` on of the taps from `tap` on, in the batch's GEMM `index`.
PC_INLINE void start_pass(const pc_gemm *gemm, const gemm_blocking *blocking, pc_gemm_pass *pass, int64_t index,
                          int64_t k, int64_t tap) {
    pass->first_tap = gemm->tap_offsets + tap;
    pass->end_tap = gemm->tap_offsets + pc_min(tap + blocking->pass_taps, gemm->tap_count);
    pass->k = pc_min(blocking->pass_k, gemm->k - k);
    pass->a = gemm->a + index * gemm->a_batch_stride + k * gemm->a_k_stride;
    pass->b = gemm->b + index * gemm->b_batch_stride + k * gemm->b_k_stride;
    pass->c = gemm->c + index * gemm->c_batch_stride;
    const pc_epilogue epilogue = pc_offset_epilogue(gemm->epilogue, 0, index * gemm->c_batch_stride);
    const bool is_first = !k && !tap && !gemm->accumulates;
    const bool is_last = k + pass->k == gemm->k && tap + blocking->pass_taps >= gemm->tap_count;
    PC_UNROLLED (is_first_chunk, 2)
        PC_UNROLLED (is_last_chunk, 2)
            pass->epilogues[is_first_chunk][is_last_chunk] = (pc_epilogue){
                .bias = is_first && is_first_chunk ? epilogue.bias : NULL,
                .residual = is_first && is_first_chunk ? epilogue.residual : pass->c,
                .activation = is_last && is_last_chunk ? epilogue.activation : PYCONV_IDENTITY,
            };
}

// Sets the pass to the panel of at most `width` columns from `column` on.
PC_INLINE void start_panel(const pc_gemm *gemm, gemm_blocking *blocking, pc_gemm_pass *pass, int64_t column,
                           int64_t width) {
    const int column_count = pc_min(width, gemm->n - column);
    const int nr_vectors = pc_count_vectors(column_count);
    if (blocking->nr_vectors != nr_vectors) {
        blocking->nr_vectors = nr_vectors;
        blocking->rows = divide_rows(gemm->m, get_max_mr(nr_vectors));
        const bool is_packed = nr_vectors <= PC_MAX_PANEL_VECTORS && gemm->a_k_stride == 1 &&
                               gemm->b_k_stride == nr_vectors * PC_LANES && gemm->k % PC_GEMM_UNROLL == 0;
        blocking->operands = !is_packed ? PC_STRIDED_OPERANDS : gemm->is_int16 ? PC_INT16_OPERANDS : PC_PACKED_OPERANDS;
        if (is_packed && !blocking->is_short)
            set_prefetch_steps(gemm, blocking->rows.tile_count, pass);
    }
    // Partial vectors are slow, so the last panel overlaps the one before, unless that would add to C twice.
    const bool overlaps = column && !gemm->accumulates && gemm->epilogue.residual != gemm->c;
    pass->column = overlaps ? pc_min(column, gemm->n - nr_vectors * PC_LANES) : column;
    pass->last_lanes = overlaps ? PC_LANES : column_count - (nr_vectors - 1) * PC_LANES;
}

PC_INLINE void run_pass(const pc_gemm *gemm, const gemm_blocking *blocking, pc_gemm_pass *pass) {
    PC_ASSERT(!gemm->is_int16 || blocking->operands == PC_INT16_OPERANDS);
    pc_gemm_microkernel *const(*kernels)[PC_OPERAND_KIND_COUNT][2] = pc_gemm_microkernels[blocking->nr_vectors];
    const bool is_short = blocking->is_short && pass->last_lanes == PC_LANES;
    kernels[blocking->rows.height][blocking->operands][is_short](pass, 0, blocking->rows.tall_end);
    if (blocking->rows.tall_end < gemm->m)
        kernels[blocking->rows.height - 1][blocking->operands][is_short](pass, blocking->rows.tall_end, gemm->m);
}

void pc_run_gemm(const pc_gemm *gemm) {
    PC_ASSERT(gemm->m >= 1 && gemm->n >= 1 && gemm->k >= 1 && gemm->tap_count >= 1 && gemm->b_k_stride);
    const int64_t panel_width = gemm->nr ? pc_split_evenly(pc_count_vectors(gemm->n), gemm->nr / PC_LANES) * PC_LANES
                                         : pc_get_panel_width(gemm->n);
    const bool prefetches_next_panel =
        gemm->epilogue.prefetches_output && gemm->bias_per_row && gemm->m <= MAX_PREFETCHED_ROWS;
    pc_gemm_pass pass; // an initializer would clear all of it first
    pass.a_row_offsets = gemm->a_row_offsets;
    pass.a_row_stride = gemm->a_row_stride;
    pass.a_k_stride = gemm->a_k_stride;
    pass.b_k_stride = gemm->b_k_stride;
    pass.c_row_stride = gemm->c_row_stride;
    pass.bias_per_row = gemm->bias_per_row;
    pass.next_panel_offset = prefetches_next_panel ? panel_width : 0;
    pass.next_b = (pc_prefetch_stream){.address = (uintptr_t)gemm->b};
    pass.next_input = (pc_prefetch_stream){.address = (uintptr_t)(gemm->next_input_bytes ? gemm->next_input : gemm->b)};
    gemm_blocking blocking = {0};
    divide_sum(gemm, &blocking, &pass);
    for (int64_t index = 0; index <= gemm->repeat_count; index++)
        for (int64_t column = 0; column < gemm->n; column += panel_width) {
            start_panel(gemm, &blocking, &pass, column, panel_width);
            const real *b_end = gemm->b + index * gemm->b_batch_stride; // of what the passes have read, if B is packed
            for (int64_t k = 0; k < gemm->k; k += blocking.pass_k)
                for (int64_t tap = 0; tap < gemm->tap_count; tap += blocking.pass_taps) {
                    if (!column || !blocking.has_one_pass)
                        start_pass(gemm, &blocking, &pass, index, k, tap);
                    if (gemm->prefetches_b) {
                        b_end += (pass.end_tap - pass.first_tap) * (pass.k + gemm->is_int16) * gemm->b_k_stride;
                        pass.next_b.address = (uintptr_t)b_end;
                    }
                    run_pass(gemm, &blocking, &pass);
                }
        }
}

double pc_estimate_wide_gemm_cycles(int64_t m, int64_t n, int64_t k, int64_t kc, int64_t nr) {
    const double panel_count = pc_ceil_div(n, nr);
    const double nr_vectors = pc_count_vectors(n) / panel_count;
    const double tile_count = pc_ceil_div(m, get_max_mr(ceil(nr_vectors)));
    const double mr = m / tile_count;
    const double fma_cycles = mr * nr_vectors / pc_tuning.fmas_per_cycle;
    const double load_cycles = (mr + nr_vectors + 1) / pc_tuning.loads_per_cycle;
    const double iteration_cycles = fmax(fmax(fma_cycles, load_cycles), pc_tuning.fma_latency);
    const double store_cycles = mr * nr_vectors + pc_tuning.gemm_tile_cycles;
    const double chunk_count = ceil((double)k / kc);
    const double partial_cycles = n < nr ? m * chunk_count * pc_estimate_partial_store_cycles(n) : 0;
    return panel_count * tile_count * (k * iteration_cycles + chunk_count * store_cycles) + partial_cycles;
}

double pc_spin_arithmetic(int64_t rounds) {
    enum { SUM_COUNT = PC_ACCUMULATORS < 16 ? PC_ACCUMULATORS : 16 };
    volatile real opaque = 0.5;
    const vec factor = vsplat(opaque);
    vec sums[SUM_COUNT];
    PC_UNROLLED (i, SUM_COUNT)
        sums[i] = vsplat(opaque);
    for (int64_t round = 0; round < rounds; round++)
        PC_UNROLLED (i, SUM_COUNT)
            sums[i] = vfma(sums[i], factor, factor);
    PC_UNROLLED (i, SUM_COUNT)
        opaque = vsum(sums[i]);
    return 2.0 * rounds * SUM_COUNT * PC_LANES;
}
