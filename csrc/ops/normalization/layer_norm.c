// Layer norm. Each row is normalized right after its moments are computed, while it is in cache.
#include "kernels/moments.h"
#include "ops/common/row_mapping.h"
#include "ops/normalization/operators.h"
#include "simd/vector.h"

enum { MAX_TILE_VALUES = 1 << 16 };
enum { X, SCALE, BIAS, INPUT_COUNT };

PC_INLINE vec normalize_vector(const real *const *inputs, int64_t offset, int lanes, pc_normalization normalization) {
    const vec centered = vload_partial(inputs[X] + offset, lanes) - normalization.center;
    const vec normalized = vfma(centered, vsplat(normalization.scale), vsplat(normalization.shift));
    return vfma(normalized, vload_partial(inputs[SCALE] + offset, lanes), vload_partial(inputs[BIAS] + offset, lanes));
}

// The last vector overlaps the one before, and is computed first, since `dst` may be an input.
PC_INLINE void normalize_row(real *dst, const real *const *inputs, int64_t length, pc_normalization normalization) {
    if (length < PC_LANES) {
        vstore_partial(dst, normalize_vector(inputs, 0, length, normalization), length);
        return;
    }
    const int64_t last = length - PC_LANES;
    const vec last_vector = normalize_vector(inputs, last, PC_LANES, normalization);
    for (int64_t i = 0; i < last; i += PC_LANES)
        vstore(dst + i, normalize_vector(inputs, i, PC_LANES, normalization));
    vstore(dst + last, last_vector);
}

static void normalize_rows(const void *context, const pc_rows *operands) {
    const double epsilon = *(const double *)context;
    const pc_rows rows = *operands;
    const double reciprocal = 1.0 / rows.length;
    for (int64_t first = 0; first < rows.row_count; first += PC_LANES) {
        const pc_lines lines = {
            .data = rows.inputs[X] + first * rows.input_strides[X],
            .line_stride = rows.input_strides[X],
            .value_stride = 1,
            .line_count = pc_min(PC_LANES, rows.row_count - first),
            .length = rows.length,
        };
        pc_moments moments;
        moments.count = 0;
        pc_accumulate_moments(&moments, &lines, epsilon);
        real centers[PC_LANES], scales[PC_LANES], shifts[PC_LANES]; // separate, so that the loop is vectorized
        for (int line = 0; line < PC_LANES; line++) {
            const double factor = 1 / sqrt(moments.squared_deviations[line] * reciprocal + epsilon);
            const pc_normalization normalization = pc_make_normalization(moments.means[line], factor, 0);
            centers[line] = normalization.center;
            scales[line] = normalization.scale;
            shifts[line] = normalization.shift;
        }
        for (int line = 0; line < lines.line_count; line++) {
            const real *inputs[INPUT_COUNT];
            PC_UNROLLED (i, INPUT_COUNT)
                inputs[i] = rows.inputs[i] + (first + line) * rows.input_strides[i];
            const pc_normalization normalization = {
                .center = centers[line], .scale = scales[line], .shift = shifts[line]};
            normalize_row(rows.dst + (first + line) * rows.dst_stride, inputs, rows.length, normalization);
        }
    }
}

pyconv_status pc_run_layer_norm(const pc_layer_norm *problem, const pyconv_runtime *runtime) {
    const pc_array inputs[] = {[X] = problem->x, [SCALE] = problem->scale, [BIAS] = problem->bias};
    const int64_t group_values = PC_LANES * pc_get_trailing_size(&problem->x, 0);
    const pc_row_mapping mapping = {
        .kernel = normalize_rows,
        .context = &problem->epsilon,
        .tile_values = pc_min(MAX_TILE_VALUES, pc_round_up(PC_L1_VALUES / 2, group_values)),
        .vector_cycles = pc_tuning.layer_norm_vector_cycles,
        .activation = &problem->activation,
    };
    return pc_map_rows(&mapping, &problem->out, inputs, INPUT_COUNT, runtime);
}
