#include "kernels/interpolate.h"

#include "simd/vector.h"

typedef enum { NEAREST, LINEAR, GENERAL } tap_kind;

// The taps of one output. The first two are kept in registers.
typedef struct {
    const real *first, *second;
    vec first_weight, second_weight;
    const int64_t *indices;
    const real *weights;
} output_taps;

// The result at `offset` in the slice. If `is_scalar`, every lane has the same.
PC_INLINE vec sum_taps(const pc_interpolation *job, const output_taps *taps, ptrdiff_t offset, tap_kind kind,
                       bool is_scalar) {
#define LOAD(tap) (is_scalar ? vsplat((tap)[offset]) : vload((tap) + offset))
    if (kind == NEAREST)
        return LOAD(taps->first);
    vec sum = LOAD(taps->first) * taps->first_weight;
    if (kind == LINEAR)
        return vfma(LOAD(taps->second), taps->second_weight, sum);
    for (int64_t t = 1; t < job->tap_count; t++) {
        const real *tap = taps->first + (taps->indices[t] - taps->indices[0]) * job->outputs.src_stride;
        sum = vfma(LOAD(tap), vsplat(taps->weights[t]), sum);
    }
    return sum;
#undef LOAD
}

// The last vector overlaps the one before, since partial stores are slow.
PC_INLINE void interpolate_run(real *dst, const pc_interpolation *job, const output_taps *taps, ptrdiff_t offset,
                               tap_kind kind) {
    const int64_t last = job->inner.count - PC_LANES;
    int64_t i = 0;
    for (; kind != GENERAL && i < last - 3 * PC_LANES; i += 4 * PC_LANES)
        PC_UNROLLED (j, 4)
            vstore(dst + i + j * PC_LANES, sum_taps(job, taps, offset + i + j * PC_LANES, kind, false));
#pragma GCC unroll 1
    for (; i < last; i += PC_LANES)
        vstore(dst + i, sum_taps(job, taps, offset + i, kind, false));
    vstore(dst + last, sum_taps(job, taps, offset + last, kind, false));
}

PC_INLINE void interpolate_outputs(real *dst, const real *src, const pc_interpolation *interpolation, tap_kind kind) {
    const pc_interpolation job = *interpolation;
    const bool has_vectors = job.inner.count >= PC_LANES && job.inner.dst_stride == 1 && job.inner.src_stride == 1;
    for (int64_t output = 0; output < job.outputs.count; output++) {
        output_taps taps = {.indices = job.indices + output * job.tap_count};
        taps.first = src + (taps.indices[0] - job.first_index) * job.outputs.src_stride;
        if (kind != NEAREST) {
            taps.weights = job.weights + output * job.tap_count;
            taps.first_weight = vsplat(taps.weights[0]);
        }
        if (kind == LINEAR) {
            taps.second = src + (taps.indices[1] - job.first_index) * job.outputs.src_stride;
            taps.second_weight = vsplat(taps.weights[1]);
        }
        for (int64_t j = 0; j < job.outer.count; j++) {
            real *run = dst + output * job.outputs.dst_stride + j * job.outer.dst_stride;
            const ptrdiff_t offset = j * job.outer.src_stride;
            if (has_vectors) {
                interpolate_run(run, &job, &taps, offset, kind);
                continue;
            }
            for (int64_t i = 0; i < job.inner.count; i++)
                run[i * job.inner.dst_stride] = sum_taps(&job, &taps, offset + i * job.inner.src_stride, kind, true)[0];
        }
    }
}

void pc_interpolate(real *dst, const real *src, const pc_interpolation *interpolation) {
    if (!interpolation->weights)
        interpolate_outputs(dst, src, interpolation, NEAREST);
    else if (interpolation->tap_count == 2)
        interpolate_outputs(dst, src, interpolation, LINEAR);
    else
        interpolate_outputs(dst, src, interpolation, GENERAL);
}
