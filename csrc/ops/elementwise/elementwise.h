// Copies, broadcast arithmetic and activations.
#pragma once

#include "ops/elementwise/problem.h"
#include "simd/target.h"

pyconv_status pc_run_elementwise(const pc_elementwise *problem, const pyconv_runtime *runtime)
    PC_PER_TARGET(pc_run_elementwise);
