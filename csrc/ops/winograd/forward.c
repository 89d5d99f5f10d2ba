// Fused Winograd convolution. Each block transforms its input tiles, runs one GEMM for each point and each panel of
// output channels (M = tiles, N = output channels, K = input channels), and transforms the results back in cache.
// Where such blocks are too few for the threads, forward_stages.c runs instead.
#include "ops/winograd/forward.h"

#include "kernels/gemm.h"
#include "ops/conv/methods.h"
#include "ops/winograd/methods.h"
#include "ops/winograd/range_check.h"
#include "ops/winograd/repair.h"
#include "ops/winograd/transforms.h"
#include "runtime/scratch.h"
#include "runtime/trace.h"

static bool supports(const pc_conv *conv) { return conv->windows[1].kernel * conv->windows[2].kernel > 1; }

// A panel reads a short run from each row of weights whose output channels are contiguous. If those exceed the cache
// and serve few tiles, fetching them takes most of the time, and several panels as one have longer runs.
static int64_t count_merged_panels(const pc_conv *conv, int64_t panel_width, int thread_count) {
    enum { RUN_BYTES = 256, MIN_WEIGHT_BYTES = 4 << 20, MAX_PIXELS = 400 };
    if (conv->cache || conv->weight.strides[PC_N] != sizeof(real) ||
        pc_count_elements(conv->weight.shape) * sizeof(real) < MIN_WEIGHT_BYTES ||
        pc_count_pixels(conv->output.y.shape) > MAX_PIXELS || pc_count_terms(conv) > PC_SCRATCH_LIMIT / 8 / RUN_BYTES)
        return 1;
    const int64_t max_width = pc_min(RUN_BYTES / sizeof(real), pc_count_group_outputs(conv) / thread_count);
    return pc_max(1, max_width / panel_width);
}

static void plan_blocks(pc_conv_plan *plan, const pc_conv *conv) {
    method_state *state = get_state(plan);
    const pc_winograd_parameters parameters = pc_get_winograd_parameters(&plan->config);
    const bool per_block = parameters.transforms_weights_per_block;
    const pc_winograd_plan *winograd = &state->winograd;
    state->winograd = pc_plan_winograd(conv, parameters.variants, true);
    state->transforms_per_block = per_block;
    state->panel_width = pc_get_panel_width(pc_count_group_outputs(conv));
    state->gemm_tap_count = winograd->windows[0].kernel * winograd->subkernel_count;
    state->chunk_channels = pc_choose_chunk_channels(winograd, state->panel_width);
    if (per_block) // The chunks set the order of the sums, so they do not follow this.
        state->panel_width *= count_merged_panels(conv, state->panel_width, plan->schedule.thread_count);
    state->panels_per_group = pc_ceil_div(pc_count_group_outputs(conv), state->panel_width);
    state->kc = pc_get_accurate_kc(winograd, pc_count_point_terms(winograd), false);
    state->is_int16 = plan->config.method->is_int16;
    if (state->is_int16) {
        state->winograd.max_squared_ratio = PC_WINOGRAD_MAX_INT16_RATIO * PC_WINOGRAD_MAX_INT16_RATIO;
        pc_plan_quantized_sizes(state);
    }

    const int64_t max_tiles =
        pc_choose_block_tiles(conv, winograd, per_block, pc_get_l2_bytes(pc_tuning.winograd_l2_share));
    state->partition = pc_partition_tiles(conv, winograd, max_tiles);
    const double tile_pixels = winograd->axes[0].output_count * winograd->axes[1].output_count;
    const pc_block_overhead overhead = {
        .channels = pc_tuning.winograd_packing_channels,
        .pixels = tile_pixels * (per_block ? pc_tuning.weight_transform_rows : pc_tuning.weight_fetch_rows),
    };
    const double efficiency =
        pc_balance_conv_blocks(conv, &state->partition, state->panel_width, overhead, plan->schedule.thread_count);
    plan->schedule.block_count = pc_count_blocks(&state->partition);
    plan->packing = pc_plan_winograd_packing(conv, state);
    pc_plan_winograd_stages(plan, conv, efficiency);
}

static void reserve_scratch(pc_conv_plan *plan, const pc_conv *conv) {
    method_state *state = get_state(plan);
    const pc_winograd_plan *winograd = &state->winograd;
    const int64_t *size = state->partition.block_size;
    const pc_tile_layout layout = pc_make_tile_layout(winograd, size);
    pc_scratch_layout *scratch = &plan->schedule.scratch;
    const int64_t tap_count =
        pc_max(state->gemm_tap_count,
               state->is_int16 ? pc_make_point_format(winograd, pc_count_point_terms(winograd)).chunk_count : 0);
    state->offsets.taps = pc_reserve(scratch, tap_count * sizeof(pc_offset_pair));
    state->offsets.range_check = pc_reserve(scratch, pc_get_range_check_bytes(winograd, &layout));
    state->offsets.repair_plan = pc_reserve(scratch, sizeof(pc_repair_plan) + pc_count_pixels(size));
    // The products' buffer first holds the packed input.
    state->offsets.tiles = pc_reserve_tiles(
        state, &layout, pc_max(pc_count_panel_products(state, &layout) * sizeof(real), layout.packed_input.bytes),
        scratch);
    state->offsets.output = pc_reserve(scratch, pc_count_pixels(size) * state->panel_width * sizeof(real));
    pc_reserve_weight_scratch(plan, conv);
}

