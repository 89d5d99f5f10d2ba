#include "ops/common/input_packing.h"

#include "kernels/prologue.h"
#include "tensor/padding.h"

// Rows of at least this many values get a padded stride.
enum { MIN_PADDED_ROW = 256 };

// An index of a row that reads the padding is packed by scalar copies, which so many merged phases make up for.
enum { MIN_MERGED_VALUES_PER_EDGE = 16 };

// The scales or shifts of the region's image `index`, or null if they are absent.
static const real *get_channel_values(const pyconv_tensor *values, const pc_region *region, int64_t index) {
    if (!values->data)
        return NULL;
    const char *image = (const char *)values->data + (region->start[PC_N] + index) * values->strides[PC_N];
    return (const real *)image + region->start[PC_C];
}

// `src` is a part of the region without padding, and has all of its images and channels.
static void load_with_prologue(const pc_view *dst, const pyconv_tensor *src, const pc_prologue *prologue,
                               const pc_region *region) {
    const bool needs_load = !pc_is_native(src) || src->strides[PC_C] != sizeof(real);
    if (needs_load)
        pc_load(dst, src);
    const pc_view source = needs_load ? *dst : pc_make_view(src);
    const int64_t shape[] = {1, src->shape[PC_C], src->shape[PC_D], src->shape[PC_H], src->shape[PC_W]};
    for (int64_t n = 0; n < src->shape[PC_N]; n++) {
        pc_view dst_image = *dst;
        pc_view src_image = source;
        dst_image.data += n * dst->strides[PC_N];
        src_image.data += n * source.strides[PC_N];
        const pc_channel_coefficients coefficients = {
            .center = get_channel_values(&prologue->center, region, n),
            .scale = get_channel_values(&prologue->scale, region, n),
            .shift = get_channel_values(&prologue->shift, region, n),
        };
        pc_apply_prologue(&dst_image, &src_image, shape, coefficients, &prologue->activation);
    }
}

// Splits the region into padding runs from `axis` on. The earlier axes of `src` are narrowed already.
static void load_axis(pc_view dst, pyconv_tensor src, const pc_prologue *prologue, pyconv_padding_mode mode,
                      const pc_region *region, int axis) {
    for (; axis < PC_RANK; axis++) {
        const int64_t last = region->start[axis] + (region->count[axis] - 1) * region->step[axis];
        if (region->start[axis] < 0 || last >= src.shape[axis])
            break;
        pc_narrow(&src, axis, region->start[axis], region->step[axis], region->count[axis]);
    }
    if (axis == PC_RANK) {
        if (prologue)
            load_with_prologue(&dst, &src, prologue, region);
        else
            pc_load(&dst, &src);
        return;
    }
    const int64_t step = region->step[axis];
    const int64_t count = region->count[axis];
    for (int64_t i = 0; i < count;) {
        const pc_padding_run run =
            pc_get_padding_run(src.shape[axis], mode, region->start[axis] + i * step, step, count - i);
        if (run.is_zero) {
            int64_t shape[PC_RANK];
            for (int other = 0; other < PC_RANK; other++)
                shape[other] = other == axis ? run.count : other < axis ? src.shape[other] : region->count[other];
            pc_zero(&dst, shape);
        } else {
            pyconv_tensor slice = src;
            pc_narrow(&slice, axis, run.source, run.step, run.count);
            load_axis(dst, slice, prologue, mode, region, axis + 1);
        }
        dst.data += run.count * dst.strides[axis];
        i += run.count;
    }
}

void pc_load_padded(const pc_view *dst, const pyconv_tensor *src, pyconv_padding_mode mode, const pc_region *region) {
    load_axis(*dst, *src, NULL, mode, region, 0);
}

static int64_t get_phase_length(const pc_packed_axis *axis, int64_t kernel, int64_t phase, int64_t output_count) {
    const pyconv_window packed_window = {
        .kernel = axis->phase_count == 1 ? kernel : pc_ceil_div(kernel - phase, axis->phase_count),
        .stride = axis->output_step,
        .dilation = axis->tap_step,
    };
    return pc_get_window_span(&packed_window, output_count);
}

