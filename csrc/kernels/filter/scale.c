// Scales rows, before a filter's passes and after them.
#include "kernels/filter/kernels.h"

#if PC_HAS_ARITHMETIC
PC_INLINE void scale_vector(real *dst, const char *src, int64_t x, vec factor) {
#if PC_IS_FIXED_POINT
    vstore(dst + x, vload_bytes(src + x) * factor);
#else
    vstore(dst + x, vload((const real *)src + x) * factor);
#endif
}

void pc_scale_rows(double factor, const pc_row_batch *batch) {
    const int64_t last = batch->length - PC_LANES;
    const vec factors = vsplat(factor);
    for (int64_t row = 0; row < batch->row_count; row++) {
        real *dst = (real *)batch->dst[row];
        const char *src = batch->src[row];
#pragma GCC unroll 4
        for (int64_t x = 0; x < last; x += PC_LANES)
            scale_vector(dst, src, x, factors);
        scale_vector(dst, src, last, factors);
    }
}
#endif

#if PC_IS_FIXED_POINT
void pc_shift_rows(int shift, const pc_row_batch *batch) {
    const int64_t length = batch->length;
    for (int64_t row = 0; row < batch->row_count; row++) {
        real *dst = (real *)batch->dst[row];
        const real *src = (const real *)batch->src[row];
        PC_FOR_TILES (x, length, PC_LANES)
            vstore(dst + x, (vec)((unsigned_vec)vload(src + x) >> shift));
    }
}
#endif

#if PC_IS_FLOAT
void pc_divide_rows(const double *row_divisors, const void *column_divisors, const pc_row_batch *batch) {
    const int64_t length = batch->length;
    for (int64_t row = 0; row < batch->row_count; row++) {
        real *dst = (real *)batch->dst[row];
        const real *src = (const real *)batch->src[row];
        const vec row_divisor = vsplat(row_divisors[row]);
        PC_FOR_TILES (x, length, PC_LANES)
            vstore(dst + x, vload(src + x) / (row_divisor * vload((const real *)column_divisors + x)));
    }
}
#endif
