#include "ops/winograd/repair.h"

#include "kernels/dynamic_range.h"
#include "kernels/gemm.h"
#include "kernels/value_scan.h"
#include "ops/common/weight_packing.h"
#include "ops/winograd/range_check.h"
#include "runtime/scratch.h"
#include "runtime/trace.h"
#include "simd/vector.h"

typedef enum { KEEP, SET_ZERO, SET_NAN, RECOMPUTE } repair_action;

// The squared norms of the packed pixels. A norm is 0 only if the pixel is.
typedef struct {
    const real *values;
    int64_t width, slice_size;
    real *window_norms; // of one slice of outputs, from find_window_norms()
    int64_t window_row_size;
} norm_map;

static void compute_norms(real *norms, real *packed, int64_t pixel_count, int64_t channels) {
    pc_compute_squared_norms(norms, packed, pixel_count, channels, channels, 1);
    for (int64_t first = 0, end; first < pixel_count; first = end) {
        end = first + 1;
        if (!isfinite(norms[first]))
            memset(packed + first * channels, 0, channels * sizeof(real));
        if (norms[first])
            continue;
        // Squares may underflow. One scan shows that they did not in a whole run of zero norms.
        while (end < pixel_count && !norms[end])
            end++;
        if (!pc_find_max_magnitude(packed + first * channels, (end - first) * channels))
            continue;
        for (int64_t i = first; i < end; i++)
            if (pc_find_value_kinds(packed + i * channels, channels, PC_HAS_NONZERO))
                norms[i] = PC_WINOGRAD_MIN_SQUARED_NORM / 2;
    }
}

// The norm at the first tap of an output, in the slice of the depth tap `k`.
static const real *locate_norm(const pc_repairs *repairs, const norm_map *norms, const int64_t *output, int64_t k) {
    const pyconv_window *windows = repairs->conv->windows;
    const int64_t slice =
        output[PC_N] * repairs->layout->slice_count + pc_get_input_slice(repairs->layout, output[PC_D], k);
    return norms->values + slice * norms->slice_size + output[PC_H] * windows[1].stride * norms->width +
           output[PC_W] * windows[2].stride;
}

// For the row of outputs that starts at `output`: the largest norm of the window at each input column, or NaN.
static void find_window_norms(real *dst, const pc_repairs *repairs, const norm_map *norms, const int64_t *output) {
    const pyconv_window *windows = repairs->conv->windows;
    const int64_t length = (repairs->block->size[PC_W] - 1) * windows[2].stride + 1;
    for (int64_t k = 0; k < windows[0].kernel; k++) {
        const real *slice = locate_norm(repairs, norms, output, k);
        for (int64_t i = 0; i < length; i += PC_LANES) {
            vec maximum = k ? vload(dst + i) : vsplat(0);
            for (int64_t y = 0; y < windows[1].kernel; y++)
                for (int64_t x = 0; x < windows[2].kernel; x++)
                    maximum = vmax_nan(
                        maximum, vload(slice + y * windows[1].dilation * norms->width + x * windows[2].dilation + i));
            vstore(dst + i, maximum);
        }
    }
}

// The largest norm in the tile whose first output is `first`, but for those of the pixels that have been zeroed.
static real find_tile_norm(const pc_repairs *repairs, const norm_map *norms, const int64_t *first) {
    const pyconv_window *windows = repairs->conv->windows;
    const int64_t height = pc_get_transformed_size(repairs->winograd, 0, 1);
    const int64_t width = pc_get_transformed_size(repairs->winograd, 1, 1);
    real maximum = 0;
    for (int64_t k = 0; k < windows[0].kernel; k++) {
        const real *row = locate_norm(repairs, norms, first, k);
        for (int64_t y = 0; y < height; y++, row += windows[1].dilation * norms->width)
            for (int64_t x = 0; x < width; x++) {
                const real norm = row[x * windows[2].dilation];
                if (__builtin_expect(norm > maximum, 0) && norm < INFINITY) // a branch, not a chain of maxima
                    maximum = norm;
            }
    }
    return maximum;
}

// `first` is the tile's first output, and `valid_size` counts those that exist.
static void choose_tile_actions(const pc_repairs *repairs, const norm_map *norms, const int64_t *first,
                                const int64_t *valid_size) {
    const pyconv_window *windows = repairs->conv->windows;
    const real tile_norm = find_tile_norm(repairs, norms, first);
    const real threshold =
        tile_norm < PC_WINOGRAD_MIN_SQUARED_NORM ? INFINITY : tile_norm / repairs->winograd->max_squared_ratio;
    const pc_view pixels = pc_make_interleaved_view(NULL, repairs->block->size, 1);
    bool has_kept_output = false;
    int64_t direct_count = 0;
    for (int64_t y = 0; y < valid_size[0]; y++) {
        const int64_t row = first[PC_H] + y * windows[1].dilation;
        const real *window_norms = norms->window_norms + row * norms->window_row_size;
        uint8_t *actions =
            repairs->plan->actions + pc_get_offset(pixels.strides, (int64_t[]){first[PC_N], 0, first[PC_D], row, 0});
        for (int64_t x = 0, column = first[PC_W]; x < valid_size[1]; x++, column += windows[2].dilation) {
            const real norm = window_norms[column * windows[2].stride];
            const repair_action action = norm >= threshold && norm < INFINITY ? KEEP
                                         : isnan(norm)                        ? SET_NAN
                                         : norm                               ? RECOMPUTE
                                                                              : SET_ZERO;
            actions[column] = action;
            has_kept_output |= action == KEEP;
            direct_count += action == RECOMPUTE;
        }
    }
    repairs->plan->needs_winograd |= has_kept_output;
    repairs->plan->direct_count += direct_count;
}

