// Takes a batch of rows through the stages.
#include "ops/filter/copy.h"
#include "ops/filter/strip.h"

static void split_phases(const pc_strip *strip, const pc_stage *stage, const pc_row_batch *batch) {
    const ptrdiff_t pixel_bytes = strip->plan->pixel_size * stage->item_size;
    for (int64_t phase = 0; phase < pc_min(stage->stride, stage->extent); phase++) {
        const pc_loop pixels = {.count = strip->dst.shape[PC_W] + (stage->extent - 1 - phase) / stage->stride,
                                .dst_stride = pixel_bytes,
                                .src_stride = stage->stride * pixel_bytes};
        for (int64_t row = 0; row < batch->row_count; row++)
            pc_copy_items(batch->dst[row] + phase * strip->plan->phase_size * pixel_bytes,
                          batch->src[row] + phase * pixel_bytes, pixel_bytes, pixels, PC_SINGLE_ITERATION);
    }
}

static int64_t get_divisor(const pc_strip *strip, int axis, int64_t index) {
    return pc_get_pool_divisor(&strip->plan->filter->axes[axis].geometry, strip->block->start[axis] + index);
}

void pc_list_column_divisors(const pc_strip *strip) {
    const pc_filter_plan *plan = strip->plan;
    char *divisors = strip->scratch + plan->offsets.divisors;
    for (int64_t x = 0; x < strip->block->size[PC_W]; x++) {
        const double divisor = get_divisor(strip, PC_W, x);
        const void *value = plan->item_size == sizeof divisor ? &divisor : (const void *)&(float){divisor};
        pc_copy_items(divisors + x * plan->pixel_size * plan->item_size, value, plan->item_size,
                      (pc_loop){plan->pixel_size, plan->item_size, 0}, PC_SINGLE_ITERATION);
    }
}

static void divide_rows(const pc_strip *strip, const pc_row_batch *batch, int64_t first_row) {
    PC_ASSERT(!strip->sweep->swaps_axes);
    double divisors[PC_MAX_BATCH];
    for (int64_t i = 0; i < batch->row_count; i++)
        divisors[i] =
            strip->plan->scale * get_divisor(strip, PC_D, strip->slice) * get_divisor(strip, PC_H, first_row + i);
    strip->plan->kernels->divide(divisors, strip->scratch + strip->plan->offsets.divisors, batch);
}

// `first_row` is the index of the batch among the slice's results, for the stages from the ring buffer on.
static void run_stage(pc_strip *strip, const pc_stage *stage, pc_row_batch batch, int64_t first_row) {
    const pc_filter_kernels *kernels = strip->plan->kernels;
    switch (stage->kind) {
    case PC_STAGE_WEIGHTED:
        batch.row_count = stage->passes->steps_by_row ? pc_round_up(batch.row_count, PC_TILE_ROWS) : batch.row_count;
        kernels->sum_weighted(stage->passes, &batch);
        break;
    case PC_STAGE_GRADIENT:
        kernels->compute_gradient(strip->plan->gradient_kind, stage->passes, &batch);
        break;
    case PC_STAGE_MAGNITUDE:
        kernels->compute_magnitude(stage->passes, stage->pass_count, &batch);
        break;
    case PC_STAGE_REDUCE:
        kernels->reduce(strip->plan->reduction, stage->passes, &batch);
        break;
    case PC_STAGE_SCAN:
        pc_scan_windows(strip, &batch, first_row);
        break;
    case PC_STAGE_SHIFT:
        kernels->shift(PC_SUM_SHIFT, &batch);
        break;
    case PC_STAGE_SPLIT:
        split_phases(strip, stage, &batch);
        break;
    case PC_STAGE_DIVIDE:
        divide_rows(strip, &batch, first_row);
        break;
    case PC_STAGE_LOAD:
        PC_ASSERT(false);
    }
}

void pc_run_stages(pc_strip *strip, int first, int end, char *const *src, char **results, int64_t first_row,
                   int64_t row_count) {
    char *tables[2][2 * PC_MAX_BATCH], *line_table[PC_MAX_BATCH];
    char *const *line = src;
    for (int index = first; index < end; index++) {
        const pc_stage *stage = &strip->sweep->stages[index];
        char **dst = index + 1 == end ? results : stage->pads ? line_table : tables[index % 2];
        if (dst != results)
            pc_list_row_pointers(dst, pc_get_stage_buffer(strip, index), strip->plan->row_bytes,
                                 strip->plan->batch_size);
        for (int64_t i = 0; stage->reads_line && i < row_count; i++)
            tables[1 - index % 2][PC_MAX_BATCH + i] = line[i];
        const pc_row_batch batch = {
            .src = src,
            .dst = dst,
            .row_count = row_count,
            .length = pc_get_stage_length(strip, stage),
            .next_src = stage->prefetches_src ? strip->next_src : (pc_prefetch_range){0},
            .next_dst = stage->prefetches_dst ? strip->next_dst : (pc_prefetch_range){0},
        };
        run_stage(strip, stage, batch, first_row);
        if (stage->pads) {
            pc_pad_rows(strip, stage->item_size, dst, row_count);
            line = dst;
        }
        src = dst;
    }
}
