#include "runtime/scratch_layout.h"

#ifndef __has_feature
#define __has_feature(feature) 0
#endif

#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
enum { GAP_BYTES = 4 * PC_CACHE_LINE };
#else
#define ASAN_POISON_MEMORY_REGION(address, bytes) ((void)(address), (void)(bytes))
#define ASAN_UNPOISON_MEMORY_REGION ASAN_POISON_MEMORY_REGION
enum { GAP_BYTES = 0 };
#endif

static size_t get_next_offset(size_t buffer_end) { return pc_round_up(buffer_end, PC_CACHE_LINE) + GAP_BYTES; }

size_t pc_reserve(pc_scratch_layout *layout, size_t bytes) {
    PC_ASSERT(layout->buffer_count < PC_MAX_BUFFERS);
    const size_t offset = layout->bytes;
    layout->buffer_ends[layout->buffer_count++] = offset + bytes;
    layout->bytes = get_next_offset(offset + bytes);
    return offset;
}

void pc_poison_gaps(const pc_scratch_layout *layout, char *scratch) {
    for (int i = 0; i < layout->buffer_count; i++) {
        const size_t end = layout->buffer_ends[i];
        ASAN_POISON_MEMORY_REGION(scratch + end, get_next_offset(end) - end);
    }
}

void pc_unpoison_gaps(const pc_scratch_layout *layout, char *scratch) {
    ASAN_UNPOISON_MEMORY_REGION(scratch, layout->bytes);
}
