// Squared norms of pixels, and the search for windows whose norms are all far below their tile's maximum.
#include "kernels/dynamic_range.h"

#include "kernels/view.h"
#include "simd/vector.h"

enum { MAX_DEINTERLEAVED_CHANNELS = PC_LANES / 2, CHUNK_PIXELS = 256 };

// Lane i is the sum of squares of pixel i, for `count` pixels of body + tail values. `body` is a multiple of PC_LANES,
// and tail <= PC_LANES.
PC_INLINE vec sum_pixel_squares(const real *src, ptrdiff_t pixel_stride, int count, int64_t body, int tail) {
    const real *pixels[PC_LANES];
    vec sums[PC_LANES];
    PC_UNROLLED (i, PC_LANES) {
        pixels[i] = src + pc_min(i, count - 1) * pixel_stride;
        const vec last = vload_partial(pixels[i] + body, tail);
        sums[i] = last * last;
    }
    for (int64_t c = 0; c < body; c += PC_LANES)
        PC_UNROLLED (i, PC_LANES) {
            const vec value = vload(pixels[i] + c);
            sums[i] = vfma(value, value, sums[i]);
        }
    return vreduce_rows(sums, true);
}

void pc_compute_squared_norms(real *dst, const real *src, int64_t pixel_count, int64_t channel_count,
                              ptrdiff_t pixel_stride, ptrdiff_t channel_stride) {
    // Few interleaved channels would leave most lanes unused, so deinterleave them first.
    if (channel_count <= MAX_DEINTERLEAVED_CHANNELS && pixel_stride == channel_count && channel_count > 1) {
        _Alignas(PC_CACHE_LINE) real planes[MAX_DEINTERLEAVED_CHANNELS][CHUNK_PIXELS];
        for (int64_t first = 0; first < pixel_count; first += CHUNK_PIXELS) {
            const int64_t count = pc_min(CHUNK_PIXELS, pixel_count - first);
            const pc_view planar = {.data = planes[0], .strides = {[PC_C] = CHUNK_PIXELS, [PC_W] = 1}};
            const pc_view interleaved = {.data = (real *)src + first * pixel_stride,
                                         .strides = {[PC_C] = channel_stride, [PC_W] = pixel_stride}};
            pc_copy(&planar, &interleaved, (int64_t[]){1, channel_count, 1, 1, count});
            pc_compute_squared_norms(dst + first, planes[0], count, channel_count, 1, CHUNK_PIXELS);
        }
        return;
    }
    const bool is_planar = pixel_stride == 1 && (channel_stride != 1 || channel_count == 1);
    const int64_t body = (channel_count - 1) / PC_LANES * PC_LANES;
    for (int64_t first = 0; first < pixel_count; first += PC_LANES) {
        vec sums = vsplat(0);
        if (is_planar) {
            for (int64_t c = 0; c < channel_count; c++) {
                const vec value = vload(src + c * channel_stride + first);
                sums = vfma(value, value, sums);
            }
        } else if (first + PC_LANES <= pixel_count) {
            sums = sum_pixel_squares(src + first * pixel_stride, pixel_stride, PC_LANES, body, channel_count - body);
        } else {
            sums = sum_pixel_squares(src + first * pixel_stride, pixel_stride, pixel_count - first, body,
                                     channel_count - body);
        }
        vstore(dst + first, vselect(ilanes() < (real_index)pc_min(pixel_count - first, PC_LANES), sums, vsplat(0)));
    }
}

// Whether `width` adjacent columns all have run_lengths[x] >= height. Scans each candidate backward, so that one
// mismatch skips all candidates that contain it.
PC_INLINE bool has_window_below_threshold(const real_index *run_lengths, int64_t column_count, real_index height,
                                          int64_t width) {
    for (int64_t first = 0; first + width <= column_count;) {
        int64_t x = first + width - 1;
        while (x >= first && run_lengths[x] >= height)
            x--;
        if (x < first)
            return true;
        first = x + 1;
    }
    return false;
}

