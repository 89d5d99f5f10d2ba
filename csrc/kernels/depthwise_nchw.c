#include "kernels/depthwise_nchw.h"

#include "kernels/epilogue_tile.h"
#include "kernels/shifted_taps.h"

enum { MAX_KERNEL = 7, STRIP_BYTES = 48 << 10 };

// One vector of output columns, over `row_count` rows.
typedef struct {
    int64_t row, row_count, column;
    int lanes;
    uintptr_t prefetch;
} output_strip;

// Only a 3x3 kernel's weights fit in registers.
PC_INLINE vec get_weight(const vec *preloaded, const real *weights, int y, int x, int kernel) {
    return kernel == 3 ? preloaded[y * kernel + x] : vsplat(weights[y * kernel + x]);
}

// How the taps of a strip come from each input row.
typedef struct {
    int64_t start; // the index of the first load
    shifted_taps shifts;
    int low_lanes, high_lanes;
    ivec *selectors; // the masks of shifted loads, or else permutations
} row_reader;

PC_INLINE void make_reader(row_reader *reader, const pc_depthwise *depthwise, const output_strip *strip, int kernel,
                           int stride, bool is_edge) {
    const pyconv_window *window = depthwise->window;
    const int64_t left = depthwise->left + strip->column * window->stride;
    if (PC_PREFERS_MASKED_LOADS) {
        reader->start = left;
        reader->shifts = (shifted_taps){
            .stride = stride, .is_masked = is_edge, .dilation = window->dilation, .masks = reader->selectors};
        if (is_edge)
            make_shifted_masks(reader->selectors, reader->shifts, kernel, left, depthwise->width);
        return;
    }
    reader->start = pc_max(0, pc_min(left, depthwise->width));
    const int64_t end = pc_min(left + pc_get_window_span(window, strip->lanes), depthwise->width);
    const real_index length = pc_max(0, end - reader->start);
    reader->low_lanes = pc_min(length, PC_LANES);
    reader->high_lanes = length - reader->low_lanes;
    PC_UNROLLED (x, kernel) {
        const real_index first = pc_max(-2 * PC_LANES, pc_min(left - reader->start, 0)) + x * window->dilation;
        const ivec lanes = ilanes() * (real_index)window->stride + first;
        reader->selectors[x] = (lanes | (lanes < 0) | (lanes >= length)) & (2 * PC_LANES - 1);
    }
}

// A row that does not exist is zeros.
PC_INLINE void read_row(vec *values, const row_reader *reader, uintptr_t row, bool exists, int kernel) {
    if (__builtin_expect(!exists, 0)) {
        PC_UNROLLED (x, kernel)
            values[x] = vsplat(0);
    } else if (PC_PREFERS_MASKED_LOADS) {
        PC_UNROLLED (x, kernel)
            values[x] = load_shifted_tap(reader->shifts, row, x, 0);
    } else {
        const vec low = vload_partial((const real *)row, reader->low_lanes);
        const vec high = vload_partial((const real *)row + PC_LANES, reader->high_lanes);
        PC_UNROLLED (x, kernel)
            values[x] = vpermute(low, high, reader->selectors[x]);
    }
}

// A strip on its way down the plane. Each step takes `stride` input rows, and completes one output row.
typedef struct {
    row_reader reader;
    const real *weights;
    vec preloaded[9], bias;
    vec sums[MAX_KERNEL]; // sums[i] belongs to the output row of i steps ago
    uint64_t step, row_count;
    uint64_t input_row, height; // a negative row wraps, and so is not below `height`
    uintptr_t input, prefetch;
    ptrdiff_t input_row_bytes, output_row_stride;
    real *output;
    int lanes;
    pc_epilogue epilogue;
} strip_state;

PC_INLINE int count_pending_rows(int kernel, int stride) { return (kernel + stride - 1) / stride; }

