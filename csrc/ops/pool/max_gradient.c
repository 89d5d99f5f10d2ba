// The gradient of max pooling: zeroes grad_x, and adds each value of grad_y at its argmax index.
#include <stdlib.h>

#include "ops/common/write_back.h"
#include "ops/pool/operators.h"
#include "ops/pool/problem.h"
#include "runtime/parallel_for.h"
#include "tensor/partition.h"

enum {
    CHUNK_VALUES = 2048,          // the size of the stack buffer for grad_y
    ZEROED_VALUES = 16384,        // at a time
    MAX_BLOCK_CHANNELS = 1024,    // for channels-last; at most CHUNK_VALUES
    MIN_INTERLEAVED_CHANNELS = 3, // with fewer, the inner loop runs over pixels
    UNROLL_COUNT = 4,
};

// It needs no scratch.
typedef struct {
    pc_schedule schedule;
    pc_partition partition; // of grad_y, along the batch and channels only, so that no two blocks write the same value
    bool interleaved;       // grad_x is channels-last
} gradient_plan;

typedef struct {
    const gradient_plan *plan;
    const pyconv_tensor *grad_y, *indices, *grad_x;
} gradient_job;

static pyconv_status create_plan(const void *problem, const void *config, int thread_count, void **result) {
    (void)config;
    const pyconv_tensor *grad_x = &((const pc_pool *)problem)->x;
    const pyconv_tensor *grad_y = &((const pc_pool *)problem)->y;
    gradient_plan *plan = calloc(1, sizeof *plan);
    *result = plan;
    if (!plan)
        return PYCONV_NO_MEMORY;
    plan->interleaved = pc_is_channels_last(grad_x);
    const int64_t max_channels =
        plan->interleaved ? MAX_BLOCK_CHANNELS : pc_max(1, CHUNK_VALUES / pc_count_plane_pixels(grad_y->shape));
    pc_partition *partition = &plan->partition;
    *partition = pc_make_partition(grad_y->shape);
    partition->block_size[PC_N] = 1;
    partition->block_size[PC_C] = pc_min(grad_y->shape[PC_C], max_channels);
    partition->granularity[PC_C] = plan->interleaved ? PC_LINE_VALUES : 1;
    for (int axis = PC_D; axis < PC_RANK; axis++)
        partition->preferred_size[axis] = PC_SPLIT_NEVER;
    const double cycles = pc_tuning.max_gradient_cycles * pc_count_elements(grad_y->shape) +
                          pc_tuning.zero_vector_cycles * pc_count_vectors(pc_count_elements(grad_x->shape));
    plan->schedule.thread_count = pc_limit_threads(thread_count, cycles);
    pc_balance_blocks(partition, plan->schedule.thread_count);
    plan->schedule.block_count = pc_count_blocks(partition);
    return PYCONV_OK;
}

// One block of grad_x. It is zeroed lazily, just ahead of the additions, so that they hit in cache.
typedef struct {
    pc_view view;
    int64_t size[PC_RANK];
    ptrdiff_t pixel_stride; // 0 if it is not constant
    int64_t zeroed_pixels;
} scatter_target;

// Zeroes the pixels up to and including `index`, and about ZEROED_VALUES values after it.
static void zero_through_index(scatter_target *target, int64_t index) {
    const int64_t channel_count = target->size[PC_C];
    const int64_t pixel_count = pc_count_plane_pixels(target->size);
    // A planar block of several channels is small.
    if (!target->pixel_stride || (target->pixel_stride == 1 && channel_count > 1)) {
        pc_zero(&target->view, target->size);
        target->zeroed_pixels = pixel_count;
        return;
    }
    const int64_t end = pc_min(pixel_count, index + 1 + ZEROED_VALUES / channel_count);
    const pc_view range = {
        .data = target->view.data + target->zeroed_pixels * target->pixel_stride,
        .strides = {[PC_C] = target->view.strides[PC_C], [PC_W] = target->pixel_stride},
    };
    pc_zero(&range, (int64_t[]){1, channel_count, 1, 1, end - target->zeroed_pixels});
    target->zeroed_pixels = end;
}

PC_INLINE ptrdiff_t get_pixel_offset(const scatter_target *target, int64_t index) {
    const int64_t row = index / target->size[PC_W];
    const int64_t height = target->size[PC_H];
    return pc_get_offset(
        target->view.strides,
        (int64_t[]){[PC_D] = row / height, [PC_H] = row % height, [PC_W] = index % target->size[PC_W]});
}

