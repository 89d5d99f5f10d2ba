// The methods of the two gradients. input_selection.c and weight_selection.c list them.
#pragma once

#include "ops/common/conv_method.h"

PC_DECLARE_METHOD(pc_col2im_method);
PC_DECLARE_METHOD(pc_input_depthwise_method);
PC_DECLARE_METHOD(pc_weight_depthwise_method);
PC_DECLARE_METHOD(pc_weight_few_terms_method);
PC_DECLARE_METHOD(pc_weight_gemm_method);
PC_DECLARE_METHOD(pc_weight_gemv_nhwc_method);
PC_DECLARE_METHOD(pc_weight_gemv_nchw_method);

PC_INLINE bool pc_is_transform(pyconv_algorithm algorithm) {
    return algorithm == PYCONV_WINOGRAD || algorithm == PYCONV_FFT;
}

// Receives the forward convolutions that an input gradient is made of, always in the same order.
typedef struct pc_part_visitor {
    // `extra_cycles` is what the decomposition itself spends on that part.
    pyconv_status (*visit)(struct pc_part_visitor *visitor, const pc_conv *part, double extra_cycles);
    bool needs_data; // false while planning
} pc_part_visitor;

// The `kind` of a part's pc_child_key.
enum { PC_PHASE_WEIGHTS, PC_ZERO_WEIGHTS, PC_SUBPIXEL_WEIGHTS };

// A method of the input gradient that consists of forward convolutions of the output gradient.
typedef struct {
    const char *name;
    bool (*supports)(const pc_conv *conv); // null if it supports every problem
    pyconv_status (*decompose)(const pc_conv *conv, pc_part_visitor *visitor);
} pc_decomposition;

extern const pc_decomposition pc_phase_decomposition PC_PER_TARGET(pc_phase_decomposition);
extern const pc_decomposition pc_subpixel_decomposition PC_PER_TARGET(pc_subpixel_decomposition);

// The input gradient's result, with its epilogue.
PC_INLINE pc_output pc_get_input_gradient(const pc_conv *conv) {
    pc_output output = conv->output;
    output.y = conv->x;
    return output;
}

// The convolution from the output gradient to the input gradient, as yet without windows: the weights' two channel axes
// are swapped. Its `cache` only tells the planner that there is one: a part must run with a child of it.
PC_INLINE pc_conv pc_transpose_conv(const pc_conv *conv) {
    pc_conv transposed = {
        .x = conv->output.y,
        .weight = conv->weight,
        .groups = conv->groups,
        .group_stride = conv->group_stride,
        .output = pc_get_input_gradient(conv),
        .cache = conv->cache,
    };
    for (int axis = PC_N; axis <= PC_C; axis++) {
        transposed.weight.shape[axis] = conv->weight.shape[PC_C - axis];
        transposed.weight.strides[axis] = conv->weight.strides[PC_C - axis];
    }
    return transposed;
}
