// Batch norm and its gradient. Each is one pass for the sums of each channel, unless the running statistics replace
// them, and one pass that applies coefficients for each channel. With d = x - mean, r = 1 / sqrt(variance + epsilon)
// and averages E over a channel:
//
//   y = d r scale + bias
//   grad_x = (grad_y - E[grad_y] - d r^2 E[grad_y d]) r scale
#include "kernels/channel_affine.h"
#include "ops/normalization/channel_moments.h"
#include "ops/normalization/operators.h"
#include "runtime/parallel_for.h"
#include "runtime/scratch.h"
#include "simd/vector.h"

enum { BLOCK_VALUES = 1 << 14, MIN_ROW_LENGTH = 128 };

enum { CENTERS, SCALES, SHIFTS, ADDEND_SCALES, COEFFICIENT_KINDS };

// The scratch of one call.
typedef struct {
    pc_moments *panels;
    real *coefficients[COEFFICIENT_KINDS];
    int64_t coefficient_count, run_length; // as in pc_channel_affine
} workspace;

// Returns the allocation, or null. Rows that are too short for vectors get a coefficient for each value.
static void *acquire_workspace(workspace *space, const pc_batch_norm *problem) {
    const int64_t image_values = problem->channel_count * problem->pixel_count;
    const bool has_long_rows = problem->pixel_count >= PC_LANES;
    const int64_t images_per_row = pc_min(problem->image_count, pc_ceil_div(MIN_ROW_LENGTH, image_values));
    space->run_length = has_long_rows ? problem->pixel_count : 1;
    space->coefficient_count = has_long_rows ? problem->channel_count : images_per_row * image_values;

    const int64_t capacity = pc_round_up(space->coefficient_count, PC_CACHE_LINE / sizeof(real));
    const int64_t panel_bytes = pc_count_vectors(problem->channel_count) * sizeof(pc_moments);
    real *allocation = pc_acquire_scratch(COEFFICIENT_KINDS * capacity * sizeof(real) + panel_bytes);
    if (!allocation)
        return NULL;
    for (int kind = 0; kind < COEFFICIENT_KINDS; kind++)
        space->coefficients[kind] = allocation + kind * capacity;
    space->panels = (pc_moments *)(allocation + COEFFICIENT_KINDS * capacity);
    return allocation;
}

// From one coefficient for each channel to one for each value of a row, in place.
static void expand_coefficients(real *values, const pc_batch_norm *problem, int64_t row_length) {
    const int64_t pixel_count = problem->pixel_count;
    const int64_t image_values = problem->channel_count * pixel_count;
    if (pixel_count > 1)
        for (int64_t channel = problem->channel_count - 1; channel >= 0; channel--)
            for (int64_t pixel = pixel_count - 1; pixel >= 0; pixel--)
                values[channel * pixel_count + pixel] = values[channel];
    for (int64_t offset = image_values; offset < row_length; offset += image_values)
        memcpy(values + offset, values, image_values * sizeof *values);
}

typedef struct {
    pc_channel_affine affine;
    int64_t value_count;
} affine_job;

static pyconv_status apply_block(const void *argument, int64_t index, pc_worker *worker) {
    (void)worker;
    const affine_job *job = argument;
    pc_apply_channel_affine(&job->affine, index * BLOCK_VALUES, pc_min(job->value_count, (index + 1) * BLOCK_VALUES));
    return PYCONV_OK;
}

