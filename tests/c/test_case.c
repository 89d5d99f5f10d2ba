#include "test_case.h"

#include <math.h>
#include <string.h>

const char *const kind_names[KIND_COUNT] = {
    [PYCONV_AUTO] = "auto",
    [PYCONV_DIRECT] = "direct",
    [PYCONV_IM2COL] = "im2col",
    [PYCONV_POINTWISE] = "pointwise",
    [PYCONV_DEPTHWISE] = "depthwise",
    [PYCONV_WINOGRAD] = "winograd",
    [PYCONV_FFT] = "fft",
    [GRAD_INPUT] = "grad_input",
    [GRAD_WEIGHT] = "grad_weight",
    [POOL] = "pool",
    [POOL_GRAD] = "pool_grad",
    [FILTER] = "filter",
};

// ---- Generation. The order of the random draws defines what each seed means.

typedef struct {
    int64_t x_shape[RANK], weight_shape[RANK], y_shape[RANK];
    int64_t groups;
    pyconv_window windows[3];
} test_geometry;

enum {
    LONG_ROW_SIZE = 128,
    LONG_WINDOW_COST = 500000,
    MAX_DENSE_TAP_COUNT = 512, // a dense filter adds its taps in one chain, so Python runs larger ones as convolutions
};

static const pyconv_window unit_window = {.kernel = 1, .stride = 1, .dilation = 1};

static pyconv_window generate_window(const test_case *test) {
    const int kind = test->kind;
    pyconv_window window = unit_window;
    window.kernel = RANDOM_CHOICE(1, 2, 3, 3, 3, 3, 4, 5, 7, 11, 0);
    if (!window.kernel)
        window.kernel = random_size(70);
    if (kind == PYCONV_POINTWISE)
        window.kernel = 1;
    if ((test->favors_filter_path || kind == FILTER) && random_one_in(3))
        window.kernel = random_int(8, 40);
    if (kind == FILTER && test->formula.kind == PC_FILTER_LAPLACIAN)
        window.kernel = RANDOM_CHOICE(1, 3, 3, 3);
    window.stride = RANDOM_CHOICE(1, 1, 1, 1, 1, 2, 2, 3, 4);
    if (kind != FILTER)
        window.dilation = RANDOM_CHOICE(1, 1, 1, 1, 1, 1, 2, 3);
    else if (random_one_in(16))
        window.stride = random_size(50);
    if (test->favors_filter_path && !random_one_in(4))
        window.stride = window.dilation = 1;
    window.before = random_one_in(3) ? 0 : window.kernel / 2 * window.dilation;
    window.after = window.before;
    if (random_one_in(4)) {
        const int64_t min_padding = is_pooling(kind) ? 0 : -2;
        window.before = random_int(min_padding, window.kernel + 2);
        window.after = random_int(min_padding, window.kernel + 2);
    }
    return window;
}

static bool has_padding_only_window(const pyconv_window *window, int64_t input_size, int64_t output_size) {
    for (int64_t output = 0; output < output_size; output++) {
        int64_t position = output * window->stride - window->before;
        int64_t tap = 0;
        while (position < 0) {
            position += window->dilation;
            tap++;
        }
        if (tap >= window->kernel || position >= input_size)
            return true;
    }
    return false;
}

