// Overlap-save convolution by FFT, for large kernels and few channels. A block is one tile of fft_tiling.h, with one
// plane for each channel of its group.
#include "kernels/activation.h"
#include "kernels/elementwise.h"
#include "kernels/value_scan.h"
#include "kernels/window_mask.h"
#include "ops/common/input_packing.h"
#include "ops/common/write_back.h"
#include "ops/conv/fft_integers.h"
#include "ops/conv/fft_split.h"
#include "ops/conv/fft_tiling.h"
#include "ops/conv/methods.h"
#include "runtime/scratch.h"
#include "runtime/trace.h"

// Samples within 2^-limit and 2^limit neither overflow nor go subnormal in a transform.
enum { MAX_UNSCALED_EXPONENT = 24 };

typedef struct {
    pc_fft_tiling tiling;
    struct {
        size_t planes, products, samples, kernel_rows;
    } offsets;
} method_state;

PC_METHOD_STATE(method_state)

static bool supports(const pc_conv *conv) {
    return !conv->output.upsampling && conv->windows[1].stride == 1 && conv->windows[2].stride == 1;
}

// A panel is the spectrum of one kernel.
static void pack_spectrum(const pc_conv_job *job, int64_t panel, real *dst, pc_worker *worker) {
    const pc_fft_tiling *tiling = &get_state(job->plan)->tiling;
    const int64_t output = panel / pc_count_group_inputs(job->conv);
    const int64_t group_outputs = pc_count_group_outputs(job->conv);
    const pyconv_tensor kernel = pc_slice_fft_kernel(pc_get_group_weights(job->conv, output / group_outputs),
                                                     output % group_outputs, panel % pc_count_group_inputs(job->conv));
    const int64_t span = pc_embed_kernel(dst, tiling->length, tiling->strides, &kernel);
    pc_transform_kernel(dst, tiling->length, span, worker); // the loop records an interrupt
}

static void plan_blocks(pc_conv_plan *plan, const pc_conv *conv) {
    pc_fft_tiling *tiling = &get_state(plan)->tiling;
    *tiling = pc_make_fft_tiling(conv, plan->config.parameters);
    plan->schedule.block_count = conv->groups * pc_count_blocks(&tiling->tiles);
    // A stride that no tap is multiplied by does not tell packings apart.
    const ptrdiff_t slice_stride = conv->windows[0].kernel > 1 ? tiling->strides[PC_D] : 0;
    const ptrdiff_t row_stride = conv->windows[1].kernel > 1 ? tiling->strides[PC_H] : 0;
    plan->packing = (pc_weight_packing){
        .pack_panel = pack_spectrum,
        .panel_count = pc_count_spectra(conv) * pc_count_group_inputs(conv),
        .panel_size = tiling->length,
        .key.parameters = {tiling->length, slice_stride, row_stride, conv->groups},
    };
}

static void reserve_scratch(pc_conv_plan *plan, const pc_conv *conv) {
    method_state *state = get_state(plan);
    pc_scratch_layout *scratch = &plan->schedule.scratch;
    const size_t plane_bytes = state->tiling.strides[PC_C] * sizeof(real);
    const int64_t input_count = pc_count_group_inputs(conv);
    const int64_t output_count = pc_count_group_outputs(conv);
    state->offsets.planes = pc_reserve(scratch, pc_max(input_count, output_count) * plane_bytes);
    state->offsets.products = pc_reserve(scratch, pc_count_product_values(output_count) * sizeof(real));
    state->offsets.samples = input_count > 1 ? pc_reserve(scratch, plane_bytes) : state->offsets.planes;
    state->offsets.kernel_rows = pc_reserve(scratch, pc_count_kernel_rows(conv) * sizeof(pc_offset_pair));
}

// One tile of a running job.
typedef struct {
    const pc_conv_job *job;
    pc_worker *worker;
    pc_fft_tile tile;
    const real *spectra; // of its group
} tile_task;

