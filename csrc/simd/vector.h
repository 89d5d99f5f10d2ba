// The SIMD layer that kernels are written in. Arithmetic and comparisons are the compiler's vector operators; each
// instruction set's header adds:
//
//   vfma(a, b, c)                       a * b + c
//   vmin(a, b), vmax(a, b)              NaN if b is
//   vmax_nan(a, b)                      NaN if either is
//   vmax3_nan(a, b, c)                  optional
//   vsqrt(a)
//   vload_partial(p, n)                 the first n lanes, the rest zero; it accesses no other memory
//   vload_masked(p, mask)               the same for the lanes of a comparison's result
//   vstore_partial(p, a, n)
//   vcopy_to_even(p, q, n)              p[2 * i] = q[i] for i < n <= PC_LANES / 2; it accesses no other memory
//   vpermute(low, high, i)              lane i of the pair (low, high), modulo 2 * PC_LANES
//   vpermute_or(fallback, low, high, i) the same where 0 <= i < 2 * PC_LANES, else the lane of `fallback`
#pragma once

#include "simd/tuning.h"

typedef real vec __attribute__((vector_size(PC_VECTOR_BYTES)));
typedef real_index ivec __attribute__((vector_size(PC_VECTOR_BYTES)));
typedef real unaligned_vec __attribute__((vector_size(PC_VECTOR_BYTES), aligned(sizeof(real)), may_alias));

PC_INLINE vec vload(const void *src) { return *(const unaligned_vec *)src; }
PC_INLINE void vstore(void *dst, vec value) { *(unaligned_vec *)dst = value; }
PC_INLINE vec vsplat(real value) { return value - (vec){0}; }
PC_INLINE ivec isplat(real_index value) { return value + (ivec){0}; }
PC_INLINE vec vselect(ivec mask, vec if_set, vec if_clear) {
    return (vec)((mask & (ivec)if_set) | (~mask & (ivec)if_clear));
}
PC_INLINE vec vabs(vec value) { return (vec)((ivec)value & ~(ivec)vsplat(-0.0)); }

