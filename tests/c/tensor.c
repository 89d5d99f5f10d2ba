#include "tensor.h"

#include <math.h>
#include <string.h>

enum { POISON_BYTE = 0xff };

// ---- Random numbers

static _Thread_local uint64_t random_state;

void seed_random(uint64_t seed) { random_state = seed; }

// SplitMix64.
int64_t random_int(int64_t min, int64_t max) {
    random_state += UINT64_C(0x9e3779b97f4a7c15);
    uint64_t bits = random_state;
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return min + (int64_t)((bits ^ bits >> 31) % (max - min + 1));
}

int64_t random_size(int64_t max) { return pow(max + 1, random_int(0, 9999) / 1e4); }

bool random_one_in(int count) { return random_int(1, count) == 1; }

// ---- Indices

int64_t count_elements(const int64_t *shape) { return shape[N] * shape[C] * shape[D] * shape[H] * shape[W]; }

int64_t next_index(int64_t *index, int64_t flat_index, const int64_t *shape) {
    static const int order[RANK] = {C, W, H, D, N};
    for (int i = 0; i < RANK; i++) {
        const int axis = order[i];
        index[axis]++;
        if (index[axis] != shape[axis])
            break;
        index[axis] = 0;
    }
    return flat_index + 1;
}

// ---- Elements

// The float16 conversions support only zero and normal numbers.
static uint16_t encode_half(double value) {
    int exponent;
    const double fraction = frexp(fabs(value), &exponent);
    return value ? (value < 0) << 15 | (exponent + 14) << 10 | (int)(fraction * 2048 - 1024) : 0;
}

static double decode_half(uint16_t bits) {
    return bits ? ldexp(bits >> 15 ? -1 : 1, (bits >> 10 & 31) - 25) * (1024 + (bits & 1023)) : 0;
}

#define FOR_EACH_TYPE(X)                                                                                               \
    X(FLOAT32, float, , )                                                                                              \
    X(FLOAT64, double, , )                                                                                             \
    X(FLOAT16, uint16_t, encode_half, decode_half)                                                                     \
    X(LONG_DOUBLE, long double, , )                                                                                    \
    X(BOOL, uint8_t, , )                                                                                               \
    X(UINT8, uint8_t, , )                                                                                              \
    X(INT8, int8_t, , )                                                                                                \
    X(UINT16, uint16_t, , )                                                                                            \
    X(INT16, int16_t, , )                                                                                              \
    X(UINT32, uint32_t, , )                                                                                            \
    X(INT32, int32_t, , )                                                                                              \
    X(UINT64, uint64_t, , )                                                                                            \
    X(INT64, int64_t, , )

#define ITEM_SIZE(name, type, encode, decode) [PYCONV_##name] = sizeof(type),
static const int item_sizes[] = {FOR_EACH_TYPE(ITEM_SIZE)};

static char *get_address(const pyconv_tensor *view, const int64_t *index) {
    int64_t offset = 0;
    for (int axis = 0; axis < RANK; axis++)
        offset += index[axis] * view->strides[axis];
    return (char *)view->data + offset;
}

static void reverse_bytes(char *bytes, int count) {
    for (int i = 0; i < count / 2; i++) {
        const char byte = bytes[i];
        bytes[i] = bytes[count - 1 - i];
        bytes[count - 1 - i] = byte;
    }
}

static void store_element(const pyconv_tensor *view, const int64_t *index, double value) {
    char *address = get_address(view, index);
#define STORE(name, type, encode, decode)                                                                              \
    case PYCONV_##name:                                                                                                \
        memcpy(address, &(type){encode(value)}, sizeof(type));                                                         \
        break;
    switch (view->type) { FOR_EACH_TYPE(STORE) }
    if (view->swapped)
        reverse_bytes(address, item_sizes[view->type]);
}

static double load_element(const pyconv_tensor *view, const int64_t *index) {
#define LOAD(name, type, encode, decode)                                                                               \
    case PYCONV_##name:                                                                                                \
        return decode(*(type *)memcpy(&(type){0}, get_address(view, index), sizeof(type)));
    switch (view->type) { FOR_EACH_TYPE(LOAD) }
    abort();
}

static double random_value(pyconv_type type) {
    switch (type) {
    case PYCONV_FLOAT32:
    case PYCONV_FLOAT64:
    case PYCONV_FLOAT16:
    case PYCONV_LONG_DOUBLE:
        return random_int(-1024, 1024) / 512.0;
    case PYCONV_BOOL:
        return random_int(0, 1);
    case PYCONV_INT8:
    case PYCONV_INT16:
    case PYCONV_INT32:
    case PYCONV_INT64:
        return random_int(-3, 3);
    default:
        return random_int(0, 3);
    }
}

bool get_narrow_range(pyconv_type type, double *min, double *max) {
    const bool is_signed = type == PYCONV_INT8 || type == PYCONV_INT16;
    if (!is_signed && type != PYCONV_UINT8 && type != PYCONV_UINT16)
        return false;
    const int value_count = 1 << 8 * item_sizes[type];
    *min = is_signed ? -value_count / 2 : 0;
    *max = *min + value_count - 1;
    return true;
}

// uint8 is the most frequent, because only it is filtered in fixed point.
pyconv_type random_narrow_type(void) {
    return RANDOM_CHOICE(PYCONV_UINT8, PYCONV_UINT8, PYCONV_UINT8, PYCONV_INT8, PYCONV_UINT16, PYCONV_INT16);
}

