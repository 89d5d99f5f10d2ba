// The SIMD layer in plain C; see vector.h. The compiler maps these to whatever the baseline CPU has.
#include "simd/unmasked.h"

PC_INLINE vec vfma(vec a, vec b, vec c) { return a * b + c; }
PC_INLINE vec vmin(vec a, vec b) { return vselect(a < b, a, b); }
PC_INLINE vec vmax(vec a, vec b) { return vselect(a > b, a, b); }
PC_INLINE vec vmax_nan(vec a, vec b) { return vselect((a > b) | (a != a), a, b); }

PC_INLINE vec vsqrt(vec a) {
    PC_UNROLLED (i, PC_LANES)
        a[i] = sqrt(a[i]);
    return a;
}

PC_INLINE vec vpermute(vec low, vec high, ivec index) {
    real pair[2 * PC_LANES];
    vstore(pair, low);
    vstore(pair + PC_LANES, high);
    PC_UNROLLED (i, PC_LANES)
        low[i] = pair[index[i] & (2 * PC_LANES - 1)];
    return low;
}

PC_INLINE vec vpermute_or(vec fallback, vec low, vec high, ivec index) {
    return vselect((index & -2 * PC_LANES) == 0, vpermute(low, high, index), fallback);
}