// Checks the range of a block's input, plans its repairs if that fails, and transforms it.
static pyconv_status prepare_input(const pc_conv_job *job, const pc_repairs *repairs, const pc_transformed_tiles *tiles,
                                   char *scratch) {
    const method_state *state = get_state(job->plan);
    const pc_winograd_plan *winograd = &state->winograd;
    const pc_tile_layout *layout = repairs->layout;
    const pc_block *block = repairs->block;
    real *packed = tiles->products; // it is dead before the first GEMM
    pc_tile_source source = pc_open_winograd_input(repairs->conv, winograd, layout, block, packed);
    const bool is_in_range = pc_is_block_in_range(repairs->conv, winograd, layout, block->size, &source,
                                                  scratch + state->offsets.range_check);
    *repairs->plan = (pc_repair_plan){.has_repairs = !is_in_range, .needs_winograd = is_in_range};
    if (!is_in_range && !source.is_packed)
        source = pc_pack_winograd_input(repairs->conv, winograd, layout, block, packed);
    if (!is_in_range)
        PC_TRY(pc_plan_repairs(repairs, packed));
    if (!repairs->plan->needs_winograd)
        return PYCONV_OK;
    if (!source.is_packed)
        pc_trace("winograd.unpacked_input");
    pc_transform_input(winograd, layout, block->size, &source, tiles->input);
    pc_list_tiles(winograd, layout, block->size, tiles->row_offsets);
    if (state->is_int16)
        for (int point = 0; point < winograd->point_count; point++)
            pc_quantize_point(job, tiles, point, scratch);
    return PYCONV_OK;
}

static pyconv_status run_block(const void *argument, int64_t index, pc_worker *worker) {
    const pc_conv_job *job = argument;
    const method_state *state = get_state(job->plan);
    const pc_winograd_plan *winograd = &state->winograd;
    const pc_conv *conv = job->conv;
    const pc_block block = pc_get_block(&state->partition, index);
    const pc_tile_layout layout = pc_make_tile_layout(winograd, block.size);
    char *scratch = worker->scratch;
    if (state->transforms_per_block)
        pc_trace("winograd.weights_per_block");
    if (layout.class_starts[PC_FULL_TILES] ||
        layout.class_starts[PC_BOTTOM_TILES] < layout.class_starts[PC_TILE_CLASS_COUNT])
        pc_trace("winograd.edge_tiles");

    pc_repairs repairs = {
        .conv = conv,
        .winograd = winograd,
        .layout = &layout,
        .block = &block,
        .panel_width = state->panel_width,
        .plan = (pc_repair_plan *)(scratch + state->offsets.repair_plan),
    };
    const pc_transformed_tiles tiles = pc_locate_tiles(&layout, &state->offsets.tiles, scratch);
    const int64_t input_id = pc_get_input_id(conv, &state->partition, index);
    if (worker->cached_id != input_id)
        PC_TRY(prepare_input(job, &repairs, &tiles, scratch));
    worker->cached_id = input_id;
    PC_SCOPED void *repair_scratch = NULL;
    PC_TRY(pc_prepare_recomputation(&repairs, &repair_scratch));

    const int64_t group_outputs = pc_count_group_outputs(conv);
    const int64_t end = block.start[PC_C] + block.size[PC_C];
    for (pc_block part = block; part.start[PC_C] < end; part.start[PC_C] += state->panel_width) {
        const int64_t group = part.start[PC_C] / group_outputs;
        const int64_t panel = group * state->panels_per_group + part.start[PC_C] % group_outputs / state->panel_width;
        part.size[PC_C] = pc_min(state->panel_width, end - part.start[PC_C]);
        PC_TRY(pc_poll_status(worker));
        if (repairs.plan->needs_winograd)
            pc_run_panel_gemms(job, &tiles, panel, part.size[PC_C], 0, winograd->point_count, scratch);
        pc_store_panel(job, &layout, &part, tiles.products, repairs.plan->has_repairs ? &repairs : NULL, scratch);
    }
    return PYCONV_OK;
}

static const pc_conv_steps method_steps = {
    .estimate_cycles = pc_estimate_winograd_cycles,
    .plan = plan_blocks,
    .reserve_scratch = reserve_scratch,
    .check_operands = pc_check_operands,
    .run_stages = pc_run_winograd_stages,
    .run_block = run_block,
};

const pc_conv_method pc_winograd_method = {
    .name = "winograd",
    .algorithms = PC_ALGORITHM(WINOGRAD),
    .supports = supports,
    .steps = &method_steps,
};

const pc_conv_method pc_winograd_int16_method = {
    .name = "winograd_int16",
    .algorithms = PC_ALGORITHM(WINOGRAD),
    .supports = supports,
    .steps = &method_steps,
    .is_int16 = true,
};
