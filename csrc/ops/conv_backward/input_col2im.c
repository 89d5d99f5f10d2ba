// The input gradient as a GEMM and col2im. Each pixel of the output gradient times the weights is a patch of the
// kernel's size, and the patches are added where they overlap. The lanes run over taps and channels alike, and no
// padding is multiplied, which suits few channels, small maps and any padding mode.
#include "kernels/elementwise.h"
#include "kernels/gemm.h"
#include "ops/common/input_packing.h"
#include "ops/common/weight_packing.h"
#include "ops/common/write_back.h"
#include "ops/conv_backward/methods.h"
#include "runtime/scratch.h"
#include "tensor/padding.h"
#include "tensor/partition.h"

enum { MAX_PANEL_CHANNELS = 64 };

typedef struct {
    size_t rows, gradient, patches, sums, output;
} buffer_set;

typedef struct {
    pc_partition partition; // of the input gradient; its channel axis counts panels
    int64_t panel_channels, panels_per_group;
    int64_t rows_per_gemm, gemm_count; // each GEMM takes this many of the kernel's rows
    int64_t patch_stride;              // of a GEMM's results
    buffer_set offsets;
} method_state;

PC_METHOD_STATE(method_state)

// The outputs whose windows overlap a block of inputs, and the padded indices that contain both.
typedef struct {
    pc_block outputs, padded;
} block_extent;

static block_extent get_extent(const pc_conv *conv, const pc_block *block) {
    block_extent extent = {.outputs = *block, .padded = *block};
    for (int axis = PC_D; axis < PC_RANK; axis++) {
        const pyconv_window *window = &conv->windows[axis - PC_D];
        const int64_t start = block->start[axis];
        const int64_t end = start + block->size[axis];
        pc_range outputs = {.count = conv->output.y.shape[axis]};
        if (conv->padding_mode == PYCONV_ZEROS)
            outputs = pc_clip_range(pc_find_windows_overlapping(window, start, end), outputs.count);
        extent.outputs.start[axis] = outputs.first;
        extent.outputs.size[axis] = outputs.count;
        if (!outputs.count)
            continue;
        const int64_t first_tap = pc_get_window_start(window, outputs.first);
        extent.padded.start[axis] = pc_min(start, first_tap);
        extent.padded.size[axis] =
            pc_max(end, first_tap + pc_get_window_span(window, outputs.count)) - extent.padded.start[axis];
    }
    return extent;
}

// The largest sizes that a block's extent has at any position.
static block_extent get_max_extent(const pc_conv *conv, const int64_t *block_size) {
    const pc_block block = pc_make_block(block_size);
    block_extent extent = get_extent(conv, &block);
    for (int axis = PC_D; axis < PC_RANK; axis++) {
        if (block_size[axis] == conv->x.shape[axis])
            continue;
        const pyconv_window *window = &conv->windows[axis - PC_D];
        const int64_t halo = pc_get_window_span(window, 1) - 1;
        extent.outputs.size[axis] =
            pc_min(conv->output.y.shape[axis], pc_ceil_div(block_size[axis] + halo, window->stride));
        extent.padded.size[axis] = block_size[axis] + 2 * halo;
    }
    return extent;
}

static buffer_set get_buffer_bytes(const method_state *state, const pc_conv *conv, const int64_t *block_size) {
    const block_extent extent = get_max_extent(conv, block_size);
    const int64_t pixel_count = pc_count_pixels(extent.outputs.size);
    return (buffer_set){
        .rows = pixel_count / pc_max(1, extent.outputs.size[PC_W]) * sizeof(pc_offset_pair),
        .gradient = pc_saturating_mul(pixel_count, pc_count_group_outputs(conv)) * sizeof(real),
        .patches = pc_saturating_mul(pixel_count, state->patch_stride) * sizeof(real),
        .sums = pc_saturating_mul(pc_count_pixels(extent.padded.size), state->panel_channels) * sizeof(real),
        .output = pc_saturating_mul(pc_count_pixels(block_size), state->panel_channels) * sizeof(real),
    };
}

static size_t sum_bytes(buffer_set bytes) {
    return bytes.rows + bytes.gradient + bytes.patches + bytes.sums + bytes.output;
}

typedef struct {
    const method_state *state;
    const pc_conv *conv;
    size_t max_bytes;
} block_budget;

static bool fits_budget(const void *context, const int64_t *block_size) {
    const block_budget *budget = context;
    return sum_bytes(get_buffer_bytes(budget->state, budget->conv, block_size)) <= budget->max_bytes;
}

