// The normalization operators.
#pragma once

#include "ops/normalization/problem.h"
#include "simd/target.h"

pyconv_status pc_run_layer_norm(const pc_layer_norm *problem, const pyconv_runtime *runtime)
    PC_PER_TARGET(pc_run_layer_norm);
pyconv_status pc_run_group_statistics(const pc_group_statistics *problem, const pyconv_runtime *runtime)
    PC_PER_TARGET(pc_run_group_statistics);
pyconv_status pc_run_batch_norm(const pc_batch_norm *problem, const pyconv_runtime *runtime)
    PC_PER_TARGET(pc_run_batch_norm);
pyconv_status pc_run_batch_norm_gradient(const pc_batch_norm_gradient *gradient, const pyconv_runtime *runtime)
    PC_PER_TARGET(pc_run_batch_norm_gradient);
pyconv_status pc_run_softmax(const pc_softmax *problem, const pyconv_runtime *runtime) PC_PER_TARGET(pc_run_softmax);
