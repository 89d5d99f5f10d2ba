// The GEMMs of the forward pass, one for each point.
#include "ops/winograd/forward.h"

void pc_list_tiles(const pc_winograd_plan *winograd, const pc_tile_layout *layout, const int64_t *size,
                   ptrdiff_t *offsets) {
    pc_tile_layout next = *layout;
    for (int64_t n = 0; n < size[PC_N]; n++)
        for (int64_t z = 0; z < size[PC_D]; z++) {
            const int64_t first_tile =
                (n * layout->slice_count + pc_get_input_slice(layout, z, 0)) * layout->tile_count;
            PC_FOR_TILE_ROWS (winograd, size, row)
                PC_FOR_TILE_RUNS (winograd, row, run)
                    for (int64_t tile = run.first; tile < run.first + run.count; tile++)
                        offsets[next.class_starts[run.tile_class]++] =
                            (first_tile + row.first + tile) * winograd->tile_stride;
        }
}

pc_tile_offsets pc_reserve_tiles(const method_state *state, const pc_tile_layout *layout, size_t product_bytes,
                                 pc_scratch_layout *memory) {
    const int64_t quantized_count =
        state->is_int16 ? state->winograd.point_count * pc_get_quantized_stride(state, layout) : 0;
    pc_tile_offsets offsets;
    offsets.row_offsets = pc_reserve(memory, layout->class_starts[PC_TILE_CLASS_COUNT] * sizeof(ptrdiff_t));
    offsets.input = pc_reserve(memory, layout->bytes);
    offsets.quantized_input = pc_reserve(memory, quantized_count * sizeof(real));
    offsets.products = pc_reserve(memory, product_bytes);
    return offsets;
}

// Sets the K of the GEMM at a point. Adjacent subkernels make one tap if the chunk has all their channels.
static void list_point_taps(pc_gemm *gemm, const pc_winograd_plan *winograd, const pc_tile_layout *layout,
                            const pc_weight_chunk *chunk, const int *point) {
    const pc_winograd_axis *axes = winograd->axes;
    const int64_t row_subkernels = axes[1].segment_count * axes[1].phase_count;
    const int64_t row_count = pc_count_point_subkernels(&axes[0], point[0]);
    const int64_t column_count = pc_count_point_subkernels(&axes[1], point[1]);
    const int64_t run_length = chunk->input_count < winograd->channels ? 1
                               : column_count < row_subkernels         ? column_count
                                                                       : row_count * column_count;
    pc_offset_pair *taps = (pc_offset_pair *)gemm->tap_offsets;
    gemm->k = run_length * chunk->input_count;
    gemm->tap_count = 0;
    for (int64_t z = 0; z < winograd->windows[0].kernel; z++) {
        const int64_t slice_offset = pc_get_input_slice(layout, 0, z) * layout->tile_count * winograd->tile_stride;
        for (int64_t i = 0; i < row_count * column_count; i += run_length) {
            const int64_t subkernel = i / column_count * row_subkernels + i % column_count;
            taps[gemm->tap_count++] = (pc_offset_pair){
                .a = slice_offset + subkernel * winograd->channels + chunk->first_input,
                .b = (z * winograd->subkernel_count + subkernel) * chunk->input_count * chunk->width,
            };
        }
    }
}

void pc_quantize_point(const pc_conv_job *job, const pc_transformed_tiles *tiles, int point, char *scratch) {
    const method_state *state = get_state(job->plan);
    const pc_winograd_plan *winograd = &state->winograd;
    const pc_tile_layout *layout = tiles->layout;
    const int64_t row_size = state->quantized_row_size;
    const int width = winograd->axes[1].tile_size;
    const pc_weight_chunk whole = pc_get_weight_chunk(job->conv, state, 0, 0, winograd->channels);
    const pc_range rows = pc_get_point_rows(winograd, layout, point / width, point % width);
    const pc_int16_format format = pc_get_point_format(winograd, point / width, point % width);
    pc_gemm gemm = {
        .m = rows.count,
        .tap_offsets = (pc_offset_pair *)(scratch + state->offsets.taps),
        .a = tiles->input + point * layout->point_stride,
        .a_row_offsets = tiles->row_offsets + rows.first,
        .a_k_stride = 1,
    };
    list_point_taps(&gemm, winograd, layout, &whole, (int[]){point / width, point % width});
    real *dst = tiles->quantized_input + point * pc_get_quantized_stride(state, layout);
    pc_quantize_rows(dst + rows.first * row_size, row_size, &gemm, &format);
}

// The GEMMs of one panel of output channels.
typedef struct {
    const pc_conv_job *job;
    const pc_transformed_tiles *tiles;
    char *scratch;
    pc_gemm gemm;
    const real *next_taps;       // the packed taps of the next chunk,
    int64_t next_taps_per_point; // and how many of them each GEMM prefetches
} panel_gemms;