// Returns false if the geometry is invalid, or if its cost is above `max_cost` or below about a tenth of it.
// A small `max_cost` has no lower limit.
static bool generate_geometry(test_geometry *geometry, const test_case *test, double max_cost) {
    const int kind = test->kind;
    const bool is_adaptive = is_pooling(kind) && test->pool.adaptive;
    const bool is_per_channel = is_pooling(kind) || kind == FILTER;
    int64_t groups = random_one_in(3) ? random_size(40) : 1;
    int64_t group_in_channels = random_size(400);
    int64_t group_out_channels = random_size(400);
    if (is_per_channel || kind == PYCONV_DEPTHWISE || random_one_in(6)) {
        groups = random_size(200);
        group_in_channels = 1;
        group_out_channels = is_per_channel ? 1 : RANDOM_CHOICE(1, 1, 1, 2, 3);
    }
    const int64_t batch_size = random_one_in(60) ? 0 : random_size(6);
    *geometry = (test_geometry){
        .x_shape = {[N] = batch_size, [C] = groups * group_in_channels},
        .weight_shape = {[N] = groups * group_out_channels, [C] = group_in_channels},
        .y_shape = {[N] = batch_size, [C] = groups * group_out_channels},
        .groups = groups,
    };

    const int rank = RANDOM_CHOICE(1, 2, 2, 2, 2, 3);
    const int64_t max_input_size = rank == 1 ? 20000 : rank == 2 ? 400 : 50;
    const bool is_isotropic = random_one_in(2);
    const pyconv_window shared_window = generate_window(test);
    for (int axis = D; axis < RANK; axis++) {
        const bool is_used = axis >= RANK - rank;
        const pyconv_window window = !is_used ? unit_window : is_isotropic ? shared_window : generate_window(test);
        const int64_t extra_size = test->favors_filter_path && axis == W ? LONG_ROW_SIZE : 0;
        const int64_t input_size = is_used ? extra_size + random_size(max_input_size) : 1;
        const int64_t window_extent = (window.kernel - 1) * window.dilation + 1;
        const int64_t max_start = input_size + window.before + window.after - window_extent;
        if (max_start < 0)
            return false;
        const int64_t ceil_mode_padding = is_pooling(kind) && random_one_in(4) ? window.stride - 1 : 0;
        const int64_t output_size =
            is_adaptive ? random_size(input_size + 2 * is_used) : (max_start + ceil_mode_padding) / window.stride + 1;
        if (is_pooling(kind) && !is_adaptive && has_padding_only_window(&window, input_size, output_size))
            return false;
        geometry->windows[axis - D] = window;
        geometry->x_shape[axis] = input_size;
        geometry->weight_shape[axis] = window.kernel;
        geometry->y_shape[axis] = output_size;
    }

    const int64_t weight_count = count_elements(geometry->weight_shape);
    const int64_t output_count = count_elements(geometry->y_shape);
    const double terms_per_output = weight_count / geometry->weight_shape[N];
    if (kind == FILTER && test->formula.kind == PC_FILTER_DENSE && terms_per_output > MAX_DENSE_TAP_COUNT)
        return false;
    const double element_count = count_elements(geometry->x_shape) + weight_count + output_count;
    // Generating and checking an element costs about as much as 50 multiplications.
    const double cost = output_count * terms_per_output * (is_per_channel ? 8 : 1) + 50 * element_count;
    return cost <= max_cost && cost > max_cost / 10 - 1e4;
}

static tensor create_operand(const int64_t *shape, pyconv_type type, bool is_output) {
    return is_output ? create_output_tensor(shape, type) : create_input_tensor(shape, type);
}

static void set_up_epilogue(test_case *test, pyconv_type type) {
    const int64_t *shape = get_output(test)->view.shape;
    const int64_t bias_shape[RANK] = {[N] = 1, [C] = shape[C], [D] = 1, [H] = 1, [W] = 1};
    if (random_one_in(2))
        test->bias = create_input_tensor(bias_shape, type);
    if (random_one_in(3)) {
        test->residual = create_input_tensor(shape, type);
        test->residual_is_output = random_one_in(2);
    }
    if (random_one_in(2))
        test->activation = random_one_in(4) ? PYCONV_LEAKY_RELU : random_int(0, PYCONV_ELU);
    const pyconv_activation kind = test->activation;
    if (kind == PYCONV_LEAKY_RELU || kind == PYCONV_CLIP || kind == PYCONV_HARDSIGMOID || kind == PYCONV_ELU) {
        test->alpha = random_int(-8, 4) / 8.0;
        test->beta = random_int(4, 8) / 8.0;
    }
    if (kind == PYCONV_LEAKY_RELU && !random_one_in(4))
        test->slopes = create_input_tensor(bias_shape, type);
    test->activate_before_residual = test->residual.buffer && random_one_in(2);
}

