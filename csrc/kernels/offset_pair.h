#pragma once

#include <stddef.h>

// The offsets of one tap, or of one row, in two arrays.
typedef struct {
    ptrdiff_t a, b;
} pc_offset_pair;
