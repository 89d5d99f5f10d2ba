// The tuning table for any other CPU, assumed to have 16 registers of 16 bytes. See ../tuning.h.

enum {
    PC_VECTOR_BYTES = 16,
    PC_ACCUMULATORS = 10,
    PC_NR_VECTORS = 2,
    PC_STENCIL_ROWS = 4,
    PC_STENCIL_COLUMNS = 2,
    PC_HAS_FAST_PERMUTE = false,
    PC_HAS_FAST_PAIRS = false,
    PC_PREFERS_MASKED_LOADS = false,
};

static const pc_tuning_table pc_tuning = {
#include "simd/tuning/defaults.def"
};
