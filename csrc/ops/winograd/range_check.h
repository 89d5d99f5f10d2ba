// Winograd mixes all the inputs of a tile, so a NaN or a no-data value would reach outputs whose window does not
// contain it. The range check finds the blocks that may have such outputs; repair.h treats them.
#pragma once

#include "kernels/view.h"
#include "ops/winograd/transforms.h"

// A tile with a smaller maximum may lose accuracy to subnormals.
#define PC_WINOGRAD_MIN_SQUARED_NORM ((real)(PC_BITS == 32 ? 0x1p-100 : 0x1p-900))

size_t pc_get_range_check_bytes(const pc_winograd_plan *winograd, const pc_tile_layout *layout)
    PC_PER_TARGET(pc_get_range_check_bytes);

// Whether the input of a block of that size passes, slice by slice. If so, each of its tiles does.
bool pc_is_block_in_range(const pc_conv *conv, const pc_winograd_plan *winograd, const pc_tile_layout *layout,
                          const int64_t *size, const pc_tile_source *source, void *scratch)
    PC_PER_TARGET(pc_is_block_in_range);

// The check of a weight gradient, on its finished sums: whether an outlier may have spread from some taps to others.
bool pc_weight_gradient_needs_fallback(const pc_conv *conv, const pc_view *sums)
    PC_PER_TARGET(pc_weight_gradient_needs_fallback);
