// A convolution with very few output pixels, such as a dense layer on one sample, as a GEMV for each pixel. Each
// weight is used so few times that packing would cost more than the arithmetic, so the weights are read unpacked.
#include "kernels/elementwise.h"
#include "kernels/gemv.h"
#include "ops/common/blocking.h"
#include "ops/common/weight_packing.h"
#include "ops/common/write_back.h"
#include "ops/conv/methods.h"
#include "runtime/scratch.h"

enum {
    MAX_PIXELS = 32,
    MAX_BLOCK_CHANNELS = 64,
    MAX_COLUMN_SUMS = 4096,  // of a block, for the L1 cache
    MAX_COLUMN_TERMS = 1024, // a longer running sum would lose accuracy
    COLUMN_TERM_CYCLES = 2,  // to broadcast an input
};

typedef enum {
    CHANNELS, // Each filter is contiguous, and the vector of a pixel is in the input of a pointwise layer.
    PATCHES,  // The vector is a copy of the pixel's window, in the order of a filter's weights.
    COLUMNS,  // As PATCHES, but the filters are the columns of a matrix that has a contiguous row for each term.
} method_variant;

typedef struct {
    int64_t block_channels;
    pc_input_layout input_layout;
    size_t patches_offset, output_offset, partial_offset;
} method_state;

PC_METHOD_STATE(method_state)

static bool has_contiguous_filters(const pyconv_tensor *weight) {
    const int64_t *shape = weight->shape;
    const pc_view view = pc_make_view(weight);
    const ptrdiff_t tap_stride = pc_get_plane_pixel_stride(view.strides, shape);
    const int64_t tap_count = pc_count_plane_pixels(shape);
    return (tap_stride == 1 && (shape[PC_C] == 1 || view.strides[PC_C] == tap_count)) ||
           (tap_stride == shape[PC_C] && view.strides[PC_C] == 1);
}

// The stride between the rows of weights in tap-major order, or 0 if they are in another.
static ptrdiff_t get_term_stride(const pyconv_tensor *weight) {
    const int64_t *shape = weight->shape;
    const pc_view view = pc_make_view(weight);
    const ptrdiff_t strides[] = {view.strides[PC_D], 0, view.strides[PC_H], view.strides[PC_W], view.strides[PC_C]};
    const int64_t size[] = {shape[PC_D], 1, shape[PC_H], shape[PC_W], shape[PC_C]};
    return view.strides[PC_N] == 1 ? pc_get_pixel_stride(strides, size) : 0;
}

static bool has_few_pixels(const pc_conv *conv) {
    return conv->groups == 1 && pc_count_pixels(conv->output.y.shape) <= MAX_PIXELS && pc_is_native(&conv->weight);
}

static bool supports_channels(const pc_conv *conv) {
    const pyconv_tensor *x = &conv->x;
    return has_few_pixels(conv) && has_contiguous_filters(&conv->weight) && pc_count_taps(conv->windows) == 1 &&
           pc_is_unpadded(conv->windows, x->shape, conv->output.y.shape) && pc_is_native(x) &&
           x->strides[PC_C] == sizeof(real);
}

static size_t get_patch_bytes(const pc_conv *conv) {
    return pc_saturating_mul(pc_count_pixels(conv->output.y.shape), pc_round_to_vectors(pc_count_terms(conv))) *
           sizeof(real);
}

static bool has_small_patches(const pc_conv *conv) {
    return has_few_pixels(conv) && get_patch_bytes(conv) <= PC_SCRATCH_LIMIT / 4;
}

static bool supports_patches(const pc_conv *conv) {
    return has_small_patches(conv) && has_contiguous_filters(&conv->weight);
}

static bool supports_columns(const pc_conv *conv) { return has_small_patches(conv) && get_term_stride(&conv->weight); }

static double estimate_patch_cycles(const pc_conv *conv, method_variant variant) {
    const bool is_interleaved =
        variant == COLUMNS || pc_is_channels_last(&conv->weight) || pc_count_taps(conv->windows) == 1;
    int64_t shape[PC_RANK];
    memcpy(shape, conv->weight.shape, sizeof shape);
    shape[PC_N] = 1;
    return pc_count_pixels(conv->output.y.shape) *
           (pc_tuning.packing_phase_cycles +
            pc_estimate_copy_cycles(shape, pc_is_channels_last(&conv->x), is_interleaved));
}

