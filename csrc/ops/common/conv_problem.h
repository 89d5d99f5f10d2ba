// A validated convolution, and the choice of method for it. Nothing here depends on the instruction set or the type.
#pragma once

#include "ops/common/output.h"
#include "tensor/prologue.h"
#include "tensor/window.h"

// For a gradient, `output.y` holds the gradient of the output, and `x` or `weight` receives the result. The input
// gradient's bias, residual and activation are those of `output`, with the shape of `x`.
typedef struct {
    pyconv_tensor x;
    pyconv_tensor weight; // of the first group
    int64_t groups;
    int64_t group_stride;     // in bytes; 0 if all groups share one kernel
    pyconv_window windows[3]; // `after` is unused: the output's shape says how many windows there are
    pyconv_padding_mode padding_mode;
    const pc_prologue *prologue; // or null; only for the forward convolution
    pc_output output;
    pyconv_cache *cache; // or null
} pc_conv;

// What the caller asks of the selection.
typedef struct {
    pyconv_algorithm algorithm;
    pyconv_precision precision;
    bool weights_cached;       // packing the weights costs nothing
    const char *forced_method; // or null
} pc_conv_request;

// The result of the selection: all that may affect the bits of a result. It depends neither on the thread count nor on
// the CPU's cache sizes.
typedef struct {
    pc_conv_request request;
    const struct pc_conv_method *method;
    const char *method_name;
    pyconv_algorithm algorithm;
    bool applies_prologue;
    double cycles;         // estimated, on one core
    int64_t parameters[4]; // the method's own struct, such as tile sizes
} pc_conv_config;

PC_INLINE int64_t pc_count_group_inputs(const pc_conv *conv) { return conv->weight.shape[PC_C]; }
PC_INLINE int64_t pc_count_group_outputs(const pc_conv *conv) { return conv->weight.shape[PC_N]; }

static inline bool pc_has_one_channel_per_group(const pc_conv *conv) {
    return pc_count_group_inputs(conv) == 1 && pc_count_group_outputs(conv) == 1;
}

// The number of multiplications for each output.
PC_INLINE int64_t pc_count_terms(const pc_conv *conv) {
    return pc_saturating_mul(pc_count_taps(conv->windows), pc_count_group_inputs(conv));
}

PC_INLINE pyconv_tensor pc_get_group_weights(const pc_conv *conv, int64_t group) {
    pyconv_tensor weight = conv->weight;
    weight.data = (char *)weight.data + group * conv->group_stride;
    return weight;
}

// A block of outputs, with its channels replaced by the input channels that they read.
PC_INLINE pc_block pc_get_input_channels(const pc_conv *conv, pc_block block) {
    const int64_t first_group = block.start[PC_C] / pc_count_group_outputs(conv);
    const int64_t end_group = pc_ceil_div(block.start[PC_C] + block.size[PC_C], pc_count_group_outputs(conv));
    block.start[PC_C] = first_group * pc_count_group_inputs(conv);
    block.size[PC_C] = (end_group - first_group) * pc_count_group_inputs(conv);
    return block;
}
