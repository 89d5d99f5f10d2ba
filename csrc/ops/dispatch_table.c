// The dispatch table of the floating-point types. They offer every operator, except that ordered sums need float64.
#include "ops/dispatch_table.h"

#include "kernels/gemm.h"
#include "ops/conv/selection.h"
#include "ops/conv_backward/operators.h"
#include "ops/elementwise/elementwise.h"
#include "ops/normalization/operators.h"
#include "ops/ordered_sum/ordered_sum.h"
#include "ops/pool/operators.h"
#include "ops/resize/resize.h"

extern const pc_dispatch_table pc_table PC_PER_TARGET(pc_table);

const pc_dispatch_table pc_table = {
    .operators =
        {
            [PC_CONV] = &pc_conv_operator,
            [PC_GRAD_INPUT] = &pc_grad_input_operator,
            [PC_GRAD_WEIGHT] = &pc_grad_weight_operator,
            [PC_POOL] = &pc_pool_operator,
            [PC_POOL_GRAD] = &pc_pool_grad_operator,
            [PC_MAX_POOL_GRAD] = &pc_max_pool_grad_operator,
        },
    .select_conv = pc_select_conv,
    .get_conv_scratch_bytes = pc_get_conv_scratch_bytes,
    .spin_arithmetic = pc_spin_arithmetic,
    .run_elementwise = pc_run_elementwise,
    .run_layer_norm = pc_run_layer_norm,
    .run_group_statistics = pc_run_group_statistics,
    .run_batch_norm = pc_run_batch_norm,
    .run_batch_norm_gradient = pc_run_batch_norm_gradient,
    .run_softmax = pc_run_softmax,
    .run_resize = pc_run_resize,
#if PC_BITS == 64
    .run_ordered_sum = pc_run_ordered_sum,
#endif
};
