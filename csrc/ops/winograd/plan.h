// How a convolution maps to Winograd tiles. The forward pass and the weight gradient share it.
//
// Only the last two axes are transformed; a kernel's depth adds terms to the GEMMs. Along an axis, a dilation gives
// that many interleaved phases of tiles. A stride's phases, and the segments of a kernel too long for one tile, make
// subkernels, which count as more input channels: tap (segment * tap_count + j) * stride + phase is tap j of such a
// subkernel, and zero past the kernel's end.
//
// Where the output's size leaves the last tiles few outputs, they are edge tiles of a smaller size. These use only the
// first points of a full tile, so they need no weights of their own.
#pragma once

#include "kernels/winograd_transform.h"
#include "ops/common/blocking.h"
#include "ops/common/conv_method.h"

// A tile's rounding error grows with its largest pixel norm, so each window needs a pixel within this ratio of it. A
// trained network's activations seldom span more within a tile, and no-data values exceed it by far. The error of
// int16 products leaves less room.
enum { PC_WINOGRAD_MAX_RATIO = 32, PC_WINOGRAD_MAX_INT16_RATIO = 8 };

// F(tile_size - tap_count + 1, tap_count) along one axis. A tile size of 1 leaves the axis untransformed.
typedef struct {
    int32_t tile_size, tap_count;
} pc_winograd_variant;

// What a Winograd method keeps in its config's parameters.
typedef struct {
    pc_winograd_variant variants[2]; // vertical and horizontal
    bool transforms_weights_per_block;
} pc_winograd_parameters;

_Static_assert(sizeof(pc_winograd_parameters) <= sizeof((pc_conv_config *)0)->parameters, "enlarge the parameters");

PC_INLINE pc_winograd_parameters pc_get_winograd_parameters(const pc_conv_config *config) {
    pc_winograd_parameters parameters;
    memcpy(&parameters, config->parameters, sizeof parameters);
    return parameters;
}

typedef struct {
    int tile_size, tap_count, output_count;
    int64_t segment_count, phase_count; // their product counts the subkernels
    int64_t unpadded_count;             // the first subkernels, whose last tap lies within the kernel
    int edge_tile_size;                 // or `tile_size` if there are no edge tiles
    int64_t dilation;
    int64_t input_step; // within a tile
} pc_winograd_axis;

typedef struct {
    pc_winograd_axis axes[2];
    pyconv_window windows[3]; // with the kernels zero-padded to whole subkernels
    int point_count;          // of a transformed tile
    int64_t channels, subkernel_count;
    int64_t tile_stride; // at each point, a tile has `channels` values for each subkernel, and this many with padding
    real max_squared_ratio; // PC_WINOGRAD_MAX_RATIO or its int16 counterpart, squared
} pc_winograd_plan;

// The size of a tile that has `output_count` outputs.
PC_INLINE int pc_get_tile_size(const pc_winograd_axis *axis, int64_t output_count) {
    return output_count + axis->tap_count - 1 <= axis->edge_tile_size ? axis->edge_tile_size : axis->tile_size;
}

// Along an axis, the subkernels whose weights at that point are not zero by construction.
PC_INLINE int64_t pc_count_point_subkernels(const pc_winograd_axis *axis, int point) {
    const bool is_last_tap = point == PC_POINT_AT_INFINITY || axis->tile_size == 1;
    return is_last_tap ? axis->unpadded_count : axis->segment_count * axis->phase_count;
}

// The end of the points from `first` on that have the same tiles and the same subkernels, along an axis.
PC_INLINE int pc_find_batch_end(const pc_winograd_axis *axis, int first) {
    if (first <= PC_POINT_AT_INFINITY &&
        pc_count_point_subkernels(axis, PC_POINT_AT_INFINITY) < pc_count_point_subkernels(axis, 0))
        return first + 1;
    return first < axis->edge_tile_size ? axis->edge_tile_size : axis->tile_size;
}

// Steps `variants` through the pairs that suit the convolution, starting from zeros. Returns false after the last.
bool pc_next_winograd_variants(const pc_conv *conv, pc_winograd_variant *variants)
    PC_PER_TARGET(pc_next_winograd_variants);
pc_winograd_plan pc_plan_winograd(const pc_conv *conv, const pc_winograd_variant *variants, bool has_edge_tiles)
    PC_PER_TARGET(pc_plan_winograd);

// How many inputs the tiles that cover `output_count` outputs of one dilation phase read, along axis 0 or 1.
PC_INLINE int64_t pc_get_transformed_size(const pc_winograd_plan *winograd, int axis, int64_t output_count) {
    pyconv_window window = winograd->windows[1 + axis];
    window.dilation = 1;
    return pc_get_window_span(&window, pc_round_up(output_count, winograd->axes[axis].output_count));
}

// The K of each point's GEMM: kernel depth x subkernels x channels.
PC_INLINE int64_t pc_count_point_terms(const pc_winograd_plan *winograd) {
    return pc_saturating_mul(winograd->windows[0].kernel * winograd->subkernel_count, winograd->channels);
}

// The factor by which the output transform multiplies the variance of rounding errors. For a weight gradient, the
// results of that transform are taps, not outputs.
double pc_get_error_gain(const pc_winograd_plan *winograd, bool is_weight_gradient) PC_PER_TARGET(pc_get_error_gain);

// The largest KC that keeps a sum of `term_count` terms within the documented error, or 0 if none does.
int64_t pc_get_accurate_kc(const pc_winograd_plan *winograd, double term_count, bool is_weight_gradient)
    PC_PER_TARGET(pc_get_accurate_kc);

