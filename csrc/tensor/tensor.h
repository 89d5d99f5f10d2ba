// Shapes and slices of the five-axis strided tensor.
#pragma once

#include "tensor/dtype.h"

// Weights have their output channels at PC_N and their input channels at PC_C.
enum { PC_N, PC_C, PC_D, PC_H, PC_W, PC_RANK };

// The axes from the innermost in memory to the outermost: [false] for a planar tensor, [true] for an interleaved one.
extern const int pc_axis_orders[2][PC_RANK];

// A rectangular part of a tensor.
typedef struct {
    int64_t start[PC_RANK], size[PC_RANK];
} pc_block;

PC_INLINE int64_t pc_count_plane_pixels(const int64_t *shape) {
    return pc_saturating_mul(shape[PC_D] * shape[PC_H], shape[PC_W]);
}

PC_INLINE int64_t pc_count_pixels(const int64_t *shape) {
    return pc_saturating_mul(shape[PC_N], pc_count_plane_pixels(shape));
}

PC_INLINE int64_t pc_count_elements(const int64_t *shape) {
    return pc_saturating_mul(shape[PC_C], pc_count_pixels(shape));
}

// The block of that size at the origin.
PC_INLINE pc_block pc_make_block(const int64_t *size) {
    pc_block block = {0};
    memcpy(block.size, size, sizeof block.size);
    return block;
}

// Whether the data pointer and every stride are multiples of `bytes`.
PC_INLINE bool pc_is_aligned(const pyconv_tensor *tensor, size_t bytes) {
    uintptr_t bits = (uintptr_t)tensor->data;
    for (int axis = 0; axis < PC_RANK; axis++)
        bits |= tensor->strides[axis];
    return bits % bytes == 0;
}

pyconv_tensor pc_slice(const pyconv_tensor *tensor, const pc_block *block);
// Keeps `count` indices of one axis: start, start + step, ...
void pc_narrow(pyconv_tensor *tensor, int axis, int64_t start, int64_t step, int64_t count);
void pc_swap_axes(pyconv_tensor *tensor, int a, int b);
// Whether there are several channels, with a smaller stride than any spatial axis.
bool pc_is_channels_last(const pyconv_tensor *tensor);
