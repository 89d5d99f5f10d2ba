// Window geometry along one axis. Output i reads the input indices i * stride - before + k * dilation, for k < kernel.
#pragma once

#include "runtime/common.h"

// The indices first, first + step, ...
typedef struct {
    int64_t first, count, step;
} pc_range;

// The window of an axis that is left as it is.
#define PC_IDENTITY_WINDOW ((pyconv_window){.kernel = 1, .stride = 1, .dilation = 1})

// The size of a kernel with these three windows.
PC_INLINE int64_t pc_count_taps(const pyconv_window *windows) {
    return pc_saturating_mul(windows[0].kernel * windows[1].kernel, windows[2].kernel);
}

// The input index of an output's first tap. It is negative in the leading padding.
PC_INLINE int64_t pc_get_window_start(const pyconv_window *window, int64_t output) {
    return output * window->stride - window->before;
}

// How many inputs `output_count` consecutive windows cover.
PC_INLINE int64_t pc_get_window_span(const pyconv_window *window, int64_t output_count) {
    return (output_count - 1) * window->stride + (window->kernel - 1) * window->dilation + 1;
}

// Those inputs, for the windows from the output `first` on. The range includes any padding.
PC_INLINE pc_range pc_get_window_inputs(const pyconv_window *window, int64_t first, int64_t output_count) {
    return (pc_range){
        .first = pc_get_window_start(window, first), .count = pc_get_window_span(window, output_count), .step = 1};
}

// The outputs whose span lies within the input indices [start, end). The range is not clipped to the outputs that
// exist, so `first` may be negative, and so may `count` if it is empty.
PC_INLINE pc_range pc_find_windows_within(const pyconv_window *window, int64_t start, int64_t end) {
    const int64_t first = -pc_floor_div(-start - window->before, window->stride);
    const int64_t last = pc_floor_div(end + window->before - pc_get_window_span(window, 1), window->stride);
    return (pc_range){.first = first, .count = last + 1 - first, .step = 1};
}

// The same for the outputs whose span overlaps [start, end).
PC_INLINE pc_range pc_find_windows_overlapping(const pyconv_window *window, int64_t start, int64_t end) {
    const int64_t halo = pc_get_window_span(window, 1) - 1;
    return pc_find_windows_within(window, start - halo, end + halo);
}

// The output size for an input of `size`: 0 if no window fits.
PC_INLINE int64_t pc_count_windows(const pyconv_window *window, int64_t size) {
    return pc_max(0, pc_find_windows_within(window, -window->before, size + window->after).count);
}

// The part of a range with a positive step that lies within [0, size). An empty result has a count of 0.
PC_INLINE pc_range pc_clip_range(pc_range range, int64_t size) {
    if (range.first < 0) {
        const int64_t skipped_count = pc_ceil_div(-range.first, range.step);
        range.first += skipped_count * range.step;
        range.count -= skipped_count;
    }
    if (range.first + (range.count - 1) * range.step >= size)
        range.count = pc_min(range.count, pc_ceil_div(size - range.first, range.step));
    range.count = pc_max(0, range.count);
    return range;
}

// Consecutive outputs whose windows have the same taps within the input. The other taps lie in the padding.
typedef struct {
    int64_t first_tap, tap_count; // 0 taps if the windows lie wholly in the padding
    int64_t output_count;
} pc_unpadded_run;

// The longest such run from `output` on, up to `end`, for an input of `size`.
PC_INLINE pc_unpadded_run pc_get_unpadded_run(const pyconv_window *window, int64_t size, int64_t output, int64_t end) {
    const int64_t start = pc_get_window_start(window, output);
    const int64_t first_tap = pc_min(window->kernel, pc_ceil_div(pc_max(0, -start), window->dilation));
    const int64_t end_tap = pc_min(window->kernel, pc_ceil_div(pc_max(0, size - start), window->dilation));
    int64_t distance = (end - output) * window->stride; // until the next tap enters or leaves the input
    if (first_tap)
        distance = pc_min(distance, -start - (first_tap - 1) * window->dilation);
    if (end_tap)
        distance = pc_min(distance, size - start - (end_tap - 1) * window->dilation);
    return (pc_unpadded_run){.first_tap = first_tap,
                             .tap_count = end_tap - first_tap,
                             .output_count = pc_ceil_div(distance, window->stride)};
}
