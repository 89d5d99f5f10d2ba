// Where an operator's results go, and their epilogue.
#pragma once

#include "tensor/activation.h"
#include "tensor/tensor.h"

// A depth-to-space store, for a transposed convolution. The channels come in sets, one for each phase. Along each
// axis, result j of phase f goes to index j * stride + f + origin of `target`, if that index exists.
typedef struct {
    pyconv_tensor target;
    int64_t phase_counts[3], strides[3], origins[3];
} pc_upsampling;

// y = activation(result + bias + residual), or else activation(result + bias) + residual.
typedef struct {
    pyconv_tensor y;
    pyconv_tensor bias, residual, slopes; // absent if their data is null
    pc_activation activation;             // its slopes are those above
    bool adds_residual_last;              // only with a residual and an activation
    const pc_upsampling *upsampling;      // if set, `y` is only a shape and a layout
} pc_output;
