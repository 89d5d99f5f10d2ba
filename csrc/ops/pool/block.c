// Computes one output block of a pooling: packs its source, reduces one axis after another, and writes the result back.
#include "ops/pool/block.h"

#include "kernels/argmax.h"
#include "kernels/elementwise.h"
#include "ops/common/write_back.h"
#include "ops/pool/norm.h"
#include "ops/pool/window_table.h"
#include "runtime/trace.h"

static const char *const kernel_paths[] = {
    [PC_POOL_ROWS] = "pool.rows", [PC_POOL_LANES] = "pool.lanes", [PC_POOL_RUNS] = "pool.runs"};

static pc_view make_scratch_view(const pc_pool_plan *plan, char *data, const int64_t *size) {
    return plan->interleaved ? pc_make_interleaved_view((real *)data, size, size[PC_C])
                             : pc_make_planar_view((real *)data, size, size[PC_W]);
}

// Divides each gradient by the divisor of its window.
static void prescale_chunk(const pc_pool_plan *plan, const pc_view *packed, const pc_block *chunk) {
    const int64_t value_count = pc_count_elements(chunk->size);
    for (int dim = 0; dim < 3; dim++) {
        const int64_t size = chunk->size[PC_D + dim];
        const int64_t stride = packed->strides[PC_D + dim];
        for (int64_t j = 0; j < size; j++) {
            const real scale = 1 / (real)pc_get_pool_divisor(&plan->axes[dim], chunk->start[PC_D + dim] + j);
            if (scale == 1)
                continue;
            for (int64_t offset = j * stride; offset < value_count; offset += size * stride)
                if (stride == 1)
                    packed->data[offset] *= scale;
                else
                    pc_scale(packed->data + offset, stride, scale);
        }
    }
}

static pc_view load_chunk(const pc_pool_job *job, const pc_block *chunk, char *scratch, bool *in_range) {
    const pc_pool_plan *plan = job->plan;
    const pyconv_tensor slice = pc_slice(&job->src, chunk);
    if (plan->src_unpacked)
        return pc_make_view(&slice);
    const pc_view packed = make_scratch_view(plan, scratch + plan->offsets.packed_src, chunk->size);
    pc_load(&packed, &slice);
    if (plan->power)
        *in_range =
            pc_raise_to_power(packed.data, pc_count_elements(chunk->size), isinf(plan->power) ? 1 : plan->power);
    if (plan->prescale)
        prescale_chunk(plan, &packed, chunk);
    return packed;
}

// Moves the loops that pc_reduce_small() runs itself out of reduction->loops, and calls it.
static void reduce_small_windows(const pc_pool_plan *plan, pc_reduction *reduction, const pc_block *block,
                                 const pc_block *chunk, char *scratch) {
    pc_loop *loops = reduction->loops;
    pc_vertical_reduction vertical = {
        .kernel = 1, .stride = 1, .rows = loops[PC_H], .src_row_count = loops[PC_H].count};
    if (plan->width_kernel == PC_POOL_ROWS) {
        vertical.channel_count = loops[PC_C].count;
        loops[PC_C].count = 1;
    }
    if (plan->fused_height) {
        const pyconv_window *window = &plan->axes[1].window;
        vertical.kernel = window->kernel;
        vertical.stride = window->stride;
        vertical.rows.count = block->size[PC_H];
        vertical.first_row = pc_get_window_start(window, block->start[PC_H]) - chunk->start[PC_H];
        vertical.scales = pc_get_window_table(plan, 1, block, chunk, scratch)->scale;
        loops[PC_H].count = 1;
    }
    pc_simplify_loops(loops);
    if (!plan->fused_height) {
        vertical.rows = loops[0];
        vertical.src_row_count = loops[0].count;
        loops[0].count = 1;
    }
    if (plan->shifted) {
        pc_shifted_windows windows = {
            .window = plan->axes[2].window, .window_count = block->size[PC_W], .src_width = chunk->size[PC_W]};
        windows.window.before = chunk->start[PC_W] - pc_get_window_start(&windows.window, block->start[PC_W]);
        pc_trace(plan->fused_height ? "pool.shifted_fused" : "pool.shifted");
        pc_reduce_shifted(reduction, &vertical, &windows);
        return;
    }
    pc_trace(plan->fused_height ? "pool.small_fused" : "pool.small");
    pc_reduce_small(reduction, &vertical);
}

static void reduce_small_argmax(const pc_pool_plan *plan, const pc_view *dst, const pc_view *src, const pc_block *block,
                                const pc_block *chunk, char *scratch) {
    pc_trace("pool.small_argmax");
    pc_run_argmax(&(pc_argmax){
        .dst = dst->data,
        .src = *src,
        .index_offset = plan->offsets.index_offset,
        .image_count = block->size[PC_N],
        .channel_count = block->size[PC_C],
        .rows = pc_get_window_table(plan, 1, block, chunk, scratch),
        .columns = pc_get_window_table(plan, 2, block, chunk, scratch),
        .index_origin = chunk->start[PC_H] * plan->src.shape[PC_W] + chunk->start[PC_W],
        .index_row_stride = plan->src.shape[PC_W],
    });
}

