// The epilogue on a register tile, inlined into the GEMM, stencil, depthwise and Winograd kernels.
#pragma once

#include "kernels/epilogue.h"
#include "kernels/register_tile.h"

// How the output channels map to a tile.
typedef enum {
    BIAS_PER_LANE,  // along the lanes and the columns
    BIAS_PER_ROW,   // along the rows
    BIAS_PRELOADED, // the kernel started its accumulators from load_bias()
} bias_mode;

// The bias of `lanes` channels from `channel` on, or that of one channel in every lane.
PC_INLINE vec load_bias(const real *bias, int64_t channel, bool per_lane, int lanes) {
    return per_lane ? vload_partial(bias + channel, lanes) : vsplat(bias[channel]);
}

// For a register activation other than the identity. NaN stays NaN.
PC_INLINE vec apply_register_activation(vec value, pyconv_activation activation) {
    value = vmax(vsplat(0), value);
    return activation == PYCONV_RELU6 ? vmin(vsplat(6), value) : value;
}

// Applies the epilogue to a tile whose first channel is `channel`, and stores it at output + offset.
PC_INLINE void store_tile(vec tile[][TILE_COLUMNS], tile_shape shape, const pc_epilogue *epilogue, bias_mode mode,
                          int64_t channel, real *output, ptrdiff_t offset) {
    PC_ASSERT(pc_is_register_activation(epilogue->activation));
    const real *bias = mode == BIAS_PRELOADED ? NULL : epilogue->bias;
    if (bias && mode == BIAS_PER_ROW)
        FOR_TILE (shape, r, c)
            tile[r][c] += load_bias(bias, channel + r, false, PC_LANES);
    else if (bias)
        FOR_TILE (shape, r, c)
            tile[r][c] += load_bias(bias, channel + c * PC_LANES, true, count_lanes(shape, c));

    if (epilogue->residual) {
        const real *residual = epilogue->residual + offset;
        PC_UNROLLED (r, shape.row_count) {
            if (r >= shape.valid_row_count)
                break;
            PC_UNROLLED (c, shape.column_count)
                tile[r][c] += vload_partial(residual + c * shape.column_stride, count_lanes(shape, c));
            residual += shape.row_stride;
        }
    }

    if (epilogue->activation == PYCONV_RELU)
        FOR_TILE (shape, r, c)
            tile[r][c] = apply_register_activation(tile[r][c], PYCONV_RELU);
    else if (epilogue->activation == PYCONV_RELU6)
        FOR_TILE (shape, r, c)
            tile[r][c] = apply_register_activation(tile[r][c], PYCONV_RELU6);

    output += offset;
    PC_UNROLLED (r, shape.row_count) {
        if (r >= shape.valid_row_count)
            break;
        PC_UNROLLED (c, shape.column_count)
            vstore_partial(output + c * shape.column_stride, tile[r][c], count_lanes(shape, c));
        output += shape.row_stride;
        PC_OPAQUE(output);
    }
}
