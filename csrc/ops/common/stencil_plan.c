#include "ops/common/stencil_plan.h"

#include "runtime/trace.h"

// Shorter rows would be mostly border, so they are packed whole.
enum { MIN_UNPACKED_WIDTH = 24 * PC_LANES };

// A kernel of one row has no vertically adjacent taps. In a horizontal stencil, the taps that are one vector apart
// form the strips, and a single row of outputs still fills the register tile.
static bool is_horizontal(const pyconv_window *windows, const int64_t *shape) {
    return windows[1].kernel == 1 && shape[PC_W] >= 4 * PC_LANES && (shape[PC_H] < 4 || windows[2].kernel > PC_LANES);
}

// The distance between the taps of a strip, in taps; the kernel's size if each strip is a single tap.
static int64_t get_strip_period(const pyconv_window *window, bool steps_by_vector) {
    return window->dilation > 1 ? window->kernel : window->stride * (steps_by_vector ? PC_LANES : 1);
}

void pc_plan_stencil(pc_stencil_plan *plan, const pc_input_layout *layout, const pyconv_window *windows,
                     const int64_t *shape, int64_t channels, const ptrdiff_t *weight_strides, pc_offset_pair *taps) {
    plan->horizontal = is_horizontal(windows, shape);
    plan->halo = pc_get_tap_offset(layout, 1, windows[1].kernel - 1);
    const int strip_axis = plan->horizontal ? 2 : 1;
    const int other_axis = 3 - strip_axis;
    const int64_t kernel = windows[strip_axis].kernel;
    int64_t period = get_strip_period(&windows[strip_axis], plan->horizontal);
    if (plan->horizontal && plan->pixel_size > 1)
        period = kernel;
    plan->strips = (pc_strips){.top_taps = taps, .weight_stride = period * weight_strides[PC_D + strip_axis]};

    for (int height = PC_MAX_STRIP_HEIGHT; height; height--)
        for (int64_t phase = 0; phase < pc_min(period, kernel); phase++) {
            const int64_t tap_count = pc_ceil_div(kernel - phase, period);
            const int64_t max_height = pc_split_evenly(tap_count, PC_MAX_STRIP_HEIGHT);
            for (int64_t first = 0; first < tap_count; first += max_height) {
                if (pc_min(max_height, tap_count - first) != height)
                    continue;
                const int64_t top = phase + first * period;
                const ptrdiff_t input_top = pc_get_tap_offset(layout, strip_axis, top);
                const ptrdiff_t weight_top = top * weight_strides[PC_D + strip_axis];
                for (int64_t c = 0; c < channels; c++)
                    for (int64_t z = 0; z < windows[0].kernel; z++)
                        for (int64_t k = 0; k < windows[other_axis].kernel; k++)
                            *taps++ = (pc_offset_pair){
                                .a = input_top + c * layout->strides[PC_C] + pc_get_tap_offset(layout, 0, z) +
                                     pc_get_tap_offset(layout, other_axis, k),
                                .b = weight_top + c * weight_strides[PC_C] + z * weight_strides[PC_D] +
                                     k * weight_strides[PC_D + other_axis],
                            };
                plan->strips.counts[height - 1] += channels * windows[0].kernel * windows[other_axis].kernel;
            }
        }
}

void pc_run_stencil_plan(const pc_stencil_plan *plan, const pc_view *input, const real *weights,
                         const pc_output_buffer *output, const int64_t *size) {
    const ptrdiff_t *strides = output->view.strides;
    const pc_loop y_loop = {.count = size[PC_H], .dst_stride = strides[PC_H], .src_stride = input->strides[PC_H]};
    const int64_t row_length = size[PC_W] * plan->pixel_size;
    const pc_loop x_loop = {.count = pc_count_vectors(row_length), .dst_stride = PC_LANES, .src_stride = PC_LANES};
    const int last_lanes = row_length - (x_loop.count - 1) * PC_LANES; // of an image row
    const pc_loop rows = plan->horizontal ? x_loop : y_loop;
    const pc_loop columns = plan->horizontal ? y_loop : x_loop;
    const bool has_partial_row = plan->horizontal && last_lanes < PC_LANES;
    // Prefetching in memory order helps only a block that reads most of each input row.
    const double read_length = (double)x_loop.count * PC_LANES * plan->prefetch_count;
    const bool prefetches = !plan->horizontal && y_loop.src_stride > 0 && read_length >= 0.75 * y_loop.src_stride;
    const pc_stencil full_rows = {
        .row_count = rows.count - has_partial_row,
        .column_count = columns.count,
        .lanes = PC_LANES,
        .last_lanes = has_partial_row ? PC_LANES : last_lanes,
        .input_row_stride = rows.src_stride,
        .input_column_stride = columns.src_stride,
        .prefetch_count = prefetches ? plan->prefetch_count : 0,
        .halo = plan->halo,
        .weights = weights,
        .strips = &plan->strips,
        .output_row_stride = rows.dst_stride,
        .output_column_stride = columns.dst_stride,
    };
    for (int64_t n = 0; n < size[PC_N]; n++)
        for (int64_t z = 0; z < size[PC_D]; z++)
            for (int is_partial = !full_rows.row_count; is_partial <= has_partial_row; is_partial++) {
                pc_stencil stencil = full_rows;
                if (is_partial) {
                    stencil.row_count = 1;
                    stencil.lanes = last_lanes;
                    stencil.last_lanes = last_lanes;
                }
                const ptrdiff_t x = is_partial * full_rows.row_count * PC_LANES;
                const ptrdiff_t offset = n * strides[PC_N] + z * strides[PC_D] + x;
                stencil.input = input->data + n * input->strides[PC_N] + z * input->strides[PC_D] + x;
                stencil.output = output->view.data + offset;
                stencil.epilogue = pc_offset_epilogue(output->epilogue, 0, offset);
                pc_run_stencil(&stencil);
            }
}

