// Runs one block of a filter: the sweeps over each of its images.
#include <fenv.h>

#include "ops/filter/strip.h"

// The first sweep also covers the halos of the second.
static pyconv_status run_two_sweeps(pc_strip *strip, const pyconv_tensor *src, const pyconv_tensor *dst,
                                    pc_worker *worker) {
    const pc_filter_plan *plan = strip->plan;
    pyconv_tensor slab = *dst;
    int64_t start[3];
    for (int i = 0; i < 3; i++) {
        const pyconv_window *window = pc_get_filter_window(plan->filter, PC_D + i);
        const bool is_done = plan->sweeps->covers[i];
        start[i] = strip->block->start[PC_D + i] * (is_done ? 1 : window->stride);
        if (!is_done)
            slab.shape[PC_D + i] = pc_get_window_span(window, dst->shape[PC_D + i]);
    }
    const int64_t depth = slab.shape[PC_D];
    strip->src = *src;
    slab = pc_describe_rows(strip, strip->scratch + plan->offsets.slab, plan->kernels->type, slab.shape[PC_H],
                            slab.shape[PC_W]);
    slab.shape[PC_D] = depth;
    slab.strides[PC_D] = (slab.shape[PC_H] | 1) * plan->row_bytes;
    PC_TRY(pc_run_sweep(strip, plan->sweeps, src, &slab, start, worker));
    return pc_run_sweep(strip, plan->sweeps + 1, &slab, dst, (int64_t[3]){0}, worker);
}

static pyconv_status run_images(const pc_filter_plan *plan, const pc_block *block, pc_worker *worker) {
    pc_strip strip = {.plan = plan, .block = block, .scratch = worker->scratch};
    if (plan->filter->has_varying_divisors)
        pc_list_column_divisors(&strip);
    const pyconv_tensor results = pc_slice(&plan->filter->y, block);
    for (int64_t n = 0; n < block->size[PC_N]; n++)
        for (int64_t c = 0; c < block->size[PC_C]; c += plan->pixel_size) {
            const int64_t channel_count = pc_min(plan->pixel_size, block->size[PC_C] - c);
            pyconv_tensor src = plan->filter->x;
            pyconv_tensor dst = results;
            pc_narrow(&src, PC_N, block->start[PC_N] + n, 1, 1);
            pc_narrow(&src, PC_C, block->start[PC_C] + c, 1, channel_count);
            pc_narrow(&dst, PC_N, n, 1, 1);
            pc_narrow(&dst, PC_C, c, 1, channel_count);
            PC_TRY(plan->sweep_count == 1 ? pc_run_sweep(&strip, plan->sweeps, &src, &dst, block->start + PC_D, worker)
                                          : run_two_sweeps(&strip, &src, &dst, worker));
        }
    return PYCONV_OK;
}

// With `splits_edges`, runs the columns whose windows reach no padding, and then the others. An edge is whole vectors.
static pyconv_status run_columns(const pc_filter_plan *plan, const pc_block *block, pc_worker *worker) {
    const pc_range interior =
        pc_find_windows_within(pc_get_filter_window(plan->filter, PC_W), 0, plan->filter->x.shape[PC_W]);
    const int64_t unit = plan->kernels->lane_count / pc_gcd(plan->kernels->lane_count, plan->pixel_size);
    const int64_t start = block->start[PC_W];
    const int64_t end = start + block->size[PC_W];
    const int64_t first = start + pc_round_up(pc_max(0, interior.first - start), unit);
    const int64_t last = end - pc_round_up(pc_max(0, end - interior.first - interior.count), unit);
    if (!plan->splits_edges || first >= last)
        return run_images(plan, block, worker);
    const int64_t bounds[][2] = {{first, last}, {start, first}, {last, end}};
    for (int i = 0; i < PC_LENGTH(bounds); i++) {
        pc_block part = *block;
        part.start[PC_W] = bounds[i][0];
        part.size[PC_W] = bounds[i][1] - bounds[i][0];
        if (part.size[PC_W])
            PC_TRY(run_images(plan, &part, worker));
    }
    return PYCONV_OK;
}

// Kernels also compute the unused lanes of short rows and of partial pixels, which must not overflow by chance.
static void clear_unused_lanes(const pc_filter_plan *plan, const pc_block *block, pc_worker *worker) {
    const pyconv_window *window = pc_get_filter_window(plan->filter, PC_W);
    const pc_range span = pc_get_window_inputs(window, block->start[PC_W], block->size[PC_W]);
    const int64_t width = pc_min(block->size[PC_W], pc_clip_range(span, plan->filter->x.shape[PC_W]).count);
    if (width * plan->pixel_size < plan->kernels->lane_count || block->size[PC_C] % plan->pixel_size)
        memset(worker->scratch + plan->offsets.buffers, 0, plan->row_count * plan->row_bytes);
}

pyconv_status pc_run_filter_block(const void *job, int64_t index, pc_worker *worker) {
    const pc_filter_plan *plan = job;
    const pc_block block = pc_get_block(&plan->partition, index);
    if (!plan->has_overflowed)
        return run_columns(plan, &block, worker);
    if (*plan->has_overflowed)
        return PYCONV_OK;
    clear_unused_lanes(plan, &block, worker);
    fexcept_t caller_flag;
    const bool was_raised = fetestexcept(FE_OVERFLOW);
    if (was_raised) {
        fegetexceptflag(&caller_flag, FE_OVERFLOW);
        feclearexcept(FE_OVERFLOW);
    }
    const pyconv_status status = run_columns(plan, &block, worker);
    if (fetestexcept(FE_OVERFLOW))
        *plan->has_overflowed = true;
    if (was_raised)
        fesetexceptflag(&caller_flag, FE_OVERFLOW);
    return status;
}
