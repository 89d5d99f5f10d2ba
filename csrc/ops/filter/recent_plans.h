// Keeps the plans of recent filters with few taps, since planning takes as long as filtering a small image does.
#pragma once

#include "ops/filter/plan.h"

enum { PC_MAX_KEPT_TAPS = 128, PC_KEPT_WORKSPACE_BYTES = 1 << 15 };

// All that a plan depends on.
typedef struct {
    pc_filter filter;
    const pc_filter_kernels *const *kernels;
    int16_t thread_count, scales_input;
    uint32_t float_mode; // in which the weights are converted
} pc_filter_request;

typedef struct {
    atomic_bool is_locked;
    bool has_plan;         // the owner of the lock sets it
    pc_filter_request key; // the plan is built from it; it refers to `taps`, and to no tensor's data
    double taps[PC_MAX_KEPT_TAPS];
    pc_filter_plan plan;
    _Alignas(PC_CACHE_LINE) char workspace[PC_KEPT_WORKSPACE_BYTES];
} pc_plan_slot;

// The slot for that request, or null if its plan is too large or another call uses the slot. It never waits.
pc_plan_slot *pc_lock_plan_slot(const pc_filter_request *request);
void pc_unlock_plan_slot(pc_plan_slot *slot);
