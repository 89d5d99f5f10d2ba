// Working memory that each thread keeps between calls, so that a repeated call takes no page faults.
#pragma once

#include "runtime/common.h"

// No method plans more scratch than this for one thread, unless a single window needs it.
enum { PC_SCRATCH_LIMIT = 24 << 20 };

// Cache-line aligned memory, on huge pages where it is large. Release it with free().
void *pc_allocate(size_t bytes);

// An allocation from the calling thread's scratch stack, or null. Allocations are released in reverse order.
void *pc_acquire_scratch(size_t bytes);
void pc_release_scratch(void);

PC_INLINE void pc_release_scoped_scratch(void **allocation) {
    if (*allocation)
        pc_release_scratch();
}

// Declares a `void *` whose allocation is released at the end of its scope.
#define PC_SCOPED __attribute__((cleanup(pc_release_scoped_scratch)))