static void choose_slice_actions(const pc_repairs *repairs, const norm_map *norms, int64_t n, int64_t z) {
    const pc_winograd_axis *horizontal = &repairs->winograd->axes[1];
    for (int64_t y = 0; y < repairs->block->size[PC_H]; y++)
        find_window_norms(norms->window_norms + y * norms->window_row_size, repairs, norms, (int64_t[]){n, 0, z, y, 0});
    PC_FOR_TILE_ROWS (repairs->winograd, repairs->block->size, row)
        for (int64_t column = 0; column < row.width; column += horizontal->output_count)
            choose_tile_actions(repairs, norms, (int64_t[]){n, 0, z, row.y, row.x + column * horizontal->dilation},
                                (int64_t[]){row.height, pc_min(horizontal->output_count, row.width - column)});
}

pyconv_status pc_plan_repairs(const pc_repairs *repairs, real *packed) {
    pc_trace("winograd.repair");
    const pc_input_layout *input = &repairs->layout->packed_input;
    const int64_t *size = repairs->block->size;
    const int64_t channels = repairs->winograd->channels;
    const int64_t pixel_count = size[PC_N] * input->strides[PC_N] / channels;
    const int64_t norm_capacity = pc_round_to_vectors(pixel_count) + PC_LANES; // rows are loaded in whole vectors
    const int64_t window_row_size = pc_round_to_vectors(input->axes[2].length);
    PC_SCOPED void *scratch = pc_acquire_scratch((norm_capacity + size[PC_H] * window_row_size) * sizeof(real));
    if (!scratch)
        return PYCONV_NO_MEMORY;
    const norm_map norms = {
        .values = scratch,
        .width = input->axes[2].length,
        .slice_size = input->strides[PC_D] / channels,
        .window_norms = (real *)scratch + norm_capacity,
        .window_row_size = window_row_size,
    };
    compute_norms(scratch, packed, pixel_count, channels);
    for (int64_t n = 0; n < size[PC_N]; n++)
        for (int64_t z = 0; z < size[PC_D]; z++)
            choose_slice_actions(repairs, &norms, n, z);
    return PYCONV_OK;
}

pyconv_status pc_prepare_recomputation(pc_repairs *repairs, void **scratch) {
    if (!repairs->plan->direct_count)
        return PYCONV_OK;
    const pc_conv *conv = repairs->conv;
    const pc_input_layout *input = &repairs->layout->packed_input;
    const int64_t output_pixels = pc_count_pixels(repairs->block->size);
    pc_scratch_layout layout = {0};
    const size_t input_offset = pc_reserve(&layout, input->bytes);
    const size_t rows_offset = pc_reserve(&layout, output_pixels * sizeof(ptrdiff_t));
    const size_t taps_offset = pc_reserve(&layout, pc_count_taps(conv->windows) * sizeof(pc_offset_pair));
    const size_t panel_offset = pc_reserve(&layout, pc_count_terms(conv) * repairs->panel_width * sizeof(real));
    char *memory = pc_acquire_scratch(layout.bytes);
    *scratch = memory;
    if (!memory)
        return PYCONV_NO_MEMORY;
    repairs->input = (real *)(memory + input_offset);
    repairs->direct_offsets = (ptrdiff_t *)(memory + rows_offset);
    repairs->taps = (pc_offset_pair *)(memory + taps_offset);
    repairs->panel = (real *)(memory + panel_offset);
    pc_pack_winograd_input(conv, repairs->winograd, repairs->layout, repairs->block, repairs->input);

    const pc_view windows = pc_make_window_view(input, repairs->input);
    pc_list_pixels(windows.strides, repairs->block->size, repairs->direct_offsets);
    ptrdiff_t *direct_offset = repairs->direct_offsets;
    for (int64_t i = 0; i < output_pixels; i++)
        if (repairs->plan->actions[i] == RECOMPUTE)
            *direct_offset++ = repairs->direct_offsets[i];
    pc_list_taps(input, conv->windows, pc_make_tap_major_view(NULL, conv->weight.shape, repairs->panel_width).strides,
                 repairs->taps);
    return PYCONV_OK;
}

void pc_repair_panel(const pc_repairs *repairs, int64_t channel, real *sums, real *buffer) {
    const pc_conv *conv = repairs->conv;
    const int64_t width = repairs->panel_width;
    if (repairs->plan->direct_count) {
        pc_trace("winograd.fallback");
        pc_pack_gemm_panel(repairs->panel, conv, channel, width);
        pc_run_gemm(&(pc_gemm){
            .m = repairs->plan->direct_count,
            .n = width,
            .k = pc_count_group_inputs(conv),
            .tap_count = pc_count_taps(conv->windows),
            .tap_offsets = repairs->taps,
            .a = repairs->input,
            .a_row_offsets = repairs->direct_offsets,
            .a_k_stride = 1,
            .b = repairs->panel,
            .b_k_stride = width,
            .c = buffer,
            .c_row_stride = width,
        });
    }
    real constants[2][PC_LANES] = {0};
    for (int i = 0; i < PC_LANES; i++)
        constants[1][i] = NAN;
    const int64_t pixel_count = pc_count_pixels(repairs->block->size);
    for (int64_t i = 0; i < pixel_count; i++) {
        const repair_action action = repairs->plan->actions[i];
        if (action == KEEP)
            continue;
        for (int64_t first = 0; first < width; first += PC_LANES)
            memcpy(sums + i * width + first, action == RECOMPUTE ? buffer + first : constants[action == SET_NAN],
                   PC_VECTOR_BYTES);
        if (action == RECOMPUTE)
            buffer += width;
    }
}
