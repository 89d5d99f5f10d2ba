// Direct convolution as an indirect GEMM with M = pixels, N = output channels and K = taps x input channels.
// The lanes run over output channels, which suits layers of many channels in either layout.
//
// Where it pays, a block is divided into regions by the taps that lie within the input, and skips the padding.
// The int16 methods first quantize each pixel's whole window into a row of A.
#include "ops/conv/direct_nhwc.h"

#include "kernels/quantize.h"
#include "ops/common/blocking.h"
#include "ops/common/operand_scan.h"
#include "ops/common/weight_packing.h"
#include "ops/common/write_back.h"
#include "ops/conv/methods.h"
#include "runtime/scratch.h"
#include "runtime/trace.h"

enum {
    MIN_BLOCK_PIXELS = 96,         // fewer would reuse the weights too little, so such a block may exceed the cache
    MAX_THIN_BLOCK_VALUES = 32768, // with few output channels, more pixels amortize the setup of a block
    MIN_UNBUFFERED_WIDTH = 24,     // of a row that gets a GEMM of its own
};

typedef struct {
    pc_partition partition;
    pc_input_layout input_layout;
    bool merges_taps, is_int16;
    pc_int16_format format;
    int64_t panel_width;                  // a weight panel is (taps, input channels, panel_width)
    int64_t last_panel, last_panel_width; // of each group; a wider one extends into the next panel's memory
    int64_t panels_per_group;
    int64_t panel_size;
    bool can_write_unbuffered;
    struct {
        size_t taps, row_offsets, input, quantized_input, output, panel;
        size_t float_panel; // in the packing's scratch, if there is one
    } offsets;
} method_state;

PC_METHOD_STATE(method_state)

static int64_t get_panel_width(const method_state *state, int64_t index) {
    return index == state->last_panel ? state->last_panel_width : state->panel_width;
}

static void pack_panel(const pc_conv_job *job, int64_t panel, real *dst, pc_worker *worker) {
    (void)worker;
    const method_state *state = get_state(job->plan);
    const int64_t group_start = panel / state->panels_per_group * pc_count_group_outputs(job->conv);
    const int64_t index = panel % state->panels_per_group;
    if (index <= state->last_panel)
        pc_pack_gemm_panel(dst, job->conv, group_start + index * state->panel_width, get_panel_width(state, index));
}

static void pack_int16_panel(const pc_conv_job *job, int64_t panel, real *dst, pc_worker *worker) {
    const method_state *state = get_state(job->plan);
    const int64_t index = panel % state->panels_per_group;
    const int64_t width = get_panel_width(state, index);
    const int64_t filter_count = pc_min(width, pc_count_group_outputs(job->conv) - index * state->panel_width);
    real *weights = (real *)(worker->scratch + state->offsets.float_panel);
    pack_panel(job, panel, weights, worker);
    pc_quantize_columns(dst, width, weights, width, filter_count, &state->format);
}

// The rows of all the groups of a block follow each other for each pixel.
static pc_view make_quantized_view(const pc_conv *conv, const method_state *state, real *data, const int64_t *size) {
    const int64_t group_count = pc_ceil_div(size[PC_C], pc_count_group_outputs(conv));
    return pc_make_interleaved_view(data, size, group_count * pc_get_int16_row_size(&state->format));
}

static size_t get_quantized_bytes(const pc_conv *conv, const method_state *state, const int64_t *size) {
    const pc_view view = make_quantized_view(conv, state, NULL, (int64_t[]){1, size[PC_C], 1, 1, 1});
    return state->is_int16 ? pc_saturating_mul(pc_count_pixels(size), view.strides[PC_W]) * sizeof(real) : 0;
}

