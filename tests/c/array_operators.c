// Runs the operators of api/array_operators.h and api/ordered_sum.h on seeded random arrays, on every instruction set
// and with several thread counts, and compares them with scalar references. Usage: array_operators FIRST_SEED
// CASE_COUNT
#include "api/array_operators.h"

#include "api/ordered_sum.h"
#include "tensor.h"

enum { MAX_RANK = 7, MAX_VALUES = 1 << 17 };

// Its allocation ends at its last element. `values` are in row-major order: the contents, or the expected ones.
typedef struct {
    pc_array view;
    ptrdiff_t shape[MAX_RANK], strides[MAX_RANK];
    int64_t size;
    double *values;
} array;

static array arrays[8];
static int array_count;
static pyconv_type type;
static int seed;

static void *locate_element(const array *a, int64_t index) {
    char *element = a->view.data;
    for (int axis = a->view.rank - 1; axis >= 0; axis--) {
        element += index % a->shape[axis] * a->strides[axis];
        index /= a->shape[axis];
    }
    return element;
}

static double load_element(const array *a, int64_t index) {
    return type == PYCONV_FLOAT32 ? *(float *)locate_element(a, index) : *(double *)locate_element(a, index);
}

static void store_element(const array *a, int64_t index, double value) {
    if (type == PYCONV_FLOAT32)
        *(float *)locate_element(a, index) = value;
    else
        *(double *)locate_element(a, index) = value;
}

// The values are exact in float32, and not zero.
static array *create_array(int rank, const ptrdiff_t *shape) {
    array *a = &arrays[array_count++];
    *a = (array){.view = {.type = type, .rank = rank, .shape = a->shape, .strides = a->strides}, .size = 1};
    int order[MAX_RANK];
    const bool is_permuted = random_one_in(2);
    for (int i = 0; i < rank; i++) {
        const int other = is_permuted ? random_int(0, i) : i;
        order[i] = i == other ? 0 : order[other];
        order[other] = rank - 1 - i;
    }
    ptrdiff_t stride = type == PYCONV_FLOAT32 ? 4 : 8;
    size_t byte_count = stride;
    for (int i = 0; i < rank; i++) {
        const int axis = order[i];
        a->shape[axis] = shape[axis];
        a->strides[axis] = stride * (random_one_in(12) ? 2 : 1);
        a->size *= shape[axis];
        byte_count += (shape[axis] - 1) * a->strides[axis];
        stride = a->strides[axis] * (shape[axis] + (random_one_in(4) ? 1 : 0));
    }
    a->view.data = malloc(byte_count);
    a->values = malloc(a->size * sizeof(double));
    for (int64_t i = 0; i < a->size; i++) {
        a->values[i] = (random_int(-128, 127) + 0.5) / 64;
        store_element(a, i, a->values[i]);
    }
    return a;
}

static array *create_random_array(int min_rank, int64_t max_values) {
    const int rank = random_int(min_rank, MAX_RANK);
    ptrdiff_t shape[MAX_RANK];
    for (int axis = rank - 1; axis >= 0; axis--) {
        shape[axis] = random_size(pc_min(max_values, 600));
        max_values /= shape[axis];
    }
    return create_array(rank, shape);
}

static array *create_broadcast_array(const array *out) {
    ptrdiff_t shape[MAX_RANK];
    const bool is_full = random_one_in(2);
    for (int axis = 0; axis < out->view.rank; axis++)
        shape[axis] = is_full || random_one_in(2) ? out->shape[axis] : 1;
    return create_array(out->view.rank, shape);
}

static double get_broadcast_value(const array *a, const array *out, int64_t index) {
    int64_t offset = 0;
    int64_t stride = 1;
    for (int axis = out->view.rank - 1; axis >= 0; axis--) {
        offset += index % out->shape[axis] % a->shape[axis] * stride;
        index /= out->shape[axis];
        stride *= a->shape[axis];
    }
    return a->values[offset];
}

typedef pyconv_status operator_function(const void *problem, const pyconv_runtime *runtime);

