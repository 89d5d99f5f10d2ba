#include "ops/winograd/transforms.h"

#include "kernels/winograd_transform.h"

enum {
    INTERMEDIATE_VALUES = (24 << 10) / sizeof(real),   // between the two passes, on the stack and in the L1 cache
    MAX_INPUT_LENGTH = INTERMEDIATE_VALUES / (8 * 24), // leaves space for 24 columns of the largest tiles
};

// The input of one row of tiles, for one run of subkernels. Each array is {vertical, horizontal}.
typedef struct {
    const real *data;
    ptrdiff_t strides[2];
    int64_t first[2], end[2]; // the indices that exist
    int64_t length;           // contiguous values at each of them
} row_source;

PC_INLINE int64_t clamp_index(int64_t index, int64_t end) { return pc_max(0, pc_min(index, end)); }

// The vertical pass over the columns [first_column, first_column + column_count), which adjacent tiles share. The
// result is (point, column, `length` in whole vectors).
static void transform_columns(const pc_winograd_axis *axis, int height, const row_source *src, int64_t first_column,
                              int64_t column_count, real *dst) {
    const int64_t column_stride = pc_round_to_vectors(src->length);
    const int64_t row_stride = column_count * column_stride;
    const int64_t first = clamp_index(src->first[1] - first_column, column_count);
    const int64_t end = clamp_index(src->end[1] - first_column, column_count);
    for (real *row = dst; end - first < column_count && row < dst + height * row_stride; row += row_stride) {
        memset(row, 0, first * column_stride * sizeof(real));
        memset(row + end * column_stride, 0, (column_count - end) * column_stride * sizeof(real));
    }
    const pc_winograd_pass pass = {
        .tile_size = height,
        .full_tile_size = axis->tile_size,
        .dst = dst + first * column_stride,
        .src = src->data + (first_column + first) * src->strides[1],
        .dst_stride = row_stride,
        .src_stride = src->strides[0],
        .outer = PC_SINGLE_ITERATION,
        .inner = {.count = end - first, .dst_stride = column_stride, .src_stride = src->strides[1]},
        .length = src->length,
    };
    pc_run_input_transform(&pass, clamp_index(src->first[0], height), clamp_index(src->end[0], height));
}

static void transform_input_row(const pc_winograd_plan *winograd, const pc_tile_row *row, row_source src, real *dst,
                                ptrdiff_t point_stride) {
    const pc_winograd_axis *axis = &winograd->axes[1];
    const int height = pc_get_tile_size(&winograd->axes[0], row->height);
    const int last_width = pc_get_tile_size(axis, row->width - (row->count - 1) * axis->output_count);
    _Alignas(PC_CACHE_LINE) real intermediate[INTERMEDIATE_VALUES];
    for (int64_t remaining = src.length; remaining; remaining -= src.length) {
        src.length = pc_min(MAX_INPUT_LENGTH, remaining);
        const int64_t column_stride = pc_round_to_vectors(src.length);
        const int64_t max_columns = INTERMEDIATE_VALUES / (height * column_stride);
        const int64_t chunk_size =
            pc_split_evenly(row->count, (max_columns - axis->tap_count + 1) / axis->output_count);
        for (int64_t tile = 0; tile < row->count; tile += chunk_size) {
            const int64_t count = pc_min(chunk_size, row->count - tile);
            const int width = tile + count == row->count ? last_width : axis->tile_size;
            const int64_t first_column = tile * axis->output_count;
            const int64_t column_count = (count - 1) * axis->output_count + width;
            const bool needs_vertical_pass = height > 1 || src.first[0] > 0 || src.end[0] < 1 ||
                                             src.first[1] > first_column || src.end[1] < first_column + column_count;
            if (needs_vertical_pass)
                transform_columns(&winograd->axes[0], height, &src, first_column, column_count, intermediate);
            const ptrdiff_t src_stride = needs_vertical_pass ? column_stride : src.strides[1];
            pc_winograd_pass pass = {
                .tile_size = axis->tile_size,
                .full_tile_size = axis->tile_size,
                .dst = dst + tile * winograd->tile_stride,
                .src = needs_vertical_pass ? intermediate : src.data + first_column * src_stride,
                .dst_stride = point_stride,
                .src_stride = src_stride,
                .outer = {.count = height,
                          .dst_stride = axis->tile_size * point_stride,
                          .src_stride = column_count * src_stride},
                .inner = {.count = count - (width < axis->tile_size),
                          .dst_stride = winograd->tile_stride,
                          .src_stride = axis->output_count * src_stride},
                .length = src.length,
            };
            pc_run_input_transform(&pass, 0, pass.tile_size);
            if (width == axis->tile_size)
                continue;
            pass.tile_size = width;
            pass.dst += pass.inner.count * pass.inner.dst_stride;
            pass.src += pass.inner.count * pass.inner.src_stride;
            pass.inner.count = 1;
            pc_run_input_transform(&pass, 0, width);
        }
        src.data += src.length;
        dst += src.length;
    }
}

