#include "tensor/tensor.h"

const int pc_axis_orders[2][PC_RANK] = {{PC_W, PC_H, PC_D, PC_C, PC_N}, {PC_C, PC_W, PC_H, PC_D, PC_N}};

void pc_narrow(pyconv_tensor *tensor, int axis, int64_t start, int64_t step, int64_t count) {
    PC_ASSERT(count >= 1 && start >= 0 && start < tensor->shape[axis]);
    PC_ASSERT(start + (count - 1) * step >= 0 && start + (count - 1) * step < tensor->shape[axis]);
    tensor->data = (char *)tensor->data + start * tensor->strides[axis];
    tensor->strides[axis] *= count > 1 ? step : 1;
    tensor->shape[axis] = count;
}

void pc_swap_axes(pyconv_tensor *tensor, int a, int b) {
    const pyconv_tensor original = *tensor;
    tensor->shape[a] = original.shape[b];
    tensor->shape[b] = original.shape[a];
    tensor->strides[a] = original.strides[b];
    tensor->strides[b] = original.strides[a];
}

pyconv_tensor pc_slice(const pyconv_tensor *tensor, const pc_block *block) {
    pyconv_tensor slice = *tensor;
    for (int axis = 0; axis < PC_RANK; axis++)
        pc_narrow(&slice, axis, block->start[axis], 1, block->size[axis]);
    return slice;
}

bool pc_is_channels_last(const pyconv_tensor *tensor) {
    for (int axis = PC_D; axis < PC_RANK; axis++)
        if (tensor->shape[axis] > 1 && pc_abs(tensor->strides[axis]) < pc_abs(tensor->strides[PC_C]))
            return false;
    return tensor->shape[PC_C] > 1;
}