static pc_packed_axis make_packed_axis(const pyconv_window *window, int64_t output_count, pc_axis_packing packing) {
    const int64_t stride = window->stride;
    const int64_t common_factor = stride == 1 ? 1 : pc_gcd(stride, window->dilation);
    const bool skips_inputs = stride > window->kernel || common_factor > 1;
    pc_packed_axis axis = {.input_step = 1, .phase_count = 1, .output_step = stride, .tap_step = window->dilation};
    if (stride > 1 && (packing == PC_PACK_PHASES || (packing == PC_PACK_COMPACT && skips_inputs)))
        axis = (pc_packed_axis){
            .input_step = stride,
            .phase_count = pc_min(stride / common_factor, window->kernel),
            .output_step = 1,
            .tap_step = window->dilation / common_factor,
        };
    const bool has_gaps = window->kernel > axis.phase_count && axis.tap_step > output_count * axis.output_step;
    if (packing == PC_PACK_IM2COL || (packing != PC_PACK_CONTIGUOUS && has_gaps))
        axis = (pc_packed_axis){.input_step = stride, .phase_count = window->kernel, .output_step = 1};
    axis.length = get_phase_length(&axis, window->kernel, 0, output_count);
    return axis;
}

// A planar buffer nests as (channel, phases, image, pixels), and an interleaved one as (image, phases, pixels,
// channel).
pc_input_layout pc_make_input_layout(const pyconv_window *windows, const int64_t *size, pc_input_format format) {
    pc_input_layout layout = {0};
    int64_t extent = format.planar          ? 1
                     : format.padded_stride ? pc_pad_stride(size[PC_C])
                     : format.aligned       ? pc_round_to_vectors(size[PC_C])
                                            : size[PC_C];
    for (int i = 2; i >= 0; i--) {
        layout.axes[i] = make_packed_axis(&windows[i], size[PC_D + i], format.axes[i]);
        layout.strides[PC_D + i] = extent;
        extent = pc_saturating_mul(extent, layout.axes[i].length);
        if (i == 2 && format.aligned) {
            extent = extent >= MIN_PADDED_ROW ? pc_pad_stride(extent) : pc_round_to_vectors(extent);
            // This aligns the first value after the padding.
            if (format.planar && layout.axes[i].input_step == 1)
                layout.origin = pc_mod(-windows[i].before, PC_LANES);
        }
    }
    if (format.planar) {
        layout.strides[PC_N] = extent;
        extent = pc_round_to_vectors(pc_saturating_mul(extent, size[PC_N]));
    }
    for (int i = 2; i >= 0; i--) {
        layout.axes[i].phase_stride = extent;
        extent = pc_saturating_mul(extent, layout.axes[i].phase_count);
    }
    layout.strides[PC_C] = 1;
    const int outermost = format.planar ? PC_C : PC_N;
    layout.strides[outermost] = format.planar ? pc_pad_stride(extent) : extent;
    const int64_t value_count = pc_saturating_mul(layout.strides[outermost], size[outermost]);
    layout.bytes = (layout.origin + value_count + PC_OVERREAD) * sizeof(real);
    return layout;
}

pc_input_layout pc_make_unpacked_layout(const pyconv_window *windows, const pyconv_tensor *x) {
    pc_input_layout layout = {0};
    for (int i = 0; i < 3; i++)
        layout.axes[i] = make_packed_axis(&windows[i], 1, PC_PACK_CONTIGUOUS);
    const pc_view view = pc_make_view(x);
    memcpy(layout.strides, view.strides, sizeof layout.strides);
    return layout;
}

bool pc_is_unpadded(const pyconv_window *windows, const int64_t *input_shape, const int64_t *output_shape) {
    for (int i = 0; i < 3; i++) {
        const int64_t start = pc_get_window_start(&windows[i], 0);
        if (start < 0 || start + pc_get_window_span(&windows[i], output_shape[PC_D + i]) > input_shape[PC_D + i])
            return false;
    }
    return true;
}

