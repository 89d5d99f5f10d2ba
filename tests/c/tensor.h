// Seeded random tensors of any type and layout. Each has an allocation that ends at its last element, so that
// AddressSanitizer detects any overrun.
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "pyconv.h"

#define ARRAY_LENGTH(array) (int64_t)(sizeof(array) / sizeof *(array))
#define RANDOM_CHOICE(...) ((int64_t[]){__VA_ARGS__})[random_int(0, ARRAY_LENGTH(((int64_t[]){__VA_ARGS__})) - 1)]

// Prints the printf-style message and exits if `condition` is false.
#define EXPECT(condition, ...)                                                                                         \
    do {                                                                                                               \
        if (!(condition)) {                                                                                            \
            fprintf(stderr, __VA_ARGS__);                                                                              \
            fprintf(stderr, " (%s:%d)\n", __FILE__, __LINE__);                                                         \
            _Exit(1);                                                                                                  \
        }                                                                                                              \
    } while (0)

enum { N, C, D, H, W, RANK };

// Iterates over `shape` in NDHWC order, the order of a tensor's `values`. `index` has one entry for each axis, and
// `i` is the flat index.
#define FOR_EACH_INDEX(index, i, shape)                                                                                \
    for (int64_t index[RANK] = {0}, i = 0, end_ = count_elements(shape); i < end_; i = next_index(index, i, shape))

typedef struct {
    pyconv_tensor view;
    char *buffer; // null if the tensor is absent
    size_t byte_count;
    double *values; // the contents of an input, or the expected contents of an output
} tensor;

void seed_random(uint64_t seed);              // the generator is thread-local
int64_t random_int(int64_t min, int64_t max); // uniform in [min, max]
int64_t random_size(int64_t max);             // log-uniform in [1, max]
bool random_one_in(int count);                // true with probability 1 / count

// Of the 8- and 16-bit integer types. Returns false for any other type.
bool get_narrow_range(pyconv_type type, double *min, double *max);
pyconv_type random_narrow_type(void);

int64_t count_elements(const int64_t *shape);
// Advances `index` in NDHWC order, and returns `flat_index + 1`.
int64_t next_index(int64_t *index, int64_t flat_index, const int64_t *shape);

// `values` is zeroed, and `buffer` is poisoned.
tensor create_output_tensor(const int64_t *shape, pyconv_type type);
tensor create_aligned_output_tensor(const int64_t *shape, pyconv_type type);
// One tensor in four gets a random type instead of `type`. The values are of order 1, and exact in the tensor's type.
tensor create_input_tensor(const int64_t *shape, pyconv_type type);
// Replaces the values of an 8- or 16-bit input by ones of its full range, half of them extreme. Others stay as they
// are.
void fill_narrow_range(const tensor *data);
// The layout of `original` in a new, uninitialized buffer. It borrows `original->values`.
tensor create_tensor_like(const tensor *original);
void free_tensor(tensor *data);

// Sets every byte of the buffer to 0xff, which is NaN in a floating-point type.
void poison_buffer(const tensor *data);
void store_values(const tensor *data, const double *values);
// Whether the elements match `values`, and the bytes between them are still poisoned. Prints the first mismatch.
bool has_expected_values(const tensor *data, double tolerance);
// Whether two tensors of one layout are bitwise equal, ignoring NaN payloads and the padding of long double.
bool has_same_bits(const tensor *a, const tensor *b);
