#include "kernels/value_scan.h"

#include "simd/vector.h"

enum { UNROLL = 4, PREFETCH_BYTES = 2048, VALUES_PER_TEST = 32 * PC_LANES };

static unsigned find_all_kinds(const real *values, int64_t count) {
    const vec min_integer_spacing = vsplat(PC_BITS == 32 ? 0x1p23 : 0x1p52); // from here on, all values are integers
    const vec min_normal = vsplat(PC_BITS == 32 ? 0x1p-60 : 0x1p-500);
    ivec kinds = {0};
    for (int64_t i = 0; i < count; i += PC_LANES) {
        const int lanes = pc_min(PC_LANES, count - i);
        const vec value = vload_partial(values + i, lanes);
        const vec magnitude = vabs(value);
        const vec rounded = magnitude + min_integer_spacing - min_integer_spacing;
        kinds |= (value < 0) & PC_HAS_NEGATIVE;
        kinds |= (magnitude < min_integer_spacing) & (rounded != magnitude) & PC_HAS_FRACTION;
        kinds |= (value == 0) & (ilanes() < (real_index)lanes) & PC_HAS_ZERO;
        kinds |= (value != 0) & PC_HAS_NONZERO;
        kinds |= (magnitude >= min_normal) & PC_HAS_NORMAL;
    }
    unsigned result = 0;
    PC_UNROLLED (i, PC_LANES)
        result |= kinds[i];
    return result;
}

unsigned pc_find_value_kinds(const real *values, int64_t count, unsigned kinds) {
    unsigned found = 0;
    for (int64_t i = 0; i < count && found != kinds; i += VALUES_PER_TEST)
        found |= find_all_kinds(values + i, pc_min(VALUES_PER_TEST, count - i)) & kinds;
    return found;
}

real pc_find_max_magnitude(const real *values, int64_t count) {
    vec maxima[UNROLL] = {0};
    int64_t i = 0;
    for (; i + UNROLL * PC_LANES <= count; i += UNROLL * PC_LANES)
        PC_UNROLLED (j, UNROLL) {
            if (j * PC_LANES % PC_LINE_VALUES == 0)
                __builtin_prefetch((const void *)((uintptr_t)(values + i + j * PC_LANES) + PREFETCH_BYTES));
            maxima[j] = vmax_nan(maxima[j], vabs(vload(values + i + j * PC_LANES)));
        }
    for (; i < count; i += PC_LANES)
        maxima[0] = vmax_nan(maxima[0], vabs(vload_partial(values + i, pc_min(PC_LANES, count - i))));
    PC_UNROLLED (j, UNROLL - 1)
        maxima[0] = vmax_nan(maxima[0], maxima[j + 1]);
    PC_UNROLLED (bit, PC_LANE_BITS)
        maxima[0] = vmax_nan(maxima[0], vmerge_blocks(maxima[0], maxima[0], 1 << bit, 1));
    return maxima[0][0];
}
