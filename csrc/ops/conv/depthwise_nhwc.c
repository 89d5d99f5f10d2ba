// Depthwise convolution with the lanes across channels. A block's indirection buffer is laid out like its packed input
// would be, with a pointer for each pixel: to the input itself, to a converted copy, or to zeros.
#include "kernels/depthwise_nhwc.h"
#include "kernels/value_scan.h"
#include "ops/common/blocking.h"
#include "ops/common/weight_packing.h"
#include "ops/common/write_back.h"
#include "ops/conv/methods.h"
#include "runtime/trace.h"

enum { MAX_UNPACKED_CHANNELS = 128 * PC_LANES, MIN_PHASE_WIDTH = 4 };

// How the input reaches the kernel.
typedef enum {
    UNPACKED,
    COPIED, // the part of the input that a block spans, without padding, so that the copy has long runs
    PACKED, // as any method packs it, for padding that repeats the input, and for windows with wide gaps
} input_access;

typedef struct {
    pc_partition partition;
    pc_input_layout table_layout;
    input_access access;
    bool unbuffered;
    int strip_width;
    int64_t strip_period; // in taps
    int64_t row_phase_count;
    struct {
        size_t thread, table, strips, row_strips, zeros, input, output;
    } offsets;
} method_state;

PC_METHOD_STATE(method_state)

// A strip of taps, and the kernel's slice and row that it lies in.
typedef struct {
    pc_offset_pair offsets;
    int64_t z, y;
    bool is_wide;
} tap_strip;

// What a thread keeps from one block to the next.
typedef struct {
    int64_t strip_count;
    bool skips_padding; // an infinite weight would turn it into NaN
} thread_state;

static pc_input_format get_table_format(const pc_conv *conv) {
    const pc_axis_packing width_packing =
        pc_has_strided_strips(&conv->windows[2]) ? PC_PACK_CONTIGUOUS : PC_PACK_PHASES;
    return (pc_input_format){.axes = {PC_PACK_COMPACT, PC_PACK_COMPACT, width_packing}};
}

static input_access choose_access(const pc_conv *conv) {
    const pyconv_tensor *x = &conv->x;
    if (conv->padding_mode != PYCONV_ZEROS && !pc_is_unpadded(conv->windows, x->shape, conv->output.y.shape))
        return PACKED;
    if (pc_is_native(x) && x->strides[PC_C] == sizeof(real) && x->shape[PC_C] >= PC_LANES)
        return UNPACKED;
    for (const pyconv_window *window = conv->windows; window < conv->windows + 3; window++)
        if (window->stride > window->kernel || window->dilation > 2 * PC_LANES)
            return PACKED;
    return COPIED;
}

// A dilated row is that many interleaved rows, in each of which the taps are adjacent and so share their loads.
static int64_t count_row_phases(const pc_conv *conv) {
    const pyconv_window *window = &conv->windows[2];
    const bool pays =
        window->stride == 1 && window->kernel > 1 && conv->output.y.shape[PC_W] >= MIN_PHASE_WIDTH * window->dilation;
    return pays && choose_access(conv) != PACKED ? window->dilation : 1;
}

// The window by which the table is laid out along a spatial axis. Row phases are those of a stride.
static pyconv_window get_table_window(const pc_conv *conv, int axis) {
    const pyconv_window window = conv->windows[axis];
    const int64_t phase_count = axis == 2 ? count_row_phases(conv) : 1;
    return phase_count == 1
               ? window
               : (pyconv_window){.kernel = window.kernel * phase_count, .stride = phase_count, .dilation = 1};
}

static pc_input_layout make_table_layout(const pc_conv *conv, const int64_t *size) {
    const pyconv_window windows[] = {conv->windows[0], conv->windows[1], get_table_window(conv, 2)};
    const int64_t width = pc_ceil_div(size[PC_W], count_row_phases(conv));
    return pc_make_input_layout(windows, (int64_t[]){size[PC_N], 1, size[PC_D], size[PC_H], width},
                                get_table_format(conv));
}

// Taps that far apart read adjacent entries of the table.
static int64_t get_strip_period(const pc_conv *conv) {
    const pyconv_window *window = &conv->windows[2];
    if (pc_has_strided_strips(window) || count_row_phases(conv) > 1)
        return 1;
    return window->dilation == 1 ? window->stride : window->kernel;
}

static int64_t count_strips_per_phase(const pc_conv *conv) {
    return pc_ceil_div(pc_ceil_div(conv->windows[2].kernel, get_strip_period(conv)), PC_MAX_STRIP_WIDTH);
}

