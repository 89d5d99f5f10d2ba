// A prepared dense layer on one sample, which is bound by memory bandwidth. After a ReLU about half the inputs
// are zero, so with each input's weights packed in a long row, half the rows are never loaded. In int16, each
// row is half as long too.
#include "kernels/elementwise.h"
#include "kernels/quantize.h"
#include "kernels/sparse_int16.h"
#include "ops/common/input_packing.h"
#include "ops/common/weight_packing.h"
#include "ops/common/write_back.h"
#include "ops/conv/methods.h"

enum { MIN_OUTPUTS = 32, MAX_SINGLE_PANEL_WIDTH = 128, MAX_PANEL_WIDTH = PC_MAX_QUANTIZED_COLUMNS, KC = 512 };
enum { MIN_BLOCK_WIDTH = 8 * PC_LANES };

// A float panel is (input channels, panel_width), followed by a flag for each row that says whether it is finite.
typedef struct {
    int64_t panel_width;
    int64_t block_width, blocks_per_panel; // more threads than panels divide the columns of float panels
    pc_int16_format format;
    struct {
        size_t totals, sums, zeros, inputs, quantized_inputs;
    } offsets;
} method_state;

PC_METHOD_STATE(method_state)

static bool supports(const pc_conv *conv) {
    return conv->groups == 1 && pc_count_taps(conv->windows) == 1 && pc_count_pixels(conv->output.y.shape) == 1;
}

static double estimate_cycles(const pc_conv *conv, pc_conv_config *config) {
    const double weight_count = pc_count_elements(conv->weight.shape);
    const bool pays = config->request.weights_cached && pc_count_group_outputs(conv) >= MIN_OUTPUTS &&
                      weight_count * sizeof(real) > pc_tuning.dense_sparse_min_bytes;
    if (!pays && !config->request.forced_method)
        return INFINITY;
    const double bytes = weight_count * (config->method->is_int16 ? sizeof(int16_t) : sizeof(real));
    return pc_tuning.dense_sparse_fetch_factor * pc_estimate_fetch_cycles(bytes);
}

// Loads (input_count, panel_width) weights, from input `first` on.
static void load_weights(real *dst, const pc_conv_job *job, int64_t panel, int64_t first, int64_t input_count) {
    const int64_t width = get_state(job->plan)->panel_width;
    pc_region region = pc_make_region((int64_t[]){width, input_count, 1, 1, 1});
    region.start[PC_N] = panel * width;
    region.start[PC_C] = first;
    pc_load_padded(&(pc_view){.data = dst, .strides = {1, width}}, &job->conv->weight, PYCONV_ZEROS, &region);
}

static void load_inputs(real *dst, const pc_conv *conv, int64_t first, int64_t count) {
    pc_region region = pc_make_region((int64_t[]){1, count, 1, 1, 1});
    region.start[PC_C] = first;
    for (int i = 0; i < 3; i++)
        region.start[PC_D + i] = pc_get_window_start(&conv->windows[i], 0);
    pc_load_padded(&(pc_view){.data = dst, .strides[PC_C] = 1}, &conv->x, conv->padding_mode, &region);
}

static void pack_panel(const pc_conv_job *job, int64_t panel, real *dst, pc_worker *worker) {
    (void)worker;
    const int64_t width = get_state(job->plan)->panel_width;
    const int64_t input_count = pc_count_group_inputs(job->conv);
    load_weights(dst, job, panel, 0, input_count);
    for (int64_t c = 0; c < input_count; c++) {
        bool is_finite = true;
        for (int64_t i = 0; i < width; i++)
            is_finite &= isfinite(dst[c * width + i]) != 0;
        dst[input_count * width + c] = is_finite;
    }
}

static void pack_int16_panel(const pc_conv_job *job, int64_t panel, real *dst, pc_worker *worker) {
    const method_state *state = get_state(job->plan);
    const int64_t width = state->panel_width;
    real *weights = (real *)worker->scratch;
    for (int64_t first = 0; first < state->format.term_count; first += 2 * state->format.k) {
        const pc_int16_format chunk = pc_get_chunk_format(&state->format, first);
        load_weights(weights, job, panel, first, chunk.term_count);
        pc_quantize_columns(dst, width, weights, width, width, &chunk);
        pc_separate_terms(dst, chunk.k, width);
        dst += pc_get_int16_panel_size(&chunk, width);
    }
}

static void plan_blocks(pc_conv_plan *plan, const pc_conv *conv) {
    const int64_t output_count = pc_count_group_outputs(conv);
    // At least two panels, for two threads, unless their rows would be too short.
    const int64_t max_width = pc_max(MAX_SINGLE_PANEL_WIDTH, pc_min(MAX_PANEL_WIDTH, output_count / 2 + 1));
    const int64_t width = pc_round_up(pc_split_evenly(output_count, max_width), PC_NR);
    get_state(plan)->panel_width = width;
    const int64_t panel_count = pc_ceil_div(output_count, width);
    const int64_t part_count = plan->config.method->is_int16 ? 1 : pc_max(1, plan->schedule.thread_count / panel_count);
    get_state(plan)->block_width = pc_min(width, pc_round_up(pc_ceil_div(width, part_count), MIN_BLOCK_WIDTH));
    get_state(plan)->blocks_per_panel = pc_ceil_div(width, get_state(plan)->block_width);
    plan->schedule.block_count = panel_count * get_state(plan)->blocks_per_panel;
    plan->packing = (pc_weight_packing){
        .pack_panel = pack_panel,
        .panel_count = panel_count,
        .panel_size = pc_pad_stride(pc_count_group_inputs(conv) * (width + 1)),
    };
    if (!plan->config.method->is_int16)
        return;
    get_state(plan)->format = pc_make_int16_format(pc_count_group_inputs(conv));
    plan->packing.pack_panel = pack_int16_panel;
    plan->packing.panel_size = pc_get_int16_panel_size(&get_state(plan)->format, width);
    pc_reserve(&plan->packing.scratch, PC_MAX_CHUNK_TERMS * width * sizeof(real));
}

