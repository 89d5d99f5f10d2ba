// Applies a kernel for rows, and then an activation, to broadcast arrays of any layout. The rows lie along level 0 of
// a tiling. An array whose layout does not suit the kernel goes through a buffer, one tile at a time.
#pragma once

#include "kernels/rows.h"
#include "ops/common/tiling.h"
#include "tensor/activation.h"

typedef struct {
    void (*kernel)(const void *context, const pc_rows *rows); // null to apply the activation alone, to one input
    const void *context;
    bool is_elementwise; // otherwise each row is a whole last axis
    int64_t tile_values; // see pc_fit_tiles()
    double vector_cycles;
    const pc_activation *activation;
} pc_row_mapping;

pyconv_status pc_map_rows(const pc_row_mapping *mapping, const pc_array *out, const pc_array *inputs, int input_count,
                          const pyconv_runtime *runtime) PC_PER_TARGET(pc_map_rows);
