// The tuning table for AVX2: 16 registers of 32 bytes. See ../tuning.h.

enum {
    PC_VECTOR_BYTES = 32,
    PC_ACCUMULATORS = 12,
    PC_NR_VECTORS = 2,
    PC_STENCIL_ROWS = 5,
    PC_STENCIL_COLUMNS = 2,
    PC_HAS_FAST_PERMUTE = false,
    PC_PREFERS_MASKED_LOADS = true,
};

static const pc_tuning_table pc_tuning = {
#include "simd/tuning/defaults.def"
};
