// Brings the rows of a strip's source into the pipeline, and pads them.
#include "ops/filter/copy.h"
#include "ops/filter/strip.h"

pyconv_tensor pc_describe_rows(const pc_strip *strip, char *data, pyconv_type type, int64_t row_count, int64_t width) {
    const int item_size = pc_get_item_size(type);
    return (pyconv_tensor){
        .data = data,
        .type = type,
        .shape = {1, strip->src.shape[PC_C], 1, row_count, width},
        .strides = {0, item_size, 0, strip->plan->row_bytes, strip->plan->pixel_size * item_size},
    };
}

static pc_padding_run get_column_run(const pc_strip *strip, int64_t column, int64_t count) {
    return pc_get_padding_run(strip->src.shape[PC_W], strip->plan->filter->padding_mode, column, 1, count);
}

// Whether `count` columns of padding are one run of constants or of copies of `columns`.
static bool find_padding(const pc_strip *strip, int64_t column, int64_t count, pc_padding_run *run) {
    *run = count ? get_column_run(strip, column, count) : (pc_padding_run){.is_zero = true};
    const int64_t last = run->source + (count - 1) * run->step;
    return run->count == count &&
           (run->is_zero || (pc_min(run->source, last) >= strip->columns.first &&
                             pc_max(run->source, last) < strip->columns.first + strip->columns.count));
}

void pc_locate_columns(pc_strip *strip) {
    const pyconv_window *window = &strip->sweep->windows[2];
    const pc_range span = pc_get_window_inputs(window, strip->start[2], strip->dst.shape[PC_W]);
    strip->span = span;
    strip->columns = pc_clip_range(span, strip->src.shape[PC_W]);
    const int64_t end = strip->columns.first + strip->columns.count;
    const bool is_padded = strip->columns.count < span.count;
    const bool copies_padding = strip->columns.count && (strip->sweep->pads || !is_padded) &&
                                find_padding(strip, span.first, strip->columns.first - span.first, &strip->pads[0]) &&
                                find_padding(strip, end, span.first + span.count - end, &strip->pads[1]);
    if (!copies_padding) {
        strip->columns = span;
        memset(strip->pads, 0, sizeof strip->pads);
    }
    strip->reads_src = copies_padding && pc_has_kernel_rows(strip->plan, &strip->src, strip->columns.count);
    // Horizontal taps need the padding, and load a whole vector even for fewer results.
    const bool is_short = strip->dst.shape[PC_W] * strip->plan->pixel_size < strip->plan->kernels->lane_count;
    strip->copies_src = strip->sweep->stages->copies || (strip->sweep->stages->pads && (is_padded || is_short));
}

static void fill_rows(const pc_strip *strip, char *first_row, int item_size, int64_t row_count, int64_t width) {
    const pc_filter_plan *plan = strip->plan;
    const void *value = plan->kernels->identities[plan->filter->ignores_padding ? plan->reduction : PC_ROW_SUM];
    pc_copy_items(first_row, value, item_size, (pc_loop){width * plan->pixel_size, item_size, 0},
                  (pc_loop){row_count, plan->row_bytes, 0});
}

// Converts the strip's columns of `rows`, a part of the source.
static void convert_rows(const pc_strip *strip, const pyconv_tensor *rows, char *first_row) {
    const pyconv_type type = pc_get_access_type(strip->plan, &strip->src);
    const int64_t pixel_bytes = strip->plan->pixel_size * pc_get_item_size(type);
    for (int64_t x = 0; x < strip->columns.count;) {
        const pc_padding_run run = get_column_run(strip, strip->columns.first + x, strip->columns.count - x);
        const pyconv_tensor dst =
            pc_describe_rows(strip, first_row + x * pixel_bytes, type, rows->shape[PC_H], run.count);
        x += run.count;
        if (run.is_zero) {
            fill_rows(strip, dst.data, pc_get_item_size(type), rows->shape[PC_H], run.count);
            continue;
        }
        pyconv_tensor src = *rows;
        pc_narrow(&src, PC_W, run.source, run.step, run.count);
        (strip->plan->kernels->load ? strip->plan->kernels->load : pc_copy_tensor)(&dst, &src);
    }
}

void pc_load_rows(const pc_strip *strip, pc_padding_run depth, pc_padding_run run, char **rows) {
    const pc_filter_plan *plan = strip->plan;
    const pc_stage *stage = strip->sweep->stages;
    if (depth.is_zero || run.is_zero) {
        fill_rows(strip, rows[0], stage->item_size, run.count, strip->columns.count);
        return;
    }
    const bool scales =
        stage->factor != 1 || stage->item_size != pc_get_item_size(pc_get_access_type(plan, &strip->src));
    const pyconv_tensor *src = &strip->src;
    char *sources[PC_MAX_BATCH];
    char *first_row = (char *)src->data + depth.source * src->strides[PC_D] + run.source * src->strides[PC_H];
    ptrdiff_t row_stride = run.step * src->strides[PC_H];
    if (strip->reads_src) {
        first_row += strip->columns.first * src->strides[PC_W];
    } else {
        pyconv_tensor part = *src;
        part.data = first_row;
        part.shape[PC_D] = 1;
        part.shape[PC_H] = run.count;
        part.strides[PC_H] = row_stride;
        first_row = scales ? pc_get_buffer_row(strip, PC_BUFFER_ODD, 0) : rows[0];
        row_stride = plan->row_bytes;
        convert_rows(strip, &part, first_row);
        if (!scales)
            return;
    }
    for (int64_t i = 0; i < run.count; i++)
        (strip->copies_src ? sources : rows)[i] = first_row + i * row_stride;
    const int64_t length = pc_get_stage_length(strip, stage);
    if (strip->copies_src && (scales || plan->kernels->load))
        plan->kernels->scale(stage->factor, &(pc_row_batch){sources, rows, run.count, length});
    else if (strip->copies_src)
        pc_copy_items(rows[0], first_row, length * stage->item_size, (pc_loop){run.count, plan->row_bytes, row_stride},
                      PC_SINGLE_ITERATION);
}

void pc_pad_rows(const pc_strip *strip, int item_size, char **rows, int64_t row_count) {
    const ptrdiff_t pixel_bytes = strip->plan->pixel_size * item_size;
    const ptrdiff_t starts[] = {-strip->pads[0].count * pixel_bytes, strip->columns.count * pixel_bytes};
    for (int side = 0; side < 2; side++) {
        const pc_padding_run *run = &strip->pads[side];
        if (run->count && run->is_zero)
            fill_rows(strip, rows[0] + starts[side], item_size, row_count, run->count);
        else if (run->count)
            pc_copy_items(rows[0] + starts[side], rows[0] + (run->source - strip->columns.first) * pixel_bytes,
                          pixel_bytes, (pc_loop){run->count, pixel_bytes, run->step * pixel_bytes},
                          (pc_loop){row_count, strip->plan->row_bytes, strip->plan->row_bytes});
    }
    for (int64_t i = 0; i < row_count; i++)
        rows[i] += starts[0];
}
