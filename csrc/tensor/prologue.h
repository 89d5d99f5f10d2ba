// What a convolution applies to its input while it packs it: activation((x - center) * scale + shift). Zero padding
// stays zero.
#pragma once

#include "tensor/activation.h"

// The tensors have the shape (batch, channels, 1, 1, 1), the accumulator type and contiguous channels.
typedef struct {
    pyconv_tensor scale;
    pyconv_tensor center, shift; // absent if their data is null
    pc_activation activation;    // without slopes
} pc_prologue;
