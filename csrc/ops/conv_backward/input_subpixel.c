// The input gradient of a strided convolution as sub-pixel convolutions: the phases with equal tap counts run as one
// convolution with more output channels, followed by depth-to-space. That fills the lanes and reads the input once.
#include <stdlib.h>

#include "ops/common/weight_packing.h"
#include "ops/conv_backward/methods.h"
#include "runtime/scratch.h"
#include "runtime/trace.h"

// Along each axis, the first phases have one tap more than the others. A class takes the long or the short phases of
// each axis, as the bits of its index say.
enum { CLASS_COUNT = 8 };

enum { GATHERED_VALUES = 4096 }; // of the weights, for the L1 cache

typedef struct {
    int64_t first, count, tap_count;
} phase_set;

static phase_set get_phases(const pc_conv *conv, int class_index, int axis) {
    const pyconv_window *window = &conv->windows[axis];
    const int64_t tap_count = pc_ceil_div(window->kernel, window->stride);
    const int64_t long_count = window->kernel - (tap_count - 1) * window->stride;
    if (class_index >> axis & 1)
        return (phase_set){.first = long_count, .count = window->stride - long_count, .tap_count = tap_count - 1};
    return (phase_set){.first = 0, .count = long_count, .tap_count = tap_count};
}

// Turns the transposed convolution `part` into that of one class, as yet without weights. Returns false if the class
// has no outputs.
static bool merge_phases(pc_conv *part, pc_upsampling *upsampling, const pc_conv *forward, int class_index) {
    upsampling->target = part->output.y;
    part->output.upsampling = upsampling;
    int64_t *shape = part->output.y.shape;
    int64_t *weight_shape = part->weight.shape;
    for (int i = 0; i < 3; i++) {
        const pyconv_window *window = &forward->windows[i];
        const phase_set phases = get_phases(forward, class_index, i);
        if (!phases.count)
            return false;
        // Each output of the class covers `phases.count` adjacent indices of the input gradient.
        const pyconv_window cover = {
            .kernel = phases.count, .stride = window->stride, .dilation = 1, .before = window->before - phases.first};
        const pc_range outputs = pc_find_windows_overlapping(&cover, 0, shape[PC_D + i]);
        if (outputs.count < 1)
            return false;
        part->windows[i] = (pyconv_window){
            .kernel = phases.tap_count, .stride = 1, .dilation = 1, .before = phases.tap_count - 1 - outputs.first};
        upsampling->phase_counts[i] = phases.count;
        upsampling->strides[i] = window->stride;
        upsampling->origins[i] = pc_get_window_start(&cover, outputs.first);
        shape[PC_D + i] = outputs.count;
        shape[PC_C] *= phases.count;
        weight_shape[PC_D + i] = phases.tap_count;
    }
    weight_shape[PC_N] = shape[PC_C];
    const pyconv_tensor *target = &upsampling->target;
    const bool interleaved = pc_is_channels_last(target) || (target->shape[PC_C] == 1 && shape[PC_C] >= PC_LANES);
    const pc_view layout = interleaved ? pc_make_interleaved_view(target->data, shape, shape[PC_C])
                                       : pc_make_planar_view(target->data, shape, shape[PC_W]);
    const pc_view weights = pc_make_tap_major_view(NULL, weight_shape, weight_shape[PC_N]);
    part->output.y = pc_make_tensor(&layout, shape);
    part->weight = pc_make_tensor(&weights, weight_shape);
    return true;
}

// Gathers the flipped taps of each phase into `buffer`, which becomes the part's weights.
static void gather_weights(pc_conv *part, real *buffer, const pc_conv *forward, int class_index) {
    pc_trace("subpixel.gather");
    const pc_conv transposed = pc_transpose_conv(forward);
    const int64_t phase_channels = pc_count_group_outputs(&transposed);
    part->weight.data = buffer;
    for (int64_t channel = 0; channel < pc_count_group_outputs(part); channel += phase_channels) {
        pyconv_tensor taps = transposed.weight;
        int64_t phase = channel / phase_channels;
        for (int i = 2; i >= 0; i--) {
            const int64_t stride = forward->windows[i].stride;
            const phase_set phases = get_phases(forward, class_index, i);
            const int64_t last_tap = phases.first + phase % phases.count + (phases.tap_count - 1) * stride;
            pc_narrow(&taps, PC_D + i, last_tap, -stride, phases.tap_count);
            phase /= phases.count;
        }
        // Each tap is a pass over the weights, so a few input channels at a time keep those in cache.
        const int64_t input_count = taps.shape[PC_C];
        const int64_t step = pc_ceil_div(GATHERED_VALUES, phase_channels * pc_count_taps(forward->windows));
        for (int64_t first = 0; first < input_count; first += step) {
            pyconv_tensor src = taps;
            pc_narrow(&src, PC_C, first, 1, pc_min(step, input_count - first));
            pc_view dst = pc_make_view(&part->weight);
            dst.data += channel + first * dst.strides[PC_C];
            pc_load(&dst, &src);
        }
    }
}

