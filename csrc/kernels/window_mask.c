// The compiler vectorises the plain loops.
#include "kernels/window_mask.h"

#include "simd/vector.h"

typedef uint8_t byte_vec __attribute__((vector_size(PC_VECTOR_BYTES), aligned(1), may_alias));

// mask ? a : b, without the branch that a compiler keeps around floating-point operands.
PC_INLINE real select_value(bool mask, real a, real b) {
    real_index a_bits, b_bits;
    memcpy(&a_bits, &a, sizeof a);
    memcpy(&b_bits, &b, sizeof b);
    const real_index bits = (a_bits & -(real_index)mask) | (b_bits & ~-(real_index)mask);
    memcpy(&a, &bits, sizeof a);
    return a;
}

void pc_mark_special_values(uint8_t *restrict mask, const real *restrict values, int64_t count, real factor) {
    for (int64_t i = 0; i < count; i++) {
        const real value = factor * values[i];
        mask[i] |= (value != 0) * PC_MASK_NONZERO | (value != value) * PC_MASK_NAN |
                   (value == (real)INFINITY) * PC_MASK_PLUS_INFINITY |
                   (value == (real)-INFINITY) * PC_MASK_MINUS_INFINITY;
    }
}

PC_INLINE real get_magnitude(real value) { return PC_BITS == 32 ? fabsf((float)value) : fabs(value); }

void pc_mark_range(uint8_t *restrict mask, const real *restrict samples, int64_t count, real min, real max) {
    for (int64_t i = 0; i < count; i++) {
        const real magnitude = get_magnitude(samples[i]);
        mask[i] = (magnitude > min) & (magnitude <= max);
    }
}

// Each pass makes the window up to four times as long. It reads ahead of what it writes, so it works in place.
int64_t pc_dilate_mask(uint8_t *mask, int64_t count, int64_t window_size, ptrdiff_t stride) {
    for (int64_t size = 1; size < window_size;) {
        ptrdiff_t shifts[3];
        PC_UNROLLED (k, 3)
            shifts[k] = pc_min((k + 1) * size, window_size - size) * stride;
        count -= shifts[2];
        for (uint8_t *bytes = mask; bytes < mask + count; bytes += PC_VECTOR_BYTES)
            *(byte_vec *)bytes |=
                *(byte_vec *)(bytes + shifts[0]) | *(byte_vec *)(bytes + shifts[1]) | *(byte_vec *)(bytes + shifts[2]);
        size = pc_min(4 * size, window_size);
    }
    return count;
}

void pc_combine_masks(uint8_t *restrict dst, const uint8_t *restrict src, int64_t count) {
    const int64_t last = count - PC_VECTOR_BYTES; // where the last vector starts, which may overlap the one before
    if (last < 0) {
        for (int64_t i = 0; i < count; i++)
            dst[i] |= src[i];
        return;
    }
    const byte_vec tail = *(byte_vec *)(dst + last) | *(const byte_vec *)(src + last);
    for (int64_t i = 0; i < last; i += PC_VECTOR_BYTES)
        *(byte_vec *)(dst + i) |= *(const byte_vec *)(src + i);
    *(byte_vec *)(dst + last) = tail;
}

unsigned pc_mark_pending(uint8_t *restrict pending, const uint8_t *restrict mask, int64_t count) {
    uint8_t all_bits = 0;
    for (int64_t i = 0; i < count; i++) {
        pending[i] = mask[i] == PC_MASK_NONZERO;
        all_bits |= mask[i];
    }
    return all_bits;
}

void pc_add_special_values(real *restrict results, const uint8_t *restrict mask, int64_t count, bool sums_infinities) {
    const real infinity = sums_infinities ? INFINITY : 0;
    for (int64_t i = 0; i < count; i++)
        results[i] += select_value(mask[i] & PC_MASK_NAN, NAN, 0) +
                      select_value(mask[i] & PC_MASK_PLUS_INFINITY, infinity, 0) -
                      select_value(mask[i] & PC_MASK_MINUS_INFINITY, infinity, 0);
}

void pc_select_pending(uint8_t *restrict selected, uint8_t *restrict pending, const uint8_t *restrict mask,
                       int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        selected[i] = pending[i] & mask[i];
        pending[i] &= ~mask[i];
    }
}

// Short runs add up in bytes.
int64_t pc_count_marked(const uint8_t *mask, int64_t count) {
    enum { RUN_VECTORS = 255 };
    int64_t total = 0;
    int64_t i = 0;
    while (i + PC_VECTOR_BYTES <= count) {
        byte_vec sums = {0};
        for (const int64_t last = pc_min(count, i + RUN_VECTORS * PC_VECTOR_BYTES) - PC_VECTOR_BYTES; i <= last;
             i += PC_VECTOR_BYTES)
            sums += *(const byte_vec *)(mask + i);
        for (int lane = 0; lane < PC_VECTOR_BYTES; lane++)
            total += sums[lane];
    }
    for (; i < count; i++)
        total += mask[i];
    return total;
}

void pc_merge_selected(real *restrict dst, const real *restrict src, const uint8_t *restrict selected, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        dst[i] += select_value(selected[i], src[i], 0);
}

void pc_compute_magnitudes(real *magnitudes, const real *src, int64_t count, int64_t channel_count, ptrdiff_t stride) {
    for (int64_t i = 0; i < count; i += PC_LANES) {
        vec magnitude = vabs(vload(src + i));
        for (int64_t c = 1; c < channel_count; c++)
            magnitude = vmax_nan(magnitude, vabs(vload(src + c * stride + i)));
        vstore(magnitudes + i, magnitude);
    }
}

PC_INLINE vec keep_up_to(vec values, vec samples, real max) { return (vec)((ivec)values & (vabs(samples) <= max)); }

real pc_find_max_up_to(const real *samples, int64_t count, real max) {
    enum { UNROLL = 4 };
    vec maxima[UNROLL] = {0};
    int64_t i = 0;
    for (; i + UNROLL * PC_LANES <= count; i += UNROLL * PC_LANES)
        PC_UNROLLED (j, UNROLL) {
            const vec values = vload(samples + i + j * PC_LANES);
            maxima[j] = vmax(maxima[j], keep_up_to(vabs(values), values, max));
        }
    vec maximum = vmax(vmax(maxima[0], maxima[1]), vmax(maxima[2], maxima[3]));
    for (; i < count; i += PC_LANES) {
        const vec values = vload_partial(samples + i, pc_min(PC_LANES, count - i));
        maximum = vmax(maximum, keep_up_to(vabs(values), values, max));
    }
    PC_UNROLLED (bit, PC_LANE_BITS)
        maximum = vmax(maximum, vmerge_blocks(maximum, maximum, 1 << bit, 1));
    return maximum[0];
}

int64_t pc_find_large_value(const real *samples, int64_t count, real min) {
    enum { RUN_LENGTH = 16 * PC_LANES };
    for (int64_t first = 0; first < count; first += RUN_LENGTH) {
        const int64_t length = pc_min(RUN_LENGTH, count - first);
        // The first value mostly is large, or else none is.
        if (!(get_magnitude(samples[first]) > min) &&
            !(pc_find_max_up_to(samples + first, length, PC_MAX_FINITE) > min))
            continue;
        for (int64_t i = first; i < first + length; i++)
            if (get_magnitude(samples[i]) > min && isfinite(samples[i]))
                return i;
    }
    return count;
}

void pc_scale_up_to(real *values, const real *samples, int64_t count, real max, real factor) {
    for (int64_t i = 0; i < count; i += PC_LANES)
        vstore(values + i, factor * keep_up_to(vload(values + i), vload(samples + i), max));
}