// Sets the vertical (0) and horizontal (1) index of a subkernel's first tap.
void pc_get_subkernel_origin(const pc_winograd_plan *winograd, int64_t subkernel, int64_t *origin)
    PC_PER_TARGET(pc_get_subkernel_origin);

// In this order, the tiles that use a point are adjacent, whichever point it is.
typedef enum { PC_CORNER_TILES, PC_RIGHT_TILES, PC_FULL_TILES, PC_BOTTOM_TILES, PC_TILE_CLASS_COUNT } pc_tile_class;

PC_INLINE pc_tile_class pc_get_tile_class(bool is_bottom, bool is_right) {
    return is_bottom ? (is_right ? PC_CORNER_TILES : PC_BOTTOM_TILES) : is_right ? PC_RIGHT_TILES : PC_FULL_TILES;
}

// Sets the number of tiles of each class in a block of that size.
void pc_count_class_tiles(const pc_winograd_plan *winograd, const int64_t *size, int64_t *class_counts)
    PC_PER_TARGET(pc_count_class_tiles);

// The tiles of one output block, which lies within a group.
typedef struct {
    pc_input_layout packed_input;
    int64_t slice_count;                           // packed planes for each image
    int64_t tile_count;                            // in each plane
    int64_t class_starts[PC_TILE_CLASS_COUNT + 1]; // the GEMMs' rows are the tiles of all output planes, by class
    int64_t point_stride; // the transformed input nests as (point, image, slice, tile, tile_stride)
    size_t bytes;         // of the transformed input
} pc_tile_layout;

pc_tile_layout pc_make_tile_layout(const pc_winograd_plan *winograd, const int64_t *size)
    PC_PER_TARGET(pc_make_tile_layout);

// The GEMM rows of the tiles that use the point in row y and column x.
PC_INLINE pc_range pc_get_point_rows(const pc_winograd_plan *winograd, const pc_tile_layout *layout, int y, int x) {
    const bool has_bottom = y < winograd->axes[0].edge_tile_size;
    const bool has_right = x < winograd->axes[1].edge_tile_size;
    const int64_t first = layout->class_starts[!has_right   ? PC_FULL_TILES
                                               : has_bottom ? PC_CORNER_TILES
                                                            : PC_RIGHT_TILES];
    const int64_t end = layout->class_starts[has_bottom ? PC_TILE_CLASS_COUNT : PC_BOTTOM_TILES];
    return (pc_range){.first = first, .count = end - first, .step = 1};
}

// The block, with its height and width rounded up to whole tiles and with the input channels of one group.
pc_block pc_round_to_tiles(const pc_winograd_plan *winograd, pc_block block) PC_PER_TARGET(pc_round_to_tiles);

// The packed slice that output slice z reads with the kernel's slice k.
PC_INLINE int64_t pc_get_input_slice(const pc_tile_layout *layout, int64_t z, int64_t k) {
    const pc_packed_axis *depth = &layout->packed_input.axes[0];
    return z * depth->output_step + k % depth->phase_count * depth->length + k / depth->phase_count * depth->tap_step;
}

// Blocks of whole tiles and one group each, with at most `max_tiles` tiles if they can be that small.
pc_partition pc_partition_tiles(const pc_conv *conv, const pc_winograd_plan *winograd, int64_t max_tiles)
    PC_PER_TARGET(pc_partition_tiles);
// Whether the smallest block fits the scratch limit.
bool pc_tiles_fit_scratch(const pc_conv *conv, const pc_winograd_plan *winograd) PC_PER_TARGET(pc_tiles_fit_scratch);

// The tiles of one dilation phase that follow each other along the width.
typedef struct {
    int64_t y, x;          // their first output, within the block
    int64_t height, width; // how many of their outputs exist
    int64_t first, count;  // their indices within the plane
} pc_tile_row;

// The tiles of a row from `first` on that have the same valid size: all its full tiles, or its last tile.
typedef struct {
    int64_t first, count;
    int valid_size[2];
    pc_tile_class tile_class;
} pc_tile_run;

PC_INLINE pc_tile_run pc_get_tile_run(const pc_winograd_plan *winograd, const pc_tile_row *row, int64_t first) {
    const pc_winograd_axis *axes = winograd->axes;
    const int64_t width = row->width - first * axes[1].output_count;
    pc_tile_run run = {.first = first, .count = 1, .valid_size = {row->height, pc_min(width, axes[1].output_count)}};
    if (width > axes[1].output_count)
        run.count = row->count - first - (row->count * axes[1].output_count > row->width);
    run.tile_class = pc_get_tile_class(pc_get_tile_size(&axes[0], run.valid_size[0]) < axes[0].tile_size,
                                       pc_get_tile_size(&axes[1], run.valid_size[1]) < axes[1].tile_size);
    return run;
}

#define PC_FOR_TILE_RUNS(winograd, row, run)                                                                           \
    for (pc_tile_run run = pc_get_tile_run(winograd, &row, 0); run.first < row.count;                                  \
         run = pc_get_tile_run(winograd, &row, run.first + run.count))

int64_t pc_count_tile_rows(const pc_winograd_plan *winograd, const int64_t *size) PC_PER_TARGET(pc_count_tile_rows);

// Starts from a zeroed row. Returns false after the last.
bool pc_next_tile_row(const pc_winograd_plan *winograd, const int64_t *size, pc_tile_row *row)
    PC_PER_TARGET(pc_next_tile_row);
#define PC_FOR_TILE_ROWS(winograd, size, row) for (pc_tile_row row = {0}; pc_next_tile_row(winograd, size, &row);)