static int get_strip_width(const pc_conv *conv) {
    return pc_ceil_div(pc_ceil_div(conv->windows[2].kernel, get_strip_period(conv)), count_strips_per_phase(conv));
}

static double estimate_cycles(const pc_conv *conv, pc_conv_config *config) {
    (void)config;
    const int64_t *shape = conv->output.y.shape;
    const double tile_width = pc_split_evenly(pc_ceil_div(shape[PC_W], count_row_phases(conv)), 8);
    const double strip_width = get_strip_width(conv);
    const int entry_step = pc_has_strided_strips(&conv->windows[2]) ? 2 : 1;
    const double load_count = 2 * ((tile_width - 1) * entry_step + strip_width) / strip_width + 1;
    const double tap_cycles = fmax(fmax(tile_width * pc_tuning.depthwise_nhwc_fma_cycles, pc_tuning.fma_latency),
                                   load_count * pc_tuning.depthwise_nhwc_load_cycles);
    const double tile_cycles = pc_count_taps(conv->windows) * tap_cycles + pc_tuning.depthwise_nhwc_tile_cycles;
    const double pixel_count = pc_count_pixels(shape);
    const double channel_blocks = pc_is_channels_last(&conv->x) ? 1 : pc_ceil_div(shape[PC_C], 2 * PC_LINE_VALUES);
    const double row_cycles = channel_blocks * pc_tuning.depthwise_nhwc_row_cycles;
    double cycles = pixel_count / tile_width * pc_count_vectors(shape[PC_C]) * tile_cycles +
                    pixel_count * pc_estimate_partial_store_cycles(shape[PC_C]) +
                    pixel_count / shape[PC_W] * row_cycles +
                    pc_count_pixels(conv->x.shape) * pc_tuning.depthwise_nhwc_pointer_cycles;
    cycles += pc_tuning.depthwise_nhwc_call_cycles;
    const input_access access = choose_access(conv);
    if (access == PACKED)
        cycles += pc_estimate_packing_cycles(&conv->x, conv->windows, shape, get_table_format(conv));
    if (access == COPIED)
        cycles += pc_estimate_copy_cycles((int64_t[]){1, shape[PC_C], 1, 1, pc_count_pixels(conv->x.shape)},
                                          pc_is_channels_last(&conv->x), true);
    if (!pc_is_channels_last(&conv->output.y))
        cycles += pc_estimate_copy_cycles((int64_t[]){1, shape[PC_C], 1, 1, pixel_count}, true, false);
    return cycles;
}

static pc_view make_weight_view(const pc_conv *conv, const real *data) {
    return pc_make_tap_major_view((real *)data, conv->weight.shape, pc_pad_stride(conv->groups));
}

static void pack_weights(const pc_conv_job *job, int64_t panel, real *dst, pc_worker *worker) {
    (void)panel;
    (void)worker;
    memset(dst, 0, job->plan->packing.panel_size * sizeof(real));
    const pc_view view = make_weight_view(job->conv, dst);
    pc_load_weights(&view, job->conv);
}

// From one pixel to the next, in the copy of the input and in the output buffer.
static int64_t get_pixel_stride(const method_state *state) {
    return pc_round_to_vectors(state->partition.block_size[PC_C]);
}

static size_t get_input_bytes(const pc_conv *conv, const method_state *state, const int64_t *size) {
    int64_t pixel_count = state->access == UNPACKED ? 0 : size[PC_N];
    if (state->access == PACKED)
        pixel_count = pc_saturating_mul(pixel_count, make_table_layout(conv, size).strides[PC_N]);
    for (int i = 0; state->access == COPIED && i < 3; i++)
        pixel_count *= pc_min(conv->x.shape[PC_D + i], pc_get_window_span(&conv->windows[i], size[PC_D + i]));
    return pc_saturating_mul(pixel_count, get_pixel_stride(state)) * sizeof(real);
}

static size_t get_output_bytes(const method_state *state, const int64_t *size) {
    return state->unbuffered ? 0 : pc_saturating_mul(pc_count_pixels(size), get_pixel_stride(state)) * sizeof(real);
}

static size_t get_table_bytes(const pc_conv *conv, const int64_t *size) {
    return pc_saturating_mul(size[PC_N], make_table_layout(conv, size).strides[PC_N]) * sizeof(real *);
}

