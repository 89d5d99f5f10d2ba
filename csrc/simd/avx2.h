// The SIMD layer for AVX2; see vector.h.
#include <immintrin.h>

#if PC_BITS == 32
#define OP(name) _mm256_##name##_ps
#else
#define OP(name) _mm256_##name##_pd
#endif

PC_INLINE vec vfma(vec a, vec b, vec c) { return OP(fmadd)(a, b, c); }
PC_INLINE vec vmin(vec a, vec b) { return OP(min)(a, b); }
PC_INLINE vec vmax(vec a, vec b) { return OP(max)(a, b); }
PC_INLINE vec vmax_nan(vec a, vec b) { return OP(or)(OP(max)(a, b), OP(cmp)(a, a, _CMP_UNORD_Q)); }
PC_INLINE vec vmax3_nan(vec a, vec b, vec c) { return OP(or)(vmax(vmax(a, b), c), OP(cmp)(a, b, _CMP_UNORD_Q)); }
PC_INLINE vec vsqrt(vec a) { return OP(sqrt)(a); }

PC_INLINE vec vload_masked(const real *src, ivec mask) { return OP(maskload)(src, (__m256i)mask); }

// GCC would keep a mask that it knows to be full.
PC_INLINE vec vload_partial(const real *src, int count) {
    if (__builtin_constant_p(count) && count == PC_LANES)
        return vload(src);
    return vload_masked(src, ilanes() < isplat(count));
}

// Masked stores are slow on some cores, so whole vectors avoid them.
PC_INLINE void vstore_partial(real *dst, vec value, int count) {
    if (count == PC_LANES)
        vstore(dst, value);
    else
        OP(maskstore)(dst, (__m256i)(ilanes() < isplat(count)), value);
}

PC_INLINE vec vpermute(vec low, vec high, ivec index) {
#if PC_BITS == 32
    __m256i words = (__m256i)index;
#else
    ivec even = (index & (PC_LANES - 1)) * 2;
    __m256i words = (__m256i)(even | (even + 1) << 32);
#endif
    vec from_low = (vec)_mm256_permutevar8x32_ps((__m256)low, words);
    vec from_high = (vec)_mm256_permutevar8x32_ps((__m256)high, words);
    return OP(blendv)(from_low, from_high, (vec)((index & PC_LANES) != 0));
}

PC_INLINE vec vpermute_or(vec fallback, vec low, vec high, ivec index) {
    return OP(blendv)(fallback, vpermute(low, high, index), (vec)((index & -2 * PC_LANES) == 0));
}

#if PC_BITS == 32
// The loads exchange the 128-bit halves, which leaves only the cheap shuffles within each half.
PC_INLINE void load_transposed_by_halves(vec rows[8], const float *src, ptrdiff_t row_stride) {
    PC_UNROLLED (half, 2) {
        vec pairs[4];
        PC_UNROLLED (i, 4)
            pairs[i] = _mm256_loadu2_m128(src + (i + 4) * row_stride + 4 * half, src + i * row_stride + 4 * half);
        const vec low[] = {_mm256_unpacklo_ps(pairs[0], pairs[1]), _mm256_unpacklo_ps(pairs[2], pairs[3])};
        const vec high[] = {_mm256_unpackhi_ps(pairs[0], pairs[1]), _mm256_unpackhi_ps(pairs[2], pairs[3])};
        rows[4 * half] = _mm256_shuffle_ps(low[0], low[1], 0x44);
        rows[4 * half + 1] = _mm256_shuffle_ps(low[0], low[1], 0xee);
        rows[4 * half + 2] = _mm256_shuffle_ps(high[0], high[1], 0x44);
        rows[4 * half + 3] = _mm256_shuffle_ps(high[0], high[1], 0xee);
    }
}
#endif

#undef OP
