// The SIMD layer for AVX-512; see vector.h.
#include <immintrin.h>

#if PC_BITS == 32
#define OP(name) _mm512_##name##_ps
#define COMPARE_LESS _mm512_cmplt_epu32_mask
#else
#define OP(name) _mm512_##name##_pd
#define COMPARE_LESS _mm512_cmplt_epu64_mask
#endif

PC_INLINE vec vfma(vec a, vec b, vec c) { return OP(fmadd)(a, b, c); }
PC_INLINE vec vmin(vec a, vec b) { return OP(min)(a, b); }
PC_INLINE vec vmax(vec a, vec b) { return OP(max)(a, b); }
// The fix-up table takes `a` where it is either kind of NaN, and otherwise keeps the maximum.
PC_INLINE vec vmax_nan(vec a, vec b) { return OP(fixupimm)(OP(max)(a, b), a, (__m512i)isplat(0x11), 0); }
PC_INLINE vec vsqrt(vec a) { return OP(sqrt)(a); }
PC_INLINE vec vload_partial(const real *src, int count) { return OP(maskz_loadu)((1u << count) - 1, src); }
PC_INLINE vec vload_masked(const real *src, ivec mask) {
    return OP(maskz_loadu)(COMPARE_LESS((__m512i)isplat(0), (__m512i)mask), src);
}
PC_INLINE void vstore_partial(real *dst, vec value, int count) { OP(mask_storeu)(dst, (1u << count) - 1, value); }

PC_INLINE vec vpermute(vec low, vec high, ivec index) { return OP(permutex2var)(low, (__m512i)index, high); }

PC_INLINE void vcopy_to_even(real *dst, const real *src, int count) {
    const vec values = vload_partial(src, count);
    OP(mask_storeu)(dst, 0x5555 & ((1u << 2 * count) - 1), vpermute(values, values, ilanes() / 2));
}

PC_INLINE vec vpermute_or(vec fallback, vec low, vec high, ivec index) {
    return OP(mask_mov)(fallback, COMPARE_LESS((__m512i)index, (__m512i)isplat(2 * PC_LANES)),
                        vpermute(low, high, index));
}

#undef OP
#undef COMPARE_LESS
