// The cost model of the forward pass, and the block sizes that it assumes.
#include "kernels/gemm.h"
#include "ops/common/weight_packing.h"
#include "ops/winograd/forward.h"
#include "ops/winograd/transforms.h"
#include "runtime/scratch.h"

enum { MIN_CHUNK_TERMS = 32, MAX_BLOCK_TILES = 256 };

// The error variance of int16 products grows with the tile's gain, and with the terms of a chunk. With this bound on
// their product, the largest error on normal data stays near 1e-3 of the largest output.
enum { MAX_INT16_ERROR_VARIANCE = 48 * PC_MAX_CHUNK_TERMS, MIN_INT16_CHUNK_TERMS = 96 };

static int64_t count_accurate_chunk_terms(const pc_winograd_plan *winograd) {
    return fmin(PC_MAX_CHUNK_TERMS, MAX_INT16_ERROR_VARIANCE / pc_get_error_gain(winograd, false));
}

pc_int16_format pc_make_point_format(const pc_winograd_plan *winograd, int64_t term_count) {
    return pc_divide_into_chunks(term_count, count_accurate_chunk_terms(winograd));
}

static int64_t count_transformed_weights(const pc_winograd_plan *winograd, int64_t input_count, int64_t output_count) {
    const int64_t values_per_pair =
        pc_saturating_mul(winograd->windows[0].kernel * winograd->point_count, winograd->subkernel_count);
    return pc_saturating_mul(values_per_pair, input_count * output_count);
}

// The chunks set the order of the sum, so their size does not follow this CPU's cache.
int64_t pc_choose_chunk_channels(const pc_winograd_plan *winograd, int64_t panel_width) {
    const int64_t tap_count = winograd->windows[0].kernel * winograd->subkernel_count;
    const int64_t max_terms =
        pc_tuning.winograd_point_row_bytes / sizeof(real) / (winograd->axes[1].tile_size * panel_width);
    return pc_split_evenly(winograd->channels, pc_ceil_div(pc_max(max_terms, MIN_CHUNK_TERMS), tap_count));
}

// As many tiles as `cache_bytes` hold, unless the weights would then be fetched or transformed too often.
int64_t pc_choose_block_tiles(const pc_conv *conv, const pc_winograd_plan *winograd, bool per_block,
                              double cache_bytes) {
    const int64_t output_count = pc_count_group_outputs(conv);
    const double weight_bytes =
        (double)count_transformed_weights(winograd, winograd->channels, output_count) * sizeof(real);
    const double tile_bytes =
        (double)winograd->point_count * (winograd->tile_stride + pc_get_panel_width(output_count)) * sizeof(real);
    const bool has_small_weights =
        weight_bytes <= pc_tuning.winograd_small_weight_bytes && conv->windows[0].kernel == 1;
    const double min_tiles = per_block           ? pc_tuning.winograd_min_tiles_per_transform
                             : has_small_weights ? pc_tuning.winograd_min_tiles
                                                 : pc_tuning.winograd_min_tiles_per_fetch;
    return fmin(fmax(cache_bytes / tile_bytes, min_tiles), MAX_BLOCK_TILES);
}

// For one of `block_count` equal blocks of the layout's tiles.
static double estimate_gemm_cycles(const pc_winograd_plan *winograd, const pc_tile_layout *layout, int64_t n,
                                   int64_t kc, bool is_int16, double block_count, double chunk_count,
                                   double *mean_point_count) {
    const pc_winograd_axis *axes = winograd->axes;
    const double subkernel_terms = (double)winograd->windows[0].kernel * winograd->channels;
    const double call_cycles = pc_tuning.gemm_call_cycles * pc_ceil_div(n, pc_get_panel_width(n));
    double cycles = 0;
    *mean_point_count = 0;
    for (int y = 0; y < axes[0].tile_size; y = pc_find_batch_end(&axes[0], y))
        for (int x = 0; x < axes[1].tile_size; x = pc_find_batch_end(&axes[1], x)) {
            const int point_count = (pc_find_batch_end(&axes[0], y) - y) * (pc_find_batch_end(&axes[1], x) - x);
            const double row_count = pc_get_point_rows(winograd, layout, y, x).count;
            const double subkernel_count =
                pc_count_point_subkernels(&axes[0], y) * pc_count_point_subkernels(&axes[1], x);
            const int64_t m = ceil(row_count / block_count);
            const int64_t k = ceil(subkernel_terms * subkernel_count / chunk_count);
            *mean_point_count += point_count * row_count / layout->class_starts[PC_TILE_CLASS_COUNT];
            if (m)
                cycles += point_count * chunk_count *
                          (call_cycles +
                           (!is_int16 ? pc_estimate_gemm_cycles(m, n, k, kc)
                                      : pc_estimate_int16_gemm_cycles(m, n, pc_make_point_format(winograd, k))));
        }
    return cycles;
}

