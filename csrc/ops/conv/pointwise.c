// Pointwise (1x1) convolution: the GEMM drivers of the direct methods with a single tap, which makes it a plain GEMM.
#include "ops/common/input_packing.h"
#include "ops/conv/methods.h"

static bool is_pointwise(const pc_conv *conv) { return pc_count_taps(conv->windows) == 1; }

// Longer rows let blocks end on whole vectors.
void pc_flatten_pointwise_axes(pc_conv *conv) {
    pyconv_tensor *tensors[] = {&conv->x, &conv->output.y, &conv->output.residual};
    const int tensor_count = conv->output.residual.data ? 3 : 2;
    if (conv->output.upsampling)
        return;
    for (int axis = PC_W; axis >= PC_D; axis--) {
        const pyconv_window *window = &conv->windows[axis - PC_D];
        if (window->kernel > 1 || window->stride > 1 || window->before)
            return;
        if (conv->x.shape[axis] != conv->output.y.shape[axis])
            return;
        if (axis == PC_W)
            continue;
        for (int i = 0; i < tensor_count; i++) {
            const pyconv_tensor *tensor = tensors[i];
            if (tensor->shape[axis] > 1 && tensor->strides[axis] != tensor->strides[PC_W] * tensor->shape[PC_W])
                return;
        }
        for (int i = 0; i < tensor_count; i++) {
            tensors[i]->shape[PC_W] *= tensors[i]->shape[axis];
            tensors[i]->shape[axis] = 1;
        }
    }
}

const pc_conv_method pc_pointwise_nhwc_method = {
    .name = "pointwise_nhwc",
    .algorithms = PC_ALGORITHM(POINTWISE) | PC_ALGORITHM(DIRECT),
    .supports = is_pointwise,
    .steps = &pc_direct_nhwc_steps,
    .variant = PC_PACK_COMPACT,
};

const pc_conv_method pc_pointwise_nchw_method = {
    .name = "pointwise_nchw",
    .algorithms = PC_ALGORITHM(POINTWISE) | PC_ALGORITHM(DIRECT),
    .supports = is_pointwise,
    .steps = &pc_direct_nchw_steps,
    .variant = PC_PACK_PHASES,
};

const pc_conv_method pc_pointwise_int16_method = {
    .name = "pointwise_int16",
    .algorithms = PC_ALGORITHM(POINTWISE) | PC_ALGORITHM(DIRECT),
    .supports = is_pointwise,
    .steps = &pc_direct_nhwc_steps,
    .variant = PC_PACK_COMPACT,
    .is_int16 = true,
};