pc_tile_source pc_pack_winograd_input(const pc_conv *conv, const pc_winograd_plan *winograd,
                                      const pc_tile_layout *layout, const pc_block *block, real *packed) {
    const pc_input_layout *input = &layout->packed_input;
    const pc_block inputs = pc_round_to_tiles(winograd, pc_get_input_channels(conv, *block));
    pc_pack_input(input, packed, &conv->x, NULL, winograd->windows, conv->padding_mode, &inputs);
    pc_tile_source source = {
        .data = packed, .end = {layout->slice_count, input->axes[1].length, input->axes[2].length}, .is_packed = true};
    memcpy(source.strides, input->strides, sizeof source.strides);
    return source;
}

// The transform loads whole vectors of channels, and supplies zeros for padding.
static bool reads_unpacked(const pc_conv *conv, const pc_winograd_plan *winograd) {
    const pyconv_window *depth = &conv->windows[0];
    return pc_is_native(&conv->x) && conv->x.strides[PC_C] == sizeof(real) && winograd->channels % PC_LANES == 0 &&
           conv->padding_mode == PYCONV_ZEROS && depth->stride == 1 && depth->dilation == 1;
}

pc_tile_source pc_open_winograd_input(const pc_conv *conv, const pc_winograd_plan *winograd,
                                      const pc_tile_layout *layout, const pc_block *block, real *packed) {
    if (!reads_unpacked(conv, winograd))
        return pc_pack_winograd_input(conv, winograd, layout, block, packed);
    const pc_view x = pc_make_view(&conv->x);
    pc_block inputs = pc_get_input_channels(conv, *block);
    pc_tile_source source = {0};
    for (int i = 0; i < 3; i++) {
        const int64_t start = pc_get_window_start(&conv->windows[i], block->start[PC_D + i]);
        const int64_t length = layout->packed_input.axes[i].length;
        inputs.start[PC_D + i] = start;
        source.first[i] = clamp_index(-start, length);
        source.end[i] = clamp_index(conv->x.shape[PC_D + i] - start, length);
    }
    source.data = x.data + pc_get_offset(x.strides, inputs.start);
    memcpy(source.strides, x.strides, sizeof source.strides);
    return source;
}

// `origin` is the row's first tap in the slice.
static row_source slice_row_source(const pc_winograd_plan *winograd, const pc_tile_source *source, int64_t n,
                                   int64_t slice, const int64_t *origin) {
    row_source row = {.data = source->data + n * source->strides[PC_N] + slice * source->strides[PC_D]};
    for (int i = 0; i < 2; i++) {
        const int64_t step = winograd->axes[i].input_step;
        row.data += origin[i] * source->strides[PC_H + i];
        row.strides[i] = step * source->strides[PC_H + i];
        row.first[i] = pc_ceil_div(pc_max(0, source->first[1 + i] - origin[i]), step);
        row.end[i] = pc_ceil_div(pc_max(0, source->end[1 + i] - origin[i]), step);
    }
    if (slice < source->first[0] || slice >= source->end[0])
        row.end[0] = row.first[0];
    return row;
}

