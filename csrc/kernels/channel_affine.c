#include "kernels/channel_affine.h"

#include "simd/vector.h"

// A new output is seldom in cache, and stores alone would fetch too few of its lines at a time.
enum { PREFETCH_BYTES = 2048 };

typedef struct {
    vec center, scale, shift, addend_scale;
} coefficients;

PC_INLINE vec load_coefficient(const real *values, int lanes, bool is_shared) {
    return is_shared ? vsplat(*values) : vload_partial(values, lanes);
}

PC_INLINE coefficients load_coefficients(const pc_channel_affine *affine, int64_t index, int lanes, bool is_shared,
                                         bool has_addend) {
    return (coefficients){
        .center = load_coefficient(affine->centers + index, lanes, is_shared),
        .scale = load_coefficient(affine->scales + index, lanes, is_shared),
        .shift = load_coefficient(affine->shifts + index, lanes, is_shared),
        .addend_scale = has_addend ? load_coefficient(affine->addend_scales + index, lanes, is_shared) : vsplat(0),
    };
}

PC_INLINE void store_vector(const pc_channel_affine *affine, int64_t offset, int lanes, coefficients values,
                            bool has_addend) {
    vec result = vfma(vload_partial(affine->x + offset, lanes) - values.center, values.scale, values.shift);
    if (has_addend)
        result = vfma(vload_partial(affine->addend + offset, lanes), values.addend_scale, result);
    __builtin_prefetch((const void *)((uintptr_t)(affine->out + offset) + PREFETCH_BYTES), 1);
    vstore_partial(affine->out + offset, result, lanes);
}

// The values of a row share the coefficient `index`, or else take consecutive ones from there on. Partial stores are
// slow, so the last vector overlaps the one before.
PC_INLINE void compute_row(const pc_channel_affine *affine, int64_t offset, int64_t length, int64_t index,
                           bool is_shared, bool has_addend) {
    if (length < PC_LANES) {
        store_vector(affine, offset, length, load_coefficients(affine, index, length, is_shared, has_addend),
                     has_addend);
        return;
    }
    const coefficients first = load_coefficients(affine, index, PC_LANES, is_shared, has_addend);
    const int64_t last = length - PC_LANES;
#pragma GCC unroll 2
    for (int64_t i = 0; i < last; i += PC_LANES)
        store_vector(affine, offset + i, PC_LANES,
                     is_shared ? first : load_coefficients(affine, index + i, PC_LANES, false, has_addend), has_addend);
    store_vector(affine, offset + last, PC_LANES,
                 is_shared ? first : load_coefficients(affine, index + last, PC_LANES, false, has_addend), has_addend);
}

PC_INLINE void compute_rows(const pc_channel_affine *affine, int64_t begin, int64_t end, bool is_shared,
                            bool has_addend) {
    const int64_t row_length = is_shared ? affine->run_length : affine->coefficient_count;
    int64_t index = begin / affine->run_length % affine->coefficient_count;
    int64_t row_end = begin - begin % row_length + row_length;
    for (int64_t offset = begin; offset < end; offset = row_end, row_end += row_length) {
        compute_row(affine, offset, pc_min(row_end, end) - offset, index, is_shared, has_addend);
        index = is_shared && index + 1 < affine->coefficient_count ? index + 1 : 0;
    }
}

void pc_apply_channel_affine(const pc_channel_affine *argument, int64_t begin, int64_t end) {
    const pc_channel_affine affine = *argument; // which no store can alias
    if (affine.run_length > 1 && affine.addend)
        compute_rows(&affine, begin, end, true, true);
    else if (affine.run_length > 1)
        compute_rows(&affine, begin, end, true, false);
    else if (affine.addend)
        compute_rows(&affine, begin, end, false, true);
    else
        compute_rows(&affine, begin, end, false, false);
}
