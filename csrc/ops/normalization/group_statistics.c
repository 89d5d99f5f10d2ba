// The statistics of group and instance norm: the moments of each image's channels, merged over each group.
#include "ops/normalization/channel_moments.h"
#include "ops/normalization/operators.h"
#include "runtime/scratch.h"

static ptrdiff_t get_stride(const pc_array *array, int axis) {
    return pc_get_trailing_stride(array, array->rank - 1 - axis, sizeof(real));
}

// `panels` has the moments of the image's channels.
static void write_coefficients(const pc_group_statistics *problem, int64_t image, const pc_moments *panels) {
    const uint64_t channel_count = problem->x.shape[1];
    const uint64_t group_size = channel_count / problem->group_count;
    const double reciprocal = 1.0 / group_size;
    const real *scales = problem->scale.data;
    const real *biases = problem->bias.data;
    real *out = (real *)problem->out.data + image * get_stride(&problem->out, 1);
    const ptrdiff_t scale_stride = get_stride(&problem->scale, 0);
    const ptrdiff_t bias_stride = get_stride(&problem->bias, 0);
    const ptrdiff_t coefficient_stride = get_stride(&problem->out, 0);
    const ptrdiff_t out_stride = get_stride(&problem->out, 2);
    for (uint64_t first = 0; first < channel_count; first += group_size) {
        double mean = 0;
        for (uint64_t c = first; c < first + group_size; c++)
            mean += panels[c / PC_LANES].means[c % PC_LANES];
        mean *= reciprocal;
        double variance = 0;
        for (uint64_t c = first; c < first + group_size; c++) {
            const pc_moments *panel = &panels[c / PC_LANES];
            const double difference = panel->means[c % PC_LANES] - mean;
            variance += panel->squared_deviations[c % PC_LANES] / panel->count + difference * difference;
        }
        const double factor = 1 / sqrt(variance * reciprocal + problem->epsilon);
        for (int64_t c = first; c < (int64_t)(first + group_size); c++) {
            const pc_normalization normalization =
                pc_make_normalization(mean, factor * scales[c * scale_stride], biases[c * bias_stride]);
            out[c * out_stride] = normalization.center;
            out[c * out_stride + coefficient_stride] = normalization.scale;
            out[c * out_stride + 2 * coefficient_stride] = normalization.shift;
        }
    }
}

pyconv_status pc_run_group_statistics(const pc_group_statistics *problem, const pyconv_runtime *runtime) {
    const pc_array *x = &problem->x;
    const pc_channel_batch batch = {
        .x = x->data,
        .image_count = x->shape[0],
        .channel_count = x->shape[1],
        .pixel_count = x->shape[2],
        .batch_stride = get_stride(x, 0),
        .channel_stride = get_stride(x, 1),
        .pixel_stride = get_stride(x, 2),
        .epsilon = problem->epsilon,
    };
    const int64_t panel_count = pc_count_vectors(batch.channel_count);
    PC_SCOPED void *panels = pc_acquire_scratch(pc_saturating_mul(batch.image_count * panel_count, sizeof(pc_moments)));
    if (!panels)
        return PYCONV_NO_MEMORY;
    PC_TRY(pc_compute_channel_moments(&batch, panels, runtime));
    for (int64_t image = 0; image < batch.image_count; image++)
        write_coefficients(problem, image, (const pc_moments *)panels + image * panel_count);
    return PYCONV_OK;
}