static void check_operator(operator_function *function, const void *problem, const array *out) {
    const double tolerance = type == PYCONV_FLOAT32 ? 1e-5 : 1e-12;
    double *serial_results = malloc(out->size * sizeof(double));
    for (int isa = 0; pyconv_isa_name(isa); isa++) {
        pyconv_set_isa(pyconv_isa_name(isa));
        for (int thread_count = 1; thread_count <= 3; thread_count += 2) {
            for (int64_t i = 0; i < out->size; i++)
                store_element(out, i, NAN);
            EXPECT(function(problem, &(pyconv_runtime){.threads = thread_count}) == PYCONV_OK, "seed %d failed", seed);
            for (int64_t i = 0; i < out->size; i++) {
                const double actual = load_element(out, i);
                const double expected = thread_count == 1 ? out->values[i] : serial_results[i];
                EXPECT(fabs(actual - expected) <= (thread_count == 1) * tolerance * fmax(1, fabs(expected)),
                       "seed %d on %s with %d threads: value %ld is %g, expected %g", seed, pyconv_get_isa(),
                       thread_count, (long)i, actual, expected);
                serial_results[i] = actual;
            }
        }
    }
    free(serial_results);
}

#define DEFINE_CALL(name)                                                                                              \
    static pyconv_status call_##name(const void *problem, const pyconv_runtime *runtime) {                             \
        return pc_compute_##name(problem, runtime);                                                                    \
    }
DEFINE_CALL(elementwise)
DEFINE_CALL(layer_norm)
DEFINE_CALL(group_statistics)
DEFINE_CALL(softmax)
DEFINE_CALL(resize)
DEFINE_CALL(ordered_sum)

static double evaluate_formula(pc_formula formula, const double *x) {
    const double results[] = {
        [PC_FORMULA_COPY] = x[0],
        [PC_FORMULA_EXP] = exp(x[0]),
        [PC_FORMULA_ERF] = erf(x[0]),
        [PC_FORMULA_ADD] = x[0] + x[1],
        [PC_FORMULA_SUBTRACT] = x[0] - x[1],
        [PC_FORMULA_MULTIPLY] = x[0] * x[1],
        [PC_FORMULA_DIVIDE] = x[0] / x[1],
        [PC_FORMULA_MAXIMUM] = fmax(x[0], x[1]),
        [PC_FORMULA_MINIMUM] = fmin(x[0], x[1]),
        [PC_FORMULA_PRELU] = x[0] < 0 ? x[0] * x[1] : x[0],
        [PC_FORMULA_NORMALIZE] = (x[0] - x[1]) * x[2] + x[3],
    };
    return results[formula];
}

static pc_activation draw_activation(void) {
    return (pc_activation){.kind = RANDOM_CHOICE(PYCONV_IDENTITY, PYCONV_RELU)};
}

static double apply_activation(pc_activation activation, double x) { return activation.kind ? fmax(0, x) : x; }

static void check_elementwise(int64_t max_values) {
    array *out = create_random_array(0, max_values);
    pc_elementwise problem = {
        .formula = random_one_in(3) ? PC_FORMULA_COPY : random_int(0, PC_FORMULA_COUNT - 1),
        .activation = draw_activation(),
        .out = out->view,
    };
    const int input_count = pc_count_formula_inputs(problem.formula);
    const array *inputs[4];
    for (int input = 0; input < input_count; input++) {
        inputs[input] = create_broadcast_array(out);
        problem.inputs[input] = inputs[input]->view;
    }
    for (int64_t i = 0; i < out->size; i++) {
        double operands[] = {1, 1, 1, 1};
        for (int input = 0; input < input_count; input++)
            operands[input] = get_broadcast_value(inputs[input], out, i);
        out->values[i] = apply_activation(problem.activation, evaluate_formula(problem.formula, operands));
    }
    check_operator(call_elementwise, &problem, out);
}

// The reciprocal of the standard deviation, with an epsilon of 1.
static double compute_moments(const double *values, int64_t count, double *mean) {
    double sum = 0;
    double squares = 0;
    for (int64_t i = 0; i < count; i++) {
        sum += values[i];
        squares += values[i] * values[i];
    }
    *mean = sum / count;
    return 1 / sqrt(squares / count - *mean * *mean + 1);
}