// One axis of a chunk. The index stride is in bytes.
typedef struct {
    int64_t count;
    ptrdiff_t plane_stride, gradient_stride, index_stride;
} scatter_loop;

// Returns the offset of the pixel `index`, which is zeroed by then, or PTRDIFF_MIN if it is out of range.
__attribute__((noinline, cold)) static ptrdiff_t prepare_pixel(scatter_target *target, uint64_t index) {
    if (index >= (uint64_t)pc_count_plane_pixels(target->size))
        return PTRDIFF_MIN;
    if (index >= (uint64_t)target->zeroed_pixels)
        zero_through_index(target, index);
    return target->pixel_stride ? (ptrdiff_t)index * target->pixel_stride : get_pixel_offset(target, index);
}

PC_INLINE uint64_t load_index(const char *address) {
    uint64_t index;
    memcpy(&index, address, sizeof index);
    return index;
}

// Adds UNROLL_COUNT columns. Returns false, and adds none, unless all their indices are less than `limit`.
PC_INLINE bool scatter_group(real *plane, const real *gradients, const char *indices, scatter_loop columns,
                             ptrdiff_t pixel_stride, uint64_t limit) {
    uint64_t pixels[UNROLL_COUNT];
#pragma GCC unroll 4
    for (int i = 0; i < UNROLL_COUNT; i++) {
        pixels[i] = load_index(indices + i * columns.index_stride);
        if (__builtin_expect(pixels[i] >= limit, 0))
            return false;
    }
    PC_OPAQUE(plane); // or the compiler folds `plane` into every offset
#pragma GCC unroll 4
    for (int i = 0; i < UNROLL_COUNT; i++)
        (plane + i * columns.plane_stride)[(ptrdiff_t)pixels[i] * pixel_stride] += gradients[i];
    return true;
}

// Returns false if an index is out of range.
PC_INLINE bool scatter_rows(scatter_target *target, const real *gradients, const char *indices, scatter_loop rows,
                            scatter_loop columns, ptrdiff_t pixel_stride) {
    uint64_t limit = 0; // smaller indices need no prepare_pixel()
    for (int64_t row = 0; row < rows.count; row++) {
        real *plane = target->view.data + row * rows.plane_stride;
        const char *row_indices = indices + row * rows.index_stride;
        const real *row_gradients = gradients + row * rows.gradient_stride;
        for (int64_t i = 0; i < columns.count; i++) {
            while (i <= columns.count - UNROLL_COUNT &&
                   scatter_group(plane + i * columns.plane_stride, row_gradients + i,
                                 row_indices + i * columns.index_stride, columns, pixel_stride, limit))
                i += UNROLL_COUNT;
            if (i == columns.count)
                break;
            const uint64_t index = load_index(row_indices + i * columns.index_stride);
            ptrdiff_t offset;
            if (__builtin_expect(index >= limit, 0)) {
                offset = prepare_pixel(target, index);
                if (offset == PTRDIFF_MIN)
                    return false;
                limit = pixel_stride ? target->zeroed_pixels : 0;
            } else {
                offset = index * pixel_stride;
            }
            plane[offset + i * columns.plane_stride] += row_gradients[i];
        }
    }
    return true;
}

// The two dense layouts get constant strides. Inlined, the loops would run out of registers.
__attribute__((noinline)) static bool scatter_plane(scatter_target *target, const real *gradients, const char *indices,
                                                    scatter_loop rows, scatter_loop columns) {
    PC_ASSERT(columns.gradient_stride == 1 || columns.count == 1);
    const ptrdiff_t pixel_stride = target->pixel_stride;
    const bool is_dense = columns.index_stride == sizeof(uint64_t);
    if (is_dense && columns.plane_stride == 0 && pixel_stride == 1)
        return scatter_rows(target, gradients, indices, rows, (scatter_loop){columns.count, 0, 1, sizeof(uint64_t)}, 1);
    if (is_dense && columns.plane_stride == 1)
        return scatter_rows(target, gradients, indices, rows, (scatter_loop){columns.count, 1, 1, sizeof(uint64_t)},
                            pixel_stride);
    return scatter_rows(target, gradients, indices, rows, columns, pixel_stride);
}

static bool has_contiguous_runs(const pyconv_tensor *gradients, bool interleaved) {
    if (!pc_is_native(gradients))
        return false;
    const pc_view view = pc_make_view(gradients);
    return (interleaved ? view.strides[PC_C] : pc_get_plane_pixel_stride(view.strides, gradients->shape)) == 1;
}

