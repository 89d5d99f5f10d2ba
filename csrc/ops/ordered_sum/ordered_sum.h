// Only the float64 targets compile this directory.
#pragma once

#include "ops/ordered_sum/problem.h"
#include "simd/target.h"

pyconv_status pc_run_ordered_sum(const pc_ordered_sum *problem, const pyconv_runtime *runtime)
    PC_PER_TARGET(pc_run_ordered_sum);
