// The weight gradient by Winograd. At each point, a GEMM multiplies the transformed input by the transformed output
// gradient (M = input channels, N = output channels, K = tiles). Only the sum over all tiles is transformed back.
#include "kernels/gemm.h"
#include "ops/common/weight_packing.h"
#include "ops/conv_backward/split_k.h"
#include "ops/winograd/methods.h"
#include "ops/winograd/range_check.h"
#include "ops/winograd/transforms.h"
#include "runtime/scratch.h"

enum { BLOCK_TILES = 128, MIN_BLOCK_TILES = 48, MAX_BLOCK_TILES = 256, CHUNK_CHANNELS = 32 };

// A failed range check discards the entire result, which a small gain does not make up for.
static const double SELECTION_MARGIN = 1.2;

typedef struct {
    pc_split_k split_k;
    pc_winograd_plan winograd;
    int64_t panel_width, kc;
    struct {
        size_t taps, input, packed, gradient, sums;
    } offsets;
} method_state;

PC_METHOD_STATE(method_state)

// How many panels of transformed sums fit in one task's scratch.
static int64_t count_max_panels(const pc_winograd_plan *winograd, int64_t panel_width) {
    const int64_t panel_size = pc_saturating_mul(pc_count_point_terms(winograd), winograd->point_count * panel_width);
    return PC_SCRATCH_LIMIT / 2 / sizeof(real) / panel_size;
}

static double count_all_tiles(const pc_conv *conv, const pc_winograd_plan *winograd) {
    const int64_t *shape = conv->output.y.shape;
    return (double)shape[PC_N] * shape[PC_D] * pc_make_tile_layout(winograd, shape).tile_count;
}

// Split-K shortens the sums of many tiles, unless the weights are too large for it. This is a lower bound on its
// splits.
static int64_t choose_kc(const pc_conv *conv, const pc_winograd_plan *winograd) {
    const double tile_count = count_all_tiles(conv, winograd);
    const double weight_bytes = (double)pc_count_elements(conv->weight.shape) * sizeof(real);
    const double split_count = fmin(fmin(tile_count / 4096, (2 << 20) / weight_bytes), 8);
    return pc_get_accurate_kc(winograd, tile_count / fmax(1, split_count), true);
}

static double estimate_variant(const pc_conv *conv, const pc_winograd_plan *winograd) {
    const int64_t n = pc_count_group_outputs(conv);
    const int64_t panel_width = pc_get_panel_width(n);
    if (winograd->point_count == 1)
        return INFINITY;
    const int64_t max_panels = count_max_panels(winograd, panel_width);
    if (!max_panels || !pc_tiles_fit_scratch(conv, winograd))
        return INFINITY;
    const int64_t kc = choose_kc(conv, winograd);
    if (!kc)
        return INFINITY;

    const double m = pc_count_point_terms(winograd);
    const double n_vectors = pc_count_vectors(n);
    const double tile_count = count_all_tiles(conv, winograd);
    const double block_count = ceil(tile_count / BLOCK_TILES);
    const double sum_bytes = block_count > 1 ? winograd->point_count * m * n_vectors * PC_VECTOR_BYTES : 0;
    const double block_cycles = winograd->point_count * (pc_estimate_gemm_cycles(m, n, tile_count / block_count, kc) +
                                                         pc_tuning.gemm_call_cycles) +
                                pc_tuning.exposed_fetch_share * pc_estimate_fetch_cycles(sum_bytes);
    const double transform_cycles =
        (tile_count + pc_tuning.winograd_sum_factor * m) * n_vectors * pc_estimate_tile_cycles(winograd);
    return conv->groups * (block_count * block_cycles + transform_cycles) +
           pc_estimate_copy_cycles(conv->output.y.shape, pc_is_channels_last(&conv->output.y), true) +
           pc_ceil_div(n, panel_width * max_panels) * pc_estimate_input_transform_cycles(conv, winograd);
}

// Such a tap has a gradient of 0, which fails the range check whatever the data.
static bool has_tap_in_padding_only(const pc_conv *conv) {
    for (int i = 0; conv->padding_mode == PYCONV_ZEROS && i < 3; i++) {
        const pyconv_window *window = &conv->windows[i];
        if (pc_get_window_start(window, conv->output.y.shape[PC_D + i] - 1) < 0 ||
            pc_get_window_start(window, 0) + (window->kernel - 1) * window->dilation >= conv->x.shape[PC_D + i])
            return true;
    }
    return false;
}

