// The two steps that every operator has: plan once, then run any number of times.
//
// `problem` is the operator's own struct of options and tensors. A plan depends on the tensors' shapes, strides, types
// and alignment, and holds no pointer to their data.
#pragma once

#include "runtime/common.h"

typedef struct {
    // The plan is one allocation, which free() releases. `config` is the operator's own struct, or null.
    pyconv_status (*create_plan)(const void *problem, const void *config, int thread_count, void **plan);
    pyconv_status (*run)(const void *plan, const void *problem, const pyconv_runtime *runtime);
    // Null past the last method. The function is null for an operator without a choice of methods.
    const char *(*get_method_name)(int index);
} pc_operator;
