// The reference implementation: naive loops in double precision. It shares no code with the library.
#include <math.h>

#include "test_case.h"

// Maps a position on a padded axis to an input index. Returns -1 for zero padding.
static int64_t get_source_index(int64_t position, int64_t size, pyconv_padding_mode mode) {
    while (position < 0 || position >= size) {
        const bool is_before = position < 0;
        switch (mode) {
        case PYCONV_ZEROS:
            return -1;
        case PYCONV_REFLECT:
            position = size == 1 ? 0 : is_before ? -position : 2 * size - 2 - position;
            break;
        case PYCONV_SYMMETRIC:
            position = is_before ? -1 - position : 2 * size - 1 - position;
            break;
        case PYCONV_REPLICATE:
            position = is_before ? 0 : size - 1;
            break;
        case PYCONV_CIRCULAR:
            position += is_before ? size : -size;
            break;
        }
    }
    return position;
}

static int64_t get_tap_position(const pyconv_window *window, int64_t output, int64_t tap) {
    return output * window->stride + tap * window->dilation - window->before;
}

// The flat (D, H, W) index of the input pixel that `tap` reads for `output_index`. Returns -1 for zero padding.
static int64_t get_input_pixel(const pyconv_window *windows, pyconv_padding_mode mode, const int64_t *input_shape,
                               const int64_t *output_index, const int64_t *tap) {
    int64_t pixel = 0;
    for (int axis = D; axis < RANK; axis++) {
        const int64_t position = get_tap_position(&windows[axis - D], output_index[axis], tap[axis]);
        const int64_t index = get_source_index(position, input_shape[axis], mode);
        if (index < 0)
            return -1;
        pixel = pixel * input_shape[axis] + index;
    }
    return pixel;
}

// The contiguous channel values of one pixel.
static double *get_channels(const tensor *data, int64_t batch_index, int64_t pixel) {
    const int64_t *shape = data->view.shape;
    return data->values + (batch_index * shape[D] * shape[H] * shape[W] + pixel) * shape[C];
}

// The documented error bound, relative to the largest output. In case every output cancels, the scale is at least
// the typical magnitude of a sum of `term_count` terms.
static void set_tolerance(test_case *test, double term_count) {
    const tensor *output = get_output(test);
    double scale = sqrt(term_count);
    for (int64_t i = count_elements(output->view.shape); i--;)
        scale = fmax(scale, fabs(output->values[i]));
    test->tolerance = scale * (output->view.type == PYCONV_FLOAT32 ? 2e-5 : 1e-12);
}

// ---- Convolution

// One tap of one output pixel. It dominates the run time, so it is not instrumented.
__attribute__((noinline, no_sanitize("address", "thread", "undefined"))) static void
accumulate_tap(const test_case *test, double *x, double *weight, double *y) {
    const int64_t *shape = test->weight.view.shape;
    const int64_t group_in_channels = shape[C];
    const int64_t group_out_channels = shape[N] / test->conv.groups;
    for (int64_t group = 0; group < test->conv.groups; group++) {
        for (int64_t out_channel = 0; out_channel < group_out_channels; out_channel++) {
            for (int64_t i = 0; i < group_in_channels; i++) {
                if (test->kind == GRAD_INPUT)
                    x[i] += *y * weight[i];
                else if (test->kind == GRAD_WEIGHT)
                    weight[i] += *y * x[i];
                else
                    *y += x[i] * weight[i];
            }
            y++;
            weight += group_in_channels * shape[D] * shape[H] * shape[W];
        }
        x += group_in_channels;
    }
}

static double clip(double value, double low, double high) { return value < low ? low : value > high ? high : value; }

double apply_activation(double value, pyconv_activation kind, double alpha, double beta) {
    switch (kind) {
    case PYCONV_RELU:
        return value < 0 ? 0 : value;
    case PYCONV_RELU6:
        return clip(value, 0, 6);
    case PYCONV_SIGMOID:
        return 1 / (1 + exp(-value));
    case PYCONV_TANH:
        return tanh(value);
    case PYCONV_SILU:
        return value / (1 + exp(-value));
    case PYCONV_LEAKY_RELU:
        return value < 0 ? alpha * value : value;
    case PYCONV_CLIP:
        return clip(value, alpha, beta);
    case PYCONV_HARDSIGMOID:
        return clip(alpha * value + beta, 0, 1);
    case PYCONV_HARDSWISH:
        return value * clip(value + 3, 0, 6) / 6;
    case PYCONV_GELU:
        return value * erfc(-value / sqrt(2)) / 2;
    case PYCONV_GELU_TANH:
        return value * (1 + tanh(sqrt(2 / M_PI) * (value + 0.044715 * value * value * value))) / 2;
    case PYCONV_MISH:
        return value * tanh(log1p(exp(value)));
    case PYCONV_ELU:
        return value < 0 ? alpha * expm1(value) : value;
    default:
        return value;
    }
}