// In a steady step, all input rows exist, each sum belongs to an output row, and there is no residual.
PC_INLINE void run_step(strip_state *state, int kernel, int stride, bool is_steady) {
    const int pending_count = count_pending_rows(kernel, stride);
    const bool has_output = is_steady || state->step >= (uint64_t)pending_count - 1;
    PC_OPAQUE(state->weights);
    PC_UNROLLED (phase, stride) {
        vec values[MAX_KERNEL];
        read_row(values, &state->reader, state->input, is_steady || state->input_row + phase < state->height, kernel);
        state->input += state->input_row_bytes;
        // Hardware prefetchers follow strips badly.
        PC_UNROLLED (line, pc_ceil_div(stride * PC_VECTOR_BYTES, PC_CACHE_LINE))
            __builtin_prefetch((const void *)(state->prefetch + line * PC_CACHE_LINE));
        state->prefetch += stride * PC_VECTOR_BYTES;
        // Interleaving the sums hides the FMA latency. Near the strip's ends, some of them belong to no row.
        const int sum_count = (kernel - phase + stride - 1) / stride;
        if (kernel == 3 || is_steady) {
            PC_UNROLLED (x, kernel)
                PC_UNROLLED (i, sum_count)
                    state->sums[i] = vaccumulate(
                        state->sums[i], get_weight(state->preloaded, state->weights, i * stride + phase, x, kernel),
                        values[x]);
        } else {
            PC_UNROLLED (i, sum_count)
                if (state->step - i < state->row_count)
                    PC_UNROLLED (x, kernel)
                        state->sums[i] =
                            vfma(get_weight(state->preloaded, state->weights, i * stride + phase, x, kernel), values[x],
                                 state->sums[i]);
        }
    }
    if (__builtin_expect(has_output, 1)) {
        const tile_shape shape = {.row_count = 1, .column_count = 1, .valid_row_count = 1, .last_lanes = state->lanes};
        const vec sum = state->sums[pending_count - 1];
        vec tile[1][TILE_COLUMNS] = {{PC_PREFERS_MASKED_LOADS && stride == 2 ? vorder_unzipped(sum) : sum}};
        const pc_epilogue epilogue = {.residual = is_steady ? NULL : state->epilogue.residual,
                                      .activation = state->epilogue.activation};
        __builtin_prefetch(state->output + 4 * PC_LINE_VALUES, 1);
        store_tile(tile, shape, &epilogue, BIAS_PRELOADED, 0, state->output, 0);
        state->output += state->output_row_stride;
        if (!is_steady)
            state->epilogue = pc_offset_epilogue(state->epilogue, 0, state->output_row_stride);
    }
    PC_UNROLLED (i, pending_count - 1)
        state->sums[pending_count - 1 - i] = state->sums[pending_count - 2 - i];
    state->sums[0] = state->bias;
    state->input_row += stride;
    state->step++;
}

// Unless `is_edge`, the strip is a whole vector, and no load reaches past the ends of a row.
PC_INLINE void run_microkernel(const pc_depthwise *depthwise, output_strip *strip, int kernel, int stride,
                               bool is_edge) {
    const int pending_count = count_pending_rows(kernel, stride);
    const int64_t top = depthwise->top + strip->row * stride;
    const ptrdiff_t offset = strip->row * depthwise->output_row_stride + strip->column;
    ivec selectors[MAX_KERNEL + 1];
    strip_state state;
    state.reader.selectors = selectors;
    make_reader(&state.reader, depthwise, strip, kernel, stride, is_edge);
    state.weights = depthwise->weights;
    state.bias = depthwise->epilogue.bias ? load_bias(depthwise->epilogue.bias, 0, false, PC_LANES) : vsplat(0);
    state.step = 0;
    state.row_count = strip->row_count;
    state.input_row = top;
    state.height = depthwise->height;
    state.input_row_bytes = depthwise->input_row_stride * (ptrdiff_t)sizeof(real);
    state.input =
        (uintptr_t)depthwise->input + state.reader.start * sizeof(real) + state.input_row * state.input_row_bytes;
    state.prefetch = strip->prefetch;
    state.output = depthwise->output + offset;
    state.output_row_stride = depthwise->output_row_stride;
    state.lanes = is_edge ? strip->lanes : PC_LANES;
    state.epilogue = pc_offset_epilogue(depthwise->epilogue, 0, offset);
    PC_UNROLLED (i, pending_count)
        state.sums[i] = state.bias;
    PC_UNROLLED (i, 9)
        state.preloaded[i] = vsplat(state.weights[i]);

    const uint64_t step_count = strip->row_count + pending_count - 1;
    const uint64_t first_steady = pc_max(pending_count - 1, pc_ceil_div(-top, stride));
    const int64_t end_steady = state.epilogue.residual ? 0
                                                       : pc_min(kernel == 3 ? step_count : state.row_count,
                                                                (depthwise->height - top) / stride);
    while (state.step < step_count) {
        run_step(&state, kernel, stride, false);
        if (state.step != first_steady)
            continue;
#pragma GCC unroll 1
        for (int64_t remaining = end_steady - first_steady; remaining > 0; remaining--)
            run_step(&state, kernel, stride, true);
    }
    strip->prefetch = state.prefetch;
}

