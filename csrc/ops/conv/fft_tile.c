#include "ops/conv/fft_tile.h"

#include "kernels/window_mask.h"
#include "ops/common/input_packing.h"

void pc_pack_fft_tile(const pc_fft_tile *tile) {
    const pc_conv *conv = tile->conv;
    const ptrdiff_t *strides = tile->planes.strides;
    const int64_t input_count = conv->x.shape[PC_C];
    pc_region region = pc_make_region(conv->x.shape);
    bool has_gaps = false;
    for (int axis = PC_W; axis >= PC_D; axis--) {
        const pyconv_window *window = &conv->windows[axis - PC_D];
        region.start[axis] = pc_get_window_start(window, 0);
        region.step[axis] = window->dilation;
        region.count[axis] = conv->output.y.shape[axis] + window->kernel - 1;
        has_gaps |= axis > PC_D && region.count[axis] * strides[axis] < strides[axis - 1];
    }
    const int64_t first_zero = has_gaps && tile->input_span > region.count[PC_W] ? 0 : tile->input_span;
    for (int64_t input = 0; input < input_count; input++)
        memset(tile->planes.data + input * strides[PC_C] + first_zero, 0,
               (pc_max(tile->length, tile->input_span) + PC_OVERREAD - first_zero) * sizeof(real));
    pc_load_padded(&tile->planes, &conv->x, conv->padding_mode, &region);
    if (input_count > 1)
        pc_compute_magnitudes(tile->samples, tile->planes.data, tile->input_span, input_count, strides[PC_C]);
}

// Divides the axes from `axis` on into cells, so that each window contains a whole one, and looks for a large sample in
// every cell. Cells leave out zero padding.
static bool check_cells(const pc_fft_tile *tile, real threshold, int axis, const real *samples, int64_t *cell_size) {
    if (axis == PC_RANK) {
        for (int64_t z = 0; z < cell_size[PC_D]; z++)
            for (int64_t y = 0; y < cell_size[PC_H]; y++) {
                const real *row = samples + z * tile->planes.strides[PC_D] + y * tile->planes.strides[PC_H];
                if (pc_find_large_value(row, cell_size[PC_W], threshold) < cell_size[PC_W])
                    return true;
            }
        return false;
    }
    const pc_conv *conv = tile->conv;
    const pyconv_window *window = &conv->windows[axis - PC_D];
    const int64_t output_count = conv->output.y.shape[axis];
    int64_t data_start = 0;
    int64_t data_end = output_count + window->kernel - 1;
    if (conv->padding_mode == PYCONV_ZEROS) {
        const pc_range indices = {.first = -window->before, .count = data_end, .step = window->dilation};
        const pc_range data = pc_clip_range(indices, conv->x.shape[axis]);
        data_start = (data.first - indices.first) / indices.step;
        data_end = data_start + data.count;
    }
    for (int64_t output = 0; output < output_count;) {
        const int64_t end = pc_min(output + window->kernel, data_end);
        // A cell at the end of the data serves all the remaining windows.
        const int64_t last_output = end == data_end ? output_count - 1 : output;
        const int64_t start = pc_max(pc_max(last_output, data_start), end - (window->kernel + 1) / 2);
        cell_size[axis] = end - start;
        if (end <= start ||
            !check_cells(tile, threshold, axis + 1, samples + start * tile->planes.strides[axis], cell_size))
            return false;
        output = start + 1;
    }
    return true;
}

bool pc_has_large_sample_in_each_window(const pc_fft_tile *tile, real threshold) {
    return check_cells(tile, threshold, PC_D, tile->samples, (int64_t[PC_RANK]){0});
}