static double estimate_cycles(const pc_conv *conv, pc_conv_config *config) {
    double best_cycles = INFINITY;
    for (pc_winograd_parameters candidate = {0}; pc_next_winograd_variants(conv, candidate.variants);) {
        const pc_winograd_plan winograd = pc_plan_winograd(conv, candidate.variants, false);
        const double cycles = estimate_variant(conv, &winograd);
        if (cycles < best_cycles) {
            best_cycles = cycles;
            memcpy(config->parameters, &candidate, sizeof candidate);
        }
    }
    if (has_tap_in_padding_only(conv))
        best_cycles += conv->groups * pc_estimate_gemm_cycles(pc_count_terms(conv), pc_count_group_outputs(conv),
                                                              pc_count_pixels(conv->output.y.shape), PC_KC);
    return SELECTION_MARGIN * best_cycles;
}

// The blocks set the order of the sum, so they follow the model's cache size.
static void plan_blocks(pc_conv_plan *plan, const pc_conv *all_groups) {
    method_state *state = get_state(plan);
    const pc_conv conv = pc_slice_group(all_groups, 0);
    const int64_t output_count = pc_count_group_outputs(&conv);
    const pc_winograd_parameters parameters = pc_get_winograd_parameters(&plan->config);
    const pc_winograd_plan *winograd = &state->winograd;
    state->winograd = pc_plan_winograd(&conv, parameters.variants, false);
    state->panel_width = pc_get_panel_width(output_count);
    state->kc = choose_kc(&conv, winograd);

    const int64_t m = pc_count_point_terms(winograd);
    const double tile_bytes =
        (double)winograd->point_count * (winograd->tile_stride + state->panel_width) * sizeof(real);
    const bool sums_fit_cache =
        (double)winograd->point_count * m * output_count * sizeof(real) <= pc_tuning.model_l2_bytes;
    const int64_t cached_tiles =
        fmin(fmax(pc_tuning.model_l2_bytes / 2 / tile_bytes, MIN_BLOCK_TILES), MAX_BLOCK_TILES);
    pc_partition partition = pc_partition_tiles(&conv, winograd, sums_fit_cache ? cached_tiles : BLOCK_TILES);
    const int64_t task_panels =
        pc_split_evenly(pc_ceil_div(output_count, state->panel_width), count_max_panels(winograd, state->panel_width));
    partition.granularity[PC_C] = state->panel_width;
    partition.block_size[PC_C] = pc_min(output_count, task_panels * state->panel_width);

    state->split_k = (pc_split_k){
        .partition = partition, .runs_per_group = true, .needs_fallback = pc_weight_gradient_needs_fallback};
    const double transform_cycles = pc_tuning.winograd_sum_factor * pc_estimate_tile_cycles(winograd) * m /
                                    pc_count_taps(conv.windows) / winograd->channels;
    pc_plan_split_k(plan, &conv, plan->config.cycles / all_groups->groups, transform_cycles);
}

// From one point's transformed output gradient to the next one's.
static int64_t get_gradient_stride(const method_state *state, const pc_tile_layout *layout, const int64_t *size) {
    return pc_pad_stride(size[PC_N] * size[PC_D] * layout->tile_count * state->panel_width);
}

// The same for the sums that a task keeps.
static int64_t get_sum_stride(const method_state *state) {
    return pc_pad_stride(pc_count_point_terms(&state->winograd) * state->panel_width);
}

// One panel of the output gradient, in whole tiles.
static pc_region make_gradient_region(const method_state *state, const int64_t *size) {
    pc_region region = pc_make_region(pc_round_to_tiles(&state->winograd, pc_make_block(size)).size);
    region.count[PC_C] = state->panel_width;
    return region;
}

static void reserve_scratch(pc_conv_plan *plan, const pc_conv *conv) {
    (void)conv;
    method_state *state = get_state(plan);
    const int64_t *size = state->split_k.partition.block_size;
    const pc_tile_layout layout = pc_make_tile_layout(&state->winograd, size);
    const pc_region gradient = make_gradient_region(state, size);
    const size_t point_bytes = state->winograd.point_count * sizeof(real);
    pc_scratch_layout *scratch = &plan->schedule.scratch;
    state->offsets.taps = pc_reserve(scratch, size[PC_N] * size[PC_D] * sizeof(pc_offset_pair));
    state->offsets.input = pc_reserve(scratch, layout.bytes);
    state->offsets.packed =
        pc_reserve(scratch, pc_max(layout.packed_input.bytes, pc_count_elements(gradient.count) * sizeof(real)));
    state->offsets.gradient = pc_reserve(scratch, get_gradient_stride(state, &layout, size) * point_bytes);
    state->offsets.sums =
        pc_reserve(scratch, pc_ceil_div(size[PC_C], state->panel_width) * get_sum_stride(state) * point_bytes);
}