static bool fits_cache(const void *context, const int64_t *size) {
    const pc_conv_job *job = context;
    const method_state *state = get_state(job->plan);
    const size_t bytes = get_table_bytes(job->conv, size) + get_input_bytes(job->conv, state, size) +
                         pc_get_live_output_bytes(&job->conv->output, size, get_output_bytes(state, size));
    // A large kernel has large halos, which only a larger block makes up for.
    const double max_bytes = fmax(pc_get_l2_bytes(pc_tuning.stencil_l2_share),
                                  pc_tuning.depthwise_nhwc_bytes_per_tap * pc_count_taps(job->conv->windows));
    return bytes <= fmin(max_bytes, pc_get_l2_bytes(pc_tuning.stencil_max_l2_share));
}

static void plan_blocks(pc_conv_plan *plan, const pc_conv *conv) {
    method_state *state = get_state(plan);
    const int64_t channel_count = conv->groups;
    state->access = choose_access(conv);
    state->unbuffered = pc_can_write_unbuffered(&conv->output, PC_C);
    state->row_phase_count = count_row_phases(conv);
    state->strip_period = get_strip_period(conv);
    state->strip_width = get_strip_width(conv);

    pc_partition *partition = &state->partition;
    *partition = pc_make_partition(conv->output.y.shape);
    pc_limit_halo_overhead(partition, conv->windows, 256);
    partition->granularity[PC_W] = 8;
    partition->granularity[PC_C] = PC_LINE_VALUES;
    partition->preferred_size[PC_C] = state->access == UNPACKED ? MAX_UNPACKED_CHANNELS : PC_SPLIT_EARLY;
    // Whole vectors that are loaded from the input must end within a pixel's channels.
    if (state->access == UNPACKED && channel_count % PC_LANES)
        partition->granularity[PC_C] = channel_count;
    partition->channels_innermost = true;
    pc_fit_blocks(partition, fits_cache, &(pc_conv_job){.plan = plan, .conv = conv});
    pc_balance_blocks(partition, plan->schedule.thread_count);
    plan->schedule.block_count = pc_count_blocks(partition);
    state->table_layout = make_table_layout(conv, partition->block_size);
    plan->packing = (pc_weight_packing){
        .pack_panel = pack_weights,
        .panel_count = 1,
        .panel_size = pc_saturating_mul(pc_pad_stride(channel_count), pc_count_taps(conv->windows)),
    };
}

static void reserve_scratch(pc_conv_plan *plan, const pc_conv *conv) {
    method_state *state = get_state(plan);
    const int64_t *size = state->partition.block_size;
    pc_scratch_layout *scratch = &plan->schedule.scratch;
    state->offsets.thread = pc_reserve(scratch, sizeof(thread_state));
    state->offsets.table = pc_reserve(scratch, get_table_bytes(conv, size));
    state->offsets.strips = pc_reserve(scratch, pc_count_taps(conv->windows) * sizeof(tap_strip));
    state->offsets.row_strips = pc_reserve(scratch, pc_count_taps(conv->windows) * sizeof(pc_offset_pair));
    state->offsets.zeros = pc_reserve(scratch, get_pixel_stride(state) * sizeof(real));
    state->offsets.input = pc_reserve(scratch, get_input_bytes(conv, state, size));
    state->offsets.output = pc_reserve(scratch, get_output_bytes(state, size));
}

// Divides each phase of each kernel row evenly, so the widths differ by at most one. The wide strips come first.
static int64_t list_strips(const pc_conv *conv, const method_state *state, tap_strip *strips) {
    const pyconv_window *windows = conv->windows;
    const pc_view weights = make_weight_view(conv, NULL);
    const int64_t phase_strips = count_strips_per_phase(conv);
    int64_t count = 0;
    for (int width = state->strip_width; width >= pc_max(1, state->strip_width - 1); width--)
        for (int64_t row = 0; row < windows[0].kernel * windows[1].kernel; row++)
            for (int64_t phase = 0; phase < pc_min(state->strip_period, windows[2].kernel); phase++) {
                const int64_t tap_count = pc_ceil_div(windows[2].kernel - phase, state->strip_period);
                for (int64_t i = 0; i < phase_strips; i++) {
                    const int64_t first = tap_count * i / phase_strips;
                    if (tap_count * (i + 1) / phase_strips - first != width)
                        continue;
                    const int64_t tap[] = {0, 0, row / windows[1].kernel, row % windows[1].kernel,
                                           phase + first * state->strip_period};
                    tap_strip *strip = &strips[count++];
                    *strip = (tap_strip){.offsets.b = pc_get_offset(weights.strides, tap),
                                         .z = tap[PC_D],
                                         .y = tap[PC_H],
                                         .is_wide = width == state->strip_width};
                    for (int axis = 0; axis < 3; axis++)
                        strip->offsets.a += pc_get_tap_offset(
                            &state->table_layout, axis, tap[PC_D + axis] * (axis == 2 ? state->row_phase_count : 1));
                }
            }
    return count;
}

