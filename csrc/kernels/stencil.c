#include "kernels/stencil.h"

#include "kernels/epilogue_tile.h"

// Consecutive register tiles, along a row or along a column.
typedef struct {
    ptrdiff_t input_offset, output_offset;
    ptrdiff_t input_step, output_step;
    int64_t tile_count;
    int inner_lanes, last_lanes; // in the last column of each tile but the last, and of that one
    uintptr_t prefetch;
} tile_sequence;

PC_INLINE void accumulate_strip(vec tile[][TILE_COLUMNS], tile_shape shape, const pc_stencil *stencil,
                                const real *input, const real *weights, int height) {
    vec factors[PC_MAX_STRIP_HEIGHT];
    PC_UNROLLED (tap, height)
        factors[tap] = vsplat(weights[tap * stencil->strips->weight_stride]);
    PC_UNROLLED (row, shape.row_count + height - 1) {
        PC_UNROLLED (c, shape.column_count) {
            vec value = vload(input + c * stencil->input_column_stride);
            PC_IN_REGISTER(value);
            PC_UNROLLED (tap, height)
                if (row >= tap && row - tap < shape.row_count)
                    tile[row - tap][c] = vfma(factors[tap], value, tile[row - tap][c]);
        }
        input += stencil->input_row_stride;
        PC_OPAQUE(input);
    }
}

PC_INLINE void run_microkernel(const pc_stencil *stencil, tile_sequence *sequence, int row_count, int column_count) {
    for (int64_t i = 0; i < sequence->tile_count; i++) {
        const int last_lanes = i + 1 < sequence->tile_count ? sequence->inner_lanes : sequence->last_lanes;
        const tile_shape shape = {
            .row_count = row_count,
            .column_count = column_count,
            .valid_row_count = row_count,
            .lanes = stencil->lanes,
            .last_lanes = last_lanes,
            .row_stride = stencil->output_row_stride,
            .column_stride = stencil->output_column_stride,
        };
        const real *input = stencil->input + sequence->input_offset + i * sequence->input_step;
        const ptrdiff_t offset = sequence->output_offset + i * sequence->output_step;

        // A tile loads from many rows at once, which hardware prefetchers follow badly. So each tile prefetches a part
        // of the next rows, in memory order.
        const uintptr_t prefetch_end =
            sequence->prefetch + stencil->prefetch_count * row_count * column_count * PC_VECTOR_BYTES;
#pragma GCC unroll 4
        for (uintptr_t line = sequence->prefetch; line < prefetch_end; line += PC_CACHE_LINE)
            __builtin_prefetch((const void *)line, 0, 2);
        sequence->prefetch = prefetch_end;

        const real *biases = stencil->epilogue.bias;
        const vec bias = biases ? load_bias(biases, 0, false, PC_LANES) : vsplat(0);
        vec tile[TILE_ROWS][TILE_COLUMNS];
        FOR_TILE (shape, r, c) {
            tile[r][c] = bias;
            const ptrdiff_t next_tile = offset + sequence->output_step + r * shape.row_stride + c * shape.column_stride;
            if (c * PC_VECTOR_BYTES % PC_CACHE_LINE == 0)
                __builtin_prefetch(stencil->output + next_tile, 1);
        }
        const pc_offset_pair *strip = stencil->strips->top_taps;
        PC_UNROLLED (j, PC_MAX_STRIP_HEIGHT) {
            const int height = PC_MAX_STRIP_HEIGHT - j;
            for (const pc_offset_pair *end = strip + stencil->strips->counts[height - 1]; strip < end; strip++)
                accumulate_strip(tile, shape, stencil, input + strip->a, stencil->weights + strip->b, height);
        }
        store_tile(tile, shape, &stencil->epilogue, BIAS_PRELOADED, 0, stencil->output, offset);
    }
}

typedef void microkernel(const pc_stencil *stencil, tile_sequence *sequence);

#define DEFINE(rows, columns)                                                                                          \
    static void stencil_##rows##x##columns(const pc_stencil *stencil, tile_sequence *sequence) {                       \
        if (rows <= PC_STENCIL_ROWS && columns <= PC_STENCIL_COLUMNS)                                                  \
            run_microkernel(stencil, sequence, rows, columns);                                                         \
    }