// Runs the points [first_point, end_point). `weights` are those of `weight_point`.
static void run_points(panel_gemms *panel, const pc_weight_chunk *chunk, int first_point, int end_point,
                       const real *weights, int weight_point) {
    const method_state *state = get_state(panel->job->plan);
    const pc_winograd_plan *winograd = &state->winograd;
    const pc_transformed_tiles *tiles = panel->tiles;
    const pc_tile_layout *layout = tiles->layout;
    const int width = winograd->axes[1].tile_size;
    pc_gemm *gemm = &panel->gemm;
    gemm->b_batch_stride = state->is_int16 ? state->quantized_column_size * state->panel_width
                                           : pc_get_point_weight_stride(winograd, chunk);
    gemm->accumulates = chunk->first_input > 0;
    for (int index = first_point; index < end_point; index += gemm->repeat_count + 1) {
        const int point[] = {index / width, index % width};
        const int column_count = pc_min(pc_find_batch_end(&winograd->axes[1], point[1]) - point[1], end_point - index);
        const int row_count =
            column_count < width
                ? 1
                : pc_min(end_point / width, pc_find_batch_end(&winograd->axes[0], point[0])) - point[0];
        const pc_range rows = pc_get_point_rows(winograd, layout, point[0], point[1]);
        gemm->repeat_count = row_count * column_count - 1;
        gemm->m = rows.count;
        if (state->is_int16) {
            const pc_int16_format format = pc_get_point_format(winograd, point[0], point[1]);
            pc_set_int16_operands(gemm, &format, gemm->n, (pc_offset_pair *)gemm->tap_offsets);
            gemm->a = tiles->quantized_input + rows.first * gemm->a_row_stride;
        } else {
            list_point_taps(gemm, winograd, layout, chunk, point);
            gemm->a = tiles->input;
            gemm->a_row_offsets = tiles->row_offsets + rows.first;
        }
        gemm->a += index * gemm->a_batch_stride;
        gemm->b = weights + (index - weight_point) * gemm->b_batch_stride;
        gemm->c = tiles->products + index * gemm->c_batch_stride + rows.first * chunk->width;
        if (state->transforms_per_block) {
            gemm->next_input = panel->next_taps ? panel->next_taps + index * panel->next_taps_per_point : NULL;
            gemm->next_input_bytes = panel->next_taps_per_point * sizeof(real);
        } else {
            gemm->next_input = gemm->a + gemm->a_batch_stride;
            gemm->next_input_bytes = gemm->a_batch_stride * sizeof(real);
        }
        if (rows.count)
            pc_run_gemm(gemm);
    }
}

// Returns the taps of a chunk. If they are packed, the GEMMs prefetch those of the next one.
static pc_view open_chunk(panel_gemms *gemms, int64_t panel, const pc_weight_chunk *chunk) {
    const pc_conv_job *job = gemms->job;
    const method_state *state = get_state(job->plan);
    const pc_winograd_plan *winograd = &state->winograd;
    if (job->packed_weights) {
        pc_view taps =
            pc_make_gathered_view(winograd, job->packed_weights + panel * job->plan->packing.panel_size, chunk->width);
        taps.data += chunk->first_input * taps.strides[PC_C];
        gemms->next_taps = taps.data + pc_count_gathered_taps(winograd, chunk);
        gemms->next_taps_per_point = state->chunk_channels * taps.strides[PC_C] / winograd->point_count;
        return taps;
    }
    return pc_open_taps(job->conv, winograd, chunk, (real *)(gemms->scratch + state->offsets.gathered_taps));
}

void pc_run_panel_gemms(const pc_conv_job *job, const pc_transformed_tiles *tiles, int64_t panel, int64_t channel_count,
                        int first_point, int end_point, char *scratch) {
    const pc_tile_layout *layout = tiles->layout;
    const method_state *state = get_state(job->plan);
    const pc_winograd_plan *winograd = &state->winograd;
    panel_gemms gemms = {
        .job = job,
        .tiles = tiles,
        .scratch = scratch,
        .gemm =
            {
                .n = pc_round_to_vectors(channel_count),
                .tap_offsets = (pc_offset_pair *)(scratch + state->offsets.taps),
                .kc = state->kc,
                .a_k_stride = 1,
                .b_k_stride = state->panel_width,
                .prefetches_b = !state->transforms_per_block,
                .c_row_stride = state->panel_width,
                .a_batch_stride = layout->point_stride,
                .c_batch_stride = pc_get_product_stride(state, layout),
            },
    };
    if (state->is_int16) {
        gemms.gemm.a_row_stride = state->quantized_row_size;
        gemms.gemm.a_batch_stride = pc_get_quantized_stride(state, layout);
    }
    if (!state->transforms_per_block) {
        const pc_weight_chunk whole = pc_get_weight_chunk(job->conv, state, panel, 0, winograd->channels);
        const real *weights = job->packed_weights + panel * job->plan->packing.panel_size;
        run_points(&gemms, &whole, first_point, end_point, weights, 0);
        return;
    }
    PC_ASSERT(first_point == 0 && end_point == winograd->point_count);
    const int width = winograd->axes[1].tile_size;
    real *columns = (real *)(scratch + state->offsets.tap_columns);
    real *point_row = (real *)(scratch + state->offsets.point_row);
    for (int64_t first = 0; first < winograd->channels; first += state->chunk_channels) {
        const pc_weight_chunk chunk = pc_get_weight_chunk(job->conv, state, panel, first, state->chunk_channels);
        const pc_view taps = open_chunk(&gemms, panel, &chunk);
        pc_transform_tap_columns(winograd, &chunk, &taps, columns);
        for (int y = 0; y < winograd->axes[0].tile_size; y++) {
            pc_transform_point_row(winograd, &chunk, columns, y, point_row, chunk.input_count);
            run_points(&gemms, &chunk, y * width, (y + 1) * width, point_row, y * width);
        }
    }
}
