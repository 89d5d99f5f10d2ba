#include "ops/winograd/plan.h"

#include "kernels/gemm.h"
#include "runtime/scratch.h"

enum { MAX_STRIDE = 16, MAX_TILE_SIZE = 8, MIN_KC = 32 };

// Tile size 1, and then for each larger one the variants with the lowest segment counts.
static bool next_variant(const pyconv_window *window, pc_winograd_variant *variant) {
    const int64_t phase_taps = pc_ceil_div(window->kernel, window->stride);
    if (!variant->tile_size) {
        *variant = (pc_winograd_variant){.tile_size = 1, .tap_count = 1};
        return true;
    }
    if (phase_taps == 1)
        return false;
    const int max_tap_count = pc_split_evenly(phase_taps, pc_max(1, variant->tile_size - 1));
    if (variant->tile_size > 1 && variant->tap_count > 2 &&
        (variant->tap_count == max_tap_count || variant->tap_count > variant->tile_size / 2 + 1)) {
        variant->tap_count = pc_split_evenly(phase_taps, variant->tap_count - 1);
        return true;
    }
    variant->tile_size = variant->tile_size == 1 ? 4 : variant->tile_size + 2;
    variant->tap_count = pc_split_evenly(phase_taps, variant->tile_size - 1);
    return variant->tile_size <= MAX_TILE_SIZE;
}

bool pc_next_winograd_variants(const pc_conv *conv, pc_winograd_variant *variants) {
    const pyconv_window *vertical = &conv->windows[1];
    const pyconv_window *horizontal = &conv->windows[2];
    if (!variants[0].tile_size) {
        for (const pyconv_window *window = vertical; window <= horizontal; window++)
            if (window->stride > (window->dilation > 1 ? 1 : MAX_STRIDE))
                return false;
        next_variant(vertical, &variants[0]);
    }
    if (next_variant(horizontal, &variants[1]))
        return true;
    variants[1].tile_size = 0;
    return next_variant(vertical, &variants[0]) && next_variant(horizontal, &variants[1]);
}

// The outputs that one tile of every dilation phase covers.
static int64_t get_tile_period(const pc_winograd_axis *axis) { return axis->output_count * axis->dilation; }

static int choose_edge_tile_size(const pc_winograd_axis *axis, int64_t output_size) {
    const int64_t output_count = pc_ceil_div(output_size % get_tile_period(axis), axis->dilation);
    const int size = pc_round_up(pc_max(output_count, 2) + axis->tap_count - 1, 2); // no transform has a single output
    return output_count ? pc_min(size, axis->tile_size) : axis->tile_size;
}

pc_winograd_plan pc_plan_winograd(const pc_conv *conv, const pc_winograd_variant *variants, bool has_edge_tiles) {
    pc_winograd_plan winograd = {.point_count = 1, .channels = pc_count_group_inputs(conv), .subkernel_count = 1};
    winograd.max_squared_ratio = PC_WINOGRAD_MAX_RATIO * PC_WINOGRAD_MAX_RATIO;
    memcpy(winograd.windows, conv->windows, sizeof winograd.windows);
    for (int i = 0; i < 2; i++) {
        pyconv_window *window = &winograd.windows[1 + i];
        pc_winograd_axis *axis = &winograd.axes[i];
        *axis = (pc_winograd_axis){
            .tile_size = variants[i].tile_size,
            .tap_count = variants[i].tap_count,
            .output_count = variants[i].tile_size - variants[i].tap_count + 1,
            .segment_count = pc_ceil_div(window->kernel, variants[i].tap_count * window->stride),
            .phase_count = pc_min(window->stride, window->kernel),
            .edge_tile_size = variants[i].tile_size,
            .dilation = window->dilation,
            .input_step = window->stride * window->dilation,
        };
        if (has_edge_tiles)
            axis->edge_tile_size = choose_edge_tile_size(axis, conv->output.y.shape[PC_H + i]);
        const int64_t last_taps = window->kernel - (axis->segment_count * axis->tap_count - 1) * window->stride;
        axis->unpadded_count = (axis->segment_count - 1) * axis->phase_count + pc_max(0, last_taps);
        window->kernel = (axis->segment_count * axis->tap_count - 1) * window->stride + axis->phase_count;
        winograd.point_count *= axis->tile_size;
        winograd.subkernel_count *= axis->segment_count * axis->phase_count;
    }
    // The input transform stores runs of this length in whole vectors.
    const int64_t run_length = winograd.axes[1].phase_count * winograd.channels;
    const int64_t last_run = pc_saturating_mul(winograd.subkernel_count, winograd.channels) - run_length;
    winograd.tile_stride = pc_round_to_vectors(last_run + pc_round_to_vectors(run_length));
    if (winograd.tile_stride % 256 == 0)
        winograd.tile_stride = pc_pad_stride(winograd.tile_stride);
    return winograd;
}