static void compute_conv(test_case *test) {
    const int64_t *y_shape = test->y.view.shape;
    const int64_t *weight_shape = test->weight.view.shape;
    const int64_t pixel_shape[RANK] = {y_shape[N], 1, y_shape[D], y_shape[H], y_shape[W]};
    const int64_t kernel_shape[RANK] = {1, 1, weight_shape[D], weight_shape[H], weight_shape[W]};
    FOR_EACH_INDEX (index, i, pixel_shape)
        FOR_EACH_INDEX (tap, j, kernel_shape) {
            const int64_t pixel =
                get_input_pixel(test->conv.windows, test->conv.padding_mode, test->x.view.shape, index, tap);
            if (pixel < 0)
                continue;
            accumulate_tap(test, get_channels(&test->x, index[N], pixel), get_channels(&test->weight, 0, j),
                           get_channels(&test->y, 0, i));
        }
    const tensor *output = get_output(test);
    const double product_count = (double)count_elements(pixel_shape) * count_elements(weight_shape);
    set_tolerance(test, product_count ? fmax(1, product_count / count_elements(output->view.shape)) : 1);
    FOR_EACH_INDEX (index, i, output->view.shape) {
        if (test->bias.buffer)
            output->values[i] += test->bias.values[index[C]];
        const double residual = test->residual.buffer ? test->residual.values[i] : 0;
        const double alpha = test->slopes.buffer ? test->slopes.values[index[C]] : test->alpha;
        if (test->activate_before_residual)
            output->values[i] = apply_activation(output->values[i], test->activation, alpha, test->beta) + residual;
        else
            output->values[i] = apply_activation(output->values[i] + residual, test->activation, alpha, test->beta);
    }
}

// ---- Pooling

typedef struct {
    pyconv_window windows[3];
    int64_t kernel_shape[RANK];
    double divisor;
} pool_window;

static pool_window get_pool_window(const test_case *test, const int64_t *output_index) {
    pool_window result = {.kernel_shape = {[N] = 1, [C] = 1}, .divisor = 1};
    for (int axis = D; axis < RANK; axis++) {
        const int64_t input_size = test->x.view.shape[axis];
        const int64_t output_size = test->y.view.shape[axis];
        pyconv_window window = test->pool.windows[axis - D];
        if (test->pool.adaptive) {
            const int64_t start = output_index[axis] * input_size / output_size;
            const int64_t end = ((output_index[axis] + 1) * input_size + output_size - 1) / output_size;
            window = (pyconv_window){.kernel = end - start, .stride = 0, .dilation = 1, .before = -start};
        }
        int64_t tap_count = 0;
        for (int64_t tap = 0; tap < window.kernel; tap++) {
            const int64_t position = get_tap_position(&window, output_index[axis], tap);
            const bool is_in_input = position >= 0 && position < input_size;
            tap_count += test->pool.count_padding ? position < input_size + window.after : is_in_input;
        }
        result.windows[axis - D] = window;
        result.kernel_shape[axis] = window.kernel;
        if (test->pool.reduction == PYCONV_AVERAGE)
            result.divisor *= tap_count;
    }
    return result;
}

