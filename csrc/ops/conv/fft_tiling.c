#include "ops/conv/fft_tiling.h"

#include "ops/common/blocking.h"
#include "ops/common/weight_packing.h"
#include "ops/conv/fft_planes.h"

// The tiles set the result's bits, so they cannot depend on the thread count. A long job therefore gets enough of them
// for many threads, where that costs one thread little.
enum { MIN_SHARED_CYCLES = 20000000, AMPLE_TILE_COUNT = 16 };
static const double FEW_TILES_PENALTY = 0.2;

// One spatial axis of one dilation phase.
typedef struct {
    int64_t output_count, phase_count, halo;
    int64_t max_tile_outputs;
    int64_t shared_padding; // if one tile spans the axis: the zeros that end one row and begin the next
} tiled_axis;

// A tile at a stride has one output, since that makes the stride irrelevant.
static int64_t get_phase_step(const pyconv_window *window) { return window->stride == 1 ? window->dilation : 1; }

static tiled_axis describe_axis(const pc_conv *conv, int i) {
    const pyconv_window *window = &conv->windows[i];
    const int64_t output_count = conv->output.y.shape[PC_D + i];
    tiled_axis axis = {
        .output_count = pc_ceil_div(output_count, get_phase_step(window)),
        .phase_count = pc_min(output_count, get_phase_step(window)),
        .halo = window->kernel - 1,
    };
    axis.max_tile_outputs = window->stride == 1 ? axis.output_count : 1;
    if (conv->padding_mode == PYCONV_ZEROS && window->dilation == 1 && window->stride == 1) {
        const int64_t after = output_count + axis.halo - window->before - conv->x.shape[PC_D + i];
        axis.shared_padding = pc_max(0, pc_min(pc_min(window->before, after), pc_min(axis.halo, output_count - 1)));
    }
    return axis;
}

// The extent of a tile in the plane.
static int64_t get_period(const tiled_axis *axis, int64_t tile_outputs) {
    return tile_outputs + axis->halo - (tile_outputs == axis->output_count ? axis->shared_padding : 0);
}

pc_fft_tiling pc_make_fft_tiling(const pc_conv *conv, const int64_t *tile_outputs) {
    pc_fft_tiling tiling = {0};
    int64_t shape[PC_RANK] = {conv->output.y.shape[PC_N], 1};
    int64_t stride = 1;
    int64_t span = 1;
    for (int i = 2; i >= 0; i--) {
        const tiled_axis axis = describe_axis(conv, i);
        shape[PC_C] *= axis.phase_count;
        shape[PC_D + i] = axis.output_count;
        tiling.strides[PC_D + i] = stride;
        span += (tile_outputs[i] + axis.halo - 1) * stride;
        stride *= get_period(&axis, tile_outputs[i]);
    }
    tiling.length = pc_round_to_fft_length(stride);
    tiling.strides[PC_C] = pc_pad_stride(pc_max(tiling.length, span) + PC_OVERREAD);
    tiling.tiles = pc_make_partition(shape);
    memcpy(tiling.tiles.block_size, (int64_t[]){1, 1, tile_outputs[0], tile_outputs[1], tile_outputs[2]}, sizeof shape);
    return tiling;
}

bool pc_slice_fft_tile(const pc_conv *conv, const pc_fft_tiling *tiling, int64_t group, int64_t index, pc_conv *tile) {
    const int64_t *shape = conv->output.y.shape;
    pc_block block = pc_get_block(&tiling->tiles, index);
    int64_t steps[PC_RANK] = {1, 1};
    int64_t phases = block.start[PC_C];
    for (int axis = PC_W; axis >= PC_D; axis--) {
        steps[axis] = get_phase_step(&conv->windows[axis - PC_D]);
        const int64_t phase_count = pc_min(steps[axis], shape[axis]);
        block.start[axis] = block.start[axis] * steps[axis] + phases % phase_count;
        phases /= phase_count;
        if (block.start[axis] >= shape[axis])
            return false;
        block.size[axis] = pc_min(block.size[axis], pc_ceil_div(shape[axis] - block.start[axis], steps[axis]));
    }
    block.size[PC_C] = pc_count_group_outputs(conv);
    block.start[PC_C] = group * block.size[PC_C];
    *tile = pc_slice_conv(conv, &block, steps);
    return true;
}

typedef struct {
    const pc_conv *conv;
    tiled_axis axes[3];
    double plane_count; // that each tile packs or stores
    double tile_cycles; // of the current length, but for its rows
    int64_t tile_outputs[3];
    double best_score, best_cycles;
    pc_conv_config *config;
} tile_search;

static bool fits_scratch(const pc_conv *conv, int64_t length) {
    const double plane_bytes = (double)length * sizeof(real);
    const int64_t output_count = pc_count_group_outputs(conv);
    // A split tile also keeps a plane of results for each output.
    const double scratch_bytes = plane_bytes * (pc_max(pc_count_group_inputs(conv), output_count) + output_count) +
                                 pc_count_product_values(output_count) * sizeof(real);
    // A kernel that is large by itself may take the scratch that it needs, as it does with any method.
    const double max_bytes = fmax(PC_SCRATCH_LIMIT, 128.0 * sizeof(real) * pc_count_taps(conv->windows));
    // The shortest transform is the last resort of a caller who asks for the FFT with many channels.
    const double max_spectrum_bytes = length == pc_round_to_fft_length(1) ? 1 << 30 : 4 * max_bytes;
    return scratch_bytes <= max_bytes &&
           plane_bytes * pc_count_group_inputs(conv) * pc_count_spectra(conv) <= max_spectrum_bytes;
}

