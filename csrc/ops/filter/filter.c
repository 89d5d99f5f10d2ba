// Orders a filter's axes, and selects the narrowest accumulator type that is exact enough for its result.
#include "ops/filter/filter.h"

#include "ops/filter/recent_plans.h"
#include "runtime/float_mode.h"
#include "runtime/scratch.h"
#include "runtime/thread_pool.h"
#include "runtime/trace.h"

enum { MIN_ROW_BYTES = 128 }; // of channels that become the rows of a 1-D filter

void pc_set_filter_windows(pc_filter *filter, const pyconv_window *windows) {
    int64_t first_tap = 0;
    for (int axis = 0; axis < PC_RANK; axis++) {
        const pyconv_window window = axis < PC_D ? PC_IDENTITY_WINDOW : windows[axis - PC_D];
        filter->axes[axis] = (pc_filter_axis){
            .geometry = {.window = window, .inputs = filter->x.shape[axis], .outputs = filter->y.shape[axis]},
            .first_tap = axis < PC_D ? -1 : first_tap,
            .tap_stride = (axis < PC_W ? windows[2].kernel : 1) * (axis < PC_H ? windows[1].kernel : 1),
        };
        first_tap += axis < PC_D ? 0 : window.kernel;
    }
}

static void swap_axes(pc_filter *filter, int a, int b) {
    const pc_filter_axis original = filter->axes[a];
    filter->axes[a] = filter->axes[b];
    filter->axes[b] = original;
    pc_swap_axes(&filter->x, a, b);
    pc_swap_axes(&filter->y, a, b);
}

static bool is_inside(const pyconv_tensor *tensor, int inner, int outer) {
    return tensor->shape[inner] > 1 && tensor->shape[outer] > 1 &&
           pc_abs(tensor->strides[inner]) < pc_abs(tensor->strides[outer]);
}

// Makes the rows long and contiguous, and has the height filtered before the depth.
static void order_axes(pc_filter *filter) {
    for (int axis = PC_D; axis < PC_W; axis++)
        if (is_inside(&filter->x, axis, PC_W))
            swap_axes(filter, axis, PC_W);
    if (pc_get_filter_window(filter, PC_H)->kernel == 1 && pc_get_filter_window(filter, PC_D)->kernel > 1)
        swap_axes(filter, PC_D, PC_H);
    if (filter->x.shape[PC_N] > filter->x.shape[PC_C] && pc_has_narrow_planes(filter, PC_N))
        swap_axes(filter, PC_N, PC_C);
    const pyconv_window *window = pc_get_filter_window(filter, PC_H);
    pc_pool_axis *geometry = &filter->axes[PC_H].geometry;
    if (window->kernel > 1 || window->before || pc_get_window_span(window, geometry->outputs) > geometry->inputs)
        return;
    // The height is a batch axis, and can be swapped with another one.
    pc_narrow(&filter->x, PC_H, 0, window->stride, geometry->outputs);
    *geometry = (pc_pool_axis){.window = PC_IDENTITY_WINDOW, .inputs = geometry->outputs, .outputs = geometry->outputs};
    const bool is_interleaved = pc_is_channels_last(&filter->x);
    if (is_interleaved && filter->x.shape[PC_C] * pc_get_item_size(filter->x.type) >= MIN_ROW_BYTES) {
        swap_axes(filter, PC_H, PC_W);
        swap_axes(filter, PC_W, PC_C);
    } else if (filter->x.shape[PC_H] == 1) {
        swap_axes(filter, PC_H, is_interleaved || filter->x.shape[PC_C] == 1 ? PC_N : PC_C);
    }
}

// In the order of preference. The last one is exact enough for any result.
static int list_accumulators(const pc_filter *filter, const pc_filter_kernels *const *kernels, pyconv_type *types) {
    const pyconv_type input = filter->x.type;
    const pyconv_type output = filter->y.type;
    int count = 0;
    if (pc_is_extremum(filter) && input == output) {
        types[count++] = kernels[input] ? input : pc_dtypes[input].accumulator;
        return count;
    }
    const bool is_linear = !pc_is_extremum(filter) && filter->formula.kind != PC_FILTER_MAGNITUDE;
    if (is_linear && input == PYCONV_UINT8 && (output == PYCONV_UINT8 || output == PYCONV_INT16))
        types[count++] = PYCONV_INT16;
    if (output == PYCONV_FLOAT32 || (pc_is_integer(output) && pc_dtypes[input].accumulator == PYCONV_FLOAT32))
        types[count++] = PYCONV_FLOAT32;
    types[count++] = PYCONV_FLOAT64;
    return count;
}

