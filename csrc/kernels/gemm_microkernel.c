#include "kernels/gemm_microkernel.h"

#include "kernels/epilogue_tile.h"
#include "kernels/gemm.h"
#include "simd/int16_pairs.h"

// What a microkernel knows at compile time.
typedef struct {
    int mr, nr_vectors;
    pc_operand_kind operands;
    bool is_short;
} kernel_variant;

typedef enum { FLOAT_PRODUCT, PAIR_PRODUCT, FUSED_PAIR_PRODUCT } product_kind;

PC_INLINE void accumulate_term(vec tile[][TILE_COLUMNS], tile_shape shape, const real **a, ptrdiff_t a_offset,
                               const real *b, product_kind product) {
    const bool is_fused = product == FUSED_PAIR_PRODUCT;
    vec b_values[TILE_COLUMNS];
    PC_UNROLLED (c, shape.column_count)
        b_values[c] = vload(b + c * PC_LANES);
    PC_UNROLLED (r, shape.row_count) {
        const vec a_value = vuse_last_register(vsplat(a[r][a_offset]));
        PC_UNROLLED (c, shape.column_count)
            if (product == FLOAT_PRODUCT)
                tile[r][c] = vaccumulate(tile[r][c], a_value, b_values[c]);
            else if (c < PC_NR_VECTORS)
                tile[r][c] = vaccumulate_pairs(tile[r][c], a_value, b_values[c], is_fused);
            else
                tile[r][c] = vaccumulate_loaded_pairs(tile[r][c], a_value, b + c * PC_LANES, is_fused);
    }
}

// The terms up to `b_end`, two in each iteration.
PC_INLINE void accumulate_strided_terms(vec tile[][TILE_COLUMNS], tile_shape shape, const real **a, ptrdiff_t a_offset,
                                        const real *b, const real *b_end, ptrdiff_t a_k_stride, ptrdiff_t b_k_stride) {
    for (;;)
        PC_UNROLLED (i, 2) {
            accumulate_term(tile, shape, a, a_offset, b, FLOAT_PRODUCT);
            a_offset += a_k_stride;
            b += b_k_stride;
            // Otherwise the compiler increments one pointer for each row, and for each unrolled term.
            PC_OPAQUE(a_offset);
            PC_OPAQUE(b);
            if (b == b_end)
                return;
        }
}

PC_INLINE void prefetch_lines(pc_prefetch_stream *stream, int line_count) {
    PC_UNROLLED (i, line_count)
        __builtin_prefetch((const void *)(stream->address + i * PC_CACHE_LINE), 0, 2);
    stream->address += stream->step;
    PC_OPAQUE(stream->address);
}

// The same at constant offsets. `streams` is null, or the next B and the next input.
PC_INLINE void accumulate_packed_terms(vec tile[][TILE_COLUMNS], tile_shape shape, const real **a, ptrdiff_t a_offset,
                                       const real *b, const real *b_end, pc_prefetch_stream *streams,
                                       product_kind product) {
    const int width = shape.column_count * PC_LANES;
    do {
        PC_UNROLLED (i, PC_GEMM_UNROLL) {
            accumulate_term(tile, shape, a, a_offset + i, b + i * width, product);
            if (streams && i == 0) // half of the lines that an iteration loads
                prefetch_lines(&streams[0], pc_ceil_div(PC_GEMM_UNROLL * width, 2 * PC_LINE_VALUES));
            if (streams && i == PC_GEMM_UNROLL / 2)
                prefetch_lines(&streams[1], PC_INPUT_PREFETCH_LINES);
        }
        a_offset += PC_GEMM_UNROLL;
        b += PC_GEMM_UNROLL * width;
        PC_OPAQUE(a_offset);
    } while (b != b_end);
}

// Converts int32 sums. The smaller scale comes first, so that only a result that is out of range overflows.
PC_INLINE void apply_scales(vec tile[][TILE_COLUMNS], tile_shape shape, const real **a, ptrdiff_t a_offset,
                            const real *b) {
    FOR_TILE (shape, r, c) {
        const vec a_scale = vsplat(a[r][a_offset]);
        const vec b_scale = vload(b + c * PC_LANES);
        tile[r][c] = __builtin_convertvector((ivec)tile[r][c], vec) * vmin(a_scale, b_scale) * vmax(b_scale, a_scale);
        PC_IN_REGISTER(tile[r][c]);
    }
}

// Sums `chunk_k` terms of each tap, from term `k` on.
PC_INLINE void accumulate_chunk(vec tile[][TILE_COLUMNS], tile_shape shape, const real **a, pc_gemm_pass *pass,
                                int64_t k, int64_t chunk_k, kernel_variant variant) {
    const bool is_packed = variant.operands != PC_STRIDED_OPERANDS;
    const bool is_int16 = variant.operands == PC_INT16_OPERANDS;
    const bool prefetches = is_packed && !variant.is_short;
    const ptrdiff_t a_k_stride = is_packed ? 1 : pass->a_k_stride;
    const ptrdiff_t b_k_stride = is_packed ? variant.nr_vectors * PC_LANES : pass->b_k_stride;
    pc_prefetch_stream streams[] = {pass->next_b, pass->next_input};
    FOR_TILE (shape, r, c)
        tile[r][c] = vsplat(0);
    const pc_offset_pair *tap = pass->first_tap;
    if (variant.is_short && !is_packed && chunk_k == 1) { // the taps list every term
        const real *b = pass->b + pass->column;
#pragma GCC unroll 1
        for (const pc_offset_pair *end = pass->end_tap; tap < end; tap++)
            accumulate_term(tile, shape, a, tap->a, b + tap->b, FLOAT_PRODUCT);
        return;
    }
    do {
        ptrdiff_t a_offset = tap->a + k * a_k_stride;
        const real *b = pass->b + pass->column + tap->b + k * b_k_stride;
        const real *b_end = b + chunk_k * b_k_stride;
        if (is_int16 && vhas_fused_pairs())
            accumulate_packed_terms(tile, shape, a, a_offset, b, b_end, prefetches ? streams : NULL,
                                    FUSED_PAIR_PRODUCT);
        else if (is_packed)
            accumulate_packed_terms(tile, shape, a, a_offset, b, b_end, prefetches ? streams : NULL,
                                    is_int16 ? PAIR_PRODUCT : FLOAT_PRODUCT);
        else
            accumulate_strided_terms(tile, shape, a, a_offset, b, b_end, a_k_stride, b_k_stride);
        if (is_int16)
            apply_scales(tile, shape, a, a_offset + chunk_k, b_end);
    } while (!is_int16 && ++tap < pass->end_tap);
    if (prefetches) {
        pass->next_b.address = streams[0].address;
        pass->next_input.address = streams[1].address;
    }
}