// It follows from the points.
static double get_axis_error_gain(int tile_size, int result_count) {
    static const double gains_of_size_8[] = {[2] = 25, [3] = 27, [4] = 30, [5] = 36, [6] = 46, [7] = 66};
    return tile_size == 8   ? gains_of_size_8[result_count]
           : tile_size == 6 ? (result_count == 5 ? 11 : 8)
           : tile_size == 4 ? 3
                            : 1;
}

double pc_get_error_gain(const pc_winograd_plan *winograd, bool is_weight_gradient) {
    double gain = 1;
    for (const pc_winograd_axis *axis = winograd->axes; axis < winograd->axes + 2; axis++)
        gain *= get_axis_error_gain(axis->tile_size, is_weight_gradient ? axis->tap_count : axis->output_count);
    return gain;
}

// A GEMM's own error variance grows with the number of consecutive additions. With this bound on the total, the largest
// error on normal data stays near 1.3e-5 of the largest output.
int64_t pc_get_accurate_kc(const pc_winograd_plan *winograd, double term_count, bool is_weight_gradient) {
    const double max_additions = PC_BITS == 32 ? 325 * 325 / pc_get_error_gain(winograd, is_weight_gradient) : INFINITY;
    for (int64_t kc = PC_KC; kc >= MIN_KC; kc -= 8)
        if (fmin(kc, term_count) + term_count / kc <= max_additions)
            return kc;
    return 0;
}

void pc_get_subkernel_origin(const pc_winograd_plan *winograd, int64_t subkernel, int64_t *origin) {
    PC_ASSERT(subkernel >= 0 && subkernel < winograd->subkernel_count);
    for (int i = 1; i >= 0; i--) {
        const pc_winograd_axis *axis = &winograd->axes[i];
        const int64_t segment = subkernel / axis->phase_count % axis->segment_count;
        origin[i] = subkernel % axis->phase_count + segment * axis->tap_count * winograd->windows[1 + i].stride;
        subkernel /= axis->phase_count * axis->segment_count;
    }
}

static int64_t count_tiles(const pc_winograd_axis *axis, int64_t size) {
    return size / get_tile_period(axis) * axis->dilation + pc_min(size % get_tile_period(axis), axis->dilation);
}

// Only the last period has edge tiles, one for each dilation phase.
static int64_t count_edge_tiles(const pc_winograd_axis *axis, int64_t size) {
    const int64_t remainder = size % get_tile_period(axis);
    return axis->edge_tile_size < axis->tile_size ? pc_min(remainder, axis->dilation) : 0;
}

pc_block pc_round_to_tiles(const pc_winograd_plan *winograd, pc_block block) {
    for (int i = 0; i < 2; i++)
        block.size[PC_H + i] = pc_round_up(block.size[PC_H + i], get_tile_period(&winograd->axes[i]));
    block.size[PC_C] = winograd->channels;
    return block;
}

void pc_count_class_tiles(const pc_winograd_plan *winograd, const int64_t *size, int64_t *class_counts) {
    int64_t counts[2][2]; // along each axis, of the full tiles and of the edge tiles
    for (int i = 0; i < 2; i++) {
        counts[i][true] = count_edge_tiles(&winograd->axes[i], size[PC_H + i]);
        counts[i][false] = count_tiles(&winograd->axes[i], size[PC_H + i]) - counts[i][true];
    }
    for (int is_bottom = 0; is_bottom < 2; is_bottom++)
        for (int is_right = 0; is_right < 2; is_right++)
            class_counts[pc_get_tile_class(is_bottom, is_right)] =
                size[PC_N] * size[PC_D] * counts[0][is_bottom] * counts[1][is_right];
}

