// One sweep over one block: a strip of columns, whose rows stream through the stages.
#pragma once

#include "ops/filter/plan.h"
#include "tensor/padding.h"

typedef struct {
    const pc_filter_plan *plan;
    const pc_sweep *sweep;
    const pc_block *block; // of the filter's output
    char *scratch;

    // One image, and one plane of it unless its channels are interleaved. `dst` holds only this strip's results.
    pyconv_tensor src, dst;
    int64_t start[3]; // the index of its first result, for the sweep's windows

    pc_range span;              // the padded columns that the results depend on
    pc_range columns;           // those of them that are loaded; the others are then copied within each row
    pc_padding_run pads[2];     // those others, before and after
    bool copies_src;            // the load stage does so even if `reads_src`
    bool reads_src, writes_dst; // whether kernels can access them

    // These change with each slice. Positions count the rows that enter the ring buffer.
    int64_t slice;
    int64_t loaded_count;
    int64_t segment_end;  // the position after the scan's current segment
    int64_t prefix_count; // the rows of the next segment that are in the scan's carry
    pc_prefetch_range next_src, next_dst;
} pc_strip;

PC_INLINE char *pc_get_buffer_row(const pc_strip *strip, int buffer, int64_t row) {
    const pc_filter_plan *plan = strip->plan;
    return strip->scratch + plan->offsets.buffers + (buffer * plan->batch_size + row) * plan->row_bytes +
           plan->margin_bytes;
}

// Its index is depth_tap * ring_size + position % ring_size.
PC_INLINE char *pc_get_ring_row(const pc_strip *strip, int64_t index) {
    return pc_get_buffer_row(strip, PC_BUFFER_RING, index);
}

PC_INLINE void pc_list_row_pointers(char **rows, char *first, ptrdiff_t stride, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        rows[i] = first + i * stride;
}

PC_INLINE char *pc_get_stage_buffer(const pc_strip *strip, int index) {
    const int buffer = strip->sweep->stages[index].pads ? PC_BUFFER_LINE : PC_BUFFER_EVEN + index % 2;
    return pc_get_buffer_row(strip, buffer, 0);
}

// The length of a stage's rows, in values.
PC_INLINE int64_t pc_get_stage_length(const pc_strip *strip, const pc_stage *stage) {
    const int64_t width =
        stage->extent ? (strip->dst.shape[PC_W] - 1) * stage->stride + stage->extent : strip->columns.count;
    return pc_max(width * strip->plan->pixel_size, strip->plan->kernels->lane_count);
}

// ---- source.c

// Evenly spaced rows of scratch, as a tensor with the strip's channels.
pyconv_tensor pc_describe_rows(const pc_strip *strip, char *data, pyconv_type type, int64_t row_count, int64_t width);

// Sets the fields from `span` to `reads_src`.
void pc_locate_columns(pc_strip *strip);

// Runs the load stage on a run of rows of the source's slice `depth`. `rows` are evenly spaced, and are replaced by
// pointers into the source where no copy is needed.
void pc_load_rows(const pc_strip *strip, pc_padding_run depth, pc_padding_run run, char **rows);

// Fills in the padding around evenly spaced rows, and moves their pointers to its start.
void pc_pad_rows(const pc_strip *strip, int item_size, char **rows, int64_t row_count);

// ---- scan.c

// For PC_STAGE_SCAN. `first_row` is the index of the batch among the slice's results.
void pc_scan_windows(pc_strip *strip, const pc_row_batch *batch, int64_t first_row);

// ---- pipeline.c

// For PC_STAGE_DIVIDE, once for each block.
void pc_list_column_divisors(const pc_strip *strip);

// Takes `src` through the stages in [first, end), the last of which stores to `results`.
void pc_run_stages(pc_strip *strip, int first, int end, char *const *src, char **results, int64_t first_row,
                   int64_t row_count);

// ---- sweep.c

// `strip` has its plan, block and scratch. `start` is the index of `dst` along each spatial axis.
pyconv_status pc_run_sweep(pc_strip *strip, const pc_sweep *sweep, const pyconv_tensor *src, const pyconv_tensor *dst,
                           const int64_t *start, pc_worker *worker);
