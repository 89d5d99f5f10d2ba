// Lists the stages of a filter. A stride never changes the terms of a weighted sum or their order, so a strided result
// is a subset of the full one.
#pragma once

#include "ops/filter/plan.h"
#include "ops/filter/terms.h"

typedef struct {
    pc_filter_plan *plan;
    pc_sweep *sweep;
    pc_term *terms;  // the first unused one
    double *weights; // these two are for one kernel at a time
    bool *is_done;
    double gain;      // the product of the kernels of one tap, until a stage takes it
    int64_t row_sums; // how many rows the unweighted stages so far have reduced
} pc_stage_builder;

PC_INLINE pc_stage *pc_get_last_stage(const pc_stage_builder *state) {
    return &state->sweep->stages[state->sweep->stage_count - 1];
}

pc_stage *pc_add_stage(pc_stage_builder *state, pc_stage_kind kind, int64_t stride, int64_t extent);

void pc_begin_horizontal_stages(pc_stage_builder *state);

// Makes the stage just added the one that reads the ring buffer.
void pc_attach_ring(pc_stage_builder *state);

pc_tap_grid pc_make_grid(const pc_stage_builder *state, int64_t depth, int64_t height, int64_t width);

void pc_append_weighted_terms(pc_stage_builder *state, pc_row_pass *pass, const pc_tap_grid *grid);

// Adds the stages before and after a weighted one with horizontal taps, and returns that one.
pc_stage *pc_add_horizontal_stage(pc_stage_builder *state, pc_stage_kind kind, pc_tap_grid *grid);

// Drops the columns that the last stage computed between those of the stride.
void pc_add_decimation(pc_stage_builder *state);

// Starts a sweep that filters the depth, the other two axes, or all three.
void pc_begin_sweep(pc_stage_builder *state, bool covers_depth, bool covers_plane);

// dense_stages.c: one stage for the whole kernel.
void pc_add_dense_stages(pc_stage_builder *state);

// separable_stages.c
void pc_add_separable_sweeps(pc_stage_builder *state);