double pc_estimate_stencil_cycles(const pyconv_window *windows, const int64_t *shape) {
    const bool horizontal = is_horizontal(windows, shape);
    const pyconv_window *window = &windows[horizontal ? 2 : 1];
    const int64_t tap_count = pc_ceil_div(window->kernel, get_strip_period(window, horizontal));
    const double strip_height = pc_split_evenly(tap_count, PC_MAX_STRIP_HEIGHT);
    const double tile_height = pc_split_evenly(shape[horizontal ? PC_W : PC_H], PC_STENCIL_ROWS);
    // A long row is divided among the columns of a tile.
    const bool is_long_row = shape[PC_W] >= PC_STENCIL_ROWS * PC_STENCIL_COLUMNS * PC_LANES;
    const int64_t column_count = !horizontal   ? pc_count_vectors(shape[PC_W])
                                 : is_long_row ? PC_STENCIL_COLUMNS
                                               : shape[PC_H];
    const double tile_size = tile_height * pc_min(PC_STENCIL_COLUMNS, column_count);
    const double loads_per_fma = (tile_height + strip_height - 1) / (tile_height * strip_height);
    const double cycles = fmax(pc_tuning.stencil_min_cycles,
                               pc_tuning.stencil_fma_cycles + loads_per_fma * pc_tuning.stencil_load_cycles);
    return fmax(cycles, pc_tuning.fma_latency / tile_size) +
           pc_tuning.stencil_strip_cycles / (tile_size * strip_height);
}

bool pc_can_read_unpacked(int64_t pixel_size, const pyconv_tensor *x, const pyconv_window *windows) {
    const ptrdiff_t item_size = sizeof(real);
    return pc_is_native(x) && x->shape[PC_W] >= MIN_UNPACKED_WIDTH && windows[2].stride == 1 &&
           x->strides[PC_W] == pixel_size * item_size && (pixel_size == 1 || x->strides[PC_C] == item_size);
}

// Appends the borders to `result`, and shrinks `block` to the interior. Returns false if that is empty.
static bool split_borders(pc_block_regions *result, pc_block *block, const pyconv_tensor *x,
                          const pyconv_window *windows) {
    for (int axis = PC_D; axis < PC_RANK; axis++) {
        const int64_t granularity = axis == PC_W ? PC_LANES : 1;
        const int64_t size = block->size[axis];
        const int64_t overread = granularity - 1; // rows are loaded in whole vectors
        const pc_range inner = pc_find_windows_within(&windows[axis - PC_D], 0, x->shape[axis] - overread);
        const int64_t first = pc_round_up(pc_max(0, inner.first - block->start[axis]), granularity);
        const int64_t inner_end = inner.first + inner.count - block->start[axis];
        const int64_t end = inner_end >= size ? size : inner_end / granularity * granularity;
        if (end <= first)
            return false;
        if (first) {
            pc_block *border = &result->regions[result->count++];
            *border = *block;
            border->size[axis] = first;
        }
        if (end < size) {
            pc_block *border = &result->regions[result->count++];
            *border = *block;
            border->start[axis] += end;
            border->size[axis] -= end;
        }
        block->start[axis] += first;
        block->size[axis] = end - first;
    }
    return true;
}

void pc_split_interior(pc_block_regions *result, pc_block block, bool reads_unpacked, const pyconv_tensor *x,
                       const pyconv_window *windows) {
    pc_block interior = block;
    result->count = 1;
    result->has_interior = reads_unpacked && split_borders(result, &interior, x, windows) &&
                           4 * pc_count_pixels(interior.size) >= 3 * pc_count_pixels(block.size);
    result->regions[0] = result->has_interior ? interior : block;
    if (result->has_interior)
        pc_trace("stencil.unpacked_input");
    else
        result->count = 1;
}