// 0, 1, 2, ...
PC_INLINE ivec ilanes(void) {
    static const real_index indices[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (ivec)vload(indices);
}

#if PC_TARGET_IS(avx512)
#include "simd/avx512.h"
#elif PC_TARGET_IS(avx2)
#include "simd/avx2.h"
#elif PC_TARGET_IS(neon)
#include "simd/neon.h"
#else
#include "simd/portable.h"
#endif

#if !PC_TARGET_IS(avx512)
PC_INLINE void vcopy_to_even(real *dst, const real *src, int count) {
    PC_UNROLLED (i, PC_LANES / 2)
        if (i < count)
            dst[2 * i] = src[i];
}
#endif

// vfma(a, b, sum), in the register of `sum`. Left to choose among the three x86 forms, GCC moves and spills the
// accumulators of an unrolled loop.
PC_INLINE vec vaccumulate(vec sum, vec a, vec b) {
#if (PC_TARGET_IS(avx2) || PC_TARGET_IS(avx512)) && PC_BITS == 32
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#elif PC_TARGET_IS(avx2) || PC_TARGET_IS(avx512)
    __asm__ volatile("vfmadd231pd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
    sum = vfma(a, b, sum);
#endif
    return sum;
}

// For the short-lived operand of a tile that fills the registers. GCC would give each such value another register, and
// then spill accumulators.
PC_INLINE vec vuse_last_register(vec value) {
#if PC_TARGET_IS(avx2)
    register vec fixed __asm__("ymm15") = value;
    __asm__ volatile("" : "+v"(fixed));
    value = fixed;
#endif
    return value;
}

// Lane order[i] of the pair (a, b), for a constant order.
PC_INLINE vec vshuffle(vec a, vec b, ivec order) {
#ifdef __clang__
    vec shuffled;
    PC_UNROLLED (i, PC_LANES)
        shuffled[i] = (order[i] < PC_LANES ? a : b)[order[i] % PC_LANES];
    return shuffled;
#else
    return __builtin_shuffle(a, b, order);
#endif
}

// With a and b cut into blocks of `width` lanes: a0 b0 a2 b2 ... for half 0, and a1 b1 a3 b3 ... for half 1.
PC_INLINE vec vmerge_blocks(vec a, vec b, int width, int half) {
    ivec order = {0};
    PC_UNROLLED (i, PC_LANES)
        order[i] = (i & width ? PC_LANES : 0) + (i & ~width) + half * width;
    return vshuffle(a, b, order);
}

// A shuffle within 128 bits is the cheapest. The lanes of a and those of b each fill half of that.
enum { PC_UNZIP_LANES = 8 / sizeof(real) };

// The even (half 0) or odd lanes of the pair (a, b), in an order that vorder_unzipped() undoes.
PC_INLINE vec vunzip(vec a, vec b, int half) {
    ivec order = {0};
    PC_UNROLLED (i, PC_LANES)
        order[i] = (i & PC_UNZIP_LANES ? PC_LANES : 0) + (i & -2 * PC_UNZIP_LANES) + i % PC_UNZIP_LANES * 2 + half;
    return vshuffle(a, b, order);
}

PC_INLINE vec vorder_unzipped(vec value) {
    ivec order = {0};
    PC_UNROLLED (i, PC_LANES)
        order[i] = i % (PC_LANES / 2) / PC_UNZIP_LANES * 2 * PC_UNZIP_LANES + i / (PC_LANES / 2) * PC_UNZIP_LANES +
                   i % PC_UNZIP_LANES;
    return vshuffle(value, value, order);
}

#if !PC_TARGET_IS(avx2)
PC_INLINE vec vmax3_nan(vec a, vec b, vec c) { return vmax_nan(vmax_nan(a, b), c); }
#endif

enum { PC_LANE_BITS = PC_LANES == 16 ? 4 : PC_LANES == 8 ? 3 : PC_LANES == 4 ? 2 : 1 };

PC_INLINE void vtranspose(vec rows[PC_LANES]) {
    PC_UNROLLED (bit, PC_LANE_BITS)
        PC_UNROLLED (i, PC_LANES) {
            const int width = 1 << bit;
            if (i & width)
                continue;
            const vec a = rows[i];
            const vec b = rows[i | width];
            rows[i] = vmerge_blocks(a, b, width, 0);
            rows[i | width] = vmerge_blocks(a, b, width, 1);
        }
}

// rows[i] = column i of the PC_LANES x PC_LANES values at `src`.
PC_INLINE void vload_transposed(vec rows[PC_LANES], const real *src, ptrdiff_t row_stride) {
#if PC_TARGET_IS(avx2) && PC_BITS == 32
    load_transposed_by_halves(rows, src, row_stride);
#else
    PC_UNROLLED (i, PC_LANES)
        rows[i] = vload(src + i * row_stride);
    vtranspose(rows);
#endif
}

// Lane i of the result is the sum, or else the maximum, of all the lanes of rows[i].
PC_INLINE vec vreduce_rows(vec rows[PC_LANES], bool is_sum) {
    PC_UNROLLED (bit, PC_LANE_BITS)
        PC_UNROLLED (i, PC_LANES) {
            const int width = 1 << bit;
            if (i & (2 * width - 1))
                continue;
            const vec a = rows[i];
            const vec b = rows[i | width];
            const vec even = vmerge_blocks(a, b, width, 0);
            const vec odd = vmerge_blocks(a, b, width, 1);
            rows[i] = is_sum ? even + odd : vmax_nan(even, odd);
        }
    return rows[0];
}

PC_INLINE real vsum(vec value) {
    PC_UNROLLED (bit, PC_LANE_BITS)
        value += vmerge_blocks(value, value, 1 << bit, 1);
    return value[0];
}
