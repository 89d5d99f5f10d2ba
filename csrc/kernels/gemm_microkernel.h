// The register tiles of the GEMM. gemm.c divides a GEMM into passes for them.
#pragma once

#include "kernels/epilogue.h"
#include "kernels/offset_pair.h"
#include "kernels/register_tile.h"

enum { PC_GEMM_UNROLL = 4, PC_INPUT_PREFETCH_LINES = 2 };

// A software prefetch that advances once for every PC_GEMM_UNROLL terms of each tile.
typedef struct {
    uintptr_t address, step;
} pc_prefetch_stream;

// One pass over the rows of C, for one panel of columns: `k` terms of each of these taps, summed in chunks.
typedef struct {
    const pc_offset_pair *first_tap, *end_tap;
    int64_t k, chunk_k, column;
    const real *a, *b;
    real *c;
    const ptrdiff_t *a_row_offsets;
    ptrdiff_t a_row_stride, a_k_stride, b_k_stride, c_row_stride;
    int last_lanes;
    bool bias_per_row;
    pc_epilogue epilogues[2][2]; // by whether a chunk is the pass's first, and its last
    ptrdiff_t next_panel_offset; // if not 0, a tile prefetches the part of C to its right, not the one below it
    pc_prefetch_stream next_b, next_input;
} pc_gemm_pass;

// Computes the mr x (nr_vectors * PC_LANES) tiles of C in the rows [row, end).
typedef void pc_gemm_microkernel(pc_gemm_pass *pass, int64_t row, int64_t end);

typedef enum {
    PC_STRIDED_OPERANDS,
    PC_PACKED_OPERANDS, // the terms are contiguous in A and in B, and come in multiples of PC_GEMM_UNROLL
    PC_INT16_OPERANDS,  // packed too; a pass is one tap, whose terms are followed by their scales
    PC_OPERAND_KIND_COUNT
} pc_operand_kind;

// Indexed by [nr_vectors][mr][operands][is_short]. A short pass is one chunk of whole vectors, and needs fewer
// instructions beside its FMAs. Only a pass that is packed and not short prefetches its operands.
extern pc_gemm_microkernel *const
    pc_gemm_microkernels[TILE_COLUMNS + 1][TILE_ROWS + 1][PC_OPERAND_KIND_COUNT][2] PC_PER_TARGET(pc_gemm_microkernels);
