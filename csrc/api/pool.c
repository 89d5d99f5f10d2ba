// The public pooling functions.
#include <stdlib.h>

#include "api/dispatch.h"
#include "api/validation.h"
#include "ops/filter/pooling.h"
#include "runtime/plan_cache.h"
#include "tensor/pool_window.h"

// An argmax index shares a lane with its value, with two bits to spare.
enum { MAX_FLOAT32_PLANE = (1 << 29) - 1 };

struct pyconv_pool_plan {
    const pc_isa *isa;
    pyconv_pool_options options;
    pc_plan_cache forward_plans, gradient_plans;
};

static pyconv_status validate_options(const pyconv_pool_options *options) {
    PC_REQUIRE(options && (unsigned)options->reduction <= PYCONV_NORM);
    PC_REQUIRE(options->reduction != PYCONV_NORM || options->power > 0);
    for (const pyconv_window *window = options->windows; !options->adaptive && window < options->windows + 3; window++)
        PC_REQUIRE(pc_is_valid_window(window) && window->before >= 0 && window->after >= 0);
    return PYCONV_OK;
}

static pyconv_status describe_problem(pc_pool *pool, const pyconv_pool_options *options, const pyconv_tensor *x,
                                      const pyconv_tensor *y, const pyconv_tensor *indices) {
    PC_REQUIRE(pc_is_valid_input(x, NULL, 0) && pc_is_valid_input(y, x->shape, 2));
    PC_REQUIRE(!indices ||
               (options->reduction == PYCONV_MAX && pc_is_valid_output(indices, y->shape, PC_RANK, PYCONV_INT64)));
    for (int axis = PC_D; axis < PC_RANK && !options->adaptive; axis++) {
        const pc_pool_axis pool_axis = pc_make_pool_axis(options, x, y, axis);
        // Between the first window and the last, one can be empty only if its dilation steps over the whole input.
        const int64_t step = pool_axis.window.dilation > pool_axis.inputs ? 1 : pc_max(1, pool_axis.outputs - 1);
        for (int64_t i = 0; i < pool_axis.outputs; i += step)
            PC_REQUIRE(pc_get_pool_window(&pool_axis, i).count > 0);
    }
    *pool =
        (pc_pool){.options = options, .x = pc_normalize_strides(x), .y = pc_normalize_strides(y), .indices = indices};
    return PYCONV_OK;
}

// Evenly spaced planes are the channels of one image. Argmax fills its lanes with those, however few each image has.
static void merge_planes(pyconv_tensor *const *tensors, int count) {
    for (int i = 0; i < count; i++) {
        const pyconv_tensor *tensor = tensors[i];
        if (tensor->shape[PC_C] > 1 && tensor->strides[PC_N] != tensor->shape[PC_C] * tensor->strides[PC_C])
            return;
    }
    for (int i = 0; i < count; i++) {
        pyconv_tensor *tensor = tensors[i];
        if (tensor->shape[PC_C] == 1)
            tensor->strides[PC_C] = tensor->strides[PC_N];
        tensor->shape[PC_C] *= tensor->shape[PC_N];
        tensor->shape[PC_N] = 1;
        *tensor = pc_normalize_strides(tensor);
    }
}

static pyconv_status run_operator(const pc_operator *op, pc_plan_cache *plans, const pc_pool *pool,
                                  const pyconv_runtime *runtime) {
    if (!pool->x.shape[PC_N])
        return PYCONV_OK;
    pc_pool merged = *pool;
    pyconv_tensor indices;
    if (pool->indices) {
        indices = *pool->indices;
        merged.indices = &indices;
        merge_planes((pyconv_tensor *[]){&merged.x, &merged.y, &indices}, 3);
    }
    const pc_call call = {
        .op = op, .problem = &merged, .operands = {&merged.x, &merged.y}, .flags = pool->indices != NULL};
    return pc_run_call(plans, &call, runtime);
}

