// Max pooling of the types whose values no vector lane can hold: 64-bit integers and long doubles. It is the only
// operator that they offer. Each block is one row of the output.
#include <stdlib.h>

#include "ops/dispatch_table.h"
#include "ops/pool/problem.h"
#include "runtime/parallel_for.h"
#include "runtime/trace.h"
#include "simd/target.h"
#include "tensor/pool_window.h"

enum { CYCLES_PER_INPUT = 4 };

typedef struct {
    pc_schedule schedule;
    pc_pool_axis axes[3];
} pool_plan;

typedef struct {
    const pool_plan *plan;
    const pc_pool *pool;
} pool_job;

static char *get_address(const pyconv_tensor *tensor, const int64_t *index) {
    char *data = tensor->data;
    for (int axis = 0; axis < PC_RANK; axis++)
        data += index[axis] * tensor->strides[axis];
    return data;
}

static real load_value(const char *src, bool swapped) {
    char bytes[sizeof(real)];
    memcpy(bytes, src, sizeof bytes);
    for (size_t i = 0; swapped && i < sizeof bytes; i++)
        bytes[i] = src[sizeof bytes - 1 - i];
    real value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

// Ties return the lowest index, and NaNs the highest.
static void reduce_window(const pool_job *job, const int64_t *output) {
    const pyconv_tensor *x = &job->pool->x;
    pc_range ranges[3];
    for (int i = 0; i < 3; i++)
        ranges[i] = pc_get_pool_window(&job->plan->axes[i], output[PC_D + i]);
    real maximum = 0;
    int64_t argmax = -1;
    for (int64_t i = 0; i < ranges[0].count; i++)
        for (int64_t j = 0; j < ranges[1].count; j++) {
            const int64_t slice = ranges[0].first + i * ranges[0].step;
            const int64_t row = ranges[1].first + j * ranges[1].step;
            const char *row_data = get_address(x, (int64_t[]){output[PC_N], output[PC_C], slice, row, 0});
            for (int64_t k = 0; k < ranges[2].count; k++) {
                const int64_t column = ranges[2].first + k * ranges[2].step;
                const real value = load_value(row_data + column * x->strides[PC_W], x->swapped);
                if (argmax < 0 || value > maximum || isnan((long double)value)) {
                    maximum = value;
                    argmax = (slice * x->shape[PC_H] + row) * x->shape[PC_W] + column;
                }
            }
        }
    memcpy(get_address(&job->pool->y, output), &maximum, sizeof maximum);
    if (job->pool->indices)
        memcpy(get_address(job->pool->indices, output), &argmax, sizeof argmax);
}

static pyconv_status run_block(const void *argument, int64_t row, pc_worker *worker) {
    (void)worker;
    const pool_job *job = argument;
    const int64_t *shape = job->pool->y.shape;
    int64_t output[PC_RANK];
    for (int axis = PC_H; axis >= 0; axis--) {
        output[axis] = row % shape[axis];
        row /= shape[axis];
    }
    for (output[PC_W] = 0; output[PC_W] < shape[PC_W]; output[PC_W]++)
        reduce_window(job, output);
    return PYCONV_OK;
}

static pyconv_status create_plan(const void *problem, const void *config, int thread_count, void **result) {
    (void)config;
    const pc_pool *pool = problem;
    PC_ASSERT(pool->options->reduction == PYCONV_MAX && pool->x.type == PC_REAL && pool->y.type == PC_REAL);
    pool_plan *plan = calloc(1, sizeof *plan);
    *result = plan;
    if (!plan)
        return PYCONV_NO_MEMORY;
    for (int i = 0; i < 3; i++)
        plan->axes[i] = pc_make_pool_axis(pool->options, &pool->x, &pool->y, PC_D + i);
    plan->schedule.block_count = pc_count_elements(pool->y.shape) / pool->y.shape[PC_W];
    plan->schedule.thread_count =
        pc_limit_threads(thread_count, (double)CYCLES_PER_INPUT * pc_count_elements(pool->x.shape));
    return PYCONV_OK;
}

static pyconv_status run_plan(const void *plan, const void *problem, const pyconv_runtime *runtime) {
    const pool_job job = {.plan = plan, .pool = problem};
    pc_trace("pool.scalar");
    return pc_parallel_for(runtime, &job.plan->schedule, run_block, &job);
}

static const pc_operator max_pool_operator = {.create_plan = create_plan, .run = run_plan};

extern const pc_dispatch_table pc_table PC_PER_TARGET(pc_table);

const pc_dispatch_table pc_table = {.operators[PC_POOL] = &max_pool_operator};