// A prologue's center, scale or shift. Its values are in [-1, 1].
static pyconv_tensor create_prologue_operand(const int64_t *x_shape, pyconv_type type) {
    const int64_t item_size = type == PYCONV_FLOAT32 ? sizeof(float) : sizeof(double);
    const int64_t count = x_shape[N] * x_shape[C];
    const pyconv_tensor operand = {
        .data = malloc(count * item_size),
        .type = type,
        .shape = {x_shape[N], x_shape[C], 1, 1, 1},
        .strides = {x_shape[C] * item_size, item_size},
    };
    for (int64_t i = 0; i < count; i++)
        if (type == PYCONV_FLOAT32)
            ((float *)operand.data)[i] = random_int(-8, 8) / 8.0;
        else
            ((double *)operand.data)[i] = random_int(-8, 8) / 8.0;
    return operand;
}

static double get_prologue_value(const pyconv_tensor *operand, const int64_t *index) {
    const int64_t i = index[N] * operand->shape[C] + index[C];
    return operand->type == PYCONV_FLOAT32 ? ((float *)operand->data)[i] : ((double *)operand->data)[i];
}

// The reference reads the `values` of x, which this transforms, and pyconv reads its buffer.
static void set_up_prologue(test_case *test, pyconv_type type) {
    pc_prologue *prologue = &test->prologue;
    prologue->scale = create_prologue_operand(test->x.view.shape, type);
    if (random_one_in(2))
        prologue->shift = create_prologue_operand(test->x.view.shape, type);
    if (random_one_in(2))
        prologue->center = create_prologue_operand(test->x.view.shape, type);
    prologue->activation.kind = RANDOM_CHOICE(PYCONV_IDENTITY, PYCONV_RELU, PYCONV_RELU6, PYCONV_SIGMOID);
    FOR_EACH_INDEX (index, i, test->x.view.shape) {
        const double shift = prologue->shift.data ? get_prologue_value(&prologue->shift, index) : 0;
        const double center = prologue->center.data ? get_prologue_value(&prologue->center, index) : 0;
        const double value = (test->x.values[i] - center) * get_prologue_value(&prologue->scale, index) + shift;
        test->x.values[i] = apply_activation(value, prologue->activation.kind, 0, 0);
    }
}

// Gives every filter the first one's memory, as the channels of a filtered image have.
static void broadcast_first_filter(tensor *weight) {
    const int64_t count = count_elements(weight->view.shape);
    const int64_t filter_size = count / weight->view.shape[N];
    for (int64_t i = filter_size; i < count; i++)
        weight->values[i] = weight->values[i % filter_size];
    weight->view.strides[N] = 0;
}

static void set_up_conv(test_case *test, const test_geometry *geometry, pyconv_type type) {
    const bool is_forward = test->kind < GRAD_INPUT;
    test->x = create_operand(geometry->x_shape, type, test->kind == GRAD_INPUT);
    test->weight = create_operand(geometry->weight_shape, type, test->kind == GRAD_WEIGHT);
    test->y = create_operand(geometry->y_shape, type, is_forward);
    if (test->kind != GRAD_WEIGHT && random_one_in(6))
        broadcast_first_filter(&test->weight);

    pyconv_conv_options *options = &test->conv;
    *options = (pyconv_conv_options){
        .groups = geometry->groups,
        .algorithm = is_forward ? test->kind : PYCONV_AUTO,
        .type = type,
    };
    memcpy(options->windows, geometry->windows, sizeof options->windows);
    options->padding_mode = random_one_in(2) ? PYCONV_ZEROS : random_int(0, PYCONV_CIRCULAR);
    options->channels_last = random_one_in(2);
    options->cached = random_one_in(2);

    // Winograd and the FFT have fallback paths that confine a NaN to the outputs whose windows contain it.
    const bool supports_nan = test->x.view.type == PYCONV_FLOAT32 || test->x.view.type == PYCONV_FLOAT64;
    if (is_forward && supports_nan && geometry->x_shape[N] && random_one_in(5)) {
        test->x.values[random_int(0, count_elements(geometry->x_shape) - 1)] = NAN;
        store_values(&test->x, test->x.values);
    }
    if (is_forward || (test->kind == GRAD_INPUT && options->padding_mode == PYCONV_ZEROS))
        set_up_epilogue(test, type);
    if (is_forward && geometry->x_shape[N] && random_one_in(8))
        set_up_prologue(test, type);
}