static void start_thread(const pc_conv_job *job, char *scratch) {
    const method_state *state = get_state(job->plan);
    memset(scratch + state->offsets.zeros, 0, get_pixel_stride(state) * sizeof(real));
    *(thread_state *)(scratch + state->offsets.thread) = (thread_state){
        .strip_count = list_strips(job->conv, state, (tap_strip *)(scratch + state->offsets.strips)),
        .skips_padding = job->conv->padding_mode == PYCONV_ZEROS &&
                         isfinite(pc_find_max_magnitude(job->packed_weights, job->plan->packing.panel_size)),
    };
}

// The pixels of the input that a block spans; `size` is 0 along an axis where it spans only padding.
static pc_block get_input_span(const pc_conv *conv, pc_block block) {
    for (int axis = PC_D; axis < PC_RANK; axis++) {
        const pyconv_window *window = &conv->windows[axis - PC_D];
        const pc_range span = pc_get_window_inputs(window, block.start[axis], block.size[axis]);
        const pc_range clipped = pc_clip_range(span, conv->x.shape[axis]);
        block.start[axis] = clipped.first;
        block.size[axis] = clipped.count;
    }
    return block;
}

// The entries of one phase of each axis. `inputs` are their indices in `pixels`, which has that shape.
static void fill_phase(const real **entries, const pc_input_layout *layout, const pc_range *inputs,
                       const pc_view *pixels, const int64_t *shape) {
    pc_loop loops[PC_RANK] = {
        [3] = {.count = shape[PC_N], .dst_stride = layout->strides[PC_N], .src_stride = pixels->strides[PC_N]},
        [4] = PC_SINGLE_ITERATION};
    const real *first_pixel = pixels->data;
    for (int axis = PC_D; axis < PC_RANK; axis++) {
        const pc_range range = pc_clip_range(inputs[axis - PC_D], shape[axis]);
        if (!range.count)
            return;
        entries += (range.first - inputs[axis - PC_D].first) / range.step * layout->strides[axis];
        first_pixel += range.first * pixels->strides[axis];
        loops[PC_W - axis] = (pc_loop){.count = range.count,
                                       .dst_stride = layout->strides[axis],
                                       .src_stride = range.step * pixels->strides[axis]};
    }
    const pc_loop row = loops[0];
    PC_FOR_OUTER_LOOPS (loops, 1, dst, src)
        pc_list_addresses(entries + dst, first_pixel + src, row.src_stride, row.count);
}

// `pixels` starts at the first pixel of `span`.
static void fill_table(const pc_conv_job *job, const pc_block *block, const pc_block *span, const pc_view *pixels,
                       char *scratch) {
    const method_state *state = get_state(job->plan);
    const pc_input_layout *layout = &state->table_layout;
    const real **table = (const real **)(scratch + state->offsets.table);
    pc_list_addresses(table, (real *)(scratch + state->offsets.zeros), 0, block->size[PC_N] * layout->strides[PC_N]);
    const int64_t phase_count = layout->axes[0].phase_count * layout->axes[1].phase_count * layout->axes[2].phase_count;
    for (int64_t index = 0; index < phase_count; index++) {
        pc_range inputs[3];
        int64_t outer_phases = index;
        for (int i = 2; i >= 0; i--) {
            const pyconv_window *window = &job->conv->windows[i];
            const pc_packed_axis *axis = &layout->axes[i];
            const int64_t start = pc_get_window_start(window, block->start[PC_D + i]) - span->start[PC_D + i];
            inputs[i] =
                (pc_range){.first = start + outer_phases % axis->phase_count * get_table_window(job->conv, i).dilation,
                           .count = axis->length,
                           .step = axis->input_step};
            outer_phases /= axis->phase_count;
        }
        fill_phase(table + index * layout->axes[2].phase_stride, layout, inputs, pixels, span->size);
    }
}

