// Winograd's three transforms along one axis. F(m, r) correlates a tile d of m + r - 1 inputs with r taps g:
//
//   y = output_transform(filter_transform(g) * input_transform(d))
//
// With the gradient of y in the place of g, the same formula gives the gradient of g.
#pragma once

#include "kernels/epilogue.h"
#include "tensor/loop_nest.h"

// The transformed filter's value at this point is its last tap.
enum { PC_POINT_AT_INFINITY = 1 };

// One transform for each iteration of two loops and each of `length` contiguous values, loaded in whole vectors.
typedef struct {
    int tile_size;      // 4, 6 or 8; 1 for no transform
    int full_tile_size; // a smaller tile takes the first points of this one, and so shares its transformed filter
    real *dst;
    const real *src;
    ptrdiff_t dst_stride, src_stride; // between the values of one transform
    pc_loop outer, inner;
    int64_t length;
} pc_winograd_pass;

// From `tile_size` inputs to as many points. Those outside [first_input, end_input) are zero, and are not read. It
// stores whole vectors.
void pc_run_input_transform(const pc_winograd_pass *pass, int first_input, int end_input)
    PC_PER_TARGET(pc_run_input_transform);

// From `tap_count` taps to `tile_size` points. It stores whole vectors.
void pc_run_filter_transform(const pc_winograd_pass *pass, int tap_count) PC_PER_TARGET(pc_run_filter_transform);

// From `tile_size` points to the first `valid_count` of `output_count` outputs. With a null `epilogue`, it stores all
// outputs, in whole vectors.
void pc_run_output_transform(const pc_winograd_pass *pass, int output_count, int valid_count,
                             const pc_epilogue *epilogue) PC_PER_TARGET(pc_run_output_transform);