// The child cache keeps the gathered weights too, since some methods and all fallbacks read them unpacked.
static pyconv_status bind_cached_weights(pc_conv *part, const pc_conv *forward, int class_index) {
    const pyconv_window *windows = forward->windows;
    const pc_child_key key = {
        .kind = PC_SUBPIXEL_WEIGHTS,
        .parameters = {class_index, windows[0].stride, windows[1].stride, windows[2].stride, PC_REAL},
    };
    part->cache = pc_find_child_cache(forward->cache, &key);
    if (!part->cache) {
        real *weights = malloc(pc_count_elements(part->weight.shape) * sizeof(real));
        if (!weights)
            return PYCONV_NO_MEMORY;
        gather_weights(part, weights, forward, class_index);
        part->cache = pc_add_child_cache(forward->cache, &key, weights);
        if (!part->cache)
            return PYCONV_NO_MEMORY;
    }
    part->weight.data = pc_get_child_weights(part->cache);
    return PYCONV_OK;
}

// Repeats a bias or slopes, if present, for each phase. `buffer` then holds the tensor's `channel_count` values.
static void repeat_for_phases(pyconv_tensor *values, real *buffer, int64_t channel_count) {
    if (!values->data)
        return;
    for (int64_t channel = 0; channel < channel_count; channel += values->shape[PC_C])
        pc_load(&(pc_view){.data = buffer + channel, .strides[PC_C] = 1}, values);
    const pc_view repeated = {.data = buffer, .strides[PC_C] = 1};
    *values = pc_make_tensor(&repeated, (int64_t[]){1, channel_count, 1, 1, 1});
}

static pyconv_status visit_class(const pc_conv *conv, int class_index, pc_part_visitor *visitor) {
    pc_conv part = pc_transpose_conv(conv);
    pc_upsampling upsampling;
    if (!merge_phases(&part, &upsampling, conv, class_index))
        return PYCONV_OK;
    const int64_t scratch_weight_count = conv->cache ? 0 : pc_count_elements(part.weight.shape);
    PC_SCOPED void *buffer = NULL;
    if (visitor->needs_data) {
        const int64_t channel_count = pc_count_group_outputs(&part);
        buffer = pc_acquire_scratch((scratch_weight_count + 2 * channel_count) * sizeof(real));
        if (!buffer)
            return PYCONV_NO_MEMORY;
        if (conv->cache)
            PC_TRY(bind_cached_weights(&part, conv, class_index));
        else
            gather_weights(&part, buffer, conv, class_index);
        real *repeated = (real *)buffer + scratch_weight_count;
        repeat_for_phases(&part.output.bias, repeated, channel_count);
        repeat_for_phases(&part.output.slopes, repeated + channel_count, channel_count);
    }
    return visitor->visit(visitor, &part, pc_tuning.subpixel_weight_cycles * pc_count_vectors(scratch_weight_count));
}

static pyconv_status decompose(const pc_conv *conv, pc_part_visitor *visitor) {
    for (int class_index = 0; class_index < CLASS_COUNT; class_index++)
        PC_TRY(visit_class(conv, class_index, visitor));
    return PYCONV_OK;
}

static bool supports(const pc_conv *conv) {
    bool is_strided = false;
    for (const pyconv_window *window = conv->windows; window < conv->windows + 3; window++) {
        if (window->dilation > 1 || window->stride > window->kernel)
            return false;
        is_strided |= window->stride > 1;
    }
    // The gathered weights are floats, so the selection would not know that an integer result must be exact.
    if (pc_is_integer(conv->weight.type) && pc_is_integer(conv->output.y.type))
        return false;
    return is_strided && conv->groups == 1 && conv->padding_mode == PYCONV_ZEROS && !conv->output.residual.data;
}

const pc_decomposition pc_subpixel_decomposition = {.name = "subpixel", .supports = supports, .decompose = decompose};
