// The checks that the public functions share.
#pragma once

#include "tensor/tensor.h"
#include "tensor/window.h"

#define PC_REQUIRE(condition)                                                                                          \
    if (!(condition))                                                                                                  \
    return PYCONV_INVALID

// Only the batch may be empty.
PC_INLINE bool pc_is_valid_shape(const pyconv_tensor *tensor) {
    if (!tensor || !pc_is_dtype(tensor->type))
        return false;
    for (int axis = 0; axis < PC_RANK; axis++)
        if (tensor->shape[axis] < (axis != PC_N) || tensor->shape[axis] > INT32_MAX)
            return false;
    return pc_count_elements(tensor->shape) < INT64_C(1) << 52;
}

// Whether it has data, and that shape in its first `axis_count` axes.
PC_INLINE bool pc_is_valid_input(const pyconv_tensor *tensor, const int64_t *shape, int axis_count) {
    return pc_is_valid_shape(tensor) && (tensor->data || !tensor->shape[PC_N]) &&
           (!axis_count || !memcmp(tensor->shape, shape, axis_count * sizeof *shape));
}

PC_INLINE bool pc_is_valid_output(const pyconv_tensor *tensor, const int64_t *shape, int axis_count, pyconv_type type) {
    return pc_is_valid_input(tensor, shape, axis_count) && tensor->type == type && !tensor->swapped;
}

PC_INLINE bool pc_is_valid_window(const pyconv_window *window) {
    const int64_t min_factor = pc_min(window->kernel, pc_min(window->stride, window->dilation));
    const int64_t max_factor = pc_max(window->kernel, pc_max(window->stride, window->dilation));
    return min_factor >= 1 && pc_max(max_factor, pc_max(window->before, window->after)) <= INT32_MAX &&
           pc_min(window->before, window->after) >= -INT32_MAX;
}

PC_INLINE bool pc_is_valid_padding_mode(pyconv_padding_mode mode) { return (unsigned)mode <= PYCONV_CIRCULAR; }

// The stride of an axis of size 1 is arbitrary, so it must not affect a plan.
PC_INLINE pyconv_tensor pc_normalize_strides(const pyconv_tensor *tensor) {
    pyconv_tensor normalized = *tensor;
    for (int axis = 0; axis < PC_RANK; axis++)
        if (normalized.shape[axis] == 1)
            normalized.strides[axis] = pc_get_item_size(normalized.type);
    return normalized;
}
