// The tiles of the FFT method, and their cost.
//
// A tile is one flat signal, row after row and slice after slice, and so is the kernel with the same strides. Their 1-D
// correlation is the tile's, except at outputs whose window would pass the end of a row, which are not stored. So only
// the plane's total length must suit the FFT.
#pragma once

#include "ops/common/conv_method.h"
#include "tensor/partition.h"

// The config's parameters are the outputs of a tile along each spatial axis.
typedef struct {
    pc_partition tiles;         // of one group; its axes are (image, dilation phase, slice, row, column)
    ptrdiff_t strides[PC_RANK]; // of the planes, in values
    int64_t length;             // of the transform
} pc_fft_tiling;

pc_fft_tiling pc_make_fft_tiling(const pc_conv *conv, const int64_t *tile_outputs) PC_PER_TARGET(pc_make_fft_tiling);

// Sets `tile` to the convolution that computes one tile's outputs. Returns false if it has none.
bool pc_slice_fft_tile(const pc_conv *conv, const pc_fft_tiling *tiling, int64_t group, int64_t index, pc_conv *tile)
    PC_PER_TARGET(pc_slice_fft_tile);

// Groups that share a kernel, as the channels of a filtered image do, share its spectrum.
PC_INLINE int64_t pc_count_spectra(const pc_conv *conv) {
    return pc_count_group_outputs(conv) * (conv->group_stride ? conv->groups : 1);
}

// Selects the tile size.
double pc_estimate_fft_cycles(const pc_conv *conv, pc_conv_config *config) PC_PER_TARGET(pc_estimate_fft_cycles);