// The packed indices of a planar row at which no phase reads the padding. They are packed together, which reads the row
// once, if the image leaves its depth axis to the phases. Otherwise the range is empty.
static pc_range find_merged_indices(const pc_input_layout *layout, const pyconv_tensor *x, const pyconv_window *windows,
                                    const pc_block *block) {
    const pyconv_window *window = &windows[2];
    const bool has_adjacent_phases =
        layout->axes[2].input_step > 1 && layout->axes[2].phase_count == window->stride && window->dilation == 1;
    const bool has_no_depth = x->shape[PC_D] == 1 && block->size[PC_D] == 1 && windows[0].kernel == 1 &&
                              !pc_get_window_start(&windows[0], block->start[PC_D]);
    if (!has_adjacent_phases || !has_no_depth || layout->strides[PC_C] == 1)
        return (pc_range){0};
    const int64_t start = pc_get_window_start(window, block->start[PC_W]);
    const int64_t length = get_phase_length(&layout->axes[2], window->kernel, 0, block->size[PC_W]);
    const int64_t first = pc_ceil_div(pc_max(0, -start), window->stride);
    const int64_t count = pc_min(length, (x->shape[PC_W] - start) / window->stride) - first;
    return count > 0 && (length - count) * MIN_MERGED_VALUES_PER_EDGE <= count * (window->stride - 1)
               ? (pc_range){.first = first, .count = count}
               : (pc_range){0};
}

// `region` is that of a row's first phase. At an index outside `merged`, the phases are one short padded row. Those
// come last, when their cache lines have been fetched.
static void load_row_phases(pc_view dst, ptrdiff_t phase_stride, const pyconv_tensor *x, pyconv_padding_mode mode,
                            const pc_region *region, pc_range merged) {
    const int64_t phase_count = region->step[PC_W];
    const int64_t length = region->count[PC_W];
    pyconv_tensor phases = *x;
    phases.shape[PC_D] = phase_count;
    phases.strides[PC_D] = x->strides[PC_W];
    for (int64_t done_count = 0; done_count < length; done_count += done_count ? 1 : merged.count) {
        const int64_t index = (merged.first + done_count) % length;
        const int phase_axis = done_count ? PC_W : PC_D;
        pc_region part = *region;
        part.start[PC_W] += index * phase_count;
        part.count[PC_W] = merged.count;
        part.count[phase_axis] = phase_count;
        part.step[phase_axis] = 1;
        pc_view view = dst;
        view.data += index;
        view.strides[phase_axis] = phase_stride;
        pc_load_padded(&view, done_count ? x : &phases, mode, &part);
    }
}

pc_view pc_pack_input(const pc_input_layout *layout, real *buffer, const pyconv_tensor *x, const pc_prologue *prologue,
                      const pyconv_window *windows, pyconv_padding_mode mode, const pc_block *block) {
    PC_ASSERT(!prologue || (layout->bytes && layout->strides[PC_C] == 1));
    int64_t start[PC_RANK] = {block->start[PC_N], block->start[PC_C]};
    for (int i = 0; i < 3; i++)
        start[PC_D + i] = pc_get_window_start(&windows[i], block->start[PC_D + i]);
    if (!layout->bytes)
        return pc_make_window_view(layout, (real *)x->data + pc_get_offset(layout->strides, start));

    pc_region region = pc_make_region(block->size);
    memcpy(region.start, start, sizeof region.start);
    pc_view dst;
    memcpy(dst.strides, layout->strides, sizeof dst.strides);
    const pc_range merged = find_merged_indices(layout, x, windows, block);
    const int64_t row_phase_count = merged.count ? 1 : layout->axes[2].phase_count;
    int64_t phase[3];
    for (phase[0] = 0; phase[0] < layout->axes[0].phase_count; phase[0]++)
        for (phase[1] = 0; phase[1] < layout->axes[1].phase_count; phase[1]++)
            for (phase[2] = 0; phase[2] < row_phase_count; phase[2]++) {
                dst.data = buffer + layout->origin;
                for (int i = 0; i < 3; i++) {
                    const pc_packed_axis *axis = &layout->axes[i];
                    region.start[PC_D + i] = start[PC_D + i] + phase[i] * windows[i].dilation;
                    region.step[PC_D + i] = axis->input_step;
                    region.count[PC_D + i] = get_phase_length(axis, windows[i].kernel, phase[i], block->size[PC_D + i]);
                    PC_ASSERT(region.count[PC_D + i] <= axis->length);
                    dst.data += phase[i] * axis->phase_stride;
                }
                if (merged.count)
                    load_row_phases(dst, layout->axes[2].phase_stride, x, mode, &region, merged);
                else
                    load_axis(dst, *x, prologue, mode, &region, 0);
            }
    return pc_make_window_view(layout, buffer);
}