// Whether sums of samples up to `maximum` must be exact. Each window of a level has a term near its maximum. Only
// float64 runs on integers.
static bool needs_rounding(const tile_task *task, real maximum) {
    return PC_BITS == 64 && task->job->operands.are_integers && maximum < 0x1p53 * PC_FFT_MAX_RATIO;
}

// Replaces the input planes by the output planes of the samples up to `maximum`.
static pyconv_status correlate_level(const tile_task *task, real maximum, bool has_larger_samples) {
    const pc_fft_tile *tile = &task->tile;
    const method_state *state = get_state(task->job->plan);
    const pc_fft_planes planes = {
        .data = tile->planes.data,
        .length = tile->length,
        .stride = tile->planes.strides[PC_C],
        .input_count = pc_count_group_inputs(tile->conv),
        .output_count = pc_count_group_outputs(tile->conv),
        .kernels = task->spectra,
        .products = (real *)(task->worker->scratch + state->offsets.products),
    };
    // Both the scale and its inverse stay normal.
    const int max_exponent = PC_BITS == 32 ? 126 : 1022;
    int exponent = pc_max(-max_exponent, pc_min(ilogb(maximum), max_exponent));
    if (pc_abs(exponent) <= MAX_UNSCALED_EXPONENT || needs_rounding(task, maximum))
        exponent = 0;
    for (int64_t input = 0; (exponent || has_larger_samples) && input < planes.input_count; input++)
        pc_scale_up_to(planes.data + input * planes.stride, tile->samples, tile->input_span, maximum,
                       ldexp(1, -exponent));
    if (needs_rounding(task, maximum))
        return pc_correlate_integers(tile, planes, maximum, pc_max(1, task->job->operands.max_weight_exponent + 1),
                                     task->worker);

    PC_TRY(pc_transform_planes(&planes, task->worker));
    for (int64_t output = 0; output < planes.output_count; output++) {
        real *results = planes.data + output * planes.stride;
        if (exponent)
            pc_scale(results, tile->output_span, ldexp(1, exponent));
        if (task->job->operands.are_nonnegative)
            pc_activate(results, results, tile->output_span, &(pc_activation){PYCONV_RELU});
    }
    return PYCONV_OK;
}

static void store_tile(const pc_fft_tile *tile, real *results) {
    pc_view view = tile->planes;
    view.data = results;
    const pc_block block = pc_make_block(tile->conv->output.y.shape);
    pc_write_back_planar_sums(&view, &tile->conv->output, &block);
}

static bool passes_range_check(const pc_fft_tile *tile, real maximum) {
    return isfinite(maximum) && pc_has_large_sample_in_each_window(tile, maximum / PC_FFT_MAX_RATIO);
}

// Adds a level to the split's results: its `selected` outputs, or all of them if that is null.
static pyconv_status add_level(const tile_task *task, pc_fft_split *split, real maximum, const uint8_t *selected) {
    const pc_fft_tile *tile = &task->tile;
    PC_TRY(correlate_level(task, maximum, selected));
    for (int64_t output = 0; output < pc_count_group_outputs(tile->conv); output++) {
        const ptrdiff_t offset = output * tile->planes.strides[PC_C];
        if (selected)
            pc_merge_selected(split->results + offset, tile->planes.data + offset, selected, tile->output_span);
        else
            pc_add(split->results + offset, tile->planes.data + offset, tile->output_span);
    }
    return PYCONV_OK;
}

