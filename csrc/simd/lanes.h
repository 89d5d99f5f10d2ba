// The part of the SIMD layer that every accumulator type has: `vec`, vload(), vstore(), vmax_nan() and vmin_nan().
// With PC_HAS_ARITHMETIC, there are also vsplat(), vadd(), vsubtract() and vfma().
#pragma once

#include "simd/target.h"

#if PC_IS_FLOAT
#include "simd/vector.h"

PC_INLINE vec vadd(vec a, vec b) { return a + b; }
PC_INLINE vec vsubtract(vec a, vec b) { return a - b; }
PC_INLINE vec vmin_nan(vec a, vec b) { return (vec)((ivec)vmin(a, b) | (a != a)); }
#elif PC_BITS
#include "simd/integer.h"
#else
typedef real vec;
enum { PC_LANES = 1 };

PC_INLINE vec vload(const void *src) { return *(const real *)src; }
PC_INLINE void vstore(void *dst, vec value) { *(real *)dst = value; }
PC_INLINE vec vmax_nan(vec a, vec b) { return a > b || isnan((long double)a) ? a : b; }
PC_INLINE vec vmin_nan(vec a, vec b) { return a < b || isnan((long double)a) ? a : b; }
#endif