static double estimate_cycles(const pc_conv *conv, pc_conv_config *config) {
    const method_variant variant = config->method->variant;
    if (variant == COLUMNS && config->request.weights_cached) // packed panels are at least as fast
        return INFINITY;
    const double term_count = pc_count_terms(conv);
    const double filter_count = pc_count_group_outputs(conv);
    const double pixel_cycles =
        variant == COLUMNS
            ? term_count * (pc_tuning.dense_vector_cycles * pc_count_vectors(filter_count) + COLUMN_TERM_CYCLES)
            : filter_count *
                  (pc_tuning.dense_vector_cycles * pc_count_vectors(term_count) + pc_tuning.gemv_reduction_cycles);
    const double weight_bytes = (double)pc_count_elements(conv->weight.shape) * sizeof(real);
    return fmax(pc_count_pixels(conv->output.y.shape) * pixel_cycles,
                pc_tuning.dense_fetch_factor * pc_estimate_fetch_cycles(weight_bytes)) +
           (variant == CHANNELS ? 0 : estimate_patch_cycles(conv, variant));
}

static void plan_blocks(pc_conv_plan *plan, const pc_conv *conv) {
    method_state *state = get_state(plan);
    if (plan->config.method->variant == CHANNELS)
        state->input_layout = pc_make_unpacked_layout(conv->windows, &conv->x);
    const int64_t filter_count = pc_count_group_outputs(conv);
    const int64_t thread_filters = pc_ceil_div(filter_count, plan->schedule.thread_count);
    if (plan->config.method->variant == COLUMNS) {
        const int64_t max_channels = MAX_COLUMN_SUMS / pc_count_pixels(conv->output.y.shape);
        state->block_channels = pc_round_up(pc_split_evenly(thread_filters, max_channels), PC_LINE_VALUES);
    } else {
        state->block_channels = pc_round_up(pc_split_evenly(thread_filters, MAX_BLOCK_CHANNELS), PC_GEMV_ROWS);
    }
    plan->schedule.block_count = pc_ceil_div(filter_count, state->block_channels);
}

static ptrdiff_t get_sum_stride(const method_state *state) { return pc_round_to_vectors(state->block_channels); }

static void reserve_scratch(pc_conv_plan *plan, const pc_conv *conv) {
    method_state *state = get_state(plan);
    pc_scratch_layout *scratch = &plan->schedule.scratch;
    const size_t bytes = pc_count_pixels(conv->output.y.shape) * get_sum_stride(state) * sizeof(real);
    state->output_offset = pc_reserve(scratch, bytes);
    if (plan->config.method->variant != CHANNELS)
        state->patches_offset = pc_reserve(scratch, get_patch_bytes(conv));
    if (plan->config.method->variant == COLUMNS)
        state->partial_offset = pc_reserve(scratch, bytes);
}

static void pack_patches(const pc_view *patches, const pc_conv *conv, method_variant variant) {
    pc_partition pixels = pc_make_partition(conv->output.y.shape);
    for (int axis = 0; axis < PC_RANK; axis++)
        pixels.block_size[axis] = axis == PC_C ? pixels.shape[axis] : 1;
    pc_region window = pc_make_region(conv->weight.shape);
    window.count[PC_N] = 1;
    pc_view patch =
        variant == COLUMNS ? pc_make_tap_major_view(NULL, conv->weight.shape, 1) : pc_make_view(&conv->weight);
    for (int64_t index = 0; index < pc_count_blocks(&pixels); index++) {
        const pc_block pixel = pc_get_block(&pixels, index);
        window.start[PC_N] = pixel.start[PC_N];
        for (int axis = PC_D; axis < PC_RANK; axis++) {
            window.start[axis] = pc_get_window_start(&conv->windows[axis - PC_D], pixel.start[axis]);
            window.step[axis] = conv->windows[axis - PC_D].dilation;
        }
        patch.data = patches->data + pc_get_offset(patches->strides, pixel.start);
        pc_load_padded(&patch, &conv->x, conv->padding_mode, &window);
    }
}

static pc_view open_input(const pc_conv_job *job, const pc_block *block, pc_worker *worker) {
    const method_state *state = get_state(job->plan);
    if (job->plan->config.method->variant == CHANNELS)
        return pc_pack_block_input(job->conv, &state->input_layout, NULL, block);
    const pc_view patches = pc_make_interleaved_view((real *)(worker->scratch + state->patches_offset), block->size,
                                                     pc_round_to_vectors(pc_count_terms(job->conv)));
    if (pc_is_first_block(worker))
        pack_patches(&patches, job->conv, job->plan->config.method->variant);
    return patches;
}