PC_INLINE vec load_strided(const real *row, int64_t x, int64_t width, ptrdiff_t stride) {
    const int lanes = pc_min(PC_LANES, width - x);
    if (stride == 1)
        return vload_partial(row + x, lanes);
    real values[PC_LANES] = {0};
    for (int i = 0; i < lanes; i++)
        values[i] = row[(x + i) * stride];
    return vload(values);
}

// Each window contains one of every `kernel[0]` rows. Returns whether any such row has a window's width below
// `threshold`, which is seldom so.
PC_INLINE bool has_suspect_row(const pc_magnitude_tile *tile, vec threshold, real_index *is_below, ptrdiff_t stride) {
    const int64_t width = tile->used_size[1];
    for (int64_t y = tile->kernel[0] - 1; y < tile->used_size[0]; y += tile->kernel[0]) {
        for (int64_t x = 0; x < width; x += PC_LANES)
            vstore(is_below + x,
                   (vec) - (load_strided(tile->magnitudes + y * tile->strides[0], x, width, stride) < threshold));
        if (has_window_below_threshold(is_below, width, 1, tile->kernel[1]))
            return true;
    }
    return false;
}

PC_INLINE real check_tile(const pc_magnitude_tile *tile, real max_ratio, real_index *run_lengths, ptrdiff_t stride) {
    vec lane_max = vsplat(0);
    vec non_finite = vsplat(0); // the sum of value * 0, which is NaN after any infinity or NaN
    for (int64_t y = 0; y < tile->transformed_size[0]; y++) {
        vec row_max = vsplat(0);
        vec row_non_finite = vsplat(0);
        const real *row = tile->magnitudes + y * tile->strides[0];
        const int64_t width = tile->transformed_size[1];
        int64_t x = 0;
        // Unmasked, and in pairs, which halves the dependency chains.
        for (; stride == 1 && x + 2 * PC_LANES <= width; x += 2 * PC_LANES) {
            const vec values = vmax_nan(vload(row + x), vload(row + x + PC_LANES));
            row_max = vmax(row_max, values);
            row_non_finite += values * 0;
        }
        for (; x < width; x += PC_LANES) {
            const vec values = load_strided(row, x, width, stride);
            row_max = vmax(row_max, values);
            row_non_finite += values * 0;
        }
        lane_max = vmax(lane_max, row_max);
        non_finite += row_non_finite;
    }
    if (vsum(non_finite) != 0)
        return -1;
    real max_magnitude = 0;
    PC_UNROLLED (i, PC_LANES)
        max_magnitude = lane_max[i] > max_magnitude ? lane_max[i] : max_magnitude;

    const vec threshold = vsplat(max_magnitude / max_ratio);
    if (!has_suspect_row(tile, threshold, run_lengths, stride))
        return max_magnitude;

    // run_lengths[x] counts the consecutive rows, up to row y, in which column x is below the threshold.
    const real_index height = tile->kernel[0];
    const int64_t width = tile->used_size[1];
    for (int64_t y = 0; y < tile->used_size[0]; y++) {
        vec long_run_count = vsplat(0);
        for (int64_t x = 0; x < width; x += PC_LANES) {
            const ivec below = load_strided(tile->magnitudes + y * tile->strides[0], x, width, stride) < threshold;
            const ivec run_length =
                (y ? (ivec)vload(run_lengths + x) + 1 : isplat(1)) & below & (ilanes() < (real_index)(width - x));
            vstore(run_lengths + x, (vec)run_length);
            long_run_count += vselect(run_length >= height, vsplat(1), vsplat(0));
        }
        if (y + 1 >= height && vsum(long_run_count) >= tile->kernel[1] &&
            has_window_below_threshold(run_lengths, width, height, tile->kernel[1]))
            return -1;
    }
    return max_magnitude;
}

real pc_check_dynamic_range(const pc_magnitude_tile *tile, real max_ratio, real_index *run_lengths) {
    return tile->strides[1] == 1 ? check_tile(tile, max_ratio, run_lengths, 1)
                                 : check_tile(tile, max_ratio, run_lengths, tile->strides[1]);
}
