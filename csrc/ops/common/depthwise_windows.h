// What the unrolled depthwise kernels, forward and backward, require of a layer.
#pragma once

#include "kernels/depthwise_nchw.h"
#include "ops/common/conv_method.h"
#include "ops/common/input_packing.h"

// A small square 2-D window over an input that is read in place.
PC_INLINE bool pc_has_depthwise_windows(const pc_conv *conv) {
    const pyconv_window *depth = &conv->windows[0];
    const pyconv_window *vertical = &conv->windows[1];
    return pc_is_native(&conv->x) &&
           (conv->padding_mode == PYCONV_ZEROS || pc_is_unpadded(conv->windows, conv->x.shape, conv->output.y.shape)) &&
           depth->kernel == 1 && !depth->before && conv->output.y.shape[PC_D] == 1 &&
           pc_has_depthwise_kernel(vertical->kernel, vertical->stride) && conv->windows[2].kernel == vertical->kernel;
}
