#include "ops/filter/stages.h"

enum {
    MIN_SPLIT_TAPS = 13,    // with fewer, computing every column is faster than gathering the phases of a stride
    MAX_PAIRED_COLUMNS = 9, // in floats, the chains of a longer kernel save more loads than pairs do
};

static int64_t count_taps(const pc_filter *filter) {
    int64_t sum = 0;
    int64_t product = 1;
    for (int axis = PC_D; axis < PC_RANK; axis++) {
        const int64_t size = pc_get_filter_window(filter, axis)->kernel;
        sum += axis == PC_W && pc_is_unweighted(filter) ? PC_MAX_STAGES * PC_MAX_SHORT_TAPS : size;
        product = pc_saturating_mul(product, size);
    }
    return pc_is_separable(filter) ? sum + 1 : pc_max(1, filter->formula.component_count) * product;
}

size_t pc_get_filter_workspace_bytes(const pc_filter *filter) {
    return pc_saturating_mul(count_taps(filter), sizeof(pc_term) + sizeof(double) + sizeof(bool));
}

pc_stage *pc_add_stage(pc_stage_builder *state, pc_stage_kind kind, int64_t stride, int64_t extent) {
    pc_filter_plan *plan = state->plan;
    if (plan->stage_count) {
        const pc_stage *previous = &plan->stages[plan->stage_count - 1];
        for (int i = 0; i < previous->pass_count; i++)
            state->terms += pc_count_pass_terms(&previous->passes[i]);
    }
    PC_ASSERT(plan->stage_count < PC_MAX_STAGES);
    pc_stage *stage = &plan->stages[plan->stage_count++];
    state->sweep->stage_count++;
    *stage = (pc_stage){
        .kind = kind,
        .passes[0] = {.terms = state->terms, .row_step = 1},
        .pass_count = 1,
        .stride = stride,
        .extent = extent,
        .item_size = plan->item_size,
    };
    return stage;
}

void pc_begin_horizontal_stages(pc_stage_builder *state) {
    pc_get_last_stage(state)->pads = true;
    state->sweep->pads = true;
}

void pc_attach_ring(pc_stage_builder *state) {
    pc_sweep *sweep = state->sweep;
    const pyconv_window *window = &sweep->windows[1];
    sweep->ring_stage = sweep->stage_count - 1;
    sweep->ring_step = window->dilation == 1 ? pc_min(window->stride, window->kernel) : window->kernel;
    const pc_filter_plan *plan = state->plan;
    const int64_t row_count =
        plan->keeps_slices ? pc_round_up(plan->partition.block_size[PC_H], PC_TILE_ROWS) : plan->batch_size;
    sweep->ring_size = (row_count - 1) * sweep->ring_step + window->kernel;
    pc_get_last_stage(state)->passes[0].row_step = sweep->ring_step;
}

pc_tap_grid pc_make_grid(const pc_stage_builder *state, int64_t depth, int64_t height, int64_t width) {
    return (pc_tap_grid){
        .sizes = {depth, height, width},
        .weights = state->weights,
        .pixel_size = state->plan->pixel_size,
        .stride = 1,
        .phase_size = state->plan->phase_size,
    };
}

void pc_append_weighted_terms(pc_stage_builder *state, pc_row_pass *pass, const pc_tap_grid *grid) {
    const pc_filter_plan *plan = state->plan;
    const pc_sweep *sweep = state->sweep;
    const bool is_vertical = grid->sizes[1] > 1;
    const int64_t row_count = plan->filter->y.shape[sweep->swaps_axes ? PC_D : PC_H];
    pass->steps_by_row = is_vertical && sweep->ring_step == 1 && row_count >= PC_TILE_ROWS &&
                         plan->batch_size % PC_TILE_ROWS == 0 && pc_may_step_by_row(plan->filter);
    const pc_term_options options = {
        .adds_pairs = pc_is_fixed_point(plan) ||
                      pc_count_grid_taps(grid) <= (is_vertical ? PC_MAX_SHORT_TAPS : MAX_PAIRED_COLUMNS),
        .skips_zeros = pc_is_integer(plan->filter->x.type),
        .chain_step = grid->sizes[0] > 1 && !is_vertical ? 0
                      : is_vertical                      ? grid->sizes[2]
                                                         : plan->kernels->lane_count,
        .max_chain = pc_split_evenly(
            is_vertical ? grid->sizes[1] : pc_ceil_div(grid->sizes[2], plan->kernels->lane_count), PC_MAX_CHAIN),
        .keeps_chains = is_vertical ? pass->steps_by_row : plan->pixel_size == 1 && grid->stride == 1,
    };
    memset(state->is_done, 0, pc_count_grid_taps(grid));
    pc_append_kernel(pass, grid, options, state->is_done);
    pass->group_size = pc_has_row_groups(pass, grid->sizes[2]) ? grid->sizes[2] : 1;
}

