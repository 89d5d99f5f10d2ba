// The ordered sums of pyconv.scipy, which only the Python binding calls. `runtime` must not be null.
#pragma once

#include "ops/ordered_sum/problem.h"

// `y` is of any type but float16 and long double. Neither tensor is empty.
pyconv_status pc_compute_ordered_sum(const pc_ordered_sum *problem, const pyconv_runtime *runtime);
