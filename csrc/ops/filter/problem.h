// A validated filter that is not empty.
#pragma once

#include "tensor/pool_window.h"

typedef enum {
    PC_FILTER_SEPARABLE, // `taps` has a kernel for each axis
    PC_FILTER_MAGNITUDE, // the Euclidean norm of `component_count` separable filters, whose taps follow each other
    PC_FILTER_DENSE,     // `taps` is a C-contiguous kernel
    PC_FILTER_LAPLACIAN, // sums the second differences along the axes whose kernel size is 3
    PC_FILTER_SUM,       // a separable filter whose taps are all 1
    PC_FILTER_MAXIMUM,
    PC_FILTER_MINIMUM,
} pc_filter_kind;

// What is computed from each window.
typedef struct {
    pc_filter_kind kind;
    const double *taps;
    int component_count;
    double divisor; // of a mean, whose taps are non-negative integers; otherwise 1
} pc_filter_formula;

// One of the five axes. The batch and the channels have identity windows.
typedef struct {
    pc_pool_axis geometry;
    int64_t first_tap;    // of a separable kernel
    ptrdiff_t tap_stride; // of a dense one
} pc_filter_axis;

typedef struct {
    pc_filter_formula formula;
    pc_filter_axis axes[PC_RANK];
    pyconv_padding_mode padding_mode;
    bool ignores_padding;      // as pooling does: PYCONV_ZEROS then pads with the identity of the reduction
    bool has_varying_divisors; // those of each axis's geometry, of which the formula's is an upper bound
    pyconv_tensor x, y;
} pc_filter;

PC_INLINE const pyconv_window *pc_get_filter_window(const pc_filter *filter, int axis) {
    return &filter->axes[axis].geometry.window;
}

PC_INLINE bool pc_is_extremum(const pc_filter *filter) {
    return filter->formula.kind == PC_FILTER_MAXIMUM || filter->formula.kind == PC_FILTER_MINIMUM;
}

PC_INLINE bool pc_is_unweighted(const pc_filter *filter) {
    return filter->formula.kind == PC_FILTER_SUM || pc_is_extremum(filter);
}

PC_INLINE bool pc_is_separable(const pc_filter *filter) {
    return filter->formula.kind == PC_FILTER_SEPARABLE || pc_is_unweighted(filter);
}

// 1 along an axis without taps.
PC_INLINE double pc_get_separable_tap(const pc_filter *filter, int component, int axis, int64_t index) {
    const int64_t first = filter->axes[axis].first_tap;
    if (first < 0 || filter->formula.kind == PC_FILTER_SUM)
        return 1;
    int64_t tap_count = 0;
    for (int i = 0; component && i < PC_RANK; i++)
        tap_count += filter->axes[i].first_tap < 0 ? 0 : pc_get_filter_window(filter, i)->kernel;
    return filter->formula.taps[component * tap_count + first + index];
}

// The product of the kernels that have one tap.
PC_INLINE double pc_compute_scalar_gain(const pc_filter *filter, int component) {
    double product = 1;
    for (int axis = 0; axis < PC_RANK; axis++)
        if (pc_get_filter_window(filter, axis)->kernel == 1)
            product *= pc_get_separable_tap(filter, component, axis, 0);
    return product;
}