void pc_transform_input(const pc_winograd_plan *winograd, const pc_tile_layout *layout, const int64_t *size,
                        const pc_tile_source *source, real *transformed) {
    // The horizontal phases are adjacent in a packed input, so they are transformed as one run. A run's last vector
    // may overwrite the start of the next run, which is stored later.
    const int64_t run_phases = source->is_packed ? winograd->axes[1].phase_count : 1;
    for (int64_t n = 0; n < size[PC_N]; n++)
        for (int64_t slice = 0; slice < layout->slice_count; slice++) {
            PC_FOR_TILE_ROWS (winograd, size, row)
                for (int64_t subkernel = 0; subkernel < winograd->subkernel_count; subkernel += run_phases) {
                    int64_t origin[2];
                    pc_get_subkernel_origin(winograd, subkernel, origin);
                    origin[0] = origin[0] * winograd->axes[0].dilation + row.y * winograd->windows[1].stride;
                    origin[1] = origin[1] * winograd->axes[1].dilation + row.x * winograd->windows[2].stride;
                    row_source src = slice_row_source(winograd, source, n, slice, origin);
                    src.length = run_phases * winograd->channels;
                    real *dst = transformed + row.first * winograd->tile_stride + subkernel * winograd->channels;
                    transform_input_row(winograd, &row, src, dst, layout->point_stride);
                }
            transformed += layout->tile_count * winograd->tile_stride;
        }
}

double pc_estimate_input_transform_cycles(const pc_conv *conv, const pc_winograd_plan *winograd) {
    const int64_t *shape = conv->output.y.shape;
    const pc_tile_layout layout = pc_make_tile_layout(winograd, shape);
    const double halo_factor = conv->windows[0].kernel > 1 ? pc_tuning.winograd_depth_halo_factor : 1;
    const double slice_count = (double)shape[PC_N] * layout.slice_count * halo_factor;

    const int64_t packed_shape[] = {1, winograd->channels, 1, pc_min(layout.packed_input.axes[1].length, INT32_MAX),
                                    pc_min(layout.packed_input.axes[2].length, INT32_MAX)};
    const double range_check_cycles =
        pc_tuning.range_check_pixel_cycles + pc_tuning.range_check_vector_cycles * pc_count_vectors(winograd->channels);
    const double copy_cycles =
        reads_unpacked(conv, winograd) ? 0 : pc_estimate_copy_cycles(packed_shape, pc_is_channels_last(&conv->x), true);
    const double packing_cycles = copy_cycles + pc_count_pixels(packed_shape) * range_check_cycles;

    const int64_t phase_count = winograd->axes[1].phase_count;
    const int64_t run_length = phase_count * winograd->channels;
    const double run_vectors =
        pc_count_vectors(run_length) + (run_length % PC_LANES ? pc_tuning.partial_vector_penalty : 0);
    const double tile_cycles =
        winograd->subkernel_count / phase_count * run_vectors * pc_estimate_tile_cycles(winograd) +
        pc_tuning.winograd_tile_cycles;
    const double slice_cycles = pc_tuning.winograd_slice_cycles + pc_tuning.winograd_packing_factor * packing_cycles +
                                layout.tile_count * tile_cycles +
                                pc_tuning.winograd_input_row_cycles * pc_count_tile_rows(winograd, shape) *
                                    winograd->subkernel_count / phase_count;
    return conv->groups * (pc_tuning.winograd_group_cycles + slice_count * slice_cycles);
}