static void set_up_pool(test_case *test, const test_geometry *geometry, pyconv_type type) {
    pyconv_pool_options *options = &test->pool;
    memcpy(options->windows, geometry->windows, sizeof options->windows);
    options->reduction = random_one_in(4) ? PYCONV_MAX : random_int(0, test->kind == POOL ? PYCONV_NORM : PYCONV_SUM);
    options->count_padding = random_one_in(2);
    options->power = RANDOM_CHOICE(2, 3, 4, 4, 6) / 2.0;
    const bool is_max = options->reduction == PYCONV_MAX;
    if (test->kind == POOL) {
        const bool is_narrow = test->favors_filter_path && is_max && random_one_in(2);
        test->x = create_input_tensor(geometry->x_shape, is_narrow ? random_narrow_type() : type);
        if (is_narrow)
            fill_narrow_range(&test->x);
        test->y = create_output_tensor(geometry->y_shape, is_max ? test->x.view.type : type);
    } else {
        test->x = is_max ? create_aligned_output_tensor(geometry->x_shape, type)
                         : create_output_tensor(geometry->x_shape, type);
        test->y = create_input_tensor(geometry->y_shape, type);
    }
    if (is_max && (test->kind == POOL_GRAD || (!test->favors_filter_path && random_one_in(2))))
        test->indices = create_output_tensor(geometry->y_shape, PYCONV_INT64);
}

// A kernel that is often symmetric or antisymmetric, and often has the unit gain that fixed point needs.
static void generate_taps(double *taps, int64_t count) {
    const int mirror_sign = RANDOM_CHOICE(0, 0, 1, 1, -1);
    double gain = 0;
    for (int64_t i = 0; i < count; i++) {
        const int64_t mirror = count - 1 - i;
        // Taps of 1 are frequent because the filter skips an axis whose kernel is {1}.
        taps[i] = random_one_in(2) ? 1 : random_int(-64, 64) / 64.0;
        if (mirror_sign && mirror < i)
            taps[i] = mirror_sign * taps[mirror];
        if (mirror_sign < 0 && mirror == i && count > 1)
            taps[i] = 0;
        gain += fabs(taps[i]);
    }
    const bool normalizes = gain && random_one_in(2);
    for (int64_t i = 0; normalizes && i < count; i++)
        taps[i] /= gain;
}

// The taps of a mean are non-negative integers. Returns their sum.
static double generate_mean_taps(double *taps, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += taps[i] = random_int(1, 3);
    return sum;
}

static void set_up_formula(pc_filter_formula *formula, const int64_t *kernel_shape) {
    const int64_t window_size = kernel_shape[D] * kernel_shape[H] * kernel_shape[W];
    formula->component_count = formula->kind == PC_FILTER_MAGNITUDE ? random_int(1, 3) : 1;
    formula->divisor = formula->kind == PC_FILTER_SUM && !random_one_in(4) ? window_size : 1;
    if (formula->kind == PC_FILTER_DENSE) {
        double *taps = malloc(window_size * sizeof *taps);
        generate_taps(taps, window_size);
        formula->taps = taps;
    } else if (formula->kind == PC_FILTER_SEPARABLE || formula->kind == PC_FILTER_MAGNITUDE) {
        const bool is_mean = formula->kind == PC_FILTER_SEPARABLE && random_one_in(6);
        const int64_t tap_count = formula->component_count * (kernel_shape[D] + kernel_shape[H] + kernel_shape[W]);
        double *taps = malloc(tap_count * sizeof *taps);
        formula->taps = taps;
        for (int component = 0; component < formula->component_count; component++)
            for (int axis = D; axis < RANK; taps += kernel_shape[axis++])
                if (is_mean)
                    formula->divisor *= generate_mean_taps(taps, kernel_shape[axis]);
                else
                    generate_taps(taps, kernel_shape[axis]);
    }
}

static void set_up_filter(test_case *test, const test_geometry *geometry, pyconv_type type) {
    set_up_formula(&test->formula, geometry->weight_shape);
    pyconv_filter_options *options = &test->filter;
    memcpy(options->windows, geometry->windows, sizeof options->windows);
    options->padding_mode = random_int(0, PYCONV_CIRCULAR);
    options->terms = test->formula.component_count;
    options->taps = test->formula.taps;
    const bool has_integer_result = random_one_in(2);
    test->x = create_input_tensor(geometry->x_shape, has_integer_result ? random_narrow_type() : type);
    if (has_integer_result) {
        fill_narrow_range(&test->x);
        type = random_narrow_type();
    }
    const bool keeps_type = is_extremum(test->formula.kind) && !random_one_in(4);
    test->y = create_output_tensor(geometry->y_shape, keeps_type ? test->x.view.type : type);
}