static void add_dot_products(const pc_view *sums, const pc_view *input, const pc_conv *conv, const pc_block *block) {
    const pc_view weights = pc_make_view(&conv->weight);
    pc_offset_pair rows[MAX_PIXELS];
    const int64_t row_count = pc_list_rows(input->strides, sums->strides, block->size, rows);
    ptrdiff_t filter_offsets[PC_GEMV_ROWS];
    // Filters that are far apart make long streams, which hardware prefetchers follow at a higher bandwidth.
    const int64_t stream_length = pc_ceil_div(block->size[PC_C], PC_GEMV_ROWS);
    for (int i = 0; i < PC_GEMV_ROWS; i++)
        filter_offsets[i] = i * stream_length * weights.strides[PC_N];
    const int64_t term_count = pc_count_terms(conv);
    for (int64_t first = 0; first < term_count; first += PC_MAX_GEMV_LENGTH) {
        pc_gemv gemv = pc_make_dot_products(pc_min(PC_MAX_GEMV_LENGTH, term_count - first));
        gemv.row_offsets = filter_offsets;
        gemv.sum_stride = stream_length;
        for (int64_t filter = 0; filter < stream_length; filter++) {
            gemv.a = weights.data + (block->start[PC_C] + filter) * weights.strides[PC_N] + first;
            gemv.row_count = pc_ceil_div(block->size[PC_C] - filter, stream_length);
            for (const pc_offset_pair *row = rows; row < rows + row_count; row++)
                for (int64_t x = 0; x < block->size[PC_W]; x++) {
                    gemv.b = input->data + row->a + x * input->strides[PC_W] + first;
                    gemv.sums = sums->data + row->b + x * sums->strides[PC_W] + filter;
                    pc_run_gemv(&gemv);
                }
        }
    }
}

static pyconv_status add_weight_rows(const pc_view *sums, const pc_view *patches, const pc_conv_job *job,
                                     const pc_block *block, pc_worker *worker) {
    const pc_conv *conv = job->conv;
    real *partial_sums = (real *)(worker->scratch + get_state(job->plan)->partial_offset);
    pc_weighted_rows product = {
        .sums = partial_sums,
        .sum_count = pc_count_pixels(block->size),
        .sum_stride = sums->strides[PC_W],
        .row_stride = get_term_stride(&conv->weight),
        .weight_stride = patches->strides[PC_W],
        .length = block->size[PC_C],
    };
    const int64_t term_count = pc_count_terms(conv);
    for (int64_t first = 0; first < term_count; first += MAX_COLUMN_TERMS) {
        if (first)
            PC_TRY(pc_poll_status(worker)); // a block of many filters is long
        product.rows = (const real *)conv->weight.data + first * product.row_stride + block->start[PC_C];
        product.row_count = pc_min(MAX_COLUMN_TERMS, term_count - first);
        product.weights = patches->data + first;
        memset(partial_sums, 0, product.sum_count * product.sum_stride * sizeof(real));
        pc_add_weighted_rows(&product);
        for (int64_t i = 0; i < product.sum_count; i++)
            pc_add(sums->data + i * product.sum_stride, partial_sums + i * product.sum_stride, product.length);
    }
    return PYCONV_OK;
}

static pyconv_status run_block(const void *argument, int64_t index, pc_worker *worker) {
    const pc_conv_job *job = argument;
    const method_state *state = get_state(job->plan);
    const pc_conv *conv = job->conv;
    pc_block block = pc_make_block(conv->output.y.shape);
    block.start[PC_C] = index * state->block_channels;
    block.size[PC_C] = pc_min(state->block_channels, block.size[PC_C] - block.start[PC_C]);
    const pc_view input = open_input(job, &block, worker);
    const pc_view sums =
        pc_make_interleaved_view((real *)(worker->scratch + state->output_offset), block.size, get_sum_stride(state));
    const pc_output_buffer output = pc_open_accumulators(&conv->output, &block, &sums);
    if (job->plan->config.method->variant == COLUMNS)
        PC_TRY(add_weight_rows(&sums, &input, job, &block, worker));
    else
        add_dot_products(&sums, &input, conv, &block);
    pc_write_back(&output, &conv->output, &block);
    return PYCONV_OK;
}

static const pc_conv_steps method_steps = {
    .estimate_cycles = estimate_cycles,
    .plan = plan_blocks,
    .reserve_scratch = reserve_scratch,
    .run_block = run_block,
};

const pc_conv_method pc_dense_method = {
    .name = "dense",
    .algorithms = PC_ALGORITHM(POINTWISE) | PC_ALGORITHM(DIRECT),
    .supports = supports_channels,
    .steps = &method_steps,
    .variant = CHANNELS,
};

const pc_conv_method pc_dense_patches_method = {
    .name = "dense_patches",
    .algorithms = PC_ALGORITHM(DIRECT),
    .supports = supports_patches,
    .steps = &method_steps,
    .variant = PATCHES,
};

const pc_conv_method pc_dense_columns_method = {
    .name = "dense_columns",
    .algorithms = PC_ALGORITHM(DIRECT),
    .supports = supports_columns,
    .steps = &method_steps,
    .variant = COLUMNS,
};
