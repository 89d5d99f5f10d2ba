// The elementwise functions of the inputs a, b, c and d.
#pragma once

#include "runtime/common.h"

// X(name, input count)
#define PC_EACH_FORMULA(X)                                                                                             \
    X(COPY, 1)                                                                                                         \
    X(EXP, 1)                                                                                                          \
    X(ERF, 1)                                                                                                          \
    X(ADD, 2)                                                                                                          \
    X(SUBTRACT, 2)                                                                                                     \
    X(MULTIPLY, 2)                                                                                                     \
    X(DIVIDE, 2)                                                                                                       \
    X(MAXIMUM, 2)   /* NaN if either is */                                                                             \
    X(MINIMUM, 2)   /* likewise */                                                                                     \
    X(PRELU, 2)     /* a < 0 ? a * b : a */                                                                            \
    X(NORMALIZE, 4) /* (a - b) * c + d */

#define PC_DECLARE_FORMULA(name, input_count) PC_FORMULA_##name,
typedef enum { PC_EACH_FORMULA(PC_DECLARE_FORMULA) PC_FORMULA_COUNT } pc_formula;

#define PC_LIST_INPUT_COUNT(name, input_count) input_count,
PC_INLINE int pc_count_formula_inputs(pc_formula formula) {
    static const int input_counts[] = {PC_EACH_FORMULA(PC_LIST_INPUT_COUNT)};
    return input_counts[formula];
}
