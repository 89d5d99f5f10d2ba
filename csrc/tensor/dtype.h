// The table of element types.
//
// Any type can be stored in a tensor; kernels/convert.c loads and stores it. Arithmetic runs in an accumulator type,
// and only those have kernels: flags.mk lists the sources that each one builds, and its dispatch table the operators
// that it offers.
#pragma once

#include "runtime/common.h"

typedef enum { PC_FLOATING, PC_INTEGER } pc_dtype_kind;

// X(type, storage type, kind, accumulator type, codec). The accumulator is the narrowest that holds every value of the
// type and offers pooling. The codec says how a stored value maps to a number.
#define PC_EACH_DTYPE(X)                                                                                               \
    X(FLOAT32, float, PC_FLOATING, FLOAT32, cast)                                                                      \
    X(FLOAT64, double, PC_FLOATING, FLOAT64, cast)                                                                     \
    X(FLOAT16, uint16_t, PC_FLOATING, FLOAT32, half)                                                                   \
    X(LONG_DOUBLE, long double, PC_FLOATING, LONG_DOUBLE, cast)                                                        \
    X(BOOL, uint8_t, PC_INTEGER, FLOAT32, boolean)                                                                     \
    X(UINT8, uint8_t, PC_INTEGER, FLOAT32, saturated)                                                                  \
    X(INT8, int8_t, PC_INTEGER, FLOAT32, saturated)                                                                    \
    X(UINT16, uint16_t, PC_INTEGER, FLOAT32, saturated)                                                                \
    X(INT16, int16_t, PC_INTEGER, FLOAT32, saturated)                                                                  \
    X(UINT32, uint32_t, PC_INTEGER, FLOAT64, cast)                                                                     \
    X(INT32, int32_t, PC_INTEGER, FLOAT64, cast)                                                                       \
    X(UINT64, uint64_t, PC_INTEGER, UINT64, cast)                                                                      \
    X(INT64, int64_t, PC_INTEGER, INT64, cast)

#define PC_DECLARE_STORAGE(type, storage, kind, accumulator, codec) typedef storage pc_storage_##type;
PC_EACH_DTYPE(PC_DECLARE_STORAGE)

#define PC_COUNT_DTYPE(type, storage, kind, accumulator, codec) +1
enum { PC_DTYPE_COUNT = PC_EACH_DTYPE(PC_COUNT_DTYPE) };

typedef struct {
    int item_size;
    pc_dtype_kind kind;
    pyconv_type accumulator;
} pc_dtype;

extern const pc_dtype pc_dtypes[PC_DTYPE_COUNT];

PC_INLINE bool pc_is_dtype(pyconv_type type) { return (unsigned)type < PC_DTYPE_COUNT; }
PC_INLINE int pc_get_item_size(pyconv_type type) { return pc_dtypes[type].item_size; }
PC_INLINE bool pc_is_integer(pyconv_type type) { return pc_dtypes[type].kind == PC_INTEGER; }

// Whether a store to it rounds and saturates: the 8- and 16-bit integers.
PC_INLINE bool pc_is_saturating(pyconv_type type) {
    return pc_is_integer(type) && type != PYCONV_BOOL && pc_get_item_size(type) <= 2;
}