static bool fits_cache(const void *context, const int64_t *block_size) {
    const pc_conv_job *job = context;
    const int64_t pixel_count = pc_count_pixels(block_size);
    const size_t max_bytes =
        pixel_count <= MIN_BLOCK_PIXELS ? PC_SCRATCH_LIMIT / 4 : pc_get_l2_bytes(pc_tuning.direct_nhwc_l2_share);
    const size_t input_bytes =
        pc_make_block_layout(job->conv, block_size, get_input_format(job->conv, &job->plan->config)).bytes;
    return pixel_count <= pc_max(MAX_BLOCK_PIXELS, MAX_THIN_BLOCK_VALUES / block_size[PC_C]) &&
           input_bytes <= max_bytes && get_quantized_bytes(job->conv, get_state(job->plan), block_size) <= max_bytes;
}

// A wider tile needs fewer loads for its FMAs, and a tile of one vector needs too many.
static void divide_into_panels(method_state *state, int64_t group_outputs) {
    const int64_t max_width = PC_MAX_PANEL_VECTORS * PC_LANES;
    const int64_t total_width = pc_round_to_vectors(group_outputs);
    const bool takes_max_width = max_width > PC_NR && total_width > max_width && total_width % max_width != PC_LANES;
    state->panel_width = takes_max_width ? max_width : pc_get_panel_width(group_outputs);
    state->panels_per_group = pc_ceil_div(total_width, state->panel_width);
    state->last_panel = state->panels_per_group - 1;
    // A block may take a part of a merged panel, which the int16 GEMM cannot.
    if (state->last_panel && !state->is_int16 &&
        total_width - (state->last_panel - 1) * state->panel_width <= max_width)
        state->last_panel--;
    state->last_panel_width = total_width - state->last_panel * state->panel_width;
}

static void plan_blocks(pc_conv_plan *plan, const pc_conv *conv) {
    method_state *state = get_state(plan);
    const int64_t group_outputs = pc_count_group_outputs(conv);
    state->merges_taps = merges_taps(conv, &plan->config);
    state->is_int16 = plan->config.method->is_int16;
    if (state->is_int16)
        state->format = pc_make_int16_format(pc_count_terms(conv));
    divide_into_panels(state, group_outputs);
    state->panel_size = state->is_int16 ? pc_get_int16_panel_size(&state->format, state->panel_width)
                                        : pc_saturating_mul(pc_count_terms(conv), state->panel_width);
    state->can_write_unbuffered = pc_can_write_unbuffered(&conv->output, PC_C);

    pc_partition *partition = &state->partition;
    *partition = pc_make_partition(conv->output.y.shape);
    pc_limit_halo_overhead(partition, conv->windows, 128);
    partition->granularity[PC_C] = group_outputs;
    partition->preferred_size[PC_C] = fmax(group_outputs, 64);
    pc_fit_blocks(partition, fits_cache, &(pc_conv_job){.plan = plan, .conv = conv});
    const pc_block_overhead overhead = {
        .channels = pc_tuning.direct_nhwc_packing_channels / pc_count_taps(conv->windows),
        .pixels = pc_tuning.weight_fetch_rows,
    };
    pc_balance_conv_blocks(conv, partition, state->panel_width, overhead, plan->schedule.thread_count);
    plan->schedule.block_count = pc_count_blocks(partition);
    state->input_layout =
        reads_unpacked(conv, &plan->config)
            ? pc_make_unpacked_layout(conv->windows, &conv->x)
            : pc_make_block_layout(conv, partition->block_size, get_input_format(conv, &plan->config));

    // A panel that only one block reads is best packed by that block, into the cache.
    const bool packs_per_block = !conv->cache && !plan->config.parameters[SKIPS_PADDING] &&
                                 plan->schedule.block_count == pc_count_blocks_along(partition, PC_C) &&
                                 state->panel_size * sizeof(real) <= PC_SCRATCH_LIMIT / 2;
    if (!packs_per_block)
        plan->packing = (pc_weight_packing){
            .pack_panel = state->is_int16 ? pack_int16_panel : pack_panel,
            .panel_count = conv->groups * state->panels_per_group,
            .panel_size = state->panel_size,
            .key.parameters = {conv->groups},
        };
}

