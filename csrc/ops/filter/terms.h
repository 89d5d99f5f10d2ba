// Rewrites a kernel as the terms of a pass.
#pragma once

#include "kernels/filter/row_pass.h"

// A kernel and where its taps read. Tap (z, y, x) reads row z * depth_stride + y.
typedef struct {
    int64_t sizes[3];
    const double *weights; // C-contiguous
    int64_t depth_stride, pixel_size;
    int64_t stride, phase_size; // of rows that are split into phases; else a stride of 1
} pc_tap_grid;

typedef struct {
    bool adds_pairs;    // of taps with equal weights. Those with opposite weights are always subtracted.
    bool skips_zeros;   // the input has no NaN that they must propagate
    int64_t chain_step; // in taps along a row, or whole rows; 0 for no chains
    int max_chain;      // of single taps
    bool keeps_chains;  // else they only set the order of the terms
} pc_term_options;

PC_INLINE int64_t pc_count_grid_taps(const pc_tap_grid *grid) {
    return grid->sizes[0] * grid->sizes[1] * grid->sizes[2];
}

pc_tap pc_locate_tap(const pc_tap_grid *grid, int64_t index);
// Returns -1 if there is none.
int pc_find_antisymmetric_axis(const pc_tap_grid *grid);

// Appends one term with a chain of 1. Terms must be appended in the order of their kinds.
void pc_append_term(pc_row_pass *pass, pc_term_kind kind, pc_tap first, pc_tap second, double weight);

// Appends a term for each tap whose entry of `is_done` is false, and sets that entry.
void pc_append_kernel(pc_row_pass *pass, const pc_tap_grid *grid, pc_term_options options, bool *is_done);

// Whether the single taps of each kind come in groups of `size` terms that read the same rows.
bool pc_has_row_groups(const pc_row_pass *pass, int64_t size);
