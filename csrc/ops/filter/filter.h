// Runs a filter. This directory is compiled once: only the kernels depend on the instruction set and the type.
#pragma once

#include "kernels/filter/row_pass.h"
#include "ops/filter/problem.h"

// Fills in `axes`, once `x` and `y` are set.
void pc_set_filter_windows(pc_filter *filter, const pyconv_window *windows);

// `kernels` has an entry for each accumulator type, and null for the other types.
pyconv_status pc_run_filter(const pc_filter *filter, const pc_filter_kernels *const *kernels,
                            const pyconv_runtime *runtime);
