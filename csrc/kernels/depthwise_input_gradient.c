#include "kernels/depthwise_gradient.h"
#include "kernels/epilogue_tile.h"

// The first (half 0) or second half of even[0] odd[0] even[1] odd[1] ...
PC_INLINE vec interleave(vec even, vec odd, int half) {
    ivec order = {0};
    PC_UNROLLED (lane, PC_LANES)
        order[lane] = lane % 2 * PC_LANES + (half * PC_LANES + lane) / 2;
    return vshuffle(even, odd, order);
}

// `column` is even, and the tile has `width` valid columns in `vector_count` vectors.
PC_INLINE void run_microkernel(const pc_interleaved_phases *rows, int64_t row, int64_t column, int width,
                               int vector_count) {
    const real *input = rows->input + row * rows->input_row_stride + column / 2;
    const vec bias = rows->epilogue.bias ? load_bias(rows->epilogue.bias, 0, false, PC_LANES) : vsplat(0);
    vec sums[2][PC_INTERLEAVED_ROWS];
    PC_UNROLLED (phase, 2) {
        PC_UNROLLED (r, PC_INTERLEAVED_ROWS)
            sums[phase][r] = bias;
        for (const pc_offset_pair *tap = rows->taps[phase]; tap < rows->taps[phase] + rows->tap_counts[phase]; tap++) {
            const vec weight = vsplat(rows->weights[tap->b]);
            PC_UNROLLED (r, PC_INTERLEAVED_ROWS)
                sums[phase][r] = vfma(weight, vload(input + tap->a + r * rows->input_row_stride), sums[phase][r]);
        }
    }
    const tile_shape shape = {
        .row_count = PC_INTERLEAVED_ROWS,
        .column_count = vector_count,
        .valid_row_count = pc_min(PC_INTERLEAVED_ROWS, rows->row_count - row),
        .lanes = PC_LANES,
        .last_lanes = width - (vector_count - 1) * PC_LANES,
        .row_stride = rows->output_row_stride,
        .column_stride = PC_LANES,
    };
    vec tile[TILE_ROWS][TILE_COLUMNS];
    FOR_TILE (shape, r, c)
        tile[r][c] = interleave(sums[0][r], sums[1][r], c);
    store_tile(tile, shape, &rows->epilogue, BIAS_PRELOADED, 0, rows->output, row * shape.row_stride + column);
}

void pc_run_interleaved_phases(const pc_interleaved_phases *original) {
    const pc_interleaved_phases rows = *original; // no store can alias a copy
    // Partial stores are slow, so the last tile overlaps the one before, unless that would add a residual twice.
    const int64_t last_column = rows.epilogue.residual == rows.output
                                    ? rows.column_count
                                    : pc_max(0, pc_round_up(rows.column_count, 2) - 2 * PC_LANES);
    for (int64_t row = 0; row < rows.row_count; row += PC_INTERLEAVED_ROWS)
        for (int64_t next = 0; next < rows.column_count; next += 2 * PC_LANES) {
            const int64_t column = pc_min(next, last_column);
            const int width = pc_min(2 * PC_LANES, rows.column_count - column);
            if (width > PC_LANES)
                run_microkernel(&rows, row, column, width, 2);
            else
                run_microkernel(&rows, row, column, width, 1);
        }
}
