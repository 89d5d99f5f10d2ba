// A block's padded input is packed without gaps and summed as one flat row, so that no axis is too short for a tile.
// Windows that start in the halo give results that are not stored. A window reads nothing before its start, so the
// results overwrite the packed input.
#include "ops/ordered_sum/ordered_sum.h"

#include <float.h>

#include "ops/common/input_packing.h"
#include "ops/filter/copy.h"
#include "ops/ordered_sum/tile.h"
#include "runtime/parallel_for.h"
#include "tensor/partition.h"

enum {
    MIN_BUFFER_VALUES = 1 << 14,
    MAX_BUFFER_VALUES = 1 << 20,
    BUFFER_VALUES_PER_TAP = 16,
    MIN_RUN_VALUES = 16, // a block's runs of contiguous input
    PREFERRED_RUN_VALUES = 256,
    PREFERRED_OUTPUTS_PER_HALO = 8,
    MIN_GROUPED_TAPS = 12, // of a box
    MIN_POLLED_TAPS = 256, // with fewer, a whole block is short enough to wait for
};

typedef struct {
    pc_ordered_sum problem;
    int64_t tap_count;
    int pair_sign;           // 0 unless mirrored taps are paired
    int64_t group_size;      // the taps of a box's partial sum, or 1
    int axis_order[PC_RANK]; // of the buffer, from the innermost
    pc_partition partition;
    size_t terms_offset, buffer_offset;
} sum_job;

// SciPy tolerates an absolute difference of DBL_EPSILON, which mistakes any kernel of tiny weights for a symmetric one.
// Only integer results need that reproduced.
static bool is_mirrored(const sum_job *job, int sign) {
    const double tolerance = pc_is_integer(job->problem.y.type) ? DBL_EPSILON : 0;
    const double *weights = job->problem.weights;
    for (int64_t i = 0; i < job->tap_count / 2; i++)
        if (!(fabs(weights[i] - sign * weights[job->tap_count - 1 - i]) <= tolerance))
            return false;
    return job->tap_count % 2;
}

static int64_t list_row_major_terms(const sum_job *job, const ptrdiff_t *strides, pc_sum_term *terms) {
    pc_loop loops[PC_RANK];
    for (int axis = 0; axis < PC_RANK; axis++)
        loops[PC_RANK - 1 - axis] = (pc_loop){.count = job->problem.kernel_shape[axis], .src_stride = strides[axis]};
    const double *weight = job->problem.weights;
    int64_t count = 0;
    PC_FOR_OUTER_LOOPS (loops, 0, unused, offset) {
        if (fabs(*weight) > DBL_EPSILON || job->problem.order == PC_SUM_DENSE)
            terms[count++] = (pc_sum_term){.first = offset, .weight = *weight};
        weight++;
    }
    return count;
}

// Of the only axis with several taps.
static ptrdiff_t get_tap_stride(const sum_job *job, const ptrdiff_t *strides) {
    for (int axis = 0; axis < PC_RANK; axis++)
        if (job->problem.kernel_shape[axis] > 1)
            return strides[axis];
    return 0;
}

// The sum of `group_count` partial sums, from `groups_offset` on, and of the taps that follow them, up to `tap_count`.
static pc_term_list list_box_terms(int64_t tap_count, int64_t group_count, int64_t group_size, ptrdiff_t groups_offset,
                                   ptrdiff_t stride, pc_sum_term *terms) {
    const int64_t count = tap_count - group_count * (group_size - 1);
    for (int64_t i = 0; i < count; i++)
        terms[i].first = i < group_count ? groups_offset + i * group_size * stride : (tap_count - count + i) * stride;
    return (pc_term_list){.terms = terms, .unweighted_count = count, .divisor = 1};
}

