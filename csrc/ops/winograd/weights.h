// The weights of Winograd's forward pass, for one panel of output channels and a chunk of the input channels.
//
// Transformed weights are up to seven times as large as the taps, so a layer with few tiles may transform them in each
// block instead, one row of points at a time, which the GEMMs then find in cache.
#pragma once

#include "ops/winograd/plan.h"

typedef struct {
    int64_t first_output; // channel
    int64_t width;        // of the panel, which is zero past the end of its group
    int64_t first_input, input_count;
} pc_weight_chunk;

// The values of a chunk at one point: (kernel slice, subkernel, input channel, width).
PC_INLINE int64_t pc_count_point_weights(const pc_winograd_plan *winograd, const pc_weight_chunk *chunk) {
    return pc_saturating_mul(winograd->windows[0].kernel * winograd->subkernel_count,
                             chunk->input_count * chunk->width);
}

// From one point's weights to the next one's.
PC_INLINE int64_t pc_get_point_weight_stride(const pc_winograd_plan *winograd, const pc_weight_chunk *chunk) {
    return pc_pad_stride(pc_count_point_weights(winograd, chunk));
}

// Gathered taps are (input channel, zero-padded kernel, width).
PC_INLINE int64_t pc_count_gathered_taps(const pc_winograd_plan *winograd, const pc_weight_chunk *chunk) {
    return pc_saturating_mul(pc_count_taps(winograd->windows), chunk->input_count * chunk->width);
}

PC_INLINE pc_view pc_make_gathered_view(const pc_winograd_plan *winograd, const real *data, int64_t width) {
    const int64_t row_stride = winograd->windows[2].kernel * width;
    const int64_t slice_stride = winograd->windows[1].kernel * row_stride;
    return (pc_view){.data = (real *)data,
                     .strides = {1, winograd->windows[0].kernel * slice_stride, slice_stride, row_stride, width}};
}

void pc_gather_taps(const pc_conv *conv, const pc_winograd_plan *winograd, const pc_weight_chunk *chunk, real *dst)
    PC_PER_TARGET(pc_gather_taps);

// The chunk's taps: in the weights themselves if their layout suits, else gathered into `buffer`.
pc_view pc_open_taps(const pc_conv *conv, const pc_winograd_plan *winograd, const pc_weight_chunk *chunk, real *buffer)
    PC_PER_TARGET(pc_open_taps);

// The vertical pass. `columns` gets a point's weights for each row of points and each column of taps.
void pc_transform_tap_columns(const pc_winograd_plan *winograd, const pc_weight_chunk *chunk, const pc_view *taps,
                              real *columns) PC_PER_TARGET(pc_transform_tap_columns);

// The horizontal pass for the row `y` of points. `dst` may hold more channels, `dst_input_count` for each subkernel.
void pc_transform_point_row(const pc_winograd_plan *winograd, const pc_weight_chunk *chunk, const real *columns, int y,
                            real *dst, int64_t dst_input_count) PC_PER_TARGET(pc_transform_point_row);
