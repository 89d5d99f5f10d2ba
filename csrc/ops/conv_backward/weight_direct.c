// The weight gradient, dw[tap][c][k] = sum over pixels of x[pixel + tap][c] * dy[pixel][k], computed directly: as a
// GEMM with M = taps x input channels, N = output channels and K = pixels, or as GEMVs where N would leave the lanes
// empty.
#include "kernels/gemm.h"
#include "kernels/gemv.h"
#include "ops/common/blocking.h"
#include "ops/common/write_back.h"
#include "ops/conv_backward/methods.h"
#include "ops/conv_backward/split_k.h"
#include "runtime/trace.h"

// The methods' variants.
typedef enum {
    GEMM,
    GEMV_NHWC, // the lanes run over the channels of a depthwise layer
    GEMV_NCHW, // the lanes run over pixels
} kernel_kind;

// A GEMM with a shorter K would reload its sums too often, so such a block may exceed the cache.
enum { MIN_GEMM_PIXELS = PC_KC };

enum { MIN_TRANSPOSING_OUTPUTS = 256 };

typedef struct {
    pc_split_k split_k;
    pc_input_layout input_layout;
    struct {
        size_t taps, term_offsets, rows, input, gradient;
    } offsets;
} method_state;

PC_METHOD_STATE(method_state)

static kernel_kind get_kind(const pc_conv_job *job) { return job->plan->config.method->variant; }

// The GEMM broadcasts the input from any layout, so that stays as it is, unless many panels read it from beyond the
// cache: only planes stream well.
static bool packs_gemm_input_planar(const pc_conv *conv) {
    const int64_t inputs_per_output = pc_min(conv->windows[1].stride, conv->windows[1].kernel) *
                                      pc_min(conv->windows[2].stride, conv->windows[2].kernel);
    const double min_block_bytes =
        (double)MIN_GEMM_PIXELS * inputs_per_output * pc_count_group_inputs(conv) * sizeof(real);
    return !pc_is_channels_last(&conv->x) || (min_block_bytes >= pc_tuning.weight_gemm_block_bytes &&
                                              pc_count_group_outputs(conv) >= MIN_TRANSPOSING_OUTPUTS);
}

static pc_input_format get_input_format(const pc_conv *conv, kernel_kind kind) {
    const bool planar = kind == GEMM ? packs_gemm_input_planar(conv) : kind == GEMV_NCHW;
    return (pc_input_format){
        .axes = {PC_PACK_COMPACT, PC_PACK_COMPACT, kind == GEMV_NCHW ? PC_PACK_PHASES : PC_PACK_COMPACT},
        .planar = planar,
        .aligned = kind == GEMV_NCHW,
        .padded_stride = !planar && (kind == GEMV_NHWC || conv->x.shape[PC_C] >= 4 * PC_LANES),
    };
}

static double estimate_cycles(const pc_conv *conv, pc_conv_config *config) {
    const kernel_kind kind = config->method->variant;
    const int64_t *shape = conv->output.y.shape;
    const int64_t pixel_count = pc_count_pixels(shape);
    const int64_t term_count = pc_count_terms(conv);
    const double packing_cycles =
        pc_estimate_packing_cycles(&conv->x, conv->windows, shape, get_input_format(conv, kind)) +
        pc_estimate_copy_cycles(shape, pc_is_channels_last(&conv->output.y), kind != GEMV_NCHW);
    if (kind == GEMM) {
        const double gemm_cycles =
            pc_estimate_gemm_cycles(term_count, pc_count_group_outputs(conv), pixel_count, PC_KC);
        const double slicing_cycles = conv->groups > 1 ? pc_tuning.weight_group_pixel_cycles * pixel_count : 0;
        return packing_cycles + conv->groups * (gemm_cycles + slicing_cycles);
    }
    const double term_cycles = kind == GEMV_NCHW ? pc_tuning.gemv_unaligned_cycles : pc_tuning.gemv_aligned_cycles;
    const double vector_cycles = fmax(term_count * term_cycles, pc_tuning.fma_latency);
    // Few channels still take a whole cache line for each packed pixel.
    const double line_count = shape[PC_C] < PC_LINE_VALUES ? pc_count_pixels(conv->x.shape) + pixel_count : 0;
    if (kind == GEMV_NHWC)
        return packing_cycles + pc_tuning.stream_vector_cycles * line_count +
               vector_cycles * pixel_count * pc_count_vectors(shape[PC_C]);
    const int64_t row_count = pc_count_plane_pixels(shape) / shape[PC_W];
    // Each block reduces every term's sum, and many input channels leave a block room for few pixels.
    const double input_bytes = (double)pc_count_plane_pixels(shape) * pc_count_group_inputs(conv) * sizeof(real);
    const double blocks_per_plane = fmax(1, input_bytes * conv->windows[0].kernel * conv->windows[1].kernel /
                                                pc_tuning.weight_gemv_nchw_block_bytes);
    const double plane_cycles =
        row_count * (pc_count_vectors(shape[PC_W]) + pc_tuning.gemv_segment_vectors) * vector_cycles +
        pc_tuning.gemv_reduction_cycles * term_count * blocks_per_plane;
    // Such blocks also pack the rows of their halos again.
    const double halo_rows = pc_max(0, pc_ceil_div(conv->windows[1].kernel, conv->windows[1].stride) - 1);
    const double packing_factor = 1 + halo_rows * fmin(1, (blocks_per_plane - 1) / row_count);
    return packing_factor * packing_cycles + (double)shape[PC_C] * shape[PC_N] * plane_cycles;
}