// Whether every sum of these values is exact. They are integers, or a fill value that is a multiple of 1/256.
static bool has_exact_sums(const double *values, int64_t count) {
    vec magnitudes[PC_SUM_TILE_VECTORS] = {0};
    for (int64_t start = 0; start < count; start += PC_SUM_TILE_SIZE)
        PC_UNROLLED (i, PC_SUM_TILE_VECTORS)
            magnitudes[i] += vabs(vload(values + start + i * PC_LANES));
    double total = 0;
    PC_UNROLLED (i, PC_SUM_TILE_VECTORS)
        total += vsum(magnitudes[i]);
    return total < 0x1p45;
}

// Stores exclusive prefix sums after the packed input, and returns the one term of a window: a difference of two.
static pc_term_list sum_prefixes(const sum_job *job, pc_view buffer, int64_t value_count, pc_sum_term *terms) {
    const ptrdiff_t stride = get_tap_stride(job, buffer.strides);
    const ptrdiff_t offset = value_count + PC_SUM_TILE_SIZE;
    double *prefixes = buffer.data + offset;
    memset(prefixes, 0, stride * sizeof(double));
    memset(prefixes + stride + value_count, 0, PC_SUM_TILE_SIZE * sizeof(double)); // the last tile reads these
    if (stride >= 2 * PC_LANES) {
        for (int64_t i = 0; i < value_count; i += PC_LANES)
            vstore(prefixes + stride + i, vload(prefixes + i) + vload(buffer.data + i));
    } else {
        for (int64_t first = 0; first < stride; first++) {
            double total = 0;
#pragma GCC unroll 4
            for (int64_t i = first; i < value_count; i += stride)
                prefixes[stride + i] = total += buffer.data[i];
        }
    }
    terms[0] = (pc_sum_term){.first = offset + job->tap_count * stride, .second = offset, .weight = 1};
    return (pc_term_list){.terms = terms, .pair_count = 1, .pair_sign = -1, .divisor = job->problem.divisor};
}

// Stores the partial sums after the packed input, and returns the terms that complete each window.
static pc_term_list sum_groups(const sum_job *job, pc_view buffer, int64_t value_count, pc_sum_term *terms) {
    const ptrdiff_t stride = get_tap_stride(job, buffer.strides);
    const ptrdiff_t groups_offset = value_count + PC_SUM_TILE_SIZE;
    const int64_t size = job->group_size;
    if (size > 1) {
        const pc_term_list group = list_box_terms(size, 0, 1, 0, stride, terms);
        int64_t i = 0;
        for (; i < value_count - (size - 1) * stride; i += PC_SUM_TILE_SIZE)
            pc_sum_tile(&group, buffer.data + i, PYCONV_FLOAT64, buffer.data + groups_offset + i);
        memset(buffer.data + groups_offset + i, 0, PC_SUM_TILE_SIZE * sizeof(double)); // the last tile reads these
    }
    const int64_t group_count = size > 1 ? job->tap_count / size : 0;
    pc_term_list list = list_box_terms(job->tap_count, group_count, size, groups_offset, stride, terms);
    list.divisor = job->problem.divisor;
    return list;
}

static pc_term_list prepare_box(const sum_job *job, pc_view buffer, int64_t value_count, pc_sum_term *terms) {
    const double fill_value = job->problem.fill_value;
    const bool is_integer = pc_is_integer(job->problem.x.type) && 256 * fill_value == floor(256 * fill_value);
    if (job->group_size > 1 && is_integer && has_exact_sums(buffer.data, value_count))
        return sum_prefixes(job, buffer, value_count, terms);
    return sum_groups(job, buffer, value_count, terms);
}