static void reserve_scratch(pc_conv_plan *plan, const pc_conv *conv) {
    method_state *state = get_state(plan);
    pc_scratch_layout *scratch = &plan->schedule.scratch;
    const int64_t pixel_count = pc_count_pixels(state->partition.block_size);
    const int64_t max_width = pc_max(state->panel_width, state->last_panel_width);
    const int64_t tap_count = pc_max(pc_count_taps(conv->windows), state->format.chunk_count);
    state->offsets.taps = pc_reserve(scratch, tap_count * sizeof(pc_offset_pair));
    state->offsets.row_offsets = pc_reserve(scratch, pixel_count * sizeof(ptrdiff_t));
    state->offsets.input = pc_reserve(scratch, state->input_layout.bytes);
    state->offsets.output = pc_reserve(scratch, pixel_count * max_width * sizeof(real));
    const size_t panel_bytes = state->panel_size / state->panel_width * max_width * sizeof(real);
    state->offsets.panel = pc_reserve(scratch, plan->packing.pack_panel ? 0 : panel_bytes);
    if (!state->is_int16)
        return;
    state->offsets.quantized_input = pc_reserve(scratch, get_quantized_bytes(conv, state, state->partition.block_size));
    state->offsets.float_panel = pc_reserve(plan->packing.pack_panel ? &plan->packing.scratch : scratch,
                                            pc_count_terms(conv) * max_width * sizeof(real));
}

// One GEMM for all pixels if they are evenly spaced in the output, else one for each row.
static void run_gemms(pc_gemm gemm, const pc_view *input, const pc_output_buffer *output, const int64_t *size) {
    pc_loop loops[PC_RANK];
    pc_clear_loops(loops);
    gemm.c_row_stride = pc_get_pixel_stride(output->view.strides, size);
    if (!gemm.c_row_stride) {
        for (int axis = 0; axis < PC_W; axis++)
            if (axis != PC_C)
                loops[axis] = (pc_loop){
                    .count = size[axis], .dst_stride = output->view.strides[axis], .src_stride = input->strides[axis]};
        gemm.m = size[PC_W];
        gemm.c_row_stride = output->view.strides[PC_W];
        gemm.a_row_offsets = NULL;
        gemm.a_row_stride = input->strides[PC_W];
    }
    const real *a = gemm.a;
    PC_FOR_OUTER_LOOPS (loops, 0, dst, src) {
        gemm.a = a + src;
        gemm.c = output->view.data + dst;
        gemm.epilogue = pc_offset_epilogue(output->epilogue, 0, dst);
        pc_run_gemm(&gemm);
    }
}

static bool writes_unbuffered(const method_state *state, const pc_output *output, const int64_t *size) {
    return state->can_write_unbuffered &&
           (size[PC_W] >= MIN_UNBUFFERED_WIDTH || pc_get_pixel_stride(pc_make_view(&output->y).strides, size));
}

// The windows of the GEMM's taps.
static void merge_windows(const method_state *state, const pc_unpadded_region *region, pyconv_window *windows) {
    memcpy(windows, region->windows, sizeof region->windows);
    if (state->merges_taps)
        windows[2].kernel = 1;
}

// A GEMM with the A of a region's first group, and with taps that are yet to be listed.
static pc_gemm describe_input(const pc_conv_job *job, const pc_unpadded_region *region, const pc_view *input,
                              pc_worker *worker) {
    const method_state *state = get_state(job->plan);
    const int64_t merged_count = count_merged_taps(job->conv, &job->plan->config, region->windows);
    pc_gemm gemm = {
        .m = pc_count_pixels(region->block.size),
        .k = merged_count * pc_count_group_inputs(job->conv),
        .tap_count = pc_count_taps(region->windows) / merged_count,
        .tap_offsets = (pc_offset_pair *)(worker->scratch + state->offsets.taps),
        .a = input->data,
        .a_row_stride = pc_get_pixel_stride(input->strides, region->block.size),
        .a_k_stride = input->strides[PC_C],
    };
    if (!gemm.a_row_stride) {
        ptrdiff_t *row_offsets = (ptrdiff_t *)(worker->scratch + state->offsets.row_offsets);
        pc_list_pixels(input->strides, region->block.size, row_offsets);
        gemm.a_row_offsets = row_offsets;
    }
    return gemm;
}