pc_stage *pc_add_horizontal_stage(pc_stage_builder *state, pc_stage_kind kind, pc_tap_grid *grid) {
    const pyconv_window *window = &state->sweep->windows[2];
    pc_begin_horizontal_stages(state);
    if (window->stride == 1 || window->kernel < MIN_SPLIT_TAPS)
        return pc_add_stage(state, kind, window->stride, 1);
    pc_add_stage(state, PC_STAGE_SPLIT, window->stride, window->kernel);
    grid->stride = window->stride;
    return pc_add_stage(state, kind, 1, 1);
}

void pc_add_decimation(pc_stage_builder *state) {
    if (pc_get_last_stage(state)->stride > 1)
        pc_add_stage(state, PC_STAGE_SPLIT, pc_get_last_stage(state)->stride, 1);
}

void pc_begin_sweep(pc_stage_builder *state, bool covers_depth, bool covers_plane) {
    pc_filter_plan *plan = state->plan;
    const bool reads_slab = plan->sweep_count;
    pc_sweep *sweep = &plan->sweeps[plan->sweep_count++];
    *sweep = (pc_sweep){
        .swaps_axes = !covers_plane,
        .covers = {covers_depth, covers_plane, covers_plane},
        .stages = plan->stages + plan->stage_count,
        .ring_stage = 1,
        .ring_step = 1,
        .ring_size = plan->batch_size,
    };
    for (int i = 0; i < 3; i++) {
        // The first sweep applies all the padding.
        const pyconv_window *original = pc_get_filter_window(plan->filter, PC_D + i);
        pyconv_window *window = &sweep->windows[sweep->swaps_axes && i < 2 ? 1 - i : i];
        *window = sweep->covers[i] ? *original : PC_IDENTITY_WINDOW;
        window->before = reads_slab ? 0 : original->before;
    }
    state->sweep = sweep;
    pc_stage *load = pc_add_stage(state, PC_STAGE_LOAD, 1, 0);
    load->factor = 1;
    load->copies = !reads_slab && (plan->scales_input || (pc_is_fixed_point(plan) && !plan->gradient_kind));
}

// The first stage from the ring buffer on prefetches the results, and the last one the source.
static void assign_prefetches(pc_sweep *sweep) {
    pc_stage *first = NULL;
    pc_stage *last = NULL;
    for (pc_stage *stage = sweep->stages + sweep->ring_stage; stage < sweep->stages + sweep->stage_count; stage++)
        if (pc_is_weighted(stage) || stage->kind == PC_STAGE_REDUCE) {
            first = first ? first : stage;
            last = stage;
        }
    if (!first)
        return;
    first->prefetches_dst = true;
    last->prefetches_src = true;
}

void pc_plan_filter_stages(pc_filter_plan *plan, void *workspace) {
    const pc_filter *filter = plan->filter;
    const int64_t tap_count = count_taps(filter);
    pc_stage_builder state = {.plan = plan, .terms = workspace, .row_sums = 1};
    state.weights = (double *)(state.terms + tap_count);
    state.is_done = (bool *)(state.weights + tap_count);
    plan->stage_count = 0;
    plan->sweep_count = 0;
    plan->reduction = filter->formula.kind == PC_FILTER_MAXIMUM   ? PC_ROW_MAXIMUM
                      : filter->formula.kind == PC_FILTER_MINIMUM ? PC_ROW_MINIMUM
                                                                  : PC_ROW_SUM;
    if (pc_is_separable(filter) && !plan->gradient_kind) {
        pc_add_separable_sweeps(&state);
    } else {
        pc_begin_sweep(&state, true, true);
        pc_add_dense_stages(&state);
    }
    if (filter->has_varying_divisors)
        pc_add_stage(&state, PC_STAGE_DIVIDE, 1, 1);
    for (pc_sweep *sweep = plan->sweeps; sweep < plan->sweeps + plan->sweep_count; sweep++)
        if (plan->prefetches)
            assign_prefetches(sweep);
}