// One transform, among planes and spectra of that many bytes.
static double estimate_transform_cycles(int64_t length, double working_bytes) {
    double cycles = length / (2 * PC_LANES) * (pc_tuning.fft_level_cycles * log2(length) + pc_tuning.fft_vector_cycles);
    // Each pass that does not fit the L2 cache divides the blocks by 4.
    for (double bytes = working_bytes; bytes > pc_tuning.model_l2_bytes / 2; bytes /= 4)
        cycles += pc_tuning.fft_memory_passes * pc_estimate_fetch_cycles(bytes) / bytes * length * sizeof(real);
    return cycles + pc_tuning.fft_tile_cycles;
}

// Tries tile sizes along the axis `i` and the outer ones, which together have room for `capacity` rows or slices.
static void search_axis(tile_search *search, int i, int64_t capacity, double tile_count, double fixed_cycles) {
    if (i < 0) {
        const double row_count =
            (search->tile_outputs[0] + search->axes[0].halo / 2) * (search->tile_outputs[1] + search->axes[1].halo / 2);
        const double cycles =
            tile_count * (search->tile_cycles + search->plane_count * row_count * pc_tuning.fft_row_cycles) +
            fixed_cycles;
        const bool has_few_tiles = cycles >= MIN_SHARED_CYCLES && tile_count < AMPLE_TILE_COUNT;
        const double score = cycles * (has_few_tiles ? 1 + FEW_TILES_PENALTY * (1 - tile_count / AMPLE_TILE_COUNT) : 1);
        if (score < search->best_score) {
            search->best_score = score;
            search->best_cycles = cycles;
            memcpy(search->config->parameters, search->tile_outputs, sizeof search->tile_outputs);
        }
        return;
    }
    const tiled_axis *axis = &search->axes[i];
    int64_t outer_capacity = 1; // that suffices for the outer axes
    for (int outer = 0; outer < i; outer++) {
        const tiled_axis *other = &search->axes[outer];
        outer_capacity = pc_saturating_mul(outer_capacity, get_period(other, other->max_tile_outputs));
    }
    const int64_t max_outputs = get_period(axis, axis->max_tile_outputs) <= capacity
                                    ? axis->max_tile_outputs
                                    : pc_min(capacity - axis->halo, axis->max_tile_outputs);
    if (max_outputs < 1)
        return;
    for (int64_t count = pc_ceil_div(axis->output_count, max_outputs);; count += 1 + count / 4) {
        const int64_t outputs = pc_ceil_div(axis->output_count, count);
        const int64_t remaining = capacity / get_period(axis, outputs);
        search->tile_outputs[i] = outputs;
        search_axis(search, i - 1, remaining, tile_count * pc_ceil_div(axis->output_count, outputs) * axis->phase_count,
                    fixed_cycles);
        if (remaining >= outer_capacity || outputs <= pc_max(axis->halo / 2, i == 2 ? 2 * PC_LANES : 1))
            return;
    }
}

double pc_estimate_fft_cycles(const pc_conv *conv, pc_conv_config *config) {
    const double input_count = pc_count_group_inputs(conv);
    const double output_count = pc_count_group_outputs(conv);
    tile_search search = {.conv = conv,
                          .plane_count = input_count + output_count,
                          .best_score = INFINITY,
                          .best_cycles = INFINITY,
                          .config = config};
    int64_t whole_length = 1;
    for (int i = 0; i < 3; i++) {
        search.axes[i] = describe_axis(conv, i);
        whole_length = pc_saturating_mul(whole_length, get_period(&search.axes[i], search.axes[i].max_tile_outputs));
    }
    const int64_t tap_count = pc_count_taps(conv->windows);
    // Beyond that, a longer transform costs more than its smaller share of halos saves.
    const int64_t max_length =
        pc_round_to_fft_length(pc_min(whole_length, pc_max(pc_saturating_mul(tap_count, 512), 4096)));
    for (int64_t length = pc_round_to_fft_length(tap_count); length <= max_length && fits_scratch(conv, length);
         length = pc_round_to_fft_length(length + 1)) {
        const double plane_bytes = length * sizeof(real);
        const double transform_cycles =
            estimate_transform_cycles(length, 2 * fmax(input_count, output_count) * plane_bytes);
        const double spectrum_bytes = input_count * output_count * plane_bytes;
        const double product_cycles = fmax(pc_tuning.fft_multiply_cycles * spectrum_bytes / (2 * PC_VECTOR_BYTES),
                                           pc_estimate_fetch_cycles(spectrum_bytes));
        search.tile_cycles = search.plane_count * transform_cycles + product_cycles;
        const double spectrum_cycles =
            config->request.weights_cached ? 0 : transform_cycles * input_count * pc_count_spectra(conv);
        search_axis(&search, 2, length, conv->groups * conv->output.y.shape[PC_N],
                    spectrum_cycles + pc_tuning.fft_call_cycles);
    }
    return search.best_cycles;
}
