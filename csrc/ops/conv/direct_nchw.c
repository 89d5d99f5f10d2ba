// Direct convolution as a GEMM with M = output channels, N = pixels and K = taps x input channels.
// The lanes run over pixels, which suits planar tensors, and any with few channels in a group.
#include "kernels/gemm.h"
#include "ops/common/blocking.h"
#include "ops/common/weight_packing.h"
#include "ops/common/write_back.h"
#include "ops/conv/methods.h"
#include "runtime/scratch.h"
#include "runtime/trace.h"

enum {
    MAX_BUFFERED_CHANNELS = 96,
    MAX_LISTED_CHANNELS = 8,
    MAX_STORE_BOUND_K = 48,
    MAX_SHORT_ROW = 4 * PC_NR,
    CHANNEL_GRANULARITY = 24,     // a multiple of every MR
    MIN_BLOCK_PIXELS = 4 * PC_NR, // fewer would reuse the weights too little, so such a block may exceed the cache
};

// The config's parameter: along how many of the last axes each tap is packed separately, so that short rows, or the
// small planes of several images, fill the lanes.
enum { IM2COL_AXIS_COUNT };

typedef struct {
    pc_partition partition;
    pc_input_layout input_layout;
    struct {
        size_t taps, input, output;
    } offsets;
} method_state;

PC_METHOD_STATE(method_state)

// One GEMM's N covers flattened_axes[0 .. last_flattened], halos included. The other axes are loops around it.
static const int flattened_axes[] = {PC_W, PC_H, PC_D, PC_N};

typedef struct {
    int last_flattened;
    int64_t gemm_count, n;
    bool unbuffered;
    double cycles;
} flattening;

static pc_input_format get_input_format(const pc_conv *conv, const pc_conv_config *config) {
    const int64_t width = conv->output.y.shape[PC_W];
    const bool wastes_few_lanes = width >= PC_NR && pc_round_to_vectors(width) <= 1.1 * width;
    pc_input_format format = {.planar = true};
    for (int i = 0; i < 3; i++)
        format.axes[i] = 2 - i < config->parameters[IM2COL_AXIS_COUNT] ? PC_PACK_IM2COL : config->method->variant;
    format.aligned = format.axes[2] == PC_PACK_PHASES && conv->windows[2].kernel > 1 && wastes_few_lanes;
    return format;
}

static flattening choose_flattening(const pc_conv *conv, const pc_input_layout *layout, const int64_t *size) {
    const pyconv_tensor *y = &conv->output.y;
    const int64_t m = pc_count_group_outputs(conv);
    const int64_t k = pc_count_terms(conv);
    const int64_t nr = pc_get_max_nr(m);
    const double write_back_cycles = pc_estimate_copy_cycles(size, false, pc_is_channels_last(y)) * m / size[PC_C];
    flattening best = {.cycles = INFINITY};
    flattening candidate = {
        .gemm_count = pc_count_pixels(size), .n = 1, .unbuffered = pc_can_write_unbuffered(&conv->output, PC_W)};
    for (; candidate.last_flattened < PC_LENGTH(flattened_axes); candidate.last_flattened++) {
        const int axis = flattened_axes[candidate.last_flattened];
        if (candidate.last_flattened && size[axis] == 1)
            continue;
        const bool is_contiguous =
            layout->strides[axis] == candidate.n && y->strides[axis] == candidate.n * (ptrdiff_t)sizeof(real);
        candidate.unbuffered &= size[axis] == 1 || is_contiguous;
        candidate.gemm_count /= size[axis];
        candidate.n += pc_saturating_mul(size[axis] - 1, layout->strides[axis]);
        // With a small M, loading the pixels takes longer than multiplying them.
        const double load_cycles = pc_tuning.direct_nchw_load_cycles * k * pc_count_vectors(candidate.n);
        const double gemm_cycles = fmax(pc_estimate_wide_gemm_cycles(m, candidate.n, k, PC_KC, nr), load_cycles);
        candidate.cycles = candidate.gemm_count * (gemm_cycles + pc_tuning.direct_nchw_gemm_cycles +
                                                   pc_tuning.direct_nchw_panel_cycles * pc_ceil_div(candidate.n, nr)) +
                           (candidate.unbuffered ? 0 : write_back_cycles);
        if (candidate.cycles < best.cycles)
            best = candidate;
    }
    return best;
}

