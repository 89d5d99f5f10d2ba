// The 2-D Winograd transforms of many tiles, each as two passes of kernels/winograd_transform.h.
#pragma once

#include "kernels/epilogue.h"
#include "ops/winograd/plan.h"

// The input of a block: packed, or in the tensor itself.
typedef struct {
    const real *data;           // at the block's first tap, which may lie in the padding
    ptrdiff_t strides[PC_RANK]; // PC_D steps from one of the layout's slices to the next
    int64_t first[3], end[3];   // along the spatial axes, the indices that exist; the others are zeros
    bool is_packed;
} pc_tile_source;

pc_tile_source pc_pack_winograd_input(const pc_conv *conv, const pc_winograd_plan *winograd,
                                      const pc_tile_layout *layout, const pc_block *block, real *packed)
    PC_PER_TARGET(pc_pack_winograd_input);

// The same, but it packs only an input that the transform cannot read where it is.
pc_tile_source pc_open_winograd_input(const pc_conv *conv, const pc_winograd_plan *winograd,
                                      const pc_tile_layout *layout, const pc_block *block, real *packed)
    PC_PER_TARGET(pc_open_winograd_input);

// Transforms the input of a block of that size.
void pc_transform_input(const pc_winograd_plan *winograd, const pc_tile_layout *layout, const int64_t *size,
                        const pc_tile_source *source, real *transformed) PC_PER_TARGET(pc_transform_input);

// Tiles, in the spatial and in the transformed domain. A transform reads one and writes the other.
typedef struct {
    int64_t count;  // of the tiles
    int64_t length; // contiguous values at each element of a tile
    int size[2];    // of a spatial tile: its taps or its outputs
    real *spatial;
    ptrdiff_t spatial_strides[2], spatial_tile_stride;
    real *points;
    ptrdiff_t point_stride, point_tile_stride; // the latter is whole vectors
} pc_tile_batch;

// From `spatial` to `points`. `length` is whole vectors.
void pc_transform_filter_tiles(const pc_winograd_plan *winograd, const pc_tile_batch *batch)
    PC_PER_TARGET(pc_transform_filter_tiles);

// From `points` to the first `valid_size` rows and columns of `spatial`.
void pc_transform_output_tiles(const pc_winograd_plan *winograd, const pc_tile_batch *batch, const int *valid_size,
                               pc_epilogue epilogue) PC_PER_TARGET(pc_transform_output_tiles);

// To pack, check and transform the whole input.
double pc_estimate_input_transform_cycles(const pc_conv *conv, const pc_winograd_plan *winograd)
    PC_PER_TARGET(pc_estimate_input_transform_cycles);

// For one vector of one tile, by any transform.
PC_INLINE double pc_estimate_tile_cycles(const pc_winograd_plan *winograd) {
    const bool is_1d = winograd->axes[0].tile_size == 1;
    return winograd->point_count * (is_1d ? pc_tuning.winograd_1d_point_cycles : pc_tuning.winograd_2d_point_cycles);
}
