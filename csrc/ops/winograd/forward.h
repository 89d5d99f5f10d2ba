// What the files of the forward pass share: forward.c, which runs a block, and those named below.
#pragma once

#include "kernels/quantize.h"
#include "ops/winograd/repair.h"
#include "ops/winograd/weights.h"

// The operands and results of the GEMMs: of one block in its thread's scratch, or of the whole layer in shared memory.
typedef struct {
    const pc_tile_layout *layout;
    ptrdiff_t *row_offsets;
    real *input, *quantized_input;
    real *products; // of one panel
} pc_transformed_tiles;

typedef struct {
    size_t row_offsets, input, quantized_input, products;
} pc_tile_offsets;

typedef struct {
    pc_winograd_plan winograd;
    pc_partition partition;
    int64_t panel_width, panels_per_group;
    int64_t gemm_tap_count; // kernel depth x subkernels
    int64_t chunk_channels; // whose weights are transformed together
    bool transforms_per_block;
    int64_t kc;
    bool is_int16;
    int64_t quantized_row_size, quantized_column_size; // in words, at the point that needs the most
    struct {
        pc_tile_offsets tiles;
        size_t taps, range_check, repair_plan, output;
        size_t float_panel;                           // in the packing's scratch
        size_t gathered_taps, tap_columns, point_row; // the first two are in the packing's scratch if that transforms
    } offsets;
    struct {
        size_t shared_bytes; // 0 if the plan has no stages
        int64_t input_strip_tiles, output_strip_tiles;
        int points_per_block;
        pc_tile_offsets offsets;
    } stages;
} method_state;

PC_METHOD_STATE(method_state)

// At most `max_inputs` input channels of a panel, from `first_input` on.
PC_INLINE pc_weight_chunk pc_get_weight_chunk(const pc_conv *conv, const method_state *state, int64_t panel,
                                              int64_t first_input, int64_t max_inputs) {
    const int64_t group_start = panel / state->panels_per_group * pc_count_group_outputs(conv);
    return (pc_weight_chunk){
        .first_output = group_start + panel % state->panels_per_group * state->panel_width,
        .width = state->panel_width,
        .first_input = first_input,
        .input_count = pc_min(max_inputs, state->winograd.channels - first_input),
    };
}

// From one point's GEMM results to the next one's.
PC_INLINE int64_t pc_get_product_stride(const method_state *state, const pc_tile_layout *layout) {
    return pc_pad_stride(layout->class_starts[PC_TILE_CLASS_COUNT] * state->panel_width);
}

PC_INLINE int64_t pc_count_panel_products(const method_state *state, const pc_tile_layout *layout) {
    return state->winograd.point_count * pc_get_product_stride(state, layout);
}

// From one point's quantized input to the next one's. Its rows are those of the GEMMs.
PC_INLINE int64_t pc_get_quantized_stride(const method_state *state, const pc_tile_layout *layout) {
    return pc_pad_stride(layout->class_starts[PC_TILE_CLASS_COUNT] * state->quantized_row_size);
}

// forward_cost.c
pc_int16_format pc_make_point_format(const pc_winograd_plan *winograd, int64_t term_count)
    PC_PER_TARGET(pc_make_point_format);
double pc_estimate_winograd_cycles(const pc_conv *conv, pc_conv_config *config)
    PC_PER_TARGET(pc_estimate_winograd_cycles);
int64_t pc_choose_chunk_channels(const pc_winograd_plan *winograd, int64_t panel_width)
    PC_PER_TARGET(pc_choose_chunk_channels);
int64_t pc_choose_block_tiles(const pc_conv *conv, const pc_winograd_plan *winograd, bool per_block, double cache_bytes)
    PC_PER_TARGET(pc_choose_block_tiles);

PC_INLINE pc_int16_format pc_get_point_format(const pc_winograd_plan *winograd, int y, int x) {
    const int64_t subkernel_count =
        pc_count_point_subkernels(&winograd->axes[0], y) * pc_count_point_subkernels(&winograd->axes[1], x);
    return pc_make_point_format(winograd, winograd->windows[0].kernel * subkernel_count * winograd->channels);
}

// forward_packing.c
void pc_plan_quantized_sizes(method_state *state) PC_PER_TARGET(pc_plan_quantized_sizes);
pc_weight_packing pc_plan_winograd_packing(const pc_conv *conv, const method_state *state)
    PC_PER_TARGET(pc_plan_winograd_packing);
void pc_reserve_weight_scratch(pc_conv_plan *plan, const pc_conv *conv) PC_PER_TARGET(pc_reserve_weight_scratch);

// forward_gemms.c
// The GEMMs' indirection buffer, for a block of that size.
void pc_list_tiles(const pc_winograd_plan *winograd, const pc_tile_layout *layout, const int64_t *size,
                   ptrdiff_t *offsets) PC_PER_TARGET(pc_list_tiles);
pc_tile_offsets pc_reserve_tiles(const method_state *state, const pc_tile_layout *layout, size_t product_bytes,
                                 pc_scratch_layout *memory) PC_PER_TARGET(pc_reserve_tiles);

PC_INLINE pc_transformed_tiles pc_locate_tiles(const pc_tile_layout *layout, const pc_tile_offsets *offsets,
                                               char *memory) {
    return (pc_transformed_tiles){
        .layout = layout,
        .row_offsets = (ptrdiff_t *)(memory + offsets->row_offsets),
        .input = (real *)(memory + offsets->input),
        .quantized_input = (real *)(memory + offsets->quantized_input),
        .products = (real *)(memory + offsets->products),
    };
}

// From the transformed input to the rows of that point's int16 GEMM.
void pc_quantize_point(const pc_conv_job *job, const pc_transformed_tiles *tiles, int point, char *scratch)
    PC_PER_TARGET(pc_quantize_point);
// From the transformed input to the products of the panel's first `channel_count` channels. A plan that transforms its
// weights per block needs all the points at once.
void pc_run_panel_gemms(const pc_conv_job *job, const pc_transformed_tiles *tiles, int64_t panel, int64_t channel_count,
                        int first_point, int end_point, char *scratch) PC_PER_TARGET(pc_run_panel_gemms);

// forward_output.c
// Transforms and stores the outputs of `part`, which lies within one panel. `repairs` is null if there are none.
void pc_store_panel(const pc_conv_job *job, const pc_tile_layout *layout, const pc_block *part, real *products,
                    const pc_repairs *repairs, char *scratch) PC_PER_TARGET(pc_store_panel);

// forward_stages.c
// `fused_efficiency` is that of the plan's blocks, from pc_balance_conv_blocks().
void pc_plan_winograd_stages(pc_conv_plan *plan, const pc_conv *conv, double fused_efficiency)
    PC_PER_TARGET(pc_plan_winograd_stages);
pyconv_status pc_run_winograd_stages(const pc_conv_job *job, const pyconv_runtime *runtime, bool *has_run)
    PC_PER_TARGET(pc_run_winograd_stages);