static void compute_pool(test_case *test) {
    const pyconv_reduction reduction = test->pool.reduction;
    const bool is_forward = test->kind == POOL;
    FOR_EACH_INDEX (index, i, test->y.view.shape) {
        const pool_window window = get_pool_window(test, index);
        double *y = &test->y.values[i];
        int64_t argmax = -1;
        FOR_EACH_INDEX (tap, j, window.kernel_shape) {
            const int64_t pixel = get_input_pixel(window.windows, PYCONV_ZEROS, test->x.view.shape, index, tap);
            if (pixel < 0)
                continue;
            double *x = get_channels(&test->x, index[N], pixel) + index[C];
            if (reduction == PYCONV_MAX) {
                // For the gradient, the indices are an input, so any pixel of the window is valid.
                if (argmax < 0 || (is_forward ? *x > *y : random_one_in(j + 1))) {
                    argmax = pixel;
                    if (is_forward)
                        *y = *x;
                }
            } else if (is_forward) {
                *y += reduction == PYCONV_NORM ? pow(fabs(*x), test->pool.power) : *x / window.divisor;
            } else {
                *x += *y / window.divisor;
            }
        }
        if (reduction == PYCONV_NORM)
            *y = pow(*y, 1 / test->pool.power);
        if (reduction == PYCONV_MAX && !is_forward)
            get_channels(&test->x, index[N], argmax)[index[C]] += *y;
        if (test->indices.buffer)
            test->indices.values[i] = argmax;
    }
    if (test->indices.buffer)
        store_values(&test->indices, test->indices.values);
    if (reduction != PYCONV_MAX)
        set_tolerance(test, 1);
}

// ---- Filters

// The sum over the axes of size 3 of {1, -2, 1} along that axis, through the center.
static double get_laplacian_weight(const int64_t *kernel_shape, const int64_t *tap) {
    int rank = 0;
    int distance = 0;
    for (int axis = D; axis < RANK; axis++) {
        rank += kernel_shape[axis] == 3;
        distance += tap[axis] != kernel_shape[axis] / 2;
    }
    return distance ? distance == 1 : -2 * rank;
}

static double get_filter_weight(const pc_filter_formula *formula, int component, const int64_t *kernel_shape,
                                const int64_t *tap) {
    if (formula->kind == PC_FILTER_SUM)
        return 1;
    if (formula->kind == PC_FILTER_LAPLACIAN)
        return get_laplacian_weight(kernel_shape, tap);
    if (formula->kind == PC_FILTER_DENSE)
        return formula->taps[(tap[D] * kernel_shape[H] + tap[H]) * kernel_shape[W] + tap[W]];
    const double *d_taps = formula->taps + component * (kernel_shape[D] + kernel_shape[H] + kernel_shape[W]);
    const double *h_taps = d_taps + kernel_shape[D];
    const double *w_taps = h_taps + kernel_shape[H];
    return d_taps[tap[D]] * h_taps[tap[H]] * w_taps[tap[W]];
}

// The extremum of a window, or one component's weighted sum.
static double reduce_filter_window(const test_case *test, int component, const int64_t *index) {
    const pc_filter_formula *formula = &test->formula;
    const pyconv_window *windows = test->filter.windows;
    const int64_t kernel_shape[RANK] = {1, 1, windows[0].kernel, windows[1].kernel, windows[2].kernel};
    double result = 0;
    FOR_EACH_INDEX (tap, j, kernel_shape) {
        const int64_t pixel = get_input_pixel(windows, test->filter.padding_mode, test->x.view.shape, index, tap);
        const double value = pixel < 0 ? 0 : get_channels(&test->x, index[N], pixel)[index[C]];
        if (!is_extremum(formula->kind))
            result += get_filter_weight(formula, component, kernel_shape, tap) * value;
        else if (!j || (formula->kind == PC_FILTER_MAXIMUM ? value > result : value < result))
            result = value;
    }
    return result / formula->divisor;
}

static void compute_filter(test_case *test) {
    double min = -INFINITY;
    double max = INFINITY;
    const bool is_rounded = get_narrow_range(test->y.view.type, &min, &max);
    FOR_EACH_INDEX (index, i, test->y.view.shape) {
        double y = 0;
        for (int component = 0; component < test->formula.component_count; component++) {
            const double result = reduce_filter_window(test, component, index);
            y = test->formula.kind == PC_FILTER_MAGNITUDE ? hypot(y, result) : result;
        }
        test->y.values[i] = clip(y, min, max);
    }
    if (is_rounded)
        test->tolerance = 0.75; // the documented bound
    else if (!is_extremum(test->formula.kind))
        set_tolerance(test, 1);
}

void compute_reference(test_case *test) {
    if (is_pooling(test->kind))
        compute_pool(test);
    else if (test->kind == FILTER)
        compute_filter(test);
    else
        compute_conv(test);
}
