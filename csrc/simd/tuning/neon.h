// The tuning table for NEON: 32 registers of 16 bytes. The defaults have not been measured on Arm hardware. See
// ../tuning.h.

enum {
    PC_VECTOR_BYTES = 16,
    PC_ACCUMULATORS = 20,
    PC_NR_VECTORS = 4,
    PC_STENCIL_ROWS = 6,
    PC_STENCIL_COLUMNS = 3,
    PC_HAS_FAST_PERMUTE = false,
    PC_HAS_FAST_PAIRS = false,
    PC_PREFERS_MASKED_LOADS = false,
};

static const pc_tuning_table pc_tuning = {
#include "simd/tuning/defaults.def"
};