static method_state make_state(const pc_conv *conv, size_t max_bytes) {
    const int64_t input_count = pc_count_group_inputs(conv);
    method_state state = {.panel_channels = pc_split_evenly(input_count, MAX_PANEL_CHANNELS)};
    if (state.panel_channels < input_count)
        state.panel_channels = pc_round_to_vectors(state.panel_channels);
    state.panels_per_group = pc_ceil_div(input_count, state.panel_channels);
    const int64_t row_length = pc_saturating_mul(conv->windows[2].kernel, state.panel_channels);
    const int64_t row_count = conv->windows[0].kernel * conv->windows[1].kernel;
    state.rows_per_gemm = pc_split_evenly(row_count, pc_max(1, PC_NR / row_length));
    state.gemm_count = pc_ceil_div(row_count, state.rows_per_gemm);
    state.patch_stride = pc_round_to_vectors(state.rows_per_gemm * row_length);

    pc_partition *partition = &state.partition;
    *partition = pc_make_partition(conv->x.shape);
    partition->shape[PC_C] = conv->groups * state.panels_per_group;
    partition->block_size[PC_C] = 1;
    partition->channels_innermost = true;
    for (int i = 0; i < 3; i++) // padding that repeats the input ties the two ends of an axis together
        partition->preferred_size[PC_D + i] =
            conv->padding_mode == PYCONV_ZEROS ? pc_get_window_span(&conv->windows[i], 1) + (i == 2) : PC_SPLIT_NEVER;
    pc_fit_blocks(partition, fits_budget, &(block_budget){.state = &state, .conv = conv, .max_bytes = max_bytes});
    return state;
}

static double estimate_cycles(const pc_conv *conv, pc_conv_config *config) {
    const method_state state = make_state(conv, pc_tuning.model_l2_bytes / 2);
    const int64_t *size = state.partition.block_size;
    const buffer_set bytes = get_buffer_bytes(&state, conv, size);
    if (sum_bytes(bytes) > PC_SCRATCH_LIMIT / 2)
        return INFINITY;
    const int64_t m = pc_max(1, bytes.patches / sizeof(real) / state.patch_stride);
    const int64_t k = pc_count_group_outputs(conv);
    const pyconv_window *horizontal = &conv->windows[2];
    const int64_t run_count = horizontal->dilation > 1 ? horizontal->kernel : 1; // in each row of a patch
    const int64_t run_length = horizontal->kernel / run_count * state.panel_channels;
    const double row_vectors = run_count * (pc_count_vectors(run_length) + pc_tuning.partial_vector_penalty);
    const bool has_few_rows = pc_count_pixels(size) < 4 * size[PC_W]; // each addition then waits for the one before
    const double row_cycles =
        pc_estimate_gemm_cycles(m, state.patch_stride, k, PC_KC) / state.rows_per_gemm +
        row_vectors * m * (has_few_rows ? pc_tuning.col2im_serial_add_cycles : pc_tuning.col2im_add_cycles);
    const double load_cycles =
        pc_is_channels_last(&conv->output.y) ? pc_tuning.copy_vector_cycles : pc_tuning.transpose_vector_cycles;
    const int64_t panel_shape[] = {size[PC_N], state.panel_channels, size[PC_D], size[PC_H], size[PC_W]};
    const double block_cycles =
        conv->windows[0].kernel * conv->windows[1].kernel * row_cycles + m * pc_count_vectors(k) * load_cycles +
        (bytes.sums + bytes.output) / PC_VECTOR_BYTES * pc_tuning.col2im_sum_cycles +
        pc_estimate_copy_cycles(panel_shape, true, pc_is_channels_last(&conv->x)) + pc_tuning.col2im_block_cycles;
    const double weight_vectors =
        (double)state.partition.shape[PC_C] * state.gemm_count * k * pc_count_vectors(state.patch_stride);
    const double weight_cycles = config->request.weights_cached
                                     ? pc_estimate_fetch_cycles(weight_vectors * PC_VECTOR_BYTES)
                                     : pc_tuning.col2im_weight_cycles * weight_vectors;
    return block_cycles * pc_count_blocks(&state.partition) + weight_cycles;
}

