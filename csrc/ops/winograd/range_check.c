#include "ops/winograd/range_check.h"

#include "kernels/dynamic_range.h"
#include "kernels/value_scan.h"

// As a plan's max_squared_ratio, for the squared norms of a weight gradient's taps.
static const real MAX_TAP_RATIO = 1024;

size_t pc_get_range_check_bytes(const pc_winograd_plan *winograd, const pc_tile_layout *layout) {
    const int64_t pixel_count = layout->packed_input.strides[PC_D] / winograd->channels;
    return (pixel_count + layout->packed_input.axes[2].length + PC_OVERREAD) * sizeof(real);
}

// Checks together all the tiles of one dilation phase of a slice, whose first output is (y, x). Returns the result of
// pc_check_dynamic_range().
static real check_phase(const pc_conv *conv, const pc_winograd_plan *winograd, const int64_t *size,
                        const int64_t *phase, const real *squared_norms, int64_t width, real_index *run_lengths) {
    pc_magnitude_tile tile = {.magnitudes = squared_norms + phase[0] * width + phase[1]};
    for (int i = 0; i < 2; i++) {
        pyconv_window window = conv->windows[1 + i];
        const int64_t output_count = pc_ceil_div(size[PC_H + i] - phase[i], window.dilation);
        tile.strides[i] = window.dilation * (i ? 1 : width);
        tile.kernel[i] = window.kernel;
        window.dilation = 1;
        tile.used_size[i] = pc_get_window_span(&window, output_count);
        tile.transformed_size[i] = pc_get_transformed_size(winograd, i, output_count);
    }
    return pc_check_dynamic_range(&tile, winograd->max_squared_ratio, run_lengths);
}

static void compute_slice_norms(real *norms, const pc_tile_source *source, const real *slice,
                                const pc_packed_axis *axes, int64_t channels) {
    const int64_t width = axes[2].length;
    if (source->is_packed) {
        pc_compute_squared_norms(norms, slice, axes[1].length * width, channels, channels, 1);
        return;
    }
    memset(norms, 0, axes[1].length * width * sizeof(real));
    for (int64_t y = source->first[1]; y < source->end[1]; y++) {
        const real *row = slice + y * source->strides[PC_H] + source->first[2] * source->strides[PC_W];
        pc_compute_squared_norms(norms + y * width + source->first[2], row, source->end[2] - source->first[2], channels,
                                 source->strides[PC_W], 1);
    }
}

// Squares may underflow, so this reads the values.
static bool is_zero_slice(const pc_tile_source *source, const real *slice, int64_t channels) {
    const bool is_contiguous = source->strides[PC_W] == channels;
    const int64_t run_pixels = is_contiguous ? source->end[2] - source->first[2] : 1;
    for (int64_t y = source->first[1]; y < source->end[1]; y++)
        for (int64_t x = source->first[2]; x < source->end[2]; x += run_pixels)
            if (pc_find_value_kinds(slice + y * source->strides[PC_H] + x * source->strides[PC_W],
                                    run_pixels * channels, PC_HAS_NONZERO))
                return false;
    return true;
}

static bool is_slice_in_range(const pc_conv *conv, const pc_winograd_plan *winograd, const int64_t *size,
                              const real *squared_norms, int64_t width, real_index *run_lengths) {
    // Every tile's maximum is then at least the minimum.
    const real min_maximum = PC_WINOGRAD_MIN_SQUARED_NORM * winograd->max_squared_ratio;
    int64_t phase[2];
    for (phase[0] = 0; phase[0] < pc_min(conv->windows[1].dilation, size[PC_H]); phase[0]++)
        for (phase[1] = 0; phase[1] < pc_min(conv->windows[2].dilation, size[PC_W]); phase[1]++)
            if (check_phase(conv, winograd, size, phase, squared_norms, width, run_lengths) < min_maximum)
                return false;
    return true;
}

bool pc_is_block_in_range(const pc_conv *conv, const pc_winograd_plan *winograd, const pc_tile_layout *layout,
                          const int64_t *size, const pc_tile_source *source, void *scratch) {
    const pc_packed_axis *axes = layout->packed_input.axes;
    real *squared_norms = (real *)scratch + pc_round_to_vectors(axes[2].length);
    for (int64_t n = 0; n < size[PC_N]; n++)
        for (int64_t z = source->first[0]; z < source->end[0]; z++) {
            const real *slice = source->data + n * source->strides[PC_N] + z * source->strides[PC_D];
            compute_slice_norms(squared_norms, source, slice, axes, winograd->channels);
            if (!is_slice_in_range(conv, winograd, size, squared_norms, axes[2].length, scratch) &&
                !is_zero_slice(source, slice, winograd->channels))
                return false;
        }
    return true;
}

// All taps of a channel sum nearly the same pixels, so one that is far larger than another contains an outlier that the
// other lacks. Channels that are small beside the geometric mean of all, such as dead ones, do not count.
bool pc_weight_gradient_needs_fallback(const pc_conv *conv, const pc_view *sums) {
    const int64_t input_count = pc_count_group_inputs(conv);
    double exponent_sum = 0;
    double nonzero_count = 0;
    double max_outlier = 0;
    double max_squared_norm = 0;
    for (int64_t first = 0; first < input_count; first += PC_LANES) {
        const int64_t count = pc_min(PC_LANES, input_count - first);
        real squared_norms[PC_LANES], maxima[PC_LANES], minima[PC_LANES];
        for (int64_t tap = 0; tap < pc_count_taps(conv->windows); tap++) {
            pc_compute_squared_norms(squared_norms,
                                     sums->data + first * sums->strides[PC_C] + tap * sums->strides[PC_W], count,
                                     conv->output.y.shape[PC_C], sums->strides[PC_C], 1);
            for (int64_t i = 0; i < count; i++) {
                if (!isfinite(squared_norms[i]))
                    return true;
                if (!tap || squared_norms[i] > maxima[i])
                    maxima[i] = squared_norms[i];
                if (!tap || squared_norms[i] < minima[i])
                    minima[i] = squared_norms[i];
            }
        }
        for (int64_t i = 0; i < count; i++) {
            if (minima[i] > 0) {
                exponent_sum += ilogb(minima[i]);
                nonzero_count++;
            }
            max_squared_norm = fmax(max_squared_norm, maxima[i]);
            if (maxima[i] / MAX_TAP_RATIO > minima[i])
                max_outlier = fmax(max_outlier, maxima[i]);
        }
    }
    if (max_squared_norm < PC_WINOGRAD_MIN_SQUARED_NORM)
        return true; // the squares may have underflowed
    return max_outlier > (nonzero_count ? MAX_TAP_RATIO * exp2(exponent_sum / nonzero_count) : 0);
}
