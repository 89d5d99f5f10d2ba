// Pooling, and the gradient of a sum or an average. max_gradient.c has the gradient of a maximum.
#include "ops/pool/operators.h"

#include <stdlib.h>

#include "ops/pool/block.h"

static pyconv_status create_forward_plan(const void *problem, const void *config, int thread_count, void **plan) {
    (void)config;
    *plan = malloc(sizeof(pc_pool_plan));
    if (!*plan)
        return PYCONV_NO_MEMORY;
    pc_plan_pool(*plan, problem, thread_count);
    return PYCONV_OK;
}

static pyconv_status create_gradient_plan(const void *problem, const void *config, int thread_count, void **plan) {
    (void)config;
    *plan = malloc(sizeof(pc_pool_plan));
    if (!*plan)
        return PYCONV_NO_MEMORY;
    pc_plan_pool_grad(*plan, problem, thread_count);
    return PYCONV_OK;
}

static pyconv_status run_plan(const void *plan, const void *problem, const pyconv_runtime *runtime) {
    const pc_pool_job job = pc_make_pool_job(plan, problem);
    return pc_parallel_for(runtime, &job.plan->schedule, pc_run_pool_block, &job);
}

const pc_operator pc_pool_operator = {.create_plan = create_forward_plan, .run = run_plan};
const pc_operator pc_pool_grad_operator = {.create_plan = create_gradient_plan, .run = run_plan};
