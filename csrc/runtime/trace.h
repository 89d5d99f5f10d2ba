// Reports what a run does: its code paths, so that a test can assert that it reached the one that it is about, and the
// times of its blocks, so that a benchmark can simulate more cores than the machine has.
#pragma once

#include <stdatomic.h>
#include <stdint.h>

// Any thread of a run may call it. `path` is a string literal.
typedef void pc_trace_hook(const char *path);

extern _Atomic(pc_trace_hook *) pc_current_trace_hook;

static inline void pc_trace(const char *path) {
    pc_trace_hook *hook = atomic_load_explicit(&pc_current_trace_hook, memory_order_relaxed);
    if (__builtin_expect(hook != 0, 0))
        hook(path);
}

typedef struct {
    int thread_count;                           // that the loop was planned for
    int64_t index, cached_id;                   // the latter after the block
    int64_t start_nanoseconds, end_nanoseconds; // of the monotonic clock
} pc_block_record;

// While this hook is set, a parallel loop runs the range of each of its threads in turn, on the calling thread.
typedef void pc_block_hook(const pc_block_record *record);

extern _Atomic(pc_block_hook *) pc_current_block_hook;
