// The plan of a filter: a pipeline of stages that rows stream through while they are in cache.
//
// One stage has vertical taps, and reads a ring buffer of rows. The stages before it and after it each map a row to a
// row. A separable filter of three axes takes two such sweeps, with a slab of intermediate results between them.
#pragma once

#include <stdatomic.h>

#include "kernels/filter/row_pass.h"
#include "ops/filter/problem.h"
#include "runtime/parallel_for.h"
#include "tensor/partition.h"

enum {
    PC_MAX_BATCH = 32,        // rows that go through a stage together
    PC_MAX_SHORT_TAPS = 7,    // of a kernel whose pointers stay in registers
    PC_ALIASED_STRIDE = 2048, // rows that are a multiple of so many bytes apart share few cache sets
    PC_SUM_SHIFT = 2,         // see PC_STAGE_SHIFT
    PC_MAX_STAGES = 40,       // enough for the levels of a window of 2^31 values
};

// The stages store to buffers of `batch_size` rows. A scan's carry and the ring buffer follow those.
enum { PC_BUFFER_LINE, PC_BUFFER_EVEN, PC_BUFFER_ODD, PC_BUFFER_CARRY, PC_BUFFER_RING };

typedef enum {
    PC_STAGE_LOAD,     // starts each sweep
    PC_STAGE_WEIGHTED, // these four each call one of pc_filter_kernels
    PC_STAGE_GRADIENT,
    PC_STAGE_MAGNITUDE,
    PC_STAGE_REDUCE,
    PC_STAGE_SCAN,   // reduces vertical windows in constant time
    PC_STAGE_SHIFT,  // by PC_SUM_SHIFT, so that fixed-point sums of many rows can be added in pairs
    PC_STAGE_SPLIT,  // gathers the phases of the horizontal stride
    PC_STAGE_DIVIDE, // by varying divisors
} pc_stage_kind;

typedef struct {
    pc_stage_kind kind;
    pc_row_pass passes[3];
    int pass_count; // only a magnitude has several
    bool prefetches_src, prefetches_dst;
    bool reads_line; // its taps from row PC_MAX_BATCH on read the padded line, not the previous stage's rows
    bool pads;       // its rows are then padded horizontally, and are the "padded line"

    // For n outputs, it computes (n - 1) * stride + extent pixels. With an extent of 0, it computes the unpadded input.
    int64_t stride, extent;

    double factor;         // of a load
    bool copies;           // a load does so even where the next stage could read the source
    int item_size;         // of the values that it stores
    int64_t reduced_count; // the rows that it reduces without weights, or 0
} pc_stage;

// Its axes are depth, height and width, after any swap.
typedef struct {
    pyconv_window windows[3];
    bool swaps_axes; // the rows follow each other along the depth
    bool covers[3];  // the axes that it filters, before any swap
    bool pads;       // one of its stages does; else the load includes the padding
    pc_stage *stages;
    int stage_count;
    int ring_stage;    // the stage that reads the ring buffer
    int64_t ring_step; // rows in the ring buffer from one output row's window to the next
    int64_t ring_size; // its capacity in rows, for each tap along the depth
} pc_sweep;

typedef struct {
    const pc_filter *filter;
    const pc_filter_kernels *kernels;
    pc_row_reduction reduction;
    int item_size; // of an accumulator

    bool scales_input;           // so that no sum of floats overflows
    atomic_bool *has_overflowed; // null unless that would call for `scales_input`
    pc_gradient_kind gradient_kind;
    double gradient_weights[2];

    bool splits_edges; // horizontal taps read the source itself, and only narrow strips at its edges are padded
    pc_schedule schedule;
    pc_partition partition;
    int64_t pixel_size; // in values; above 1 if channels are interleaved
    bool prefetches;    // the tensors are large
    bool keeps_slices;  // a kernel with depth keeps whole slices of the block in the ring buffer, to load each once
    int64_t batch_size;
    int64_t phase_size; // in pixels, from one phase of a split row to the next
    int64_t row_count;  // of all buffers
    size_t margin_bytes, row_bytes;
    struct {
        size_t buffers, ring_table, divisors, slab;
    } offsets;

    pc_sweep sweeps[2];
    int sweep_count;
    double scale; // of the input, which the last division undoes
    int stage_count;
    pc_stage stages[PC_MAX_STAGES];
} pc_filter_plan;

