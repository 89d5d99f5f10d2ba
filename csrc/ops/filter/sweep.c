// Streams the rows of a strip through the ring buffer, batch by batch.
#include "ops/filter/copy.h"
#include "ops/filter/strip.h"

// The source rows of the next positions, up to `max_count` of them.
static pc_padding_run get_row_run(const pc_strip *strip, int64_t max_count) {
    const pyconv_window *window = &strip->sweep->windows[1];
    const int64_t position = strip->loaded_count;
    int64_t row = pc_get_window_start(window, strip->start[1]);
    int64_t step = 1;
    if (window->kernel == 1) {
        step = window->stride;
        row += position * step;
    } else if (window->dilation == 1 && window->stride <= window->kernel) {
        row += position;
    } else { // each window has positions of its own
        step = window->dilation;
        row += position / window->kernel * window->stride + position % window->kernel * step;
        max_count = pc_min(max_count, window->kernel - position % window->kernel);
    }
    return pc_get_padding_run(strip->src.shape[PC_H], strip->plan->filter->padding_mode, row, step, max_count);
}

// The table lists the ring buffer of each depth tap twice, so that any window is consecutive entries.
static char **get_ring_table(const pc_strip *strip, int64_t position) {
    char **table = (char **)(strip->scratch + strip->plan->offsets.ring_table);
    return table + position % strip->sweep->ring_size;
}

// Runs the stages before the ring buffer on a run of rows, for the depth tap `z`.
static void load_ring_rows(pc_strip *strip, pc_padding_run run, int64_t z, char **ring_rows) {
    const pc_filter_plan *plan = strip->plan;
    const pc_sweep *sweep = strip->sweep;
    const int64_t slice = pc_get_window_start(&sweep->windows[0], strip->start[0] + strip->slice) + z;
    const int64_t plane = plan->keeps_slices ? (strip->slice + z) % sweep->windows[0].kernel : z;
    pc_list_row_pointers(ring_rows,
                         pc_get_ring_row(strip, plane * sweep->ring_size + strip->loaded_count % sweep->ring_size),
                         plan->row_bytes, run.count);
    char *buffer_rows[PC_MAX_BATCH];
    char **rows = sweep->ring_stage > 1 ? buffer_rows : ring_rows;
    if (sweep->ring_stage > 1)
        pc_list_row_pointers(rows, pc_get_stage_buffer(strip, 0), plan->row_bytes, run.count);
    pc_load_rows(strip, pc_get_padding_run(strip->src.shape[PC_D], plan->filter->padding_mode, slice, 1, 1), run, rows);
    if (sweep->stages->pads)
        pc_pad_rows(strip, sweep->stages->item_size, rows, run.count);
    if (sweep->ring_stage > 1)
        pc_run_stages(strip, 1, sweep->ring_stage, rows, ring_rows, 0, run.count);
}

// Loads rows until the ring buffer has had `end` positions.
static pyconv_status fill_ring(pc_strip *strip, int64_t end, pc_worker *worker) {
    const int64_t ring_size = strip->sweep->ring_size;
    const int64_t depth = strip->sweep->windows[0].kernel;
    const int64_t kept_count = strip->plan->keeps_slices && strip->slice ? depth - 1 : 0;
    while (strip->loaded_count < end) {
        PC_TRY(pc_poll_status(worker));
        const int64_t max_count = pc_min(end - strip->loaded_count, ring_size - strip->loaded_count % ring_size);
        const pc_padding_run run = get_row_run(strip, pc_min(max_count, strip->plan->batch_size));
        char **table = get_ring_table(strip, strip->loaded_count);
        for (int64_t z = 0; z < depth; z++, table += 2 * ring_size) {
            if (z < kept_count) {
                memcpy(table, table + 2 * ring_size, run.count * sizeof *table);
                continue;
            }
            load_ring_rows(strip, run, z, table);
            for (int64_t i = 0; i < run.count; i++)
                table[ring_size + i] = table[i];
        }
        strip->loaded_count += run.count;
    }
    return PYCONV_OK;
}

