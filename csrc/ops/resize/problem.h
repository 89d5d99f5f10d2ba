// A separable resize of the last two axes.
#pragma once

#include "tensor/array.h"

// The taps along one axis, as C-contiguous tables of shape (outputs, tap_count).
typedef struct {
    int64_t tap_count;
    const int64_t *indices;
    const void *weights; // of the arrays' type; null for a copy of the only tap
} pc_resize_taps;

// `x` and `out` have the same shape in their other axes, and share no element.
typedef struct {
    pc_array x, out;
    pc_resize_taps taps[2]; // for the last axis, and for the one before
} pc_resize;