// A panel is (GEMM, output channel, kernel row, kernel column, input channel).
static void pack_panel(const pc_conv_job *job, int64_t panel, real *dst, pc_worker *worker) {
    (void)worker;
    const method_state *state = get_state(job->plan);
    pyconv_tensor weight = pc_get_group_weights(job->conv, panel / state->panels_per_group);
    const int64_t first_channel = panel % state->panels_per_group * state->panel_channels;
    const int64_t height = weight.shape[PC_H];
    const int64_t row_length = weight.shape[PC_W] * state->panel_channels;
    const int64_t gemm_stride = weight.shape[PC_N] * state->patch_stride;
    pc_narrow(&weight, PC_C, first_channel, 1, pc_min(state->panel_channels, weight.shape[PC_C] - first_channel));
    memset(dst, 0, job->plan->packing.panel_size * sizeof(real));
    for (int64_t row = 0; row < weight.shape[PC_D] * height;) {
        const int64_t count = pc_min(state->rows_per_gemm - row % state->rows_per_gemm, height - row % height);
        pyconv_tensor taps = weight;
        pc_narrow(&taps, PC_D, row / height, 1, 1);
        pc_narrow(&taps, PC_H, row % height, 1, count);
        const pc_view view = {
            .data = dst + row / state->rows_per_gemm * gemm_stride + row % state->rows_per_gemm * row_length,
            .strides = {state->patch_stride, 1, 0, row_length, state->panel_channels},
        };
        pc_load(&view, &taps);
        row += count;
    }
}

static void plan_blocks(pc_conv_plan *plan, const pc_conv *conv) {
    method_state *state = get_state(plan);
    *state = make_state(conv, pc_get_l2_bytes(pc_tuning.col2im_l2_share));
    pc_balance_blocks(&state->partition, plan->schedule.thread_count);
    plan->schedule.block_count = pc_count_blocks(&state->partition);
    plan->packing = (pc_weight_packing){
        .pack_panel = pack_panel,
        .panel_count = state->partition.shape[PC_C],
        .panel_size = state->gemm_count * pc_count_group_outputs(conv) * state->patch_stride,
        .key.parameters = {conv->groups},
    };
}

static void reserve_scratch(pc_conv_plan *plan, const pc_conv *conv) {
    method_state *state = get_state(plan);
    const buffer_set bytes = get_buffer_bytes(state, conv, state->partition.block_size);
    pc_scratch_layout *scratch = &plan->schedule.scratch;
    state->offsets.rows = pc_reserve(scratch, bytes.rows);
    state->offsets.gradient = pc_reserve(scratch, bytes.gradient);
    state->offsets.patches = pc_reserve(scratch, bytes.patches);
    state->offsets.sums = pc_reserve(scratch, bytes.sums + PC_VECTOR_BYTES);
    state->offsets.output = pc_reserve(scratch, bytes.output);
}

// An input's terms arrive by the kernel's rows and then by the gradient's columns, whichever block it is in.
static void add_patches(const pc_conv_job *job, int64_t panel, const block_extent *extent, const pc_view *sums,
                        char *scratch) {
    const method_state *state = get_state(job->plan);
    const pc_conv *conv = job->conv;
    const pyconv_window *windows = conv->windows;
    const int64_t k = pc_count_group_outputs(conv);
    pc_block outputs = extent->outputs;
    outputs.start[PC_C] = panel / state->panels_per_group * k;
    outputs.size[PC_C] = k;
    const pyconv_tensor source = pc_slice(&conv->output.y, &outputs);
    const pc_view gradient = pc_make_interleaved_view((real *)(scratch + state->offsets.gradient), outputs.size, k);
    const pc_view patches =
        pc_make_interleaved_view((real *)(scratch + state->offsets.patches), outputs.size, state->patch_stride);
    pc_load(&gradient, &source);

    pc_view corners = *sums; // maps an output to the first tap of its patch
    for (int axis = PC_D; axis < PC_RANK; axis++) {
        const pyconv_window *window = &windows[axis - PC_D];
        corners.data +=
            (pc_get_window_start(window, outputs.start[axis]) - extent->padded.start[axis]) * sums->strides[axis];
        corners.strides[axis] *= window->stride;
    }
    pc_offset_pair *pixel_rows = (pc_offset_pair *)(scratch + state->offsets.rows);
    const int64_t pixel_row_count = pc_list_rows(corners.strides, patches.strides, outputs.size, pixel_rows);
    pc_gemm gemm = {
        .m = pc_count_pixels(outputs.size),
        .k = k,
        .tap_count = 1,
        .tap_offsets = &(pc_offset_pair){0},
        .a = gradient.data,
        .a_row_stride = k,
        .a_k_stride = 1,
        .b_k_stride = state->patch_stride,
        .c = patches.data,
        .c_row_stride = state->patch_stride,
    };
    const int64_t row_count = windows[0].kernel * windows[1].kernel;
    const int64_t row_length = windows[2].kernel * state->panel_channels;
    const int64_t run_length = windows[2].dilation > 1 ? state->panel_channels : row_length;
    for (int64_t row = 0; row < row_count; row++) {
        if (row % state->rows_per_gemm == 0) {
            gemm.n = pc_round_to_vectors(pc_min(state->rows_per_gemm, row_count - row) * row_length);
            gemm.b = job->packed_weights +
                     (panel * state->gemm_count + row / state->rows_per_gemm) * k * state->patch_stride;
            pc_run_gemm(&gemm);
        }
        real *dst = corners.data + row / windows[1].kernel * windows[0].dilation * sums->strides[PC_D] +
                    row % windows[1].kernel * windows[1].dilation * sums->strides[PC_H];
        const real *src = patches.data + row % state->rows_per_gemm * row_length;
        for (int64_t x = 0; x < outputs.size[PC_W]; x++)
            for (int64_t first = 0; first < row_length; first += run_length)
                pc_add_rows(dst + x * corners.strides[PC_W] + first * windows[2].dilation,
                            src + x * state->patch_stride + first, pixel_rows, pixel_row_count, run_length);
    }
}