// The packed output gradient holds one panel for the GEMM, and all of a block's channels otherwise.
static int64_t count_packed_channels(const pc_conv_job *job, const int64_t *size) {
    return get_kind(job) == GEMM ? pc_get_panel_width(pc_count_group_outputs(job->conv)) : size[PC_C];
}

static pc_view make_gradient_view(const pc_conv_job *job, real *data, const int64_t *size) {
    if (get_kind(job) == GEMV_NCHW)
        return pc_make_planar_view(data, size, size[PC_W]);
    const int64_t channels = count_packed_channels(job, size);
    return pc_make_interleaved_view(data, size, get_kind(job) == GEMM ? channels : pc_pad_stride(channels));
}

static size_t get_gradient_bytes(const pc_conv_job *job, const int64_t *size) {
    const int64_t channels = get_kind(job) == GEMV_NCHW ? size[PC_C] : pc_pad_stride(count_packed_channels(job, size));
    return pc_saturating_mul(pc_count_pixels(size), channels) * sizeof(real);
}

// The blocks set the order of the sum, so their sizes are in bytes, not shares of this CPU's cache.
static bool fits_cache(const void *context, const int64_t *block_size) {
    const pc_conv_job *job = context;
    const kernel_kind kind = get_kind(job);
    const double max_bytes = kind == GEMV_NCHW                                ? pc_tuning.weight_gemv_nchw_block_bytes
                             : kind == GEMV_NHWC                              ? pc_tuning.weight_gemv_nhwc_block_bytes
                             : pc_count_pixels(block_size) <= MIN_GEMM_PIXELS ? pc_tuning.weight_gemm_small_block_bytes
                                                                              : pc_tuning.weight_gemm_block_bytes;
    const pc_input_layout layout = pc_make_block_layout(job->conv, block_size, get_input_format(job->conv, kind));
    return layout.bytes + get_gradient_bytes(job, block_size) <= max_bytes;
}

static void plan_blocks(pc_conv_plan *plan, const pc_conv *conv) {
    method_state *state = get_state(plan);
    const pc_conv_job job = {.plan = plan, .conv = conv};
    const kernel_kind kind = get_kind(&job);
    const int64_t group_outputs = pc_count_group_outputs(conv);
    pc_partition *partition = &state->split_k.partition;
    *partition = pc_make_partition(conv->output.y.shape);
    pc_limit_halo_overhead(partition, conv->windows, kind == GEMV_NCHW ? 64 * PC_LANES : 128);
    partition->granularity[PC_C] = kind == GEMV_NHWC ? PC_LANES : group_outputs;
    // A halo may fill the cache by itself, and a block that is narrower than it would then gain nothing.
    if (kind == GEMV_NCHW)
        partition->granularity[PC_W] =
            pc_round_to_vectors(pc_ceil_div(pc_get_window_span(&conv->windows[2], 1), conv->windows[2].stride));
    partition->preferred_size[PC_C] = pc_is_channels_last(&conv->x) ? 32 * PC_LANES : PC_SPLIT_EARLY;
    pc_fit_blocks(partition, fits_cache, &job);
    if (conv->groups == 1)
        partition->granularity[PC_C] = kind == GEMM ? pc_get_panel_width(group_outputs) : 1;
    pc_plan_split_k(plan, conv, plan->config.cycles, 0);
    state->split_k.overwrites_sums = kind == GEMM;
    state->split_k.stores_weights = kind == GEMM && state->split_k.split_count == 1;
    state->input_layout = pc_make_block_layout(conv, partition->block_size, get_input_format(conv, kind));
}

