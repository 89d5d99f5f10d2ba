// Maps a kernel and an input layout to the stencil's array of vectors.
#pragma once

#include "kernels/stencil.h"
#include "ops/common/input_packing.h"
#include "ops/common/write_back.h"

typedef struct {
    // The caller sets these.
    int64_t pixel_size;     // the lanes run over a row, which has this many values for each pixel
    int64_t prefetch_count; // as in pc_stencil

    pc_strips strips;
    ptrdiff_t halo;  // as in pc_stencil
    bool horizontal; // the stencil's rows follow each other along the image's row
} pc_stencil_plan;

// Plans a sum over `channels` planes and the kernel's taps. `taps` has an entry for each term of that sum. The order of
// the sum depends on the windows, `shape` (of the whole output) and the pixel size, but not on the layout.
void pc_plan_stencil(pc_stencil_plan *plan, const pc_input_layout *layout, const pyconv_window *windows,
                     const int64_t *shape, int64_t channels, const ptrdiff_t *weight_strides, pc_offset_pair *taps)
    PC_PER_TARGET(pc_plan_stencil);

// Computes one plane of a block, or all of its channels if they are interleaved.
void pc_run_stencil_plan(const pc_stencil_plan *plan, const pc_view *input, const real *weights,
                         const pc_output_buffer *output, const int64_t *size) PC_PER_TARGET(pc_run_stencil_plan);

// For each term of the sum and each vector of outputs.
double pc_estimate_stencil_cycles(const pyconv_window *windows, const int64_t *shape)
    PC_PER_TARGET(pc_estimate_stencil_cycles);

// Whether the stencil can read the interior of `x` without packing it.
bool pc_can_read_unpacked(int64_t pixel_size, const pyconv_tensor *x, const pyconv_window *windows)
    PC_PER_TARGET(pc_can_read_unpacked);

// An interior, whose whole vectors of input lie within the tensor, and the up to six borders around it.
typedef struct {
    bool has_interior; // it is then the first region
    int count;
    pc_block regions[7];
} pc_block_regions;

// Without `reads_unpacked`, or where the interior is too small to pay, the only region is the block itself.
void pc_split_interior(pc_block_regions *result, pc_block block, bool reads_unpacked, const pyconv_tensor *x,
                       const pyconv_window *windows) PC_PER_TARGET(pc_split_interior);
