// The current instruction set's tuning table, and the sizes that follow from it.
#pragma once

#include "runtime/cpu_caches.h"
#include "simd/target.h"

typedef struct {
#define PC_PARAMETER(name, value) double name;
#include "simd/tuning/defaults.def"
#undef PC_PARAMETER
} pc_tuning_table;

// Each table defines these constants:
//   PC_VECTOR_BYTES
//   PC_ACCUMULATORS       vector registers for a GEMM tile, beside those that its operands need
//   PC_NR_VECTORS         the GEMM tile's width; its height MR is PC_ACCUMULATORS / PC_NR_VECTORS
//   PC_STENCIL_ROWS, PC_STENCIL_COLUMNS   the stencil's tile
//   PC_HAS_FAST_PERMUTE   whether vpermute() and partial loads and stores take one instruction each
//   PC_HAS_FAST_PAIRS     whether int16 products can outpace float32; if not, only tests use them
//   PC_PREFERS_MASKED_LOADS   whether vload_masked() costs less than vpermute()
// and `pc_tuning`, in which an entry overrides the default before it.
#pragma GCC diagnostic push
#ifdef __clang__
#pragma GCC diagnostic ignored "-Winitializer-overrides"
#else
#pragma GCC diagnostic ignored "-Woverride-init"
#endif
#define PC_PARAMETER(name, value) .name = value,
#if PC_TARGET_IS(avx512)
#include "simd/tuning/avx512.h"
#elif PC_TARGET_IS(avx2)
#include "simd/tuning/avx2.h"
#elif PC_TARGET_IS(neon)
#include "simd/tuning/neon.h"
#else
#include "simd/tuning/portable.h"
#endif
#undef PC_PARAMETER
#pragma GCC diagnostic pop

// An integer as wide as a lane.
#if PC_BITS == 32
typedef int32_t real_index;
#else
typedef int64_t real_index;
#endif

enum {
    PC_LANES = PC_VECTOR_BYTES / sizeof(real),
    PC_NR = PC_NR_VECTORS * PC_LANES,
    PC_LINE_VALUES = PC_CACHE_LINE / sizeof(real),
    PC_OVERREAD = 2 * PC_LINE_VALUES, // kernels load whole vectors, so their input buffers have this many extra values
};

// That share of this CPU's L2 cache, in bytes.
PC_INLINE size_t pc_get_l2_bytes(double share) { return share * pc_get_cache_sizes().l2_bytes; }

PC_INLINE int64_t pc_count_vectors(int64_t count) { return pc_ceil_div(count, PC_LANES); }
PC_INLINE int64_t pc_round_to_vectors(int64_t count) { return pc_count_vectors(count) * PC_LANES; }

// The extra cost of storing `count` contiguous values, if they end in a partial vector.
PC_INLINE double pc_estimate_partial_store_cycles(int64_t count) {
    return count % PC_LANES ? pc_tuning.partial_store_cycles : 0;
}

// A vector that straddles two cache lines takes two loads. Returns the length of a first, partial vector that aligns
// the rest of `count` values, or 0 if that would not pay. `strides` is the bitwise OR of the strides to other rows.
PC_INLINE int pc_count_lanes_to_align(const real *values, int64_t count, ptrdiff_t strides) {
    const bool pays = count >= 8 * PC_LANES && strides % PC_LANES == 0;
    return pays ? -(uintptr_t)values / sizeof(real) % PC_LANES : 0;
}

// A stride of at least `count` values that is an odd number of cache lines, so that rows map to every cache set.
PC_INLINE int64_t pc_pad_stride(int64_t count) { return (pc_ceil_div(count, PC_LINE_VALUES) | 1) * PC_LINE_VALUES; }