static pyconv_status run_forward(const pc_isa *isa, const pyconv_pool_options *options, pc_plan_cache *plans,
                                 const pyconv_tensor *x, const pyconv_tensor *y, const pyconv_tensor *indices,
                                 const pyconv_runtime *runtime) {
    pc_pool pool;
    PC_TRY(describe_problem(&pool, options, x, y, indices));
    // A maximum keeps its storage type. Other results need a type with arithmetic, which is one that has the gradient.
    PC_REQUIRE(!y->swapped);
    PC_REQUIRE(options->reduction == PYCONV_MAX ? y->type == x->type : pc_has_operator(isa, y->type, PC_POOL_GRAD));
    pc_filter filter;
    if (pool.x.shape[PC_N] && pc_pools_as_filter(&pool, &filter))
        return pc_run_filter(&filter, isa->filter_kernels, runtime);
    pyconv_type accumulator = pc_dtypes[y->type].accumulator;
    if (accumulator == PYCONV_FLOAT32 && indices && pc_count_plane_pixels(x->shape) > MAX_FLOAT32_PLANE)
        accumulator = PYCONV_FLOAT64;
    return run_operator(pc_get_operator(isa, accumulator, PC_POOL), plans, &pool, runtime);
}

static pyconv_status run_gradient(const pc_isa *isa, const pyconv_pool_options *options, pc_plan_cache *plans,
                                  const pyconv_tensor *grad_y, const pyconv_tensor *indices,
                                  const pyconv_tensor *grad_x, const pyconv_runtime *runtime) {
    pc_pool pool;
    PC_TRY(describe_problem(&pool, options, grad_x, grad_y, indices));
    const pc_operator_id id = options->reduction == PYCONV_MAX ? PC_MAX_POOL_GRAD : PC_POOL_GRAD;
    PC_REQUIRE(!grad_x->swapped && pc_has_operator(isa, grad_x->type, id) && options->reduction != PYCONV_NORM);
    // A maximum's gradient is added up in grad_x itself.
    PC_REQUIRE(id != PC_MAX_POOL_GRAD || (indices && pc_is_aligned(&pool.x, pc_get_item_size(grad_x->type))));
    pc_filter filter;
    if (pool.x.shape[PC_N] && pc_has_filter_gradient(&pool, &filter))
        return pc_run_filter(&filter, isa->filter_kernels, runtime);
    return run_operator(pc_get_operator(isa, grad_x->type, id), plans, &pool, runtime);
}

pyconv_status pyconv_pool(const pyconv_pool_options *options, const pyconv_tensor *x, const pyconv_tensor *y,
                          const pyconv_tensor *indices, const pyconv_runtime *runtime) {
    PC_TRY(validate_options(options));
    return run_forward(pc_get_current_isa(), options, NULL, x, y, indices, runtime);
}

pyconv_status pyconv_pool_grad(const pyconv_pool_options *options, const pyconv_tensor *grad_y,
                               const pyconv_tensor *indices, const pyconv_tensor *grad_x,
                               const pyconv_runtime *runtime) {
    PC_TRY(validate_options(options));
    return run_gradient(pc_get_current_isa(), options, NULL, grad_y, indices, grad_x, runtime);
}

pyconv_status pyconv_pool_create(const pyconv_pool_options *options, pyconv_pool_plan **plan) {
    PC_TRY(validate_options(options));
    PC_REQUIRE(plan);
    *plan = calloc(1, sizeof **plan);
    if (!*plan)
        return PYCONV_NO_MEMORY;
    (*plan)->isa = pc_get_current_isa();
    (*plan)->options = *options;
    return PYCONV_OK;
}

void pyconv_pool_destroy(pyconv_pool_plan *plan) {
    if (!plan)
        return;
    pc_clear_plan_cache(&plan->forward_plans);
    pc_clear_plan_cache(&plan->gradient_plans);
    free(plan);
}

pyconv_status pyconv_pool_run(const pyconv_pool_plan *plan, const pyconv_tensor *x, const pyconv_tensor *y,
                              const pyconv_tensor *indices, const pyconv_runtime *runtime) {
    PC_REQUIRE(plan);
    return run_forward(plan->isa, &plan->options, (pc_plan_cache *)&plan->forward_plans, x, y, indices, runtime);
}

pyconv_status pyconv_pool_run_grad(const pyconv_pool_plan *plan, const pyconv_tensor *grad_y,
                                   const pyconv_tensor *indices, const pyconv_tensor *grad_x,
                                   const pyconv_runtime *runtime) {
    PC_REQUIRE(plan);
    return run_gradient(plan->isa, &plan->options, (pc_plan_cache *)&plan->gradient_plans, grad_y, indices, grad_x,
                        runtime);
}
