// The window tables that the kernels of reduce.h read. Each thread caches the last table of each axis in its scratch.
#pragma once

#include "ops/pool/plan.h"

// The source range that `count` outputs from `start` on read, including padding.
pc_range pc_get_source_range(const pc_pool_plan *plan, int dim, int64_t start, int64_t count)
    PC_PER_TARGET(pc_get_source_range);

size_t pc_get_window_table_bytes(const pc_pool_plan *plan, int dim) PC_PER_TARGET(pc_get_window_table_bytes);
// Invalidates the cached tables.
void pc_clear_window_tables(const pc_pool_plan *plan, char *scratch) PC_PER_TARGET(pc_clear_window_tables);
// The windows of the output `block`, clipped to the source `chunk` and relative to its start.
const pc_window_table *pc_get_window_table(const pc_pool_plan *plan, int dim, const pc_block *block,
                                           const pc_block *chunk, char *scratch) PC_PER_TARGET(pc_get_window_table);