static void check_layer_norm(int64_t max_values) {
    const array *x = create_random_array(1, max_values);
    const array *scale = create_broadcast_array(x);
    const array *bias = create_broadcast_array(x);
    array *out = create_array(x->view.rank, x->shape);
    const pc_layer_norm problem = {x->view, scale->view, bias->view, out->view, 1, draw_activation()};
    const int64_t length = x->shape[x->view.rank - 1];
    for (int64_t first = 0; first < x->size; first += length) {
        double mean;
        const double factor = compute_moments(x->values + first, length, &mean);
        for (int64_t i = first; i < first + length; i++) {
            const double scaled = (x->values[i] - mean) * factor * get_broadcast_value(scale, x, i);
            out->values[i] = apply_activation(problem.activation, scaled + get_broadcast_value(bias, x, i));
        }
    }
    check_operator(call_layer_norm, &problem, out);
}

static void check_group_statistics(int64_t max_values) {
    const int64_t group_count = random_size(100);
    const ptrdiff_t channel_count = group_count * random_size(6);
    const ptrdiff_t shape[] = {random_size(3), channel_count, random_int(1, 1 + max_values / channel_count)};
    const array *x = create_array(3, shape);
    const array *scale = create_array(1, &channel_count);
    const array *bias = create_array(1, &channel_count);
    array *out = create_array(3, (ptrdiff_t[]){3, shape[0], channel_count});
    const int64_t group_size = channel_count / group_count;
    for (int64_t i = 0; i < out->size / 3; i++) {
        const double *group = x->values + (i - i % group_size) * shape[2];
        const double factor = compute_moments(group, group_size * shape[2], &out->values[i]);
        out->values[out->size / 3 + i] = factor * scale->values[i % channel_count];
        out->values[out->size / 3 * 2 + i] = bias->values[i % channel_count];
    }
    const pc_group_statistics problem = {x->view, scale->view, bias->view, out->view, 1, group_count};
    check_operator(call_group_statistics, &problem, out);
}

// The gradient needs the statistics that the forward call saves.
static pyconv_status call_batch_norm_passes(const void *problem, const pyconv_runtime *runtime) {
    const pc_batch_norm_gradient *gradient = problem;
    PC_TRY(pc_compute_batch_norm(&gradient->norm, runtime));
    return gradient->grad_y ? pc_compute_batch_norm_gradient(gradient, runtime) : PYCONV_OK;
}

static array *create_contiguous_array(ptrdiff_t size) {
    array *a = create_array(1, &size);
    a->strides[0] = type == PYCONV_FLOAT32 ? 4 : 8;
    for (int64_t i = 0; i < size; i++)
        store_element(a, i, a->values[i]);
    return a;
}

// In training, and either the result or the gradient of `x`.
static void check_batch_norm(int64_t max_values) {
    const int64_t channel_count = random_size(pc_min(max_values, 600));
    const int64_t pixel_count = random_one_in(3) ? 1 : random_size(max_values / channel_count);
    const int64_t image_count = random_size(max_values / channel_count / pixel_count);
    const int64_t count = image_count * pixel_count;
    const array *x = create_contiguous_array(count * channel_count);
    const array *grad_y = random_one_in(2) ? create_contiguous_array(x->size) : NULL;
    const array *scale = create_contiguous_array(channel_count);
    array *out = create_contiguous_array(x->size);
    double *values = calloc(count, sizeof *values);
    int64_t *indices = malloc(count * sizeof *indices);
    for (int64_t channel = 0; channel < channel_count; channel++) {
        for (int64_t i = 0; i < count; i++) {
            indices[i] = (i / pixel_count * channel_count + channel) * pixel_count + i % pixel_count;
            values[i] = x->values[indices[i]];
        }
        double mean;
        const double factor = compute_moments(values, count, &mean);
        double mean_gradient = 0;
        double projection = 0;
        for (int64_t i = 0; i < count; i++) {
            values[i] = (values[i] - mean) * factor;
            mean_gradient += grad_y ? grad_y->values[indices[i]] / count : 0;
            projection += grad_y ? grad_y->values[indices[i]] * values[i] / count : 0;
        }
        for (int64_t i = 0; i < count; i++)
            out->values[indices[i]] =
                scale->values[channel] *
                (grad_y ? (grad_y->values[indices[i]] - mean_gradient - values[i] * projection) * factor : values[i]);
    }
    free(values);
    free(indices);
    const pc_batch_norm_gradient problem = {
        .norm =
            {
                .type = type,
                .image_count = image_count,
                .channel_count = channel_count,
                .pixel_count = pixel_count,
                .x = x->view.data,
                .scale = scale->view.data,
                .out = out->view.data,
                .mean = create_contiguous_array(channel_count)->view.data,
                .inverse_deviation = create_contiguous_array(channel_count)->view.data,
                .is_training = true,
                .epsilon = 1,
            },
        .grad_y = grad_y ? grad_y->view.data : NULL,
    };
    check_operator(call_batch_norm_passes, &problem, out);
}

