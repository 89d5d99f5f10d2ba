#include "ops/ordered_sum/tile.h"

typedef int32_t int32_vec __attribute__((vector_size(PC_VECTOR_BYTES / 2)));

// `sign` is that of a pair's second tap, or 0 for single taps.
PC_INLINE void add_terms(vec *sums, const double *input, const pc_sum_term *terms, int64_t count, int sign) {
    for (const pc_sum_term *term = terms; term < terms + count; term++) {
        const vec weight = vsplat(term->weight);
        const double *first = input + term->first;
        const double *second = input + term->second;
        PC_OPAQUE(first);
        PC_OPAQUE(second);
        PC_UNROLLED (i, PC_SUM_TILE_VECTORS) {
            vec value = vload(first + i * PC_LANES);
            if (sign)
                value = sign > 0 ? value + vload(second + i * PC_LANES) : value - vload(second + i * PC_LANES);
            sums[i] += value * weight;
        }
    }
}

// The conversions give what SciPy's casts give on x86-64, where C leaves them undefined: a value passes through a
// signed type that covers the range of the result, and becomes that type's minimum if it is NaN or out of range.
PC_INLINE int32_vec truncate_to_int32(vec value) {
    return __builtin_convertvector(vselect(vabs(value) < 0x1p31, value, vsplat(-0x1p31)), int32_vec);
}

PC_INLINE uint64_t truncate_to_64_bits(double value, bool is_unsigned) {
    if (is_unsigned && value >= 0x1p63)
        return value < 0x1p64 ? (uint64_t)value : 0;
    return fabs(value) < 0x1p63 ? (int64_t)value : INT64_MIN;
}

// A local array cannot alias `results`, so the compiler vectorizes the loop.
#define STORE_EACH(type, expression)                                                                                   \
    do {                                                                                                               \
        type converted[PC_SUM_TILE_SIZE];                                                                              \
        for (int i = 0; i < PC_SUM_TILE_SIZE; i++)                                                                     \
            converted[i] = expression;                                                                                 \
        memcpy(results, converted, sizeof converted);                                                                  \
    } while (0)

PC_INLINE void store_through_int32(const vec *sums, int item_size, void *results) {
    int32_t values[PC_SUM_TILE_SIZE];
    PC_UNROLLED (i, PC_SUM_TILE_VECTORS) {
        const int32_vec truncated = truncate_to_int32(sums[i]);
        memcpy(values + i * PC_LANES, &truncated, sizeof truncated);
    }
    if (item_size == 1)
        STORE_EACH(uint8_t, values[i]);
    else if (item_size == 2)
        STORE_EACH(uint16_t, values[i]);
    else
        memcpy(results, values, sizeof values);
}

PC_INLINE bool fits_int32(const vec *sums) {
    vec magnitudes = vsplat(0);
    PC_UNROLLED (i, PC_SUM_TILE_VECTORS)
        magnitudes += vabs(sums[i]);
    return vsum(magnitudes) < 0x1p31;
}

PC_INLINE void store_sums(const vec *sums, pyconv_type type, void *results) {
    if (type == PYCONV_INT32 || pc_get_item_size(type) <= 2) {
        store_through_int32(sums, pc_get_item_size(type), results);
        return;
    }
    // Most instruction sets convert vectors only to 32-bit integers.
    if ((type == PYCONV_INT64 || type == PYCONV_UINT64) && fits_int32(sums)) {
        PC_UNROLLED (i, PC_SUM_TILE_VECTORS)
            vstore((int64_t *)results + i * PC_LANES,
                   (vec) __builtin_convertvector(__builtin_convertvector(sums[i], int32_vec), ivec));
        return;
    }
    double values[PC_SUM_TILE_SIZE];
    double *destination = type == PYCONV_FLOAT64 ? results : values;
    PC_UNROLLED (i, PC_SUM_TILE_VECTORS)
        vstore(destination + i * PC_LANES, sums[i]);
    if (type == PYCONV_FLOAT32)
        STORE_EACH(float, values[i]);
    else if (type == PYCONV_UINT32)
        STORE_EACH(uint32_t, truncate_to_64_bits(values[i], false));
    else if (type != PYCONV_FLOAT64)
        STORE_EACH(uint64_t, truncate_to_64_bits(values[i], type == PYCONV_UINT64));
}

void pc_sum_tile(const pc_term_list *list, const double *input, pyconv_type type, void *results) {
    vec sums[PC_SUM_TILE_VECTORS] = {0};
    for (const pc_sum_term *term = list->terms; term < list->terms + list->unweighted_count; term++) {
        const double *values = input + term->first;
        PC_OPAQUE(values);
        PC_UNROLLED (i, PC_SUM_TILE_VECTORS)
            sums[i] += vload(values + i * PC_LANES);
    }
    const pc_sum_term *pairs = list->terms + list->single_count;
    add_terms(sums, input, list->terms, list->single_count, 0);
    if (list->pair_sign > 0)
        add_terms(sums, input, pairs, list->pair_count, 1);
    else
        add_terms(sums, input, pairs, list->pair_count, -1);
    if (list->divisor != 1) {
        PC_UNROLLED (i, PC_SUM_TILE_VECTORS)
            sums[i] /= list->divisor;
    }
    store_sums(sums, type, results);
}
