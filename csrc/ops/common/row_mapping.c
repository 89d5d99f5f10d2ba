#include "ops/common/row_mapping.h"

#include "kernels/activation.h"

// How an array stores each tile.
typedef enum {
    CONTIGUOUS,
    STRIDED_ROWS, // contiguous rows, with the stride of level 1 between any two
    SCATTERED,
} tile_layout;

// What a buffer holds. A broadcast input repeats its tile, and is then packed only once.
typedef struct {
    const real *source;
    int64_t shape[PC_RANK];
} buffer_key;

typedef struct {
    const pc_row_mapping *mapping;
    pc_tiling tiling;
    bool is_buffered[PC_MAX_TILED_ARRAYS];
    bool is_contiguous[PC_MAX_TILED_ARRAYS]; // in the array, or else in its buffer
    bool joins_rows;                         // the kernel gets a tile as one row
    size_t keys_offset, buffer_offsets[PC_MAX_TILED_ARRAYS];
} mapping_job;

static tile_layout classify_layout(const pc_tiling *tiling, int array) {
    const pc_level *levels = tiling->levels;
    if (levels[0].strides[array] != 1)
        return SCATTERED;
    tile_layout layout = CONTIGUOUS;
    for (int i = 1; i < PC_RANK && levels[i].tile_size > 1; i++) {
        const pc_level *inner = &levels[i - 1];
        if (inner->tile_size < inner->count || levels[i].strides[array] != inner->strides[array] * inner->count)
            layout = i == 1 ? STRIDED_ROWS : SCATTERED;
    }
    return layout;
}

static void choose_buffers(mapping_job *job) {
    const pc_row_mapping *mapping = job->mapping;
    const pc_tiling *tiling = &job->tiling;
    const bool has_activation = mapping->activation->kind != PYCONV_IDENTITY;
    const bool allows_rows = mapping->kernel && (!mapping->is_elementwise || tiling->levels[0].tile_size >= PC_LANES);
    tile_layout layouts[PC_MAX_TILED_ARRAYS];
    // One long row is faster than many short ones, and worth a buffer for each input that repeats a single row.
    job->joins_rows = mapping->is_elementwise;
    for (int array = 0; array < tiling->array_count; array++) {
        layouts[array] = classify_layout(tiling, array);
        if (layouts[array] == STRIDED_ROWS && (!allows_rows || (array == 0 && has_activation)))
            layouts[array] = SCATTERED;
        if (layouts[array] == STRIDED_ROWS && tiling->levels[1].strides[array])
            job->joins_rows = false;
    }
    for (int array = 0; array < tiling->array_count; array++) {
        job->is_buffered[array] = layouts[array] == SCATTERED || (layouts[array] == STRIDED_ROWS && job->joins_rows);
        job->is_contiguous[array] = job->is_buffered[array] || layouts[array] == CONTIGUOUS;
    }
}

static void pack_input(const mapping_job *job, const pc_tile *tile, int array, real *buffer, buffer_key *key) {
    if (key->source == tile->data[array] && !memcmp(key->shape, tile->shape, sizeof key->shape))
        return;
    key->source = tile->data[array];
    memcpy(key->shape, tile->shape, sizeof key->shape);
    const pc_view dst = pc_make_buffer_view(buffer, tile, 1, tile->shape[0]);
    const pc_view src = pc_make_tile_view(&job->tiling, tile, array);
    pc_copy(&dst, &src, tile->shape);
}

static void map_tile(const void *argument, const pc_tile *tile, pc_worker *worker) {
    const mapping_job *job = argument;
    const pc_row_mapping *mapping = job->mapping;
    const pc_tiling *tiling = &job->tiling;
    buffer_key *keys = (buffer_key *)(worker->scratch + job->keys_offset);
    if (pc_is_first_block(worker))
        for (int array = 0; array < tiling->array_count; array++)
            keys[array].source = NULL;

    pc_rows rows = {.row_count = pc_count_tile_rows(tile), .length = tile->shape[0]};
    for (int array = 0; array < tiling->array_count; array++) {
        real *data =
            job->is_buffered[array] ? (real *)(worker->scratch + job->buffer_offsets[array]) : tile->data[array];
        const ptrdiff_t stride = job->is_contiguous[array] ? rows.length : tiling->levels[1].strides[array];
        if (array == 0) {
            rows.dst = data;
            rows.dst_stride = stride;
            continue;
        }
        if (job->is_buffered[array])
            pack_input(job, tile, array, data, &keys[array]);
        rows.inputs[array - 1] = data;
        rows.input_strides[array - 1] = stride;
    }
    const int64_t value_count = rows.row_count * rows.length;
    if (job->joins_rows) {
        rows.row_count = 1;
        rows.length = value_count;
    }

    if (mapping->kernel)
        mapping->kernel(mapping->context, &rows);
    if (mapping->activation->kind != PYCONV_IDENTITY)
        pc_activate(rows.dst, mapping->kernel ? rows.dst : rows.inputs[0], value_count, mapping->activation);
    if (job->is_buffered[0]) {
        const pc_view dst = pc_make_tile_view(tiling, tile, 0);
        const pc_view src = pc_make_buffer_view(rows.dst, tile, 1, tile->shape[0]);
        pc_copy(&dst, &src, tile->shape);
    }
}

pyconv_status pc_map_rows(const pc_row_mapping *mapping, const pc_array *out, const pc_array *inputs, int input_count,
                          const pyconv_runtime *runtime) {
    const bool has_activation = mapping->activation->kind != PYCONV_IDENTITY;
    PC_ASSERT(mapping->kernel || has_activation);
    mapping_job job; // too large to clear in each call
    job.mapping = mapping;
    pc_init_tiling(&job.tiling, out, inputs, input_count, !mapping->is_elementwise);
    pc_fit_tiles(&job.tiling, mapping->tile_values);
    choose_buffers(&job);

    pc_scratch_layout scratch = {0};
    job.keys_offset = pc_reserve(&scratch, PC_MAX_TILED_ARRAYS * sizeof(buffer_key));
    for (int array = 0; array <= input_count; array++)
        if (job.is_buffered[array])
            job.buffer_offsets[array] = pc_reserve(&scratch, pc_count_tile_values(&job.tiling) * sizeof(real));
    const double vector_cycles = mapping->vector_cycles + has_activation * pc_tuning.arithmetic_vector_cycles;
    return pc_for_each_tile(&job.tiling, map_tile, &job, vector_cycles, &scratch, runtime);
}
