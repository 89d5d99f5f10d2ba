// Softmax and log-softmax. A tile's lines are packed into a buffer whose rows are padded with -inf to whole vectors.
// Each line is a row of the buffer, or else a column, so that the lanes run across the lines.
#include "kernels/formula.h"
#include "ops/common/tiling.h"
#include "ops/normalization/operators.h"
#include "simd/vector.h"

enum {
    MAX_TERMS = 32,                // that are added up before the sum continues in float64
    MIN_ROW_LENGTH = 8 * PC_LANES, // shorter contiguous lines are transposed, which saves reductions across lanes
    MAX_COLUMN_LENGTH = 1 << 12,   // limits the buffer's size
};

typedef struct {
    pc_tiling tiling;
    bool is_log;
    bool has_columns;
    size_t logits_offset, powers_offset;
} softmax_job;

// The vectors of one row, or of PC_LANES columns, as offsets in the buffer: start, start + step, ... below `end`.
typedef struct {
    int64_t start, step, end;
    bool is_row;
} vector_range;

#define FOR_VECTORS(i, range) for (int64_t i = (range).start; i < (range).end; i += (range).step)

// A NaN may be missed here, but it reaches every result through the sum.
static void subtract_maximum(real *logits, vector_range range) {
    vec maximum = vsplat(-INFINITY);
    FOR_VECTORS (i, range)
        maximum = vmax(maximum, vload(logits + i));
    if (range.is_row)
        PC_UNROLLED (bit, PC_LANE_BITS)
            maximum = vmax(vmerge_blocks(maximum, maximum, 1 << bit, 0), vmerge_blocks(maximum, maximum, 1 << bit, 1));
    FOR_VECTORS (i, range)
        vstore(logits + i, vload(logits + i) - maximum);
}

// Each line's sum, less the 1 that its maximum contributes. Ones are counted apart, so that log1p() of the result is
// accurate for a probability near 1. A row's result is in sums[0].
PC_INLINE void sum_powers(double *sums, const real *powers, vector_range range, bool separates_ones) {
    double totals[PC_LANES] = {0};
    ivec one_counts = {0};
    for (vector_range chunk = range; chunk.start < range.end; chunk.start = chunk.end) {
        chunk.end = pc_min(range.end, chunk.start + MAX_TERMS * range.step);
        vec sum = {0};
        FOR_VECTORS (i, chunk) {
            const vec power = vload(powers + i);
            const ivec is_one = separates_ones ? power == 1 : isplat(0);
            one_counts -= is_one;
            sum += vselect(is_one, vsplat(0), power);
        }
        for (int lane = 0; lane < PC_LANES; lane++)
            totals[lane] += sum[lane];
    }
    for (int lane = 1; lane < PC_LANES && range.is_row; lane++) {
        totals[0] += totals[lane];
        one_counts[0] += one_counts[lane];
    }
    for (int lane = 0; lane < PC_LANES; lane++)
        sums[lane] = totals[lane] + (one_counts[lane] - 1);
}

static void divide_by_sum(real *powers, vector_range range) {
    double sums[PC_LANES];
    sum_powers(sums, powers, range, false);
    vec divisors = {0};
    for (int lane = 0; lane < PC_LANES; lane++)
        divisors[lane] = sums[lane] + 1;
    const vec factors = 1 / (range.is_row ? vsplat(divisors[0]) : divisors);
    FOR_VECTORS (i, range)
        vstore(powers + i, vload(powers + i) * factors);
}

static void subtract_log_sum(real *logits, const real *powers, vector_range range) {
    double sums[PC_LANES];
    sum_powers(sums, powers, range, true);
    vec logarithms = vsplat(log1p(sums[0]));
    for (int lane = 1; lane < PC_LANES && !range.is_row; lane++)
        logarithms[lane] = log1p(sums[lane]);
    FOR_VECTORS (i, range)
        vstore(logits + i, vload(logits + i) - logarithms);
}

static void compute_tile(const void *argument, const pc_tile *tile, pc_worker *worker) {
    const softmax_job *job = argument;
    real *logits = (real *)(worker->scratch + job->logits_offset);
    real *powers = job->is_log ? (real *)(worker->scratch + job->powers_offset) : logits;
    const int64_t line_count = pc_count_tile_rows(tile);
    const int64_t width = pc_round_to_vectors(job->has_columns ? line_count : tile->shape[0]);
    const int64_t size = width * (job->has_columns ? tile->shape[0] : line_count);
    for (int64_t row_end = width; row_end <= size; row_end += width)
        vstore(logits + row_end - PC_LANES, vsplat(-INFINITY));
    const pc_view buffer =
        job->has_columns ? pc_make_buffer_view(logits, tile, width, 1) : pc_make_buffer_view(logits, tile, 1, width);
    const pc_view x = pc_make_tile_view(&job->tiling, tile, 1);
    pc_copy(&buffer, &x, tile->shape);

    const vector_range starts =
        job->has_columns ? (vector_range){.step = PC_LANES, .end = width} : (vector_range){.step = width, .end = size};
    vector_range range = {.step = job->has_columns ? width : PC_LANES, .is_row = !job->has_columns};
    const int64_t extent = job->has_columns ? size : width;
    FOR_VECTORS (start, starts) {
        range.start = start;
        range.end = start + extent;
        subtract_maximum(logits, range);
    }
    pc_evaluate_formula(PC_FORMULA_EXP, &(pc_rows){.row_count = 1, .length = size, .dst = powers, .inputs = {logits}});
    FOR_VECTORS (start, starts) {
        range.start = start;
        range.end = start + extent;
        if (job->is_log)
            subtract_log_sum(logits, powers, range);
        else
            divide_by_sum(logits, range);
    }

    const pc_view out = pc_make_tile_view(&job->tiling, tile, 0);
    pc_copy(&out, &buffer, tile->shape);
}

pyconv_status pc_run_softmax(const pc_softmax *problem, const pyconv_runtime *runtime) {
    softmax_job job; // too large to clear in each call
    job.is_log = problem->is_log;
    pc_init_tiling(&job.tiling, &problem->out, &problem->x, 1, 1);
    const int64_t length = job.tiling.levels[0].count;
    const bool is_contiguous = job.tiling.levels[0].strides[1] == 1;
    const bool prefers_columns = length < (is_contiguous ? MIN_ROW_LENGTH : MAX_COLUMN_LENGTH);
    pc_fit_tiles(&job.tiling, pc_round_up(PC_L1_VALUES / 2, prefers_columns ? length * PC_LINE_VALUES : 1));
    const int64_t line_count = pc_count_tile_values(&job.tiling) / length;
    job.has_columns = prefers_columns && line_count >= pc_min(length, PC_LANES);

    const int64_t size =
        job.has_columns ? pc_round_to_vectors(line_count) * length : pc_round_to_vectors(length) * line_count;
    pc_scratch_layout scratch = {0};
    job.logits_offset = pc_reserve(&scratch, size * sizeof(real));
    job.powers_offset = pc_reserve(&scratch, job.is_log * size * sizeof(real));
    return pc_for_each_tile(&job.tiling, compute_tile, &job, pc_tuning.softmax_vector_cycles, &scratch, runtime);
}