test_case create_test_case(int seed, double max_cost) {
    seed_random(seed);
    test_case test = {.seed = seed, .kind = seed % KIND_COUNT, .pool.adaptive = random_one_in(4)};
    test.favors_filter_path = is_pooling(test.kind) && !test.pool.adaptive && random_one_in(3);
    if (test.favors_filter_path)
        max_cost = fmax(max_cost, LONG_WINDOW_COST);
    if (test.kind == FILTER)
        test.formula.kind = random_one_in(6) ? PC_FILTER_SEPARABLE : random_int(0, PC_FILTER_MINIMUM);
    test_geometry geometry;
    while (!generate_geometry(&geometry, &test, max_cost))
        continue;
    const pyconv_type type = random_one_in(3) ? PYCONV_FLOAT64 : PYCONV_FLOAT32;
    if (is_pooling(test.kind))
        set_up_pool(&test, &geometry, type);
    else if (test.kind == FILTER)
        set_up_filter(&test, &geometry, type);
    else
        set_up_conv(&test, &geometry, type);
    compute_reference(&test);
    return test;
}

static bool suits_subpixel(const test_geometry *geometry) {
    for (const pyconv_window *window = geometry->windows; window < geometry->windows + 3; window++)
        if (window->dilation > 1 || window->stride > window->kernel)
            return false;
    return geometry->windows[2].stride > 1 && geometry->groups == 1 && geometry->x_shape[N];
}

bool supports_ungrouped_layers(const char *method_name) { return strcmp(method_name, "input_depthwise"); }

test_case create_cached_transposed_case(int seed, double max_cost) {
    seed_random(seed);
    test_case test = {.seed = seed, .kind = GRAD_INPUT};
    test_geometry geometry;
    while (!generate_geometry(&geometry, &test, max_cost) || !suits_subpixel(&geometry))
        continue;
    const pyconv_type type = seed % 2 ? PYCONV_FLOAT64 : PYCONV_FLOAT32;
    do {
        free_test_case(&test);
        test = (test_case){.seed = seed, .kind = GRAD_INPUT};
        set_up_conv(&test, &geometry, type);
    } while (test.conv.padding_mode != PYCONV_ZEROS || test.residual.buffer || test.weight.view.type != type);
    test.conv.cached = true;
    compute_reference(&test);
    return test;
}

test_case create_conv_case(int seed, int kind, const int64_t *x_shape, int64_t filter_count, int64_t kernel_size) {
    seed_random(seed);
    const pyconv_window window = {.kernel = kernel_size, .stride = 1, .dilation = 1};
    test_geometry geometry = {
        .weight_shape = {filter_count, x_shape[C], 1, kernel_size, kernel_size},
        .y_shape = {x_shape[N], filter_count, 1, x_shape[H] - kernel_size + 1, x_shape[W] - kernel_size + 1},
        .groups = 1,
        .windows = {unit_window, window, window},
    };
    memcpy(geometry.x_shape, x_shape, sizeof geometry.x_shape);
    test_case test = {.seed = seed, .kind = kind};
    set_up_conv(&test, &geometry, seed % 2 ? PYCONV_FLOAT64 : PYCONV_FLOAT32);
    compute_reference(&test);
    return test;
}

void free_test_case(test_case *test) {
    tensor *tensors[] = {&test->x,        &test->weight, &test->y,      &test->bias,
                         &test->residual, &test->slopes, &test->indices};
    for (int i = 0; i < ARRAY_LENGTH(tensors); i++)
        free_tensor(tensors[i]);
    free((void *)test->filter.taps);
    free(test->prologue.scale.data);
    free(test->prologue.center.data);
    free(test->prologue.shift.data);
}

const tensor *get_output(const test_case *test) {
    if (test->kind == GRAD_WEIGHT)
        return &test->weight;
    return test->kind == GRAD_INPUT || test->kind == POOL_GRAD ? &test->x : &test->y;
}

