// Maps the indices of a padded axis to those of the axis itself. Padded index 0 is the first real value.
#pragma once

#include "runtime/common.h"

// Evenly spaced padded indices whose values are all zero, or are those at source, source + step, ...
typedef struct {
    int64_t count, source, step;
    bool is_zero;
} pc_padding_run;

// The longest such run among the `max_count` padded indices index, index + step, ...
pc_padding_run pc_get_padding_run(int64_t size, pyconv_padding_mode mode, int64_t index, int64_t step,
                                  int64_t max_count);