// The rows of `tensor` from `row` on, if they are contiguous.
static pc_prefetch_range locate_rows(const pyconv_tensor *tensor, int64_t slice, int64_t row, int64_t column) {
    const ptrdiff_t *strides = tensor->strides;
    const int item_size = pc_get_item_size(tensor->type);
    return (pc_prefetch_range){
        .start = (uintptr_t)tensor->data + slice * strides[PC_D] + row * strides[PC_H] + column * strides[PC_W],
        .row_stride = strides[PC_H],
        .item_size = strides[PC_W] == tensor->shape[PC_C] * item_size ? item_size : 0,
    };
}

// Locates the rows that follow those of the batch at `row`, or its own results if they have yet to be stored.
static void locate_prefetches(pc_strip *strip, int64_t row) {
    const pc_sweep *sweep = strip->sweep;
    const int64_t distance = strip->plan->splits_edges ? PC_TILE_ROWS : strip->plan->batch_size;
    const int64_t slice =
        pc_get_window_start(&sweep->windows[0], strip->start[0] + strip->slice) + sweep->windows[0].kernel - 1;
    const int64_t src_row =
        pc_get_window_start(&sweep->windows[1], strip->start[1] + row + distance - 1) + sweep->windows[1].kernel;
    strip->next_src = locate_rows(&strip->src, slice, src_row, strip->columns.first);
    const bool is_storing = strip->writes_dst && sweep->stages[sweep->stage_count - 1].prefetches_dst;
    strip->next_dst = locate_rows(&strip->dst, strip->slice, row + is_storing * distance, 0);
}

static pyconv_status run_slice(pc_strip *strip, pc_worker *worker) {
    const pc_filter_plan *plan = strip->plan;
    const pc_sweep *sweep = strip->sweep;
    const bool steps_by_row = sweep->stages[sweep->ring_stage].passes->steps_by_row;
    strip->loaded_count = 0;
    strip->segment_end = 0;
    pyconv_tensor dst = strip->dst;
    pc_narrow(&dst, PC_D, strip->slice, 1, 1);
    for (int64_t row = 0; row < strip->dst.shape[PC_H]; row += plan->batch_size) {
        const int64_t row_count = pc_min(plan->batch_size, strip->dst.shape[PC_H] - row);
        const int64_t tiled_count = steps_by_row ? pc_round_up(row_count, PC_TILE_ROWS) : row_count;
        PC_TRY(fill_ring(strip, (row + tiled_count - 1) * sweep->ring_step + sweep->windows[1].kernel, worker));

        if (plan->prefetches)
            locate_prefetches(strip, row);
        char *results[PC_MAX_BATCH];
        if (!strip->writes_dst || tiled_count > row_count)
            pc_list_row_pointers(results, pc_get_stage_buffer(strip, sweep->stage_count - 1), plan->row_bytes,
                                 tiled_count);
        if (strip->writes_dst)
            pc_list_row_pointers(results, (char *)dst.data + row * dst.strides[PC_H], dst.strides[PC_H], row_count);
        pc_run_stages(strip, sweep->ring_stage, sweep->stage_count, get_ring_table(strip, row * sweep->ring_step),
                      results, row, row_count);
        if (strip->writes_dst)
            continue;
        const pyconv_tensor rows =
            pc_describe_rows(strip, results[0], pc_get_access_type(plan, &dst), row_count, dst.shape[PC_W]);
        pyconv_tensor part = dst;
        pc_narrow(&part, PC_H, row, 1, row_count);
        (plan->kernels->store ? plan->kernels->store : pc_copy_tensor)(&part, &rows);
    }
    return PYCONV_OK;
}

pyconv_status pc_run_sweep(pc_strip *strip, const pc_sweep *sweep, const pyconv_tensor *src, const pyconv_tensor *dst,
                           const int64_t *start, pc_worker *worker) {
    strip->sweep = sweep;
    strip->src = *src;
    strip->dst = *dst;
    for (int i = 0; i < 3; i++)
        strip->start[i] = start[sweep->swaps_axes && i < 2 ? 1 - i : i];
    if (sweep->swaps_axes) {
        pc_swap_axes(&strip->src, PC_D, PC_H);
        pc_swap_axes(&strip->dst, PC_D, PC_H);
    }
    pc_locate_columns(strip);
    strip->writes_dst = pc_has_kernel_rows(strip->plan, dst, dst->shape[PC_W]);
    for (strip->slice = 0; strip->slice < strip->dst.shape[PC_D]; strip->slice++)
        PC_TRY(run_slice(strip, worker));
    return PYCONV_OK;
}
