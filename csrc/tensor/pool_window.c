#include "tensor/pool_window.h"

pc_pool_axis pc_make_pool_axis(const pyconv_pool_options *options, const pyconv_tensor *x, const pyconv_tensor *y,
                               int axis) {
    pc_pool_axis result = {
        .window = options->windows[axis - PC_D],
        .inputs = x->shape[axis],
        .outputs = y->shape[axis],
        .count_padding = options->count_padding,
    };
    if (options->adaptive) {
        const int64_t size = pc_ceil_div(result.inputs, result.outputs);
        result.adaptive = result.inputs % result.outputs;
        result.window = (pyconv_window){.kernel = size + result.adaptive, .stride = size, .dilation = 1};
    }
    return result;
}

// The cells of an axis of `dst_size` that overlap cell `index` of an equally long axis of `src_size` cells.
static pc_range scale_cell(int64_t index, int64_t src_size, int64_t dst_size) {
    const int64_t first = index * dst_size / src_size;
    return (pc_range){.first = first, .count = pc_ceil_div((index + 1) * dst_size, src_size) - first, .step = 1};
}

pc_range pc_get_pool_window(const pc_pool_axis *axis, int64_t output) {
    if (axis->adaptive)
        return scale_cell(output, axis->outputs, axis->inputs);
    const pyconv_window *window = &axis->window;
    const pc_range taps = {
        .first = pc_get_window_start(window, output), .count = window->kernel, .step = window->dilation};
    return pc_clip_range(taps, axis->inputs);
}

int64_t pc_get_pool_divisor(const pc_pool_axis *axis, int64_t output) {
    if (axis->adaptive || !axis->count_padding)
        return pc_get_pool_window(axis, output).count;
    const pyconv_window *window = &axis->window;
    const pc_range padded_taps = {.first = output * window->stride, .count = window->kernel, .step = window->dilation};
    return pc_clip_range(padded_taps, window->before + axis->inputs + window->after).count;
}

pc_range pc_get_covering_windows(const pc_pool_axis *axis, int64_t input) {
    if (axis->adaptive)
        return scale_cell(input, axis->inputs, axis->outputs);
    const pyconv_window *window = &axis->window;
    pc_range range = pc_clip_range(pc_find_windows_overlapping(window, input, input + 1), axis->outputs);
    if (window->dilation > 1) { // the input may lie between the taps of a window
        const int64_t end = range.first + range.count;
        while (range.first < end && (input - pc_get_window_start(window, range.first)) % window->dilation)
            range.first++;
        range.step = window->dilation / pc_gcd(window->stride, window->dilation);
        range.count = pc_ceil_div(end - range.first, range.step);
    }
    return range;
}
