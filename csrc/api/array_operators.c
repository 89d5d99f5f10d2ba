#include "api/array_operators.h"

#include "api/dispatch.h"
#include "api/validation.h"

static bool is_empty(const pc_array *array) {
    for (int axis = 0; axis < array->rank; axis++)
        if (!array->shape[axis])
            return true;
    return false;
}

static bool is_valid_output(const pc_array *out, int min_rank) {
    return (out->type == PYCONV_FLOAT32 || out->type == PYCONV_FLOAT64) && out->rank >= min_rank &&
           out->rank <= PC_MAX_AXES;
}

static bool broadcasts_to(const pc_array *input, const pc_array *out) {
    for (int index = 0; index < input->rank; index++) {
        const int64_t size = pc_get_trailing_size(input, index);
        if (size != 1 && size != pc_get_trailing_size(out, index))
            return false;
    }
    return input->type == out->type && input->rank <= out->rank;
}

// Whether `input` has the type of `out`, that rank, and the first `size_count` of those sizes.
static bool has_shape(const pc_array *input, const pc_array *out, int rank, const ptrdiff_t *sizes, int size_count) {
    return input->type == out->type && input->rank == rank && !memcmp(input->shape, sizes, size_count * sizeof *sizes);
}

// A tile has no channel axis for `slopes` to follow.
static bool is_supported_activation(const pc_activation *activation) {
    return (unsigned)activation->kind <= PYCONV_ELU && !activation->slopes;
}

static const pc_dispatch_table *get_table(const pc_array *out) { return pc_get_current_isa()->tables[out->type]; }

pyconv_status pc_compute_elementwise(const pc_elementwise *problem, const pyconv_runtime *runtime) {
    const pc_array *out = &problem->out;
    PC_REQUIRE(is_valid_output(out, 0) && is_supported_activation(&problem->activation));
    PC_REQUIRE((unsigned)problem->formula < PC_FORMULA_COUNT);
    for (int i = 0; i < pc_count_formula_inputs(problem->formula); i++)
        PC_REQUIRE(broadcasts_to(&problem->inputs[i], out));
    return is_empty(out) ? PYCONV_OK : get_table(out)->run_elementwise(problem, runtime);
}

pyconv_status pc_compute_layer_norm(const pc_layer_norm *problem, const pyconv_runtime *runtime) {
    const pc_array *out = &problem->out;
    PC_REQUIRE(is_valid_output(out, 1) && is_supported_activation(&problem->activation));
    PC_REQUIRE(has_shape(&problem->x, out, out->rank, out->shape, out->rank));
    PC_REQUIRE(broadcasts_to(&problem->scale, out) && broadcasts_to(&problem->bias, out));
    return is_empty(out) ? PYCONV_OK : get_table(out)->run_layer_norm(problem, runtime);
}

pyconv_status pc_compute_group_statistics(const pc_group_statistics *problem, const pyconv_runtime *runtime) {
    const pc_array *out = &problem->out;
    PC_REQUIRE(is_valid_output(out, 3) && out->rank == 3 && out->shape[0] == 3);
    PC_REQUIRE(has_shape(&problem->x, out, 3, out->shape + 1, 2));
    PC_REQUIRE(has_shape(&problem->scale, out, 1, out->shape + 2, 1));
    PC_REQUIRE(has_shape(&problem->bias, out, 1, out->shape + 2, 1));
    if (is_empty(out))
        return PYCONV_OK;
    PC_REQUIRE(!is_empty(&problem->x) && problem->group_count > 0 && out->shape[2] % problem->group_count == 0);
    return get_table(out)->run_group_statistics(problem, runtime);
}

// Empty batches have no statistics.
static bool is_valid_batch_norm(const pc_batch_norm *problem) {
    const bool has_statistics = problem->is_training ? problem->mean && problem->inverse_deviation
                                                     : problem->running_mean && problem->running_variance;
    return (problem->type == PYCONV_FLOAT32 || problem->type == PYCONV_FLOAT64) && has_statistics && problem->x &&
           problem->image_count > 0 && problem->channel_count > 0 && problem->pixel_count > 0;
}

pyconv_status pc_compute_batch_norm(const pc_batch_norm *problem, const pyconv_runtime *runtime) {
    PC_REQUIRE(is_valid_batch_norm(problem) && problem->out);
    return pc_get_current_isa()->tables[problem->type]->run_batch_norm(problem, runtime);
}

pyconv_status pc_compute_batch_norm_gradient(const pc_batch_norm_gradient *gradient, const pyconv_runtime *runtime) {
    PC_REQUIRE(is_valid_batch_norm(&gradient->norm) && gradient->grad_y);
    return pc_get_current_isa()->tables[gradient->norm.type]->run_batch_norm_gradient(gradient, runtime);
}

pyconv_status pc_compute_softmax(const pc_softmax *problem, const pyconv_runtime *runtime) {
    const pc_array *out = &problem->out;
    PC_REQUIRE(is_valid_output(out, 1) && has_shape(&problem->x, out, out->rank, out->shape, out->rank));
    return is_empty(out) ? PYCONV_OK : get_table(out)->run_softmax(problem, runtime);
}

pyconv_status pc_compute_resize(const pc_resize *problem, const pyconv_runtime *runtime) {
    const pc_array *out = &problem->out;
    PC_REQUIRE(is_valid_output(out, 2) && has_shape(&problem->x, out, out->rank, out->shape, out->rank - 2));
    if (is_empty(out))
        return PYCONV_OK;
    for (int axis = 0; axis < 2; axis++) {
        const pc_resize_taps *taps = &problem->taps[axis];
        const uint64_t input_size = pc_get_trailing_size(&problem->x, axis);
        PC_REQUIRE(taps->weights ? taps->tap_count >= 1 : taps->tap_count == 1);
        for (int64_t i = 0; i < pc_get_trailing_size(out, axis) * taps->tap_count; i++)
            PC_REQUIRE((uint64_t)taps->indices[i] < input_size);
    }
    return get_table(out)->run_resize(problem, runtime);
}