static void check_softmax(int64_t max_values) {
    const array *x = create_random_array(1, max_values);
    array *out = create_array(x->view.rank, x->shape);
    const pc_softmax problem = {x->view, out->view, random_one_in(2)};
    const int64_t length = x->shape[x->view.rank - 1];
    for (int64_t first = 0; first < x->size; first += length) {
        double sum = 0;
        for (int64_t i = first; i < first + length; i++)
            sum += exp(x->values[i]);
        for (int64_t i = first; i < first + length; i++)
            out->values[i] = problem.is_log ? x->values[i] - log(sum) : exp(x->values[i]) / sum;
    }
    check_operator(call_softmax, &problem, out);
}

// Each tap has the weight 1 / tap_count.
static pc_resize_taps create_taps(int64_t input_count, int64_t output_count) {
    const int64_t tap_count = RANDOM_CHOICE(1, 2, 4);
    const int64_t size = output_count * tap_count;
    int64_t *indices = malloc(size * sizeof *indices);
    void *weights = tap_count > 1 ? malloc(size * (type == PYCONV_FLOAT32 ? 4 : 8)) : NULL;
    for (int64_t i = 0; i < size; i++) {
        indices[i] = pc_min(input_count - 1, i / tap_count * input_count / output_count + i % tap_count);
        if (weights && type == PYCONV_FLOAT32)
            ((float *)weights)[i] = 1.0 / tap_count;
        else if (weights)
            ((double *)weights)[i] = 1.0 / tap_count;
    }
    return (pc_resize_taps){.tap_count = tap_count, .indices = indices, .weights = weights};
}

static void check_resize(int64_t max_values) {
    const array *x = create_random_array(2, 1 + max_values / 4);
    const int rank = x->view.rank;
    const int64_t input_width = x->shape[rank - 1];
    const int64_t input_height = x->shape[rank - 2];
    ptrdiff_t shape[MAX_RANK];
    memcpy(shape, x->shape, sizeof shape);
    const int64_t width = shape[rank - 1] = random_int(1, 3 * input_width);
    const int64_t height = shape[rank - 2] = random_int(1, 3 * input_height);
    array *out = create_array(rank, shape);
    const pc_resize_taps columns = create_taps(input_width, width);
    const pc_resize_taps rows = create_taps(input_height, height);
    for (int64_t i = 0; i < out->size; i++) {
        const double *plane = x->values + i / (width * height) * input_width * input_height;
        const int64_t *row_indices = rows.indices + i / width % height * rows.tap_count;
        const int64_t *column_indices = columns.indices + i % width * columns.tap_count;
        double sum = 0;
        for (int row = 0; row < rows.tap_count; row++)
            for (int column = 0; column < columns.tap_count; column++)
                sum += plane[row_indices[row] * input_width + column_indices[column]];
        out->values[i] = sum / (rows.tap_count * columns.tap_count);
    }
    const pc_resize problem = {x->view, out->view, {columns, rows}};
    check_operator(call_resize, &problem, out);
    for (int axis = 0; axis < 2; axis++) {
        free((void *)problem.taps[axis].indices);
        free((void *)problem.taps[axis].weights);
    }
}

