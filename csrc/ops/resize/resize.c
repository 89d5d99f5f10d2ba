// Each tile interpolates its source rows horizontally into a buffer, and then those rows vertically into the output.
//
// The lanes never run along the axis that is being resampled, so nothing is gathered. For a channels-last output they
// run over the channels. For a planar one, the horizontal pass works on a transposed tile, with the lanes over its rows
// and channels.
#include "ops/resize/resize.h"

#include "kernels/interpolate.h"
#include "ops/common/tiling.h"

enum {
    BUFFER_VALUES = (128 << 10) / sizeof(real),
    SOURCE_ROWS = 8, // that a tile advances by; it repeats the horizontal pass for the few that it shares
    MAX_CHANNELS = 256,
};

// The tiling's levels. The channels are the innermost of the axes that are not resized.
enum { X, Y, CHANNEL };

// Orders of a buffer's axes, from the innermost.
static const int interleaved_order[] = {CHANNEL, X, Y};
static const int planar_order[] = {X, Y, CHANNEL};
static const int transposed_order[] = {Y, CHANNEL, X};

typedef struct {
    const pc_resize *problem;
    pc_tiling tiling;
    ptrdiff_t source_strides[2];
    bool is_interleaved, packs_source;
    size_t source_offset, transposed_offset, rows_offset;
} resize_job;

typedef struct {
    int64_t first, count;
} index_range;

// The inputs that some outputs read.
static index_range find_source_range(const pc_resize_taps *taps, int64_t first_output, int64_t output_count) {
    int64_t min_index = INT64_MAX;
    int64_t max_index = 0;
    for (int64_t i = first_output * taps->tap_count; i < (first_output + output_count) * taps->tap_count; i++) {
        min_index = pc_min(min_index, taps->indices[i]);
        max_index = pc_max(max_index, taps->indices[i]);
    }
    return (index_range){.first = min_index, .count = max_index - min_index + 1};
}

static pc_view make_buffer_view(char *data, const int64_t *shape, const int *order) {
    pc_view view = {.data = (real *)data};
    view.strides[order[0]] = 1;
    view.strides[order[1]] = shape[order[0]];
    view.strides[order[2]] = shape[order[0]] * shape[order[1]];
    return view;
}

// `shape` is that of `dst`, and `first_index` is the input that `src` starts with.
static void resample_axis(const pc_view *dst, const pc_view *src, const int64_t *shape, int axis,
                          const pc_resize_taps *taps, int64_t first_output, int64_t first_index) {
    pc_loop loops[PC_RANK];
    for (int level = 0; level < PC_RANK; level++)
        loops[level] =
            (pc_loop){.count = shape[level], .dst_stride = dst->strides[level], .src_stride = src->strides[level]};
    const pc_loop outputs = loops[axis];
    loops[axis] = PC_SINGLE_ITERATION;
    pc_simplify_loops(loops);
    const int64_t first_tap = first_output * taps->tap_count;
    const pc_interpolation interpolation = {
        .outputs = outputs,
        .outer = loops[1],
        .inner = loops[0],
        .tap_count = taps->tap_count,
        .first_index = first_index,
        .indices = taps->indices + first_tap,
        .weights = taps->weights ? (const real *)taps->weights + first_tap : NULL,
    };
    pc_interpolate(dst->data, src->data, &interpolation);
}

static void resize_tile(const void *argument, const pc_tile *tile, pc_worker *worker) {
    const resize_job *job = argument;
    const pc_resize_taps *taps = job->problem->taps;
    pc_view source = pc_make_tile_view(&job->tiling, tile, 1);
    index_range ranges[2];
    for (int axis = X; axis <= Y; axis++) {
        ranges[axis] = find_source_range(&taps[axis], tile->start[axis], tile->shape[axis]);
        source.strides[axis] = job->source_strides[axis];
        source.data += ranges[axis].first * source.strides[axis];
    }
    const int *order = job->is_interleaved ? interleaved_order : transposed_order;
    if (job->packs_source) {
        const int64_t source_shape[] = {ranges[X].count, ranges[Y].count, tile->shape[CHANNEL], 1, 1};
        const pc_view packed = make_buffer_view(worker->scratch + job->source_offset, source_shape, order);
        pc_copy(&packed, &source, source_shape);
        source = packed;
    }

    const int64_t rows_shape[] = {tile->shape[X], ranges[Y].count, tile->shape[CHANNEL], 1, 1};
    pc_view rows = make_buffer_view(worker->scratch + job->rows_offset, rows_shape, order);
    resample_axis(&rows, &source, rows_shape, X, &taps[X], tile->start[X], ranges[X].first);
    if (!job->is_interleaved) {
        const pc_view planar = make_buffer_view(worker->scratch + job->transposed_offset, rows_shape, planar_order);
        pc_copy(&planar, &rows, rows_shape);
        rows = planar;
    }
    const pc_view out = pc_make_tile_view(&job->tiling, tile, 0);
    resample_axis(&out, &rows, tile->shape, Y, &taps[Y], tile->start[Y], ranges[Y].first);
}

// The most inputs along `axis` that any tile reads.
static int64_t find_max_source_count(const resize_job *job, int axis) {
    const pc_level *level = &job->tiling.levels[axis];
    int64_t max_count = 0;
    for (int64_t first = 0; first < level->count; first += level->tile_size) {
        const int64_t output_count = pc_min(level->tile_size, level->count - first);
        max_count = pc_max(max_count, find_source_range(&job->problem->taps[axis], first, output_count).count);
    }
    return max_count;
}

static void set_tile_size(pc_level *level, int64_t max_size) {
    level->tile_size = pc_split_evenly(level->count, pc_max(1, max_size));
}

pyconv_status pc_run_resize(const pc_resize *problem, const pyconv_runtime *runtime) {
    resize_job job; // too large to clear in each call
    job.problem = problem;
    pc_init_tiling(&job.tiling, &problem->out, &problem->x, 1, 2);
    pc_level *levels = job.tiling.levels;
    double scales[2];
    for (int axis = X; axis <= Y; axis++) {
        job.source_strides[axis] = levels[axis].strides[1];
        levels[axis].strides[1] = 0; // the taps locate a tile's source
        scales[axis] = (double)levels[axis].count / pc_get_trailing_size(&problem->x, axis);
    }
    job.is_interleaved = levels[CHANNEL].strides[0] == 1;
    job.packs_source = !job.is_interleaved || levels[CHANNEL].strides[1] != 1;

    // Few channels leave room for long planar rows.
    set_tile_size(&levels[CHANNEL], job.is_interleaved ? MAX_CHANNELS : PC_LANES);
    set_tile_size(&levels[Y], SOURCE_ROWS * scales[Y]);
    const int64_t column_values = find_max_source_count(&job, Y) * levels[CHANNEL].tile_size;
    set_tile_size(&levels[X], BUFFER_VALUES / column_values * fmin(1, scales[X]));

    pc_scratch_layout scratch = {0};
    const size_t column_bytes = column_values * sizeof(real);
    job.source_offset = pc_reserve(&scratch, job.packs_source ? find_max_source_count(&job, X) * column_bytes : 0);
    job.rows_offset = pc_reserve(&scratch, levels[X].tile_size * column_bytes);
    job.transposed_offset = pc_reserve(&scratch, job.is_interleaved ? 0 : levels[X].tile_size * column_bytes);
    return pc_for_each_tile(&job.tiling, resize_tile, &job, pc_tuning.resize_vector_cycles / fmin(1, scales[Y]),
                            &scratch, runtime);
}
