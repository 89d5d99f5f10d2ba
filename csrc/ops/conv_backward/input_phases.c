// The input gradient as one forward convolution for each phase of the stride, with the flipped taps that reach that
// phase, so that no inserted zero is multiplied. Padding that repeats the input adds its gradient to what it repeats.
#include "ops/conv_backward/methods.h"
#include "tensor/padding.h"

// Where no tap reaches, the result is the epilogue of 0. A depthwise 1x1 convolution of nothing but padding gives that.
static pc_conv make_zero_conv(pc_conv conv) {
    static const real zero;
    conv.groups = conv.output.y.shape[PC_C];
    conv.group_stride = 0;
    conv.weight = (pyconv_tensor){.data = (void *)&zero, .type = PC_REAL, .shape = {1, 1, 1, 1, 1}};
    conv.x = conv.weight;
    conv.x.shape[PC_N] = conv.output.y.shape[PC_N];
    conv.x.shape[PC_C] = conv.groups;
    if (pc_is_channels_last(&conv.output.y))
        conv.x.strides[PC_C] = sizeof zero;
    for (int i = 0; i < 3; i++)
        conv.windows[i] = (pyconv_window){.kernel = 1, .stride = 1, .dilation = 1, .before = -1};
    return conv;
}

typedef struct {
    const pc_conv *forward;
    pc_part_visitor *visitor;
    pc_range taps[3]; // of the current part
} decomposition;

// A part's taps run from `first` down to the start of the kernel, so their count is implied.
static pc_child_key make_cache_key(const decomposition *context) {
    const pc_range *taps = context->taps;
    return (pc_child_key){
        .kind = PC_PHASE_WEIGHTS,
        .parameters = {taps[0].first, taps[0].step, taps[1].first, taps[1].step, taps[2].first, taps[2].step,
                       context->forward->groups},
    };
}

static pyconv_status visit_part(const decomposition *context, pc_conv part, bool accumulates) {
    pc_child_key key = make_cache_key(context);
    if (!pc_count_taps(part.windows)) {
        if (accumulates)
            return PYCONV_OK;
        part = make_zero_conv(part);
        key = (pc_child_key){.kind = PC_ZERO_WEIGHTS, .parameters = {part.groups}};
    }
    if (accumulates)
        part.output.residual = part.output.y;
    pyconv_cache *parent = context->forward->cache;
    if (parent && context->visitor->needs_data) {
        part.cache = pc_find_child_cache(parent, &key) ?: pc_add_child_cache(parent, &key, NULL);
        if (!part.cache)
            return PYCONV_NO_MEMORY;
    }
    return context->visitor->visit(context->visitor, &part, 0);
}

// Narrows one axis to the padded indices index, index + stride, ..., whose gradient goes to the indices `dst`.
// Returns the taps that it keeps.
static pc_range narrow_to_phase(pc_conv *part, const pyconv_window *window, int axis, int64_t index, pc_range dst) {
    const int64_t common_factor = pc_gcd(window->stride, window->dilation);
    const int64_t tap_period = window->stride / common_factor;
    const int64_t dilation = window->dilation / common_factor;
    const int64_t distance = index - pc_get_window_start(window, 0);
    const int64_t end_tap = pc_min(tap_period, window->kernel);
    int64_t first_tap = 0;
    while (first_tap < end_tap && (distance - first_tap * window->dilation) % window->stride)
        first_tap++;
    const int64_t tap_count = first_tap < end_tap ? pc_ceil_div(window->kernel - first_tap, tap_period) : 0;
    const int64_t output = (distance - first_tap * window->dilation) / window->stride; // whose first_tap is at `index`
    part->windows[axis - PC_D] = (pyconv_window){
        .kernel = tap_count,
        .stride = 1,
        .dilation = tap_count > 1 ? dilation : 1,
        .before = (tap_count - 1) * dilation - output,
    };
    const pc_range taps = {
        .first = first_tap + (tap_count - 1) * tap_period,
        .count = tap_count,
        .step = tap_count > 1 ? -tap_period : 0, // so that equal taps give equal cache keys
    };
    if (tap_count)
        pc_narrow(&part->weight, axis, taps.first, taps.step, taps.count);
    pc_narrow(&part->output.y, axis, dst.first, dst.step, dst.count);
    if (part->output.residual.data)
        pc_narrow(&part->output.residual, axis, dst.first, dst.step, dst.count);
    return taps;
}

static pyconv_status visit_axis(decomposition *context, const pc_conv *outer, int axis, bool accumulates);

// Visits each phase of the run that starts at the padded index `index`.
static pyconv_status visit_phases(decomposition *context, const pc_conv *outer, int axis, int64_t index,
                                  pc_padding_run run, bool accumulates) {
    const pyconv_window *window = &context->forward->windows[axis - PC_D];
    for (int64_t phase = 0; phase < pc_min(window->stride, run.count); phase++) {
        const pc_range dst = {
            .first = run.source + phase * run.step,
            .count = pc_ceil_div(run.count - phase, window->stride),
            .step = run.step * window->stride,
        };
        pc_conv part = *outer;
        context->taps[axis - PC_D] = narrow_to_phase(&part, window, axis, index + phase, dst);
        PC_TRY(visit_axis(context, &part, axis + 1, accumulates));
    }
    return PYCONV_OK;
}

// The first padded index from `index` on that some window contains. The last window's last tap is one.
static int64_t find_next_used_index(const pyconv_window *window, int64_t output_count, int64_t index) {
    int64_t nearest = INT64_MAX;
    for (int64_t k = 0; k < window->kernel && nearest > index; k++) {
        const int64_t first = pc_get_window_start(window, 0) + k * window->dilation;
        const int64_t output = pc_max(0, pc_ceil_div(index - first, window->stride));
        if (output < output_count)
            nearest = pc_min(nearest, first + output * window->stride);
    }
    return nearest;
}

static pyconv_status visit_axis(decomposition *context, const pc_conv *outer, int axis, bool accumulates) {
    if (axis == PC_RANK)
        return visit_part(context, *outer, accumulates);
    const pc_conv *forward = context->forward;
    const int64_t size = forward->x.shape[axis];
    PC_TRY(visit_phases(context, outer, axis, 0, (pc_padding_run){.count = size, .step = 1}, accumulates));
    if (forward->padding_mode == PYCONV_ZEROS)
        return PYCONV_OK;

    const pyconv_window *window = &forward->windows[axis - PC_D];
    const int64_t output_count = forward->output.y.shape[axis];
    const int64_t start = pc_get_window_start(window, 0);
    const int64_t end = start + pc_get_window_span(window, output_count);
    for (int64_t index = start; index < end;) {
        index = find_next_used_index(window, output_count, index);
        pc_padding_run run = pc_get_padding_run(size, forward->padding_mode, index, 1, end - index);
        if (!run.step)
            run.count = 1; // these all add to one value, so they run one after another
        if (index < 0 || index >= size)
            PC_TRY(visit_phases(context, outer, axis, index, run, true));
        index += run.count;
    }
    return PYCONV_OK;
}

static pyconv_status decompose(const pc_conv *conv, pc_part_visitor *visitor) {
    const pc_conv transposed = pc_transpose_conv(conv);
    return visit_axis(&(decomposition){.forward = conv, .visitor = visitor}, &transposed, PC_D, false);
}

const pc_decomposition pc_phase_decomposition = {.name = "phases", .decompose = decompose};