static pc_term_list list_terms(const sum_job *job, const ptrdiff_t *strides, pc_sum_term *terms) {
    const pc_ordered_sum *problem = &job->problem;
    pc_term_list list = {.terms = terms, .pair_sign = job->pair_sign, .divisor = problem->divisor};
    if (problem->order == PC_SUM_ROW_MAJOR || problem->order == PC_SUM_DENSE) {
        list.single_count = list_row_major_terms(job, strides, terms);
        return list;
    }
    const ptrdiff_t stride = get_tap_stride(job, strides);
    const int64_t last = job->tap_count - 1;
    const int64_t leading_tap = job->pair_sign ? last / 2 : last;
    terms[0] = (pc_sum_term){.first = leading_tap * stride, .weight = problem->weights[leading_tap]};
    for (int64_t i = 0; i < leading_tap; i++)
        terms[1 + i] = (pc_sum_term){.first = i * stride, .second = (last - i) * stride, .weight = problem->weights[i]};
    list.single_count = job->pair_sign ? 1 : job->tap_count;
    list.pair_count = job->pair_sign ? leading_tap : 0;
    return list;
}

static void load_region(const pc_ordered_sum *problem, pc_view buffer, pc_region region) {
    if (problem->padding_mode == PYCONV_ZEROS && problem->fill_value != 0) {
        const int64_t value_count = pc_count_elements(region.count);
        for (int64_t i = 0; i < value_count; i += PC_LANES)
            vstore(buffer.data + i, vsplat(problem->fill_value));
        for (int axis = 0; axis < PC_RANK; axis++) {
            const pc_range range = {.first = region.start[axis], .count = region.count[axis], .step = 1};
            const pc_range interior = pc_clip_range(range, problem->x.shape[axis]);
            buffer.data += (interior.first - range.first) * buffer.strides[axis];
            region.start[axis] = interior.first;
            region.count[axis] = interior.count;
        }
    }
    pc_load_padded(&buffer, &problem->x, problem->padding_mode, &region);
}

static pyconv_status sum_block(const void *context, int64_t index, pc_worker *worker) {
    const sum_job *job = context;
    const pc_ordered_sum *problem = &job->problem;
    const pc_block block = pc_get_block(&job->partition, index);
    const int item_size = pc_get_item_size(problem->y.type);
    pyconv_tensor y = pc_slice(&problem->y, &block);
    pc_view buffer = {.data = (double *)(worker->scratch + job->buffer_offset)};
    pc_region region = pc_make_region(block.size);
    pyconv_tensor results = y;
    results.data = buffer.data;
    y.swapped = false; // the copy swaps the bytes of `results` instead
    int64_t value_count = 1;
    int64_t window_count = 1;
    for (int i = 0; i < PC_RANK; i++) {
        const int axis = job->axis_order[i];
        region.start[axis] = block.start[axis] - problem->anchor[axis];
        region.count[axis] += problem->kernel_shape[axis] - 1;
        buffer.strides[axis] = value_count;
        results.strides[axis] = value_count * item_size;
        window_count += (block.size[axis] - 1) * value_count;
        value_count *= region.count[axis];
    }
    memset(buffer.data + value_count, 0, PC_SUM_TILE_SIZE * sizeof(double)); // the last tile reads these
    load_region(problem, buffer, region);

    pc_sum_term *terms = (pc_sum_term *)(worker->scratch + job->terms_offset);
    const pc_term_list list = problem->order == PC_SUM_BOX ? prepare_box(job, buffer, value_count, terms)
                                                           : list_terms(job, buffer.strides, terms);
    for (int64_t i = 0; i < window_count; i += PC_SUM_TILE_SIZE) {
        if (job->tap_count >= MIN_POLLED_TAPS)
            PC_TRY(pc_poll_status(worker));
        pc_sum_tile(&list, buffer.data + i, y.type, (char *)results.data + i * item_size);
    }
    pc_copy_tensor(&y, &results);
    return PYCONV_OK;
}

static int64_t count_buffer_values(const sum_job *job, const int64_t *block_size) {
    int64_t count = 1;
    for (int axis = 0; axis < PC_RANK; axis++)
        count = pc_saturating_mul(count, block_size[axis] + job->problem.kernel_shape[axis] - 1);
    return count;
}

static bool fits_buffer(const void *context, const int64_t *block_size) {
    const sum_job *job = context;
    const int64_t capacity = pc_min(MAX_BUFFER_VALUES, BUFFER_VALUES_PER_TAP * job->tap_count);
    return count_buffer_values(job, block_size) <= pc_max(MIN_BUFFER_VALUES, capacity);
}

