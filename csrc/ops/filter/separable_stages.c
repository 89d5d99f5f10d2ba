// The stages of a filter that runs along one axis after another.
#include "ops/filter/stages.h"

enum {
    MIN_SCAN_SIZE = 8,    // from this vertical window on, a scan is faster than its taps
    MAX_PAIRED_ROWS = 64, // in fixed point, a sum of more rows leaves no bit to add two of them
};

// The kernel along `axis`, times `gain`, as a vertical or a horizontal one.
static pc_tap_grid load_axis_kernel(pc_stage_builder *state, int axis, double gain) {
    const pc_filter *filter = state->plan->filter;
    const int64_t size = pc_get_filter_window(filter, axis)->kernel;
    for (int64_t i = 0; i < size; i++)
        state->weights[i] = gain * (size > 1 ? pc_get_separable_tap(filter, 0, axis, i) : 1);
    return axis == PC_W ? pc_make_grid(state, 1, 1, size) : pc_make_grid(state, 1, size, 1);
}

// Whether its rows start on cache lines, and map to several cache sets.
static bool has_aligned_rows(const pyconv_tensor *tensor, int axis) {
    return ((uintptr_t)tensor->data | tensor->strides[axis]) % PC_CACHE_LINE == 0 &&
           tensor->strides[axis] % PC_ALIASED_STRIDE;
}

static void add_vertical_stage(pc_stage_builder *state, int axis) {
    const pc_filter *filter = state->plan->filter;
    const pyconv_window *window = &state->sweep->windows[1];
    if (window->kernel == 1)
        return;
    pc_stage *load = state->sweep->stages;
    const bool follows_load = state->sweep->stage_count == 1;
    const bool reads_slab = state->sweep != state->plan->sweeps;
    const int64_t extent = state->sweep->pads;

    if (pc_is_extremum(filter) || (filter->formula.kind == PC_FILTER_SUM && window->kernel >= MIN_SCAN_SIZE)) {
        const bool scans = window->kernel >= MIN_SCAN_SIZE && window->stride < window->kernel && window->dilation == 1;
        pc_stage *stage = pc_add_stage(state, scans ? PC_STAGE_SCAN : PC_STAGE_REDUCE, 1, extent);
        pc_attach_ring(state);
        stage->reduced_count = window->kernel;
        stage->passes->shares_rows = pc_is_extremum(filter) && state->sweep->ring_step == 1 && window->kernel >= 3 &&
                                     window->kernel <= PC_MAX_SHARED_ROWS;
        state->row_sums *= window->kernel;
        for (int64_t i = 0; !scans && i < window->kernel; i++)
            pc_append_term(stage->passes, PC_SINGLE_1, (pc_tap){.row = i}, (pc_tap){0}, 1);
        if (pc_is_fixed_point(state->plan) && state->row_sums > MAX_PAIRED_ROWS)
            pc_add_stage(state, PC_STAGE_SHIFT, 1, extent);
        return;
    }
    pc_row_pass *pass = pc_add_stage(state, PC_STAGE_WEIGHTED, 1, extent)->passes;
    pc_attach_ring(state);
    // A long kernel loads each row so often that an aligned copy pays.
    if (follows_load && window->kernel > PC_MAX_SHORT_TAPS && !reads_slab)
        load->copies |= !has_aligned_rows(&filter->x, axis);
    const pc_tap_grid grid = load_axis_kernel(state, axis, state->gain);
    state->gain = 1;
    pc_append_weighted_terms(state, pass, &grid);
}

// How many shorter windows make up one of `size`. Those of a sum leave at most two taps over.
static int select_level_factor(int64_t size, bool is_sum) {
    if (!is_sum)
        return size <= 5 ? size : size <= 9 ? 3 : size > 16 && size <= 25 ? 5 : 4;
    if (size <= PC_MAX_SHORT_TAPS)
        return size;
    if (size % 20 <= 1)
        return 5; // parts that are multiples of 4 give more aligned loads
    return size % 4 <= 1 ? 4 : size % 3 == 0 ? 3 : size % 5 == 0 ? 5 : size % 6 <= 1 ? 6 : 3;
}

