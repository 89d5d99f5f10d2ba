// What one target, an instruction set and an accumulator type, offers to api/. Arguments have been validated.
#pragma once

#include "ops/common/conv_problem.h"
#include "ops/elementwise/problem.h"
#include "ops/normalization/problem.h"
#include "ops/ordered_sum/problem.h"
#include "ops/resize/problem.h"
#include "runtime/operator.h"

typedef enum {
    PC_CONV,
    PC_GRAD_INPUT,
    PC_GRAD_WEIGHT,
    PC_POOL,
    PC_POOL_GRAD,
    PC_MAX_POOL_GRAD,
    PC_OPERATOR_COUNT,
} pc_operator_id;

// An entry is null if the type has no kernels for it.
typedef struct {
    const pc_operator *operators[PC_OPERATOR_COUNT];
    pyconv_status (*select_conv)(const pc_conv *conv, const pc_conv_request *request, pc_conv_config *config);
    size_t (*get_conv_scratch_bytes)(const pc_conv *conv, const pc_conv_config *config);
    double (*spin_arithmetic)(int64_t rounds);

    // The operators on arrays of any rank keep no plan. Their outputs are not empty.
    pyconv_status (*run_elementwise)(const pc_elementwise *problem, const pyconv_runtime *runtime);
    pyconv_status (*run_layer_norm)(const pc_layer_norm *problem, const pyconv_runtime *runtime);
    pyconv_status (*run_group_statistics)(const pc_group_statistics *problem, const pyconv_runtime *runtime);
    pyconv_status (*run_batch_norm)(const pc_batch_norm *problem, const pyconv_runtime *runtime);
    pyconv_status (*run_batch_norm_gradient)(const pc_batch_norm_gradient *gradient, const pyconv_runtime *runtime);
    pyconv_status (*run_softmax)(const pc_softmax *problem, const pyconv_runtime *runtime);
    pyconv_status (*run_resize)(const pc_resize *problem, const pyconv_runtime *runtime);
    pyconv_status (*run_ordered_sum)(const pc_ordered_sum *problem, const pyconv_runtime *runtime);
} pc_dispatch_table;