// The inner loop runs over channels if `interleaved`, else over pixels.
static bool scatter_chunk(scatter_target *target, const pyconv_tensor *gradients, const pyconv_tensor *indices,
                          bool interleaved) {
    const int64_t *size = gradients->shape;
    _Alignas(PC_CACHE_LINE) real values[CHUNK_VALUES];
    pc_view packed = interleaved ? pc_make_interleaved_view(values, size, size[PC_C])
                                 : pc_make_planar_view(values, size, size[PC_W]);
    if (has_contiguous_runs(gradients, interleaved))
        packed = pc_make_view(gradients);
    else
        pc_load(&packed, gradients);
    pc_loop loops[PC_RANK] = {[PC_N].count = 1, [PC_C].count = 1};
    for (int axis = PC_D; axis < PC_RANK; axis++)
        loops[axis] =
            (pc_loop){.count = size[axis], .dst_stride = packed.strides[axis], .src_stride = indices->strides[axis]};
    pc_simplify_loops(loops);
    const scatter_loop pixels = {loops[0].count, 0, loops[0].dst_stride, loops[0].src_stride};
    const scatter_loop channels = {size[PC_C], target->view.strides[PC_C], packed.strides[PC_C],
                                   indices->strides[PC_C]};
    PC_FOR_OUTER_LOOPS (loops, 1, value_offset, index_offset)
        if (!scatter_plane(target, packed.data + value_offset, (const char *)indices->data + index_offset,
                           interleaved ? pixels : channels, interleaved ? channels : pixels))
            return false;
    return true;
}

static bool scatter_chunks(scatter_target *target, const pyconv_tensor *gradients, const pyconv_tensor *indices,
                           bool interleaved) {
    const int64_t *size = gradients->shape;
    pc_partition chunks = pc_make_partition(size);
    int64_t capacity = has_contiguous_runs(gradients, interleaved) ? INT64_MAX : CHUNK_VALUES / size[PC_C];
    for (int axis = PC_W; axis >= PC_D; axis--) {
        chunks.block_size[axis] = pc_min(size[axis], capacity);
        capacity /= chunks.block_size[axis];
    }
    const int64_t chunk_count = pc_count_blocks(&chunks);
    for (int64_t i = 0; i < chunk_count; i++) {
        const pc_block chunk = pc_get_block(&chunks, i);
        const pyconv_tensor chunk_gradients = pc_slice(gradients, &chunk);
        const pyconv_tensor chunk_indices = pc_slice(indices, &chunk);
        if (!scatter_chunk(target, &chunk_gradients, &chunk_indices, interleaved))
            return false;
    }
    return true;
}

static pyconv_status run_block(const void *argument, int64_t index, pc_worker *worker) {
    (void)worker;
    const gradient_job *job = argument;
    const pc_block block = pc_get_block(&job->plan->partition, index);
    scatter_target target = {.view = pc_make_view(job->grad_x), .size = {[PC_N] = 1, [PC_C] = block.size[PC_C]}};
    for (int axis = PC_D; axis < PC_RANK; axis++)
        target.size[axis] = job->grad_x->shape[axis];
    target.view.data += pc_get_offset(target.view.strides, block.start);
    target.pixel_stride = pc_get_pixel_stride(target.view.strides, target.size);

    const pyconv_tensor gradients = pc_slice(job->grad_y, &block);
    const pyconv_tensor indices = pc_slice(job->indices, &block);
    const bool interleaved = job->plan->interleaved && block.size[PC_C] >= MIN_INTERLEAVED_CHANNELS;
    if (!scatter_chunks(&target, &gradients, &indices, interleaved))
        return PYCONV_INVALID;
    const int64_t pixel_count = pc_count_plane_pixels(target.size);
    if (target.zeroed_pixels < pixel_count)
        zero_through_index(&target, pixel_count);
    return PYCONV_OK;
}

static pyconv_status run_plan(const void *plan, const void *problem, const pyconv_runtime *runtime) {
    const pc_pool *pool = problem;
    const gradient_job job = {.plan = plan, .grad_y = &pool->y, .indices = pool->indices, .grad_x = &pool->x};
    return pc_parallel_for(runtime, &job.plan->schedule, run_block, &job);
}

const pc_operator pc_max_pool_grad_operator = {.create_plan = create_plan, .run = run_plan};