static pyconv_status apply_coefficients(const pc_batch_norm *problem, const workspace *space, const real *x,
                                        const real *addend, const pyconv_runtime *runtime) {
    if (space->run_length == 1)
        for (int kind = 0; kind < (addend ? COEFFICIENT_KINDS : ADDEND_SCALES); kind++)
            expand_coefficients(space->coefficients[kind], problem, space->coefficient_count);
    const affine_job job = {
        .affine =
            {
                .x = x,
                .addend = addend,
                .out = problem->out,
                .centers = space->coefficients[CENTERS],
                .scales = space->coefficients[SCALES],
                .shifts = space->coefficients[SHIFTS],
                .addend_scales = space->coefficients[ADDEND_SCALES],
                .coefficient_count = space->coefficient_count,
                .run_length = space->run_length,
            },
        .value_count = problem->image_count * problem->channel_count * problem->pixel_count,
    };
    const double cycles = pc_tuning.statistics_vector_cycles * job.value_count / PC_LANES;
    const pc_schedule schedule = {
        .block_count = pc_ceil_div(job.value_count, BLOCK_VALUES),
        .thread_count = pc_limit_threads(runtime->threads, cycles),
    };
    return pc_parallel_for(runtime, &schedule, apply_block, &job);
}

// With a single pixel, the images are the pixels of one channels-last image.
static pc_channel_batch describe_batch(const pc_batch_norm *problem) {
    const int64_t image_values = problem->channel_count * problem->pixel_count;
    const bool is_planar = problem->pixel_count > 1;
    return (pc_channel_batch){
        .x = problem->x,
        .image_count = is_planar ? problem->image_count : 1,
        .channel_count = problem->channel_count,
        .pixel_count = is_planar ? problem->pixel_count : problem->image_count,
        .batch_stride = image_values,
        .channel_stride = problem->pixel_count,
        .pixel_stride = is_planar ? 1 : image_values,
        .merges_images = true,
        .epsilon = problem->epsilon,
    };
}

static real get_parameter(const void *values, int64_t channel, real fallback) {
    return values ? ((const real *)values)[channel] : fallback;
}

// Coefficients from the running statistics. Inference calls this on small maps, where scalar roots would dominate.
static void load_running_coefficients(const pc_batch_norm *problem, const workspace *space) {
    for (int64_t first = 0; first < problem->channel_count; first += PC_LANES) {
        const int lanes = pc_min(PC_LANES, problem->channel_count - first);
        const vec variance = vload_partial((const real *)problem->running_variance + first, lanes);
        const vec scale = problem->scale ? vload_partial((const real *)problem->scale + first, lanes) : vsplat(1);
        const vec bias = problem->bias ? vload_partial((const real *)problem->bias + first, lanes) : vsplat(0);
        vstore(space->coefficients[CENTERS] + first, vload_partial((const real *)problem->running_mean + first, lanes));
        vstore(space->coefficients[SCALES] + first, scale / vsqrt(variance + (real)problem->epsilon));
        vstore(space->coefficients[SHIFTS] + first, bias);
    }
}

static void update_average(void *averages, int64_t channel, double value, double momentum) {
    if (!averages)
        return;
    real *average = (real *)averages + channel;
    *average = momentum * value + (1 - momentum) * *average;
}

static void store_batch_statistics(const pc_batch_norm *problem, const workspace *space) {
    const double count = space->panels->count;
    const double reciprocal = 1 / count;
    const double unbiased_reciprocal = 1 / (count - 1);
    for (uint64_t channel = 0; channel < (uint64_t)problem->channel_count; channel++) {
        const pc_moments *panel = &space->panels[channel / PC_LANES];
        const double mean = panel->means[channel % PC_LANES];
        const double squares = panel->squared_deviations[channel % PC_LANES];
        const double padded_variance = squares * reciprocal + problem->epsilon;
        // As in PyTorch, a constant channel gives the bias even if epsilon is 0.
        const double inverse_deviation = padded_variance ? 1 / sqrt(padded_variance) : 0;
        const pc_normalization normalization =
            pc_make_normalization(mean, inverse_deviation * get_parameter(problem->scale, channel, 1),
                                  get_parameter(problem->bias, channel, 0));
        space->coefficients[CENTERS][channel] = normalization.center;
        space->coefficients[SCALES][channel] = normalization.scale;
        space->coefficients[SHIFTS][channel] = normalization.shift;
        ((real *)problem->mean)[channel] = mean;
        ((real *)problem->inverse_deviation)[channel] = inverse_deviation;
        update_average(problem->running_mean, channel, mean, problem->momentum);
        update_average(problem->running_variance, channel, squares * unbiased_reciprocal, problem->momentum);
    }
}