PC_INLINE void run_microkernel(pc_gemm_pass *pass, int64_t row, int64_t end, kernel_variant variant) {
    const tile_shape shape = {
        .row_count = variant.mr,
        .column_count = variant.nr_vectors,
        .valid_row_count = variant.mr,
        .lanes = PC_LANES,
        .last_lanes = variant.is_short ? PC_LANES : pass->last_lanes,
        .row_stride = pass->c_row_stride,
        .column_stride = PC_LANES,
    };
    const bool has_one_chunk = variant.is_short || variant.operands == PC_INT16_OPERANDS;
    ptrdiff_t c_offset = row * shape.row_stride + pass->column;
    const ptrdiff_t next_tile = pass->next_panel_offset ? pass->next_panel_offset : variant.mr * shape.row_stride;
    do {
        const real *next_c = pass->c + c_offset + next_tile;
        PC_UNROLLED (r, variant.mr) {
            PC_UNROLLED (c, variant.nr_vectors)
                if (c * PC_VECTOR_BYTES % PC_CACHE_LINE == 0)
                    __builtin_prefetch(next_c + c * PC_LANES, 1);
            next_c += shape.row_stride;
            PC_OPAQUE(next_c);
        }
        const real *a[TILE_ROWS];
        if (pass->a_row_offsets)
            PC_UNROLLED (r, variant.mr)
                a[r] = pass->a + pass->a_row_offsets[row + r];
        else
            PC_UNROLLED (r, variant.mr) {
                a[r] = r ? a[r - 1] + pass->a_row_stride : pass->a + row * pass->a_row_stride;
                PC_OPAQUE(a[r]);
            }
        int64_t k = 0;
        do {
            const int64_t chunk_k = has_one_chunk ? pass->k : pc_min(pass->chunk_k, pass->k - k);
            vec tile[TILE_ROWS][TILE_COLUMNS];
            accumulate_chunk(tile, shape, a, pass, k, chunk_k, variant);
            const pc_epilogue *epilogue = &pass->epilogues[!k][has_one_chunk || k + chunk_k == pass->k];
            store_tile(tile, shape, epilogue, pass->bias_per_row ? BIAS_PER_ROW : BIAS_PER_LANE,
                       pass->bias_per_row ? row : pass->column, pass->c, c_offset);
            k += chunk_k;
        } while (!has_one_chunk && k < pass->k);
        c_offset += variant.mr * shape.row_stride;
        row += variant.mr;
    } while (row < end);
}

// A tile may be wider than NR if it is low enough.
PC_INLINE bool has_microkernel(int mr, int nr_vectors, pc_operand_kind operands) {
    return mr * nr_vectors <= PC_ACCUMULATORS && (operands != PC_INT16_OPERANDS || PC_BITS == 32) &&
           nr_vectors <= (operands == PC_STRIDED_OPERANDS ? TILE_COLUMNS : PC_MAX_PANEL_VECTORS);
}

#define DEFINE_KERNEL(name, mr, nr_vectors, operands, is_short)                                                        \
    static void name##_##mr##x##nr_vectors##v(pc_gemm_pass *pass, int64_t row, int64_t end) {                          \
        if (has_microkernel(mr, nr_vectors, operands))                                                                 \
            run_microkernel(pass, row, end, (kernel_variant){mr, nr_vectors, operands, is_short});                     \
    }
#define DEFINE_PAIR(name, mr, nr_vectors, operands)                                                                    \
    DEFINE_KERNEL(name, mr, nr_vectors, operands, false) DEFINE_KERNEL(name##_short, mr, nr_vectors, operands, true)
#define DEFINE(mr, nr_vectors)                                                                                         \
    DEFINE_PAIR(gemm_strided, mr, nr_vectors, PC_STRIDED_OPERANDS)                                                     \
    DEFINE_PAIR(gemm_packed, mr, nr_vectors, PC_PACKED_OPERANDS)                                                       \
    DEFINE_PAIR(gemm_int16, mr, nr_vectors, PC_INT16_OPERANDS)
#define PAIR(name, mr, nr_vectors) {name##_##mr##x##nr_vectors##v, name##_short_##mr##x##nr_vectors##v}
#define ENTRY(mr, nr_vectors)                                                                                          \
    [nr_vectors][mr] = {PAIR(gemm_strided, mr, nr_vectors), PAIR(gemm_packed, mr, nr_vectors),                         \
                        PAIR(gemm_int16, mr, nr_vectors)},

EACH_TILE(DEFINE)
pc_gemm_microkernel *const pc_gemm_microkernels[TILE_COLUMNS + 1][TILE_ROWS + 1][PC_OPERAND_KIND_COUNT][2] = {
    EACH_TILE(ENTRY)};