static void reserve_scratch(pc_conv_plan *plan, const pc_conv *conv) {
    (void)conv;
    method_state *state = get_state(plan);
    pc_scratch_layout *scratch = &plan->schedule.scratch;
    state->offsets.totals = pc_reserve(scratch, state->panel_width * sizeof(real));
    state->offsets.sums = pc_reserve(scratch, state->panel_width * sizeof(real));
    state->offsets.zeros = pc_reserve(scratch, state->panel_width * sizeof(real));
    state->offsets.inputs = pc_reserve(scratch, KC * sizeof(real));
    state->offsets.quantized_inputs = pc_reserve(scratch, pc_get_int16_chunk_size(&state->format) * sizeof(real));
}

static void add_products(real *totals, const pc_conv_job *job, const real *weights, int64_t first_column,
                         char *scratch) {
    const method_state *state = get_state(job->plan);
    const int64_t width = pc_min(state->block_width, state->panel_width - first_column);
    const int64_t input_count = pc_count_group_inputs(job->conv);
    const real *is_finite = weights + input_count * state->panel_width;
    real *sums = (real *)(scratch + state->offsets.sums);
    real *zeros = (real *)(scratch + state->offsets.zeros);
    real *inputs = (real *)(scratch + state->offsets.inputs);
    memset(zeros, 0, width * sizeof(real));
    for (int64_t first = 0; first < input_count; first += KC) {
        const int64_t count = pc_min(KC, input_count - first);
        load_inputs(inputs, job->conv, first, count);
        // Zero times a weight that is not finite is NaN, so such a row is never skipped.
        const real *rows[KC + PC_AXPY_ROWS];
        real factors[KC + PC_AXPY_ROWS];
        int row_count = 0;
        for (int c = 0; c < count; c++) {
            rows[row_count] = weights + (first + c) * state->panel_width + first_column;
            factors[row_count] = inputs[c];
            row_count += inputs[c] != 0 || !is_finite[first + c];
        }
        for (; row_count % PC_AXPY_ROWS; row_count++) {
            rows[row_count] = zeros;
            factors[row_count] = 0;
        }
        memset(sums, 0, width * sizeof(real));
        // Rows that are far apart make long streams, which hardware prefetchers follow at twice the bandwidth.
        const int stream_length = row_count / PC_AXPY_ROWS;
        for (int i = 0; i < stream_length; i++)
            pc_add_scaled_rows(sums, rows + i, factors + i, stream_length, width);
        pc_add(totals, sums, width);
    }
}

static void add_int16_products(real *totals, const pc_conv_job *job, const real *weights, char *scratch) {
    const method_state *state = get_state(job->plan);
    real *inputs = (real *)(scratch + state->offsets.inputs);
    real *row = (real *)(scratch + state->offsets.quantized_inputs);
    for (int64_t first = 0; first < state->format.term_count; first += 2 * state->format.k) {
        const pc_int16_format chunk = pc_get_chunk_format(&state->format, first);
        load_inputs(inputs, job->conv, first, chunk.term_count);
        pc_quantize_contiguous_rows(row, inputs, 0, 1, &chunk);
        pc_add_sparse_product(totals, (real *)(scratch + state->offsets.sums), row, weights, chunk.k,
                              state->panel_width);
        weights += pc_get_int16_panel_size(&chunk, state->panel_width);
    }
}

static pyconv_status run_block(const void *argument, int64_t index, pc_worker *worker) {
    const pc_conv_job *job = argument;
    const method_state *state = get_state(job->plan);
    const pc_conv *conv = job->conv;
    const int64_t width = state->panel_width;
    const int64_t panel = index / state->blocks_per_panel;
    const int64_t first_column = index % state->blocks_per_panel * state->block_width;
    const int64_t column_count = pc_min(width, pc_count_group_outputs(conv) - panel * width) - first_column;
    if (column_count <= 0) // only the padding of the last panel
        return PYCONV_OK;
    const pc_block block = {
        .start[PC_C] = panel * width + first_column,
        .size = {1, pc_min(state->block_width, column_count), 1, 1, 1},
    };
    const real *weights = job->packed_weights + panel * job->plan->packing.panel_size;
    real *totals = (real *)(worker->scratch + state->offsets.totals);
    memset(totals, 0, width * sizeof(real)); // the padding is summed too
    const pc_output_buffer output =
        pc_open_accumulators(&conv->output, &block, &(pc_view){.data = totals, .strides[PC_C] = 1});
    if (job->plan->config.method->is_int16)
        add_int16_products(totals, job, weights, worker->scratch);
    else
        add_products(totals, job, weights, first_column, worker->scratch);
    pc_write_back(&output, &conv->output, &block);
    return PYCONV_OK;
}

static const pc_conv_steps method_steps = {
    .estimate_cycles = estimate_cycles,
    .plan = plan_blocks,
    .reserve_scratch = reserve_scratch,
    .run_block = run_block,
};

const pc_conv_method pc_dense_sparse_method = {
    .name = "dense_sparse",
    .algorithms = PC_ALGORITHM(POINTWISE) | PC_ALGORITHM(DIRECT),
    .supports = supports,
    .steps = &method_steps,
};

const pc_conv_method pc_dense_int16_method = {
    .name = "dense_int16",
    .algorithms = PC_ALGORITHM(POINTWISE) | PC_ALGORITHM(DIRECT),
    .supports = supports,
    .steps = &method_steps,
    .is_int16 = true,
};
