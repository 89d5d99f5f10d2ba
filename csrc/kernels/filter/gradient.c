// The 3x3 derivatives (Sobel, Scharr, Prewitt) and their magnitude in one pass, since memory alone should bound them.
// In fixed point, the input is uint8 and the weights are plain integers.
#include "kernels/filter/kernels.h"

#if PC_HAS_ARITHMETIC
#include "kernels/filter/weighted_result.h"
#if PC_IS_FLOAT
#include "kernels/filter/magnitude.h"
#else
typedef bool range_check;
#endif

enum { TILE_WIDTH = PC_IS_FIXED_POINT ? 4 : 2 };

typedef struct {
    pc_gradient_kind kind;
    int row_count, width;
    bool is_binomial; // the weights are 1 and 2, which take no multiplication
    bool is_safe;     // a magnitude rescales where it must
} tile_shape;

typedef struct {
    const char *src[PC_TILE_ROWS + 2];
    ptrdiff_t pixel_size;
    vec outer_weight, center_weight;
} tile_operands;

// A weight of 0 still propagates a NaN.
PC_INLINE vec add_zero_tap(vec sum, vec value) { return PC_IS_FLOAT ? vfma(vsplat(0), value, sum) : sum; }

// In a magnitude, only an infinity shows the zero taps that the other component weights. It is outside the safe range.
PC_INLINE vec differentiate(tile_shape shape, vec before, vec center, vec after) {
    const vec difference = vsubtract(after, before);
    return shape.kind != PC_GRADIENT_MAGNITUDE || shape.is_safe ? add_zero_tap(difference, center) : difference;
}

PC_INLINE vec smooth(tile_shape shape, const tile_operands *operands, const vec *values) {
    if (shape.is_binomial) // adjacent rows share one of the two sums
        return vadd(vadd(values[0], values[1]), vadd(values[1], values[2]));
    const vec outer = operands->outer_weight * vadd(values[0], values[2]);
    return PC_IS_FLOAT ? vfma(operands->center_weight, values[1], outer)
                       : vadd(operands->center_weight * values[1], outer);
}

PC_INLINE void compute_components(vec components[][2], tile_shape shape, const tile_operands *operands, int64_t x,
                                  int column) {
    vec values[PC_TILE_ROWS + 2][3];
    vec horizontal[PC_TILE_ROWS + 2];
    PC_UNROLLED (row, shape.row_count + 2) {
        PC_UNROLLED (i, 3)
            values[row][i] = load_source(operands->src[row] + column * PC_LANES * SOURCE_ITEM_SIZE,
                                         x + i * operands->pixel_size, PC_IS_FIXED_POINT);
        horizontal[row] = differentiate(shape, values[row][0], values[row][1], values[row][2]);
        if (row < 2)
            continue;
        vec vertical[3];
        PC_UNROLLED (i, 3)
            vertical[i] = differentiate(shape, values[row - 2][i], values[row - 1][i], values[row][i]);
        if (shape.kind == PC_GRADIENT_MAGNITUDE)
            vertical[1] = add_zero_tap(vertical[1], values[row - 1][1]);
        components[row - 2][0] = smooth(shape, operands, horizontal + row - 2);
        components[row - 2][1] = smooth(shape, operands, vertical);
        if (shape.kind == PC_GRADIENT_MAGNITUDE) { // so that the roots' latency does not hold up these loads
            PC_IN_REGISTER(components[row - 2][0]);
            PC_IN_REGISTER(components[row - 2][1]);
        }
    }
}

PC_INLINE vec combine_components(tile_shape shape, const vec *components, range_check *check) {
#if PC_IS_FLOAT
    if (shape.kind == PC_GRADIENT_MAGNITUDE)
        return shape.is_safe ? pc_compute_safe_norm(components, 2) : compute_norm(components, 2, check);
#endif
    (void)check;
    return components[shape.kind == PC_GRADIENT_VERTICAL];
}