PC_INLINE bool pc_is_weighted(const pc_stage *stage) {
    return stage->kind == PC_STAGE_WEIGHTED || stage->kind == PC_STAGE_GRADIENT || stage->kind == PC_STAGE_MAGNITUDE;
}

PC_INLINE bool pc_is_fixed_point(const pc_filter_plan *plan) {
    return plan->kernels->type == PYCONV_INT16 && !pc_is_extremum(plan->filter);
}

// The type in which kernels read or write a tensor.
PC_INLINE pyconv_type pc_get_access_type(const pc_filter_plan *plan, const pyconv_tensor *tensor) {
    return pc_is_fixed_point(plan) ? tensor->type : plan->kernels->type;
}

// Whether `width` pixels of the tensor are a row that the kernels can access.
PC_INLINE bool pc_has_kernel_rows(const pc_filter_plan *plan, const pyconv_tensor *tensor, int64_t width) {
    const pyconv_type type = pc_get_access_type(plan, tensor);
    const int item_size = pc_get_item_size(type);
    return tensor->type == type && !tensor->swapped && pc_is_aligned(tensor, item_size) &&
           tensor->shape[PC_C] == plan->pixel_size && (plan->pixel_size == 1 || tensor->strides[PC_C] == item_size) &&
           (width == 1 || tensor->strides[PC_W] == plan->pixel_size * item_size) &&
           width * plan->pixel_size >= plan->kernels->lane_count;
}

// Whether a weighted sum has so many vertical taps that the rows of a register tile should share their loads.
PC_INLINE bool pc_may_step_by_row(const pc_filter *filter) {
    const pc_filter_kind kind = filter->formula.kind;
    const int64_t size = pc_max(pc_get_filter_window(filter, PC_D)->kernel, pc_get_filter_window(filter, PC_H)->kernel);
    return kind == PC_FILTER_DENSE || (kind == PC_FILTER_SEPARABLE && size > PC_MAX_SHORT_TAPS);
}

PC_INLINE int64_t pc_count_window_rows(const pc_filter *filter) {
    return pc_saturating_mul(pc_get_filter_window(filter, PC_D)->kernel, pc_get_filter_window(filter, PC_H)->kernel);
}

// Whether rows are so short that the planes along `axis` should be interleaved while they are loaded, as the channels
// of longer rows.
PC_INLINE bool pc_has_narrow_planes(const pc_filter *filter, int axis) {
    enum {
        MIN_PLANES = 8,
        MAX_WIDTH = 16,
        MAX_FLOAT32_WIDTH = 32, // its transposes are the cheapest
        MAX_WINDOW_ROWS = 512,  // the scratch keeps each, and interleaving widens it
    };
    const pyconv_tensor *x = &filter->x;
    return x->shape[axis] >= MIN_PLANES &&
           x->shape[PC_W] <= (x->type == PYCONV_FLOAT32 ? MAX_FLOAT32_WIDTH : MAX_WIDTH) &&
           pc_get_filter_window(filter, PC_H)->kernel > 1 && pc_count_window_rows(filter) <= MAX_WINDOW_ROWS &&
           !pc_is_channels_last(x);
}

// Whether the depth takes a sweep of its own.
PC_INLINE bool pc_needs_two_sweeps(const pc_filter *filter) {
    return pc_is_separable(filter) && pc_get_filter_window(filter, PC_D)->kernel > 1;
}

// partition.c: sets the partition and the layout of a row; and, once the stages exist, the scratch.
void pc_plan_filter_blocks(pc_filter_plan *plan, int thread_count);
void pc_reserve_filter_scratch(pc_filter_plan *plan);

// gradient.c: sets `gradient_kind` and `gradient_weights`.
void pc_detect_gradient(pc_filter_plan *plan);

// stages.c: sets the sweeps and their stages, with exact weights. Their terms are in `workspace`.
size_t pc_get_filter_workspace_bytes(const pc_filter *filter);
void pc_plan_filter_stages(pc_filter_plan *plan, void *workspace);

// weights.c: converts the weights to the accumulator type. Returns false if that type is too inexact for the result.
bool pc_convert_filter_weights(pc_filter_plan *plan);

// block.c: a pc_task whose job is the plan.
pyconv_status pc_run_filter_block(const void *job, int64_t index, pc_worker *worker);