// ---- Tensors

static tensor allocate_tensor(const int64_t *shape, pyconv_type type, bool may_be_unaligned) {
    // Innermost axis first.
    static const int axis_orders[][RANK] = {{W, H, D, C, N}, {C, W, H, D, N}, {N, C, W, H, D}, {H, N, W, C, D}};
    const int *axis_order = axis_orders[RANDOM_CHOICE(0, 0, 0, 0, 1, 1, 1, 1, 2, 3)];
    const bool is_irregular = random_one_in(4); // it may have gaps and negative strides
    tensor data = {.view.type = type, .values = calloc(count_elements(shape) + 1, sizeof(double))};
    int64_t stride = item_sizes[type];
    int64_t data_offset = may_be_unaligned && random_one_in(16);
    data.byte_count = data_offset + item_sizes[type];
    for (int i = 0; i < RANK; i++) {
        const int axis = axis_order[i];
        if (is_irregular && random_one_in(3))
            stride += random_int(1, 2) * item_sizes[type];
        const bool is_reversed = is_irregular && random_one_in(4);
        const int64_t extent = shape[axis] ? (shape[axis] - 1) * stride : 0;
        data.view.shape[axis] = shape[axis];
        data.view.strides[axis] = is_reversed ? -stride : stride;
        if (is_reversed)
            data_offset += extent;
        data.byte_count += extent;
        stride += extent;
    }
    data.buffer = malloc(data.byte_count);
    data.view.data = data.buffer + data_offset;
    poison_buffer(&data);
    return data;
}

tensor create_output_tensor(const int64_t *shape, pyconv_type type) { return allocate_tensor(shape, type, true); }

tensor create_aligned_output_tensor(const int64_t *shape, pyconv_type type) {
    return allocate_tensor(shape, type, false);
}

tensor create_input_tensor(const int64_t *shape, pyconv_type type) {
    if (random_one_in(4))
        type = random_int(0, PYCONV_INT64);
    tensor data = create_output_tensor(shape, type);
    data.view.swapped = random_one_in(16);
    FOR_EACH_INDEX (index, i, shape)
        data.values[i] = random_value(type);
    store_values(&data, data.values);
    return data;
}

void fill_narrow_range(const tensor *data) {
    double min, max;
    if (!get_narrow_range(data->view.type, &min, &max))
        return;
    FOR_EACH_INDEX (index, i, data->view.shape)
        data->values[i] = random_one_in(2) ? random_int(min, max) : random_one_in(2) ? min : max;
    store_values(data, data->values);
}

tensor create_tensor_like(const tensor *original) {
    tensor data = *original;
    if (!original->buffer)
        return data;
    data.buffer = malloc(data.byte_count);
    data.view.data = data.buffer + ((char *)original->view.data - original->buffer);
    return data;
}

void free_tensor(tensor *data) {
    free(data->buffer);
    free(data->values);
}

void poison_buffer(const tensor *data) {
    if (data->buffer)
        memset(data->buffer, POISON_BYTE, data->byte_count);
}

void store_values(const tensor *data, const double *values) {
    FOR_EACH_INDEX (index, i, data->view.shape)
        store_element(&data->view, index, values[i]);
}

// ---- Comparison

static bool has_expected_elements(const tensor *data, double tolerance) {
    FOR_EACH_INDEX (index, i, data->view.shape) {
        const double actual = load_element(&data->view, index);
        const double expected = data->values[i];
        if (isnan(expected) ? isnan(actual) : fabs(actual - expected) <= tolerance)
            continue;
        fprintf(stderr, "element (%d, %d, %d, %d, %d) is %.17g, expected %.17g within %.3g\n", (int)index[N],
                (int)index[C], (int)index[D], (int)index[H], (int)index[W], actual, expected, tolerance);
        return false;
    }
    return true;
}

static bool has_poisoned_gaps(const tensor *data) {
    // Poison the elements in a copy; then every byte of the copy must be poisoned.
    tensor copy = create_tensor_like(data);
    memcpy(copy.buffer, data->buffer, data->byte_count);
    FOR_EACH_INDEX (index, i, data->view.shape)
        memset(get_address(&copy.view, index), POISON_BYTE, item_sizes[data->view.type]);
    const bool is_uniform = !memcmp(copy.buffer, copy.buffer + 1, copy.byte_count - 1);
    const bool is_poisoned = is_uniform && copy.buffer[0] == (char)POISON_BYTE;
    if (!is_poisoned)
        fprintf(stderr, "a byte between the output's elements was written\n");
    free(copy.buffer);
    return is_poisoned;
}

bool has_expected_values(const tensor *data, double tolerance) {
    return !data->buffer || (has_expected_elements(data, tolerance) && has_poisoned_gaps(data));
}

bool has_same_bits(const tensor *a, const tensor *b) {
    if (!memcmp(a->buffer, b->buffer, a->byte_count))
        return true;
    FOR_EACH_INDEX (index, i, a->view.shape) {
        const double a_value = load_element(&a->view, index);
        const double b_value = load_element(&b->view, index);
        if (memcmp(&a_value, &b_value, sizeof a_value) && !(isnan(a_value) && isnan(b_value)))
            return false;
    }
    return true;
}