void pc_transform_filter_tiles(const pc_winograd_plan *winograd, const pc_tile_batch *batch) {
    PC_ASSERT(batch->length % PC_LANES == 0);
    const int height = winograd->axes[0].tile_size;
    pc_winograd_pass horizontal = {
        .tile_size = winograd->axes[1].tile_size,
        .full_tile_size = winograd->axes[1].tile_size,
        .dst = batch->points,
        .src = batch->spatial,
        .dst_stride = batch->point_stride,
        .src_stride = batch->spatial_strides[1],
        .outer = PC_SINGLE_ITERATION,
        .inner = {.count = batch->count,
                  .dst_stride = batch->point_tile_stride,
                  .src_stride = batch->spatial_tile_stride},
        .length = batch->length,
    };
    if (height == 1) {
        pc_run_filter_transform(&horizontal, batch->size[1]);
        return;
    }
    _Alignas(PC_CACHE_LINE) real intermediate[INTERMEDIATE_VALUES];
    const int64_t row_size = batch->size[1] * batch->length;
    const int64_t chunk_size = pc_split_evenly(batch->count, INTERMEDIATE_VALUES / (height * row_size));
    for (int64_t tile = 0; tile < batch->count; tile += chunk_size) {
        const int64_t count = pc_min(chunk_size, batch->count - tile);
        const pc_winograd_pass vertical = {
            .tile_size = height,
            .full_tile_size = winograd->axes[0].tile_size,
            .dst = intermediate,
            .src = batch->spatial + tile * batch->spatial_tile_stride,
            .dst_stride = count * row_size,
            .src_stride = batch->spatial_strides[0],
            .outer = {.count = count, .dst_stride = row_size, .src_stride = batch->spatial_tile_stride},
            .inner = {.count = batch->size[1], .dst_stride = batch->length, .src_stride = batch->spatial_strides[1]},
            .length = batch->length,
        };
        pc_run_filter_transform(&vertical, batch->size[0]);
        horizontal.dst = batch->points + tile * batch->point_tile_stride;
        horizontal.src = intermediate;
        horizontal.src_stride = batch->length;
        horizontal.outer = (pc_loop){
            .count = height, .dst_stride = horizontal.tile_size * batch->point_stride, .src_stride = count * row_size};
        horizontal.inner.count = count;
        horizontal.inner.src_stride = row_size;
        pc_run_filter_transform(&horizontal, batch->size[1]);
    }
}

void pc_transform_output_tiles(const pc_winograd_plan *winograd, const pc_tile_batch *batch, const int *valid_size,
                               pc_epilogue epilogue) {
    PC_ASSERT(batch->point_tile_stride % PC_LANES == 0 && batch->length <= batch->point_tile_stride);
    const int full_width = winograd->axes[1].tile_size;
    int tile_size[2], result_count[2];
    for (int i = 0; i < 2; i++) {
        const pc_winograd_axis *axis = &winograd->axes[i];
        tile_size[i] = pc_get_tile_size(axis, valid_size[i]);
        result_count[i] = batch->size[i] - (axis->tile_size - tile_size[i]);
    }
    const int height = tile_size[0];
    const int width = tile_size[1];
    pc_winograd_pass horizontal = {
        .tile_size = width,
        .full_tile_size = full_width,
        .dst = batch->spatial,
        .src = batch->points,
        .dst_stride = batch->spatial_strides[1],
        .src_stride = batch->point_stride,
        .outer = PC_SINGLE_ITERATION,
        .inner = {.count = batch->count,
                  .dst_stride = batch->spatial_tile_stride,
                  .src_stride = batch->point_tile_stride},
        .length = batch->length,
    };
    if (height == 1) {
        pc_run_output_transform(&horizontal, result_count[1], valid_size[1], &epilogue);
        return;
    }
    _Alignas(PC_CACHE_LINE) real intermediate[INTERMEDIATE_VALUES];
    const int64_t chunk_size =
        pc_split_evenly(batch->count, INTERMEDIATE_VALUES / (result_count[0] * width * batch->point_tile_stride));
    for (int64_t tile = 0; tile < batch->count; tile += chunk_size) {
        const int64_t count = pc_min(chunk_size, batch->count - tile);
        const int64_t column_size = count * batch->point_tile_stride;
        const pc_winograd_pass vertical = {
            .tile_size = height,
            .full_tile_size = winograd->axes[0].tile_size,
            .dst = intermediate,
            .src = batch->points + tile * batch->point_tile_stride,
            .dst_stride = width * column_size,
            .src_stride = full_width * batch->point_stride,
            .outer = PC_SINGLE_ITERATION,
            .inner = {.count = width, .dst_stride = column_size, .src_stride = batch->point_stride},
            .length = column_size,
        };
        pc_run_output_transform(&vertical, result_count[0], 0, NULL);
        const ptrdiff_t offset = tile * batch->spatial_tile_stride;
        const pc_epilogue chunk_epilogue = pc_offset_epilogue(epilogue, 0, offset);
        horizontal.dst = batch->spatial + offset;
        horizontal.src = intermediate;
        horizontal.src_stride = column_size;
        horizontal.outer = (pc_loop){
            .count = valid_size[0], .dst_stride = batch->spatial_strides[0], .src_stride = width * column_size};
        horizontal.inner.count = count;
        pc_run_output_transform(&horizontal, result_count[1], valid_size[1], &chunk_epilogue);
    }
}