// ---- Execution

test_result create_result(const test_case *test) {
    test_result result = {.output = create_tensor_like(get_output(test))};
    if (test->kind == POOL)
        result.indices = create_tensor_like(&test->indices);
    return result;
}

void free_result(test_result *result) {
    free(result->output.buffer);
    free(result->indices.buffer);
}

static const pyconv_tensor *get_optional_view(const tensor *data) { return data->buffer ? &data->view : NULL; }

static pyconv_status run_conv_plan(const test_case *test, const pyconv_conv *plan, const pyconv_tensor *output,
                                   pyconv_cache *cache, const pyconv_runtime *runtime) {
    const pyconv_tensor *x = &test->x.view;
    const pyconv_tensor *weight = &test->weight.view;
    const pyconv_tensor *y = &test->y.view;
    const pyconv_extended_epilogue epilogue = {
        .bias = get_optional_view(&test->bias),
        .residual = test->residual_is_output ? output : get_optional_view(&test->residual),
        .activation = test->activation,
        .alpha = test->alpha,
        .beta = test->beta,
        .slopes = get_optional_view(&test->slopes),
        .activate_before_residual = test->activate_before_residual,
    };
    const bool has_epilogue = epilogue.bias || epilogue.residual || epilogue.activation != PYCONV_IDENTITY;
    const pyconv_extended_epilogue *optional_epilogue = has_epilogue ? &epilogue : NULL;
    // The functions of version 1.0 run the cases that they can express. Only an activation with parameters has a beta.
    const bool is_extended = test->beta || test->activate_before_residual;
    const pyconv_epilogue basic = {epilogue.bias, epilogue.residual, epilogue.activation};
    const pyconv_epilogue *optional_basic = has_epilogue ? &basic : NULL;
    if (!test->conv.cached)
        cache = NULL;
    if (test->kind == GRAD_INPUT && (test->conv.cached || is_extended))
        return pyconv_conv_run_transposed(plan, y, weight, cache, optional_epilogue, output, runtime);
    if (test->kind == GRAD_INPUT)
        return pyconv_conv_grad_input(plan, y, weight, optional_basic, output, runtime);
    if (test->kind == GRAD_WEIGHT)
        return pyconv_conv_grad_weight(plan, y, x, output, runtime);

    pyconv_conv_info info;
    const pyconv_status status = pyconv_conv_describe(plan, &info);
    if (status != PYCONV_OK)
        return status;
    expect_true(test, !memcmp(info.output_shape, y->shape, sizeof y->shape),
                "info.output_shape differs from the shape of y");
    expect_true(test, test->kind == PYCONV_AUTO || (int)info.algorithm == test->kind,
                "info.algorithm differs from the requested algorithm");
    if (test->prologue.scale.data)
        return pc_run_conv_with_prologue(plan, &test->prologue, x, weight, cache, optional_epilogue, output, runtime);
    if (is_extended)
        return pyconv_conv_run_extended(plan, x, weight, cache, optional_epilogue, output, runtime);
    return pyconv_conv_run(plan, x, weight, cache, optional_basic, output, runtime);
}

pyconv_status create_plan(const test_case *test, test_plan *plan) {
    *plan = (test_plan){0};
    if (is_pooling(test->kind))
        return pyconv_pool_create(&test->pool, &plan->pool);
    if (test->kind == FILTER)
        return pyconv_filter_create(&test->filter, &plan->filter);
    return pyconv_conv_create_with_precision(&test->conv, test->precision, &test->x.view, &test->weight.view,
                                             &plan->conv);
}

void destroy_plan(test_plan *plan) {
    pyconv_conv_destroy(plan->conv);
    pyconv_pool_destroy(plan->pool);
    pyconv_filter_destroy(plan->filter);
}

// Whether the `terms` and `taps` of pyconv.h can express it.
static bool is_public_formula(const pc_filter_formula *formula) {
    return formula->kind == PC_FILTER_SEPARABLE ? formula->divisor == 1 : formula->component_count > 1;
}