static pyconv_tensor describe_tensor(const array *a) {
    pyconv_tensor view = {.data = a->view.data, .type = type};
    for (int axis = 0; axis < RANK; axis++) {
        view.shape[axis] = a->shape[axis];
        view.strides[axis] = a->strides[axis];
    }
    return view;
}

// The input of one output and one tap, which are flat indices. The padding is constant or circular.
static double get_tap_input(const pc_ordered_sum *problem, const array *x, int64_t output, int64_t tap) {
    int64_t offset = 0;
    int64_t stride = 1;
    for (int axis = RANK - 1; axis >= 0; axis--) {
        const int64_t size = x->shape[axis];
        const int64_t index = output % size + tap % problem->kernel_shape[axis] - problem->anchor[axis];
        if (problem->padding_mode == PYCONV_ZEROS && (index < 0 || index >= size))
            return problem->fill_value;
        offset += pc_mod(index, size) * stride;
        stride *= size;
        output /= size;
        tap /= problem->kernel_shape[axis];
    }
    return x->values[offset];
}

// These sums are exact in any order. The Python tests compare the order and the integer casts with SciPy's.
static void check_ordered_sum(int64_t max_values) {
    enum { MAX_TAP_COUNT = 40 };
    double weights[MAX_TAP_COUNT];
    pc_ordered_sum problem = {
        .weights = weights,
        .order = RANDOM_CHOICE(PC_SUM_ROW_MAJOR, PC_SUM_LINE, PC_SUM_BOX),
        .padding_mode = RANDOM_CHOICE(PYCONV_ZEROS, PYCONV_CIRCULAR),
        .fill_value = random_int(0, 1),
        .divisor = RANDOM_CHOICE(1, 3),
    };
    ptrdiff_t shape[RANK];
    int64_t tap_count = 1;
    const int line_axis = random_int(0, RANK - 1);
    for (int axis = RANK - 1; axis >= 0; axis--) {
        shape[axis] = random_size(pc_min(max_values, 600));
        max_values /= shape[axis];
        const bool is_filtered = problem.order != PC_SUM_ROW_MAJOR ? axis == line_axis : random_one_in(2);
        problem.kernel_shape[axis] = is_filtered ? random_size(MAX_TAP_COUNT / tap_count) : 1;
        problem.anchor[axis] = random_int(0, problem.kernel_shape[axis] - 1);
        tap_count *= problem.kernel_shape[axis];
    }
    const int mirror_sign = random_int(-1, 1);
    for (int64_t i = 0; i < tap_count; i++)
        weights[i] =
            mirror_sign && i > (tap_count - 1) / 2 ? mirror_sign * weights[tap_count - 1 - i] : random_int(-3, 3);
    for (int64_t i = 0; problem.order == PC_SUM_BOX && i < tap_count; i++)
        weights[i] = 1;
    const array *x = create_array(RANK, shape);
    array *out = create_array(RANK, shape);
    problem.x = describe_tensor(x);
    problem.y = describe_tensor(out);
    for (int64_t i = 0; i < out->size; i++) {
        double sum = 0;
        for (int64_t tap = 0; tap < tap_count; tap++)
            sum += weights[tap] * get_tap_input(&problem, x, i, tap);
        out->values[i] = sum / problem.divisor;
    }
    check_operator(call_ordered_sum, &problem, out);
}

int main(int argc, char **argv) {
    static void (*const checks[])(int64_t max_values) = {
        check_elementwise, check_elementwise, check_layer_norm,  check_group_statistics,
        check_softmax,     check_resize,      check_ordered_sum, check_batch_norm,
    };
    EXPECT(argc == 3, "usage: %s FIRST_SEED CASE_COUNT", argv[0]);
    const int first_seed = atoi(argv[1]);
    const int case_count = atoi(argv[2]);
    for (seed = first_seed; seed < first_seed + case_count; seed++) {
        seed_random(seed);
        type = RANDOM_CHOICE(PYCONV_FLOAT32, PYCONV_FLOAT64);
        checks[seed % ARRAY_LENGTH(checks)](random_size(MAX_VALUES));
        while (array_count) {
            array_count--;
            free(arrays[array_count].view.data);
            free(arrays[array_count].values);
        }
    }
    printf("array operators: %d passed, 0 failed\n", case_count);
}
