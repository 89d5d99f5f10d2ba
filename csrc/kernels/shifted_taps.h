// The taps of one vector of adjacent windows in a row, at stride 1 or 2. Each is a load at its own offset, so nothing
// is permuted across the vector, and masks take the place of padding.
#pragma once

#include "simd/vector.h"
#include "tensor/window.h"

enum { PC_MAX_SHIFTED_TAPS = 16 };

typedef struct {
    int stride;     // a compile-time constant
    bool is_masked; // the same; false if every load lies within the row
    ptrdiff_t dilation;
    const ivec *masks; // of the lanes that exist, for each load
} shifted_taps;

// At stride 2, a pair of loads has two taps.
PC_INLINE int count_shifted_loads(int tap_count, int stride) { return pc_round_up(tap_count, stride); }

PC_INLINE ptrdiff_t get_shift(shifted_taps taps, int load) {
    return taps.stride == 2 ? load / 2 * 2 + load % 2 * PC_LANES : load * taps.dilation;
}

// From the first value that the loads read to just past the last.
PC_INLINE int64_t get_shifted_span(shifted_taps taps, int tap_count) {
    return get_shift(taps, count_shifted_loads(tap_count, taps.stride) - 1) + PC_LANES;
}

// For a first tap at the index `first` of a row of `width` values.
PC_INLINE void make_shifted_masks(ivec *masks, shifted_taps taps, int tap_count, int64_t first, int64_t width) {
    for (int load = 0; load < count_shifted_loads(tap_count, taps.stride); load++) {
        const int64_t start = first + get_shift(taps, load);
        const real_index first_lane = pc_max(0, pc_min(-start, PC_LANES));
        const real_index end_lane = pc_max(0, pc_min(width - start, PC_LANES));
        masks[load] = (ilanes() >= first_lane) & (ilanes() < end_lane);
    }
}

PC_INLINE vec load_shifted(shifted_taps taps, uintptr_t first_tap, int load, real padding) {
    const real *src = (const real *)(first_tap + get_shift(taps, load) * sizeof(real));
    if (!taps.is_masked)
        return vload(src);
    return (vec)((ivec)vload_masked(src, taps.masks[load]) | (~taps.masks[load] & (ivec)vsplat(padding)));
}

// At stride 2, the lanes are in the order of vunzip().
PC_INLINE vec load_shifted_tap(shifted_taps taps, uintptr_t first_tap, int tap, real padding) {
    if (taps.stride == 1)
        return load_shifted(taps, first_tap, tap, padding);
    const int load = tap / 2 * 2;
    return vunzip(load_shifted(taps, first_tap, load, padding), load_shifted(taps, first_tap, load + 1, padding),
                  tap % 2);
}