pyconv_status run_plan(const test_case *test, const test_plan *plan, const test_result *result, pyconv_cache *cache,
                       const pyconv_runtime *runtime) {
    poison_buffer(&result->output);
    poison_buffer(&result->indices);
    if (test->residual_is_output)
        store_values(&result->output, test->residual.values);
    const pyconv_tensor *x = &test->x.view;
    const pyconv_tensor *y = &test->y.view;
    const pyconv_tensor *output = &result->output.view;
    const pyconv_tensor *indices = get_optional_view(test->kind == POOL ? &result->indices : &test->indices);
    switch (test->kind) {
    case POOL:
        return plan->pool ? pyconv_pool_run(plan->pool, x, output, indices, runtime)
                          : pyconv_pool(&test->pool, x, output, indices, runtime);
    case POOL_GRAD:
        return plan->pool ? pyconv_pool_run_grad(plan->pool, y, indices, output, runtime)
                          : pyconv_pool_grad(&test->pool, y, indices, output, runtime);
    case FILTER:
        if (!is_public_formula(&test->formula))
            return pc_run_filter_formula(test->filter.windows, test->filter.padding_mode, &test->formula, x, output,
                                         runtime);
        return plan->filter ? pyconv_filter_run(plan->filter, test->filter.terms, test->filter.taps, x, output, runtime)
                            : pyconv_filter(&test->filter, x, output, runtime);
    default:
        return run_conv_plan(test, plan->conv, output, cache, runtime);
    }
}

pyconv_status run_test_case(const test_case *test, const test_result *result, pyconv_cache *cache,
                            const pyconv_runtime *runtime) {
    const bool needs_plan = !is_pooling(test->kind) && test->kind != FILTER;
    test_plan plan = {0};
    pyconv_status status = needs_plan || test->seed / KIND_COUNT % 2 ? create_plan(test, &plan) : PYCONV_OK;
    if (status == PYCONV_OK)
        status = run_plan(test, &plan, result, cache, runtime);
    destroy_plan(&plan);
    return status;
}

bool is_unsupported_shape(const test_case *test, pyconv_status status) {
    return status == PYCONV_UNSUPPORTED && (test->kind == PYCONV_WINOGRAD || test->kind == PYCONV_FFT);
}

// ---- Assertions

static void print_integers(const char *label, const int64_t *integers, int count) {
    fprintf(stderr, " %s", label);
    for (int i = 0; i < count; i++)
        fprintf(stderr, " %lld", (long long)integers[i]);
}

static void print_tensor(const char *name, const tensor *data) {
    if (!data->buffer)
        return;
    fprintf(stderr, "  %s: type %d%s", name, data->view.type, data->view.swapped ? " swapped" : "");
    print_integers("shape", data->view.shape, RANK);
    print_integers("strides", data->view.strides, RANK);
    fprintf(stderr, "\n");
}

static void print_window(const pyconv_window *window) {
    fprintf(stderr, "  window:");
    print_integers("kernel", &window->kernel, 1);
    print_integers("stride", &window->stride, 1);
    print_integers("dilation", &window->dilation, 1);
    print_integers("padding", (int64_t[]){window->before, window->after}, 2);
    fprintf(stderr, "\n");
}

void expect_true(const test_case *test, bool condition, const char *message) {
    if (condition)
        return;
    print_tensor("x", &test->x);
    print_tensor("weight", &test->weight);
    print_tensor("y", &test->y);
    const pyconv_window *windows = test->kind == FILTER     ? test->filter.windows
                                   : is_pooling(test->kind) ? test->pool.windows
                                                            : test->conv.windows;
    for (int axis = D; axis < RANK; axis++)
        print_window(&windows[axis - D]);
    if (test->kind == FILTER)
        fprintf(stderr, "  formula: kind %d, divisor %g, padding mode %d\n", test->formula.kind, test->formula.divisor,
                test->filter.padding_mode);
    EXPECT(false, "seed %d, %s on %s: %s", test->seed, kind_names[test->kind], pyconv_get_isa(), message);
}

void expect_correct_result(const test_case *test, pyconv_status status, const test_result *result) {
    expect_true(test, status == PYCONV_OK, pyconv_status_text(status));
    expect_true(test, has_expected_values(&result->output, test->tolerance), "the output differs from the reference");
    expect_true(test, has_expected_values(&result->indices, 0), "the indices differ from the reference");
}
