// The last step of Lp pooling.
#pragma once

#include "kernels/view.h"
#include "tensor/pool_window.h"

// Replaces a block's contiguous sums of |x|^power by their roots. Unless all powers were `in_range`, recomputes from
// `x` the norms that may have overflowed or underflowed.
void pc_take_norm_roots(const pc_pool_axis *axes, const pyconv_tensor *x, double power, const pc_block *block,
                        const pc_view *sums, bool in_range) PC_PER_TARGET(pc_take_norm_roots);
