// Scans a whole tensor for the values that Winograd and FFT cannot treat as a plain sum does.
#pragma once

#include "kernels/value_scan.h"
#include "ops/common/conv_problem.h"

// Sets `*found` to those of `kinds` that occur. It stops once all have, which for most data is at once.
pyconv_status pc_scan_tensor(const pyconv_tensor *tensor, unsigned kinds, const pyconv_runtime *runtime,
                             unsigned *found) PC_PER_TARGET(pc_scan_tensor);

typedef struct {
    uint32_t kinds;       // all that occur; never 0. PC_HAS_ZERO is sought only among non-negative weights.
    int32_t max_exponent; // of the largest magnitude; INT32_MAX if one is not finite, and INT32_MIN if all are zero
} pc_weight_summary;

// It reads all the weights, once for each cache.
pyconv_status pc_summarize_weights(const pc_conv *conv, const pyconv_runtime *runtime, pc_weight_summary *summary)
    PC_PER_TARGET(pc_summarize_weights);
