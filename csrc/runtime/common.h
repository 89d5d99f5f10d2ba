// Compiler attributes, assertions and integer arithmetic that all of the C shares.
#pragma once

#if !defined(__GNUC__)
#error "pyconv's kernels use vector extensions: build it with GCC or Clang"
#endif

#include <math.h>
#include <string.h>

#include "pyconv.h"

#define PC_INLINE static inline __attribute__((always_inline))

// A loop with constant bounds that must be fully unrolled, so that the arrays it indexes stay in registers.
#ifdef __clang__
#define PC_UNROLLED(i, count) _Pragma("clang loop unroll(full)") for (int i = 0; i < (count); i++)
#else
#define PC_UNROLLED(i, count) _Pragma("GCC unroll 16") for (int i = 0; i < (count); i++)
#endif

// These hide a value's origin from the compiler, which would otherwise load a vector again for each use, or keep a
// table of addresses on the stack.
#define PC_OPAQUE(pointer) __asm__("" : "+r"(pointer))
#if defined(__x86_64__)
#define PC_IN_REGISTER(vector) __asm__("" : "+v"(vector))
#else
#define PC_IN_REGISTER(vector) (void)(vector)
#endif

// A precondition of an internal function. The sanitizer builds check it; user input is validated in api/ instead.
#ifdef PC_ASSERTIONS
#undef NDEBUG
#include <assert.h>
#define PC_ASSERT(condition) assert(condition)
#else
#define PC_ASSERT(condition) ((void)sizeof(condition))
#endif

#define PC_TRY(call)                                                                                                   \
    do {                                                                                                               \
        const pyconv_status status_ = (call);                                                                          \
        if (status_ != PYCONV_OK)                                                                                      \
            return status_;                                                                                            \
    } while (0)

#define PC_LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

enum { PC_CACHE_LINE = 64 };

PC_INLINE int64_t pc_min(int64_t a, int64_t b) { return a < b ? a : b; }
PC_INLINE int64_t pc_max(int64_t a, int64_t b) { return a > b ? a : b; }
PC_INLINE int64_t pc_abs(int64_t a) { return a < 0 ? -a : a; }
PC_INLINE int64_t pc_ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
PC_INLINE int64_t pc_round_up(int64_t a, int64_t b) { return pc_ceil_div(a, b) * b; }

// These two round towards minus infinity, for b > 0.
PC_INLINE int64_t pc_floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0); }
PC_INLINE int64_t pc_mod(int64_t a, int64_t b) { return a - pc_floor_div(a, b) * b; }

// The part size that splits `total` into the minimum number of equal parts of at most `max_size`.
PC_INLINE int64_t pc_split_evenly(int64_t total, int64_t max_size) {
    return total <= max_size ? total : pc_ceil_div(total, pc_ceil_div(total, max_size));
}

// Multiplies sizes. It saturates at 2^52, which no allocation can reach and whose small sums cannot overflow.
PC_INLINE int64_t pc_saturating_mul(int64_t a, int64_t b) {
    const int64_t max_size = INT64_C(1) << 52;
    int64_t result;
    return __builtin_mul_overflow(a, b, &result) || result > max_size ? max_size : result;
}

PC_INLINE int64_t pc_gcd(int64_t a, int64_t b) {
    while (b) {
        const int64_t remainder = a % b;
        a = b;
        b = remainder;
    }
    return a;
}