// Returns false if a magnitude must be rescaled.
PC_INLINE bool run_rows(tile_shape shape, const pc_row_pass *pass, const pc_row_batch *batch, int64_t row,
                        bool narrows) {
    tile_operands operands = {
        .pixel_size = pass->terms->second.offset,
        .outer_weight = load_weight(pass->terms, 0),
        .center_weight = load_weight(pass->terms, 1),
    };
    PC_UNROLLED (i, shape.row_count + 2)
        operands.src[i] = batch->src[row * pass->row_step + i];
    char *const first_row = batch->dst[row];
    const ptrdiff_t row_stride = shape.row_count > 1 ? batch->dst[row + 1] - first_row : 0;
    const int64_t length = batch->length;
    prefetcher cursors = start_prefetcher(batch, row, shape.row_count * shape.width);
    range_check check = {0};
    PC_FOR_TILES (x, length, shape.width * PC_LANES) {
        if (shape.width > 1)
            prefetch_tile(&cursors, shape.row_count * shape.width, SOURCE_ITEM_SIZE);
        PC_UNROLLED (column, shape.width) {
            vec components[PC_TILE_ROWS][2];
            compute_components(components, shape, &operands, x, column);
            char *dst = first_row + x * (narrows ? 1 : sizeof(real));
            PC_UNROLLED (i, shape.row_count) {
                const vec result = combine_components(shape, components[i], &check);
                store_vectors(dst, column * PC_LANES, &result, 1, narrows);
                dst += row_stride;
                PC_OPAQUE(dst);
            }
        }
    }
#if PC_IS_FLOAT
    return is_in_range(check);
#else
    return true;
#endif
}

// run_rows() on PC_TILE_ROWS rows.
PC_INLINE bool run_row_tiles(pc_gradient_kind kind, const pc_row_pass *pass, const pc_row_batch *batch, int64_t row,
                             bool narrows) {
    if (batch->length < TILE_WIDTH * PC_LANES)
        return run_rows((tile_shape){kind, PC_TILE_ROWS, 1}, pass, batch, row, narrows);
    if (narrows)
        return run_rows((tile_shape){kind, PC_TILE_ROWS, TILE_WIDTH}, pass, batch, row, true);
    if (PC_IS_FIXED_POINT && load_weight(pass->terms, 0)[0] == 1 && load_weight(pass->terms, 1)[0] == 2)
        return run_rows((tile_shape){kind, PC_TILE_ROWS, TILE_WIDTH, .is_binomial = true}, pass, batch, row, false);
    return run_rows((tile_shape){kind, PC_TILE_ROWS, TILE_WIDTH}, pass, batch, row, false);
}

PC_INLINE void run_batch(pc_gradient_kind kind, const pc_row_pass *pass, const pc_row_batch *batch) {
    const bool narrows = PC_IS_FIXED_POINT && pass->narrows;
    for (int64_t row = 0; row < batch->row_count;) {
        const bool shares_rows = pass->row_step == 1 && row + PC_TILE_ROWS <= batch->row_count;
        const bool is_done = shares_rows ? run_row_tiles(kind, pass, batch, row, narrows)
                                         : run_rows((tile_shape){kind, 1, 1}, pass, batch, row, narrows);
        for (const int64_t end = row + (shares_rows ? PC_TILE_ROWS : 1); row < end; row++)
            if (kind == PC_GRADIENT_MAGNITUDE && !is_done)
                run_rows((tile_shape){kind, 1, 1, .is_safe = true}, pass, batch, row, false);
    }
}

void pc_compute_gradient(pc_gradient_kind kind, const pc_row_pass *pass, const pc_row_batch *batch) {
    if (kind == PC_GRADIENT_HORIZONTAL)
        run_batch(PC_GRADIENT_HORIZONTAL, pass, batch);
    else if (kind == PC_GRADIENT_VERTICAL)
        run_batch(PC_GRADIENT_VERTICAL, pass, batch);
    else if (PC_IS_FLOAT)
        run_batch(PC_GRADIENT_MAGNITUDE, pass, batch);
}
#endif