// The microkernel broadcasts weights from any strides. Packing pays if it is free, or if a filter's are far apart.
static bool packs_weights(const pc_conv *conv, bool cached) {
    const pyconv_tensor *weight = &conv->weight;
    return cached || !pc_is_native(weight) || conv->group_stride % (ptrdiff_t)sizeof(real) ||
           (pc_abs(weight->strides[PC_N]) < pc_abs(weight->strides[PC_C]) &&
            pc_count_elements(weight->shape) * sizeof(real) > pc_tuning.model_l1_bytes);
}

// im2col takes at least a vector for each packed tap, which is many times the size of a window.
static bool fits_scratch(const pc_conv *conv, pc_input_format format) {
    const int64_t min_block_size[] = {1, pc_count_group_outputs(conv), 1, 1, pc_min(PC_NR, conv->output.y.shape[PC_W])};
    return pc_make_block_layout(conv, min_block_size, format).bytes <= PC_SCRATCH_LIMIT / 2;
}

static double estimate_cycles(const pc_conv *conv, pc_conv_config *config) {
    const int64_t *shape = conv->output.y.shape;
    const bool has_short_rows = conv->windows[2].kernel > 1 && shape[PC_W] < MAX_SHORT_ROW && shape[PC_H] > 1;
    const bool has_small_planes = pc_count_plane_pixels(shape) < MAX_SHORT_ROW && shape[PC_D] * shape[PC_N] > 1;
    const int max_axis_count = !has_short_rows ? 0 : has_small_planes ? 2 + (shape[PC_D] > 1) : 1;
    const double unaligned_factor = pc_count_taps(conv->windows) > 1 ? pc_tuning.direct_nchw_unaligned_factor : 1;
    double best_cycles = INFINITY;
    pc_conv_config candidate = *config;
    for (int axis_count = 0; axis_count <= max_axis_count; axis_count++) {
        candidate.parameters[IM2COL_AXIS_COUNT] = axis_count;
        const pc_input_format format = get_input_format(conv, &candidate);
        if (axis_count && !fits_scratch(conv, format))
            break;
        const pc_input_layout layout = pc_make_input_layout(conv->windows, shape, format);
        const double cycles = conv->groups * choose_flattening(conv, &layout, shape).cycles * unaligned_factor +
                              pc_estimate_packing_cycles(&conv->x, conv->windows, shape, format);
        if (cycles < best_cycles) {
            best_cycles = cycles;
            *config = candidate;
        }
    }
    const double weight_count = (double)conv->groups * pc_count_elements(conv->weight.shape);
    if (!config->request.weights_cached && packs_weights(conv, false))
        best_cycles +=
            fmax(pc_tuning.weight_transpose_cycles, pc_estimate_gather_cycles(&conv->weight)) * weight_count / PC_LANES;
    // The microkernel reads unpacked filters in short runs, which are slow far beyond the L2 cache.
    const double weight_bytes = weight_count * sizeof(real);
    const bool misses_cache = !config->request.weights_cached && pc_count_taps(conv->windows) > 1 &&
                              weight_bytes > 4 * pc_tuning.model_l2_bytes;
    return best_cycles + (pc_tuning.exposed_fetch_share + 2 * misses_cache) * pc_estimate_fetch_cycles(weight_bytes);
}

// (output channels, taps, input channels)
static pc_view make_packed_view(const pc_conv *conv, const real *data) {
    return pc_make_interleaved_view((real *)data, conv->weight.shape, pc_count_group_inputs(conv));
}

static void pack_weights(const pc_conv_job *job, int64_t panel, real *dst, pc_worker *worker) {
    (void)panel;
    (void)worker;
    const pc_view view = make_packed_view(job->conv, dst);
    pc_load_weights(&view, job->conv);
}

// The output buffer has the input's pixel strides, so that the results of halo pixels have somewhere to go.
static int64_t get_buffer_plane_stride(const pc_input_layout *layout, const int64_t *size) {
    return pc_pad_stride(pc_saturating_mul(layout->strides[PC_N], size[PC_N]));
}

static size_t get_buffer_bytes(const pc_input_layout *layout, const int64_t *size) {
    return pc_min(size[PC_C], MAX_BUFFERED_CHANNELS) * get_buffer_plane_stride(layout, size) * sizeof(real);
}

static bool fits_cache(const void *context, const int64_t *block_size) {
    const pc_conv_job *job = context;
    const pc_input_layout layout =
        pc_make_block_layout(job->conv, block_size, get_input_format(job->conv, &job->plan->config));
    const double share = pc_count_pixels(block_size) <= MIN_BLOCK_PIXELS ? pc_tuning.small_block_l2_share
                                                                         : pc_tuning.direct_nchw_l2_share;
    return layout.bytes + get_buffer_bytes(&layout, block_size) <= pc_get_l2_bytes(share);
}

