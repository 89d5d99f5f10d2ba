#include "ops/common/operand_scan.h"

#include <stdatomic.h>

#include "kernels/view.h"
#include "runtime/parallel_for.h"
#include "runtime/weight_cache.h"
#include "tensor/partition.h"

enum { BLOCK_VALUES = 16384, CHUNK_VALUES = 1024 };

typedef struct {
    unsigned kinds;
    bool needs_maximum;
    atomic_uint found;
    atomic_int max_exponent;
} scan_result;

typedef struct {
    pyconv_tensor tensor;
    pc_partition partition;
    scan_result *result;
} scan_job;

// The same values in memory order, with the innermost at PC_W and without those that a stride of 0 repeats.
static pyconv_tensor sort_axes(pyconv_tensor tensor) {
    pc_loop loops[PC_RANK];
    for (int axis = 0; axis < PC_RANK; axis++) {
        const int64_t stride = tensor.strides[axis];
        if (stride < 0)
            tensor.data = (char *)tensor.data + (tensor.shape[axis] - 1) * stride;
        loops[axis] = (pc_loop){
            .count = stride ? tensor.shape[axis] : 1, .dst_stride = pc_abs(stride), .src_stride = pc_abs(stride)};
    }
    pc_simplify_loops(loops);
    for (int level = 0; level < PC_RANK; level++) {
        tensor.shape[PC_W - level] = loops[level].count;
        tensor.strides[PC_W - level] = loops[level].src_stride;
    }
    return tensor;
}

static pc_partition partition_in_order(const int64_t *shape, int64_t max_values) {
    pc_partition partition = pc_make_partition(shape);
    for (int axis = PC_W; axis >= 0; axis--) {
        partition.block_size[axis] = pc_min(shape[axis], max_values);
        max_values /= partition.block_size[axis];
    }
    return partition;
}

static bool is_finished(const scan_result *result) { return !result->needs_maximum && result->found == result->kinds; }

static void scan_values(scan_result *result, const real *values, int64_t count) {
    const unsigned missing = result->kinds & ~result->found;
    const unsigned found = missing ? pc_find_value_kinds(values, count, missing) : 0;
    if (found)
        result->found |= found;
    if (!result->needs_maximum)
        return;
    const real maximum = pc_find_max_magnitude(values, count);
    const int exponent = !isfinite(maximum) ? INT32_MAX : maximum ? ilogb(maximum) : INT32_MIN;
    int known = result->max_exponent;
    while (exponent > known && !atomic_compare_exchange_weak(&result->max_exponent, &known, exponent))
        continue;
}

static pyconv_status scan_block(const void *argument, int64_t index, pc_worker *worker) {
    (void)worker;
    const scan_job *job = argument;
    if (is_finished(job->result))
        return PYCONV_OK;
    const pc_block block = pc_get_block(&job->partition, index);
    const pyconv_tensor slice = pc_slice(&job->tensor, &block);
    if (pc_is_native(&slice) && slice.strides[PC_W] == sizeof(real) &&
        pc_count_elements(slice.shape) == slice.shape[PC_W]) {
        scan_values(job->result, slice.data, slice.shape[PC_W]);
        return PYCONV_OK;
    }
    const pc_partition chunks = partition_in_order(slice.shape, CHUNK_VALUES);
    for (int64_t i = 0; i < pc_count_blocks(&chunks) && !is_finished(job->result); i++) {
        _Alignas(PC_CACHE_LINE) real values[CHUNK_VALUES];
        const pc_block chunk = pc_get_block(&chunks, i);
        const pyconv_tensor src = pc_slice(&slice, &chunk);
        const pc_view dst = pc_make_planar_view(values, chunk.size, chunk.size[PC_W]);
        pc_load(&dst, &src);
        scan_values(job->result, values, pc_count_elements(chunk.size));
    }
    return PYCONV_OK;
}

static pyconv_status scan_later_block(const void *job, int64_t index, pc_worker *worker) {
    return scan_block(job, index + 1, worker);
}

static pyconv_status scan(const pyconv_tensor *tensor, scan_result *result, const pyconv_runtime *runtime) {
    if (is_finished(result))
        return PYCONV_OK;
    scan_job job = {.tensor = sort_axes(*tensor), .result = result};
    job.partition = partition_in_order(job.tensor.shape, BLOCK_VALUES);
    scan_block(&job, 0, NULL); // before any thread is woken
    const pc_schedule schedule = {
        .block_count = pc_count_blocks(&job.partition) - 1,
        .thread_count = pc_limit_threads(runtime->threads, pc_count_vectors(pc_count_elements(job.tensor.shape))),
    };
    return is_finished(result) || !schedule.block_count ? PYCONV_OK
                                                        : pc_parallel_for(runtime, &schedule, scan_later_block, &job);
}

pyconv_status pc_scan_tensor(const pyconv_tensor *tensor, unsigned kinds, const pyconv_runtime *runtime,
                             unsigned *found) {
    scan_result result = {.kinds = pc_is_integer(tensor->type) ? kinds & ~PC_HAS_FRACTION : kinds};
    const pyconv_status status = scan(tensor, &result, runtime);
    *found = result.found;
    return status;
}

static pyconv_status scan_groups(const pc_conv *conv, scan_result *result, const pyconv_runtime *runtime) {
    for (int64_t group = 0; group < (conv->group_stride ? conv->groups : 1) && !is_finished(result); group++) {
        const pyconv_tensor weights = pc_get_group_weights(conv, group);
        PC_TRY(scan(&weights, result, runtime));
    }
    return PYCONV_OK;
}

pyconv_status pc_summarize_weights(const pc_conv *conv, const pyconv_runtime *runtime, pc_weight_summary *summary) {
    _Static_assert(sizeof *summary == sizeof(uint64_t), "the cache keeps one word");
    uint64_t word = conv->cache ? *pc_get_weight_summary(conv->cache, PC_REAL) : 0;
    memcpy(summary, &word, sizeof word);
    if (word)
        return PYCONV_OK;

    scan_result result = {
        .kinds = PC_HAS_NEGATIVE | PC_HAS_FRACTION | PC_HAS_NONZERO, .needs_maximum = true, .max_exponent = INT32_MIN};
    PC_TRY(scan_groups(conv, &result, runtime));
    scan_result zeros = {.kinds = result.found & PC_HAS_NEGATIVE ? 0 : PC_HAS_ZERO};
    PC_TRY(scan_groups(conv, &zeros, runtime));
    *summary = (pc_weight_summary){.kinds = result.found | zeros.found, .max_exponent = result.max_exponent};
    memcpy(&word, summary, sizeof word);
    if (conv->cache)
        *pc_get_weight_summary(conv->cache, PC_REAL) = word;
    return PYCONV_OK;
}
