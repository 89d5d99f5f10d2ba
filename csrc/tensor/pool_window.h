// The inputs of each pooling window along one axis, for fixed and adaptive windows. Padding is never part of them.
#pragma once

#include "tensor/tensor.h"
#include "tensor/window.h"

typedef struct {
    pyconv_window window;
    int64_t inputs, outputs;
    bool adaptive, count_padding;
} pc_pool_axis;

// Adaptive windows of equal size become fixed ones.
pc_pool_axis pc_make_pool_axis(const pyconv_pool_options *options, const pyconv_tensor *x, const pyconv_tensor *y,
                               int axis);
// The inputs in an output's window.
pc_range pc_get_pool_window(const pc_pool_axis *axis, int64_t output);
// What an average divides that window's sum by.
int64_t pc_get_pool_divisor(const pc_pool_axis *axis, int64_t output);
// The outputs whose window contains an input.
pc_range pc_get_covering_windows(const pc_pool_axis *axis, int64_t input);
