// The operators on arrays of any rank, which only the Python binding calls. All arrays of a call have one type, float32
// or float64. `runtime` must not be null.
#pragma once

#include "ops/elementwise/problem.h"
#include "ops/normalization/problem.h"
#include "ops/resize/problem.h"

pyconv_status pc_compute_elementwise(const pc_elementwise *problem, const pyconv_runtime *runtime);
pyconv_status pc_compute_layer_norm(const pc_layer_norm *problem, const pyconv_runtime *runtime);
pyconv_status pc_compute_group_statistics(const pc_group_statistics *problem, const pyconv_runtime *runtime);
pyconv_status pc_compute_batch_norm(const pc_batch_norm *problem, const pyconv_runtime *runtime);
pyconv_status pc_compute_batch_norm_gradient(const pc_batch_norm_gradient *gradient, const pyconv_runtime *runtime);
pyconv_status pc_compute_softmax(const pc_softmax *problem, const pyconv_runtime *runtime);
pyconv_status pc_compute_resize(const pc_resize *problem, const pyconv_runtime *runtime);
