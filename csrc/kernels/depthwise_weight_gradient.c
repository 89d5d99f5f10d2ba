#include "kernels/depthwise_gradient.h"
#include "kernels/depthwise_nchw.h"
#include "kernels/shifted_taps.h"

enum { MAX_KERNEL = 7 };

// Compile-time constants.
typedef struct {
    int kernel, stride, pass_taps;
    bool planar;
} kernel_variant;

// A strip on its way along the axis. Each step takes one vector of the output gradient and `stride` input lines.
typedef struct {
    shifted_taps taps;
    const ivec *masks;                // of the loads of an input line, and at the end that of the gradient
    vec gradients[MAX_KERNEL];        // gradients[i] is that of i steps ago
    vec sums[MAX_KERNEL][MAX_KERNEL]; // by the tap along the axis, and across it
    uint64_t line, line_count;        // a negative line wraps, and so is not below `line_count`
    uintptr_t input, gradient, input_prefetch, gradient_prefetch;
    ptrdiff_t input_bytes, gradient_bytes; // from one line to the next
} strip_state;

// The inverse of vorder_unzipped().
PC_INLINE vec permute_like_unzipped(vec value) {
    ivec order = {0};
    PC_UNROLLED (i, PC_LANES)
        order[i] = (i & PC_UNZIP_LANES ? PC_LANES / 2 : 0) + (i & -2 * PC_UNZIP_LANES) / 2 + i % PC_UNZIP_LANES;
    return vshuffle(value, value, order);
}

// Only gradients[first] to gradients[last] exist.
PC_INLINE void run_step(strip_state *state, kernel_variant variant, int first, int last) {
    static const ivec padding_masks[MAX_KERNEL + 1];
    const int pass_count = pc_ceil_div(variant.kernel, variant.pass_taps);
    PC_UNROLLED (i, last)
        state->gradients[last - i] = state->gradients[last - i - 1];
    if (!first) {
        const vec gradient = vload_masked((const real *)state->gradient, state->masks[MAX_KERNEL + 1]);
        state->gradients[0] = variant.planar && variant.stride == 2 ? permute_like_unzipped(gradient) : gradient;
        state->gradient += state->gradient_bytes;
        // Hardware prefetchers follow strips badly.
        const int input_bytes = variant.stride * variant.stride * PC_VECTOR_BYTES / pass_count;
        PC_UNROLLED (line, pc_ceil_div(input_bytes, PC_CACHE_LINE))
            __builtin_prefetch((const void *)(state->input_prefetch + line * PC_CACHE_LINE), 0, 2);
        __builtin_prefetch((const void *)state->gradient_prefetch, 0, 2);
        state->input_prefetch += input_bytes;
        state->gradient_prefetch += PC_VECTOR_BYTES / pass_count;
    }
    PC_UNROLLED (phase, variant.stride) {
        state->taps.masks = state->line++ < state->line_count ? state->masks : padding_masks;
        PC_OPAQUE(state->taps.masks);
        PC_UNROLLED (across, variant.pass_taps) {
            const vec value = load_shifted_tap(state->taps, state->input, across, 0);
            PC_UNROLLED (i, pc_ceil_div(variant.kernel - phase, variant.stride)) {
                vec *sum = &state->sums[i * variant.stride + phase][across];
                if (i >= first && i <= last)
                    *sum = vaccumulate(*sum, state->gradients[i], value);
            }
        }
        state->input += state->input_bytes;
    }
}

// The masks also exclude the inputs of outputs that do not exist, since 0 times a NaN would reach the sum.
PC_INLINE void make_masks(ivec *masks, shifted_taps taps, const pc_depthwise_weight_gradient *problem,
                          kernel_variant variant, int64_t output, int64_t first_input) {
    const pc_gradient_axis *across = &problem->across;
    const real_index lanes = variant.planar ? pc_min(PC_LANES, across->output_count - output) : problem->channel_count;
    const real_index start = pc_max(0, pc_min(-first_input, 4 * PC_LANES + MAX_KERNEL));
    const real_index end = pc_max(0, pc_min(across->input_size - first_input, 4 * PC_LANES + MAX_KERNEL));
    masks[MAX_KERNEL + 1] = ilanes() < lanes;
    PC_UNROLLED (load, count_shifted_loads(variant.pass_taps, taps.stride)) {
        const ivec index = variant.planar ? ilanes() + (real_index)get_shift(taps, load) : isplat(load);
        const ivec has_output = ilanes() + (real_index)(load % taps.stride * PC_LANES) < lanes * taps.stride;
        masks[load] = (index >= start) & (index < end) & has_output;
    }
}

