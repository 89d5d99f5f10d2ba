// An elementwise operation: out = activation(formula(inputs)).
#pragma once

#include "tensor/activation.h"
#include "tensor/array.h"
#include "tensor/formula.h"

// The inputs broadcast to `out`. Each is the same view as `out`, or shares no element with it.
typedef struct {
    pc_formula formula;
    pc_activation activation;
    pc_array inputs[4], out;
} pc_elementwise;