pc_tile_layout pc_make_tile_layout(const pc_winograd_plan *winograd, const int64_t *size) {
    const pc_block block = pc_round_to_tiles(winograd, pc_make_block(size));
    const pc_input_format format = {.axes = {PC_PACK_COMPACT, PC_PACK_CONTIGUOUS, PC_PACK_CONTIGUOUS}};
    pc_tile_layout layout = {.packed_input = pc_make_input_layout(winograd->windows, block.size, format)};
    layout.slice_count = pc_saturating_mul(layout.packed_input.axes[0].phase_count, layout.packed_input.axes[0].length);
    int64_t counts[PC_TILE_CLASS_COUNT];
    pc_count_class_tiles(winograd, (int64_t[]){1, 1, 1, size[PC_H], size[PC_W]}, counts);
    for (int i = 0; i < PC_TILE_CLASS_COUNT; i++) {
        layout.tile_count += counts[i];
        layout.class_starts[i + 1] = layout.class_starts[i] + pc_saturating_mul(size[PC_N] * size[PC_D], counts[i]);
    }
    const int64_t total_tiles = pc_saturating_mul(pc_saturating_mul(size[PC_N], layout.slice_count), layout.tile_count);
    layout.point_stride = pc_pad_stride(pc_saturating_mul(total_tiles, winograd->tile_stride));
    layout.bytes = pc_saturating_mul(layout.point_stride, winograd->point_count) * sizeof(real);
    return layout;
}

static pc_partition partition_by_group(const pc_conv *conv, const pc_winograd_plan *winograd) {
    pc_partition partition = pc_make_partition(conv->output.y.shape);
    partition.block_size[PC_C] = pc_count_group_outputs(conv);
    partition.granularity[PC_C] = pc_count_group_outputs(conv);
    for (int i = 0; i < 2; i++)
        partition.granularity[PC_H + i] = get_tile_period(&winograd->axes[i]);
    // Wide blocks suit the transforms, but a deep kernel's halo needs deep ones more.
    const int64_t depth_halo = conv->windows[0].kernel - 1;
    partition.preferred_size[PC_D] = 0.1 + 4 * depth_halo;
    partition.preferred_size[PC_H] = partition.granularity[PC_H];
    partition.preferred_size[PC_W] = partition.granularity[PC_W] * (depth_halo ? 3 : 12);
    return partition;
}

typedef struct {
    const pc_winograd_plan *winograd;
    int64_t max_tiles;
} tile_budget;

static bool fits_tile_budget(const void *context, const int64_t *block_size) {
    const tile_budget *budget = context;
    const pc_tile_layout layout = pc_make_tile_layout(budget->winograd, block_size);
    return pc_saturating_mul(block_size[PC_N] * block_size[PC_D], layout.tile_count) <= budget->max_tiles &&
           layout.bytes + layout.packed_input.bytes <= PC_SCRATCH_LIMIT / 2;
}

pc_partition pc_partition_tiles(const pc_conv *conv, const pc_winograd_plan *winograd, int64_t max_tiles) {
    pc_partition partition = partition_by_group(conv, winograd);
    pc_fit_blocks(&partition, fits_tile_budget, &(tile_budget){.winograd = winograd, .max_tiles = max_tiles});
    return partition;
}

bool pc_tiles_fit_scratch(const pc_conv *conv, const pc_winograd_plan *winograd) {
    const pc_partition partition = partition_by_group(conv, winograd);
    int64_t min_size[PC_RANK];
    for (int axis = 0; axis < PC_RANK; axis++)
        min_size[axis] = pc_min(partition.block_size[axis], partition.granularity[axis]);
    const pc_tile_layout layout = pc_make_tile_layout(winograd, min_size);
    const double panel_bytes = (double)layout.tile_count * winograd->point_count * PC_NR * sizeof(real);
    return layout.bytes + 2 * (layout.packed_input.bytes + panel_bytes) <= PC_SCRATCH_LIMIT / 2;
}

int64_t pc_count_tile_rows(const pc_winograd_plan *winograd, const int64_t *size) {
    return count_tiles(&winograd->axes[0], size[PC_H]) * pc_min(winograd->axes[1].dilation, size[PC_W]);
}

bool pc_next_tile_row(const pc_winograd_plan *winograd, const int64_t *size, pc_tile_row *row) {
    const pc_winograd_axis *vertical = &winograd->axes[0];
    const pc_winograd_axis *horizontal = &winograd->axes[1];
    if (row->count)
        row->x++;
    if (row->x == pc_min(horizontal->dilation, size[PC_W])) {
        row->x = 0;
        row->y++;
        if (row->y % vertical->dilation == 0)
            row->y += (vertical->output_count - 1) * vertical->dilation;
    }
    if (row->y >= size[PC_H])
        return false;
    row->height = pc_min(vertical->output_count, pc_ceil_div(size[PC_H] - row->y, vertical->dilation));
    row->width = pc_ceil_div(size[PC_W] - row->x, horizontal->dilation);
    row->first += row->count;
    row->count = pc_ceil_div(row->width, horizontal->output_count);
    return true;
}