static void quantize_input(const pc_conv_job *job, const pc_unpadded_region *region, const pc_view *input,
                           const pc_view *dst, pc_worker *worker) {
    const method_state *state = get_state(job->plan);
    pc_gemm gemm = describe_input(job, region, input, worker);
    pyconv_window windows[3];
    merge_windows(state, region, windows);
    pc_list_taps(&state->input_layout, windows, (ptrdiff_t[PC_RANK]){0}, (pc_offset_pair *)gemm.tap_offsets);
    for (int64_t offset = 0; offset < dst->strides[PC_W]; offset += pc_get_int16_row_size(&state->format)) {
        pc_quantize_rows(dst->data + offset, dst->strides[PC_W], &gemm, &state->format);
        gemm.a += gemm.k;
    }
}

// `input` is the region's window view in that layout, or its quantized rows.
static pyconv_status run_region(const pc_conv_job *job, const pc_unpadded_region *region, const pc_input_layout *layout,
                                pc_view input, pc_worker *worker) {
    const method_state *state = get_state(job->plan);
    const pc_conv *conv = job->conv;
    const pc_block block = region->block;
    pc_offset_pair *taps = (pc_offset_pair *)(worker->scratch + state->offsets.taps);
    real *block_panel = (real *)(worker->scratch + state->offsets.panel);
    pyconv_window windows[3];
    merge_windows(state, region, windows);
    pc_gemm gemm = describe_input(job, region, &input, worker);
    gemm.streams_b = pc_tuning.direct_nhwc_streams_weights && gemm.tap_count > 1 && !state->is_int16;
    gemm.prefetches_b =
        !gemm.streams_b && job->packed_weights && pc_count_taps(region->windows) == pc_count_taps(conv->windows);
    const ptrdiff_t group_stride = state->is_int16 ? pc_get_int16_row_size(&state->format) : gemm.k * gemm.a_k_stride;

    const bool unbuffered = writes_unbuffered(state, &conv->output, block.size);
    const int64_t group_outputs = pc_count_group_outputs(conv);
    const int64_t end = block.start[PC_C] + block.size[PC_C];
    for (pc_block part = block; part.start[PC_C] < end; part.start[PC_C] += part.size[PC_C]) {
        const int64_t group = part.start[PC_C] / group_outputs;
        const int64_t filter = part.start[PC_C] % group_outputs;
        const int64_t index = pc_min(filter / state->panel_width, state->last_panel);
        const int64_t panel = group * state->panels_per_group + index;
        const int64_t column = filter - index * state->panel_width;
        const int64_t width = get_panel_width(state, index);
        const pc_view weights = pc_make_tap_major_view(NULL, conv->weight.shape, width);
        if (gemm.b_k_stride != width && state->is_int16)
            pc_set_int16_operands(&gemm, &state->format, width, taps);
        else if (gemm.b_k_stride != width)
            pc_list_taps(layout, windows, weights.strides, taps);
        gemm.b_k_stride = width;
        gemm.nr = width;
        part.size[PC_C] = pc_min(pc_min(width - column, group_outputs - filter), end - part.start[PC_C]);
        if (filter)
            PC_TRY(pc_poll_status(worker)); // a block of many large panels is long
        if (!job->packed_weights)
            (state->is_int16 ? pack_int16_panel : pack_panel)(job, panel, block_panel, worker);
        gemm.n = part.size[PC_C];
        gemm.a = input.data + (group - block.start[PC_C] / group_outputs) * group_stride;
        gemm.b = job->packed_weights ? job->packed_weights + panel * state->panel_size : block_panel;
        gemm.b += pc_get_offset(weights.strides, region->first_tap) + column;
        const pc_view buffer =
            pc_make_interleaved_view((real *)(worker->scratch + state->offsets.output), block.size, width);
        const pc_output_buffer output = pc_open_output(&conv->output, &part, unbuffered ? NULL : &buffer);
        run_gemms(gemm, &input, &output, block.size);
        pc_write_back(&output, &conv->output, &part);
    }
    return PYCONV_OK;
}

