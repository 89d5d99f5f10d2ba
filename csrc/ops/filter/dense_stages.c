// The stages of a filter whose taps along all axes are one sum.
#include "ops/filter/stages.h"

static double get_dense_weight(const pc_filter *filter, int component, const int64_t *indices) {
    const bool is_stored = filter->formula.kind == PC_FILTER_DENSE;
    double product = is_stored ? 1 : pc_compute_scalar_gain(filter, component);
    ptrdiff_t offset = 0;
    for (int axis = PC_D; axis < PC_RANK; axis++) {
        offset += indices[axis - PC_D] * filter->axes[axis].tap_stride;
        if (!is_stored && pc_get_filter_window(filter, axis)->kernel > 1)
            product *= pc_get_separable_tap(filter, component, axis, indices[axis - PC_D]);
    }
    return is_stored ? filter->formula.taps[offset] : product;
}

static void load_dense_kernel(const pc_filter *filter, int component, const pc_tap_grid *grid, double *weights) {
    for (int64_t z = 0; z < grid->sizes[0]; z++)
        for (int64_t y = 0; y < grid->sizes[1]; y++)
            for (int64_t x = 0; x < grid->sizes[2]; x++)
                *weights++ = get_dense_weight(filter, component, (int64_t[]){z, y, x});
}

// Each neighbor of the center along an axis, minus the center.
static void append_laplacian(pc_row_pass *pass, const pc_tap_grid *grid) {
    const int64_t center = pc_count_grid_taps(grid) / 2;
    int64_t distance = 1;
    for (int axis = 2; axis >= 0; distance *= grid->sizes[axis--])
        for (int side = -1; grid->sizes[axis] == 3 && side <= 1; side += 2)
            pc_append_term(pass, PC_DIFFERENCE_1, pc_locate_tap(grid, center + side * distance),
                           pc_locate_tap(grid, center), 1);
}

// Whether a tap has a weight of 0 in that component, but not in all of them.
static bool is_optional_tap(const double *weights, int64_t tap_count, int component_count, int component, int64_t tap) {
    bool is_weighted = false;
    for (int i = 0; i < component_count; i++)
        is_weighted |= weights[i * tap_count + tap] != 0;
    return is_weighted && !weights[component * tap_count + tap];
}

static void append_magnitude(pc_stage_builder *state, pc_stage *stage, pc_tap_grid grid) {
    const pc_filter *filter = state->plan->filter;
    const int64_t tap_count = pc_count_grid_taps(&grid);
    const pc_term_options options = {.skips_zeros = pc_is_integer(filter->x.type)};
    stage->pass_count = filter->formula.component_count;
    for (int i = 0; i < stage->pass_count; i++)
        load_dense_kernel(filter, i, &grid, state->weights + i * tap_count);
    for (int i = 0; i < stage->pass_count; i++, grid.weights += tap_count) {
        pc_row_pass *pass = &stage->passes[i];
        if (i)
            *pass =
                (pc_row_pass){.terms = pass[-1].terms + pc_count_pass_terms(pass - 1), .row_step = pass[-1].row_step};
        for (int64_t tap = 0; tap < tap_count; tap++)
            state->is_done[tap] = is_optional_tap(state->weights, tap_count, stage->pass_count, i, tap);
        pc_append_kernel(pass, &grid, options, state->is_done);
        for (int64_t tap = 0; !options.skips_zeros && tap < tap_count; tap++)
            if (is_optional_tap(state->weights, tap_count, stage->pass_count, i, tap)) {
                pc_append_term(pass, PC_SINGLE_1, pc_locate_tap(&grid, tap), pc_locate_tap(&grid, tap), 0);
                pass->optional_count++;
            }
    }
}

void pc_add_dense_stages(pc_stage_builder *state) {
    const pc_filter *filter = state->plan->filter;
    const pyconv_window *windows = state->sweep->windows;
    const bool is_magnitude = filter->formula.kind == PC_FILTER_MAGNITUDE;
    pc_tap_grid grid = pc_make_grid(state, windows[0].kernel, windows[1].kernel, windows[2].kernel);
    const bool is_gradient = state->plan->gradient_kind;
    pc_stage *stage = pc_add_horizontal_stage(state,
                                              is_gradient    ? PC_STAGE_GRADIENT
                                              : is_magnitude ? PC_STAGE_MAGNITUDE
                                                             : PC_STAGE_WEIGHTED,
                                              &grid);
    pc_attach_ring(state);
    grid.depth_stride = 2 * state->sweep->ring_size;
    if (is_gradient) {
        pc_append_term(stage->passes, PC_SUM_2, pc_locate_tap(&grid, 0), pc_locate_tap(&grid, 1),
                       state->plan->gradient_weights[0]);
        stage->passes->terms->weights[1].float64 = state->plan->gradient_weights[1];
    } else if (is_magnitude) {
        append_magnitude(state, stage, grid);
    } else if (filter->formula.kind == PC_FILTER_LAPLACIAN) {
        append_laplacian(stage->passes, &grid);
    } else {
        load_dense_kernel(filter, 0, &grid, state->weights);
        pc_append_weighted_terms(state, stage->passes, &grid);
    }
    pc_add_decimation(state);
}
