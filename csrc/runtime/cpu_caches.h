// The sizes of this CPU's L2 and L3 caches.
//
// They may size only blocks whose shape cannot affect a result's bits: on a CPU with two kinds of core, they depend on
// the core that was asked.
#pragma once

#include "runtime/common.h"

typedef struct {
    int64_t l2_bytes, l3_bytes;
} pc_cache_sizes;

pc_cache_sizes pc_get_cache_sizes(void);
// For tests. No other thread may be planning.
void pc_set_cache_sizes(pc_cache_sizes sizes);