// Packs one panel of the output gradient, with zeros past its edges, and transforms it.
static void transform_gradient(const pc_conv_job *job, const pc_tile_layout *layout, const pc_block *panel,
                               real *packed, real *dst) {
    const method_state *state = get_state(job->plan);
    const pc_winograd_plan *winograd = &state->winograd;
    const pyconv_tensor gradient = pc_slice(&job->conv->output.y, panel);
    const pc_region region = make_gradient_region(state, panel->size);
    const pc_view view = pc_make_interleaved_view(packed, region.count, state->panel_width);
    pc_load_padded(&view, &gradient, PYCONV_ZEROS, &region);
    const ptrdiff_t *strides = view.strides;
    pc_tile_batch batch = {
        .length = state->panel_width,
        .size = {winograd->axes[0].output_count, winograd->axes[1].output_count},
        .spatial_strides = {winograd->axes[0].dilation * strides[PC_H], winograd->axes[1].dilation * strides[PC_W]},
        .spatial_tile_stride = winograd->axes[1].output_count * winograd->axes[1].dilation * strides[PC_W],
        .point_stride = get_gradient_stride(state, layout, panel->size),
        .point_tile_stride = state->panel_width,
    };
    for (int64_t slice = 0; slice < panel->size[PC_N] * panel->size[PC_D]; slice++)
        PC_FOR_TILE_ROWS (winograd, panel->size, row) {
            batch.count = row.count;
            batch.spatial = packed + slice * strides[PC_D] + row.y * strides[PC_H] + row.x * strides[PC_W];
            batch.points = dst + (slice * layout->tile_count + row.first) * state->panel_width;
            pc_transform_filter_tiles(winograd, &batch);
        }
}

// Some rows of one panel's transformed sums. A term is a kernel slice and a subkernel.
typedef struct {
    int64_t filter, term, first_channel, channel_count;
    real *data;
    ptrdiff_t point_stride;
} sum_rows;

// Transforms them back into taps of the task's partial sum.
static void transform_sums(const pc_conv_job *job, const pc_split_k_task *task, sum_rows rows) {
    const method_state *state = get_state(job->plan);
    const pc_winograd_plan *winograd = &state->winograd;
    const pyconv_window *windows = job->conv->windows;
    const ptrdiff_t *strides = task->sums.strides;
    int64_t origin[PC_RANK] = {rows.filter, rows.first_channel, rows.term / winograd->subkernel_count};
    pc_get_subkernel_origin(winograd, rows.term % winograd->subkernel_count, origin + PC_H);
    int valid_size[2];
    for (int i = 0; i < 2; i++) {
        const pc_range taps = {
            .first = origin[PC_H + i], .count = winograd->axes[i].tap_count, .step = windows[1 + i].stride};
        valid_size[i] = pc_clip_range(taps, windows[1 + i].kernel).count;
        if (!valid_size[i])
            return;
    }
    const pc_tile_batch batch = {
        .count = rows.channel_count,
        .length = pc_min(state->panel_width, task->shape[PC_N] - rows.filter),
        .size = {winograd->axes[0].tap_count, winograd->axes[1].tap_count},
        .spatial = task->sums.data + pc_get_offset(strides, origin),
        .spatial_strides = {windows[1].stride * strides[PC_H], windows[2].stride * strides[PC_W]},
        .spatial_tile_stride = strides[PC_C],
        .points = rows.data,
        .point_stride = rows.point_stride,
        .point_tile_stride = state->panel_width,
    };
    pc_transform_output_tiles(winograd, &batch, valid_size, (pc_epilogue){0});
}

// The GEMM over a block's tiles, with one tap for each image and slice; the caller sets M and the three matrices.
static pc_gemm make_gemm(const method_state *state, const pc_tile_layout *layout, const int64_t *size,
                         pc_offset_pair *taps) {
    const int64_t slice_count = size[PC_N] * size[PC_D];
    for (int64_t i = 0; i < slice_count; i++) {
        const int64_t input_slice =
            i / size[PC_D] * layout->slice_count + pc_get_input_slice(layout, i % size[PC_D], 0);
        taps[i].a = input_slice * layout->tile_count * state->winograd.tile_stride;
        taps[i].b = i * layout->tile_count * state->panel_width;
    }
    const bool is_contiguous = layout->slice_count == 1;
    return (pc_gemm){
        .n = state->panel_width,
        .k = layout->tile_count * (is_contiguous ? slice_count : 1),
        .tap_count = is_contiguous ? 1 : slice_count,
        .tap_offsets = taps,
        .kc = state->kc,
        .a_row_stride = 1,
        .a_k_stride = state->winograd.tile_stride,
        .b_k_stride = state->panel_width,
        .c_row_stride = state->panel_width,
    };
}

