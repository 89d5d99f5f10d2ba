// Winograd convolution in three parallel stages, for a layer that has too few tiles to give each thread its own.
//
// Fused blocks would then differ in their output channels, and each would transform the same input again. Here the
// threads share the transformed tiles: the transforms are divided into strips of tiles, and the GEMMs into points and
// panels. Every sum has the same order as in a fused block.
#include <stdatomic.h>

#include "ops/winograd/forward.h"
#include "ops/winograd/range_check.h"
#include "runtime/scratch.h"
#include "runtime/trace.h"

enum { BLOCKS_PER_THREAD = 6 };

typedef struct {
    const pc_conv_job *job;
    pc_transformed_tiles tiles;
    pc_partition strips; // each lies within one row of tiles
    atomic_bool needs_repairs;
} staged_job;

static bool supports_stages(const pc_conv *conv) {
    return conv->groups == 1 && conv->output.y.shape[PC_D] == 1 && conv->windows[0].kernel == 1 &&
           conv->windows[1].dilation == 1 && conv->windows[2].dilation == 1;
}

// For each thread. Most of the tiles that a thread reads were written by another core.
static double estimate_staged_cycles(const pc_conv_plan *plan, double shared_bytes) {
    const double thread_count = plan->schedule.thread_count;
    const double transfer_cycles = pc_tuning.remote_byte_cycles * shared_bytes * (1 - 1 / thread_count);
    return (pc_tuning.winograd_staged_factor * plan->config.cycles + transfer_cycles) / thread_count +
           pc_tuning.winograd_staged_cycles;
}

// Strips of one row of tiles, no wider than a fused block, whose scratch they use.
static pc_partition partition_into_strips(const pc_conv *conv, const method_state *state, int64_t max_tiles) {
    const pc_winograd_axis *axes = state->winograd.axes;
    pc_partition strips = pc_make_partition(conv->output.y.shape);
    strips.channels_innermost = true;
    strips.block_size[PC_N] = 1;
    strips.block_size[PC_H] = pc_min(strips.shape[PC_H], axes[0].output_count);
    const int64_t tile_count =
        pc_split_evenly(pc_ceil_div(strips.shape[PC_W], axes[1].output_count), pc_max(1, max_tiles));
    strips.block_size[PC_W] = pc_min(tile_count * axes[1].output_count, state->partition.block_size[PC_W]);
    return strips;
}

void pc_plan_winograd_stages(pc_conv_plan *plan, const pc_conv *conv, double fused_efficiency) {
    method_state *state = get_state(plan);
    const pc_winograd_plan *winograd = &state->winograd;
    const int thread_count = plan->schedule.thread_count;
    if (thread_count == 1 || !supports_stages(conv))
        return;
    const pc_tile_layout layout = pc_make_tile_layout(winograd, conv->output.y.shape);
    const double product_bytes =
        (double)state->panels_per_group * pc_count_panel_products(state, &layout) * sizeof(real);
    const double shared_bytes = layout.bytes + product_bytes;
    if (shared_bytes > PC_SCRATCH_LIMIT / 2 ||
        estimate_staged_cycles(plan, shared_bytes) >= plan->config.cycles / thread_count / fused_efficiency)
        return;
    pc_scratch_layout shared = {0};
    state->stages.offsets = pc_reserve_tiles(state, &layout, product_bytes, &shared);
    state->stages.shared_bytes = shared.bytes;

    const int64_t block_count = BLOCKS_PER_THREAD * thread_count;
    const int64_t tile_count = layout.class_starts[PC_TILE_CLASS_COUNT];
    state->stages.input_strip_tiles = tile_count / block_count;
    // The output transform can divide the channels too, which leaves it longer strips.
    state->stages.output_strip_tiles = 2 * tile_count * state->panels_per_group / block_count;
    const int64_t max_points = pc_max(1, winograd->point_count * state->panels_per_group / block_count);
    state->stages.points_per_block =
        state->transforms_per_block ? winograd->point_count : pc_split_evenly(winograd->point_count, max_points);
}

// The row-major index of the strip's first tile. Each class starts at the strip's first tile of that class in `layout`.
static int64_t locate_strip(const staged_job *staged, const pc_block *strip, pc_tile_layout *layout) {
    const pc_winograd_plan *winograd = &get_state(staged->job->plan)->winograd;
    const int64_t *shape = staged->strips.shape;
    const int64_t earlier_sizes[][PC_RANK] = {
        {strip->start[PC_N], 1, 1, shape[PC_H], shape[PC_W]},
        {1, 1, 1, strip->start[PC_H], shape[PC_W]},
        {1, 1, 1, strip->size[PC_H], strip->start[PC_W]},
    };
    *layout = *staged->tiles.layout;
    int64_t index = 0;
    for (int i = 0; i < PC_LENGTH(earlier_sizes); i++) {
        int64_t counts[PC_TILE_CLASS_COUNT];
        pc_count_class_tiles(winograd, earlier_sizes[i], counts);
        for (int tile_class = 0; tile_class < PC_TILE_CLASS_COUNT; tile_class++) {
            layout->class_starts[tile_class] += counts[tile_class];
            index += counts[tile_class];
        }
    }
    return index;
}