static void trace_plan(const pc_filter_plan *plan) {
    static const char *const paths[PC_DTYPE_COUNT] = {
        [PYCONV_FLOAT32] = "filter.float32", [PYCONV_FLOAT64] = "filter.float64", [PYCONV_INT16] = "filter.int16",
        [PYCONV_UINT16] = "filter.uint16",   [PYCONV_INT8] = "filter.int8",       [PYCONV_UINT8] = "filter.uint8",
    };
    pc_trace(paths[plan->kernels->type] ? paths[plan->kernels->type] : "filter.scalar");
    if (plan->splits_edges)
        pc_trace("filter_plan.split_edges");
    if (plan->pixel_size > 1 && !pc_is_channels_last(&plan->filter->x))
        pc_trace("filter_plan.interleaved_planes");
    if (plan->keeps_slices)
        pc_trace("filter_plan.kept_slices");
    for (const pc_stage *stage = plan->stages; stage < plan->stages + plan->stage_count; stage++)
        if (stage->kind == PC_STAGE_GRADIENT)
            pc_trace("filter_plan.gradient");
        else if (stage->kind == PC_STAGE_SCAN)
            pc_trace("filter_plan.scan");
        else if (stage->kind == PC_STAGE_SHIFT)
            pc_trace("filter_plan.shifted_sums");
        else if (stage->passes->shares_rows)
            pc_trace("filter_plan.row_pairs");
        else if (stage->passes->widens)
            pc_trace("filter_plan.widening_pass");
}

static void build_plan(pc_filter_plan *plan, const pc_filter_request *request, void *workspace) {
    plan->filter = &request->filter;
    plan->scales_input = request->scales_input;
    pyconv_type types[3];
    const int type_count = list_accumulators(plan->filter, request->kernels, types);
    for (int i = 0; i < type_count; i++) {
        plan->kernels = request->kernels[types[i]];
        plan->item_size = pc_get_item_size(types[i]);
        pc_detect_gradient(plan);
        pc_plan_filter_blocks(plan, request->thread_count);
        pc_plan_filter_stages(plan, workspace);
        if (pc_convert_filter_weights(plan))
            break;
        PC_ASSERT(i + 1 < type_count);
    }
    pc_reserve_filter_scratch(plan);
}

static pyconv_status run_plan(pc_filter_plan *plan, const pc_filter *filter, atomic_bool *has_overflowed,
                              const pyconv_runtime *runtime) {
    plan->filter = filter;
    plan->has_overflowed = has_overflowed;
    trace_plan(plan);
    return pc_parallel_for(runtime, &plan->schedule, pc_run_filter_block, plan);
}

static pyconv_status run_request(const pc_filter_request *request, atomic_bool *has_overflowed,
                                 const pyconv_runtime *runtime) {
    pc_plan_slot *slot = pc_lock_plan_slot(request);
    if (slot) {
        if (!slot->has_plan)
            build_plan(&slot->plan, &slot->key, slot->workspace);
        slot->has_plan = true;
        const pyconv_status status = run_plan(&slot->plan, &request->filter, has_overflowed, runtime);
        pc_unlock_plan_slot(slot);
        return status;
    }
    PC_SCOPED void *workspace = pc_acquire_scratch(pc_get_filter_workspace_bytes(&request->filter));
    if (!workspace)
        return PYCONV_NO_MEMORY;
    pc_filter_plan plan; // too large to clear for each call
    build_plan(&plan, request, workspace);
    return run_plan(&plan, &request->filter, has_overflowed, runtime);
}

pyconv_status pc_run_filter(const pc_filter *original, const pc_filter_kernels *const *kernels,
                            const pyconv_runtime *runtime) {
    pc_filter_request request;
    request.filter = *original;
    request.kernels = kernels;
    request.thread_count = runtime ? pc_min(runtime->threads, PC_MAX_THREADS) : 1;
    request.float_mode = pc_get_float_mode();
    request.scales_input = false;
    pc_filter *filter = &request.filter;
    if (filter->y.type == PYCONV_BOOL) { // an extremum of bytes
        filter->x.type = PYCONV_UINT8;
        filter->y.type = PYCONV_UINT8;
    }
    order_axes(filter);

    // Taps are added up before they are weighted or divided, so huge floats can overflow where their result does not.
    // The CPU's overflow flag then calls for a second run on scaled input. A magnitude has its own range check.
    const bool may_overflow =
        !pc_is_integer(filter->x.type) && !pc_is_extremum(filter) && filter->formula.kind != PC_FILTER_MAGNITUDE;
    atomic_bool has_overflowed = false;
    PC_TRY(run_request(&request, may_overflow ? &has_overflowed : NULL, runtime));
    if (!has_overflowed)
        return PYCONV_OK;
    pc_trace("filter.scaled_input");
    request.scales_input = true;
    return run_request(&request, NULL, runtime);
}
