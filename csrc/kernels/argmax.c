#include "kernels/argmax.h"

#include "simd/vector.h"

enum { UNROLL = 4 };

// The taps of one output pixel.
typedef struct {
    const real *src;
    real_index index; // of the first tap
    real_index row_count, column_count;
    ptrdiff_t row_stride, column_stride;
    real_index index_row_step, index_column_step;
} window_taps;

// Ties keep the first tap and NaNs the last, as in PC_REDUCE_ARGMAX.
PC_INLINE void reduce_vectors(const window_taps *taps, real *dst, ptrdiff_t index_offset, int64_t channel,
                              int vector_count, int lanes) {
    vec maxima[UNROLL];
    ivec indices[UNROLL];
    PC_UNROLLED (v, vector_count) {
        maxima[v] = vsplat(-INFINITY);
        indices[v] = isplat(taps->index);
    }
    ivec row_index = isplat(taps->index);
    const real *row = taps->src + channel;
#pragma GCC unroll 1
    for (real_index i = 0; i < taps->row_count; i++, row += taps->row_stride, row_index += taps->index_row_step) {
        ivec index = row_index;
        const real *src = row;
#pragma GCC unroll 1
        for (real_index j = 0; j < taps->column_count;
             j++, src += taps->column_stride, index += taps->index_column_step)
            PC_UNROLLED (v, vector_count) {
                const vec value = vload_partial(src + v * PC_LANES, lanes);
                const ivec is_larger = (value > maxima[v]) | (value != value);
                maxima[v] = vselect(is_larger, value, maxima[v]);
                indices[v] = (ivec)vselect(is_larger, (vec)index, (vec)indices[v]);
            }
    }
    PC_UNROLLED (v, vector_count) {
        vstore(dst + channel + v * PC_LANES, maxima[v]);
        vstore(dst + channel + v * PC_LANES + index_offset, (vec)indices[v]);
    }
}

// A partial vector stores into the next pixel, which is computed later.
PC_INLINE void reduce_pixel(const window_taps *taps, real *dst, ptrdiff_t index_offset, int64_t channel_count) {
    int64_t channel = 0;
    for (; channel + UNROLL * PC_LANES <= channel_count; channel += UNROLL * PC_LANES)
        reduce_vectors(taps, dst, index_offset, channel, UNROLL, PC_LANES);
    if (channel + 2 * PC_LANES <= channel_count) {
        reduce_vectors(taps, dst, index_offset, channel, 2, PC_LANES);
        channel += 2 * PC_LANES;
    }
    for (; channel < channel_count; channel += PC_LANES)
        reduce_vectors(taps, dst, index_offset, channel, 1, pc_min(PC_LANES, channel_count - channel));
}

void pc_run_argmax(const pc_argmax *original) {
    const pc_argmax argmax = *original; // copies that no store can alias
    const pc_window_table rows = *argmax.rows;
    const pc_window_table columns = *argmax.columns;
    const ptrdiff_t *strides = argmax.src.strides;
    window_taps taps = {
        .row_stride = rows.step * strides[PC_H],
        .column_stride = columns.step * strides[PC_W],
        .index_row_step = rows.step * argmax.index_row_stride,
        .index_column_step = columns.step,
    };
    real *dst = argmax.dst;
    for (int64_t image = 0; image < argmax.image_count; image++)
        for (int64_t i = 0; i < rows.window_count; i++) {
            const real *row = argmax.src.data + image * strides[PC_N] + rows.first[i] * strides[PC_H];
            const real_index row_index = argmax.index_origin + rows.first[i] * argmax.index_row_stride;
            taps.row_count = rows.count[i];
            for (int64_t j = 0; j < columns.window_count; j++, dst += argmax.channel_count) {
                taps.src = row + columns.first[j] * strides[PC_W];
                taps.index = row_index + columns.first[j];
                taps.column_count = columns.count[j];
                reduce_pixel(&taps, dst, argmax.index_offset, argmax.channel_count);
            }
        }
}
