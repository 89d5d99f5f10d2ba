// The SIMD layer for NEON; see vector.h.
#include <arm_neon.h>

#include "simd/unmasked.h"

#if PC_BITS == 32
#define OP(name) v##name##q_f32
#else
#define OP(name) v##name##q_f64
#endif

PC_INLINE vec vfma(vec a, vec b, vec c) { return OP(fma)(c, a, b); }
PC_INLINE vec vmin(vec a, vec b) { return OP(min)(a, b); }
PC_INLINE vec vmax(vec a, vec b) { return OP(max)(a, b); }
PC_INLINE vec vmax_nan(vec a, vec b) { return OP(max)(a, b); }
PC_INLINE vec vsqrt(vec a) { return OP(sqrt)(a); }

PC_INLINE vec vpermute(vec low, vec high, ivec index) {
    const real_index each_byte = (real_index)0x0101010101010101;
    const real_index byte_indices = (real_index)0x0706050403020100;
    ivec bytes = (index & (2 * PC_LANES - 1)) * (real_index)sizeof(real) * each_byte + byte_indices;
    return (vec)vqtbl2q_u8(((uint8x16x2_t){{(uint8x16_t)low, (uint8x16_t)high}}), (uint8x16_t)bytes);
}

PC_INLINE vec vpermute_or(vec fallback, vec low, vec high, ivec index) {
    return vselect((index & -2 * PC_LANES) == 0, vpermute(low, high, index), fallback);
}

#undef OP
