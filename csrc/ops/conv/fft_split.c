#include "ops/conv/fft_split.h"

#include "kernels/window_mask.h"
#include "runtime/trace.h"

// Turns a mask of pixels into one of windows.
static void dilate(uint8_t *mask, const pc_fft_tile *tile) {
    int64_t span = tile->input_span;
    for (int axis = PC_D; axis < PC_RANK; axis++)
        span = pc_dilate_mask(mask, span, tile->conv->weight.shape[axis], tile->planes.strides[axis]);
}

// No window starts between the rows of outputs.
static void clear_gaps(uint8_t *mask, const pc_fft_tile *tile) {
    const int64_t *shape = tile->conv->output.y.shape;
    const ptrdiff_t *strides = tile->planes.strides;
    int64_t previous_end = 0;
    for (int64_t z = 0; z < shape[PC_D]; z++)
        for (int64_t y = 0; y < shape[PC_H]; y++) {
            const int64_t start = z * strides[PC_D] + y * strides[PC_H];
            memset(mask + previous_end, 0, start - previous_end);
            previous_end = start + shape[PC_W];
        }
}

pyconv_status pc_start_levels(pc_fft_split *split, const pc_fft_tile *tile, bool is_finite, bool has_positive_weights,
                              pc_worker *worker) {
    pc_trace("fft.levels");
    const ptrdiff_t plane_stride = tile->planes.strides[PC_C];
    if (is_finite) {
        pc_mark_range(split->mask, tile->samples, tile->input_span, 0, split->limit);
    } else {
        memset(split->mask, 0, tile->input_span);
        for (int64_t input = 0; input < tile->conv->x.shape[PC_C]; input++)
            pc_mark_special_values(split->mask, tile->planes.data + input * plane_stride, tile->input_span, 1);
    }
    dilate(split->mask, tile);
    clear_gaps(split->mask, tile);
    const unsigned kinds = pc_mark_pending(split->pending, split->mask, tile->output_span);
    split->pending_count = pc_count_marked(split->pending, tile->output_span);
    for (int64_t output = 0; kinds & ~PC_MASK_NONZERO && output < tile->conv->output.y.shape[PC_C]; output++)
        pc_add_special_values(split->results + output * plane_stride, split->mask, tile->output_span,
                              has_positive_weights);
    const bool has_infinity = kinds & (PC_MASK_PLUS_INFINITY | PC_MASK_MINUS_INFINITY);
    return has_infinity && !has_positive_weights ? pc_scatter_infinities(split->results, tile, worker) : PYCONV_OK;
}

real pc_select_level(pc_fft_split *split, const pc_fft_tile *tile) {
    PC_ASSERT(split->pending_count);
    for (;;) {
        const real maximum = pc_find_max_up_to(tile->samples, tile->input_span, split->limit);
        // The quotient of the smallest subnormal may round up to it.
        const real minimum = maximum / PC_FFT_MAX_RATIO < maximum ? maximum / PC_FFT_MAX_RATIO : 0;
        pc_mark_range(split->mask, tile->samples, tile->input_span, minimum, split->limit);
        dilate(split->mask, tile);
        split->limit = minimum;
        pc_select_pending(split->selected, split->pending, split->mask, tile->output_span);
        const int64_t selected_count = pc_count_marked(split->selected, tile->output_span);
        split->pending_count -= selected_count;
        if (selected_count)
            return maximum;
    }
}
