// The SIMD layer for 8- and 16-bit lanes. Every type has maxima and minima, and int16 also has fixed-point arithmetic.
#pragma once

#include "simd/tuning.h"

typedef real vec __attribute__((vector_size(PC_VECTOR_BYTES)));
typedef real unaligned_vec __attribute__((vector_size(PC_VECTOR_BYTES), aligned(sizeof(real)), may_alias));

PC_INLINE vec vload(const void *src) { return *(const unaligned_vec *)src; }
PC_INLINE void vstore(void *dst, vec value) { *(unaligned_vec *)dst = value; }
PC_INLINE vec vsplat(real value) { return value + (vec){0}; }

#define PC_X86_UINT8 epu8
#define PC_X86_INT8 epi8
#define PC_X86_UINT16 epu16
#define PC_X86_INT16 epi16
#define PC_NEON_UINT8 u8
#define PC_NEON_INT8 s8
#define PC_NEON_UINT16 u16
#define PC_NEON_INT16 s16

#if PC_TARGET_IS(avx512)
#include <immintrin.h>
#define OP(name, a, b) (vec) PC_JOIN(_mm512_##name##_, PC_JOIN(PC_X86_, PC_TYPE))((__m512i)a, (__m512i)b)
#elif PC_TARGET_IS(avx2)
#include <immintrin.h>
#define OP(name, a, b) (vec) PC_JOIN(_mm256_##name##_, PC_JOIN(PC_X86_, PC_TYPE))((__m256i)a, (__m256i)b)
#elif PC_TARGET_IS(neon)
#include <arm_neon.h>
#define OP(name, a, b) PC_JOIN(v##name##q_, PC_JOIN(PC_NEON_, PC_TYPE))(a, b)
#elif defined(__SSE2__) // on which compilers make the generic fixed-point operations several times as large and slow
#include <emmintrin.h>
#endif

#ifdef OP
PC_INLINE vec vmax_nan(vec a, vec b) { return OP(max, a, b); }
PC_INLINE vec vmin_nan(vec a, vec b) { return OP(min, a, b); }
#else
PC_INLINE vec vmax_nan(vec a, vec b) { return b ^ ((a ^ b) & (vec)(a > b)); }
PC_INLINE vec vmin_nan(vec a, vec b) { return b ^ ((a ^ b) & (vec)(a < b)); }
#endif

#if PC_IS_FIXED_POINT
typedef uint8_t byte_vec __attribute__((vector_size(PC_LANES)));
typedef uint16_t unsigned_vec __attribute__((vector_size(PC_VECTOR_BYTES)));

// These wrap around, so that lanes past the end of a row may hold any value.
PC_INLINE vec vadd(vec a, vec b) { return (vec)((unsigned_vec)a + (unsigned_vec)b); }
PC_INLINE vec vsubtract(vec a, vec b) { return (vec)((unsigned_vec)a - (unsigned_vec)b); }

// a * b / 2^15, rounded to nearest, plus c. `a` is above -2^15.
PC_INLINE vec vfma(vec a, vec b, vec c) {
#if PC_TARGET_IS(avx512) || PC_TARGET_IS(avx2)
    return vadd(OP(mulhrs, a, b), c);
#elif PC_TARGET_IS(neon)
    return vadd(OP(qrdmulh, a, b), c);
#elif defined(__SSE2__)
    const unsigned_vec high = (unsigned_vec)_mm_mulhi_epi16((__m128i)a, (__m128i)b);
    const unsigned_vec low = (unsigned_vec)a * (unsigned_vec)b;
    return vadd((vec)(high + high + (unsigned_vec)_mm_avg_epu16((__m128i)(low >> 14), _mm_setzero_si128())), c);
#else
    typedef int32_t wide_vec __attribute__((vector_size(2 * PC_VECTOR_BYTES)));
    const wide_vec products = __builtin_convertvector(a, wide_vec) * __builtin_convertvector(b, wide_vec);
    return vadd(__builtin_convertvector((products + (1 << 14)) >> 15, vec), c);
#endif
}

// vfma(a, b, sum), in the register of `sum`. GCC would otherwise reassociate the sums of a tile, and spill them.
PC_INLINE vec vaccumulate(vec sum, vec a, vec b) {
    sum = vfma(a, b, sum);
    PC_IN_REGISTER(sum);
    return sum;
}

PC_INLINE vec vload_bytes(const void *src) {
#if PC_TARGET_IS(avx512)
    return (vec)_mm512_cvtepu8_epi16(_mm256_loadu_si256(src));
#elif PC_TARGET_IS(avx2)
    return (vec)_mm256_cvtepu8_epi16(_mm_loadu_si128(src));
#elif defined(__SSE2__)
    return (vec)_mm_unpacklo_epi8(_mm_loadl_epi64(src), _mm_setzero_si128());
#else
    byte_vec bytes;
    memcpy(&bytes, src, sizeof bytes);
    return __builtin_convertvector(bytes, vec);
#endif
}

// Saturates the lanes of `count` vectors, 1 or 2, to uint8.
PC_INLINE void vstore_bytes(void *dst, vec first, vec second, int count) {
#if PC_TARGET_IS(avx512)
    const __m512i order = _mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7);
    const __m512i bytes = _mm512_permutexvar_epi64(order, (__m512i)OP(packus, first, second));
#elif PC_TARGET_IS(avx2)
    const __m256i bytes = _mm256_permute4x64_epi64((__m256i)OP(packus, first, second), 0xd8);
#elif PC_TARGET_IS(neon)
    const uint8x16_t bytes = vqmovun_high_s16(vqmovun_s16(first), second);
#elif defined(__SSE2__)
    const __m128i bytes = _mm_packus_epi16((__m128i)first, (__m128i)second);
#else
    byte_vec bytes[2];
    PC_UNROLLED (i, count)
        bytes[i] = __builtin_convertvector(vmin_nan(vmax_nan(i ? second : first, vsplat(0)), vsplat(255)), byte_vec);
#endif
    memcpy(dst, &bytes, count * PC_LANES);
}
#endif

#undef OP
