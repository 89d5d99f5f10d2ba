// The operands of a kernel that maps rows of contiguous values to rows of the same length.
#pragma once

#include "simd/target.h"

enum { PC_MAX_ROW_INPUTS = 4 };

// `dst` may be the same rows as an input.
typedef struct {
    int64_t row_count, length;
    real *dst;
    ptrdiff_t dst_stride;
    const real *inputs[PC_MAX_ROW_INPUTS];
    ptrdiff_t input_strides[PC_MAX_ROW_INPUTS];
} pc_rows;
