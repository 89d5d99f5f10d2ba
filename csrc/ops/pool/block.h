// Runs a pooling plan.
#pragma once

#include "ops/common/output.h"
#include "ops/pool/plan.h"

typedef struct {
    const pc_pool_plan *plan;
    pyconv_tensor src;            // with the layout plan->src
    pc_output output;             // with the layout plan->dst
    const pyconv_tensor *indices; // only for PC_REDUCE_ARGMAX
} pc_pool_job;

// The tensors must match those that were planned for in all but their data.
pc_pool_job pc_make_pool_job(const pc_pool_plan *plan, const pc_pool *pool) PC_PER_TARGET(pc_make_pool_job);
// Computes one output block of a pc_pool_job.
pc_task pc_run_pool_block PC_PER_TARGET(pc_run_pool_block);