// Adds up the taps of `across` from `first_tap` on, and stores all but the first `skipped_count` of them.
PC_INLINE void run_pass(pc_depthwise_weight_gradient *problem, kernel_variant variant, int first_tap,
                        int skipped_count) {
    const pc_gradient_axis *along = &problem->along;
    const pc_gradient_axis *across = &problem->across;
    const int last = (variant.kernel - 1) / variant.stride;
    ivec masks[MAX_KERNEL + 2];
    strip_state state = {
        .taps = {.stride = variant.planar ? variant.stride : 1,
                 .is_masked = true,
                 .dilation = variant.planar ? 1 : across->input_stride},
        .masks = masks,
        .line_count = along->input_size,
        .input_prefetch = problem->input_prefetch,
        .gradient_prefetch = problem->gradient_prefetch,
        .input_bytes = along->input_stride * (ptrdiff_t)sizeof(real),
        .gradient_bytes = along->gradient_stride * (ptrdiff_t)sizeof(real),
    };
    for (int64_t output = 0; output < across->output_count; output += variant.planar ? PC_LANES : 1) {
        const int64_t first_input = across->first_input + output * variant.stride + first_tap;
        make_masks(masks, state.taps, problem, variant, output, first_input);
        state.line = along->first_input;
        state.input = (uintptr_t)problem->input + first_input * across->input_stride * sizeof(real) +
                      state.line * state.input_bytes;
        state.gradient = (uintptr_t)(problem->gradient + output * across->gradient_stride);
        PC_UNROLLED (step, last)
            run_step(&state, variant, 0, step);
#pragma GCC unroll 1
        for (int64_t remaining = along->output_count - last; remaining; remaining--)
            run_step(&state, variant, 0, last);
        PC_UNROLLED (step, last)
            run_step(&state, variant, step + 1, last);
    }
    problem->input_prefetch = state.input_prefetch;
    problem->gradient_prefetch = state.gradient_prefetch;
    const int channel_count = problem->channel_count;
    PC_UNROLLED (j, variant.pass_taps) {
        if (j < skipped_count)
            continue;
        real *sum = problem->sums + (first_tap + j) * across->sum_stride;
        PC_UNROLLED (i, variant.kernel) {
            if (variant.planar)
                *sum += vsum(state.sums[i][j]);
            else
                vstore_partial(sum, vload_partial(sum, channel_count) + state.sums[i][j], channel_count);
            sum += along->sum_stride;
        }
    }
}

// The last pass overlaps the one before.
PC_INLINE void run_passes(pc_depthwise_weight_gradient *problem, int kernel, int stride, bool planar) {
    const kernel_variant variant = {kernel, stride, pc_count_gradient_pass_taps(kernel, stride), planar};
#pragma GCC unroll 1
    for (int tap = 0; tap < kernel; tap += variant.pass_taps) {
        const int first_tap = pc_min(tap, kernel - variant.pass_taps);
        run_pass(problem, variant, first_tap, tap - first_tap);
    }
}

#define EACH_WINDOW(X) X(3, 1) X(3, 2) X(5, 1) X(5, 2) X(7, 1) X(7, 2)
#define DEFINE(kernel, stride)                                                                                         \
    static void weight_gradient_##kernel##x##kernel##_stride##stride(pc_depthwise_weight_gradient *problem) {          \
        if (pc_has_depthwise_kernel(kernel, stride) && problem->channel_count)                                         \
            run_passes(problem, kernel, stride, false);                                                                \
        else if (pc_has_depthwise_kernel(kernel, stride))                                                              \
            run_passes(problem, kernel, stride, true);                                                                 \
    }
#define ENTRY(kernel, stride) [kernel / 2][stride - 1] = weight_gradient_##kernel##x##kernel##_stride##stride,

EACH_WINDOW(DEFINE)
static void (*const microkernels[MAX_KERNEL / 2 + 1][2])(pc_depthwise_weight_gradient *) = {EACH_WINDOW(ENTRY)};

void pc_run_depthwise_weight_gradient(pc_depthwise_weight_gradient *problem) {
    PC_ASSERT(pc_has_depthwise_kernel(problem->kernel, problem->stride) &&
              problem->along.output_count >= problem->kernel - 1);
    microkernels[problem->kernel / 2][problem->stride - 1](problem);
}
