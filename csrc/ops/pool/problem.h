// A validated pooling that is not empty.
#pragma once

#include "pyconv.h"

// For a gradient, `y` holds the gradient of the output, and `x` receives the result.
typedef struct {
    const pyconv_pool_options *options;
    pyconv_tensor x, y;
    const pyconv_tensor *indices; // or null
} pc_pool;
