// The tuning table for AVX-512: 32 registers of 64 bytes. See ../tuning.h.

enum {
    PC_VECTOR_BYTES = 64,
    PC_ACCUMULATORS = 24,
    PC_NR_VECTORS = 4,
    PC_STENCIL_ROWS = 7,
    PC_STENCIL_COLUMNS = 3,
    PC_HAS_FAST_PERMUTE = true,
    PC_HAS_FAST_PAIRS = true,
    PC_PREFERS_MASKED_LOADS = false,
};

static const pc_tuning_table pc_tuning = {
#include "simd/tuning/defaults.def"
};
