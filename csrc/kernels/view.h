// Views of values of the accumulator type, and copies between them and tensors of any storage type and layout.
#pragma once

#include "simd/tuning.h"
#include "tensor/loop_nest.h"

typedef struct {
    real *data;
    ptrdiff_t strides[PC_RANK]; // in values
} pc_view;

PC_INLINE ptrdiff_t pc_get_offset(const ptrdiff_t *strides, const int64_t *index) {
    ptrdiff_t offset = 0;
    for (int axis = 0; axis < PC_RANK; axis++)
        offset += index[axis] * strides[axis];
    return offset;
}

// Whether kernels can access the tensor without a conversion.
PC_INLINE bool pc_is_native(const pyconv_tensor *tensor) {
    return tensor->type == PC_REAL && !tensor->swapped && pc_is_aligned(tensor, sizeof(real));
}

PC_INLINE pc_view pc_make_view(const pyconv_tensor *tensor) {
    PC_ASSERT(pc_is_native(tensor));
    pc_view view = {.data = tensor->data};
    for (int axis = 0; axis < PC_RANK; axis++)
        view.strides[axis] = tensor->strides[axis] / (ptrdiff_t)sizeof(real);
    return view;
}

PC_INLINE pyconv_tensor pc_make_tensor(const pc_view *view, const int64_t *shape) {
    pyconv_tensor tensor = {.data = view->data, .type = PC_REAL};
    for (int axis = 0; axis < PC_RANK; axis++) {
        tensor.shape[axis] = shape[axis];
        tensor.strides[axis] = view->strides[axis] * (ptrdiff_t)sizeof(real);
    }
    return tensor;
}

// NCDHW, with rows that are `row_stride` values apart.
PC_INLINE pc_view pc_make_planar_view(real *data, const int64_t *shape, int64_t row_stride) {
    const int64_t slice_stride = shape[PC_H] * row_stride;
    const int64_t plane_stride = shape[PC_D] * slice_stride;
    return (pc_view){.data = data, .strides = {shape[PC_C] * plane_stride, plane_stride, slice_stride, row_stride, 1}};
}

// NDHWC, with pixels that are `pixel_stride` values apart.
PC_INLINE pc_view pc_make_interleaved_view(real *data, const int64_t *shape, int64_t pixel_stride) {
    const int64_t row_stride = shape[PC_W] * pixel_stride;
    const int64_t slice_stride = shape[PC_H] * row_stride;
    return (pc_view){.data = data, .strides = {shape[PC_D] * slice_stride, 1, slice_stride, row_stride, pixel_stride}};
}

// transpose.c
void pc_copy(const pc_view *dst, const pc_view *src, const int64_t *shape) PC_PER_TARGET(pc_copy);
void pc_zero(const pc_view *dst, const int64_t *shape) PC_PER_TARGET(pc_zero);
// For a block that is in cache.
double pc_estimate_copy_cycles(const int64_t *shape, bool src_interleaved, bool dst_interleaved)
    PC_PER_TARGET(pc_estimate_copy_cycles);

// convert.c
void pc_load(const pc_view *dst, const pyconv_tensor *src) PC_PER_TARGET(pc_load);
// Unless pc_is_saturating() holds, the storage type must be able to represent the values.
void pc_store(const pyconv_tensor *dst, const pc_view *src) PC_PER_TARGET(pc_store);
// Stores a view that holds `real_index` values in an int64 tensor.
void pc_store_indices(const pyconv_tensor *dst, const pc_view *src) PC_PER_TARGET(pc_store_indices);