static void plan_blocks(pc_conv_plan *plan, const pc_conv *conv) {
    method_state *state = get_state(plan);
    const int64_t group_outputs = pc_count_group_outputs(conv);
    const bool interleaved = pc_is_channels_last(&conv->x) || pc_is_channels_last(&conv->output.y);
    pc_partition *partition = &state->partition;
    *partition = pc_make_partition(conv->output.y.shape);
    pc_limit_halo_overhead(partition, conv->windows, 16 * PC_NR);
    partition->granularity[PC_C] = interleaved ? pc_round_up(PC_LANES, group_outputs) : group_outputs;
    partition->preferred_size[PC_C] = interleaved ? 4 * PC_LANES : PC_SPLIT_EARLY;
    partition->granularity[PC_W] = PC_NR;
    pc_fit_blocks(partition, fits_cache, &(pc_conv_job){.plan = plan, .conv = conv});
    const pc_block_overhead overhead = {
        .channels = pc_tuning.direct_nchw_packing_channels / pc_count_taps(conv->windows),
        .pixels = pc_tuning.weight_fetch_rows,
    };
    pc_balance_conv_blocks(conv, partition, CHANNEL_GRANULARITY, overhead, plan->schedule.thread_count);
    plan->schedule.block_count = pc_count_blocks(partition);
    state->input_layout = pc_make_block_layout(conv, partition->block_size, get_input_format(conv, &plan->config));
    if (plan->config.parameters[IM2COL_AXIS_COUNT])
        pc_trace(plan->config.parameters[IM2COL_AXIS_COUNT] > 1 ? "direct_nchw.im2col_planes"
                                                                : "direct_nchw.im2col_rows");
    if (packs_weights(conv, conv->cache))
        plan->packing = (pc_weight_packing){
            .pack_panel = pack_weights,
            .panel_count = 1,
            .panel_size = pc_saturating_mul(conv->groups, pc_count_elements(conv->weight.shape)),
        };
}

// A loop over so few channels would cost more than listing each of them as a tap.
static int64_t count_listed_channels(const pc_conv *conv) {
    return pc_count_group_inputs(conv) <= MAX_LISTED_CHANNELS ? pc_count_group_inputs(conv) : 1;
}

static int64_t count_gemm_taps(const pc_conv *conv) {
    return pc_count_taps(conv->windows) * count_listed_channels(conv);
}

// Here A is the weights, and B the input.
static void list_gemm_taps(const pc_conv *conv, const pc_input_layout *layout, const ptrdiff_t *weight_strides,
                           pc_offset_pair *taps) {
    const int64_t tap_count = pc_count_taps(conv->windows);
    pc_list_taps(layout, conv->windows, weight_strides, taps);
    for (int64_t c = count_listed_channels(conv) - 1; c >= 0; c--)
        for (int64_t i = 0; i < tap_count; i++)
            taps[c * tap_count + i] =
                (pc_offset_pair){.a = taps[i].b + c * weight_strides[PC_C], .b = taps[i].a + c * layout->strides[PC_C]};
}

static void reserve_scratch(pc_conv_plan *plan, const pc_conv *conv) {
    method_state *state = get_state(plan);
    pc_scratch_layout *scratch = &plan->schedule.scratch;
    state->offsets.taps = pc_reserve(scratch, count_gemm_taps(conv) * sizeof(pc_offset_pair));
    state->offsets.input = pc_reserve(scratch, state->input_layout.bytes);
    state->offsets.output = pc_reserve(scratch, get_buffer_bytes(&state->input_layout, state->partition.block_size));
}

static void run_gemms(pc_gemm gemm, const pc_view *input, const pc_output_buffer *output, const int64_t *size,
                      int last_flattened) {
    pc_loop loops[PC_RANK];
    pc_clear_loops(loops);
    for (int i = last_flattened + 1; i < PC_LENGTH(flattened_axes); i++) {
        const int axis = flattened_axes[i];
        loops[i] = (pc_loop){
            .count = size[axis], .dst_stride = output->view.strides[axis], .src_stride = input->strides[axis]};
    }
    gemm.c_row_stride = output->view.strides[PC_C];
    gemm.repeat_count = loops[last_flattened + 1].count - 1;
    gemm.b_batch_stride = loops[last_flattened + 1].src_stride;
    gemm.c_batch_stride = loops[last_flattened + 1].dst_stride;
    PC_FOR_OUTER_LOOPS (loops, last_flattened + 2, dst, src) {
        gemm.b = input->data + src;
        gemm.c = output->view.data + dst;
        gemm.epilogue = pc_offset_epilogue(output->epilogue, 0, dst);
        pc_run_gemm(&gemm);
    }
}

