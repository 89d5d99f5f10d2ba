// The part of the epilogue that kernels apply to their register tiles, with epilogue_tile.h:
// output = clamp(sum + bias + residual).
//
// Any other activation needs more registers than a tile leaves free, and more independent vectors than many tiles have.
// pc_write_back() applies it in place to a block that is still in cache.
#pragma once

#include "simd/tuning.h"
#include "tensor/loop_nest.h"

typedef struct {
    const real *bias;             // or null
    const real *residual;         // or null; it has the output's strides, and may be the output
    pyconv_activation activation; // one for which pc_is_register_activation() holds
    bool prefetches_output;       // the output is too large for the core's own caches
} pc_epilogue;

PC_INLINE bool pc_is_register_activation(pyconv_activation activation) {
    return activation == PYCONV_IDENTITY || activation == PYCONV_RELU || activation == PYCONV_RELU6;
}

// The epilogue of the outputs that are `channel` channels and `offset` values further on.
PC_INLINE pc_epilogue pc_offset_epilogue(pc_epilogue epilogue, int64_t channel, ptrdiff_t offset) {
    if (epilogue.bias)
        epilogue.bias += channel;
    if (epilogue.residual)
        epilogue.residual += offset;
    return epilogue;
}

// The epilogue as a pass of its own, over `pixels` of `channel_count` contiguous sums, which are loaded in whole
// vectors.
void pc_apply_epilogue(real *dst, const real *sums, pc_loop pixels, int64_t channel_count, const pc_epilogue *epilogue)
    PC_PER_TARGET(pc_apply_epilogue);
