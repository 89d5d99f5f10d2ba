// A strided array of any rank, for the operators whose axes have no fixed meaning.
#pragma once

#include "tensor/dtype.h"

enum { PC_MAX_AXES = 64 }; // as in NumPy

// Aligned, and in native byte order. `shape` and `strides` are borrowed.
typedef struct {
    void *data;
    pyconv_type type;
    int rank;
    const ptrdiff_t *shape;
    const ptrdiff_t *strides; // in bytes
} pc_array;

// These two index the axes from the last one, which is 0, so that arrays of different ranks line up for broadcasting.
PC_INLINE int64_t pc_get_trailing_size(const pc_array *array, int index) {
    return index < array->rank ? array->shape[array->rank - 1 - index] : 1;
}

// In values of `item_size` bytes. It is 0 for an axis of size 1.
PC_INLINE ptrdiff_t pc_get_trailing_stride(const pc_array *array, int index, ptrdiff_t item_size) {
    return pc_get_trailing_size(array, index) == 1 ? 0 : array->strides[array->rank - 1 - index] / item_size;
}
