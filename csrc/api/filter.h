// The filters that only the Python binding calls.
#pragma once

#include "ops/filter/problem.h"

// Any formula. `y` is float32, float64 or a saturating integer type, or for an extremum that of `x`.
pyconv_status pc_run_filter_formula(const pyconv_window *windows, pyconv_padding_mode padding_mode,
                                    const pc_filter_formula *formula, const pyconv_tensor *x, const pyconv_tensor *y,
                                    const pyconv_runtime *runtime);