// All but the input transform, for one group.
static double estimate_group_cycles(const pc_conv *conv, const pc_winograd_plan *winograd, const pc_conv_config *config,
                                    bool per_block) {
    const bool cached = config->request.weights_cached;
    const bool is_int16 = config->method->is_int16;
    const int64_t *shape = conv->output.y.shape;
    const int64_t n = pc_count_group_outputs(conv);
    const int64_t k = pc_count_point_terms(winograd);
    const int64_t kc = pc_get_accurate_kc(winograd, k, false);
    if (!kc)
        return INFINITY;
    const int64_t panel_width = pc_get_panel_width(n);
    const pc_tile_layout layout = pc_make_tile_layout(winograd, shape);
    const double tile_count = layout.class_starts[PC_TILE_CLASS_COUNT];
    const double block_count =
        ceil(tile_count / pc_choose_block_tiles(conv, winograd, per_block, pc_tuning.model_l2_bytes / 2));
    const double chunk_count =
        per_block ? pc_ceil_div(winograd->channels, pc_choose_chunk_channels(winograd, panel_width)) : 1;
    const double n_vectors = pc_count_vectors(n);
    const double tap_vectors = pc_count_taps(winograd->windows) * winograd->channels * n_vectors;
    const double point_vectors = (double)winograd->point_count * k * n_vectors;

    double point_count; // of a mean tile, which edge tiles lower
    const double gemm_cycles =
        estimate_gemm_cycles(winograd, &layout, n, kc, is_int16, block_count, chunk_count, &point_count);
    const double point_share = point_count / winograd->point_count;
    const double weight_cycles = k * n_vectors * pc_estimate_tile_cycles(winograd) * pc_tuning.winograd_filter_factor +
                                 (cached ? 0 : tap_vectors * pc_estimate_gather_cycles(&conv->weight));
    const double fetch_cycles =
        pc_estimate_fetch_cycles((per_block ? tap_vectors : point_vectors / (is_int16 ? 2 : 1)) * PC_VECTOR_BYTES);
    const double block_cycles =
        per_block ? pc_tuning.winograd_chunked_gemm_factor * gemm_cycles +
                        pc_tuning.winograd_chunked_filter_factor * weight_cycles +
                        pc_tuning.winograd_chunked_fetch_share * fetch_cycles
                  : fmax(gemm_cycles, fetch_cycles) + pc_tuning.winograd_overlap_loss * fmin(gemm_cycles, fetch_cycles);
    const double output_cycles = pc_tuning.winograd_output_factor * point_share * pc_estimate_tile_cycles(winograd) +
                                 pc_tuning.winograd_output_cycles;

    double cycles = block_count * block_cycles + tile_count * n_vectors * output_cycles;
    cycles += pc_count_pixels(shape) * pc_estimate_partial_store_cycles(n);
    cycles += pc_tuning.winograd_row_cycles * shape[PC_N] * shape[PC_D] * pc_ceil_div(n, panel_width) *
              pc_count_tile_rows(winograd, shape);
    // Unlike a GEMM, the output transform has no arithmetic to hide its stores behind.
    cycles += pc_tuning.winograd_store_share *
              pc_estimate_fetch_cycles((double)pc_count_elements(shape) * sizeof(real)) / conv->groups;
    if (!cached && !per_block)
        cycles += weight_cycles + fetch_cycles;
    if (is_int16) {
        // The quantization is a pass of its own over a block's transformed input, which may exceed the L2 cache.
        cycles += pc_tuning.winograd_quantized_fetch_share * block_count *
                  pc_estimate_fetch_cycles(layout.bytes / block_count);
        cycles += pc_estimate_row_quantization_cycles(tile_count * point_count, pc_make_point_format(winograd, k),
                                                      winograd->windows[0].kernel) +
                  (cached ? 0 : winograd->point_count * pc_estimate_column_quantization_cycles(n, k));
    }
    if (!pc_is_channels_last(&conv->output.y))
        cycles += pc_estimate_copy_cycles((int64_t[]){1, n, 1, 1, pc_count_pixels(shape)}, true, false);
    return cycles;
}

// The scratch must hold a panel of transformed weights, and a block's quantized input beside the rest.
static bool suits_int16(const pc_winograd_plan *winograd) {
    const int64_t min_tiles = winograd->axes[0].dilation * winograd->axes[1].dilation;
    const double point_bytes = (double)pc_count_point_terms(winograd) * sizeof(real);
    return count_accurate_chunk_terms(winograd) >= MIN_INT16_CHUNK_TERMS &&
           winograd->point_count * point_bytes * pc_max(PC_NR, min_tiles) <= PC_SCRATCH_LIMIT / 4;
}

double pc_estimate_winograd_cycles(const pc_conv *conv, pc_conv_config *config) {
    const bool is_int16 = config->method->is_int16;
    double best_cycles = INFINITY;
    for (pc_winograd_parameters candidate = {0}; pc_next_winograd_variants(conv, candidate.variants);) {
        const pc_winograd_plan winograd = pc_plan_winograd(conv, candidate.variants, true);
        if (!pc_tiles_fit_scratch(conv, &winograd) || (is_int16 && !suits_int16(&winograd)))
            continue;
        const double input_cycles = pc_estimate_input_transform_cycles(conv, &winograd);
        for (int per_block = 0; per_block <= !is_int16; per_block++) {
            const double cycles = conv->groups * estimate_group_cycles(conv, &winograd, config, per_block) +
                                  input_cycles + pc_tuning.winograd_call_cycles;
            if (cycles >= best_cycles)
                continue;
            best_cycles = cycles;
            candidate.transforms_weights_per_block = per_block;
            memcpy(config->parameters, &candidate, sizeof candidate);
        }
    }
    return best_cycles;
}