// Returns false if a power of a norm overflowed or underflowed.
static bool reduce_chunk(const pc_pool_job *job, const pc_block *block, const pc_block *chunk, const pc_view *result,
                         bool accumulate, char *scratch) {
    const pc_pool_plan *plan = job->plan;
    bool in_range = true;
    pc_view src = load_chunk(job, chunk, scratch, &in_range);
    if (plan->broadcast) {
        pc_trace("pool.broadcast");
        pc_copy(result,
                &(pc_view){.data = src.data, .strides = {[PC_N] = src.strides[PC_N], [PC_C] = src.strides[PC_C]}},
                block->size);
        return true;
    }
    if (plan->kind == PC_REDUCE_ARGMAX && plan->small_window) {
        reduce_small_argmax(plan, result, &src, block, chunk, scratch);
        return true;
    }
    pc_reduction reduction = {.kind = plan->kind, .dst_index_offset = plan->offsets.index_offset};
    // The errors of several passes add up.
    reduction.max_plain_count = (pc_needs_pass(plan, 0) || pc_needs_pass(plan, 1) ? 1 : 4) * PC_SUM_BLOCK;
    int64_t size[PC_RANK];
    memcpy(size, chunk->size, sizeof size);
    for (int dim = 0; dim < 3; dim++) {
        if (!pc_needs_pass(plan, dim))
            continue;
        const int axis = PC_D + dim;
        size[axis] = block->size[axis];
        const pc_view dst =
            dim == 2 ? *result : make_scratch_view(plan, scratch + plan->offsets.intermediates[dim], size);
        reduction.windows =
            pc_needs_window_table(plan, dim) ? pc_get_window_table(plan, dim, block, chunk, scratch) : NULL;
        reduction.dst = dst.data;
        reduction.src = src.data;
        reduction.dst_stride = dst.strides[axis];
        reduction.src_stride = src.strides[axis];
        reduction.accumulate = accumulate && dim == 2;
        if (plan->kind == PC_REDUCE_ARGMAX) {
            reduction.index_stride = (dim < 2 ? plan->src.shape[PC_W] : 1) * (dim < 1 ? plan->src.shape[PC_H] : 1);
            reduction.index_origin = chunk->start[axis] * reduction.index_stride;
        }
        for (int loop_axis = 0; loop_axis < PC_RANK; loop_axis++) {
            const bool in_window_table = loop_axis == axis || (loop_axis == PC_C && pc_get_pixel_size(plan, dim) > 1);
            reduction.loops[loop_axis] = (pc_loop){.count = in_window_table ? 1 : size[loop_axis],
                                                   .dst_stride = dst.strides[loop_axis],
                                                   .src_stride = src.strides[loop_axis]};
        }
        if (dim == 2 && plan->small_window) {
            reduce_small_windows(plan, &reduction, block, chunk, scratch);
            break;
        }
        pc_simplify_loops(reduction.loops);
        if (dim == 2)
            pc_trace(kernel_paths[plan->width_kernel]);
        if (dim < 2 || plan->width_kernel == PC_POOL_ROWS)
            pc_reduce_rows(&reduction);
        else if (plan->width_kernel == PC_POOL_LANES)
            pc_reduce_lanes(&reduction, pc_get_pixel_size(plan, dim));
        else
            pc_reduce_runs(&reduction);
        src = dst;
        reduction.src_index_offset = plan->offsets.index_offset;
    }
    return in_range;
}

// The part of the source that an output block reads; never empty.
static pc_block get_src_block(const pc_pool_plan *plan, const pc_block *block) {
    pc_block src_block = *block;
    for (int axis = PC_D; axis < PC_RANK; axis++) {
        const pc_range range = pc_get_source_range(plan, axis - PC_D, block->start[axis], block->size[axis]);
        src_block.start[axis] = pc_max(0, pc_min(range.first, plan->src.shape[axis] - 1));
        src_block.size[axis] =
            pc_max(1, pc_min(range.first + range.count, plan->src.shape[axis]) - src_block.start[axis]);
    }
    return src_block;
}

// Divides `totals`, which has the layout of `sums`, into `sums`.
static void divide_totals(const pc_pool_plan *plan, const pc_block *block, const pc_view *sums, const double *totals) {
    pc_partition pixels = pc_make_partition(block->size);
    for (int axis = PC_D; axis < PC_RANK; axis++)
        pixels.block_size[axis] = 1;
    for (int64_t i = 0; i < pc_count_blocks(&pixels); i++) {
        const pc_block pixel = pc_get_block(&pixels, i);
        double divisor = 1;
        for (int axis = PC_D; axis < PC_RANK; axis++)
            divisor *= pc_get_sum_divisor(plan, axis - PC_D, block->start[axis] + pixel.start[axis]);
        for (int64_t n = 0; n < block->size[PC_N]; n++)
            for (int64_t c = 0; c < block->size[PC_C]; c++) {
                const ptrdiff_t offset =
                    pc_get_offset(sums->strides, pixel.start) + n * sums->strides[PC_N] + c * sums->strides[PC_C];
                sums->data[offset] = totals[offset] / divisor;
            }
    }
}