static void accumulate_block(const pc_conv_job *job, const pc_split_k_task *task, int64_t index, char *scratch) {
    const method_state *state = get_state(job->plan);
    const pc_winograd_plan *winograd = &state->winograd;
    const int64_t channels = winograd->channels;
    const int64_t width = state->panel_width;
    const pc_block block = pc_get_block(&state->split_k.partition, index);
    const pc_tile_layout layout = pc_make_tile_layout(winograd, block.size);
    real *input = (real *)(scratch + state->offsets.input);
    real *packed = (real *)(scratch + state->offsets.packed);
    real *gradient = (real *)(scratch + state->offsets.gradient);
    const pc_tile_source source = pc_open_winograd_input(job->conv, winograd, &layout, &block, packed);
    pc_transform_input(winograd, &layout, block.size, &source, input);

    const bool is_first = index == task->first_block;
    const bool is_last = index + task->block_step >= task->end_block;
    pc_gemm gemm = make_gemm(state, &layout, block.size, (pc_offset_pair *)(scratch + state->offsets.taps));
    gemm.accumulates = !is_first;
    // A task of one block need not keep its sums, so it computes and transforms them a chunk at a time, in cache.
    const bool keeps_sums = !is_first || !is_last;
    const int64_t chunk_terms = keeps_sums ? winograd->subkernel_count : 1;
    const int64_t chunk_channels = keeps_sums ? channels : pc_split_evenly(channels, CHUNK_CHANNELS);
    const int64_t sum_stride = keeps_sums ? get_sum_stride(state) : pc_pad_stride(chunk_channels * width);
    gemm.b = gradient;
    gemm.repeat_count = winograd->point_count - 1;
    gemm.a_batch_stride = layout.point_stride;
    gemm.b_batch_stride = get_gradient_stride(state, &layout, block.size);
    gemm.c_batch_stride = sum_stride;
    const int64_t term_count = winograd->windows[0].kernel * winograd->subkernel_count;
    for (int64_t filter = 0; filter < block.size[PC_C]; filter += width) {
        pc_block panel = block;
        panel.start[PC_C] += filter;
        panel.size[PC_C] = pc_min(width, block.size[PC_C] - filter);
        transform_gradient(job, &layout, &panel, packed, gradient);
        for (int64_t term = 0; term < term_count; term += chunk_terms)
            for (int64_t channel = 0; channel < channels; channel += chunk_channels) {
                sum_rows rows = {
                    .filter = filter,
                    .term = term,
                    .first_channel = channel,
                    .channel_count = pc_min(chunk_channels, channels - channel),
                    .data = (real *)(scratch + state->offsets.sums),
                    .point_stride = sum_stride,
                };
                if (keeps_sums)
                    rows.data += filter / width * winograd->point_count * sum_stride + term * channels * width;
                const int64_t slice = pc_get_input_slice(&layout, 0, term / winograd->subkernel_count);
                const real *a = input + slice * layout.tile_count * winograd->tile_stride +
                                term % winograd->subkernel_count * channels + channel;
                gemm.m = chunk_terms * rows.channel_count;
                gemm.a = a;
                gemm.c = rows.data;
                pc_run_gemm(&gemm);
                for (; is_last && rows.term < term + chunk_terms; rows.term++) {
                    transform_sums(job, task, rows);
                    rows.data += rows.channel_count * width;
                }
            }
    }
}

static pyconv_status run_task(const void *argument, int64_t index, pc_worker *worker) {
    const pc_conv_job *job = argument;
    const pc_split_k_task task = pc_get_split_k_task(job, index);
    for (int64_t block = task.first_block; block < task.end_block; block += task.block_step) {
        PC_TRY(pc_poll_status(worker));
        accumulate_block(job, &task, block, worker->scratch);
    }
    return PYCONV_OK;
}

static const pc_conv_steps method_steps = {
    .estimate_cycles = estimate_cycles,
    .plan = plan_blocks,
    .reserve_scratch = reserve_scratch,
    .run_block = run_task,
};

const pc_conv_method pc_weight_winograd_method = {
    .name = "weight_winograd",
    .algorithms = PC_ALGORITHM(WINOGRAD),
    .steps = &method_steps,
};