pyconv_status pc_run_batch_norm(const pc_batch_norm *problem, const pyconv_runtime *runtime) {
    workspace space;
    PC_SCOPED void *allocation = acquire_workspace(&space, problem);
    if (!allocation)
        return PYCONV_NO_MEMORY;
    if (problem->is_training) {
        const pc_channel_batch batch = describe_batch(problem);
        PC_TRY(pc_compute_channel_moments(&batch, space.panels, runtime));
        store_batch_statistics(problem, &space);
    } else {
        load_running_coefficients(problem, &space);
    }
    return apply_coefficients(problem, &space, problem->x, NULL, runtime);
}

static double get_inverse_deviation(const pc_batch_norm *problem, int64_t channel) {
    if (problem->is_training)
        return ((const real *)problem->inverse_deviation)[channel];
    return 1 / sqrt(((const real *)problem->running_variance)[channel] + problem->epsilon);
}

// Running statistics are constants, so with them only `grad_y` is scaled, and it takes the role of `x`.
static void store_parameter_gradients(const pc_batch_norm_gradient *gradient, const workspace *space) {
    const pc_batch_norm *problem = &gradient->norm;
    const double reciprocal = 1.0 / (problem->image_count * problem->pixel_count);
    for (uint64_t channel = 0; channel < (uint64_t)problem->channel_count; channel++) {
        const pc_moments *panel = &space->panels[channel / PC_LANES];
        const double inverse_deviation = get_inverse_deviation(problem, channel);
        const double grad_bias = panel->factor_sums[channel % PC_LANES];
        const double grad_scale = panel->product_sums[channel % PC_LANES] * inverse_deviation;
        const double factor = inverse_deviation * get_parameter(problem->scale, channel, 1);
        if (gradient->grad_scale)
            ((real *)gradient->grad_scale)[channel] = grad_scale;
        if (gradient->grad_bias)
            ((real *)gradient->grad_bias)[channel] = grad_bias;
        const bool is_training = problem->is_training;
        space->coefficients[CENTERS][channel] = is_training ? ((const real *)problem->mean)[channel] : 0;
        space->coefficients[SCALES][channel] =
            is_training ? -grad_scale * reciprocal * inverse_deviation * factor : factor;
        space->coefficients[SHIFTS][channel] = is_training ? -grad_bias * reciprocal * factor : 0;
        space->coefficients[ADDEND_SCALES][channel] = factor;
    }
}

pyconv_status pc_run_batch_norm_gradient(const pc_batch_norm_gradient *gradient, const pyconv_runtime *runtime) {
    const pc_batch_norm *problem = &gradient->norm;
    workspace space;
    PC_SCOPED void *allocation = acquire_workspace(&space, problem);
    if (!allocation)
        return PYCONV_NO_MEMORY;
    pc_channel_batch batch = describe_batch(problem);
    batch.factors = gradient->grad_y;
    batch.centers = problem->is_training ? problem->mean : problem->running_mean;
    if (problem->is_training || gradient->grad_scale || gradient->grad_bias)
        PC_TRY(pc_compute_channel_moments(&batch, space.panels, runtime));
    else
        memset(space.panels, 0, pc_count_vectors(problem->channel_count) * sizeof *space.panels);
    store_parameter_gradients(gradient, &space);
    if (!problem->out)
        return PYCONV_OK;
    return problem->is_training ? apply_coefficients(problem, &space, problem->x, gradient->grad_y, runtime)
                                : apply_coefficients(problem, &space, gradient->grad_y, NULL, runtime);
}
