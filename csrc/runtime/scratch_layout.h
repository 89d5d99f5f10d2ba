// The buffers that share one scratch allocation. Under AddressSanitizer, a poisoned gap follows each of them.
#pragma once

#include "runtime/common.h"

enum { PC_MAX_BUFFERS = 12 };

typedef struct {
    size_t bytes; // of the whole allocation
    int buffer_count;
    size_t buffer_ends[PC_MAX_BUFFERS];
} pc_scratch_layout;

// Appends a cache-line aligned buffer, and returns its offset.
size_t pc_reserve(pc_scratch_layout *layout, size_t bytes);

// Makes the gaps of an allocation with this layout inaccessible, and accessible again before its release.
void pc_poison_gaps(const pc_scratch_layout *layout, char *scratch);
void pc_unpoison_gaps(const pc_scratch_layout *layout, char *scratch);
