#include "kernels/elementwise.h"

#include "simd/vector.h"

PC_INLINE vec raise_to_integer(vec base, int power) {
    vec result = base;
    while (--power)
        result *= base;
    return result;
}

PC_INLINE vec raise_to_real(vec base, real power) {
    PC_UNROLLED (i, PC_LANES)
        base[i] = PC_BITS == 32 ? powf(base[i], power) : pow(base[i], power);
    return base;
}

bool pc_raise_to_power(real *values, int64_t count, double power) {
    const int integer_power = power <= 16 && power == (int)power ? power : 0;
    // pc_take_norm_roots() trusts a sum of powers that lie within these bounds.
    const vec min_power = vsplat(PC_BITS == 32 ? 0x1p-89 : 0x1p-949);
    const vec max_power = vsplat(PC_BITS == 32 ? 0x1p96 : 0x1p960);
    ivec out_of_range = {0};
    for (int64_t i = 0; i < count; i += PC_LANES) {
        const int lanes = pc_min(PC_LANES, count - i);
        const vec base = vabs(vload_partial(values + i, lanes));
        const vec raised = integer_power  ? raise_to_integer(base, integer_power)
                           : power == 0.5 ? vsqrt(base)
                                          : raise_to_real(base, power);
        out_of_range |= ((raised < min_power) & (base > 0)) | (raised > max_power);
        vstore_partial(values + i, raised, lanes);
    }
    return vsum(vselect(out_of_range, vsplat(1), vsplat(0))) == 0;
}

void pc_scale(real *values, int64_t count, real factor) {
    for (int64_t i = 0; i < count; i++)
        values[i] *= factor;
}

void pc_add_constant(real *values, int64_t count, real constant) {
    for (int64_t i = 0; i < count; i++)
        values[i] += constant;
}

PC_INLINE vec round_to_nearest(vec value) {
    const real rounding_bias = PC_BITS == 32 ? 0x1.8p23 : 0x1.8p52;
    const vec adjacent = value + rounding_bias - rounding_bias; // the nearest only in the default mode
    const vec error = value - adjacent;
    return adjacent + vselect(error > (real)0.5, vsplat(1), vselect(error < (real)-0.5, vsplat(-1), vsplat(0)));
}

void pc_round(real *values, int64_t count) {
    const int64_t tail = count - count % PC_LANES;
    for (int64_t i = 0; i < tail; i += PC_LANES)
        vstore(values + i, round_to_nearest(vload(values + i)));
    if (tail < count)
        vstore_partial(values + tail, round_to_nearest(vload_partial(values + tail, count - tail)), count - tail);
}

PC_INLINE void add_vectors(real *dst, const real *src, int64_t count) {
    for (int64_t i = 0; i < count; i += PC_LANES)
        vstore(dst + i, vload(dst + i) + vload(src + i));
}

void pc_add(real *dst, const real *src, int64_t count) {
    PC_ASSERT(count >= 1);
    if (count < PC_LANES) {
        for (int64_t i = 0; i < count; i++)
            dst[i] += src[i];
        return;
    }
    // The last vector overlaps the one before, since partial stores are slow.
    const int64_t last = count - PC_LANES;
    const vec last_sum = vload(dst + last) + vload(src + last);
    add_vectors(dst, src, last);
    vstore(dst + last, last_sum);
}

void pc_add_scaled(real *restrict dst, const real *restrict src, real factor, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        dst[i] += factor * src[i];
}

void pc_add_rows(real *dst, const real *src, const pc_offset_pair *rows, int64_t row_count, int64_t count) {
    PC_ASSERT(count >= 1);
    const int64_t last = (count - 1) / PC_LANES * PC_LANES;
    const ivec last_mask = ilanes() < isplat(count - last);
    for (const pc_offset_pair *row = rows; row < rows + row_count; row++) {
        real *sums = dst + row->a;
        const real *terms = src + row->b;
        add_vectors(sums, terms, last);
        vstore(sums + last, vload(sums + last) + vload_masked(terms + last, last_mask));
    }
}

void pc_add_scaled_rows(real *dst, const real *const *rows, const real *factors, int step, int64_t count) {
    PC_ASSERT(count % PC_LANES == 0);
    const real *src[PC_AXPY_ROWS];
    vec scales[PC_AXPY_ROWS];
    PC_UNROLLED (r, PC_AXPY_ROWS) {
        src[r] = rows[r * step];
        scales[r] = vsplat(factors[r * step]);
    }
    for (int64_t i = 0; i < count; i += PC_LANES) {
        vec sum = vload(dst + i);
        PC_UNROLLED (r, PC_AXPY_ROWS)
            sum = vfma(scales[r], vload(src[r] + i), sum);
        vstore(dst + i, sum);
    }
}
