// Repairs the outputs of a block that failed the range check. A window of zeros gives 0, one with a NaN gives NaN, and
// a GEMM recomputes the others that Winograd cannot. What happens to an output does not depend on the block around it.
#pragma once

#include "kernels/view.h"
#include "ops/winograd/transforms.h"

// What the blocks with the same input share.
typedef struct {
    bool has_repairs;
    bool needs_winograd; // false if every output is repaired
    int64_t direct_count;
    uint8_t actions[]; // for each output pixel
} pc_repair_plan;

typedef struct {
    const pc_conv *conv;
    const pc_winograd_plan *winograd;
    const pc_tile_layout *layout;
    const pc_block *block;
    int64_t panel_width;
    pc_repair_plan *plan;

    // pc_prepare_recomputation() sets the rest.
    real *input;               // packed
    ptrdiff_t *direct_offsets; // of the recomputed windows in it
    pc_offset_pair *taps;
    real *panel;
} pc_repairs;

// For a plan without outputs so far: decides each output's repair, and zeroes the pixels of `packed` that would
// overflow or fill their tiles with NaN.
pyconv_status pc_plan_repairs(const pc_repairs *repairs, real *packed) PC_PER_TARGET(pc_plan_repairs);

// Packs the operands of the plan's direct outputs, if it has any, into `*scratch`, a PC_SCOPED allocation.
pyconv_status pc_prepare_recomputation(pc_repairs *repairs, void **scratch) PC_PER_TARGET(pc_prepare_recomputation);

// Repairs the sums of the panel that starts at `channel`. They have `panel_width` values for each pixel, as has
// `buffer`.
void pc_repair_panel(const pc_repairs *repairs, int64_t channel, real *sums, real *buffer)
    PC_PER_TARGET(pc_repair_panel);
