// A correlation in float64 that has the bits of scipy.ndimage's: each product is rounded, the additions follow SciPy's
// order, and an integer result is truncated and wraps around.
#pragma once

#include "tensor/tensor.h"

typedef enum {
    PC_SUM_ROW_MAJOR, // skips the weights that are NaN or within DBL_EPSILON of 0
    // For a kernel along one axis. If it is symmetric or antisymmetric: the center tap, and then mirrored pairs from
    // the outermost inwards. Otherwise the last tap, and then the others in order.
    PC_SUM_LINE,
    // For a kernel of ones along one axis, whose weights are not read. Neighboring windows share partial sums, so the
    // bits are SciPy's only where the sums are exact.
    PC_SUM_BOX,
    PC_SUM_DENSE, // every weight in row-major order, for scipy.signal
} pc_sum_order;

// `x` and `y` share no element, and `x` is padded as far as the windows of `y` reach. Any of the five axes may be
// filtered. Either tensor may be unaligned or byte-swapped, and a bool is read and written as a byte.
typedef struct {
    pyconv_tensor x, y;
    int64_t kernel_shape[PC_RANK];
    int64_t anchor[PC_RANK]; // the index of the weight that is aligned with an output
    const double *weights;   // C-contiguous
    pc_sum_order order;
    pyconv_padding_mode padding_mode;
    double fill_value; // of PYCONV_ZEROS
    double divisor;    // of each sum
} pc_ordered_sum;
