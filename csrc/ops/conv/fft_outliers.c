// What a split tile computes directly, because that is cheaper than a transform: a few samples far above the rest, such
// as stars or clicks, and a few outputs whose samples are far below it.
#include "kernels/elementwise.h"
#include "kernels/gemv.h"
#include "kernels/window_mask.h"
#include "ops/conv/fft_split.h"
#include "runtime/scratch.h"
#include "runtime/trace.h"

enum { MAX_DIRECT_PIXELS = 1024, SEGMENT_COUNT = 128 };

// Samples up to this ratio above the background still share one level with it.
static const real BACKGROUND_RATIO = PC_FFT_MAX_RATIO / 4;

typedef struct {
    const real *samples;
    int64_t span, segment_size;
    real segment_maxima[SEGMENT_COUNT]; // of the finite magnitudes
    int64_t max_count, count;
    int64_t pixels[MAX_DIRECT_PIXELS];
} outlier_search;

// How many pixels may each take a pass over the kernel, for the cost of one transform.
static int64_t count_max_direct_pixels(const pc_fft_tile *tile) {
    const int64_t *shape = tile->conv->weight.shape;
    const double transform_cycles = pc_tuning.fft_pixel_cycles * (shape[PC_C] + shape[PC_N]) * tile->length;
    const double pixel_cycles = pc_tuning.stream_vector_cycles * shape[PC_C] * shape[PC_N] *
                                pc_count_kernel_rows(tile->conv) * (pc_count_vectors(shape[PC_W]) + 2);
    return fmin(MAX_DIRECT_PIXELS, transform_cycles / pixel_cycles);
}

// Lists the finite pixels above `threshold`. Returns false if there are too many.
static bool list_outliers(outlier_search *search, real threshold) {
    search->count = 0;
    for (int64_t first = 0; first < search->span; first += search->segment_size) {
        if (search->segment_maxima[first / search->segment_size] <= threshold)
            continue;
        const int64_t end = pc_min(first + search->segment_size, search->span);
        for (int64_t i = first; (i += pc_find_large_value(search->samples + i, end - i, threshold)) < end; i++) {
            if (search->count == search->max_count)
                return false;
            search->pixels[search->count++] = i;
        }
    }
    return true;
}

// Returns the threshold above which the pixels are listed, or infinity if the tile has no such few.
static real find_outliers(outlier_search *search) {
    real background = INFINITY; // the lowest maximum of a segment that is not all zeros
    for (int64_t first = 0; first < search->span; first += search->segment_size) {
        const real maximum = pc_find_max_up_to(search->samples + first,
                                               pc_min(search->segment_size, search->span - first), PC_MAX_FINITE);
        search->segment_maxima[first / search->segment_size] = maximum;
        if (maximum && maximum < background)
            background = maximum;
    }
    if (list_outliers(search, 0))
        return 0;
    return list_outliers(search, BACKGROUND_RATIO * background) ? BACKGROUND_RATIO * background : INFINITY;
}

pyconv_status pc_scatter_outliers(pc_fft_split *split, const pc_fft_tile *tile) {
    outlier_search search;
    search.samples = tile->samples;
    search.span = tile->input_span;
    search.segment_size = pc_round_to_vectors(pc_ceil_div(search.span, SEGMENT_COUNT));
    search.max_count = count_max_direct_pixels(tile);
    const real threshold = find_outliers(&search);
    if (isinf(threshold) || !search.count)
        return PYCONV_OK;

    pc_trace("fft.scattered_outliers");
    const pc_conv *conv = tile->conv;
    const ptrdiff_t plane_stride = tile->planes.strides[PC_C];
    PC_SCOPED void *taps = pc_acquire_scratch(pc_count_taps(conv->windows) * sizeof(real));
    if (!taps)
        return PYCONV_NO_MEMORY;
    for (int64_t input = 0; input < pc_count_group_inputs(conv); input++) {
        real *plane = tile->planes.data + input * plane_stride;
        for (int64_t output = 0; output < pc_count_group_outputs(conv); output++) {
            real *results = split->results + output * plane_stride;
            pc_load_fft_kernel(taps, conv, output, input, true);
            for (const int64_t *pixel = search.pixels; pixel < search.pixels + search.count; pixel++)
                for (int64_t row = 0; row < pc_count_kernel_rows(conv); row++) {
                    const pc_footprint footprint = pc_get_footprint(tile, row, *pixel, 1);
                    if (footprint.count > 0)
                        pc_add_scaled(results + footprint.first,
                                      (real *)taps + tile->kernel_rows[row].b + footprint.skipped_count, plane[*pixel],
                                      footprint.count);
                }
        }
        for (int64_t i = 0; i < search.count; i++)
            plane[search.pixels[i]] = 0;
    }
    for (int64_t i = 0; i < search.count; i++)
        tile->samples[search.pixels[i]] = 0;
    split->limit = threshold;
    return PYCONV_OK;
}

pyconv_status pc_sum_few_outputs(pc_fft_split *split, const pc_fft_tile *tile) {
    const int64_t count = split->pending_count;
    if (!count || count > count_max_direct_pixels(tile))
        return PYCONV_OK;

    pc_trace("fft.direct_outputs");
    const pc_conv *conv = tile->conv;
    const ptrdiff_t plane_stride = tile->planes.strides[PC_C];
    PC_SCOPED void *taps = pc_acquire_scratch(pc_count_taps(conv->windows) * sizeof(real));
    if (!taps)
        return PYCONV_NO_MEMORY;
    ptrdiff_t pixels[MAX_DIRECT_PIXELS];
    for (int64_t i = 0, next = 0; i < count; next = pixels[i++] + 1)
        pixels[i] = (uint8_t *)memchr(split->pending + next, 1, tile->output_span - next) - split->pending;
    const int64_t width = conv->weight.shape[PC_W];
    pc_gemv gemv = {
        .row_count = 1,
        .b = taps,
        .segment_count = pc_count_kernel_rows(conv),
        .segments = tile->kernel_rows,
        .vector_count = pc_count_vectors(width),
        .a_stride = PC_LANES,
        .b_stride = PC_LANES,
        .lanes = (width - 1) % PC_LANES + 1,
    };
    for (int64_t input = 0; input < pc_count_group_inputs(conv); input++) {
        real *plane = tile->planes.data + input * plane_stride;
        pc_scale_up_to(plane, tile->samples, tile->input_span, split->limit, 1);
        gemv.a = plane;
        for (int64_t output = 0; output < pc_count_group_outputs(conv); output++) {
            pc_load_fft_kernel(taps, conv, output, input, false);
            for (int64_t i = 0; i < count; i++) {
                gemv.row_offsets = &pixels[i];
                gemv.sums = split->results + output * plane_stride + pixels[i];
                pc_run_gemv(&gemv);
            }
        }
    }
    split->pending_count = 0;
    return PYCONV_OK;
}
