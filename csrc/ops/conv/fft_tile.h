// One tile of the FFT method in its planes, and the range check of its samples.
#pragma once

#include "kernels/offset_pair.h"
#include "kernels/view.h"
#include "ops/common/conv_method.h"

#define PC_FFT_MAX_RATIO ((real)256)

// All its arrays have the strides of `planes`, and zeros between the rows of samples.
typedef struct {
    const pc_conv *conv; // of the tile's outputs
    pc_view planes;
    int64_t length;                  // of the transform
    int64_t input_span, output_span; // from the first pixel to just past the last
    real *samples;                   // of the largest magnitude over the input planes; the plane itself if there is one
    const pc_offset_pair *kernel_rows; // their offsets in a plane (a) and in a contiguous kernel (b)
} pc_fft_tile;

// Fills the input planes and `samples`.
void pc_pack_fft_tile(const pc_fft_tile *tile) PC_PER_TARGET(pc_pack_fft_tile);

// Returns true only if each window has a sample whose magnitude is above `threshold`, and does so for most tiles
// that have. It reads a few values for each window's length.
bool pc_has_large_sample_in_each_window(const pc_fft_tile *tile, real threshold)
    PC_PER_TARGET(pc_has_large_sample_in_each_window);

PC_INLINE int64_t pc_count_kernel_rows(const pc_conv *conv) {
    return conv->weight.shape[PC_D] * conv->weight.shape[PC_H];
}

// The kernel from one input channel to one output channel.
PC_INLINE pyconv_tensor pc_slice_fft_kernel(pyconv_tensor weight, int64_t output, int64_t input) {
    pc_narrow(&weight, PC_N, output, 1, 1);
    pc_narrow(&weight, PC_C, input, 1, 1);
    return weight;
}

// Loads that kernel contiguously. With its rows `reversed`, they are the terms that one sample adds to the outputs.
PC_INLINE void pc_load_fft_kernel(real *dst, const pc_conv *conv, int64_t output, int64_t input, bool reversed) {
    pyconv_tensor kernel = pc_slice_fft_kernel(conv->weight, output, input);
    const int64_t width = kernel.shape[PC_W];
    if (reversed)
        pc_narrow(&kernel, PC_W, width - 1, -1, width);
    const pc_view view = pc_make_planar_view(dst, kernel.shape, width);
    pc_load(&view, &kernel);
}

// The outputs that one kernel row computes from `length` samples, and how many before them do not exist.
typedef struct {
    int64_t first, count, skipped_count;
} pc_footprint;

PC_INLINE pc_footprint pc_get_footprint(const pc_fft_tile *tile, int64_t row, int64_t pixel, int64_t length) {
    const int64_t end = pixel + length - tile->kernel_rows[row].a;
    const int64_t start = end - length - tile->conv->weight.shape[PC_W] + 1;
    const int64_t first = pc_max(0, start);
    return (pc_footprint){
        .first = first, .count = pc_min(end, tile->output_span) - first, .skipped_count = first - start};
}
