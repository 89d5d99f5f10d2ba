// What direct_nhwc.c shares with its cost model, direct_nhwc_cost.c.
#pragma once

#include "ops/common/conv_method.h"
#include "ops/common/input_packing.h"

enum {
    MAX_BLOCK_PIXELS = 512,
    MAX_MERGED_CHANNELS = 31,
    MAX_STRIDED_CHANNELS = 8, // of an unpacked input whose channels are not contiguous
};

// The config's parameter.
enum { SKIPS_PADDING };

// With few channels, the taps of a kernel row form one contiguous K range, in both the input and the panels.
static inline bool merges_taps(const pc_conv *conv, const pc_conv_config *config) {
    const pyconv_window *window = &conv->windows[2];
    return config->method->variant != PC_PACK_IM2COL && conv->groups == 1 &&
           conv->x.shape[PC_C] <= MAX_MERGED_CHANNELS && window->kernel > 1 && window->dilation == 1 &&
           window->stride <= window->kernel;
}

// How many taps of these windows one tap of the GEMM covers.
static inline int64_t count_merged_taps(const pc_conv *conv, const pc_conv_config *config,
                                        const pyconv_window *windows) {
    return merges_taps(conv, config) ? windows[2].kernel : 1;
}

// Transposing the whole rows of a planar input is faster than gathering at least half of their values one by one.
static inline bool transposes_whole_rows(const pc_conv *conv, const pc_conv_config *config) {
    const pyconv_window *window = &conv->windows[2];
    return config->method->variant == PC_PACK_COMPACT && !pc_is_channels_last(&conv->x) &&
           conv->x.shape[PC_C] >= PC_LANES && window->dilation == 1 && window->stride <= 2 * window->kernel;
}

// Merged taps stay adjacent, even in a region that has fewer of them than the stride.
static inline pc_input_format get_input_format(const pc_conv *conv, const pc_conv_config *config) {
    const pc_axis_packing packing = config->method->variant;
    const bool packs_whole_rows = merges_taps(conv, config) || transposes_whole_rows(conv, config);
    return (pc_input_format){.axes = {packing, packing, packs_whole_rows ? PC_PACK_CONTIGUOUS : packing}};
}

// Whether the GEMM can read the windows that reach no padding from the input itself.
static inline bool can_read_unpacked(const pc_conv *conv, const pc_conv_config *config) {
    const pyconv_tensor *x = &conv->x;
    if (merges_taps(conv, config) && x->strides[PC_W] != x->shape[PC_C] * x->strides[PC_C])
        return false;
    const bool allows_strided_channels = x->shape[PC_C] <= MAX_STRIDED_CHANNELS && !config->method->is_int16;
    return config->method->variant != PC_PACK_IM2COL && !conv->prologue && pc_is_native(x) &&
           (x->strides[PC_C] == sizeof(real) || allows_strided_channels);
}

static inline bool reads_unpacked(const pc_conv *conv, const pc_conv_config *config) {
    return can_read_unpacked(conv, config) && pc_is_unpadded(conv->windows, conv->x.shape, conv->output.y.shape);
}

double pc_estimate_direct_nhwc_cycles(const pc_conv *conv, pc_conv_config *config)
    PC_PER_TARGET(pc_estimate_direct_nhwc_cycles);
