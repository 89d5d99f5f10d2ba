// The pooling operators. Their problem is a pc_pool.
#pragma once

#include "runtime/operator.h"
#include "simd/target.h"

extern const pc_operator pc_pool_operator PC_PER_TARGET(pc_pool_operator);
// Of a sum or an average.
extern const pc_operator pc_pool_grad_operator PC_PER_TARGET(pc_pool_grad_operator);
// `x` must be aligned. A run gives PYCONV_INVALID if an index is out of range.
extern const pc_operator pc_max_pool_grad_operator PC_PER_TARGET(pc_max_pool_grad_operator);