static pyconv_status run_unpadded_regions(const pc_conv_job *job, const pc_block *block, pc_worker *worker) {
    pc_trace("direct_nhwc.skipped_padding");
    const pc_conv *conv = job->conv;
    const pc_conv_config *config = &job->plan->config;
    real *packed = (real *)(worker->scratch + get_state(job->plan)->offsets.input);
    for (pc_unpadded_region region = {0}; pc_next_unpadded_region(conv, block, &region);) {
        const pc_block inputs = pc_get_input_channels(conv, region.block);
        const pc_input_layout layout =
            region.is_within_input && can_read_unpacked(conv, config)
                ? pc_make_unpacked_layout(region.windows, &conv->x)
                : pc_make_input_layout(region.windows, inputs.size, get_input_format(conv, config));
        PC_ASSERT(layout.bytes <= get_state(job->plan)->input_layout.bytes);
        const pc_view input =
            pc_pack_input(&layout, packed, &conv->x, conv->prologue, region.windows, PYCONV_ZEROS, &inputs);
        PC_TRY(run_region(job, &region, &layout, input, worker));
    }
    return PYCONV_OK;
}

static pyconv_status run_block(const void *argument, int64_t index, pc_worker *worker) {
    const pc_conv_job *job = argument;
    const method_state *state = get_state(job->plan);
    const pc_conv *conv = job->conv;
    pc_unpadded_region whole = {.block = pc_get_block(&state->partition, index)};
    if (job->plan->config.parameters[SKIPS_PADDING] && job->operands.has_finite_weights)
        return run_unpadded_regions(job, &whole.block, worker);

    memcpy(whole.windows, conv->windows, sizeof whole.windows);
    real *packed = (real *)(worker->scratch + state->offsets.input);
    const int64_t input_id = pc_get_input_id(conv, &state->partition, index);
    const bool is_cached = worker->cached_id == input_id;
    worker->cached_id = input_id;
    const pc_view input = is_cached && state->input_layout.bytes
                              ? pc_make_window_view(&state->input_layout, packed)
                              : pc_pack_block_input(conv, &state->input_layout, packed, &whole.block);
    if (!state->is_int16)
        return run_region(job, &whole, &state->input_layout, input, worker);
    const pc_view rows =
        make_quantized_view(conv, state, (real *)(worker->scratch + state->offsets.quantized_input), whole.block.size);
    if (!is_cached)
        quantize_input(job, &whole, &input, &rows, worker);
    return run_region(job, &whole, NULL, rows, worker);
}

// Padding under an infinite weight gives NaN, so it is skipped only where this finds none.
static pyconv_status check_weights(pc_conv_job *job, const pyconv_runtime *runtime, bool *has_run) {
    (void)has_run;
    if (!job->plan->config.parameters[SKIPS_PADDING])
        return PYCONV_OK;
    pc_weight_summary weights;
    PC_TRY(pc_summarize_weights(job->conv, runtime, &weights));
    job->operands.has_finite_weights = weights.max_exponent != INT32_MAX;
    return PYCONV_OK;
}

const pc_conv_steps pc_direct_nhwc_steps = {
    .estimate_cycles = pc_estimate_direct_nhwc_cycles,
    .plan = plan_blocks,
    .reserve_scratch = reserve_scratch,
    .check_operands = check_weights,
    .run_block = run_block,
    .applies_prologue = true,
};

const pc_conv_method pc_direct_nhwc_method = {
    .name = "direct_nhwc",
    .algorithms = PC_ALGORITHM(DIRECT),
    .steps = &pc_direct_nhwc_steps,
    .variant = PC_PACK_COMPACT,
};

const pc_conv_method pc_direct_int16_method = {
    .name = "direct_int16",
    .algorithms = PC_ALGORITHM(DIRECT),
    .steps = &pc_direct_nhwc_steps,
    .variant = PC_PACK_COMPACT,
    .is_int16 = true,
};
