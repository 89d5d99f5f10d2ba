// Nearest, linear and cubic resize.
#pragma once

#include "ops/resize/problem.h"
#include "simd/target.h"

pyconv_status pc_run_resize(const pc_resize *problem, const pyconv_runtime *runtime) PC_PER_TARGET(pc_run_resize);