static void reserve_scratch(pc_conv_plan *plan, const pc_conv *conv) {
    method_state *state = get_state(plan);
    const int64_t *size = state->split_k.partition.block_size;
    pc_scratch_layout *scratch = &plan->schedule.scratch;
    state->offsets.taps = pc_reserve(scratch, pc_count_taps(conv->windows) * sizeof(pc_offset_pair));
    state->offsets.term_offsets = pc_reserve(scratch, pc_count_terms(conv) * sizeof(ptrdiff_t));
    state->offsets.rows = pc_reserve(scratch, pc_count_pixels(size) / size[PC_W] * sizeof(pc_offset_pair));
    state->offsets.input = pc_reserve(scratch, state->input_layout.bytes);
    state->offsets.gradient = pc_reserve(scratch, get_gradient_bytes(&(pc_conv_job){.plan = plan, .conv = conv}, size));
}

// From one term's row of sums to the next one's.
static ptrdiff_t get_sum_stride(const method_state *state) {
    return pc_min(state->split_k.sum_strides[PC_C], state->split_k.sum_strides[PC_W]);
}

// Lists the input offset of each term, in the order of the rows of sums.
static void list_term_offsets(const pc_conv_job *job, char *scratch) {
    const method_state *state = get_state(job->plan);
    const pc_conv *conv = job->conv;
    const ptrdiff_t *sum_strides = state->split_k.sum_strides;
    pc_offset_pair *taps = (pc_offset_pair *)(scratch + state->offsets.taps);
    ptrdiff_t *offsets = (ptrdiff_t *)(scratch + state->offsets.term_offsets);
    pc_list_taps(&state->input_layout, conv->windows, sum_strides, taps);
    for (int64_t c = 0; c < pc_count_group_inputs(conv); c++)
        for (const pc_offset_pair *tap = taps; tap < taps + pc_count_taps(conv->windows); tap++)
            offsets[(c * sum_strides[PC_C] + tap->b) / get_sum_stride(state)] =
                tap->a + c * state->input_layout.strides[PC_C];
}

// With so few channels, the panels of the output gradient fill the cache lines that they touch.
static bool can_read_unpacked(const pyconv_tensor *gradient, int64_t group_outputs) {
    if (!pc_is_native(gradient))
        return false;
    const pc_view view = pc_make_view(gradient);
    return view.strides[PC_C] == 1 && group_outputs % PC_LANES == 0 && view.strides[PC_W] > 0 &&
           view.strides[PC_W] <= 2 * PC_NR &&
           pc_get_plane_pixel_stride(view.strides, gradient->shape) == view.strides[PC_W];
}

// Without a reduction, each panel's sums are contiguous, and become weights while they are in cache. A task of one
// block reuses the sums of its first panel.
static void run_storing_gemm(const pc_conv_job *job, const pc_split_k_step *step, int64_t channel, pc_gemm gemm) {
    const method_state *state = get_state(job->plan);
    const pc_conv *conv = job->conv;
    gemm.c = job->partial_sums + (step->is_first && step->is_last ? step->block.start[PC_C] : channel) * gemm.m;
    gemm.c_row_stride = gemm.n;
    pc_run_gemm(&gemm);
    if (!step->is_last)
        return;
    pc_trace("weight_gemm.stored_panel");
    pc_view sums = {.data = gemm.c, .strides[PC_N] = 1};
    for (int axis = PC_C; axis < PC_RANK; axis++)
        sums.strides[axis] = state->split_k.sum_strides[axis] / get_sum_stride(state) * gemm.n;
    pyconv_tensor weights = pc_get_group_weights(conv, channel / pc_count_group_outputs(conv));
    pc_narrow(&weights, PC_N, channel % pc_count_group_outputs(conv), 1, gemm.n);
    pc_store(&weights, &sums);
}

