// The plans of one operator with fixed options: one for each combination of tensor layouts and thread count.
// Slots are filled once and never replaced, so readers need no lock.
#pragma once

#include <stdatomic.h>

#include "runtime/operator.h"

enum { PC_PLAN_SLOTS = 16, PC_MAX_OPERANDS = 5 };

// It starts zeroed.
typedef struct {
    _Atomic(struct pc_plan_entry *) slots[PC_PLAN_SLOTS];
} pc_plan_cache;

// One call of an operator.
typedef struct {
    const pc_operator *op;
    const void *problem;
    const void *config;
    const pyconv_tensor *operands[PC_MAX_OPERANDS]; // the tensors of `problem`; null for an absent one
    int flags;                                      // whatever else varies between calls and affects the plan
} pc_call;

// Runs the call with its cached plan, which it creates if necessary. With a null or full `cache`, the plan is
// temporary.
pyconv_status pc_run_call(pc_plan_cache *cache, const pc_call *call, const pyconv_runtime *runtime);

void pc_clear_plan_cache(pc_plan_cache *cache);
