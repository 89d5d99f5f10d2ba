// The cost model of direct_nhwc.c, which also decides whether it skips the padding.
#include "kernels/quantize.h"
#include "ops/common/blocking.h"
#include "ops/common/weight_packing.h"
#include "ops/conv/direct_nhwc.h"

enum { MAX_REGIONS = 1024 };

// For one group, with the quantization of its input.
static double estimate_int16_cycles(const pc_conv *conv, const pc_conv_config *config, int64_t m) {
    const int64_t merged_count = count_merged_taps(conv, config, conv->windows);
    const pc_int16_format format = pc_make_int16_format(pc_count_terms(conv));
    return pc_estimate_int16_gemm_cycles(m, pc_count_group_outputs(conv), format) +
           pc_estimate_row_quantization_cycles(m, format, pc_count_taps(conv->windows) / merged_count);
}

// The GEMMs, the packing and the write-back, for outputs of that size with these windows.
static double estimate_region_cycles(const pc_conv *conv, const pc_conv_config *config, const pyconv_window *windows,
                                     const int64_t *size, bool is_unpacked) {
    const int64_t m = pc_count_pixels(size);
    const int64_t n = pc_count_group_outputs(conv);
    const int64_t k = pc_saturating_mul(pc_count_taps(windows), pc_count_group_inputs(conv));
    const bool is_int16 = config->method->is_int16;
    const double weight_bytes =
        (double)conv->groups * k * pc_round_to_vectors(n) * (is_int16 ? sizeof(int16_t) : sizeof(real));
    // Whole planes are written back as one row.
    const int64_t row_length = size[PC_W] == conv->output.y.shape[PC_W] ? pc_count_plane_pixels(size) : size[PC_W];
    const bool transposes = !pc_is_channels_last(&conv->output.y) && conv->output.y.shape[PC_C] > 1;
    const double write_back_cycles =
        transposes
            ? conv->groups * pc_estimate_copy_cycles((int64_t[]){m / row_length, n, 1, 1, row_length}, true, false)
            : 0;
    const double group_cycles =
        is_int16 ? estimate_int16_cycles(conv, config, m) : pc_estimate_gemm_cycles(m, n, k, PC_KC);
    // Each tile restarts its loop for each tap, and for each group.
    const double tap_count = (double)pc_count_taps(windows) / count_merged_taps(conv, config, windows);
    const double loop_cycles =
        is_int16 ? 0 : pc_tuning.direct_nhwc_tap_cycles * (tap_count - 1) * m * pc_ceil_div(n, PC_NR);
    const double gemm_cycles = conv->groups * (group_cycles + loop_cycles) + pc_tuning.direct_nhwc_pixel_cycles * m;
    return fmax(gemm_cycles, pc_estimate_fetch_cycles(weight_bytes)) + write_back_cycles +
           (is_unpacked ? 0 : pc_estimate_packing_cycles(&conv->x, windows, size, get_input_format(conv, config)));
}

static double estimate_skipping_cycles(const pc_conv *conv, const pc_conv_config *config) {
    if (conv->padding_mode != PYCONV_ZEROS || config->method->variant == PC_PACK_IM2COL || config->method->is_int16 ||
        pc_is_unpadded(conv->windows, conv->x.shape, conv->output.y.shape))
        return INFINITY;
    // A long kernel has many regions to estimate, and with so few channels other methods are cheaper anyway.
    if (pc_count_taps(conv->windows) > 64 && conv->output.y.shape[PC_C] <= 2)
        return INFINITY;
    const pc_block whole = pc_make_block(conv->output.y.shape);
    const double panel_count = (double)conv->groups * pc_ceil_div(pc_count_group_outputs(conv), PC_NR);
    const double weight_vectors = (double)conv->groups * pc_count_vectors(pc_count_elements(conv->weight.shape));
    double cycles = config->request.weights_cached ? 0 : pc_tuning.weight_scan_cycles * weight_vectors;
    // About a third of the regions meet each block.
    const double block_count = 1 + pc_count_pixels(whole.size) / (3.0 * MAX_BLOCK_PIXELS);
    int region_count = 0;
    for (pc_unpadded_region region = {0}; pc_next_unpadded_region(conv, &whole, &region);) {
        if (++region_count > MAX_REGIONS)
            return INFINITY;
        cycles +=
            estimate_region_cycles(conv, config, region.windows, region.block.size, can_read_unpacked(conv, config)) +
            block_count * (1 + panel_count) * pc_tuning.direct_nhwc_region_cycles;
    }
    return cycles;
}

double pc_estimate_direct_nhwc_cycles(const pc_conv *conv, pc_conv_config *config) {
    const int64_t *shape = conv->output.y.shape;
    const int64_t n = pc_count_group_outputs(conv);
    const double padded_cycles =
        estimate_region_cycles(conv, config, conv->windows, shape, reads_unpacked(conv, config));
    const double skipping_cycles = estimate_skipping_cycles(conv, config);
    config->parameters[SKIPS_PADDING] = skipping_cycles < padded_cycles;
    double cycles = fmin(padded_cycles, skipping_cycles);
    const double weight_vectors = (double)conv->groups * pc_count_terms(conv) * pc_count_vectors(n);
    if (!config->request.weights_cached)
        cycles += weight_vectors * pc_estimate_gather_cycles(&conv->weight) +
                  pc_tuning.direct_nhwc_group_cycles * conv->groups;
    if (!config->request.weights_cached && n % PC_LANES)
        cycles += pc_tuning.weight_partial_cycles * conv->groups * pc_count_terms(conv);
    cycles +=
        pc_tuning.direct_nhwc_gemm_cycles * conv->groups * (1 + (double)pc_count_pixels(shape) / MAX_BLOCK_PIXELS);
    if (!config->request.weights_cached && config->method->is_int16)
        cycles += conv->groups * pc_estimate_column_quantization_cycles(n, pc_count_terms(conv));
    return cycles;
}