// Reduces the source of `block` chunk by chunk. Returns false if a power of a norm overflowed or underflowed.
static bool reduce_block(const pc_pool_job *job, const pc_block *block, const pc_view *result, char *scratch) {
    const pc_pool_plan *plan = job->plan;
    const pc_block src_block = get_src_block(plan, block);
    pc_partition chunks = pc_make_partition(src_block.size);
    for (int axis = PC_D; axis < PC_RANK; axis++)
        chunks.block_size[axis] = pc_min(src_block.size[axis], plan->chunk_size[axis]);
    const int64_t chunk_count = pc_count_blocks(&chunks);
    if (chunk_count > 1)
        pc_trace("pool.chunked_source");

    const pc_view chunk_result =
        plan->sums_chunks ? make_scratch_view(plan, scratch + plan->offsets.chunk_sums, block->size) : *result;
    double *totals = (double *)(scratch + plan->offsets.totals);
    const int64_t total_count = plan->sums_chunks ? pc_count_elements(block->size) : 0;
    bool in_range = true;
    for (int64_t i = 0; i < chunk_count; i++) {
        pc_block chunk = pc_get_block(&chunks, i);
        for (int axis = 0; axis < PC_RANK; axis++)
            chunk.start[axis] += src_block.start[axis];
        in_range &= reduce_chunk(job, block, &chunk, &chunk_result, i > 0 && !plan->sums_chunks, scratch);
        for (int64_t j = 0; j < total_count; j++)
            totals[j] = (i ? totals[j] : 0) + chunk_result.data[j];
    }
    if (plan->sums_chunks) {
        divide_totals(plan, block, &chunk_result, totals);
        pc_copy(result, &chunk_result, block->size);
    }
    return in_range;
}

// A window table along the width costs as much as many rows do, so the blocks that share one follow each other.
static pc_block get_block(const pc_pool_plan *plan, int64_t index) {
    if (plan->width_kernel == PC_POOL_LANES && pc_needs_window_table(plan, 2)) {
        const int64_t column_count = pc_count_blocks_along(&plan->partition, PC_W);
        const int64_t column_size = plan->schedule.block_count / column_count;
        index = index % column_size * column_count + index / column_size;
    }
    return pc_get_block(&plan->partition, index);
}

pyconv_status pc_run_pool_block(const void *argument, int64_t index, pc_worker *worker) {
    const pc_pool_job *job = argument;
    const pc_pool_plan *plan = job->plan;
    if (pc_is_first_block(worker))
        pc_clear_window_tables(plan, worker->scratch);
    const pc_block block = get_block(plan, index);
    pc_view buffer = make_scratch_view(plan, worker->scratch + plan->offsets.output_buffer, block.size);
    const pc_output_buffer output_buffer = pc_open_output(&job->output, &block, plan->dst_unbuffered ? NULL : &buffer);
    if (block.size[PC_W] < plan->dst.shape[PC_W])
        pc_trace("pool.partial_rows");
    const bool in_range = reduce_block(job, &block, &output_buffer.view, worker->scratch);
    if (plan->power && !isinf(plan->power))
        pc_take_norm_roots(plan->axes, &job->src, plan->power, &block, &buffer, in_range);
    pc_write_back(&output_buffer, &job->output, &block);
    if (plan->kind == PC_REDUCE_ARGMAX) {
        const pyconv_tensor indices = pc_slice(job->indices, &block);
        buffer.data += plan->offsets.index_offset;
        if (plan->small_window && !pc_is_channels_last(&indices)) { // widening and transposing at once would be scalar
            const pc_view planar = pc_make_planar_view((real *)(worker->scratch + plan->offsets.planar_indices),
                                                       block.size, block.size[PC_W]);
            pc_copy(&planar, &buffer, block.size);
            buffer = planar;
        }
        pc_store_indices(&indices, &buffer);
    }
    return PYCONV_OK;
}

static void set_layout(pyconv_tensor *tensor, const pc_pool_layout *layout) {
    memcpy(tensor->shape, layout->shape, sizeof tensor->shape);
    memcpy(tensor->strides, layout->strides, sizeof tensor->strides);
}

pc_pool_job pc_make_pool_job(const pc_pool_plan *plan, const pc_pool *pool) {
    pc_pool_job job = {
        .plan = plan,
        .src = plan->backward ? pool->y : pool->x,
        .output.y = plan->backward ? pool->x : pool->y,
        .indices = pool->indices,
    };
    set_layout(&job.src, &plan->src);
    set_layout(&job.output.y, &plan->dst);
    return job;
}