// The table's entries are then the packed pixels, in order.
static void pack_input(const pc_conv_job *job, const pc_block *block, char *scratch) {
    const method_state *state = get_state(job->plan);
    const int64_t pixel_stride = get_pixel_stride(state);
    real *packed = (real *)(scratch + state->offsets.input);
    const real **table = (const real **)(scratch + state->offsets.table);
    int64_t size[PC_RANK];
    memcpy(size, state->partition.block_size, sizeof size);
    size[PC_C] = pixel_stride;
    const pc_input_layout layout = pc_make_input_layout(job->conv->windows, size, get_table_format(job->conv));
    pc_pack_block_input(job->conv, &layout, packed, block);
    pc_list_addresses(table, packed, pixel_stride, block->size[PC_N] * state->table_layout.strides[PC_N]);
}

static void open_input(const pc_conv_job *job, const pc_block *block, bool has_table, char *scratch) {
    const method_state *state = get_state(job->plan);
    if (state->access == PACKED) {
        pack_input(job, block, scratch);
        return;
    }
    const pc_block span = get_input_span(job->conv, *block);
    pc_view pixels =
        pc_make_interleaved_view((real *)(scratch + state->offsets.input), span.size, get_pixel_stride(state));
    if (pc_count_pixels(span.size)) {
        const pyconv_tensor src = pc_slice(&job->conv->x, &span);
        if (state->access == COPIED)
            pc_load(&pixels, &src);
        else
            pixels = pc_make_view(&src);
    }
    if (state->access == UNPACKED)
        pc_trace("depthwise_nhwc.unpacked_input");
    // The copies of blocks that differ only in their channels are at the same addresses.
    if (state->access == UNPACKED || !has_table)
        fill_table(job, block, &span, &pixels, scratch);
}

static bool reads_input(const pc_conv *conv, int axis, int64_t output, int64_t tap) {
    const pyconv_window *window = &conv->windows[axis - PC_D];
    return (uint64_t)(pc_get_window_start(window, output) + tap * window->dilation) < (uint64_t)conv->x.shape[axis];
}

// Lists the strips of the output row (z, y), without those that lie in the padding.
static void select_strips(pc_depthwise_row *row, const pc_conv_job *job, int64_t z, int64_t y, char *scratch) {
    const method_state *state = get_state(job->plan);
    const thread_state *thread = (thread_state *)(scratch + state->offsets.thread);
    const tap_strip *strips = (tap_strip *)(scratch + state->offsets.strips);
    pc_offset_pair *selected = (pc_offset_pair *)(scratch + state->offsets.row_strips);
    row->strips = selected;
    row->wide_count = 0;
    for (const tap_strip *strip = strips; strip < strips + thread->strip_count; strip++) {
        if (thread->skips_padding &&
            !(reads_input(job->conv, PC_D, z, strip->z) && reads_input(job->conv, PC_H, y, strip->y)))
            continue;
        *selected++ = strip->offsets;
        row->wide_count += strip->is_wide;
    }
    row->narrow_count = selected - row->strips - row->wide_count;
}

// Whole rows of contiguous pixels are prefetched in address order.
static int count_prefetch_bytes(const pc_conv *conv, const method_state *state, const int64_t *size) {
    const int64_t inputs_per_output = conv->windows[1].stride * conv->windows[2].stride;
    const bool prefetches = state->access == UNPACKED && pc_exceeds_caches(&conv->x) && inputs_per_output <= 4 &&
                            state->row_phase_count == 1 && size[PC_W] == conv->output.y.shape[PC_W] &&
                            conv->x.strides[PC_W] == size[PC_C] * (ptrdiff_t)sizeof(real);
    return prefetches ? inputs_per_output * PC_VECTOR_BYTES : 0;
}

// Of the first input row that the output row after `position` reads, and the one at `position` does not.
static uintptr_t get_next_row_address(const pc_conv *conv, const pc_block *block, const int64_t *position) {
    uintptr_t address = (uintptr_t)conv->x.data + (block->start[PC_N] + position[PC_N]) * conv->x.strides[PC_N];
    for (int axis = PC_D; axis <= PC_H; axis++) {
        const pyconv_window *window = &conv->windows[axis - PC_D];
        const int64_t last_tap =
            pc_get_window_start(window, block->start[axis] + position[axis]) + pc_get_window_span(window, 1) - 1;
        address += (last_tap + (axis == PC_H)) * conv->x.strides[axis];
    }
    return address;
}

