// An activation with its parameters, for any accumulator type.
#pragma once

#include "runtime/common.h"

typedef struct {
    pyconv_activation kind;
    double alpha, beta; // see pyconv_activation
    const void *slopes; // or null; values of the accumulator type that replace a leaky ReLU's `alpha`
} pc_activation;
