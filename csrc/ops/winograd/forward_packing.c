// The weights that the GEMMs of the forward pass read: gathered, transformed, or transformed and quantized.
#include "ops/winograd/forward.h"

// The packing of a layer that transforms its weights in each block.
static void gather_panel(const pc_conv_job *job, int64_t panel, real *dst, pc_worker *worker) {
    (void)worker;
    const method_state *state = get_state(job->plan);
    const pc_weight_chunk chunk = pc_get_weight_chunk(job->conv, state, panel, 0, state->winograd.channels);
    pc_gather_taps(job->conv, &state->winograd, &chunk, dst);
}

static void transform_panel(const pc_conv_job *job, int64_t panel, real *dst, pc_worker *worker) {
    const method_state *state = get_state(job->plan);
    const pc_winograd_plan *winograd = &state->winograd;
    const pc_weight_chunk whole = pc_get_weight_chunk(job->conv, state, panel, 0, winograd->channels);
    const int64_t row_stride = winograd->axes[1].tile_size * pc_get_point_weight_stride(winograd, &whole);
    real *columns = (real *)(worker->scratch + state->offsets.tap_columns);
    for (int64_t first = 0; first < winograd->channels; first += state->chunk_channels) {
        const pc_weight_chunk chunk = pc_get_weight_chunk(job->conv, state, panel, first, state->chunk_channels);
        const pc_view taps =
            pc_open_taps(job->conv, winograd, &chunk, (real *)(worker->scratch + state->offsets.gathered_taps));
        pc_transform_tap_columns(winograd, &chunk, &taps, columns);
        for (int y = 0; y < winograd->axes[0].tile_size; y++)
            pc_transform_point_row(winograd, &chunk, columns, y, dst + y * row_stride + first * chunk.width,
                                   winograd->channels);
    }
}

void pc_plan_quantized_sizes(method_state *state) {
    const pc_winograd_axis *axes = state->winograd.axes;
    for (int y = 0; y < axes[0].tile_size; y++)
        for (int x = 0; x < axes[1].tile_size; x++) {
            const pc_int16_format format = pc_get_point_format(&state->winograd, y, x);
            state->quantized_row_size = pc_max(state->quantized_row_size, pc_get_int16_row_size(&format));
            state->quantized_column_size = pc_max(state->quantized_column_size, pc_get_int16_panel_size(&format, 1));
        }
}

// Moves together the subkernels that are not zero by construction at a point.
static void compact_subkernels(real *weights, const pc_winograd_plan *winograd, int y, int x, int64_t width) {
    const pc_winograd_axis *axes = winograd->axes;
    const int64_t row_subkernels = axes[1].segment_count * axes[1].phase_count;
    const int64_t subkernel_size = winograd->channels * width;
    const int64_t run_size = pc_count_point_subkernels(&axes[1], x) * subkernel_size;
    real *dst = weights;
    for (int64_t z = 0; z < winograd->windows[0].kernel; z++)
        for (int64_t row = 0; row < pc_count_point_subkernels(&axes[0], y); row++, dst += run_size) {
            const real *src = weights + (z * winograd->subkernel_count + row * row_subkernels) * subkernel_size;
            if (src != dst)
                memmove(dst, src, run_size * sizeof(real));
        }
}

static void quantize_panel(const pc_conv_job *job, int64_t panel, real *dst, pc_worker *worker) {
    const method_state *state = get_state(job->plan);
    const pc_winograd_plan *winograd = &state->winograd;
    const pc_weight_chunk whole = pc_get_weight_chunk(job->conv, state, panel, 0, winograd->channels);
    const int64_t group_outputs = pc_count_group_outputs(job->conv);
    const int64_t filter_count = pc_min(whole.width, group_outputs - whole.first_output % group_outputs);
    real *weights = (real *)(worker->scratch + state->offsets.float_panel);
    transform_panel(job, panel, weights, worker);
    for (int y = 0; y < winograd->axes[0].tile_size; y++)
        for (int x = 0; x < winograd->axes[1].tile_size; x++) {
            const pc_int16_format format = pc_get_point_format(winograd, y, x);
            compact_subkernels(weights, winograd, y, x, whole.width);
            pc_quantize_columns(dst, whole.width, weights, whole.width, filter_count, &format);
            weights += pc_get_point_weight_stride(winograd, &whole);
            dst += state->quantized_column_size * whole.width;
        }
}

pc_weight_packing pc_plan_winograd_packing(const pc_conv *conv, const method_state *state) {
    const pc_winograd_plan *winograd = &state->winograd;
    const pc_winograd_axis *axes = winograd->axes;
    const pc_weight_chunk panel = pc_get_weight_chunk(conv, state, 0, 0, winograd->channels);
    const int64_t point_stride = state->is_int16 ? state->quantized_column_size * state->panel_width
                                                 : pc_get_point_weight_stride(winograd, &panel);
    if (!state->transforms_per_block)
        return (pc_weight_packing){
            .pack_panel = state->is_int16 ? quantize_panel : transform_panel,
            .panel_count = conv->groups * state->panels_per_group,
            .panel_size = pc_saturating_mul(winograd->point_count, point_stride),
            .key.parameters = {axes[0].tile_size, axes[0].tap_count, conv->windows[1].stride, axes[1].tile_size,
                               axes[1].tap_count, conv->windows[2].stride, conv->groups},
        };
    return (pc_weight_packing){
        .pack_panel = conv->cache ? gather_panel : NULL,
        .panel_count = conv->groups * state->panels_per_group,
        .panel_size = pc_count_gathered_taps(winograd, &panel),
        .key.parameters = {winograd->windows[1].kernel, winograd->windows[2].kernel, conv->groups},
    };
}

void pc_reserve_weight_scratch(pc_conv_plan *plan, const pc_conv *conv) {
    method_state *state = get_state(plan);
    const pc_winograd_plan *winograd = &state->winograd;
    pc_scratch_layout *scratch = &plan->schedule.scratch;
    const pc_weight_chunk chunk = pc_get_weight_chunk(conv, state, 0, 0, state->chunk_channels);
    const size_t point_bytes = pc_get_point_weight_stride(winograd, &chunk) * sizeof(real);
    if (state->transforms_per_block)
        state->offsets.point_row = pc_reserve(scratch, winograd->axes[1].tile_size * point_bytes);
    else
        scratch = &plan->packing.scratch;
    state->offsets.gathered_taps = pc_reserve(scratch, pc_count_gathered_taps(winograd, &chunk) * sizeof(real));
    state->offsets.tap_columns =
        pc_reserve(scratch, winograd->axes[0].tile_size * winograd->axes[1].tap_count * point_bytes);
    if (!state->is_int16)
        return;
    const pc_weight_chunk panel = pc_get_weight_chunk(conv, state, 0, 0, winograd->channels);
    state->offsets.float_panel =
        pc_reserve(scratch, winograd->point_count * pc_get_point_weight_stride(winograd, &panel) * sizeof(real));
}
