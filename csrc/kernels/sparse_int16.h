// The product of one quantized row and a wide quantized panel (quantize.h), one chunk at a time. It never loads the
// panel's terms where the row has a zero.
#pragma once

#include "simd/tuning.h"

// Rearranges a chunk of a panel in place, so that each term has its own memory. `width` is an even number of vectors.
void pc_separate_terms(real *panel, int64_t k, int64_t width) PC_PER_TARGET(pc_separate_terms);

// Adds the product to `width` totals. `sums` is scratch of that size.
void pc_add_sparse_product(real *totals, real *sums, const real *row, const real *panel, int64_t k, int64_t width)
    PC_PER_TARGET(pc_add_sparse_product);
