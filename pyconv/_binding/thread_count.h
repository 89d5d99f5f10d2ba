// The thread count: a process-wide default, and a thread-local override.
#ifndef PC_THREAD_COUNT_H
#define PC_THREAD_COUNT_H

#include <stdint.h>

#include "pyconv.h"

// threadpoolctl identifies the library by these two symbols, and calls them.
__attribute__((visibility("default"))) int pyconv_get_num_threads(void);
__attribute__((visibility("default"))) void pyconv_set_num_threads(int thread_count);

typedef struct {
    int thread_count;        // 0 selects the process-wide default
    uintptr_t gomp_parallel; // the address of a host's GOMP_parallel; 0 selects pyconv's thread pool
} pc_thread_override;

// Sets the calling thread's override and returns the previous one.
__attribute__((visibility("hidden"))) pc_thread_override pc_swap_thread_override(pc_thread_override setting);

// The runtime for a call from the calling thread. It needs no GIL.
__attribute__((visibility("hidden"))) pyconv_runtime pc_get_current_runtime(void);

#endif
