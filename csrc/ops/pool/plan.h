// The plan of a pooling, or of the gradient of a sum or an average. Pooling is separable: each output block takes one
// pass for each spatial axis. In this directory, `dim` numbers those axes: 0 is depth, 1 is height, 2 is width.
#pragma once

#include "kernels/reduce.h"
#include "ops/pool/problem.h"
#include "runtime/parallel_for.h"
#include "tensor/partition.h"
#include "tensor/pool_window.h"

// The kernel of the width pass. Depth and height always use pc_reduce_rows().
typedef enum {
    PC_POOL_ROWS,  // pc_reduce_rows(): vectorized across channels
    PC_POOL_LANES, // pc_reduce_lanes(): vectorized along the width
    PC_POOL_RUNS,  // pc_reduce_runs(): vectorized within each window
} pc_pool_kernel;

typedef struct {
    int64_t shape[PC_RANK];
    int64_t strides[PC_RANK]; // in bytes
} pc_pool_layout;

// Byte offsets in the scratch of one thread.
typedef struct {
    size_t window_tables[3];
    size_t packed_src;
    size_t intermediates[2]; // the results of the depth and height passes
    size_t output_buffer;
    size_t planar_indices;     // for pc_run_argmax()
    size_t chunk_sums, totals; // if `sums_chunks`
    ptrdiff_t index_offset;    // in values, from an intermediate or the output buffer to its argmax indices
} pc_pool_offsets;

// Depends only on the options, the thread count, and the tensors' shapes, strides, types and alignment.
typedef struct {
    pc_schedule schedule;
    pc_pool_axis axes[3];
    pc_pool_layout src, dst; // with global axes merged into the width
    pc_reduce_kind kind;
    double power;  // of a norm, else 0
    bool backward; // src is grad_y and dst is grad_x
    bool average;
    bool prescale;  // backward: divide src while packing it, if the divisors are large or differ between windows
    bool broadcast; // backward of global pooling: every input gets the same gradient

    pc_pool_kernel width_kernel;
    bool interleaved;  // the passes work in channels-last layout
    bool small_window; // pc_reduce_small() or pc_run_argmax() replaces `width_kernel`, along the same axis
    bool shifted;      // pc_reduce_shifted() takes the place of pc_reduce_small()
    bool fused_height; // that kernel also reduces the height
    bool sums_chunks;  // a sum over several chunks: their undivided sums are added in double precision, then divided
    bool src_unpacked;
    bool dst_unbuffered;

    pc_partition partition;      // of dst
    int64_t chunk_size[PC_RANK]; // the largest part of src that is reduced at once
    int64_t max_pass_values;     // an upper bound on the output size of any pass
    pc_pool_offsets offsets;
} pc_pool_plan;

// The number of values that the pass along `dim` treats as one position.
PC_INLINE int pc_get_pixel_size(const pc_pool_plan *plan, int dim) {
    return dim == 2 && plan->width_kernel == PC_POOL_LANES && plan->interleaved ? plan->src.shape[PC_C] : 1;
}

// The source positions that one result spans along the width. A gradient sums one for each window that covers it.
PC_INLINE int64_t pc_count_window_sources(const pc_pool_plan *plan) {
    const pc_pool_axis *axis = &plan->axes[2];
    const int64_t span = pc_get_window_span(&axis->window, 1);
    if (!plan->backward)
        return span;
    return axis->adaptive ? pc_ceil_div(axis->outputs, axis->inputs) + 1 : pc_ceil_div(span, axis->window.stride);
}

PC_INLINE bool pc_needs_pass(const pc_pool_plan *plan, int dim) {
    const pc_pool_axis *axis = &plan->axes[dim];
    if (dim == 1 && plan->fused_height)
        return false;
    return dim == 2 || axis->inputs > 1 || axis->outputs > 1 || axis->window.kernel > 1;
}

PC_INLINE bool pc_needs_window_table(const pc_pool_plan *plan, int dim) {
    return dim < 2 || !plan->shifted || plan->kind == PC_REDUCE_SUM;
}

// The divisor along `dim` of the sum at `position` in dst.
PC_INLINE int64_t pc_get_sum_divisor(const pc_pool_plan *plan, int dim, int64_t position) {
    return plan->average && !plan->prescale ? pc_get_pool_divisor(&plan->axes[dim], plan->backward ? 0 : position) : 1;
}

// These read the alignment of the tensors' data pointers, but no data.
void pc_plan_pool(pc_pool_plan *plan, const pc_pool *pool, int thread_count) PC_PER_TARGET(pc_plan_pool);
void pc_plan_pool_grad(pc_pool_plan *plan, const pc_pool *pool, int thread_count) PC_PER_TARGET(pc_plan_pool_grad);
