// An infinite sample adds an infinity of either sign or NaN to each output, as the weight over it says. Those terms are
// bits of a mask.
//
// Adding such a term twice changes nothing. So a run of equal infinities is two overlapping spans whose length is a
// power of two, and the terms of a span are combined once for each length.
#include "kernels/window_mask.h"
#include "ops/conv/fft_split.h"
#include "runtime/scratch.h"
#include "runtime/scratch_layout.h"
#include "runtime/trace.h"

enum { MAX_RUNS = 512 }; // between two polls for an interrupt

typedef struct {
    int64_t pixel, length;
} sample_run;

typedef struct {
    const pc_fft_tile *tile;
    uint8_t *samples; // the kind of each, in one plane
    sample_run *runs;
    int64_t run_count, max_length;
    real *taps;     // with reversed rows
    uint8_t *terms; // what a span adds to the outputs: the taps' terms, combined over the span's shifts
    uint8_t *sums;  // of each output
} scatter_state;

// A run ends at the length of a row, which bounds the size of its terms. Returns the pixel after the listed runs.
static int64_t find_runs(scatter_state *state, uint8_t kind, int64_t pixel) {
    const int64_t span = state->tile->input_span;
    state->run_count = 0;
    state->max_length = 0;
    while (state->run_count < MAX_RUNS) {
        const uint8_t *first = memchr(state->samples + pixel, kind, span - pixel);
        if (!first)
            return span;
        pixel = first - state->samples;
        const int64_t max_length = pc_min(span - pixel, state->tile->planes.strides[PC_H]);
        int64_t length = 1;
        while (length < max_length && first[length] == kind)
            length++;
        state->runs[state->run_count++] = (sample_run){.pixel = pixel, .length = length};
        state->max_length = pc_max(state->max_length, length);
        pixel += length;
    }
    return pixel;
}

static void scatter_span(const scatter_state *state, int64_t pixel, int64_t length, int64_t term_stride) {
    for (int64_t row = 0; row < pc_count_kernel_rows(state->tile->conv); row++) {
        const pc_footprint footprint = pc_get_footprint(state->tile, row, pixel, length);
        if (footprint.count > 0)
            pc_combine_masks(state->sums + footprint.first, state->terms + row * term_stride + footprint.skipped_count,
                             footprint.count);
    }
}

static void scatter_runs(const scatter_state *state, real value) {
    const int64_t height = pc_count_kernel_rows(state->tile->conv);
    const int64_t width = state->tile->conv->weight.shape[PC_W];
    const int64_t stride = width + state->max_length;
    const int64_t size = height * stride;
    uint8_t *copy = state->terms + size;
    memset(state->terms, 0, size);
    for (int64_t row = 0; row < height; row++)
        pc_mark_special_values(state->terms + row * stride, state->taps + row * width, width, value);

    for (int64_t length = 1;; length *= 2) {
        for (const sample_run *run = state->runs; run < state->runs + state->run_count; run++) {
            if (run->length < length || run->length >= 2 * length)
                continue;
            scatter_span(state, run->pixel, length, stride);
            if (run->length > length)
                scatter_span(state, run->pixel + run->length - length, length, stride);
        }
        if (2 * length > state->max_length)
            return;
        memcpy(copy, state->terms, size);
        pc_combine_masks(state->terms + length, copy,
                         size - length); // the zeros that end a row keep the rows apart
    }
}

pyconv_status pc_scatter_infinities(real *results, const pc_fft_tile *tile, pc_worker *worker) {
    pc_trace("fft.scattered_infinities");
    const pyconv_tensor *weight = &tile->conv->weight;
    const ptrdiff_t plane_stride = tile->planes.strides[PC_C];
    const int64_t span = tile->input_span;
    pc_scratch_layout layout = {0};
    const size_t samples_offset = pc_reserve(&layout, span);
    const size_t runs_offset = pc_reserve(&layout, MAX_RUNS * sizeof(sample_run));
    const size_t taps_offset = pc_reserve(&layout, pc_count_taps(tile->conv->windows) * sizeof(real));
    const size_t terms_offset =
        pc_reserve(&layout, 2 * pc_count_kernel_rows(tile->conv) * (weight->shape[PC_W] + tile->planes.strides[PC_H]));
    const size_t sums_offset = pc_reserve(&layout, weight->shape[PC_N] * span);
    PC_SCOPED void *scratch = pc_acquire_scratch(layout.bytes);
    char *memory = scratch;
    if (!memory)
        return PYCONV_NO_MEMORY;
    scatter_state state = {
        .tile = tile,
        .samples = (uint8_t *)memory + samples_offset,
        .runs = (sample_run *)(memory + runs_offset),
        .taps = (real *)(memory + taps_offset),
        .terms = (uint8_t *)memory + terms_offset,
    };
    uint8_t *sums = memset(memory + sums_offset, 0, weight->shape[PC_N] * span);
    for (int64_t input = 0; input < weight->shape[PC_C]; input++) {
        memset(state.samples, 0, span);
        pc_mark_special_values(state.samples, tile->planes.data + input * plane_stride, span, 1);
        for (int sign = 1; sign >= -1; sign -= 2)
            for (int64_t pixel = 0; pixel < span;) {
                pixel = find_runs(&state, PC_MASK_NONZERO | (sign > 0 ? PC_MASK_PLUS_INFINITY : PC_MASK_MINUS_INFINITY),
                                  pixel);
                for (int64_t output = 0; state.run_count && output < weight->shape[PC_N]; output++) {
                    PC_TRY(pc_poll_status(worker));
                    pc_load_fft_kernel(state.taps, tile->conv, output, input, true);
                    state.sums = sums + output * span;
                    scatter_runs(&state, sign * INFINITY);
                }
            }
    }
    for (int64_t output = 0; output < weight->shape[PC_N]; output++)
        pc_add_special_values(results + output * plane_stride, sums + output * span, tile->output_span, true);
    return PYCONV_OK;
}
