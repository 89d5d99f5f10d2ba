// Replaces csrc/runtime/scratch.c, whose rounded and reused allocations would hide an overrun from AddressSanitizer.
// Every allocation here is new, has the exact size and is filled with NaN.
#include <stdlib.h>

#include "runtime/scratch.h"

static _Thread_local void *allocations[16];
static _Thread_local int depth;

void *pc_allocate(size_t bytes) {
    void *data;
    return posix_memalign(&data, PC_CACHE_LINE, bytes) ? NULL : memset(data, 0xff, bytes);
}

void *pc_acquire_scratch(size_t bytes) {
    allocations[depth] = pc_allocate(bytes);
    return allocations[depth] ? allocations[depth++] : NULL;
}

void pc_release_scratch(void) {
    free(allocations[--depth]);
    allocations[depth] = NULL; // or LeakSanitizer would count a later block at that address as reachable
}
