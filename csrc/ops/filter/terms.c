#include "ops/filter/terms.h"

enum { POINT_MIRROR = 3 }; // along all axes at once

static int64_t get_tap_stride(const pc_tap_grid *grid, int axis) {
    return (axis < 2 ? grid->sizes[2] : 1) * (axis < 1 ? grid->sizes[1] : 1);
}

static int64_t get_coordinate(const pc_tap_grid *grid, int64_t index, int axis) {
    return index / get_tap_stride(grid, axis) % grid->sizes[axis];
}

static int64_t get_mirror(const pc_tap_grid *grid, int64_t index, int axis) {
    if (axis == POINT_MIRROR || grid->sizes[axis] == pc_count_grid_taps(grid))
        return pc_count_grid_taps(grid) - 1 - index;
    return index + (grid->sizes[axis] - 1 - 2 * get_coordinate(grid, index, axis)) * get_tap_stride(grid, axis);
}

pc_tap pc_locate_tap(const pc_tap_grid *grid, int64_t index) {
    const int64_t row = index / grid->sizes[2];
    const int64_t slice = grid->sizes[0] > 1 ? row / grid->sizes[1] : 0;
    int64_t column = index % grid->sizes[2];
    if (grid->stride > 1)
        column = column % grid->stride * grid->phase_size + column / grid->stride;
    return (pc_tap){.row = row + slice * (grid->depth_stride - grid->sizes[1]), .offset = column * grid->pixel_size};
}

// An infinite weight cannot be factored out of a pair.
static bool is_mirrored(const pc_tap_grid *grid, int axis, int sign) {
    for (int64_t i = 0; i < pc_count_grid_taps(grid); i++)
        if (!isfinite(grid->weights[i]) || grid->weights[i] != sign * grid->weights[get_mirror(grid, i, axis)])
            return false;
    return true;
}

int pc_find_antisymmetric_axis(const pc_tap_grid *grid) {
    for (int axis = 0; axis < 3; axis++)
        if (grid->sizes[axis] > 1 && is_mirrored(grid, axis, -1))
            return axis;
    return -1;
}

void pc_append_term(pc_row_pass *pass, pc_term_kind kind, pc_tap first, pc_tap second, double weight) {
    pass->terms[pc_count_pass_terms(pass)] = (pc_term){.first = first, .second = second, .weights[0].float64 = weight};
    pass->counts[kind]++;
}

// Whether a chain of that length can start at `index`, and stay before `end`. `axis` is that of its pairs' mirror, or
// -1 for single taps.
static bool can_chain(const pc_tap_grid *grid, int64_t step, const bool *is_done, int64_t index, int64_t end,
                      int length, int axis) {
    for (int j = 0; j < length; j++) {
        const int64_t tap = index + j * step;
        if (tap >= end || is_done[tap])
            return false;
        if (axis < 0)
            continue;
        // Zero times a pair that overflows would be NaN.
        const int64_t mirror = get_mirror(grid, tap, axis);
        if (!grid->weights[tap] || mirror == tap ||
            (j && (mirror == index || mirror != get_mirror(grid, index, axis) - j * step)))
            return false;
    }
    return true;
}

// Appends chains of `max_length` taps, then shorter ones. `shortest` is the kind of a chain of 1.
static void append_chains(pc_row_pass *pass, const pc_tap_grid *grid, pc_term_options options, bool *is_done,
                          pc_term_kind shortest, int max_length, int axis) {
    const int64_t slice_size = get_tap_stride(grid, 0);
    for (int length = options.chain_step ? max_length : 1; length; length--)
        for (int64_t index = 0, end = 0; index < pc_count_grid_taps(grid); index++) {
            if (index == end)
                end += slice_size;
            if (!can_chain(grid, options.chain_step, is_done, index, end, length, axis))
                continue;
            for (int j = 0; j < length; j++) {
                const int64_t tap = index + j * options.chain_step;
                const int64_t mirror = axis < 0 ? tap : get_mirror(grid, tap, axis);
                is_done[tap] = true;
                is_done[mirror] = true;
                if (j && options.keeps_chains)
                    pass->terms[pc_count_pass_terms(pass) - 1].weights[j].float64 = grid->weights[tap];
                else
                    pc_append_term(pass, shortest - (options.keeps_chains ? length - 1 : 0), pc_locate_tap(grid, tap),
                                   pc_locate_tap(grid, mirror), grid->weights[tap]);
            }
        }
}

void pc_append_kernel(pc_row_pass *pass, const pc_tap_grid *grid, pc_term_options options, bool *is_done) {
    for (int64_t i = 0; options.skips_zeros && i < pc_count_grid_taps(grid); i++)
        is_done[i] |= !grid->weights[i];
    const int axis = pc_find_antisymmetric_axis(grid);
    if (axis >= 0)
        append_chains(pass, grid, options, is_done, PC_DIFFERENCE_1, 2, axis);
    else if (options.adds_pairs && is_mirrored(grid, POINT_MIRROR, 1))
        append_chains(pass, grid, options, is_done, PC_SUM_1, 2, POINT_MIRROR);
    append_chains(pass, grid, options, is_done, PC_SINGLE_1, options.max_chain, -1);
}

bool pc_has_row_groups(const pc_row_pass *pass, int64_t size) {
    const pc_term *terms = pass->terms;
    for (int kind = 0; kind < PC_TERM_KINDS; terms += pass->counts[kind++]) {
        if (pc_get_second_sign(kind))
            continue;
        if (pass->counts[kind] % size)
            return false;
        for (int64_t first = 0; first < pass->counts[kind]; first += size)
            if (terms[first].first.row != terms[first + size - 1].first.row)
                return false;
    }
    return true;
}
