// The poolings that run faster as filters: long windows, and maxima of 8- and 16-bit integers in their own lanes.
#pragma once

#include "ops/filter/filter.h"
#include "ops/pool/problem.h"

// Each returns whether that is so, and then fills in `filter`.
bool pc_pools_as_filter(const pc_pool *pool, pc_filter *filter);
bool pc_has_filter_gradient(const pc_pool *pool, pc_filter *filter);