#define ENTRY(rows, columns) [columns][rows] = stencil_##rows##x##columns,

EACH_TILE(DEFINE)
static microkernel *const microkernels[TILE_COLUMNS + 1][TILE_ROWS + 1] = {EACH_TILE(ENTRY)};

// Runs one sequence down the rows, if one tile spans all columns. Returns the number of rows that it covers.
static int64_t run_narrow_stencil(const pc_stencil *stencil, int tile_height) {
    if (stencil->column_count > PC_STENCIL_COLUMNS || stencil->prefetch_count)
        return 0;
    tile_sequence sequence = {
        .input_step = tile_height * stencil->input_row_stride,
        .output_step = tile_height * stencil->output_row_stride,
        .tile_count = stencil->row_count / tile_height,
        .inner_lanes = stencil->last_lanes,
        .last_lanes = stencil->last_lanes,
    };
    microkernels[stencil->column_count][tile_height](stencil, &sequence);
    return sequence.tile_count * tile_height;
}

static void run_tiles(const pc_stencil *stencil) {
    const int tile_height = pc_split_evenly(stencil->row_count, PC_STENCIL_ROWS);
    for (int64_t row = run_narrow_stencil(stencil, tile_height); row < stencil->row_count; row += tile_height) {
        const int row_count = pc_min(tile_height, stencil->row_count - row);
        const ptrdiff_t next_rows = (row + row_count) * stencil->input_row_stride + stencil->halo;
        tile_sequence sequence = {.inner_lanes = stencil->lanes,
                                  .prefetch = (uintptr_t)stencil->input + next_rows * sizeof(real)};
        for (int64_t column = 0; column < stencil->column_count;) {
            const int64_t remaining = stencil->column_count - column;
            const bool splits_in_half = remaining == PC_STENCIL_COLUMNS + 1; // so that no tile is one column wide
            const int column_count = splits_in_half ? (remaining + 1) / 2 : pc_min(remaining, PC_STENCIL_COLUMNS);
            sequence.input_offset = row * stencil->input_row_stride + column * stencil->input_column_stride;
            sequence.output_offset = row * stencil->output_row_stride + column * stencil->output_column_stride;
            sequence.input_step = column_count * stencil->input_column_stride;
            sequence.output_step = column_count * stencil->output_column_stride;
            sequence.tile_count = pc_max(1, remaining / PC_STENCIL_COLUMNS - (remaining % PC_STENCIL_COLUMNS == 1));
            column += sequence.tile_count * column_count;
            sequence.last_lanes = column == stencil->column_count ? stencil->last_lanes : stencil->lanes;
            microkernels[column_count][row_count](stencil, &sequence);
        }
    }
}

void pc_run_stencil(const pc_stencil *stencil) {
    PC_ASSERT(stencil->row_count >= 1 && stencil->column_count >= 1);
    PC_ASSERT(stencil->last_lanes >= 1 && stencil->last_lanes <= stencil->lanes && stencil->lanes <= PC_LANES);
    const int64_t part_size = stencil->row_count / PC_STENCIL_COLUMNS;
    if (stencil->column_count > 1 || stencil->prefetch_count || part_size < PC_STENCIL_ROWS) {
        run_tiles(stencil);
        return;
    }
    // One column, as a signal has, would leave most accumulators unused. So equal parts of it serve as the columns.
    pc_stencil parts = *stencil;
    parts.row_count = part_size;
    parts.column_count = PC_STENCIL_COLUMNS;
    parts.lanes = stencil->last_lanes;
    parts.input_column_stride = part_size * stencil->input_row_stride;
    parts.output_column_stride = part_size * stencil->output_row_stride;
    run_tiles(&parts);

    pc_stencil rest = *stencil;
    rest.row_count %= PC_STENCIL_COLUMNS;
    if (!rest.row_count)
        return;
    rest.input += PC_STENCIL_COLUMNS * parts.input_column_stride;
    rest.output += PC_STENCIL_COLUMNS * parts.output_column_stride;
    rest.epilogue = pc_offset_epilogue(rest.epilogue, 0, rest.output - stencil->output);
    run_tiles(&rest);
}