static void accumulate_block(const pc_conv_job *job, const pc_split_k_step *step, char *scratch) {
    const pc_block *block = &step->block;
    const pc_view *sums = &step->sums;
    const method_state *state = get_state(job->plan);
    const pc_conv *conv = job->conv;
    const kernel_kind kind = get_kind(job);
    const int64_t group_outputs = pc_count_group_outputs(conv);
    const int64_t width = block->size[PC_W];
    const pc_view input = pc_pack_block_input(conv, &state->input_layout, scratch + state->offsets.input, block);
    const pyconv_tensor block_gradient = pc_slice(&conv->output.y, block);
    const bool is_unpacked = kind == GEMM && can_read_unpacked(&block_gradient, group_outputs);
    const pc_view gradient = is_unpacked
                                 ? pc_make_view(&block_gradient)
                                 : make_gradient_view(job, (real *)(scratch + state->offsets.gradient), block->size);
    pc_offset_pair *rows = (pc_offset_pair *)(scratch + state->offsets.rows);
    const int64_t row_count = pc_list_rows(input.strides, gradient.strides, block->size, rows);
    pc_gemv gemv = {
        .row_count = pc_count_terms(conv),
        .row_offsets = (ptrdiff_t *)(scratch + state->offsets.term_offsets),
        .segment_count = row_count,
        .segments = rows,
        .vector_count = kind == GEMV_NHWC ? width : pc_count_vectors(width),
        .a_stride = kind == GEMV_NHWC ? input.strides[PC_W] : PC_LANES,
        .b_stride = kind == GEMV_NHWC ? gradient.strides[PC_W] : PC_LANES,
        .per_channel = kind == GEMV_NHWC,
        .sum_stride = get_sum_stride(state),
    };
    pc_gemm gemm = {
        .m = gemv.row_count,
        .k = width,
        .tap_count = row_count,
        .tap_offsets = rows,
        .a_row_offsets = gemv.row_offsets,
        .a_k_stride = input.strides[PC_W],
        .b = gradient.data,
        .b_k_stride = gradient.strides[PC_W],
        .c_row_stride = gemv.sum_stride,
        .accumulates = !step->is_first,
    };
    // Rows that follow each other in the input are one longer run.
    const ptrdiff_t pixel_stride =
        pc_get_pixel_stride(input.strides, (int64_t[]){1, 1, block->size[PC_D], block->size[PC_H], width});
    if (kind == GEMM && pixel_stride) {
        gemm.k = pc_count_plane_pixels(block->size);
        gemm.a_k_stride = pixel_stride;
        gemm.tap_count =
            pc_list_rows(input.strides, gradient.strides, (int64_t[]){block->size[PC_N], 1, 1, 1, 1}, rows);
    }
    if (kind != GEMM)
        pc_load(&gradient, &block_gradient);
    const int64_t end = block->start[PC_C] + block->size[PC_C];
    for (pc_block part = *block; part.start[PC_C] < end; part.start[PC_C] += part.size[PC_C]) {
        const int64_t channel = part.start[PC_C] - block->start[PC_C];
        const int64_t group = part.start[PC_C] / group_outputs - block->start[PC_C] / group_outputs;
        const real *group_input = input.data + group * pc_count_group_inputs(conv) * input.strides[PC_C];
        if (kind == GEMM) {
            part.size[PC_C] =
                pc_min(count_packed_channels(job, block->size), group_outputs - part.start[PC_C] % group_outputs);
            const pyconv_tensor src = pc_slice(&conv->output.y, &part);
            if (is_unpacked)
                gemm.b = gradient.data + channel;
            else
                pc_load(&gradient, &src);
            gemm.n = part.size[PC_C];
            gemm.a = group_input;
            gemm.c = sums->data + channel;
            if (state->split_k.stores_weights)
                run_storing_gemm(job, step, part.start[PC_C], gemm);
            else
                pc_run_gemm(&gemm);
        } else {
            part.size[PC_C] = kind == GEMV_NHWC ? pc_min(PC_LANES, end - part.start[PC_C]) : 1;
            gemv.lanes = kind == GEMV_NHWC ? part.size[PC_C] : width - (gemv.vector_count - 1) * PC_LANES;
            gemv.a = group_input;
            gemv.b = gradient.data + channel * gradient.strides[PC_C];
            gemv.sums = sums->data + channel;
            pc_run_gemv(&gemv);
        }
    }
}

static pyconv_status run_task(const void *argument, int64_t index, pc_worker *worker) {
    const pc_conv_job *job = argument;
    if (pc_is_first_block(worker))
        list_term_offsets(job, worker->scratch);
    return pc_run_split_k_task(job, index, worker, accumulate_block);
}

static const pc_conv_steps method_steps = {
    .estimate_cycles = estimate_cycles,
    .plan = plan_blocks,
    .reserve_scratch = reserve_scratch,
    .run_block = run_task,
};

const pc_conv_method pc_weight_gemm_method = {
    .name = "weight_gemm",
    .algorithms = PC_ALGORITHM(DIRECT),
    .steps = &method_steps,
    .variant = GEMM,
};

const pc_conv_method pc_weight_gemv_nhwc_method = {
    .name = "weight_gemv_nhwc",
    .algorithms = PC_ALGORITHM(DIRECT),
    .supports = pc_has_one_channel_per_group,
    .steps = &method_steps,
    .variant = GEMV_NHWC,
};

const pc_conv_method pc_weight_gemv_nchw_method = {
    .name = "weight_gemv_nchw",
    .algorithms = PC_ALGORITHM(DIRECT),
    .steps = &method_steps,
    .variant = GEMV_NCHW,
};