double pc_estimate_packing_cycles(const pyconv_tensor *x, const pyconv_window *windows, const int64_t *output_shape,
                                  pc_input_format format) {
    int64_t shape[PC_RANK] = {output_shape[PC_N], x->shape[PC_C]};
    int64_t step = 1; // along a row
    double phase_count = 1;
    for (int i = 0; i < 3; i++) {
        const pc_packed_axis axis = make_packed_axis(&windows[i], output_shape[PC_D + i], format.axes[i]);
        shape[PC_D + i] = pc_min(axis.length, INT32_MAX);
        phase_count *= axis.phase_count;
        step = axis.input_step;
    }
    const bool interleaved = pc_is_channels_last(x);
    double cycles = pc_estimate_copy_cycles(shape, interleaved, !format.planar);
    if (step > 1 && !interleaved) // it deinterleaves with permutes, or else copies one value at a time
        cycles = format.planar && step <= PC_LANES / 2 ? cycles * (1 + step / pc_tuning.packing_steps_per_copy)
                                                       : pc_tuning.packing_scalar_cycles * pc_count_elements(shape);
    else if (!format.planar && shape[PC_C] < PC_LANES && (step > 1 || format.aligned))
        cycles += pc_tuning.packing_pixel_cycles * pc_count_pixels(shape);
    else if (step > 1 && format.planar && shape[PC_C] <= PC_LANES / 2)
        cycles *= step;
    if (windows[2].before > 0)
        cycles += pc_tuning.packing_border_cycles * pc_count_pixels(shape) / shape[PC_W] *
                  (format.planar ? shape[PC_C] : pc_count_vectors(shape[PC_C]));
    return phase_count * (cycles + pc_tuning.packing_phase_cycles);
}

void pc_list_taps(const pc_input_layout *layout, const pyconv_window *windows, const ptrdiff_t *weight_strides,
                  pc_offset_pair *taps) {
    for (int64_t z = 0; z < windows[0].kernel; z++)
        for (int64_t y = 0; y < windows[1].kernel; y++) {
            const ptrdiff_t input_row = pc_get_tap_offset(layout, 0, z) + pc_get_tap_offset(layout, 1, y);
            const ptrdiff_t weight_row = z * weight_strides[PC_D] + y * weight_strides[PC_H];
            for (int64_t x = 0; x < windows[2].kernel; x++)
                *taps++ = (pc_offset_pair){.a = input_row + pc_get_tap_offset(layout, 2, x),
                                           .b = weight_row + x * weight_strides[PC_W]};
        }
}

int64_t pc_list_rows(const ptrdiff_t *a_strides, const ptrdiff_t *b_strides, const int64_t *size,
                     pc_offset_pair *rows) {
    int64_t count = 0;
    for (int64_t n = 0; n < size[PC_N]; n++)
        for (int64_t z = 0; z < size[PC_D]; z++)
            for (int64_t y = 0; y < size[PC_H]; y++)
                rows[count++] = (pc_offset_pair){.a = n * a_strides[PC_N] + z * a_strides[PC_D] + y * a_strides[PC_H],
                                                 .b = n * b_strides[PC_N] + z * b_strides[PC_D] + y * b_strides[PC_H]};
    return count;
}

void pc_list_pixels(const ptrdiff_t *strides, const int64_t *size, ptrdiff_t *offsets) {
    const int64_t width = size[PC_W]; // copies, which the stores cannot alias
    const ptrdiff_t pixel_stride = strides[PC_W];
    for (int64_t n = 0; n < size[PC_N]; n++)
        for (int64_t z = 0; z < size[PC_D]; z++)
            for (int64_t y = 0; y < size[PC_H]; y++) {
                const ptrdiff_t row = n * strides[PC_N] + z * strides[PC_D] + y * strides[PC_H];
#pragma GCC unroll 4
                for (int64_t x = 0; x < width; x++)
                    *offsets++ = row + x * pixel_stride;
            }
}
