#include "kernels/gemv.h"

#include "simd/vector.h"

enum { MAX_MR = 9 }; // the taps of a 3x3 kernel
enum { RUN_LENGTH = 8 * PC_LANES };
enum { ROW_GROUP = 4 }; // of pc_add_weighted_rows(): few enough for the hardware to prefetch each

// PC_LANES rows share one horizontal reduction, whose order is the same for each of them.
PC_INLINE void add_horizontal_sums(real *dst, ptrdiff_t stride, const vec *sums, int count) {
    PC_UNROLLED (group, (count + PC_LANES - 1) / PC_LANES) {
        const int first = group * PC_LANES;
        const int lanes = pc_min(PC_LANES, count - first);
        vec rows[PC_LANES];
        PC_UNROLLED (i, PC_LANES)
            rows[i] = sums[first + i % lanes];
        const vec totals = vreduce_rows(rows, true);
        if (lanes == PC_LANES && stride == 1)
            vstore(dst + first, vload(dst + first) + totals);
        else
            PC_UNROLLED (i, lanes)
                dst[(first + i) * stride] += totals[i];
    }
}

PC_INLINE void run_microkernel(const pc_gemv *gemv, int64_t first_row, int mr) {
    const real *a[MAX_MR];
    vec sums[MAX_MR];
    PC_UNROLLED (i, mr) {
        a[i] = gemv->a + gemv->row_offsets[first_row + i];
        sums[i] = vsplat(0);
    }
    const ptrdiff_t a_stride = gemv->a_stride;
    const ptrdiff_t b_stride = gemv->b_stride;
    const int last_lanes = gemv->per_channel ? PC_LANES : gemv->lanes;
    for (const pc_offset_pair *segment = gemv->segments; segment < gemv->segments + gemv->segment_count; segment++) {
        ptrdiff_t a_offset = segment->a;
        const real *b = gemv->b + segment->b;
        for (int64_t remaining = gemv->vector_count - 1; remaining; remaining--) {
            const vec b_value = vload(b);
            PC_UNROLLED (i, mr)
                sums[i] = vfma(vload(a[i] + a_offset), b_value, sums[i]);
            a_offset += a_stride;
            b += b_stride;
        }
        const vec b_value = vload_partial(b, last_lanes);
        PC_UNROLLED (i, mr)
            sums[i] = vfma(vload_partial(a[i] + a_offset, last_lanes), b_value, sums[i]);
    }
    real *dst = gemv->sums + first_row * gemv->sum_stride;
    if (!gemv->per_channel) {
        add_horizontal_sums(dst, gemv->sum_stride, sums, mr);
        return;
    }
    PC_UNROLLED (i, mr) {
        real *sum = dst + i * gemv->sum_stride;
        vstore_partial(sum, vload_partial(sum, gemv->lanes) + sums[i], gemv->lanes);
    }
}

void pc_run_gemv(const pc_gemv *gemv) {
    PC_ASSERT(gemv->vector_count >= 1 && gemv->lanes >= 1 && gemv->lanes <= PC_LANES);
    const int max_mr = gemv->row_count % PC_GEMV_ROWS ? pc_split_evenly(gemv->row_count, MAX_MR) : PC_GEMV_ROWS;
    for (int64_t row = 0; row < gemv->row_count; row += max_mr) {
        const int mr = pc_min(max_mr, gemv->row_count - row);
        PC_UNROLLED (i, MAX_MR)
            if (mr == i + 1)
                run_microkernel(gemv, row, i + 1);
    }
}

PC_INLINE void add_weighted_vectors(real *sums, const real *rows, ptrdiff_t row_stride, const vec *weights,
                                    int row_count, int lanes) {
    vec sum = vload_partial(rows, lanes) * weights[0];
    PC_UNROLLED (j, row_count - 1)
        sum = vfma(vload_partial(rows + (j + 1) * row_stride, lanes), weights[j + 1], sum);
    vstore(sums, vload(sums) + sum);
}

// The sums take turns on short runs, so that the rows stream from memory at an even rate.
PC_INLINE void add_row_group(const pc_weighted_rows *product, int64_t first_row, int row_count) {
    const real *rows = product->rows + first_row * product->row_stride;
    const ptrdiff_t row_stride = product->row_stride;
    for (int64_t start = 0; start < product->length; start += RUN_LENGTH)
        for (int64_t i = 0; i < product->sum_count; i++) {
            real *sums = product->sums + i * product->sum_stride;
            vec weights[ROW_GROUP];
            PC_UNROLLED (j, row_count)
                weights[j] = vsplat(product->weights[i * product->weight_stride + first_row + j]);
            const int64_t end = pc_min(start + RUN_LENGTH, product->length);
            int64_t p = start;
            for (; p + PC_LANES <= end; p += PC_LANES)
                add_weighted_vectors(sums + p, rows + p, row_stride, weights, row_count, PC_LANES);
            if (p < end)
                add_weighted_vectors(sums + p, rows + p, row_stride, weights, row_count, end - p);
        }
}

void pc_add_weighted_rows(const pc_weighted_rows *product) {
    int64_t row = 0;
    for (; row + ROW_GROUP <= product->row_count; row += ROW_GROUP)
        add_row_group(product, row, ROW_GROUP);
    for (; row < product->row_count; row++)
        add_row_group(product, row, 1);
}