// Adds the sums at padded indices to the inputs that they are the gradient of.
typedef struct {
    const pc_conv *conv;
    const pc_block *block, *padded;
    const pc_view *dst, *src;
} unpadding;

static void add_unpadded(const unpadding *context, int axis, ptrdiff_t dst_offset, ptrdiff_t src_offset) {
    const pc_conv *conv = context->conv;
    const pc_block *range = conv->padding_mode == PYCONV_ZEROS ? context->block : context->padded;
    const int64_t end = range->start[axis] + range->size[axis];
    for (int64_t index = range->start[axis]; index < end;) {
        const pc_padding_run run = pc_get_padding_run(conv->x.shape[axis], conv->padding_mode, index, 1, end - index);
        const int64_t count = axis == PC_W && run.step == 1 ? run.count : 1;
        const ptrdiff_t dst = dst_offset + (run.source - context->block->start[axis]) * context->dst->strides[axis];
        const ptrdiff_t src = src_offset + (index - context->padded->start[axis]) * context->src->strides[axis];
        if (axis == PC_W)
            pc_add(context->dst->data + dst, context->src->data + src, count * context->src->strides[PC_W]);
        else
            add_unpadded(context, axis + 1, dst, src);
        index += count;
    }
}

static pyconv_status run_block(const void *argument, int64_t index, pc_worker *worker) {
    const pc_conv_job *job = argument;
    const method_state *state = get_state(job->plan);
    const pc_conv *conv = job->conv;
    pc_block block = pc_get_block(&state->partition, index);
    const int64_t panel = block.start[PC_C];
    const int64_t input_count = pc_count_group_inputs(conv);
    const int64_t first_channel = panel % state->panels_per_group * state->panel_channels;
    block.start[PC_C] = panel / state->panels_per_group * input_count + first_channel;
    block.size[PC_C] = state->panel_channels;
    const block_extent extent = get_extent(conv, &block);
    const pc_view sums = pc_make_interleaved_view((real *)(worker->scratch + state->offsets.sums), extent.padded.size,
                                                  state->panel_channels);
    const pc_view buffer =
        pc_make_interleaved_view((real *)(worker->scratch + state->offsets.output), block.size, state->panel_channels);
    pc_zero(&sums, extent.padded.size);
    if (pc_count_pixels(extent.outputs.size))
        add_patches(job, panel, &extent, &sums, worker->scratch);

    block.size[PC_C] = pc_min(state->panel_channels, input_count - first_channel);
    const pc_output result = pc_get_input_gradient(conv);
    const pc_output_buffer output = pc_open_accumulators(&result, &block, &buffer);
    const unpadding context = {.conv = conv, .block = &block, .padded = &extent.padded, .dst = &buffer, .src = &sums};
    for (int64_t n = 0; n < block.size[PC_N]; n++)
        add_unpadded(&context, PC_D, n * buffer.strides[PC_N], n * sums.strides[PC_N]);
    pc_write_back(&output, &result, &block);
    return PYCONV_OK;
}

static const pc_conv_steps method_steps = {
    .estimate_cycles = estimate_cycles,
    .plan = plan_blocks,
    .reserve_scratch = reserve_scratch,
    .run_block = run_block,
};

const pc_conv_method pc_col2im_method = {.name = "col2im", .algorithms = PC_ALGORITHM(DIRECT), .steps = &method_steps};
