#include "ops/winograd/weights.h"

#include "kernels/winograd_transform.h"

// The chunk's weights that exist.
static pyconv_tensor slice_chunk(const pc_conv *conv, const pc_weight_chunk *chunk) {
    const int64_t group_outputs = pc_count_group_outputs(conv);
    const int64_t filter = chunk->first_output % group_outputs;
    pyconv_tensor weight = pc_get_group_weights(conv, chunk->first_output / group_outputs);
    pc_narrow(&weight, PC_N, filter, 1, pc_min(chunk->width, group_outputs - filter));
    pc_narrow(&weight, PC_C, chunk->first_input, 1, chunk->input_count);
    return weight;
}

void pc_gather_taps(const pc_conv *conv, const pc_winograd_plan *winograd, const pc_weight_chunk *chunk, real *dst) {
    const pyconv_window *windows = winograd->windows;
    const pyconv_tensor weight = slice_chunk(conv, chunk);
    const pc_region region = pc_make_region(
        (int64_t[]){chunk->width, chunk->input_count, windows[0].kernel, windows[1].kernel, windows[2].kernel});
    const pc_view view = pc_make_gathered_view(winograd, dst, chunk->width);
    pc_load_padded(&view, &weight, PYCONV_ZEROS, &region);
}

pc_view pc_open_taps(const pc_conv *conv, const pc_winograd_plan *winograd, const pc_weight_chunk *chunk,
                     real *buffer) {
    const pyconv_tensor weight = slice_chunk(conv, chunk);
    if (pc_is_native(&weight) && weight.strides[PC_N] == sizeof(real) && weight.shape[PC_N] == chunk->width &&
        pc_count_taps(winograd->windows) == pc_count_taps(conv->windows))
        return pc_make_view(&weight);
    pc_gather_taps(conv, winograd, chunk, buffer);
    return pc_make_gathered_view(winograd, buffer, chunk->width);
}

void pc_transform_tap_columns(const pc_winograd_plan *winograd, const pc_weight_chunk *chunk, const pc_view *taps,
                              real *columns) {
    const pc_winograd_axis *axes = winograd->axes;
    const int64_t column_stride = pc_get_point_weight_stride(winograd, chunk);
    pc_winograd_pass pass = {
        .tile_size = axes[0].tile_size,
        .full_tile_size = axes[0].tile_size,
        .dst = columns,
        .dst_stride = axes[1].tap_count * column_stride,
        .src_stride = winograd->windows[1].stride * taps->strides[PC_H],
        .outer = {.count = axes[1].tap_count,
                  .dst_stride = column_stride,
                  .src_stride = winograd->windows[2].stride * taps->strides[PC_W]},
        .inner = {.count = chunk->input_count, .dst_stride = chunk->width, .src_stride = taps->strides[PC_C]},
        .length = chunk->width,
    };
    int64_t origin[PC_RANK] = {0};
    for (; origin[PC_D] < winograd->windows[0].kernel; origin[PC_D]++)
        for (int64_t subkernel = 0; subkernel < winograd->subkernel_count; subkernel++) {
            pc_get_subkernel_origin(winograd, subkernel, origin + PC_H);
            pass.src = taps->data + pc_get_offset(taps->strides, origin);
            pc_run_filter_transform(&pass, axes[0].tap_count);
            pass.dst += chunk->input_count * chunk->width;
        }
}

void pc_transform_point_row(const pc_winograd_plan *winograd, const pc_weight_chunk *chunk, const real *columns, int y,
                            real *dst, int64_t dst_input_count) {
    const pc_winograd_axis *axis = &winograd->axes[1];
    const int64_t column_stride = pc_get_point_weight_stride(winograd, chunk);
    const pc_weight_chunk dst_chunk = {.width = chunk->width, .input_count = dst_input_count};
    const pc_winograd_pass pass = {
        .tile_size = axis->tile_size,
        .full_tile_size = axis->tile_size,
        .dst = dst,
        .src = columns + y * axis->tap_count * column_stride,
        .dst_stride = pc_get_point_weight_stride(winograd, &dst_chunk),
        .src_stride = column_stride,
        .outer = PC_SINGLE_ITERATION,
        .inner = {.count = winograd->windows[0].kernel * winograd->subkernel_count,
                  .dst_stride = dst_input_count * chunk->width,
                  .src_stride = chunk->input_count * chunk->width},
        .length = chunk->input_count * chunk->width,
    };
    pc_run_filter_transform(&pass, axis->tap_count);
}
