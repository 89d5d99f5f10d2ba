// The products of the int16 GEMM. Each 32-bit lane of an operand is a word of two int16 values, and each lane of a sum
// is an int32. All are typed `vec`, so that they share the float GEMM's register tiles.
#pragma once

#include "simd/vector.h"

#if PC_TARGET_IS(portable) && defined(__SSE2__)
#include <emmintrin.h>
#endif

typedef uint32_t word_vec __attribute__((vector_size(PC_VECTOR_BYTES)));
typedef int32_t signed_word_vec __attribute__((vector_size(PC_VECTOR_BYTES)));

// Whether this CPU multiplies pairs and accumulates them in one instruction (VNNI).
PC_INLINE bool vhas_fused_pairs(void) {
#if PC_TARGET_IS(avx512)
    return __builtin_cpu_supports("avx512vnni");
#else
    return false;
#endif
}

PC_INLINE signed_word_vec vget_low_halves(vec words) { return (signed_word_vec)((word_vec)words << 16) >> 16; }
PC_INLINE signed_word_vec vget_high_halves(vec words) { return (signed_word_vec)words >> 16; }

// sum + a.low * b.low + a.high * b.high, modulo 2^32, in the register of `sum`.
PC_INLINE vec vaccumulate_pairs(vec sum, vec a, vec b, bool is_fused) {
#if PC_TARGET_IS(avx2) || PC_TARGET_IS(avx512)
    vec products;
    if (PC_TARGET_IS(avx512) && is_fused)
        __asm__ volatile("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    else
        __asm__ volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(sum), "=&v"(products) : "v"(a), "v"(b));
    return sum;
#elif PC_TARGET_IS(portable) && defined(__SSE2__) // where the generic code is several times as large
    (void)is_fused;
    return (vec)((word_vec)sum + (word_vec)_mm_madd_epi16((__m128i)a, (__m128i)b));
#else
    (void)is_fused;
    return (vec)((word_vec)sum + (word_vec)(vget_low_halves(a) * vget_low_halves(b)) +
                 (word_vec)(vget_high_halves(a) * vget_high_halves(b)));
#endif
}

// The same with `b` loaded for this use alone. On AVX2 the products take the register that would hold it.
PC_INLINE vec vaccumulate_loaded_pairs(vec sum, vec a, const real *b, bool is_fused) {
#if PC_TARGET_IS(avx2)
    (void)is_fused;
    vec products;
    __asm__ volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
                     : "+v"(sum), "=&v"(products)
                     : "v"(a), "m"(*(const unaligned_vec *)b));
    return sum;
#else
    return vaccumulate_pairs(sum, a, vload(b), is_fused);
#endif
}

// Converts int32 sums. The smaller scale comes first, so that only a result that is out of range overflows.
PC_INLINE vec vscale_sums(vec sums, vec a_scale, vec b_scale) {
    return __builtin_convertvector((ivec)sums, vec) * vmin(a_scale, b_scale) * vmax(b_scale, a_scale);
}