static pyconv_status transform_strip(const void *argument, int64_t index, pc_worker *worker) {
    staged_job *staged = (staged_job *)argument;
    const pc_conv *conv = staged->job->conv;
    const method_state *state = get_state(staged->job->plan);
    const pc_winograd_plan *winograd = &state->winograd;
    const pc_block strip = pc_get_block(&staged->strips, index);
    pc_tile_layout layout = pc_make_tile_layout(winograd, strip.size);
    real *packed = (real *)(worker->scratch + state->offsets.tiles.products);
    const pc_tile_source source = pc_open_winograd_input(conv, winograd, &layout, &strip, packed);
    if (staged->needs_repairs || !pc_is_block_in_range(conv, winograd, &layout, strip.size, &source,
                                                       worker->scratch + state->offsets.range_check)) {
        staged->needs_repairs = true;
        return PYCONV_OK;
    }
    pc_tile_layout shared_layout;
    const int64_t first_tile = locate_strip(staged, &strip, &shared_layout);
    layout.point_stride = shared_layout.point_stride;
    pc_transform_input(winograd, &layout, strip.size, &source,
                       staged->tiles.input + first_tile * winograd->tile_stride);
    return PYCONV_OK;
}

static pyconv_status quantize_point(const void *argument, int64_t point, pc_worker *worker) {
    const staged_job *staged = argument;
    pc_quantize_point(staged->job, &staged->tiles, point, worker->scratch);
    return PYCONV_OK;
}

static real *get_panel_products(const staged_job *staged, int64_t panel) {
    return staged->tiles.products + panel * pc_count_panel_products(get_state(staged->job->plan), staged->tiles.layout);
}

// Consecutive blocks differ in their panel, so a thread reads the input of few points.
static pyconv_status multiply_points(const void *argument, int64_t index, pc_worker *worker) {
    const staged_job *staged = argument;
    const method_state *state = get_state(staged->job->plan);
    const int64_t panel = index % state->panels_per_group;
    const int first_point = index / state->panels_per_group * state->stages.points_per_block;
    const int end_point = pc_min(first_point + state->stages.points_per_block, state->winograd.point_count);
    pc_transformed_tiles tiles = staged->tiles;
    tiles.products = get_panel_products(staged, panel);
    const int64_t channel_count = pc_min(state->panel_width, staged->strips.shape[PC_C] - panel * state->panel_width);
    pc_run_panel_gemms(staged->job, &tiles, panel, channel_count, first_point, end_point, worker->scratch);
    return PYCONV_OK;
}

static pyconv_status store_strip(const void *argument, int64_t index, pc_worker *worker) {
    const staged_job *staged = argument;
    const pc_block strip = pc_get_block(&staged->strips, index);
    pc_tile_layout layout;
    locate_strip(staged, &strip, &layout);
    real *products = get_panel_products(staged, strip.start[PC_C] / get_state(staged->job->plan)->panel_width);
    pc_store_panel(staged->job, &layout, &strip, products, NULL, worker->scratch);
    return PYCONV_OK;
}

static pyconv_status run_stage(const staged_job *staged, pc_task *task, int64_t block_count,
                               const pyconv_runtime *runtime) {
    pc_schedule schedule = staged->job->plan->schedule;
    schedule.block_count = block_count;
    return pc_parallel_for(runtime, &schedule, task, staged);
}

pyconv_status pc_run_winograd_stages(const pc_conv_job *job, const pyconv_runtime *runtime, bool *has_run) {
    const method_state *state = get_state(job->plan);
    const pc_winograd_plan *winograd = &state->winograd;
    if (!state->stages.shared_bytes)
        return PYCONV_OK;
    PC_SCOPED void *shared = pc_acquire_scratch(state->stages.shared_bytes);
    if (!shared)
        return PYCONV_NO_MEMORY;
    const int64_t *shape = job->conv->output.y.shape;
    const pc_tile_layout layout = pc_make_tile_layout(winograd, shape);
    staged_job staged = {
        .job = job,
        .tiles = pc_locate_tiles(&layout, &state->stages.offsets, shared),
        .strips = partition_into_strips(job->conv, state, state->stages.input_strip_tiles),
    };
    PC_TRY(run_stage(&staged, transform_strip, pc_count_blocks(&staged.strips), runtime));
    if (staged.needs_repairs) // only the fused blocks make them
        return PYCONV_OK;

    pc_trace("winograd.stages");
    *has_run = true;
    pc_list_tiles(winograd, &layout, shape, staged.tiles.row_offsets);
    if (state->is_int16)
        PC_TRY(run_stage(&staged, quantize_point, winograd->point_count, runtime));
    const int64_t point_block_count = pc_ceil_div(winograd->point_count, state->stages.points_per_block);
    PC_TRY(run_stage(&staged, multiply_points, point_block_count * state->panels_per_group, runtime));

    staged.strips = partition_into_strips(job->conv, state, state->stages.output_strip_tiles);
    staged.strips.block_size[PC_C] = pc_min(shape[PC_C], state->panel_width);
    return run_stage(&staged, store_strip, pc_count_blocks(&staged.strips), runtime);
}