// The buffer follows the input's memory order. The halo of its outermost axis costs no arithmetic, so an axis that is
// largely halo goes there.
static void order_axes(sum_job *job) {
    const pc_ordered_sum *problem = &job->problem;
    int outermost = -1;
    double max_halo_ratio = 0.5;
    for (int axis = 0; axis < PC_RANK; axis++) {
        const double halo_ratio = (problem->kernel_shape[axis] - 1.0) / problem->y.shape[axis];
        if (halo_ratio > max_halo_ratio) {
            max_halo_ratio = halo_ratio;
            outermost = axis;
        }
    }
    int64_t keys[PC_RANK];
    for (int axis = 0; axis < PC_RANK; axis++) {
        const int64_t stride = pc_abs(problem->x.strides[axis]);
        keys[axis] = axis == outermost ? INT64_MAX : stride && problem->x.shape[axis] > 1 ? stride : INT64_MAX - 1;
        int i = axis;
        for (; i && keys[job->axis_order[i - 1]] >= keys[axis]; i--)
            job->axis_order[i] = job->axis_order[i - 1];
        job->axis_order[i] = axis;
    }
}

static void plan_blocks(sum_job *job, int thread_count) {
    pc_partition *partition = &job->partition;
    *partition = pc_make_partition(job->problem.y.shape);
    int64_t inner_size = 1;
    for (int i = 0; i < PC_RANK; i++) {
        const int axis = job->axis_order[i];
        const int64_t halo = job->problem.kernel_shape[axis] - 1;
        partition->granularity[axis] = pc_max(halo, pc_ceil_div(MIN_RUN_VALUES, inner_size));
        partition->preferred_size[axis] = PREFERRED_OUTPUTS_PER_HALO * halo + (double)PREFERRED_RUN_VALUES / inner_size;
        inner_size *= partition->shape[axis];
    }
    pc_fit_blocks(partition, fits_buffer, job);
    pc_balance_blocks(partition, thread_count);
}

pyconv_status pc_run_ordered_sum(const pc_ordered_sum *problem, const pyconv_runtime *runtime) {
    sum_job job = {.problem = *problem, .tap_count = pc_count_elements(problem->kernel_shape)};
    if (problem->x.type == PYCONV_BOOL)
        job.problem.x.type = PYCONV_UINT8;
    if (problem->order == PC_SUM_LINE)
        job.pair_sign = is_mirrored(&job, 1) ? 1 : is_mirrored(&job, -1) ? -1 : 0;
    const bool has_groups = problem->order == PC_SUM_BOX && job.tap_count >= MIN_GROUPED_TAPS;
    job.group_size = has_groups ? (int64_t)sqrt(job.tap_count) : 1;
    const double term_count = has_groups ? 2 * job.group_size : job.tap_count;
    // About a cycle for each vector of each term, and one for each value that is converted.
    const double cycles = pc_count_elements(problem->y.shape) * (1 + term_count / PC_LANES);
    pc_schedule schedule = {.thread_count = pc_limit_threads(runtime->threads, cycles)};
    order_axes(&job);
    plan_blocks(&job, schedule.thread_count);
    schedule.block_count = pc_count_blocks(&job.partition);
    int64_t value_count = count_buffer_values(&job, job.partition.block_size) + PC_SUM_TILE_SIZE;
    if (has_groups) // for the partial sums, or for the prefix sums, which are longer by one stride
        value_count = 2 * value_count + value_count / job.tap_count + PC_SUM_TILE_SIZE;
    job.terms_offset = pc_reserve(&schedule.scratch, job.tap_count * sizeof(pc_sum_term));
    job.buffer_offset = pc_reserve(&schedule.scratch, value_count * sizeof(double));
    return pc_parallel_for(runtime, &schedule, sum_block, &job);
}