static pyconv_status run_split_tile(const tile_task *task, bool is_finite) {
    pc_trace("fft.split");
    const pc_fft_tile *tile = &task->tile;
    const ptrdiff_t plane_stride = tile->planes.strides[PC_C];
    const int64_t output_count = pc_count_group_outputs(tile->conv);
    PC_SCOPED void *memory = pc_acquire_scratch(plane_stride * (output_count * sizeof(real) + 3) + PC_VECTOR_BYTES);
    if (!memory)
        return PYCONV_NO_MEMORY;
    uint8_t *masks = (uint8_t *)((real *)memory + output_count * plane_stride);
    pc_fft_split split = {
        .limit = PC_MAX_FINITE,
        .results = memory,
        .pending = masks,
        .selected = masks + plane_stride,
        .mask = masks + 2 * plane_stride,
    };
    for (int64_t output = 0; output < output_count; output++)
        memset(split.results + output * plane_stride, 0, (tile->output_span + PC_OVERREAD) * sizeof(real));
    PC_TRY(pc_scatter_outliers(&split, tile));

    // Without its outliers, a tile is mostly one level.
    const real remaining_maximum =
        is_finite && split.limit < PC_MAX_FINITE ? pc_find_max_magnitude(tile->samples, tile->input_span) : NAN;
    if (passes_range_check(tile, remaining_maximum)) {
        PC_TRY(add_level(task, &split, remaining_maximum, NULL));
    } else {
        PC_TRY(pc_start_levels(&split, tile, is_finite, task->job->operands.has_positive_weights, task->worker));
        PC_TRY(pc_sum_few_outputs(&split, tile));
    }
    while (split.pending_count) {
        PC_TRY(pc_poll_status(task->worker));
        const real maximum = pc_select_level(&split, tile);
        PC_TRY(add_level(task, &split, maximum, split.selected));
        if (split.pending_count)
            pc_pack_fft_tile(tile);
        PC_TRY(pc_sum_few_outputs(&split, tile));
    }
    store_tile(tile, split.results);
    return PYCONV_OK;
}

static pyconv_status run_block(const void *argument, int64_t index, pc_worker *worker) {
    const pc_conv_job *job = argument;
    const method_state *state = get_state(job->plan);
    const pc_fft_tiling *tiling = &state->tiling;
    const int64_t tile_count = pc_count_blocks(&tiling->tiles);
    const int64_t group = index / tile_count;
    pc_conv conv;
    if (!pc_slice_fft_tile(job->conv, tiling, group, index % tile_count, &conv))
        return PYCONV_OK;
    pc_offset_pair *kernel_rows = (pc_offset_pair *)(worker->scratch + state->offsets.kernel_rows);
    const int64_t *kernel = conv.weight.shape;
    if (pc_is_first_block(worker))
        pc_list_rows(tiling->strides, pc_make_planar_view(NULL, kernel, kernel[PC_W]).strides,
                     (int64_t[]){1, 1, kernel[PC_D], kernel[PC_H], 1}, kernel_rows);
    const int64_t output_span = pc_get_plane_span(conv.output.y.shape, tiling->strides);
    tile_task task = {
        .job = job,
        .worker = worker,
        .tile =
            {
                .conv = &conv,
                .planes.data = (real *)(worker->scratch + state->offsets.planes),
                .length = tiling->length,
                .input_span = output_span + pc_get_plane_span(kernel, tiling->strides) - 1,
                .output_span = output_span,
                .samples = (real *)(worker->scratch + state->offsets.samples),
                .kernel_rows = kernel_rows,
            },
        .spectra = job->packed_weights + (conv.group_stride ? group : 0) * kernel[PC_N] * kernel[PC_C] * tiling->length,
    };
    pc_fft_tile *tile = &task.tile;
    memcpy(tile->planes.strides, tiling->strides, sizeof tiling->strides);

    pc_pack_fft_tile(tile);
    const real maximum = pc_find_max_magnitude(tile->samples, tile->input_span);
    if (!passes_range_check(tile, maximum))
        return run_split_tile(&task, isfinite(maximum));
    PC_TRY(correlate_level(&task, maximum, false));
    store_tile(tile, tile->planes.data);
    return PYCONV_OK;
}

static const pc_conv_steps method_steps = {
    .estimate_cycles = pc_estimate_fft_cycles,
    .plan = plan_blocks,
    .reserve_scratch = reserve_scratch,
    .check_operands = pc_check_operands,
    .run_block = run_block,
};

const pc_conv_method pc_fft_method = {
    .name = "fft",
    .algorithms = PC_ALGORITHM(FFT),
    .supports = supports,
    .steps = &method_steps,
};