PC_INLINE void run_planes(pc_depthwise depthwise, int kernel, int stride) {
    const int64_t step_bytes = pc_max(1, pc_abs(depthwise.input_row_stride)) * stride * sizeof(real);
    const int64_t height = pc_split_evenly(depthwise.row_count, pc_max(3 * kernel, STRIP_BYTES / step_bytes));
    const int lanes = pc_count_depthwise_lanes(depthwise.window, stride);
    const int64_t span =
        get_shifted_span((shifted_taps){.stride = stride, .dilation = depthwise.window->dilation}, kernel);
    // Where partial stores are slow, the last strip overlaps the one before, unless that would add a residual twice.
    const bool overlaps = !PC_HAS_FAST_PERMUTE && depthwise.epilogue.residual != depthwise.output;
    for (int64_t plane = 0; plane < depthwise.plane_count; plane++) {
        for (output_strip strip = {0}; strip.row < depthwise.row_count; strip.row += height) {
            const int64_t first_new_row = depthwise.top + strip.row * stride + kernel - stride;
            strip.row_count = pc_min(height, depthwise.row_count - strip.row);
            strip.prefetch = (uintptr_t)depthwise.input + first_new_row * depthwise.input_row_stride * sizeof(real) +
                             pc_max(height * step_bytes, 4096);
            for (int64_t column = 0; column < depthwise.column_count; column += lanes) {
                strip.column = overlaps ? pc_max(0, pc_min(column, depthwise.column_count - lanes)) : column;
                strip.lanes = pc_min(lanes, depthwise.column_count - strip.column);
                const int64_t left = depthwise.left + strip.column * stride;
                if (PC_PREFERS_MASKED_LOADS && strip.lanes == PC_LANES && left >= 0 && left + span <= depthwise.width)
                    run_microkernel(&depthwise, &strip, kernel, stride, false);
                else
                    run_microkernel(&depthwise, &strip, kernel, stride, true);
            }
        }
        depthwise.weights += kernel * kernel;
        depthwise.input += depthwise.input_plane_stride;
        depthwise.output += depthwise.output_plane_stride;
        depthwise.epilogue = pc_offset_epilogue(depthwise.epilogue, 1, depthwise.output_plane_stride);
    }
}

#define EACH_WINDOW(X) X(3, 1) X(3, 2) X(5, 1) X(5, 2) X(7, 1) X(7, 2)
#define DEFINE(kernel, stride)                                                                                         \
    static void depthwise_##kernel##x##kernel##_stride##stride(const pc_depthwise *depthwise) {                        \
        if (pc_has_depthwise_kernel(kernel, stride))                                                                   \
            run_planes(*depthwise, kernel, stride);                                                                    \
    }
#define ENTRY(kernel, stride) [kernel / 2][stride - 1] = depthwise_##kernel##x##kernel##_stride##stride,

EACH_WINDOW(DEFINE)
static void (*const microkernels[MAX_KERNEL / 2 + 1][2])(const pc_depthwise *) = {EACH_WINDOW(ENTRY)};

void pc_run_depthwise(const pc_depthwise *depthwise) {
    PC_ASSERT(pc_has_depthwise_kernel(depthwise->kernel, depthwise->stride));
    PC_ASSERT(depthwise->window->kernel == depthwise->kernel &&
              pc_count_depthwise_lanes(depthwise->window, depthwise->stride) >= 1);
    microkernels[depthwise->kernel / 2][depthwise->stride - 1](depthwise);
}
