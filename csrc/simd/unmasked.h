// Partial loads and stores for instruction sets without masks. See vector.h.

__attribute__((noinline, unused)) static vec load_lanes(const real *src, int count) {
    vec value = {0};
    PC_UNROLLED (i, PC_LANES - 1)
        if (i < count)
            value[i] = src[i];
    return value;
}

__attribute__((noinline, unused)) static void store_lanes(real *dst, vec value, int count) {
    PC_UNROLLED (i, PC_LANES - 1)
        if (i < count)
            dst[i] = value[i];
}

__attribute__((noinline, unused)) static vec vload_masked(const real *src, ivec mask) {
    vec value = {0};
    PC_UNROLLED (i, PC_LANES)
        if (mask[i])
            value[i] = src[i];
    return value;
}

PC_INLINE vec vload_partial(const real *src, int count) {
    return __builtin_expect(count == PC_LANES, 1) ? vload(src) : load_lanes(src, count);
}

PC_INLINE void vstore_partial(real *dst, vec value, int count) {
    if (__builtin_expect(count == PC_LANES, 1))
        vstore(dst, value);
    else
        store_lanes(dst, value, count);
}