// Reduces horizontal windows of `size` taps as a few shorter windows, and those in turn as shorter ones. A window of
// any length thus takes few passes, and no sum is ever subtracted from.
static void add_levels(pc_stage_builder *state, int64_t size) {
    const pc_filter_plan *plan = state->plan;
    const pyconv_window *window = &state->sweep->windows[2];
    const bool is_sum = !pc_is_extremum(plan->filter);
    const int factor = select_level_factor(size, is_sum);
    const int64_t part_size =
        is_sum ? size / factor : pc_ceil_div(size, factor); // the parts of an extremum may overlap
    if (part_size > 1)
        add_levels(state, part_size);
    const int64_t extent = (window->kernel - size) * window->dilation + 1;
    pc_stage *stage = pc_add_stage(state, is_sum ? PC_STAGE_WEIGHTED : PC_STAGE_REDUCE, window->stride, extent);
    const ptrdiff_t tap_step = window->dilation * plan->pixel_size;
    stage->reads_line = factor * part_size < size;
    pc_tap taps[PC_MAX_SHORT_TAPS];
    int count = 0;
    for (; count < factor; count++)
        taps[count] = (pc_tap){.offset = pc_min(count * part_size, size - part_size) * tap_step};
    for (int64_t i = factor * part_size; i < size; i++)
        taps[count++] = (pc_tap){.row = PC_MAX_BATCH, .offset = i * tap_step};
    // A pair has two parts, or two taps that are left over.
    bool is_paired[PC_MAX_SHORT_TAPS] = {0};
    for (int i = 1; is_sum && i < count; i++)
        if (!is_paired[i - 1] && taps[i - 1].row == taps[i].row) {
            pc_append_term(stage->passes, PC_SUM_1, taps[i - 1], taps[i], 1);
            is_paired[i - 1] = true;
            is_paired[i] = true;
        }
    for (int i = 0; i < count; i++)
        if (!is_paired[i])
            pc_append_term(stage->passes, PC_SINGLE_1, taps[i], taps[i], 1);
}

// `is_required` adds a stage even for one tap.
static void add_horizontal_stages(pc_stage_builder *state, bool is_required) {
    const pyconv_window *window = &state->sweep->windows[2];
    if (window->kernel == 1 && !is_required) {
        if (window->stride > 1) {
            pc_begin_horizontal_stages(state);
            pc_add_stage(state, PC_STAGE_SPLIT, window->stride, 1);
        }
        return;
    }
    if (pc_is_unweighted(state->plan->filter)) {
        pc_begin_horizontal_stages(state);
        add_levels(state, window->kernel);
    } else {
        pc_tap_grid grid = load_axis_kernel(state, PC_W, state->gain);
        state->gain = 1;
        pc_append_weighted_terms(state, pc_add_horizontal_stage(state, PC_STAGE_WEIGHTED, &grid)->passes, &grid);
    }
    pc_add_decimation(state);
}

static bool is_antisymmetric(pc_stage_builder *state, int axis) {
    if (state->plan->filter->formula.kind != PC_FILTER_SEPARABLE || pc_is_fixed_point(state->plan))
        return false;
    const pc_tap_grid grid = load_axis_kernel(state, axis, 1);
    return pc_find_antisymmetric_axis(&grid) >= 0;
}

// In floats, differences go first, before another pass has rounded the input.
void pc_add_separable_sweeps(pc_stage_builder *state) {
    const pc_filter *filter = state->plan->filter;
    const bool has_depth = pc_needs_two_sweeps(filter);
    const bool is_width_first = is_antisymmetric(state, PC_W) && !is_antisymmetric(state, PC_H);
    const bool is_depth_last = has_depth && (is_width_first || is_antisymmetric(state, PC_H));
    state->gain = filter->formula.kind == PC_FILTER_SEPARABLE ? pc_compute_scalar_gain(filter, 0) : 1;
    if (has_depth && !is_depth_last) {
        pc_begin_sweep(state, true, false);
        add_vertical_stage(state, PC_D);
    }
    pc_begin_sweep(state, !has_depth, true);
    if (is_width_first)
        add_horizontal_stages(state, false);
    add_vertical_stage(state, PC_H);
    // Only a weighted stage can divide a mean.
    const pc_stage_kind last_kind = pc_get_last_stage(state)->kind;
    if (!is_width_first)
        add_horizontal_stages(state, last_kind == PC_STAGE_LOAD ||
                                         (last_kind != PC_STAGE_WEIGHTED && !pc_is_extremum(filter)));
    if (is_depth_last) {
        pc_begin_sweep(state, true, false);
        add_vertical_stage(state, PC_D);
    }
}