// Computes `width` outputs from `offset` on. The row's `inputs` are those of its first phase.
PC_INLINE void run_row_phases(pc_depthwise_row *row, const method_state *state, const pc_output_buffer *output,
                              ptrdiff_t offset, int64_t width) {
    for (int64_t phase = 0; phase < pc_min(state->row_phase_count, width); phase++) {
        if (phase) {
            row->inputs += state->table_layout.axes[2].phase_stride;
            offset += output->view.strides[PC_W];
        }
        row->pixel_count = pc_ceil_div(width - phase, state->row_phase_count);
        row->output = output->view.data + offset;
        row->epilogue = pc_offset_epilogue(output->epilogue, 0, offset);
        pc_run_depthwise_row(row);
    }
}

// No vector may reach past an unpacked pixel, so the first takes the remainder. Where the kernel can overlap its last
// vector instead, the first aligns the loads of a strided layer, which outnumber its stores.
static int count_first_lanes(const pc_conv_job *job, const pc_block *block, const pc_output_buffer *output) {
    const pc_conv *conv = job->conv;
    const int64_t channel_count = block->size[PC_C];
    if (get_state(job->plan)->access != UNPACKED)
        return pc_min(PC_LANES, channel_count);
    int lanes = channel_count % PC_LANES;
    if (conv->windows[2].stride > 1 && output->epilogue.residual != output->view.data) {
        const pc_view x = pc_make_view(&conv->x);
        lanes = pc_count_lanes_to_align(x.data + block->start[PC_C], channel_count, x.strides[PC_H] | x.strides[PC_W])
                    ?: lanes;
    }
    return lanes ?: PC_LANES;
}

static pyconv_status run_block(const void *argument, int64_t index, pc_worker *worker) {
    const pc_conv_job *job = argument;
    const method_state *state = get_state(job->plan);
    const pc_conv *conv = job->conv;
    const pc_block block = pc_get_block(&state->partition, index);
    const int64_t *size = block.size;
    char *scratch = worker->scratch;
    if (worker->cached_id == PC_NOTHING_CACHED)
        start_thread(job, scratch);
    const int64_t table_id = index / pc_count_blocks_along(&state->partition, PC_C);
    open_input(job, &block, worker->cached_id == table_id, scratch);
    worker->cached_id = table_id;

    const pc_view buffer =
        pc_make_interleaved_view((real *)(scratch + state->offsets.output), size, get_pixel_stride(state));
    const pc_output_buffer output = pc_open_output(&conv->output, &block, state->unbuffered ? NULL : &buffer);
    const pc_view weights = make_weight_view(conv, job->packed_weights);
    const pc_view entries = pc_make_window_view(&state->table_layout, (real *)scratch); // for its strides
    pc_depthwise_row row = {
        .channel_count = size[PC_C],
        .first_lanes = count_first_lanes(job, &block, &output),
        .entry_step = entries.strides[PC_W],
        .strip_width = state->strip_width,
        .weights = weights.data + block.start[PC_C],
        .weight_stride = state->strip_period * weights.strides[PC_W],
        .prefetch_bytes = count_prefetch_bytes(conv, state, size),
        .output_stride = state->row_phase_count * output.view.strides[PC_W],
    };
    const bool is_unpadded = pc_is_unpadded(conv->windows, conv->x.shape, conv->output.y.shape);
    int64_t position[PC_RANK] = {0};
    for (position[PC_N] = 0; position[PC_N] < size[PC_N]; position[PC_N]++)
        for (position[PC_D] = 0; position[PC_D] < size[PC_D]; position[PC_D]++)
            for (position[PC_H] = 0; position[PC_H] < size[PC_H]; position[PC_H]++) {
                if (!row.strips || !is_unpadded)
                    select_strips(&row, job, block.start[PC_D] + position[PC_D], block.start[PC_H] + position[PC_H],
                                  scratch);
                if (row.prefetch_bytes)
                    row.prefetch = get_next_row_address(conv, &block, position);
                row.inputs = (const real **)(scratch + state->offsets.table) + pc_get_offset(entries.strides, position);
                run_row_phases(&row, state, &output, pc_get_offset(output.view.strides, position), size[PC_W]);
            }
    pc_write_back(&output, &conv->output, &block);
    return PYCONV_OK;
}

static const pc_conv_steps method_steps = {
    .estimate_cycles = estimate_cycles,
    .plan = plan_blocks,
    .reserve_scratch = reserve_scratch,
    .run_block = run_block,
};

const pc_conv_method pc_depthwise_nhwc_method = {
    .name = "depthwise_nhwc",
    .algorithms = PC_ALGORITHM(DEPTHWISE) | PC_ALGORITHM(DIRECT),
    .supports = pc_has_one_channel_per_group,
    .steps = &method_steps,
};
