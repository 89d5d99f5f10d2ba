// im2col convolution: the GEMM drivers of the direct methods, on an input that is packed tap by tap. Only one block is
// ever expanded, in cache. The direct methods do the same arithmetic with less copying, so "auto" never selects these.
#include "ops/common/input_packing.h"
#include "ops/conv/methods.h"

const pc_conv_method pc_im2col_nhwc_method = {
    .name = "im2col_nhwc",
    .algorithms = PC_ALGORITHM(IM2COL),
    .steps = &pc_direct_nhwc_steps,
    .variant = PC_PACK_IM2COL,
};

const pc_conv_method pc_im2col_nchw_method = {
    .name = "im2col_nchw",
    .algorithms = PC_ALGORITHM(IM2COL),
    .steps = &pc_direct_nchw_steps,
    .variant = PC_PACK_IM2COL,
};