static pyconv_status run_block(const void *argument, int64_t index, pc_worker *worker) {
    const pc_conv_job *job = argument;
    const method_state *state = get_state(job->plan);
    const pc_conv *conv = job->conv;
    const pc_input_layout *layout = &state->input_layout;
    const pc_block block = pc_get_block(&state->partition, index);
    const int64_t group_outputs = pc_count_group_outputs(conv);
    const pc_view weights =
        job->packed_weights ? make_packed_view(conv, job->packed_weights) : pc_make_view(&conv->weight);
    const ptrdiff_t group_stride =
        job->packed_weights ? group_outputs * weights.strides[PC_N] : conv->group_stride / (ptrdiff_t)sizeof(real);
    pc_offset_pair *taps = (pc_offset_pair *)(worker->scratch + state->offsets.taps);
    real *packed_input = (real *)(worker->scratch + state->offsets.input);

    if (worker->cached_id == PC_NOTHING_CACHED)
        list_gemm_taps(conv, layout, weights.strides, taps);
    const int64_t input_id = pc_get_input_id(conv, &state->partition, index);
    if (worker->cached_id != input_id)
        pc_pack_block_input(conv, layout, packed_input, &block);
    worker->cached_id = input_id;

    const pc_view input = pc_make_window_view(layout, packed_input);
    const flattening pixels = choose_flattening(conv, layout, block.size);
    pc_view buffer = input;
    buffer.data = (real *)(worker->scratch + state->offsets.output);
    buffer.strides[PC_C] = get_buffer_plane_stride(layout, block.size);
    pc_gemm gemm = {
        .n = pixels.n,
        // One wider panel is faster than a full one and a single vector.
        .nr = pc_count_vectors(pixels.n) == PC_MAX_PANEL_VECTORS ? PC_MAX_PANEL_VECTORS * PC_LANES : 0,
        .k = pc_count_group_inputs(conv) / count_listed_channels(conv),
        .tap_count = count_gemm_taps(conv),
        .tap_offsets = taps,
        .a_row_stride = weights.strides[PC_N],
        .a_k_stride = weights.strides[PC_C],
        .b_k_stride = input.strides[PC_C],
        .bias_per_row = true,
    };

    // Each part of the channels is written back as a whole, and may span groups.
    const int64_t end = block.start[PC_C] + block.size[PC_C];
    const bool is_one_part = pixels.unbuffered && !pc_revisits_output(&conv->output);
    for (pc_block part = block; part.start[PC_C] < end; part.start[PC_C] += part.size[PC_C]) {
        part.size[PC_C] = pc_min(is_one_part ? block.size[PC_C] : MAX_BUFFERED_CHANNELS, end - part.start[PC_C]);
        const pc_output_buffer output = pc_open_output(&conv->output, &part, pixels.unbuffered ? NULL : &buffer);
        // Stores bound a short sum, and stream badly to many planes at once.
        const bool is_store_bound = output.epilogue.prefetches_output && pc_count_terms(conv) <= MAX_STORE_BOUND_K;
        const int64_t max_m = is_store_bound ? CHANNEL_GRANULARITY : group_outputs;
        for (int64_t channel = 0; channel < part.size[PC_C]; channel += gemm.m) {
            const int64_t group = (part.start[PC_C] + channel) / group_outputs;
            const int64_t filter = (part.start[PC_C] + channel) % group_outputs;
            gemm.m = pc_split_evenly(pc_min(group_outputs - filter, part.size[PC_C] - channel), max_m);
            gemm.nr = pc_get_max_nr(gemm.m);
            gemm.a = weights.data + group * group_stride + filter * gemm.a_row_stride;
            pc_view group_input = input;
            group_input.data +=
                (group - block.start[PC_C] / group_outputs) * pc_count_group_inputs(conv) * gemm.b_k_stride;
            const pc_output_buffer group_output = pc_skip_channels(output, channel);
            run_gemms(gemm, &group_input, &group_output, block.size, pixels.last_flattened);
        }
        pc_write_back(&output, &conv->output, &part);
    }
    return PYCONV_OK;
}

const pc_conv_steps pc_direct_nchw_steps = {
    .simplify = pc_flatten_pointwise_axes,
    .estimate_cycles = estimate_cycles,
    .plan = plan_blocks,
    .reserve_scratch = reserve_scratch,
    .run_block = run_block,
};

const pc_conv_method pc_direct_nchw_method = {
    .name = "direct_nchw",
    .algorithms = PC_ALGORITHM(DIRECT),
    .steps = &pc_direct_nchw_steps,
    .variant = PC_PACK_PHASES,
};
